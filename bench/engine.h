/* A compiled workload with its buffers, and how it is timed. */
#pragma once
#include "workloads.h"

enum { MOST_TENSORS = 32, ROUNDS = 15 };

typedef struct engine {
    kn_program *program;
    kn_runner *runner;
    void *inputs[MOST_TENSORS], *outputs[MOST_TENSORS];
    double compile_seconds; /* from an empty graph to a program */
    bool is_on_gpu;         /* then runs use these, and are queued */
    void *gpu_inputs[MOST_TENSORS], *gpu_outputs[MOST_TENSORS];
} engine;

double now(void);
/* Both exit with the message unless `ok`. */
void require(bool ok, const kn_error *error);
void expect(bool ok, const char *message);
double median(double *values, int count);

/* The inputs are the same for every engine of a workload. */
engine engine_start(const workload *w, kn_compile_options options);
/* Takes over the graph, whose building started at the time `began`. The inputs are left to be filled. */
engine engine_of(kn_entry entry, kn_compile_options options, double began);
/* With random numbers; integers lie below `classes`. */
void engine_fill(const engine *e, int classes);
void engine_run(const engine *e);
/* The mean seconds of a run, over about `seconds`, after one that warms the caches. */
double engine_time(const engine *e, double seconds);
void engine_free(engine *e);

/* For a program on a GPU, once its inputs are filled. The others do nothing before this. */
void engine_move_to_gpu(engine *e);
void engine_wait(const engine *e);
/* Copies the outputs back. */
void engine_fetch(const engine *e);
void engine_leave_gpu(const engine *e);

/* What all cores reach, in operations or bytes a second: multiply-adds in registers; a copy within so many bytes. */
double peak_flops(void);
double peak_bandwidth(size_t bytes);

/* Prints the sized workloads' times with run-time lengths, and at exact sizes. `only` names one, or is NULL. */
void compare_lengths(const char *only, kn_compile_options options);

/* Answers bench/peers/harness.py on standard input and output. */
void serve(kn_compile_options options);
/* Writes the inputs and weights that the workload starts from, for the peers, as "input/NAME" and "weight/NAME". */
void write_start(const workload *w, kn_compile_options options, const char *path);
