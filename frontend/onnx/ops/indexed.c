/* Ops that take indices at run time. A negative index counts from the end, and one out of range fails the run. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/narrow.h"
#include "frontend/onnx/ops/sizes.h"

static ir_node *from_the_front(ir_node *indices, ir_node *size) {
    return ir_select(ir_with(IR_LT, indices, 0), apply(IR_ADD, indices, ir_cast(size, indices->dtype)), indices);
}

static ir_node *positions(onnx_op *o, ir_node *indices, const ir_node *x, int axis) {
    if (!dtype_is_integer(indices->dtype)) invalid(o, "indices must be integers, not %s", IR_TYPE(indices));
    indices = ir_cast(indices, x->shape[axis] > INT32_MAX || ir_length_of(x, axis) ? KN_I64 : indices->dtype);
    ir_node *size = ir_full(o->g, indices->dtype, IR_NO_DIMS, (double)x->shape[axis]);
    return from_the_front(indices, ir_length_of(x, axis) ? ir_length_of(x, axis) : size);
}

/* Constant indices at even steps are a view, which fuses and differentiates better. NULL for any others. */
static ir_node *gather_as_slice(onnx_op *o, ir_node *x, ir_node *indices, int axis) {
    if (indices->size == 0 || ir_length_of(x, axis) || !constant_data(o, indices)) return NULL;
    integers at = integers_of(o, indices);
    for (int i = 0; i < at.count; i++)
        if (at.at[i] < 0 || at.at[i] >= x->shape[axis]) return NULL;
    int64_t step = at.count > 1 ? at.at[1] - at.at[0] : 1;
    for (int i = 1; i < at.count; i++)
        if (!step || at.at[i] - at.at[i - 1] != step) return NULL;
    ir_dims shape = ir_dims_remove(ir_dims_of(x), axis);
    for (int d = 0; d < indices->rank; d++) shape = ir_dims_insert(shape, axis + d, indices->shape[d]);
    return ir_reshape(ir_slice(x, axis, at.at[0], at.count, step), shape);
}

static ir_node *gather(onnx_op *o) {
    ir_node *x = o->in[0];
    int axis = axis_in(o, int_attribute(o, "axis", 0), x->rank);
    ir_node *indices = positions(o, o->in[1], x, axis), *view = gather_as_slice(o, x, indices, axis);
    return view ? view : gather_packed(x, narrow_input(o, 0), indices, axis);
}

/* On the other axes the indices may cover only the start of x. */
static ir_node *covered_along(onnx_op *o, ir_node *x, const ir_node *indices, int axis) {
    if (!ir_length_of(x, axis) && !ir_length_of(indices, axis)) return ir_slice(x, axis, 0, indices->shape[axis], 1);
    ir_node *fits = folded(o, IR_LE, real_size(o, indices, axis), real_size(o, x, axis));
    return with_size(provided(x, fits, "the indices are longer than the data"), axis, size_along(indices, axis));
}

static ir_node *element_positions(onnx_op *o, int axis) {
    expect_rank(o, o->in[1], o->in[0]->rank, o->in[0]->rank);
    return checked_along(positions(o, o->in[1], o->in[0], axis), o->in[0], axis);
}

static ir_node *gather_elements(onnx_op *o) {
    int axis = axis_in(o, int_attribute(o, "axis", 0), o->in[0]->rank);
    ir_node *x = o->in[0], *indices = element_positions(o, axis);
    for (int d = 0; d < x->rank; d++)
        if (d != axis) x = covered_along(o, x, indices, d);
    return ir_gather(x, indices, axis);
}

/* The tuples along the last axis of `indices`, as row-major positions among the axes of x from `first` on. */
static ir_node *tuple_positions(onnx_op *o, const ir_node *x, ir_node *indices, int first) {
    expect_rank(o, indices, first + 1, KN_MAX_RANK);
    int last = indices->rank - 1;
    expect_fixed(o, indices, 1U << last);
    if (indices->shape[last] > x->rank - first)
        invalid(o, "the indices %s are too long for %s", IR_TYPE(indices), IR_TYPE(x));
    ir_node *flat = ir_full(o->g, KN_I64, ir_dims_remove(ir_dims_of(indices), last), 0);
    for (int d = 0; d < indices->shape[last]; d++) {
        ir_node *length = ir_length_of(x, first + d);
        ir_node *part = positions(o, ir_squeeze(ir_slice(indices, last, d, 1, 1), last), x, first + d);
        flat = length ? ir_binary(IR_MUL, flat, ir_broadcast(length, ir_dims_of(flat)))
                      : ir_with(IR_MUL, flat, (double)x->shape[first + d]);
        flat = ir_binary(IR_ADD, flat, ir_cast(checked_along(part, x, first + d), KN_I64));
    }
    return ir_with_lengths_of(flat, indices);
}

