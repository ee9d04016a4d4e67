/* Edited calls, LoRA, schedules and the other pieces of fine-tuning, against numbers that are worked out here. */
#include "tests/files/scratch.h"

static kn_value filled(kn_graph *g, const char *name, kn_shape shape, const float *values) {
    return kn_parameter(name, kn_constant(g, KN_F32, shape, values));
}

static double number_in(const kn_weights *set, const char *name, int index) {
    assert_non_null(kn_weights_find(set, name));
    return get_number(kn_weights_find(set, name), index);
}

/* ---- Edits ---- */

/* y = tap(x * w) + b, with w = 3 and b = 10 */
static kn_graph *line(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2)), w = filled(g, "w", KN_SHAPE(2), (float[]){3, 3});
    kn_output("y", kn_add(kn_tap(kn_mul(x, w), "layer.0/out"), filled(g, "b", KN_SCALAR, (float[]){10})));
    return g;
}

static kn_value doubled(const char *name, kn_value x, void *seen) {
    (void)name;
    if (seen) *(kn_value *)seen = x;
    return kn_add(x, x);
}

static kn_value flattened(const char *name, kn_value x, void *unused) {
    (void)name, (void)unused;
    return kn_sum(x);
}

static kn_value call_line(kn_graph *g, int count, const kn_edit *edits) {
    kn_graph *callee = line();
    kn_value x = given_f32(g, NUMBERS(1, 2)), y = kn_call_edited(g, callee, 1, &x, count, edits, NULL);
    kn_graph_free(callee);
    return y;
}

static void edits_replace_parameters_and_reach_inner_values(void **unused) {
    (void)unused;
    expect_values(call_line(kn_graph_new(), 1, &(kn_edit){"w", doubled, NULL}), 0, NUMBERS(16, 22));
    expect_values(call_line(kn_graph_new(), 1, &(kn_edit){"*,!w", doubled, NULL}), 0, NUMBERS(26, 32));

    kn_value inner = NULL;
    kn_value y = call_line(kn_graph_new(), 2, (kn_edit[]){{"layer.0/*", doubled, &inner}, {"w", doubled, NULL}});
    expect_values(kn_concat(3, (kn_value[]){y, inner, kn_grad(kn_sum(y), inner)}, 0), 0, NUMBERS(22, 34, 6, 12, 2, 2));

    expect_refusal(kn_graph_of(call_line(kn_graph_new(), 1, &(kn_edit){"w,v", doubled, NULL})),
                   "the last are \"w\", \"b\", \"layer.0/out\"");
    expect_refusal(kn_graph_of(call_line(kn_graph_new(), 1, &(kn_edit){"w", flattened, NULL})),
                   "\"w\" is f32[2], but its replacement is f32[]");
}

static void an_imported_models_values_have_their_names(void **unused) {
    (void)unused;
    kn_onnx *model = kn_onnx_open(SOURCE_DIR "/tests/cli/lora/floats.onnx", &why);
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.dim_count = 1;
    options.dims = &(kn_onnx_dim){"rows", 1};
    kn_graph *callee = kn_onnx_import(model, &options, &why), *g = kn_graph_new();

    kn_value x = kn_ones(g, KN_F32, KN_SHAPE(1, 48)), first = NULL, hidden = NULL;
    kn_call_edited(g, callee, 1, &x, 2, (kn_edit[]){{"hidden", doubled, &hidden}, {"first", doubled, &first}}, NULL);
    kn_value product = kn_matmul(x, kn_graph_find(g, KN_PARAMETERS, "first.weight"));
    expect_values(kn_and(kn_equal(first, product), kn_equal(hidden, kn_tanh(kn_add(first, first)))), 0, NUMBERS(1));
    kn_graph_free(callee);
    kn_onnx_free(model);
}

/* ---- LoRA ---- */

static const float square[] = {1, 2, 3, 4};

/* One matrix is stored [out, in], one [in, out], and one is also read as a table. */
static kn_graph *three_matrices(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_constant(g, KN_F32, KN_SHAPE(1, 2), (float[]){1, 10});
    x = kn_add(x, kn_state("zero", kn_zeros_like(x)));
    kn_value table = filled(g, "table", KN_SHAPE(2, 2), square);
    kn_value parts[] = {kn_linear_with(x, filled(g, "linear", KN_SHAPE(2, 2), square), NULL),
                        kn_matmul(x, filled(g, "matmul", KN_SHAPE(2, 2), square)),
                        kn_add(kn_linear_with(x, table, NULL), kn_narrow(table, 0, 1, 1))};
    kn_output("y", kn_concat(3, parts, 0));
    return g;
}

