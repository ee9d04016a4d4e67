/* A step split for several ranks, with the ranks played by runners of this process. */
#include "tests/support/expect.h"

enum { ROWS = 7, WIDTH = 3, STEPS = 6, MOST_NUMBERS = 128 };

typedef kn_value (*optimizer)(kn_value loss, kn_value rate, const kn_optimizer_options *options);
typedef enum reduction {
    MEAN,
    SUM,
    DIVIDED_FIRST,
    SUM_OF_COLUMN_MEANS,
    SUM_OF_ROW_MEANS,
    SUM_OF_ONE_COLUMN,
    HALF_SUM,
    TWO_SUMS,
    SUM_OF_HALVES,
    SUM_OVER_CONSTANT,
    TIMES_RECIPROCAL,
    MEAN_TIMES_COUNT,
    MEAN_AND_PENALTY,
    MEANS_IN_A_LOOP,
    OVER_SUM_OF_ONES,
    RATIO_OF_MEANS,
    ALL_OVER_SOME,
    RATIO_AND_PENALTY,
    OF_SOME_ROWS,
    OF_AT_LEAST_ONE
} reduction;
typedef struct recipe {
    optimizer optimize;
    kn_dtype dtype;
    double clip_norm;
    int64_t accumulate;
    bool complex_gain;
    reduction reduction;
} recipe;

static void add_mean(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_add(in[0], kn_mean(in[1]));
}

static kn_value means_of_columns(kn_value matrix) {
    kn_graph *g = kn_graph_of(matrix);
    kn_value total = kn_zeros(g, kn_dtype_of(matrix), KN_SCALAR), columns = kn_transpose(matrix, 0, 1), result;
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = options.sequence_count = 1;
    options.carries = &total;
    options.sequences = &columns;
    kn_scan(g, add_mean, NULL, &options, &result);
    return result;
}

/* The rows that count are those whose first number is above 0.2; on some steps the smaller rank has none. */
static kn_value reduced(reduction how, kn_value losses, kn_value x) {
    kn_graph *g = kn_graph_of(x);
    kn_value rows = kn_count_over(x, KN_AXES(0)), half = kn_scalar(g, 0.5);
    kn_value column = kn_unsqueeze(losses, 1), matrix = kn_mul(column, kn_abs(x));
    kn_value counts = kn_cast(kn_gt(kn_squeeze(kn_narrow(x, 1, 0, 1), 1), kn_scalar(g, 0.2)), kn_dtype_of(x));
    kn_value some = kn_mul(losses, counts), penalty = kn_sum(kn_square(kn_graph_find(g, KN_PARAMETERS, "head.weight")));
    switch (how) {
    case MEAN: return kn_mean(losses);
    case SUM: return kn_sum(losses);
    case DIVIDED_FIRST: return kn_sum(kn_div(losses, rows));
    case SUM_OF_COLUMN_MEANS: return kn_sum(kn_mean_over(matrix, KN_AXES(0), false));
    case SUM_OF_ROW_MEANS: return kn_sum(kn_mean_over(matrix, KN_AXES(1), true));
    case SUM_OF_ONE_COLUMN: return kn_sum(kn_mean_over(column, KN_AXES(1), false));
    case HALF_SUM: return kn_mul(half, kn_sum(losses));
    case TWO_SUMS: return kn_add(kn_sum(losses), kn_sum(some));
    case SUM_OF_HALVES: return kn_sum(kn_div(losses, kn_scalar(g, 2)));
    case SUM_OVER_CONSTANT: return kn_div(kn_sum(losses), kn_scalar(g, 5));
    case TIMES_RECIPROCAL: return kn_sum(kn_mul(losses, kn_div(kn_scalar(g, 1), rows)));
    case MEAN_TIMES_COUNT: return kn_mul(kn_add(kn_mean(losses), kn_mul(penalty, kn_scalar(g, 0.1))), rows);
    case MEAN_AND_PENALTY: return kn_add(kn_mean(losses), penalty);
    case MEANS_IN_A_LOOP: return means_of_columns(matrix);
    case OVER_SUM_OF_ONES: return kn_div(kn_sum(losses), kn_sum(kn_ones_like(losses)));
    case RATIO_OF_MEANS: return kn_div(kn_mean(some), kn_mean(counts));
    case ALL_OVER_SOME: return kn_div(kn_sum(losses), kn_sum(counts));
    case RATIO_AND_PENALTY: return kn_add(kn_div(kn_sum(some), kn_sum(counts)), penalty);
    case OF_SOME_ROWS: return kn_div(kn_sum(some), kn_sum(counts));
    default: return kn_div(kn_sum(some), kn_maximum(kn_sum(counts), kn_scalar(g, 1)));
    }
}

