/* How a value depends on the rows of a batch: whether it can be put together from its values on parts of the batch.
 * That decides how ranks combine their gradients, and how a graph of one row combines its outputs. */
#pragma once
#include "ir/graph/walk.h"

typedef enum row_kind {
    ROWS_ZERO,   /* 0, which can be added to any other kind */
    ROWS_COMMON, /* the same whatever the rows hold */
    ROWS_APART,  /* each element comes from one row */
    ROWS_TOTAL,  /* a sum over the rows of such elements */
    ROWS_TANGLED /* anything else */
} row_kind;

/* A value is one of that kind, times (the number of rows)^power, and divided by `divisor` if there is one. */
typedef struct row_form {
    row_kind kind;
    int power;
    ir_node *divisor;      /* one number: `total`, perhaps kept above 0 */
    ir_node *total;        /* a sum or a mean of data */
    int total_power;       /* 0 for a sum, -1 for a mean; `power` is relative to it */
    bool plus_common;      /* a total to which a common value was added */
    bool trained;          /* it has a gradient in a trained parameter */
    bool random;           /* it depends on a random stream */
    bool whole;            /* it is a whole number */
    const ir_node *across; /* in a graph of one row: an op on the way that names the batch axis, or NULL */
    const ir_node *at;     /* where it got tangled */
    const char *why;
} row_form;

#define FIXED_BY_ROWS "a size or a setting was worked out from the number of rows"

/* What following the batch axis has shown about a node. */
enum { HAS_ROWS = 1, COMBINES_ROWS = 2, COUNTS_ROWS = 4, NUMBERS_ROWS = 8, HIDES_ROWS = 16, NAMES_ROWS = 32 };

typedef struct row_analysis {
    ir_map forms;        /* of the graph's nodes; the caller puts in the sources that differ from row to row */
    const ir_map *marks; /* to ints of those flags; NULL for a batch of one row, whose axis cannot be followed */
} row_analysis;

void set_row_form(row_analysis *a, const ir_node *source, row_form form);
row_form row_form_of(row_analysis *a, ir_node *value);

/* The number that x repeats or converts. */
ir_node *without_views(ir_node *x);

typedef enum row_combination { ROWS_ADDED, ROWS_AVERAGED, ROWS_WEIGHED, ROWS_INSEPARABLE } row_combination;

/* How its values on parts of a batch give that on the whole: weighed means by each part's `total`. */
row_combination combination_of(row_form form);
/* For an inseparable value: what is in the way. Points the graph's origin at the op, if there is one. */
const char *blame_rows(ir_graph *g, row_form form);
