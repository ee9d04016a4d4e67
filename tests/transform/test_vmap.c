/* kn_vmap: its axes, gradients, loops, random numbers and refusals. */
#include "tests/transform/pairs.h"

static void product_and_shared(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_matmul(kn_mul(in[0], in[1]), in[2]);
    out[1] = out[2] = kn_exp(in[2]);
}

static void axes_in_and_out(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value a = any_input(g, KN_F32, KN_SHAPE(5, 3)), b = any_input(g, KN_F32, KN_SHAPE(3, 5));
    kn_value m = any_input(g, KN_F32, KN_SHAPE(3, 2)), results[3];
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.operand_count = options.result_count = 3;
    options.operands = (kn_value[]){a, b, m};
    options.in_axes = (int[]){0, -1, KN_UNMAPPED};
    options.out_axes = (int[]){1, KN_UNMAPPED, -2};
    kn_vmap(g, product_and_shared, NULL, &options, results);
    pair(results[0], kn_transpose(kn_matmul(kn_mul(a, kn_transpose(b, 0, 1)), m), 0, 1));
    pair(results[1], kn_exp(m));
    pair(results[2], kn_broadcast_to(kn_reshape(kn_exp(m), KN_SHAPE(3, 1, 2)), KN_SHAPE(3, 5, 2)));
    expect_pairs(g, 1e-6);
}

/* context: a convolution's weight, a matrix and an embedding. */
static void sample_gradients(const kn_value *in, kn_value *out, void *context) {
    const kn_value *w = context;
    kn_value h = kn_tanh(kn_conv_with(kn_reshape(in[0], KN_SHAPE(1, 2, 6)), w[0], NULL, NULL));
    h = kn_add(kn_reshape(h, KN_SHAPE(3, 4)), kn_gather(w[2], in[1], 0));
    h = kn_matmul(kn_reshape(kn_attention(h, h, h, NULL), KN_SHAPE(12)), w[1]);
    kn_value gradients[3];
    kn_grads(kn_softmax_cross_entropy(h, in[1]), 3, w, gradients);
    out[0] = joined(3, gradients);
}

static kn_graph *per_sample_gradients(int samples, bool compared) {
    kn_graph *g = kn_graph_new();
    kn_value w[] = {any_input(g, KN_F64, KN_SHAPE(3, 2, 3)), any_input(g, KN_F64, KN_SHAPE(12, 3)),
                    any_input(g, KN_F64, KN_SHAPE(3, 4))};
    kn_value x = any_input(g, KN_F64, KN_SHAPE(samples, 12)), labels = any_input(g, KN_I32, KN_SHAPE(samples));
    kn_value all = vmap_of(sample_gradients, w, VALUES(x, labels)), one;
    if (!compared) kn_output("gradients", all);
    for (int i = 0; compared && i < samples; i += samples - 1) {
        sample_gradients((kn_value[]){row(x, i), row(labels, i)}, &one, w);
        pair(row(all, i), one);
    }
    return g;
}

static void per_sample_gradients_are_batched_kernels(void **state) {
    (void)state;
    expect_pairs(per_sample_gradients(3, true), 1e-12);
    kn_graph *g = per_sample_gradients(256, false);
    char *text = kn_show(g, KN_STAGE_SIMPLIFIED, NULL, NULL);
    assert_non_null(strstr(text, "contract"));
    assert_null(strstr(text, "scan"));
    assert_null(strstr(text, "while"));
    assert_true(kernel_count(g, KN_FUSED) < 32);
    kn_free(text);
    kn_graph_free(g);
}

static void embed(const kn_value *in, kn_value *out, void *context) {
    out[0] = kn_gather(*(kn_value *)context, in[0], 0);
}

static void samples_share_the_gradient_of_a_shared_table(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value table = any_input(g, KN_F32, KN_SHAPE(1000, 16)), words = any_input(g, KN_I32, KN_SHAPE(64, 3));
    kn_output("gradient", kn_grad(kn_sum(kn_sin(vmap_of(embed, &table, 1, &words))), table));
    kn_program *program = kn_compile(g, NULL, NULL);
    assert_non_null(program);
    assert_true(kn_program_workspace_bytes(program, 1) < sizeof(float) * 2 * 1000 * 16);
    kn_program_free(program);
    kn_graph_free(g);
}

static void count_and_add(const kn_value *in, kn_value *out, void *context) {
    out[0] = kn_affine(in[0], 1, 1);
    out[1] = kn_add(in[1], kn_mul(in[0], *(kn_value *)context));
}

