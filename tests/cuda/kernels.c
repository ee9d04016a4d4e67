/* Graphs that are large enough for a GPU's real tiles, against the reference. Each row also names something that its
 * plan has to show, so that it keeps testing the kernel that it is for. It runs on a real GPU as on the emulated one.
 */
#include "tests/support/expect.h"
#include <stdio.h>
#include <stdlib.h>

static kn_value floats(kn_graph *g, kn_shape shape) { return any_input(g, KN_F32, shape); }

static void with_gradients(kn_value y, int count, const kn_value *xs) {
    kn_value gradients[3];
    kn_grads(kn_sum(kn_square(kn_output("y", y))), count, xs, gradients);
    for (int i = 0; i < count; i++) kn_output((const char *[]){"first", "second", "third"}[i], gradients[i]);
}

/* From 0 to below `count`, all over the range. */
static kn_value indices(kn_graph *g, kn_shape shape, double count) {
    return kn_cast(kn_mul(kn_abs(floats(g, shape)), kn_scalar(g, count)), KN_I32);
}

static void chain(kn_graph *g) {
    kn_output("y", kn_gelu(kn_add(floats(g, KN_SHAPE(300, 512)), floats(g, KN_SHAPE(512)))));
}
static void odd_chain(kn_graph *g) { kn_output("y", kn_sin(kn_mul(floats(g, KN_SHAPE(301, 257)), kn_scalar(g, 1e6)))); }
static void large_angles(kn_graph *g) {
    kn_output("y", kn_cos(kn_mul(floats(g, KN_SHAPE(1 << 17)), kn_scalar(g, 0x1p40))));
}
static void transpose(kn_graph *g) { kn_output("y", kn_transpose(floats(g, KN_SHAPE(520, 300)), 0, 1)); }
static void halves(kn_graph *g) { kn_output("y", kn_cast(kn_exp(any_input(g, KN_BF16, KN_SHAPE(256, 512))), KN_F16)); }
static void whole_sum(kn_graph *g) { kn_output("y", kn_sum(kn_abs(floats(g, KN_SHAPE(1 << 20))))); }
static void column_sums(kn_graph *g) {
    kn_output("y", kn_sum_over(any_input(g, KN_F64, KN_SHAPE(2000, 96)), KN_SHAPE(0), false));
}
static void long_softmax(kn_graph *g) { kn_output("y", kn_softmax(floats(g, KN_SHAPE(40, 20000)), -1)); }
static void running_sums(kn_graph *g) { kn_output("y", kn_cumsum(floats(g, KN_SHAPE(3, 50001)), 1)); }
static void long_sort(kn_graph *g) { kn_output("y", kn_argsort(floats(g, KN_SHAPE(3, 3000)), 1, true)); }
static void sort_across_blocks(kn_graph *g) { kn_output("y", kn_sort(floats(g, KN_SHAPE(2, 9000)), 1, false)); }

static void selection(kn_graph *g) { kn_output("y", kn_topk(floats(g, KN_SHAPE(40, 9000)), 5, 1, NULL)); }

static void layer_norm(kn_graph *g) {
    kn_value in[] = {floats(g, KN_SHAPE(250, 384)), floats(g, KN_SHAPE(384)), floats(g, KN_SHAPE(384))};
    with_gradients(kn_layer_norm_with(in[0], in[1], in[2], 1e-5), 3, in);
}

static void embedding(kn_graph *g) {
    kn_value table = floats(g, KN_SHAPE(700, 48));
    with_gradients(kn_gather(table, indices(g, KN_SHAPE(1500), 700), 0), 1, &table);
}

static void product_and_epilogue(kn_graph *g) {
    kn_value y = kn_linear_with(floats(g, KN_SHAPE(4100, 40)), floats(g, KN_SHAPE(130, 40)), floats(g, KN_SHAPE(130)));
    kn_output("y", kn_tanh(y));
}

