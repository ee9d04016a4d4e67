/* Views, and joining values. */
#include "frontend/ops/call.h"
#include "ir/graph/counts.h"
#include <inttypes.h>

static bool is_length_of(const ir_node *x, const ir_node *length) {
    for (int d = 0; d < x->rank; d++)
        if (ir_length_of(x, d) == length) return true;
    return false;
}

/* By the bounds, a length may have been divided to fit an axis whose size was stated. The free axis takes it instead.
 */
static ir_node *with_free_length(ir_node *x, ir_node *reshaped, int free_axis) {
    ir_lengths lengths = ir_lengths_of(reshaped);
    if (ir_failed(x->graph) || lengths.at[free_axis] || reshaped->shape[free_axis] == 1) return reshaped;

    ir_node *others = ir_length(x->graph, 1);
    bool has_moved = false;
    for (int d = 0; d < reshaped->rank; d++) {
        bool is_divided = lengths.at[d] && lengths.at[d]->op == IR_CHECK && !is_length_of(x, lengths.at[d]);
        if (is_divided) lengths.at[d] = NULL;
        has_moved |= is_divided;
        if (d != free_axis)
            others = ir_binary(IR_MUL, others, lengths.at[d] ? lengths.at[d] : ir_length(x->graph, reshaped->shape[d]));
    }
    if (!has_moved) return reshaped;

    lengths.at[free_axis] = ir_length_quotient(ir_count(x, all_axes(x), KN_I64), others);
    lengths.at[free_axis] =
        ir_checked_length(lengths.at[free_axis], 0, reshaped->shape[free_axis], "the size for the -1");
    return ir_repack(x, ir_dims_of(reshaped), lengths);
}

kn_value kn_reshape(kn_value x, kn_shape shape) {
    if (!BEGIN("reshape", x)) return refused(x);
    ir_dims dims = ir_dims_from(shape);
    int free_axis = -1;
    for (int d = 0; d < dims.rank && dims.rank <= KN_MAX_RANK; d++) {
        if (dims.at[d] != -1) continue;
        int64_t others = dims_size(dims.rank, ir_dims_with(dims, d, 1).at);
        if (others <= 0 || x->size % others)
            return refuse(x, "no size for the -1 gives %s the element count of %s",
                          dtype_describe(x->dtype, dims.rank, dims.at).text, IR_TYPE(x));
        dims.at[free_axis = d] = x->size / others;
    }

    x = carried(x);
    ir_node *reshaped = ir_reshape(x, dims);
    return end_op(x->lengths && free_axis >= 0 ? with_free_length(x, reshaped, free_axis) : reshaped);
}

kn_value kn_flatten(kn_value x, int first, int last) {
    if (!BEGIN("flatten", x)) return refused(x);
    if (x->rank == 0) x = ir_unsqueeze(carried(x), 0);
    int from = axis_of(x, first), to = axis_of(x, last);
    if (from > to) return refuse(x, "axis %d comes after axis %d of %s", first, last, IR_TYPE(x));
    ir_dims shape = ir_dims_with(ir_dims_of(x), from, dims_size(to - from + 1, x->shape + from));
    for (int d = from; d < to; d++) shape = ir_dims_remove(shape, from + 1);
    return end_op(ir_reshape(x, shape));
}

kn_value kn_squeeze(kn_value x, int axis) {
    if (!BEGIN("squeeze", x)) return refused(x);
    axis = axis_of(x, axis);
    if (kn_dim(x, axis) != 1) return refuse(x, "axis %d of %s does not have size 1", axis, IR_TYPE(x));
    return end_op(ir_squeeze(x, axis));
}

kn_value kn_unsqueeze(kn_value x, int axis) {
    if (!BEGIN("unsqueeze", x)) return refused(x);
    if (axis < -x->rank - 1 || axis > x->rank) return refuse(x, "new axis %d is out of range for %s", axis, IR_TYPE(x));
    return end_op(ir_unsqueeze(carried(x), axis < 0 ? axis + x->rank + 1 : axis));
}

