/* The compiled elementary functions against libm, on special values and samples. With a count of samples as its
 * argument, it prints the largest errors. */
#include "tests/numerics/elementary.h"
#include <stdio.h>
#include <stdlib.h>

static int64_t sample_count = 12001;
static bool prints;

static const double special_sizes[] = {0, 0x1p-1074, 0x1p-1022, 0x1p-149, 0x1p-126, 0x1p-30, 0.5, 1 - 0x1p-24,
                                       1 - 0x1p-53, 1, 1 + 0x1p-52, 1 + 0x1p-23, 1.5, M_PI_2, 2, 3, M_PI,
                                       87.33654022216797, 88.72283172607422, 88.72283935546875, 708.3964185322641,
                                       709.782712893384, 709.7827128933841, 0x1p23 + 1, 0x1p24 - 1, 0x1p52 + 1,
                                       0x1p53 - 1, 0x1p64, FLT_MAX, DBL_MAX, INFINITY, NAN,
                                       /* The f32 and the f64 that come nearest to a multiple of pi / 2. */
                                       0x1.f37c8ap95, 0x1.6ac5b262ca1ffp849};
enum { SPECIALS = 2 * COUNT_OF(special_sizes) };

static double special(int64_t i) { return i % 2 ? -special_sizes[i / 2] : special_sizes[i / 2]; }

static double any_bits(kn_dtype dtype, uint64_t *state) {
    uint64_t bits = next_random(state);
    return scalar_load(dtype, &bits, 0).f;
}

static double around_zero(double reach, uint64_t *state) { return (2 * next_unit(state) - 1) * reach; }
static double any_scale(int lowest, int highest, uint64_t *state) {
    return exp2(lowest + (highest - lowest) * next_unit(state));
}

static double sample(kn_dtype dtype, int64_t i, uint64_t *state) {
    switch (i % 6) {
    case 0: return any_bits(dtype, state);
    case 1: return around_zero(4, state);
    case 2: return around_zero(dtype == KN_F32 ? 110 : 760, state);
    case 3: return 1 + around_zero(any_scale(-54, 0, state), state);
    case 4: return (double)(round(any_scale(0, dtype == KN_F32 ? 18 : 40, state)) * acosl(0));
    default: return around_zero(any_scale(-12, 40, state), state);
    }
}

/* Most pairs of independent samples would overflow, or have a trivial result. */
static double second_operand(const elementary *e, kn_dtype dtype, double x, uint64_t *state) {
    uint64_t choice = next_random(state) % 8;
    if (choice < 2) return sample(dtype, (int64_t)(next_random(state) % 6), state);
    if (e->op == IR_ATAN2) return x * around_zero(any_scale(-2, 4, state), state);
    if (e->op == IR_REM) return x / (choice < 5 ? round(any_scale(0, 60, state)) : any_scale(-2, 30, state));
    double y = around_zero(dtype == KN_F32 ? 105 : 746, state) / log(fabs(x));
    return x < 0 ? round(y) : y;
}

static void fill(const elementary *e, const kn_tensor *x, const kn_tensor *y) {
    uint64_t state = e->op;
    for (int64_t i = 0; i < number_count(x); i++) {
        bool is_special = i < (e->unary ? SPECIALS : SPECIALS * SPECIALS);
        set_number(x, i, is_special ? special(i % SPECIALS) : sample(x->dtype, i, &state));
        if (e->binary)
            set_number(y, i,
                       is_special ? special(i / SPECIALS) : second_operand(e, x->dtype, get_number(x, i), &state));
    }
}

static bool within_promise(const elementary *e, const kn_tensor *x, const kn_tensor *y, const kn_tensor *got) {
    double worst = -1, allowed = e->op == IR_REM ? 0 : e->op == IR_SQRT ? 0.5 : PROMISED_ULP;
    int64_t at = 0;
    for (int64_t i = 0; i < number_count(x); i++) {
        double error = ulp_error(e, x->dtype, get_number(x, i), get_number(y, i), get_number(got, i));
        if (error > worst) at = i;
        worst = fmax(worst, error);
    }
    if (prints || worst > allowed)
        printf("%s %-5s %.3f ULP: (%a, %a) gives %a\n", kn_dtype_name(x->dtype), e->name, worst, get_number(x, at),
               get_number(y, at), get_number(got, at));
    return worst <= allowed;
}