static void deep_product(kn_graph *g) {
    kn_output("y", kn_matmul(floats(g, KN_SHAPE(20, 9001)), floats(g, KN_SHAPE(9001, 33))));
}

static void product_of(kn_graph *g, kn_dtype dtype, kn_shape first, kn_shape second) {
    kn_value a = any_input(g, dtype, first);
    kn_output("y", kn_matmul(a, any_input(g, dtype, second)));
}

static void doubles(kn_graph *g) { product_of(g, KN_F64, KN_SHAPE(1030, 35), KN_SHAPE(35, 250)); }
static void integers(kn_graph *g) { product_of(g, KN_I32, KN_SHAPE(300, 70), KN_SHAPE(70, 90)); }
static void batched(kn_graph *g) { product_of(g, KN_F32, KN_SHAPE(2, 3, 130, 150), KN_SHAPE(2, 3, 150, 170)); }
static void of_halves(kn_graph *g) { product_of(g, KN_F16, KN_SHAPE(260, 250), KN_SHAPE(250, 270)); }
static void one_row(kn_graph *g) { product_of(g, KN_F32, KN_SHAPE(1, 1024), KN_SHAPE(1024, 768)); }

static void large_layer(kn_graph *g) {
    kn_value in[] = {floats(g, KN_SHAPE(260, 250)), floats(g, KN_SHAPE(270, 250))};
    with_gradients(kn_linear_with(in[0], in[1], NULL), 2, in);
}

static void heads_joined(kn_graph *g) {
    kn_value x = kn_reshape(kn_transpose(floats(g, KN_SHAPE(4, 260, 64)), 0, 1), KN_SHAPE(260, 256));
    kn_output("y", kn_linear_with(x, floats(g, KN_SHAPE(256, 256)), NULL));
}

static void convolution(kn_graph *g) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.padding = KN_SHAPE(1, 1);
    kn_value in[] = {floats(g, KN_SHAPE(2, 12, 23, 23)), floats(g, KN_SHAPE(24, 12, 3, 3)),
                     floats(g, KN_SHAPE(20, 24, 3, 3))};
    kn_value hidden = kn_tanh(kn_conv_with(in[0], in[1], NULL, &options));
    options.stride = KN_SHAPE(2, 2);
    with_gradients(kn_conv_with(hidden, in[2], NULL, &options), 3, in);
}

static kn_value attend(kn_graph *g, kn_shape shape, kn_value *qkv) {
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.causal = true;
    for (int i = 0; i < 3; i++) qkv[i] = floats(g, shape);
    return kn_attention(qkv[0], qkv[1], qkv[2], &options);
}

static void long_attention(kn_graph *g) {
    kn_value qkv[3];
    with_gradients(attend(g, KN_SHAPE(1, 2, 530, 8), qkv), 3, qkv);
}

static kn_value attend_from_learned_queries(kn_graph *g, kn_shape shape) {
    kn_value queries = kn_parameter("queries", kn_uniform(g, KN_F32, shape, -1, 1)), keys = floats(g, shape);
    return kn_attention(queries, keys, floats(g, shape), NULL);
}

static void learned_queries(kn_graph *g) { kn_output("y", attend_from_learned_queries(g, KN_SHAPE(1, 2, 530, 8))); }

static void spell_attention(kn_graph *g, kn_shape shape) {
    kn_value q = floats(g, shape), k = floats(g, shape), v = floats(g, shape);
    kn_output("y", kn_matmul(kn_softmax(kn_matmul(q, kn_transpose(k, -1, -2)), -1), v));
}

static void spelled_attention(kn_graph *g) { spell_attention(g, KN_SHAPE(2, 530, 8)); }

/* The peak has to cancel the largest score exactly, though that is computed twice. */
static void huge_scores(kn_graph *g) {
    kn_value scores = kn_matmul(floats(g, KN_SHAPE(2, 20, 8)), floats(g, KN_SHAPE(2, 8, 600)));
    kn_output("y", kn_matmul(kn_softmax(kn_mul(scores, kn_scalar(g, 3.3e12)), -1), floats(g, KN_SHAPE(2, 600, 8))));
}

