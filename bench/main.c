/* Times the suite, fused against eager:  kiln_bench [--show] [WORKLOAD...] */
#include "workloads.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_TENSORS = 8, ROUNDS = 15 };
#define ROUND_SECONDS 0.03

typedef struct engine {
    kn_runner *runner;
    double compile_seconds, seconds[ROUNDS];
    int kernels;
} engine;

typedef struct buffers {
    void *inputs[MOST_TENSORS], *outputs[MOST_TENSORS];
} buffers;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static void require(bool ok, const kn_error *error) {
    if (ok) return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

static void *random_buffer(const kn_tensor *t, int classes) {
    static uint32_t state = 1;
    size_t count = (size_t)kn_shape_size(t->shape);
    void *data = aligned_alloc(64, (count * 4 + 63) / 64 * 64);
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        if (t->dtype == KN_I32) ((int32_t *)data)[i] = (int32_t)(state >> 8) % classes;
        if (t->dtype == KN_F32) ((float *)data)[i] = (float)(state >> 8) * 0x1p-23F - 1;
    }
    return data;
}

static engine start(const workload *w, kn_mode mode, buffers *b) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    kn_error error;
    options.mode = mode;
    double began = now();
    kn_graph *g = kn_graph_new();
    w->build(g);
    kn_program *program = kn_compile(g, &options, &error);
    engine e = {.compile_seconds = now() - began, .kernels = kn_program_kernels(program, 0)};
    e.runner = kn_runner_new(program, NULL, &error);
    require(e.runner != NULL, &error);
    for (int i = 0; i < kn_program_count(program, 0, KN_INPUTS); i++)
        if (!b->inputs[i]) b->inputs[i] = random_buffer(kn_program_tensor(program, 0, KN_INPUTS, i), w->classes);
    for (int i = 0; i < kn_program_count(program, 0, KN_OUTPUTS); i++)
        if (!b->outputs[i]) b->outputs[i] = random_buffer(kn_program_tensor(program, 0, KN_OUTPUTS, i), w->classes);
    kn_program_free(program);
    kn_graph_free(g);
    return e;
}

static double time_round(const engine *e, const buffers *b) {
    kn_error error;
    double began = 0, elapsed = 0;
    long runs = -1; /* the first warms the caches */
    for (long batch = 1; elapsed < ROUND_SECONDS; batch = runs / 4 + 1) {
        for (long i = 0; i < batch; i++)
            require(kn_run(e->runner, (const void *const *)b->inputs, b->outputs, &error), &error);
        if ((runs += batch) == 0) began = now();
        elapsed = now() - began;
    }
    return elapsed / (double)runs;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *seconds) {
    qsort(seconds, ROUNDS, sizeof *seconds, ascending);
    return seconds[ROUNDS / 2];
}

static void measure(const workload *w) {
    buffers b = {0};
    engine fused = start(w, KN_FUSED, &b), eager = start(w, KN_EAGER, &b);
    for (int round = 0; round < ROUNDS; round++) {
        fused.seconds[round] = time_round(&fused, &b);
        eager.seconds[round] = time_round(&eager, &b);
    }
    double time = median(fused.seconds), baseline = median(eager.seconds);
    printf("%-14s %10.1f %8d %11.2f %11.2f %7.2fx %8.1f %s\n", w->name, 1e3 * fused.compile_seconds, fused.kernels,
           1e6 * time, 1e6 * baseline, baseline / time, 1e-9 * (w->flops + w->bytes) / time,
           w->flops ? "GFLOP/s" : "GB/s");
    fflush(stdout);
    kn_runner_free(fused.runner);
    kn_runner_free(eager.runner);
    for (int i = 0; i < MOST_TENSORS; i++) {
        free(b.inputs[i]);
        free(b.outputs[i]);
    }
}

static void show(const workload *w) {
    kn_error error;
    kn_graph *g = kn_graph_new();
    w->build(g);
    char *kernels = kn_show(g, KN_STAGE_KERNELS, NULL, &error);
    require(kernels != NULL, &error);
    printf("%s:\n%s", w->name, kernels);
    kn_free(kernels);
    kn_graph_free(g);
}

static const workload *find(const char *name) {
    for (const workload *w = workloads; w->name; w++)
        if (strcmp(w->name, name) == 0) return w;
    fprintf(stderr, "there is no workload \"%s\"\nusage: kiln_bench [--show] [WORKLOAD...]\n", name);
    exit(2);
}

int main(int argc, char **argv) {
    int first = argc > 1 && strcmp(argv[1], "--show") == 0 ? 2 : 1;
    void (*act)(const workload *) = first == 2 ? show : measure;
    if (first == 1)
        printf("%-14s %10s %8s %11s %11s %8s %8s\n", "workload", "compile ms", "kernels", "fused us", "eager us",
               "speedup", "rate");
    for (int i = first; i < argc; i++) act(find(argv[i]));
    for (const workload *w = workloads; first == argc && w->name; w++) act(w);
    return 0;
}
