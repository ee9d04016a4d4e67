/* Graphs that are saved and loaded: the same bits, the same text, and the tensor file beside it. */
#include "tests/files/scratch.h"
#include "tests/random/generator.h"
#include <locale.h>
#include <sys/stat.h>

static kn_graph *loaded_graph(const char *path) {
    kn_graph *g = kn_graph_load(path, &why);
    EXPECT_OK(g);
    return g;
}

static void expect_same_results(const kn_graph *a, const kn_graph *b, setting how) {
    tensors inputs = random_inputs(a, 1), want, got;
    EXPECT_OK(run_graph(a, how, &inputs, 2, &want, &why) && run_graph(b, how, &inputs, 2, &got, &why));
    assert_true(same_bits(&want, &got));
    for (int i = 0; i < want.count; i++) assert_string_equal(want.at[i].name, got.at[i].name);
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
}

/* Saves and loads, and checks that saving that gives the same text. */
static kn_graph *round_trip(const kn_graph *g) {
    mkdir("again", 0700);
    EXPECT_OK(kn_graph_save(g, "g.kiln", &why));
    kn_graph *back = loaded_graph("g.kiln");
    EXPECT_OK(kn_graph_save(back, "again/g.kiln", &why));
    expect_same_files("g.kiln", "again/g.kiln");
    return back;
}

static void expect_same_stage(const kn_graph *a, const kn_graph *b, kn_stage stage, kn_mode mode) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.mode = mode;
    char *first = kn_show(a, stage, &options, &why), *second = kn_show(b, stage, &options, &why);
    EXPECT_OK(first && second);
    assert_string_equal(first, second);
    kn_free(first);
    kn_free(second);
}

static uint64_t graph_count = 120;

/* Equal loops mean equal bits, and cost less than generating code. */
static void random_graphs_come_back_the_same(void **unused) {
    (void)unused;
    for (uint64_t seed = 0; seed < graph_count; seed++) {
        kn_graph *g = generate_graph(seed, UINT32_MAX, &(kn_dtype){0}), *back = round_trip(g);
        EACH (known, g->externs)
            kn_graph_set_extern(back, known.name, (kn_extern_function)known.function, known.context,
                                NULL); /* if live */
        expect_same_stage(g, back, KN_STAGE_LOOPS, seed % 2 ? KN_EAGER : KN_FUSED);
        expect_same_results(g, back, seed % 20 ? REFERENCE : FUSED);
        kn_graph_free(g);
        kn_graph_free(back);
    }
}

static void constants_keep_every_bit(void **unused) {
    (void)unused;
    enum { COUNT = 1 << 16 };
    static uint64_t data[2 * COUNT];
    const double edges[] = {0.0,  -0.0, INFINITY,  -INFINITY, NAN,
                            -NAN, 0.1,  0x1p-1074, 0x1p-149,  1.7976931348623157e308};
    setlocale(LC_NUMERIC, ""); /* the long suite runs this with a decimal comma */
    for (kn_dtype type = KN_BOOL; dtype_is_valid(type); type++) {
        kn_dtype part = dtype_part(type);
        uint64_t state = type;
        for (int i = 0; i < COUNT_OF(data); i++)
            data[i] = type == KN_BOOL ? next_random(&state) & 0x10101 : next_random(&state);
        for (int i = 0; i < COUNT_OF(edges); i++)
            scalar_store(part, data, i, scalar_cast((scalar){.f = edges[i]}, KN_F64, part));
        if (dtype_is_inexact(type)) data[12] = part == KN_F64 ? 0xfff0000000000001 : 0x7f800001ffc12345;
        for (int i = 0; dtype_is_half(type) && i < COUNT; i++) scalar_store(KN_U16, data, i, (scalar){.i = i});
        kn_graph *g = kn_graph_new();
        kn_value c = kn_output("c", kn_constant(g, type, KN_SHAPE(dtype_is_half(type) ? COUNT : 2000), data));
        char *source = kn_graph_text(g, &why);
        kn_graph *const loaded[] = {kn_graph_parse(source, strlen(source), &why), round_trip(g)};
        EXPECT_OK(loaded[0]);
        for (int i = 0; i < COUNT_OF(loaded); i++) {
            assert_memory_equal(kn_graph_find(loaded[i], KN_OUTPUTS, "c")->data, data, ir_bytes(c));
            kn_graph_free(loaded[i]);
        }
        kn_free(source);
        kn_graph_free(g);
    }
    setlocale(LC_NUMERIC, "C");
}

