/* One node without a body, from its operands' row-major data to its own. */
#include "ir/graph/counts.h"
#include "ir/reference/reference.h"
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const scalar zero = {.u = 0};

static void copy_element(kn_dtype dtype, void *to, int64_t to_index, const void *from, int64_t from_index) {
    size_t size = kn_dtype_size(dtype);
    memcpy((char *)to + (size_t)to_index * size, (const char *)from + (size_t)from_index * size, size);
}

static int64_t flatten(const ir_node *n, const int64_t *index) {
    int64_t flat = 0;
    for (int d = 0; d < n->rank; d++) flat = flat * n->shape[d] + index[d];
    return flat;
}

/* Steps to the next index in row-major order; false after the last. */
static bool advance(int rank, const int64_t *shape, int64_t *index) {
    for (int d = rank - 1; d >= 0; d--) {
        if (++index[d] < shape[d]) return true;
        index[d] = 0;
    }
    return false;
}

static void elementwise(const ir_node *n, const void *const *in, void *out) {
    kn_dtype from = n->operands[n->operand_count - 1]->dtype;
    for (int64_t i = 0; i < n->size; i++) {
        if (n->op == IR_SELECT) {
            copy_element(from, out, i, scalar_load(KN_BOOL, in[0], i).u ? in[1] : in[2], i);
        } else if (n->op == IR_COMPLEX) {
            for (int part = 0; part < 2; part++) copy_element(from, out, 2 * i + part, in[part], i);
        } else if (n->op == IR_REAL || n->op == IR_IMAG) {
            copy_element(n->dtype, out, i, in[0], 2 * i + (n->op == IR_IMAG));
        } else {
            scalar x[3] = {zero, zero, zero};
            for (int k = 0; k < n->operand_count; k++) x[k] = scalar_load(from, in[k], i);
            scalar_store(n->dtype, out, i,
                         n->op == IR_CAST ? scalar_cast(x[0], from, n->dtype)
                                          : reference_scalar(n->op, from, x[0], x[1], x[2]));
        }
    }
}

static int64_t clamped_index(const ir_node *n, const void *indices, int64_t i) {
    int64_t size = n->operands[0]->shape[n->attrs[0]];
    return max64(0, min64(scalar_load(n->operands[1]->dtype, indices, i).i, size - 1));
}

/* Views and gather: each element is one of the first operand's. */
static void pick(const ir_node *n, const void *const *in, void *out) {
    const ir_node *x = n->operands[0];
    int64_t index[IR_MAX_RANK] = {0}, from[IR_MAX_RANK];
    if (x->size == 0) memset(out, 0, ir_bytes(n));
    for (int64_t i = 0; i < n->size && x->size; i++, advance(n->rank, n->shape, index)) {
        memcpy(from, index, sizeof from);
        for (int d = 0; d < x->rank; d++) {
            if (n->op == IR_PERMUTE) from[n->attrs[d]] = index[d];
            if (n->op == IR_BROADCAST && x->shape[d] == 1) from[d] = 0;
            if (n->op == IR_SLICE) from[d] = n->attrs[d] + index[d] * n->attrs[n->rank + d];
        }
        if (n->op == IR_WINDOW) from[n->attrs[0]] = index[n->attrs[0]] * n->attrs[2] + index[x->rank] * n->attrs[3];
        if (n->op == IR_SKEW) from[n->attrs[0]] += n->attrs[1] * index[n->rank - 1];
        if (n->op == IR_GATHER) from[n->attrs[0]] = clamped_index(n, in[1], i);
        copy_element(n->dtype, out, i, in[0], flatten(x, from));
    }
}

static void concat(const ir_node *n, const void *const *in, void *out) {
    int64_t axis = n->attrs[0], start = 0;
    for (int k = 0; k < n->operand_count; k++) {
        const ir_node *x = n->operands[k];
        int64_t index[IR_MAX_RANK] = {0};
        for (int64_t i = 0; i < x->size; i++, advance(x->rank, x->shape, index)) {
            index[axis] += start;
            copy_element(n->dtype, out, flatten(n, index), in[k], i);
            index[axis] -= start;
        }
        start += x->shape[axis];
    }
}

