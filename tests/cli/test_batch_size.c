/* A graph that is given another batch size has to train like one that was built for it. */
#include "tests/support/expect.h"
#include <stdio.h>

typedef void (*builder)(kn_graph *g, int64_t rows);

static void classify(kn_value features) {
    kn_graph *g = kn_graph_of(features);
    kn_value logits = kn_output("logits", kn_linear(features, "head", 4));
    kn_value labels = kn_input(g, "y", KN_I32, KN_SHAPE(kn_dim(features, 0)));
    kn_output("loss", kn_mean(kn_softmax_cross_entropy(logits, labels)));
}

/* Every other size is 4, like the batch, so nothing can be told from sizes. */
static void square_mlp(kn_graph *g, int64_t rows) {
    kn_value x = kn_input(g, "x", KN_F64, KN_SHAPE(rows, 4));
    classify(kn_layer_norm(kn_relu(kn_linear(kn_div(x, kn_scalar(g, 4)), "hidden", 4)), "norm", 1e-5));
}

static void with_dropout(kn_graph *g, int64_t rows) {
    kn_set_training(g, true);
    classify(kn_dropout(kn_linear(kn_input(g, "x", KN_F64, KN_SHAPE(rows, 4)), "hidden", 4), 0.25));
}

static void convolutional(kn_graph *g, int64_t rows) {
    kn_conv_options same = KN_CONV_DEFAULTS;
    same.padding = KN_SHAPE(1);
    kn_set_training(g, true);
    kn_value x = kn_conv(kn_input(g, "x", KN_F64, KN_SHAPE(rows, 2, 4, 4)), "first", 4, KN_SHAPE(3, 3), &same);
    x = kn_conv(kn_relu(kn_batch_norm(x, "norm", 1e-5, 0.1)), "second", 2, KN_SHAPE(3, 3), &same);
    classify(kn_reshape(kn_max_pool(x, KN_SHAPE(2, 2), NULL), KN_SHAPE(rows, -1)));
}

/* The batch is merged with time and with heads on the way, and a learned token is put before each sequence. */
static void transformer(kn_graph *g, int64_t rows) {
    kn_value table = kn_parameter("table", kn_normal(g, KN_F64, KN_SHAPE(4, 4), 0, 1));
    kn_value token = kn_parameter("token", kn_normal(g, KN_F64, KN_SHAPE(4), 0, 1));
    kn_value parts[] = {kn_broadcast_to(token, KN_SHAPE(rows, 1, 4)),
                        kn_gather(table, kn_input(g, "x", KN_I32, KN_SHAPE(rows, 3)), 0)};
    kn_value x = kn_linear(kn_reshape(kn_concat(2, parts, 1), KN_SHAPE(rows * 4, 4)), "qkv", 4);
    kn_value heads = kn_transpose(kn_reshape(x, KN_SHAPE(rows, 4, 2, 2)), 1, 2);
    kn_attention_options causal = KN_ATTENTION_DEFAULTS;
    causal.causal = true;
    classify(
        kn_mean_over(kn_reshape(kn_attention(heads, heads, heads, &causal), KN_SHAPE(rows, 4, 4)), KN_AXES(1), false));
}

static void cell(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = out[1] = kn_tanh(kn_add(kn_linear(in[0], "state", 4), kn_linear(in[1], "input", 4)));
}

static void recurrent(kn_graph *g, int64_t rows) {
    kn_value zeros = kn_zeros(g, KN_F64, KN_SHAPE(rows, 4)), results[2];
    kn_value sequence = kn_transpose(kn_input(g, "x", KN_F64, KN_SHAPE(rows, 4, 4)), 0, 1);
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = options.sequence_count = options.stacked_count = 1;
    options.carries = &zeros;
    options.sequences = &sequence;
    kn_scan(g, cell, NULL, &options, results);
    classify(kn_add(results[0], kn_sum_over(results[1], KN_AXES(0), false)));
}

static void own_reductions(kn_graph *g, int64_t rows) {
    kn_value y = kn_linear(kn_input(g, "x", KN_F64, KN_SHAPE(rows, 4)), "layer", 4);
    kn_output("sum", kn_sum(y));
    kn_output("variance", kn_variance(y, true));
    kn_output("largest", kn_max(y));
    kn_output("where", kn_argmax_over(y, KN_AXES(0), false));
    kn_output("loss",
              kn_div(kn_neg(kn_sum(kn_sum_over(kn_square(y), KN_AXES(0), false))), kn_count_over(y, KN_AXES(0))));
}

