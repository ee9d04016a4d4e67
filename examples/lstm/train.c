/* Trains an LSTM through a scan:  train_lstm [STEPS [WEIGHTS_TO_WRITE]] */
#include "model.h"
#include "progress.h"
#include <stdio.h>
#include <stdlib.h>

enum { LENGTH = 40 };

static kn_error error;

static void check(bool ok) {
    if (ok) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static kn_program *compile(int length) {
    double began = seconds();
    kn_graph *g = lstm_training_step(length);
    kn_program *program = kn_compile(g, NULL, &error);
    check(program != NULL);
    printf("%5d steps in time: compiled in %.0f ms, %d kernels\n", length, 1e3 * (seconds() - began),
           kn_program_kernels(program, 0));
    kn_graph_free(g);
    return program;
}

/* Uniform in [0, 1). */
static float draw(void) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) * 0x1p-24F;
}

/* One mark falls in each half of a sequence. */
static float train_on_new_batch(kn_runner *runner) {
    enum { HALF = LENGTH / 2 };
    float sequence[LENGTH][BATCH][FEATURES], sums[BATCH], loss;
    for (int b = 0; b < BATCH; b++) {
        int first = (int)(draw() * HALF), second = HALF + (int)(draw() * HALF);
        for (int t = 0; t < LENGTH; t++) {
            sequence[t][b][0] = draw();
            sequence[t][b][1] = t == first || t == second;
        }
        sums[b] = sequence[first][b][0] + sequence[second][b][0];
    }
    check(kn_run(runner, (const void *[]){sequence, sums}, (void *[]){&loss}, &error));
    return loss;
}

int main(int argc, char **argv) {
    char *end = "";
    long steps = argc > 1 ? strtol(argv[1], &end, 10) : 1000;
    if (argc > 3 || *end || steps < 0 || steps > INT32_MAX) {
        fprintf(stderr, "usage: train_lstm [STEPS [WEIGHTS_TO_WRITE]]\n");
        return 2;
    }
    kn_program *program = compile(LENGTH);
    kn_program_free(compile(10));
    kn_program_free(compile(10000));
    kn_runner *runner = kn_runner_new(program, NULL, &error);
    check(runner != NULL);
    double recent = 0;
    for (int step = 0; step < steps; step++) {
        float loss = train_on_new_batch(runner);
        recent += (loss - recent) / (step < 20 ? step + 1 : 20);
        show_progress(step + 1, (int)steps, loss);
    }
    if (steps) printf("squared error on new sequences: %.4f\n", recent);
    if (argc > 2) check(kn_weights_save(kn_runner_weights(runner), argv[2], &error));
    kn_runner_free(runner);
    kn_program_free(program);
    return 0;
}
