/* The generated matrix product. For each panel of columns and block of depth, blocks of rows keep their sums in
 * registers: a step loads a few vectors of one factor and broadcasts a few scalars of the other. The scalar factor is
 * read in place at any strides, which is why transposes and convolution windows need no copy. */
#include "passes/lower/product.h"

enum { MOST_SUMS = 32 };

/* Runs `body` over a range in steps, and once more, for a known count, on whatever remainder the tile has. */
static void in_steps(product *p, const range *r, int64_t step, void (*body)(product *, lir_value, int64_t)) {
    lir_function *f = p->nest->f;
    int64_t remainders[2] = {r->most % step, r->least % step};
    lir_value zero = lir_index(f, 0), rest = remainders[0] || remainders[1] ? lir_remainder(f, r->count, step) : zero;
    lir_value whole = lir_binary(f, LIR_SUB, r->count, rest);
    if (r->most >= step) {
        body(p, for_range(f, LIR_PARALLEL, r, whole, step, step), step);
        lir_end(f);
    }
    for (int i = 0; i < 2; i++) {
        if (!remainders[i] || (i && remainders[1] == remainders[0])) continue;
        lir_if(f, lir_with_bits(f, LIR_EQ, rest, remainders[i]));
        body(p, whole, remainders[i]);
        lir_end(f);
    }
}

static int64_t row_offset(const product *p, const affine *index, int row) {
    const register_tile *t = p->tile;
    return (t->row_axis < 0 ? 0 : index->stride[t->row_axis] * (row / inner_rows(p))) +
           (t->inner_row_axis < 0 ? 0 : index->stride[t->inner_row_axis] * (row % inner_rows(p)));
}

static lir_value active_lanes(const product *p, int vector) {
    return lir_index(p->nest->f, p->width - (int64_t)vector * p->tile->lanes);
}

static lir_value computed_scalar(const product *p, int row) {
    nest n = *p->nest;
    const register_tile *t = p->tile;
    forget_values(&n);
    if (t->row_axis >= 0) n.index[t->row_axis] = lir_with_bits(n.f, LIR_ADD, n.index[t->row_axis], row / inner_rows(p));
    if (t->inner_row_axis >= 0) n.index[t->inner_row_axis] = lir_index(n.f, row % inner_rows(p));
    return evaluate(&n, stage_factor(n.stage, 0));
}

static void multiply_step(const product *p, lir_value scalars, lir_value panel, int rows, int vectors,
                          const lir_value *sums) {
    nest *n = p->nest;
    lir_function *f = n->f;
    int lanes = p->tile->lanes;
    const stage_access *x = plain_load(n->stage, stage_factor(n->stage, 0));
    lir_value loaded[MOST_SUMS];
    for (int v = 0; v < vectors; v++) {
        loaded[v] = lir_load(f, lir_at(f, panel, v * p->vector_stride, p->stored), carrier_of(p->stored), lanes,
                             p->tile->packs ? 0 : active_lanes(p, v));
        if (p->stored != p->dtype) loaded[v] = expand_cast(f, loaded[v], p->stored, p->dtype);
    }
    for (int row = 0; row < rows; row++) {
        lir_value one = x ? lir_load(f, lir_at(f, scalars, row_offset(p, &x->index, row), p->dtype), p->dtype, 1, 0)
                          : computed_scalar(p, row);
        lir_value spread = lir_splat(f, one, lanes);
        for (int v = 0; v < vectors; v++) {
            lir_value sum = sums[row * vectors + v];
            lir_set(f, sum, expand_multiply_add(f, p->multiply, spread, loaded[v], lir_get(f, sum)));
        }
    }
}

/* The innermost loop, from `start` on. It is cut into beats, so that prefetching stays out of it; and it moves its own
 * pointers, so that a step has next to no other instructions than loads and multiply-adds. */
