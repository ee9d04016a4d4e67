/* A generated product, while it is being emitted. */
#pragma once
#include "passes/lower/nest.h"

typedef struct product {
    nest *nest;
    const register_tile *tile;
    kn_dtype dtype;
    ir_op multiply;
    unsigned batch_axes;
    axis_order batch; /* their loops */
    /* The current panel and block: */
    lir_value column, depth_start, depth_count;
    int64_t width;
    lir_value continues; /* whether the destination already holds earlier terms */
    lir_value finishes;  /* whether this block has the last terms */
    lir_value panel;     /* at the block's first step */
    int64_t panel_strides[MAX_AXES];
    kn_dtype stored;       /* of the panel: f16 and bf16 are widened as they are loaded */
    int64_t vector_stride; /* in the panel */
    /* For prefetching: */
    int64_t steps_in_beat, block_extents[MAX_AXES];
    line_box boxes[2]; /* of each factor in a block */
    queue_part all_boxes;
    fetcher factors;
} product;

static inline int inner_rows(const product *p) {
    return p->tile->inner_row_axis < 0 ? 1 : (int)p->nest->ranges[p->tile->inner_row_axis].most;
}

/* Before the product's loops: sets how often it prefetches, and starts on its part of the kernel's streams. */
void pace_prefetching(product *p);
/* Before a block's rows: starts on the factors of the block that follows. */
void prefetch_next_block(product *p);