/* Axes as [before `first`, up to `end`, the rest]. */
static ir_node *in_three(ir_node *x, int first, int end) {
    return merge_axes(merge_axes(merge_axes(x, end, x->rank), first, end), 0, first);
}

/* The way back from there. */
static ir_node *regrouped(ir_node *x, ir_dims shape, ir_lengths lengths) {
    ir_dims own = {0}, wanted = {0}; /* without axes of size 1 */
    for (int d = 0; d < x->rank; d++)
        if (x->shape[d] != 1) own.at[own.rank++] = x->shape[d];
    for (int d = 0; d < shape.rank; d++)
        if (shape.at[d] != 1) wanted.at[wanted.rank++] = shape.at[d];

    bool only_renames = !x->lengths || dims_equal(own.rank, own.at, wanted.rank, wanted.at);
    return only_renames ? ir_with_lengths(ir_reshape(x, shape), lengths) : ir_repack(x, shape, lengths);
}

/* Whether the first number of each tuple is its own place along the first axis, from a Range over a count. */
static bool tuples_start_with_own_row(onnx_op *o, const ir_node *x, const ir_node *tuples) {
    if (tuples->op != IR_CONCAT || tuples->rank < 2 || tuples->attrs[0] != tuples->rank - 1) return false;
    ir_node *rows = tuples->operands[0];
    if (rows->dtype != KN_I64 || rows->shape[rows->rank - 1] != 1 || rows->shape[0] != x->shape[0]) return false;
    if (x->rank < 2 || !rows->size || !is_counted_range(rows)) return false;

    const int64_t *numbers = constant_data(o, rows);
    for (int64_t i = 0; numbers && i < rows->size; i++)
        if (numbers[i] != i / (rows->size / rows->shape[0])) return false;
    return numbers != NULL;
}

static ir_node *gather_nd(onnx_op *o) {
    ir_node *x = o->in[0], *tuples = o->in[1];
    int64_t stated = int_attribute(o, "batch_dims", 0);
    if (stated < 0 || stated >= x->rank) unsupported(o, "batch_dims %" PRId64, stated);
    int batch = (int)stated;
    if (batch == 0 && tuples_start_with_own_row(o, x, tuples)) { /* x[arange(n), j] keeps the rows apart */
        tuples = ir_concat(tuples->operand_count - 1, tuples->operands + 1, tuples->rank - 1);
        batch = 1;
    }

    for (int d = 0; d < batch; d++) meet_along(o, &x, d, &tuples, d);
    ir_node *flat = tuple_positions(o, x, tuples, batch);
    for (int d = 0; d < batch && d < flat->rank; d++)
        if (ir_length_of(x, d))
            flat = provided(flat, folded(o, IR_EQ, real_size(o, x, d), real_size(o, flat, d)), "the batches differ");
    if (!dims_equal(batch, x->shape, batch, flat->shape))
        invalid(o, "the batch dimensions of %s and %s differ", IR_TYPE(x), IR_TYPE(o->in[1]));
    int end = batch + (int)kn_dim(tuples, -1);
    ir_dims shape = ir_dims_of(flat);
    ir_lengths lengths = ir_lengths_of(flat);
    for (int d = end; d < x->rank; d++) {
        if (shape.rank < IR_MAX_RANK) lengths.at[shape.rank] = ir_length_of(x, d);
        shape = ir_dims_insert(shape, shape.rank, x->shape[d]);
    }

    x = in_three(x, batch, end);
    flat = in_three(flat, batch, flat->rank);
    ir_node *y = ir_gather(x, ir_broadcast(flat, ir_dims_with(ir_dims_of(flat), 2, x->shape[2])), 1);
    return regrouped(y, shape, lengths);
}

/* Sorts the updates by place and combines each run of them in doubling steps, so that its last, which stays, has all.
 */
