/* A plan: what will run, as plain data, before any loop exists.
 *
 * A stage is one loop nest that computes a scalar expression and stores it. Views have vanished into its accesses,
 * each an affine function from the stage's axes to an element of a buffer. A kernel is a sequence of stages that share
 * some axes, its grid: tasks take tiles of the grid and run every stage on each tile. A block is a sequence of kernels.
 */
#pragma once
#include "ir/graph/graph.h"
#include "ir/target.h"
#include "runtime/prepared/rearrange.h"
#include "runtime/text.h"

/* Of a product's listed rows. A step takes no more, as each needs an integer register, and a table has room for so many
 * more. */
enum { LISTED_AT_ONCE = 8 };
enum { MAX_AXES = 20, MOST_TRANSPOSED_LANES = 16, TRANSPOSED_BLOCK_BYTES = MOST_TRANSPOSED_LANES * TRANSPOSED_RUN * 8 };

typedef struct stage stage;
typedef struct kernel kernel;
typedef LIST(stage *) stage_list;
typedef LIST(kernel *) kernel_list;

typedef enum storage {
    STORAGE_INPUT, /* these five are the tables of pointers that an entry is given */
    STORAGE_OUTPUT,
    STORAGE_WEIGHT,
    STORAGE_STATE,
    STORAGE_PREPARED,
    STORAGE_CONSTANT,
    STORAGE_WORKSPACE,
    STORAGE_SLICE,  /* the current element of a scanned sequence */
    STORAGE_SCRATCH /* one tile's worth, private to a worker */
} storage;

typedef struct location {
    storage storage;
    int index;      /* into the table; for a slice, its number */
    int64_t offset; /* bytes */
} location;

/* Padding. Its stages write only the inside of such a buffer, and their kernel fills the rest. */
typedef struct border {
    scalar value;
    int rank, parts; /* the second counts the stages that write the inside */
    struct border_axis {
        int64_t stride, extent, before, after; /* the extent includes both margins */
    } axes[IR_MAX_RANK];                       /* outermost first */
} border;

typedef struct buffer {
    int id;
    location at;
    kn_dtype dtype;
    int64_t size; /* elements */
    const char *name;
    const void *data;      /* of a constant */
    bool frozen;           /* the same in every run */
    bool is_update;        /* the new value of a variable or a carry */
    bool is_shared;        /* scratch in a GPU's shared memory */
    bool grows;            /* a reader takes only the parts that were written before it */
    struct buffer *alias;  /* the variable or carry whose memory this new value takes over */
    struct buffer *parent; /* of a slice */
    const border *border;
    stage_list writers, readers;
    int first_use, last_use; /* for memory planning */
} buffer;

typedef LIST(buffer *) buffer_list;

typedef struct affine {
    int64_t offset, stride[MAX_AXES];
} affine;

typedef struct stage_access {
    buffer *buffer; /* NULL if the index itself is the value */
    bool writes;
    affine index;
    bool rare;      /* only a repair or a limit reads it */
    bool in_panels; /* its index holds at each panel's first column, and the others follow in memory */
    bool in_tile;   /* its buffer is private to the kernel, and so shrinks to a tile */
    /* If not 0, it touches a dense tensor, whose dimensions end where these axes' limits do. Strides count their whole
     * extents, and so shrink at run time. */
    unsigned dense_axes;
    bool checks_end;       /* its loops may lead past the end of that tensor, where it reads nothing */
    unsigned guarded_axes; /* of a store's dense axes: those that may go further, where it writes nothing */
} stage_access;

typedef enum axis_kind {
    AXIS_OUTPUT,
    AXIS_REDUCED,
    AXIS_SERIAL,   /* visited whole and in order: by a mix, a running sum, a sort or a scatter */
    AXIS_UNROLLED, /* a product sums over it within one step */
    AXIS_GROUP,    /* and over this within one instruction; it is contiguous in both factors */
    /* The stage does not visit the rest. */
    AXIS_DYNAMIC, /* its index is an expression's value, clamped */
    AXIS_REPAIR,  /* a repair sums over it */
    AXIS_LENGTH   /* its index is 0: it only stands for a dimension of a dense tensor */
} axis_kind;

