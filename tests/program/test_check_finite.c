/* The option that names the first op to produce NaN or an infinity. */
#include "tests/program/programs.h"
#include <stdio.h>

/* With {1, 0, -2, x3} for the one input, the run fails in every mode with `part`; or, given NULL, succeeds. */
static void expect_outcome(kn_value y, float x3, int line, const char *part) {
    kn_graph *g = kn_graph_of(kn_output("y", y));
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.check_finite = true;
    for (options.mode = KN_FUSED; options.mode <= KN_REFERENCE; options.mode++) {
        kn_runner *runner = runner_for(g, options);
        kn_error error = {0};
        double result[64];
        bool ok = kn_run(runner, (const void *[]){(float[]){1, 0, -2, x3}}, (void *[]){result}, &error);
        kn_runner_free(runner);
        char place[64];
        snprintf(place, sizeof place, "test_check_finite.c:%d: ", line);
        if (!part && !ok) fail_msg("%s", error.message);
        if (part) expect_part(error.message, part);
        if (line) expect_part(error.message, place);
    }
    kn_graph_free(g);
}

static kn_value new_input(void) { return kn_input(kn_graph_new(), "x", KN_F32, KN_SHAPE(4)); }

static void the_first_op_is_named(void **state) {
    (void)state;
    expect_outcome(kn_sum(kn_log(kn_exp(kn_sqrt(kn_neg(new_input()))))), 3, __LINE__, "sqrt: produced NaN");
    expect_outcome(kn_tanh(kn_exp(kn_abs(new_input()))), 100, __LINE__, "exp: produced an infinity");
    expect_outcome(kn_exp(kn_cast(new_input(), KN_F16)), 12, __LINE__, "exp: produced an infinity");
    expect_outcome(kn_imag(kn_exp(kn_cast(new_input(), KN_C64))), 100, __LINE__, "exp: produced");
    expect_outcome(kn_argmax_over(kn_sqrt(new_input()), KN_AXES(0), false), 3, __LINE__, "sqrt: produced NaN");
    expect_outcome(kn_exp(new_input()), NAN, 0, "the input \"x\" holds NaN");
    expect_outcome(kn_sin(kn_neg(new_input())), INFINITY, __LINE__, "sin: produced NaN");
}

static void a_gradient_is_named_after_its_op(void **state) {
    (void)state;
    kn_value x = kn_square(new_input());
    int line = __LINE__ + 1;
    kn_value root = kn_sqrt(x);
    expect_outcome(kn_grad(kn_sum(root), x), 3, line, "gradient of sqrt: produced an infinity");
}

static int loop_line;

static void take_root(const kn_value *arguments, kn_value *results, void *context) {
    (void)context;
    loop_line = __LINE__ + 1;
    results[0] = kn_affine(kn_sqrt(arguments[0]), 1, -0.9);
}

static void loops_and_calls_are_checked_inside(void **state) {
    (void)state;
    for (int64_t steps = 1; steps <= 3; steps += 2) {
        kn_value x = kn_affine(kn_abs(new_input()), 1, 0.5), y;
        kn_scan_options scan = KN_SCAN_DEFAULTS;
        scan.carry_count = 1;
        scan.carries = &x;
        scan.length = steps;
        kn_scan(kn_graph_of(x), take_root, NULL, &scan, &y);
        expect_outcome(kn_exp(y), 3, steps > 1 ? loop_line : 0, steps > 1 ? "sqrt: produced NaN" : NULL);
    }
    kn_value x = new_input(), y;
    kn_checkpoint(kn_graph_of(x), take_root, NULL, 1, &x, 1, &y);
    expect_outcome(y, 3, loop_line, "sqrt: produced NaN");
}

static kn_value with_gradient(kn_value y, kn_value x) { return kn_add(kn_grad(kn_sum(kn_square(y)), x), kn_sum(y)); }

static void intended_infinities_pass(void **state) {
    (void)state;
    kn_value x = new_input();
    kn_graph *g = kn_graph_of(x);
    kn_value masked = kn_where(kn_lt(x, kn_scalar(g, 0)), kn_scalar(g, -INFINITY), x);
    expect_outcome(with_gradient(kn_softmax(kn_affine(masked, 2, 1), 0), x), 3, 0, NULL);
    expect_outcome(kn_softmax(kn_affine(new_input(), 2, 1), 0), -INFINITY, 0, NULL);
    x = new_input();
    expect_outcome(with_gradient(kn_add(kn_sigmoid(x), kn_silu(x)), x), -200, 0, NULL);
    x = new_input();
    expect_outcome(kn_grad(kn_sum(kn_sigmoid(x)), x), -200, 0, NULL);
    x = new_input();
    kn_value q = kn_reshape(x, KN_SHAPE(1, 1, 2, 2));
    kn_attention_options causal = KN_ATTENTION_DEFAULTS;
    causal.causal = true;
    expect_outcome(with_gradient(kn_attention(q, q, q, &causal), x), 3, 0, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_op_is_named), cmocka_unit_test(a_gradient_is_named_after_its_op),
        cmocka_unit_test(loops_and_calls_are_checked_inside), cmocka_unit_test(intended_infinities_pass)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
