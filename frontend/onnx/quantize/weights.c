/* From each layer's weights and bias to levels and scales. Weights are symmetric, so their zero points are 0. The
 * word "fixed" in a name keeps a tensor from being trained. */
#include "frontend/onnx/quantize/quantizer.h"
#include <math.h>
#include <stdio.h>

#define SMALLEST_SCALE 1e-20F /* times an activation's, it is still a normal number */
#define LARGEST_BIAS 0x1p30   /* in steps, which leaves the sums as much room */
enum { LOWEST_NIBBLE = -8, HIGHEST_NIBBLE = 7 };

/* A weight as [outer, channels, inner], in f32. */
typedef struct matrix {
    float *values;
    int64_t outer, channels, inner;
    double squares, lost; /* sums of squares: of the values, and of their errors */
} matrix;

static const char *add_tensor(quantizer *q, const char *stem, const char *suffix, kn_dtype dtype, kn_shape shape,
                              const void *data) {
    onnx_tensor *t =
        onnx_new_tensor(&q->editor, (kn_tensor){onnx_fresh_name(&q->editor, stem, suffix), dtype, shape, data});
    LIST_PUSH(&q->arena, q->tensors, ((new_tensor){t, q->main}));
    return t->tensor.name;
}

static const float *smoothing_of(const layer *l) {
    return rounds_input(l) && is_smoothed_for(l->input, l->block) ? l->input->smoothing : NULL;
}

static matrix load(quantizer *q, const layer *l, const weight_use *w) {
    const kn_shape *shape = &w->stored.shape;
    matrix m = {floats_of(q, &q->scratch, &w->stored), dims_size(w->axis, shape->dims), channels_of(w),
                .inner = dims_size(shape->rank - w->axis - 1, shape->dims + w->axis + 1)};
    const float *smoothing = smoothing_of(l);

    float *x = m.values;
    for (int64_t row = 0; row < m.outer; row++)
        for (int64_t c = 0; c < m.channels; c++) {
            float factor = (l->gains ? (float)l->gains[c] : 1) / (smoothing ? smoothing[row] : 1);
            for (const float *end = x + m.inner; x < end; x++) {
                *x *= factor;
                m.squares += (double)*x * *x;
            }
        }
    if (!isfinite(m.squares))
        give_up(q, KN_ERROR_INVALID, "the weight \"%s\" of \"%s\" is not finite", w->stored.tensor->tensor.name,
                l->node->name);
    return m;
}

/* ---- 8 bits, with a scale for each channel ---- */

static float *channel_scales(quantizer *q, const matrix *m) {
    float *scales = ARENA_NEW(&q->arena, float, m->channels);
    const float *x = m->values;
    for (int64_t row = 0; row < m->outer; row++)
        for (int64_t c = 0; c < m->channels; c++)
            for (const float *end = x + m->inner; x < end; x++)
                if (fabsf(*x) > scales[c]) scales[c] = fabsf(*x);
    for (int64_t c = 0; c < m->channels; c++) scales[c] = fmaxf(scales[c] / INT8_MAX, SMALLEST_SCALE);
    return scales;
}

/* The scale that a channel needs for its bias to fit into i32. It exceeds its own only if its weights are next to 0. */
static float scale_for_bias(const layer *l, int64_t channel) {
    return is_static(l) && l->biases ? (float)(fabs(l->biases[channel]) / LARGEST_BIAS / l->input->range.scale) : 0;
}

/* To the nearest whole number, for magnitudes below 2^22, without a call. */
static float nearest(float x) { return x + 0x1.8p23F - 0x1.8p23F; }

