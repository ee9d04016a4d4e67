/* The generated matrix product. For each panel of columns and block of depth, blocks of rows keep their sums in
 * registers: a step loads a few vectors of one factor and broadcasts a few scalars of the other. The scalar factor is
 * read in place at any strides, which is why transposes and convolution windows need no copy. */
#include "passes/lower/product.h"

/* Runs `body` over a range in steps, and once more, for a known count, on whatever remainder the tile has. */
static void in_steps(product *p, const range *r, int64_t step, void (*body)(product *, lir_value, int64_t)) {
    lir_function *f = p->nest->f;
    bool has_any_rest = has_very_few_rows(p->nest->stage) && r == &p->nest->ranges[p->tile->row_axis];
    bool has_rest = has_any_rest || r->most % step || r->least % step;
    lir_value rest = has_rest ? lir_remainder(f, r->count, step) : lir_index(f, 0);
    lir_value whole = lir_binary(f, LIR_SUB, r->count, rest);
    if (r->most >= step) {
        body(p, for_range(f, LIR_PARALLEL, r, whole, step, step), step);
        lir_end(f);
    }
    for (int64_t count = 1; count < step; count++) {
        if (!has_any_rest && count != r->most % step && count != r->least % step) continue;
        lir_if(f, lir_with_bits(f, LIR_EQ, rest, count));
        body(p, whole, count);
        lir_end(f);
    }
}

/* Of the results of one of a step's rows. */
static lir_value start_of_row(const product *p, lir_value first, int row) {
    nest *n = p->nest;
    const stage_access *x = &n->stage->accesses.items[0];
    if (p->tables) return lir_offset(n->f, first, listed_offset(p, 0, row), x->buffer->dtype);

    const int axes[] = {p->tile->row_axis, p->tile->inner_row_axis},
              shifts[] = {row / inner_rows(p), row % inner_rows(p)};
    lir_value offset = lir_index(n->f, 0);
    for (int i = 0; i < 2; i++)
        if (axes[i] >= 0)
            offset = plus(n->f, offset, lir_with_bits(n->f, LIR_MUL, stride_along(n, x, axes[i]), shifts[i]));
    return lir_offset(n->f, first, offset, x->buffer->dtype);
}

/* For each access that moves along the axis and that a step reads, a variable with its address. */
static lir_value *start_pointers(const product *p, int axis) {
    nest *n = p->nest;
    const stage *s = n->stage;
    const bool *of_scalars = exprs_under(n->f->arena, s, stage_factor(s, 0));
    lir_value *pointers = ARENA_NEW(n->f->arena, lir_value, s->accesses.count);
    EACH (e, s->exprs) {
        if (e.kind != EXPR_LOAD || (p->tile->packs && (e_at > stage_factor(s, 0) || !of_scalars[e_at]))) continue;
        if (s->accesses.items[e.operands[0]].index.stride[axis])
            pointers[e.operands[0]] = lir_variable(n->f, address_of(n, e.operands[0]));
    }
    return pointers;
}

static void take_step(const product *p, int axis, const lir_value *pointers, lir_value packed_at,
                      const register_sums *variables) {
    lir_function *f = p->nest->f;
    const stage *s = p->nest->stage;
    nest step = nest_for_step(p);
    lir_value *addresses = step.step->addresses, packed = packed_at ? lir_get(f, packed_at) : 0;
    for (int i = 0; i < s->accesses.count; i++) addresses[i] = pointers[i] ? lir_get(f, pointers[i]) : 0;

    if (p->tile->streams) read_panels_ahead(p, axis, addresses);

    register_sums sums = *variables;
    for (int i = 0; i < sums.rows * sums.vectors; i++) sums.at[i] = lir_get(f, variables->at[i]);
    multiply_step(p, &step, packed, &sums);
    for (int i = 0; i < sums.rows * sums.vectors; i++) lir_set(f, variables->at[i], sums.at[i]);

    EACH (x, s->accesses)
        if (pointers[x_at])
            lir_set(f, pointers[x_at],
                    lir_offset(f, addresses[x_at], stride_along(p->nest, &x, axis), x.buffer->dtype));
    if (packed) lir_set(f, packed_at, lir_at(f, packed, p->panel_strides[axis], p->dtype));
}

/* The innermost loop, from `start` on. It is cut into beats, so that prefetching stays out of it; and it moves its own
 * pointers, so that a step has next to no other instructions than loads and multiply-adds. */
