/* Compound assignments, patterns and optimizers. The known steps are PyTorch's, in f64. */
#include "ir/graph/graph.h"
#include "tests/support/expect.h"
#include "tests/support/exported.h"

typedef kn_value (*optimizer)(kn_value loss, kn_value rate, const kn_optimizer_options *options);

/* In every mode, after so many runs, the graph's first variables hold these numbers. Frees the graph. */
static void expect_variables(kn_graph *g, int runs, double tolerance, int count, const double *want) {
    EACH (v, g->variables) kn_output(v->node->name, kn_sum(v->node)); /* a program leaves out what nothing reads */
    tensors inputs = random_inputs(g, 1), got;
    kn_error error;
    for (kn_mode mode = KN_FUSED; mode <= KN_REFERENCE; mode++) {
        if (!run_graph(g, (setting){.mode = mode}, &inputs, runs, &got, &error)) fail_msg("%s", error.message);
        for (int v = 0, at = 0; at < count; v++) {
            const kn_tensor *t = got.at + g->outputs.count;
            while (strcmp(t->name, g->variables.items[v]->node->name) != 0) assert_true(++t < got.at + got.count);
            for (int i = 0; i < number_count(t); i++, at++)
                if (!(fabs(get_number(t, i) - want[at]) <= tolerance * fabs(want[at])))
                    fail_msg("mode %d: %s[%d] is %.17g, not %.17g", mode, t->name, i, get_number(t, i), want[at]);
        }
        free_tensors(&got);
    }
    free_tensors(&inputs);
    kn_graph_free(g);
}

static kn_value parameter(kn_graph *g, const char *name, double value) {
    return kn_parameter(name, kn_full(g, KN_F64, KN_SCALAR, value));
}

static void compound_assignments_cast_back(void **state) {
    (void)state;
    kn_value (*const ops[])(kn_value, kn_value) = {kn_add_assign, kn_sub_assign, kn_mul_assign, kn_div_assign,
                                                   kn_rem_assign, kn_max_assign, kn_min_assign};
    kn_graph *g = kn_graph_new();
    for (int i = 0; i < 2 * COUNT_OF(ops); i++) {
        kn_value v = kn_state((char[]){(char)('a' + i), 0}, kn_full(g, i < 7 ? KN_F16 : KN_I8, KN_SCALAR, -7));
        assert_int_equal(kn_dtype_of(ops[i % 7](v, kn_full(g, KN_F64, KN_SCALAR, 2.5))), kn_dtype_of(v));
    }
    kn_div_assign(kn_state("exact", kn_full(g, KN_I32, KN_SCALAR, -2000000003)), kn_integer(g, 2));
    kn_div_assign(kn_state("by zero", kn_full(g, KN_I32, KN_SCALAR, 7)), kn_integer(g, 0));
    kn_add_assign(kn_state("wraps", kn_full(g, KN_U8, KN_SHAPE(2), 255)), kn_integer(g, 2));
    kn_mul_assign(kn_state("complex", kn_full(g, KN_C64, KN_SCALAR, 2)), kn_complex(kn_scalar(g, 1), kn_scalar(g, 3)));
    expect_variables(
        g, 1, 0,
        NUMBERS(-4.5, -9.5, -17.5, -2.80078125, -2, 2.5, -7, -4, -9, -17, -2, -2, 2, -7, -1000000001, 0, 1, 1, 2, 6));
}

static void assignments_take_effect_together(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value a = parameter(g, "a", 1), b = parameter(g, "b", 10);
    kn_value flipped = kn_state("flipped", kn_arange(g, KN_F32, 0, 3, 1));
    kn_value square = kn_state("square", kn_reshape(kn_arange(g, KN_F32, 0, 4, 1), KN_SHAPE(2, 2)));
    kn_add_assign(a, b);
    kn_sub_assign(b, a);
    kn_assign(flipped, kn_flip(flipped, 0));
    kn_sub_assign(square, kn_transpose(square, 0, 1));
    expect_variables(g, 1, 0, NUMBERS(11, 9, 2, 1, 0, 0, -1, 1, 0));
}

static void patterns(void **state) {
    (void)state;
    static const char *const names[] = {"enc.0.weight", "enc.0.bias", "enc.1.weight", "head.weight", "odd[0]"};
    static const struct {
        const char *pattern;
        unsigned selected;
    } cases[] = {{NULL, 31},
                 {"*", 31},
                 {"enc.*", 7},
                 {"*.weight", 13},
                 {"head.*,*.bias", 10},
                 {"enc.?.w*", 5},
                 {"enc.[1-9].*", 4},
                 {"odd[0]", 16},
                 {"!*.bias", 29},
                 {"/fc/*", 8},
                 {"enc.*,!*.weight", 2},
                 {"!enc.*,enc.1.*", 28}};
    kn_graph *g = kn_graph_new();
    kn_value all[COUNT_OF(names)], hidden = kn_state("enc.hidden", kn_scalar(g, 0));
    for (int i = 0; i < COUNT_OF(names); i++) all[i] = parameter(g, names[i], 0);
    assert_true(LIST_PUSH(&g->arena, ir_find_variable(g, "head.weight")->aliases, "/fc/Gemm"));
    for (int c = 0; c < COUNT_OF(cases); c++) {
        int count, next = 0;
        const kn_value *found = kn_select_parameters(g, cases[c].pattern, &count);
        assert_int_equal(count, __builtin_popcount(cases[c].selected));
        for (int i = 0; i < COUNT_OF(names); i++)
            if (cases[c].selected >> i & 1) assert_ptr_equal(found[next++], all[i]);
    }
    assert_true(kn_matches(hidden, "enc.*") && kn_matches(kn_input(g, "x", KN_F32, KN_SCALAR), "y,x"));
    assert_false(kn_matches(kn_neg(hidden), "*") || kn_matches(hidden, "enc") || kn_matches(NULL, "*"));
    assert_true(kn_graph_ok(g, NULL));
    kn_graph_free(g);
}

