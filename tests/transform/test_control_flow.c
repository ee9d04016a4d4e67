/* Scans, while loops and branches, alone and under vmap. */
#include "tests/transform/pairs.h"

static void below_limit(const kn_value *in, kn_value *out, void *context) {
    out[0] = kn_lt(in[0], *(kn_value *)context);
}

static void square(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_square(in[0]);
}

static void negate(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_neg(in[0]);
}

static void a_while_loop_stops_at_its_condition_or_its_bound(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(2)), limit = doubles(g, NUMBERS(100)), ys[5], slopes[5];
    static const int64_t bounds[] = {0, 2, 50, 50, -1};
    for (int i = 0; i < 5; i++) {
        ys[i] = while_of(below_limit, square, i == 3 ? &x : &limit, bounds[i], 1, &x);
        slopes[i] = bounds[i] < 0 ? kn_jacobian(ys[i], x) : kn_grad(ys[i], x);
    }
    expect_values(joined(VALUES(joined(5, ys), joined(5, slopes), kn_grad(slopes[2], x), kn_hessian(ys[4], x))), 0,
                  NUMBERS(2, 16, 256, 2, 256, 1, 32, 1024, 1, 1024, 3584, 3584));
}

static void a_huge_bound_costs_no_steps(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(2)), limit = doubles(g, NUMBERS(100));
    expect_values(while_of(below_limit, square, &limit, INT64_MAX, 1, &x), 0, NUMBERS(256));
}

static void an_unbounded_while_says_why_it_has_no_gradient(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(2));
    kn_grad(while_of(below_limit, square, &x, -1, 1, &x), x);
    expect_refusal(g, "gradient of while: a while loop with no bound has no reverse derivative");
}

static void accumulate(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = out[1] = kn_add(kn_affine(in[0], 10, 0), in[1]);
}

/* Of the digits 1, 2, 3: the number that they spell, then its prefixes. */
static kn_value spell(kn_value steps, bool reverse) {
    kn_graph *g = kn_graph_of(steps);
    kn_value digits = kn_constant(g, KN_F64, KN_SHAPE(3), (double[]){1, 2, 3}), results[2];
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = options.sequence_count = options.stacked_count = 1;
    options.carries = (kn_value[]){kn_zeros(g, KN_F64, KN_SCALAR)};
    options.sequences = &digits;
    options.steps = steps;
    options.reverse = reverse;
    kn_scan(g, accumulate, NULL, &options, results);
    return joined(2, results);
}

static void spell_both_ways(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = joined(VALUES(spell(in[0], false), spell(in[0], true)));
}

static void a_scan_takes_a_length_at_run_time(void **state) {
    (void)state;
    for (int mapped = 0; mapped < 2; mapped++) {
        kn_value counts = given(kn_graph_new(), KN_I32, KN_SHAPE(3), NUMBERS(2, -1, 7)), rows[3];
        for (int i = 0; i < 3; i++) spell_both_ways((kn_value[]){row(counts, i)}, &rows[i], NULL);
        expect_values(mapped ? vmap_of(spell_both_ways, NULL, 1, &counts) : joined(3, rows), 0,
                      NUMBERS(12, 1, 12, 0, 21, 21, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 123, 1, 12, 123, 321, 321, 32, 3));
    }
}

/* context: a table, and an index for the forms that have no operand. */
static void look_up(const kn_value *in, kn_value *out, void *context) {
    out[0] = kn_gather(((kn_value *)context)[0], in[0], 0);
}

static void look_up_captured(const kn_value *in, kn_value *out, void *context) {
    (void)in;
    look_up((kn_value *)context + 1, out, context);
}

static void minus_one(const kn_value *in, kn_value *out, void *context) {
    (void)in;
    out[0] = number(*(kn_value *)context, -1);
}

static void guarded_look_up(const kn_value *in, kn_value *out, void *context) {
    out[0] = cond_of(kn_lt(in[0], kn_integer(kn_graph_of(in[0]), 3)), look_up, minus_one, context, in[0]);
}

