/* From graphs to a module of loop IR. The JIT, export and kn_show all start here. */
#pragma once
#include "codegen/codegen.h"
#include "frontend/program/signature.h"
#include "passes/gpu/lower/lower.h"
#include "runtime/host/float_mode.h"

typedef struct driver {
    /* Set by the caller: */
    kn_compile_options options;
    target target;
    bool flat_variables; /* each table has one pointer, to a block that holds all its variables */
    bool never_prepare;  /* no second, packed copy of the weights */
    const char *prefix;  /* the functions are PREFIX + "init", "prepare" and each entry's number; NULL: private */
    bool in_process;     /* the code runs here, so it may profile and tap */
    /* If set, it gives each parameter's value for good, in the driver's arena. Then no entry may update one. */
    const void *(*settled_value)(void *context, const program_variable *v);
    void *context;
    bool embeds_weights; /* so they take no RAM */
    int64_t ram_budget;  /* if not 0, entries are planned so that all blocks fit in it, or come as near as they can */
    /* For an export with several CPUs: the module to go on from, and this one's twin in it, if any. */
    const lir_module *earlier, *twin;
    /* Results: */
    signature *signature;
    lir_module module;
    struct {
        gpu_schedule schedule;
        LIST(kn_cuda_entry) entries;
        LIST(kn_cuda_argument) arguments;
    } gpu; /* with the module, the parts of an image */
    /* Private: */
    float_mode callers_mode;
    trap trap;
    arena arena, temporary, trial;
    name_table variables, placements, initializers;
    size_t initializer_bytes;
    bool is_lowered;
} driver;

/* Checks the options and describes the target. NULL for `triple` is this machine. */
bool driver_init(driver *d, const kn_compile_options *options, const char *triple, kn_error *error);
/* Fills in the signature and, unless the mode is the reference, the module. From here to driver_free the
 * thread is in the default floating-point mode. */
bool driver_run(driver *d, signature *s, int count, const kn_entry *entries, kn_error *error);
/* Frees the module and the plans. */
void driver_free(driver *d);

/* For the steps, which leave through the driver's trap: */
void run_pass(driver *d, ir_graph *g, void (*pass)(ir_graph *, void *), void *context);
/* All that the interpreter needs of the graph passes. */
void spell_out_lengths(driver *d, ir_graph *g);
/* Checks an entry, and adds it and its variables to the signature, with a private copy of its graph. */
void add_entry(driver *d, const kn_entry *given);
/* Sets the planner's `windows` for this graph: on a microcontroller, by weighing RAM against time. */
void choose_window_merges(driver *d, planner *p, ir_graph *g);
/* Does that, and changes an optimised graph so that its plan fits the budget, if it has to and can. */
void fit_budget(driver *d, planner *p, ir_graph *g);
/* For the target's chaos. */
void cut_strips_at_random(driver *d, ir_graph *g);
/* Makes constants of the parameters, if the driver has their values. */
void settle_parameters(driver *d);
/* Extracts the variable's initialiser. It joins the signature, unless that has an equal one. */
initializer *find_initializer(driver *d, const ir_graph *source, const ir_variable *v);
/* Lists the planned recipes in the signature, and gives their results places. Returns the parts of `prepare`. */
entry_parts gather_recipes(driver *d);

/* Compiles for this process, and frees the driver. */
kn_program *program_compile(driver *d, int count, const kn_entry *entries, kn_error *error);
