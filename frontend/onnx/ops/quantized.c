/* The standard's quantised ops. Integer products are exact, in i32. */
#include "frontend/onnx/ops/quantized.h"
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/parameters/evidence.h"
#include "frontend/ops/quantized/levels.h"

/* ---- Levels ---- */

ir_node *plain_zero(onnx_op *o, ir_node *zero) {
    const void *data = !zero || !zero->size ? NULL : zero->op == IR_CONSTANT ? zero->data : constant_data(o, zero);
    if (!data || !onnx_is_uniform(&(kn_tensor){"", zero->dtype, KN_SHAPE(zero->size), data})) return zero;
    return spread(ir_constant(o->g, zero->dtype, IR_NO_DIMS, data), zero);
}

ir_node *to_levels(onnx_op *o, ir_node *steps, ir_node *zero, kn_dtype type) {
    if (!dtype_is_integer(type)) unsupported(o, "quantising to %s", kn_dtype_name(type));
    return levels_of_steps(steps, zero ? spread(zero, steps) : NULL, type);
}

static ir_node *from_zero(onnx_op *o, ir_node *x, ir_node *zero) {
    if (!dtype_is_integer(x->dtype)) invalid(o, "%s is not quantised", IR_TYPE(x));
    return steps_of_levels(x, zero ? spread(zero, x) : NULL);
}

static ir_node *float_steps(onnx_op *o, ir_node *levels, ir_node *zero, kn_dtype type) {
    if (!zero || !dtype_is_float(zero->dtype)) return straight_through(levels, from_zero(o, levels, zero), type);
    return ir_binary(IR_SUB, float_steps(o, levels, NULL, type), spread(ir_cast(zero, type), levels));
}

ir_node *dequantized(onnx_op *o, ir_node *levels, ir_node *scale, ir_node *zero) {
    if (!dtype_is_float(scale->dtype)) invalid(o, "the scale %s is not floating", IR_TYPE(scale));
    scale = spread(ir_widen(scale), levels);
    return ir_binary(IR_MUL, float_steps(o, levels, zero, scale->dtype), scale);
}

static ir_node *one_for_each_block(onnx_op *o, ir_node *given, const ir_node *x, int axis, int64_t block) {
    if (given->size == 1)
        return ir_broadcast(lone(o, given), ir_dims_with(ir_dims_of(x), axis, ceil_div(x->shape[axis], block)));
    expect_rank(o, given, x->rank, x->rank);
    if (given->shape[axis] != ceil_div(x->shape[axis], block))
        invalid(o, "%s does not have one value for each block of %" PRId64 " in %s", IR_TYPE(given), block, IR_TYPE(x));
    return given;
}

static ir_node *repeated_in_blocks(onnx_op *o, ir_node *given, const ir_node *x, int axis, int64_t block) {
    given = repeat_each(one_for_each_block(o, given, x, axis, block), axis, min64(block, x->shape[axis]));
    return spread(ir_slice(given, axis, 0, x->shape[axis], 1), x);
}

ir_node *dequantized_blocks(onnx_op *o, ir_node *levels, ir_node *scale, ir_node *zero, int axis, int64_t block) {
    int64_t size = levels->shape[axis];
    expect_fixed(o, levels, 1U << axis);
    if (size > block && size % block) {
        ir_node *whole = ir_pad_zeros(levels, axis, 0, block - size % block);
        scale = one_for_each_block(o, scale, levels, axis, block);
        if (zero) zero = one_for_each_block(o, zero, levels, axis, block);
        return ir_slice(dequantized_blocks(o, whole, scale, zero, axis, block), axis, 0, size, 1);
    }
    if (size < block)
        return dequantized(o, levels, repeated_in_blocks(o, scale, levels, axis, block),
                           zero ? repeated_in_blocks(o, zero, levels, axis, block) : NULL);

    scale = ir_unsqueeze(one_for_each_block(o, scale, levels, axis, block), axis + 1);
    if (zero) zero = ir_unsqueeze(one_for_each_block(o, zero, levels, axis, block), axis + 1);
    return ir_reshape(dequantized(o, split_axis_in(o, levels, axis, size / block), scale, zero), ir_dims_of(levels));
}

static int64_t block_size(onnx_op *o) {
    int64_t block = modest(o, int_attribute(o, "block_size", 0));
    if (block < 0) unsupported(o, "block_size %" PRId64, block);
    return block;
}

static int scale_axis(onnx_op *o, const ir_node *x) { return axis_in(o, int_attribute(o, "axis", 1), x->rank); }

