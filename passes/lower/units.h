/* A kernel's function, while it is being emitted. */
#pragma once
#include "passes/lower/nest.h"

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
    lir_value chunk;
    range grid[MAX_AXES], next_grid[MAX_AXES];
} task_function;

/* 0 if the buffer has none yet. */
lir_value bound_pointer(const task_function *t, buffer *b);
/* Sets `reach`, once the buffers are bound. */
void measure_grid(task_function *t);
void lower_unit(task_function *t, lir_value unit);

/* A stage on the current tile. */
nest nest_for(const task_function *t, const stage *s);
void lower_within_limits(nest *n, void (*lower)(nest *));

/* Of indices that are not negative. The second returns the remainder, and leaves the quotient. */
lir_value divided_by(lir_function *f, lir_value number, lir_value by);
lir_value take_digit(lir_function *f, lir_value *number, lir_value base);
/* Opens a loop over part `part` of `count` things cut into `parts`; lir_end closes it. */
lir_value for_share(lir_function *f, lir_loop_kind kind, lir_value part, lir_value parts, lir_value count);