/* Only the first ceil(length / per) * times indices of an axis are needed. An output axis may go further. Any other
 * has to stop just there, except that a reduced one takes a length of 0 for 1. */
typedef struct limit {
    buffer *length; /* an i64 scalar, or NULL for no limit */
    int64_t per, times;
    int64_t short_divisor;  /* plans are for the bound, and for a run that is so much shorter */
    bool counts_samples;    /* then plans are also for runs in which only the other lengths are short */
    bool is_positive;       /* the length is certain to be */
    int64_t margin;         /* is added to the length first */
    bool serves_short_runs; /* in all others, the length is 0 */
} limit;

/* A map that only mends the end of an axis starts where another limit would end it. */
typedef struct late_start {
    limit at; /* without a length if it starts at 0 */
    int axis;
    bool outruns_grid; /* the grid ends with the other stages, and its last tiles take all that is left of this one */
} late_start;

typedef struct axis {
    int64_t extent;
    axis_kind kind;
    int grid; /* the kernel's grid axis that this is, or -1 */
    int expr; /* of a dynamic axis */
    limit limit;
} axis;

static inline axis new_axis(int64_t extent, axis_kind kind) { return (axis){extent, kind, .grid = -1}; }
static inline bool is_limited(const axis *a) { return a->limit.length != NULL; }
static inline bool same_limits(limit a, limit b) {
    return a.length == b.length && a.per == b.per && a.times == b.times;
}
static inline int64_t short_extent(const axis *a) {
    return is_limited(a) ? ceil_div(a->extent, a->limit.short_divisor) : a->extent;
}

typedef enum expr_kind { EXPR_CONSTANT, EXPR_LOAD, EXPR_INDEX, EXPR_OP, EXPR_SUM /* in an epilogue */ } expr_kind;

typedef struct expr {
    expr_kind kind;
    ir_op op;
    kn_dtype dtype;
    int operands[3]; /* earlier expressions; for a load or an index, the first is its access */
    scalar value;
} expr;

typedef enum stage_kind {
    STAGE_MAP,
    STAGE_REDUCE,
    STAGE_CONTRACT, /* sums `value`, a product of a scalar factor and a vector factor, in register tiles */
    STAGE_MIX,      /* its serial axes are the two that it reads, and then the two that it writes */
    STAGE_RUNNING,  /* a running sum */
    STAGE_SORT,
    STAGE_SCATTER,
    /* The rest have no loops of their own: their accesses only name buffers. */
    STAGE_GUARD, /* ends the run with an error unless its one access is true */
    STAGE_CONTROL
} stage_kind;

/* How any other stage uses vectors. */
typedef struct vector_plan {
    int axis;                 /* -1 for scalar code */
    int transposed_axis;      /* of a map: what it reads contiguously along this one goes through registers; or -1 */
    uint8_t unroll[MAX_AXES]; /* the indices along each axis that one step takes, if above 1 */
} vector_plan;

/* How a contraction keeps `rows` by `vectors` sums in registers. */
typedef struct register_tile {
    int column_axis, row_axis, inner_row_axis; /* the last is unrolled whole; both row axes may be -1 */
    unsigned listed_axes; /* or else a table lists the rows along all these, so that short lines share their steps */
    int lanes, vectors, rows;
    int short_step; /* if not 0, the rows have a limit, which some steps of only so many indices help to meet */
    bool streams;   /* it only waits for its panels, so it follows one at a time and prefetches that */
    bool packs;     /* the vector factor is copied to a panel first */
    int depth_count, depth_axes[MAX_AXES]; /* the reduced axes, outermost first */
    int blocked;                           /* those before this one are outside the register loop ... */
    int64_t block;                         /* ... and this one goes in blocks of so many */
} register_tile;