/* The input's axes meet those of its scale and its zero point, but for one that is cut into blocks. */
static void meet_scales(onnx_op *o) {
    ir_node *scale = o->in[1];
    if (scale->size == 1 || !has_input_with_lengths(o)) return;
    int axis = scale_axis(o, o->in[0]);
    bool blocked = block_size(o) > 0;
    if (blocked)
        for (int i = 0; i < 3; i++) expect_fixed(o, o->in[i], 1U << axis);

    for (int own = 0; own < min64(scale->rank, blocked ? o->in[0]->rank : 1); own++) {
        if (blocked && own == axis) continue;
        meet_along(o, &o->in[0], blocked ? own : axis, &o->in[1], own);
        if (o->in[2] && o->in[2]->size > 1 && own < o->in[2]->rank)
            o->in[2] = of_size(o, o->in[2], own, size_along(o->in[1], own));
    }
}

/* A scale or zero point for the whole of x, for each index of an axis, or for each block along it. */
static ir_node *granular(onnx_op *o, ir_node *given, const ir_node *x) {
    int64_t block = block_size(o);
    if (!given) return NULL;
    if (given->size == 1) return spread(lone(o, given), x);
    int axis = scale_axis(o, x);
    return block ? repeated_in_blocks(o, given, x, axis, block) : spread(along(given, axis, x->rank), x);
}

static ir_node *quantize(onnx_op *o) {
    meet_scales(o);
    ir_node *x = o->in[0], *zero = plain_zero(o, o->in[2]);
    kn_dtype precision = type_attribute(o, "precision", dtype_is_float(o->in[1]->dtype) ? o->in[1]->dtype : KN_F64);
    ir_node *steps = kn_div(ir_cast(x, precision), granular(o, ir_cast(o->in[1], precision), x));
    ir_node *levels =
        to_levels(o, steps, granular(o, zero, x), type_attribute(o, "output_dtype", zero ? zero->dtype : KN_U8));

    int64_t stated = int_attribute(o, "output_dtype", 0);
    o->narrow.bits = stated ? onnx_narrow_bits(stated) : narrow_input(o, 2).bits;
    return o->narrow.bits ? saturated(levels, o->narrow.bits) : levels;
}

static ir_node *dequantize(onnx_op *o) {
    meet_scales(o);
    ir_node *x = o->in[0], *scale = o->in[1], *zero = plain_zero(o, o->in[2]);
    ir_node *y = block_size(o) && scale->size != 1
                     ? dequantized_blocks(o, x, scale, zero, scale_axis(o, x), block_size(o))
                     : dequantized(o, x, granular(o, ir_widen(scale), x), granular(o, zero, x));
    return ir_cast(y, type_attribute(o, "output_dtype", scale->dtype));
}

/* The range is only observed, so no derivative passes through it. */
quantized quantized_by_range(onnx_op *o, ir_node *x) {
    ir_node *seen = ir_unary(IR_DETACH, x);
    ir_node *low = ir_with(IR_MIN, lone(o, ir_reduce(IR_MIN, seen, all_axes(x))), 0);
    ir_node *span = kn_sub(ir_with(IR_MAX, lone(o, ir_reduce(IR_MAX, seen, all_axes(x))), 0), low);
    ir_node *scale = ir_select(ir_with(IR_EQ, span, 0), ir_like(span, 1), ir_with(IR_DIV, span, UINT8_MAX));
    ir_node *zero = to_levels(o, kn_div(kn_neg(low), scale), NULL, KN_U8);
    return (quantized){to_levels(o, kn_div(x, scale), zero, KN_U8), scale, zero};
}

static ir_node *quantize_dynamically(onnx_op *o) {
    quantized y = quantized_by_range(o, o->in[0]);
    o->out[1] = y.scale;
    o->out[2] = y.zero;
    return y.levels;
}

/* ---- Products ---- */

/* A vector for the left operand has a value for each row. */
static ir_node *per_row(ir_node *x) { return x && x->rank == 1 && x->size > 1 ? ir_unsqueeze(x, 1) : x; }
static ir_node *single(onnx_op *o, ir_node *x) { return x && x->size == 1 ? lone(o, x) : x; }

/* Integers carry no derivative, so the product is noted in floats as well. Only derivatives use that. */
static ir_node *integer_product(onnx_op *o, ir_node *(*product)(onnx_op *, ir_node *, ir_node *), quantized a,
                                quantized b) {
    ir_node *sums = product(o, from_zero(o, a.levels, a.zero), from_zero(o, b.levels, b.zero));
    ir_node *twin = product(o, float_steps(o, a.levels, a.zero, KN_F32), float_steps(o, b.levels, b.zero, KN_F32));
    ir_map_put(&o->scope->importer->slopes, sums, twin);
    return sums;
}

static ir_node *plus_steps(onnx_op *o, ir_node *sums, ir_node *bias) {
    ir_map *slopes = &o->scope->importer->slopes;
    ir_node *total = bias ? ir_binary(IR_ADD, sums, spread(bias, sums)) : sums;
    ir_map_put(slopes, total, ir_map_get(slopes, sums));
    return total;
}

ir_node *cast_with_slope(onnx_op *o, ir_node *x, kn_dtype type) {
    ir_node *twin = dtype_is_float(type) ? ir_map_get(&o->scope->importer->slopes, x) : NULL;
    return twin ? with_slope_of(x, ir_cast(twin, type)) : ir_cast(x, type);
}

