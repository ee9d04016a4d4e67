/* The same model, compiled in this process and run on all cores. */
#include "classifier.h"
#include "trainer.h"
#include <stdlib.h>

static kn_runner *runner;
static kn_error error;

static void check(bool ok) {
    if (ok) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

void trainer_start(uint64_t seed) {
    kn_graph *graphs[ENTRY_COUNT];
    kn_entry entries[ENTRY_COUNT];
    classifier_entries(graphs, entries);
    kn_compile_options options = classifier_options();
    kn_program *program = kn_compile_entries(ENTRY_COUNT, entries, &options, &error);
    kn_weights *weights = kn_weights_new(seed);
    runner = kn_runner_new(program, weights, &error);
    check(runner != NULL);
    kn_weights_free(weights);
    kn_program_free(program);
    for (int i = 0; i < ENTRY_COUNT; i++) kn_graph_free(graphs[i]);
}

float trainer_step(const uint8_t *images, const uint8_t *labels, float rate) {
    float loss;
    check(kn_run_entry(runner, TRAIN, (const void *[]){images, labels, &rate}, (void *[]){&loss}, &error));
    return loss;
}

void trainer_predict(const uint8_t *images, int64_t *classes) {
    check(kn_run_entry(runner, PREDICT, (const void *[]){images}, (void *[]){classes}, &error));
}

void trainer_finish(FILE *weights) {
    const kn_tensor *t;
    for (int i = 0; (t = kn_weights_at(kn_runner_weights(runner), i)); i++)
        fwrite(t->data, kn_dtype_size(t->dtype), (size_t)kn_shape_size(t->shape), weights);
    kn_runner_free(runner);
}