/* Its rate is an input times a schedule that follows a counter. */
static kn_graph *step_for(const recipe *r, int64_t rows) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_cast(kn_input(g, "x", KN_F64, KN_SHAPE(rows, WIDTH)), r->dtype);
    kn_value rate = kn_input(g, "rate", KN_F32, KN_SCALAR), taken = kn_state("taken", kn_ones(g, KN_F32, KN_SCALAR));
    kn_value y = kn_linear(kn_tanh(kn_linear(x, "hidden", 4)), "head", WIDTH);
    if (r->complex_gain) y = kn_mul(y, kn_parameter("gain", kn_normal(g, KN_C64, KN_SHAPE(WIDTH), 0, 1)));
    kn_value loss = reduced(r->reduction, kn_mse(y, kn_square(x)), x);
    kn_output("loss", kn_mean_across_ranks(kn_cast(loss, KN_F32), "loss"));
    kn_add_assign(taken, kn_scalar(g, 1));
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.clip_norm = r->clip_norm;
    options.accumulate = r->accumulate;
    r->optimize(loss, kn_div(rate, taken), &options);
    return g;
}

static kn_runner *runner_of(int count, kn_graph **graphs, kn_mode mode) {
    kn_error error = {0};
    kn_entry entries[] = {{.name = "first", .graph = graphs[0]}, {.name = "second", .graph = graphs[count - 1]}};
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.mode = mode;
    kn_program *program = kn_compile_entries(count, entries, &options, &error);
    kn_runner *runner = kn_runner_new(program, NULL, &error);
    if (!runner) fail_msg("%s", error.message);
    kn_program_free(program);
    for (int i = 0; i < count; i++) kn_graph_free(graphs[i]);
    return runner;
}

/* By way of text, since a saved step has to split too. */
static kn_runner *rank_for(const recipe *r, int64_t rows, kn_mode mode, kn_tensor *buffer) {
    kn_graph *built = step_for(r, rows);
    char *text = kn_graph_text(built, NULL);
    assert_non_null(text);
    kn_graph *step = kn_graph_parse(text, strlen(text), NULL);
    kn_split_options options = KN_SPLIT_DEFAULTS;
    kn_error error = {0};
    options.weight = (double)rows;
    kn_graph *halves[] = {kn_step_gradients(step, &options, &error), kn_step_update(step, &error)};
    if (error.status) fail_msg("reduction %d of %d rows: %s", r->reduction, (int)rows, error.message);
    kn_value flat = kn_graph_find(halves[0], KN_OUTPUTS, "gradients");
    assert_in_range(kn_dim(flat, 0), 1, MOST_NUMBERS);
    assert_int_equal(kn_dtype_of(flat), r->dtype);
    assert_int_equal(kn_graph_count(halves[1], KN_INPUTS), 2);
    *buffer = (kn_tensor){"", r->dtype, kn_shape_of(flat), buffer->data};
    kn_free(text);
    kn_graph_free(built);
    kn_graph_free(step);
    return runner_of(2, halves, mode);
}

static void expect_close(const kn_weights *want, const kn_weights *got, double tolerance) {
    assert_int_equal(kn_weights_count(want), kn_weights_count(got));
    for (int i = 0; i < kn_weights_count(want); i++) {
        const kn_tensor *a = kn_weights_at(want, i), *b = kn_weights_find(got, a->name);
        for (int64_t at = 0; at < number_count(a); at++)
            if (!(fabs(get_number(a, at) - get_number(b, at)) <= tolerance))
                fail_msg("%s: %.17g and %.17g", a->name, get_number(a, at), get_number(b, at));
    }
}

