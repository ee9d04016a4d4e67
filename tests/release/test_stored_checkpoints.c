/* Checkpoints of each format resume to what release 1.0.0 trained without a stop, and damage to one is noticed. */
#include "kiln/runtime_blocks.h"
#include "tests/files/scratch.h"
#include "tests/release/three_optimizers.h"
#include <fcntl.h>

#define RELEASE SOURCE_DIR "/tests/release/"
#define FIRST_FORMAT RELEASE "version_1/optimizers.checkpoint.safetensors"
#define SECOND_FORMAT RELEASE "version_2/optimizers.checkpoint.safetensors"

static const char *const checkpoints[] = {FIRST_FORMAT, SECOND_FORMAT};

static kn_graph *old_graph(void) {
    kn_graph *g = kn_graph_load(RELEASE "version_1/optimizers.kiln", &why);
    EXPECT_OK(g);
    return g;
}

static void train(kn_runner *runner, int runs) {
    for (int i = 0; i < runs; i++) EXPECT_OK(kn_run(runner, NULL, (void *[]){&(float){0}}, &why));
}

static void expect_trained(const kn_weights *got) {
    kn_weights *want = loaded_set(RELEASE "version_1/optimizers.trained.safetensors");
    for (int i = 0; i < kn_weights_count(want); i++) {
        const kn_tensor *a = kn_weights_at(want, i), *b = kn_weights_find(got, a->name);
        for (int at = 0; at < number_count(a); at++)
            if (!(fabs(get_number(a, at) - get_number(b, at)) < 1e-5))
                fail_msg("%s[%d] is %.9g, not %.9g", a->name, at, get_number(b, at), get_number(a, at));
    }
    kn_weights_free(want);
}

static void finish(kn_runner *runner, int runs) {
    train(runner, runs);
    expect_trained(kn_runner_weights(runner));
    kn_runner_free(runner);
}

static kn_runner *resumed(kn_graph *g, const char *path, bool into_new_sets) {
    kn_weights *weights = kn_weights_new(0), *state = kn_weights_new(0);
    if (into_new_sets) EXPECT_OK(kn_checkpoint_load(weights, state, NULL, path, &why));
    kn_runner *runner = runner_for(g, REFERENCE, weights, state);
    if (!into_new_sets) {
        train(runner, 3); /* nothing of this may be left */
        EXPECT_OK(kn_checkpoint_load(weights, state, NULL, path, &why));
    }
    assert_string_equal(kn_weights_metadata(weights, "note"), "kept");
    kn_weights_free(weights);
    kn_weights_free(state);
    return runner;
}

static void each_format_resumes_in_new_and_old_graphs(void **unused) {
    (void)unused;
    for (int i = 0; i < COUNT_OF(checkpoints); i++)
        for (int into_new_sets = 0; into_new_sets < 2; into_new_sets++) {
            finish(resumed(three_optimizers(), checkpoints[i], into_new_sets), RUNS_AFTER_CHECKPOINT);
            finish(resumed(old_graph(), checkpoints[i], into_new_sets), RUNS_AFTER_CHECKPOINT);
        }
}

static void an_old_graph_hands_over_to_a_new_one(void **unused) {
    (void)unused;
    for (int into_new_sets = 0; into_new_sets < 2; into_new_sets++) {
        kn_runner *old = resumed(old_graph(), FIRST_FORMAT, into_new_sets);
        train(old, 2);
        EXPECT_OK(kn_checkpoint_save(kn_runner_weights(old), kn_runner_state(old), NULL, "handed", &why));
        kn_runner_free(old);
        finish(resumed(three_optimizers(), "handed", into_new_sets), RUNS_AFTER_CHECKPOINT - 2);
    }
}

