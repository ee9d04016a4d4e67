/* The inside of a program and of a runner. */
#pragma once
#include "frontend/program/driver.h"
#include "frontend/program/match.h"
#include "runtime/frame.h"

/* What `prepare` made of one weight set, shared by the runners on it. */
typedef struct prepared_block {
    struct prepared_block *next;
    const kn_weights *weights;
    void *data;
    atomic_uint_fast64_t made_from; /* the set's version, plus 1 */
    int runners;
} prepared_block;

struct kn_program {
    signature signature;
    atomic_int holders;
    bool was_cached, calls_blas, flush_denormals;
    kn_tap_function tap;
    void *tap_context;
    jit *code; /* NULL in the reference mode */
    entry_function init, prepare, *entries;
    pthread_mutex_t lock; /* for the list, and while preparing */
    prepared_block *prepared;
};

struct kn_runner {
    kn_program *program;
    kn_weights *sets[2]; /* parameters, then states */
    void **tables[2];
    uint64_t bound_moves[2];
    set_history checked; /* of the weights, when their names were last found to match */
    bool partial_weights;
    kn_parallel parallel;
    void *workspace;
    prepared_block *prepared;
    kn_kernel_profile *profile; /* for each of the signature's timed kernels */
    int64_t kernel_began;       /* in nanoseconds */
};

/* Runs a graph of a program in the reference mode. */
bool program_interpret(const kn_program *program, const ir_graph *g, const void *const *inputs, void *const *variables,
                       void *const *outputs, kn_error *error);
/* Catches up with changes to the sets: follows tensors that have moved, and prepares again. */
bool runner_refresh(kn_runner *runner, kn_error *error);
/* Calls generated code, and turns what it returns into an error. `tables` are the weights' and the states'. */
bool runner_call(const kn_runner *runner, entry_function function, const void *const *inputs, void *const *outputs,
                 void **const *tables, kn_error *error);