kn_value kn_transpose(kn_value x, int first, int second) {
    if (!BEGIN("transpose", x)) return refused(x);
    ir_dims order = {.rank = x->rank};
    for (int d = 0; d < x->rank; d++) order.at[d] = d;
    first = axis_of(x, first);
    second = axis_of(x, second);
    return end_op(ir_permute(x, ir_dims_with(ir_dims_with(order, first, second), second, first)));
}

kn_value kn_permute(kn_value x, kn_shape order) {
    if (!BEGIN("permute", x)) return refused(x);
    if (axes_of(x, order) != all_axes(x)) return refuse(x, "the order must list every axis of %s once", IR_TYPE(x));
    ir_dims axes = ir_dims_from(order);
    for (int d = 0; d < x->rank; d++) axes.at[d] = axis_of(x, axes.at[d]);
    return end_op(ir_permute(x, axes));
}

kn_value kn_broadcast_to(kn_value x, kn_shape shape) {
    if (!BEGIN("broadcast_to", x)) return refused(x);
    return end_op(ir_broadcast(carried(x), ir_dims_from(shape)));
}

static int64_t slice_end(ir_node *x, int axis, int64_t given, int64_t open) {
    int64_t size = kn_dim(x, axis);
    if (given == KN_OPEN) return open;
    if (given >= -size && given <= size) return given < 0 ? given + size : given;
    ir_fail(x->graph, "the slice end %" PRId64 " is out of range for axis %d of %s", given, axis, IR_TYPE(x));
    return 0;
}

/* A fixed number of elements that start `back` before the end of an axis with a length, and need `reach` of it. */
static ir_node *last_elements(ir_node *x, int axis, int64_t back, int64_t reach, int64_t step, int64_t count) {
    ir_node *length = ir_length_of(x, axis);
    x = ir_if_at_least(x, length, ir_length(x->graph, reach));
    return ir_slice_at(x, axis, ir_length_plus(length, -back), step, NULL, count);
}

/* Where an end of a slice lies, cut off as in Python. Going backwards, that is from -1 to the last element. */
static ir_node *place_of_end(ir_node *length, int64_t given, bool is_open_at_last, int64_t step) {
    ir_node *lowest = ir_length(length->graph, -(step < 0)), *highest = ir_length_plus(length, -(step < 0));
    if (given == KN_OPEN) return is_open_at_last ? highest : lowest;
    if (given < 0) return ir_binary(IR_MAX, ir_length_plus(length, given), lowest);
    return ir_binary(IR_MIN, highest, ir_length(length->graph, given));
}

/* Along an axis with a length. `count` is that of the whole bound, where the slice starts at `first`. */
static ir_node *slice_to_length(ir_node *x, int axis, const int64_t ends[2], int64_t step, int64_t first,
                                int64_t count) {
    int64_t start = ends[0], stop = ends[1], stride = step < 0 ? -step : step;
    bool starts_at_back = start == KN_OPEN ? step < 0 : start < 0,
         stops_at_back = stop == KN_OPEN ? step > 0 : stop < 0;
    if (step > 0 && !starts_at_back && (stop == KN_OPEN || stop >= 0)) return ir_slice(x, axis, first, count, step);
    if (starts_at_back && stops_at_back)
        return last_elements(x, axis, x->shape[axis] - first, step > 0 ? -start : count ? -stop - 1 : 0, step, count);

    ir_node *length = ir_length_of(x, axis);
    ir_node *from = place_of_end(length, start, step < 0, step), *to = place_of_end(length, stop, step > 0, step);
    if (step > 0 && !starts_at_back)
        return ir_with_length(ir_slice(x, axis, first, count, step), axis,
                              ir_steps_below(ir_length_plus(length, stop - first), step));

    /* With one end at the front and a start that moves away from it, shorter axes give more. */
    if (step > 0) count = ceil_div(min64(-start, stop), stride);
    if (step < 0 && stops_at_back) count = ceil_div(min64(start + 1, -stop - 1), stride);
    ir_node *span = step > 0 ? ir_length_sum(to, -1, from) : ir_length_sum(from, -1, to);
    return ir_slice_at(x, axis, from, step, ir_steps_below(span, stride), count);
}

