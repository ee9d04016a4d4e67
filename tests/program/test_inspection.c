/* Taps, profiles and drawings. */
#include "tests/program/programs.h"
#include <stdio.h>

typedef struct tap_log {
    char text[256];
    int calls_left;
} tap_log;

static bool write_down(const kn_tensor *value, void *context) {
    tap_log *log = context;
    size_t used = strlen(log->text);
    snprintf(log->text + used, sizeof log->text - used, "%s:%s/%d/%lld=%g ", value->name, kn_dtype_name(value->dtype),
             value->shape.rank, (long long)kn_shape_size(value->shape), get_number(value, number_count(value) - 1));
    return --log->calls_left != 0;
}

/* The graph's input is {1, 2}, and its output's first number is `result`. */
static void expect_taps(kn_value y, float result, const char *expected) {
    kn_graph *g = kn_graph_of(y);
    if (!kn_graph_count(g, KN_OUTPUTS)) kn_output("y", y);
    for (int i = 0; i < 6; i++) {
        tap_log log = {.calls_left = -1};
        kn_compile_options options = KN_COMPILE_DEFAULTS;
        options.mode = (kn_mode)(i / 2);
        options.tap = i % 2 ? write_down : NULL;
        options.tap_context = &log;
        kn_runner *runner = runner_for(g, options);
        float out[4];
        const void *in[] = {(float[]){1, 2}};
        assert_true(kn_run(runner, in, (void *[]){out}, NULL));
        assert_float_equal(out[0], result, 0);
        assert_string_equal(log.text, options.tap ? expected : "");
        kn_error error = {0};
        log.calls_left = 1;
        assert_int_equal(kn_run(runner, in, (void *[]){out}, &error), !options.tap);
        if (options.tap) expect_part(error.message, "tap: the tap's callback ended the run");
        kn_runner_free(runner);
    }
    kn_graph_free(g);
}

static kn_value new_input(void) { return kn_input(kn_graph_new(), "x", KN_F32, KN_SHAPE(2)); }

static void square_with_tap(const kn_value *arguments, kn_value *results, void *context) {
    (void)context;
    results[0] = kn_square(kn_tap(arguments[0], "in"));
}

static kn_value squared_three_times(kn_value x) {
    kn_scan_options scan = KN_SCAN_DEFAULTS;
    scan.carry_count = 1;
    scan.carries = &x;
    scan.length = 3;
    kn_value y;
    return kn_scan(kn_graph_of(x), square_with_tap, NULL, &scan, &y);
}

static kn_value squared_by_sample(kn_value x) {
    kn_vmap_options vmap = KN_VMAP_DEFAULTS;
    vmap.operand_count = 1;
    vmap.operands = &x;
    kn_value y;
    return kn_vmap(kn_graph_of(x), square_with_tap, NULL, &vmap, &y);
}

static void taps_see_values_and_change_none(void **state) {
    (void)state;
    expect_taps(kn_tap(kn_sum(kn_tap(kn_neg(new_input()), "a")), "b"), -3, "a:f32/1/2=-2 b:f32/0/1=-3 ");
    expect_taps(squared_three_times(new_input()), 1, "in:f32/1/2=2 in:f32/1/2=4 in:f32/1/2=16 ");
    expect_taps(squared_by_sample(new_input()), 1, "in:f32/0/1=1 in:f32/0/1=2 ");
    kn_value x = new_input();
    expect_taps(kn_imag(kn_tap(kn_complex(x, kn_neg(x)), "z")), -1, "z:c64/1/2=-2 ");
    x = new_input();
    expect_taps(kn_grad(kn_sum(kn_square(kn_tap(x, "x"))), x), 2, "x:f32/1/2=2 ");
    x = new_input();
    expect_taps(kn_add(x, kn_tap(kn_ones(kn_graph_of(x), KN_I8, KN_SHAPE(2)), "one")), 2, "one:i8/1/2=1 ");
    x = new_input();
    expect_refusal(kn_graph_of(kn_tap(x, NULL)), "the label is NULL");
}