static void multiply_along(const product *p, lir_value start, lir_value count, lir_value panel, int rows, int vectors,
                           const lir_value *sums) {
    nest *n = p->nest;
    lir_function *f = n->f;
    int a = p->tile->depth_axes[p->tile->depth_count - 1];
    int64_t most = p->block_extents[a];
    const stage_access *x = plain_load(n->stage, stage_factor(n->stage, 0));
    bind_axis(n, a, start);
    lir_value scalars_at = lir_variable(f, x ? address_of(n, (int)(x - n->stage->accesses.items)) : panel);
    lir_value panel_at = lir_variable(f, panel), zero = lir_index(f, 0);

    lir_value first =
        lir_for_some(f, LIR_REDUCTION, zero, most > p->steps_in_beat ? count : lir_index(f, 1), p->steps_in_beat);
    fetch_some(f, &p->factors);
    fetch_some(f, &n->streams);
    lir_value steps = lir_binary(f, LIR_SUB, count, first);
    if (most > p->steps_in_beat)
        steps = p->steps_in_beat > 1 ? lir_min(f, steps, lir_index(f, p->steps_in_beat)) : lir_index(f, 1);

    lir_value step = lir_for_some(f, LIR_REDUCTION, zero, steps, 1);
    bind_axis(n, a, lir_binary(f, LIR_ADD, lir_binary(f, LIR_ADD, start, first), step));
    lir_value scalars = lir_get(f, scalars_at);
    panel = lir_get(f, panel_at);
    multiply_step(p, scalars, panel, rows, vectors, sums);
    if (x) lir_set(f, scalars_at, lir_at(f, scalars, x->index.stride[a], p->dtype));
    lir_set(f, panel_at, lir_at(f, panel, p->panel_strides[a], p->stored));
    lir_end(f);
    close_axis(n, a);
}

static void apply_epilogue(const product *p, int rows, int vectors, const lir_value *sums) {
    nest n = *p->nest;
    const register_tile *t = p->tile;
    n.step = &(struct step_memory){.addresses = ARENA_NEW(n.f->arena, lir_value, n.stage->accesses.count)};
    n.vector_axis = t->column_axis;
    n.lanes = t->lanes;
    for (int i = 0; i < rows * vectors; i++) {
        int row = i / vectors, vector = i % vectors;
        if (t->row_axis >= 0) n.shift[t->row_axis] = row / inner_rows(p);
        if (t->inner_row_axis >= 0) n.shift[t->inner_row_axis] = row % inner_rows(p);
        n.shift[t->column_axis] = (int64_t)vector * t->lanes;
        n.active = active_lanes(p, vector);
        lir_set(n.f, sums[i], with_epilogue(&n, lir_get(n.f, sums[i])));
    }
}

static void store_sums(const product *p, int rows, int vectors, const lir_value *sums) {
    lir_function *f = p->nest->f;
    lir_value result = address_of(p->nest, 0), places[MOST_SUMS];
    for (int i = 0; i < rows * vectors; i++)
        places[i] =
            lir_at(f, result,
                   row_offset(p, stage_store(p->nest->stage), i / vectors) + (int64_t)(i % vectors) * p->tile->lanes,
                   p->dtype);
    int64_t known;
    if (!lir_is_integer(f, p->continues, &known) || known) {
        lir_if(f, p->continues);
        for (int i = 0; i < rows * vectors; i++) {
            lir_value earlier = lir_load(f, places[i], p->dtype, p->tile->lanes, active_lanes(p, i % vectors));
            lir_set(f, sums[i], lir_binary(f, LIR_ADD, earlier, lir_get(f, sums[i])));
        }
        lir_end(f);
    }
    if (p->nest->stage->epilogue) {
        lir_if(f, p->finishes);
        apply_epilogue(p, rows, vectors, sums);
        lir_end(f);
    }
    for (int i = 0; i < rows * vectors; i++) {
        lir_value active = active_lanes(p, i % vectors);
        lir_store(f, places[i], lir_get(f, sums[i]), active);
    }
}