/* Three steps on the sum of w^3, from w = [1, -2], with a rate of 0.1. */
static void known_steps(void **state) {
    (void)state;
    static const struct {
        optimizer step;
        double momentum, decay, clip_norm;
        bool nesterov;
        double want[2];
    } cases[] = {
        {kn_sgd, 0, 0, 0, false, {0.4612573, -18.073395200000007}},
        {kn_sgd, 0.9, 0.1, 0, false, {-0.14767830387000014, -26.571321889920004}},
        {kn_sgd, 0.9, 0, 0, true, {-0.18581973039593008, -161.40243159550215}},
        {kn_sgd, 0, 0.1, 2, false, {0.8575100618729533, -2.523295281384125}},
        {kn_adam, 0, 0, 0, false, {0.7041537958715121, -2.3004937905256657}},
        {kn_adam, 0, 0.5, 2, false, {0.703572524621712, -2.2996739501565635}},
        {kn_adamw, 0, 0.5, 0, false, {0.5799095206874636, -1.9999999997615197}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        kn_graph *g = kn_graph_new();
        kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
        options.decay = cases[i].decay;
        options.momentum = cases[i].momentum;
        options.nesterov = cases[i].nesterov;
        options.clip_norm = cases[i].clip_norm;
        kn_value w = kn_parameter("w", kn_arange(g, KN_F64, 1, -3, -3));
        cases[i].step(kn_sum(kn_mul(w, kn_square(w))), kn_scalar(g, 0.1), &options);
        expect_variables(g, 3, 1e-13, 2, cases[i].want);
    }
}

static void lists_patterns_and_groups(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value p[6], loss = kn_scalar(g, 0);
    static const char *const names[] = {"a.weight", "a.bias", "a.gain", "listed", "frozen", "a.unused"};
    for (int i = 0; i < 6; i++) p[i] = parameter(g, names[i], 8);
    for (int i = 0; i < 5; i++) loss = kn_add(loss, p[i]);
    kn_parameter_group groups[] = {KN_GROUP_DEFAULTS, KN_GROUP_DEFAULTS};
    groups[0].pattern = "*.bias";
    groups[0].decay = 0;
    groups[1].parameter_count = 2;
    groups[1].parameters = p + 1;
    groups[1].rate = kn_scalar(g, 0.25);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.pattern = "a.*";
    options.parameter_count = 2;
    options.parameters = p + 2;
    options.group_count = 2;
    options.groups = groups;
    options.decay = 0.5;
    assert_ptr_equal(kn_sgd(loss, kn_scalar(g, 1), &options), loss);
    expect_variables(g, 1, 0, NUMBERS(3, 7, 6.75, 3, 8, 8));
}

/* Adam's first steps on a constant gradient have the length of the rate. */
static void two_optimizers_keep_their_state_apart(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value a = parameter(g, "critic.w", 5), b = parameter(g, "actor.w", 5), loss = kn_sub(a, b);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.pattern = "critic.*";
    kn_adam(loss, kn_scalar(g, 1), &options);
    options.pattern = "actor.*";
    options.name = "second";
    kn_adam(loss, kn_scalar(g, 0.5), &options);
    static const char *const names[] = {"adam.critic.w.steps",  "adam.critic.w.mean",  "adam.critic.w.power",
                                        "second.actor.w.steps", "second.actor.w.mean", "second.actor.w.power"};
    assert_int_equal(kn_graph_count(g, KN_STATES), COUNT_OF(names));
    for (int i = 0; i < COUNT_OF(names); i++) assert_non_null(kn_graph_find(g, KN_STATES, names[i]));
    expect_variables(g, 2, 1e-7, NUMBERS(3, 6));
}

/* Each first step has the length of the rate; with a shared count, the second optimizer's would be shorter. */
static void optimizers_in_two_entries_count_their_own_steps(void **state) {
    (void)state;
    kn_graph *graphs[] = {kn_graph_new(), kn_graph_new()};
    kn_adam(parameter(graphs[0], "critic", 5), kn_scalar(graphs[0], 1), NULL);
    kn_adam(parameter(graphs[1], "actor", 5), kn_scalar(graphs[1], 1), NULL);
    kn_entry entries[] = {{.name = "critic", .graph = graphs[0]}, {.name = "actor", .graph = graphs[1]}};
    kn_program *program = kn_compile_entries(2, entries, NULL, NULL);
    kn_runner *runner = kn_runner_new(program, NULL, NULL);
    for (int run = 0; run < 6; run++) assert_true(kn_run_entry(runner, run == 5, NULL, NULL, NULL));
    assert_float_equal(get_number(kn_weights_find(kn_runner_weights(runner), "actor"), 0), 4, 1e-6);
    kn_runner_free(runner);
    kn_program_free(program);
    for (int i = 0; i < 2; i++) kn_graph_free(graphs[i]);
}

static void gradients_stand_in_for_a_loss_and_the_rate_follows_a_schedule(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value p[] = {parameter(g, "a", 0), parameter(g, "b", 1)}, rate = kn_state("rate", kn_scalar(g, 1));
    kn_mul_assign(rate, kn_scalar(g, 0.5));
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.parameter_count = 2;
    options.parameters = p;
    options.gradients = (kn_value[]){kn_scalar(g, 0.1), NULL};
    assert_ptr_equal(kn_sgd(NULL, rate, &options), rate);
    expect_variables(g, 3, 1e-15, NUMBERS(-0.175, 1));
}

/* The gradient in run n is n, so the means are 2 and 5, and the second is clipped to 4. */
static void accumulation_steps_with_the_clipped_mean(void **state) {
    (void)state;
    const double want[] = {0, 0, -2, -2, -2, -2 - (1 + 5 * 4 / (5 + 1e-6))};
    for (int runs = 2; runs <= 6; runs++) {
        kn_graph *g = kn_graph_new();
        kn_value w = parameter(g, "w", 0), n = kn_add_assign(kn_state("n", kn_integer(g, 0)), kn_integer(g, 1));
        kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
        options.accumulate = 3;
        options.momentum = 0.5;
        options.clip_norm = 4;
        kn_sgd(kn_mul(w, n), kn_scalar(g, 1), &options);
        expect_variables(g, runs, 1e-14, 1, &want[runs - 1]);
    }
}

static void clipping_takes_all_gradients_together(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value all[] = {given(g, KN_F16, KN_SHAPE(1), NUMBERS(1200)), given(g, KN_C64, KN_SHAPE(1), NUMBERS(300, -400))};
    kn_value norm = kn_unsqueeze(kn_clip_by_global_norm(2, all, 13), 0);
    assert_int_equal(kn_dtype_of(all[0]), KN_F16);
    expect_values(kn_concat(3, (kn_value[]){norm, all[0], all[1]}, 0), 1e-6, NUMBERS(1300, 0, 12, 0, 3, -4));
}

/* A gradient of 1e-4 has a square that f16 cannot hold. */
static void half_and_complex_parameters(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value half = kn_parameter("half", kn_ones(g, KN_F16, KN_SHAPE(1))),
             z = kn_parameter("z", kn_ones(g, KN_C64, KN_SHAPE(1)));
    kn_value target = kn_complex(kn_scalar(g, -4), kn_scalar(g, 30));
    kn_adam(kn_add(kn_sum(kn_affine(half, 1e-4, 0)), kn_quadratic(z, target)), kn_scalar(g, 0.25), NULL);
    assert_int_equal(kn_dtype_of(kn_graph_find(g, KN_STATES, "adam.half.power")), KN_F32);
    expect_variables(g, 1, 1e-6, NUMBERS(0.75, 0.75, 0.25));
}

static void a_whole_step_agrees_in_all_modes_and_exported(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_set_training(g, true);
    kn_value x = kn_batch_norm(kn_linear(any_input(g, KN_F32, KN_SHAPE(6, 5)), "first", 9), "norm", 1e-5, 0.1);
    kn_value logits = kn_linear(kn_dropout(kn_silu(x), 0.25), "second", 3);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.pattern = "!first.bias"; /* the norm cancels it, and Adam would magnify its gradient's rounding */
    options.accumulate = 2;
    options.clip_norm = 0.1;
    kn_value loss = kn_mean(kn_softmax_cross_entropy(logits, any_input(g, KN_I32, KN_SHAPE(6))));
    kn_output("loss", kn_adamw(loss, kn_scalar(g, 0.01), &options));
    expect_export_matches(g);
    expect_modes_agree(g, 1e-5);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compound_assignments_cast_back),
        cmocka_unit_test(assignments_take_effect_together),
        cmocka_unit_test(patterns),
        cmocka_unit_test(known_steps),
        cmocka_unit_test(lists_patterns_and_groups),
        cmocka_unit_test(two_optimizers_keep_their_state_apart),
        cmocka_unit_test(optimizers_in_two_entries_count_their_own_steps),
        cmocka_unit_test(gradients_stand_in_for_a_loss_and_the_rate_follows_a_schedule),
        cmocka_unit_test(accumulation_steps_with_the_clipped_mean),
        cmocka_unit_test(clipping_takes_all_gradients_together),
        cmocka_unit_test(half_and_complex_parameters),
        cmocka_unit_test(a_whole_step_agrees_in_all_modes_and_exported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
