/* The loops of maps, scatters, reductions and running sums. */
#include "ir/graph/build.h"
#include "passes/lower/nest.h"

/* Enough lanes for the axis, up to `vectors` machine vectors, whose dependent operations then overlap. */
static int lanes_along(const nest *n, int axis, int vectors) {
    if (axis < 0) return 1;
    const range *r = &n->ranges[axis];
    int lanes = target_lanes(n->f->module->target, (size_t)n->stage->element_bytes);
    for (; vectors > 1 && lanes > 1; vectors /= 2)
        if (r->most >= 16 * (int64_t)lanes ||
            (r->most % (2 * (int64_t)lanes) == 0 && r->least % (2 * (int64_t)lanes) == 0))
            lanes *= 2;
    while (lanes > 1 && lanes / 2 >= r->most) lanes /= 2;
    if (is_narrowed(n->stage, axis)) lanes = (int)min64(lanes, narrowing_step(n->f->module->target));
    return lanes;
}

static unsigned except(unsigned axes, int axis) { return axis < 0 ? axes : axes & ~(1U << axis); }

static void store_value(nest *n, void *unused) {
    (void)unused;
    fetch_ahead(n);
    store_result(n, evaluate(n, n->stage->value));
}

void lower_map(nest *n) {
    const stage *s = n->stage;
    axis_order order = open_axes(n, except(~axes_of_kind(s, AXIS_DYNAMIC), s->vector_axis));
    for_each_vector(n, s->vector_axis, lanes_along(n, s->vector_axis, 1), store_value, NULL);
    close_axes(n, order);
}

static kn_dtype result_type(const nest *n) { return n->stage->accesses.items[0].buffer->dtype; }

static lir_value identity(nest *n, kn_dtype dtype, int lanes) {
    return lir_splat(n->f, lir_constant(n->f, dtype, ir_identity(n->stage->combine, dtype)), lanes);
}

static void store_identity(nest *n, void *dtype) { store_result(n, identity(n, *(kn_dtype *)dtype, 1)); }

void lower_clearing(nest *n) {
    stage clearing = *n->stage;
    kn_dtype dtype = result_type(n);
    clearing.accumulates = false;
    clearing.exprs.count = clearing.cycles = 0;
    n->stage = &clearing;
    int along = -1;
    unsigned outputs = axes_of_kind(&clearing, AXIS_OUTPUT);
    for (int a = 0; a < clearing.axis_count; a++)
        if (stage_store(&clearing)->stride[a] == 1) along = a;
    axis_order order = open_axes(n, except(outputs, along));
    for_each_vector(n, along, lanes_along(n, along, 1), store_identity, &dtype);
    close_axes(n, order);
    n->stage = NULL;
}

/* A long sum of floats moves to a second, wider total every few terms, so that its error does not grow with length. */
typedef struct accumulator {
    lir_value sum, total, terms;
    int block;
    bool across_lanes;
} accumulator;

static kn_dtype wide_type(const nest *n) {
    return result_type(n) == KN_F32 && n->f->module->target->has_f64 ? KN_F64 : result_type(n);
}

static accumulator start_accumulator(nest *n, int lanes, bool across_lanes) {
    const stage *s = n->stage;
    accumulator acc = {.sum = lir_variable(n->f, identity(n, result_type(n), lanes)),
                       .across_lanes = across_lanes,
                       .block = n->f->module->target->chaos ? 2 : SUM_BLOCK_TERMS};
    double terms = across_lanes ? 1.0 / lanes : 1;
    for (int a = 0; a < s->axis_count; a++) terms *= s->axes[a].kind == AXIS_REDUCED ? (double)n->ranges[a].most : 1;
    if (s->combine == IR_ADD && dtype_is_float(result_type(n)) && terms > 2 * acc.block) {
        acc.total = lir_variable(n->f, identity(n, wide_type(n), lanes));
        acc.terms = lir_variable(n->f, lir_index(n->f, 0));
    }
    return acc;
}

static lir_value combine(nest *n, lir_value a, lir_value b) {
    return expand_op(n->f, n->stage->combine, lir_dtype(n->f, a), (lir_value[]){a, b});
}

