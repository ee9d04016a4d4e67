/* The first step of planning: from the nodes of a simplified graph to stages and their buffers. regions.c goes through
 * the graph and its bodies, and this header is what the other files do for it. */
#pragma once
#include "ir/graph/lengths/lengths.h"
#include "passes/kernel/planner.h"

/* Where a node's value lies. Its elements, in logical order, are the runs' digits from first to last. */
typedef struct stored_value {
    buffer *buffer;
    bool is_part;   /* of a concatenation's buffer ... */
    int64_t offset; /* ... where it starts here */
    int run_count;
    struct run {
        int64_t extent, stride;
    } runs[MAX_AXES];
} stored_value;

typedef struct node_info {
    bool stored; /* it gets a stage and a buffer; otherwise it is computed wherever it is read */
    bool frozen;
    bool keeps_order;       /* a mix reads it, and needs it row-major */
    bool leads_to_product;  /* sooner or later, so its layout matters beyond its own readers */
    bool lodges;            /* padding is its first use, and later readers find it inside the padded buffer */
    bool is_put_off;        /* it is stored by that padding, or else when something wants it */
    bool is_delivered;      /* as a result of its region */
    bool has_whole_factors; /* of a product: they have been stored for it */
    buffer *destination;
    stored_value *value, *row_major; /* the second is a copy, made if some reader needs one */
    const ir_node *longer;           /* the concatenation that starts with this one, in the same buffer */
    const int64_t *shared_strides;   /* then, once it is stored */
    struct node_info *enclosing;     /* the concatenation that this one is written straight into */
} node_info;

/* One body, or the graph itself, on its way to a block. */
typedef struct region {
    planner *planner;
    block *block;
    ir_list nodes;
    ir_map infos;
} region;

static inline node_info *info_of(const region *r, const ir_node *n) { return ir_map_get(&r->infos, n); }
static inline const ir_node *without_checks(const ir_node *length) {
    while (length->op == IR_CHECK) length = length->operands[0];
    return length;
}
/* Sets `stored` and `frozen`. Nodes that have a destination or a value keep it. */
void choose_stored_nodes(region *r);
/* What a mix reads its tiles from. */
const ir_node *mixed_source(const ir_node *mix);
/* The node's value in memory, computed now if it has none yet. */
stored_value *store_node(region *r, const ir_node *n);
stored_value *store_row_major(region *r, const ir_node *n);
/* Fills a buffer, row-major, with a node that is stored already or can be computed where it is read. */
stored_value *copy_node(region *r, const ir_node *n, buffer *destination);
stored_value *store_product(region *r, const ir_node *n, buffer *destination);
stored_value *store_concat(region *r, const ir_node *n, buffer *destination);
/* The node that can lodge where this piece of a concatenation lies. */
const ir_node *lodger_under(const ir_node *piece);
stored_value *whole_buffer(region *r, buffer *b);
stored_value *constant_value(region *r, const ir_node *n);

block *block_for(const region *r, const ir_node *n);
buffer *temporary_for(region *r, const ir_node *n);
void add_run(stored_value *value, int64_t extent, int64_t stride);

/* A stage in the making. Its loop axes are the digits of its logical dimensions, split as reshapes require. */
typedef struct draft {
    region *region;
    stage stage;
    int dimension_count, loop_count;
    int dimension_of[MAX_AXES];
    affine *index;     /* of each dimension */
    unsigned windowed; /* axes that slide a window */
    bool repairing;    /* the reads that are added now are rare */
    bool again;        /* an axis was split, so the expressions have to be built anew */
    LIST(struct remembered {
        const ir_node *node;
        const affine *index;
        int expr;
    }) memo;
} draft;

/* In the temporary arena. */
draft *new_draft(region *r, stage_kind kind, const ir_node *node);
/* One that computes each element of `x`. The axes in `special` get `kind`. */
draft *draft_over(region *r, stage_kind stage_kind, const ir_node *n, const ir_node *x, unsigned special,
                  axis_kind kind);
/* `length` is a hint, or NULL. */
void add_dimension(draft *d, int64_t extent, axis_kind kind, const ir_node *length);
/* Clears the expressions. Use as: do { start_exprs(d); ... } while (d->again). */
void start_exprs(draft *d);
/* The element of `n` at an index for each of its axes: loaded if stored, else computed. */
int express(draft *d, const ir_node *n, const affine *index);
/* An index along `extent` elements that an expression gives. */
affine dynamic_index(draft *d, int expr, int64_t extent);
/* The sum of index[d] * strides[d]. */
affine weighted_sum(int rank, const affine *index, const int64_t *strides);

/* Ends a draft whose result fills `b`, with the stored axes in the given order. */
stored_value *finish_in_order(draft *d, block *where, buffer *b, int count, const int *order);
/* A destination is row-major; a buffer of the stage's own follows its operands. */
stored_value *finish_draft(draft *d, const ir_node *n, buffer *destination);

/* Lists the axes that are not reduced, outermost first, and returns their number. */
int logical_order(const draft *d, int *order);
/* The same, ordered like those of the main operand of a map or reduction. */
int follow_operands(const draft *d, int *order);
/* The dimensions of `n`, innermost first: as a draft over a part of it would choose, or with NULL row-major. */
ir_dims dimension_order(const ir_node *n, const draft *leader);
