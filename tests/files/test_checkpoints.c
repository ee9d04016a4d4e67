/* Resuming from a checkpoint, and saves that are cut off. */
#include "tests/files/scratch.h"
#include "tests/support/replace.h"
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* Adam on random data: each step needs the weights, the moments, the step count and the random state. */
static kn_graph *training_graph(int64_t hidden) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_uniform(g, KN_F32, KN_SHAPE(4, 3), -1, 1);
    kn_value loss = kn_mean(kn_square(kn_linear(kn_relu(kn_linear(x, "a", hidden)), "b", 2)));
    kn_adam(kn_output("loss", loss), kn_scalar(g, 0.01), NULL);
    return g;
}

static float train(kn_runner *runner, int steps) {
    float loss = 0;
    for (int i = 0; i < steps; i++) EXPECT_OK(kn_run(runner, NULL, (void *[]){&loss}, &why));
    return loss;
}

static void expect_same_training(kn_runner *resumed, const kn_runner *straight) {
    train(resumed, 4);
    expect_same_sets(kn_runner_weights(resumed), kn_runner_weights(straight));
    expect_same_sets(kn_runner_state(resumed), kn_runner_state(straight));
    assert_int_equal(kn_weights_seed(kn_runner_weights(resumed)), UINT64_MAX - 1);
    assert_int_equal(kn_weights_seed(kn_runner_state(resumed)), UINT64_MAX - 1);
    kn_runner_free(resumed);
}

static void resuming_gives_the_same_bits(void **unused) {
    (void)unused;
    kn_weights *seeded = kn_weights_new(UINT64_MAX - 1), *weights = kn_weights_new(0), *state = kn_weights_new(0);
    kn_runner *straight = runner_for(training_graph(8), FUSED, seeded, NULL);
    kn_progress saved = {sizeof saved, INT64_MAX, -1, train(straight, 3) / 3.0}, loaded = KN_PROGRESS_DEFAULTS;
    EXPECT_OK(kn_weights_set_metadata(seeded, "batch", "4", &why));
    EXPECT_OK(kn_checkpoint_save(seeded, kn_runner_state(straight), &saved, "run", &why));
    kn_weights *only_weights = loaded_set("run");
    expect_same_sets(only_weights, seeded);
    train(straight, 4);

    EXPECT_OK(kn_checkpoint_load(weights, state, &loaded, "run", &why));
    assert_memory_equal(&loaded, &saved, sizeof saved);
    assert_string_equal(kn_weights_metadata(weights, "batch"), "4");
    expect_same_training(runner_for(training_graph(8), FUSED, weights, state), straight);

    kn_runner *running = runner_for(training_graph(8), FUSED, NULL, NULL);
    train(running, 1);
    EXPECT_OK(kn_checkpoint_load(kn_runner_weights(running), kn_runner_state(running), NULL, "run", &why));
    expect_same_training(running, straight);
    kn_runner_free(straight);
    kn_weights *const sets[] = {seeded, weights, state, only_weights};
    for (int i = 0; i < COUNT_OF(sets); i++) kn_weights_free(sets[i]);
}

static void a_checkpoint_that_does_not_fit_changes_nothing(void **unused) {
    (void)unused;
    kn_runner *runner = runner_for(training_graph(8), REFERENCE, NULL, NULL),
              *wider = runner_for(training_graph(9), REFERENCE, NULL, NULL);
    kn_weights *weights = kn_runner_weights(runner), *state = kn_runner_state(runner);
    EXPECT_OK(kn_checkpoint_save(weights, NULL, NULL, "stateless", &why));
    EXPECT_OK(kn_checkpoint_save(kn_runner_weights(wider), kn_runner_state(wider), NULL, "wider", &why));
    train(runner, 1);
    EXPECT_OK(kn_weights_save(weights, "plain", &why));
    expect_error(kn_checkpoint_load(weights, state, NULL, "stateless", &why), KN_ERROR_INVALID, "the state \"adam.");
    expect_error(kn_checkpoint_load(weights, state, NULL, "wider", &why), KN_ERROR_INVALID, "\"a.weight\" is f32[9,3]");
    expect_error(kn_checkpoint_load(weights, state, NULL, "plain", &why), KN_ERROR_FORMAT, "is no checkpoint");
    expect_error(kn_checkpoint_load(weights, state, &(kn_progress){0}, "plain", &why), KN_ERROR_INVALID, "DEFAULTS");
    kn_weights *before = loaded_set("plain");
    expect_same_sets(weights, before);
    kn_weights_free(before);
    kn_runner_free(runner);
    kn_runner_free(wider);
}

/* A limit on the size of files stands for a full disk; if its signal is not ignored, it kills in mid-write. */
static int status_of_limited_save(const kn_weights *set, const char *path, bool killed) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGXFSZ, killed ? SIG_DFL : SIG_IGN);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000});
        _exit(kn_checkpoint_save(set, NULL, NULL, path, &why) ? 0 : (int)why.status);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static void a_save_that_is_cut_off_leaves_the_earlier_file(void **unused) {
    (void)unused;
    static char data[4096];
    kn_weights *set = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(set, &(kn_tensor){"w", KN_U8, KN_SHAPE(sizeof data), data}, &why));
    assert_int_equal(mkdir("cut", 0700), 0);
    put_file("cut/run", "earlier", 7);
    put_file("copy", "earlier", 7);
    assert_int_equal(WEXITSTATUS(status_of_limited_save(set, "cut/run", false)), KN_ERROR_IO);
    expect_same_files("cut/run", "copy");
    assert_int_equal(files_in("cut"), 1);
    assert_int_equal(WTERMSIG(status_of_limited_save(set, "cut/run", true)), SIGXFSZ);
    expect_same_files("cut/run", "copy");
    kn_weights_free(set);
}

static void replacing_keeps_links_modes_and_pipes(void **unused) {
    (void)unused;
    struct stat status;
    put_file("private", "old", 3);
    put_file("copy", "new", 3);
    assert_int_equal(chmod("private", 0600) | symlink("private", "link"), 0);
    EXPECT_OK(file_replace("link", "new", 3, &why));
    expect_same_files("private", "copy");
    assert_true(stat("private", &status) == 0 && (status.st_mode & 0777) == 0600);
    int ends[2];
    char path[32];
    assert_int_equal(pipe(ends), 0);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[1]);
    EXPECT_OK(file_replace(path, "new", 3, &why));
    close(ends[1]);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    expect_same_files(path, "copy");
    close(ends[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resuming_gives_the_same_bits),
        cmocka_unit_test(a_checkpoint_that_does_not_fit_changes_nothing),
        cmocka_unit_test(a_save_that_is_cut_off_leaves_the_earlier_file),
        cmocka_unit_test(replacing_keeps_links_modes_and_pipes),
    };
    return RUN_IN_SCRATCH(tests);
}
