/* Steps for products and the layers of networks. */
#include "tests/random/lengths/twins.h"
#include <math.h>
#include <stdio.h>

static kn_value scaled(kn_value x, int64_t terms) { return kn_affine(x, 1 / sqrt((double)max64(terms, 1)), 0); }
static form list_like(kn_value x, int axis) { return with_axis_of((form){0}, 0, x, axis); }
static form fixed_form(kn_shape shape) { return (form){shape, {0}}; }

static kn_value matmul(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int64_t depth = bound_of(b, x, -1);
    form matrix = with_any_axis(b, list_like(x, -1), 1);
    switch (pick(b, x->rank > 1 ? 6 : 2)) {
    case 0: return scaled(kn_matmul(x, weight_of(b, matrix)), depth);
    case 1: return scaled(kn_linear_with(x, kn_transpose(weight_of(b, matrix), 0, 1), NULL), depth);
    case 2: return scaled(kn_matmul(x, kn_transpose(kn_tanh(x), -1, -2)), depth);
    case 3: return kn_tanh(kn_einsum("...ij,jk->...kj", 2, (kn_value[]){x, weight_of(b, matrix)}));
    case 4: return kn_tanh(kn_matmul(weight_of(b, with_axis_of(with_any_axis(b, matrix, 0), 1, x, -2)), x));
    default:
        return scaled(kn_matmul(x, weight_of(b, with_any_axis(b, with_axis_of(form_of(x), -2, x, -1), -1))), depth);
    }
}

/* Channels that lie innermost, before axes that are merged. */
static kn_value tokens(builder *b, kn_value x) {
    if (x->rank < 3) return NULL;
    int channel = pick(b, x->rank - 2);
    form matrix = with_fixed_axis(list_like(x, -1), 1, 8 + 2 * pick(b, 2));
    x = kn_transpose(scaled(kn_matmul(x, weight_of(b, matrix)), bound_of(b, x, -1)), channel, -1);

    kn_value merged = kn_flatten(x, channel + pick(b, 2), x->rank - 1);
    return pick(b, 2) ? merged : kn_reshape(kn_tanh(merged), kn_shape_of(x));
}

static kn_value normalize(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    char name[16];
    switch (pick(b, x->rank > 1 ? 7 : 4)) {
    case 0: return kn_softmax(x, pick(b, x->rank));
    case 1: return kn_log_softmax(x, pick(b, x->rank));
    case 2: return kn_layer_norm_with(x, weight_of(b, list_like(x, -1)), NULL, 0.1);
    case 3: return kn_rms_norm_with(x, NULL, 0.1);
    case 4: return kn_group_norm_with(x, has_length(b, x, 1) || kn_dim(x, 1) % 2 ? 1 : 2, NULL, NULL, 0.1);
    case 5: return kn_softmax(kn_causal_mask(x, NULL), -1);
    default:
        if (b->gen.depth || has_length(b, x, 1) || recall(b, x->size == kn_dim(x, 1)) || b->variables > 8) return NULL;
        snprintf(name, sizeof name, "norm%d", b->variables += 4);
        return kn_batch_norm(x, name, 0.1, 0.25);
    }
}

static kn_value loss(builder *b, kn_value x) {
    if (!x->rank || bound_of(b, x, -1) < 3) return NULL;
    form rows = form_of(x);
    rows.shape.rank--;
    return kn_softmax_cross_entropy(x, input_of(b, KN_I32, rows));
}

static kn_value attention(builder *b, kn_value x) {
    if (x->rank < 2) return NULL;
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    form keys = pick(b, 2) ? form_of(x) : with_any_axis(b, form_of(x), -2);
    if (x->rank > 2 && !has_length(b, x, -3) && kn_dim(x, -3) % 2 == 0 && pick(b, 2))
        keys = with_fixed_axis(keys, -3, kn_dim(x, -3) / 2);
    kn_value k = input_of(b, x->dtype, keys), v = value_like(b, k);
    options.causal = pick(b, 2);
    if (options.causal && pick(b, 2)) options.position = input_of(b, KN_I32, (form){0});
    if (!pick(b, 3)) {
        kn_dtype type = pick(b, 2) ? KN_BOOL : x->dtype;
        options.mask = input_of(b, type, with_axis_of(list_like(x, -2), 1, k, -2));
    }
    return kn_attention(x, k, v, &options);
}

