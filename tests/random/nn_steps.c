/* Steps for the network ops that core_steps.c leaves out, and for optimizers. */
#include "tests/random/generator.h"
#include <math.h>
#include <stdio.h>

static kn_value scaled(kn_value x, int64_t terms) { return kn_affine(x, 1 / sqrt((double)max64(terms, 1)), 0); }
static kn_value maybe(generator *gen, int64_t size) { return draw(gen, 3) ? draw_shaped(gen, KN_SHAPE(size)) : NULL; }
static kn_value small_integer(generator *gen, kn_shape shape) {
    return fresh_input(gen, draw(gen, 2) ? KN_I32 : KN_I64, shape);
}

static kn_value activation(generator *gen, kn_value x) {
    kn_value off_zero = kn_affine(x, 1, 0.04321);
    switch (draw(gen, x->rank ? 7 : 5)) {
    case 0: return kn_leaky_relu(off_zero, 0.2);
    case 1: return kn_elu(off_zero, 0.7);
    case 2: return kn_gelu_tanh(x);
    case 3: return kn_silu(x);
    case 4: return kn_softplus(x);
    case 5: return kn_everett(off_zero);
    default: return kn_everett_relu(off_zero);
    }
}

static kn_value complex_activation(generator *gen, kn_value x) {
    kn_value z = kn_complex(x, kn_tanh(draw_partner(gen, kn_shape_of(x)))); /* away from the poles at i pi */
    switch (draw(gen, x->rank ? 3 : 2)) {
    case 0: z = kn_sigmoid(z); break;
    case 1: z = kn_softplus(z); break;
    default: z = kn_softmax(z, draw(gen, x->rank));
    }
    return kn_add(kn_real(z), kn_imag(z));
}

static kn_value randomness(generator *gen, kn_value x) {
    kn_shape shape = kn_shape_of(x);
    for (int d = 0; d < shape.rank; d++)
        if (!draw(gen, 3)) shape.dims[d] = 1;
    kn_set_training(gen->graph, true);
    switch (draw(gen, 5)) {
    case 0: return kn_dropout(x, 0.25);
    case 1: return kn_dropout_shared(x, 0.25, shape);
    case 2: return kn_add(x, kn_normal(gen->graph, gen->real, shape, 0, 0.5));
    case 3: return kn_sub(x, kn_cast(kn_uniform(gen->graph, KN_I16, shape, -1, 2), gen->real));
    default: return kn_mul(x, kn_bernoulli(kn_scalar(gen->graph, 0.8), gen->real, shape));
    }
}

static kn_value batch_norm(generator *gen, kn_value x) {
    char name[32];
    snprintf(name, sizeof name, "norm%d", gen->graph->variables.count);
    kn_set_training(gen->graph, x->size > x->shape[1] && draw(gen, 3));
    if (!gen->depth && gen->graph->variables.count < 20) return kn_batch_norm(x, name, 0.1, 0.25);
    kn_value mean = draw_shaped(gen, KN_SHAPE(x->shape[1]));
    return kn_batch_norm_with(x, maybe(gen, x->shape[1]), NULL, mean, kn_square(mean), 0.1, 0);
}

static kn_value norm(generator *gen, kn_value x) {
    if (!x->rank || !x->size) return NULL;
    int kind = draw(gen, x->rank > 1 ? 4 : 2);
    int64_t size = kn_dim(x, kind < 2 ? -1 : 1), groups = 1 + draw(gen, (int)size);
    if (kind == 3) return batch_norm(gen, x);
    kn_value weight = maybe(gen, size), bias = maybe(gen, size);
    while (size % groups) groups--;
    if (kind == 2) return kn_group_norm_with(x, groups, weight, bias, 0.1);
    return kind ? kn_rms_norm_with(x, weight, 0.1) : kn_uncentred_layer_norm_with(x, weight, bias, 0.5);
}

static kn_value rope(generator *gen, kn_value x) {
    if (x->rank < 2 || x->rank > 4 || kn_dim(x, -1) % 2) return NULL;
    while (x->rank < 4) x = kn_unsqueeze(x, 0);
    int64_t positions = x->shape[2] + 2, half = x->shape[3] / 2;
    kn_value angles =
        draw_shaped(gen, draw(gen, 2) ? KN_SHAPE(positions, half) : KN_SHAPE(x->shape[0], positions, half));
    kn_value position = draw(gen, 3) ? small_integer(gen, draw(gen, 3) ? KN_SCALAR : KN_SHAPE(x->shape[0])) : NULL;
    return (draw(gen, 2) ? kn_rope : kn_rope_interleaved)(x, kn_cos(angles), kn_sin(angles), position);
}

static kn_value cached_attention(generator *gen, kn_value x) {
    if (x->rank < 2 || !x->size) return NULL;
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    kn_shape cache = kn_shape_of(x);
    int64_t keys = cache.dims[x->rank - 2] = draw_size(gen);
    options.causal = true;
    options.position = kn_integer(gen->graph, draw(gen, (int)keys + 3));
    if (draw(gen, 4)) options.position = kn_add(options.position, small_integer(gen, KN_SCALAR));
    if (!draw(gen, 3)) return kn_softmax(kn_causal_mask(x, options.position), -1);
    options.position =
        kn_sub(options.position, kn_integer(gen->graph, draw(gen, 4))); /* some queries may see nothing */
    if (!draw(gen, 4)) options.mask = fresh_input(gen, KN_BOOL, KN_SHAPE(keys));
    kn_value k = draw_shaped(gen, cache);
    return kn_attention(x, k, draw_shaped(gen, cache), &options);
}

