/* Each builder describes one node, or a few, to ir_add, which checks and interns them. */
#include "ir/graph/build.h"
#include "ir/graph/lengths/lengths.h"
#include <math.h>

ir_dims ir_dims_of(const ir_node *n) {
    ir_dims dims = {.rank = n->rank};
    for (int d = 0; d < n->rank; d++) dims.at[d] = n->shape[d];
    return dims;
}

ir_dims ir_dims_from(kn_shape shape) {
    ir_dims dims = {.rank = shape.rank};
    for (int d = 0; d < shape.rank && d < KN_MAX_RANK; d++) dims.at[d] = shape.dims[d];
    return dims;
}

ir_dims ir_dims_insert(ir_dims dims, int position, int64_t value) {
    if (dims.rank++ >= IR_MAX_RANK) return dims;
    for (int d = dims.rank - 1; d > position; d--) dims.at[d] = dims.at[d - 1];
    return ir_dims_with(dims, position, value);
}

ir_dims ir_dims_remove(ir_dims dims, int position) {
    if (position < 0 || position >= dims.rank || dims.rank > IR_MAX_RANK) return dims;
    dims.rank--;
    for (int d = position; d < dims.rank; d++) dims.at[d] = dims.at[d + 1];
    return dims;
}

ir_dims ir_dims_with(ir_dims dims, int position, int64_t value) {
    if (position >= 0 && position < IR_MAX_RANK) dims.at[position] = value;
    return dims;
}

static bool has_shape(const ir_node *x, ir_dims shape) { return dims_equal(x->rank, x->shape, shape.rank, shape.at); }

static ir_node *add(ir_op op, int operand_count, ir_node *const *operands, int attr_count, const int64_t *attrs) {
    return ir_add(
        operands[0]->graph,
        &(ir_node){
            .op = op, .operand_count = operand_count, .operands = operands, .attr_count = attr_count, .attrs = attrs});
}

static ir_node *add_shaped(ir_op op, ir_node *x, ir_dims shape, int attr_count, const int64_t *attrs) {
    return ir_add(x->graph, &(ir_node){.op = op,
                                       .operand_count = 1,
                                       .operands = &x,
                                       .rank = shape.rank,
                                       .shape = shape.at,
                                       .attr_count = attr_count,
                                       .attrs = attrs});
}

static ir_node *add_typed(ir_op op, ir_node *x, kn_dtype dtype) {
    if (x->dtype == dtype) return x;
    return ir_add(x->graph, &(ir_node){.op = op, .dtype = dtype, .operand_count = 1, .operands = &x});
}

static ir_node *add_unique(ir_graph *g, ir_node description) {
    int64_t serial = ++g->serial;
    description.attr_count = 1;
    description.attrs = &serial;
    return ir_add(g, &description);
}

/* False, with the graph failed, unless x has the axis. */
static bool check_axis(ir_node *x, int axis) {
    if (axis < 0 || axis >= x->rank) ir_fail(x->graph, "axis %d is out of range for %s", axis, IR_TYPE(x));
    return !ir_failed(x->graph);
}

ir_node *ir_constant(ir_graph *g, kn_dtype dtype, ir_dims shape, const void *data) {
    return ir_add(g,
                  &(ir_node){.op = IR_CONSTANT, .dtype = dtype, .rank = shape.rank, .shape = shape.at, .data = data});
}

ir_node *ir_scalar(ir_graph *g, kn_dtype dtype, scalar value) {
    uint64_t stored[2] = {0, 0};
    if (dtype_is_valid(dtype)) scalar_store(dtype_part(dtype), stored, 0, value);
    return ir_constant(g, dtype, IR_NO_DIMS, stored);
}

ir_node *ir_full(ir_graph *g, kn_dtype dtype, ir_dims shape, double value) {
    if (!dtype_is_valid(dtype)) return ir_fail(g, "%d is not an element type", (int)dtype);
    return ir_broadcast(ir_scalar(g, dtype, scalar_cast((scalar){.f = value}, KN_F64, dtype_part(dtype))), shape);
}

ir_node *ir_like(ir_node *x, double value) { return ir_full(x->graph, x->dtype, ir_dims_of(x), value); }

ir_node *ir_like_bits(ir_node *x, uint64_t value) {
    return ir_broadcast(ir_scalar(x->graph, x->dtype, (scalar){.u = value}), ir_dims_of(x));
}

