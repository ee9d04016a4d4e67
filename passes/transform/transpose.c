/* The transposes of the linear primitives: from the cotangent of the result to that of one operand. */
#include "passes/transform/transform.h"
#include <stdlib.h>

static ir_node *unpermute(const ir_node *n, ir_node *ct) {
    ir_dims inverse = {.rank = n->rank};
    for (int d = 0; d < n->rank; d++) inverse.at[n->attrs[d]] = d;
    return ir_permute(ct, inverse);
}

static ir_node *unslice(const ir_node *n, ir_node *ct) {
    for (int d = 0; d < n->rank; d++) {
        int64_t start = n->attrs[d], step = n->attrs[n->rank + d];
        if (step < 0) {
            ct = ir_flip(ct, d);
            start += step * (n->shape[d] - 1);
        }
        ct = ir_dilate(ct, d, step < 0 ? -step : step);
        int64_t after = n->operands[0]->shape[d] - start - ct->shape[d];
        if (after >= llabs(step)) ct = ir_with_length(ct, d, NULL); /* behind a length, all the zeros would exist */
        ct = ir_pad_zeros(ct, d, start, after);
    }
    return ct;
}

/* out[j, K - 1 - k] = ct[j - step * k, k], or 0 where that is out of range. */
static ir_node *unskew_flipped(ir_node *ct, int axis, int64_t step, int64_t length) {
    int last = ct->rank - 1;
    ir_node *padded = ir_pad_zeros(ct, axis, step * (ct->shape[last] - 1), length - ct->shape[axis]);
    return ir_skew(ir_flip(padded, last), axis, step, length);
}

/* The transpose of windows with stride 1. */
static ir_node *overlap_add(ir_node *ct, int axis, int64_t dilation, int64_t length) {
    int last = ct->rank - 1;
    if (ct->shape[last] > 1) ct = ir_reduce(IR_ADD, unskew_flipped(ct, axis, dilation, length), 1U << last);
    return ir_pad_zeros(ir_squeeze(ct, last), axis, 0, length - ct->shape[axis]);
}

static ir_node *unwindow(const ir_node *n, ir_node *ct) {
    int axis = (int)n->attrs[0], last = n->rank - 1;
    int64_t size = n->attrs[1], stride = n->attrs[2], dilation = n->attrs[3], length = n->operands[0]->shape[axis];
    ct = ir_with_length(ct, axis, NULL);
    if (stride == 1 || dilation > 1) return overlap_add(ir_dilate(ct, axis, stride), axis, dilation, length);
    /* Position q * stride + r only meets offsets j * stride + r, so each r is a window of stride 1 over q and j. */
    int64_t phases = ceil_div(size, stride), blocks = n->shape[axis] + phases - 1;
    ct = ir_pad_zeros(ct, last, 0, phases * stride - size);
    ct = ir_reshape(ct, ir_dims_insert(ir_dims_with(ir_dims_of(ct), last, phases), last + 1, stride));
    ct = overlap_add(ir_move_axis(ct, last + 1, axis + 1), axis, 1, blocks);
    ct = ir_reshape(ct, ir_dims_with(ir_dims_of(n->operands[0]), axis, blocks * stride));
    return ir_pad_zeros(ct, axis, 0, length - blocks * stride);
}

static ir_node *unconcat(const ir_node *n, int operand, ir_node *ct) {
    int axis = (int)n->attrs[0];
    const ir_node *part = n->operands[operand];
    ir_node *start = ir_length(n->graph, 0);
    for (int i = 0; i < operand; i++) start = ir_length_sum(start, 1, ir_size_of(n->operands[i], axis));

    scalar known;
    if (ir_is_splat(start, &known)) return ir_slice(ct, axis, known.i, part->shape[axis], 1);
    return ir_slice_at(ct, axis, start, 1, ir_length_of(part, axis), part->shape[axis]);
}

static ir_node *unpack(const ir_node *x, ir_node *ct) {
    if (x->lengths) return ir_repack(ct, ir_dims_of(x), *x->lengths);
    ir_node *flat = ir_reshape(ct, IR_DIMS(x->size));
    return ir_reshape(ir_without_lengths(flat), ir_dims_of(x));
}

/* A slice at a run-time place has a gather for its transpose, if no index with a cotangent is clamped. Else NULL. */
static ir_node *unslice_at(const ir_node *n, ir_node *ct) {
    const ir_node *x = n->operands[0];
    int axis = (int)n->attrs[0];
    int64_t step;
    ir_node *count = ct->op == IR_LIMIT ? ir_length_of(ct->operands[0], axis) : NULL;
    ir_node *start = count && x->shape[axis] > 1 ? ir_start_of_slice_at(n, &step) : NULL,
            *zero = ir_length(n->graph, 0);
    if (!start) return NULL;

    ir_node *first = step > 0 ? start : ir_length_plus(ir_length_sum(start, -1, count), 1);
    ir_node *end = ir_length_sum(first, 1, count);
    bool ends_within =
        ir_length_at_most(end, ir_length(n->graph, x->shape[axis])) || ir_length_at_most(end, ir_size_of(x, axis));
    if (!ir_length_at_most(zero, first) || !ends_within) return NULL;

    ct = ir_slice_at(ct->operands[0], axis, ir_length_sum(zero, -step, start), step, NULL, x->shape[axis]);
    ir_dims shape = ir_dims_of(ct);
    ir_node *places = ir_iota(n->graph, ir_index_type(x->shape[axis]), shape, axis);
    if (!ir_length_at_most(first, zero))
        ct =
            ir_select(ir_binary(IR_LE, ir_broadcast(ir_cast(first, places->dtype), shape), places), ct, ir_like(ct, 0));
    return ir_with_length(ct, axis, end);
}

