/* Bit ops, comparisons and selection. */
#include "frontend/ops/elementwise/complex.h"
#include <math.h>

static kn_value bitwise(const char *name, ir_op op, kn_value a, kn_value b) {
    if (!BEGIN(name, a, b)) return refused(a ? a : b);
    kn_value both[] = {a, b};
    kn_dtype type = unify_elementwise(2, both, op == IR_SHL || op == IR_SHR ? AS_NUMBER : AS_STORED);
    if (dtype_is_inexact(both[0]->dtype))
        return refuse(a, "a bit op needs bools or integers with a common integer type, not %s and %s", IR_TYPE(a),
                      IR_TYPE(b));
    if (op == IR_SHL || op == IR_SHR) require_scalars_fit(2, (kn_value[]){a, b}, type);
    return end_as(ir_binary(op, both[0], both[1]), type);
}

kn_value kn_and(kn_value a, kn_value b) { return bitwise("and", IR_AND, a, b); }
kn_value kn_or(kn_value a, kn_value b) { return bitwise("or", IR_OR, a, b); }
kn_value kn_xor(kn_value a, kn_value b) { return bitwise("xor", IR_XOR, a, b); }
kn_value kn_shift_left(kn_value a, kn_value b) { return bitwise("shift_left", IR_SHL, a, b); }
kn_value kn_shift_right(kn_value a, kn_value b) { return bitwise("shift_right", IR_SHR, a, b); }

kn_value kn_not(kn_value x) {
    if (!BEGIN("not", x)) return refused(x);
    if (dtype_is_inexact(x->dtype)) return refuse(x, "a bit op needs bools or integers, not %s", IR_TYPE(x));
    kn_dtype type = unify(1, &x, AS_STORED);
    return end_as(ir_unary(IR_NOT, x), type);
}

/* A C integer beyond the other operand's type compares with all its elements as it does with 0. */
static ir_node *compare_with_any_integer(ir_op op, kn_value *both, int which) {
    ir_node *number = both[which]->operands[0], *wide[2];
    kn_dtype type = both[!which]->dtype;
    wide[which] = number;
    wide[!which] = ir_like(number, 0);

    both[which] = ir_cast(number, type);
    kn_value all[] = {fits_type(number, type), apply(op, both[0], both[1]), ir_binary(op, wide[0], wide[1])};
    broadcast_together(3, all);
    return ir_select(all[0], all[1], all[2]);
}

static kn_value compare(const char *name, ir_op op, bool swapped, kn_value a, kn_value b) {
    if (!BEGIN(name, a, b)) return refused(a ? a : b);
    kn_value both[] = {a, b};
    for (int i = 0; op != IR_EQ && op != IR_NE && i < 2; i++) require_order(both[i]);
    for (int i = 0; i < 2; i++)
        if (may_wrap(both[i], both[!i]->dtype))
            return end_op(compare_with_any_integer(op, (kn_value[]){both[swapped], both[!swapped]}, i != swapped));

    unify_elementwise(2, both, AS_NUMBER);
    a = both[swapped];
    b = both[!swapped];
    if (!dtype_is_complex(a->dtype)) return end_op(ir_binary(op, a, b));
    return end_op(ir_binary(op == IR_EQ ? IR_AND : IR_OR, ir_binary(op, real_part(a), real_part(b)),
                            ir_binary(op, imaginary_part(a), imaginary_part(b))));
}

kn_value kn_eq(kn_value a, kn_value b) { return compare("eq", IR_EQ, false, a, b); }
kn_value kn_ne(kn_value a, kn_value b) { return compare("ne", IR_NE, false, a, b); }
kn_value kn_lt(kn_value a, kn_value b) { return compare("lt", IR_LT, false, a, b); }
kn_value kn_le(kn_value a, kn_value b) { return compare("le", IR_LE, false, a, b); }
kn_value kn_gt(kn_value a, kn_value b) { return compare("gt", IR_LT, true, a, b); }
kn_value kn_ge(kn_value a, kn_value b) { return compare("ge", IR_LE, true, a, b); }

