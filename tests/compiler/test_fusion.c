/* What the passes make of a graph: its kernels, its workspace and its calls. */
#include "tests/support/expect.h"

static kn_value input(kn_graph *g, kn_shape shape) { return any_input(g, KN_F32, shape); }

static bool shows(const kn_graph *g, kn_stage stage, const kn_compile_options *options, const char *part) {
    char *shown = kn_show(g, stage, options, NULL);
    assert_non_null(shown);
    bool found = strstr(shown, part) != NULL;
    kn_free(shown);
    return found;
}

/* Of all that a run needs; the graph is freed. */
static size_t workspace_of(kn_graph *g) {
    kn_program *program = kn_compile(g, NULL, NULL);
    assert_non_null(program);
    size_t bytes = kn_program_workspace_bytes(program, 2);
    kn_program_free(program);
    kn_graph_free(g);
    return bytes;
}

static void output_gradients(kn_value y, int count, const kn_value *xs) {
    kn_value gradients[3];
    kn_grads(kn_sum(kn_mul(y, input(kn_graph_of(y), kn_shape_of(y)))), count, xs, gradients);
    for (int i = 0; i < count; i++) kn_output((const char *[]){"a", "b", "c"}[i], gradients[i]);
}

static const kn_shape rows[] = {{2, {2048, 768}}, {2, {3, 10}}, {2, {37, 250}}, {3, {8, 197, 64}}};

static void one_row_times_large_weights_reads_ahead(void **state) {
    (void)state;
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.cpu = "x86-64-v3";
#ifndef __x86_64__
    skip();
#endif
    for (int large = 0; large < 2; large++) {
        kn_graph *g = kn_graph_new();
        kn_output("y", kn_linear(input(g, KN_SHAPE(1, large ? 1001 : 16)), "layer", 600));
        assert_int_equal(shows(g, KN_STAGE_LLVM, &options, "llvm.prefetch"), large);
        expect_modes_agree(g, 1e-5);
    }
}

static void softmax_is_one_kernel(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        kn_graph *g = kn_graph_new();
        kn_output("y", kn_softmax(input(g, rows[i]), -1));
        assert_int_equal(kernel_count(g, KN_FUSED), 1);
        kn_graph_free(g);
    }
}

static void bias_gelu_and_residual_are_one_kernel(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = input(g, rows[0]), bias = input(g, KN_SHAPE(768));
    kn_output("y", kn_add(kn_gelu(kn_add(x, bias)), input(g, rows[0])));
    assert_int_equal(kernel_count(g, KN_FUSED), 1);
    assert_int_equal(kernel_count(g, KN_EAGER), 3);
    assert_int_equal(workspace_of(g), 0);
}

static void layer_norm_backward_is_at_most_two_kernels(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = input(g, rows[i]), w = input(g, KN_SHAPE(kn_dim(x, -1))), b = input(g, KN_SHAPE(kn_dim(x, -1)));
        output_gradients(kn_layer_norm_with(x, w, b, 1e-5), 3, (kn_value[]){x, w, b});
        assert_in_range(kernel_count(g, KN_FUSED), 1, 2);
        kn_graph_free(g);
    }
}

static void a_large_product_calls_blas(void **state) {
    (void)state;
    kn_compile_options generated = KN_COMPILE_DEFAULTS;
    generated.matmul = KN_MATMUL_GENERATED;
    for (int size = 16; size <= 1024; size *= 64) {
        kn_graph *g = kn_graph_new();
        kn_value a = input(g, KN_SHAPE(size, size));
        kn_output("y", kn_matmul(kn_transpose(a, 0, 1), input(g, KN_SHAPE(size, size))));
        assert_int_equal(shows(g, KN_STAGE_ASSEMBLY, NULL, "cblas_sgemm"), size == 1024);
        assert_false(shows(g, KN_STAGE_ASSEMBLY, &generated, "cblas_"));
        assert_in_range(workspace_of(g), 0, size * size); /* the transpose is read in place */
    }
}

static size_t attention_workspace(int length, bool backward) {
    kn_graph *g = kn_graph_new();
    kn_value qkv[3];
    for (int i = 0; i < 3; i++) qkv[i] = input(g, KN_SHAPE(1, 4, length, 32));
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.causal = true;
    kn_value y = kn_output("y", kn_attention(qkv[0], qkv[1], qkv[2], &options));
    if (backward) output_gradients(y, 3, qkv);
    return workspace_of(g);
}

static void attention_stores_no_score_matrix(void **state) {
    (void)state;
    for (int backward = 0; backward < 2; backward++)
        for (size_t length = 1024; length <= 16384; length *= 2) /* a head's scores alone take 4 * length^2 bytes */
            assert_in_range(attention_workspace((int)length, backward), 0, length * 4096);
}

/* Unfolded, x alone would be 9 times its size. Winograd's tiles would be 2.25 times, for each of x and its gradient;
 * its partial sums of the weights' gradient are four times those of the direct form, which a dilation keeps. */
