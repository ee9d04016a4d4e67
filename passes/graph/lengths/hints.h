/* What the passes that spell out lengths share. */
#pragma once
#include "ir/graph/lengths/rules.h"
#include "passes/graph/passes.h"

static inline ir_node *zero_of(const ir_node *x) { return ir_full(x->graph, x->dtype, IR_NO_DIMS, 0); }

/* A mask's second attribute. It changes no value, but keeps masks apart that later passes drop for different reasons.
 */
typedef enum mask_use { MASK_FILLS, MASK_ENDS_A_SUM, MASK_REPEATS_A_ROW } mask_use;

ir_node *masked_for_sum(ir_node *x, int axis, ir_node *length, ir_node *identity);

/* The new forms of an old node's lengths. */
ir_node *length_in(ir_rewriter *r, const ir_node *old, int axis);
ir_lengths lengths_in(ir_rewriter *r, const ir_node *old);
/* 0, 1, 2, ... along one axis of x. Its other axes have size 1, so that it is small if it is stored. */
ir_node *places_along(const ir_node *x, int axis, ir_node *hint);
/* 1, 2, ... in that shape, up to the length, which then repeats. */
ir_node *rows_up_to(const ir_node *x, int axis, ir_node *length);
static inline bool is_rows_up_to(const ir_node *x) { return x->op == IR_MASKED && x->attrs[1] == MASK_REPEATS_A_ROW; }
ir_node *for_each_place(ir_node *number, const ir_node *places);
ir_node *is_before(ir_node *places, ir_node *length);
