/* Transformations from graph to graph. They add nodes to the graph that they are given, and run inside ir_guarded.
 * NULL stands for a zero tangent or cotangent throughout. */
#pragma once
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/bodies.h"

/* Values, each with a companion: its tangent, its cotangent or its batch. */
typedef struct paired {
    int count;
    ir_node *const *values, *const *companions;
} paired;

/* The tangents of `outputs`. */
ir_node **forward_derivative(ir_graph *g, paired inputs, int output_count, ir_node *const *outputs);
/* The cotangents of `inputs`, which may be any nodes. */
ir_node **reverse_derivative(ir_graph *g, paired outputs, int input_count, ir_node *const *inputs);
/* The batches of `outputs`, along a leading axis of `size`. Here NULL stands for the same value throughout, and such an
 * output is replaced by an equal one that does not read the inputs. */
ir_node **batch_values(ir_graph *g, int64_t size, paired inputs, int output_count, ir_node **outputs);
/* dy/dx, with the axes of y and then those of x, of which at most one is complex. It has x's type unless y is. */
ir_node *jacobian(ir_node *y, ir_node *x);
/* What a custom rule gives for a captured value whose gradient it does not know. To need it is an error. */
ir_node *missing_gradient(ir_node *x);

/* ---- Shared by differentiation and batching ---- */

/* Which nodes vary with some sources. For derivatives, only floating and complex values can. */
typedef struct dependence {
    ir_list nodes; /* all that the outputs depend on, in order */
    ir_map marks;
} dependence;

/* The mark of a control op. */
typedef struct control_marks {
    bool *arguments, *results;
} control_marks;

dependence find_dependence(ir_graph *g, bool for_derivative, int source_count, ir_node *const *sources,
                           int output_count, ir_node *const *outputs);
static inline bool varies(const dependence *d, const ir_node *n) { return ir_map_get(&d->marks, n) != NULL; }
/* Fails if a custom rule lacks the gradient of an operand that varies. */
void check_rule(const ir_node *call, const control_marks *marks);
static inline ir_node *or_zero(ir_node *value, ir_node *like) {
    return value ? value : ir_with_lengths_of(ir_like(like, 0), like);
}

/* t times the derivative of an elementwise op in one operand; the same rule serves both directions. */
ir_node *times_partial(ir_node *n, int operand, ir_node *t);
/* The same for a reduction other than a sum; t has the operand's shape. */
ir_node *times_reduce_partial(ir_node *n, ir_node *t);
/* The cotangent of one operand of an op that is linear in it. */
ir_node *transpose_linear(ir_node *n, int operand, ir_node *cotangent);
/* The tangents of a control op's results; the cotangents of its operands. */
ir_node **forward_control(ir_node *n, const control_marks *marks, ir_node *const *tangents);
ir_node **reverse_control(ir_node *n, const control_marks *marks, ir_node *const *cotangents);
/* The batches of a control op's results, from those of its operands. */
ir_node **batch_control(ir_node *n, const control_marks *marks, int64_t size, ir_node *const *batches);
/* `batch`, or if that is NULL, `value` repeated. */
ir_node *or_repeated(ir_node *batch, ir_node *value, int64_t size);
