/* Stages whose threads need nothing of each other: maps, fills and scatters. */
#include "passes/gpu/lower/threads.h"

static void for_each_result(nest *n, void (*body)(nest *)) {
    lir_value takes_part = enter_box(n);
    only_if(n->f, takes_part);
    open_loops loops = open_box(n, AXIS_OUTPUT, false);
    body(n);
    close_box(n, &loops);
    end_only_if(n->f, takes_part);
}

static void store_value(nest *n) { store_result(n, evaluate(n, n->stage->value)); }

void spread_map(nest *n) { for_each_result(n, store_value); }

void spread_clearing(nest *n) {
    const stage *s = n->stage;
    stage clearing = *s;
    expr identity = {EXPR_CONSTANT, .dtype = sum_type(s), .value = ir_identity(s->combine, sum_type(s))};
    clearing.kind = STAGE_MAP;
    clearing.accumulates = false;
    clearing.accesses.count = clearing.exprs.count = 1;
    clearing.exprs.items = &identity;
    clearing.value = clearing.cycles = 0;

    int64_t extents[MAX_AXES];
    for (int a = 0; a < s->axis_count; a++) {
        extents[a] = n->ranges[a].most;
        if (s->axes[a].kind != AXIS_OUTPUT) clearing.axes[a].kind = AXIS_REPAIR; /* which no loop visits */
    }
    spread_threads(n->f->module->target, &clearing, extents, &clearing.threads);
    for (int d = clearing.threads.count - 1; box_threads(&clearing.threads) > s->kernel->threads;)
        if (clearing.threads.digits[d].threads > 1)
            clearing.threads.digits[d].threads /= 2;
        else
            d--;

    n->stage = &clearing;
    n->masks[0] = 0;
    spread_map(n);
    n->stage = s;
}

void spread_fill(nest *n) {
    lir_function *f = n->f;
    const kernel *k = n->stage->kernel;
    struct axis_list axes = list_of_kind(n->stage, AXIS_OUTPUT);
    lir_value first = thread_in_grid(f, k);
    bind_flat(n, &axes, lir_for(f, LIR_PARALLEL, first, flat_count(n, &axes), k->tasks * k->threads));
    store_value(n);
    lir_end(f);
}

/* Whether this thread serves the destination; see add_owners. */
static lir_value owns_destination(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    int owners = -1, destination = -1;
    for (int a = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind == AXIS_OUTPUT && !stage_store(s)->stride[a]) owners = a;
        if (s->axes[a].kind == AXIS_DYNAMIC && stage_store(s)->stride[a]) destination = a;
    }
    if (owners < 0) return 0;

    lir_value index = lir_convert(f, computed_index(n, destination), lir_index_type(f));
    lir_value own = plus(f, n->ranges[owners].start, n->index[owners]);
    return lir_binary(f, LIR_EQ, lir_remainder(f, index, s->axes[owners].extent), own);
}

static void scatter_in_order(nest *n) {
    axis_order order = open_axes(n, axes_of_kind(n->stage, AXIS_SERIAL));
    lir_value is_own = owns_destination(n);
    only_if(n->f, is_own);
    store_value(n);
    end_only_if(n->f, is_own);
    close_axes(n, order);
}

void spread_scatter(nest *n) { for_each_result(n, scatter_in_order); }
