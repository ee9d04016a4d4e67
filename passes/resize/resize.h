/* Giving a finished graph another batch size. */
#pragma once
#include "ir/graph/build.h"
#include "passes/resize/totals.h"

typedef struct resizing {
    const ir_graph *source;
    int64_t rows;
    int input_count;
    const char *const *inputs; /* those with rows; NULL for all but the scalars */
    bool refused;              /* set if the graph is sound, but tied to its batch size */
} resizing;

/* Fills an empty graph. A pass for ir_guarded. */
void resize_batch(ir_graph *into, void *resizing);

/* Follows the rows from the request's inputs to the roots, in `g` itself, which is its source. A state may have a part
 * for each row. Where the rows cannot be followed, the error starts with `complaint`. */
row_analysis follow_rows(ir_graph *g, resizing *request, ir_list roots, const char *complaint);

/* ---- Shared by this folder ---- */

/* Where the row number is in a value. An index along `axis` is (outer * rows + row) * inner + rest, since a reshape may
 * have merged the batch with its neighbours. */
typedef struct row_digit {
    int axis;
    int64_t inner; /* 0 if the value has no rows */
} row_digit;

#define NO_ROWS ((row_digit){0, 0})
static inline bool same_digit(row_digit a, row_digit b) { return a.axis == b.axis && a.inner == b.inner; }

/* What becomes of an operand's axis: an axis of the result, a label from n->rank on if it is combined, or TIED if the
 * op depends on its size. Axes with one label run together. Not for reshapes or control ops. */
enum { TIED = -1 };
int axis_label(const ir_node *n, int operand, int axis);
/* The same digit in a reshaped value; NO_ROWS if the reshape splits it. */
row_digit reshaped_digit(const ir_node *from, row_digit digit, int64_t rows, const ir_node *to);
/* Whether a constant is the same in every row. */
bool same_in_each_row(const ir_node *constant, row_digit digit, int64_t rows);

/* A node of the source as the new graph has it. */
typedef struct resized {
    ir_node *node;
    row_digit digit;
    bool counts_rows;
    int64_t counted;           /* of a count of rows along one axis: that axis's digit.inner */
    bool numbered;             /* of a stretched form: it holds the rows' numbers */
    struct resized *results;   /* of a control op */
    struct resized *stretched; /* a list: if it has no rows, its forms for use beside values that have */
} resized;

typedef struct resizer {
    ir_graph *into;
    resizing *request;
    int64_t from, to;
    ir_origin **origins; /* the copies, by the originals' ids */
    int depth;
    const char *complaint; /* how a refusal starts */
    bool met_numbers;      /* a value that has been stretched holds the rows' numbers */
    ir_map *marks;         /* to fill in, if the rows are only followed; else NULL */
} resizer;

/* The graph itself, or one pass over a body. */
typedef struct resize_scope {
    resizer *r;
    ir_map map;
    const ir_body *body;
    row_digit *digits; /* of the body's arguments */
    bool again;        /* an argument turned out to need rows */
} resize_scope;

_Noreturn void refuse_resizing(resizer *r, const char *why);
void mark_rows(resizer *r, const ir_node *n, int flags);
ir_dims resized_shape(const resizer *r, const ir_node *n, row_digit digit);
/* Resizes all that the roots depend on. */
void resize_nodes(resize_scope *s, int count, ir_node *const *roots);
/* A node that has been resized, with its rows at `digit`; it is stretched if it has none of its own. */
ir_node *with_digit(resize_scope *s, const ir_node *n, row_digit digit);
resized resize_control(resize_scope *s, const ir_node *n);
void put_resized(resize_scope *s, const ir_node *n, resized made);