/* On a GPU, how a block's threads lie along a stage's axes. A thread's number has a digit for each, the lowest first.
 */
typedef struct thread_box {
    int count;
    int lanes; /* adjacent indices of the first axis that a thread takes at once; 0 on a CPU */
    struct thread_digit {
        uint16_t axis, threads;
    } digits[MAX_AXES];
} thread_box;

/* On a GPU, the part of a product that a block has in registers, and the part of that which one thread has: along the
 * axes of either factor. The factors pass through shared memory, `depth` terms at a time. */
typedef struct block_tile {
    int sides[2], own[2], depth;
} block_tile;

/* Expressions, or else all 0. Each step of such a product makes an integer sum, which begins at `start` and joins the
 * total once it has been multiplied by both scales. */
typedef struct block_scaling {
    int start, scales[2];
} block_scaling;

/* A stage may stop along `axis` where a comparison of that axis with a limit, in `stage`, turns false for good. */
typedef struct narrowing {
    const stage *stage;         /* NULL if it may not */
    int comparison, limit_axis; /* an expression of that stage; the axis that the limit rises with, or -1 */
    int axis;
} narrowing;

/* A narrowed loop ends at a multiple of this, or at its extent. Its steps divide this. */
static inline int narrowing_step(const target *t) { return (int)max64(8, 2 * target_lanes(t, 4)); }

/* Runs of cache lines, repeated at two further strides, in bytes. */
typedef struct line_box {
    int64_t lines, counts[2], strides[2];
    unsigned axes[3]; /* the stage's that lead along the run, and along either stride */
} line_box;

/* A queue has an entry for each group of lines, which is a power of two of them. */
static inline int64_t lines_in(const line_box *b, int64_t group) {
    return round_up(b->lines, group) * b->counts[0] * b->counts[1];
}
/* The largest group, up to `most`, that wastes little on this box. */
static inline int64_t group_for(const line_box *b, int64_t most) {
    while (4 * round_up(b->lines, most) > 5 * b->lines) most /= 2;
    return most;
}

/* What an access touches in this tile or in the next, to be prefetched. */
typedef struct stream {
    const stage *stage;
    int access;
    bool in_next_tile;
    line_box box; /* of a whole tile; it shrinks with the limits */
} stream;

/* The addresses of the lines to prefetch are listed in scratch: one queue for streams, and one for a product's factors.
 * Listing and fetching both go a little past the end. */
enum {
    QUEUE_BITS = 12,
    QUEUE_LINES = 1 << QUEUE_BITS,
    QUEUE_SLACK = 8,
    LARGEST_GROUP = 16,
    QUEUE_BYTES = 8 * (QUEUE_LINES + QUEUE_SLACK)
};

typedef struct queue_part {
    int64_t first, count, group; /* all in lines */
} queue_part;

struct update {
    buffer *variable, *value;
};

typedef struct block {
    stage_list stages;
    kernel_list kernels;
    LIST(struct update) updates; /* take effect when the block ends */
    int64_t weight_bytes;        /* that its stages read */
} block;

typedef struct control {
    buffer_list operands, results; /* as the op lists them */
    buffer_list slices;            /* what a scan moves along */
    buffer_list lengths;           /* of a packing: without their checks, as limits have them */
    block *bodies[2];
} control;