static kn_value rope(builder *b, kn_value x) {
    if (x->rank < 2 || has_length(b, x, -1) || kn_dim(x, -1) % 2) return NULL;
    while (x->rank < 4 && !ir_failed(x->graph)) x = kn_unsqueeze(x, 0);
    int64_t positions = bound_of(b, x, 2) + pick(b, 3);
    kn_value angles = weight_of(b, fixed_form(KN_SHAPE(positions, kn_dim(x, 3) / 2)));
    kn_value position = pick(b, 2) ? input_of(b, KN_I32, pick(b, 2) ? list_like(x, 0) : (form){0}) : NULL;
    return (pick(b, 2) ? kn_rope : kn_rope_interleaved)(x, kn_cos(angles), kn_sin(angles), position);
}

static kn_conv_options draw_geometry(builder *b, kn_value x, kn_shape *kernel) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    kernel->rank = options.stride.rank = options.padding.rank = options.dilation.rank = x->rank - 2;
    bool is_dense = pick(b, 2); /* as Winograd's form needs */
    for (int d = 0; d < kernel->rank; d++) {
        options.stride.dims[d] = is_dense ? 1 : 1 + pick(b, 3);
        options.dilation.dims[d] = is_dense ? 1 : 1 + !pick(b, 4);
        kernel->dims[d] = 1 + pick(b, min64(5, (bound_of(b, x, 2 + d) - 1) / options.dilation.dims[d] + 1));
        options.padding.dims[d] = pick(b, kernel->dims[d] / 2 + 1);
    }
    return options;
}

static kn_value convolution(builder *b, kn_value x) {
    if (x->rank < 3) return NULL;
    kn_shape kernel;
    kn_conv_options options = draw_geometry(b, x, &kernel);
    bool transposes = !pick(b, 3);
    options.groups = has_length(b, x, 1) || pick(b, 3) ? 1 : kn_dim(x, 1) % 2 ? kn_dim(x, 1) : 2;
    int64_t out = 1 + pick(b, 9), terms = bound_of(b, x, 1) / options.groups * kn_shape_size(kernel);

    form weight = with_axis_of((form){.shape.rank = x->rank}, !transposes, x, 1);
    weight = with_fixed_axis(weight, transposes, transposes ? out : out * options.groups);
    if (!transposes) weight.shape.dims[1] /= options.groups;
    for (int d = 0; d < kernel.rank; d++) weight = with_fixed_axis(weight, 2 + d, kernel.dims[d]);
    if (!transposes) return scaled(kn_conv_with(x, weight_of(b, weight), NULL, &options), terms);

    options.output_padding.rank = kernel.rank;
    for (int d = 0; d < kernel.rank; d++)
        options.output_padding.dims[d] = pick(b, max64(options.stride.dims[d], options.dilation.dims[d]));
    return scaled(kn_conv_transpose_with(x, weight_of(b, weight), NULL, &options), terms);
}

/* ---- Low precision, on fresh inputs, which round alike in every mode ---- */

static kn_value on_levels(kn_value x, kn_dtype type) {
    kn_value scale = kn_cast(kn_scalar(x->graph, 0x1p-6), KN_F32), zero = kn_cast(kn_integer(x->graph, 3), type);
    return kn_dequantize_linear(kn_quantize_linear(kn_cast(x, KN_F32), scale, zero), scale, zero);
}

/* Bytes; or, where products round to bf16, numbers that it holds. */
static kn_value coarse(builder *b, kn_value x) {
    x = kn_stop_gradient(x);
    if (!b->gen.rounds_products) return on_levels(x, pick(b, 2) ? KN_U8 : KN_I8);
    return kn_affine(kn_round(kn_affine(kn_cast(x, KN_F32), 8, 0)), 0.125, 0);
}

static kn_value coarse_product(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    kn_value left = coarse(b, input_of(b, KN_F32, form_of(x)));
    if (x->rank < 3 || pick(b, 2))
        return kn_tanh(
            kn_cast(kn_matmul(left, coarse(b, weight_of(b, with_any_axis(b, list_like(x, -1), 1)))), x->dtype));

    kn_shape kernel;
    kn_conv_options options = draw_geometry(b, x, &kernel);
    form weight = with_axis_of(with_fixed_axis((form){0}, 0, 1 + pick(b, 20)), 1, x, 1);
    for (int d = 0; d < kernel.rank; d++) weight = with_fixed_axis(weight, 2 + d, kernel.dims[d]);
    kn_value y = kn_conv_with(left, coarse(b, weight_of(b, weight)), NULL, &options);
    if (x->dtype == KN_F64) /* it would show Winograd's rounding, and the true sums are 64ths */
        y = kn_affine(kn_round(kn_affine(y, 64, 0)), 1.0 / 64, 0);
    return kn_tanh(kn_cast(pick(b, 2) ? on_levels(y, KN_I8) : y, x->dtype));
}