kn_value kn_slice(kn_value x, int axis, int64_t start, int64_t stop, int64_t step) {
    if (!BEGIN("slice", x)) return refused(x);
    axis = axis_of(x, axis);
    if (step == 0) return refuse(x, "the step of a slice of %s is 0", IR_TYPE(x));
    int64_t size = kn_dim(x, axis), first = slice_end(x, axis, start, step > 0 ? 0 : size);
    int64_t end = slice_end(x, axis, stop, step > 0 ? size : -1);
    if (step < 0) {
        first = min64(first, size - 1);
        end = min64(end, size - 1);
    }
    int64_t span = step > 0 ? end - first : first - end;
    int64_t count = span <= 0 ? 0 : step > 0 ? 1 + (span - 1) / step : 1 - (span - 1) / step;
    if (!ir_length_of(x, axis)) return end_op(ir_slice(x, axis, first, count, step));
    return end_op(slice_to_length(x, axis, (int64_t[]){start, stop}, max64(-size, min64(step, size)), first, count));
}

kn_value kn_narrow(kn_value x, int axis, int64_t start, int64_t length) {
    if (!BEGIN("narrow", x)) return refused(x);
    axis = axis_of(x, axis);
    int64_t size = kn_dim(x, axis), first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first)
        return refuse(x, "%" PRId64 " elements from %" PRId64 " are out of range for axis %d of %s", length, start,
                      axis, IR_TYPE(x));
    if (start < 0 && ir_length_of(x, axis)) return end_op(last_elements(x, axis, -start, -start, 1, length));
    return end_op(ir_slice(x, axis, first, length, 1));
}

kn_value kn_flip(kn_value x, int axis) {
    if (!BEGIN("flip", x)) return refused(x);
    return end_op(ir_flip(x, axis_of(x, axis)));
}

kn_value kn_pad(kn_value x, int axis, int64_t before, int64_t after, double value) {
    if (!BEGIN("pad", x)) return refused(x);
    axis = axis_of(x, axis);
    int64_t size = kn_dim(x, axis), most = INT64_MAX / 4;
    if (before < -size || after < -size || before > most || after > most ||
        size + min64(before, 0) + min64(after, 0) < 0)
        return refuse(x, "the amounts %" PRId64 " and %" PRId64 " are out of range for axis %d of %s", before, after,
                      axis, IR_TYPE(x));
    ir_full(x->graph, x->dtype, ir_dims_with(ir_dims_of(x), axis, size + before + after), 0); /* reports an overflow */
    ir_node *y = ir_pad(carried(x), axis, before, after, ir_full(x->graph, x->dtype, IR_NO_DIMS, value));
    int64_t dropped = -min64(before, 0) - min64(after, 0);
    return end_op(dropped ? ir_if_at_least(y, ir_length_of(x, axis), ir_length(x->graph, dropped)) : y);
}

static kn_value join(const char *name, int count, const kn_value *parts, int axis, bool along_new_axis) {
    if (!begin_op(name, count, parts)) return count > 0 && parts ? refused(parts[0]) : NULL;
    kn_value *unified = new_values(parts[0]->graph, count);
    if (!unified) return end_op(parts[0]);
    for (int i = 0; i < count; i++) unified[i] = parts[i];
    unify_tensors(count, unified, AS_STORED);
    for (int i = 0; along_new_axis && i < count; i++) {
        if (!ir_same_shape(parts[0], parts[i]))
            return refuse(parts[0], "the shapes differ: %s and %s", IR_TYPE(parts[0]), IR_TYPE(parts[i]));
        unified[i] = kn_unsqueeze(unified[i], axis);
    }
    return end_op(ir_concat(count, unified, axis_of(unified[0], axis)));
}

