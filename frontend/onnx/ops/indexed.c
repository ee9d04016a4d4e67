/* Ops that take indices at run time. A negative index counts from the end, and one out of range fails the run. */
#include "frontend/onnx/ops/narrow.h"
#include "frontend/onnx/ops/sizes.h"

static ir_node *from_the_front(ir_node *indices, int64_t size) {
    return ir_select(ir_with(IR_LT, indices, 0), ir_with(IR_ADD, indices, (double)size), indices);
}

static ir_node *positions(onnx_op *o, ir_node *indices, int64_t size) {
    if (!dtype_is_integer(indices->dtype)) invalid(o, "indices must be integers, not %s", IR_TYPE(indices));
    return from_the_front(ir_cast(indices, size > INT32_MAX ? KN_I64 : indices->dtype), size);
}

/* Constant indices at even steps are a view, which fuses and differentiates better. NULL for any others. */
static ir_node *gather_as_slice(onnx_op *o, ir_node *x, ir_node *indices, int axis) {
    if (indices->size == 0 || !constant_data(o, indices)) return NULL;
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
    ir_node *indices = positions(o, o->in[1], x->shape[axis]), *view = gather_as_slice(o, x, indices, axis);
    return view ? view : gather_packed(x, narrow_input(o, 0), indices, axis);
}

/* On the other axes the indices may cover only the start of x. */
static ir_node *covered(ir_node *x, const ir_node *indices, int axis) {
    for (int d = 0; d < x->rank; d++)
        if (d != axis) x = ir_slice(x, d, 0, indices->shape[d], 1);
    return x;
}

static ir_node *element_positions(onnx_op *o, int axis) {
    int64_t size = o->in[0]->shape[axis];
    expect_rank(o, o->in[1], o->in[0]->rank, o->in[0]->rank);
    return checked_indices(positions(o, o->in[1], size), size);
}

static ir_node *gather_elements(onnx_op *o) {
    int axis = axis_in(o, int_attribute(o, "axis", 0), o->in[0]->rank);
    ir_node *indices = element_positions(o, axis);
    return ir_gather(covered(o->in[0], indices, axis), indices, axis);
}

/* The tuples along the last axis of `indices`, as row-major positions among the axes of x from `first` on. */
static ir_node *tuple_positions(onnx_op *o, const ir_node *x, ir_node *indices, int first) {
    expect_rank(o, indices, first + 1, KN_MAX_RANK);
    int last = indices->rank - 1;
    if (indices->shape[last] > x->rank - first)
        invalid(o, "the indices %s are too long for %s", IR_TYPE(indices), IR_TYPE(x));
    ir_node *flat = ir_full(o->g, KN_I64, ir_dims_remove(ir_dims_of(indices), last), 0);
    for (int d = 0; d < indices->shape[last]; d++) {
        int64_t size = x->shape[first + d];
        ir_node *part = positions(o, ir_squeeze(ir_slice(indices, last, d, 1, 1), last), size);
        flat = ir_binary(IR_ADD, ir_with(IR_MUL, flat, (double)size), ir_cast(checked_indices(part, size), KN_I64));
    }
    return flat;
}

/* Axes as [before `first`, up to `end`, the rest]. */
static ir_node *in_three(ir_node *x, int first, int end) {
    return merge_axes(merge_axes(merge_axes(x, end, x->rank), first, end), 0, first);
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

    ir_node *flat = tuple_positions(o, x, tuples, batch);
    if (!dims_equal(batch, x->shape, batch, flat->shape))
        invalid(o, "the batch dimensions of %s and %s differ", IR_TYPE(x), IR_TYPE(o->in[1]));
    int end = batch + (int)kn_dim(tuples, -1);
    ir_dims shape = ir_dims_of(flat);
    for (int d = end; d < x->rank; d++) shape = ir_dims_insert(shape, shape.rank, x->shape[d]);
    x = in_three(x, batch, end);
    flat = in_three(flat, batch, flat->rank);
    return ir_reshape(ir_gather(x, ir_broadcast(flat, ir_dims_with(ir_dims_of(flat), 2, x->shape[2])), 1), shape);
}

/* Sorts the updates by place and combines each run of them in doubling steps, so that its last, which stays, has all.
 */