ir_node *ir_iota(ir_graph *g, kn_dtype dtype, ir_dims shape, int axis) {
    if (axis < 0 || axis >= shape.rank || shape.rank > IR_MAX_RANK) return ir_fail(g, "axis %d is out of range", axis);
    ir_node *line = ir_add(g, &(ir_node){.op = IR_IOTA, .dtype = dtype, .rank = 1, .shape = &shape.at[axis]});
    ir_dims upright = shape;
    for (int d = 0; d < shape.rank; d++) upright.at[d] = d == axis ? shape.at[d] : 1;
    return ir_broadcast(ir_reshape(line, upright), shape);
}

ir_node *ir_argument(ir_graph *g, kn_dtype dtype, ir_dims shape) {
    return add_unique(g, (ir_node){.op = IR_ARGUMENT, .dtype = dtype, .rank = shape.rank, .shape = shape.at});
}

ir_node *ir_argument_like(ir_node *x) { return ir_argument(x->graph, x->dtype, ir_dims_of(x)); }
ir_node *ir_key(ir_graph *g) { return add_unique(g, (ir_node){.op = IR_KEY, .dtype = KN_U64}); }

ir_node *ir_fresh(ir_node *x) {
    return add_unique(x->graph, (ir_node){.op = IR_FRESH, .operand_count = 1, .operands = &x});
}

bool ir_is_splat(const ir_node *x, scalar *value) {
    while (x->op == IR_BROADCAST || x->op == IR_RESHAPE || x->op == IR_EXTENT) x = x->operands[0];
    if (x->op != IR_CONSTANT || x->size != 1 || dtype_is_complex(x->dtype)) return false;
    *value = scalar_load(x->dtype, x->data, 0);
    return true;
}

bool ir_is_value(const ir_node *x, double value) {
    scalar found;
    if (!ir_is_splat(x, &found)) return false;
    double number = scalar_cast(found, x->dtype, KN_F64).f;
    return number == value && (!dtype_is_float(x->dtype) || !signbit(number) == !signbit(value));
}

ir_node *ir_unary(ir_op op, ir_node *x) { return add(op, 1, &x, 0, NULL); }
ir_node *ir_binary(ir_op op, ir_node *a, ir_node *b) { return add(op, 2, (ir_node *[]){a, b}, 0, NULL); }
ir_node *ir_with(ir_op op, ir_node *a, double b) { return ir_binary(op, a, ir_like(a, b)); }
ir_node *ir_bitcast(ir_node *x, kn_dtype dtype) { return add_typed(IR_BITCAST, x, dtype); }
ir_node *ir_widen(ir_node *x) { return dtype_is_half(x->dtype) ? ir_cast(x, KN_F32) : x; }

ir_node *ir_select(ir_node *condition, ir_node *yes, ir_node *no) {
    return add(IR_SELECT, 3, (ir_node *[]){condition, yes, no}, 0, NULL);
}

ir_node *ir_cast(ir_node *x, kn_dtype dtype) {
    if (dtype_is_complex(x->dtype) == dtype_is_complex(dtype)) return add_typed(IR_CAST, x, dtype);
    if (dtype == KN_BOOL)
        return ir_binary(IR_OR, ir_cast(ir_unary(IR_REAL, x), dtype), ir_cast(ir_unary(IR_IMAG, x), dtype));
    if (dtype_is_complex(x->dtype)) return add_typed(IR_CAST, ir_unary(IR_REAL, x), dtype);
    ir_node *real = add_typed(IR_CAST, x, dtype_part(dtype));
    return ir_binary(IR_COMPLEX, real, ir_like(real, 0));
}

ir_node *ir_sum_of(ir_node *a, ir_node *b) {
    if (!a || !b) return a ? a : b;
    return ir_cast(ir_binary(IR_ADD, ir_widen(a), ir_widen(b)), a->dtype);
}

ir_node *ir_check(ir_node *x, ir_node *all_true, const char *message) {
    ir_node *ok = ir_reshape(ir_reduce(IR_MIN, all_true, (1U << all_true->rank) - 1), IR_NO_DIMS);
    return ir_add(x->graph,
                  &(ir_node){.op = IR_CHECK, .operand_count = 2, .operands = (ir_node *[]){x, ok}, .name = message});
}

static ir_node *xor_shift(ir_node *x, int bits) { return ir_binary(IR_XOR, x, ir_with(IR_SHR, x, bits)); }

ir_node *ir_mix_key(ir_node *key, ir_node *number) { /* a step of SplitMix64 */
    ir_node *count = ir_with(IR_ADD, ir_cast(number, KN_U64), 1);
    ir_node *x = ir_binary(IR_MUL, count, ir_like_bits(count, UINT64_C(0x9e3779b97f4a7c15)));
    x = ir_binary(IR_ADD, x, ir_broadcast(key, ir_dims_of(x)));
    x = ir_binary(IR_MUL, xor_shift(x, 30), ir_like_bits(x, UINT64_C(0xbf58476d1ce4e5b9)));
    x = ir_binary(IR_MUL, xor_shift(x, 27), ir_like_bits(x, UINT64_C(0x94d049bb133111eb)));
    return xor_shift(x, 31);
}

