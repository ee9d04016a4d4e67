/* A product's decisions: which way round it runs (orient.c), what of its factors is packed ahead (panels.c, words.c),
 * its tile of registers (registers.c), which gives the costs for all these, and its forms for few rows (few_rows.c). */
#pragma once
#include "passes/kernel/planner.h"

/* Makes factor 1 the vector factor and returns its column axis; or -1, if the product is better as a plain reduction.
 * `windowed` has the axes that slide a window, and `row_major` says that the result's layout is fixed. */
int orient_product(const planner *p, stage *s, unsigned windowed, bool row_major);

/* A product's axes, as bits. */
typedef struct product_axes {
    int column;
    unsigned rows, depth, group;
    unsigned of_vectors; /* all that the vector factor varies with */
} product_axes;

/* The column axis is the one that the result is contiguous along. */
product_axes axes_of_product(const stage *s, const unsigned *masks);
int product_lanes(const target *t, const stage *s, int column);
/* Two sizes of step meet most lengths exactly, and neither is so short that it would wait for its loads. */
static inline int short_step_for(int step) { return step - (int)max64(1, step / 4); }
/* Lists some axes as the scalar factor has them, outermost first, and returns their number. */
int order_depth(const stage *s, unsigned which, int *axes);
/* Whether a factor is contiguous along enough of the depth for packing to transpose it. */
bool can_transpose_strips(const stage *s, const stage_access *x, const int64_t *extents, int lanes);
/* Whether the vector factor's rows lie so far apart that a block of them does not stay in the cache. */
bool is_spread_thinly(const target *t, const stage *s, const int64_t *extents, int innermost, int64_t width);

/* Whether all that an expression reads is the same in every run. */
bool expr_is_frozen(const planner *p, const stage *s, int root);
/* Whether a copy of the factor, computed ahead, would be larger than all the weights that it is made from. */
bool is_decoded_weight(const planner *p, const stage *s, int factor);
bool wants_panels(const planner *p, const stage *s, product_axes axes);
/* What the product would then spend on each vector of that factor. */
int decoding_cycles(const planner *p, const stage *s, product_axes axes);
/* If it does, packs the vector factor as [batch][panel][depth][column][group], with one vector of columns in a panel.
 * That layout serves any number of rows and any register tile. */
void pack_ahead(planner *p, stage *s);
/* Decides which terms one step of such a product writes out, for so many rows. */
void shape_steps(const planner *p, stage *s, double rows);
/* Whether it keeps its sums where the result will be, between blocks of the depth. */
bool parks_its_sums(const kernel *k, const stage *s);
/* Gives products in finished kernels their forms for runs with few rows. */
void add_few_row_forms(planner *p, const block *b);

/* A map, not yet in the plan, that computes one of a product's expressions over all its axes. */
stage map_of_expr(planner *p, const stage *product, int root);
/* Drops the product's axes that are not in `kept`, and adds the map to the block that its buffer belongs to. */
void add_map_for(planner *p, const stage *product, stage *map, unsigned kept);
/* A buffer for that expression. */
buffer *buffer_for_expr(planner *p, const stage *product, int root, int64_t size);
/* Makes the expression a load. */
void read_instead(planner *p, stage *s, int root, stage_access x);

/* Whether the scalar factor can be read a word at a time, as it has to be for dots. */
bool has_scalar_words(const stage *s);
/* Copies it into such an order. */
void gather_scalar_words(planner *p, stage *s);