struct stage {
    stage_kind kind;
    int id;
    const ir_node *node;        /* what it computes, or a part of */
    const struct stage *folded; /* the map that has become its epilogue */
    int axis_count;
    axis axes[MAX_AXES];
    LIST(stage_access) accesses; /* the first is the store, if the stage has loops */
    LIST(expr) exprs;
    int value;
    int epilogue;     /* if not 0, what a product or reduction stores: a function of its finished sum */
    ir_op combine;    /* of a reduction; IR_ADD for a scatter that adds */
    bool accumulates; /* combines with what the destination holds */
    bool prefers_blas;
    bool runs_first;           /* it is a scalar of lengths, or leads to a check that has to come early */
    int cycles, element_bytes; /* of its expressions for one vector; of the widest data among them */
    int panel_width;           /* if not 0, a product reads its vector factor from panels of so many columns ... */
    int decoding_cycles;       /* ... and computes it from those */
    block_scaling scaling;
    vector_plan vectors;
    register_tile registers;
    thread_box threads;
    block_tile tile;
    narrowing narrowing;
    late_start start; /* only in finished kernels */
    double tile_cycles;
    queue_part fetches;     /* of its kernel's streams */
    int fetched_factors[2]; /* the accesses whose next block a product prefetches, or 0 */
    int reads_ahead;        /* an access that is prefetched a fixed distance on, or 0 */
    int64_t partial_stride; /* between the tasks' copies of its result, if they each have one */
    /* A product's other forms, for runs with few rows along their row axis, and one along any other. They share its
     * buffers and its place in the kernel, and each names the next. */
    struct stage *other_form;
    int most_rows; /* of such a form; else 0 */
    control *control;
    buffer_list waits; /* not read, but to be complete first */
    block *block;
    kernel *kernel;
    stage_list before, after;
};

struct kernel {
    stage_list stages;
    stage_list fills; /* of borders that the kernel does not read: the tasks share out each one's first axis */
    int grid_rank;
    int64_t extent[MAX_AXES], tile[MAX_AXES];
    /* Tiles along grid axes that some stage reduces are visited in turn, in this many chunks with a result each. */
    int64_t chunks;
    int leading;          /* the grid axis that changes most slowly from task to task, or -1 for any */
    int short_leading;    /* it takes that place in a run that reaches ... */
    int64_t short_points; /* ... fewer of the grid's points than this */
    LIST(stream) streams;
    int64_t stream_group, stream_lines;
    int64_t far_points; /* a run whose limits leave fewer points of the first stream fetches none */
    int64_t tasks, scratch_bytes, panel_offset, queue_offset;
    int threads;          /* on a GPU, where a task is a block: so many are in each, */
    int64_t shared_bytes; /* and so much of their scratch is shared memory, which has the panel at its end */
    bool shares_launch;   /* with the kernel before it */
    int64_t first_block;  /* of that launch */
    double cycles;
    const char *refusal; /* why the last merge with a producer was refused */
    int position, changed_at, visited_at;
};

/* A part of `prepare` that needs no other. Its results lie in one prepared buffer. */
typedef struct recipe {
    block block; /* without kernels if the runtime rearranges the source */
    buffer_list sources /* weights */, results;
    int64_t bytes;
    const rearrangement *order; /* if it only moves the elements of one weight */
} recipe;

typedef struct plan {
    block main, prepare; /* the second lists the stages and kernels of all recipes */
    LIST(recipe *) recipes;
    buffer_list buffers;
    buffer_list plain_weights; /* those that runs read themselves */
    int slice_count;
    int64_t workspace_bytes; /* without scratch */
} plan;

