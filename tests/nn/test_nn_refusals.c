/* Each way to misuse a network op or an optimizer gives an error that names the op, the cause and the caller's line. */
#include "tests/support/expect.h"
#include <stdlib.h>

static kn_graph *g;
static kn_conv_options conv;
static kn_pool_options pool;
static kn_attention_options attention;
static kn_optimizer_options optimizer;
static kn_parameter_group group;
static kn_value w, loss, rate;

static void start(void) {
    g = kn_graph_new();
    conv = (kn_conv_options)KN_CONV_DEFAULTS;
    pool = (kn_pool_options)KN_POOL_DEFAULTS;
    attention = (kn_attention_options)KN_ATTENTION_DEFAULTS;
    optimizer = (kn_optimizer_options)KN_OPTIMIZER_DEFAULTS;
    group = (kn_parameter_group)KN_GROUP_DEFAULTS;
    w = kn_parameter("w", kn_ones(g, KN_F32, KN_SHAPE(3)));
    loss = kn_sum(w);
    rate = kn_scalar(g, 0.1);
}

static void finish(const char *message) {
    kn_error error;
    if (!kn_graph_ok(g, &error) && !strstr(error.message, "test_nn_refusals.c:"))
        fail_msg("no place: %s", error.message);
    expect_refusal(g, message);
}

#define REFUSED(message, ...) (start(), (void)(__VA_ARGS__), finish(message))
#define X(...) any_input(g, KN_F32, KN_SHAPE(__VA_ARGS__))
#define OF(dtype, ...) any_input(g, dtype, KN_SHAPE(__VA_ARGS__))
#define SCALAR any_input(g, KN_F32, KN_SCALAR)

static void random_numbers(void **state) {
    (void)state;
    REFUSED("uniform: the range must be finite with lo <= hi, not lo = 2 and hi = 1",
            kn_uniform(g, KN_F32, KN_SHAPE(2), 2, 1));
    REFUSED("uniform: the range from 0 to 100000 is too wide for f16", kn_uniform(g, KN_F16, KN_SHAPE(2), 0, 1e5));
    REFUSED("is too wide for f32", kn_uniform(g, KN_F32, KN_SHAPE(2), -3e38, 3e38));
    REFUSED("uniform: no bf16 lies in the range", kn_uniform(g, KN_BF16, KN_SHAPE(2), 1.001, 1.002));
    REFUSED("is not of whole numbers, up to 2^53, that u8 holds", kn_uniform(g, KN_U8, KN_SHAPE(2), 0, 257));
    REFUSED("is not of whole numbers", kn_uniform(g, KN_I32, KN_SHAPE(2), 0.5, 3));
    REFUSED("uniform: 99 is not an element type", kn_uniform(g, (kn_dtype)99, KN_SHAPE(2), 0, 1));
    REFUSED("normal: the type must be floating or complex, not i32", kn_normal(g, KN_I32, KN_SHAPE(2), 0, 1));
    REFUSED("normal: the deviation must not be negative", kn_normal(g, KN_F32, KN_SHAPE(2), 0, -1));
    REFUSED("bernoulli: the probability must be in [0, 1], not 1.5",
            kn_bernoulli(kn_scalar(g, 1.5), KN_BOOL, KN_SHAPE(2)));
    REFUSED("bernoulli: shapes do not broadcast", kn_bernoulli(X(3), KN_BOOL, KN_SHAPE(2)));
    REFUSED("dropout: the probability must be in [0, 1], not nan", kn_dropout(X(3), NAN));
    REFUSED("dropout: the mask bool[2,3] does not broadcast to f32[3]", kn_dropout_shared(X(3), 0.5, KN_SHAPE(2, 3)));
}

