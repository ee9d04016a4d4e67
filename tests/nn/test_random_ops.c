/* Distributions and streams. Seeds are fixed, and each bound is five standard errors of its statistic. */
#include "runtime/memory.h"
#include "tests/support/expect.h"
#include "tests/support/exported.h"

enum { N = 1 << 16, BINS = 64 };

static void expect_near(double got, double want, double deviation, int64_t samples) {
    if (!(fabs(got - want) <= 5 * deviation / sqrt((double)samples))) fail_msg("%.6g is too far from %.6g", got, want);
}

static double uniform_cdf(double x) { return (x + 2) / 5; }
static double integer_cdf(double x) { return (x + 32.5) / BINS; }
static double normal_cdf(double x) { return erfc((1 - x) / (2 * M_SQRT2)) / 2; }
static double part_cdf(double x) { return erfc(-x) / 2; }

/* Pearson's test on bins of equal probability; with `pairs`, on neighbours together. */
static void expect_distribution(const kn_tensor *t, double (*cdf)(double), bool pairs) {
    int64_t counts[BINS] = {0}, samples = number_count(t) / (1 + pairs);
    for (int64_t i = 0; i < samples; i++) {
        double u = cdf(get_number(t, pairs ? 2 * i : i));
        assert_true(u >= 0 && u < 1);
        counts[pairs ? 8 * (int)(8 * u) + (int)(8 * cdf(get_number(t, 2 * i + 1))) : (int)(BINS * u)]++;
    }
    double expected = (double)samples / BINS, statistic = 0;
    for (int i = 0; i < BINS; i++) statistic += pow((double)counts[i] - expected, 2) / expected;
    expect_near(statistic, BINS - 1, sqrt(2 * (BINS - 1)), 1);
}

static double mean_of_numbers(const kn_tensor *t) {
    double sum = 0;
    for (int64_t i = 0; i < number_count(t); i++) sum += get_number(t, i);
    return sum / (double)number_count(t);
}

/* Both are uniform in [0, 1). */
static void expect_unrelated(const kn_tensor *a, const kn_tensor *b) {
    double sum = 0;
    for (int64_t i = 0; i < number_count(a); i++) sum += (get_number(a, i) - 0.5) * (get_number(b, i) - 0.5);
    expect_near(sum / (double)number_count(a), 0, 1.0 / 12, number_count(a));
}

static void distributions(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_shape shape = KN_SHAPE(N / 8, 8);
    kn_output("uniform f32", kn_uniform(g, KN_F32, shape, -2, 3));
    kn_output("uniform f64", kn_uniform(g, KN_F64, shape, -2, 3));
    kn_output("uniform c64", kn_uniform(g, KN_C64, shape, -2, 3));
    kn_output("uniform i8", kn_uniform(g, KN_I8, shape, -32, 32));
    kn_output("normal f32", kn_normal(g, KN_F32, shape, 1, 2));
    kn_output("normal f64", kn_normal(g, KN_F64, shape, 1, 2));
    kn_output("normal c128", kn_normal(g, KN_C128, shape, 0, 1));
    double (*cdfs[])(double) = {uniform_cdf, uniform_cdf, uniform_cdf, integer_cdf, normal_cdf, normal_cdf, part_cdf};
    tensors got = results_of_run(g, FUSED);
    for (int i = 0; i < 2 * COUNT_OF(cdfs); i++) expect_distribution(&got.at[i / 2], cdfs[i / 2], i % 2);
    free_tensors(&got);
    kn_graph_free(g);
}

