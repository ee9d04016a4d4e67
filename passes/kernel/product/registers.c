/* A product's tile of registers, and what its arithmetic costs. The estimate and the final choice come from the same
 * function, so they cannot disagree. */
#include "passes/kernel/product/product.h"
#include <math.h>
#include <stdlib.h>

product_axes axes_of_product(const stage *s, const unsigned *masks) {
    product_axes axes = {.group = axes_of_kind(s, AXIS_GROUP), .of_vectors = masks[stage_factor(s, 1)]};
    axes.depth = axes_of_kind(s, AXIS_REDUCED) | axes_of_kind(s, AXIS_UNROLLED) | axes.group;
    axes.rows = axes_of_kind(s, AXIS_OUTPUT) & ~axes.of_vectors;
    for (int a = 0; a < s->axis_count; a++)
        if (stage_store(s)->stride[a] == 1 && (axes.of_vectors & ~masks[stage_factor(s, 0)]) >> a & 1) axes.column = a;
    return axes;
}

int product_lanes(const target *t, const stage *s, int column) {
    if (group_size(s) > DOT_WORD_BYTES) return 1;
    int lanes = target_lanes(t, (size_t)max64(4, (int64_t)kn_dtype_size(s->node->dtype)));
    while (lanes > 4 && lanes / 2 >= s->axes[column].extent) lanes /= 2;
    return lanes;
}

