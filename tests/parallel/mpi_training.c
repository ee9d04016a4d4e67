/* `mpirun kiln train`, and the example that trains an exported step on MPI. Run it through in_loopback.sh. */
#include "tests/cli/shell.h"
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 43 };
#define TRAIN "kiln train --of logits --loss cross_entropy --label y --data data.safetensors --rate 0.05 "

static void save_model(const char *path, double dropout) {
    kn_graph *g = kn_graph_new();
    kn_set_training(g, true);
    kn_value hidden = kn_tanh(kn_linear(kn_input(g, "x", KN_F32, KN_SHAPE(4, 2)), "hidden", 8));
    kn_output("logits", kn_linear(kn_dropout(hidden, dropout), "head", 2));
    save_graph(g, path);
}

static int set_up(void **state) {
    if (enter_folder(state)) return -1;
    save_model("net.kiln", 0);
    save_model("noisy.kiln", 0.2);
    float x[ROWS][2];
    int64_t y[ROWS];
    uint64_t seed = 1;
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < 2; j++) x[i][j] = (float)(2 * next_unit(&seed) - 1);
        y[i] = x[i][0] * x[i][1] > 0;
    }
    SAVE("data.safetensors", {"x", KN_F32, KN_SHAPE(ROWS, 2), x}, {"y", KN_I64, KN_SHAPE(ROWS), y});
    return 0;
}

static double largest_difference(const char *first, const char *second) {
    kn_weights *a = kn_weights_new(0), *b = kn_weights_new(0);
    assert_true(kn_weights_load(a, first, NULL) && kn_weights_load(b, second, NULL));
    assert_true(kn_weights_count(a) > 0 && kn_weights_count(a) == kn_weights_count(b));
    double largest = 0;
    for (int i = 0; i < kn_weights_count(a); i++) {
        const kn_tensor *x = kn_weights_at(a, i), *y = kn_weights_find(b, x->name);
        for (int64_t at = 0; at < number_count(x); at++) {
            assert_true(isfinite(get_number(x, at)) && isfinite(get_number(y, at)));
            largest = fmax(largest, fabs(get_number(x, at) - get_number(y, at)));
        }
    }
    kn_weights_free(a);
    kn_weights_free(b);
    return largest;
}

static double number_after(const char *words) {
    expect_text(printed, words);
    return strtod(strstr(printed, words) + strlen(words), NULL);
}

/* The last step of an epoch leaves a rank with no rows in the first and third, and with fewer in the second. */
static void ranks_match_one_with_all_their_rows(void **state) {
    (void)state;
    static const int cases[][2] = {{2, 4}, {2, 6}, {3, 5}};
    for (int i = 0; i < 3; i++) {
        char command[512];
        const char *rest = "net.kiln --epochs 3 --clip 0.5 --validate data.safetensors";
        snprintf(command, sizeof command, TRAIN "%s --batch %d -o one.safetensors", rest, cases[i][0] * cases[i][1]);
        shell(0, command);
        double loss = number_after("epoch 3/3  loss "), validation = number_after("validation loss ");
        snprintf(command, sizeof command, "mpirun -n %d " TRAIN "%s --batch %d -o all.safetensors", cases[i][0], rest,
                 cases[i][1]);
        shell(0, command);
        assert_true(largest_difference("one.safetensors", "all.safetensors") < 2e-5);
        assert_float_equal(number_after("epoch 3/3  loss "), loss, 1e-5);
        assert_float_equal(number_after("validation loss "), validation, 1e-5);
        assert_null(strstr(strstr(printed, "epoch 3/3") + 1, "epoch 3/3"));
    }
}

#define ON_GPU "env LD_LIBRARY_PATH='" BUILD_DIR "/tests/cuda/emulator' " TRAIN "--device cuda "

static void ranks_on_emulated_gpus_match_one_cpu(void **state) {
    (void)state;
    shell(0, TRAIN "net.kiln --epochs 2 --batch 8 -o one.safetensors");
    shell(0, "mpirun -n 2 " ON_GPU "net.kiln --epochs 2 --batch 4 -o all.safetensors");
    assert_true(largest_difference("one.safetensors", "all.safetensors") < 2e-5);

    shell(0, "! mpirun -n 1 " TRAIN "net.kiln : -n 1 " ON_GPU "net.kiln");
    expect_text(complained, "--device cuda");
}

/* Only rows of class 1 count, so with two rows each, a rank often has none that does. */
static void a_model_may_bring_a_loss_that_is_no_plain_mean(void **state) {
    (void)state;
    for (int sums = 0; sums < 2; sums++) {
        kn_graph *g = kn_graph_new();
        kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(4, 2)), y = kn_input(g, "y", KN_F32, KN_SHAPE(4));
        kn_value total = kn_sum(kn_mul(kn_mse(kn_linear(x, "copy", 2), x), y));
        kn_output("loss", sums ? total : kn_div(total, kn_maximum(kn_sum(y), kn_scalar(g, 1e-9))));
        save_graph(g, "own.kiln");
#define OWN "kiln train own.kiln --of loss --data data.safetensors --optimizer sgd --rate 0.1 "
        shell(0, OWN "--batch 4 -o one.safetensors && mpirun -n 2 " OWN "--batch 2 -o all.safetensors");
        assert_true(largest_difference("one.safetensors", "all.safetensors") < 2e-5);
    }
}

/* Each rank works in a folder of its own, as on machines that share no disk. */
#define APART(options)                                                                                                 \
    "mpirun -n 2 sh -c 'cd rank$OMPI_COMM_WORLD_RANK && echo $$ >pid && exec " TRAIN                                   \
    "noisy.kiln --batch 4 --checkpoint saved.safetensors " options "'"

