/* Loops over a stage's axes, and its expressions at the indices that they have reached. */
#include "passes/lower/nest.h"
#include <stdlib.h>

void bind_axis(nest *n, int axis, lir_value index) {
    n->index[axis] = index;
    for (int e = 0; e < n->stage->exprs.count; e++)
        if (n->masks[e] >> axis & 1) n->values[e] = 0;
}

void forget_values(nest *n) {
    for (int e = 0; e < n->stage->exprs.count; e++) n->values[e] = 0;
}

static lir_value add_term(lir_function *f, lir_value sum, lir_value index, int64_t stride) {
    lir_value term = lir_with_bits(f, LIR_MUL, index, stride);
    return sum ? lir_binary(f, LIR_ADD, sum, term) : term;
}

/* Scratch holds just the current tile, so it is indexed from the tile's start. */
static lir_value first_lane_index(nest *n, const stage_access *x) {
    lir_value sum = lir_index(n->f, x->index.offset);
    for (int a = 0; a < n->stage->axis_count; a++)
        if (x->index.stride[a] && !(x->buffer && x->buffer->at.storage == STORAGE_SCRATCH))
            sum = add_term(n->f, sum, n->ranges[a].start, x->index.stride[a]);
    for (int a = 0; a < n->stage->axis_count; a++)
        if (x->index.stride[a] && n->index[a]) sum = add_term(n->f, sum, n->index[a], x->index.stride[a]);
    return sum;
}

lir_value address_of(nest *n, int access) {
    const stage_access *x = &n->stage->accesses.items[access];
    return lir_offset(n->f, n->pointers[access], first_lane_index(n, x), x->buffer->dtype);
}

/* While the loop goes through one group of pages, it fetches the next group, from all its pages in turn. */
static void read_ahead(nest *n) {
    lir_function *f = n->f;
    const stage_access *x = &n->stage->accesses.items[n->stage->reads_ahead];
    int64_t element = (int64_t)kn_dtype_size(x->buffer->dtype), step = n->lanes * element,
            group = PAGES_READ_AHEAD * PAGE_BYTES;
    lir_value offset = lir_with_bits(f, LIR_MUL, first_lane_index(n, x), element);
    lir_value within = lir_with_bits(f, LIR_AND, offset, group - 1);
    lir_value page =
        lir_with_bits(f, LIR_MUL, lir_with_bits(f, LIR_AND, within, (PAGES_READ_AHEAD - 1) * step), PAGE_BYTES / step);
    lir_value place = lir_with_bits(f, LIR_AND, lir_with_bits(f, LIR_DIV, within, PAGES_READ_AHEAD), -step);
    lir_value next =
        lir_binary(f, LIR_ADD, lir_binary(f, LIR_SUB, offset, within), lir_binary(f, LIR_ADD, page, place));
    for (int64_t done = 0; done < step; done += CACHE_LINE_BYTES)
        lir_prefetch(f, lir_at(f, lir_offset(f, n->pointers[n->stage->reads_ahead], next, KN_U8), group + done, KN_U8));
}

void fetch_ahead(nest *n) {
    if (n->stage->reads_ahead) read_ahead(n);
    if (!n->ahead) return;
    lir_value next = lir_get(n->f, n->ahead);
    for (int64_t done = 0; done < n->lanes * (int64_t)kn_dtype_size(n->ahead_type); done += CACHE_LINE_BYTES)
        lir_prefetch(n->f, lir_at(n->f, next, done, KN_U8));
    lir_set(n->f, n->ahead, lir_at(n->f, next, n->lanes, n->ahead_type));
}

static int64_t lane_stride(const nest *n, const stage_access *x) {
    return n->lanes > 1 ? x->index.stride[n->vector_axis] : 0;
}