kn_value kn_where(kn_value condition, kn_value yes, kn_value no) {
    if (!BEGIN("where", condition, yes, no)) return refused(condition);
    common_shape(3, (kn_value[]){condition, yes, no});
    kn_value all[] = {ir_cast(condition, KN_BOOL), yes, no};
    unify_tensors(2, all + 1, AS_STORED);
    broadcast_together(3, all);
    return end_op(ir_select(all[0], all[1], all[2]));
}

kn_value kn_clamp_between(kn_value x, kn_value lo, kn_value hi) {
    if (!BEGIN("clamp", x, lo, hi)) return refused(x);
    kn_value all[] = {x, lo, hi};
    for (int i = 0; i < 3; i++) require_order(all[i]);
    kn_dtype type = unify_elementwise(3, all, AS_NUMBER);
    require_scalars_fit(3, (kn_value[]){x, lo, hi}, type);
    return end_as(ir_binary(IR_MIN, ir_binary(IR_MAX, all[0], all[1]), all[2]), type);
}

/* Testing the result spares the gradient a copy of x. */
ir_node *clamped_between(ir_node *x, ir_node *low, ir_node *high) {
    ir_node *held = kn_clamp_between(ir_unary(IR_DETACH, x), low, high);
    return ir_select(kn_or(kn_le(held, low), kn_ge(held, high)), held, x);
}

kn_value kn_clamp(kn_value x, double lo, double hi) {
    if (!BEGIN("clamp", x)) return refused(x);
    if (!(lo <= hi)) return refuse(x, "the bounds must have lo <= hi, not lo = %g and hi = %g", lo, hi);
    require_order(x);
    kn_dtype type = unify(1, &x, lo == floor(lo) && hi == floor(hi) ? AS_NUMBER : AS_FLOAT);
    return end_as(clamped_between(x, ir_like(x, lo), ir_like(x, hi)), type);
}

kn_value kn_allclose(kn_value a, kn_value b, double relative, double absolute) {
    if (!BEGIN("allclose", a, b)) return refused(a ? a : b);
    if (!(relative >= 0 && absolute >= 0))
        return refuse(a, "the tolerances must not be negative, but are %g and %g", relative, absolute);
    kn_value both[] = {a, b};
    bool are_whole = !dtype_is_inexact(a->dtype) && !dtype_is_inexact(b->dtype);
    common_shape(2, both);
    for (int i = 0; i < 2 && are_whole; i++) both[i] = ir_cast(both[i], KN_F64);
    unify_elementwise(2, both, AS_NUMBER);
    ir_node *distance = kn_abs(kn_sub(both[0], both[1]));
    ir_node *near = kn_le(distance, kn_affine(kn_abs(both[1]), relative, absolute));
    return end_op(kn_all(kn_or(kn_eq(a, b), kn_and(near, kn_not(kn_isinf(distance))))));
}

static ir_node *equal_with_lengths(ir_node *a, ir_node *b) {
    ir_node *same = ir_full(a->graph, KN_BOOL, IR_NO_DIMS, 1);
    for (int d = 0; d < a->rank; d++) {
        int64_t bound = max64(a->shape[d], b->shape[d]);
        same = ir_binary(IR_AND, same, ir_binary(IR_EQ, ir_size_of(a, d), ir_size_of(b, d)));
        a = ir_pad_zeros(ir_with_length(a, d, NULL), d, 0, bound - a->shape[d]);
        b = ir_pad_zeros(ir_with_length(b, d, NULL), d, 0, bound - kn_dim(b, d));
        if (ir_failed(a->graph)) return same;
    }
    return ir_binary(IR_AND, same, kn_all(kn_eq(a, b)));
}

kn_value kn_equal(kn_value a, kn_value b) {
    if (!BEGIN("equal", a, b)) return refused(a ? a : b);
    if ((a->lengths || b->lengths) && a->rank == b->rank) return end_op(equal_with_lengths(a, b));
    return end_op(ir_same_shape(a, b) ? kn_all(kn_eq(a, b)) : ir_full(a->graph, KN_BOOL, IR_NO_DIMS, 0));
}
