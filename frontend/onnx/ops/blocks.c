/* ONNX Runtime's ops on weights that are quantised in blocks. The stored bytes reach the product through views and
 * elementwise nodes alone, so that they are decoded inside it. */
#include "frontend/onnx/ops/quantized.h"

static int64_t positive_attribute(onnx_op *o, const char *name, int64_t fallback) {
    int64_t value = modest(o, fallback ? int_attribute(o, name, fallback) : required_int(o, name));
    if (value < 1) invalid(o, "%s must be positive", name);
    return value;
}

/* Older files store these tensors flat. */
static ir_node *shaped(onnx_op *o, int index, ir_dims shape) {
    ir_node *x = o->in[index];
    if (x->size != dims_size(shape.rank, shape.at))
        invalid(o, "input %d is %s, but should be %s", index + 1, IR_TYPE(x),
                dtype_describe(x->dtype, shape.rank, shape.at).text);
    return ir_reshape(x, shape);
}

static ir_node *first_of(ir_node *x, int64_t count) { return ir_slice(x, x->rank - 1, 0, count, 1); }
static ir_node *fields_of(ir_node *bytes, int bits) { return bits == 8 ? bytes : kn_unpack_bits(bytes, bits, false); }
static ir_node *middle_level(onnx_op *o, int bits) { return ir_full(o->g, KN_U8, IR_NO_DIMS, 1 << (bits - 1)); }

/* ---- MatMulNBits ---- */

enum { A, B, SCALES, ZEROS, GROUPS, BIAS };
enum { INT8_ACCURACY = 4 };

/* [columns, blocks] */
static ir_node *zero_points(onnx_op *o, ir_dims shape, int bits) {
    if (!o->in[ZEROS]) return ir_broadcast(middle_level(o, bits), shape);
    if (dtype_is_float(o->in[ZEROS]->dtype)) return shaped(o, ZEROS, shape);
    ir_node *bytes = shaped(o, ZEROS, ir_dims_with(shape, 1, ceil_div(shape.at[1] * bits, 8)));
    return plain_zero(o, first_of(fields_of(bytes, bits), shape.at[1]));
}

/* [columns, whole blocks]; or [columns, depth] if each element of the depth names its block. */
static ir_node *decoded_weight(onnx_op *o, int64_t depth, int64_t block) {
    int bits = (int)int_attribute(o, "bits", 4);
    int64_t columns = positive_attribute(o, "N", 0), blocks = ceil_div(depth, block);
    if (block * bits % 8) invalid(o, "a block of %" PRId64 " does not fill whole bytes", block);
    if (o->in[B]->dtype != KN_U8) invalid(o, "the weight %s is not u8", IR_TYPE(o->in[B]));

    ir_node *levels = fields_of(shaped(o, B, IR_DIMS(columns, blocks * block * bits / 8)), bits);
    ir_node *scales = shaped(o, SCALES, IR_DIMS(columns, blocks));
    ir_node *zeros = zero_points(o, IR_DIMS(columns, blocks), bits);
    if (!o->in[GROUPS]) return dequantized_blocks(o, levels, scales, zeros, 1, block);

    ir_node *groups = first_of(ir_reshape(o->in[GROUPS], IR_DIMS(o->in[GROUPS]->size)), depth);
    return dequantized(o, first_of(levels, depth), kn_gather(scales, groups, 1), kn_gather(zeros, groups, 1));
}

static void expect_depth(onnx_op *o, const ir_node *a, int64_t depth) {
    expect_rank(o, a, 1, KN_MAX_RANK);
    if (a->shape[a->rank - 1] != depth) invalid(o, "the last axis of %s should have size %" PRId64, IR_TYPE(a), depth);
}

static ir_node *matmul_n_bits(onnx_op *o) {
    ir_node *a = o->in[A];
    int64_t depth = positive_attribute(o, "K", 0), block = positive_attribute(o, "block_size", 0);
    expect_depth(o, a, depth);
    if (!o->in[B]->size) unsupported(o, "an empty weight");
    ir_node *weight = decoded_weight(o, depth, block);

    bool has_whole_levels = !o->in[GROUPS] && !(o->in[ZEROS] && dtype_is_float(o->in[ZEROS]->dtype));
    if (int_attribute(o, "accuracy_level", 0) == INT8_ACCURACY && has_whole_levels)
        a = kn_round_to_blocks(ir_pad_zeros(a, a->rank - 1, 0, weight->shape[1] - depth), block);
    else
        weight = first_of(weight, depth);
    return kn_linear_with(a, weight, o->in[BIAS] ? shaped(o, BIAS, IR_DIMS(weight->shape[0])) : NULL);
}

/* ---- MatMulBnb4: each level picks one of 16 numbers, and a byte's high half comes first ---- */

static ir_node *matmul_by_table(onnx_op *o) {
    static const float tables[][16] = {{0, 1.F / 192, 2.F / 3, 1, 1.F / 3, 0.5F, 1.F / 6, 0.25F, 0, -1.F / 192,
                                        -2.F / 3, -1, -1.F / 3, -0.5F, -1.F / 6, -0.25F},
                                       {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F,
                                        -0.091050036F, 0, 0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F,
                                        0.562617F, 0.72295684F, 1}};
    int64_t depth = positive_attribute(o, "K", 0), columns = positive_attribute(o, "N", 0), size = depth * columns;
    int64_t block = positive_attribute(o, "block_size", 0);
    expect_depth(o, o->in[A], depth);

    ir_node *pairs = fields_of(shaped(o, B, IR_DIMS(ceil_div(size, 2), 1)), 4);
    ir_node *levels = first_of(merge_axes(ir_flip(pairs, 1), 0, 2), size);
    ir_node *table = ir_constant(o->g, KN_F32, IR_DIMS(16), tables[required_int(o, "quant_type")]);
    ir_node *scales = first_of(repeat_each(shaped(o, SCALES, IR_DIMS(ceil_div(size, block))), 0, block), size);
    ir_node *weight = kn_mul(kn_gather(table, levels, 0), scales);
    return kn_linear_with(o->in[A], ir_reshape(weight, IR_DIMS(columns, depth)), NULL);
}

