/* The loops of running sums. Those of f32 are kept in f64. */
#include "ir/graph/build.h"
#include "passes/lower/nest.h"

enum { VECTORS_IN_STEP = 4 }; /* down the columns of a matrix, so that each row gives several cache lines */

static lir_value zeros(nest *n, int lanes) {
    kn_dtype dtype = total_type(n);
    return lir_splat(n->f, lir_constant(n->f, dtype, ir_identity(IR_ADD, dtype)), lanes);
}

static lir_value next_term(nest *n) {
    return lir_splat(n->f, lir_convert(n->f, evaluate(n, n->stage->value), total_type(n)), n->lanes);
}

static lir_value store_total(nest *n, lir_value total) {
    store_result(n, lir_convert(n->f, total, n->stage->accesses.items[0].buffer->dtype));
    return total;
}

/* ---- Each lane has a sum of its own ---- */

static void sum_in_each_lane(nest *n, void *unused) {
    (void)unused;
    lir_function *f = n->f;
    lir_value total = lir_variable(f, zeros(n, n->lanes));
    axis_order order = open_axes(n, axes_of_kind(n->stage, AXIS_SERIAL));
    lir_value term = next_term(n);
    lir_set(f, total, store_total(n, lir_binary(f, LIR_ADD, lir_get(f, total), term)));
    close_axes(n, order);
}

/* ---- The lanes are neighbours in one sum ---- */

/* Each lane adds the one 1, 2, 4, ... before it, or -0, which changes no number. */
static lir_value sums_of_prefixes(nest *n, lir_value x) {
    int lanes = n->lanes, *picks = ARENA_NEW(n->f->arena, int, lanes);
    lir_value nothing = lir_splat(n->f, number_like(n->f, x, -0.0), lanes);
    for (int distance = 1; distance < lanes; distance *= 2) {
        for (int lane = 0; lane < lanes; lane++) picks[lane] = lanes + lane - distance;
        x = lir_binary(n->f, LIR_ADD, x, lir_shuffle(n->f, nothing, x, lanes, picks));
    }
    return x;
}

static void add_neighbours(nest *n, void *variable) {
    lir_function *f = n->f;
    lir_value total = *(lir_value *)variable, before = lir_get(f, total), sums = sums_of_prefixes(n, next_term(n));
    lir_value after = store_total(n, lir_binary(f, LIR_ADD, before, sums));
    lir_set(f, total, lir_pick(f, after, n->lanes - 1, 0, n->lanes));
}

static void sum_across_lanes(nest *n, int along, int lanes) {
    lir_value total = lir_variable(n->f, zeros(n, lanes));
    for_each_vector(n, along, lanes, add_neighbours, &total);
}

void lower_running_sum(nest *n) {
    const stage *s = n->stage;
    int along = s->vectors.axis;
    axis_order order = open_axes(n, except(axes_of_kind(s, AXIS_OUTPUT), along));
    if (along >= 0 && s->axes[along].kind == AXIS_SERIAL)
        sum_across_lanes(n, along, lanes_along(n, along, 1));
    else
        for_each_vector(n, along, lanes_along(n, along, VECTORS_IN_STEP), sum_in_each_lane, NULL);
    close_axes(n, order);
}
