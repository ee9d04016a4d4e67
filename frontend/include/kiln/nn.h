/* Neural network ops. A layer that takes a name makes its own parameters, with PyTorch's names, layouts and
 * initialisers; its `_with` form takes them as values, and NULL for one that is optional. */
#ifndef KILN_NN_H
#define KILN_NN_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Activations ---- */

/* max(x, 0) */
KN_API kn_value kn_relu(kn_value x);
/* x times the normal distribution function of x, through erf. */
KN_API kn_value kn_gelu(kn_value x);
/* 1 / (1 + exp(-x)) */
KN_API kn_value kn_sigmoid(kn_value x);
/* exp(x), scaled to sum to 1 along an axis. */
KN_API kn_value kn_softmax(kn_value x, int axis);
/* The logarithm of softmax, without its underflow. */
KN_API kn_value kn_log_softmax(kn_value x, int axis);

/* ---- Layers ---- */

/* [..., in] to [..., features], with NAME.weight [features, in] and NAME.bias [features]. */
KN_API kn_value kn_linear(kn_value x, const char *name, int64_t features);
/* x times the transpose of `weight`, plus `bias`. */
KN_API kn_value kn_linear_with(kn_value x, kn_value weight, kn_value bias);
/* Normalises the last axis, with NAME.weight and NAME.bias; eps > 0. */
KN_API kn_value kn_layer_norm(kn_value x, const char *name, double eps);
/* Normalises the last axes, as many as `weight` or `bias` has, or one. */
KN_API kn_value kn_layer_norm_with(kn_value x, kn_value weight, kn_value bias, double eps);

/* ---- Attention ---- */

typedef struct kn_attention_options {
    size_t size;
    bool causal;   /* query i sees keys up to i */
    kn_value mask; /* broadcast to [..., heads, queries, keys]: bool (true is seen), or added to the scores */
    double scale;  /* of the scores; NaN stands for 1 / sqrt(d) */
} kn_attention_options;
#define KN_ATTENTION_DEFAULTS {sizeof(kn_attention_options), false, NULL, __builtin_nan("")}

/* softmax(q k' * scale) v, for q [..., heads, queries, d], k [..., groups, keys, d] and v [..., groups, keys, dv],
 * where groups divides heads. A query that sees no key gives zeros. Neither direction stores all the scores. */
KN_API kn_value kn_attention(kn_value q, kn_value k, kn_value v, const kn_attention_options *options);

/* ---- Convolution and pooling, on [batch, channels, 1 to 3 axes] ---- */

/* Each list has a number for each spatial axis, or one for all, or none for the default. */
typedef struct kn_conv_options {
    size_t size;
    kn_shape stride;   /* default 1; for pooling, the kernel's size */
    kn_shape padding;  /* on both sides; default 0 */
    kn_shape dilation; /* default 1 */
    int64_t groups;
} kn_conv_options;
#define KN_CONV_DEFAULTS {sizeof(kn_conv_options), {0, {0}}, {0, {0}}, {0, {0}}, 1}

/* With NAME.weight [channels, in / groups, kernel...] and NAME.bias [channels]. */
KN_API kn_value kn_conv(kn_value x, const char *name, int64_t channels, kn_shape kernel,
                        const kn_conv_options *options);
/* The cross-correlation of x with `weight`, plus `bias`. */
KN_API kn_value kn_conv_with(kn_value x, kn_value weight, kn_value bias, const kn_conv_options *options);
/* The largest of each window; padding is never it. */
KN_API kn_value kn_max_pool(kn_value x, kn_shape kernel, const kn_conv_options *options);

/* ---- Losses: one value for each row, that is, without the last axis ---- */

/* -log softmax(logits) at integer labels [...], or summed with probabilities [..., classes]. */
KN_API kn_value kn_softmax_cross_entropy(kn_value logits, kn_value labels);
/* The mean of the squared differences. */
KN_API kn_value kn_mse(kn_value a, kn_value b);

#ifdef __cplusplus
}
#endif
#endif