static void multiply_rows(product *p, lir_value first_row, int64_t count) {
    nest *n = p->nest;
    lir_function *f = n->f;
    const register_tile *t = p->tile;
    int rows = (int)count * inner_rows(p), vectors = (int)ceil_div(p->width, t->lanes);
    if (t->row_axis >= 0) bind_axis(n, t->row_axis, first_row);
    lir_value sums[MOST_SUMS], zero = lir_splat(f, lir_number(f, p->dtype, 0), t->lanes), panel = p->panel;
    for (int i = 0; i < rows * vectors; i++) sums[i] = lir_variable(f, zero);

    lir_value start = p->depth_start, steps = p->depth_count;
    for (int k = t->blocked; k < t->depth_count - 1; k++) {
        lir_value step = lir_for_some(f, LIR_REDUCTION, lir_index(f, 0), steps, 1);
        bind_axis(n, t->depth_axes[k], lir_binary(f, LIR_ADD, start, step));
        panel = lir_offset(f, panel, lir_with_bits(f, LIR_MUL, step, p->panel_strides[t->depth_axes[k]]), p->stored);
        start = lir_index(f, 0);
        steps = n->ranges[t->depth_axes[k + 1]].count;
    }
    multiply_along(p, start, steps, panel, rows, vectors, sums);
    for (int k = t->depth_count - 2; k >= t->blocked; k--) close_axis(n, t->depth_axes[k]);

    store_sums(p, rows, vectors, sums);
    if (t->row_axis >= 0) bind_axis(n, t->row_axis, 0);
}

static void find_panel(product *p) {
    nest *n = p->nest, at = *n;
    const register_tile *t = p->tile;
    int64_t size = round_up(p->width, t->lanes);
    p->vector_stride = t->lanes;
    if (t->packs) {
        for (int k = t->depth_count - 1; k >= t->blocked; size *= n->ranges[t->depth_axes[k--]].most)
            p->panel_strides[t->depth_axes[k]] = size;
        pack_panel(&at, p->panel_strides, p->depth_start, p->depth_count, p->column, p->width);
        p->panel = n->panel;
        return;
    }
    const stage_access *x = stored_factor(n->stage);
    p->stored = x->buffer->dtype;
    for (int a = 0; a < n->stage->axis_count; a++) p->panel_strides[a] = x->index.stride[a];
    at.index[t->depth_axes[t->blocked]] = p->depth_start;
    p->vector_stride *= x->index.stride[t->column_axis];
    p->panel = address_of(&at, (int)(x - n->stage->accesses.items));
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
    p->continues = lir_binary(f, LIR_LT, zero,
                              n->stage->accumulates ? progress : lir_binary(f, LIR_ADD, progress, p->depth_start));
    p->finishes = lir_binary(f, LIR_EQ, terms_left(p), zero);
    find_panel(p);
    prefetch_next_block(p);
    unsigned other_rows = axes_of_kind(n->stage, AXIS_OUTPUT) & ~n->masks[stage_factor(n->stage, 1)];
    if (t->row_axis >= 0) other_rows &= ~(1U << t->row_axis);
    if (t->inner_row_axis >= 0) other_rows &= ~(1U << t->inner_row_axis);
    axis_order order = open_axes(n, other_rows);
    if (t->row_axis >= 0)
        in_steps(p, &n->ranges[t->row_axis], t->rows / inner_rows(p), multiply_rows);
    else
        multiply_rows(p, zero, 1);
    close_axes(n, order);
    lir_end(f);
    for (int k = t->blocked - 1; k >= 0; k--) close_axis(n, t->depth_axes[k]);
    bind_axis(n, t->column_axis, 0);
}

void lower_product(nest *n) {
    const stage *s = n->stage;
    product p = {.nest = n, .tile = &s->registers, .dtype = s->accesses.items[0].buffer->dtype};
    p.stored = p.dtype;
    p.multiply = s->exprs.items[s->value].op;
    p.batch_axes = axes_of_kind(s, AXIS_OUTPUT) & n->masks[stage_factor(s, 1)] & ~(1U << p.tile->column_axis);
    pace_prefetching(&p);

    p.batch = open_axes(n, p.batch_axes);
    in_steps(&p, &n->ranges[p.tile->column_axis], (int64_t)p.tile->lanes * p.tile->vectors, multiply_panel);
    close_axes(n, p.batch);
}