static void activations_and_linear(void **state) {
    (void)state;
    REFUSED("gelu: it takes real values, not the complex c64[2]", kn_gelu(OF(KN_C64, 2)));
    REFUSED("leaky_relu: it takes real values", kn_leaky_relu(OF(KN_C64, 2), 0.1));
    REFUSED("everett: f32[] has no last axis to double", kn_everett(SCALAR));
    REFUSED("softmax: axis 2 is out of range for f32[2,3]", kn_softmax(X(2, 3), 2));
    REFUSED("linear: the weight must be [out, in] for an input of [..., in]: f32[2,3] and weight f32[3,4]",
            kn_linear_with(X(2, 3), X(3, 4), NULL));
    REFUSED("linear: the bias f32[3] does not fit the weight f32[4,3]", kn_linear_with(X(2, 3), X(4, 3), X(3)));
    REFUSED("linear: a name is needed", kn_linear(X(2), NULL, 2));
    kn_graph *other = kn_graph_new();
    REFUSED("linear: the operands belong to different graphs",
            kn_linear_with(X(3), X(4, 3), kn_ones(other, KN_F32, KN_SHAPE(4))));
    kn_graph_free(other);
}

static void norms(void **state) {
    (void)state;
    REFUSED("layer_norm: eps must be positive, not 0", kn_layer_norm(X(3), "n", 0));
    REFUSED("rms_norm: eps must be positive, not -1", kn_rms_norm(X(3), "n", -1));
    REFUSED("group_norm: eps must be positive, not nan", kn_group_norm(X(2, 2), "n", 1, NAN));
    REFUSED("batch_norm: eps must be positive, not 0", kn_batch_norm(X(2, 2), "n", 0, 0.1));
    REFUSED("layer_norm: the weight f32[2] does not match the last axes of f32[2,3]",
            kn_layer_norm_with(X(2, 3), X(2), NULL, 1));
    REFUSED("uncentred_layer_norm: the bias f32[2,3] does not match",
            kn_uncentred_layer_norm_with(X(2, 3), X(3), X(2, 3), 1));
    REFUSED("rms_norm: the weight f32[1,3] does not match the last axes of f32[3]", kn_rms_norm_with(X(3), X(1, 3), 1));
    REFUSED("rms_norm: f32[] has no axis to normalise", kn_rms_norm_with(SCALAR, NULL, 1));
    REFUSED("layer_norm: it takes real values", kn_layer_norm(OF(KN_C64, 3), "n", 1));
    REFUSED("group_norm: the channels of f32[2,6] are not divisible by 4 groups", kn_group_norm(X(2, 6), "n", 4, 1));
    REFUSED("not divisible by 0 groups", kn_group_norm(X(2, 6), "n", 0, 1));
    REFUSED("group_norm: the weight f32[2] does not match the channels of f32[2,6]",
            kn_group_norm_with(X(2, 6), 2, X(2), NULL, 1));
    REFUSED("batch_norm: the input f32[3] is not [batch, channels, ...]", kn_batch_norm(X(3), "n", 1, 0.1));
    REFUSED("the variance f32[2] does not match the channels",
            kn_batch_norm_with(X(2, 3), NULL, NULL, X(3), X(2), 1, 0.1));
    REFUSED("it needs both the mean and the variance", kn_batch_norm_with(X(2, 3), NULL, NULL, X(3), NULL, 1, 0.1));
    REFUSED("must be floating", kn_batch_norm_with(X(2, 3), NULL, NULL, X(3), OF(KN_I32, 3), 1, 0.1));
    REFUSED("batch_norm: the momentum must be in [0, 1], not 2", kn_batch_norm(X(2, 3), "n", 1, 2));
    REFUSED("statistics need more than one value in each channel of f32[1,3]", kn_set_training(g, true),
            kn_batch_norm(X(1, 3), "n", 1, 0.1));
}