static void only_the_chosen_branch_runs(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value context[] = {doubles(g, NUMBERS(5, 6, 7)), given(g, KN_I32, KN_SCALAR, NUMBERS(9))}, ys[3];
    kn_value never = given(g, KN_BOOL, KN_SCALAR, NUMBERS(0));
    for (int i = 0; i < 2; i++) /* the second finds its nodes built already */
        kn_cond(never, look_up_captured, minus_one, context, 0, NULL, 1, &ys[i]);
    guarded_look_up((kn_value[]){given(g, KN_I32, KN_SCALAR, NUMBERS(1))}, &ys[2], context);
    expect_values(joined(VALUES(ys[0], ys[1], ys[2], kn_grad(joined(1, ys), context[0]))), 0,
                  NUMBERS(-1, -1, 6, 0, 0, 0));
}

static void in_table(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_lt(in[1], kn_integer(kn_graph_of(in[1]), 3));
}

static void add_entry(const kn_value *in, kn_value *out, void *context) {
    look_up(in + 1, out, context);
    out[0] = kn_add(out[0], in[0]);
    out[1] = kn_add(in[1], kn_integer(kn_graph_of(in[1]), 1));
}

static void sum_from(const kn_value *in, kn_value *out, void *context) {
    out[0] = while_of(in_table, add_entry, context, 8, VALUES(kn_zeros(kn_graph_of(in[0]), KN_F64, KN_SCALAR), in[0]));
}

static void flagged_look_up(const kn_value *in, kn_value *out, void *context) {
    kn_cond(in[0], look_up_captured, minus_one, context, 0, NULL, 1, out);
}

static void idle_samples_fail_no_check(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value context[] = {doubles(g, NUMBERS(5, 6, 7)), given(g, KN_I32, KN_SCALAR, NUMBERS(9))};
    kn_value some = given(g, KN_I32, KN_SHAPE(3), NUMBERS(2, 9, 0)),
             none = given(g, KN_I32, KN_SHAPE(2), NUMBERS(8, 9));
    kn_value found = vmap_of(guarded_look_up, context, 1, &some), sums = vmap_of(sum_from, context, 1, &some);
    expect_values(joined(VALUES(found, sums, kn_grad(kn_sum(found), context[0]), kn_grad(kn_sum(sums), context[0]),
                                vmap_of(guarded_look_up, context, 1, &none), vmap_of(sum_from, context, 1, &none),
                                vmap_of(flagged_look_up, context, VALUES(given(g, KN_BOOL, KN_SHAPE(2), NUMBERS(0)))))),
                  0, NUMBERS(7, -1, 5, 7, 0, 18, 1, 0, 1, 1, 1, 2, -1, -1, 0, 0, -1, -1));
}

static void a_busy_sample_still_fails_its_check(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value table = doubles(g, NUMBERS(5, 6));
    kn_output("y", vmap_of(guarded_look_up, &table, VALUES(given(g, KN_I32, KN_SHAPE(3), NUMBERS(2, 9, 0)))));
    expect_run_error(g, "an index is out of range");
}

static void root_times_matrix(const kn_value *in, kn_value *out, void *context) {
    out[0] = kn_matmul(kn_sqrt(in[0]), *(kn_value *)context);
}

static void grow_to_ten(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = while_of(below_limit, square, (kn_value[]){number(in[0], 10)}, -1, 1, in);
}

static void root_if_positive(const kn_value *in, kn_value *out, void *context) {
    out[0] = cond_of(kn_lt(number(in[0], 0), row(in[0], 0)), root_times_matrix, negate, context, in[0]);
}

static void grow_if_it_ends(const kn_value *in, kn_value *out, void *context) {
    out[0] = cond_of(kn_lt(number(in[0], 1), in[0]), grow_to_ten, negate, context, in[0]);
}

static void idle_samples_neither_spoil_a_gradient_nor_loop_for_ever(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value m = any_input(g, KN_F64, KN_SHAPE(2, 2)), x = given(g, KN_F64, KN_SHAPE(2, 2), NUMBERS(4, 9, -1, -1));
    expect_values(joined(VALUES(kn_grad(kn_sum(vmap_of(root_if_positive, &m, 1, &x)), m),
                                vmap_of(grow_if_it_ends, NULL, VALUES(doubles(g, NUMBERS(0.5, 2, 4)))))),
                  0, NUMBERS(2, 2, 3, 3, -0.5, 16, 16));
}

/* Carries: the last draw, how often a draw came twice running, and the number of steps. */
static void draw_again(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_uniform(kn_graph_of(in[0]), KN_F64, KN_SCALAR, 0, 1);
    out[1] = kn_add(in[1], kn_cast(kn_eq(out[0], in[0]), KN_F64));
    out[2] = kn_affine(in[2], 1, 1);
}