static ir_node *scatter_combining(ir_op op, ir_node *x, ir_node *indices, ir_node *values, int axis) {
    ir_node *order = kn_argsort(indices, axis, false);
    indices = ir_gather(indices, order, axis);
    values = ir_gather(values, order, axis);
    for (int64_t step = 1; step < values->shape[axis]; step *= 2) {
        ir_node *earlier = shifted_along(indices, axis, step, -1);
        ir_node *both = ir_binary(op, shifted_along(values, axis, step, 0), values);
        values = ir_select(ir_binary(IR_EQ, earlier, indices), both, values);
    }
    return ir_scatter(x, indices, ir_binary(op, ir_gather(x, indices, axis), values), axis, false);
}

static ir_node *scatter_reducing(onnx_op *o, ir_node *x, ir_node *indices, ir_node *values, int axis) {
    const char *reduction = string_attribute(o, "reduction", "none");
    if (values->size == 0) return x;
    if (same(reduction, "none")) return ir_scatter(x, indices, values, axis, false);
    bool logical = x->dtype == KN_BOOL;
    if (same(reduction, "add") && !logical) return ir_scatter(x, indices, values, axis, true);
    ir_op op = same(reduction, "min") ? IR_MIN : !same(reduction, "mul") ? IR_MAX : logical ? IR_MIN : IR_MUL;
    return ir_cast(scatter_combining(op, ir_widen(x), indices, ir_widen(values), axis), x->dtype);
}

/* x, with `part` in place of its start along an axis. */
static ir_node *starting_with(onnx_op *o, ir_node *part, ir_node *x, int axis) {
    if (ir_same_length(ir_size_of(part, axis), ir_size_of(x, axis))) return with_size(part, axis, size_along(x, axis));
    if (!ir_length_of(x, axis) && !ir_length_of(part, axis)) {
        ir_node *rest = ir_slice(x, axis, part->shape[axis], x->shape[axis] - part->shape[axis], 1);
        return ir_concat(2, (ir_node *[]){part, rest}, axis);
    }
    ir_node *is_new = apply(IR_LT, along(counting_to(o, size_along(x, axis)), axis, x->rank), ir_size_of(part, axis));
    return choose(is_new, with_size(part, axis, size_along(x, axis)), x);
}

static ir_node *scatter_elements(onnx_op *o) {
    ir_node *x = o->in[0], *wholes[KN_MAX_RANK];
    int rank = x->rank, axis = axis_in(o, int_attribute(o, "axis", 0), rank);
    for (int d = 0; d < rank; d++) meet_along(o, &o->in[1], d, &o->in[2], d);
    ir_node *indices = element_positions(o, axis);

    for (int d = 0; d < rank; d++) {
        wholes[d] = x;
        if (d != axis) x = covered_along(o, x, indices, d);
    }
    x = scatter_reducing(o, x, indices, o->in[2], axis);
    for (int d = rank - 1; d >= 0; d--) x = starting_with(o, x, wholes[d], d);
    return x;
}

/* The updates, with the sizes of the positions and then of x's slices. */
static ir_node *updates_for(onnx_op *o, ir_node **flat, int depth) {
    ir_node *x = o->in[0], *updates = o->in[2];
    if (!has_input_with_lengths(o)) return updates;
    int outer = (*flat)->rank;
    expect_rank(o, updates, outer + x->rank - depth, outer + x->rank - depth);

    for (int d = 0; d < outer; d++) meet_along(o, flat, d, &updates, d);
    for (int d = outer; d < updates->rank; d++) updates = of_size(o, updates, d, size_along(x, depth + d - outer));
    return updates;
}

static ir_node *scatter_nd(onnx_op *o) {
    int depth = (int)kn_dim(o->in[1], -1);
    ir_node *flat = tuple_positions(o, o->in[0], o->in[1], 0), *updates = updates_for(o, &flat, depth);
    ir_node *x = in_three(o->in[0], 0, depth);
    ir_node *values = has_input_with_lengths(o) ? in_three(updates, 0, flat->rank)
                                                : ir_reshape(updates, IR_DIMS(1, flat->size, x->shape[2]));
    ir_node *y = scatter_reducing(o, x, spread(along(flat, 1, 3), values), values, 1);
    return regrouped(y, ir_dims_of(o->in[0]), ir_lengths_of(o->in[0]));
}

