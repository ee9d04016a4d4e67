/* Trains a classifier on Fashion-MNIST. One run of the compiled program is a whole step: forward, backward and Adam. */
#include "dataset.h"
#include "progress.h"
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 128, EPOCHS = 12 };

static kn_error error;

static void check(bool ok) {
    if (ok) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

/* Defined once, for every graph. Layers with the same name share their weights. */
static kn_value classifier(kn_graph *g, int batch) {
    kn_value x = kn_div(kn_input(g, "images", KN_U8, KN_SHAPE(batch, PIXELS)), kn_scalar(g, 255));
    x = kn_gelu(kn_layer_norm(kn_linear(x, "hidden1", 256), "norm", 1e-5));
    x = kn_gelu(kn_linear(x, "hidden2", 128));
    return kn_linear(x, "logits", CLASSES);
}

/* Compiles the graph and frees it. An error made while building comes out here, with its file and line. */
static kn_runner *start(kn_graph *g, kn_mode mode, kn_weights *weights, const char *what) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.mode = mode;
    double began = seconds();
    kn_program *program = kn_compile(g, &options, &error);
    double compiled = seconds();
    kn_runner *runner = kn_runner_new(program, weights, &error);
    check(runner != NULL);
    printf("%s: compiled in %.0f ms, %d kernels\n", what, 1e3 * (compiled - began), kn_program_kernels(program, 0));
    kn_program_free(program);
    kn_graph_free(g);
    return runner;
}

static kn_graph *training_step(void) {
    kn_graph *g = kn_graph_new();
    kn_value logits = classifier(g, BATCH);
    kn_value loss = kn_mean(kn_softmax_cross_entropy(logits, kn_input(g, "labels", KN_U8, KN_SHAPE(BATCH))));
    kn_output("loss", loss);
    kn_adam(loss, kn_input(g, "rate", KN_F32, KN_SCALAR), NULL); /* the rate is an input, so it can follow a schedule */
    return g;
}

static float step(kn_runner *runner, const dataset *data, int batch, float rate) {
    size_t first = (size_t)batch * BATCH;
    float loss;
    check(kn_run(runner, (const void *[]){data->images + first * PIXELS, data->labels + first, &rate},
                 (void *[]){&loss}, &error));
    return loss;
}

/* With a rate of 0 the weights stay as they are. */
static void compare_modes(kn_runner *fused, const dataset *data) {
    enum { ROUNDS = 10, STEPS = 30 };
    kn_runner *runners[2] = {fused, start(training_step(), KN_EAGER, NULL, "eager step")};
    double spent[2] = {0, 0};
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        double began = seconds();
        for (int i = 0; i < STEPS; i++) step(runners[turn % 2], data, i % (data->count / BATCH), 0);
        spent[turn % 2] += 1e6 * (seconds() - began) / (ROUNDS * STEPS);
    }
    printf("time per step: fused %.0f us, eager %.0f us\n", spent[0], spent[1]);
    check(kn_runner_reset(fused, &error));
    kn_runner_free(runners[1]);
}

static void train(kn_runner *runner, dataset *data) {
    int batches = data->count / BATCH, steps = EPOCHS * batches;
    double began = seconds();
    for (int done = 0; done < steps; done++) {
        if (done % batches == 0) dataset_shuffle(data, (uint32_t)done);
        show_progress(done + 1, steps,
                      step(runner, data, done % batches, 2e-3F * (float)(steps - done) / (float)steps));
    }
    printf("trained for %d epochs in %.1f s\n", EPOCHS, seconds() - began);
}

/* Another batch size is another program over the same weights. */
static float accuracy(kn_weights *weights, const dataset *data) {
    kn_graph *g = kn_graph_new();
    kn_value guess = kn_argmax_over(classifier(g, data->count), KN_AXES(1), false);
    kn_output("accuracy", kn_mean(kn_eq(guess, kn_input(g, "labels", KN_U8, KN_SHAPE(data->count)))));
    kn_runner *runner = start(g, KN_FUSED, weights, "evaluation");
    float result;
    check(kn_run(runner, (const void *[]){data->images, data->labels}, (void *[]){&result}, &error));
    kn_runner_free(runner);
    return result;
}

int main(int argc, char **argv) {
    const char *folder = dataset_folder(argc, argv);
    dataset training = dataset_load(folder, "train"), test = dataset_load(folder, "t10k");
    if (training.count < BATCH) {
        fprintf(stderr, "training needs at least %d pictures\n", BATCH);
        return 1;
    }
    kn_weights *weights = kn_weights_new(1);
    kn_runner *runner = start(training_step(), KN_FUSED, weights, "fused step");
    compare_modes(runner, &training);
    train(runner, &training);
    printf("test accuracy: %.4f\n", accuracy(weights, &test));
    kn_runner_free(runner);
    kn_weights_free(weights);
    dataset_free(&training);
    dataset_free(&test);
    return 0;
}