static void rounding_stays_inside_the_range(void **state) {
    (void)state;
    static const struct {
        kn_dtype dtype;
        double lo, hi, least, greatest;
    } cases[] = {{KN_F16, 0.5, 1, 0.5, 1 - 0x1p-11},
                 {KN_BF16, -2, -1, -2, -1 - 0x1p-7},
                 {KN_F32, 1e7, 1e7 + 4, 1e7, 1e7 + 3},
                 {KN_BF16, 1.001, 1.02, 1 + 0x1p-7, 1 + 0x1p-6},
                 {KN_F64, 0x1p1023, 0x1.0000000000004p1023, 0x1p1023, 0x1.0000000000003p1023},
                 {KN_U8, 0, 256, 0, 255},
                 {KN_BOOL, 0, 2, 0, 1},
                 {KN_F32, 3, 3, 3, 3}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = kn_uniform(g, cases[i].dtype, KN_SHAPE(N), cases[i].lo, cases[i].hi);
        expect_values(kn_stack(2, (kn_value[]){kn_min(x), kn_max(x)}, 0), 0,
                      NUMBERS(cases[i].least, cases[i].greatest));
    }
}

static void bernoulli_follows_each_probability(void **state) {
    (void)state;
    const double p[] = {0, 0.01, 0.5, 0.9, 1};
    kn_graph *g = kn_graph_new();
    kn_value draws = kn_bernoulli(given_f32(g, COUNT_OF(p), p), KN_BOOL, KN_SHAPE(N, COUNT_OF(p)));
    kn_output("y", kn_mean_over(draws, KN_AXES(0), false));
    tensors got = results_of_run(g, FUSED);
    for (int i = 0; i < COUNT_OF(p); i++) expect_near(get_number(&got.at[0], i), p[i], sqrt(p[i] * (1 - p[i])), N);
    free_tensors(&got);
    expect_modes_agree(g, 0);
}

static tensors draws_with_seed(const kn_graph *g, uint64_t seed) {
    kn_program *program = kn_compile(g, NULL, NULL);
    kn_weights *weights = kn_weights_new(seed);
    kn_runner *runner = kn_runner_new(program, weights, NULL);
    tensors got = {0};
    for (int run = 0; run < 2; run++) {
        void *first = add_tensor(&got, "a", KN_F32, KN_SHAPE(N)), *second = add_tensor(&got, "b", KN_F32, KN_SHAPE(N));
        assert_true(kn_run(runner, NULL, (void *[]){first, second}, NULL));
    }
    kn_runner_free(runner);
    kn_weights_free(weights);
    kn_program_free(program);
    return got;
}

static void calls_runs_and_seeds_have_streams_of_their_own(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_output("a", kn_uniform(g, KN_F32, KN_SHAPE(N), 0, 1));
    kn_output("b", kn_uniform(g, KN_F32, KN_SHAPE(N), 0, 1));
    tensors got[] = {draws_with_seed(g, 0), draws_with_seed(g, 1), draws_with_seed(g, 0)};
    assert_true(same_bits(&got[0], &got[2]));
    for (int i = 0; i < 8; i++)
        for (int j = 0; j < i; j++) expect_unrelated(&got[i / 4].at[i % 4], &got[j / 4].at[j % 4]);
    for (int i = 0; i < 3; i++) free_tensors(&got[i]);
    kn_graph_free(g);
}

static void draw_step(const kn_value *in, kn_value *out, void *g) {
    (void)in;
    out[0] = kn_uniform(g, KN_F32, KN_SHAPE(N), 0, 1);
}

static void each_iteration_has_a_stream_of_its_own(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.stacked_count = 1;
    options.length = 2;
    kn_value draws;
    kn_scan(g, draw_step, g, &options, &draws);
    for (int i = 0; i < 2; i++) kn_output(i ? "b" : "a", kn_narrow(draws, 0, i, 1));
    tensors got = results_of_run(g, FUSED);
    expect_unrelated(&got.at[0], &got.at[1]);
    free_tensors(&got);
    expect_modes_agree(g, 0);
}

static void dropped(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_dropout(in[0], 0.5);
}

static void a_checkpoint_replays_its_mask(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_set_training(g, true);
    kn_value x = given(g, KN_F32, KN_SHAPE(1000), NUMBERS(1)), y;
    kn_checkpoint(g, dropped, NULL, 1, &x, 1, &y);
    expect_values(kn_equal(y, kn_grad(kn_sum(y), x)), 0, NUMBERS(1));
}