static void expect_ranks_match_one(const recipe *r, kn_mode mode, int64_t first_share) {
    const int64_t shares[] = {first_share, ROWS - first_share};
    double x[ROWS][WIDTH], flat[2][MOST_NUMBERS];
    float rate = 0.1F, whole_loss, loss;
    kn_tensor buffers[] = {{.data = flat[0]}, {.data = flat[1]}};
    kn_runner *whole = runner_of(1, (kn_graph *[]){step_for(r, ROWS)}, KN_REFERENCE);
    kn_runner *ranks[] = {rank_for(r, shares[0], mode, &buffers[0]), rank_for(r, shares[1], mode, &buffers[1])};
    uint64_t seed = 1;
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < ROWS * WIDTH; i++) x[i / WIDTH][i % WIDTH] = 2 * next_unit(&seed) - 1;
        x[0][0] = 0.5;
        if (step % 2) x[5][0] = x[6][0] = 0;
        assert_true(kn_run(whole, (const void *[]){x, &rate}, (void *[]){&whole_loss}, NULL));
        for (int i = 0; i < 2; i++)
            assert_true(kn_run(ranks[i], (const void *[]){x[i * shares[0]], &rate}, (void *[]){flat[i]}, NULL));
        for (int64_t at = 0; at < number_count(buffers); at++)
            set_number(buffers, at, get_number(&buffers[0], at) + get_number(&buffers[1], at));
        for (int i = 0; i < 2; i++)
            assert_true(kn_run_entry(ranks[i], 1, (const void *[]){flat[0], &rate}, (void *[]){&loss}, NULL));
        if (!(fabsf(loss - whole_loss) <= 1e-6F * fmaxf(1, whole_loss)))
            fail_msg("reduction %d, step %d: %.9g and %.9g", r->reduction, step, loss, whole_loss);
    }
    double tolerance = r->dtype == KN_F32 ? 2e-6 : r->reduction == RATIO_AND_PENALTY ? 1e-11 : 1e-13;
    expect_close(kn_runner_weights(whole), kn_runner_weights(ranks[0]), tolerance);
    expect_close(kn_runner_state(whole), kn_runner_state(ranks[0]), tolerance);
    expect_close(kn_runner_weights(ranks[0]), kn_runner_weights(ranks[1]), 0);
    kn_runner_free(whole);
    for (int i = 0; i < 2; i++) kn_runner_free(ranks[i]);
}

static void ranks_with_unequal_rows_match_the_whole_batch(void **state) {
    (void)state;
    const recipe recipes[] = {{kn_sgd, KN_F32, 0, 1, false, MEAN},
                              {kn_adam, KN_F64, 0.05, 1, false, MEAN},
                              {kn_adamw, KN_F32, 0.5, 2, true, MEAN}};
    for (int i = 0; i < 3; i++)
        for (kn_mode mode = KN_FUSED; mode <= KN_REFERENCE; mode++) expect_ranks_match_one(&recipes[i], mode, 5);
}

static void the_loss_says_how_ranks_combine(void **state) {
    (void)state;
    for (reduction how = MEAN; how <= OF_AT_LEAST_ONE; how++)
        for (int64_t share = 5; share < ROWS; share++)
            expect_ranks_match_one(&(recipe){kn_sgd, KN_F64, 0, 1, false, how}, KN_FUSED, share);
}

