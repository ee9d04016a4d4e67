/* A few channels of a transformer's activations are far larger than the rest, which would get few levels. Scaling each
 * channel before it is rounded, and the weights' row inversely, moves some of that difficulty into the weights. How
 * much is decided by an estimate of the noise that both roundings add to the products; or, with no data, it is half. */
#include "frontend/onnx/quantize/quantizer.h"
#include <math.h>

#define SMALLEST_SHARE 1e-3F /* of the largest channel, that any other is taken to have */
#define DEVIATIONS 3         /* that a normalised value is taken to reach */
#define STRONGEST 0.65F      /* at 1, every channel would fill the range, and any new extreme would be cut off */
#define WORTH_A_NODE 0.5     /* the share of the noise that may remain */

/* The weights that read one value, side by side. */
typedef struct readers {
    LIST(const float *) matrices;
    LIST(int64_t) widths;
    float *largest;  /* in each row */
    double *squares; /* the sum over each row */
} readers;

static readers load_readers(quantizer *q, const value *x) {
    arena *a = &q->scratch;
    readers r = {.largest = ARENA_NEW(a, float, x->channels), .squares = ARENA_NEW(a, double, x->channels)};
    EACH (reader, x->readers) {
        if (!rounds_input(reader->layer)) continue;
        const float *w = floats_of(q, a, &reader->layer->weights->stored);
        int64_t width = channels_of(reader->layer->weights);
        LIST_PUSH(a, r.matrices, w);
        LIST_PUSH(a, r.widths, width);
        for (int64_t row = 0; row < x->channels; row++)
            for (const float *end = w + width; w < end; w++) {
                r.largest[row] = fabsf(*w) > r.largest[row] ? fabsf(*w) : r.largest[row];
                r.squares[row] += (double)*w * *w;
            }
    }
    return r;
}

static double squared_weight_steps(quantizer *q, const readers *r, int64_t rows, const float *factors) {
    double total = 0;
    EACH (w, r->matrices) {
        int64_t width = r->widths.items[w_at];
        float *largest = ARENA_NEW(&q->scratch, float, width);
        for (int64_t row = 0; row < rows; row++)
            for (int64_t c = 0; c < width; c++) {
                float magnitude = fabsf(w[row * width + c]) / factors[row];
                largest[c] = magnitude > largest[c] ? magnitude : largest[c];
            }
        for (int64_t c = 0; c < width; c++) total += (double)largest[c] * largest[c] / (INT8_MAX * INT8_MAX);
    }
    return total;
}

/* Each factor's rounding error, which is in proportion to its step, meets the other factor's values. */
static double noise(quantizer *q, const value *x, const readers *r, const float *factors) {
    double step = range_of(x, factors).scale, weights = 0, activations = 0;
    for (int64_t c = 0; c < x->channels; c++) {
        weights += r->squares[c] / factors[c] / factors[c];
        activations += x->squares[c] * factors[c] * factors[c];
    }
    return step * step * weights + squared_weight_steps(q, r, x->channels, factors) * activations;
}

static void raise_to_smallest_share(float *magnitudes, int64_t count) {
    float largest = 0;
    for (int64_t c = 0; c < count; c++) largest = fmaxf(largest, magnitudes[c]);
    for (int64_t c = 0; c < count; c++)
        magnitudes[c] = largest > 0 ? fmaxf(magnitudes[c] / largest, SMALLEST_SHARE) : 1;
}

static void share_out(const readers *r, const float *own, int64_t count, float strength, float *factors) {
    for (int64_t c = 0; c < count; c++) factors[c] = powf(r->largest[c], 1 - strength) / powf(own[c], strength);
}

