/* From graphs to a module of loop IR. The JIT, export and kn_show all start here. */
#pragma once
#include "codegen/codegen.h"
#include "kiln/debug.h"
#include "passes/kernel/planner.h"
#include "passes/lower/lower.h"
#include "runtime/host/float_mode.h"
#include "runtime/weights.h"

typedef LIST(kn_tensor) tensor_list;

typedef struct program_variable {
    kn_tensor tensor;
    bool is_state;
    placed_variable placed;
    bool has_initializer;  /* false if it has to be loaded */
    ir_graph *initializer; /* from the seed to its first value; dropped with the other graphs */
    kn_weights *stored;    /* what came with its graph, or NULL */
} program_variable;

typedef struct program_entry {
    const char *name;
    tensor_list inputs, outputs;
    bool writes_weights;
    int first_timed; /* of its kernels, in the signature's list */
    ir_graph *graph;
    const plan *plan;
    lowered_entry lowered;
} program_entry;

/* What a caller has to know of a program. It refers to nothing of the user's graphs. */
typedef struct signature {
    arena arena;
    LIST(program_entry) entries;
    LIST(program_variable *) variables[2]; /* parameters, then states */
    LIST(const char *) failures;
    LIST(kn_kernel_profile) timed; /* every entry's kernels, if they are profiled */
    lowered_entry init, prepare;   /* init skips variables whose pointer is NULL; its one input is the u64 seed */
    int64_t prepared_bytes;
    int64_t block_bytes[2]; /* of the parameters and the states, if they are laid out flat */
} signature;

typedef struct driver {
    /* Set by the caller: */
    kn_compile_options options;
    target target;
    bool flat_variables; /* each table has one pointer, to a block that holds all its variables */
    bool never_prepare;  /* no second, packed copy of the weights */
    const char *prefix;  /* the functions are PREFIX + "init", "prepare" and each entry's number; NULL: private */
    bool in_process;     /* the code runs here, so it may profile and tap */
    /* Results: */
    signature *signature;
    lir_module module;
    /* Private: */
    float_mode callers_mode;
    trap trap;
    arena arena, temporary;
    name_table variables, placements;
    size_t initializer_bytes;
} driver;

/* Checks the options and describes the target. NULL for `triple` is this machine. */
bool driver_init(driver *d, const kn_compile_options *options, const char *triple, kn_error *error);
/* Fills in the signature and, unless the mode is the reference, the module. From here to driver_free the
 * thread is in the default floating-point mode. */
bool driver_run(driver *d, signature *s, int count, const kn_entry *entries, kn_error *error);
/* Frees the module and the plans. */
void driver_free(driver *d);
/* Only the reference mode needs the graphs once the code exists. */
void signature_drop_graphs(signature *s);
void signature_free(signature *s);
size_t signature_workspace_bytes(const signature *s, size_t workers);

/* Compiles for this process, and frees the driver. */
kn_program *program_compile(driver *d, int count, const kn_entry *entries, kn_error *error);
