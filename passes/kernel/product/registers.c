/* A product's tile of registers, and what its arithmetic costs. The estimate and the final choice come from the same
 * function, so they cannot disagree. */
#include "passes/kernel/product/product.h"
#include <math.h>
#include <stdlib.h>

product_axes axes_of_product(const stage *s, const unsigned *masks) {
    product_axes axes = {.depth = axes_of_kind(s, AXIS_REDUCED), .of_vectors = masks[stage_factor(s, 1)]};
    axes.rows = axes_of_kind(s, AXIS_OUTPUT) & ~axes.of_vectors;
    for (int a = 0; a < s->axis_count; a++)
        if (stage_store(s)->stride[a] == 1 && (axes.of_vectors & ~masks[stage_factor(s, 0)]) >> a & 1) axes.column = a;
    return axes;
}

int product_lanes(const target *t, const stage *s, int column) {
    int lanes = target_lanes(t, (size_t)max64(4, (int64_t)kn_dtype_size(s->node->dtype)));
    while (lanes > 4 && lanes / 2 >= s->axes[column].extent) lanes /= 2;
    return lanes;
}

int order_depth(const stage *s, int *axes) {
    const stage_access *scalars = plain_load(s, stage_factor(s, 0));
    int count = 0;
    for (int a = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind != AXIS_REDUCED) continue;
        int at = count++;
        for (; at > 0 && scalars && llabs(scalars->index.stride[axes[at - 1]]) < llabs(scalars->index.stride[a]); at--)
            axes[at] = axes[at - 1];
        axes[at] = a;
    }
    return count;
}

bool can_transpose_strips(const stage *s, const stage_access *x, const int64_t *extents, int lanes) {
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].kind == AXIS_REDUCED && x->index.stride[a] == 1 && extents[a] >= lanes) return true;
    return false;
}

bool is_spread_thinly(const target *t, const stage *s, const int64_t *extents, int innermost, int64_t width) {
    const stage_access *x = plain_load(s, stage_factor(s, 1));
    int64_t gap = x && !x->in_tile ? llabs(x->index.stride[innermost]) : 0;
    return gap > width && gap * s->element_bytes * extents[innermost] > t->l1_bytes;
}

/* One step of the register loop: multiply-adds on two ports, or their loads, or their latency. */
static double step_cycles(int rows, int vectors) {
    double least = fmax(4, rows > 1 ? 1.75 * vectors : 0); /* a panel usually comes from L2 */
    return fmax(fmax(0.5 * rows * vectors, 0.6 * (rows + vectors)), least) + 0.1 * vectors + 0.14 * rows + 0.25;
}

static double block_cycles(int rows, int vectors, double depth) {
    return rows && vectors ? depth * step_cycles(rows, vectors) + 1.5 * rows * vectors + 12 : 0;
}

static double tile_cycles(const register_tile *r, const int64_t *extents, double depth) {
    int inner = r->inner_row_axis < 0 ? 1 : (int)extents[r->inner_row_axis], step = r->rows / inner;
    int64_t rows = r->row_axis < 0 ? 1 : extents[r->row_axis], vectors = ceil_div(extents[r->column_axis], r->lanes);
    int64_t row_blocks = rows / step, panels = vectors / r->vectors;
    int last_rows = (int)(rows % step) * inner, last_vectors = (int)(vectors % r->vectors);
    double full =
        (double)row_blocks * block_cycles(r->rows, r->vectors, depth) + block_cycles(last_rows, r->vectors, depth);
    double last =
        (double)row_blocks * block_cycles(r->rows, last_vectors, depth) + block_cycles(last_rows, last_vectors, depth);
    /* Each kind of remainder is more code to compile, so an even split wins a near tie. */
    return ((double)panels * full + last) * (1 + REMAINDER_PENALTY * ((last_rows > 0) + (last_vectors > 0))) /
           ((double)rows * inner);
}

static bool suits_narrowing(const target *t, const stage *s, int axis, int step) {
    return !is_narrowed(s, axis) || narrowing_step(t) % step == 0;
}