/* What the lanes and the computed indices add to the first lane's index, or 0. */
static lir_value further_index(nest *n, const stage_access *x, kn_dtype dtype, int64_t step) {
    lir_function *f = n->f;
    lir_value sum = step ? add_term(f, 0, lir_ramp(f, dtype, n->lanes), step) : 0;
    for (int a = 0; a < n->stage->axis_count; a++) {
        const axis *computed = &n->stage->axes[a];
        if (computed->kind != AXIS_DYNAMIC || !x->index.stride[a]) continue;
        lir_value index = evaluate(n, computed->expr);
        int64_t last = min64(computed->extent - 1, scalar_highest(lir_dtype(f, index)).i);
        index = lir_max(f, index, number_like(f, index, 0));
        index = lir_min(f, index, lir_constant(f, lir_dtype(f, index), (scalar){.i = last}));
        sum = add_term(f, sum, lir_convert(f, index, dtype), x->index.stride[a]);
    }
    return sum;
}

/* A scalar pointer if the lanes are `*step` apart, for a step up to `widest`; else a vector of pointers. */
static lir_value locate(nest *n, int access, int64_t widest, int64_t *step) {
    const stage_access *x = &n->stage->accesses.items[access];
    kn_dtype offsets = x->buffer->size <= INT32_MAX ? KN_I32 : lir_index_type(n->f);
    lir_value pointer = address_of(n, access), computed = further_index(n, x, offsets, 0);
    *step = lane_stride(n, x);
    if (*step < 0 || *step > widest || (computed && lir_lanes(n->f, computed) > 1)) {
        lir_value lanes = *step ? add_term(n->f, 0, lir_ramp(n->f, offsets, n->lanes), *step) : 0;
        computed = computed && lanes ? lir_binary(n->f, LIR_ADD, computed, lanes) : computed ? computed : lanes;
        *step = 1;
    }
    return computed ? lir_offset(n->f, pointer, computed, x->buffer->dtype) : pointer;
}

static lir_value load(nest *n, int access) {
    lir_function *f = n->f;
    kn_dtype dtype = carrier_of(n->stage->accesses.items[access].buffer->dtype);
    int64_t step;
    lir_value pointer = locate(n, access, 2, &step);
    if (step < 2) return lir_load(f, pointer, dtype, step ? n->lanes : 1, n->active);
    lir_value covered =
        lir_with(f, LIR_SUB, lir_with(f, LIR_MUL, n->active ? n->active : lir_index(f, n->lanes), 2), 1);
    return lir_pick(f, lir_load(f, pointer, dtype, 2 * n->lanes, covered), 0, 2, n->lanes);
}

void store_result(nest *n, lir_value value) {
    lir_function *f = n->f;
    int64_t step;
    lir_value pointer = locate(n, 0, 1, &step);
    value = lir_splat(f, value, step ? n->lanes : 1);
    if (n->stage->accumulates) {
        lir_value before = lir_load(f, pointer, lir_dtype(f, value), lir_lanes(f, value), n->active);
        value = expand_op(f, n->stage->combine, lir_dtype(f, value), (lir_value[]){before, value});
    }
    lir_store(f, pointer, value, n->active);
}

static lir_value compute(nest *n, const expr *e) {
    if (e->kind == EXPR_CONSTANT) return expand_constant(n->f, e->dtype, e->value);
    if (e->kind == EXPR_LOAD) return load(n, e->operands[0]);
    if (e->kind == EXPR_INDEX) {
        const stage_access *x = &n->stage->accesses.items[e->operands[0]];
        lir_value first = lir_convert(n->f, first_lane_index(n, x), e->dtype);
        lir_value further = further_index(n, x, e->dtype, lane_stride(n, x));
        return further ? lir_binary(n->f, LIR_ADD, first, further) : first;
    }
    lir_value operands[3] = {0};
    for (int k = 0; k < expr_operand_count(e); k++) operands[k] = evaluate(n, e->operands[k]);
    if (e->op == IR_CAST) return expand_cast(n->f, operands[0], n->stage->exprs.items[e->operands[0]].dtype, e->dtype);
    return expand_op(n->f, e->op, e->dtype, operands);
}

