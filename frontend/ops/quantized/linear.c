/* Quantisation by a scale and a zero point, and levels that share a byte. */
#include "frontend/ops/call.h"
#include "frontend/ops/quantized/levels.h"
#include <inttypes.h>

ir_node *levels_of_steps(ir_node *steps, ir_node *zero, kn_dtype type) {
    steps = ir_unary(IR_ROUND, ir_widen(steps));
    return ir_cast(zero ? ir_binary(IR_ADD, steps, ir_cast(zero, steps->dtype)) : steps, type);
}

ir_node *steps_of_levels(ir_node *levels, ir_node *zero) {
    levels = ir_cast(levels, KN_I32);
    return zero ? ir_binary(IR_SUB, levels, ir_cast(zero, KN_I32)) : levels;
}

/* A scale or zero point, with a value for each element of x. */
static ir_node *for_each_element(ir_node *given, const ir_node *x) {
    ir_node *spread = given;
    if (given->rank > x->rank) return ir_fail(x->graph, "%s has more axes than %s", IR_TYPE(given), IR_TYPE(x));
    while (spread->rank < x->rank && !ir_failed(x->graph)) spread = ir_unsqueeze(spread, 0);

    for (int d = 0; d < x->rank && !ir_failed(x->graph); d++) {
        int64_t blocks = spread->shape[d];
        if (blocks == 1 || blocks == x->shape[d]) continue;
        if (!blocks || x->shape[d] % blocks)
            return ir_fail(x->graph, "%s does not cut axis %d of %s into equal blocks", IR_TYPE(given), d, IR_TYPE(x));
        if (!ir_length_of(spread, d)) ir_require_fixed(x, d);
        if (!ir_length_of(x, d)) ir_require_fixed(spread, d);
        ir_dims shape = ir_dims_of(spread);
        spread = ir_broadcast(ir_unsqueeze(spread, d + 1), ir_dims_insert(shape, d + 1, x->shape[d] / blocks));
        spread = ir_reshape(spread, ir_dims_with(shape, d, x->shape[d]));
    }
    return ir_broadcast(spread, ir_dims_of(x));
}

static bool is_level_type(kn_dtype type) { return dtype_is_integer(type) && dtype_bits(type) <= 16; }

kn_value kn_quantize_linear(kn_value x, kn_value scale, kn_value zero_point) {
    if (!BEGIN("quantize_linear", x, scale, zero_point)) return refused(x);
    if (!is_level_type(zero_point->dtype))
        return refuse(x, "the zero point gives the levels' type, so it needs 8 or 16 bits: %s", IR_TYPE(zero_point));
    require_order(x);
    require_order(scale);

    kn_value both[] = {x, scale};
    unify_tensors(2, both, AS_FLOAT);
    ir_node *steps = ir_binary(IR_DIV, both[0], for_each_element(both[1], both[0]));
    return end_op(levels_of_steps(steps, for_each_element(zero_point, steps), zero_point->dtype));
}

kn_value kn_dequantize_linear(kn_value levels, kn_value scale, kn_value zero_point) {
    if (!BEGIN("dequantize_linear", levels, scale, zero_point ? zero_point : levels)) return refused(levels);
    if (!is_level_type(levels->dtype) && levels->dtype != KN_I32)
        return refuse(levels, "levels are integers of 8 or 16 bits, or i32, not %s", IR_TYPE(levels));
    if (zero_point && !dtype_is_integer(zero_point->dtype))
        return refuse(levels, "the zero point %s is no integer", IR_TYPE(zero_point));
    if (!dtype_is_float(scale->dtype)) return refuse(levels, "the scale %s is not floating", IR_TYPE(scale));

    scale = for_each_element(ir_widen(settled(scale)), levels);
    ir_node *steps = steps_of_levels(levels, zero_point ? for_each_element(settled(zero_point), levels) : NULL);
    return end_op(ir_binary(IR_MUL, straight_through(levels, steps, scale->dtype), scale));
}

ir_node *unpack_fields(ir_node *bytes, int bits, int64_t run) {
    if (ir_failed(bytes->graph)) return bytes;
    int last = bytes->rank - 1, fields = 8 / bits;
    ir_dims shape = ir_dims_of(bytes), runs = ir_dims_with(shape, last, bytes->shape[last] / run);
    runs = ir_dims_insert(ir_dims_insert(runs, last + 1, 1), last + 2, run);

    ir_node *copies = ir_broadcast(ir_reshape(bytes, runs), ir_dims_with(runs, last + 1, fields));
    ir_node *shifts = ir_with(IR_MUL, ir_iota(bytes->graph, KN_I32, ir_dims_of(copies), last + 1), bits);
    ir_node *values = ir_with(IR_AND, ir_binary(IR_SHR, ir_cast(copies, KN_I32), shifts), (1 << bits) - 1);
    return ir_reshape(values, ir_dims_with(shape, last, bytes->shape[last] * fields));
}

kn_value kn_unpack_bits(kn_value bytes, int bits, bool is_signed) {
    if (!BEGIN("unpack_bits", bytes)) return refused(bytes);
    if (bytes->dtype != KN_U8 || !bytes->rank) return refuse(bytes, "%s is not u8 [..., bytes]", IR_TYPE(bytes));
    if (bits != 1 && bits != 2 && bits != 4) return refuse(bytes, "a field has 1, 2 or 4 bits, not %d", bits);

    ir_node *values = unpack_fields(bytes, bits, 1);
    if (is_signed) values = ir_with(IR_SUB, ir_with(IR_XOR, values, 1 << (bits - 1)), 1 << (bits - 1));
    return end_op(ir_cast(values, is_signed ? KN_I8 : KN_U8));
}

kn_value kn_round_to_blocks(kn_value x, int64_t block) {
    if (!BEGIN("round_to_blocks", x)) return refused(x);
    x = settled(x);
    if (!dtype_is_float(x->dtype) || !x->rank) return refuse(x, "%s is not floating, or has no axis", IR_TYPE(x));
    if (block < 1 || kn_dim(x, -1) % block)
        return refuse(x, "the last axis of %s does not divide into blocks of %" PRId64, IR_TYPE(x), block);

    x = ir_widen(x);
    ir_dims shape = ir_dims_insert(ir_dims_with(ir_dims_of(x), x->rank - 1, kn_dim(x, -1) / block), x->rank, block);
    ir_node *blocks = ir_reshape(ir_unary(IR_DETACH, x), shape);
    ir_node *scale = ir_with(IR_DIV, ir_reduce(IR_MAX, ir_unary(IR_ABS, blocks), 1U << x->rank), INT8_MAX);
    ir_node *inverse = ir_broadcast(ir_binary(IR_DIV, ir_like(scale, 1), scale), shape);

    ir_node *levels = levels_of_steps(ir_binary(IR_MUL, blocks, inverse), NULL, KN_I8);
    ir_node *rounded = ir_binary(IR_MUL, ir_cast(levels, x->dtype), ir_broadcast(scale, shape));
    return end_op(with_slope_of(ir_reshape(rounded, ir_dims_of(x)), x));
}