ir_node *ir_reshape(ir_node *x, ir_dims shape) {
    return has_shape(x, shape) ? x : add_shaped(IR_RESHAPE, x, shape, 0, NULL);
}

ir_node *ir_unsqueeze(ir_node *x, int axis) { return ir_reshape(x, ir_dims_insert(ir_dims_of(x), axis, 1)); }
ir_node *ir_squeeze(ir_node *x, int axis) { return ir_reshape(x, ir_dims_remove(ir_dims_of(x), axis)); }

ir_node *ir_permute(ir_node *x, ir_dims order) {
    bool unchanged = order.rank == x->rank;
    for (int d = 0; unchanged && d < order.rank; d++) unchanged = order.at[d] == d;
    return unchanged ? x : add(IR_PERMUTE, 1, &x, order.rank, order.at);
}

ir_node *ir_move_axis(ir_node *x, int from, int to) {
    if (!check_axis(x, from) || !check_axis(x, to)) return &x->graph->poison;
    ir_dims order = {.rank = x->rank};
    for (int d = 0; d < x->rank; d++) order.at[d] = d;
    return ir_permute(x, ir_dims_insert(ir_dims_remove(order, from), to, from));
}

ir_node *ir_broadcast(ir_node *x, ir_dims shape) {
    ir_dims aligned = ir_dims_of(x);
    while (aligned.rank < shape.rank && aligned.rank <= IR_MAX_RANK) aligned = ir_dims_insert(aligned, 0, 1);
    x = ir_reshape(x, aligned);
    return has_shape(x, shape) ? x : add_shaped(IR_BROADCAST, x, shape, 0, NULL);
}

ir_node *ir_slice(ir_node *x, int axis, int64_t start, int64_t count, int64_t step) {
    if (!check_axis(x, axis)) return &x->graph->poison;
    if (count <= 1) step = 1;
    if (start == 0 && step == 1 && count == x->shape[axis]) return x;
    int64_t attrs[2 * IR_MAX_RANK];
    for (int d = 0; d < x->rank; d++) {
        attrs[d] = d == axis && count ? start : 0;
        attrs[x->rank + d] = d == axis ? step : 1;
    }
    return add_shaped(IR_SLICE, x, ir_dims_with(ir_dims_of(x), axis, count), 2 * x->rank, attrs);
}

ir_node *ir_flip(ir_node *x, int axis) {
    if (!check_axis(x, axis)) return &x->graph->poison;
    ir_node *length = ir_length_of(x, axis);
    if (length && !x->lengths->are_hints)
        return ir_slice_at(x, axis, ir_length_plus(length, -1), -1, length, x->shape[axis]);
    return ir_slice(x, axis, x->shape[axis] - 1, x->shape[axis], -1);
}

ir_node *ir_concat(int count, ir_node *const *parts, int axis) {
    return count == 1 ? parts[0] : add(IR_CONCAT, count, parts, 1, (int64_t[]){axis});
}

ir_node *ir_pad(ir_node *x, int axis, int64_t before, int64_t after, ir_node *scalar_value) {
    if (!check_axis(x, axis)) return &x->graph->poison;
    int64_t kept = x->shape[axis] + min64(before, 0) + min64(after, 0);
    ir_dims shape = ir_dims_of(x);
    ir_lengths lengths = x->lengths && !x->lengths->are_hints ? *x->lengths : (ir_lengths){0};
    ir_node *length = lengths.at[axis];
    if (kept <= 0) {
        if (length) lengths.at[axis] = ir_steps_below(ir_length_plus(length, before + after), 1);
        return ir_with_lengths(ir_broadcast(scalar_value, ir_dims_with(shape, axis, x->shape[axis] + before + after)),
                               lengths);
    }
    if (after < 0 && length) x = ir_with_length(x, axis, ir_steps_below(ir_length_plus(length, after), 1));

    ir_node *parts[3];
    int count = 0;
    if (before > 0) parts[count++] = ir_broadcast(scalar_value, ir_dims_with(shape, axis, before));
    parts[count++] = ir_slice(x, axis, max64(-before, 0), kept, 1);
    if (after > 0) parts[count++] = ir_broadcast(scalar_value, ir_dims_with(shape, axis, after));
    return ir_concat(count, parts, axis);
}

