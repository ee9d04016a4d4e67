/* Activations, norms, attention, convolution, losses, random numbers and changes to variables. */
#include "tests/ops/table.h"

static kn_value training(kn_value x) {
    kn_set_training(x->graph, true);
    return x;
}

static kn_value batch_norm(op_case *c, bool trains) {
    kn_dtype floating = dtype_is_float(c->dtype) ? c->dtype : KN_F32;
    kn_value x = SHAPED(3, 5, 7), weight = SHAPED(5), bias = SHAPED(5);
    kn_set_training(c->graph, trains);
    if (trains)
        return kn_batch_norm_with(kn_tanh(kn_batch_norm(x, "norm", 0.1, 0.25)), weight, bias, NULL, NULL, 0.1, 0);
    kn_value mean = operand(c, floating, KN_SHAPE(5), MODERATE, 0);
    return kn_batch_norm_with(x, weight, bias, mean, operand(c, floating, KN_SHAPE(5), ABOVE_ZERO, 0), 0.1, 0.25);
}

static kn_value attention(op_case *c, kn_shape queries, kn_shape keys, kn_dtype mask, int positions) {
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    kn_shape scores = KN_SHAPE(queries.dims[queries.rank - 2], keys.dims[keys.rank - 2]), values = keys;
    values.dims[keys.rank - 1] = 3;
    options.causal = positions > 0;
    if (positions > 1) options.position = INDICES(KN_SCALAR, positions);
    if (!positions) options.mask = operand(c, mask, scores, MODERATE, 0);
    return kn_attention(WITH_SHAPE(queries), WITH_SHAPE(keys), WITH_SHAPE(values), &options);
}

#define POOL(...) (&(kn_pool_options){.size = sizeof(kn_pool_options), __VA_ARGS__})
#define CONV(...) (&(kn_conv_options){.size = sizeof(kn_conv_options), __VA_ARGS__})
#define ROW_SHAPED SHAPED(LAST_DIM)
#define LABELS kn_squeeze(INDICES(resized(c, c->shape.rank - 1, 1), LAST_DIM), -1)
#define VARIABLE kn_state("v", kn_full(c->graph, c->dtype, c->shape, 3))

/* The new value of a parameter that is pulled towards an input. */
static kn_value trained(op_case *c, kn_value (*optimizer)(kn_value, kn_value, const kn_optimizer_options *)) {
    kn_value w = kn_parameter("w", kn_ones(c->graph, c->dtype, c->shape)), gradient = kn_sub(w, A);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.parameter_count = 1;
    options.parameters = &w;
    options.gradients = &gradient;
    options.clip_norm = 5;
    options.eps = 0.1;
    options.momentum = optimizer == kn_sgd ? 0.9 : 0;
    optimizer(NULL, kn_scalar(c->graph, 0.5), &options);
    return ir_failed(c->graph) ? w : ir_find_variable(c->graph, w->name)->update;
}