/* The constants equal the counts of a batch of 4, and have to stay. */
static void numbers_and_counts(kn_graph *g, int64_t rows) {
    kn_value x = kn_input(g, "x", KN_F64, KN_SHAPE(rows, 4)), y = kn_linear(x, "layer", 4), count = kn_count(y);
    kn_output("over_4", kn_div(kn_sum(y), kn_scalar(g, 4)));
    kn_output("over_15", kn_div(kn_sum(y), kn_scalar(g, 15)));
    kn_output("quarter", kn_affine(kn_sum(y), 0.25, 0));
    kn_output("divided_first", kn_sum(kn_div(y, count)));
    kn_output("over_columns", kn_div(kn_sum(y), kn_count_over(y, KN_AXES(1))));
    kn_output("weighed", kn_div(kn_sum(y), kn_sum(kn_abs(x))));
    kn_output("ones", kn_sum(kn_ones_like(y)));
    kn_output("count", kn_cast(count, KN_I64));
    kn_output("loss", kn_mean(kn_square(y)));
}

static void with_gradients(kn_graph *g, int64_t rows) {
    kn_value x = kn_input(g, "x", KN_F64, KN_SHAPE(rows, 4)), y = kn_tanh(kn_linear(x, "layer", 4));
    kn_output("guarded", kn_div(kn_sum(y), kn_add(kn_count(y), kn_scalar(g, 0.001))));
    kn_output("loss", kn_sum(kn_square(kn_grad(kn_variance(y, true), x))));
}

static void counted_rows(kn_graph *g, int64_t rows) {
    kn_value x = kn_input(g, "x", KN_F64, KN_SHAPE(rows, 4)), y = kn_linear(x, "layer", 4);
    kn_output("shares", kn_div(y, kn_count(y)));
    kn_output("over_ones", kn_div(kn_sum(y), kn_sum(kn_ones_like(y))));
    kn_output("columns", kn_mean_over(y, KN_AXES(0), false));
    kn_output("slopes", kn_grad(kn_output("loss", kn_mean(kn_square(y))), x));
}

static tensors train(kn_graph *g, setting how) {
    kn_error error;
    tensors inputs = random_inputs(g, 7), results;
    kn_sgd(kn_graph_find(g, KN_OUTPUTS, "loss"), kn_scalar(g, 0.1), NULL);
    if (!run_graph(g, how, &inputs, 2, &results, &error)) fail_msg("%s", error.message);
    free_tensors(&inputs);
    kn_graph_free(g);
    return results;
}

static kn_graph *built(builder build, int64_t rows) {
    kn_graph *g = kn_graph_new();
    build(g, rows);
    return g;
}

static kn_graph *resized(builder build, int64_t from, int64_t to, kn_error *error) {
    kn_graph *source = built(build, from), *g = kn_graph_with_batch(source, to, 0, NULL, error);
    kn_graph_free(source);
    return g;
}

static void expect_like_rebuilt(builder build, int64_t from, int64_t to, setting how) {
    kn_error error;
    kn_graph *g = resized(build, from, to, &error);
    if (!g) fail_msg("%s", error.message);
    tensors want = train(built(build, to), REFERENCE), got = train(g, how);
    if (!results_agree(&want, &got, 1e-12, &error)) fail_msg("%d to %d rows: %s", (int)from, (int)to, error.message);
    free_tensors(&want);
    free_tensors(&got);
}

static void trains_like_a_rebuilt_graph(void **state) {
    (void)state;
    const builder models[] = {square_mlp, with_dropout,   convolutional,      transformer,
                              recurrent,  own_reductions, numbers_and_counts, with_gradients};
    const int64_t sizes[][2] = {{4, 1}, {4, 4}, {4, 7}, {2, 3}};
    for (size_t m = 0; m < sizeof models / sizeof *models; m++) {
        for (size_t s = 0; s < sizeof sizes / sizeof *sizes; s++)
            expect_like_rebuilt(models[m], sizes[s][0], sizes[s][1], REFERENCE);
        expect_like_rebuilt(models[m], 4, 3, FUSED);
    }
}

static void one_row_is_repeated(void **state) {
    (void)state;
    const builder models[] = {square_mlp, transformer, recurrent, numbers_and_counts, counted_rows};
    for (size_t m = 0; m < sizeof models / sizeof *models; m++) expect_like_rebuilt(models[m], 1, 5, REFERENCE);
}

