/* Steps for what training updates are made of: compound assignments, clipping, and sums and products of narrow floats.
 */
#include "tests/random/generator.h"
#include <stdio.h>

typedef kn_value (*assignment)(kn_value, kn_value);

/* The remainder jumps, so it comes last and only integers get it. */
static const assignment assignments[] = {kn_add_assign, kn_sub_assign, kn_mul_assign, kn_div_assign,
                                         kn_max_assign, kn_min_assign, kn_rem_assign};

static kn_value compound_assignment(generator *gen, kn_value x) {
    if (gen->depth || gen->graph->variables.count > 24) return NULL;
    char name[16];
    snprintf(name, sizeof name, "s%d", gen->graph->variables.count);
    kn_shape shape = kn_shape_of(x);
    if (draw(gen, 2)) {
        kn_value variable = kn_state(name, kn_uniform(gen->graph, gen->real, shape, 0.5, 1.5));
        return assignments[draw(gen, COUNT_OF(assignments) - 1)](variable, kn_affine(kn_tanh(x), 0.5, 1));
    }
    kn_dtype dtype = (kn_dtype)(KN_I8 + draw(gen, 8));
    kn_value variable = kn_state(name, kn_uniform(gen->graph, dtype, shape, 0, 100));
    kn_value factor = kn_integer(gen->graph, 1 + draw(gen, 60));
    kn_value value = kn_mul(fresh_input(gen, dtype, shape), factor);
    kn_value assigned = assignments[draw(gen, COUNT_OF(assignments))](variable, value);
    return kn_mul(x, kn_sin(kn_cast(kn_cast(assigned, KN_I16), gen->real)));
}

static kn_value clipped(generator *gen, kn_value x) {
    /* The second keeps the norm away from 0, where it has no derivative. */
    kn_value both[] = {x, kn_affine(kn_tanh(draw_partner(gen, kn_shape_of(x))), 0.5, 1)};
    kn_value norm = kn_clip_by_global_norm(2, both, 0.37 * (1 << draw(gen, 8)));
    return kn_add(kn_add(both[0], both[1]), kn_tanh(kn_affine(norm, 0.05, 0)));
}

/* -1, 0 and 1. Their sums are exact in the f32 that accumulates them, so the one rounding is the same in any order. */
static kn_value small_integers(generator *gen, kn_dtype dtype, kn_shape shape) {
    return kn_affine(kn_cast(fresh_input(gen, KN_I8, shape), dtype), 1, -1);
}

static kn_value narrow_combination(generator *gen, kn_value x) {
    if (!x->rank) return NULL;
    kn_dtype dtype = draw(gen, 2) ? KN_F16 : KN_BF16;
    kn_value a = small_integers(gen, dtype, kn_shape_of(x)), y;
    int axis = draw(gen, x->rank);
    switch (draw(gen, 6)) {
    case 0: y = kn_sum(kn_abs(a)); break;
    case 1: y = kn_sum_over(kn_mul(a, small_integers(gen, dtype, kn_shape_of(x))), KN_AXES(axis), true); break;
    case 2: y = kn_prod_over(a, KN_AXES(axis), false); break;
    case 3: y = kn_cumsum(a, axis); break;
    default: y = kn_matmul(a, small_integers(gen, dtype, KN_SHAPE(kn_dim(x, -1), draw_size(gen))));
    }
    return kn_sin(kn_cast(y, gen->real));
}

const step_kind update_steps[] = {
    {"compound assignment", 2, compound_assignment},
    {"clip by global norm", 1, clipped},
    {"narrow sum or product", 3, narrow_combination},
    {0},
};
