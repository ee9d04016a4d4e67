/* Loops and branches are nodes of one CUDA graph, and give the CPU's results. An argument gives the driver an older
 * version, with which the host has to decide. */
#include "tests/cuda/emulator/control.h"
#include "tests/files/scratch.h"
#include "tests/transform/pairs.h"
#include <stdlib.h>

enum { SIDE = 8, ELEMENTS = SIDE * SIDE, MOST_STEPS = 6 };

static bool host_decides;

/* ---- Models: a square matrix x and an integer n give another matrix ---- */

typedef struct parts {
    kn_value n;
    kn_function step; /* of the loop, on the matrix alone */
} parts;

static kn_value integer(kn_value near, int64_t value) { return kn_integer(kn_graph_of(near), value); }
static kn_value n_of(void *context) { return ((parts *)context)->n; }

#define FUNCTION(name, result)                                                                                         \
    static void name(const kn_value *in, kn_value *out, void *context) {                                               \
        kn_value x = in[0];                                                                                            \
        (void)context;                                                                                                 \
        out[0] = result;                                                                                               \
    }

FUNCTION(shrink, kn_affine(x, 0.75, 0.5))
FUNCTION(negate, kn_neg(x))
FUNCTION(keep, x)
FUNCTION(multiply, kn_tanh(kn_matmul(x, kn_affine(x, 0.25, 0.125))))

static void has_steps_left(const kn_value *in, kn_value *out, void *context) { out[0] = kn_lt(in[1], n_of(context)); }

static void count_step(const kn_value *in, kn_value *out, void *context) {
    ((parts *)context)->step(in, out, context);
    out[1] = kn_add(in[1], integer(in[1], 1));
}

/* n steps. */
static kn_value loop_of(kn_function step, void *context, kn_value x) {
    parts inner = {n_of(context), step};
    return while_of(has_steps_left, count_step, &inner, -1, VALUES(x, kn_zeros(kn_graph_of(x), KN_I32, KN_SCALAR)));
}

static kn_value is_above(kn_value x, int64_t limit) { return kn_lt(integer(x, limit), x); }

/* The loop's counter is an index, which is out of range after MOST_STEPS. */
static kn_value look_up(kn_value counter) {
    static const float table[MOST_STEPS] = {3, 1, 4, 1, 5, 9};
    return kn_gather(kn_constant(kn_graph_of(counter), KN_F32, KN_SHAPE(MOST_STEPS), table), counter, 0);
}

static kn_value scan_of_no_steps(kn_value x) {
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = 1;
    options.carries = &x;
    options.length = 3;
    options.steps = integer(x, 0);
    return kn_scan(kn_graph_of(x), shrink, NULL, &options, &x);
}

FUNCTION(idle, scan_of_no_steps(x))
FUNCTION(loop, loop_of(shrink, context, x))
FUNCTION(branch, cond_of(is_above(n_of(context), 2), shrink, negate, context, x))
FUNCTION(branch_with_no_else, cond_of(is_above(n_of(context), 2), shrink, keep, context, x))
FUNCTION(branch_with_only_else, cond_of(is_above(n_of(context), 2), keep, shrink, context, x))
FUNCTION(branch_with_an_idle_side, cond_of(is_above(n_of(context), 2), idle, shrink, context, x))
FUNCTION(loop_of_products, loop_of(multiply, context, x))
FUNCTION(loops_in_a_branch, cond_of(is_above(n_of(context), 2), loop, loop_of_products, context, x))
FUNCTION(shrink_and_loop, loop_of(negate, context, kn_affine(x, 0.5, 1)))
FUNCTION(loops_in_a_scan, repeat(shrink_and_loop, context, 3, x))
FUNCTION(scan_from_step_2, cond_of(is_above(in[1], 1), loops_in_a_scan, shrink, context, x))
FUNCTION(all_nested, loop_of(scan_from_step_2, context, x))
FUNCTION(add_entry, kn_add(x, look_up(in[1])))
FUNCTION(checked_loop, loop_of(add_entry, context, x))

static kn_value add_to_total(kn_value y) {
    kn_value total = kn_state("total", kn_zeros(kn_graph_of(y), KN_F32, KN_SHAPE(SIDE, SIDE)));
    kn_add_assign(total, y);
    return kn_add(total, y);
}

FUNCTION(checked_total, add_to_total(loop_of(add_entry, context, x)))

static kn_program *compiled(kn_function model, kn_device where) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(SIDE, SIDE)), y;
    model(&x, &y, &(parts){.n = kn_input(g, "n", KN_I32, KN_SCALAR)});
    kn_output("y", y);

    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.device = where;
    if (where == KN_DEVICE_CUDA) options.matmul = KN_MATMUL_BLAS;
    kn_program *program = kn_compile(g, &options, &why);
    EXPECT_OK(program);
    kn_graph_free(g);
    return program;
}

static kn_runner *runner_of(kn_function model, kn_device where) {
    kn_program *program = compiled(model, where);
    kn_runner *runner = kn_runner_new(program, NULL, &why);
    EXPECT_OK(runner);
    kn_program_free(program);
    return runner;
}

/* ---- Running ---- */

typedef struct matrix {
    float at[ELEMENTS];
} matrix;

static bool run_with(kn_runner *runner, int32_t n, matrix *y) {
    matrix x;
    for (int i = 0; i < ELEMENTS; i++) x.at[i] = sinf((float)i + 7 * (float)n);
    why = (kn_error){0};
    return kn_run(runner, (const void *[]){&x, &n}, (void *[]){y}, &why);
}

static void expect_as_on(kn_runner *cpu, int32_t n, const matrix *got) {
    matrix want;
    EXPECT_OK(run_with(cpu, n, &want));
    for (int i = 0; i < ELEMENTS; i++) assert_true(fabsf(got->at[i] - want.at[i]) <= 1e-4F);
}

