/* A generated product, while it is being emitted. */
#pragma once
#include "passes/lower/nest.h"

typedef struct product {
    nest *nest;
    const register_tile *tile;
    kn_dtype dtype; /* of the sums */
    unsigned batch_axes;
    axis_order batch; /* their loops */
    /* The current panel and block: */
    lir_value column, depth_start, depth_count;
    int64_t width;
    lir_value columns_left;          /* if not 0, only so many of those exist */
    lir_value continues;             /* whether the destination already holds earlier terms; 0 if it never does */
    lir_value finishes;              /* whether this block has the last terms; 0 if it is the only one */
    int64_t panel_strides[MAX_AXES]; /* in scratch, if it packs */
    /* If it lists its rows: */
    lir_value *tables; /* for each access that varies with them */
    lir_value listed_count, first_row;
    lir_value scalar_offsets[LISTED_AT_ONCE]; /* of those in the registers */
    /* For prefetching: */
    int64_t steps_in_beat, block_extents[MAX_AXES];
    lir_value doublings, share; /* if not 0: of a beat's steps, and of the factors' rate, for the rows that a run has */
    line_box boxes[2];          /* of each factor in a block */
    queue_part all_boxes;
    fetcher factors;
} product;

static inline int inner_rows(const product *p) {
    return p->tile->inner_row_axis < 0 ? 1 : (int)p->nest->ranges[p->tile->inner_row_axis].most;
}

enum { MOST_SUMS = 32 };

/* The sums that one run through the depth keeps in registers, row after row. */
typedef struct register_sums {
    int rows, vectors;
    lir_value at[MOST_SUMS];
} register_sums;

static inline lir_value active_lanes(const product *p, int vector) {
    lir_function *f = p->nest->f;
    return lir_with_bits(f, LIR_SUB, p->columns_left ? p->columns_left : lir_index(f, p->width),
                         (int64_t)vector * p->tile->lanes);
}

/* A copy of the product's nest that remembers its addresses and loads, for use within one step. */
nest nest_for_step(const product *p);
/* Moves such a nest to a row and to one of its vectors. */
void enter_cell(const product *p, nest *step, int row, int vector);
/* If the rows are listed, an epilogue needs this too. */
void enter_listed_row(const product *p, nest *step, int row);
/* Adds one step's terms to the values in `sums`. `packed` points to its vectors, if the product packs. */
void multiply_step(const product *p, nest *step, lir_value packed, register_sums *sums);

/* Writes the tables. Past its end, each repeats its last row. */
void list_rows(product *p);
/* What a row of the current step adds to an access's index, or 0. */
lir_value listed_offset(const product *p, int access, int row);

/* Before the product's loops: sets how often it prefetches, and starts on its part of the kernel's streams. */
void pace_prefetching(product *p);
/* In each step along the axis, if the product streams. `addresses` are those of its accesses. */
void read_panels_ahead(const product *p, int axis, const lir_value *addresses);
/* Before a block's rows: starts on the factors of the block that follows. */
void prefetch_next_block(product *p);
