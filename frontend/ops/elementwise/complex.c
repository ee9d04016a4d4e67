/* Putting complex values together and taking them apart. */
#include "frontend/ops/elementwise/complex.h"

/* Brings two reals to one shape and one of f32 and f64, and returns the complex type of which they are parts. */
static kn_dtype as_parts(kn_value *both) {
    if (dtype_is_complex(both[0]->dtype) || dtype_is_complex(both[1]->dtype))
        ir_fail(both[0]->graph, "the operands must be real, not %s and %s", IR_TYPE(both[0]), IR_TYPE(both[1]));
    kn_dtype weak = unify_elementwise(2, both, AS_FLOAT) & WEAK_TYPES;
    return (both[0]->dtype == KN_F64 ? KN_C128 : KN_C64) | weak;
}

kn_value kn_complex(kn_value re, kn_value im) {
    if (!BEGIN("complex", re, im)) return refused(re ? re : im);
    kn_value both[] = {re, im};
    kn_dtype type = as_parts(both);
    return end_as(from_parts(both[0], both[1]), type);
}

kn_value kn_polar(kn_value magnitude, kn_value angle) {
    if (!BEGIN("polar", magnitude, angle)) return refused(magnitude ? magnitude : angle);
    kn_value both[] = {magnitude, angle};
    kn_dtype type = as_parts(both);
    ir_node *direction = from_parts(ir_unary(IR_COS, both[1]), ir_unary(IR_SIN, both[1]));
    return end_as(with_each_part(IR_MUL, direction, both[0]), type);
}

kn_value kn_real(kn_value x) {
    if (!BEGIN("real", x)) return refused(x);
    kn_dtype type = unify(1, &x, AS_STORED);
    return end_as(x, real_type(type));
}

kn_value kn_imag(kn_value x) {
    if (!BEGIN("imag", x)) return refused(x);
    kn_dtype type = unify(1, &x, AS_STORED);
    return end_as(dtype_is_complex(x->dtype) ? imaginary_part(x) : ir_with_lengths_of(ir_like(x, 0), x),
                  real_type(type));
}

kn_value kn_conj(kn_value x) {
    if (!BEGIN("conj", x)) return refused(x);
    kn_dtype type = unify(1, &x, AS_STORED);
    return end_as(dtype_is_complex(x->dtype) ? from_parts(real_part(x), ir_unary(IR_NEG, imaginary_part(x))) : x, type);
}

kn_value kn_phase(kn_value x) {
    if (!BEGIN("phase", x)) return refused(x);
    kn_dtype type = unify(1, &x, AS_FLOAT);
    ir_node *angle = ir_binary(IR_ATAN2, kn_imag(x), kn_real(x));
    return end_as(ir_select(ir_cast(x, KN_BOOL), angle, ir_unary(IR_DETACH, angle)), real_type(type));
}

kn_value kn_adjoint(kn_value x) {
    if (!BEGIN("adjoint", x)) return refused(x);
    require_matrix(x);
    return end_op(kn_conj(kn_transpose(x, -1, -2)));
}