static ir_node *scatter_combining(ir_op op, ir_node *x, ir_node *indices, ir_node *values, int axis) {
    ir_node *order = kn_argsort(indices, axis, false);
    indices = ir_gather(indices, order, axis);
    values = ir_gather(values, order, axis);
    for (int64_t step = 1; step < values->shape[axis]; step *= 2) {
        ir_node *earlier = ir_pad(indices, axis, step, -step, ir_full(x->graph, indices->dtype, IR_NO_DIMS, -1));
        ir_node *both = ir_binary(op, ir_pad_zeros(values, axis, step, -step), values);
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

static ir_node *scatter_elements(onnx_op *o) {
    ir_node *x = o->in[0];
    int axis = axis_in(o, int_attribute(o, "axis", 0), x->rank);
    ir_node *indices = element_positions(o, axis), *rests[KN_MAX_RANK] = {0};
    for (int d = 0; d < x->rank; d++) {
        if (d == axis || indices->shape[d] >= x->shape[d]) continue;
        rests[d] = ir_slice(x, d, indices->shape[d], x->shape[d] - indices->shape[d], 1);
        x = ir_slice(x, d, 0, indices->shape[d], 1);
    }
    x = scatter_reducing(o, x, indices, o->in[2], axis);
    for (int d = x->rank - 1; d >= 0; d--)
        if (rests[d]) x = ir_concat(2, (ir_node *[]){x, rests[d]}, d);
    return x;
}

static ir_node *scatter_nd(onnx_op *o) {
    ir_node *flat = tuple_positions(o, o->in[0], o->in[1], 0), *x = in_three(o->in[0], 0, (int)kn_dim(o->in[1], -1));
    ir_node *values = ir_reshape(o->in[2], IR_DIMS(1, flat->size, x->shape[2]));
    return ir_reshape(scatter_reducing(o, x, spread(along(flat, 1, 3), values), values, 1), ir_dims_of(o->in[0]));
}

static ir_node *tensor_scatter(onnx_op *o) {
    ir_node *cache = o->in[0], *values = o->in[1];
    int axis = axis_in(o, int_attribute(o, "axis", -2), cache->rank);
    if (axis == 0) invalid(o, "the sequence axis cannot be the batch axis");
    ir_node *at = ir_iota(o->g, KN_I64, ir_dims_of(values), axis);
    if (o->in[2]) at = ir_binary(IR_ADD, at, spread(along(o->in[2], 0, at->rank), at));
    if (same(string_attribute(o, "mode", "linear"), "circular"))
        at = kn_mod(at, ir_like(at, (double)cache->shape[axis]));
    return ir_scatter(cache, checked_indices(at, cache->shape[axis]), values, axis, false);
}

static ir_node *one_hot(onnx_op *o) {
    int64_t depth = modest(o, integer_of(o, o->in[1]));
    int axis = axis_in(o, int_attribute(o, "axis", -1), o->in[0]->rank + 1);
    ir_node *indices = ir_unsqueeze(ir_cast(o->in[0], KN_I64), axis), *values = ir_reshape(o->in[2], IR_DIMS(2));
    if (o->opset >= 11) indices = from_the_front(indices, depth);
    ir_node *classes = along(ir_iota(o->g, KN_I64, IR_DIMS(depth), 0), axis, indices->rank);
    return choose(apply(IR_EQ, indices, classes), ir_slice(values, 0, 1, 1, 1), ir_slice(values, 0, 0, 1, 1));
}

static ir_node *top_k(onnx_op *o) {
    ir_node *x = o->in[0];
    int axis = axis_in(o, int_attribute(o, "axis", -1), x->rank);
    int64_t k = o->opset < 10 ? required_int(o, "k") : integer_of(o, required(o, 1));
    o->out[1] = first_in_order(x, axis, flag_attribute(o, "largest", true), k);
    return ir_gather(x, o->out[1], axis);
}

static ir_node *reverse_sequence(onnx_op *o) {
    ir_node *x = o->in[0];
    int batch = flag_attribute(o, "batch_axis", true), time = flag_attribute(o, "time_axis", false);
    if (batch == time) invalid(o, "batch_axis and time_axis are the same");
    expect_rank(o, x, 2, KN_MAX_RANK);
    ir_node *at = ir_iota(o->g, KN_I64, ir_dims_of(x), time), *length = spread(along(o->in[1], batch, x->rank), x);
    at = ir_select(ir_binary(IR_LT, at, length), ir_binary(IR_SUB, ir_with(IR_SUB, length, 1), at), at);
    return ir_gather(x, checked_indices(at, x->shape[time]), time);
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
