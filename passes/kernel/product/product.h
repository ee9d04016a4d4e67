/* A product's decisions: which way round it runs (orient.c), whether its vector factor is packed ahead (panels.c), and
 * its tile of registers (registers.c). The last gives the costs for all three. */
#pragma once
#include "passes/kernel/planner.h"

/* Makes factor 1 the vector factor and returns its column axis; or -1, if the product is better as a plain reduction.
 * `windowed` has the axes that slide a window, and `row_major` says that the result's layout is fixed. */
int orient_product(const planner *p, stage *s, unsigned windowed, bool row_major);

/* A product's axes, as bits. */
typedef struct product_axes {
    int column;
    unsigned rows, depth, of_vectors; /* the last: all that the vector factor varies with */
} product_axes;

/* The column axis is the one that the result is contiguous along. */
product_axes axes_of_product(const stage *s, const unsigned *masks);
int product_lanes(const target *t, const stage *s, int column);
/* The reduced axes, outermost first. Returns their number. */
int order_depth(const stage *s, int *axes);
/* Whether a factor is contiguous along enough of the depth for packing to transpose it. */
bool can_transpose_strips(const stage *s, const stage_access *x, const int64_t *extents, int lanes);
/* Whether the vector factor's rows lie so far apart that a block of them does not stay in the cache. */
bool is_spread_thinly(const target *t, const stage *s, const int64_t *extents, int innermost, int64_t width);

/* Whether all that an expression reads is the same in every run. */
bool expr_is_frozen(const planner *p, const stage *s, int root);
bool wants_panels(const planner *p, const stage *s, product_axes axes);
/* If it does, packs the vector factor as [batch][panel][depth][column], with one vector of columns in a panel. That
 * layout serves any number of rows and any register tile. */
void pack_ahead(planner *p, stage *s);