static void rope_and_attention(void **state) {
    (void)state;
    REFUSED("rope: the last axis of f32[1,1,2,5] is odd", kn_rope(X(1, 1, 2, 5), X(4, 2), X(4, 2), NULL));
    REFUSED("rope: the input f32[2,4] is not [batch, heads, time, d]", kn_rope(X(2, 4), X(4, 2), X(4, 2), NULL));
    REFUSED("rope_interleaved: the tables f32[4,2] and f32[5,2] are not both",
            kn_rope_interleaved(X(1, 1, 2, 4), X(4, 2), X(5, 2), NULL));
    REFUSED("the tables f32[4,4] and f32[4,4] are not both", kn_rope(X(1, 1, 2, 4), X(4, 4), X(4, 4), NULL));
    REFUSED("the tables f32[3,4,2] and f32[3,4,2] are not both", kn_rope(X(2, 1, 2, 4), X(3, 4, 2), X(3, 4, 2), NULL));
    REFUSED("have fewer positions than the times", kn_rope(X(1, 1, 5, 4), X(4, 2), X(4, 2), NULL));
    REFUSED("the position f32[] is not an integer scalar or [batch]", kn_rope(X(1, 1, 2, 4), X(4, 2), X(4, 2), SCALAR));
    REFUSED("causal_mask: f32[3] is not [..., queries, keys]", kn_causal_mask(X(3), NULL));
    REFUSED("causal_mask: the position must be an integer scalar, not i32[2]", kn_causal_mask(X(3, 3), OF(KN_I32, 2)));
    REFUSED("attention: q f32[2,4], k f32[3,5] and v f32[3,5] are not", kn_attention(X(2, 4), X(3, 5), X(3, 5), NULL));
    REFUSED("with groups dividing heads", kn_attention(X(3, 2, 4), X(2, 2, 4), X(2, 2, 4), NULL));
    REFUSED("attention: the mask f32[3,2] does not broadcast to the scores f32[2,3]", attention.mask = X(3, 2),
            kn_attention(X(2, 4), X(3, 4), X(3, 4), &attention));
    REFUSED("the mask i32[3] is neither bool nor floating", attention.mask = OF(KN_I32, 3),
            kn_attention(X(2, 4), X(3, 4), X(3, 4), &attention));
    REFUSED("a position needs the option causal", attention.position = kn_integer(g, 1),
            kn_attention(X(2, 4), X(3, 4), X(3, 4), &attention));
    REFUSED("must start from their KN_..._DEFAULTS", attention.size = 0,
            kn_attention(X(2, 4), X(3, 4), X(3, 4), &attention));
}

static void convolution_and_pooling(void **state) {
    (void)state;
    kn_shape two = KN_SHAPE(2), three = KN_SHAPE(3);
    REFUSED("conv: the channels of f32[1,3,5] are not divisible by 2 groups", conv.groups = 2,
            kn_conv(X(1, 3, 5), "c", 4, two, &conv));
    REFUSED("conv: 3 channels are not divisible by 2 groups", conv.groups = 2, kn_conv(X(1, 4, 5), "c", 3, two, &conv));
    REFUSED("conv: a kernel of 3 with dilation 1 is larger than axis 2 of its padded input f32[1,1,2]",
            kn_conv(X(1, 1, 2), "c", 1, three, NULL));
    REFUSED("max_pool: a kernel of 3 with dilation 2 is larger", pool.dilation = two,
            kn_max_pool(X(1, 1, 4), three, &pool));
    REFUSED("conv: the input f32[4,4] is not [batch, channels, 1 to 3 axes]", kn_conv(X(4, 4), "c", 1, two, NULL));
    REFUSED("conv: the weight f32[1,1,2,2] and the input f32[1,1,4] differ in rank",
            kn_conv_with(X(1, 1, 4), X(1, 1, 2, 2), NULL, NULL));
    REFUSED("the weight f32[1,3,2] is not [out, in / groups, kernel...]",
            kn_conv_with(X(1, 2, 4), X(1, 3, 2), NULL, NULL));
    REFUSED("the bias f32[2] does not fit the weight f32[1,2,2]", kn_conv_with(X(1, 2, 4), X(1, 2, 2), X(2), NULL));
    REFUSED("the stride has 2 numbers, but f32[1,1,4] has 1 spatial axes", conv.stride = KN_SHAPE(1, 1),
            kn_conv(X(1, 1, 4), "c", 1, two, &conv));
    REFUSED("a stride of 0 is out of range", conv.stride = KN_SHAPE(0), kn_conv(X(1, 1, 4), "c", 1, two, &conv));
    REFUSED("a padding of -1 is out of range", conv.padding = KN_SHAPE(-1), kn_conv(X(1, 1, 4), "c", 1, two, &conv));
    REFUSED("only a transposed convolution has an output padding", conv.output_padding = two,
            kn_conv(X(1, 1, 4), "c", 1, two, &conv));
    REFUSED("conv_transpose: an output padding of 2 is not less than the stride",
            conv.output_padding = conv.stride = two, kn_conv_transpose(X(1, 1, 4), "c", 1, two, &conv));
    REFUSED("with a padding of 3, nothing is left of axis 2 of f32[1,1,4]", conv.padding = three,
            kn_conv_transpose(X(1, 1, 4), "c", 1, two, &conv));
    REFUSED("the weight f32[1,2,2] is not [in, out / groups, kernel...]",
            kn_conv_transpose_with(X(1, 2, 4), X(1, 2, 2), NULL, NULL));
    REFUSED("the bias f32[2] does not fit the weight f32[2,3,2]",
            kn_conv_transpose_with(X(1, 2, 4), X(2, 3, 2), X(2), NULL));
    REFUSED("avg_pool: a padding of 2 fills a whole window of 2", pool.padding = two,
            kn_avg_pool(X(1, 1, 4), two, &pool));
    REFUSED("max_pool: complex values have no order", kn_max_pool(OF(KN_C64, 1, 1, 4), two, NULL));
    REFUSED("must start from their KN_..._DEFAULTS", conv.size = 0, kn_conv_transpose(X(1, 1, 4), "c", 1, two, &conv));
}

