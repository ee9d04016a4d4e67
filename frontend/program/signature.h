/* What a caller has to know of a program: its entries, its variables and the memory that it needs. */
#pragma once
#include "frontend/program/lengths.h"
#include "kiln/debug.h"
#include "passes/kernel/planner.h"
#include "passes/lower/lower.h"
#include "runtime/weights.h"

typedef LIST(kn_tensor) tensor_list;

/* From the seed and a name's hash to a first value. Variables that start alike share one. */
typedef struct initializer {
    ir_graph *graph; /* dropped with the other graphs */
    const plan *plan;
    int gpu_entry;
} initializer;

typedef struct program_variable {
    kn_tensor tensor;
    bool is_state, is_written;
    placed_variable placed;
    bool is_only_prepared;    /* a run never reads it, but only what recipes make of it */
    initializer *initializer; /* NULL if it has to be loaded */
    int gpu_initializer;      /* the entry of an image that it is, or 0 */
    uint64_t name_hash;
    kn_weights *stored; /* what came with its graph, or NULL */
} program_variable;

/* How a prepared buffer is made. */
typedef struct program_recipe {
    uint64_t digest;
    int64_t bytes;
    LIST(const program_variable *) sources;
    const rearrangement *order; /* NULL if the function `prepare` does it */
    bool is_lossless;
} program_recipe;

typedef struct program_entry {
    const char *name;
    tensor_list inputs, outputs;
    entry_lengths lengths;
    bool writes_weights;
    int first_timed; /* of its kernels, in the signature's list */
    ir_graph *graph;
    const plan *plan;
    lowered_entry lowered;
} program_entry;

/* It refers to nothing of the user's graphs. */
typedef struct signature {
    arena arena;
    LIST(program_entry) entries;
    LIST(program_variable *) variables[2]; /* parameters, then states */
    LIST(initializer *) initializers;
    LIST(program_recipe) recipes;
    LIST(const char *) failures;
    LIST(kn_kernel_profile) timed; /* every entry's kernels, if they are profiled */
    lowered_entry init, prepare;   /* both skip what has a NULL pointer; the one input of init is the u64 seed */
    int64_t prepared_bytes;
    int64_t block_bytes[2]; /* of the parameters and the states, if they are laid out flat */
} signature;

/* NULL if no entry has one of that name. It needs the graphs. */
const ir_extern *signature_find_extern(const signature *s, const char *name);
/* Only the reference mode needs the graphs once the code exists. */
void signature_drop_graphs(signature *s);
void signature_free(signature *s);
size_t signature_workspace_bytes(const signature *s, size_t workers);
