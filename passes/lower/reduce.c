/* The loops of reductions. */
#include "passes/lower/reduce.h"
#include "ir/graph/build.h"

static kn_dtype result_type(const nest *n) { return sum_type(n->stage); }

static lir_value identity(nest *n, kn_dtype dtype, int lanes) {
    return lir_splat(n->f, lir_constant(n->f, dtype, ir_identity(n->stage->combine, dtype)), lanes);
}

static void store_identity(nest *n, void *dtype) { store_result(n, identity(n, *(kn_dtype *)dtype, 1)); }

void lower_clearing(nest *n) {
    stage clearing = *n->stage;
    kn_dtype dtype = result_type(n);
    clearing.accumulates = false;
    clearing.exprs.count = clearing.cycles = 0;
    clearing.vectors = (vector_plan){0};
    n->stage = &clearing;
    int along = -1;
    unsigned outputs = axes_of_kind(&clearing, AXIS_OUTPUT);
    for (int a = 0; a < clearing.axis_count; a++)
        if (stage_store(&clearing)->stride[a] == 1 && !(clearing.accesses.items[0].guarded_axes >> a & 1)) along = a;
    axis_order order = open_axes(n, except(outputs, along));
    for_each_vector(n, along, lanes_along(n, along, 1), store_identity, &dtype);
    close_axes(n, order);
    n->stage = NULL;
}

static int unrolled_along(const nest *n, axis_kind kind) {
    int count = 1;
    for (int a = 0; a < n->stage->axis_count; a++)
        if (n->stage->axes[a].kind == kind && n->stage->vectors.unroll[a]) count *= n->stage->vectors.unroll[a];
    return count;
}

kn_dtype total_type(const nest *n) {
    return result_type(n) == KN_F32 && n->f->module->target->has_f64 ? KN_F64 : result_type(n);
}

accumulator start_accumulator(nest *n, int lanes, bool across_lanes, int threads) {
    const stage *s = n->stage;
    accumulator acc = {unrolled_along(n, AXIS_OUTPUT), lanes, n->f->module->target->chaos ? 2 : SUM_BLOCK_TERMS,
                       .across_lanes = across_lanes};
    double terms = (across_lanes ? 1.0 / lanes : 1) / threads;
    for (int a = 0; a < s->axis_count; a++) terms *= s->axes[a].kind == AXIS_REDUCED ? (double)n->ranges[a].most : 1;
    if (acc.count > 1) acc.block *= 4; /* moving several sums takes longer */
    bool is_long = s->combine == IR_ADD && dtype_is_float(result_type(n)) && terms > 2 * acc.block;

    for (int i = 0; i < acc.count; i++) {
        acc.sums[i] = lir_variable(n->f, identity(n, result_type(n), lanes));
        if (is_long) acc.totals[i] = lir_variable(n->f, identity(n, total_type(n), lanes));
    }
    if (is_long) acc.terms = lir_variable(n->f, lir_index(n->f, 0));
    return acc;
}

lir_value joined_terms(nest *n, lir_value a, lir_value b) {
    return expand_op(n->f, n->stage->combine, lir_dtype(n->f, a), (lir_value[]){a, b});
}

static lir_value total_so_far(nest *n, const accumulator *acc, int which) {
    lir_value sum = lir_get(n->f, acc->sums[which]);
    if (!acc->terms) return sum;
    sum = lir_convert(n->f, sum, total_type(n));
    return joined_terms(n, lir_get(n->f, acc->totals[which]), sum);
}

typedef struct one_sum {
    const accumulator *of;
    lir_value variable;
} one_sum;