ir_node *ir_pad_zeros(ir_node *x, int axis, int64_t before, int64_t after) {
    return ir_pad(x, axis, before, after, ir_full(x->graph, x->dtype, IR_NO_DIMS, 0));
}

ir_node *ir_dilate(ir_node *x, int axis, int64_t step) {
    if (!check_axis(x, axis) || step == 1 || x->shape[axis] <= 1) return x;
    int64_t length = x->shape[axis];
    ir_node *spaced = ir_pad_zeros(ir_unsqueeze(x, axis + 1), axis + 1, 0, step - 1);
    if (ir_failed(x->graph)) return spaced;
    spaced = ir_reshape(spaced, ir_dims_with(ir_dims_of(x), axis, length * step));
    return ir_pad_zeros(spaced, axis, 0, 1 - step);
}

ir_node *ir_window(ir_node *x, int axis, int64_t size, int64_t stride, int64_t dilation) {
    return add(IR_WINDOW, 1, &x, 4, (int64_t[]){axis, size, stride, dilation});
}

ir_node *ir_skew(ir_node *x, int axis, int64_t step, int64_t length) {
    return add_shaped(IR_SKEW, x, ir_dims_with(ir_dims_of(x), axis, length), 2, (int64_t[]){axis, step});
}

ir_node *ir_gather(ir_node *x, ir_node *indices, int axis) {
    return add(IR_GATHER, 2, (ir_node *[]){x, indices}, 1, (int64_t[]){axis});
}

ir_node *ir_scatter(ir_node *base, ir_node *indices, ir_node *values, int axis, bool adds) {
    ir_node *operands[] = {adds ? ir_widen(base) : base, indices, adds ? ir_widen(values) : values};
    return ir_cast(add(IR_SCATTER, 3, operands, 2, (int64_t[]){axis, adds}), base->dtype);
}

ir_node *ir_reduce(ir_op op, ir_node *x, unsigned axes) {
    for (int d = 0; d < x->rank; d++)
        if (x->shape[d] == 1) axes &= ~(1U << d);
    if (!axes) return x;
    return ir_cast(add(IR_REDUCE, 1, (ir_node *[]){ir_widen(x)}, 2, (int64_t[]){op, axes}), x->dtype);
}

ir_node *ir_sum_to(ir_node *x, ir_dims shape) {
    unsigned axes = 0;
    for (int d = 0, lead = x->rank - shape.rank; d < x->rank; d++)
        if (d < lead || shape.at[d - lead] == 1) axes |= 1U << d;
    return ir_reshape(ir_reduce(IR_ADD, x, axes), shape);
}

ir_node *ir_cumsum(ir_node *x, int axis) {
    if (!check_axis(x, axis) || x->shape[axis] <= 1) return x;
    return ir_cast(add(IR_CUMSUM, 1, (ir_node *[]){ir_widen(x)}, 1, (int64_t[]){axis}), x->dtype);
}

ir_node *ir_contract(ir_node *a, ir_dims a_labels, ir_node *b, ir_dims b_labels, int rank) {
    if (a_labels.rank != a->rank || b_labels.rank != b->rank) return ir_fail(a->graph, "a product has too many axes");
    int64_t attrs[1 + 2 * IR_MAX_RANK] = {rank};
    for (int d = 0; d < a->rank; d++) attrs[1 + d] = a_labels.at[d];
    for (int d = 0; d < b->rank; d++) attrs[1 + a->rank + d] = b_labels.at[d];
    return ir_cast(add(IR_CONTRACT, 2, (ir_node *[]){ir_widen(a), ir_widen(b)}, 1 + a->rank + b->rank, attrs),
                   a->dtype);
}

ir_dims ir_contract_labels(const ir_node *contract, int operand) {
    ir_dims labels = {.rank = contract->operands[operand]->rank};
    const int64_t *first = contract->attrs + 1 + (operand ? contract->operands[0]->rank : 0);
    for (int d = 0; d < labels.rank; d++) labels.at[d] = first[d];
    return labels;
}

scalar ir_identity(ir_op op, kn_dtype dtype) {
    if (op == IR_MAX) return scalar_lowest(dtype);
    if (op == IR_MIN) return scalar_highest(dtype);
    return scalar_cast((scalar){.i = op == IR_MUL}, KN_I64, dtype);
}

ir_node *ir_result(ir_node *control, int index) { return add(IR_RESULT, 1, &control, 1, (int64_t[]){index}); }

ir_node *ir_with_operands(const ir_node *n, ir_node *const *operands) {
    ir_node described = *n;
    described.operands = operands;
    return ir_add(n->graph, &described);
}