static void expect_resuming_after(const char *signal, int rank) {
    char command[1024];
    shell(0, "rm -rf rank?; for r in rank0 rank1; do mkdir $r; cp noisy.kiln data.safetensors $r; done");
    snprintf(command, sizeof command,
             "%s & for i in $(seq 600); do test -f rank0/saved.safetensors && break; sleep 0.05; done; "
             "kill -%s $(cat rank%d/pid); ! wait $!",
             APART("--epochs 1000000"), signal, rank);
    shell(0, command);
    if (strcmp(signal, "TERM") == 0) expect_text(complained, "the same command resumes");
    kn_progress progress = KN_PROGRESS_DEFAULTS;
    kn_weights *weights = kn_weights_new(0);
    assert_true(kn_checkpoint_load(weights, NULL, &progress, "rank0/saved.safetensors", NULL) && progress.step > 0);
    kn_weights_free(weights);
    snprintf(command, sizeof command, "%lld", (long long)progress.epoch + 3);
    setenv("EPOCHS", command, 1);
    shell(0, APART("--epochs $EPOCHS -o resumed.safetensors"));
    assert_true(number_after("resuming from saved.safetensors after ") == (double)progress.step);
    shell(0, "mpirun -n 2 " TRAIN "noisy.kiln --batch 4 --epochs $EPOCHS -o straight.safetensors");
    assert_true(largest_difference("rank0/resumed.safetensors", "straight.safetensors") == 0);
    shell(0, "ls rank1");
    assert_string_equal(printed, "data.safetensors\nnoisy.kiln\npid\n");
}

static void a_restart_resumes_after_a_rank_was_killed(void **state) {
    (void)state;
    expect_resuming_after("KILL", 1);
    expect_resuming_after("KILL", 0);
    expect_resuming_after("TERM", 1);
}

static void one_process_resumes_what_two_began(void **state) {
    (void)state;
    shell(0, "mpirun -n 2 " TRAIN "net.kiln --batch 4 --checkpoint two.safetensors");
    shell(0, TRAIN "net.kiln --batch 8 --epochs 2 --checkpoint two.safetensors -o mixed.safetensors");
    shell(0, TRAIN "net.kiln --batch 8 --epochs 2 -o alone.safetensors");
    assert_true(largest_difference("mixed.safetensors", "alone.safetensors") < 2e-5);
}

/* The gradient is the mean of the two masks, and so a half where they differ. */
static void ranks_draw_masks_of_their_own(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(1, 2)), w = kn_parameter("w", kn_zeros(g, KN_F32, KN_SHAPE(64)));
    kn_value mask = kn_bernoulli(kn_scalar(g, 0.5), KN_F32, KN_SHAPE(64));
    kn_output("loss", kn_add(kn_sum(kn_mul(w, mask)), kn_sum(x)));
    save_graph(g, "masks.kiln");
    shell(0, "mpirun -n 2 kiln train masks.kiln --of loss --data data.safetensors --batch 1 --steps 1 "
             "--optimizer sgd --rate 1 --ranks mean -o masks.safetensors");
    kn_weights *weights = kn_weights_new(0);
    assert_true(kn_weights_load(weights, "masks.safetensors", NULL));
    int differing = 0;
    for (int i = 0; i < 64; i++) differing += get_number(kn_weights_find(weights, "w"), i) == -0.5;
    assert_in_range(differing, 16, 48);
    kn_weights_free(weights);
}

static void ranks_that_disagree_are_stopped(void **state) {
    (void)state;
    shell(0, "! mpirun -n 1 " TRAIN "net.kiln -o never.safetensors : -n 1 " TRAIN "net.kiln --epochs 2");
    expect_text(complained, "rank 1: this rank has");
    shell(0, "! mpirun -n 1 " TRAIN "net.kiln : -n 1 " TRAIN "noisy.kiln");
    expect_text(complained, "a model with the digest");
    shell(0, "mkdir stale && cp net.kiln stale && { head -c -1 data.safetensors; printf x; } >stale/data.safetensors");
    shell(0, "! mpirun -n 1 " TRAIN "net.kiln : -n 1 -wdir stale " TRAIN "net.kiln");
    expect_text(complained, "data with the digest");
    shell(0, "! mpirun -n 2 " TRAIN "net.kiln -o no/such/folder.safetensors");
    expect_text(complained, "cannot write");
    shell(1, "test -e never.safetensors");
}

static void an_exported_step_trains_on_two_ranks(void **state) {
    (void)state;
    shell(0, "mpirun -n 1 " BUILD_DIR "/examples/data_parallel/train_on_mpi");
    double first = number_after("step 0: loss "), last = number_after("step 400: loss ");
    assert_true(last < first / 20);
    shell(0, "mpirun -n 2 " BUILD_DIR "/examples/data_parallel/train_on_mpi");
    assert_float_equal(number_after("step 0: loss "), first, 1e-5 * first);
    assert_float_equal(number_after("step 400: loss "), last, 1e-3 * last);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ranks_match_one_with_all_their_rows),
                                       cmocka_unit_test(ranks_on_emulated_gpus_match_one_cpu),
                                       cmocka_unit_test(a_restart_resumes_after_a_rank_was_killed),
                                       cmocka_unit_test(a_model_may_bring_a_loss_that_is_no_plain_mean),
                                       cmocka_unit_test(one_process_resumes_what_two_began),
                                       cmocka_unit_test(ranks_draw_masks_of_their_own),
                                       cmocka_unit_test(ranks_that_disagree_are_stopped),
                                       cmocka_unit_test(an_exported_step_trains_on_two_ranks)};
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
