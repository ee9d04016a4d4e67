/* Packs a block of a product's vector factor into a panel. In general that evaluates its expression a vector at a
 * time; a factor that is contiguous along the depth is transposed through registers instead. */
#include "passes/lower/nest.h"

/* One vector of columns, along the depth axis `axis`, from `first` (in the panel) up to `count`. */
typedef struct strip {
    int axis;
    lir_value start, first, count, to;
    int64_t stride;
} strip;

static void transpose_strip(nest *n, strip *s, int access) {
    lir_function *f = n->f;
    lir_value whole = lir_binary(f, LIR_SUB, s->count, lir_with(f, LIR_REM, s->count, n->lanes));
    bind_axis(n, s->axis, s->start);
    transpose_rows(n, access, n->stage->exprs.items[stage_factor(n->stage, 1)].dtype, s->to, s->stride, whole, false);
    s->first = whole;
}

static void evaluate_strip(nest *n, const strip *s, lir_value column, int64_t from, int64_t width) {
    lir_function *f = n->f;
    kn_dtype dtype = sum_type(n->stage);
    lir_value step = lir_for(f, LIR_PARALLEL, s->first, s->count, 1);
    lir_value to = lir_offset(f, s->to, lir_with_bits(f, LIR_MUL, step, s->stride), dtype);
    bind_axis(n, s->axis, lir_binary(f, LIR_ADD, s->start, step));
    forget_values(n);
    for (int64_t done = from; done < width; done += n->lanes) {
        n->active = width - done < n->lanes ? lir_index(f, width - done) : 0;
        bind_axis(n, n->vector_axis, lir_with_bits(f, LIR_ADD, column, done));
        lir_value value = lir_splat(f, evaluate(n, stage_factor(n->stage, 1)), n->lanes);
        lir_store(f, lir_at(f, to, done - from, dtype), value, 0);
    }
    n->active = 0;
    lir_end(f);
}

static void pack_strips(nest *n, strip all, lir_value column, int64_t width, bool has_rest) {
    lir_function *f = n->f;
    const stage_access *x = load_of_vectors(n->stage);
    kn_dtype dtype = sum_type(n->stage);
    bool transposes = x && x->index.stride[all.axis] == 1 && x->index.stride[n->vector_axis] != 1 && n->lanes > 1 &&
                      n->ranges[all.axis].most >= n->lanes;
    int64_t transposed = transposes ? width / n->lanes * n->lanes : 0;
    if (transposed) {
        strip s = all;
        lir_value done = lir_for(f, LIR_VECTOR, lir_index(f, 0), lir_index(f, transposed), n->lanes);
        lir_value first_column = lir_binary(f, LIR_ADD, column, done);
        s.to = lir_offset(f, all.to, done, dtype);
        bind_axis(n, n->vector_axis, first_column);
        transpose_strip(n, &s, (int)(x - n->stage->accesses.items));
        if (has_rest) evaluate_strip(n, &s, first_column, 0, n->lanes);
        lir_end(f);
    }
    all.to = lir_at(f, all.to, transposed, dtype);
    if (transposed < width) evaluate_strip(n, &all, column, transposed, width);
}

void pack_panel(nest *n, const int64_t *strides, lir_value depth_start, lir_value depth_count, lir_value column,
                int64_t width) {
    lir_function *f = n->f;
    const register_tile *t = &n->stage->registers;
    const stage_access *x = load_of_vectors(n->stage);
    int along = t->depth_count - 1;
    for (int k = t->blocked; x && k < t->depth_count; k++)
        if (x->index.stride[t->depth_axes[k]] == 1 && n->ranges[t->depth_axes[k]].most >= t->lanes) along = k;
    n->vector_axis = t->column_axis;
    n->lanes = t->lanes;
    lir_value zero = lir_index(f, 0), to = n->panel;
    for (int k = t->blocked; k < t->depth_count; k++) {
        int a = t->depth_axes[k];
        if (k == along) continue;
        lir_value step = lir_for(f, LIR_PARALLEL, zero, k == t->blocked ? depth_count : n->ranges[a].count, 1);
        bind_axis(n, a, k == t->blocked ? lir_binary(f, LIR_ADD, depth_start, step) : step);
        to = lir_offset(f, to, lir_with_bits(f, LIR_MUL, step, strides[a]), sum_type(n->stage));
    }
    int a = t->depth_axes[along];
    bool blocked = along == t->blocked;
    strip all = {a, blocked ? depth_start : zero, zero, blocked ? depth_count : n->ranges[a].count, to, strides[a]};
    pack_strips(n, all, column, width,
                n->ranges[a].most % t->lanes || n->ranges[a].least % t->lanes || (blocked && t->block % t->lanes));
    for (int k = t->blocked; k < t->depth_count - 1; k++) lir_end(f);
}
