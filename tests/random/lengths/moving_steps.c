/* Steps that map, move, index and reduce. */
#include "tests/random/lengths/twins.h"

static int any_axis(builder *b, kn_value x) { return pick(b, x->rank); }

static kn_value unary(builder *b, kn_value x) {
    switch (pick(b, 8)) {
    case 0: return kn_relu(kn_affine(x, 1, -0.054321));
    case 1: return kn_exp(kn_tanh(x));
    case 2: return kn_log(kn_affine(kn_square(x), 1, 1.5));
    case 3: return kn_gelu(x);
    case 4: return kn_add(kn_imag(x), kn_ones_like(x));
    case 5: return x->rank ? kn_everett(kn_affine(x, 1, 0.04321)) : x;
    case 6: return kn_imag(kn_mul(kn_complex(x, kn_sin(x)), kn_complex(kn_cos(x), kn_tanh(x))));
    default: return kn_affine(x, 0.75, 0.25);
    }
}

static kn_value binary(builder *b, kn_value x) {
    form f = form_of(x);
    for (int d = 0; d < x->rank; d++)
        if (pick(b, 2)) f = with_fixed_axis(f, d, 1);
    kn_value y = pick(b, 2) ? value_like(b, x) : weight_of(b, f);
    switch (pick(b, 5)) {
    case 0: return kn_sub(y, x);
    case 1: return kn_mul(x, kn_tanh(y));
    case 2: return kn_div(x, kn_affine(kn_square(y), 1, 1));
    case 3: return kn_where(input_of(b, KN_BOOL, form_of(y)), x, y);
    default: return kn_add(x, y);
    }
}

/* A fixed axis gives its first elements, as a table of positions does. */
static kn_value table(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int axis = any_axis(b, x);
    form f = {.shape.rank = x->rank - axis};
    for (int d = 0; d < f.shape.rank; d++) f = with_fixed_axis(f, d, d ? 1 : bound_of(b, x, axis));
    kn_value rows = weight_of(b, f);
    return kn_mul(x, b->exact ? kn_narrow(rows, 0, 0, kn_dim(x, axis)) : rows);
}

static kn_value reshape(builder *b, kn_value x) {
    int first = any_axis(b, x), last = first + pick(b, x->rank - first);
    if (!x->rank || !pick(b, 6)) return kn_unsqueeze(x, pick(b, x->rank + 1));
    kn_value merged = kn_flatten(x, first, last);
    if (pick(b, 2)) return merged;
    return kn_reshape(kn_mul(merged, input_of(b, b->gen.real, form_of(merged))), kn_shape_of(x));
}

static kn_value split_axis(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int64_t parts = 2 + pick(b, 3);
    if (has_length(b, x, -1) || kn_dim(x, -1) % parts) return NULL;
    kn_shape shape = kn_shape_of(x);
    shape.dims[x->rank - 1] = parts;
    shape.dims[shape.rank++] = kn_dim(x, -1) / parts;
    return kn_reshape(x, shape);
}

static kn_value transpose(builder *b, kn_value x) {
    int first = any_axis(b, x);
    return x->rank ? kn_transpose(x, first, any_axis(b, x)) : NULL;
}

static int64_t slice_end(builder *b, int64_t bound) {
    int64_t distance = pick(b, min64(bound, 4));
    return pick(b, 2) ? KN_OPEN : pick(b, 2) ? distance : -1 - distance;
}

static kn_value slice(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int axis = any_axis(b, x);
    int64_t bound = bound_of(b, x, axis), start = slice_end(b, bound), stop = slice_end(b, bound);
    int64_t step = pick(b, 2) ? 1 : 1 + pick(b, 3);
    switch (pick(b, 6)) {
    case 0: return kn_flip(x, axis);
    case 1: return kn_slice(x, axis, start, stop, -step);
    case 2: return start == KN_OPEN ? NULL : kn_narrow(x, axis, start, 1 + pick(b, start < 0 ? -start : bound - start));
    case 3: return ir_window(x, axis, 1 + pick(b, min64(3, (bound - 1) / step + 1)), 1 + (stop & 1), step);
    default: return kn_slice(x, axis, start, stop, step);
    }
}

static kn_value join(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int axis = any_axis(b, x), before = pick(b, 4) - 1, after = pick(b, 4) - 1;
    kn_value parts[3] = {x, x, x};
    switch (pick(b, 7)) {
    case 0:
    case 1:
        b->has_empty_value |= kn_dim(x, axis) + min64(before, 0) + min64(after, 0) <= 0;
        return bound_of(b, x, axis) < 3 ? NULL : kn_pad(x, axis, before, after, 0.25 * pick(b, 2));
    case 2: return kn_stack(2, (kn_value[]){x, value_like(b, x)}, axis + (before & 1));
    case 3: return kn_tile(x, KN_SHAPE(1 + (before & 1), 1 + (after & 1)));
    case 4:
        if (bound_of(b, x, axis) % 2) return NULL;
        kn_split(x, axis, 2, NULL, parts);
        return kn_mul(parts[0], kn_tanh(parts[1]));
    default:
        parts[before & 1] = input_of(b, b->gen.real, with_any_axis(b, form_of(x), axis));
        return kn_concat(2 + (after & 1), parts, axis);
    }
}