static void a_training_step_comes_back_the_same(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_push_scope(g, "a \"b\"\n\xc3\xa9#");
    kn_value x = kn_add(kn_input(g, "x", KN_F32, KN_SHAPE(4, 3)), kn_normal(g, KN_F32, KN_SHAPE(4, 3), 0, 1));
    kn_value logits = kn_linear(kn_relu(kn_linear(x, "hidden", 8)), "logits", 3);
    kn_value loss = kn_mean(kn_softmax_cross_entropy(logits, kn_input(g, "y", KN_I32, KN_SHAPE(4))));
    kn_adam(kn_output("loss", loss), kn_scalar(g, 0.01), NULL);
    assert_true(LIST_PUSH(&g->arena, g->variables.items[0]->aliases, "Gemm_0"));
    kn_graph *back = round_trip(g);
    assert_string_equal(back->variables.items[0]->aliases.items[0], "Gemm_0");
    expect_same_results(g, back, EAGER);
    assert_int_equal(kernel_count(back, KN_EAGER), kernel_count(g, KN_EAGER));

    kn_error before, after;
    tensors inputs = random_inputs(g, 1), results[2];
    set_number(&inputs.at[1], 0, 3);
    assert_false(run_graph(g, REFERENCE, &inputs, 1, &results[0], &before));
    assert_false(run_graph(back, REFERENCE, &inputs, 1, &results[1], &after));
    assert_non_null(strstr(after.message, "test_graph_files.c:"));
    assert_string_equal(after.message, before.message);
    free_tensors(&inputs);
    free_tensors(&results[0]);
    free_tensors(&results[1]);
    kn_graph_free(g);
    kn_graph_free(back);
}

static int triple(const void *const *inputs, void *const *outputs, void *context) {
    (void)context;
    *(float *)outputs[0] = 3 * *(const float *)inputs[0];
    return 0;
}

static void an_extern_op_is_bound_after_loading(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SCALAR), y;
    kn_extern_options options = KN_EXTERN_DEFAULTS;
    options.operand_count = 1;
    options.operands = &x;
    kn_output("y", kn_extern(g, "triple", triple, NULL, &options, &y));
    kn_graph *back = round_trip(g), *caller = kn_graph_new();
    expect_error(kn_compile(back, NULL, &why), KN_ERROR_INVALID, "\"triple\"");
    expect_error(kn_graph_set_extern(back, "treble", triple, NULL, &why), KN_ERROR_INVALID, "no extern op \"treble\"");
    EXPECT_OK(kn_graph_set_extern(back, "triple", triple, NULL, &why));
    expect_values(kn_call(caller, back, 1, (kn_value[]){given(caller, KN_F32, KN_SCALAR, NUMBERS(2))}, NULL), 0,
                  NUMBERS(6));
    kn_graph_free(g);
    kn_graph_free(back);
}

static void triple_a_constant(const kn_value *in, kn_value *out, void *g) {
    (void)in;
    kn_extern_options options = KN_EXTERN_DEFAULTS;
    options.operand_count = 1;
    options.operands = (kn_value[]){kn_full(g, KN_F32, KN_SCALAR, 2)};
    kn_extern(g, "triple", NULL, NULL, &options, out);
}

/* It reads nothing from around the branch, so closing the body does not build it again. */
static void an_extern_op_in_a_branch_is_bound_later(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value y;
    kn_cond(given(g, KN_BOOL, KN_SCALAR, NUMBERS(1)), triple_a_constant, triple_a_constant, g, 0, NULL, 1, &y);
    EXPECT_OK(kn_graph_set_extern(g, "triple", triple, NULL, &why));
    expect_values(y, 0, NUMBERS(6));
}

