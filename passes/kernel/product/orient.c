/* Tries each axis that only one factor has as a product's columns, and the plain reduction, and takes the cheapest. */
#include "passes/kernel/product/product.h"
#include <math.h>

#define SECOND_COPY_CYCLES 0.1 /* an element: large weights that are used once a run have to earn a copy's memory */
#define WEIGHTS_AS_SCALARS 4   /* they would not stay packed, and the result of dots would not be channels-last */
#define REDUCTION_PENALTY 1.25 /* where rows share the vectors, the register tile is the surer estimate */

static void swap_factors(stage *s) {
    int *factors = s->exprs.items[s->value].operands, *scales = s->scaling.scales, factor = factors[0],
        scale = scales[0];
    factors[0] = factors[1];
    factors[1] = factor;
    scales[0] = scales[1];
    scales[1] = scale;
}

static int last_output_axis(const stage *s) {
    int last = -1;
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].kind == AXIS_OUTPUT) last = a;
    return last;
}

typedef struct trial {
    const planner *planner;
    stage *stage;
    unsigned *masks, windowed;
    int64_t extents[MAX_AXES];
    bool row_major;
} trial;

static double bytes_of_expr(const stage *s, const unsigned *masks, int at) {
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    return points_in(s, extents, masks[at]) * (double)kn_dtype_size(s->exprs.items[at].dtype);
}

bool is_decoded_weight(const planner *p, const stage *s, int factor) {
    unsigned *masks = ARENA_NEW(p->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);
    const bool *under = exprs_under(p->temporary, s, factor);
    double read = 0;
    for (int i = 0; i <= factor; i++)
        if (under[i] && s->exprs.items[i].kind == EXPR_LOAD) read += bytes_of_expr(s, masks, i);
    return read < bytes_of_expr(s, masks, factor) && expr_is_frozen(p, s, factor);
}

/* The result is stored with the columns innermost, and any other order than its own has to be paid for later. */
static double cycles_along(const trial *t, int column, double *rows) {
    stage *s = t->stage;
    int64_t *store = s->accesses.items[0].index.stride;
    store[column] = 1;
    product_axes axes = axes_of_product(s, t->masks);
    s->panel_width = wants_panels(t->planner, s, axes);
    s->decoding_cycles = s->panel_width ? decoding_cycles(t->planner, s, axes) : 0;
    double cycles = choose_register_tile(t->planner, s, t->extents, t->masks, &(register_tile){0});

    double factor_size = points_in(s, t->extents, axes.of_vectors);
    *rows = points_in(s, t->extents, axes.rows);
    const stage_access *x = plain_load(s, stage_factor(s, 1));
    bool lies_along_depth = !x || x->index.stride[column] != 1; /* so a reduction can stream it as it is */
    if (s->panel_width && !expr_is_frozen(t->planner, s, stage_factor(s, 1)))
        cycles += factor_size * GATHER_CYCLES;
    else if (s->panel_width && !s->decoding_cycles && lies_along_depth && *rows == 1 &&
             factor_size > LARGEST_SECOND_COPY && s->block == &t->planner->plan->main)
        cycles += factor_size * SECOND_COPY_CYCLES;
    if (is_dot_product(s) && !has_scalar_words(s) && s->exprs.items[stage_factor(s, 0)].kind != EXPR_OP)
        cycles += points_in(s, t->extents, t->masks[stage_factor(s, 0)] & ~t->windowed) * TRANSPOSE_CYCLES;
    if (is_dot_product(s) ? expr_is_frozen(t->planner, s, stage_factor(s, 0))
                          : is_decoded_weight(t->planner, s, stage_factor(s, 0)))
        cycles *= WEIGHTS_AS_SCALARS;
    if (t->windowed >> column & 1) cycles *= 2;
    if (column != last_output_axis(s))
        cycles += points_in(s, t->extents, axes_of_kind(s, AXIS_OUTPUT)) * GATHER_CYCLES * (t->row_major ? 1 : 2);

    store[column] = s->panel_width = s->decoding_cycles = 0;
    return cycles;
}

static bool wants_blas(const trial *t, int column) {
    const stage *s = t->stage;
    const planner *p = t->planner;
    if (p->matmul == MATMUL_GENERATED || is_dot_product(s) || !dtype_is_float(s->node->dtype) || t->windowed ||
        !plain_load(s, stage_factor(s, 0)) || !plain_load(s, stage_factor(s, 1)))
        return false;
    if (p->matmul == MATMUL_BLAS || limited_axes(s)) return p->matmul == MATMUL_BLAS; /* it may be a small one */

    double rows = points_in(s, t->extents, axes_of_kind(s, AXIS_OUTPUT) & ~t->masks[stage_factor(s, 1)]);
    double depth = points_in(s, t->extents, axes_of_kind(s, AXIS_REDUCED));
    return fmin(fmin(rows, (double)t->extents[column]), depth) >=
           BLAS_SMALLEST_SIDE * (1 + expr_is_frozen(p, s, stage_factor(s, 1)));
}

static double as_reduction(const trial *t) {
    if (t->planner->matmul == MATMUL_BLAS || is_dot_product(t->stage)) return INFINITY;
    t->stage->kind = STAGE_REDUCE;
    double cycles = choose_vectors(t->planner, t->stage, t->extents, true, &(vector_plan){0});
    t->stage->kind = STAGE_CONTRACT;
    return cycles;
}

int orient_product(const planner *p, stage *s, unsigned windowed, bool row_major) {
    trial t = {p, s, ARENA_NEW(p->temporary, unsigned, s->exprs.count), windowed, .row_major = row_major};
    expr_dependence(s, t.masks);
    whole_extents(s, t.extents);
    if (!axes_of_kind(s, AXIS_REDUCED)) return -1;

    int best_axis = -1, best_side = 1;
    double reduction = as_reduction(&t), best = INFINITY;
    for (int side = 1; side >= 0; side--, swap_factors(s)) {
        unsigned columns = axes_of_kind(s, AXIS_OUTPUT) & t.masks[stage_factor(s, 1)] & ~t.masks[stage_factor(s, 0)];
        for (int a = s->axis_count - 1; a >= 0; a--) {
            if (!(columns >> a & 1)) continue;
            double rows, cycles = cycles_along(&t, a, &rows);
            if (p->target->chaos)
                cycles *= (double)(chaos(p->target, (uint64_t)s->node->id * 64 + (uint64_t)a) % 16) / 32;
            if (cycles >= best || cycles >= reduction * (rows >= 4 ? REDUCTION_PENALTY : 1)) continue;
            best = cycles;
            best_axis = a;
            best_side = side;
        }
    }

    if (best_side == 0) swap_factors(s);
    s->prefers_blas = best_axis >= 0 && wants_blas(&t, best_axis);
    return best_axis;
}