static void scatter(const ir_node *n, const void *const *in, void *out) {
    const ir_node *values = n->operands[2];
    int64_t index[IR_MAX_RANK] = {0}, to[IR_MAX_RANK];
    memcpy(out, in[0], ir_bytes(n));
    for (int64_t i = 0; i < values->size; i++, advance(values->rank, values->shape, index)) {
        memcpy(to, index, sizeof to);
        to[n->attrs[0]] = clamped_index(n, in[1], i);
        int64_t at = flatten(n, to);
        if (n->attrs[1])
            scalar_store(n->dtype, out, at,
                         reference_scalar(IR_ADD, n->dtype, scalar_load(n->dtype, out, at),
                                          scalar_load(n->dtype, in[2], i), zero));
        else
            copy_element(n->dtype, out, at, in[2], i);
    }
}

static void reduce(const ir_node *n, const void *in, void *out) {
    const ir_node *x = n->operands[0];
    ir_op op = (ir_op)n->attrs[0];
    int64_t outer[IR_MAX_RANK] = {0}, inner[IR_MAX_RANK] = {0}, span[IR_MAX_RANK];
    for (int d = 0; d < x->rank; d++) span[d] = n->attrs[1] >> d & 1 ? x->shape[d] : 1;
    scalar start = scalar_cast((scalar){.i = op == IR_MUL}, KN_I64, n->dtype);
    if (op == IR_MAX || op == IR_MIN) start = op == IR_MAX ? scalar_lowest(n->dtype) : scalar_highest(n->dtype);
    for (int64_t i = 0; i < n->size; i++, advance(n->rank, n->shape, outer)) {
        scalar total = start;
        for (bool more = x->size > 0; more; more = advance(x->rank, span, inner))
            total = reference_scalar(op, n->dtype, total,
                                     scalar_load(n->dtype, in, flatten(x, outer) + flatten(x, inner)), zero);
        scalar_store(n->dtype, out, i, total);
    }
}

static void cumsum(const ir_node *n, const void *in, void *out) {
    int64_t length = n->shape[n->attrs[0]], step = 1;
    for (int d = (int)n->attrs[0] + 1; d < n->rank; d++) step *= n->shape[d];
    for (int64_t line = 0; line < n->size / length; line++) {
        scalar total = zero;
        for (int64_t k = 0, at = line / step * step * length + line % step; k < length; k++, at += step) {
            total = reference_scalar(IR_ADD, n->dtype, total, scalar_load(n->dtype, in, at), zero);
            scalar_store(n->dtype, out, at, total);
        }
    }
}

typedef struct sorted_row {
    kn_dtype dtype;
    const void *data;
    int64_t first;
} sorted_row;

static int compare_positions(const void *left, const void *right, void *context) {
    const sorted_row *row = context;
    int64_t i = *(const int64_t *)left, j = *(const int64_t *)right;
    scalar a = scalar_load(row->dtype, row->data, row->first + i),
           b = scalar_load(row->dtype, row->data, row->first + j);
    if (dtype_is_float(row->dtype) && !isnan(a.f) != !isnan(b.f)) return isnan(a.f) ? 1 : -1;
    if (reference_scalar(IR_LT, row->dtype, a, b, zero).u) return -1;
    if (reference_scalar(IR_LT, row->dtype, b, a, zero).u) return 1;
    return (i > j) - (i < j);
}

static void argsort(const ir_node *n, const void *in, int64_t *out) {
    int64_t length = n->shape[n->rank - 1];
    for (int64_t first = 0; first < n->size; first += length) {
        for (int64_t i = 0; i < length; i++) out[first + i] = i;
        qsort_r(out + first, (size_t)length, sizeof *out, compare_positions,
                &(sorted_row){n->operands[0]->dtype, in, first});
    }
}