static const char exported_program[] =
    "#include \"step.h\"\n"
    "#include <kiln/runtime_blocks.h>\n"
    "static _Alignas(STEP_ALIGNMENT) char memory[STEP_TOTAL_BYTES(1)];\n"
    "int main(int count, char **arguments) {\n"
    "    step_instance step = step_instance_in(memory, NULL);\n"
    "    kn_weights *weights = kn_weights_new(0), *state = kn_weights_new(0);\n"
    "    float loss;\n"
    "    if (count != 2 || step_init(&step, 0) || step_run(&step, &loss)) return 1;\n"
    "    if (!kn_checkpoint_load(weights, state, NULL, arguments[1], NULL)) return 2;\n"
    "    if (!kn_block_from_weights(step.weights, step_weight_table, weights, NULL)) return 3;\n"
    "    if (!kn_block_from_weights(step.state, step_state_table, state, NULL) || step_prepare(&step)) return 4;\n"
    "    kn_weights_free(weights), kn_weights_free(state);\n"
    "    for (int i = 0; i < 6; i++) if (step_run(&step, &loss)) return 5;\n"
    "    return !kn_block_save(step.weights, step_weight_table, \"exported\", NULL);\n"
    "}\n";

static void each_format_resumes_in_an_exported_step(void **unused) {
    (void)unused;
    kn_graph *g = three_optimizers();
    EXPECT_OK(kn_export(g, "step.o", NULL, &why));
    kn_graph_free(g);
    put_file("main.c", exported_program, strlen(exported_program));
    assert_int_equal(system(C_COMMAND " main.c step.o -I'" SOURCE_DIR "/runtime/include' -L'" BUILD_DIR
                                      "' -Wl,-rpath,'" BUILD_DIR "' -lkiln_runtime -o step"),
                     0);

    const char *const commands[] = {"./step '" FIRST_FORMAT "'", "./step '" SECOND_FORMAT "'"};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        assert_int_equal(system(commands[i]), 0);
        kn_weights *got = loaded_set("exported");
        expect_trained(got);
        kn_weights_free(got);
    }
}

static void every_flipped_bit_is_an_error(void **unused) {
    (void)unused;
    file_contents good = get_file(SECOND_FORMAT);
    put_file("damaged", good.data, good.size);
    int file = open("damaged", O_WRONLY);
    kn_weights *weights = kn_weights_new(0);
    for (size_t bit = 0; bit < 8 * good.size; bit++) {
        off_t at = (off_t)(bit / 8);
        assert_int_equal(pwrite(file, &(char){(char)(good.data[at] ^ 1 << bit % 8)}, 1, at), 1);
        if (kn_checkpoint_load(weights, NULL, NULL, "damaged", &why) || kn_weights_load(weights, "damaged", &why))
            fail_msg("bit %zu of byte %zu is not checked", bit % 8, bit / 8);
        assert_int_equal(pwrite(file, good.data + at, 1, at), 1);
    }
    expect_error(false, KN_ERROR_FORMAT, "do not match its checksum");
    assert_int_equal(kn_weights_count(weights), 0);
    kn_weights_free(weights);
    close(file);
    file_release(&good);
}

static void odd_tensors_pass_the_checksum(void **unused) {
    (void)unused;
    kn_weights *saved = kn_weights_new(0), *loaded = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(saved, &(kn_tensor){"z", KN_C128, KN_SHAPE(1), (double[]){1, 2}}, &why));
    EXPECT_OK(kn_weights_set(saved, &(kn_tensor){"empty", KN_F32, KN_SHAPE(0), NULL}, &why));
    EXPECT_OK(kn_weights_set(saved, &(kn_tensor){"flags", KN_BOOL, KN_SHAPE(3), (char[]){0, 1, 2}}, &why));
    EXPECT_OK(kn_checkpoint_save(saved, NULL, NULL, "odd", &why));
    EXPECT_OK(kn_checkpoint_load(loaded, NULL, NULL, "odd", &why));
    expect_tensor(loaded, *kn_weights_find(saved, "z"));
    expect_tensor(loaded, (kn_tensor){"flags", KN_BOOL, KN_SHAPE(3), (char[]){0, 1, 1}});
    kn_weights_free(saved);
    kn_weights_free(loaded);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_format_resumes_in_new_and_old_graphs),
                                       cmocka_unit_test(an_old_graph_hands_over_to_a_new_one),
                                       cmocka_unit_test(each_format_resumes_in_an_exported_step),
                                       cmocka_unit_test(every_flipped_bit_is_an_error),
                                       cmocka_unit_test(odd_tensors_pass_the_checksum)};
    return RUN_IN_SCRATCH(tests);
}
