/* One stage's loops over one tile, while they are being emitted. */
#pragma once
#include "passes/lower/lower.h"
#include "passes/math/math.h"

/* The part of an axis that a tile covers. Its count is `most` or, in the last tile, `least`. */
typedef struct range {
    lir_value start, count;
    int64_t most, least;
} range;

typedef struct nest {
    lir_function *f;
    const stage *stage;
    range ranges[MAX_AXES];
    lir_value *pointers;       /* for each access, to its buffer */
    lir_value panel;           /* scratch for packing */
    lir_value index[MAX_AXES]; /* within the tile; 0 for an axis whose loop is not open */
    int vector_axis, lanes;
    lir_value active; /* how many lanes count, if not all */
    lir_value ahead;  /* a variable: where the stage prefetches next, if it does */
    kn_dtype ahead_type;
    unsigned *masks;
    lir_value *values; /* of the expressions, where they are known */
} nest;

/* Sets an axis's index (0: none), and forgets the values that depend on it. */
void bind_axis(nest *n, int axis, lir_value index);
void forget_values(nest *n);
lir_value evaluate(nest *n, int expr);
/* Evaluates now, outside the loops to come, all that the bound axes decide. */
void hoist(nest *n);
/* Where an access is at the bound indices, with the other axes at the tile's start. Not for computed indices. */
lir_value address_of(nest *n, int access);
/* Stores at the bound indices, combining with what is there if the stage accumulates. */
void store_result(nest *n, lir_value value);

/* Once for each vector of the innermost loop. */
void fetch_ahead(nest *n);

lir_value open_axis(nest *n, int axis);
void close_axis(nest *n, int axis);
/* Opens the loops of a set of axes, widest strides outermost, and returns their order. */
typedef struct axis_order {
    int count, axes[MAX_AXES];
} axis_order;
axis_order open_axes(nest *n, unsigned axes);
void close_axes(nest *n, axis_order order);

/* Runs `body` for vectors of `lanes` along an axis (or once, for -1), a last partial one included. */
void for_each_vector(nest *n, int axis, int lanes, void (*body)(nest *, void *), void *context);

void lower_map(nest *n); /* and scatter */
void lower_reduction(nest *n);
void lower_running_sum(nest *n);
void lower_sort(nest *n);
void lower_product(nest *n);
/* False, with nothing emitted, if the operands are no legal BLAS matrices. */
bool lower_blas_product(nest *n);
/* Sets the stage's part of its result to what its reduction starts from. */
void lower_clearing(nest *n);
/* Copies a block of a product's vector factor into the panel, as [depth][column]. `strides` are the panel's. */
void pack_panel(nest *n, const int64_t *strides, lir_value depth_start, lir_value depth_count, lir_value column,
                int64_t width);
