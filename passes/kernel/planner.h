/* From a simplified graph to a plan. plan.c lists the steps; this header is what they share. */
#pragma once
#include "ir/graph/build.h"
#include "ir/graph/walk.h"
#include "ir/kernel/plan.h"

typedef enum matmul_choice { MATMUL_AUTO, MATMUL_BLAS, MATMUL_GENERATED } matmul_choice;

typedef struct placed_variable {
    location at;
    bool frozen; /* a parameter that no entry writes */
} placed_variable;

/* Both arenas have a trap set. */
typedef struct planner {
    arena *arena, *temporary;
    const target *target;
    bool eager;
    matmul_choice matmul;
    const name_table *variables; /* of placed_variable */
    const location *only_output; /* for an initialiser: the variable that its output is */
    int64_t prepared_bytes;      /* grows with each plan of a program */
    /* Private to the steps: */
    plan *plan;
    int stage_count, clock;
} planner;

plan *make_plan(planner *p, const ir_graph *g);

buffer *new_buffer(planner *p, storage storage, kn_dtype dtype, int64_t size);
/* Copies the stage into the plan, and enters it in its block and its buffers' lists. */
stage *add_stage(planner *p, block *b, const stage *description);
/* A stage that copies a whole buffer or, given `copies` of one laid end to end, combines them. */
stage *add_copy(planner *p, block *b, const ir_node *node, buffer *to, buffer *from, int64_t copies, ir_op combine);
/* A number that the target's chaos and `salt` decide. */
uint64_t chaos(const target *t, uint64_t salt);

/* ---- The steps, in order ---- */

void build_stages(planner *p, const ir_graph *g);
/* Gives each stage a kernel of its own, in a valid order, and lets updates write in place where that is safe. */
void order_stages(planner *p, block *b);
void fuse_kernels(planner *p, block *b);
void finish_kernels(planner *p, block *b);
void assign_streams(const target *t, kernel *k); /* the last part of finishing a kernel */
void plan_memory(planner *p);

/* ---- The order of a block's kernels, in which merging leaves holes ---- */

kernel *new_kernel(planner *p, stage *s);
/* Marks `first`, and the kernels before `second` that have to follow it. Returns whether `second` has to as well. */
bool mark_followers(planner *p, kernel *first, kernel *second);
/* Straight after that: moves the marked kernels to just after `second`. */
void move_after(planner *p, block *b, kernel *first, kernel *second);

/* ---- Grids ---- */

/* Whether an access's index has axis `a` as one digit of its own, which no other axis carries into. */
bool is_clean_digit(const stage *s, const affine *index, int a);
/* Copies of both kernels' stages as one kernel, on the grid axes along which each reads only what the same tile
 * wrote. In the temporary arena. */
kernel *merged_kernel(planner *p, const kernel *first, const kernel *second);
void drop_grid_axis(kernel *k, int grid);
/* Makes one axis of any two that every access steps through as one. */
void coalesce_axes(kernel *k);

/* ---- Costs and tiles ---- */

/* Sets tiles, chunks, tasks, an upper bound on scratch, and cycles. `k` is, or stands for, the `members`. */
void choose_tiles(planner *p, kernel *k, kernel_list members);
double stage_cycles(const planner *p, const stage *s, const int64_t *extents, const unsigned *masks);
/* The axis of a map or reduction that vectors run along, or -1 for scalar code. */
int vector_axis(const planner *p, const stage *s, const int64_t *extents, double *cycles);
/* Returns the cycles of one tile. */
double choose_register_tile(const planner *p, const stage *s, const int64_t *extents, const unsigned *masks,
                            register_tile *chosen);
/* Whether a buffer lives and dies within some kernels. */
bool is_private_to(const buffer *b, kernel_list members);
/* One for each stage of `k`, in the temporary arena. They hold if tiles start at multiples of the step. */
narrowing *find_narrowings(planner *p, const kernel *k, kernel_list members);

/* ---- Prepared copies of weights ---- */

/* Whether all that an expression reads is the same in every run. */
bool expr_is_frozen(const planner *p, const stage *s, int root);
/* Whether `prepare` could give this read a copy of its own, in any order: it is frozen, and small. */
bool can_be_laid_out(const planner *p, const stage *s, const stage_access *x);
/* Makes that copy, contiguous along the stage's vector axis. */
void use_prepared_copy(planner *p, stage *s, stage_access *x);
/* Whether `prepare` could pack this product's vector factor. */
bool can_be_packed_ahead(const planner *p, const stage *s);
/* Packs it as [batch][panel][depth][column]. `axes` are those that the factor varies with. */
void use_prepared_panels(planner *p, stage *s, unsigned axes);