static void multiply_along(const product *p, lir_value start, lir_value count, lir_value packed,
                           const register_sums *sums) {
    nest *n = p->nest;
    lir_function *f = n->f;
    int a = p->tile->depth_axes[p->tile->depth_count - 1];
    int64_t most = p->block_extents[a];
    bind_axis(n, a, start);
    const lir_value *pointers = start_pointers(p, a);
    lir_value packed_at = packed ? lir_variable(f, packed) : 0, zero = lir_index(f, 0);

    lir_value end = most > p->steps_in_beat ? count : lir_index(f, 1), in_beat = lir_index(f, p->steps_in_beat);
    if (p->doublings) end = lir_with(f, LIR_ADD, lir_binary(f, LIR_SHR, lir_with(f, LIR_SUB, end, 1), p->doublings), 1);
    lir_value first = lir_for_some(f, LIR_REDUCTION, zero, end, p->steps_in_beat);
    if (p->doublings) {
        first = lir_binary(f, LIR_SHL, first, p->doublings);
        in_beat = lir_binary(f, LIR_SHL, in_beat, p->doublings);
    }

    fetch_some(f, &p->factors);
    fetch_streams(n);
    lir_value steps = lir_binary(f, LIR_SUB, count, first);
    if (most > p->steps_in_beat) steps = p->steps_in_beat > 1 || p->doublings ? lir_min(f, steps, in_beat) : in_beat;

    lir_value step = lir_for_some(f, LIR_REDUCTION, zero, steps, 1);
    bind_axis(n, a, lir_binary(f, LIR_ADD, lir_binary(f, LIR_ADD, start, first), step));
    take_step(p, a, pointers, packed_at, sums);
    lir_end(f);
    close_axis(n, a);
}

/* `results` has an address for each row. */
static lir_value place_of(const product *p, const lir_value *results, const register_sums *sums, int i) {
    int64_t offset = (int64_t)(i % sums->vectors) * p->tile->lanes;
    return lir_at(p->nest->f, results[i / sums->vectors], offset, p->nest->stage->accesses.items[0].buffer->dtype);
}

static void add_earlier_terms(const product *p, const lir_value *results, const register_sums *sums) {
    lir_function *f = p->nest->f;
    lir_if(f, p->continues);
    for (int i = 0; i < sums->rows * sums->vectors; i++) {
        lir_value earlier =
            lir_load(f, place_of(p, results, sums, i), p->dtype, p->tile->lanes, active_lanes(p, i % sums->vectors));
        lir_set(f, sums->at[i], lir_binary(f, LIR_ADD, earlier, lir_get(f, sums->at[i])));
    }
    lir_end(f);
}

static lir_value finished_sum(const product *p, nest *step, const register_sums *sums, int i) {
    if (p->tables && p->nest->stage->epilogue && i % sums->vectors == 0) enter_listed_row(p, step, i / sums->vectors);
    enter_cell(p, step, i / sums->vectors, i % sums->vectors);
    return with_epilogue(step, lir_get(step->f, sums->at[i]));
}

static void store_sums(const product *p, const register_sums *sums) {
    lir_function *f = p->nest->f;
    const stage *s = p->nest->stage;
    lir_value first = address_of(p->nest, 0), results[MOST_SUMS];
    for (int row = 0; row < sums->rows; row++) results[row] = start_of_row(p, first, row);
    if (p->continues) add_earlier_terms(p, results, sums);

    nest step = nest_for_step(p);
    int cells = sums->rows * sums->vectors;
    if (p->finishes && s->epilogue) {
        lir_if(f, p->finishes);
        for (int i = 0; i < cells; i++) lir_set(f, sums->at[i], finished_sum(p, &step, sums, i));
        lir_end(f);
    }

    /* A row that is listed twice may be updated in place, so those are all finished before any is stored. */
    lir_value values[MOST_SUMS];
    for (int i = 0, stored = 0; i < cells; i++) {
        values[i] = p->finishes ? lir_get(f, sums->at[i]) : finished_sum(p, &step, sums, i);
        for (; stored <= i && (!p->tables || i == cells - 1); stored++)
            lir_store(f, place_of(p, results, sums, stored), values[stored], active_lanes(p, stored % sums->vectors));
    }
}