static void a_tap_survives_saving(void **state) {
    (void)state;
    kn_graph *g = kn_graph_of(kn_output("saved", kn_tap(new_input(), "a_1 \"\xc3\xa9")));
    char *saved = kn_graph_text(g, NULL);
    assert_non_null(saved);
    kn_graph *loaded = kn_graph_parse(saved, strlen(saved), NULL);
    assert_non_null(loaded);
    kn_free(saved);
    kn_graph_free(g);
    expect_taps(kn_graph_find(loaded, KN_OUTPUTS, "saved"), 1, "a_1 \"\xc3\xa9:f32/1/2=2 ");
}

static void a_tap_without_a_callback_leaves_nothing(void **state) {
    (void)state;
    char *code[2];
    for (int taps = 0; taps < 2; taps++) {
        kn_value x = kn_exp(new_input());
        kn_output("y", kn_neg(taps ? kn_tap(squared_by_sample(x), "outer") : kn_square(x)));
        code[taps] = kn_show(kn_graph_of(x), KN_STAGE_LOOPS, NULL, NULL);
        kn_graph_free(kn_graph_of(x));
    }
    assert_string_equal(code[0], code[1]);
    kn_free(code[0]);
    kn_free(code[1]);
}

static void a_profile_counts_work_and_time(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new(), *loop = kn_graph_of(kn_output("y", squared_three_times(new_input())));
    kn_value a = kn_input(g, "a", KN_F32, KN_SHAPE(8, 16));
    kn_output("y", kn_relu(kn_neg(kn_matmul(a, kn_input(g, "b", KN_F32, KN_SHAPE(16, 32))))));
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.profile = true;
    kn_program *program = kn_compile_entries(
        2, (kn_entry[]){{.name = "product", .graph = g}, {.name = "loop", .graph = loop}}, &options, NULL);
    kn_runner *runner = kn_runner_new(program, NULL, NULL);
    static float in[16 * 32], out[8 * 32];
    for (int i = 0; i < 4; i++)
        assert_true(kn_run_entry(runner, i % 2, (const void *[]){in, in}, (void *[]){out}, NULL));
    const kn_kernel_profile *product = kn_runner_profile(runner, 0, 0), *k;
    assert_null(kn_runner_profile(runner, 0, 1));
    assert_string_equal(product->ops, "matmul, neg, relu");
    assert_int_equal(product->flops, 8 * 32 * (2 * 16 + 2));
    assert_int_equal(product->bytes, 4 * (8 * 16 + 16 * 32 + 8 * 32));
    assert_true(product->calls == 2 && product->seconds > 0);
    double squares = 0;
    for (int i = 0; (k = kn_runner_profile(runner, 1, i)); i++) squares += k->flops * (double)k->calls;
    assert_int_equal(squares, 2 * 3 * 2);
    kn_runner_clear_profile(runner);
    assert_true(product->calls == 0 && product->seconds == 0);
    kn_runner_free(runner);
    runner = runner_for(g, OPTIONS);
    assert_null(kn_runner_profile(runner, 0, 0));
    kn_runner_free(runner);
    kn_program_free(program);
    kn_graph_free(g);
    kn_graph_free(loop);
}

static void a_drawing_groups_ops_and_keeps_names_inert(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x\", URL=\"a\\N\n<b>&#34;\xff", KN_F32, KN_SHAPE(4, 8));
    kn_push_scope(g, "\"]; evil");
    kn_output("y", squared_three_times(kn_tanh(kn_relu(kn_linear(x, "layer", 16)))));
    char *dot = kn_show(g, KN_STAGE_DOT, NULL, NULL);
    assert_non_null(dot);
    expect_part(dot, "label=\"kernel 0\"");
    expect_part(dot, "label=\"scan\"");
    expect_part(dot, "relu\\ntanh\\n%22]; evil\\nf32[4,16]");
    expect_part(dot, "label=\"x%22, URL=%22a%5CN%0A%3Cb%3E%26#34;%FF\\n\"");
    assert_null(strstr(dot, "\"]; evil"));
    kn_free(dot);
    kn_graph_free(g);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(taps_see_values_and_change_none), cmocka_unit_test(a_tap_survives_saving),
        cmocka_unit_test(a_tap_without_a_callback_leaves_nothing), cmocka_unit_test(a_profile_counts_work_and_time),
        cmocka_unit_test(a_drawing_groups_ops_and_keeps_names_inert)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
