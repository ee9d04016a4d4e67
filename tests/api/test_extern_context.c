/* An extern op's context reaches its function, and is no part of the compiled code. */
#include "tests/files/scratch.h"

static int shift(const void *const *inputs, void *const *outputs, void *context) {
    *(float *)outputs[0] = *(const float *)inputs[0] + (context ? *(float *)context : 100);
    return 0;
}

static kn_value shifted(kn_value x, float *amount) {
    kn_extern_options options = KN_EXTERN_DEFAULTS;
    options.operand_count = 1;
    options.operands = &x;
    kn_value y;
    return kn_extern(kn_graph_of(x), "shift", shift, amount, &options, &y);
}

static kn_graph *shifting(float *amount) {
    kn_graph *g = kn_graph_new();
    kn_output("y", shifted(kn_input(g, "x", KN_F32, KN_SCALAR), amount));
    return g;
}

static void expect_from_1(kn_runner *runner, float wanted) {
    float y;
    EXPECT_OK(kn_run(runner, (const void *[]){&(float){1}}, (void *[]){&y}, &why));
    assert_float_equal(y, wanted, 0);
    kn_runner_free(runner);
}

static void the_function_gets_it(void **state) {
    (void)state;
    const setting ways[] = {REFERENCE, EAGER, FUSED};
    float amount = 2;
    for (int i = 0; i < COUNT_OF(ways); i++) {
        expect_from_1(runner_for(shifting(&amount), ways[i], NULL, NULL), 3);
        expect_from_1(runner_for(shifting(NULL), ways[i], NULL, NULL), 101);
    }
    kn_graph *g = shifting(NULL);
    EXPECT_OK(kn_graph_save(g, "g.kiln", &why));
    kn_graph_free(g);
    g = kn_graph_load("g.kiln", &why);
    EXPECT_OK(kn_graph_set_extern(g, "shift", shift, &amount, &why));
    expect_error(kn_graph_set_extern(g, "shift", shift, NULL, &why), KN_ERROR_INVALID, "another function or context");
    expect_from_1(runner_for(g, FUSED, NULL, NULL), 3);
}

static kn_graph *starting_shifted(float *amount) {
    kn_graph *g = kn_graph_new();
    kn_value w = kn_parameter("w", shifted(kn_ones(g, KN_F32, KN_SCALAR), amount));
    kn_output("y", kn_add(kn_input(g, "x", KN_F32, KN_SCALAR), w));
    return g;
}

static void an_initialiser_may_call_it(void **state) {
    (void)state;
    const setting ways[] = {REFERENCE, EAGER, FUSED};
    float amount = 2;
    for (int i = 0; i < COUNT_OF(ways); i++)
        expect_from_1(runner_for(starting_shifted(&amount), ways[i], NULL, NULL), 4);
    kn_graph *g = starting_shifted(&amount);
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.weights_path = "w.safetensors";
    EXPECT_OK(kn_export(g, "m.o", &options, &why));
    kn_weights *saved = loaded_set("w.safetensors");
    expect_tensor(saved, (kn_tensor){"w", KN_F32, KN_SCALAR, &(float){3}});
    kn_weights_free(saved);
    kn_graph_free(g);
}

static void cached_code_serves_any_context(void **state) {
    (void)state;
    float amounts[] = {2, 5};
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.cache = true;
    options.cache_folder = "cache";
    for (int i = 0; i < 2; i++) {
        kn_graph *g = shifting(&amounts[i]);
        kn_program *program = kn_compile(g, &options, &why);
        assert_int_equal(kn_program_was_cached(program), i);
        expect_from_1(kn_runner_new(program, NULL, &why), 1 + amounts[i]);
        kn_program_free(program);
        kn_graph_free(g);
    }
}

static void a_name_has_one_context(void **state) {
    (void)state;
    float amount = 2;
    kn_graph *a = shifting(&amount), *b = shifting(NULL);
    kn_entry entries[] = {{.name = "a", .graph = a}, {.name = "b", .graph = b}};
    expect_error(kn_compile_entries(2, entries, NULL, &why), KN_ERROR_INVALID, "another function or context in entry");
    kn_graph_free(b);
    shifted(kn_graph_find(a, KN_INPUTS, "x"), NULL);
    expect_refusal(a, "already names another function or context");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_function_gets_it), cmocka_unit_test(an_initialiser_may_call_it),
        cmocka_unit_test(cached_code_serves_any_context), cmocka_unit_test(a_name_has_one_context)};
    return RUN_IN_SCRATCH(tests);
}