static void contract(const ir_node *n, const void *const *in, void *out) {
    int64_t extent[2 * IR_MAX_RANK], stride[2][2 * IR_MAX_RANK] = {{0}}, index[2 * IR_MAX_RANK] = {0};
    int labels = n->rank;
    for (int label = 0; label < 2 * IR_MAX_RANK; label++) extent[label] = 1;
    for (int side = 0; side < 2; side++) {
        const ir_node *x = n->operands[side];
        const int64_t *label = n->attrs + 1 + (side ? n->operands[0]->rank : 0);
        int64_t step = 1;
        for (int d = x->rank - 1; d >= 0; step *= x->shape[d--]) {
            extent[label[d]] = x->shape[d];
            stride[side][label[d]] = step;
            labels = (int)max64(labels, label[d] + 1);
        }
    }
    for (int64_t i = 0; i < n->size; i++, advance(n->rank, extent, index)) {
        scalar total = zero;
        for (bool more = n->operands[0]->size && n->operands[1]->size; more;
             more = advance(labels - n->rank, extent + n->rank, index + n->rank)) {
            int64_t at[2] = {0, 0};
            for (int label = 0; label < labels; label++)
                for (int side = 0; side < 2; side++) at[side] += index[label] * stride[side][label];
            scalar a = scalar_load(n->dtype, in[0], at[0]), b = scalar_load(n->dtype, in[1], at[1]);
            total = dtype_is_float(n->dtype) ? (scalar){.f = total.f + a.f * b.f} : (scalar){.u = total.u + a.u * b.u};
        }
        scalar_store(n->dtype, out, i, total);
    }
}

int64_t reference_dense_bytes(const ir_node *n, const void *const *in) {
    int64_t bytes = (int64_t)kn_dtype_size(n->dtype);
    for (int d = 0; d < n->rank; d++) bytes *= max64(0, min64(*(const int64_t *)in[1 + d], n->shape[d]));
    return bytes;
}

/* What does not exist gets all its bits set, so that it shows if it reaches a result. */
static void move_existing(const ir_node *n, const void *const *in, void *out) {
    int64_t lengths[IR_MAX_RANK], index[IR_MAX_RANK] = {0};
    for (int d = 0; d < n->rank; d++) lengths[d] = min64(*(const int64_t *)in[1 + d], n->shape[d]);
    memset(out, n->dtype == KN_BOOL ? 1 : 0xff, ir_bytes(n));

    int64_t count = reference_dense_bytes(n, in) / (int64_t)kn_dtype_size(n->dtype);
    for (int64_t i = 0; i < count; i++, advance(n->rank, lengths, index)) {
        int64_t padded = flatten(n, index);
        copy_element(n->dtype, out, n->op == IR_PACK ? i : padded, in[0], n->op == IR_PACK ? padded : i);
    }
}

void reference_node(const ir_node *n, const void *const *operands, void *result) {
    if (n->size == 0) return;
    switch (n->op) {
    case IR_CONSTANT: memcpy(result, n->data, ir_bytes(n)); break;
    case IR_IOTA:
        for (int64_t i = 0; i < n->size; i++) scalar_store(n->dtype, result, i, (scalar){.i = i});
        break;
    case IR_PERMUTE:
    case IR_BROADCAST:
    case IR_SLICE:
    case IR_WINDOW:
    case IR_SKEW:
    case IR_GATHER: pick(n, operands, result); break;
    case IR_PACK:
    case IR_UNPACK: move_existing(n, operands, result); break;
    case IR_CONCAT: concat(n, operands, result); break;
    case IR_SCATTER: scatter(n, operands, result); break;
    case IR_REDUCE: reduce(n, operands[0], result); break;
    case IR_COUNT: *(int64_t *)result = ir_count_value(n); break;
    case IR_CUMSUM: cumsum(n, operands[0], result); break;
    case IR_ARGSORT: argsort(n, operands[0], result); break;
    case IR_CONTRACT: contract(n, operands, result); break;
    default:
        assert(ir_kind(n) == IR_VIEW || ir_kind(n) == IR_ELEMENTWISE);
        if (ir_kind(n) == IR_VIEW || n->op == IR_BITCAST)
            memcpy(result, operands[0], ir_bytes(n));
        else
            elementwise(n, operands, result);
    }
}
