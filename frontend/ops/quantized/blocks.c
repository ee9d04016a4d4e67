/* GGUF's block formats. Each is levels, whose bits lie in one or two planes of fields, times a scale, plus an offset.
 */
#include "frontend/ops/call.h"
#include "frontend/ops/quantized/levels.h"

enum { NONE = -1 };

/* Where a plane starts in the block; the rest is as for unpack_fields. With 8 bits it holds signed bytes. */
typedef struct plane {
    int start, bits, run;
} plane;

typedef enum part_scales {
    WHOLE_BLOCK,
    SIX_BIT_PAIRS, /* 12 bytes hold 8 factors of the scale and 8 of the offset, which is subtracted */
    SIGNED_BYTES   /* 16 factors of the scale */
} part_scales;

typedef struct layout {
    plane low, high;
    int zero;
    int scale, offset; /* where each f16 lies */
    part_scales parts;
    int parts_start;
} layout;

static const layout layouts[] = {
    [KN_Q8_0] = {{2, 8, 1}, {0}, 0, 0, NONE, WHOLE_BLOCK, 0},
    [KN_Q4_0] = {{2, 4, 16}, {0}, 8, 0, NONE, WHOLE_BLOCK, 0},
    [KN_Q4_1] = {{4, 4, 16}, {0}, 0, 0, 2, WHOLE_BLOCK, 0},
    [KN_Q5_0] = {{6, 4, 16}, {2, 1, 1}, 16, 0, NONE, WHOLE_BLOCK, 0},
    [KN_Q5_1] = {{8, 4, 16}, {4, 1, 1}, 0, 0, 2, WHOLE_BLOCK, 0},
    [KN_Q4_K] = {{16, 4, 32}, {0}, 0, 0, 2, SIX_BIT_PAIRS, 4},
    [KN_Q5_K] = {{48, 4, 32}, {16, 1, 32}, 0, 0, 2, SIX_BIT_PAIRS, 4},
    [KN_Q6_K] = {{0, 4, 64}, {128, 2, 32}, 32, 208, NONE, SIGNED_BYTES, 192},
};

static ir_node *bytes_at(ir_node *blocks, int64_t start, int64_t count) {
    return ir_slice(blocks, blocks->rank - 1, start, count, 1);
}

static ir_node *half_at(ir_node *blocks, int start) {
    ir_node *low = ir_cast(bytes_at(blocks, start, 1), KN_U16), *high = ir_cast(bytes_at(blocks, start + 1, 1), KN_U16);
    return ir_widen(ir_bitcast(ir_binary(IR_OR, low, ir_with(IR_SHL, high, 8)), KN_F16));
}

static ir_node *fields_of(ir_node *blocks, plane p, int values) {
    ir_node *bytes = bytes_at(blocks, p.start, values * p.bits / 8);
    return p.bits == 8 ? ir_cast(ir_bitcast(bytes, KN_I8), KN_I32) : unpack_fields(bytes, p.bits, p.run);
}

static ir_node *steps_of(ir_node *blocks, const layout *l, int values) {
    ir_node *levels = fields_of(blocks, l->low, values);
    if (l->high.bits)
        levels = ir_binary(IR_OR, levels, ir_with(IR_SHL, fields_of(blocks, l->high, values), l->low.bits));
    return ir_cast(ir_with(IR_SUB, levels, l->zero), KN_F32);
}

/* The first four factors have a byte each. The others have a nibble, and the two bits that those bytes have left. */
static ir_node *six_bit_factors(ir_node *blocks, int start, int which) {
    ir_node *own = bytes_at(blocks, start + 4 * which, 4), *shared = bytes_at(blocks, start + 8, 4);
    ir_node *nibbles = ir_with(IR_AND, ir_with(IR_SHR, shared, 4 * which), 15);
    ir_node *later = ir_binary(IR_OR, nibbles, ir_with(IR_SHL, ir_with(IR_SHR, own, 6), 4));
    return ir_concat(2, (ir_node *[]){ir_with(IR_AND, own, 63), later}, blocks->rank - 1);
}

/* The scale (0) or the offset (1) of each part of a block. */
static ir_node *of_each_part(ir_node *blocks, const layout *l, int which) {
    ir_node *whole = half_at(blocks, which ? l->offset : l->scale);
    if (l->parts == WHOLE_BLOCK) return whole;

    ir_node *factors = l->parts == SIGNED_BYTES ? ir_bitcast(bytes_at(blocks, l->parts_start, 16), KN_I8)
                                                : six_bit_factors(blocks, l->parts_start, which);
    return ir_binary(IR_MUL, ir_broadcast(whole, ir_dims_of(factors)), ir_cast(factors, KN_F32));
}

static ir_node *for_each_value(ir_node *of_parts, const ir_node *steps) {
    if (ir_failed(steps->graph)) return of_parts;
    ir_dims shape = ir_dims_of(of_parts);
    int64_t in_part = steps->shape[steps->rank - 1] / shape.at[shape.rank - 1];
    ir_node *spread = ir_broadcast(ir_unsqueeze(of_parts, shape.rank), ir_dims_insert(shape, shape.rank, in_part));
    return ir_reshape(spread, ir_dims_of(steps));
}

kn_value kn_dequantize_blocks(kn_value bytes, kn_block_format format) {
    if (!BEGIN("dequantize_blocks", bytes)) return refused(bytes);
    int values = kn_block_values(format), size = kn_block_bytes(format), last = bytes->rank - 1;
    if (!values) return refuse(bytes, "%d is not a block format", (int)format);
    if (bytes->dtype != KN_U8 || last < 0 || bytes->shape[last] % size)
        return refuse(bytes, "%s is not u8 with rows of whole %s blocks, of %d bytes each", IR_TYPE(bytes),
                      kn_block_name(format), size);

    const layout *l = &layouts[format];
    ir_dims shape = ir_dims_with(ir_dims_of(bytes), last, bytes->shape[last] / size);
    ir_node *blocks = ir_reshape(bytes, ir_dims_insert(shape, last + 1, size)), *steps = steps_of(blocks, l, values);
    ir_node *result = ir_binary(IR_MUL, steps, for_each_value(of_each_part(blocks, l, 0), steps));
    if (l->offset != NONE)
        result = ir_binary(l->parts == WHOLE_BLOCK ? IR_ADD : IR_SUB, result,
                           for_each_value(of_each_part(blocks, l, 1), steps));
    return end_op(ir_reshape(result, ir_dims_with(shape, last, shape.at[last] * values)));
}
