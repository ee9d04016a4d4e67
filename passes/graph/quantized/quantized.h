/* What the passes for low precision share. */
#pragma once
#include "passes/graph/bodies.h"
#include "passes/graph/passes.h"

static inline bool is_bytes(const ir_node *x) { return x->dtype == KN_U8 || x->dtype == KN_I8; }

/* ---- Values that repeat, such as scales (repeats.c). They keep the shape of what they belong to. ---- */

/* The length of the aligned runs along an axis in which x is provably constant; 0 if it is so along the whole axis. */
int64_t run_along(const ir_node *x, int axis);
/* The longest run that fits both. */
int64_t common_run(int64_t a, int64_t b);
/* The first element along each of these axes. */
ir_node *first_along(ir_node *x, unsigned axes);
/* x itself, or a splat if x comes from a constant whose elements are all equal. */
ir_node *evened(ir_node *x);
/* a op b, for a sum, a difference or a product, and a splat if both are. NULL stands for zero. */
ir_node *combined(ir_op op, ir_node *a, ir_node *b);
/* The same view of another value, which may be NULL. */
ir_node *viewed_as(const ir_node *view, ir_node *x);
/* Whether it is a view that does no more than move elements. */
static inline bool only_moves(const ir_node *x) { return x->op >= IR_RESHAPE && x->op <= IR_SKEW; }

/* ---- Finding the levels under a value (levels.c) ---- */

typedef struct interval {
    double low, high;
} interval;

/* What an integer value provably lies in. */
interval interval_of(const ir_node *x);

/* steps * scale + offset. The steps are i32, the others repeat, and the offset may be NULL. */
typedef struct scaled_steps {
    ir_node *steps, *scale, *offset;
} scaled_steps;
/* False unless the f32 value has that form. */
bool find_steps(ir_node *x, scaled_steps *found);

/* levels - zero. The levels have 8 bits or fewer, and the zero point is i32 and repeats. */
typedef struct narrow_levels {
    ir_node *levels, *zero;
} narrow_levels;
/* False unless the steps have that form. The levels get that type, under any windows and padding. */
bool find_levels(ir_node *steps, kn_dtype type, narrow_levels *found);

/* ---- Products on dot instructions (dots.c) ---- */

typedef struct factors {
    ir_node *at[2];
    ir_dims labels[2];
    int rank; /* of the result */
} factors;

factors factors_of(const ir_node *contract);
int axis_with(ir_dims labels, int64_t label);
/* A factor's axes whose labels are `first` or higher, as bits. */
unsigned axes_from(ir_dims labels, int64_t first);
double term_count(const factors *f);
/* Whether it is laid out like a weight: it comes from nothing but parameters and constants. */
bool is_like_a_weight(const ir_node *x);
/* The axis of a view's operand that this one is, or -1. */
int same_axis_below(const ir_node *view, int axis);
/* Whether the kernel has columns for its vectors, and room for the further axes. */
bool suits_dots(const factors *f);
/* The summed label to take in groups, once both factors are padded with zeros for it; or -1 if none is worth it. */
int64_t pad_for_groups(factors *f, int64_t group);
/* Cuts the label's axis in two, in both factors. The inner part gets a new, highest label. */
void split_label(factors *f, int64_t label, int64_t inner);
/* `more` are the further operands of a SCALED_DOTS, or NULL for a DOTS. */
ir_node *dots_of(const factors *f, ir_node *const *more);

/* ---- Tables (tables.c) ---- */

enum { TABLE_ENTRIES = 256 };
/* table[indices], for i32 indices with at least one axis. */
ir_node *from_table(kn_dtype type, const void *table, ir_node *indices);
bool depends_on_one_byte(const ir_node *x);

/* Comes before the rules below (whole_blocks.c). */
void multiply_whole_blocks(ir_graph *g);

/* ---- The rules of use_integer_arithmetic; each gives NULL for a node that it leaves ---- */

/* The types that a target multiplies levels in: first for the factor that changes from run to run. */
typedef struct level_types {
    kn_dtype at[2];
    int group; /* 1 without dot instructions */
    bool avoids_floats;
} level_types;

ir_node *integer_product(const ir_node *contract, level_types types);
ir_node *product_of_blocks(const factors *f, const scaled_steps *sides, level_types types);
/* Unless it has to avoid floats, only where that is faster. */
ir_node *looked_up(const ir_node *bytes, bool avoids_floats);
/* `stored` is the type that the levels should have in memory. */
ir_node *requantized(const ir_node *cast, kn_dtype stored, bool avoids_floats);
ir_node *held_between(ir_node *x, double low, double high);
/* A part of `requantized`: the terms' steps times their scales, plus any offset, rounded, plus `zero`, and held within
 * `levels`, as i32. NULL unless the scales are constants, and small enough. */
ir_node *levels_in_integers(const scaled_steps *terms, int count, ir_node *offset, double zero, interval levels);
/* Another: round(factor * x) as i32, which may stop growing at 256. NULL unless x is a softmax of levels. */
ir_node *softmax_in_integers(const ir_node *x, double factor);
