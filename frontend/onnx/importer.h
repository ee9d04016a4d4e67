/* One import in progress. It runs under the graph's trap, so any failure leaves at once, and allocates from the graph's
 * scratch arena. A node that is refused gives no values, and the import goes on to find the other refusals. */
#pragma once
#include "frontend/onnx/model.h"
#include "frontend/ops/call.h"
#include "ir/graph/walk.h"

/* With function calls and unrolled loops written out. The bytes are beyond those that the file's nesting explains. */
enum { ONNX_MOST_NODES = 1 << 20, ONNX_MOST_REPEATED_MIB = 256 };
enum { ONNX_MOST_COMPUTED = 1 << 25 }; /* numbers worked out at import, or terms of their sums */

static inline int64_t onnx_most_bytes(const kn_onnx *model) {
    return (int64_t)wire_size(model->source) * ONNX_MOST_NESTING + ((int64_t)ONNX_MOST_REPEATED_MIB << 20);
}

typedef struct onnx_refusal {
    const char *op, *node, *reason; /* no node for the model's own inputs and tensors */
} onnx_refusal;

/* A value that was taken from an example input or a parameter, and that each run has to confirm. */
typedef struct onnx_assumption {
    ir_node *holds;
    const char *message;
} onnx_assumption;

#define TOO_SHORT_FOR_A_WINDOW "an input is too small for the window of a convolution, a pool or an STFT"

typedef struct onnx_treatment onnx_treatment;

typedef struct onnx_importer {
    const kn_onnx *model;
    ir_graph *g;
    arena *arena;
    kn_onnx_options options;
    onnx_treatment *treatments; /* by the tensors' numbers */
    LIST(onnx_refusal) refusals;
    LIST(onnx_assumption) assumptions;
    ir_node *windows_fit;   /* a bool scalar, or NULL if that is certain */
    kn_error open_input;    /* reported only if nothing is refused, since settling it would not be enough */
    bool *examples_read;    /* NULL, or a flag for each of the options' inputs */
    ir_map examples;        /* from inputs to their data */
    ir_map origins, values; /* fold.c's */
    ir_map spans, elements; /* lengths/'s */
    int64_t data_size;      /* KN_ONNX_DATA_SIZE, or -1 */
    ir_map slopes;          /* from integer products to the same in floats, whose derivatives they have */
    int64_t computed, tried, bytes;
    int nodes_left;
    const struct onnx_extension *extension;
} onnx_importer;

/* Some elements of a value, a bit for each. Those of a value with more than 64 are not told apart. */
typedef uint64_t onnx_elements;
#define ALL_ELEMENTS UINT64_MAX

/* The counts that the ops of one graph or body were built for. */
typedef struct onnx_fixed_counts {
    ir_node *all;  /* a chain of ir_built_for, or NULL */
    ir_map traced; /* from values to the onnx_elements whose counts are in it */
} onnx_fixed_counts;

/* Says that an i8 or u8 value stands for integers of 4 or 2 bits. Nodes are interned, so this goes with its name. */
typedef struct onnx_narrow {
    int bits;
    ir_node *bytes; /* the same values, packed along the last axis; or NULL */
} onnx_narrow;

/* The values of one graph or function body, by name. The graph's poison stands for one that could not be made. */
typedef struct onnx_scope {
    onnx_importer *importer;
    const struct onnx_scope *outer;
    name_table values;
    name_table narrow; /* the onnx_narrow of those values that have one */
    int64_t opset;
    int depth;
    bool searching;            /* only for refusals: every value counts as missing */
    bool repeats;              /* it is in a loop that stays one, whose steps have to agree on their sizes */
    onnx_attributes arguments; /* of the function call that this is in */
    onnx_fixed_counts *fixed;
    ir_list *measured; /* NULL, or the values with lengths whose sizes have been read */
} onnx_scope;

/* Adds to a finished import, under its trap, with the model's values at hand. */
typedef struct onnx_extension {
    void (*add)(onnx_scope *scope, void *context);
    void *context;
} onnx_extension;
kn_graph *onnx_import_extended(const kn_onnx *model, kn_onnx_options options, const onnx_extension *extension,
                               kn_error *error);

/* Declares the model's inputs and then their lengths, and binds them. */
void onnx_add_inputs(onnx_scope *scope);
void onnx_refuse_unsupported_input(onnx_importer *im, const onnx_value *input);
/* From now on, what is computed from x alone does not count as data. */
void onnx_count_as_length(onnx_importer *im, ir_node *x);

/* Decides which stored tensors are parameters, and gives the graph their values. */
void onnx_plan_tensors(onnx_importer *im);
ir_node *onnx_add_tensor(onnx_importer *im, const onnx_tensor *t);

void onnx_bind(onnx_scope *scope, const char *name, ir_node *value);
/* Binds a stored tensor's name, given the node that has its bytes. */
void onnx_bind_stored(onnx_scope *scope, const onnx_tensor *t, ir_node *stored);
/* Binds an input of the model that is declared so, and has each run check its range. */
void onnx_bind_narrow_input(onnx_scope *scope, const char *name, ir_node *input, int bits);
/* Adds a graph's initialisers, but for names that are bound already, and its nodes. Returns its outputs. */
ir_node **onnx_add_graph(onnx_scope *scope, const onnx_graph *graph);
/* Gives each result the checks of lengths that the scope's measured values depend on, unless it has them already. */
void onnx_check_measured(const onnx_scope *scope, int count, ir_node **results);
/* A result of the scope's graph, with the note of the counts that it was built for. */
ir_node *onnx_with_fixed_counts(const onnx_scope *scope, ir_node *result);

void onnx_note_refusal(onnx_importer *im, const char *op, const char *node, const char *format, ...) PRINTF_LIKE(4);
/* If there are any, leaves with one message for all. */
void onnx_report_refusals(const onnx_importer *im);
/* Leave the node in progress: as valid but unsupported, or as wrong. An empty reason adds no refusal to the list. */
_Noreturn void onnx_give_up(ir_graph *g, kn_status status, const char *format, ...) PRINTF_LIKE(3);
/* Runs `step` and catches its failure, which is then in g->error for the caller to clear or to pass on. */
bool onnx_attempt(ir_graph *g, void (*step)(void *context), void *context);
_Noreturn void onnx_pass_on(ir_graph *g);