static void expect_outputs(kn_runner *runner, const float *wanted) {
    float y[6];
    EXPECT_OK(kn_run(runner, NULL, (void *[]){y}, &why));
    assert_memory_equal(y, wanted, sizeof y);
}

static void adapters_add_their_update_and_merge(void **unused) {
    (void)unused;
    kn_graph *base = three_matrices();
    kn_lora_options options = KN_LORA_DEFAULTS;
    options.rank = 1;
    options.alpha = 2;
    options.pattern = "*";
    kn_runner *adapted = runner_for(kn_graph_with_lora(base, &options, &why), FUSED, NULL, NULL);
    expect_outputs(adapted, (float[]){21, 43, 31, 42, 24, 47});

    /* 2 B A is [[0, 2], [0, 6]], which adds 20 and 60 to each product. */
    kn_weights *set = kn_runner_weights(adapted);
    const char *names[][2] = {
        {"linear.lora_a", "linear.lora_b"}, {"matmul.lora_a", "matmul.lora_b"}, {"table.lora_a", "table.lora_b"}};
    for (int i = 0; i < COUNT_OF(names); i++) {
        EXPECT_OK(kn_weights_set(set, &(kn_tensor){names[i][0], KN_F32, KN_SHAPE(1, 2), (float[]){0, 1}}, &why));
        EXPECT_OK(kn_weights_set(set, &(kn_tensor){names[i][1], KN_F32, KN_SHAPE(2, 1), (float[]){1, 3}}, &why));
    }
    const float updated[] = {41, 103, 51, 102, 44, 113};
    expect_outputs(adapted, updated);

    kn_weights *merged = kn_lora_merge(base, set, &why);
    assert_int_equal(kn_weights_count(merged), 3);
    expect_error(kn_lora_merge(base, merged, &why), KN_ERROR_INVALID, "holds no adapter");
    kn_runner *plain = runner_for(base, FUSED, merged, NULL);
    expect_outputs(plain, updated);
    kn_weights_free(merged);
    kn_runner_free(plain);
    kn_runner_free(adapted);
}

static size_t workspace_of_step(kn_graph *g) {
    kn_adam(kn_sum(kn_graph_find(g, KN_OUTPUTS, "y")), kn_scalar(g, 0.1), NULL);
    kn_program *program = kn_compile(g, NULL, &why);
    EXPECT_OK(program);
    size_t bytes = kn_program_workspace_bytes(program, 1);
    for (int i = 0; i < kn_program_count(program, 0, KN_STATES); i++)
        bytes += tensor_bytes(kn_program_tensor(program, 0, KN_STATES, i));
    kn_program_free(program);
    return bytes;
}

static void the_base_is_frozen(void **unused) {
    (void)unused;
    enum { WIDTH = 512 };
    kn_graph *base = kn_graph_new();
    kn_value x = kn_input(base, "x", KN_F32, KN_SHAPE(2, WIDTH));
    kn_output("y", kn_linear(kn_tanh(kn_linear(kn_tanh(kn_linear(x, "a", WIDTH)), "b", WIDTH)), "head", 2));
    kn_lora_options options = KN_LORA_DEFAULTS;
    options.also_trained = "head.*";
    kn_graph *adapted = kn_graph_with_lora(base, &options, &why);

    int trained = 0;
    kn_select_parameters(adapted, NULL, &trained);
    assert_int_equal(trained, 6);
    assert_true(kn_is_trained(kn_graph_find(adapted, KN_PARAMETERS, "head.bias")));
    assert_true(workspace_of_step(adapted) < WIDTH * WIDTH * sizeof(float) / 2);

    expect_error(kn_graph_with_lora(adapted, NULL, &why), KN_ERROR_INVALID, "has an optimizer already");
    options.pattern = "a.bias";
    expect_error(kn_graph_with_lora(base, &options, &why), KN_ERROR_INVALID, "\"a.bias\" matches no weight");
    options.rank = 0;
    expect_error(kn_graph_with_lora(base, &options, &why), KN_ERROR_INVALID, "at least 1");
    kn_graph_free(adapted);
    kn_graph_free(base);
}

/* Imports, adapts, calls with an edit, merges and saves. */
static bool tune(const char *path, kn_weights *adapter) {
    kn_onnx *model = kn_onnx_open(path, &why);
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.dim_count = 1;
    options.dims = &(kn_onnx_dim){"rows", 1};
    kn_graph *base = kn_onnx_import(model, &options, &why), *adapted = kn_graph_with_lora(base, NULL, &why);
    kn_graph *g = adapted ? kn_graph_new() : NULL;
    if (adapted && !g) why.status = KN_ERROR_MEMORY;

    if (g)
        kn_call_edited(g, adapted, 1, (kn_value[]){kn_ones(g, KN_F32, KN_SHAPE(1, 48))}, 1,
                       &(kn_edit){"hidden", doubled, NULL}, NULL);
    kn_weights *merged = kn_graph_ok(g, &why) ? kn_lora_merge(base, adapter, &why) : NULL;
    bool ok = merged && kn_onnx_save(model, merged, "tuned.onnx", &why);

    kn_weights_free(merged);
    kn_graph_free(g);
    kn_graph_free(adapted);
    kn_graph_free(base);
    kn_onnx_free(model);
    return ok;
}