static void until_rare(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_lt(number(in[0], 0.02), kn_uniform(kn_graph_of(in[0]), KN_F64, KN_SCALAR, 0, 1));
}

static void count_draws(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    kn_value results[3];
    kn_while_options options = KN_WHILE_DEFAULTS;
    options.carry_count = 3;
    options.carries = (kn_value[]){in[0], in[0], in[0]};
    options.bound = 2000;
    kn_while(kn_graph_of(in[0]), until_rare, draw_again, NULL, &options, results);
    out[0] = joined(2, results + 1);
}

static void each_step_of_each_sample_draws_anew(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value counts = vmap_of(count_draws, NULL, VALUES(kn_zeros(g, KN_F64, KN_SHAPE(400))));
    kn_output("repeats and steps", kn_mean_over(counts, KN_AXES(0), false));
    kn_output("most", kn_max(counts));
    tensors results = results_of_run(g, FUSED);
    assert_true(get_number(&results.at[0], 0) == 0);
    assert_true(fabs(get_number(&results.at[0], 1) - 49) < 10); /* geometric: the mean's deviation is 2.5 */
    assert_true(get_number(&results.at[1], 0) > 150 && get_number(&results.at[1], 0) < 2000);
    free_tensors(&results);
    expect_modes_agree(g, 1e-12);
}

static void add_noise(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_mul(in[0], kn_uniform(kn_graph_of(in[0]), KN_F64, KN_SHAPE(1), 1.1, 2));
}

static void the_backward_pass_of_a_loop_sees_its_draws(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(1)), limit = doubles(g, NUMBERS(20));
    kn_value ys[] = {repeat(add_noise, NULL, 5, x), while_of(below_limit, add_noise, &limit, 64, 1, &x)};
    for (int i = 0; i < 2; i++) pair(kn_grad(ys[i], x), ys[i]);
    expect_pairs(g, 1e-14);
}

static void widen(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_concat(2, (kn_value[]){in[0], in[0]}, 0);
}

static void forget(const kn_value *in, kn_value *out, void *context) { (void)in, (void)out, (void)context; }

static void refusals(void **state) {
    (void)state;
    static const char *const messages[] = {"carry 0 is f32[2] before a step, but f32[4] after it",
                                           "the condition must have one element, but is bool[2]",
                                           "a bound of -2",
                                           "result 0 is f32[4] in one branch, but f32[2] in the other",
                                           "the predicate must have one element",
                                           "did not set result 0",
                                           "the function is NULL",
                                           "KN_..._DEFAULTS",
                                           "needs a length",
                                           "predicate 0 is not a value"};
    for (int i = 0; i < (int)(sizeof messages / sizeof *messages); i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = any_input(g, KN_F32, KN_SHAPE(2)), y = kn_sum(x);
        switch (i) {
        case 0: repeat(widen, NULL, 3, x); break;
        case 1: while_of(below_limit, square, &x, -1, 1, &x); break;
        case 2: while_of(below_limit, square, &y, -2, 1, &y); break;
        case 3: cond_of(y, widen, square, NULL, x); break;
        case 4: cond_of(x, square, square, NULL, x); break;
        case 5: cond_of(y, square, forget, NULL, x); break;
        case 6: while_of(NULL, square, NULL, -1, 1, &y); break;
        case 7: kn_while(g, below_limit, square, &y, &(kn_while_options){0}, &y); break;
        case 8: repeat(square, NULL, -1, x); break;
        default: cond_of(NULL, square, square, NULL, x);
        }
        expect_refusal(g, messages[i]);
    }
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_while_loop_stops_at_its_condition_or_its_bound),
                                       cmocka_unit_test(a_huge_bound_costs_no_steps),
                                       cmocka_unit_test(an_unbounded_while_says_why_it_has_no_gradient),
                                       cmocka_unit_test(a_scan_takes_a_length_at_run_time),
                                       cmocka_unit_test(only_the_chosen_branch_runs),
                                       cmocka_unit_test(idle_samples_fail_no_check),
                                       cmocka_unit_test(a_busy_sample_still_fails_its_check),
                                       cmocka_unit_test(idle_samples_neither_spoil_a_gradient_nor_loop_for_ever),
                                       cmocka_unit_test(each_step_of_each_sample_draws_anew),
                                       cmocka_unit_test(the_backward_pass_of_a_loop_sees_its_draws),
                                       cmocka_unit_test(refusals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
