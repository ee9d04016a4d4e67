#include "tests/support/expect.h"
#include "ir/graph/graph.h"
#include <stdio.h>

static const setting every_mode[] = {
    {.mode = KN_REFERENCE}, {.mode = KN_EAGER}, {.mode = KN_FUSED, .threads = 2}, {.mode = KN_FUSED, .chaos = 1}};
static const char *const mode_names[] = {"reference", "eager", "fused", "fused with tiny tiles"};

static tensors given_values; /* of the graph being built */

kn_value any_input(kn_graph *g, kn_dtype dtype, kn_shape shape) {
    char name[16];
    snprintf(name, sizeof name, "x%d", kn_graph_count(g, KN_INPUTS));
    if (kn_graph_count(g, KN_INPUTS) == 0) free_tensors(&given_values);
    return kn_input(g, name, dtype, shape);
}

kn_value given(kn_graph *g, kn_dtype dtype, kn_shape shape, int count, const double *values) {
    kn_value x = any_input(g, dtype, shape);
    add_tensor(&given_values, x->name, dtype, shape);
    const kn_tensor *t = &given_values.at[given_values.count - 1];
    for (int64_t i = 0; i < number_count(t); i++) set_number(t, i, values[i % count]);
    return x;
}

kn_value given_f32(kn_graph *g, int count, const double *values) {
    return given(g, KN_F32, KN_SHAPE(count), count, values);
}

static tensors inputs_for(const kn_graph *g) {
    kn_error error;
    if (!kn_graph_ok(g, &error)) fail_msg("%s", error.message);
    tensors inputs = random_inputs(g, 7);
    for (int i = 0; i < inputs.count; i++)
        for (const kn_tensor *t = given_values.at; t < given_values.at + given_values.count; t++)
            if (strcmp(t->name, inputs.at[i].name) == 0)
                dtype_convert((void *)inputs.at[i].data, t->dtype, t->data, t->dtype, kn_shape_size(t->shape));
    return inputs;
}

static tensors must_run(const kn_graph *g, setting how, const tensors *inputs, int runs) {
    tensors results;
    kn_error error;
    if (!run_graph(g, how, inputs, runs, &results, &error)) fail_msg("%s", error.message);
    return results;
}

static void finish(kn_graph *g, tensors *inputs) {
    free_tensors(inputs);
    free_tensors(&given_values);
    kn_graph_free(g);
}

tensors results_of_run(const kn_graph *g, setting how) {
    tensors inputs = inputs_for(g), results = must_run(g, how, &inputs, 1);
    free_tensors(&inputs);
    return results;
}

void expect_modes_agree(kn_graph *g, double tolerance) {
    tensors inputs = inputs_for(g), want = must_run(g, REFERENCE, &inputs, 2);
    assert_true(want.count > 0);
    for (int mode = 1; mode < COUNT_OF(every_mode); mode++) {
        tensors got = must_run(g, every_mode[mode], &inputs, 2);
        kn_error why;
        if (!results_agree(&want, &got, tolerance, &why)) fail_msg("%s: %s", mode_names[mode], why.message);
        free_tensors(&got);
    }
    free_tensors(&want);
    finish(g, &inputs);
}

void expect_values(kn_value y, double tolerance, int count, const double *values) {
    kn_graph *g = kn_graph_of(kn_output("y", y));
    tensors inputs = inputs_for(g);
    for (int mode = 0; mode < COUNT_OF(every_mode); mode++) {
        tensors got = must_run(g, every_mode[mode], &inputs, 1);
        const kn_tensor *result = &got.at[kn_graph_count(g, KN_OUTPUTS) - 1];
        assert_int_equal(number_count(result), count);
        for (int i = 0; i < count; i++) {
            double value = get_number(result, i), want = values[i];
            bool exact = (value == want && (tolerance > 0 || !signbit(value) == !signbit(want))) ||
                         (isnan(value) && isnan(want));
            if (!exact && !(isfinite(want) && fabs(value - want) < tolerance * fabs(want)))
                fail_msg("%s: element %d is %.17g, not %.17g", mode_names[mode], i, value, want);
        }
        free_tensors(&got);
    }
    finish(g, &inputs);
}

