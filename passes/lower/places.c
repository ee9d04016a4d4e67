/* Where an access lies, at the indices that a nest has reached. */
#include "passes/lower/access.h"
#include <stdlib.h>

static lir_value add_term(lir_function *f, lir_value sum, lir_value index, int64_t stride) {
    lir_value term = lir_with_bits(f, LIR_MUL, index, stride);
    return sum ? lir_binary(f, LIR_ADD, sum, term) : term;
}

/* A distance that has no part within the periods that it spans, once those have shrunk to the run's lengths. */
static lir_value at_run_time(nest *n, const stage_access *x, int64_t distance) {
    lir_value ends = lir_index(n->f, 1);
    for (unsigned within = dense_axes_within(n->stage, x, llabs(distance)); within; within &= within - 1) {
        distance /= n->stage->axes[__builtin_ctz(within)].extent;
        ends = times(n->f, needed_extent(n, __builtin_ctz(within)), ends);
    }
    return lir_with_bits(n->f, LIR_MUL, ends, distance);
}

lir_value offset_of(nest *n, const stage_access *x, int64_t offset) {
    int64_t period = 0;
    for (unsigned within = dense_axes_within(n->stage, x, llabs(offset)); within; within &= within - 1)
        period = max64(period, period_along(n->stage, x, __builtin_ctz(within)));
    if (!period) return lir_index(n->f, offset);
    lir_value inner = offset_of(n, x, offset % period);
    return plus(n->f, inner, at_run_time(n, x, offset / period * period));
}

lir_value stride_along(nest *n, const stage_access *x, int axis) { return offset_of(n, x, x->index.stride[axis]); }

/* Scratch holds just the current tile, so it is indexed from the tile's start. */
lir_value first_lane_index(nest *n, const stage_access *x) {
    lir_value sum = offset_of(n, x, x->index.offset);
    for (int a = 0; a < n->stage->axis_count; a++)
        if (x->index.stride[a] && !(x->buffer && x->buffer->at.storage == STORAGE_SCRATCH))
            sum = plus(n->f, sum, times(n->f, n->ranges[a].start, stride_along(n, x, a)));

    /* The indices of outer loops go first, so that their part of the sum can leave the inner ones. */
    for (unsigned done = 0;;) {
        int oldest = -1;
        for (int a = 0; a < n->stage->axis_count; a++)
            if (x->index.stride[a] && n->index[a] && !(done >> a & 1) && (oldest < 0 || n->index[a] < n->index[oldest]))
                oldest = a;
        if (oldest < 0) return sum;
        sum = plus(n->f, sum, times(n->f, n->index[oldest], stride_along(n, x, oldest)));
        done |= 1U << oldest;
    }
}

int64_t shift_of(const nest *n, const stage_access *x) {
    int64_t sum = 0;
    for (int a = 0; a < n->stage->axis_count; a++) sum += n->shift[a] * x->index.stride[a];
    return sum;
}

lir_value address_of(nest *n, int access) {
    const stage_access *x = &n->stage->accesses.items[access];
    lir_value first = n->step ? n->step->addresses[access] : 0;
    if (!first) first = lir_offset(n->f, n->pointers[access], first_lane_index(n, x), x->buffer->dtype);
    if (n->step) n->step->addresses[access] = first;
    if (row_offset_of(n, access)) first = lir_offset(n->f, first, row_offset_of(n, access), x->buffer->dtype);
    if (!x->dense_axes) return lir_at(n->f, first, shift_of(n, x), x->buffer->dtype);

    for (int a = 0; a < n->stage->axis_count; a++)
        first =
            lir_offset(n->f, first, lir_with_bits(n->f, LIR_MUL, stride_along(n, x, a), n->shift[a]), x->buffer->dtype);
    return first;
}

int64_t lane_stride(const nest *n, const stage_access *x) { return n->lanes > 1 ? x->index.stride[n->vector_axis] : 0; }

lir_value computed_index(nest *n, int a) {
    lir_function *f = n->f;
    const axis *computed = &n->stage->axes[a];
    lir_value index = evaluate(n, computed->expr);
    int64_t last = min64(computed->extent - 1, scalar_highest(lir_dtype(f, index)).i);
    index = lir_max(f, index, number_like(f, index, 0));
    return lir_min(f, index, lir_constant(f, lir_dtype(f, index), (scalar){.i = last}));
}

lir_value computed_offset(nest *n, const stage_access *x, int a, kn_dtype dtype) {
    lir_function *f = n->f;
    if (n->stage->axes[a].kind != AXIS_DYNAMIC || !x->index.stride[a]) return 0;
    lir_value index = lir_convert(f, computed_index(n, a), dtype);
    if (x->dense_axes >> a & 1)
        index = lir_min(f, index, lir_convert(f, lir_with(f, LIR_SUB, needed_extent(n, a), 1), dtype));
    return times(f, index, lir_convert(f, stride_along(n, x, a), dtype));
}

lir_value further_index(nest *n, const stage_access *x, kn_dtype dtype, int64_t step) {
    lir_function *f = n->f;
    lir_value sum = step ? add_term(f, 0, lir_ramp(f, dtype, n->lanes), step) : 0;
    for (int a = 0; a < n->stage->axis_count; a++) {
        lir_value offset = computed_offset(n, x, a, dtype);
        if (offset) sum = sum ? plus(f, sum, offset) : offset;
    }
    return sum;
}

kn_dtype offset_type(const nest *n, const stage_access *x) {
    return x->buffer->size <= INT32_MAX ? KN_I32 : lir_index_type(n->f);
}

lir_value locate(nest *n, int access, int64_t widest, int64_t *step) {
    const stage_access *x = &n->stage->accesses.items[access];
    kn_dtype offsets = offset_type(n, x);
    lir_value pointer = address_of(n, access), computed = further_index(n, x, offsets, 0);
    *step = lane_stride(n, x);
    if (*step < 0 || *step > widest || (computed && lir_lanes(n->f, computed) > 1)) {
        lir_value lanes = *step ? add_term(n->f, 0, lir_ramp(n->f, offsets, n->lanes), *step) : 0;
        computed = computed && lanes ? lir_binary(n->f, LIR_ADD, computed, lanes) : computed ? computed : lanes;
        *step = 1;
    }
    return computed ? lir_offset(n->f, pointer, computed, x->buffer->dtype) : pointer;
}