static void loop_with_shared_carry(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = 2;
    options.carries = (kn_value[]){kn_zeros(kn_graph_of(in[0]), KN_F64, KN_SCALAR), in[0]};
    options.length = 3;
    kn_scan(kn_graph_of(in[0]), count_and_add, (kn_value[]){in[0]}, &options, out);
    out[0] = kn_square(out[0]);
    out[1] = kn_mul(out[0], out[1]);
}

static void a_loop_may_batch_some_of_its_carries(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(1, 2)), results[2];
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.operand_count = 1;
    options.operands = &x;
    options.result_count = 2;
    options.out_axes = (int[]){KN_UNMAPPED, 0};
    kn_vmap(g, loop_with_shared_carry, NULL, &options, results);
    expect_values(joined(2, results), 0, NUMBERS(9, 36, 72));
}

static void draw(const kn_value *in, kn_value *out, void *context) {
    (void)in;
    kn_value shared = *(kn_value *)context;
    out[0] = joined(VALUES(kn_uniform(kn_graph_of(shared), KN_F64, KN_SHAPE(2), 0, 1), shared));
}

static void draw_three(const kn_value *in, kn_value *out, void *context) {
    (void)in;
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.samples = 3;
    kn_vmap(kn_graph_of(*(kn_value *)context), draw, context, &options, out);
}

static void each_sample_draws_its_own_numbers(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value shared = kn_uniform(g, KN_F64, KN_SCALAR, 0, 1);
    kn_output("draws", vmap_of(draw_three, &shared, VALUES(any_input(g, KN_F32, KN_SHAPE(3)))));
    tensors results = results_of_run(g, FUSED);
    assert_int_equal(number_count(results.at), 27);
    for (int i = 0; i < 27; i++)
        for (int j = 0; j < i; j++)
            assert_int_equal(get_number(results.at, i) == get_number(results.at, j), i % 3 == 2 && j % 3 == 2);
    free_tensors(&results);
    expect_modes_agree(g, 0);
}

static void sine(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_sin(in[0]);
}

static void identity(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = in[0];
}

static void sine_if_positive(const kn_value *in, kn_value *out, void *context) {
    out[0] = cond_of(kn_lt(number(in[0], 0), kn_cast(in[0], KN_F32)), sine, identity, context, in[0]);
}

static void any_type_and_no_samples(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    static const kn_dtype types[] = {KN_F16, KN_BF16, KN_F32, KN_F64};
    for (int i = 0; i < 4; i++) {
        kn_value x = any_input(g, types[i], KN_SHAPE(i == 3 ? 0 : 5));
        pair(vmap_of(sine_if_positive, NULL, 1, &x), kn_where(kn_lt(number(x, 0), x), kn_sin(x), x));
    }
    expect_pairs(g, 1e-6);
}

static void refusals(void **state) {
    (void)state;
    static const char *const messages[] = {"operand 1 is f32[3], with 3 samples along axis 0 instead of 2",
                                           "axis 1 is out of range for f32[2]", "axis -2 is out of range for f32[2]",
                                           "cannot be KN_UNMAPPED", "the number of samples is needed"};
    for (int i = 0; i < 5; i++) {
        kn_graph *g = kn_graph_new();
        kn_value xs[] = {any_input(g, KN_F32, KN_SHAPE(2)), any_input(g, KN_F32, KN_SHAPE(3))};
        kn_vmap_options options = KN_VMAP_DEFAULTS;
        options.operand_count = i ? 1 : 2;
        options.operands = xs;
        options.in_axes = (int[]){i == 1 ? 1 : i == 4 ? KN_UNMAPPED : 0, 0};
        options.out_axes = (int[]){i == 2 ? -2 : i == 3 ? KN_UNMAPPED : 0};
        kn_vmap(g, sine, NULL, &options, xs);
        expect_refusal(g, messages[i]);
    }
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(axes_in_and_out),
                                       cmocka_unit_test(per_sample_gradients_are_batched_kernels),
                                       cmocka_unit_test(samples_share_the_gradient_of_a_shared_table),
                                       cmocka_unit_test(a_loop_may_batch_some_of_its_carries),
                                       cmocka_unit_test(each_sample_draws_its_own_numbers),
                                       cmocka_unit_test(any_type_and_no_samples),
                                       cmocka_unit_test(refusals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