static inline buffer *memory_of(buffer *b) {
    while (b && b->alias) b = b->alias;
    return b;
}
static inline void add_buffer_once(arena *a, buffer_list *list, buffer *b) {
    EACH (known, *list)
        if (known == b) return;
    LIST_PUSH(a, *list, b);
}
static inline int64_t buffer_bytes(const buffer *b) { return b->size * (int64_t)kn_dtype_size(b->dtype); }
/* In a finished kernel, an axis may take several steps for each of its grid axis. */
static inline int64_t grid_scale(const kernel *k, const axis *a) { return a->extent / k->extent[a->grid]; }
static inline bool kernel_has_queues(const kernel *k) { return k->scratch_bytes > k->queue_offset; }
static inline bool is_among(const kernel *k, stage_list stages) {
    EACH (s, stages)
        if (s->kernel == k) return true;
    return false;
}
static inline bool is_weight(const buffer *b) { return b->frozen || b->at.storage == STORAGE_WEIGHT; }
/* Whether its memory is a weight's or a state's, or a part of one. */
static inline bool is_variable(buffer *b) {
    for (b = memory_of(b); b && b->parent;) b = memory_of(b->parent);
    return b && (b->at.storage == STORAGE_WEIGHT || b->at.storage == STORAGE_STATE);
}
static inline bool stage_has_loops(const stage *s) { return s->kind < STAGE_GUARD; }
static inline const affine *stage_store(const stage *s) { return &s->accesses.items[0].index; }
static inline int expr_operand_count(const expr *e) { return e->kind == EXPR_OP ? ir_ops[e->op].operands : 0; }
static inline bool axis_is_summed(const axis *a) {
    return a->kind == AXIS_REDUCED || a->kind == AXIS_UNROLLED || a->kind == AXIS_GROUP;
}
static inline bool axis_has_loop(const axis *a) { return a->kind < AXIS_DYNAMIC; }
/* Whether a map brings this read through the transposer. */
static inline bool is_transposed(const vector_plan *v, const stage_access *x) {
    return v->transposed_axis >= 0 && x->buffer && !x->writes && !x->rare && x->buffer->dtype != KN_BOOL &&
           x->index.stride[v->transposed_axis] == 1 && x->index.stride[v->axis] & ~INT64_C(1);
}
/* Whether a map's steps along the vector axis, with the short axis that they take whole, cover a run of memory. */
static inline bool is_interleaved(const vector_plan *v, const stage_access *x, int short_axis) {
    return v->unroll[short_axis] > 1 && x->index.stride[short_axis] == 1 &&
           x->index.stride[v->axis] == v->unroll[short_axis];
}
static inline bool is_narrowed(const stage *s, int axis) { return s->narrowing.stage && s->narrowing.axis == axis; }
/* Whether a tensor ends at this axis's limit, so that no step may pass it. */
static inline bool stops_exactly(const stage *s, int axis) {
    EACH (x, s->accesses)
        if ((x.dense_axes & ~x.guarded_axes) >> axis & 1) return true;
    return false;
}
static inline bool only_serves_short_runs(const stage *s) {
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].limit.serves_short_runs) return true;
    return false;
}
/* Then a product's steps meet its rows exactly, as one too many would cost much. */
static inline bool has_very_few_rows(const stage *s) { return s->most_rows && s->most_rows <= ROWS_THAT_HIDE_NOTHING; }
static inline int64_t period_along(const stage *s, const stage_access *x, int axis) {
    return x->index.stride[axis] * s->axes[axis].extent;
}
/* The dense axes whose ends a stride depends on. */
static inline unsigned dense_axes_within(const stage *s, const stage_access *x, int64_t stride) {
    unsigned within = 0;
    for (int a = 0; x->dense_axes >> a; a++)
        if (x->dense_axes >> a & 1 && period_along(s, x, a) <= stride) within |= 1U << a;
    return within;
}
/* How many indices of its row axis a product takes at once. */
static inline int row_step(const stage *s, const register_tile *t) {
    return t->inner_row_axis < 0 ? t->rows : t->rows / (int)s->axes[t->inner_row_axis].extent;
}
static inline unsigned moving_axes(const stage *s, const stage_access *x) {
    unsigned axes = 0;
    for (int a = 0; a < s->axis_count; a++) axes |= (unsigned)(x->index.stride[a] != 0) << a;
    return axes;
}
static inline bool varies_with_listed_rows(const stage *s, const stage_access *x) {
    for (unsigned axes = s->registers.listed_axes; axes; axes &= axes - 1)
        if (x->index.stride[__builtin_ctz(axes)]) return true;
    return false;
}
/* Whether so many indices are a sum of whole and short steps. */
static inline bool fits_steps(int64_t count, int step, int short_step) {
    int64_t excess = round_up(count, step) - count;
    return excess % (step - short_step) == 0 && ceil_div(count, step) * short_step <= count;
}
/* A contraction's scalar factor (0) or vector factor (1). */
static inline int stage_factor(const stage *s, int side) { return s->exprs.items[s->value].operands[side]; }
/* The access of an expression that is a bare load at no computed index, or NULL. */
const stage_access *plain_load(const stage *s, int expr);

