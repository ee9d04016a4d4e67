/* DS-CNN, a keyword spotter of depthwise and pointwise convolutions, quantised throughout and with random weights. */
#pragma once
#include "kiln/kiln.h"
#include "runtime/weights.h"
#include "tests/support/harness.h"
#include <math.h>
#include <stdio.h>

enum {
    SPOTTER_CHANNELS = 64,
    SPOTTER_WORDS = 12,
    SPOTTER_BLOCKS = 4,
    SPOTTER_MULTIPLY_ADDS = 25 * 5 * SPOTTER_CHANNELS * (10 * 4 + SPOTTER_BLOCKS * (9 + SPOTTER_CHANNELS)) +
                            SPOTTER_CHANNELS * SPOTTER_WORDS
};

/* A value on its levels. */
typedef struct activation {
    kn_value levels, scale, zero;
} activation;

static inline kn_value dequantized(activation x) { return kn_dequantize_linear(x.levels, x.scale, x.zero); }

static inline activation quantized(kn_value x, double scale, int zero) {
    kn_graph *g = kn_graph_of(x);
    activation y = {NULL, kn_cast(kn_scalar(g, scale), KN_F32), kn_cast(kn_integer(g, zero), KN_I8)};
    y.levels = kn_quantize_linear(x, y.scale, y.zero);
    return y;
}

static inline kn_value random_parameter(kn_graph *g, kn_dtype dtype, kn_shape shape, double low, double high) {
    char name[16];
    snprintf(name, sizeof name, "p%d", kn_graph_count(g, KN_PARAMETERS));
    return kn_parameter(name, kn_cast(kn_uniform(g, KN_F32, shape, low, high), dtype));
}

/* With a scale for each channel, and a bias in the steps of the sum. */
static inline kn_value quantized_conv(activation x, kn_shape shape, const kn_conv_options *options) {
    kn_graph *g = kn_graph_of(x.levels);
    int64_t channels = shape.dims[0], terms = kn_shape_size(shape) / channels;
    double typical = 1 / (50 * sqrt((double)terms));
    kn_value scales = random_parameter(g, KN_F32, KN_SHAPE(channels), 0.7 * typical, 1.3 * typical);
    kn_value levels = random_parameter(g, KN_I8, shape, -127, 127);
    kn_value weights = kn_dequantize_linear(levels, kn_reshape(scales, KN_SHAPE(channels, 1, 1, 1)), NULL);
    kn_value steps = random_parameter(g, KN_I32, KN_SHAPE(channels), -1000, 1000);
    return kn_conv_with(dequantized(x), weights, kn_dequantize_linear(steps, kn_mul(scales, x.scale), NULL), options);
}

static inline activation spotter_features(kn_graph *g) {
    activation x = {kn_input(g, "features", KN_I8, KN_SHAPE(1, 1, 49, 10)), kn_cast(kn_scalar(g, 0.013), KN_F32),
                    kn_cast(kn_integer(g, 5), KN_I8)};
    return x;
}

typedef enum spotter_blocks { PLAIN_BLOCKS, RESIDUAL_BLOCKS, GATED_BLOCKS } spotter_blocks;

/* A depthwise and a pointwise layer. A gate scales each channel by a function of all their means. */
static inline activation spotter_block(activation input, int number, spotter_blocks kind) {
    int64_t channels = kn_dim(input.levels, 1);
    kn_shape pointwise = KN_SHAPE(channels, channels, 1, 1);
    kn_conv_options depthwise = KN_CONV_DEFAULTS;
    depthwise.padding = KN_SHAPE(1);
    depthwise.groups = channels;

    activation x = quantized(kn_relu(quantized_conv(input, KN_SHAPE(channels, 1, 3, 3), &depthwise)),
                             0.023 + 0.001 * number, -128);
    if (kind == GATED_BLOCKS) {
        activation gate = quantized(kn_mean_over(dequantized(x), KN_AXES(2, 3), true), 0.017, -128);
        gate = quantized(quantized_conv(gate, pointwise, NULL), 0.03, 0);
        gate = quantized(kn_sigmoid(dequantized(gate)), 1.0 / 255, -128);
        x = quantized(kn_mul(dequantized(x), dequantized(gate)), 0.015, -128);
    }
    x = quantized(kn_relu(quantized_conv(x, pointwise, NULL)), 0.019 + 0.001 * number, -128);
    return kind == RESIDUAL_BLOCKS ? quantized(kn_add(dequantized(x), dequantized(input)), 0.031, -128) : x;
}

static inline kn_graph *spotter_with(int64_t channels, int blocks, spotter_blocks kind) {
    kn_graph *g = kn_graph_new();
    kn_conv_options first = KN_CONV_DEFAULTS;
    first.stride = KN_SHAPE(2);
    first.padding = KN_SHAPE(5, 1);

    activation x = spotter_features(g);
    x = quantized(kn_relu(quantized_conv(x, KN_SHAPE(channels, 1, 10, 4), &first)), 0.021, -128);
    for (int block = 0; block < blocks; block++) x = spotter_block(x, block, kind);
    x = quantized(kn_mean_over(dequantized(x), KN_AXES(2, 3), true), 0.017, -128);
    x = quantized(quantized_conv(x, KN_SHAPE(SPOTTER_WORDS, channels, 1, 1), NULL), 0.07, 3);
    kn_output("logits", kn_reshape(x.levels, KN_SHAPE(1, SPOTTER_WORDS)));
    return g;
}

static inline kn_graph *keyword_spotter(void) { return spotter_with(SPOTTER_CHANNELS, SPOTTER_BLOCKS, PLAIN_BLOCKS); }

/* For a graph whose inputs are levels: they cover the whole range. */
static inline tensors random_bytes_for(const kn_graph *g) {
    uint64_t seed = 1;
    tensors inputs = random_inputs(g, seed);
    for (const kn_tensor *t = inputs.at; t < inputs.at + inputs.count; t++)
        for (size_t i = 0; i < tensor_bytes(t); i++) ((uint8_t *)t->data)[i] = (uint8_t)(next_random(&seed) >> 32);
    return inputs;
}
