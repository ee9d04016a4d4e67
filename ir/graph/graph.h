/* The tensor graph: immutable nodes, interned in an arena, so that equal computations are one node. */
#pragma once
#include "ir/graph/missing.h"
#include "ir/graph/ops.h"
#include "runtime/blas.h"
#include "runtime/dtype.h"
#include "runtime/names.h"

enum {
    IR_MAX_RANK = 16,           /* windows and batching add axes to the KN_MAX_RANK that users see */
    IR_MAX_NODES = 1 << 21,     /* also with each use of a body written out */
    IR_MAX_ARGUMENTS = 1 << 14, /* inputs, and outputs: callers search them by name */
    IR_MAX_NESTING = 32
};

typedef struct kn_graph ir_graph;
typedef struct kn_node ir_node;
typedef LIST(ir_node *) ir_list;

/* One call of a public op. All its nodes point here, which is also how eager mode knows what it may merge. */
typedef struct ir_origin {
    const char *op, *scope, *file;
    int line;
    bool backward;
    int id;                     /* from 1, within its graph */
    struct ir_origin *gradient; /* the origin of this call's backward nodes, once there are any */
} ir_origin;

/* A nested graph. Its nodes live in the same arena, but reach no source other than its arguments and constants. */
typedef struct ir_body {
    int argument_count, result_count;
    ir_node **arguments, **results;
    int id, nesting;
    int size;          /* its own nodes */
    int64_t full_size; /* with each use of an inner body written out, as compiling does */
} ir_body;

/* See lengths.h. */
typedef struct ir_lengths {
    bool are_hints;
    ir_node *at[IR_MAX_RANK]; /* NULL where an axis has its whole size */
} ir_lengths;

struct kn_node {
    ir_op op;
    kn_dtype dtype;
    int rank, operand_count, attr_count;
    const int64_t *shape;
    ir_node *const *operands;
    const int64_t *attrs;
    const char *name;
    const void *data;
    const ir_body *bodies[2];
    /* The rest is filled in by ir_add, and is no part of a node's identity. */
    ir_graph *graph;
    int id; /* operands have lower ones */
    uint32_t hash;
    int64_t size;
    const ir_lengths *lengths; /* NULL if no axis has one */
    ir_origin *origin;
    ir_node *next_in_bucket;
};

typedef struct ir_variable {
    ir_node *node;              /* a PARAMETER or STATE */
    ir_node *initial;           /* NULL if it has to be loaded */
    ir_node *update;            /* what replaces it when the run ends, or NULL */
    bool untrained;             /* a parameter that optimizers leave alone */
    LIST(const char *) aliases; /* further names that a pattern may match, such as an imported node's */
} ir_variable;

typedef struct ir_output {
    const char *name;
    ir_node *value;
} ir_output;

typedef struct ir_extern {
    const char *name;
    any_function function;
    void *context;
} ir_extern;

struct kn_graph {
    arena arena;
    arena scratch; /* for passes; emptied when the outermost ir_guarded ends */
    ir_node **buckets;
    int bucket_count, node_count, origin_count, serial;
    bool has_control, has_lengths; /* a loop or branch, or a length, was added at some time */
    bool checks_sizes;             /* some node may have a condition_on_sizes */
    int piece_depth;               /* of the simplifier's recursion */

    ir_list inputs, parameters, states;
    LIST(ir_variable *) variables;
    LIST(ir_output) outputs;
    LIST(ir_output) inner_values; /* what an imported model calls them, for a caller to edit */
    LIST(ir_extern) externs;
    name_table inputs_by_name, variables_by_name, outputs_by_name, strings;
    name_table inputs_with_lengths; /* from an input's name to its REPACK */
    kn_weights *stored; /* values that came with the graph, for variables that the user's set lacks; or NULL */

