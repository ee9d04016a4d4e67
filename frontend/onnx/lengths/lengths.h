/* Sizes that only a run knows. A model computes them as small tensors; the importer takes those apart into scalars,
 * folds what it can, and bounds the rest. In an import, every value has exactly the lengths that its ONNX shape has. */
#pragma once
#include "frontend/onnx/ops/op.h"
#include "ir/graph/lengths/lengths.h"

/* ---- spans.c: what a scalar can be ---- */

typedef struct onnx_span {
    double low, high;
} onnx_span;

onnx_span span_of_scalar(onnx_importer *im, const ir_node *x);
/* Records that x is a length in this range, whatever it was computed from. */
ir_node *note_length(onnx_importer *im, ir_node *x, int64_t low, int64_t high);

/* trials.c: the same for an i64, but often tighter, and slow. */
onnx_span tried_span(onnx_importer *im, const ir_node *size);
/* The greatest number that divides each of the several values that an i64 can have, or 1. */
int64_t tried_divisor(onnx_importer *im, const ir_node *size);

/* ---- scalars.c ---- */

typedef struct size_list {
    int count;    /* -1 if the list is absent */
    ir_node **at; /* i64 scalars, which are constants wherever they can be known */
} size_list;

size_list sizes_of(onnx_op *o, ir_node *x);
/* As moved_list. */
size_list moved_sizes(onnx_op *o, const char *name, int moved, int index);
/* The one element of x, in its own type. */
ir_node *scalar_of(onnx_op *o, ir_node *x);
/* An i64 scalar that is equal to x, or NULL. */
ir_node *as_whole_number(onnx_op *o, ir_node *x);
static inline bool is_settled(const ir_node *x) { return x->op == IR_CONSTANT; }
static inline int64_t settled_size(const ir_node *x) { return *(const int64_t *)x->data; }
/* A scalar op whose operands are folded already, as simply as it can be spelled. */
ir_node *simplified(onnx_op *o, ir_node *x);
ir_node *folded(onnx_op *o, ir_op op, ir_node *a, ir_node *b);
ir_node *folded_with(onnx_op *o, ir_op op, ir_node *a, int64_t b);
/* Once the op is built: spells its small outputs that come from lengths element by element, so that those elements
 * which are constants can be seen to be. */
void fold_sizes(onnx_op *o);

/* ---- products.c ---- */

enum { MOST_SIZE_FACTORS = 32 };

typedef struct size_product {
    int64_t number;
    int count;
    ir_node *factors[MOST_SIZE_FACTORS];
} size_product;

/* NULL sizes are left out. */
size_product size_product_of(onnx_op *o, int count, ir_node *const *sizes);
void cancel_factors(size_product *a, size_product *b);
/* Cancels n against n / 2 * 2, and the like. It is for the caller to check that the products are then equal. */
void assume_whole_parts(size_product *all, size_product *parts);
bool equal_products(size_product a, size_product b);
ir_node *value_of_product(onnx_op *o, size_product p);
/* NULL unless all of b cancels. ONNX has no quotient by 0, so it may be any. */
ir_node *exact_quotient(onnx_op *o, ir_node *a, ir_node *b);

/* ---- bounds.c: giving axes their sizes ---- */

typedef struct onnx_size {
    int64_t bound;
    ir_node *length; /* NULL if it is fixed */
} onnx_size;

static inline onnx_size size_along(const ir_node *x, int axis) {
    return (onnx_size){x->shape[axis], ir_length_of(x, axis)};
}
/* The real size of an axis, as a scalar for `folded`. */
ir_node *real_size(onnx_op *o, const ir_node *x, int axis);
/* An i64 scalar as a size. The run checks whatever is not certain. `most` is a natural bound, or NO_BOUND. */
onnx_size bounded_size(onnx_op *o, ir_node *size, int64_t most);
#define NO_BOUND INT64_MAX
/* The first elements along an axis, and zeros where x has too few. */
ir_node *with_size(ir_node *x, int axis, onnx_size size);
/* 0, 1, 2, ... as an i64 vector. */
ir_node *counting_to(onnx_op *o, onnx_size size);
/* A scalar for each element of a shape that the model has computed. */
ir_node *filled_to(onnx_op *o, ir_node *value, ir_node *shape);
/* x, behind a check of a bool scalar unless that is certain. */
ir_node *provided(ir_node *x, ir_node *holds, const char *message);
/* An import for exact sizes refuses an axis that is too short for one window. With a length, the run does. */
ir_node *holding_a_window(onnx_op *o, ir_node *x, int axis, int64_t least);

/* The model says that the axis has this size: x gets its bound, and the run checks its length. */
ir_node *of_size(onnx_op *o, ir_node *x, int axis, onnx_size size);
/* The same for two axes that the model says are equal. */
void meet_along(onnx_op *o, ir_node **a, int a_axis, ir_node **b, int b_axis);
/* The same for values that broadcast, but for their last `skipped` axes. Any may be NULL. */
void meet_broadcasting(onnx_op *o, int count, ir_node **values, int skipped);
/* Refuses the op if one of these axes has a length. */
void expect_fixed(onnx_op *o, const ir_node *x, unsigned axes);

/* ---- measured.c ---- */

/* The op reads x's sizes, and perhaps no element. */
void note_measured(const onnx_op *o, ir_node *x);

/* ---- followers.c ---- */

bool has_input_with_lengths(const onnx_op *o);
/* Refuses the op unless it is known to follow the lengths that its inputs have. */
void admit_lengths(onnx_op *o);

/* ---- moves.c and reshape.c: ops whose settings or axes only a run knows ---- */

ir_node *reshape_at_run_time(onnx_op *o);
ir_node *expand_at_run_time(onnx_op *o);
ir_node *tile_at_run_time(onnx_op *o);
ir_node *split_at_run_time(onnx_op *o, int axis);
/* With ends as Slice takes them. */
ir_node *slice_at_run_time(onnx_op *o, ir_node *x, int axis, ir_node *start, ir_node *end, int64_t step);
ir_node *pad_at_run_time(onnx_op *o, ir_node *x, int axis, ir_node *const *amounts, const char *mode, ir_node *value);
ir_node *range_at_run_time(onnx_op *o);