static void the_same_draws_in_any_mode_and_on_any_threads(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_set_training(g, true);
    kn_output("uniform", kn_uniform(g, KN_F64, KN_SHAPE(3, 10007), 0, 1));
    kn_output("integers", kn_uniform(g, KN_I32, KN_SHAPE(1001), -5, 1000));
    kn_output("dropout", kn_dropout(kn_ones(g, KN_F16, KN_SHAPE(129, 257)), 0.3));
    expect_export_matches(g);
    expect_modes_agree(g, 0);
    g = kn_graph_new();
    kn_output("normal", kn_normal(g, KN_F32, KN_SHAPE(N + 3), 0, 1));
    tensors one = results_of_run(g, FUSED), many = results_of_run(g, (setting){.threads = 3});
    assert_true(same_bits(&one, &many));
    free_tensors(&one);
    free_tensors(&many);
    expect_modes_agree(g, 1e-6);
}

static void dropout_has_a_mask_for_each_call_which_its_gradient_shares(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_set_training(g, true);
    kn_value x = given(g, KN_F32, KN_SHAPE(N), NUMBERS(1)), y = kn_output("y", kn_dropout(x, 0.5));
    kn_output("gradient", kn_grad(kn_sum(y), x));
    kn_output("agree", kn_eq(y, kn_dropout(x, 0.5)));
    kn_output("rare", kn_dropout(x, 0.1));
    tensors got = results_of_run(g, FUSED);
    for (int i = 0; i < N; i++) {
        double value = get_number(&got.at[0], i);
        assert_true((value == 0 || value == 2) && get_number(&got.at[1], i) == value);
    }
    expect_near(mean_of_numbers(&got.at[0]), 1, 1, N);
    expect_near(mean_of_numbers(&got.at[2]), 0.5, 0.5, N);
    expect_near(mean_of_numbers(&got.at[3]), 1, 1.0 / 3, N);
    free_tensors(&got);
    expect_modes_agree(g, 0);
}

static void a_shared_mask_is_constant_along_its_axes_of_one(void **state) {
    (void)state;
    for (int axis = 0; axis < 2; axis++) {
        kn_graph *g = kn_graph_new();
        kn_set_training(g, true);
        kn_value x = given(g, KN_F32, KN_SHAPE(64, 64), NUMBERS(1));
        kn_value y = kn_dropout_shared(x, 0.5, axis ? KN_SHAPE(64, 1) : KN_SHAPE(64));
        kn_value spread = kn_max(kn_variance_over(y, KN_AXES(axis), false, false));
        expect_values(kn_stack(3, (kn_value[]){spread, kn_min(y), kn_max(y)}, 0), 0, NUMBERS(0, 0, 2));
    }
}

static void dropout_of_nothing_and_of_everything(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = given_f32(g, NUMBERS(3, INFINITY)), idle = kn_dropout(x, 0.9);
    kn_set_training(g, true);
    kn_value none = kn_dropout(x, 1);
    expect_values(kn_concat(4, (kn_value[]){idle, kn_dropout(x, 0), none, kn_grad(kn_sum(none), x)}, 0), 0,
                  NUMBERS(3, INFINITY, 3, INFINITY, 0, 0, 0, 0));
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(distributions),
        cmocka_unit_test(rounding_stays_inside_the_range),
        cmocka_unit_test(bernoulli_follows_each_probability),
        cmocka_unit_test(calls_runs_and_seeds_have_streams_of_their_own),
        cmocka_unit_test(each_iteration_has_a_stream_of_its_own),
        cmocka_unit_test(a_checkpoint_replays_its_mask),
        cmocka_unit_test(the_same_draws_in_any_mode_and_on_any_threads),
        cmocka_unit_test(dropout_has_a_mask_for_each_call_which_its_gradient_shares),
        cmocka_unit_test(a_shared_mask_is_constant_along_its_axes_of_one),
        cmocka_unit_test(dropout_of_nothing_and_of_everything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