static ir_node *integer_matmul(onnx_op *o, ir_node *a, ir_node *a_zero, ir_node *b, ir_node *b_zero) {
    return integer_product(o, onnx_multiply, (quantized){a, .zero = per_row(single(o, plain_zero(o, a_zero)))},
                           (quantized){b, .zero = single(o, plain_zero(o, b_zero))});
}

static ir_node *integer_conv(onnx_op *o, ir_node *x, ir_node *x_zero, ir_node *weight, ir_node *weight_zero) {
    if (weight_zero) weight_zero = along(plain_zero(o, weight_zero), 0, weight->rank);
    return integer_product(o, onnx_convolve, (quantized){x, .zero = x_zero ? lone(o, x_zero) : NULL},
                           (quantized){weight, .zero = weight_zero});
}

ir_node *scaled_product(onnx_op *o, quantized a, quantized b, ir_node *bias_steps) {
    ir_node *sums = plus_steps(o, integer_matmul(o, a.levels, a.zero, b.levels, b.zero), bias_steps);
    ir_node *factor = kn_mul(ir_widen(single(o, a.scale)), ir_widen(single(o, b.scale)));
    return ir_binary(IR_MUL, cast_with_slope(o, sums, factor->dtype), spread(factor, sums));
}

static ir_node *matmul_integer(onnx_op *o) { return integer_matmul(o, o->in[0], o->in[2], o->in[1], o->in[3]); }
static ir_node *conv_integer(onnx_op *o) { return integer_conv(o, o->in[0], o->in[2], o->in[1], o->in[3]); }

enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO, BIAS };

static ir_node *requantize(onnx_op *o, ir_node *sums, ir_node *a_scale, ir_node *b_scale) {
    ir_node *factor =
        kn_div(kn_mul(ir_widen(a_scale), ir_widen(b_scale)), ir_widen(per_row(single(o, o->in[Y_SCALE]))));
    ir_node *steps = cast_with_slope(o, sums, KN_F32);
    return to_levels(o, kn_mul(steps, spread(factor, steps)), spread(per_row(single(o, o->in[Y_ZERO])), steps),
                     o->in[Y_ZERO]->dtype);
}

static ir_node *quantized_matmul(onnx_op *o) {
    ir_node *sums = integer_matmul(o, o->in[A], o->in[A_ZERO], o->in[B], o->in[B_ZERO]);
    return requantize(o, sums, per_row(single(o, o->in[A_SCALE])), single(o, o->in[B_SCALE]));
}

ir_node *channels_first(onnx_op *o, ir_node *x) {
    expect_rank(o, x, 3, KN_MAX_RANK);
    return flag_attribute(o, "channels_last", false) ? ir_move_axis(x, x->rank - 1, 1) : x;
}

ir_node *channels_as_given(onnx_op *o, ir_node *y) {
    return flag_attribute(o, "channels_last", false) ? ir_move_axis(y, 1, y->rank - 1) : y;
}

static ir_node *quantized_conv(onnx_op *o) {
    ir_node *sums = integer_conv(o, channels_first(o, o->in[A]), o->in[A_ZERO], o->in[B], o->in[B_ZERO]);
    if (o->in[BIAS]) sums = plus_steps(o, sums, along(o->in[BIAS], 1, sums->rank));
    lone(o, o->in[Y_SCALE]);
    return channels_as_given(o, requantize(o, sums, lone(o, o->in[A_SCALE]), along(o->in[B_SCALE], 1, sums->rank)));
}

const onnx_rule onnx_quantized_rules[] = {
    {"ConvInteger", 10, "XWss", AS_GIVEN, conv_integer, 0, SLIDING " group"},
    {"DequantizeLinear", 10, "XSs", AS_GIVEN, dequantize, 0, "axis block_size output_dtype:"},
    {"DynamicQuantizeLinear", 11, "X", ON_FLOATS, quantize_dynamically, 0, ""},
    {"MatMulInteger", 10, "XWss", AS_GIVEN, matmul_integer, 0, ""},
    {"QLinearConv", 10, "XSSWSSSSw", AS_GIVEN, quantized_conv, 0, SLIDING " group"},
    {"QLinearMatMul", 10, "XSSWSSSS", AS_GIVEN, quantized_matmul, 0, ""},
    {"QuantizeLinear", 10, "XSs", AS_GIVEN, quantize, 0, "axis block_size output_dtype:: precision: saturate?"},
    {"com.microsoft.DequantizeLinear", 0, "XSs", AS_GIVEN, dequantize, 0, "axis"},
    {"com.microsoft.QLinearConv", 0, "XSSWSSSSw", AS_GIVEN, quantized_conv, 0, SLIDING " group channels_last?"},
    {"com.microsoft.QuantizeLinear", 0, "XSs", AS_GIVEN, quantize, 0, "axis"},
    {0}};