static double loss_at(kn_runner *runner, const tensors *inputs) {
    const void *in[MOST_TENSORS];
    double loss = 0;
    for (int i = 0; i < inputs->count; i++) in[i] = inputs->at[i].data;
    assert_true(kn_runner_reset(runner, NULL) && kn_run(runner, in, (void *[]){&loss}, NULL));
    return loss;
}

static void check_gradient(kn_runner *runner, const tensors *inputs, const kn_tensor *x, const kn_tensor *gradient) {
    const double step = 1e-6;
    for (int64_t i = 0; i < number_count(x); i += 1 + number_count(x) / 48) {
        double value = get_number(x, i);
        set_number(x, i, value + step);
        double above = loss_at(runner, inputs);
        set_number(x, i, value - step);
        double slope = (above - loss_at(runner, inputs)) / (2 * step);
        set_number(x, i, value);
        if (!(fabs(slope - get_number(gradient, i)) <= 1e-6 * (1 + fabs(slope))))
            fail_msg("gradient in %s[%d] is %.12g, but differences give %.12g", x->name, (int)i,
                     get_number(gradient, i), slope);
    }
}

static kn_value weighted_sum_of(kn_value y) {
    kn_graph *g = kn_graph_of(y);
    return kn_sum(kn_cast(kn_mul(y, any_input(g, kn_dtype_of(y), kn_shape_of(y))), KN_F64));
}

void expect_gradients_match(kn_value y) {
    kn_graph *g = kn_graph_of(y);
    int count = kn_graph_count(g, KN_INPUTS), next = kn_graph_count(g, KN_OUTPUTS) + 1;
    kn_value loss = kn_output("loss", weighted_sum_of(y));
    for (int i = 0; i < count; i++)
        if (dtype_part(g->inputs.items[i]->dtype) == KN_F64)
            kn_output(g->inputs.items[i]->name, kn_grad(loss, g->inputs.items[i]));
    tensors inputs = inputs_for(g), results = must_run(g, FUSED, &inputs, 1);
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.mode = KN_REFERENCE;
    kn_program *program = kn_compile_entries(1, &(kn_entry){"loss", g, (const char *[]){"loss"}, 1}, &options, NULL);
    kn_runner *runner = kn_runner_new(program, NULL, NULL);
    assert_true(kn_graph_count(g, KN_OUTPUTS) > next);
    for (int i = 0; i < count; i++)
        if (dtype_part(inputs.at[i].dtype) == KN_F64)
            check_gradient(runner, &inputs, &inputs.at[i], &results.at[next++]);
    kn_runner_free(runner);
    kn_program_free(program);
    free_tensors(&results);
    free_tensors(&inputs);
    expect_modes_agree(g, 1e-11);
}

void expect_refusal(kn_graph *g, const char *part) {
    kn_error error;
    if (kn_graph_ok(g, &error)) fail_msg("no error, but expected: %s", part);
    if (!strstr(error.message, part)) fail_msg("the error is: %s\nbut should hold: %s", error.message, part);
    finish(g, &(tensors){0});
}

void expect_run_error(kn_graph *g, const char *part) {
    tensors inputs = inputs_for(g), results;
    for (int mode = 0; mode < COUNT_OF(every_mode); mode++) {
        kn_error error;
        if (run_graph(g, every_mode[mode], &inputs, 1, &results, &error))
            fail_msg("%s: the run did not fail", mode_names[mode]);
        if (!strstr(error.message, part)) fail_msg("%s: the error is: %s", mode_names[mode], error.message);
        free_tensors(&results);
    }
    finish(g, &inputs);
}

int kernel_count(const kn_graph *g, kn_mode mode) {
    kn_error error;
    kn_program *program = compile_as(g, (setting){.mode = mode}, &error);
    if (!program) fail_msg("%s", error.message);
    int count = kn_program_kernels(program, 0);
    kn_program_free(program);
    return count;
}