static lir_value total_so_far(nest *n, const accumulator *acc) {
    lir_value sum = lir_get(n->f, acc->sum);
    if (!acc->total) return sum;
    sum = lir_convert(n->f, sum, wide_type(n));
    return combine(n, lir_get(n->f, acc->total), sum);
}

static void accumulate(nest *n, void *context) {
    lir_function *f = n->f;
    const accumulator *acc = context;
    const expr *e = &n->stage->exprs.items[n->stage->value];
    fetch_ahead(n);
    lir_value before = lir_get(f, acc->sum), after;
    if (e->kind == EXPR_OP && e->op == IR_MUL && n->stage->combine == IR_ADD && !n->values[n->stage->value]) {
        lir_value first = evaluate(n, e->operands[0]);
        after = lir_multiply_add(f, first, evaluate(n, e->operands[1]), before);
    } else {
        after = combine(n, before, evaluate(n, n->stage->value));
    }
    if (acc->across_lanes && n->active) {
        lir_value lane = lir_ramp(f, KN_I32, n->lanes);
        after = lir_select(f, lir_binary(f, LIR_LT, lane, lir_convert(f, n->active, KN_I32)), after, before);
    }
    lir_set(f, acc->sum, after);
    if (!acc->total) return;
    lir_value terms = lir_with(f, LIR_ADD, lir_get(f, acc->terms), 1);
    lir_set(f, acc->terms, terms);
    lir_if(f, lir_with(f, LIR_EQ, terms, acc->block));
    lir_set(f, acc->total, total_so_far(n, acc));
    lir_set(f, acc->sum, identity(n, result_type(n), 1));
    lir_set(f, acc->terms, lir_index(f, 0));
    lir_end(f);
}

/* Everything for the results at the bound output indices. */
static void reduce_here(nest *n, void *unused) {
    (void)unused;
    const stage *s = n->stage;
    int along = s->vector_axis >= 0 && s->axes[s->vector_axis].kind == AXIS_REDUCED ? s->vector_axis : -1;
    int lanes = along < 0 ? n->lanes : lanes_along(n, along, s->cycles <= CHEAP_STAGE_CYCLES ? 4 : 1);
    hoist(n);
    accumulator acc = start_accumulator(n, lanes, along >= 0);
    axis_order order = open_axes(n, except(axes_of_kind(s, AXIS_REDUCED), along));
    for_each_vector(n, along, lanes, accumulate, &acc);
    close_axes(n, order);
    lir_value result = total_so_far(n, &acc);
    for (int half = lanes / 2; along >= 0 && half > 0; half /= 2) {
        lir_value low = lir_pick(n->f, result, 0, 1, half);
        result = combine(n, low, lir_pick(n->f, result, half, 1, half));
    }
    store_result(n, lir_convert(n->f, result, result_type(n)));
}

static void for_each_result(nest *n, int vectors, void (*body)(nest *, void *)) {
    const stage *s = n->stage;
    int along = s->vector_axis >= 0 && s->axes[s->vector_axis].kind == AXIS_OUTPUT ? s->vector_axis : -1;
    axis_order order = open_axes(n, except(axes_of_kind(s, AXIS_OUTPUT), along));
    for_each_vector(n, along, lanes_along(n, along, vectors), body, NULL);
    close_axes(n, order);
}

void lower_reduction(nest *n) { for_each_result(n, n->stage->cycles <= CHEAP_STAGE_CYCLES ? 2 : 1, reduce_here); }

static void run_sum_here(nest *n, void *unused) {
    (void)unused;
    lir_function *f = n->f;
    lir_value total = lir_variable(f, identity(n, wide_type(n), n->lanes));
    axis_order order = open_axes(n, axes_of_kind(n->stage, AXIS_SERIAL));
    lir_value term = lir_convert(f, evaluate(n, n->stage->value), wide_type(n));
    lir_value sum = lir_binary(f, LIR_ADD, lir_get(f, total), term);
    lir_set(f, total, sum);
    store_result(n, lir_convert(f, sum, result_type(n)));
    close_axes(n, order);
}

void lower_running_sum(nest *n) { for_each_result(n, 1, run_sum_here); }
