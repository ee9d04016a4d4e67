/* From a simplified graph to a plan. plan.c lists the steps; this header is what they share. */
#pragma once
#include "ir/graph/build.h"
#include "ir/graph/walk.h"
#include "ir/kernel/plan.h"

typedef enum matmul_choice { MATMUL_AUTO, MATMUL_BLAS, MATMUL_GENERATED } matmul_choice;

/* What the factors of an f32 product may be rounded to. */
typedef enum factor_rounding { ROUND_NOTHING, ROUND_TO_BF16, ROUND_TO_TF32 } factor_rounding;

typedef struct placed_variable {
    location at;
    bool frozen;      /* a parameter that no entry writes */
    const void *data; /* its value, if that is settled while compiling */
} placed_variable;

/* Both arenas have a trap set. */
/* Whether a window joins the stage that writes its padded operand. That decides which values are ever whole in memory.
 */
typedef enum window_merges { WINDOWS_BY_ESTIMATE, WINDOWS_JOIN, WINDOWS_STAY_APART } window_merges;

/* With lengths, plans are for the bounds and for these runs. The second is the geometric mean of both ends. */
typedef enum short_run { ALL_SHORT, MIDDLING, MANY_SHORT_SAMPLES, SHORT_RUNS } short_run;

typedef struct planner {
    arena *arena, *temporary;
    const target *target;
    bool eager;
    factor_rounding rounding;
    matmul_choice matmul;
    const name_table *variables; /* of placed_variable */
    bool runs_once;              /* as an initialiser does, so nothing is prepared for it */
    bool rearranges;             /* the runtime is at hand, so recipes that only move elements need no kernels */
    bool only_estimates;         /* the plan will not be lowered */
    window_merges windows;
    /* Private to the steps: */
    plan *plan;
    int stage_count, clock;
    int64_t short_divisor;            /* for the current graph's limits */
    const ir_node *samples;           /* the length that counts an input's samples, if they have lengths of their own */
    double short_weights[SHORT_RUNS]; /* of their cycles against those at the bounds, in the current block; or 0 */
} planner;

plan *make_plan(planner *p, const ir_graph *g);

buffer *new_buffer(planner *p, storage storage, kn_dtype dtype, int64_t size);
/* Copies the stage into the plan, and enters it in its block and its buffers' lists. */
stage *add_stage(planner *p, block *b, const stage *description);
/* The part of that which a stage needs again if its expressions or limits change. */
void keep_exprs(planner *p, stage *s);
/* And the part of that which gives it an access to a limit's length. */
void read_length(planner *p, stage *s, buffer *length);
/* Sets `cycles` and `element_bytes`, as add_stage does. */
void measure_exprs(stage *s);
/* A stage that copies a whole buffer or, given `copies` of one laid end to end, combines them. */
stage *add_copy(planner *p, block *b, const ir_node *node, buffer *to, buffer *from, int64_t copies, ir_op combine);
/* A number that the target's chaos and `salt` decide. */
uint64_t chaos(const target *t, uint64_t salt);

/* ---- The steps, in order ---- */

void build_stages(planner *p, const ir_graph *g);
void find_recipes(planner *p);
void precompute_recipes(planner *p);
/* Gives each stage a kernel of its own, in a valid order, and lets updates write in place where that is safe. */
void order_stages(planner *p, block *b);
void fuse_kernels(planner *p, block *b);
void finish_kernels(planner *p, block *b);
void drop_packing(planner *p, block *b);
void plan_memory(planner *p, bool has_lengths);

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
kernel *copy_kernel(arena *a, const kernel *original);
/* Tiles along this axis have to be multiples of it. */
int64_t grid_granule(const kernel *k, int grid);
void drop_grid_axis(kernel *k, int grid);
/* Makes one axis of any two that every access steps through as one. */
void coalesce_axes(kernel *k);

/* ---- Costs and tiles ---- */

/* Sets tiles, chunks, tasks, an upper bound on scratch, and cycles. `k` is, or stands for, the `members`. */
void choose_tiles(planner *p, kernel *k, kernel_list members);
/* Sets the planner's short_weights. */
void weigh_short_runs(planner *p, const block *b);
/* By how much a loop costs more than it seems to, if its steps take that many indices and it may be short. */
double short_penalty(const axis *a, int step);
/* How many elements of its buffer an access touches. */
double footprint(const stage *s, const stage_access *x, const int64_t *extents);
/* Each returns the cycles of one tile with those extents. `masks` are a product's, from expr_dependence. */
double stage_cycles(const planner *p, const stage *s, const int64_t *extents, const unsigned *masks);
/* With `copies`, as if every read that can_be_laid_out were contiguous. */
double choose_vectors(const planner *p, const stage *s, const int64_t *extents, bool copies, vector_plan *chosen);
double product_cycles(const planner *p, const stage *s, const int64_t *extents, const unsigned *masks);
double choose_register_tile(const planner *p, const stage *s, const int64_t *extents, const unsigned *masks,
                            register_tile *chosen);
/* Whether a buffer lives and dies within some kernels. */
bool is_private_to(const buffer *b, kernel_list members);
/* One for each stage of `k`, in the temporary arena. They hold if tiles start at multiples of the step. */
narrowing *find_narrowings(planner *p, const kernel *k, kernel_list members);

/* ---- The last parts of finishing a kernel ---- */

void split_off_tails(planner *p, block *b, kernel *k);
void drop_unreached_masks(planner *p, stage *s);
void localize_buffers(const target *t, kernel *k);
/* Sets a stage's vectors or its register tile, and returns the cycles of one tile. */
double settle_loops(planner *p, const kernel *k, stage *s);
void fold_epilogues(planner *p, kernel *k);
void assign_streams(planner *p, kernel *k);

/* ---- Borders ---- */

/* Whether tiles may be cut along this digit of the address, and each still has all the border that belongs to it. */
bool avoids_border(const buffer *b, int64_t stride, int64_t extent);
/* Gives a kernel whose grid is final the stages that fill the borders of what it is the last to write. */
void add_border_fills(planner *p, block *b, kernel *k);

/* ---- Copies of operands, in the order in which a stage reads them. The stage is not yet in the plan. ---- */

/* The block for a copy of what `s` reads: `prepare`, if that is the same in every run. */
block *block_for_copy(const planner *p, const stage *s, bool frozen);
/* Whether this read could have a copy in any order: it is small, and frozen or much used. */
bool can_be_laid_out(const planner *p, const stage *s, const stage_access *x);
/* Makes the read one of a copy, which has that axis innermost. */
void read_from_copy(planner *p, stage *s, stage_access *x, int innermost);
/* Makes those copies that let a map or a reduction load whole vectors. */
void lay_out_operands(planner *p, stage *s);
/* Drops the expressions that the stage's value no longer needs, and their accesses. */
void prune_stage(planner *p, stage *s);