lir_value evaluate(nest *n, int e) {
    if (!n->values[e]) n->values[e] = compute(n, &n->stage->exprs.items[e]);
    return n->values[e];
}

void hoist(nest *n) {
    unsigned bound = 0;
    for (int a = 0; a < n->stage->axis_count; a++) bound |= (unsigned)(n->index[a] != 0) << a;
    for (int e = 0; e < n->stage->exprs.count && n->stage->kind != STAGE_CONTRACT; e++)
        if (!(n->masks[e] & ~bound)) evaluate(n, e);
}

lir_value open_axis(nest *n, int axis) {
    axis_kind kind = n->stage->axes[axis].kind;
    hoist(n);
    lir_loop_kind label = kind == AXIS_OUTPUT ? LIR_PARALLEL : kind == AXIS_REDUCED ? LIR_REDUCTION : LIR_SERIAL;
    bind_axis(n, axis, lir_for(n->f, label, lir_index(n->f, 0), n->ranges[axis].count, 1));
    return n->index[axis];
}

void close_axis(nest *n, int axis) {
    lir_end(n->f);
    bind_axis(n, axis, 0);
}

static double spread(const stage *s, int a) {
    double sum = 0;
    EACH (x, s->accesses) sum += x.buffer ? (double)llabs(x.index.stride[a]) : 0;
    return sum;
}

axis_order open_axes(nest *n, unsigned axes) {
    axis_order order = {0};
    for (int a = 0; a < n->stage->axis_count; a++) {
        if (!(axes >> a & 1)) continue;
        int at = order.count++;
        for (; at > 0 && spread(n->stage, order.axes[at - 1]) < spread(n->stage, a); at--)
            order.axes[at] = order.axes[at - 1];
        order.axes[at] = a;
    }
    for (int i = 0; i < order.count; i++) open_axis(n, order.axes[i]);
    return order;
}

void close_axes(nest *n, axis_order order) {
    while (order.count) close_axis(n, order.axes[--order.count]);
}

static void run_vector(nest *n, lir_value index, lir_value active, void (*body)(nest *, void *), void *context) {
    n->active = active;
    bind_axis(n, n->vector_axis, index);
    body(n, context);
    bind_axis(n, n->vector_axis, 0);
}

void for_each_vector(nest *n, int axis, int lanes, void (*body)(nest *, void *), void *context) {
    if (axis < 0) {
        body(n, context);
        return;
    }
    lir_function *f = n->f;
    const range *r = &n->ranges[axis];
    bool has_tail = r->most % lanes || r->least % lanes;
    hoist(n);
    n->vector_axis = axis;
    n->lanes = lanes;
    lir_value zero = lir_index(f, 0);
    if (r->most <= lanes) {
        run_vector(n, zero, has_tail ? r->count : 0, body, context);
    } else if (has_tail && f->module->target->has_avx512 && n->stage->cycles >= CYCLES_THAT_HIDE_A_MASK) {
        lir_value index = lir_for(f, LIR_VECTOR, zero, r->count, lanes); /* one copy of a long body compiles faster */
        run_vector(n, index, lir_min(f, lir_binary(f, LIR_SUB, r->count, index), lir_index(f, lanes)), body, context);
        lir_end(f);
    } else {
        lir_value rest = has_tail ? lir_with(f, LIR_REM, r->count, lanes) : zero,
                  whole = lir_binary(f, LIR_SUB, r->count, rest);
        run_vector(n, lir_for(f, LIR_VECTOR, zero, whole, lanes), 0, body, context);
        lir_end(f);
        if (has_tail) {
            lir_if(f, lir_binary(f, LIR_LT, zero, rest));
            run_vector(n, whole, rest, body, context);
            lir_end(f);
        }
    }
    n->lanes = 1;
    n->active = 0;
}
