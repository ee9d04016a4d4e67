/* What the passes share for control ops; ir/graph/ops.h gives the order of their operands and results. */
#pragma once
#include "ir/graph/build.h"
#include "ir/graph/walk.h"

/* How many operands come before the body's arguments: a scan's count, a cond's predicate. */
static inline int leading_operands(const ir_node *n) { return n->op == IR_SCAN || n->op == IR_COND; }
static inline int carry_count(const ir_node *n) {
    return n->op == IR_SCAN ? (int)n->attrs[IR_SCAN_CARRIES] : n->op == IR_WHILE ? n->bodies[0]->result_count : 0;
}
/* How many arguments change from step to step: the carries, then the elements of the sequences. */
static inline int stepping_count(const ir_node *n) {
    return carry_count(n) + (n->op == IR_SCAN ? (int)n->attrs[IR_SCAN_SEQUENCES] : 0);
}
static inline bool is_sequence(const ir_node *n, int argument) {
    return argument >= carry_count(n) && argument < stepping_count(n);
}

/* ---- These run inside ir_guarded ---- */

/* Whether n, or a node of its first body or of a branch, at any depth, passes the test. */
bool holds_node(const ir_node *n, bool (*test)(const ir_node *));
bool graph_holds_node(ir_graph *g, bool (*test)(const ir_node *));
ir_node **results_of(ir_node *control);
/* A control op like `n`, around other bodies and operands; with other attributes too, unless those are NULL. */
ir_node *rebuild_control(const ir_node *n, ir_list operands, const ir_body *first, const ir_body *second,
                         const int64_t *attrs);
const ir_body *body_of(ir_graph *g, ir_list arguments, ir_list results);
static inline void push_node(ir_list *list, ir_node *n) { LIST_PUSH(&n->graph->scratch, *list, n); }