static rounded round_channels(quantizer *q, const layer *l, const weight_use *w, matrix *m) {
    float *scales = channel_scales(q, m);
    for (int64_t c = 0; c < m->channels; c++) scales[c] = fmaxf(scales[c], scale_for_bias(l, c));

    int8_t *levels = ARENA_NEW(&q->arena, int8_t, kn_shape_size(w->stored.shape));
    for (int64_t row = 0, at = 0; row < m->outer; row++)
        for (int64_t c = 0; c < m->channels; c++)
            for (int64_t end = at + m->inner; at < end; at++) {
                float level = nearest(m->values[at] / scales[c]), error = level * scales[c] - m->values[at];
                levels[at] = (int8_t)level;
                m->lost += (double)error * error;
            }

    const char *stem = w->stored.tensor->tensor.name;
    kn_shape each = is_op(l->node, "Gather") ? KN_SHAPE(m->channels, 1) : KN_SHAPE(m->channels);
    rounded r = {add_tensor(q, stem, "quantized", KN_I8, w->stored.shape, levels), .scale_values = scales};
    r.scales = add_tensor(q, stem, "fixed_scale", KN_F32, each, scales);
    r.zeros = add_tensor(q, stem, "zero_point", KN_I8, each, ARENA_NEW(&q->arena, int8_t, m->channels));
    return r;
}

/* ---- 4 bits, with a scale for each block of a column ---- */

static float nibble_of(float x, float inverse) {
    float steps = x * inverse;
    return nearest(steps < LOWEST_NIBBLE ? LOWEST_NIBBLE : steps > HIGHEST_NIBBLE ? HIGHEST_NIBBLE : steps);
}

static float inverse_of(float scale) { return fabsf(scale) >= SMALLEST_SCALE ? 1 / scale : 0; }

/* The largest element goes near the lowest level, whatever its sign, so that all 16 are used. Of a few such roundings,
 * each with the scale that fits it best, this takes the closest. */
static float block_scale(const float *x, int64_t count) {
    static const float levels_of_largest[] = {-8, -7, -7.5F, -8.5F, -9};
    float largest = 0, best_scale = 0, best_fit = 0;
    for (int64_t i = 0; i < count; i++) largest = fabsf(x[i]) > fabsf(largest) ? x[i] : largest;

    for (int k = 0; k < COUNT_OF(levels_of_largest); k++) {
        float inverse = inverse_of(largest / levels_of_largest[k]), along = 0, squares = 0;
        for (int64_t i = 0; i < count; i++) {
            float level = nibble_of(x[i], inverse);
            along += level * x[i];
            squares += level * level;
        }
        float fit = squares > 0 ? fabsf(along) / sqrtf(squares) : 0;
        if (fit > best_fit) best_scale = along / squares;
        if (fit > best_fit) best_fit = fit;
    }
    return best_scale;
}

/* The tensors belong to the layer's own graph: ONNX Runtime cannot load a body whose blocks lie outside it. */
static rounded round_blocks(quantizer *q, const layer *l, const weight_use *w, matrix *m) {
    int64_t size = q->options.block, blocks = ceil_div(m->outer, size), width = padded_width(w);
    kn_dtype type = w->stored.dtype;
    uint8_t *bytes = ARENA_NEW(&q->arena, uint8_t, m->outer *width / 2);
    void *scales = arena_alloc(&q->arena, (size_t)(blocks * width) * kn_dtype_size(type));

    for (int64_t at = 0; at < blocks * width; at++) {
        int64_t row = at / width * size, column = at % width,
                count = column < m->channels ? min64(size, m->outer - row) : 0;
        float x[LARGEST_BLOCK];
        for (int64_t i = 0; i < count; i++) x[i] = m->values[(row + i) * m->channels + column];
        scalar_store(type, scales, at, (scalar){.f = block_scale(x, count)});

        float scale = (float)scalar_load(type, scales, at).f, inverse = inverse_of(scale);
        for (int64_t i = 0, place = row * width + column; i < count; i++, place += width) {
            float level = nibble_of(x[i], inverse), error = level * scale - x[i];
            bytes[place / 2] |= (uint8_t)(((int)level & 15) << (place % 2 * 4));
            m->lost += (double)error * error;
        }
    }

    const char *stem = w->stored.tensor->tensor.name;
    rounded r = {.levels = add_tensor(q, stem, "quantized", KN_I8, KN_SHAPE(m->outer, width), bytes)};
    r.scales = add_tensor(q, stem, "fixed_scale", type, KN_SHAPE(blocks, width), scales);
    new_tensor *both = q->tensors.items + q->tensors.count - 2;
    onnx_describe_as_bytes(both[0].tensor, 4);
    both[0].home = both[1].home = l->block;
    return r;
}