int order_depth(const stage *s, unsigned which, int *axes) {
    const stage_access *scalars = plain_load(s, stage_factor(s, 0));
    int count = 0;
    for (int a = 0; a < s->axis_count; a++) {
        if (!(which >> a & 1)) continue;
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
    const stage_access *x = load_of_vectors(s);
    int64_t gap = x && !x->in_tile ? llabs(x->index.stride[innermost]) : 0;
    return gap > width && gap * s->element_bytes * extents[innermost] > t->l1_bytes;
}

/* What a register tile does for each of its sums. */
typedef struct work {
    double steps;    /* multiply-adds or dots */
    double decoding; /* cycles for each vector that a step loads */
    double latency;  /* of a step, if it waits for the one before */
    double scaling;  /* cycles for each sum in a step */
    double loading;  /* on a microcontroller, the instructions for each operand of a step; else 0 */
} work;

/* Against those of a multiply-add: a word of bytes takes a load and two widenings, and its dot two instructions. */
static double operand_instructions(const stage *s) { return group_size(s) == DOT_WORD_BYTES ? 1.5 : 1; }

/* One step of the register loop: multiply-adds on two ports, or their loads, or their latency. */
static double step_cycles(int rows, int vectors, const work *w) {
    if (w->loading) return rows * vectors + w->loading * (rows + vectors) + LOOP_INSTRUCTIONS; /* one at a time */

    double least = fmax(w->latency, rows > 1 ? 1.75 * vectors : 0); /* a panel usually comes from L2 */
    double busy = (0.5 + w->scaling) * rows * vectors + w->decoding * vectors;
    return fmax(fmax(busy, 0.6 * (rows + vectors)), least) + 0.1 * vectors + 0.14 * rows + 0.25;
}

static double block_cycles(int rows, int vectors, const work *w) {
    return rows && vectors ? w->steps * step_cycles(rows, vectors, w) + 1.5 * rows * vectors + 12 : 0;
}

/* The indices that the steps go through before they start anew. */
static int64_t rows_in_line(const register_tile *r, const int64_t *extents) {
    int64_t rows = r->row_axis < 0 ? 1 : extents[r->row_axis];
    for (unsigned axes = r->listed_axes; axes; axes &= axes - 1) rows *= extents[__builtin_ctz(axes)];
    return rows;
}

/* For each of so many rows. */
static double tile_cycles(const register_tile *r, int64_t rows, const int64_t *extents, const work *w) {
    int inner = r->inner_row_axis < 0 ? 1 : (int)extents[r->inner_row_axis], step = r->rows / inner;
    int64_t vectors = ceil_div(extents[r->column_axis], r->lanes);
    int64_t row_blocks = rows / step, panels = vectors / r->vectors;
    int last_rows = (int)(rows % step) * inner, last_vectors = (int)(vectors % r->vectors);
    double full = (double)row_blocks * block_cycles(r->rows, r->vectors, w) + block_cycles(last_rows, r->vectors, w);
    double last =
        (double)row_blocks * block_cycles(r->rows, last_vectors, w) + block_cycles(last_rows, last_vectors, w);
    /* Each kind of remainder is more code to compile, so an even split wins a near tie. */
    return ((double)panels * full + last) * (1 + REMAINDER_PENALTY * ((last_rows > 0) + (last_vectors > 0))) /
           ((double)rows * inner);
}

/* Helium's instruction only adds to even registers. Other cores hold each factor's words beside the sums. */
static int integer_rows_that_fit(const target *t, const stage *s, int columns) {
    enum { EVEN_REGISTERS = 6, FOR_UNPACKING = 2, MOST_ROWS = 4 };
    if (group_size(s) > DOT_WORD_BYTES) return EVEN_REGISTERS / columns;
    return (int)min64((t->integer_registers - LOOP_REGISTERS - FOR_UNPACKING - columns) / (columns + 1), MOST_ROWS);
}

/* The rows whose sums fit beside so many vectors. With few registers, the totals of scaled blocks stay in memory. */
static int rows_that_fit(const target *t, const stage *s, const register_tile *r) {
    if (t->is_microcontroller && is_dot_product(s) && r->lanes == 1) return integer_rows_that_fit(t, s, r->vectors);

    bool has_many = t->vector_registers > 16, decodes = !r->packs && s->decoding_cycles > 1;
    bool adds_apart = is_dot_product(s) ? s->exprs.items[stage_factor(s, 0)].dtype == KN_I16 : !t->has_fma;
    int spare = (has_many ? 3 : 1) + adds_apart + (decodes && !has_many); /* with fewer, LLVM spills a sum */
    int for_sums = t->vector_registers - r->vectors * (1 + decodes) - spare;
    return (int)min64(for_sums / r->vectors / (is_scaled_in_blocks(s) && has_many ? 2 : 1), 16);
}

static bool suits_narrowing(const target *t, const stage *s, int axis, int step) {
    return !is_narrowed(s, axis) || narrowing_step(t) % step == 0;
}

/* The mean number of rows by which such steps pass a length near that one. */
static double idle_rows(int step, int short_step, int64_t length) {
    int difference = step - short_step;
    double gap = (double)max64(0, short_step - difference * (length / step));
    return fmax((difference - 1) / 2.0, gap * (gap - 1) / (2 * step));
}

/* Like tile_cycles, for a row axis with a limit. */
static double cycles_up_to_limit(const stage *s, const register_tile *r, const int64_t *extents, const work *w) {
    const axis *rows = &s->axes[r->row_axis];
    int64_t length = short_extent(rows);
    int step = row_step(s, r);
    double cycles = tile_cycles(r, step, extents, w);
    if (!r->short_step) return cycles * short_penalty(rows, 3);

    register_tile shorter = *r;
    shorter.rows = r->rows / step * r->short_step;
    double short_share = fmin(0.5, (double)step / (double)min64(extents[r->row_axis], 2 * length));
    cycles += short_share * (tile_cycles(&shorter, r->short_step, extents, w) - cycles);

    int64_t in_last_tile = min64(length, extents[r->row_axis] / 2);
    double idle = 1.5 * idle_rows(step, r->short_step, in_last_tile) / (double)max64(length, 8);
    double more_code = fits_steps(extents[r->row_axis], step, r->short_step) ? 0 : 2 * REMAINDER_PENALTY;
    return cycles * short_penalty(rows, 3) * (1 + idle + more_code);
}

/* The same for listed rows, of which a run's tiles have about half as many as they could. */
static double cycles_of_listed(const stage *s, const register_tile *r, const int64_t *extents, const work *w) {
    int64_t brief[MAX_AXES];
    for (int a = 0; a < s->axis_count; a++) brief[a] = min64(extents[a], short_extent(&s->axes[a]));
    int64_t most = rows_in_line(r, extents),
            rows = min64(rows_in_line(r, brief), limited_axes(s) ? ceil_div(most, 2) : most);

    register_tile shorter = *r;
    shorter.rows = (int)max64(1, r->short_step);
    double cycles = tile_cycles(r, r->rows, extents, w);
    cycles += fmin(0.5, r->rows / (2.0 * (double)rows)) * (tile_cycles(&shorter, shorter.rows, extents, w) - cycles);

    double panels = ceil((double)extents[r->column_axis] / (r->lanes * r->vectors));
    return cycles + panels * ceil(w->steps / PRODUCT_BLOCK_TERMS) + STAGE_CYCLES / (double)rows;
}

/* Tries the shapes for the row axes that `r` names. Costs are for one row. */
static void try_shapes(const target *t, const stage *s, const int64_t *extents, const work *w, register_tile r,
                       register_tile *best, double *best_cycles) {
    int inner = r.inner_row_axis < 0 ? 1 : (int)min64(extents[r.inner_row_axis], 64);
    int64_t rows = rows_in_line(&r, extents), vectors = ceil_div(extents[r.column_axis], r.lanes);
    bool has_limit = r.row_axis >= 0 && is_limited(&s->axes[r.row_axis]);
    bool whole = extents[r.column_axis] == s->axes[r.column_axis].extent;
    for (r.vectors = 1; r.vectors <= min64(vectors, r.streams ? 1 : rows * inner <= 2 ? 8 : 4); r.vectors++) {
        if ((!whole && vectors % r.vectors) || !suits_narrowing(t, s, r.column_axis, r.vectors * r.lanes)) continue;
        int most = (int)min64(rows_that_fit(t, s, &r) / inner, rows);
        if (r.listed_axes) most = (int)min64(most, LISTED_AT_ONCE);
        for (int step = most; step > 0 && step >= (r.listed_axes ? most : most / 2); step--) {
            if (!suits_narrowing(t, s, r.row_axis, step)) continue;
            r.rows = step * inner;
            r.short_step = has_limit || r.listed_axes ? short_step_for(step) : 0;
            double cycles = r.listed_axes ? cycles_of_listed(s, &r, extents, w)
                            : has_limit   ? cycles_up_to_limit(s, &r, extents, w)
                                          : tile_cycles(&r, rows, extents, w);
            cycles *= short_penalty(&s->axes[r.column_axis], r.lanes);
            if (t->chaos)
                cycles = (double)(chaos(t, (uint64_t)s->id + (uint64_t)r.rows * 977 + (uint64_t)r.vectors * 31 +
                                               r.listed_axes) %
                                  100) +
                         r.rows * r.vectors * 4;
            if (cycles >= *best_cycles) continue;
            *best_cycles = cycles;
            *best = r;
        }
    }
}

static void block_depth(const target *t, const stage *s, const int64_t *extents, register_tile *r) {
    r->depth_count = order_depth(s, axes_of_kind(s, AXIS_REDUCED), r->depth_axes);
    int64_t room = is_dot_product(s) ? DOT_BLOCK_STEPS : PRODUCT_BLOCK_TERMS;
    room /= (int64_t)points_in(s, extents, axes_of_kind(s, AXIS_UNROLLED));
    if (t->chaos) room = 2 + (int64_t)(chaos(t, (uint64_t)s->id) % 24);
    for (r->blocked = r->depth_count - 1; r->blocked > 0 && extents[r->depth_axes[r->blocked]] <= room; r->blocked--)
        room /= extents[r->depth_axes[r->blocked]];
    int64_t extent = extents[r->depth_axes[r->blocked]];
    r->block = ceil_div(extent, ceil_div(extent, room));
    if (r->block < extent && r->block > r->lanes) r->block = round_up(r->block, r->lanes);
}

bool parks_its_sums(const kernel *k, const stage *s) {
    const register_tile *r = &s->registers;
    int64_t extents[MAX_AXES];
    tile_extents(k, s, extents);
    return s->kind == STAGE_CONTRACT && (r->blocked > 0 || r->block < extents[r->depth_axes[0]]);
}

/* Packing is needed to get vectors at all, and pays when many rows would read a panel that is spread thinly. */
static double packing_cycles(const planner *p, const stage *s, const int64_t *extents, double rows, register_tile *r) {
    if (s->panel_width) return r->packs ? (1 + DECODING_CYCLES * s->decoding_cycles) / r->lanes : 0;
    const stage_access *x = load_of_vectors(s);
    bool contiguous = x && x->index.stride[r->column_axis] == 1;
    bool thin =
        is_spread_thinly(p->target, s, extents, r->depth_axes[r->depth_count - 1], (int64_t)r->lanes * r->vectors);
    r->packs = !contiguous || (thin && rows >= 4 * r->rows);
    if (!r->packs) return 0;
    if (contiguous) return 2.0 / r->lanes;
    return x && can_transpose_strips(s, x, extents, r->lanes) ? TRANSPOSE_CYCLES : GATHER_CYCLES;
}

static bool only_waits_for_panels(const target *t, const stage *s, double rows) {
    const stage_access *x = stored_factor(s);
    if (!t->prefetches || !x || !x->in_panels || !x->buffer->frozen || !axes_of_kind(s, AXIS_UNROLLED)) return false;
    return t->chaos ? s->id % 2 : rows <= ROWS_THAT_HIDE_NOTHING && s->block->weight_bytes > t->l3_bytes / 2;
}

/* The row axes that a tile goes along, if there are several and a length cuts any short; else 0. */
static unsigned axes_to_list(const target *t, const stage *s, const int64_t *extents, unsigned row_axes) {
    if (t->is_microcontroller || s->narrowing.stage || is_scaled_in_blocks(s) || !plain_load(s, stage_factor(s, 0)))
        return 0;

    bool has_length = false;
    for (int a = 0; a < s->axis_count; a++) {
        if (extents[a] == 1) row_axes &= ~(1U << a);
        has_length |= row_axes >> a & 1 && s->axes[a].limit.short_divisor;
    }
    return has_length && __builtin_popcount(row_axes) > 1 && points_in(s, extents, row_axes) <= LONGEST_ROW_TABLE
               ? row_axes
               : 0;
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
    double rows = points_in(s, extents, row_axes), best = INFINITY;
    r.packs = s->decoding_cycles > 2 && axes.depth == axes_of_kind(s, AXIS_REDUCED) &&
              rows >= (t->chaos ? 3 : ROWS_WORTH_DECODING_AHEAD);
    r.streams = !r.packs && only_waits_for_panels(t, s, rows);
    work w = {points_in(s, extents, axes.depth & ~axes.group), r.packs ? 0 : DECODING_CYCLES * s->decoding_cycles,
              r.streams ? 1 : 4,
              is_scaled_in_blocks(s) ? 1.25 / points_in(s, extents, axes_of_kind(s, AXIS_UNROLLED)) : 0,
              t->is_microcontroller ? operand_instructions(s) : 0};

    if (!row_axes) try_shapes(t, s, extents, &w, r, chosen, &best);
    for (r.row_axis = s->axis_count - 1; r.row_axis >= 0; r.row_axis--)
        for (r.inner_row_axis = -1; row_axes >> r.row_axis & 1 && r.inner_row_axis < s->axis_count;
             r.inner_row_axis++) {
            int inner = r.inner_row_axis;
            if (inner < 0 ||
                (inner != r.row_axis && row_axes >> inner & 1 && extents[inner] > 1 && extents[inner] <= 7 &&
                 extents[inner] == s->axes[inner].extent && !is_limited(&s->axes[inner])))
                try_shapes(t, s, extents, &w, r, chosen, &best);
        }
    double packing = packing_cycles(p, s, extents, rows, chosen);

    r.row_axis = r.inner_row_axis = -1;
    r.listed_axes = chosen->packs || r.streams
                        ? 0
                        : axes_to_list(t, s, extents, row_axes); /* a panel would take the table's place */
    if (r.listed_axes) try_shapes(t, s, extents, &w, r, chosen, &best);
    return best * points_in(s, extents, ~axes.depth & ~(1U << r.column_axis)) +
           packing * points_in(s, extents, ~row_axes);
}

double product_cycles(const planner *p, const stage *s, const int64_t *extents, const unsigned *masks) {
    if (!s->prefers_blas) return choose_register_tile(p, s, extents, masks, &(register_tile){0});
    double packed = points_in(s, extents, masks[stage_factor(s, 0)]) + points_in(s, extents, masks[stage_factor(s, 1)]);
    return points_in(s, extents, ~0U) * BLAS_CYCLES / target_lanes(p->target, (size_t)s->element_bytes) +
           packed * TRANSPOSE_CYCLES + BLAS_CALL_CYCLES;
}
