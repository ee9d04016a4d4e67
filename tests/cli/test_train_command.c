/* kiln train, on .kiln models. */
#include "tests/cli/shell.h"
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 42 };

static kn_value classifier(kn_graph *g, bool training) {
    kn_set_training(g, training);
    kn_value hidden =
        kn_batch_norm(kn_linear(kn_input(g, "x", KN_F32, KN_SHAPE(8, 2)), "hidden", 8), "norm", 1e-5, 0.1);
    return kn_output("logits", kn_linear(kn_dropout(kn_relu(hidden), 0.1), "head", 2));
}

/* Its states record what it was fed, and each step takes the batch's mean off w. */
static void save_recorder(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F64, KN_SHAPE(4)), zero = kn_zeros(g, KN_F64, KN_SCALAR);
    kn_value history = kn_state("history", zero);
    kn_add_assign(kn_state("total", zero), kn_sum(x));
    kn_assign(history, kn_add(kn_affine(history, 2048, 0), kn_sum(x)));
    kn_output("loss", kn_mean(kn_mul(kn_parameter("w", zero), x)));
    save_graph(g, "recorder.kiln");
    SAVE("bits.npy", {"x", KN_I32, KN_SHAPE(10), (int32_t[]){1, 2, 4, 8, 16, 32, 64, 128, 256, 512}});
}

static int set_up(void **state) {
    if (enter_folder(state)) return -1;
    save_recorder();
    kn_graph *g = kn_graph_new();
    kn_value logits = classifier(g, true);
    kn_output("loss", kn_mean(kn_softmax_cross_entropy(logits, kn_input(g, "y", KN_I32, KN_SHAPE(8)))));
    save_graph(g, "net.kiln");
    save_graph(kn_graph_of(classifier(kn_graph_new(), false)), "predict.kiln");
    float x[ROWS][2];
    int64_t y[ROWS];
    uint64_t seed = 1;
    for (int i = 0; i < ROWS; i++) {
        y[i] = i % 2;
        x[i][0] = (float)((double)y[i] * 4 - 2 + next_unit(&seed));
        x[i][1] = (float)next_unit(&seed);
    }
    SAVE("data.safetensors", {"x", KN_F32, KN_SHAPE(ROWS, 2), x}, {"y", KN_I64, KN_SHAPE(ROWS), y});
    SAVE("few.safetensors", {"x", KN_F32, KN_SHAPE(8, 2), x}, {"y", KN_I64, KN_SHAPE(8), y});
    SAVE("ragged.safetensors", {"x", KN_F32, KN_SHAPE(8, 2), x}, {"y", KN_I64, KN_SHAPE(7), y});
    SAVE("wide.safetensors", {"x", KN_F32, KN_SHAPE(8, 3), x}, {"y", KN_I64, KN_SHAPE(8), y});
    y[3] = 2;
    SAVE("mislabelled.safetensors", {"x", KN_F32, KN_SHAPE(8, 2), x}, {"y", KN_I64, KN_SHAPE(8), y});
    y[3] = 1;
    x[5][0] = NAN;
    SAVE("nan.safetensors", {"x", KN_F32, KN_SHAPE(8, 2), x}, {"y", KN_I64, KN_SHAPE(8), y});
    return 0;
}

static int64_t history_in(const char *path) {
    kn_weights *file = kn_weights_new(0);
    assert_true(kn_weights_load(file, path, NULL));
    int64_t history = (int64_t)get_number(kn_weights_find(file, "history"), 0);
    kn_weights_free(file);
    return history;
}

#define RECORD "kiln train recorder.kiln --of loss --data bits.npy --optimizer sgd --rate 1 "

static void each_row_counts_once(void **state) {
    (void)state;
    shell(0, RECORD "-o first.safetensors");
    expect_tensor("first.safetensors", "total", 0, NUMBERS(1023));
    int64_t history = history_in("first.safetensors"), last = history % 2048;
    assert_int_equal(__builtin_popcountll(last), 2);
    assert_int_equal(__builtin_popcountll(history / 2048 % 2048), 4);
    expect_tensor("first.safetensors", "w", 1e-12, NUMBERS(-(double)(1023 - last) / 4 - (double)last / 2));

    shell(0, RECORD "--seed 1 -o other.safetensors");
    assert_int_not_equal(history_in("other.safetensors"), history);
    shell(0, RECORD "--batch 5 --epochs 2 -o two.safetensors");
    history = history_in("two.safetensors");
    assert_int_not_equal(history >> 22, history % (1 << 22)); /* each epoch has its own order */
    shell(0, RECORD "--batch 100 -o whole.safetensors");
    expect_tensor("whole.safetensors", "w", 1e-12, NUMBERS(-102.3));
}

static void validation_weighs_each_row_alike(void **state) {
    (void)state;
    SAVE("one.safetensors", {"w", KN_F64, KN_SCALAR, &(double){1}});
    shell(0, RECORD "--rate 0 --weights one.safetensors --validate bits.npy -o out.safetensors");
    expect_text(printed, "epoch 1/1  loss 102.3  validation loss 102.3  (");
    expect_tensor("out.safetensors", "total", 0, NUMBERS(1023));
}

#define TRAIN "kiln train net.kiln --of loss --data data.safetensors --rate 0.05 "