/* ---- Layers ---- */

/* Equal for uses that come out the same; NULL if this one has factors of its own. */
static const char *sharing_key(quantizer *q, const layer *l, const weight_use *w) {
    if (l->gains || smoothing_of(l)) return NULL;
    char key[sizeof(type_name) + 64];
    const stored *s = &w->stored;
    snprintf(key, sizeof key, "%p %s %d %d %p %d", onnx_values_of(q->model, s->tensor)->data,
             dtype_describe(s->dtype, s->shape.rank, s->shape.dims).text, s->transposed, w->axis,
             l->form == KN_QUANTIZED_INT4 ? (const void *)l->block : NULL, is_op(l->node, "Gather"));
    return arena_string(&q->arena, key);
}

static bool has_room_for_bias(const layer *l, const rounded *r) {
    for (int64_t c = 0; is_static(l) && c < channels_of(l->weights); c++)
        if (r->scale_values[c] < scale_for_bias(l, c)) return false;
    return true;
}

static const rounded *round_weight(quantizer *q, const layer *l, const weight_use *w) {
    const char *key = sharing_key(q, l, w);
    rounded *shared = key ? names_get(&q->shared, key) : NULL;
    if (shared && has_room_for_bias(l, shared)) return shared;

    matrix m = load(q, l, w);
    rounded r = l->form == KN_QUANTIZED_INT4 ? round_blocks(q, l, w, &m) : round_channels(q, l, w, &m);
    r.error = m.squares > 0 ? sqrt(m.lost / m.squares) : 0;
    arena_reset(&q->scratch);

    shared = arena_copy(&q->arena, &r, sizeof r);
    if (key) names_put(&q->arena, &q->shared, key, shared);
    return shared;
}

/* In the 8-bit region it is counted in the steps of the sums. Elsewhere it keeps its type. */
static void store_bias(quantizer *q, layer *l) {
    int64_t channels = channels_of(l->weights);
    kn_dtype type = is_static(l) ? KN_I32 : l->weights->stored.dtype;
    void *data = arena_alloc(&q->arena, (size_t)channels * kn_dtype_size(type));
    if (is_static(l)) {
        float *scales = ARENA_NEW(&q->arena, float, channels);
        for (int64_t c = 0; c < channels; c++) {
            scales[c] = l->input->range.scale * l->weights->rounded->scale_values[c];
            l->biases[c] = round(l->biases[c] / scales[c]);
        }
        l->bias_scales = add_tensor(q, l->node->name, "bias_step", KN_F32, KN_SHAPE(channels), scales);
    }
    dtype_convert(data, type, l->biases, KN_F64, channels);
    l->bias = add_tensor(q, l->node->name, is_static(l) ? "bias_quantized" : "bias", type, KN_SHAPE(channels), data);
}

void round_weights(quantizer *q) {
    EACH (l, q->layers) {
        if (l->form == KN_QUANTIZED_KEPT) continue;
        for (int64_t c = 0; is_static(l) && l->biases && c < channels_of(l->weights); c++)
            if (!isfinite(l->biases[c]))
                give_up(q, KN_ERROR_INVALID, "the bias of \"%s\" is not finite", l->node->name);

        for (weight_use *w = l->weights; w < l->weights + l->weight_count; w++) {
            w->rounded = round_weight(q, l, w);
            l->error = fmax(l->error, w->rounded->error);
        }
        if (l->biases) store_bias(q, l);
    }
}