static void noisy(kn_graph *g, int64_t rows) {
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(rows));
    kn_output("noise", kn_where(kn_eq(x, x), kn_uniform(g, KN_F32, KN_SHAPE(rows), 0, 1), x));
}

static void repeated_rows_draw_their_own_numbers(void **state) {
    (void)state;
    kn_graph *g = resized(noisy, 1, 2, NULL);
    tensors results = results_of_run(g, REFERENCE);
    assert_true(get_number(&results.at[0], 0) != get_number(&results.at[0], 1));
    free_tensors(&results);
    kn_graph_free(g);
}

static kn_value rows_of(kn_graph *g, int64_t rows) { return kn_input(g, "x", KN_F32, KN_SHAPE(rows, 4)); }
static void slices(kn_graph *g, int64_t rows) { kn_output("y", kn_narrow(rows_of(g, rows), 0, 0, 2)); }
static void splits(kn_graph *g, int64_t rows) { kn_output("y", kn_reshape(rows_of(g, rows), KN_SHAPE(2, -1))); }
static void spreads(kn_graph *g, int64_t rows) { kn_output("y", kn_variance(rows_of(g, rows), false)); }
static void squeezes(kn_graph *g, int64_t rows) {
    kn_output("y", kn_reshape(kn_linear(rows_of(g, rows), "l", 1), KN_SCALAR));
}

static void centres(kn_graph *g, int64_t rows) {
    kn_value x = rows_of(g, rows);
    kn_output("y", kn_sub(x, kn_mean_over(x, KN_AXES(0), true)));
}

/* With one row, nothing shows that the mean is over the layers. */
static void stacks_layers(kn_graph *g, int64_t rows) {
    kn_output("y", kn_mean_over(kn_reshape(rows_of(g, rows), KN_SHAPE(1, rows, 4)), KN_AXES(0), false));
}

static void pairs(kn_graph *g, int64_t rows) {
    kn_value x = rows_of(g, rows);
    kn_output("y", kn_matmul(x, kn_transpose(x, 0, 1)));
}

static void keeps_state(kn_graph *g, int64_t rows) {
    kn_output("y", kn_add(rows_of(g, rows), kn_state("memory", kn_zeros(g, KN_F32, KN_SHAPE(rows, 4)))));
}

static void weighs_rows(kn_graph *g, int64_t rows) {
    kn_output("y", kn_mul(rows_of(g, rows), kn_constant(g, KN_F32, KN_SHAPE(4, 1), (float[]){1, 1, 1, 2})));
}

static void normalises(kn_graph *g, int64_t rows) {
    kn_set_training(g, true);
    kn_output("y", kn_batch_norm(rows_of(g, rows), "norm", 1e-5, 0.1));
}