/* Tries the shapes for the row axes that `r` names. Costs are for one row. */
static void try_shapes(const target *t, const stage *s, const int64_t *extents, double depth, register_tile r,
                       register_tile *best, double *best_cycles) {
    int inner = r.inner_row_axis < 0 ? 1 : (int)min64(extents[r.inner_row_axis], 64);
    int64_t rows = r.row_axis < 0 ? 1 : extents[r.row_axis], vectors = ceil_div(extents[r.column_axis], r.lanes);
    int spare = (t->vector_registers > 16 ? 3 : 1) + !t->has_fma; /* for broadcasts; with fewer, LLVM spills a sum */
    bool whole = extents[r.column_axis] == s->axes[r.column_axis].extent;
    for (r.vectors = 1; r.vectors <= min64(vectors, rows * inner <= 2 ? 8 : 4); r.vectors++) {
        if ((!whole && vectors % r.vectors) || !suits_narrowing(t, s, r.column_axis, r.vectors * r.lanes)) continue;
        int most = (int)min64(min64((t->vector_registers - r.vectors - spare) / r.vectors, 16) / inner, rows);
        for (int step = most; step > 0 && step >= most / 2; step--) {
            if (!suits_narrowing(t, s, r.row_axis, step)) continue;
            r.rows = step * inner;
            double cycles = tile_cycles(&r, extents, depth);
            if (t->chaos)
                cycles = (double)(chaos(t, (uint64_t)s->id + (uint64_t)r.rows * 977 + (uint64_t)r.vectors * 31) % 100) +
                         r.rows * r.vectors * 4;
            if (cycles >= *best_cycles) continue;
            *best_cycles = cycles;
            *best = r;
        }
    }
}

static void block_depth(const target *t, const stage *s, const int64_t *extents, register_tile *r) {
    r->depth_count = order_depth(s, r->depth_axes);
    int64_t room = t->chaos ? 2 + (int64_t)(chaos(t, (uint64_t)s->id) % 24) : PRODUCT_BLOCK_TERMS;
    for (r->blocked = r->depth_count - 1; r->blocked > 0 && extents[r->depth_axes[r->blocked]] <= room; r->blocked--)
        room /= extents[r->depth_axes[r->blocked]];
    int64_t extent = extents[r->depth_axes[r->blocked]];
    r->block = ceil_div(extent, ceil_div(extent, room));
    if (r->block < extent && r->block > r->lanes) r->block = round_up(r->block, r->lanes);
}

/* Packing is needed to get vectors at all, and pays when many rows would read a panel that is spread thinly. */
static double packing_cycles(const planner *p, const stage *s, const int64_t *extents, double rows, register_tile *r) {
    const stage_access *x = plain_load(s, stage_factor(s, 1));
    bool contiguous = x && x->index.stride[r->column_axis] == 1;
    bool thin =
        is_spread_thinly(p->target, s, extents, r->depth_axes[r->depth_count - 1], (int64_t)r->lanes * r->vectors);
    r->packs = !s->panel_width && (!contiguous || (thin && rows >= 4 * r->rows));
    if (!r->packs) return 0;
    if (contiguous) return 2.0 / r->lanes;
    return x && can_transpose_strips(s, x, extents, r->lanes) ? TRANSPOSE_CYCLES : GATHER_CYCLES;
}

double choose_register_tile(const planner *p, const stage *s, const int64_t *extents, const unsigned *masks,
                            register_tile *chosen) {
    const target *t = p->target;
    product_axes axes = axes_of_product(s, masks);
    unsigned row_axes = axes.rows;
    register_tile r = {.column_axis = axes.column,
                       .row_axis = -1,
                       .inner_row_axis = -1,
                       .lanes = s->panel_width > 1 ? s->panel_width : product_lanes(t, s, axes.column)};
    block_depth(t, s, extents, &r);
    double depth = points_in(s, extents, axes.depth), best = INFINITY;
    if (!row_axes) try_shapes(t, s, extents, depth, r, chosen, &best);
    for (r.row_axis = s->axis_count - 1; r.row_axis >= 0; r.row_axis--)
        for (r.inner_row_axis = -1; row_axes >> r.row_axis & 1 && r.inner_row_axis < s->axis_count;
             r.inner_row_axis++) {
            int inner = r.inner_row_axis;
            if (inner < 0 || (inner != r.row_axis && row_axes >> inner & 1 && extents[inner] > 1 &&
                              extents[inner] <= 7 && extents[inner] == s->axes[inner].extent))
                try_shapes(t, s, extents, depth, r, chosen, &best);
        }
    double rows = points_in(s, extents, row_axes), packing = packing_cycles(p, s, extents, rows, chosen);
    return best * points_in(s, extents, ~axes.depth & ~(1U << r.column_axis)) +
           packing * points_in(s, extents, ~row_axes);
}

double product_cycles(const planner *p, const stage *s, const int64_t *extents, const unsigned *masks) {
    if (!s->prefers_blas) return choose_register_tile(p, s, extents, masks, &(register_tile){0});
    double packed = points_in(s, extents, masks[stage_factor(s, 0)]) + points_in(s, extents, masks[stage_factor(s, 1)]);
    return points_in(s, extents, ~0U) * BLAS_CYCLES / target_lanes(p->target, (size_t)s->element_bytes) +
           packed * TRANSPOSE_CYCLES + BLAS_CALL_CYCLES;
}