static void losses(void **state) {
    (void)state;
    REFUSED("mse: shapes do not broadcast: f32[2] and f32[3]", kn_mse(X(2), X(3)));
    REFUSED("entropy: f32[] has no rows", kn_entropy(SCALAR));
    REFUSED("binary_cross_entropy: eps must not be negative, but is -1", kn_binary_cross_entropy(X(2), X(2), -1));
    REFUSED("sigmoid_cross_entropy: it takes real values", kn_sigmoid_cross_entropy(X(2), OF(KN_C64, 2)));
    REFUSED("softmax_cross_entropy: labels i32[3] do not fit logits f32[2,3]",
            kn_softmax_cross_entropy(X(2, 3), OF(KN_I32, 3)));
    REFUSED("orthogonality: f32[3] is not [..., rows, columns]", kn_orthogonality(X(3)));
}

static void assignments_and_optimizers(void **state) {
    (void)state;
    kn_optimizer_options *o = &optimizer;
    REFUSED("add_assign: f32[3] is not a parameter or a state", kn_add_assign(X(3), w));
    REFUSED("max_assign: \"w\" is assigned twice", kn_mul_assign(w, w), kn_max_assign(w, w));
    REFUSED("sub_assign: shapes do not broadcast", kn_sub_assign(w, X(2, 3)));
    REFUSED("adam: \"w\" is assigned twice", kn_sgd(loss, rate, NULL), kn_adam(loss, rate, NULL));
    REFUSED("sgd: the loss must be a real scalar, not f32[3]", kn_sgd(w, rate, NULL));
    REFUSED("sgd: there is neither a loss nor a list of gradients", kn_sgd(NULL, rate, NULL));
    REFUSED("adamw: the loss depends on no parameter", kn_adamw(SCALAR, rate, NULL));
    REFUSED("the rate must be a real scalar, not f32[3]", kn_sgd(loss, w, NULL));
    REFUSED("adam: the pattern \"v*\" matches no parameter", o->pattern = "w,v*", kn_adam(loss, rate, o));
    REFUSED("the pattern \"!w\" matches no parameter", o->pattern = "!w", kn_adam(loss, rate, o));
    REFUSED("the momentum must not be negative", o->momentum = -1, kn_sgd(loss, rate, o));
    REFUSED("Nesterov's method needs a momentum", o->nesterov = true, kn_sgd(loss, rate, o));
    REFUSED("momentum and nesterov are options of SGD", o->momentum = 0.9, kn_adam(loss, rate, o));
    REFUSED("the betas must be in [0, 1), not 0.9 and 1", o->beta2 = 1, kn_adam(loss, rate, o));
    REFUSED("adamw: eps must be positive, not 0", o->eps = 0, kn_adamw(loss, rate, o));
    REFUSED("the decay must not be negative", o->decay = -1, kn_sgd(loss, rate, o));
    REFUSED("clip_norm must not be negative", o->clip_norm = -1, kn_sgd(loss, rate, o));
    REFUSED("accumulate must be at least 1, not 0", o->accumulate = 0, kn_sgd(loss, rate, o));
    REFUSED("must start from their KN_..._DEFAULTS", o->size = 0, kn_sgd(loss, rate, o));
    REFUSED("clip_by_global_norm: the limit must be positive, not 0", kn_clip_by_global_norm(1, &w, 0));
    REFUSED("the gradient i32[2] is not floating or complex",
            kn_clip_by_global_norm(1, (kn_value[]){OF(KN_I32, 2)}, 1));
}