    /* While building: */
    ir_origin *origin;    /* given to new nodes */
    ir_origin *last_call; /* the public call that has just ended, until its file and line are stamped */
    int call_depth, body_depth;
    const char *scope;
    LIST(const char *) outer_scopes;
    bool training, training_is_set, has_optimizer;
    const ir_origin *formless_layer; /* the first dropout or batch norm that came before any kn_set_training */
    uint64_t weak_calls;             /* a bit for each call_depth whose op works on C numbers alone */
    missing_values missing;

    /* After the first error every builder returns `poison`, a scalar that is safe to look at. */
    kn_error error;
    const ir_origin *error_origin;
    ir_node poison;
};

ir_graph *ir_graph_new(void);
void ir_graph_free(ir_graph *g);

static inline bool ir_failed(const ir_graph *g) { return g->error.status != KN_OK; }
/* Records the first error and returns the poison node; inside ir_guarded it does not return. */
ir_node *ir_fail(ir_graph *g, const char *format, ...) PRINTF_LIKE(2);
ir_node *ir_fail_memory(ir_graph *g);
/* `model.c:42: matmul in "block3": what`. */
void ir_locate(kn_error *error, kn_status status, const ir_origin *origin, const char *what);
/* Whether the graph is sound; if not, its error with the place. */
bool ir_graph_ok(const ir_graph *g, kn_error *error);

/* Runs a pass, which may use g->scratch and need check nothing: any failure ends it, with the error in the graph. */
bool ir_guarded(ir_graph *g, void (*pass)(ir_graph *g, void *context), void *context);

/* Checks a node's description (see shapes.h) and returns the one node that has it. Everything is copied. */
ir_node *ir_add(ir_graph *g, const ir_node *description);
/* NULL after an error. */
const ir_body *ir_add_body(ir_graph *g, int argument_count, ir_node *const *arguments, int result_count,
                           ir_node *const *results);

/* The graph's one copy of a string; NULL for NULL, or if memory ran out. */
const char *ir_string(ir_graph *g, const char *string);
/* A copy, with its strings, that belongs to `g`; NULL after an error. */
ir_origin *ir_add_origin(ir_graph *g, ir_origin origin);
ir_origin *ir_gradient_origin(ir_graph *g, ir_origin *forward);

/* The same name is the same input or variable; with another kind, type or shape it is an error. */
ir_node *ir_declare(ir_graph *g, ir_op op, const char *name, kn_dtype dtype, int rank, const int64_t *shape);
ir_variable *ir_find_variable(const ir_graph *g, const char *name);
void ir_add_output(ir_graph *g, const char *name, ir_node *value);
/* Says which function an EXTERN's name stands for in this process. */
void ir_add_extern(ir_graph *g, ir_extern given);
/* NULL if none was given. Valid until the next is added. */
const ir_extern *ir_find_extern(const ir_graph *g, const char *name);

#define IR_TYPE(node) (dtype_describe((node)->dtype, (node)->rank, (node)->shape).text)
static inline size_t ir_bytes(const ir_node *n) { return (size_t)n->size * kn_dtype_size(n->dtype); }
static inline ir_class ir_kind(const ir_node *n) { return ir_ops[n->op].kind; }
/* The operands that its elements come from. Any others only give a size, a time or a meaning. */
static inline int ir_value_operands(const ir_node *n) {
    if (n->op == IR_COUNT) return 0;
    return n->op == IR_BARRIER || n->op == IR_EXTENT || n->op == IR_RANK_MEAN || ir_op_takes_lengths(n->op)
               ? 1
               : n->operand_count;
}
static inline bool ir_same_shape(const ir_node *a, const ir_node *b) {
    return dims_equal(a->rank, a->shape, b->rank, b->shape);
}
static inline bool ir_same_type(const ir_node *a, const ir_node *b) {
    return a->dtype == b->dtype && ir_same_shape(a, b);
}
/* Name, type and shape of a node of at most KN_MAX_RANK axes. */
kn_tensor ir_describe(const char *name, const ir_node *n);