static kn_conv_options draw_geometry(generator *gen, kn_value x, kn_shape *kernel) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    kernel->rank = options.stride.rank = options.padding.rank = options.dilation.rank = x->rank - 2;
    bool is_dense = !draw(gen, 3); /* as Winograd's form needs */
    for (int d = 0; d < kernel->rank; d++) {
        options.stride.dims[d] = is_dense ? 1 : 1 + draw(gen, 3);
        options.dilation.dims[d] = is_dense ? 1 : 1 + !draw(gen, 4);
        kernel->dims[d] = 1 + draw(gen, (int)min64(4, (x->shape[2 + d] - 1) / options.dilation.dims[d] + 1));
        options.padding.dims[d] = draw(gen, (int)kernel->dims[d] / 2 + 1);
    }
    return options;
}

static kn_value pool(generator *gen, kn_value x) {
    if (x->rank < 3 || x->rank > 5 || !x->size) return NULL;
    kn_shape kernel;
    kn_conv_options window = draw_geometry(gen, x, &kernel);
    kn_pool_options options = {sizeof options, draw(gen, 2), window.stride, window.padding, window.dilation};
    if (draw(gen, 2)) return kn_avg_pool(x, kernel, &options);
    return kn_max_pool(kn_add(x, fresh_input(gen, gen->real, kn_shape_of(x))), kernel, &options); /* no ties */
}

/* Wide enough to go one axis at a time. */
static kn_value wide_pool(generator *gen, kn_value x) {
    if (x->rank < 3 || x->rank > 4 || !x->size) return NULL;
    int64_t side = 5 + draw(gen, 3);
    kn_pool_options options = KN_POOL_DEFAULTS;
    options.stride = KN_SHAPE(1);
    options.padding = KN_SHAPE(side / 2);
    if (draw(gen, 2)) return kn_avg_pool(x, KN_SHAPE(side), &options);
    return kn_max_pool(kn_add(x, fresh_input(gen, gen->real, kn_shape_of(x))), KN_SHAPE(side), &options);
}

static kn_value transposed_convolution(generator *gen, kn_value x) {
    if (x->rank < 3 || x->rank > 5 || !x->size || x->size > 1000) return NULL;
    kn_shape kernel, weight = {x->rank, {x->shape[1], 1 + draw(gen, 5)}};
    kn_conv_options options = draw_geometry(gen, x, &kernel);
    options.groups = draw(gen, 3) || x->shape[1] % 2 ? 1 : 2;
    options.output_padding.rank = kernel.rank;
    for (int d = 0; d < kernel.rank; d++) {
        weight.dims[2 + d] = kernel.dims[d];
        options.output_padding.dims[d] = draw(gen, (int)max64(options.stride.dims[d], options.dilation.dims[d]));
    }
    kn_value bias = maybe(gen, weight.dims[1] * options.groups);
    return scaled(kn_conv_transpose_with(x, draw_shaped(gen, weight), bias, &options),
                  kn_shape_size(weight) / weight.dims[1]);
}

static kn_value loss(generator *gen, kn_value x) {
    if (!x->rank || !x->size) return NULL;
    kn_value y = draw_partner(gen, kn_shape_of(x)), p = kn_affine(kn_tanh(x), 0.4, 0.5);
    int64_t terms = kn_dim(x, -1) * kn_dim(x, -1);
    switch (draw(gen, x->rank > 1 ? 8 : 7)) {
    case 0: return scaled(kn_quadratic(x, y), terms);
    case 1: return kn_mse(x, y);
    case 2: return scaled(kn_binary_cross_entropy(p, kn_sigmoid(y), 0.01), terms);
    case 3: return scaled(kn_sigmoid_cross_entropy(x, kn_sigmoid(y)), terms);
    case 4: return scaled(kn_softmax_cross_entropy(x, p), terms);
    case 5: return scaled(kn_entropy(p), terms);
    case 6: return kn_cosine_similarity(p, kn_affine(kn_square(y), 1, 0.5));
    default: return kn_orthogonality(p);
    }
}

/* Trains a new parameter that x meets. A large eps keeps Adam from magnifying the rounding of a tiny gradient. */
static kn_value training(generator *gen, kn_value x) {
    if (gen->depth || !x->size || gen->graph->variables.count > 20) return NULL;
    char name[32];
    snprintf(name, sizeof name, "trained%d", gen->graph->variables.count);
    kn_value y = x->rank && draw(gen, 2)
                     ? kn_linear(x, name, 1 + draw(gen, 20))
                     : kn_mul(x, kn_parameter(name, kn_uniform(gen->graph, gen->real, kn_shape_of(x), -1, 1)));
    char pattern[80];
    snprintf(pattern, sizeof pattern, y->op == IR_MUL ? "%s" : "%s.*", name);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    int method = draw(gen, 4);
    options.decay = 0.1 * draw(gen, 2);
    options.name = name;
    options.pattern = pattern;
    options.clip_norm = 0.0137 * draw(gen, 2);
    options.accumulate = 1 + !draw(gen, 3);
    options.momentum = method == 0 ? 0.9 : 0;
    options.nesterov = method == 0 && draw(gen, 2);
    options.eps = 0.1;
    (method < 2 ? kn_sgd : method == 2 ? kn_adam : kn_adamw)(kn_mean(kn_sin(y)), kn_scalar(gen->graph, 0.2), &options);
    return y;
}

const step_kind nn_steps[] = {
    {"activation", 4, activation},
    {"complex activation", 1, complex_activation},
    {"randomness", 2, randomness},
    {"norm", 3, norm},
    {"rope", 2, rope},
    {"cached attention", 2, cached_attention},
    {"pool", 3, pool},
    {"wide pool", 1, wide_pool},
    {"transposed convolution", 3, transposed_convolution},
    {"loss", 2, loss},
    {"training", 2, training},
    {0},
};
