/* Compound assignments. */
#include "frontend/ops/call.h"

typedef kn_value (*binary_op)(kn_value a, kn_value b);

static kn_value assign_with(const char *name, binary_op op, kn_value variable, kn_value value) {
    if (!BEGIN(name, variable, value)) return refused(variable ? variable : value);
    return end_op(kn_assign(variable, op(variable, value)));
}

/* A true division of integers would pass through f32, which cannot hold them. */
static kn_value quotient(kn_value a, kn_value b) {
    kn_value both[] = {a, b};
    if (dtype_is_inexact(a->dtype) || dtype_is_inexact(b->dtype)) return kn_div(a, b);
    require_scalars_fit(1, &b, unify(2, both, AS_NUMBER));
    return apply(IR_DIV, both[0], both[1]);
}

kn_value kn_add_assign(kn_value variable, kn_value value) { return assign_with("add_assign", kn_add, variable, value); }
kn_value kn_sub_assign(kn_value variable, kn_value value) { return assign_with("sub_assign", kn_sub, variable, value); }
kn_value kn_mul_assign(kn_value variable, kn_value value) { return assign_with("mul_assign", kn_mul, variable, value); }
kn_value kn_div_assign(kn_value variable, kn_value value) {
    return assign_with("div_assign", quotient, variable, value);
}
kn_value kn_rem_assign(kn_value variable, kn_value value) { return assign_with("rem_assign", kn_rem, variable, value); }
kn_value kn_max_assign(kn_value variable, kn_value value) {
    return assign_with("max_assign", kn_maximum, variable, value);
}
kn_value kn_min_assign(kn_value variable, kn_value value) {
    return assign_with("min_assign", kn_minimum, variable, value);
}