static void each_allocation_may_fail(void **unused) {
    (void)unused;
    static const float zeros[48];
    const kn_tensor parts[] = {{"y.weight.lora_a", KN_F32, KN_SHAPE(1, 48), zeros},
                               {"y.weight.lora_b", KN_F32, KN_SHAPE(48, 1), zeros},
                               {"y.weight.lora_scale", KN_F32, KN_SCALAR, zeros}};
    kn_weights *adapter = kn_weights_new(0);
    for (int i = 0; i < COUNT_OF(parts); i++) EXPECT_OK(kn_weights_set(adapter, &parts[i], &why));

    const char *paths[] = {SOURCE_DIR "/tests/cli/lora/floats.onnx", SOURCE_DIR "/tests/cli/lora/dequantized.onnx"};
    arenas_allocate_singly = true;
    for (int i = 0; i < COUNT_OF(paths); i++) {
        bool failed = true;
        for (long count = 0; failed; count++) {
            why.status = KN_OK;
            fail_allocation_after(count);
            bool ok = tune(paths[i], adapter);
            failed = an_allocation_failed();
            if (!ok && (!failed || why.status != KN_ERROR_MEMORY)) fail_msg("allocation %ld: %s", count, why.message);
        }
    }
    arenas_allocate_singly = false;
    fail_allocation_after(-1);
    kn_weights_free(adapter);
}

/* ---- Steps ---- */

static void schedules_follow_the_runs(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value both[] = {kn_warmup_schedule(kn_run_count(g, "step"), 8, 4),
                       kn_cosine_schedule(kn_run_count(g, "step"), 8, 5, 2, 4)};
    kn_output("rates", kn_stack(2, both, 0));
    kn_runner *runner = runner_for(g, FUSED, NULL, NULL);

    const float wanted[][2] = {{0, 0}, {2, 4}, {4, 8}, {6, 7}, {8, 5}, {8, 4}, {8, 4}};
    for (int i = 0; i < COUNT_OF(wanted); i++) {
        float rates[2];
        EXPECT_OK(kn_run(runner, NULL, (void *[]){rates}, &why));
        assert_memory_equal(rates, wanted[i], sizeof rates);
    }
    kn_runner_free(runner);
}

static void optimizers_clip_and_skip_as_one(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value slope = kn_input(g, "slope", KN_F32, KN_SCALAR), zero = kn_zeros_like(slope);
    kn_value loss = kn_add(kn_affine(kn_parameter("a", zero), 3, 0), kn_mul(kn_parameter("b", zero), slope));
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.norm = kn_output("norm", kn_gradient_norm(loss, NULL));
    options.clip_norm = 1;
    options.skip_nonfinite = true;
    options.pattern = "a";
    kn_sgd(loss, kn_scalar(g, 1), &options);
    options.pattern = "b";
    kn_adam(loss, kn_scalar(g, 1), &options);
    kn_runner *runner = runner_for(g, FUSED, NULL, NULL);

    const float slopes[] = {NAN, INFINITY, 4};
    float norm;
    for (int i = 0; i < COUNT_OF(slopes); i++)
        EXPECT_OK(kn_run(runner, (const void *[]){&slopes[i]}, (void *[]){&norm}, &why));
    assert_true(norm == 5);
    assert_float_equal(number_in(kn_runner_weights(runner), "a", 0), -0.6, 1e-6);
    assert_float_equal(number_in(kn_runner_state(runner), "adam.b.mean", 0), 0.08, 1e-6);
    assert_true(number_in(kn_runner_state(runner), "adam.b.steps", 0) == 1);
    assert_true(number_in(kn_runner_state(runner), "sgd.a.skipped", 0) == 2);
    kn_runner_free(runner);
}

