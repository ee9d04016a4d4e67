/* The inside of a program and of a runner. */
#pragma once
#include "frontend/program/driver.h"
#include "frontend/program/match.h"
#include "runtime/frame.h"

struct kn_program {
    signature signature;
    atomic_int holders;
    bool was_cached, calls_blas, flush_denormals;
    kn_tap_function tap;
    void *tap_context;
    jit *code; /* NULL in the reference mode, and on a GPU */
    struct gpu_program *gpu;
    entry_function init, prepare, *entries;
};

enum { TABLE_PREPARED = 2 /* after those of the variables */, TABLE_BEING_PREPARED, TABLE_COUNT };

struct kn_runner {
    kn_program *program;
    kn_weights *sets[2]; /* parameters, then states */
    void **tables[TABLE_COUNT];
    residence **homes[2]; /* of each variable */
    uint64_t bound_moves[2];
    uint64_t caught_up_with[2]; /* the version of each set, plus 1 */
    set_history checked;        /* of the weights, when their names were last found to match */
    bool partial_weights;
    kn_parallel parallel;
    struct gpu_runner *gpu;
    void *workspace;
    prepared **prepared;        /* for each recipe */
    kn_kernel_profile *profile; /* for each of the signature's timed kernels */
    int64_t kernel_began;       /* in nanoseconds */
};

/* Runs a graph of a program in the reference mode. */
bool program_interpret(const kn_program *program, const ir_graph *g, const void *const *inputs, void *const *variables,
                       void *const *outputs, kn_error *error);
/* Catches up with changes to the sets: follows tensors that have moved, and prepares again. */
bool runner_refresh(kn_runner *runner, kn_error *error);
/* With the weights locked: gets the prepared buffers up to date, and tells beforehand how much memory that will add. */
bool runner_prepare(const kn_runner *runner, kn_error *error);
int64_t runner_bytes_to_prepare(const kn_runner *runner);
/* Calls generated code, and turns what it returns into an error. `tables` are those of the weights, the states and the
 * prepared buffers. */
bool runner_call(const kn_runner *runner, entry_function function, const void *const *inputs, void *const *outputs,
                 void **const *tables, kn_error *error);
