/* One stage's loops on a block of threads, while they are being emitted. */
#pragma once
#include "passes/gpu/gpu.h"
#include "passes/lower/units.h"

/* The thread's number in its block, as an index. */
lir_value thread_number(lir_function *f, const kernel *k);
/* Among the kernel's own. */
lir_value block_number(lir_function *f, const kernel *k);
/* Its number among the threads of all blocks. */
lir_value thread_in_grid(lir_function *f, const kernel *k);
void barrier(lir_function *f);
/* Where the stage's threads pass values to each other. */
lir_value exchange_area(const nest *n);

/* Conditions, of which 0 always holds. The second pair opens and closes an IF for one. */
lir_value both(lir_function *f, lir_value a, lir_value b);
void only_if(lir_function *f, lir_value condition);
void end_only_if(lir_function *f, lir_value condition);

/* ---- Boxes of threads ---- */

/* Sets the nest's lanes. Returns whether the thread is inside the stage's box. */
lir_value enter_box(nest *n);
/* What a thread's number gains with each step along a digit. */
int digit_weight(const thread_box *box, int digit);
lir_value digit_of_thread(const nest *n, int digit);

typedef struct open_loops {
    int count;
    struct {
        int axis;
        lir_value is_inside; /* if the loop has an IF of its own */
    } at[MAX_AXES];
    lir_value are_inside; /* all indices, if it has none */
} open_loops;

/* Opens the loops of the box's axes of one kind. If `in_step`, all threads take every step, and nothing may be
 * evaluated unless `are_inside` holds. */
open_loops open_box(nest *n, axis_kind kind, bool in_step);
void close_box(nest *n, const open_loops *loops);

/* ---- Axes that count as one ---- */

struct axis_list list_of_kind(const stage *s, axis_kind kind);
lir_value flat_count(const nest *n, const struct axis_list *axes);
/* 0 unbinds them. */
void bind_flat(nest *n, const struct axis_list *axes, lir_value index);

/* ---- The stages ---- */

void spread_map(nest *n);
void spread_clearing(nest *n);
void spread_scatter(nest *n);
/* On all the blocks of its kernel. */
void spread_fill(nest *n);
void spread_reduction(nest *n);
void spread_running_sum(nest *n);
void spread_sort(nest *n);
void spread_product(nest *n);
void spread_packing(const task_function *t);
