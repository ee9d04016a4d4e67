/* A small convolutional net for Fashion-MNIST, with batch norm, dropout and AdamW. The learning rate is computed in the
 * graph from a step counter, and evaluation is a second program over the same weights and running statistics. */
#include "dataset.h"
#include "progress.h"
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 64, TEST_BATCH = 100, EPOCHS = 3 };

static kn_error error;

static void check(bool ok) {
    if (ok) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

/* Halves the height and the width. */
static kn_value block(kn_value x, const char *name, int channels) {
    kn_conv_options same = KN_CONV_DEFAULTS;
    same.padding = KN_SHAPE(1);
    kn_push_scope(kn_graph_of(x), name);
    x = kn_batch_norm(kn_conv(x, "conv", channels, KN_SHAPE(3), &same), "norm", 1e-5, 0.1);
    kn_pop_scope(kn_graph_of(x));
    return kn_relu(kn_max_pool(x, KN_SHAPE(2), NULL));
}

static kn_value classifier(kn_graph *g, int batch) {
    kn_value x = kn_affine(kn_input(g, "images", KN_U8, KN_SHAPE(batch, 1, 28, 28)), 1 / 255.0, 0);
    x = kn_flatten(block(block(x, "block1", 16), "block2", 32), 1, -1);
    return kn_linear(kn_dropout(kn_relu(kn_linear(x, "hidden", 128)), 0.2), "logits", CLASSES);
}

static kn_runner *start(kn_graph *g, kn_weights *weights) {
    kn_program *program = kn_compile(g, NULL, &error);
    kn_runner *runner = kn_runner_new(program, weights, &error);
    check(runner != NULL);
    kn_program_free(program);
    kn_graph_free(g);
    return runner;
}

static void train(kn_weights *weights, dataset *data) {
    int batches = data->count / BATCH, steps = EPOCHS * batches;
    kn_graph *g = kn_graph_new();
    kn_set_training(g, true);
    kn_value logits = classifier(g, BATCH);
    kn_value loss = kn_mean(kn_softmax_cross_entropy(logits, kn_input(g, "labels", KN_U8, KN_SHAPE(BATCH))));
    kn_value taken = kn_state("steps", kn_integer(g, 0));
    kn_add_assign(taken, kn_integer(g, 1));

    kn_parameter_group undecayed = KN_GROUP_DEFAULTS;
    undecayed.pattern = "*.bias,*.norm.weight";
    undecayed.decay = 0;
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.group_count = 1;
    options.groups = &undecayed;
    kn_output("loss", kn_adamw(loss, kn_affine(taken, -2e-3 / steps, 2e-3), &options));

    kn_runner *runner = start(g, weights);
    double began = seconds();
    for (int done = 0; done < steps; done++) {
        size_t first = (size_t)(done % batches) * BATCH;
        float value;
        if (first == 0) dataset_shuffle(data, (uint32_t)done);
        check(kn_run(runner, (const void *[]){data->images + first * PIXELS, data->labels + first}, (void *[]){&value},
                     &error));
        show_progress(done + 1, steps, value);
    }
    printf("trained for %d epochs in %.1f s\n", EPOCHS, seconds() - began);
    kn_runner_free(runner);
}

/* Over the whole batches of the data. */
static double accuracy(kn_weights *weights, const dataset *data) {
    kn_graph *g = kn_graph_new();
    kn_value guess = kn_argmax_over(classifier(g, TEST_BATCH), KN_AXES(1), false);
    kn_output("right", kn_sum(kn_eq(guess, kn_input(g, "labels", KN_U8, KN_SHAPE(TEST_BATCH)))));
    kn_runner *runner = start(g, weights);
    int64_t seen = 0, total = 0, right;
    for (; seen + TEST_BATCH <= data->count; seen += TEST_BATCH, total += right)
        check(kn_run(runner, (const void *[]){data->images + seen * PIXELS, data->labels + seen}, (void *[]){&right},
                     &error));
    kn_runner_free(runner);
    return (double)total / (double)seen;
}

int main(int argc, char **argv) {
    const char *folder = dataset_folder(argc, argv);
    dataset training = dataset_load(folder, "train"), test = dataset_load(folder, "t10k");
    if (training.count < BATCH || test.count < TEST_BATCH) {
        fprintf(stderr, "it needs at least %d pictures for training and %d for testing\n", BATCH, TEST_BATCH);
        return 1;
    }
    kn_weights *weights = kn_weights_new(1);
    train(weights, &training);
    printf("test accuracy: %.4f\n", accuracy(weights, &test));
    kn_weights_free(weights);
    dataset_free(&training);
    dataset_free(&test);
    return 0;
}