/* As PyTorch exports it. Some rows see no key, and a few have an infinite score. */
static void guarded_attention(kn_graph *g) {
    kn_value scores = kn_matmul(floats(g, KN_SHAPE(2, 40, 8)), floats(g, KN_SHAPE(2, 8, 600)));
    scores = kn_where(kn_lt(floats(g, KN_SHAPE(2, 40, 1)), kn_scalar(g, -0.5)), kn_scalar(g, -INFINITY), scores);
    scores = kn_where(kn_lt(floats(g, KN_SHAPE(2, 40, 600)), kn_scalar(g, -0.9995)), kn_scalar(g, INFINITY), scores);
    kn_value weights = kn_softmax(scores, -1), guarded = kn_where(kn_ne(weights, weights), kn_scalar(g, 0), weights);
    kn_output("y", kn_matmul(guarded, floats(g, KN_SHAPE(2, 600, 8))));
}

static void training_step(kn_graph *g) {
    kn_value hidden = kn_dropout(kn_tanh(kn_linear(floats(g, KN_SHAPE(64, 100)), "first", 128)), 0.1);
    kn_value loss = kn_mean(kn_softmax_cross_entropy(kn_linear(hidden, "second", 10), indices(g, KN_SHAPE(64), 10)));
    kn_sgd(kn_output("loss", loss), kn_scalar(g, 0.1), NULL);
}

static const struct row {
    const char *name;
    void (*build)(kn_graph *);
    const char *in_plan;
    double tolerance;
} rows[] = {
#define ROW(build, in_plan, tolerance) {#build, build, in_plan, tolerance}
    ROW(chain, "at once", 1e-6),
    ROW(odd_chain, "blocks", 1e-6),
    ROW(large_angles, "at once", 1e-6),
    ROW(transpose, "threads: 8 along", 0),
    ROW(halves, "at once", 0),
    ROW(whole_sum, "serial", 1e-6),
    ROW(column_sums, "reduced", 1e-13),
    ROW(long_softmax, "reduced", 1e-8),
    ROW(running_sums, "running sum", 1e-6),
    ROW(long_sort, "sort", 0),
    ROW(sort_across_blocks, "min(", 0),
    ROW(selection, "<1024 serial", 0),
    ROW(layer_norm, "serial", 1e-5),
    ROW(embedding, "scatter", 1e-6),
    ROW(product_and_epilogue, ", then $", 1e-5),
    ROW(deep_product, "serial", 1e-5),
    ROW(doubles, "a thread", 1e-13),
    ROW(integers, "a thread", 0),
    ROW(batched, "cuBLAS", 1e-5),
    ROW(of_halves, "cuBLAS", 1e-3),
    ROW(one_row, "reduce [matmul]", 1e-5),
    ROW(large_layer, "cuBLAS", 1e-5),
    ROW(heads_joined, "cuBLAS", 1e-5),
    ROW(convolution, "a thread", 1e-5),
    ROW(long_attention, "up to a mask", 1e-5),
    ROW(learned_queries, "eq(", 1e-5),
    ROW(spelled_attention, "eq(", 1e-5),
    ROW(huge_scores, "eq(", 1e-6),
    ROW(guarded_attention, "eq(", 1e-6),
    ROW(training_step, "in one launch", 1e-5),
};

static char *shown_for_gpu(const kn_graph *g, kn_stage stage) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.device = KN_DEVICE_CUDA;
    kn_error error = {0};
    char *shown = kn_show(g, stage, &options, &error);
    if (!shown) fail_msg("%s", error.message);
    return shown;
}

