/* One stage's loops over one tile, while they are being emitted. */
#pragma once
#include "passes/lower/lower.h"
#include "passes/math/math.h"

/* The part of an axis that a tile covers. Its count is `most` or, in the last tile, `least`. */
typedef struct range {
    lir_value start, count;
    int64_t most, least;
    bool is_narrowed; /* then it may be less, but is not 0 */
    int64_t unit;     /* if not 0, a power of two that divides the start and the count */
} range;

static inline int64_t lowest_bit(int64_t x) { return x & -x; }

/* Where a stage's limits end its axes, and where it starts late. Each is 0 until it is known. */
typedef struct axis_ends {
    lir_value at[MAX_AXES], late_start;
} axis_ends;

typedef struct fetcher {
    lir_value queue; /* 0 if there is nothing to fetch */
    lir_value position;
    int64_t rate, group;
    lir_value slower_rate; /* if not 0, it takes the place of the rate, which is then only its bound */
    lir_value end;         /* of the position, if there may be more beats than were expected */
} fetcher;

/* outline.c passes its values on to another function, so a new one needs a line there. */
typedef struct nest {
    lir_function *f;
    const stage *stage;
    range ranges[MAX_AXES];
    axis_ends ends;
    lir_value *pointers;       /* for each access, to its buffer */
    lir_value panel;           /* scratch for packing */
    lir_value index[MAX_AXES]; /* within the tile; 0 for an axis whose loop is not open */
    int vector_axis, lanes;
    const bool *is_aligned; /* on a GPU, for each access: whether it may move its vectors whole */
    lir_value active;       /* how many lanes count, if not all */
    lir_value queues;       /* in scratch */
    lir_value is_far;       /* whether this run fetches its streams; 0 if it always does */
    lir_value listed_lines; /* of its kernel's streams, if limits may shrink those; else 0 */
    fetcher streams;
    lir_value next_starts[MAX_AXES]; /* of the ranges in the tile that follows */
    unsigned *masks;
    lir_value *values; /* of the expressions, where they are known */
    /* Within one unrolled step: what is added to each index, and the addresses and loads that its points share. */
    int64_t shift[MAX_AXES];
    lir_value *row_offsets; /* in one of a product's listed rows, what is added to each access's index, or 0 */
    struct step_memory {
        lir_value *addresses;
        LIST(struct known_load {
            int access;
            int64_t offset;
            lir_value row_offset;
            int64_t first_lane; /* a later vector of a row may have fewer active lanes */
            lir_value value;
        }) loads;
    } *step;
    lir_value sum;            /* while an epilogue is evaluated */
    lir_value transposed_row; /* while a map reads from transposed blocks: the index in them */
} nest;

/* Sets an axis's index (0: none), and forgets the values that depend on it. */
void bind_axis(nest *n, int axis, lir_value index);
/* Runs `body` for each of the points that one step unrolls along these axes, with the point's number. */
void for_each_unrolled(nest *n, unsigned axes, void (*body)(nest *, int, void *), void *context);
void forget_values(nest *n);
void forget_along(nest *n, int axis);
/* A copy for the code in a branch, whose values are not known after it. */
nest branch_of(const nest *n);
lir_value evaluate(nest *n, int expr);
/* Evaluates now, outside the loops to come, all that the bound axes decide. */
void hoist(nest *n);
/* Where an access is at the bound indices, with the other axes at the tile's start. Not for computed indices. */
lir_value address_of(nest *n, int access);
/* The same, in elements of its buffer and without the shifts of an unrolled step. */
lir_value first_lane_index(nest *n, const stage_access *x);
/* In elements. It is a constant unless the access is dense. */
lir_value stride_along(nest *n, const stage_access *x, int axis);
/* A dynamic axis's index, within its extent. */
lir_value computed_index(nest *n, int axis);
/* What the stage stores for a finished sum at the bound indices. */
lir_value with_epilogue(nest *n, lir_value sum);
/* Stores at the bound indices, combining with what is there if the stage accumulates. */
void store_result(nest *n, lir_value value);

/* ---- Limits ---- */

/* The i64 at that address, as an index from 0 to the bound. */
lir_value length_within(lir_function *f, lir_value pointer, int64_t bound);

/* The indices that a step along the axis takes: a register tile has code for a few counts only. */
int granule_of(const stage *s, int a);
static inline lir_value rounded_quotient(lir_function *f, lir_value count, int64_t by) {
    return lir_quotient(f, lir_with_bits(f, LIR_ADD, count, by - 1), by);
}
/* How many of the steps that cover a count can be short ones. */
lir_value short_steps_among(lir_function *f, lir_value steps, lir_value count, int step, int short_step);
/* Sets the nest's ends. */
void find_ends(nest *n);
/* The extent of a stage's axis, or its end if it has a limit. */
lir_value needed_extent(nest *n, int a);
/* Takes so many off the start of an axis's range. */
void skip_indices(nest *n, int a, lir_value count);
/* Cuts the ranges off at their limits. Returns whether anything is left, or 0 if that is certain. */
lir_value apply_limits(nest *n);
/* After that: lets the vectors of a map or a reduction run on through the rows of dense tensors. */
void join_dense_rows(nest *n);