static void train_list(int count, const kn_value *parameters, const kn_value *gradients) {
    optimizer.parameter_count = count;
    optimizer.parameters = parameters;
    optimizer.gradients = gradients;
    kn_sgd(loss, rate, &optimizer);
}

static void train_group(const kn_parameter_group *groups) {
    optimizer.group_count = 1;
    optimizer.groups = groups;
    kn_sgd(loss, rate, &optimizer);
}

static void lists_and_groups(void **state) {
    (void)state;
    REFUSED("a list of 2 parameters is missing", train_list(2, NULL, NULL));
    REFUSED("value 1 of the list is not a parameter of this graph", train_list(2, (kn_value[]){w, loss}, NULL));
    REFUSED("\"u\" is an untrained parameter", train_list(1, (kn_value[]){kn_untrained_parameter("u", rate)}, NULL));
    REFUSED("sgd: the options have fields that this library lacks", optimizer.size += 8,
            kn_sgd(loss, rate, &optimizer));
    REFUSED("\"w\" is listed twice", train_list(2, (kn_value[]){w, w}, NULL));
    REFUSED("\"n\" is i64[], and so cannot be trained",
            train_list(1, (kn_value[]){kn_parameter("n", kn_integer(g, 1))}, NULL));
    REFUSED("gradients need a list of their parameters", train_list(0, NULL, &w));
    REFUSED("the gradient f32[] does not fit \"w\", which is f32[3]", train_list(1, &w, &loss));
    REFUSED("a list of 1 groups is missing", train_group(NULL));
    REFUSED("group 0: the options must start from", group.size = 0, train_group(&group));
    REFUSED("group 0 has neither a pattern nor a list", train_group(&group));
    REFUSED("sgd: the pattern \"*.bias\" matches no parameter", group.pattern = "*.bias", train_group(&group));
    REFUSED("the rate must be a real scalar", group.pattern = "w", group.rate = w, train_group(&group));
}

static void each_failed_allocation_is_an_error(void **state) {
    (void)state;
    use_guarded_allocator();
    for (long failing = 0; an_allocation_failed(); failing++) {
        fail_allocation_after(failing);
        start();
        kn_set_training(g, true);
        kn_value x = kn_conv_transpose(kn_input(g, "x", KN_F32, KN_SHAPE(2, 3, 4, 3)), "up", 2, KN_SHAPE(2), NULL);
        x = kn_dropout(kn_batch_norm(x, "norm", 1e-5, 0.1), 0.5);
        group.pattern = "*.bias,norm.*";
        optimizer.group_count = 1;
        optimizer.groups = &group;
        optimizer.clip_norm = 1;
        optimizer.accumulate = 2;
        kn_adamw(kn_sum(kn_orthogonality(kn_attention(x, x, x, NULL))), rate, &optimizer);
        kn_error error;
        assert_int_equal(kn_graph_ok(g, &error), !an_allocation_failed());
        if (g && an_allocation_failed()) assert_int_equal(error.status, KN_ERROR_MEMORY);
        kn_graph_free(g);
    }
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_numbers),
        cmocka_unit_test(activations_and_linear),
        cmocka_unit_test(norms),
        cmocka_unit_test(rope_and_attention),
        cmocka_unit_test(convolution_and_pooling),
        cmocka_unit_test(losses),
        cmocka_unit_test(assignments_and_optimizers),
        cmocka_unit_test(lists_and_groups),
        cmocka_unit_test(each_failed_allocation_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