static void row_agrees(void **state) {
    const struct row *row = *state;
    kn_graph *g = kn_graph_new();
    kn_set_training(g, true);
    row->build(g);
    char *plan = shown_for_gpu(g, KN_STAGE_KERNELS);
    if (!strstr(plan, row->in_plan)) fail_msg("no \"%s\" in:\n%s", row->in_plan, plan);
    kn_free(plan);

    kn_error error = {0};
    tensors want = results_of_run(g, REFERENCE), got = results_of_run(g, FUSED), again = results_of_run(g, FUSED);
    if (!results_agree(&want, &got, row->tolerance, &error)) fail_msg("%s", error.message);
    assert_true(same_bits(&got, &again));
    free_tensors(&want);
    free_tensors(&got);
    free_tensors(&again);
    kn_graph_free(g);
}

static size_t workspace_of(kn_graph *g) {
    kn_error error = {0};
    kn_program *program = compile_as(g, FUSED, &error);
    if (!program) fail_msg("%s", error.message);
    assert_int_equal(kn_program_device(program), KN_DEVICE_CUDA);
    size_t bytes = kn_program_workspace_bytes(program, 1);
    kn_program_free(program);
    kn_graph_free(g);
    return bytes;
}

/* The scores would take 4 GiB, and each operand takes 32 MiB. */
static void attention_stores_no_scores(void **state) {
    (void)state;
    kn_shape shape = KN_SHAPE(1, 16, 8192, 64);
    kn_value qkv[3];
    kn_graph *g = kn_graph_new();
    with_gradients(attend(g, shape, qkv), 3, qkv);
    assert_in_range(workspace_of(g), 0, 400 << 20);

    g = kn_graph_new();
    spell_attention(g, shape);
    assert_in_range(workspace_of(g), 0, 200 << 20);

    g = kn_graph_new();
    kn_output("y", attend_from_learned_queries(g, shape));
    assert_in_range(workspace_of(g), 0, 200 << 20);
}

/* The selection leaves the scores to cuBLAS, whose sums are not those of a generated kernel. */
static void an_argmax_finds_the_peak_of_a_softmax(void **state) {
    (void)state;
    enum { QUERIES = 520, KEYS = 600 };
    kn_graph *g = kn_graph_new();
    kn_value scores = kn_matmul(floats(g, KN_SHAPE(QUERIES, 64)), floats(g, KN_SHAPE(64, KEYS))), first;
    kn_topk(scores, 2, 1, &first);
    kn_output("same", kn_eq(kn_argmax_over(scores, KN_SHAPE(1), true), kn_narrow(first, 1, 0, 1)));
    kn_output("first", first);
    kn_output("y", kn_matmul(kn_softmax(scores, 1), floats(g, KN_SHAPE(KEYS, 8))));

    tensors got = results_of_run(g, (setting){.precision = KN_PRECISION_TF32});
    for (int row = 0; row < QUERIES; row++) assert_true(get_number(&got.at[0], row) == 1);
    free_tensors(&got);
    kn_graph_free(g);
}

/* Only compiled: no index fits in 32 bits. */
static void huge_tensors_count_in_64_bits(void **state) {
    (void)state;
    for (int bits = 20; bits <= 33; bits += 13) {
        kn_graph *g = kn_graph_new();
        kn_output("y", kn_relu(any_input(g, KN_I8, KN_SHAPE(INT64_C(1) << bits))));
        char *loops = shown_for_gpu(g, KN_STAGE_LOOPS);
        assert_int_equal(strstr(loops, "i64 = add") != NULL, bits > 31);
        kn_free(loops);
        kn_graph_free(g);
    }
}

int main(void) {
    enum { ROWS = sizeof rows / sizeof *rows };
    struct CMUnitTest tests[ROWS + 3] = {[ROWS] = cmocka_unit_test(attention_stores_no_scores),
                                         cmocka_unit_test(an_argmax_finds_the_peak_of_a_softmax),
                                         cmocka_unit_test(huge_tensors_count_in_64_bits)};
    for (int i = 0; i < ROWS; i++)
        tests[i] = (struct CMUnitTest){rows[i].name, row_agrees, .initial_state = (void *)&rows[i]};
    setenv("KILN_TEST_DEVICE", "cuda", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