static void refuses_a_graph_that_is_tied_to_its_size(void **state) {
    (void)state;
    const struct {
        builder build;
        int64_t from, to;
        const char *why;
    } cases[] = {
        {slices, 4, 3, "sliced"},
        {splits, 4, 6, "a reshape splits it"},
        {spreads, 1, 3, "depends on the other rows"},
        {squeezes, 1, 3, "neither a sum nor a mean"},
        {centres, 1, 3, "reduces the batch axis"},
        {stacks_layers, 1, 3, "which axis is the batch"},
        {pairs, 4, 3, "combined with other rows"},
        {keeps_state, 4, 3, "the state \"memory\""},
        {weighs_rows, 4, 3, "a constant differs"},
        {normalises, 4, 1, "more than one value"},
        {convolutional, 1, 3, "each row would assign"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        kn_error error = {0};
        assert_null(resized(cases[i].build, cases[i].from, cases[i].to, &error));
        if (!strstr(error.message, cases[i].why)) fail_msg("\"%s\" lacks \"%s\"", error.message, cases[i].why);
        assert_int_equal(error.status, KN_ERROR_UNSUPPORTED);
    }
}

/* x is all ones, in 6 rows of 2. */
static void sizes_in_onnx_models_follow_the_batch(void **state) {
    (void)state;
    const char *const files[] = {SOURCE_DIR "/tests/cli/sizes/4_rows.onnx", SOURCE_DIR "/tests/cli/sizes/1_row.onnx"};
    const struct {
        const char *name;
        double value;
    } outputs[] = {{"over_rows", 2}, {"over_size", 1}, {"over_columns", 6}, {"over_4", 3},
                   {"over_ones", 1}, {"tiled", 30},    {"expanded", 30}};
    for (int f = 0; f < 2; f++) {
        kn_error error = {0};
        kn_onnx *model = kn_onnx_open(files[f], &error);
        kn_graph *source = kn_onnx_import(model, NULL, &error), *g = kn_graph_with_batch(source, 6, 0, NULL, &error);
        tensors inputs = {1, {{"x", KN_F32, KN_SHAPE(6, 2), (float[]){1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}}}}, results;
        if (!g || !run_graph(g, FUSED, &inputs, 1, &results, &error)) fail_msg("%s", error.message);

        for (int i = 0; i < (int)(sizeof outputs / sizeof *outputs); i++) {
            assert_string_equal(kn_graph_name(g, KN_OUTPUTS, i), outputs[i].name);
            double got = get_number(&results.at[i], 0);
            if (!(fabs(got - outputs[i].value) < 1e-5)) fail_msg("%s: %s is %g", files[f], outputs[i].name, got);
        }
        free_tensors(&results);
        kn_graph_free(g);
        kn_graph_free(source);
        kn_onnx_free(model);
    }
}

static kn_graph *resized_model(const char *name, int from, int64_t to, kn_error *error) {
    char path[1000];
    snprintf(path, sizeof path, SOURCE_DIR "/tests/cli/sizes/%s_%d.onnx", name, from);
    kn_onnx *model = kn_onnx_open(path, error);
    kn_graph *source = kn_onnx_import(model, NULL, error);
    if (!source) fail_msg("%s", error->message);

    kn_graph *g = kn_graph_with_batch(source, to, 0, NULL, error);
    kn_graph_free(source);
    kn_onnx_free(model);
    return g;
}

static void expect_of_three_rows(const char *name, int from, double right) {
    kn_error error = {0};
    kn_graph *g = resized_model(name, from, 3, &error);
    tensors inputs = {1, {{"x", KN_F32, KN_SHAPE(3, 2), (float[]){1, 2, 4, 3, 5, 6}}}}, results;
    if (!g || !run_graph(g, FUSED, &inputs, 1, &results, &error)) fail_msg("%s", error.message);
    if (get_number(&results.at[0], 0) != right) fail_msg("%s gives %g", name, get_number(&results.at[0], 0));
    free_tensors(&results);
    kn_graph_free(g);
}

static void expect_tied_to_its_rows(const char *name, int from) {
    kn_error error = {0};
    if (resized_model(name, from, 3, &error)) fail_msg("%s was resized from %d rows", name, from);
    assert_int_equal(error.status, KN_ERROR_UNSUPPORTED);
}

static void a_setting_made_from_the_rows_is_refused(void **state) {
    (void)state;
    const char *const fixed[] = {"slice", "doubled", "pad", "eye", "loop", "body"};
    for (int from = 1; from <= 4; from += 3) {
        for (size_t i = 0; i < sizeof fixed / sizeof *fixed; i++) expect_tied_to_its_rows(fixed[i], from);
        expect_of_three_rows("free", from, 42);
    }
}

static void rows_may_index_themselves(void **state) {
    (void)state;
    expect_of_three_rows("picked", 4, 2 + 4 + 6);
    expect_of_three_rows("picked", 1, 2 + 4 + 6);
    expect_of_three_rows("numbered", 4, 0 + 1 + 2);
    expect_tied_to_its_rows("numbered", 1);
}

static void refuses_bad_arguments(void **state) {
    (void)state;
    kn_error error;
    kn_graph *g = built(square_mlp, 4);
    assert_null(kn_graph_with_batch(NULL, 2, 0, NULL, &error));
    assert_null(kn_graph_with_batch(g, 0, 0, NULL, &error));
    assert_null(kn_graph_with_batch(g, INT64_MAX, 0, NULL, NULL));
    assert_null(kn_graph_with_batch(g, 2, 1, (const char *[]){"z"}, &error));
    assert_non_null(strstr(error.message, "no input \"z\""));
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trains_like_a_rebuilt_graph),
        cmocka_unit_test(one_row_is_repeated),
        cmocka_unit_test(repeated_rows_draw_their_own_numbers),
        cmocka_unit_test(refuses_a_graph_that_is_tied_to_its_size),
        cmocka_unit_test(sizes_in_onnx_models_follow_the_batch),
        cmocka_unit_test(a_setting_made_from_the_rows_is_refused),
        cmocka_unit_test(rows_may_index_themselves),
        cmocka_unit_test(refuses_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