static inline bool is_dot_product(const stage *s) {
    return s->kind == STAGE_CONTRACT && s->exprs.items[s->value].op == IR_DOT;
}
static inline bool is_scaled_in_blocks(const stage *s) { return s->scaling.start != 0; }
/* What a product or a reduction sums in, which its epilogue may turn into another type. */
static inline kn_dtype sum_type(const stage *s) {
    return is_scaled_in_blocks(s) ? KN_F32 : s->exprs.items[s->value].dtype;
}
/* The plain load that a product's vector factor is, or that it widens from f16 or bf16; or NULL. */
const stage_access *load_of_vectors(const stage *s);
/* The largest access to panels, or else the load of its vectors. */
const stage_access *stored_factor(const stage *s);
/* The extent of the group axis, or 1. */
int group_size(const stage *s);

/* For each expression, the loop axes that it varies with, as bits. */
void expr_dependence(const stage *s, unsigned *masks);
unsigned affine_dependence(const stage *s, const affine *index, const unsigned *masks);
/* Where lengths make a computed index of a padding or a resizing, it moves like the one loop axis that it depends on.
 * This is an access with such strides added to those axes. */
affine apparent_index(const stage *s, const stage_access *x, const unsigned *masks);
/* The same where either axis is among the `counted` ones, whatever `ignored` axes the index depends on too. */
affine index_moving_with(const stage *s, const stage_access *x, const unsigned *masks, unsigned ignored,
                         unsigned counted);
/* For each expression up to `root`, whether that is made from it. Operands are shared, so never walk them as a tree. */
bool *exprs_under(arena *a, const stage *s, int root);
bool can_split_axis(const axis *a, int64_t inner);
/* Returns the inner part, and leaves the outer. */
axis split_off(axis *a, int64_t inner);
/* Axis `a` keeps the outer part, and a new last axis takes the `inner` part. */
void split_axis(stage *s, int a, int64_t inner);
bool can_join_axes(const stage *s, int outer, int inner);
/* Axes after `outer` move down by one. */
void join_axes(stage *s, int outer, int inner);
void remove_axis(stage *s, int a);
unsigned axes_of_kind(const stage *s, axis_kind kind); /* as bits */
/* How many points the stage visits along these axes, if they have those extents. */
double points_in(const stage *s, const int64_t *extents, unsigned axes);
void whole_extents(const stage *s, int64_t *extents);
/* The granule in which an axis may be cut: a panel's width for the columns of one, else 1. */
int64_t axis_granule(const stage *s, int a);
int axis_on_grid(const stage *s, int grid);
/* The extents of a stage's axes within one full tile of its kernel. */
void tile_extents(const kernel *k, const stage *s, int64_t *extents);
/* How many adjacent elements an access covers at a stretch. */
int64_t contiguous_run(const stage *s, const affine *index, const int64_t *extents);
/* It has no lines if the access has too many strides. The axes in `ending` may end early, and leave a gap. */
line_box lines_touched(const stage *s, const stage_access *x, const int64_t *extents, unsigned ending);
bool grid_is_serial(const kernel *k, int grid);
/* In every stage, so that the tiles past the limit need no visit. */
bool grid_is_limited(const kernel *k, int grid);
unsigned limited_axes(const stage *s); /* as bits */
int64_t tile_count(const kernel *k, bool serial);

void print_plan(text *out, const plan *p);