/* One rank's two halves have to do what the whole step does. */
static void such_a_step_splits_for_ranks(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2));
    kn_value loss = kn_mean(kn_mul(x, kn_parameter("w", kn_zeros(g, KN_F32, KN_SCALAR))));
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.norm = kn_gradient_norm(loss, NULL);
    options.clip_norm = 1;
    options.skip_nonfinite = true;
    kn_sgd(loss, kn_warmup_schedule(kn_run_count(g, "step"), 8, 4), &options);

    kn_runner *first = runner_for(kn_step_gradients(g, NULL, &why), FUSED, NULL, NULL);
    kn_runner *second = runner_for(kn_step_update(g, &why), FUSED, kn_runner_weights(first), kn_runner_state(first));
    const float rows[][2] = {{2, 4}, {2, 4}, {NAN, 4}, {2, 4}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        float buffer[16];
        EXPECT_OK(kn_run(first, (const void *[]){rows[i]}, (void *[]){buffer}, &why));
        EXPECT_OK(kn_run(second, (const void *[]){buffer}, NULL, &why));
    }
    assert_float_equal(number_in(kn_runner_weights(first), "w", 0), -(0 + 2 + 6), 1e-4);
    kn_runner_free(first);
    kn_runner_free(second);
    kn_graph_free(g);
}

static void ignored_labels_do_not_count(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value logits = given(g, KN_F64, KN_SHAPE(3, 2), NUMBERS(0, log(3), 5, 6, 0, 0));
    kn_value loss = kn_mean_cross_entropy(logits, given(g, KN_I32, KN_SHAPE(3), NUMBERS(0, -100, 1)), -100);
    kn_value parts[] = {kn_unsqueeze(loss, 0), kn_flatten(kn_grad(loss, logits), 0, -1)};
    expect_values(kn_concat(2, parts, 0), 1e-12, NUMBERS(log(8) / 2, -0.375, 0.375, 0, 0, 0.25, -0.25));
}

static void categorical_draws_follow_the_softmax(void **unused) {
    (void)unused;
    enum { DRAWS = 100000 };
    kn_graph *g = kn_graph_new();
    kn_value logits = kn_constant(g, KN_F32, KN_SHAPE(4, 1), (float[]){-INFINITY, 50, 50 + logf(3), 50 + logf(6)});
    kn_value drawn = kn_categorical(kn_broadcast_to(logits, KN_SHAPE(4, DRAWS)), 0);
    expect_values(kn_mean_over(kn_one_hot(drawn, 4, KN_F32), KN_AXES(0), false), 0.03, NUMBERS(0, 0.1, 0.3, 0.6));
}

static void a_number_of_the_run_adopts_a_type(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value rate = kn_as_number(given(g, KN_F64, KN_SCALAR, NUMBERS(0.1)));
    assert_int_equal(kn_dtype_of(kn_mul(any_input(g, KN_F16, KN_SHAPE(2)), rate)), KN_F16);
    expect_values(kn_mul(given(g, KN_F64, KN_SHAPE(1), NUMBERS(1)), rate), 0, NUMBERS(0.1));
}

static void expect_text_of(kn_tensor t, const char *wanted) {
    char *text = kn_tensor_text(&t, &why);
    EXPECT_OK(text);
    assert_string_equal(text, wanted);
    kn_free(text);
}

static void tensors_print(void **unused) {
    (void)unused;
    static uint8_t many[1001] = {1, 2, 3, 4, [1000] = 255};
    expect_text_of((kn_tensor){"w", KN_F32, KN_SHAPE(2, 2), (float[]){0.1F, -NAN, INFINITY, 1e-9F}},
                   "w f32[2,2] =\n[[0.1, nan],\n [inf, 1e-09]]");
    expect_text_of((kn_tensor){NULL, KN_C64, KN_SCALAR, (float[]){1, -2}}, "c64[] = 1-2i");
    expect_text_of((kn_tensor){NULL, KN_I64, KN_SHAPE(3, 0), NULL}, "i64[3,0] = []");
    expect_text_of((kn_tensor){NULL, KN_U8, KN_SHAPE(1001), many}, "u8[1001] = [1, 2, 3, ..., 0, 0, 255]");
    expect_error(kn_tensor_text(&(kn_tensor){NULL, KN_F32, KN_SHAPE(1), NULL}, &why), KN_ERROR_INVALID, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(edits_replace_parameters_and_reach_inner_values),
                                       cmocka_unit_test(an_imported_models_values_have_their_names),
                                       cmocka_unit_test(adapters_add_their_update_and_merge),
                                       cmocka_unit_test(the_base_is_frozen),
                                       cmocka_unit_test(each_allocation_may_fail),
                                       cmocka_unit_test(schedules_follow_the_runs),
                                       cmocka_unit_test(optimizers_clip_and_skip_as_one),
                                       cmocka_unit_test(such_a_step_splits_for_ranks),
                                       cmocka_unit_test(ignored_labels_do_not_count),
                                       cmocka_unit_test(categorical_draws_follow_the_softmax),
                                       cmocka_unit_test(a_number_of_the_run_adopts_a_type),
                                       cmocka_unit_test(tensors_print)};
    return RUN_IN_SCRATCH(tests);
}