static void multiply_rows(product *p, lir_value first_row, int64_t count) {
    nest *n = p->nest;
    lir_function *f = n->f;
    const register_tile *t = p->tile;
    if (t->row_axis >= 0) bind_axis(n, t->row_axis, first_row);
    p->first_row = first_row;
    for (int row = 0; p->tables && row < count; row++)
        p->scalar_offsets[row] = listed_offset(p, n->stage->exprs.items[stage_factor(n->stage, 0)].operands[0], row);

    register_sums sums = {(int)count * inner_rows(p), (int)ceil_div(p->width, t->lanes), {0}};
    lir_value zero = lir_splat(f, lir_number(f, p->dtype, 0), t->lanes), packed = t->packs ? n->panel : 0;
    for (int i = 0; i < sums.rows * sums.vectors; i++) sums.at[i] = lir_variable(f, zero);

    lir_value start = p->depth_start, steps = p->depth_count;
    for (int k = t->blocked; k < t->depth_count - 1; k++) {
        lir_value step = lir_for_some(f, LIR_REDUCTION, lir_index(f, 0), steps, 1);
        bind_axis(n, t->depth_axes[k], lir_binary(f, LIR_ADD, start, step));
        if (packed)
            packed =
                lir_offset(f, packed, lir_with_bits(f, LIR_MUL, step, p->panel_strides[t->depth_axes[k]]), p->dtype);
        start = lir_index(f, 0);
        steps = n->ranges[t->depth_axes[k + 1]].count;
    }
    multiply_along(p, start, steps, packed, &sums);
    for (int k = t->depth_count - 2; k >= t->blocked; k--) close_axis(n, t->depth_axes[k]);

    store_sums(p, &sums);
    if (t->row_axis >= 0) bind_axis(n, t->row_axis, 0);
}

/* Whole steps, then short ones, then any single rows that those leave. */
static void multiply_exact_rows(product *p, lir_value count, int step, int short_step) {
    lir_function *f = p->nest->f;
    lir_value steps = rounded_quotient(f, count, step), zero = lir_index(f, 0);
    lir_value short_ones = rounded_quotient(f, minus(f, lir_with(f, LIR_MUL, steps, step), count), step - short_step);
    lir_value fit = lir_binary(f, LIR_LE, short_ones, steps);
    lir_value whole = minus(f, steps, lir_select(f, fit, short_ones, lir_index(f, 1)));

    lir_value ends[] = {zero, lir_with(f, LIR_MUL, whole, step), 0, count};
    ends[2] = plus(f, ends[1], lir_select(f, fit, lir_with(f, LIR_MUL, short_ones, short_step), zero));
    const int sizes[] = {step, short_step, 1};
    for (int i = 0; i < (short_step > 1 ? 3 : 2); i++) {
        multiply_rows(p, lir_for(f, LIR_PARALLEL, ends[i], ends[i + 1], sizes[i]), sizes[i]);
        lir_end(f);
    }
}

static void multiply_listed_rows(product *p) {
    lir_function *f = p->nest->f;
    int step = p->tile->rows, short_step = p->tile->short_step;
    lir_value steps = rounded_quotient(f, p->listed_count, step);
    if (short_step) steps = minus(f, steps, short_steps_among(f, steps, p->listed_count, step, short_step));

    lir_value whole = lir_with(f, LIR_MUL, steps, step);
    multiply_rows(p, lir_for(f, LIR_PARALLEL, lir_index(f, 0), whole, step), step);
    lir_end(f);
    if (!short_step) return;
    multiply_rows(p, lir_for(f, LIR_PARALLEL, whole, p->listed_count, short_step), short_step);
    lir_end(f);
}

/* Up to a limit, some short steps come last. A tile that they do not fit has a remainder instead. */
static void multiply_all_rows(product *p) {
    lir_function *f = p->nest->f;
    const range *all = &p->nest->ranges[p->tile->row_axis];
    int step = row_step(p->nest->stage, p->tile), short_step = p->tile->short_step;
    if (!short_step) {
        in_steps(p, all, step, multiply_rows);
        return;
    }
    if (stops_exactly(p->nest->stage, p->tile->row_axis)) {
        multiply_exact_rows(p, all->count, step, short_step);
        return;
    }

    lir_value steps = lir_quotient(f, lir_with(f, LIR_ADD, all->count, step - 1), step);
    lir_value excess = lir_binary(f, LIR_SUB, lir_with(f, LIR_MUL, steps, step), all->count);
    lir_value in_short_steps = lir_with(f, LIR_MUL, lir_quotient(f, excess, step - short_step), short_step);
    range whole = *all;
    for (int i = 0; i < 2; i++) {
        int64_t *count = i ? &whole.least : &whole.most;
        if (fits_steps(*count, step, short_step))
            *count = round_up(*count, step);
        else
            in_short_steps =
                lir_select(f, lir_with_bits(f, LIR_EQ, all->count, *count), lir_index(f, 0), in_short_steps);
    }

    whole.count = lir_binary(f, LIR_SUB, all->count, in_short_steps);
    in_steps(p, &whole, step, multiply_rows);
    multiply_rows(p, lir_for(f, LIR_PARALLEL, whole.count, all->count, short_step), short_step);
    lir_end(f);
}

static void pack_block(product *p) {
    nest at = *p->nest;
    const register_tile *t = p->tile;
    int64_t size = round_up(p->width, t->lanes);
    for (int k = t->depth_count - 1; k >= t->blocked; size *= at.ranges[t->depth_axes[k--]].most)
        p->panel_strides[t->depth_axes[k]] = size;
    pack_panel(&at, p->panel_strides, p->depth_start, p->depth_count, p->column, p->width);
}

