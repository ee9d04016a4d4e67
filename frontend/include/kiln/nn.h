/* Neural network ops. A layer that takes a name makes its own parameters, of the input's type if that is floating or
 * complex and else f32, with PyTorch's names, layouts and initialisers. Its `_with` form takes them as values, and NULL
 * for one that is optional. Using a layer's name again, in the same scope, ties the weights of the two. Unless a
 * comment says otherwise, integers count as floats and complex values are refused. */
#ifndef KILN_NN_H
#define KILN_NN_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Activations ---- */

/* max(x, 0), of any real type. The derivative at 0 is 0. */
KN_API kn_value kn_relu(kn_value x);
/* x where x > 0, else slope * x. */
KN_API kn_value kn_leaky_relu(kn_value x, double slope);
/* x where x > 0, else alpha * (exp(x) - 1). */
KN_API kn_value kn_elu(kn_value x, double alpha);
/* x times the normal distribution function of x, through erf. */
KN_API kn_value kn_gelu(kn_value x);
/* The approximation of gelu through tanh that GPT-2 uses. */
KN_API kn_value kn_gelu_tanh(kn_value x);
/* x * sigmoid(x); complex too. */
KN_API kn_value kn_silu(kn_value x);
/* 1 / (1 + exp(-x)); complex too. */
KN_API kn_value kn_sigmoid(kn_value x);
/* log(1 + exp(x)), without overflow; complex too. */
KN_API kn_value kn_softplus(kn_value x);
/* [..., n] to [..., 2n]: each x becomes the pair min(x, 0), max(x, 0). Any type; complex values part by part. */
KN_API kn_value kn_everett(kn_value x);
/* The same with the pair 0, relu(x). */
KN_API kn_value kn_everett_relu(kn_value x);
/* exp(x), scaled to sum to 1 along an axis; complex too. */
KN_API kn_value kn_softmax(kn_value x, int axis);
/* The logarithm of softmax, without its underflow; complex too, up to a multiple of 2 pi i. */
KN_API kn_value kn_log_softmax(kn_value x, int axis);

/* ---- Linear layers, on any type ---- */

/* [..., in] to [..., features], with NAME.weight [features, in] and NAME.bias [features]. */
KN_API kn_value kn_linear(kn_value x, const char *name, int64_t features);
/* x times the transpose of `weight`, plus `bias`. */
KN_API kn_value kn_linear_with(kn_value x, kn_value weight, kn_value bias);

/* ---- Normalisation. Each needs eps > 0, which is added to the variance. ---- */

/* Gives the last axis mean 0 and variance 1, then applies NAME.weight and NAME.bias. */
KN_API kn_value kn_layer_norm(kn_value x, const char *name, double eps);
/* Normalises the last axes, as many as `weight` or `bias` has, or one. */
KN_API kn_value kn_layer_norm_with(kn_value x, kn_value weight, kn_value bias, double eps);
/* Layer norm that leaves the mean in: x / sqrt(variance + eps), with the variance still taken about the mean. */
KN_API kn_value kn_uncentred_layer_norm(kn_value x, const char *name, double eps);
/* The same over the last axes, as many as `weight` or `bias` has, or one. */
KN_API kn_value kn_uncentred_layer_norm_with(kn_value x, kn_value weight, kn_value bias, double eps);
/* x / sqrt(mean(x * x) + eps) over the last axis, times NAME.weight. */
KN_API kn_value kn_rms_norm(kn_value x, const char *name, double eps);
/* The same over the last axes, as many as `weight` has, or one. */
KN_API kn_value kn_rms_norm_with(kn_value x, kn_value weight, double eps);
/* Normalises each group of channels of each sample of [batch, channels, ...], with NAME.weight and NAME.bias. */
KN_API kn_value kn_group_norm(kn_value x, const char *name, int64_t groups, double eps);
/* `weight` and `bias` are [channels]. */
KN_API kn_value kn_group_norm_with(kn_value x, int64_t groups, kn_value weight, kn_value bias, double eps);
/* Normalises each channel of [batch, channels, ...], with NAME.weight and NAME.bias. A training graph uses the batch's
 * statistics, and moves the untrained parameters NAME.running_mean and NAME.running_var towards them by `momentum`
 * (PyTorch's is 0.1). Any other graph uses those two, which are saved, loaded and shared with the other weights. */
KN_API kn_value kn_batch_norm(kn_value x, const char *name, double eps, double momentum);
/* All four are [channels]. Without `mean` and `variance` it always uses the batch's statistics. Training moves them if
 * they are variables and the momentum is not 0, once for each call. */
KN_API kn_value kn_batch_norm_with(kn_value x, kn_value weight, kn_value bias, kn_value mean, kn_value variance,
                                   double eps, double momentum);

/* ---- Dropout, on complex values too. It only acts in a training graph; see kn_set_training. ---- */

/* Each element is 0 with probability p, and else divided by 1 - p. Each call and each run has a mask of its own. */
KN_API kn_value kn_dropout(kn_value x, double p);
/* The same with a mask of a shape that broadcasts to x: [1, n] is shared by all rows, and [m, 1] drops whole rows. */
KN_API kn_value kn_dropout_shared(kn_value x, double p, kn_shape mask);

/* ---- Attention ---- */

/* Element (i, j) of the last two axes becomes -inf where j > i + offset, an integer scalar; NULL stands for 0. */
KN_API kn_value kn_causal_mask(kn_value x, kn_value offset);
/* Rotary position embedding of x [batch, heads, time, d]: at time t, elements k and k + d / 2 turn by the angle in row
 * position + t and column k of the tables, which are [positions, d / 2] or [batch, positions, d / 2]. `position` is
 * an integer, one for all or [batch], or NULL for 0. A row beyond the tables makes the run fail. */