/* Runs a program of `width` elements along the whole of x and y. */
static void run_along(kn_program *program, int64_t width, const tensors *all) {
    kn_runner *runner =
        kn_runner_new_with(program, NULL, &(kn_runner_options){.size = sizeof(kn_runner_options), .threads = 1}, NULL);
    for (int64_t i = 0; i < number_count(all->at); i += width) {
        char *at[3];
        for (int k = 0; k < 3; k++) at[k] = (char *)all->at[k].data + i * (int64_t)kn_dtype_size(all->at->dtype);
        assert_true(kn_run(runner, (const void *[]){at[0], at[1]}, (void *[]){at[2]}, NULL));
    }
    kn_runner_free(runner);
}

static bool check(const elementary *e, kn_dtype dtype, const char *cpu, bool scalars) {
    tensors all = {0};
    int64_t count = sample_count + (int64_t)SPECIALS * SPECIALS, width = scalars ? 1 : count;
    for (int k = 0; k < 3; k++) add_tensor(&all, "", dtype, KN_SHAPE(count));
    fill(e, &all.at[0], &all.at[1]);
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", dtype, KN_SHAPE(width)), y = kn_input(g, "y", dtype, KN_SHAPE(width));
    kn_output("result", apply_elementary(e, x, y));
    kn_error error;
    kn_program *program = compile_as(g, (setting){.cpu = cpu}, &error);
    if (!program) fail_msg("%s", error.message);
    run_along(program, width, &all);
    bool ok = within_promise(e, &all.at[0], &all.at[1], &all.at[2]);
    kn_program_free(program);
    kn_graph_free(g);
    free_tensors(&all);
    return ok;
}

static void check_all(const char *cpu, bool scalars) {
    bool ok = true;
    for (int i = 0; i < 2 * ELEMENTARY_COUNT; i++)
        ok &= check(&elementaries[i % ELEMENTARY_COUNT], i < ELEMENTARY_COUNT ? KN_F32 : KN_F64, cpu, scalars);
    assert_true(ok);
}

static void vectors_on_this_cpu(void **state) {
    (void)state;
    check_all(NULL, false);
}

static void vectors_without_fma(void **state) {
    (void)state;
#ifndef __x86_64__
    skip();
#endif
    check_all("x86-64", false);
}

static void scalars_on_this_cpu(void **state) {
    (void)state;
    if (prints) skip();
    check_all(NULL, true);
}

static int occurrences(const char *text, const char *part) {
    int count = 0;
    while ((text = strstr(text + 1, part))) count++;
    return count;
}

static void sines_share_their_rare_path(void **state) {
    (void)state;
    int counts[2];
    for (int k = 0; k < 2; k++) {
        kn_graph *g = kn_graph_new();
        kn_value x = kn_input(g, "x", KN_F64, KN_SHAPE(1));
        for (int i = 0; i < (k ? 20 : 1); i++) x = i % 2 ? kn_cos(x) : kn_sin(x);
        kn_output("y", x);
        char *text = kn_show(g, KN_STAGE_LLVM, NULL, NULL);
        assert_non_null(text);
        counts[k] = occurrences(text, "load i32");
        kn_free(text);
        kn_graph_free(g);
    }
    assert_true(counts[0] > 0); /* of the digits of 2 / pi */
    assert_int_equal(counts[1], counts[0]);
}

int main(int argc, char **argv) {
    prints = argc > 1;
    if (prints) sample_count = strtoll(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(vectors_on_this_cpu), cmocka_unit_test(vectors_without_fma),
                                       cmocka_unit_test(scalars_on_this_cpu),
                                       cmocka_unit_test(sines_share_their_rare_path)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