// clang-format off
#define ROWS(X) \
    X(leaky_relu, T_REAL, 0, kn_leaky_relu(A, 0.1)) \
    X(elu, T_REAL, 0, kn_elu(A, 1.5)) \
    X(gelu, T_REAL, 0, kn_gelu(A)) \
    X(gelu_tanh, T_REAL, 0, kn_gelu_tanh(A)) \
    X(silu, T_ANY, 0, kn_silu(A)) \
    X(sigmoid, T_ANY, 0, kn_sigmoid(A)) \
    X(softplus, T_ANY, 0, kn_softplus(A)) \
    X(elu_of_extremes, T_REAL, 0, kn_elu(EXTREMES, 1)) \
    X(everett, T_ANY, VECTOR, kn_everett(A)) \
    X(everett_relu, T_ANY, VECTOR, kn_everett_relu(A)) \
    X(softmax, T_ANY, VECTOR, kn_softmax(FRACTION, -1)) \
    X(log_softmax, T_ANY, VECTOR, kn_log_softmax(FRACTION, 0)) \
    X(linear, T_ANY, VECTOR, kn_linear_with(A, SHAPED(7, LAST_DIM), SHAPED(7))) \
    X(layer_norm, T_REAL, VECTOR, kn_layer_norm_with(A, ROW_SHAPED, ROW_SHAPED, 0.1)) \
    X(uncentred_layer_norm, T_REAL, VECTOR, kn_uncentred_layer_norm_with(A, A, NULL, 0.1)) \
    X(rms_norm, T_REAL, VECTOR, kn_rms_norm_with(A, ROW_SHAPED, 0.1)) \
    X(group_norm, T_REAL, MATRIX, kn_group_norm_with(WITH_SHAPE(resized(c, 1, 6)), 2, SHAPED(6), SHAPED(6), 0.1)) \
    X(batch_norm, T_REAL, OWN_SHAPES, batch_norm(c, false)) \
    X(training_batch_norm, T_REAL, OWN_SHAPES, batch_norm(c, true)) \
    X(causal_mask, T_REAL, MATRIX, kn_exp(kn_causal_mask(A, INDICES(KN_SCALAR, 3)))) \
    X(rope, T_REAL, OWN_SHAPES, kn_rope(SHAPED(2, 3, 5, 18), SHAPED(9, 9), SHAPED(9, 9), INDICES(KN_SCALAR, 5))) \
    X(rope_interleaved, T_REAL, OWN_SHAPES, kn_rope_interleaved(SHAPED(2, 1, 3, 6), SHAPED(2, 7, 3), SHAPED(2, 7, 3), INDICES(KN_SHAPE(2), 5))) \
    X(attention_with_bool_mask, T_REAL, OWN_SHAPES, attention(c, KN_SHAPE(9, 5), KN_SHAPE(2, 5), KN_BOOL, 0)) \
    X(attention_with_added_mask, T_REAL, OWN_SHAPES, attention(c, KN_SHAPE(2, 3, 4), KN_SHAPE(1, 17, 4), dtype_is_float(c->dtype) ? c->dtype : KN_F32, 0)) \
    X(causal_attention, T_REAL, OWN_SHAPES, attention(c, KN_SHAPE(2, 4, 7, 5), KN_SHAPE(2, 2, 7, 5), KN_BOOL, 1)) \
    X(cached_attention, T_REAL, OWN_SHAPES, attention(c, KN_SHAPE(2, 3, 4), KN_SHAPE(2, 19, 4), KN_BOOL, 17)) \
    X(attention_without_keys, T_REAL, OWN_SHAPES, attention(c, KN_SHAPE(2, 3, 4), KN_SHAPE(2, 0, 4), KN_BOOL, 2)) \
    X(conv1d, T_ANY, OWN_SHAPES, kn_conv_with(SHAPED(2, 3, 19), SHAPED(5, 3, 4), SHAPED(5), CONV(.stride = KN_SHAPE(3), .padding = KN_SHAPE(2), .groups = 1))) \
    X(conv2d, T_ANY, OWN_SHAPES, kn_conv_with(SHAPED(1, 4, 5, 6), SHAPED(6, 2, 2, 3), NULL, CONV(.stride = KN_SHAPE(2, 1), .dilation = KN_SHAPE(2), .groups = 2))) \
    X(conv3d, T_ANY, OWN_SHAPES, kn_conv_with(SHAPED(1, 2, 3, 2, 4), SHAPED(2, 1, 2, 1, 3), NULL, CONV(.padding = KN_SHAPE(0, 0, 1), .groups = 2))) \
    X(conv_of_no_samples, T_ANY, OWN_SHAPES, kn_conv_transpose_with(kn_conv_with(SHAPED(0, 2, 5), SHAPED(3, 2, 2), NULL, NULL), SHAPED(3, 1, 2), NULL, NULL)) \
    X(conv_transpose1d, T_ANY, OWN_SHAPES, kn_conv_transpose_with(SHAPED(2, 3, 7), SHAPED(3, 5, 4), SHAPED(5), CONV(.stride = KN_SHAPE(3), .padding = KN_SHAPE(1), .output_padding = KN_SHAPE(2), .groups = 1))) \
    X(conv_transpose2d, T_ANY, OWN_SHAPES, kn_conv_transpose_with(SHAPED(1, 4, 3, 2), SHAPED(4, 3, 2, 3), NULL, CONV(.stride = KN_SHAPE(2, 1), .dilation = KN_SHAPE(1, 2), .output_padding = KN_SHAPE(1), .groups = 2))) \
    X(conv_transpose3d, T_ANY, OWN_SHAPES, kn_conv_transpose_with(SHAPED(1, 2, 2, 1, 3), SHAPED(2, 1, 1, 2, 2), NULL, CONV(.stride = KN_SHAPE(2), .groups = 1))) \
    X(max_pool, T_REAL, OWN_SHAPES, kn_max_pool(SHAPED(2, 3, 5, 7), KN_SHAPE(2, 3), POOL(.stride = KN_SHAPE(2), .padding = KN_SHAPE(1)))) \
    X(avg_pool, T_ANY, OWN_SHAPES, kn_avg_pool(SHAPED(1, 2, 3, 4, 5), KN_SHAPE(2), POOL(.padding = KN_SHAPE(1, 0, 1), .exclude_padding = true))) \
    X(quadratic, T_ANY, VECTOR, kn_quadratic(A, B)) \
    X(mse, T_ANY, VECTOR, kn_mse(A, B)) \
    X(binary_cross_entropy, T_ANY, VECTOR, kn_binary_cross_entropy(FRACTION, FRACTION, 0.01)) \
    X(sigmoid_cross_entropy, T_REAL, VECTOR, kn_sigmoid_cross_entropy(A, FRACTION)) \
    X(cross_entropy_with_labels, T_ANY, VECTOR, kn_softmax_cross_entropy(FRACTION, LABELS)) \
    X(mean_cross_entropy, T_ANY, VECTOR | NONEMPTY, kn_mean_cross_entropy(FRACTION, LABELS, -100)) \
    X(cross_entropy_with_probabilities, T_ANY, VECTOR, kn_softmax_cross_entropy(FRACTION, kn_affine(FRACTION, 0.5, 0))) \
    X(cosine_similarity, T_ANY, VECTOR, kn_cosine_similarity(POSITIVE, POSITIVE)) \
    X(entropy, T_ANY, VECTOR, kn_entropy(FRACTION)) \
    X(orthogonality, T_ANY, MATRIX, kn_orthogonality(POSITIVE)) \
    X(uniform, T_ANY, 0, kn_uniform(c->graph, c->dtype, c->shape, 0, 2)) \
    X(normal, T_INEXACT, 0, kn_normal(c->graph, c->dtype, c->shape, 1, 2)) \
    X(bernoulli, T_REAL, NOT_SMOOTH, kn_bernoulli(FRACTION, c->dtype, c->shape)) \
    X(dropout, T_ANY, 0, kn_dropout_shared(training(A), 0.25, smaller_shape(c))) \
    X(add_assign, T_ANY, 0, kn_add_assign(VARIABLE, B)) \
    X(sub_assign, T_ANY, 0, kn_sub_assign(VARIABLE, B)) \
    X(mul_assign, T_ANY, 0, kn_mul_assign(VARIABLE, B)) \
    X(div_assign, T_ANY, 0, kn_div_assign(VARIABLE, POSITIVE)) \
    X(rem_assign, T_REAL, 0, kn_rem_assign(VARIABLE, POSITIVE)) \
    X(max_assign, T_REAL, 0, kn_max_assign(VARIABLE, POSITIVE)) \
    X(min_assign, T_REAL, 0, kn_min_assign(VARIABLE, POSITIVE)) \
    X(sgd, T_INEXACT, NONEMPTY, trained(c, kn_sgd)) \
    X(adamw, T_INEXACT, NONEMPTY, trained(c, kn_adamw))
// clang-format on

OP_TABLE(ROWS)
