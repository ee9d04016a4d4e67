/* What the elementary functions are written with: polynomials, exact sums and products, and rare paths. */
#include "passes/math/math.h"

lir_value evaluate_polynomial(lir_function *f, const polynomial *by_precision, lir_value x) {
    polynomial p = by_precision[is_double(f, x)];
    lir_value sum = number_like(f, x, p.terms[p.count - 1]);
    for (int i = p.count - 2; i >= 0; i--) sum = lir_multiply_add(f, sum, x, number_like(f, x, p.terms[i]));
    return sum;
}

lir_value scaled_add(lir_function *f, lir_value x, double factor, lir_value addend) {
    return lir_multiply_add(f, x, number_like(f, x, factor), addend);
}

lir_value with_sign_of(lir_function *f, lir_value magnitude, lir_value sign) {
    lir_value sign_bit = lir_with_bits(f, LIR_AND, bits_of(f, sign), is_double(f, sign) ? INT64_MIN : INT32_MIN);
    return lir_bitcast(f, lir_binary(f, LIR_OR, bits_of(f, magnitude), sign_bit), lir_dtype(f, sign));
}

lir_value has_sign_bit(lir_function *f, lir_value x) { return lir_with(f, LIR_LT, bits_of(f, x), 0); }

lir_value negate_if(lir_function *f, lir_value condition, lir_value x) {
    return lir_select(f, condition, lir_unary(f, LIR_NEG, x), x);
}

pair split_in_halves(lir_function *f, lir_value x) {
    int64_t kept = -(INT64_C(1) << (is_double(f, x) ? 27 : 12));
    lir_value high = lir_bitcast(f, lir_with_bits(f, LIR_AND, bits_of(f, x), kept), lir_dtype(f, x));
    return (pair){high, minus(f, x, high)};
}

pair exact_sum(lir_function *f, lir_value larger, lir_value smaller) {
    lir_value sum = plus(f, larger, smaller);
    return (pair){sum, plus(f, minus(f, larger, sum), smaller)};
}

pair exact_product(lir_function *f, lir_value a, lir_value b) {
    lir_value product = times(f, a, b), error = lir_unary(f, LIR_NEG, product);
    if (lir_is_fused(f, a)) return (pair){product, lir_multiply_add(f, a, b, error)};
    pair x = split_in_halves(f, a), y = split_in_halves(f, b);
    error = lir_multiply_add(f, x.high, y.low, lir_multiply_add(f, x.high, y.high, error));
    return (pair){product, lir_multiply_add(f, x.low, y.low, lir_multiply_add(f, x.low, y.high, error))};
}

pair product_of_pairs(lir_function *f, pair a, pair b) {
    pair product = exact_product(f, a.high, b.high);
    if (a.low) product.low = lir_multiply_add(f, a.low, b.high, product.low);
    if (b.low) product.low = lir_multiply_add(f, a.high, b.low, product.low);
    return product;
}

static lir_value call_shared(lir_function *f, rare_path *path, lir_value a, lir_value b);

/* A GPU's lanes are registers of their own, and its stack is slow memory. */
static lir_value call_for_each_lane(lir_function *f, rare_path *path, lir_value a, lir_value b) {
    lir_value result = a, numbers = lir_ramp(f, KN_I32, lir_lanes(f, a));
    for (int lane = 0; lane < lir_lanes(f, a); lane++) {
        lir_value first = lir_pick(f, a, lane, 1, 1), own = call_shared(f, path, first, lir_pick(f, b, lane, 1, 1));
        result = lir_select(f, lir_with(f, LIR_EQ, numbers, lane), lir_splat(f, own, lir_lanes(f, a)), result);
    }
    return result;
}

/* Functions take no vectors, so those pass through the stack: both operands, the first of which the result replaces. */
static lir_value call_shared(lir_function *f, rare_path *path, lir_value a, lir_value b) {
    kn_dtype dtype = lir_dtype(f, a);
    int lanes = lir_lanes(f, a);
    if (lanes == 1) {
        lir_function *shared = lir_begin(f->module, f->arena, NULL, dtype, 2, (kn_dtype[]){dtype, dtype});
        lir_return(shared, path(shared, 1, 2));
        return lir_call(f, lir_pointer(f, LIR_ADDRESS, lir_finish(shared)), dtype, 2, (lir_value[]){a, b});
    }
    if (f->module->target->gpu) return call_for_each_lane(f, path, a, b);

    lir_function *shared = lir_begin(f->module, f->arena, NULL, LIR_VOID, 1, (kn_dtype[]){LIR_POINTER});
    lir_value first = lir_load(shared, 1, dtype, lanes, 0);
    lir_store(shared, 1, path(shared, first, lir_load(shared, lir_at(shared, 1, lanes, dtype), dtype, lanes, 0)), 0);
    lir_value slot = lir_pointer(f, LIR_STACK, (int64_t)kn_dtype_size(dtype) * lanes * 2);
    lir_store(f, slot, a, 0);
    lir_store(f, lir_at(f, slot, lanes, dtype), b, 0);
    lir_call(f, lir_pointer(f, LIR_ADDRESS, lir_finish(shared)), LIR_VOID, 1, &slot);
    return lir_load(f, slot, dtype, lanes, 0);
}

lir_value unless_rare(lir_function *f, lir_value usual, lir_value is_rare, rare_path *path, lir_value a, lir_value b) {
    int lanes = lir_lanes(f, usual);
    lir_value result = lir_variable(f, usual);
    lir_rarely_if(f, lir_any(f, is_rare));
    lir_value rare = call_shared(f, path, lir_splat(f, a, lanes), lir_splat(f, b, lanes));
    lir_set(f, result, lanes == 1 ? rare : lir_select(f, is_rare, rare, usual));
    lir_end(f);
    return lir_get(f, result);
}