static ir_node *tensor_scatter(onnx_op *o) {
    ir_node *cache = o->in[0], *values = o->in[1];
    int axis = axis_in(o, int_attribute(o, "axis", -2), cache->rank);
    if (axis == 0) invalid(o, "the sequence axis cannot be the batch axis");
    for (int d = 0; d < cache->rank; d++)
        if (d != axis) meet_along(o, &cache, d, &values, d);
    if (o->in[2]) meet_along(o, &values, 0, &o->in[2], 0);
    meet_along(o, &cache, 0, &values, 0);

    ir_node *at = ir_with_lengths_of(ir_iota(o->g, KN_I64, ir_dims_of(values), axis), values);
    if (o->in[2]) at = ir_binary(IR_ADD, at, spread(along(o->in[2], 0, at->rank), at));
    if (same(string_attribute(o, "mode", "linear"), "circular")) at = kn_mod(at, real_size(o, cache, axis));
    return ir_scatter(cache, checked_along(at, cache, axis), values, axis, false);
}

static ir_node *one_hot(onnx_op *o) {
    ir_node *depth = scalar_of(o, ir_cast(o->in[1], KN_I64));
    int axis = axis_in(o, int_attribute(o, "axis", -1), o->in[0]->rank + 1);
    ir_node *indices = ir_unsqueeze(ir_cast(o->in[0], KN_I64), axis), *values = ir_reshape(o->in[2], IR_DIMS(2));
    if (o->opset >= 11) indices = from_the_front(indices, depth);
    ir_node *classes = along(counting_to(o, bounded_size(o, depth, NO_BOUND)), axis, indices->rank);
    return choose(apply(IR_EQ, indices, classes), ir_slice(values, 0, 1, 1, 1), ir_slice(values, 0, 0, 1, 1));
}

static ir_node *top_k(onnx_op *o) {
    ir_node *x = o->in[0];
    int axis = axis_in(o, int_attribute(o, "axis", -1), x->rank);
    ir_node *k = o->opset < 10 ? ir_length(o->g, required_int(o, "k")) : scalar_of(o, ir_cast(required(o, 1), KN_I64));
    onnx_size size = bounded_size(o, k, x->shape[axis]);
    bool is_fixed = !size.length && !ir_length_of(x, axis);
    if (!is_fixed) x = provided(x, folded(o, IR_LE, k, real_size(o, x, axis)), "k is larger than the axis");

    o->out[1] = first_in_order(x, axis, flag_attribute(o, "largest", true),
                               is_fixed ? size.bound : min64(size.bound, x->shape[axis]));
    if (!is_fixed) o->out[1] = with_size(o->out[1], axis, size);
    return ir_gather(x, o->out[1], axis);
}

static ir_node *reverse_sequence(onnx_op *o) {
    ir_node *x = o->in[0];
    int batch = flag_attribute(o, "batch_axis", true), time = flag_attribute(o, "time_axis", false);
    if (batch == time) invalid(o, "batch_axis and time_axis are the same");
    expect_rank(o, x, 2, KN_MAX_RANK);
    meet_along(o, &x, batch, &o->in[1], 0);

    ir_node *at = ir_with_lengths_of(ir_iota(o->g, KN_I64, ir_dims_of(x), time), x);
    ir_node *length = spread(along(o->in[1], batch, x->rank), x);
    at = ir_select(ir_binary(IR_LT, at, length), ir_binary(IR_SUB, ir_with(IR_SUB, length, 1), at), at);
    return ir_gather(x, checked_along(at, x, time), time);
}

const onnx_rule onnx_indexed_rules[] = {
    {"Gather", 1, "WS", AS_GIVEN, gather, 0, "axis"},
    {"GatherElements", 11, "XS", AS_GIVEN, gather_elements, 0, "axis"},
    {"GatherND", 11, "XS", AS_GIVEN, gather_nd, 0, "batch_dims"},
    {"OneHot", 9, "SSS", AS_GIVEN, one_hot, 0, "axis"},
    {"ReverseSequence", 10, "XS", AS_GIVEN, reverse_sequence, 0, "batch_axis? time_axis?"},
    {"Scatter", 9, "XSX", AS_GIVEN, scatter_elements, 0, "axis"},
    {"ScatterElements", 11, "XSX", AS_GIVEN, scatter_elements, 0, "axis reduction=none|add|mul|max|min"},
    {"ScatterND", 11, "XSX", AS_GIVEN, scatter_nd, 0, "reduction=none|add|mul|max|min"},
    {"TensorScatter", 24, "XXs", AS_GIVEN, tensor_scatter, 0, "axis mode=linear|circular"},
    {"TopK", 1, "Xs", AS_GIVEN, top_k, 0, "axis largest? sorted? <10 k"},
    {0}};