void choose_smoothing(quantizer *q, value *x) {
    static const float strengths[] = {0.35F, 0.5F, STRONGEST};
    readers r = load_readers(q, x);
    float *own = ARENA_NEW(&q->scratch, float, x->channels), *factors = ARENA_NEW(&q->scratch, float, x->channels);
    for (int64_t c = 0; c < x->channels; c++) {
        own[c] = fmaxf(-x->lows[c], x->highs[c]);
        factors[c] = 1;
    }
    raise_to_smallest_share(own, x->channels);
    raise_to_smallest_share(r.largest, x->channels);

    double least = WORTH_A_NODE * noise(q, x, &r, factors);
    for (int i = 0; i < COUNT_OF(strengths); i++) {
        share_out(&r, own, x->channels, strengths[i], factors);
        double found = noise(q, x, &r, factors);
        if (!(found < least)) continue;
        least = found;
        x->smoothing = arena_copy(&q->arena, factors, (size_t)x->channels * sizeof *factors);
    }
    arena_reset(&q->scratch);
}

/* ---- A convolution's result. Its weights take the factors in at no loss, and a Mul undoes them. ---- */

void even_out(quantizer *q, value *y) {
    float *own = ARENA_NEW(&q->arena, float, y->channels);
    double *gains = ARENA_NEW(&q->arena, double, y->channels), remaining = 0;
    for (int64_t c = 0; c < y->channels; c++) own[c] = fmaxf(-y->lows[c], y->highs[c]);
    raise_to_smallest_share(own, y->channels);

    for (int64_t c = 0; c < y->channels; c++) {
        gains[c] = own[c] = powf(own[c], -STRONGEST);
        remaining += 1 / (gains[c] * gains[c] * (double)y->channels);
    }
    if (remaining > WORTH_A_NODE) return;
    y->smoothing = own;
    fold_into(q, y->maker, gains, NULL);
}

/* ---- Without data: the channels of a norm's result are about as large as its gains ---- */

static const stored *vector_of(const value *v, int64_t size) {
    const stored *s = v ? v->stored : NULL;
    return s && dtype_is_float(s->dtype) && s->shape.rank == 1 && s->shape.dims[0] == size ? s : NULL;
}

/* If `*x` is made by that op from a stored vector, gives the vector, and moves on to the other operand. */
static const stored *peel(const block *b, const value **x, const char *op, int64_t size) {
    const onnx_node *n = *x && (*x)->producer ? (*x)->producer->node : NULL;
    for (int i = 0; n && is_op(n, op) && i < 2; i++) {
        const stored *vector = vector_of(input_of(b, n, i), size);
        if (vector) *x = input_of(b, n, 1 - i);
        if (vector) return vector;
    }
    return NULL;
}

/* NULL unless x comes from a norm, as one op or spelled out. */
static float *magnitudes_after_norm(quantizer *q, const block *b, const value *x, int64_t size) {
    const stored *bias = peel(b, &x, "Add", size), *gain = peel(b, &x, "Mul", size);
    const onnx_node *n = x && x->producer ? x->producer->node : NULL;
    if (!gain && n && onnx_is_one_of(n, " LayerNormalization RMSNormalization ")) {
        gain = vector_of(input_of(b, n, 1), size);
        bias = vector_of(input_of(b, n, 2), size);
    }
    if (!gain) return NULL;

    float *magnitudes = floats_of(q, &q->scratch, gain), *biases = bias ? floats_of(q, &q->scratch, bias) : NULL;
    for (int64_t c = 0; c < size; c++)
        magnitudes[c] = DEVIATIONS * fabsf(magnitudes[c]) + (biases ? fabsf(biases[c]) : 0);
    return magnitudes;
}

void smooth_after_norms(quantizer *q) {
    EACH (l, q->layers) {
        value *x = l->input;
        if (l->form != KN_QUANTIZED_INT8_DYNAMIC || x->channels || x->escapes) continue;
        int64_t size = depth_of_products(x);
        float *own = size > 1 ? magnitudes_after_norm(q, l->block, x, size) : NULL;
        if (!own) continue;

        x->channels = size;
        readers r = load_readers(q, x);
        raise_to_smallest_share(own, size);
        raise_to_smallest_share(r.largest, size);
        x->smoothing = ARENA_NEW(&q->arena, float, size);
        share_out(&r, own, size, 0.5F, x->smoothing);
        arena_reset(&q->scratch);
    }
}