/* 0 if the current block of depth is the last. */
static lir_value terms_left(const product *p) {
    nest *n = p->nest;
    lir_function *f = n->f;
    const register_tile *t = p->tile;
    const range *blocked = &n->ranges[t->depth_axes[t->blocked]];
    lir_value left = lir_binary(f, LIR_SUB, blocked->count, lir_binary(f, LIR_ADD, p->depth_start, p->depth_count));
    for (int k = 0; k < t->blocked; k++) {
        lir_value last = lir_with(f, LIR_SUB, n->ranges[t->depth_axes[k]].count, 1);
        left = lir_binary(f, LIR_ADD, left, lir_binary(f, LIR_SUB, last, n->index[t->depth_axes[k]]));
    }
    return left;
}

static void multiply_panel(product *p, lir_value column, int64_t width) {
    nest *n = p->nest;
    lir_function *f = n->f;
    const register_tile *t = p->tile;
    const range *blocked = &n->ranges[t->depth_axes[t->blocked]];
    bind_axis(n, t->column_axis, p->column = column);
    p->width = width;
    lir_value zero = lir_index(f, 0), progress = lir_index(f, n->stage->accumulates);
    for (int k = 0; k < t->blocked; k++) progress = lir_binary(f, LIR_ADD, progress, open_axis(n, t->depth_axes[k]));
    p->depth_start =
        lir_for_some(f, LIR_REDUCTION, zero, t->block < blocked->most ? blocked->count : lir_index(f, 1), t->block);
    p->depth_count = lir_binary(f, LIR_SUB, blocked->count, p->depth_start);
    if (t->block < blocked->most) p->depth_count = lir_min(f, p->depth_count, lir_index(f, t->block));
    bool has_blocks = t->blocked > 0 || t->block < blocked->most;
    if (has_blocks || n->stage->accumulates)
        p->continues = lir_binary(f, LIR_LT, zero,
                                  n->stage->accumulates ? progress : lir_binary(f, LIR_ADD, progress, p->depth_start));
    if (has_blocks) p->finishes = lir_binary(f, LIR_EQ, terms_left(p), zero);
    if (t->packs) pack_block(p);
    prefetch_next_block(p);
    unsigned other_rows = axes_of_kind(n->stage, AXIS_OUTPUT) & ~n->masks[stage_factor(n->stage, 1)];
    if (t->row_axis >= 0) other_rows &= ~(1U << t->row_axis);
    if (t->inner_row_axis >= 0) other_rows &= ~(1U << t->inner_row_axis);
    axis_order order = open_axes(n, other_rows & ~t->listed_axes);
    if (t->listed_axes)
        multiply_listed_rows(p);
    else if (t->row_axis >= 0)
        multiply_all_rows(p);
    else
        multiply_rows(p, zero, 1);
    close_axes(n, order);
    lir_end(f);
    for (int k = t->blocked - 1; k >= 0; k--) close_axis(n, t->depth_axes[k]);
    bind_axis(n, t->column_axis, 0);
}

/* Whole panels, and then one whose vectors are masked. */
static void multiply_exact_columns(product *p, const range *columns, int64_t width) {
    lir_function *f = p->nest->f;
    lir_value rest = lir_remainder(f, columns->count, width), whole = minus(f, columns->count, rest);
    if (columns->most >= width) {
        multiply_panel(p, lir_for(f, LIR_PARALLEL, lir_index(f, 0), whole, width), width);
        lir_end(f);
    }

    lir_if(f, lir_with(f, LIR_NE, rest, 0));
    p->columns_left = rest;
    multiply_panel(p, whole, min64(width, round_up(columns->most, p->tile->lanes)));
    lir_end(f);
}

void lower_product(nest *n) {
    const stage *s = n->stage;
    product p = {.nest = n, .tile = &s->registers, .dtype = sum_type(s)};
    p.batch_axes = axes_of_kind(s, AXIS_OUTPUT) & n->masks[stage_factor(s, 1)] & ~(1U << p.tile->column_axis);
    if (p.tile->listed_axes) list_rows(&p);
    pace_prefetching(&p);

    p.batch = open_axes(n, p.batch_axes);
    const range *columns = &n->ranges[p.tile->column_axis];
    int64_t width = (int64_t)p.tile->lanes * p.tile->vectors;
    if (stops_exactly(s, p.tile->column_axis))
        multiply_exact_columns(&p, columns, width);
    else
        in_steps(&p, columns, width, multiply_panel);
    close_axes(n, p.batch);
}
