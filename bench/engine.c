#include "engine.h"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

void expect(bool ok, const char *message) {
    if (ok) return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

void require(bool ok, const kn_error *error) { expect(ok, error->message); }

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return values[count / 2];
}

static void fill_randomly(const kn_tensor *t, void *data, int classes, uint32_t *state) {
    int64_t count = kn_shape_size(t->shape);
    for (int64_t i = 0; i < count; i++) {
        *state = *state * 1664525 + 1013904223;
        if (t->dtype == KN_I32) ((int32_t *)data)[i] = (int32_t)(*state >> 8) % classes;
        if (t->dtype == KN_F32) ((float *)data)[i] = (float)(*state >> 8) * 0x1p-23F - 1;
    }
}

void engine_fill(const engine *e, int classes) {
    uint32_t state = 1;
    for (int i = 0; i < kn_program_count(e->program, 0, KN_INPUTS); i++)
        fill_randomly(kn_program_tensor(e->program, 0, KN_INPUTS, i), e->inputs[i], classes, &state);
}

engine engine_start(const workload *w, kn_compile_options options) {
    double began = now();
    kn_graph *g = kn_graph_new();
    w->build(g);
    engine e = engine_of((kn_entry){.name = "main", .graph = g}, options, began);
    engine_fill(&e, w->classes);
    if (options.device == KN_DEVICE_CUDA) engine_move_to_gpu(&e);
    return e;
}

static void allocate_buffers(const kn_program *program, kn_role role, void **buffers) {
    expect(kn_program_count(program, 0, role) <= MOST_TENSORS, "the model has too many inputs or outputs");
    for (int i = 0; i < kn_program_count(program, 0, role); i++) {
        const kn_tensor *t = kn_program_tensor(program, 0, role, i);
        buffers[i] = aligned_alloc(64, ((size_t)kn_shape_size(t->shape) * kn_dtype_size(t->dtype) / 64 + 1) * 64);
        expect(buffers[i] != NULL, "out of memory");
    }
}

engine engine_of(kn_entry entry, kn_compile_options options, double began) {
    kn_error error = {0};
    engine e = {.program = kn_compile_entries(1, &entry, &options, &error)};
    e.compile_seconds = now() - began;
    kn_graph_free((kn_graph *)entry.graph);
    e.runner = kn_runner_new(e.program, NULL, &error);
    require(e.runner != NULL, &error);

    allocate_buffers(e.program, KN_INPUTS, e.inputs);
    allocate_buffers(e.program, KN_OUTPUTS, e.outputs);
    return e;
}

void engine_run(const engine *e) {
    kn_error error;
    void *const *inputs = e->is_on_gpu ? e->gpu_inputs : e->inputs;
    require(kn_run(e->runner, (const void *const *)inputs, e->is_on_gpu ? e->gpu_outputs : e->outputs, &error), &error);
}

double engine_time(const engine *e, double seconds) {
    engine_run(e);
    engine_wait(e);
    double began = now(), elapsed = 0;
    long runs = 0;
    while (elapsed < seconds) {
        for (long end = runs + runs / 4 + 1; runs < end; runs++) engine_run(e);
        engine_wait(e);
        elapsed = now() - began;
    }
    return elapsed / (double)runs;
}

void engine_free(engine *e) {
    engine_leave_gpu(e);
    kn_runner_free(e->runner);
    kn_program_free(e->program);
    for (int i = 0; i < MOST_TENSORS; i++) {
        free(e->inputs[i]);
        free(e->outputs[i]);
    }
    *e = (engine){0};
}