static ir_node *ungather(const ir_node *n, ir_node *ct) {
    ir_node *sliced = unslice_at(n, ct), *x = n->operands[0];
    return sliced ? sliced
                  : ir_scatter(ir_with_lengths_of(ir_like(x, 0), x), n->operands[1], ct, (int)n->attrs[0], true);
}

static ir_node *unscatter(const ir_node *n, int operand, ir_node *ct) {
    ir_node *indices = n->operands[1], *values = n->operands[2];
    int axis = (int)n->attrs[0];
    if (!ir_length_of(indices, axis)) indices = ir_with_length(indices, axis, ir_length_of(values, axis));
    if (n->attrs[1]) return operand == 0 ? ct : ir_gather(ct, indices, axis);
    if (operand == 0) return ir_scatter(ct, indices, ir_like(values, 0), axis, false);
    ir_node *taken = ir_gather(ct, indices, axis);
    if (values->shape[axis] == 1) return taken;
    /* Of several values for one place, only the last arrives. */
    ir_node *position = ir_iota(n->graph, KN_I64, ir_dims_of(values), axis);
    ir_node *none = ir_with_lengths_of(ir_full(n->graph, KN_I64, ir_dims_of(n), 0), n);
    ir_node *last = ir_scatter(none, indices, position, axis, false);
    return ir_select(ir_binary(IR_EQ, ir_gather(last, indices, axis), position), taken, ir_like(taken, 0));
}

/* Of a permuted operand, such as the weight in x @ transpose(w), the product is laid out like the source. The two
 * permutations that follow cancel, and the update that reads it needs no transposing. */
static ir_node *uncontract(const ir_node *n, int operand, ir_node *ct) {
    ir_dims own = ir_contract_labels(n, operand), other = ir_contract_labels(n, !operand), result = {.rank = n->rank};
    ir_dims order = {.rank = own.rank};
    const ir_node *x = n->operands[operand];
    int64_t renamed[2 * IR_MAX_RANK], next = own.rank;
    for (int label = 0; label < 2 * IR_MAX_RANK; label++) renamed[label] = -1;
    for (int d = 0; d < own.rank; d++) renamed[own.at[d]] = order.at[d] = x->op == IR_PERMUTE ? x->attrs[d] : d;
    for (int d = 0; d < n->rank; d++) {
        if (renamed[d] < 0) renamed[d] = next++;
        result.at[d] = renamed[d];
    }
    for (int d = 0; d < other.rank; d++) other.at[d] = renamed[other.at[d]];
    return ir_permute(ir_contract(ct, result, n->operands[!operand], other, own.rank), order);
}

ir_node *transpose_linear(ir_node *n, int operand, ir_node *ct) {
    ir_node *x = n->operands[operand];
    int axis = n->attr_count ? (int)n->attrs[0] : 0;
    if (n->size == 0 || x->size == 0) return ir_like(x, 0);
    switch (n->op) {
    case IR_CAST:
    case IR_REAL: return ir_cast(ct, x->dtype);
    case IR_IMAG: return ir_binary(IR_COMPLEX, ir_like(ct, 0), ct);
    case IR_COMPLEX: return ir_unary(operand ? IR_IMAG : IR_REAL, ct);
    case IR_RESHAPE: return ir_reshape(ct, ir_dims_of(x));
    case IR_REPACK: return unpack(x, ct);
    case IR_PERMUTE: return unpermute(n, ct);
    case IR_BROADCAST: return ir_sum_to(ct, ir_dims_of(x));
    case IR_SLICE: return unslice(n, ct);
    case IR_WINDOW: return unwindow(n, ct);
    case IR_SKEW: return ir_flip(unskew_flipped(ct, axis, n->attrs[1], x->shape[axis]), n->rank - 1);
    case IR_CONCAT: return unconcat(n, operand, ct);
    case IR_GATHER: return ungather(n, ct);
    case IR_SCATTER: return unscatter(n, operand, ct);
    case IR_REDUCE: return ir_broadcast(ct, ir_dims_of(x));
    case IR_CUMSUM: return ir_flip(ir_cumsum(ir_flip(ct, axis), axis), axis);
    case IR_CONTRACT: return uncontract(n, operand, ct);
    default: return ct; /* the views that move nothing */
    }
}