static void running_statistics_are_averaged_by_rows(void **state) {
    (void)state;
    enum { NUMBERS_SENT = 6 }; /* two gradients, two statistics, and a weight for each pair */
    float rows[] = {2, 6, 9, 10, 11}, loss, flat[2][NUMBERS_SENT];
    kn_runner *ranks[2];
    for (int i = 0; i < 2; i++) {
        kn_graph *g = kn_graph_new();
        kn_set_training(g, true);
        kn_value y = kn_batch_norm(kn_input(g, "x", KN_F32, KN_SHAPE(2 + i, 1)), "norm", 1e-5, 0.5);
        kn_sgd(kn_output("loss", kn_sum(kn_dropout(y, 0.5))), kn_scalar(g, 1), NULL);
        kn_split_options options = KN_SPLIT_DEFAULTS;
        options.weight = 2 + i;
        kn_graph *first = kn_step_gradients(g, &options, NULL);
        assert_int_equal(kn_dim(kn_graph_find(first, KN_OUTPUTS, "gradients"), 0), NUMBERS_SENT);
        ranks[i] = runner_of(2, (kn_graph *[]){first, kn_step_update(g, NULL)}, KN_FUSED);
        assert_true(kn_run(ranks[i], (const void *[]){rows + 2 * i}, (void *[]){&loss, flat[i]}, NULL));
        kn_graph_free(g);
    }
    for (int at = 0; at < NUMBERS_SENT; at++) flat[0][at] += flat[1][at];
    for (int i = 0; i < 2; i++) {
        assert_true(kn_run_entry(ranks[i], 1, (const void *[]){flat[0]}, NULL, NULL));
        double mean = get_number(kn_weights_find(kn_runner_weights(ranks[i]), "norm.running_mean"), 0);
        assert_true(fabs(mean - 0.5 * 38 / 5) < 1e-6);
        kn_runner_free(ranks[i]);
    }
}

static kn_value inseparable_loss(int which, kn_value x, kn_value w) {
    kn_graph *g = kn_graph_of(x);
    kn_value y = kn_mul(x, w), count = kn_count(y), one = kn_scalar(g, 1);
    switch (which) {
    case 0: return kn_variance(y, false);
    case 1: return kn_sqrt(kn_mean(kn_square(y)));
    case 2: return kn_add(kn_sum(y), kn_mean(y));
    case 3: return kn_add(kn_sum(y), kn_sum(kn_square(w)));
    case 4: return kn_max(y);
    case 5: return kn_div(kn_sum(y), kn_add(count, one));
    case 6: return kn_div(kn_sum(y), kn_add(kn_sum(x), one));
    case 7: return kn_div(kn_sum(x), kn_sum(y));
    case 8: return kn_div(kn_mean(y), count);
    case 9: return kn_mean(kn_mul(x, kn_softmax(y, 0)));
    case 10: return kn_mean(kn_matmul(y, kn_transpose(y, 0, 1)));
    default: return kn_mean(kn_mul(y, kn_unsqueeze(kn_arange(g, KN_F32, 0, 4, 1), 1)));
    }
}

static void a_loss_that_no_weights_make_exact_is_refused(void **state) {
    (void)state;
    static const char *const complaints[] = {
        "depends on the other rows",      "not linear",           "grow differently",         "grow differently",
        "other than by adding",           "grow differently",     "grow differently",         "not linear",
        "neither as a sum nor as a mean", "other than by adding", "combined with other rows", "place in the batch"};
    for (int i = 0; i < 12; i++) {
        kn_error error = {0};
        kn_graph *g = kn_graph_new();
        kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(4, 4)), w = kn_parameter("w", kn_ones(g, KN_F32, KN_SHAPE(4)));
        kn_sgd(inseparable_loss(i, x, w), kn_scalar(g, 1), NULL);
        assert_null(kn_step_gradients(g, NULL, &error));
        if (!strstr(error.message, complaints[i])) fail_msg("loss %d: %s", i, error.message);
        assert_int_equal(error.status, KN_ERROR_UNSUPPORTED);

        kn_split_options stated = KN_SPLIT_DEFAULTS;
        stated.combine = KN_RANKS_AVERAGED;
        kn_graph *half = kn_step_gradients(g, &stated, NULL);
        assert_non_null(half);
        kn_graph_free(half);
        kn_graph_free(g);
    }
}