/* ---- Prefetching ---- */

/* A line_box in values, with its runs in groups of lines. */
typedef struct box_values {
    lir_value groups, counts[2], strides[2];
} box_values;
box_values whole_box(lir_function *f, const line_box *box, int64_t group);
/* As far as the nest's ranges reach. */
box_values box_in_run(nest *n, const stream *own, int64_t group);
/* Lists the groups of lines of a box that starts at `first`, from that place of a queue on. */
void list_lines(lir_function *f, lir_value queue, int64_t group, lir_value first, box_values box);
/* Spreads a part of a queue over so many calls of fetch_some. */
fetcher start_fetching(lir_function *f, lir_value queue, queue_part part, double beats);
void stop_at_end(lir_function *f, fetcher *which, queue_part part); /* for when there may be more beats */
enum { WHOLE_SHARE = 256 };
void slow_down(lir_function *f, fetcher *which, lir_value share); /* of its rate */
void fetch_some(lir_function *f, const fetcher *from);
void start_own_streams(nest *n, double beats); /* the stage's part of its kernel's */
void fetch_streams(const nest *n);
/* If their steps are too short to ask whether this run fetches, there is a copy of the loops for either case. */
void lower_near_and_far(nest *n, void (*lower)(nest *));
/* For a map or a reduction: before its loops, with the lanes of a step; and in each step. */
void start_streams(nest *n, int lanes);
void fetch_ahead(nest *n);

/* ---- Loops ---- */

/* A loop from 0 to `end`, which is above 0 if the range's count is at least `needed`. */
lir_value for_range(lir_function *f, lir_loop_kind kind, const range *r, lir_value end, int64_t needed, int64_t step);
lir_value open_axis(nest *n, int axis);
void close_axis(nest *n, int axis);
/* Opens the loops of a set of axes, widest strides outermost, and returns their order. */
typedef struct axis_order {
    int count, axes[MAX_AXES];
} axis_order;
axis_order order_axes(const stage *s, unsigned axes); /* opens none */
axis_order open_axes(nest *n, unsigned axes);
void close_axes(nest *n, axis_order order);

/* Whether a step of a map or a reduction takes long enough to hide a mask or a test. */
bool has_long_body(const nest *n);
/* Runs `body` for vectors of `lanes` along an axis (or once, for -1), a last partial one included. */
void for_each_vector(nest *n, int axis, int lanes, void (*body)(nest *, void *), void *context);

/* Enough lanes for the axis, up to `vectors` machine vectors, whose dependent operations then overlap. */
int lanes_along(const nest *n, int axis, int vectors);
static inline unsigned except(unsigned axes, int axis) { return axis < 0 ? axes : axes & ~(1U << axis); }

/* What a long sum is kept in: f64 for f32, if the target has it. */
kn_dtype total_type(const nest *n);

/* Runs `lower` on a nest with no open axis: in a function that equal stages share, if the call costs little. */
void lower_here_or_apart(nest *n, void (*lower)(nest *));

void lower_map(nest *n); /* and scatter */
/* False, with nothing emitted, unless a shared function can fill or copy for the map. */
bool lower_as_move(nest *n);
void lower_reduction(nest *n);
void lower_running_sum(nest *n);
void lower_mix(nest *n);
void lower_sort(nest *n);
void lower_product(nest *n);
/* False, with nothing emitted, if the operands are no legal BLAS matrices. */
bool lower_blas_product(nest *n);
/* Sets the stage's part of its result to what its reduction starts from. */
void lower_clearing(nest *n);
/* Copies `count` elements from each of n->lanes rows of an access, which start at the bound indices and lie along the
 * vector axis, to `count` rows of n->lanes. If `ragged`, only n->active rows are read, and `count` need not be a
 * multiple of the lanes, but is rounded up in what is written. That has the type `as`: their own, or f32 for halves. */
void transpose_rows(nest *n, int access, kn_dtype as, lir_value to, int64_t to_stride, lir_value count, bool ragged);
/* Where in n->panel a map keeps its transposed block of an access. */
lir_value transposed_block(const nest *n, int access);
/* Copies a block of a product's vector factor into the panel, as [depth][column]. `strides` are the panel's. */
void pack_panel(nest *n, const int64_t *strides, lir_value depth_start, lir_value depth_count, lir_value column,
                int64_t width);