static kn_value triangle(builder *b, kn_value x) {
    int diagonal = pick(b, 5) - 2;
    return x->rank < 2 ? NULL : pick(b, 2) ? kn_tril(x, diagonal) : kn_triu(x, diagonal);
}

/* The same number as one of the graph's lengths, but data decides it. */
static kn_value counted(builder *b, int index) {
    kn_value list = input_of(b, KN_F32, with_own_length(b, (form){0}, 0, index));
    return kn_sum(kn_lt(list, kn_scalar(list->graph, 2)));
}

/* Cuts or fills an axis to another length, or to its bound. */
static kn_value other_length(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int axis = any_axis(b, x), index = pick(b, LENGTH_COUNT);
    int64_t bound = bound_of(b, x, axis);
    bool is_whole = b->tape->bounds[index] > bound || !pick(b, 3);
    kn_value length = pick(b, 2) ? counted(b, index) : b->lengths[index];
    if (!b->exact) return kn_with_length(x, axis, is_whole ? NULL : length);
    return kn_pad(x, axis, 0, (is_whole ? bound : b->exact[index]) - kn_dim(x, axis), 0);
}

static kn_value padding(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int axis = any_axis(b, x), before = pick(b, 3), after = pick(b, 2) ? pick(b, 3) : 33 + pick(b, 9);
    return kn_pad(x, axis, before, after, 0.25 * pick(b, 2));
}

static kn_value head(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int axis = any_axis(b, x);
    int64_t count = 1 + pick(b, bound_of(b, x, axis));
    return kn_slice(x, axis, 0, min64(count, kn_dim(x, axis)), 1);
}

static kn_value averaged(kn_value sum, kn_value x, kn_shape axes) {
    return kn_div(sum, kn_add(kn_cast(kn_count_over(x, axes), x->dtype), kn_scalar(x->graph, 1)));
}

static kn_value made_finite(kn_value x) {
    return kn_where(kn_or(kn_isnan(x), kn_isinf(x)), kn_scalar(x->graph, 0.5), x);
}

static kn_value reduce(builder *b, kn_value x) {
    kn_shape axes = {0};
    for (int d = 0; d < x->rank; d++)
        if (!pick(b, x->rank)) axes.dims[axes.rank++] = d;
    bool keep = pick(b, 3);
    switch (pick(b, 9)) {
    case 0: return made_finite(kn_mean_over(x, axes, keep));
    case 1: return made_finite(kn_variance_over(kn_tanh(x), axes, keep, false));
    case 2: return made_finite(kn_logsumexp_over(x, axes, keep));
    case 3: return kn_tanh(kn_prod_over(kn_affine(kn_tanh(x), 0.01, 1), axes, keep));
    case 4: return kn_max_over(kn_add(x, input_of(b, x->dtype, form_of(x))), axes, keep); /* no ties */
    case 5: return kn_sin(kn_cast(kn_argmin_over(input_of(b, x->dtype, form_of(x)), axes, keep), x->dtype));
    case 6: return axes.rank ? averaged(kn_cumsum(x, (int)axes.dims[0]), x, KN_AXES(axes.dims[0])) : NULL;
    default: return averaged(kn_sum_over(x, axes, keep), x, axes);
    }
}

static kn_value indexed(builder *b, kn_value x) {
    int axis = any_axis(b, x);
    if (!x->rank || bound_of(b, x, axis) < 4) return NULL;
    kn_dtype type = pick(b, 2) ? KN_I32 : KN_I64;
    form list = with_any_axis(b, (form){0}, 0), f = with_any_axis(b, form_of(x), axis);
    kn_value position = input_of(b, type, (form){0}), values = input_of(b, x->dtype, f);
    switch (pick(b, 6)) {
    case 0: return kn_gather(x, input_of(b, type, pick(b, 2) ? list : with_any_axis(b, list, 1)), axis);
    case 1: return kn_take_along_axis(x, input_of(b, type, f), axis);
    case 2: return kn_scatter(x, input_of(b, type, f), values, axis);
    case 3: return kn_tanh(kn_scatter_add(x, input_of(b, type, f), values, axis));
    case 4: return kn_slice_at(x, axis, position, 2);
    default: return bound_of(b, values, axis) > bound_of(b, x, axis) ? NULL : kn_update_at(x, axis, position, values);
    }
}

/* Keys of several types, often with ties. */
static kn_value sorted(builder *b, kn_value x) {
    if (!x->rank) return NULL;
    int axis = any_axis(b, x);
    kn_value keys = input_of(b, (kn_dtype[]){x->dtype, KN_F16, KN_U8, KN_I64, KN_BOOL}[pick(b, 5)], form_of(x)), order;
    if (pick(b, 2)) return kn_take_along_axis(x, kn_argsort(keys, axis, pick(b, 2)), axis);
    kn_topk(keys, 1 + pick(b, min64(4, bound_of(b, x, axis))), axis, &order);
    return kn_take_along_axis(x, order, axis);
}

const twin_step moving_steps[] = {
    {8, unary}, {10, binary},  {2, table},        {6, reshape}, {2, split_axis}, {6, transpose}, {7, slice},
    {6, join},  {1, triangle}, {5, other_length}, {8, reduce},  {3, indexed},    {2, sorted},    {0},
};

const twin_step fitting_steps[] = {{40, other_length}, {30, padding}, {15, head}, {10, slice}, {15, unary}, {0}};
