/* Convolutions at sizes that reach Winograd's form and the unrolled windows, with their real tiles. */
#include "tests/support/expect.h"

typedef struct layer {
    kn_shape input, weight;
    int64_t padding, stride, groups;
} layer;

static kn_value convolved(kn_value x, kn_value weight, const layer *l) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.padding = KN_SHAPE(l->padding);
    options.stride = KN_SHAPE(l->stride);
    options.groups = l->groups;
    return kn_conv_with(x, weight, NULL, &options);
}

static kn_graph *with_gradients(const layer *l) {
    kn_graph *g = kn_graph_new();
    kn_value operands[2] = {any_input(g, KN_F32, l->input)}, gradients[2];
    operands[1] = any_input(g, KN_F32, l->weight);
    kn_value y = kn_output("y", convolved(operands[0], operands[1], l));
    kn_grads(kn_sum(kn_mul(y, any_input(g, KN_F32, kn_shape_of(y)))), 2, operands, gradients);
    kn_output("of_input", gradients[0]);
    kn_output("of_weight", gradients[1]);
    return g;
}

static int mixes_in(const kn_graph *g) {
    char *plan = kn_show(g, KN_STAGE_KERNELS, NULL, NULL);
    int count = 0;
    for (const char *at = plan; (at = strstr(at, " mix [")); at++) count++;
    kn_free(plan);
    return count;
}

/* In units of the largest element; both have to be NaN, or the same infinity, in the same places. */
static double largest_error(const kn_tensor *want, const kn_tensor *got) {
    double largest = 0, error = 0;
    for (int64_t i = 0; i < number_count(want); i++) {
        double a = get_number(want, i), b = get_number(got, i);
        if (!isfinite(a) || !isfinite(b)) {
            if (a != b && !(isnan(a) && isnan(b))) fail_msg("%s[%d] is %g, not %g", want->name, (int)i, b, a);
            continue;
        }
        largest = fmax(largest, fabs(a));
        error = fmax(error, fabs(a - b));
    }
    return error / largest;
}

static double error_against_reference(const kn_graph *g, const tensors *inputs) {
    tensors want, got;
    kn_error error = {0};
    if (!run_graph(g, REFERENCE, inputs, 1, &want, &error) || !run_graph(g, FUSED, inputs, 1, &got, &error))
        fail_msg("%s", error.message);
    double worst = 0;
    for (int i = 0; i < want.count; i++) worst = fmax(worst, largest_error(&want.at[i], &got.at[i]));
    free_tensors(&want);
    free_tensors(&got);
    return worst;
}

static void winograd_stays_within_its_stated_error(void **state) {
    (void)state;
    const layer layers[] = {{KN_SHAPE(2, 32, 16, 16), KN_SHAPE(32, 32, 3, 3), 1, 1, 1},
                            {KN_SHAPE(1, 40, 23, 18), KN_SHAPE(24, 40, 3, 3), 0, 1, 1},
                            {KN_SHAPE(1, 32, 16, 14), KN_SHAPE(32, 32, 5, 5), 2, 1, 1},
                            {KN_SHAPE(1, 64, 301), KN_SHAPE(64, 64, 3), 1, 1, 1}};
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
        kn_graph *g = with_gradients(&layers[i]);
        tensors inputs = random_inputs(g, i);
        assert_true(mixes_in(g) >= 3);
        double error = error_against_reference(g, &inputs);
        print_message("layer %d: %.2g of the largest element\n", (int)i, error);
        assert_true(error < 1e-5);
        free_tensors(&inputs);
        kn_graph_free(g);
    }
}

static void an_infinity_reaches_only_its_own_windows(void **state) {
    (void)state;
    const double strays[] = {INFINITY, NAN, -INFINITY};
    for (int operand = 0; operand < 3; operand++) {
        kn_graph *g = with_gradients(&(layer){KN_SHAPE(2, 32, 16, 16), KN_SHAPE(32, 32, 3, 3), 1, 1, 1});
        tensors inputs = random_inputs(g, 1);
        assert_int_equal(mixes_in(g), 9);
        set_number(&inputs.at[operand], 1093, strays[operand]);
        assert_true(error_against_reference(g, &inputs) < 1e-5);
        free_tensors(&inputs);
        kn_graph_free(g);
    }
}

static void depthwise_layers_match_the_reference(void **state) {
    (void)state;
    const layer layers[] = {{KN_SHAPE(2, 48, 29, 31), KN_SHAPE(48, 1, 3, 3), 1, 1, 48},
                            {KN_SHAPE(1, 72, 28, 28), KN_SHAPE(72, 1, 5, 5), 2, 2, 72},
                            {KN_SHAPE(3, 20, 14, 14), KN_SHAPE(20, 1, 7, 7), 3, 1, 20}};
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
        kn_graph *g = with_gradients(&layers[i]);
        tensors inputs = random_inputs(g, i);
        assert_true(error_against_reference(g, &inputs) < 2e-6);
        free_tensors(&inputs);
        kn_graph_free(g);
    }
}

/* The same kernel with zeros between its taps needs no dilation. */
static void a_wide_dilation_matches_a_sparse_kernel(void **state) {
    (void)state;
    const int64_t cases[][3] = {{4, 4, 1}, {9, 9, 1}, {5, 6, 2}, {3, 2, 3}}; /* dilation, padding, stride */
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = any_input(g, KN_F64, KN_SHAPE(2, 64, 7, 9)), weight = any_input(g, KN_F64, KN_SHAPE(3, 64, 3, 3));
        int64_t dilation = cases[i][0], span = 2 * dilation + 1;
        double spread[3 * 19] = {0};
        for (int tap = 0; tap < 3; tap++) spread[tap * span + tap * dilation] = 1;
        kn_value spreading = kn_constant(g, KN_F64, KN_SHAPE(3, span), spread);
        kn_value sparse = kn_matmul(kn_transpose(spreading, 0, 1), kn_matmul(weight, spreading));

        kn_conv_options options = KN_CONV_DEFAULTS;
        options.padding = KN_SHAPE(cases[i][1]);
        options.stride = KN_SHAPE(cases[i][2]);
        kn_value expected = kn_conv_with(x, sparse, NULL, &options);
        options.dilation = KN_SHAPE(dilation);
        kn_value difference = kn_sub(kn_conv_with(x, weight, NULL, &options), expected), gradients[2];
        kn_grads(kn_sum(kn_mul(difference, any_input(g, KN_F64, kn_shape_of(expected)))), 2, (kn_value[]){x, weight},
                 gradients);

        kn_value error =
            kn_add(kn_max(kn_abs(difference)), kn_add(kn_max(kn_abs(gradients[0])), kn_max(kn_abs(gradients[1]))));
        expect_values(kn_lt(error, kn_scalar(g, 1e-12)), 0, NUMBERS(1));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(winograd_stays_within_its_stated_error),
                                       cmocka_unit_test(an_infinity_reaches_only_its_own_windows),
                                       cmocka_unit_test(a_wide_dilation_matches_a_sparse_kernel),
                                       cmocka_unit_test(depthwise_layers_match_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
