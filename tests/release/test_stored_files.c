/* What was stored with, or written against, each version. The files under version_N/ are never written again. */
#include "tests/cli/shell.h"
#include "tests/release/means.h"
#include <stdio.h>
#include <stdlib.h>

#define FOLDER SOURCE_DIR "/tests/release/version_1/"
#define SECOND_FOLDER SOURCE_DIR "/tests/release/version_2/"
#define TRAIN "kiln train net.kiln --of logits --loss cross_entropy --label y --data data.safetensors --rate 0.05 "

static int set_up(void **state) { return enter_folder(state) || system("cp '" FOLDER "'* ."); }

static kn_weights *loaded(const char *path) {
    kn_error error = {0};
    kn_weights *set = kn_weights_new(0);
    if (!kn_weights_load(set, path, &error)) fail_msg("%s", error.message);
    return set;
}

static void expect_like(const kn_tensor *want, const kn_tensor *got) {
    assert_true(want && got && want->dtype == got->dtype && number_count(want) == number_count(got));
    for (int64_t i = 0; i < number_count(want); i++) {
        double a = get_number(want, i), b = get_number(got, i);
        if (!(fabs(a - b) <= (want->dtype < KN_F16 ? 0 : 1e-5 * (1 + fabs(a)))))
            fail_msg("%s[%d] is %.9g, not %.9g", want->name, (int)i, b, a);
    }
}

static int negate(const void *const *inputs, void *const *outputs, void *context) {
    (void)context;
    for (int i = 0; i < 6; i++) ((float *)outputs[0])[i] = -((const float *)inputs[0])[i];
    return 0;
}

/* The values are those of the second run, so they show the initialisers, updates and random numbers too. */
static void expect_values_of_every_op(const char *path) {
    kn_error error = {0};
    kn_graph *g = kn_graph_load(path, &error);
    if (!kn_graph_set_extern(g, "negate", negate, NULL, &error)) fail_msg("%s", error.message);
    assert_false(kn_is_trained(kn_graph_find(g, KN_PARAMETERS, "norm.running_mean")));
    kn_weights *values = loaded("every_op.values.safetensors");
    tensors inputs = {2, {*kn_weights_find(values, "a"), *kn_weights_find(values, "n")}}, results;
    for (kn_mode mode = KN_FUSED; mode <= KN_REFERENCE; mode++) {
        if (!run_graph(g, (setting){.mode = mode}, &inputs, 2, &results, &error)) fail_msg("%s", error.message);
        for (int i = 0; i < kn_weights_count(values) - inputs.count; i++)
            expect_like(kn_weights_find(values, kn_graph_name(g, KN_OUTPUTS, i)), &results.at[i]);
        free_tensors(&results);
    }
    kn_weights_free(values);
    kn_graph_free(g);
}

static void a_graph_of_all_saved_ops_gives_its_values(void **state) {
    (void)state;
    expect_values_of_every_op(FOLDER "every_op.kiln");
    expect_values_of_every_op(SECOND_FOLDER "every_op.kiln");
}

static kn_graph *with_rows(const char *path, int64_t rows) {
    kn_error error = {0};
    kn_graph *stored = kn_graph_load(path, &error), *g = kn_graph_with_batch(stored, rows, 0, NULL, &error);
    if (!g) fail_msg("%s", error.message);
    kn_graph_free(stored);
    return g;
}

static tensors results_and_variables(kn_graph *g) {
    tensors results = results_of_run(g, REFERENCE);
    kn_graph_free(g);
    return results;
}

static void means_follow_the_batch_and_constants_stay(void **state) {
    (void)state;
    const char *const paths[] = {FOLDER "means.kiln", SECOND_FOLDER "means.kiln"};
    for (int i = 0; i < 2; i++) {
        kn_error error = {0};
        tensors want = results_and_variables(means(7)), got = results_and_variables(with_rows(paths[i], 7));
        if (!results_agree(&want, &got, 1e-12, &error)) fail_msg("%s: %s", paths[i], error.message);
        free_tensors(&want);
        free_tensors(&got);
    }
}

static void counts_extents_and_missing_forms_are_kept(void **state) {
    (void)state;
    tensors results = results_and_variables(with_rows(SECOND_FOLDER "formless.kiln", 3));
    assert_true(get_number(&results.at[0], 0) == 6 && get_number(&results.at[1], 0) == 3);
    free_tensors(&results);

    kn_graph *g = kn_graph_load(SECOND_FOLDER "formless.kiln", NULL);
    kn_sgd(kn_graph_find(g, KN_OUTPUTS, "loss"), kn_scalar(g, 0.1), NULL);
    expect_refusal(g, "kn_set_training");
}

static void an_imported_graph_keeps_its_weights_and_aliases(void **state) {
    (void)state;
    kn_graph *g = kn_graph_load("imported.kiln", NULL);
    assert_true(kn_matches(kn_graph_find(g, KN_PARAMETERS, "onnx::MatMul_7"), "/fc/*"));
    assert_true(get_number(kn_weights_find(kn_graph_weights(g), "fc.bias"), 1) == -100);
    kn_graph_free(g);
}

static void a_checkpoint_resumes(void **state) {
    (void)state;
    kn_progress progress = KN_PROGRESS_DEFAULTS;
    kn_weights *weights = kn_weights_new(0);
    assert_true(kn_checkpoint_load(weights, NULL, &progress, "checkpoint.safetensors", NULL));
    assert_true(progress.step == 4 && progress.epoch == 1 && kn_weights_seed(weights) == 5);
    kn_weights_free(weights);
    shell(0, TRAIN "--seed 5 --epochs 3 --checkpoint checkpoint.safetensors -o resumed.safetensors");
    expect_text(printed, "after 4 steps");
    kn_weights *want = loaded("trained.safetensors"), *got = loaded("resumed.safetensors");
    assert_int_equal(kn_weights_count(got), kn_weights_count(want));
    for (int i = 0; i < kn_weights_count(want); i++)
        expect_like(kn_weights_at(want, i), kn_weights_find(got, kn_weights_at(want, i)->name));
    kn_weights_free(want);
    kn_weights_free(got);
}

static void an_npy_file_loads(void **state) {
    (void)state;
    expect_tensor("y.npy", "y", 0, NUMBERS(33, 9));
}

static void a_program_builds_on_a_new_header(void **state) {
    (void)state;
    shell(0, "kiln export imported.kiln --matmul generated -o model.o && " C_COMPILER
             " -Wall -Wextra -Werror -x c uses_header.txt -x none model.o -o program && ./program");
    expect_text(printed, "33 9");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_graph_of_all_saved_ops_gives_its_values),
                                       cmocka_unit_test(means_follow_the_batch_and_constants_stay),
                                       cmocka_unit_test(counts_extents_and_missing_forms_are_kept),
                                       cmocka_unit_test(an_imported_graph_keeps_its_weights_and_aliases),
                                       cmocka_unit_test(a_checkpoint_resumes),
                                       cmocka_unit_test(an_npy_file_loads),
                                       cmocka_unit_test(a_program_builds_on_a_new_header)};
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