static void resumes_to_the_same_bits(void **state) {
    (void)state;
    shell(0, TRAIN "--epochs 4 --validate data.safetensors -o whole.safetensors");
    expect_text(printed, "epoch 4/4");
    expect_text(printed, "accuracy");
    shell(0, TRAIN "--epochs 1 --checkpoint saved");
    shell(0, TRAIN "--steps 15 --checkpoint saved --threads 1");
    expect_text(printed, "resuming from saved after 6 steps");
    shell(0, TRAIN "--epochs 4 --checkpoint saved -o resumed.safetensors && cmp whole.safetensors resumed.safetensors");
    expect_complaint(1, TRAIN "--epochs 5 --checkpoint saved --seed 3", "cannot be resumed");
    expect_complaint(1, "head -c 200 saved >cut; " TRAIN "--checkpoint cut", "cut");

    shell(0,
          "kiln grad net.kiln --of loss -o g.kiln && grep -q grad.norm.bias g.kiln && ! grep grad.norm.running g.kiln");

    /* Both files carry batch norm's statistics to the model's other form. */
    shell(0, "kiln run predict.kiln -i few.safetensors --weights saved -o a.safetensors && "
             "kiln run predict.kiln -i few.safetensors --weights whole.safetensors -o b.safetensors && "
             "cmp a.safetensors b.safetensors");
}

static void a_signal_leaves_a_checkpoint(void **state) {
    (void)state;
    shell(128 + 15, TRAIN "--epochs 1000000 --checkpoint stopped >/dev/null & "
                          "while kill -0 $! && ! test -e stopped; do sleep 0.01; done; kill $!; wait $!");
    expect_text(complained, "stopped after ");
    char command[512];
    long steps = strtol(strstr(complained, "stopped after ") + strlen("stopped after "), NULL, 10) + 7;
    snprintf(command, sizeof command,
             TRAIN "--steps %ld --checkpoint stopped -o a.safetensors && " TRAIN
                   "--steps %ld -o b.safetensors && cmp a.safetensors b.safetensors",
             steps, steps);
    shell(0, command);
}

static void adds_a_loss(void **state) {
    (void)state;
    shell(0, "kiln train net.kiln --of logits --loss cross_entropy --label y --data data.safetensors --rate 0.05 "
             "--epochs 5 --validate data.safetensors --eval-model predict.kiln -o trained.kiln | tail -1");
    expect_text(printed, "accuracy 100.00%");
    shell(0, "kiln run trained.kiln -i few.safetensors");
    assert_string_equal(complained, "");

    kn_graph *g = kn_graph_new();
    kn_value w = kn_parameter("w", kn_zeros(g, KN_F32, KN_SCALAR));
    kn_output("p", kn_mul(kn_input(g, "x", KN_F32, KN_SHAPE(1, 1)), w));
    save_graph(g, "single.kiln");
    SAVE("x.npy", {"", KN_F32, KN_SHAPE(2, 1), (float[]){1, -3}});
    SAVE("t.npy", {"", KN_BOOL, KN_SHAPE(2), (bool[]){true, false}});
#define SINGLE                                                                                                         \
    "kiln train single.kiln --of p --label t --data x.npy --data t.npy --optimizer sgd --rate 1 -o w.safetensors "
    shell(0, SINGLE "--loss mse");
    expect_tensor("w.safetensors", "w", 1e-6, NUMBERS(1)); /* the mean of 2 t x */
    shell(0, SINGLE "--loss bce --validate x.npy --validate t.npy");
    expect_text(printed, "loss 0.693147");
    expect_text(printed, "accuracy 100.00%");
    expect_tensor("w.safetensors", "w", 1e-6, NUMBERS(1)); /* the mean of (t - 1/2) x */
}

static void refuses_bad_data(void **state) {
    (void)state;
#define BAD "kiln train net.kiln -o never.safetensors --of "
    expect_complaint(1, BAD "loss --data ragged.safetensors", "\"x\" has 8 rows, but \"y\" has 7");
    expect_complaint(1, BAD "loss --data wide.safetensors", "do not fit");
    expect_complaint(1, BAD "loss --data x=few.safetensors", "lacks the input \"y\"");
    expect_complaint(1, BAD "loss --data mislabelled.safetensors", "in a batch of mislabelled.safetensors");
    expect_complaint(1, BAD "loss --data nan.safetensors", "NaN");
    expect_complaint(1, BAD "loss --data few.safetensors --batch 7", "more than one value");
    expect_text(complained, "8 rows, in batches of 7, which leaves a batch of one row");
    assert_null(strstr(complained, "whole batches"));
    expect_complaint(1, BAD "loss --data few.safetensors --wrt 'tail.*'", "matches no parameter");
    expect_complaint(1, BAD "logits --data few.safetensors", "--loss and --label");
    expect_complaint(1, BAD "logits --data few.safetensors --loss mse --label y", "do not fit the prediction");
    expect_complaint(2, BAD "loss --data few.safetensors -o never.onnx", "only an ONNX model");
    shell(0, "test ! -e never.safetensors");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_counts_once),
        cmocka_unit_test(validation_weighs_each_row_alike),
        cmocka_unit_test(resumes_to_the_same_bits),
        cmocka_unit_test(a_signal_leaves_a_checkpoint),
        cmocka_unit_test(adds_a_loss),
        cmocka_unit_test(refuses_bad_data),
    };
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
