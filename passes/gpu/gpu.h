/* Planning for a GPU. Stages, their order, merges and memory are those of passes/kernel/, which asks here wherever a
 * CPU would choose vectors and registers. A tile is a block of threads, and scratch is its shared memory. */
#pragma once
#include "passes/kernel/planner.h"
#include "runtime/cuda/image.h"

enum { MOST_JOINED_GUARDS = 16 }; /* that a kernel of one block tests at its end */

/* The most threads in a block. */
static inline int block_threads(const target *t) { return t->chaos ? GPU_WARP << t->chaos % 4 : GPU_BLOCK_THREADS; }
static inline int64_t power_above(int64_t count) {
    return count <= 1 ? 1 : INT64_C(1) << (64 - __builtin_clzll((uint64_t)count - 1));
}

/* What one tile of a stage takes: of all threads together, and of the slowest thread's time. */
typedef struct tile_work {
    double instructions, cycles;
} tile_work;

/* ---- Maps, reductions, running sums, scatters and sorts ---- */

tile_work spread_threads(const target *t, const stage *s, const int64_t *extents, thread_box *box);
int box_threads(const thread_box *box);
/* The read or the store whose order in memory neighbouring threads should follow. */
const stage_access *leading_access(const stage *s, const int64_t *extents);
/* Gives a scatter an axis along which nothing varies. Each of its indices then serves a share of the destinations. */
void add_owners(const target *t, stage *s);

/* ---- Products ---- */

/* Each list has its slowest axis first. */
typedef struct matrix_axes {
    struct axis_list {
        int count, at[MAX_AXES];
    } batch, depth, sides[2];  /* a side has the result's axes that only that factor varies with */
    int column_side;           /* which has the axis that the result is most nearly contiguous along */
    bool loads_along_depth[2]; /* else neighbouring threads load along the factor's side */
} matrix_axes;

matrix_axes axes_as_matrices(arena *temporary, const stage *s);
double points_along(const struct axis_list *list, const int64_t *extents);
/* If not, it is better as a plain reduction. */
bool suits_block_tiles(const planner *p, const stage *s);
tile_work choose_block_tile(const target *t, const stage *s, const matrix_axes *m, const int64_t *extents,
                            block_tile *tile);
/* In elements, from one term's factors in shared memory to the next term's. */
static inline int staged_pitch(const block_tile *tile, int side) { return tile->sides[side] + 4; }
/* Gives a stage that is not yet in the plan copies of the small operands that it would read at a stride. */
void lay_out_for_threads(planner *p, stage *s);

/* False unless it is one call of cuBLAS, on the matrices `x`. */
bool describe_for_cublas(arena *temporary, const stage *s, kn_cuda_product *call, const stage_access **x);
/* Whether a product that is not yet in the plan will go to cuBLAS. It may copy factors into matrices for that. */
bool make_matrices(planner *p, stage *s, const matrix_axes *m);
/* Gives the kernel to cuBLAS, if it is a lone product that is worth a call. */
void offer_to_cublas(planner *p, kernel *k);

/* If `s` is the first product of attention: the stages that touch its scores, in order. */
stage_list stages_with_scores(planner *p, stage *s);

/* ---- Kernels ---- */

/* As choose_tiles and settle_loops. */
void choose_blocks(planner *p, kernel *k, kernel_list members);
double settle_threads(planner *p, const kernel *k, stage *s);
/* Sets the threads of a finished kernel, whose epilogues may have changed where its stages store. */
void count_threads(planner *p, kernel *k);
/* The last step of finishing a block's kernels. */
void share_launches(planner *p, block *b);
/* For one launch, which takes them as parameters. */
bool has_too_many_buffers(kernel_list kernels);
/* The shared memory through which a stage's threads pass values to each other. */
int64_t exchange_bytes(const kernel *k, const stage *s);
