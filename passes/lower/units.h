/* A kernel's function, while it is being emitted. */
#pragma once
#include "passes/lower/nest.h"

/* How much of a kernel's grid a run needs, and on how many tasks. Without limits, all are constants. */
typedef struct grid_reach {
    lir_value ends[MAX_AXES], tiles[MAX_AXES], parallel_tiles, serial_tiles, tasks; /* each is at least 1 */
    int64_t granule[MAX_AXES];    /* if not 0, the tiles are no larger than planned, and share evenly ... */
    lir_value granules[MAX_AXES]; /* ... in so many pieces of that size: */
    lir_value pace[MAX_AXES];     /* so many each, in fixed point and rounded up */
    lir_value is_short;           /* whether the kernel's short_leading counts; 0 if it never does */
    lir_value is_far;             /* whether it fetches its streams; 0 if it always does */
} grid_reach;

typedef struct task_function {
    /* Set by the kernel's maker: */
    lir_function *f;
    const kernel *kernel;
    void (*lower_loops)(nest *), (*lower_clearing)(nest *);
    void (*after_stage)(const struct task_function *, const stage *); /* or NULL */
    lir_value scratch;                                                /* with a CPU's panels and queues; else 0 */
    LIST(struct bound_buffer {
        const buffer *buffer;
        lir_value pointer;
    }) buffers;
    /* The rest: */
    grid_reach reach;
    axis_ends *ends; /* for each stage */
    lir_value chunk;
    lir_value listed_lines; /* of the tile's streams, if limits may shrink those; else 0 */
    range grid[MAX_AXES], next_grid[MAX_AXES];
} task_function;

/* 0 if the buffer has none yet. */
lir_value bound_pointer(const task_function *t, buffer *b);
/* Sets `reach` and `ends`, once the buffers are bound. */
void measure_grid(task_function *t);
/* Along an axis that has a granule. */
lir_value start_of_tile(lir_function *f, const grid_reach *r, int grid, lir_value number);
void lower_unit(task_function *t, lir_value unit);

/* A stage with only its pointers; and one on the current tile. */
nest bare_nest(const task_function *t, const stage *s);
nest nest_for(const task_function *t, const stage *s);
void lower_within_limits(nest *n, void (*lower)(nest *));

/* Of indices that are not negative. The second returns the remainder, and leaves the quotient. */
lir_value divided_by(lir_function *f, lir_value number, lir_value by);
lir_value take_digit(lir_function *f, lir_value *number, lir_value base);
/* Opens a loop over part `part` of `count` things cut into `parts`; lir_end closes it. */
lir_value for_share(lir_function *f, lir_loop_kind kind, lir_value part, lir_value parts, lir_value count);