/* ---- GatherBlockQuantized ---- */

typedef struct lookup {
    ir_node *indices;
    int axis, block_axis;
    int64_t block;
    ir_dims blocks; /* the shape of the scales */
} lookup;

/* The scales or zero points of what is gathered. */
static ir_node *gather_for_blocks(onnx_op *o, const lookup *l, ir_node *given, onnx_narrow narrow) {
    expect_rank(o, given, l->blocks.rank, l->blocks.rank);
    if (given->shape[l->block_axis] != l->blocks.at[l->block_axis])
        invalid(o, "%s does not have one value for each block of %" PRId64, IR_TYPE(given), l->block);

    ir_node *whole = ir_broadcast(given, l->blocks);
    ir_node *indices = l->axis == l->block_axis ? ir_with(IR_DIV, l->indices, (double)l->block) : l->indices;
    return gather_packed(whole, whole == given ? narrow : (onnx_narrow){0}, indices, l->axis);
}

/* Plain bytes hold `bits` for each level, as do their zero points. */
static ir_node *gather_zero_points(onnx_op *o, const lookup *l, int bits) {
    ir_node *zeros = o->in[3];
    if (!zeros) return bits ? middle_level(o, bits) : NULL;
    if (!bits || bits == 8) return gather_for_blocks(o, l, zeros, narrow_input(o, 3));

    lookup of_bytes = *l;
    int last = l->blocks.rank - 1;
    of_bytes.blocks.at[last] = ceil_div(l->blocks.at[last] * bits, 8);
    return first_of(fields_of(gather_for_blocks(o, &of_bytes, zeros, (onnx_narrow){0}), bits), l->blocks.at[last]);
}

static ir_node *decode_gathered(onnx_op *o, const lookup *l, ir_node *levels, int bits) {
    ir_node *scales = gather_for_blocks(o, l, o->in[2], (onnx_narrow){0}), *zeros = gather_zero_points(o, l, bits);
    if (l->axis == l->block_axis) return dequantized(o, levels, scales, zeros);
    int axis = l->block_axis + (l->block_axis > l->axis ? l->indices->rank - 1 : 0);
    return dequantized_blocks(o, levels, scales, zeros, axis, l->block);
}

/* An index out of range gives zeros. */
static ir_node *gather_blocks(onnx_op *o) {
    ir_node *data = o->in[0], *given = o->in[1];
    onnx_narrow narrow = narrow_input(o, 0);
    int bits = narrow.bits ? 0 : (int)int_attribute(o, "bits", 4);
    lookup l = {.axis = axis_in(o, int_attribute(o, "gather_axis", 0), data->rank),
                .block_axis = axis_in(o, int_attribute(o, "quantize_axis", 1), data->rank),
                .block = positive_attribute(o, "block_size", 128)};
    if (!dtype_is_integer(given->dtype)) invalid(o, "indices must be integers, not %s", IR_TYPE(given));
    if (bits && data->dtype != KN_U8) unsupported(o, "type %s", kn_dtype_name(data->dtype));
    if (bits && bits < 8) {
        if (l.block_axis != data->rank - 1 || l.axis == l.block_axis)
            invalid(o, "packed bytes need blocks along the last axis, and indices along another");
        narrow = (onnx_narrow){bits, data};
        data = fields_of(data, bits);
    }

    double size = (double)data->shape[l.axis];
    given = ir_cast(given, KN_I64);
    given = ir_select(ir_with(IR_LT, given, 0), ir_with(IR_ADD, given, size), given);
    ir_node *inside = ir_with(IR_LT, ir_cast(given, KN_U64), size);
    l.indices = ir_select(inside, given, ir_like(given, 0));
    l.blocks = ir_dims_with(ir_dims_of(data), l.block_axis, ceil_div(data->shape[l.block_axis], l.block));

    ir_node *y = decode_gathered(o, &l, gather_packed(data, narrow, l.indices, l.axis), bits);
    while (inside->rank < y->rank - l.axis) inside = ir_unsqueeze(inside, inside->rank);
    return ir_cast(choose(inside, y, ir_like(y, 0)), o->in[2]->dtype);
}

const onnx_rule onnx_block_rules[] = {{"com.microsoft.GatherBlockQuantized", 0, "WXSs", AS_GIVEN, gather_blocks, 0,
                                       "bits=2|4|8 block_size gather_axis quantize_axis"},
                                      {"com.microsoft.MatMulBnb4", 0, "XWS", ON_FLOATS, matmul_by_table, 0,
                                       "K N block_size quant_type? training_mode? transB=1"},
                                      {"com.microsoft.MatMulNBits", 0, "XWSssw", ON_FLOATS, matmul_n_bits, 0,
                                       "K N accuracy_level=0|1|2|3|4 bits=2|4|8 block_size weight_prepacked=0"},
                                      {0}};
