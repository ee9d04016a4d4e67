#include "runtime/block_values.h"
#include "runtime/weights.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_VALUES = 256 }; /* in a block */

/* ---- One block. Every product is exact in f32, so only adding an offset rounds. ---- */

static float half_at(const uint8_t *bytes) {
    uint16_t bits;
    memcpy(&bits, bytes, sizeof bits);
    return (float)scalar_load(KN_F16, &bits, 0).f;
}

/* Field `i` of a plane in which each `run` bytes give their lowest fields first, then their next, and so on. */
static inline int field(const uint8_t *plane, int bits, int run, int i) {
    int in_run = run * 8 / bits, place = i % in_run;
    return plane[i / in_run * run + place % run] >> (place / run * bits) & ((1 << bits) - 1);
}

static void decode_bytes(const uint8_t *block, float *to) {
    float scale = half_at(block);
    for (int i = 0; i < 32; i++) to[i] = scale * (float)(int8_t)block[2 + i];
}

/* A scale, perhaps an offset, perhaps the fifth bits, and the nibbles. Without an offset, the levels are centred. */
static void decode_nibbles(const uint8_t *block, bool has_offset, bool has_fifth, float *to) {
    const uint8_t *fifths = block + (has_offset ? 4 : 2), *nibbles = fifths + (has_fifth ? 4 : 0);
    float scale = half_at(block), offset = has_offset ? half_at(block + 2) : 0;
    int centre = has_fifth ? 16 : 8;
    for (int i = 0; i < 32; i++) {
        int level = field(nibbles, 4, 16, i) | (has_fifth ? field(fifths, 1, 1, i) << 4 : 0);
        to[i] = has_offset ? scale * (float)level + offset : scale * (float)(level - centre);
    }
}

/* Of the scale (0) or the offset (1) of one of eight parts. */
static int six_bit_factor(const uint8_t *factors, int which, int part) {
    int own = factors[4 * which + part % 4];
    return part < 4 ? own & 63 : (factors[4 + part] >> (4 * which) & 15) | own >> 6 << 4;
}

static void decode_eight_parts(const uint8_t *block, bool has_fifth, float *to) {
    const uint8_t *factors = block + 4, *fifths = block + 16, *nibbles = fifths + (has_fifth ? 32 : 0);
    for (int part = 0; part < 8; part++) {
        float scale = half_at(block) * (float)six_bit_factor(factors, 0, part);
        float offset = half_at(block + 2) * (float)six_bit_factor(factors, 1, part);
        for (int i = 32 * part; i < 32 * part + 32; i++) {
            int level = field(nibbles, 4, 32, i) | (has_fifth ? field(fifths, 1, 32, i) << 4 : 0);
            to[i] = scale * (float)level - offset;
        }
    }
}

static void decode_sixteen_parts(const uint8_t *block, float *to) {
    const uint8_t *nibbles = block, *pairs = block + 128, *factors = block + 192;
    float whole = half_at(block + 208);
    for (int i = 0; i < 256; i++) {
        int level = field(nibbles, 4, 64, i) | field(pairs, 2, 32, i) << 4;
        to[i] = whole * (float)(int8_t)factors[i / 16] * (float)(level - 32);
    }
}

static void decode(const kn_tensor *stored, kn_block_format format, int64_t number, float *to) {
    const uint8_t *block = (const uint8_t *)stored->data + number * kn_block_bytes(format);
    switch (format) {
    case KN_Q8_0: decode_bytes(block, to); break;
    case KN_Q4_0: decode_nibbles(block, false, false, to); break;
    case KN_Q4_1: decode_nibbles(block, true, false, to); break;
    case KN_Q5_0: decode_nibbles(block, false, true, to); break;
    case KN_Q5_1: decode_nibbles(block, true, true, to); break;
    case KN_Q4_K: decode_eight_parts(block, false, to); break;
    case KN_Q5_K: decode_eight_parts(block, true, to); break;
    case KN_Q6_K: decode_sixteen_parts(block, to); break;
    case KN_NO_BLOCKS: break;
    }
}

/* ---- Tensors ---- */

static int64_t count_blocks(const kn_tensor *stored, kn_block_format format) {
    return kn_shape_size(stored->shape) / kn_block_bytes(format);
}

bool blocks_check(const kn_tensor *stored, kn_block_format format, kn_error *error) {
    if (!format) return true;
    if (!kn_block_name(format)) return error_set(error, KN_ERROR_INVALID, "%d is not a block format", (int)format);

    int last = stored->shape.rank - 1;
    bool is_whole = stored->dtype == KN_U8 && last >= 0 && stored->shape.dims[last] % kn_block_bytes(format) == 0;
    return (is_whole && kn_shape_size(blocks_describe(stored, format).shape) >= 0) ||
           error_set(error, KN_ERROR_INVALID, "tensor \"%s\" is %s, and not u8 with rows of whole %s blocks",
                     stored->name, TENSOR_TYPE(stored), kn_block_name(format));
}

kn_tensor blocks_describe(const kn_tensor *stored, kn_block_format format) {
    kn_tensor values = {stored->name, format ? KN_F32 : stored->dtype, stored->shape, NULL};
    if (!format) return values;

    int64_t *row = &values.shape.dims[values.shape.rank - 1];
    *row = *row / kn_block_bytes(format) * kn_block_values(format);
    return values;
}

static bool fit_in_f16(const kn_tensor *stored, kn_block_format format, kn_error *error) {
    float values[MOST_VALUES] = {0};
    for (int64_t number = 0, count = count_blocks(stored, format); number < count; number++) {
        decode(stored, format, number, values);
        for (int i = 0; i < kn_block_values(format); i++)
            if (isfinite(values[i]) && !isfinite(scalar_cast((scalar){.f = values[i]}, KN_F32, KN_F16).f))
                return error_set(error, KN_ERROR_INVALID,
                                 "tensor \"%s\" is needed as f16, which cannot hold its %s element %" PRId64 ", %.9g",
                                 stored->name, kn_block_name(format), number * kn_block_values(format) + i, values[i]);
    }
    return true;
}

bool blocks_fit(const kn_tensor *stored, kn_block_format format, const kn_tensor *wanted, kn_error *error) {
    if (!format) return tensor_fits(stored, wanted, error);

    kn_tensor values = blocks_describe(stored, format);
    if (wanted->dtype == KN_U8 ? !tensor_fits(stored, wanted, NULL) : !tensor_fits(&values, wanted, NULL))
        return error_set(error, KN_ERROR_INVALID, "tensor \"%s\" is %s in %s blocks (%s), but the program needs %s",
                         wanted->name, TENSOR_TYPE(&values), kn_block_name(format), TENSOR_TYPE(stored),
                         TENSOR_TYPE(wanted));
    return wanted->dtype != KN_F16 || fit_in_f16(stored, format, error); /* the other types reach far enough */
}

void blocks_convert(void *to, kn_dtype type, const kn_tensor *stored, kn_block_format format) {
    if (!format || type == KN_U8) {
        dtype_convert(to, type, stored->data, stored->dtype, kn_shape_size(stored->shape));
        return;
    }

    float values[MOST_VALUES] = {0};
    int64_t size = kn_block_values(format), bytes = size * (int64_t)kn_dtype_size(type);
    for (int64_t number = 0, count = count_blocks(stored, format); number < count; number++) {
        decode(stored, format, number, values);
        dtype_convert((char *)to + number * bytes, type, values, KN_F32, size);
    }
}
