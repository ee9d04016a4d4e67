/* Each unary elementary function on all 2^32 f32 inputs: `test_f32_sweep [CPU [FUNCTION...]]`.
 *
 * libm would take minutes for each, so one kernel compares the f32 function with Kiln's f64 one, which test_elementary
 * holds to libm. The worst input is then measured against libm itself, and the two figures have to agree. */
#include "tests/numerics/elementary.h"
#include <stdio.h>

enum { BLOCK = 1 << 16 };

/* ulp_error, as a graph. */
static ir_node *error_of(const elementary *e, ir_node *x) {
    ir_node *got = apply_elementary(e, x, NULL), *want = apply_elementary(e, ir_cast(x, KN_F64), NULL);
    ir_node *rounded = ir_cast(want, KN_F32), *size = ir_unary(IR_ABS, want);
    ir_node *exponent = ir_binary(IR_AND, ir_bitcast(ir_with(IR_MAX, size, FLT_MIN), KN_U64),
                                  ir_like_bits(ir_bitcast(size, KN_U64), UINT64_C(0x7ff) << 52));
    ir_node *per_ulp = ir_binary(IR_SUB, ir_like_bits(exponent, (UINT64_C(2046) + 23) << 52), exponent);
    ir_node *error = ir_unary(IR_ABS, ir_binary(IR_SUB, ir_cast(got, KN_F64), want));
    error = ir_cast(ir_binary(IR_MUL, error, ir_bitcast(per_ulp, KN_F64)), KN_F32);
    ir_node *none = ir_like(error, 0), *wrong = ir_like(error, INFINITY);
    ir_node *differing = ir_binary(IR_XOR, ir_bitcast(got, KN_I32), ir_bitcast(rounded, KN_I32));
    ir_node *has_to_match =
        ir_binary(IR_OR, ir_with(IR_EQ, ir_unary(IR_ABS, rounded), INFINITY), ir_with(IR_EQ, want, 0));
    error = ir_select(has_to_match, ir_select(ir_with(IR_EQ, differing, 0), none, wrong), error);
    error = ir_select(ir_with(IR_LT, differing, 0), wrong, error);
    if (e->op == IR_EXP)
        error = ir_select(ir_binary(IR_AND, ir_with(IR_EQ, got, 0), ir_with(IR_LT, want, FLT_MIN)), none, error);
    ir_node *got_nan = ir_binary(IR_NE, got, got);
    return ir_select(ir_binary(IR_NE, rounded, rounded), ir_select(got_nan, none, wrong),
                     ir_select(got_nan, wrong, error));
}

/* Both graphs take the bits of a block's first input. One gives the largest error, the other the results. */
static kn_graph *block_graph(const elementary *e, bool gives_error) {
    kn_graph *g = kn_graph_new();
    ir_node *first = ir_broadcast(kn_input(g, "first", KN_U32, KN_SHAPE(1)), IR_DIMS(BLOCK));
    ir_node *x = ir_bitcast(ir_binary(IR_ADD, first, ir_cast(ir_iota(g, KN_I32, IR_DIMS(BLOCK), 0), KN_U32)), KN_F32);
    kn_output("y", gives_error ? ir_reduce(IR_MAX, error_of(e, x), 1) : apply_elementary(e, x, NULL));
    return g;
}

static kn_runner *block_runner(const elementary *e, const char *cpu, bool gives_error) {
    kn_graph *g = block_graph(e, gives_error);
    kn_error error;
    kn_program *program = compile_as(g, (setting){.cpu = cpu}, &error);
    if (!program) fail_msg("%s", error.message);
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.threads = 1;
    kn_runner *runner = kn_runner_new_with(program, NULL, &options, NULL);
    kn_program_free(program);
    kn_graph_free(g);
    return runner;
}

static double error_by_libm(const elementary *e, const char *cpu, uint32_t first, double *input) {
    static float results[BLOCK];
    kn_runner *runner = block_runner(e, cpu, false);
    assert_true(kn_run(runner, (const void *[]){&first}, (void *[]){results}, NULL));
    kn_runner_free(runner);
    double worst = -1;
    for (uint32_t i = 0; i < BLOCK; i++) {
        double x = scalar_load(KN_F32, &(uint32_t){first + i}, 0).f, error = ulp_error(e, KN_F32, x, 0, results[i]);
        if (error > worst) *input = x;
        worst = fmax(worst, error);
    }
    return worst;
}

static bool sweep(const elementary *e, const char *cpu) {
    kn_runner *runner = block_runner(e, cpu, true);
    float worst = -1, error;
    uint32_t first = 0, worst_block = 0;
    do {
        assert_true(kn_run(runner, (const void *[]){&first}, (void *[]){&error}, NULL) && !isnan(error));
        if (error > worst) worst_block = first;
        worst = fmaxf(worst, error);
        first += BLOCK;
    } while (first);
    kn_runner_free(runner);
    double input = 0, by_libm = error_by_libm(e, cpu, worst_block, &input);
    printf("%-5s %.3f ULP (%.3f by libm) at %a\n", e->name, worst, by_libm, input);
    fflush(stdout);
    return worst <= PROMISED_ULP && fabs(worst - by_libm) < 1e-3;
}

static void every_input_is_within_the_promise(void **state) {
    char **arguments = *state;
    const char *cpu = arguments[0];
    int swept = 0, passed = 0;
    for (const elementary *e = elementaries; e < elementaries + ELEMENTARY_COUNT; e++) {
        bool chosen = !cpu || !arguments[1];
        for (char **name = arguments + 1; !chosen && *name; name++) chosen = strcmp(*name, e->name) == 0;
        swept += chosen && e->unary;
        passed += chosen && e->unary && sweep(e, cpu);
    }
    assert_true(swept > 0);
    assert_int_equal(passed, swept);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_input_is_within_the_promise, (void *)(argv + 1))};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
