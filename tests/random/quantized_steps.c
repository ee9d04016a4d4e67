/* Steps in low precision. Where a rounding follows, scales are powers of two, so that every mode finds the same levels.
 */
#include "tests/random/generator.h"
#include <math.h>
#include <stdio.h>

static kn_value as_weight(generator *gen, kn_value initial) {
    char name[16];
    snprintf(name, sizeof name, "q%d", gen->graph->variables.count);
    return kn_parameter(name, initial);
}

static bool has_room_for_weights(const generator *gen) { return gen->graph->variables.count < 24; }

static kn_value random_bytes(generator *gen, kn_dtype type, kn_shape shape) {
    return kn_cast(kn_cast(kn_uniform(gen->graph, KN_F32, shape, 0, 256), KN_U8), type);
}

/* A parameter, or else they change in each run. */
static kn_value draw_bytes(generator *gen, kn_dtype type, kn_shape shape) {
    if (has_room_for_weights(gen) && draw(gen, 4)) return as_weight(gen, random_bytes(gen, type, shape));
    return kn_cast(kn_cast(kn_affine(fresh_input(gen, KN_F64, shape), 128, 128), KN_U8), type);
}

static kn_value draw_zero_point(generator *gen, kn_dtype type) {
    return kn_cast(kn_integer(gen->graph, draw(gen, 2) ? 0 : draw(gen, 256)), type);
}

static kn_dtype draw_byte_type(generator *gen) { return draw(gen, 2) ? KN_U8 : KN_I8; }
static kn_value power_of_two(generator *gen, int exponent) {
    return kn_cast(kn_scalar(gen->graph, ldexp(1, exponent)), KN_F32);
}

/* From 2^exponent up to 4 times that. */
static kn_value draw_scales(generator *gen, kn_shape shape, int exponent) {
    if (!draw(gen, 4)) return power_of_two(gen, exponent);
    kn_value bytes = draw_bytes(gen, KN_U8, shape), one = kn_cast(kn_integer(gen->graph, 1), KN_U8);
    kn_value factors = kn_shift_left(one, kn_mod(bytes, kn_integer(gen->graph, 3)));
    return kn_mul(kn_cast(factors, KN_F32), power_of_two(gen, exponent));
}

typedef struct levels {
    kn_value scale, zero;
} levels;

static levels draw_levels(generator *gen, int exponent) {
    return (levels){power_of_two(gen, exponent + draw(gen, 2)), draw_zero_point(gen, draw_byte_type(gen))};
}

static kn_value on_levels(kn_value x, levels l) {
    return kn_dequantize_linear(kn_quantize_linear(x, l.scale, l.zero), l.scale, l.zero);
}

static kn_value draw_weights(generator *gen, kn_shape shape) {
    kn_dtype type = draw_byte_type(gen);
    kn_shape channels = {shape.rank, {shape.dims[0], 1, 1, 1}};
    kn_value zero = draw(gen, 4) ? draw_zero_point(gen, type) : draw_bytes(gen, type, channels);
    return kn_dequantize_linear(draw_bytes(gen, type, shape), draw_scales(gen, channels, -10), zero);
}

/* x has a batch, channels, and one or two axes. Each side of the kernel is odd, and may be padded to keep the size. */
static kn_value convolved(generator *gen, kn_value x, kn_value (*weights)(generator *, kn_shape)) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    int64_t in = kn_dim(x, 1), side = 1 + 2 * (int64_t)draw(gen, 2), out = 1 + draw(gen, 40);
    options.groups = !draw(gen, 4) ? in : in % 2 || draw(gen, 2) ? 1 : 2;
    options.padding = KN_SHAPE(side / 2);
    options.stride = KN_SHAPE(1 + !draw(gen, 4));
    out = options.groups == in ? in : round_up(out, options.groups);
    return kn_conv_with(x, weights(gen, (kn_shape){x->rank, {out, in / options.groups, side, side}}), NULL, &options);
}

static kn_value draw_image(generator *gen) {
    kn_shape shape = {3 + draw(gen, 2), {1 + !draw(gen, 4), 1 + draw(gen, 36), 1 + draw(gen, 9), 1 + draw(gen, 5)}};
    return fresh_input(gen, KN_F32, shape);
}

static kn_value quantized_layer(generator *gen, kn_value x, levels *l) {
    kn_pool_options padded = KN_POOL_DEFAULTS;
    padded.padding = KN_SHAPE(1);
    padded.stride = KN_SHAPE(1 + draw(gen, 2));
    switch (draw(gen, 8)) {
    case 0: return kn_max_pool(x, KN_SHAPE(3), &padded);
    case 1: x = kn_add(x, on_levels(kn_flip(x, -1), draw_levels(gen, -6))); break;
    case 2: return kn_concat(2, (kn_value[]){x, on_levels(kn_neg(x), draw(gen, 2) ? *l : draw_levels(gen, -6))}, 1);
    case 3: x = kn_matmul(x, on_levels(kn_transpose(x, -1, -2), *l)); break;
    case 4: x = kn_mul(x, on_levels(kn_div(x, kn_affine(kn_abs(x), 1, 1)), draw_levels(gen, -7))); break;
    default: x = kn_add(convolved(gen, x, draw_weights), kn_scalar(gen->graph, draw(gen, 3) / 4.0));
    }
    *l = draw_levels(gen, -6);
    return draw(gen, 2) ? x : draw(gen, 2) ? kn_relu(x) : kn_clamp(x, 0, 1.5);
}