static int scale_by(const void *const *inputs, void *const *outputs, void *factor) {
    *(float *)outputs[0] = *(const float *)inputs[0] * *(float *)factor;
    return 0;
}

static void the_halves_keep_extern_functions(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SCALAR), y;
    float factor = 3, flat[2];
    kn_extern_options call = KN_EXTERN_DEFAULTS;
    call.operand_count = 1;
    call.operands = &x;
    kn_extern(g, "scale_by", scale_by, &factor, &call, &y);
    kn_sgd(kn_mul(y, kn_parameter("w", kn_ones(g, KN_F32, KN_SCALAR))), kn_scalar(g, 1), NULL);
    kn_runner *rank = runner_of(2, (kn_graph *[]){kn_step_gradients(g, NULL, NULL), kn_step_update(g, NULL)}, KN_FUSED);
    assert_true(kn_run(rank, (const void *[]){&(float){2}}, (void *[]){flat}, NULL));
    assert_true(flat[0] == 6 && flat[1] == 1);
    kn_runner_free(rank);
    kn_graph_free(g);
}

static void expect_no_split(kn_graph *g, const char *part) {
    for (int half = 0; half < 2; half++) {
        kn_error error = {0};
        assert_null(half ? kn_step_update(g, &error) : kn_step_gradients(g, NULL, &error));
        if (!strstr(error.message, part)) fail_msg("%s", error.message);
    }
    kn_graph_free(g);
}

static void steps_that_would_drift_apart_are_refused(void **state) {
    (void)state;
    static const char *const complaints[] = {"no training step",        "\"v\" is updated from one rank's data",
                                             "random numbers",          "reads the input \"x\"",
                                             "reads \"seen\"",          "second exchange",
                                             "is needed for the buffer"};
    for (int i = 0; i < 7; i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2)), zeros = kn_zeros_like(x), w = kn_parameter("w", zeros);
        kn_value mean = kn_mean_across_ranks(x, "x"), seen = kn_state("seen", zeros);
        kn_value changes[] = {x,
                              mean,
                              kn_add(mean, kn_uniform(g, KN_F32, KN_SHAPE(2), 0, 1)),
                              kn_add(mean, x),
                              kn_add(mean, seen),
                              kn_mean_across_ranks(kn_mul(mean, x), "again"),
                              mean};
        kn_add_assign(seen, x);
        kn_sub_assign(w, changes[i]);
        if (i == 1) kn_sub_assign(kn_parameter("v", zeros), x);
        if (i == 6) kn_output("gradients", x);
        expect_no_split(g, complaints[i]);
    }
    kn_error error = {0};
    kn_graph *g = step_for(&(recipe){kn_sgd, KN_F32, 0, 1, false, MEAN}, 1);
    assert_null(kn_step_gradients(g, &(kn_split_options){sizeof(kn_split_options), .weight = 0}, &error));
    assert_non_null(strstr(error.message, "weight must be positive"));
    assert_null(kn_step_gradients(g, &(kn_split_options){sizeof(kn_split_options), 1, .loss = "lost"}, &error));
    assert_non_null(strstr(error.message, "no output \"lost\""));
    kn_mean_across_ranks(kn_integer(g, 1), "count");
    expect_refusal(g, "is not floating");
}

static void an_unsplit_mean_is_its_value(void **state) {
    (void)state;
    kn_value x = given_f32(kn_graph_new(), NUMBERS(1, -2));
    expect_values(kn_grad(kn_sum(kn_square(kn_mean_across_ranks(x, "x"))), x), 0, NUMBERS(2, -4));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ranks_with_unequal_rows_match_the_whole_batch),
                                       cmocka_unit_test(the_loss_says_how_ranks_combine),
                                       cmocka_unit_test(running_statistics_are_averaged_by_rows),
                                       cmocka_unit_test(a_loss_that_no_weights_make_exact_is_refused),
                                       cmocka_unit_test(the_halves_keep_extern_functions),
                                       cmocka_unit_test(steps_that_would_drift_apart_are_refused),
                                       cmocka_unit_test(an_unsplit_mean_is_its_value)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