/* Since the counters were reset. The one wait is for the outputs. */
static void expect_one_graph(void) {
    emulator_counters c = emulator_get_counters();
    assert_int_equal(c.complaints, 0);
    assert_int_equal(c.graph_launches, !host_decides);
    if (host_decides) return;
    assert_int_equal(c.kernel_launches, 0);
    assert_int_equal(c.synchronizations, 1);
}

static void replays_with_the_cpus_results(void **model) {
    static const int32_t counts[] = {1, 4, 0, MOST_STEPS, 2, 3, 0};
    kn_function f = *(kn_function *)*model;
    kn_runner *gpu = runner_of(f, KN_DEVICE_CUDA), *cpu = runner_of(f, KN_DEVICE_CPU);
    for (int run = 0; run < COUNT_OF(counts); run++) {
        matrix y;
        emulator_reset_counters();
        EXPECT_OK(run_with(gpu, counts[run], &y));
        if (run) expect_one_graph();
        if (f == loop_of_products) assert_int_equal(emulator_get_counters().gemms_32f, counts[run]);
        expect_as_on(cpu, counts[run], &y);
    }
    kn_runner_free(gpu);
    kn_runner_free(cpu);
}

/* The totals that follow show that the failed runs have added nothing. */
static void a_failed_check_ends_the_loop_and_changes_no_state(void **state) {
    (void)state;
    static const int32_t counts[] = {2, 100000, 3, MOST_STEPS + 1, 100000, MOST_STEPS};
    kn_runner *gpu = runner_of(checked_total, KN_DEVICE_CUDA), *cpu = runner_of(checked_total, KN_DEVICE_CPU);
    for (int run = 0; run < COUNT_OF(counts); run++) {
        matrix y;
        bool is_valid = counts[run] <= MOST_STEPS;
        emulator_reset_counters();
        assert_int_equal(run_with(gpu, counts[run], &y), is_valid);
        assert_true(emulator_get_counters().kernels_run < 100);

        if (is_valid && run) expect_one_graph();
        if (is_valid) expect_as_on(cpu, counts[run], &y);
        if (!is_valid) assert_int_equal(emulator_get_counters().graph_launches, !host_decides);
        if (!is_valid) assert_true(why.status == KN_ERROR_RUN && strstr(why.message, "index"));
    }
    kn_runner_free(gpu);
    kn_runner_free(cpu);
}

/* ---- Failures ---- */

static bool gives_the_cpus_result(kn_runner *gpu, kn_runner *cpu, int32_t n) {
    matrix y;
    bool ok = run_with(gpu, n, &y);
    if (ok) expect_as_on(cpu, n, &y);
    return ok;
}

/* Upsets each call of the first two runs in turn: the host decides in one, and the other makes the graph. Later runs
 * have to work, and get their graph. */
static void upset_each_call(void (*upset)(int64_t nth), bool may_fail) {
    kn_program *program = compiled(loops_in_a_branch, KN_DEVICE_CUDA);
    kn_runner *cpu = runner_of(loops_in_a_branch, KN_DEVICE_CPU);
    int64_t before = emulator_get_live().objects, nth = 0;
    for (bool was_upset = true; was_upset;) {
        kn_runner *gpu = kn_runner_new(program, NULL, &why);
        EXPECT_OK(gpu);
        upset(++nth);
        bool ok = gives_the_cpus_result(gpu, cpu, 1) && gives_the_cpus_result(gpu, cpu, 2);
        was_upset = !emulator_failure_is_pending();
        upset(0);
        if (!ok && !(may_fail && why.message[0])) fail_msg("at call %d: %s", (int)nth, why.message);

        EXPECT_OK(gives_the_cpus_result(gpu, cpu, 4));
        emulator_reset_counters();
        EXPECT_OK(gives_the_cpus_result(gpu, cpu, 2));
        expect_one_graph();
        kn_runner_free(gpu);
        if (emulator_get_live().objects != before) fail_msg("upsetting call %d leaks", (int)nth);
    }
    assert_true(nth > 40);
    kn_runner_free(cpu);
    kn_program_free(program);
}

static void each_call_may_fail(void **state) {
    (void)state;
    upset_each_call(emulator_fail_call, true);
}

static void another_thread_may_wait_for_the_device_at_any_time(void **state) {
    (void)state;
    upset_each_call(emulator_interrupt_call, false);
}

static int leaves_nothing(void **state) {
    (void)state;
    return emulator_get_live().objects != 2; /* the context, and its stream for weights */
}

int main(int count, char **arguments) {
#define TEST(name) cmocka_unit_test_teardown(name, leaves_nothing)
#define MODEL(name)                                                                                                    \
    {                                                                                                                  \
        #name, replays_with_the_cpus_results, NULL, leaves_nothing, &(kn_function) { name }                            \
    }
    const struct CMUnitTest tests[] = {MODEL(loop),
                                       MODEL(branch),
                                       MODEL(branch_with_no_else),
                                       MODEL(branch_with_only_else),
                                       MODEL(branch_with_an_idle_side),
                                       MODEL(loop_of_products),
                                       MODEL(loops_in_a_branch),
                                       MODEL(loops_in_a_scan),
                                       MODEL(all_nested),
                                       MODEL(checked_loop),
                                       TEST(a_failed_check_ends_the_loop_and_changes_no_state),
                                       TEST(each_call_may_fail),
                                       TEST(another_thread_may_wait_for_the_device_at_any_time)};
    host_decides = count > 1;
    if (host_decides) emulator_set_driver_version((int)strtol(arguments[1], NULL, 10));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
