/* What the standard's attention and ONNX Runtime's share. Values are [batch, heads, positions, d]. */
#pragma once
#include "frontend/onnx/ops/op.h"

/* From [batch, positions, heads * d], and back. */
ir_node *split_heads(onnx_op *o, ir_node *x, int64_t heads);
ir_node *join_heads(ir_node *x);
/* A mask or bias, or NULL, with the bounds that the scores have. */
ir_node *fitted_to_scores(onnx_op *o, ir_node *mask, const ir_node *q, const ir_node *k);
/* Both bool masks; the first may be NULL. */
ir_node *both_masks(ir_node *a, ir_node *b);

/* The scores after each step of attend_in_steps. */
enum { SCORES_SCALED, SCORES_CAPPED, SCORES_MASKED, SCORES_NORMALISED, SCORES_STEPS };

typedef struct stepwise {
    double scale, cap; /* a cap of 0 is none */
    ir_node *mask;     /* bool, one to add, or NULL */
    ir_node *sink;     /* a further score that has no value, for each head; or NULL */
    ir_node *scores[SCORES_STEPS];
} stepwise;

/* For what kn_attention cannot do. */
ir_node *attend_in_steps(onnx_op *o, ir_node *q, ir_node *k, ir_node *v, stepwise *steps);

/* Turns pairs among the first `width` elements of each head. The tables are [batch, positions, width / 2], in which
 * the batch may be 1. */
ir_node *rotate_pairs(onnx_op *o, ir_node *x, ir_node *cosines, ir_node *sines, int64_t width, bool interleaved);
