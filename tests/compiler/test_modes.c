/* Fused and eager code against the reference, and gradients against finite differences. */
#include "tests/support/expect.h"
#include <stdio.h>

static kn_value mlp_loss(kn_graph *g, kn_dtype dtype, int batch, int width) {
    kn_value x =
        kn_gelu(kn_layer_norm(kn_linear(any_input(g, dtype, KN_SHAPE(batch, width)), "a", width + 3), "n", 1e-5));
    return kn_sum(kn_softmax_cross_entropy(kn_linear(kn_relu(x), "b", 5), any_input(g, KN_I32, KN_SHAPE(batch))));
}

static void sizes_around_the_vector_width(void **state) {
    (void)state;
    static const int sizes[] = {0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65};
    for (int wide = 0; wide < 2; wide++) {
        kn_graph *g = kn_graph_new();
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
            kn_value x = any_input(g, wide ? KN_F64 : KN_F32, KN_SHAPE(3, sizes[i]));
            kn_value results[] = {kn_softmax(x, 1), kn_sum_over(x, KN_AXES(1), false),
                                  kn_sum_over(x, KN_AXES(0), false), kn_matmul(kn_transpose(x, 0, 1), x)};
            for (int k = 0; k < 4; k++) {
                char name[16];
                snprintf(name, sizeof name, "y%d.%d", sizes[i], k);
                kn_output(name, results[k]);
            }
        }
        expect_modes_agree(g, wide ? 1e-14 : 1e-6);
    }
}

static void training_steps(void **state) {
    (void)state;
    static const int batches[] = {16, 1, 37};
    for (int i = 0; i < 3; i++) {
        kn_graph *g = kn_graph_new();
        kn_value loss = kn_output("loss", mlp_loss(g, i == 1 ? KN_F32 : KN_F64, batches[i], 17));
        if (i == 1)
            kn_sgd(loss, kn_scalar(g, 0.01), NULL);
        else
            kn_adam(loss, kn_scalar(g, 0.01), NULL);
        expect_modes_agree(g, i == 1 ? 1e-5 : 1e-10);
    }
}

static void mlp_gradient(void **state) {
    (void)state;
    expect_gradients_match(mlp_loss(kn_graph_new(), KN_F64, 5, 9));
}

static void attention_gradients(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value q = any_input(g, KN_F64, KN_SHAPE(2, 4, 9, 5)), k = any_input(g, KN_F64, KN_SHAPE(2, 2, 9, 5));
    kn_value v = any_input(g, KN_F64, KN_SHAPE(2, 2, 9, 3));
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.causal = true;
    options.mask = any_input(g, KN_F64, KN_SHAPE(9, 9));
    expect_gradients_match(kn_attention(q, k, v, &options));
}

static void convolution_gradients(void **state) {
    (void)state;
    for (int stride = 1; stride <= 2; stride++) {
        kn_graph *g = kn_graph_new();
        kn_value x = any_input(g, KN_F64, KN_SHAPE(2, 3, 7, 8)), weight = any_input(g, KN_F64, KN_SHAPE(5, 3, 3, 3));
        kn_conv_options options = KN_CONV_DEFAULTS;
        options.stride = KN_SHAPE(stride);
        options.padding = KN_SHAPE(1);
        expect_gradients_match(kn_max_pool(kn_conv_with(x, weight, NULL, &options), KN_SHAPE(2), NULL));
    }
}

/* Large enough for the real tiles, panels, depth blocks and partial sums, with remainders everywhere. */
static void large_odd_products(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F32, KN_SHAPE(37, 787)), w = any_input(g, KN_F32, KN_SHAPE(250, 787));
    kn_value y = kn_output("y", kn_linear_with(x, w, NULL));
    kn_output("frozen", kn_linear(x, "l", 250));
    kn_output("dw", kn_grad(kn_sum(kn_square(y)), w));
    expect_modes_agree(g, 1e-5);
}

static void long_sums_stay_accurate(void **state) {
    (void)state;
    expect_values(kn_sum(given(kn_graph_new(), KN_F32, KN_SHAPE(1000000), NUMBERS(0.1))), 1e-6, NUMBERS(100000));
    kn_value columns = given(kn_graph_new(), KN_F32, KN_SHAPE(500000, 2), NUMBERS(0.1));
    expect_values(kn_sum_over(columns, KN_AXES(0), false), 1e-6, NUMBERS(50000, 50000));
}

static void accumulate(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = out[1] = kn_add(kn_affine(in[0], 2, 0), in[1]);
}

static kn_value scan_of(kn_value sequence) {
    kn_value first = kn_zeros(kn_graph_of(sequence), KN_F32, KN_SCALAR), results[2];
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = options.sequence_count = options.stacked_count = 1;
    options.carries = &first;
    options.sequences = &sequence;
    kn_scan(kn_graph_of(sequence), accumulate, NULL, &options, results);
    return results[1];
}

static void scan_is_a_real_loop(void **state) {
    (void)state;
    expect_values(scan_of(given_f32(kn_graph_new(), NUMBERS(1, 2, 3, 4))), 0, NUMBERS(1, 4, 11, 26));
    kn_graph *g = kn_graph_new();
    kn_output("y", scan_of(any_input(g, KN_F32, KN_SHAPE(100000))));
    assert_in_range(kernel_count(g, KN_FUSED), 1, 2);
    kn_graph_free(g);
}

/* The lanes beyond the end divide 0 by 0. */
static void sums_of_quotients_leave_out_unused_lanes(void **state) {
    (void)state;
    const double sixes[] = {6, 6, 6, 6, 6, 6, 6}, twos[] = {2, 2, 2, 2, 2, 2, 2};
    for (kn_dtype dtype = KN_F32; dtype <= KN_F64; dtype++)
        for (int n = 3; n <= 7; n += 2) {
            kn_graph *g = kn_graph_new();
            kn_value quotients = kn_div(given(g, dtype, KN_SHAPE(n), n, sixes), given(g, dtype, KN_SHAPE(n), n, twos));
            expect_values(kn_sum(quotients), 0, NUMBERS(3.0 * n));
        }
}

static void same_bits_on_any_number_of_threads(void **state) {
    (void)state;
    for (kn_matmul_choice matmul = KN_MATMUL_AUTO; matmul <= KN_MATMUL_BLAS; matmul++) {
        kn_graph *g = kn_graph_new();
        kn_adam(kn_output("loss", mlp_loss(g, KN_F32, 700, 300)), kn_scalar(g, 0.01), NULL);
        tensors alone = results_of_run(g, (setting){.matmul = matmul, .threads = 1});
        for (int threads = 2; threads <= 5; threads += 3) {
            tensors together = results_of_run(g, (setting){.matmul = matmul, .threads = threads});
            assert_true(same_bits(&alone, &together));
            free_tensors(&together);
        }
        free_tensors(&alone);
        kn_graph_free(g);
    }
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_around_the_vector_width),
        cmocka_unit_test(training_steps),
        cmocka_unit_test(mlp_gradient),
        cmocka_unit_test(attention_gradients),
        cmocka_unit_test(convolution_gradients),
        cmocka_unit_test(large_odd_products),
        cmocka_unit_test(long_sums_stay_accurate),
        cmocka_unit_test(sums_of_quotients_leave_out_unused_lanes),
        cmocka_unit_test(scan_is_a_real_loop),
        cmocka_unit_test(same_bits_on_any_number_of_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