static void convolution_stores_no_unfolded_input(void **state) {
    (void)state;
    for (int dilation = 1; dilation <= 2; dilation++) {
        kn_graph *g = kn_graph_new();
        kn_value x = input(g, KN_SHAPE(16, 32, 28, 28)), weight = input(g, KN_SHAPE(32, 32, 3, 3));
        kn_conv_options options = KN_CONV_DEFAULTS;
        options.padding = KN_SHAPE(1);
        options.dilation = KN_SHAPE(dilation);
        output_gradients(kn_output("y", kn_conv_with(x, weight, NULL, &options)), 2, (kn_value[]){x, weight});
        assert_in_range(workspace_of(g), 0, (dilation == 1 ? 5 : 3) * sizeof(float) * 16 * 32 * 30 * 30);
    }
}

static void a_growing_concatenation_writes_each_part_once(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value parts[6] = {input(g, KN_SHAPE(70, 24))}, joined = parts[0];
    for (int i = 1; i < 6; i++) {
        parts[i] = kn_matmul(joined, input(g, KN_SHAPE(24 * i, 24)));
        joined = kn_concat(i + 1, parts, 1);
    }
    kn_output("y", kn_sum_over(joined, KN_AXES(1), false));

    char *plan = kn_show(g, KN_STAGE_KERNELS, NULL, NULL);
    int copies = 0;
    for (const char *at = plan; (at = strstr(at, "map [concat]")); at++) copies++;
    kn_free(plan);
    assert_in_range(copies, 1, 6);
    expect_modes_agree(g, 1e-5);
}

static void a_value_inside_padding_is_read_in_its_own_shape(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value y = kn_tanh(input(g, KN_SHAPE(2, 3, 5)));
    kn_output("pooled", kn_max_pool(kn_reshape(y, KN_SHAPE(1, 1, 10, 3)), KN_SHAPE(3),
                                    &(kn_pool_options){sizeof(kn_pool_options), .padding = KN_SHAPE(1)}));
    kn_output("sums", kn_sum_over(y, KN_AXES(1), false));
    expect_modes_agree(g, 1e-6);
}

static void a_diagonal_is_read_in_place(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value turned = kn_flatten(kn_transpose(input(g, KN_SHAPE(300, 300)), 0, 1), 0, 1);
    kn_output("y", kn_slice(turned, 0, 0, 90000, 301));
    assert_true(workspace_of(g) < 90000);
}

static void buffers_are_reused(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = input(g, KN_SHAPE(256, 256));
    for (int i = 0; i < 20; i++) x = kn_matmul(x, x);
    kn_output("y", x);
    assert_in_range(workspace_of(g), 0, 3 * sizeof(float) * 256 * 256);
}

static void graphs_are_simplified(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = input(g, KN_SHAPE(8));
    kn_sin(x); /* dead */
    kn_value folded = kn_sqrt(kn_full(g, KN_F32, KN_SHAPE(8), 9));
    assert_ptr_equal(kn_exp(x), kn_exp(x));
    kn_output("y", kn_add(kn_neg(kn_neg(kn_div(kn_exp(x), kn_scalar(g, 1)))), folded));
    for (int i = 0; i < 4; i++)
        assert_false(shows(g, KN_STAGE_SIMPLIFIED, NULL, (const char *[]){"sin", "sqrt", "neg", "div"}[i]));
    assert_true(shows(g, KN_STAGE_SIMPLIFIED, NULL, "[3]"));
    kn_graph_free(g);
}

static void algebra_keeps_special_values(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    expect_values(kn_mul(given_f32(g, NUMBERS(NAN, INFINITY, -1)), kn_scalar(g, 0)), 0, NUMBERS(NAN, NAN, -0.0));
    g = kn_graph_new();
    expect_values(kn_add(given_f32(g, NUMBERS(-0.0)), kn_scalar(g, 0)), 0, NUMBERS(0));
    kn_value x = given_f32(kn_graph_new(), NUMBERS(INFINITY));
    expect_values(kn_sub(x, x), 0, NUMBERS(NAN));
}

static void each_stage_prints(void **state) {
    (void)state;
    static const char *const parts[] = {"= exp %", "output \"y\"", "reduce [softmax]", " = for ", "define ", "ret"};
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_softmax(input(g, rows[2]), -1));
    for (kn_stage stage = KN_STAGE_GRAPH; stage <= KN_STAGE_ASSEMBLY; stage++)
        assert_true(shows(g, stage, NULL, parts[stage]));
    kn_graph_free(g);
}

static void a_refused_merge_says_why(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_softmax(kn_softmax(input(g, rows[0]), 1), 0));
    assert_true(shows(g, KN_STAGE_KERNELS, NULL, "not merged with a producer: "));
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_row_times_large_weights_reads_ahead),
        cmocka_unit_test(softmax_is_one_kernel),
        cmocka_unit_test(bias_gelu_and_residual_are_one_kernel),
        cmocka_unit_test(layer_norm_backward_is_at_most_two_kernels),
        cmocka_unit_test(a_large_product_calls_blas),
        cmocka_unit_test(attention_stores_no_score_matrix),
        cmocka_unit_test(convolution_stores_no_unfolded_input),
        cmocka_unit_test(a_growing_concatenation_writes_each_part_once),
        cmocka_unit_test(a_value_inside_padding_is_read_in_its_own_shape),
        cmocka_unit_test(a_diagonal_is_read_in_place),
        cmocka_unit_test(buffers_are_reused),
        cmocka_unit_test(graphs_are_simplified),
        cmocka_unit_test(algebra_keeps_special_values),
        cmocka_unit_test(each_stage_prints),
        cmocka_unit_test(a_refused_merge_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