kn_value kn_concat(int count, const kn_value *parts, int axis) { return join("concat", count, parts, axis, false); }
kn_value kn_stack(int count, const kn_value *parts, int axis) { return join("stack", count, parts, axis, true); }

static ir_node *equal_part(ir_node *x, int axis, int index, int count) {
    ir_node *each = ir_length_quotient(ir_length_of(x, axis), ir_length(x->graph, count));
    return ir_slice_at(x, axis, ir_with(IR_MUL, each, index), 1, each, x->shape[axis] / count);
}

kn_value kn_split(kn_value x, int axis, int count, const int64_t *sizes, kn_value *parts) {
    for (int i = 0; parts && i < count; i++) parts[i] = refused(x);
    if (!BEGIN("split", x)) return refused(x);
    if (count < 1 || !parts) return refuse(x, "there must be room for at least one part");
    axis = axis_of(x, axis);
    int64_t size = kn_dim(x, axis), start = 0;
    if (!sizes && size % count) return refuse(x, "axis %d of %s has no %d equal parts", axis, IR_TYPE(x), count);
    for (int i = 0; i < count; i++) {
        int64_t length = sizes ? sizes[i] : size / count;
        if (length < 0 || length > size - start || (i == count - 1 && length != size - start))
            return refuse(x, "the sizes of the parts do not add up to axis %d of %s", axis, IR_TYPE(x));
        parts[i] =
            !sizes && ir_length_of(x, axis) ? equal_part(x, axis, i, count) : ir_slice(x, axis, start, length, 1);
        start += length;
    }
    return end_op(parts[0]);
}

static ir_node *repeated(ir_node *x, int axis, int64_t times) {
    if (times == 1) return x;
    x = ir_unsqueeze(x, axis);
    return kn_flatten(ir_broadcast(x, ir_dims_with(ir_dims_of(x), axis, times)), axis, axis + 1);
}

kn_value kn_tile(kn_value x, kn_shape repeats) {
    if (!BEGIN("tile", x)) return refused(x);
    if (repeats.rank < 0 || repeats.rank > KN_MAX_RANK)
        return refuse(x, "a list of %d repeats is out of range", repeats.rank);
    x = carried(x);
    while (x->rank < repeats.rank && !ir_failed(x->graph)) x = ir_unsqueeze(x, 0);

    /* Repeating along a length moves elements, so those axes come last, and nothing is moved twice. */
    for (int with_length = 0; with_length < 2; with_length++)
        for (int back = 1; back <= repeats.rank && !ir_failed(x->graph); back++) {
            int64_t times = repeats.dims[repeats.rank - back];
            if (times < 0) return refuse(x, "cannot repeat %s %" PRId64 " times", IR_TYPE(x), times);
            if ((ir_length_of(x, x->rank - back) != NULL) == with_length) x = repeated(x, x->rank - back, times);
        }
    return end_op(x);
}

static kn_value triangle(const char *name, kn_value x, int64_t diagonal, bool upper) {
    if (!BEGIN(name, x)) return refused(x);
    require_matrix(x);
    x = carried(x);
    ir_dims shape = IR_DIMS(kn_dim(x, -2), kn_dim(x, -1));
    kn_dtype index = ir_index_type(shape.at[0] + shape.at[1]);
    ir_node *column = ir_iota(x->graph, index, shape, 1);
    ir_node *edge =
        ir_with(IR_ADD, ir_iota(x->graph, index, shape, 0), (double)max64(-shape.at[0], min64(diagonal, shape.at[1])));
    return end_op(kn_where(upper ? kn_ge(column, edge) : kn_le(column, edge), x, ir_like(x, 0)));
}

kn_value kn_tril(kn_value x, int64_t diagonal) { return triangle("tril", x, diagonal, false); }
kn_value kn_triu(kn_value x, int64_t diagonal) { return triangle("triu", x, diagonal, true); }