static kn_value quantized_layers(generator *gen, kn_value unused) {
    (void)unused;
    if (gen->rounds_products) return NULL;
    levels l = draw_levels(gen, -7);
    kn_value x = on_levels(draw_image(gen), l);
    for (int layers = 1 + draw(gen, 3); layers > 0 && x->size < LARGEST_VALUE && kn_dim(x, 1) < 80; layers--) {
        x = quantized_layer(gen, x, &l);
        x = on_levels(x, l);
    }
    return kn_cast(kn_affine(x, 0.25, 0), gen->real);
}

/* ---- Blocks ---- */

/* Any bytes, but each f16 has a small exponent. */
static kn_value draw_gguf_weights(generator *gen, int64_t rows, int64_t *depth) {
    static const kn_block_format formats[] = {KN_Q8_0, KN_Q4_0, KN_Q4_1, KN_Q5_0, KN_Q5_1, KN_Q4_K, KN_Q5_K, KN_Q6_K};
    kn_block_format format = formats[draw(gen, COUNT_OF(formats))];
    int size = kn_block_bytes(format), blocks = 1 + draw(gen, size > 100 ? 2 : 5);
    uint8_t kept[256];
    for (int i = 0; i < size; i++) kept[i] = i == 1 || i == 3 || i == size - 1 ? (size > 100 ? 0x83 : 0x97) : 0xff;

    kn_value bytes = kn_and(random_bytes(gen, KN_U8, KN_SHAPE(rows, blocks, size)),
                            kn_constant(gen->graph, KN_U8, KN_SHAPE(size), kept));
    *depth = (int64_t)blocks * kn_block_values(format);
    return kn_dequantize_blocks(as_weight(gen, kn_reshape(bytes, KN_SHAPE(rows, -1))), format);
}

/* As ONNX has them, packed along either axis. */
static kn_value draw_field_weights(generator *gen, int64_t rows, int64_t *depth) {
    int bits = 1 << draw(gen, 4), blocks = 1 + draw(gen, 4);
    bool is_signed = draw(gen, 2), along_rows = rows % 8 == 0 && draw(gen, 2);
    *depth = (int64_t)blocks << (3 + draw(gen, 5));

    kn_shape packed = along_rows ? KN_SHAPE(*depth, rows * bits / 8) : KN_SHAPE(rows, *depth * bits / 8);
    kn_value fields = draw_bytes(gen, bits == 8 && is_signed ? KN_I8 : KN_U8, packed), zero = NULL;
    if (bits < 8) fields = kn_unpack_bits(fields, bits, is_signed);
    if (along_rows) fields = kn_transpose(fields, 0, 1);
    if (draw(gen, 2))
        zero = draw(gen, 2) ? kn_integer(gen->graph, 1 << (bits - 1)) : draw_bytes(gen, KN_U8, KN_SHAPE(rows, blocks));
    return kn_dequantize_linear(fields, draw_scales(gen, KN_SHAPE(rows, blocks), -12), zero);
}

static kn_value block_product(generator *gen, kn_value x) {
    if (gen->real != KN_F32 || !has_room_for_weights(gen)) return NULL;
    int64_t rows = max64(1, draw_size(gen)), depth;
    kn_value weights = (draw(gen, 2) ? draw_gguf_weights : draw_field_weights)(gen, rows, &depth);
    if (!draw(gen, 5)) weights = kn_slice(weights, 1, 0, depth -= 1 + draw(gen, 7), 1); /* it ends inside a block */
    if (!draw(gen, 6))                                                                  /* as in a gradient */
        return kn_tanh(kn_matmul(draw_shaped(gen, KN_SHAPE(draw_size(gen), rows)), weights));

    kn_shape shape = KN_SHAPE(draw(gen, 3) ? draw_size(gen) : 1, depth);
    if (draw(gen, 2))
        x = kn_round_to_blocks(fresh_input(gen, KN_F32, shape), min64(depth & -depth, 16 << draw(gen, 3)));
    else
        x = draw_shaped(gen, shape);
    return kn_tanh(kn_linear_with(x, weights, NULL));
}

/* ---- bf16 ---- */

static kn_value coarse(kn_value x) { return kn_affine(kn_round(kn_affine(x, 8, 0)), 0.125, 0); }

static kn_value coarse_weights(generator *gen, kn_shape shape) {
    if (!has_room_for_weights(gen) || !draw(gen, 3)) return coarse(fresh_input(gen, KN_F32, shape));
    kn_value initial = coarse(kn_uniform(gen->graph, KN_F32, shape, -1, 1));
    return kn_cast(as_weight(gen, draw(gen, 2) ? initial : kn_cast(initial, KN_BF16)), KN_F32);
}

static kn_value bf16_product(generator *gen, kn_value unused) {
    (void)unused;
    if (!gen->rounds_products) return NULL;
    kn_value x = coarse(draw_image(gen));
    if (draw(gen, 2)) { /* with few channels it stays in f32, where Winograd's method misses the exact 64ths */
        kn_value sums = kn_round(kn_affine(convolved(gen, x, coarse_weights), 64, 0));
        return kn_tanh(kn_affine(kn_cast(sums, gen->real), 1.0 / 64, 0));
    }

    if (draw(gen, 2)) x = kn_transpose(x, 1, -1);
    int64_t columns = draw_size(gen);
    kn_value other = draw(gen, 2) ? coarse_weights(gen, KN_SHAPE(kn_dim(x, -1), columns))
                                  : kn_transpose(coarse_weights(gen, KN_SHAPE(columns, kn_dim(x, -1))), 0, 1);
    return kn_tanh(kn_cast(kn_matmul(x, other), gen->real));
}

const step_kind quantized_steps[] = {
    {"quantised layers", 4, quantized_layers},
    {"block product", 8, block_product},
    {"bf16 product", 16, bf16_product},
    {0},
};