KN_API kn_value kn_rope(kn_value x, kn_value cosines, kn_value sines, kn_value position);
/* The same, but elements 2k and 2k + 1 turn together. */
KN_API kn_value kn_rope_interleaved(kn_value x, kn_value cosines, kn_value sines, kn_value position);

typedef struct kn_attention_options {
    size_t size;
    bool causal;       /* query i sees keys up to i + position */
    kn_value mask;     /* broadcast to [..., heads, queries, keys]: bool (true is seen), or added to the scores */
    double scale;      /* of the scores; 0 stands for 1 / sqrt(d) */
    kn_value position; /* of the first query among the keys, as in a cache: an integer scalar, or NULL for 0 */
} kn_attention_options;
#define KN_ATTENTION_DEFAULTS {sizeof(kn_attention_options), false, NULL, 0, NULL}

/* softmax(q k' * scale) v, for q [..., heads, queries, d], k [..., groups, keys, d] and v [..., groups, keys, dv],
 * where groups divides heads. A query that sees no key gives zeros. Neither direction stores all the scores. Keep the
 * unused part of a cache finite. */
KN_API kn_value kn_attention(kn_value q, kn_value k, kn_value v, const kn_attention_options *options);

/* ---- Convolution and pooling, on [batch, channels, 1 to 3 axes]. Convolutions take any type. ---- */

// clang-format off
/* Each list has a number for each spatial axis, or one for all, or none for the default. */
typedef struct kn_conv_options {
    size_t size;
    kn_shape stride;   /* default 1 */
    kn_shape padding;  /* on both sides; default 0 */
    kn_shape dilation; /* default 1 */
    int64_t groups;
    kn_shape output_padding; /* conv_transpose: added at the end of each axis; less than the stride or the dilation */
} kn_conv_options;
#define KN_CONV_DEFAULTS {sizeof(kn_conv_options), {0, {0}}, {0, {0}}, {0, {0}}, 1, {0, {0}}}
// clang-format on

/* With NAME.weight [channels, in / groups, kernel...] and NAME.bias [channels]. */
KN_API kn_value kn_conv(kn_value x, const char *name, int64_t channels, kn_shape kernel,
                        const kn_conv_options *options);
/* The cross-correlation of x with `weight`, plus `bias`. */
KN_API kn_value kn_conv_with(kn_value x, kn_value weight, kn_value bias, const kn_conv_options *options);
/* With NAME.weight [in, channels / groups, kernel...] and NAME.bias [channels]. */
KN_API kn_value kn_conv_transpose(kn_value x, const char *name, int64_t channels, kn_shape kernel,
                                  const kn_conv_options *options);
/* The transpose of kn_conv_with in its input, plus `bias`. An axis of n becomes
 * (n - 1) * stride + (kernel - 1) * dilation + 1 - 2 * padding + output_padding. */
KN_API kn_value kn_conv_transpose_with(kn_value x, kn_value weight, kn_value bias, const kn_conv_options *options);

// clang-format off
/* The lists are as in kn_conv_options. */
typedef struct kn_pool_options {
    size_t size;
    bool exclude_padding; /* avg_pool: leaves the padding out of the count */
    kn_shape stride;      /* default: the kernel's size */
    kn_shape padding;     /* on both sides; default 0 */
    kn_shape dilation;    /* default 1 */
} kn_pool_options;
#define KN_POOL_DEFAULTS {sizeof(kn_pool_options), false, {0, {0}}, {0, {0}}, {0, {0}}}
// clang-format on

/* The largest of each window, of any real type; padding is never it. Ties share the gradient equally. */
KN_API kn_value kn_max_pool(kn_value x, kn_shape kernel, const kn_pool_options *options);
/* The mean of each window, in which padding counts as zeros; complex too. */
KN_API kn_value kn_avg_pool(kn_value x, kn_shape kernel, const kn_pool_options *options);

/* ---- Losses and measures: one value for each row, that is, without the last axis. Complex too. ---- */

/* Half the sum of |a - b| squared; real. Here and in the next three, one operand may broadcast to the other, but a pair
 * such as [4, 1] and [4], which would compare each row with every other, is refused. */
KN_API kn_value kn_quadratic(kn_value a, kn_value b);
/* The mean of |a - b| squared; real. */
KN_API kn_value kn_mse(kn_value a, kn_value b);
/* -sum(target * log(p + eps) + (1 - target) * log(1 - p + eps)). eps may be 0; a term with a factor 0 is 0. */
KN_API kn_value kn_binary_cross_entropy(kn_value p, kn_value target, double eps);
/* The same for p = sigmoid(logits), accurate at any real logit. */
KN_API kn_value kn_sigmoid_cross_entropy(kn_value logits, kn_value target);
/* -log softmax(logits) at integer labels [...], or summed with probabilities [..., classes]. A label out of range
 * makes the run fail. */
KN_API kn_value kn_softmax_cross_entropy(kn_value logits, kn_value labels);
/* The mean of that over all integer labels but those equal to `ignored`, such as -100: a scalar, NaN if none counts. */
KN_API kn_value kn_mean_cross_entropy(kn_value logits, kn_value labels, int64_t ignored);
/* sum(conj(a) * b) / (|a| |b|), where each length counts as at least 1e-8. */
KN_API kn_value kn_cosine_similarity(kn_value a, kn_value b);
/* -sum(p * log(p)). Where p is 0, the term and its derivative are 0. */
KN_API kn_value kn_entropy(kn_value p);
/* [..., n, d] to [..., n (n - 1) / 2]: the cosine similarity of rows (0, 1), (0, 2), ... (1, 2), ... */
KN_API kn_value kn_orthogonality(kn_value x);

#ifdef __cplusplus
}
#endif
#endif