static void add_term(nest *n, int unused, void *context) {
    (void)unused;
    lir_function *f = n->f;
    const one_sum *sum = context;
    const expr *e = &n->stage->exprs.items[n->stage->value];
    lir_value before = lir_get(f, sum->variable), after;
    if (e->kind == EXPR_OP && e->op == IR_MUL && n->stage->combine == IR_ADD && !n->values[n->stage->value]) {
        lir_value first = evaluate(n, e->operands[0]);
        after = lir_multiply_add(f, first, evaluate(n, e->operands[1]), before);
    } else {
        after = joined_terms(n, before, evaluate(n, n->stage->value));
    }
    if (sum->of->across_lanes && n->active) {
        lir_value lane = lir_ramp(f, KN_I32, n->lanes);
        after = lir_select(f, lir_binary(f, LIR_LT, lane, lir_convert(f, n->active, KN_I32)), after, before);
    }
    lir_set(f, sum->variable, after);
}

static void add_terms(nest *n, int which, void *context) {
    const accumulator *acc = context;
    for_each_unrolled(n, axes_of_kind(n->stage, AXIS_REDUCED), add_term, &(one_sum){acc, acc->sums[which]});
}

void add_next_terms(nest *n, void *context) {
    lir_function *f = n->f;
    const accumulator *acc = context;
    fetch_ahead(n);
    for_each_unrolled(n, axes_of_kind(n->stage, AXIS_OUTPUT), add_terms, context);
    if (!acc->terms) return;

    lir_value steps = lir_with(f, LIR_ADD, lir_get(f, acc->terms), 1);
    lir_set(f, acc->terms, steps);
    lir_rarely_if(f, lir_with_bits(f, LIR_EQ, steps, ceil_div(acc->block, unrolled_along(n, AXIS_REDUCED))));
    for (int i = 0; i < acc->count; i++) {
        lir_set(f, acc->totals[i], total_so_far(n, acc, i));
        lir_set(f, acc->sums[i], identity(n, result_type(n), 1));
    }
    lir_set(f, acc->terms, lir_index(f, 0));
    lir_end(f);
}

lir_value reduced_value(nest *n, const accumulator *acc, int which) {
    lir_value result = total_so_far(n, acc, which);
    for (int half = acc->lanes / 2; acc->across_lanes && half > 0; half /= 2) {
        lir_value low = lir_pick(n->f, result, 0, 1, half);
        result = joined_terms(n, low, lir_pick(n->f, result, half, 1, half));
    }
    return lir_convert(n->f, result, result_type(n));
}

static void store_sum(nest *n, int which, void *acc) {
    store_result(n, with_epilogue(n, reduced_value(n, acc, which)));
}

/* A cheap reduction waits on its sums, so unless it has several already, it takes several vectors a step. */
static int vectors_in_step(const nest *n) {
    if (n->stage->cycles > CHEAP_STAGE_CYCLES || unrolled_along(n, AXIS_OUTPUT) > 2) return 1;
    return unrolled_along(n, AXIS_OUTPUT) * unrolled_along(n, AXIS_REDUCED) > 1 ? 2 : 4;
}

/* Everything for the results at the bound output indices. */
static void reduce_here(nest *n, void *unused) {
    (void)unused;
    const stage *s = n->stage;
    int along = s->vectors.axis >= 0 && s->axes[s->vectors.axis].kind == AXIS_REDUCED ? s->vectors.axis : -1;
    int lanes = along < 0 ? n->lanes : lanes_along(n, along, vectors_in_step(n));
    hoist(n);
    accumulator acc = start_accumulator(n, lanes, along >= 0, 1);

    axis_order order = open_axes(n, except(axes_of_kind(s, AXIS_REDUCED), along));
    for_each_vector(n, along, lanes, add_next_terms, &acc);
    close_axes(n, order);
    for_each_unrolled(n, axes_of_kind(s, AXIS_OUTPUT), store_sum, &acc);
}

void lower_reduction(nest *n) {
    const stage *s = n->stage;
    start_streams(n, lanes_along(n, s->vectors.axis, vectors_in_step(n)));
    int along = s->vectors.axis >= 0 && s->axes[s->vectors.axis].kind == AXIS_OUTPUT ? s->vectors.axis : -1;
    axis_order order = open_axes(n, except(axes_of_kind(s, AXIS_OUTPUT), along));
    for_each_vector(n, along, lanes_along(n, along, vectors_in_step(n)), reduce_here, NULL);
    close_axes(n, order);
}