/* Weights of 4 bits, with a scale for each block. */
static kn_value block_product(builder *b, kn_value x) {
    if (x->dtype != KN_F32 || !x->rank) return NULL;
    int64_t rows = 1 + pick(b, 40), blocks = 1 + pick(b, 3), depth = 32 * blocks;
    kn_value bytes = kn_cast(kn_affine(weight_of(b, fixed_form(KN_SHAPE(rows, depth / 2))), 128, 128), KN_U8);
    kn_value scales = kn_affine(weight_of(b, fixed_form(KN_SHAPE(rows, blocks))), 0.01, 0.02);
    kn_value weights = kn_dequantize_linear(kn_unpack_bits(bytes, 4, true), scales, NULL);

    kn_value left = input_of(b, KN_F32, with_fixed_axis(form_of(x), -1, depth));
    return kn_tanh(kn_linear_with(pick(b, 2) ? kn_round_to_blocks(left, 32) : left, weights, NULL));
}

/* ---- Other layers ---- */

static kn_value pool(builder *b, kn_value x) {
    if (x->rank < 3) return NULL;
    kn_shape kernel;
    kn_conv_options window = draw_geometry(b, x, &kernel);
    kn_pool_options options = {sizeof options, pick(b, 2), window.stride, window.padding, {0}};
    if (pick(b, 2)) return kn_avg_pool(x, kernel, &options);
    return kn_max_pool(kn_add(x, input_of(b, x->dtype, form_of(x))), kernel, &options); /* no ties */
}

static kn_value spectrum(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int axis = pick(b, x->rank);
    int64_t length = 1 + pick(b, 40), frame = 1 + pick(b, min64(bound_of(b, x, -1), 8)), hop = (frame + 1) / 2;
    if (pick(b, 2)) return scaled(kn_imag(kn_rfft(x, length, axis)), length);

    kn_value window = kn_affine(kn_arange(x->graph, x->dtype, 0, (double)frame, 1), 0.05, 1);
    bool centred = pick(b, 2);
    return kn_istft(kn_conj(kn_stft(x, window, hop, centred)), window, hop, centred, pick(b, 2) ? 0 : length);
}

static kn_value solved(builder *b, kn_value x) {
    int64_t size = x->rank > 1 ? bound_of(b, x, -2) : 0;
    if (!size || size > 8 || b->gen.depth) return NULL;
    kn_value a = kn_affine(kn_tanh(kn_gram(x)), 0.3 / (double)size, 0);
    a = kn_add(a, kn_eye(x->graph, x->dtype, kn_dim(x, -2), kn_dim(x, -2)));
    switch (pick(b, 4)) {
    case 0: return kn_solve(kn_flip(a, -2), x);
    case 1: return kn_triangular_solve(a, x, pick(b, 2), false);
    case 2: return kn_cholesky(a);
    default: return kn_det(a);
    }
}

/* Streams are numbered by a walk of the graph, which may take a twin's in another order. So there is only one. */
static kn_value dropout(builder *b, kn_value x) {
    if (b->has_random_stream) return NULL;
    b->has_random_stream = true;
    return kn_dropout(x, 0.25);
}

/* A large eps keeps Adam from magnifying the rounding of a tiny gradient. */
static kn_value training(builder *b, kn_value x) {
    if (b->gen.depth || !x->rank || has_length(b, x, -1) || b->variables > 6) return NULL;
    char name[24], pattern[32];
    snprintf(name, sizeof name, "trained%d", b->variables += 6);
    snprintf(pattern, sizeof pattern, "%s.*", name);
    kn_value y = kn_linear(x, name, 1 + pick(b, 20));

    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.name = name;
    options.pattern = pattern;
    options.accumulate = 1 + !pick(b, 3);
    options.eps = 0.1;
    (pick(b, 2) ? kn_sgd : kn_adam)(kn_mean(kn_sin(y)), kn_scalar(x->graph, 0.2), &options);
    return y;
}

const twin_step layer_steps[] = {
    {10, matmul},     {4, coarse_product}, {1, block_product}, {6, normalize}, {1, loss},    {4, attention}, {2, rope},
    {8, convolution}, {3, pool},           {2, spectrum},      {1, solved},    {1, dropout}, {2, training},  {0},
};

const twin_step later_steps[] = {{3, tokens}, {0}};