/* y = sum(w) + the sum of 100 constants that are all `step`; w is stored as bf16 {1.5, 2}. */
static void save_with_tensors(const char *path, float step) {
    float steps[100];
    for (int i = 0; i < COUNT_OF(steps); i++) steps[i] = step;
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_add(kn_sum(kn_loaded_parameter(g, "w", KN_F32, KN_SHAPE(2))),
                          kn_sum(kn_constant(g, KN_F32, KN_SHAPE(100), steps))));
    kn_weights *set = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(set, &(kn_tensor){"w", KN_BF16, KN_SHAPE(1), (uint16_t[]){0}}, &why));
    expect_error(kn_graph_set_weights(g, set, &why), KN_ERROR_INVALID, "\"w\" is bf16[1]");
    EXPECT_OK(kn_weights_set(set, &(kn_tensor){"w", KN_BF16, KN_SHAPE(2), (uint16_t[]){0x3fc0, 0x4000}}, &why));
    EXPECT_OK(kn_graph_set_weights(g, set, &why) && kn_graph_save(g, path, &why));
    kn_weights_free(set);
    kn_graph_free(g);
}

static void expect_sum(const char *path, double sum) {
    kn_graph *g = loaded_graph(path);
    assert_int_equal(kn_weights_count(kn_graph_weights(g)), 1);
    tensors results = results_of_run(g, REFERENCE);
    assert_true(get_number(&results.at[0], 0) == sum);
    free_tensors(&results);
    kn_graph_free(g);
}

static void move(const char *from, const char *to) { assert_int_equal(rename(from, to), 0); }

static void the_tensor_file_is_found_again(void **unused) {
    (void)unused;
    assert_int_equal(mkdir("moved", 0700), 0);
    save_with_tensors("m.kiln", 1);
    move("m.kiln", "moved/renamed.kiln");
    expect_error(kn_graph_load("moved/renamed.kiln", &why), KN_ERROR_IO,
                 "2:9: the graph's tensor file \"moved/m.kiln.safetensors\" is missing");
    move("m.kiln.safetensors", "moved/m.kiln.safetensors");
    expect_sum("moved/renamed.kiln", 103.5);
    move("moved/m.kiln.safetensors", "moved/renamed.kiln.safetensors");
    assert_int_equal(symlink("moved/renamed.kiln", "link.kiln"), 0);
    expect_sum("link.kiln", 103.5);

    kn_graph *g = loaded_graph("link.kiln");
    kn_weights *weights = loaded_set("moved/renamed.kiln.safetensors");
    expect_same_sets(weights, kn_graph_weights(g));
    EXPECT_OK(kn_graph_save(g, "link.kiln", &why));
    expect_sum("moved/renamed.kiln", 103.5);
    assert_int_equal(files_in("moved"), 2);
    EXPECT_OK(kn_weights_save(weights, "moved/renamed.kiln.safetensors", &why));
    expect_error(kn_graph_load("link.kiln", &why), KN_ERROR_FORMAT, "\"kiln.constant.0\" is missing");
    kn_weights_free(weights);
    kn_graph_free(g);
}

static void a_pair_from_two_saves_is_noticed(void **unused) {
    (void)unused;
    save_with_tensors("old.kiln", 1);
    save_with_tensors("new.kiln", 2);
    kn_weights *file = tensor_file_read("new.kiln.safetensors", &why);
    char pending[64];
    snprintf(pending, sizeof pending, "new.kiln.safetensors.%s", kn_weights_metadata(file, GRAPH_KEY));
    kn_weights_free(file);
    /* What a kill leaves between replacing the text and renaming the tensors. */
    move("new.kiln.safetensors", pending);
    move("old.kiln.safetensors", "new.kiln.safetensors");
    expect_sum("new.kiln", 203.5);
    assert_int_equal(unlink(pending), 0);
    expect_error(kn_graph_load("new.kiln", &why), KN_ERROR_FORMAT, "saved with another graph");
}

int main(int argc, char **argv) {
    if (argc > 1) graph_count = strtoull(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_come_back_the_same),
        cmocka_unit_test(constants_keep_every_bit),
        cmocka_unit_test(a_training_step_comes_back_the_same),
        cmocka_unit_test(an_extern_op_is_bound_after_loading),
        cmocka_unit_test(an_extern_op_in_a_branch_is_bound_later),
        cmocka_unit_test(the_tensor_file_is_found_again),
        cmocka_unit_test(a_pair_from_two_saves_is_noticed),
    };
    return RUN_IN_SCRATCH(tests);
}
