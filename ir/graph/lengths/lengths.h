/* Run-time lengths. An axis's size is then a bound, and an i64 scalar says how many of its elements exist. The others
 * hold anything, and reach no result. ir_add gives each node its lengths, by the rules in rules.c:
 *
 *   - Axes that meet have equal lengths, which the run checks; but a fixed axis only gives its first elements.
 *   - Sums, products, sorts and scatters end at the length. Joined axes follow each other without a gap.
 *   - A slice is cut off at the length, as in Python. One that counts from the end has to say so, with ir_slice_at.
 *   - A reshape keeps the elements that exist in their order.
 *   - LIMIT gives other lengths, by cutting or by adding zeros. Loops, branches and calls take and give fixed shapes,
 *     so the frontend puts one on each side.
 *
 * passes/graph/lengths/remove.c spells all that out in fixed shapes, and leaves hints, which follow the same rules. */
#pragma once
#include "ir/graph/build.h"

static inline ir_node *ir_length_of(const ir_node *x, int axis) {
    return x->lengths && axis >= 0 && axis < x->rank ? x->lengths->at[axis] : NULL;
}
static inline ir_lengths ir_lengths_of(const ir_node *x) { return x->lengths ? *x->lengths : (ir_lengths){0}; }
/* Whether it is the value of an input with lengths. Nothing else may read that input, which has only its real size. */
static inline bool ir_is_dense_input(const ir_node *x) { return x->op == IR_REPACK && x->operands[0]->op == IR_INPUT; }
/* That value, or else the input itself. */
ir_node *ir_input_value(ir_node *input);
/* The length, or else the size as a constant. */
ir_node *ir_size_of(const ir_node *x, int axis);
/* Those of all axes, of which there is at least one, as an i64 vector. */
ir_node *ir_real_shape(const ir_node *x);
/* Whether n, of x's shape, ends no earlier along any axis. */
bool ir_reaches_as_far(const ir_node *n, const ir_node *x);
/* Fails the graph if the axis has a length: for an op whose form depends on the size. */
void ir_require_fixed(const ir_node *x, int axis);

/* ---- Arithmetic on i64 scalars. Sums have a normal form, so that most equal lengths are known to be. ---- */

ir_node *ir_length(ir_graph *g, int64_t value);
/* a + factor * b */
ir_node *ir_length_sum(ir_node *a, int64_t factor, ir_node *b);
static inline ir_node *ir_length_plus(ir_node *a, int64_t more) {
    return ir_length_sum(a, more, ir_length(a->graph, 1));
}
/* Whether that is certain, once its checks have held. */
bool ir_length_is_positive(const ir_node *length);
/* False if it has no known range. */
bool ir_length_range(const ir_node *length, int64_t *low, int64_t *high);
/* Whether that is certain to leave no remainder. */
bool ir_length_divides(const ir_node *length, int64_t divisor);
/* The length that a clamp, or a cast and its reverse, cannot change; else NULL. */
ir_node *ir_unchanged_length(const ir_node *x);
/* How many of 0, step, 2 * step, ... lie below `span`, which may be negative. */
ir_node *ir_steps_below(ir_node *span, int64_t step);
/* How many of start, start + step, ... lie below a length, which is not negative even where that cannot be seen. */
ir_node *ir_steps_within(ir_node *length, int64_t start, int64_t step);
/* Behind a check that nothing remains. */
ir_node *ir_length_quotient(ir_node *length, ir_node *divisor);
/* As these functions would build it now: what was an argument of a body may have become a length with a known form. */
ir_node *ir_normal_length(ir_node *length);
/* Whether a - b is provably a constant, and which. */
bool ir_lengths_differ_by(const ir_node *a, const ir_node *b, int64_t *difference);
/* Whether that can be proved, case by case where there are minima and maxima, and through quotients. */
bool ir_length_at_most(const ir_node *a, const ir_node *b);
/* Either may be NULL. */
bool ir_same_length(const ir_node *a, const ir_node *b);
/* The length of two axes that meet, behind a check if need be. Either may be NULL. */
ir_node *ir_shared_length(ir_node *a, ir_node *b);

/* ---- Changing lengths. Each has to lie between 0 and its axis's size; where that is not certain, check it. ---- */

ir_node *ir_with_lengths(ir_node *x, ir_lengths lengths);
ir_node *ir_with_length(ir_node *x, int axis, ir_node *length);
/* `like` has x's shape. */
ir_node *ir_with_lengths_of(ir_node *x, const ir_node *like);
/* The same, where the run checks that any lengths that both have are equal. */
ir_node *ir_fitted_to(ir_node *x, ir_lengths lengths);
/* Zeros take the place of what does not exist. Hints stay. */
ir_node *ir_without_lengths(ir_node *x);
/* The axis gets its whole size, and a scalar takes the place of what does not exist. */
ir_node *ir_filled_up(ir_node *x, int axis, ir_node *fill);
/* x, behind a check that the length, which may be NULL, reaches the count. */
ir_node *ir_if_at_least(ir_node *x, ir_node *length, ir_node *count);
/* `length`, behind a check that it lies in the range. `what` starts the message. */
ir_node *ir_checked_length(ir_node *length, int64_t low, int64_t high, const char *what);

/* The elements of x that exist, in order; or the first ones, if it has no lengths. */
ir_node *ir_repack(ir_node *x, ir_dims shape, ir_lengths lengths);
/* The elements start, start + step, ...: `count` of them, of at most `bound`. With a NULL count, all `bound`. */
ir_node *ir_slice_at(ir_node *x, int axis, ir_node *start, int64_t step, ir_node *count, int64_t bound);
/* If that function would make this gather with a step of 1 or -1, the start and the step; else NULL. */
ir_node *ir_start_of_slice_at(const ir_node *gather, int64_t *step);
/* The place of each element among those that exist along some axes, in row-major order. The others have size 1. */
ir_node *ir_dense_places(const ir_node *x, unsigned axes, kn_dtype dtype);
/* A node of an op that takes lengths, with x's shape. */
ir_node *ir_add_with_lengths(ir_op op, ir_node *x, ir_lengths lengths);
