/* From a node's description to its type and shape, or an error; control.c has the ops with bodies. */
#include "ir/graph/shapes.h"
#include <inttypes.h>
#include <string.h>

#define FAR (INT64_C(1) << 48) /* beyond any dimension */
#define MOST_TERMS 0x1p56      /* so that counts of a product's steps and bytes cannot overflow */

static bool malformed(ir_graph *g, const ir_node *n) {
    return IR_REFUSE(g, "the attributes or shape of %s do not fit its operand %s", ir_ops[n->op].name,
                     IR_TYPE(n->operands[0]));
}

static bool disagree(ir_graph *g, const char *what, const ir_node *a, const ir_node *b) {
    return IR_REFUSE(g, "%s: %s and %s", what, IR_TYPE(a), IR_TYPE(b));
}

static bool within(int64_t value, int64_t low, int64_t high) { return value >= low && value <= high; }
static bool has_axis(const ir_node *n, int attr_count) {
    return n->attr_count == attr_count && within(n->attrs[0], 0, n->operands[0]->rank - 1);
}

/* Whether start, start + step, ... (count of them) all lie in [0, size). */
static bool steps_inside(int64_t start, int64_t step, int64_t count, int64_t size) {
    int64_t span;
    if (!within(start, 0, FAR) || !within(step, -FAR, FAR)) return false;
    return count == 0 ||
           (start < size && !__builtin_mul_overflow(step, count - 1, &span) && within(span, -start, size - 1 - start));
}

static bool infer_source(ir_graph *g, const ir_node *n) {
    if (ir_op_is_declared(n->op) != (n->name != NULL) || n->attr_count != ir_op_is_numbered(n->op) ||
        (n->op == IR_IOTA && (n->rank != 1 || (n->dtype != KN_I32 && n->dtype != KN_I64))) ||
        (n->op == IR_KEY && (n->rank != 0 || n->dtype != KN_U64)))
        return IR_REFUSE(g, "malformed %s", ir_ops[n->op].name);
    return n->op != IR_CONSTANT || n->data || dims_size(n->rank, n->shape) == 0 || IR_REFUSE(g, "the data is NULL");
}

static bool infer_elementwise(ir_graph *g, ir_node *n, kn_dtype requested) {
    const ir_node *last = n->operands[n->operand_count - 1];
    for (int i = 0; i < n->operand_count; i++) {
        kn_dtype expected = n->op == IR_SELECT && i == 0 ? KN_BOOL : last->dtype;
        if (!ir_same_shape(n->operands[i], last) || n->operands[i]->dtype != expected)
            return disagree(g, "operands differ", n->operands[i], last);
    }
    if (ir_op_compares(n->op)) n->dtype = KN_BOOL;
    if (n->op == IR_COMPLEX) n->dtype = last->dtype == KN_F32 ? KN_C64 : KN_C128;
    if (n->op == IR_REAL || n->op == IR_IMAG) n->dtype = dtype_part(last->dtype);
    if (n->op == IR_CAST || n->op == IR_BITCAST) {
        n->dtype = requested;
        if (!(ir_type_class(requested) & ir_ops[n->op].types) ||
            (n->op == IR_BITCAST && kn_dtype_size(requested) != kn_dtype_size(last->dtype)))
            return IR_REFUSE(g, "cannot %s %s to %s", ir_ops[n->op].name, IR_TYPE(last), kn_dtype_name(requested));
    }
    return n->attr_count == 0 || malformed(g, n);
}

static bool infer_permute(ir_graph *g, const ir_node *n, int64_t *shape) {
    unsigned seen = 0;
    for (int d = 0; d < n->rank && n->attr_count == n->rank && within(n->attrs[d], 0, n->rank - 1); d++) {
        seen |= 1U << n->attrs[d];
        shape[d] = n->operands[0]->shape[n->attrs[d]];
    }
    return (n->attr_count == n->rank && seen + 1 == 1U << n->rank) ||
           IR_REFUSE(g, "the axes are not a permutation of those of %s", IR_TYPE(n->operands[0]));
}

static bool infer_window(ir_graph *g, ir_node *n, int64_t *shape) {
    if (!has_axis(n, 4) || n->rank == IR_MAX_RANK || !within(n->attrs[1], 1, FAR) || !within(n->attrs[2], 1, FAR) ||
        !within(n->attrs[3], 1, FAR))
        return malformed(g, n);
    int64_t axis = n->attrs[0], size = n->attrs[1], stride = n->attrs[2], dilation = n->attrs[3];
    if (!steps_inside(0, dilation, size, shape[axis]))
        return IR_REFUSE(g,
                         "a kernel of %" PRId64 " with dilation %" PRId64 " is larger than axis %" PRId64
                         " of its padded input %s",
                         size, dilation, axis, IR_TYPE(n->operands[0]));
    shape[axis] = (shape[axis] - 1 - (size - 1) * dilation) / stride + 1;
    shape[n->rank++] = size;
    return true;
}

static bool skew_fits(const ir_node *n) {
    const ir_node *x = n->operands[0];
    if (!has_axis(n, 2) || n->rank != x->rank || n->attrs[0] == n->rank - 1 || n->attrs[1] < 1) return false;
    for (int d = 0; d < n->rank; d++)
        if (d != n->attrs[0] && n->shape[d] != x->shape[d]) return false;
    int64_t length = n->shape[n->attrs[0]];
    return length > 0 && steps_inside(length - 1, n->attrs[1], n->shape[n->rank - 1], x->shape[n->attrs[0]]);
}

static bool infer_with_lengths(ir_graph *g, const ir_node *n) {
    if (n->operand_count != 1 + n->rank || n->attr_count != (n->op == IR_PACK) ||
        dims_size(n->rank, n->shape) != n->operands[0]->size)
        return malformed(g, n);
    for (int i = 1; i < n->operand_count; i++)
        if (n->operands[i]->dtype != KN_I64 || n->operands[i]->rank)
            return IR_REFUSE(g, "a length is one i64 for all samples, not %s", IR_TYPE(n->operands[i]));
    return true;
}

static bool infer_view(ir_graph *g, ir_node *n, int64_t *shape) {
    const ir_node *x = n->operands[0];
    bool fits = n->rank == x->rank;
    switch (n->op) {
    case IR_RESHAPE:
        if (dims_size(n->rank, shape) != x->size) return disagree(g, "element counts differ", x, n);
        return n->attr_count == 0 || malformed(g, n);
    case IR_BROADCAST:
        for (int d = 0; fits && d < n->rank; d++) fits = x->shape[d] == shape[d] || x->shape[d] == 1;
        return (fits && n->attr_count == 0) || disagree(g, "shapes do not broadcast", x, n);
    case IR_SLICE:
        fits = fits && n->attr_count == 2 * n->rank;
        for (int d = 0; fits && d < n->rank; d++)
            fits =
                n->attrs[n->rank + d] != 0 && steps_inside(n->attrs[d], n->attrs[n->rank + d], shape[d], x->shape[d]);
        return fits || IR_REFUSE(g, "the slice is out of range for %s", IR_TYPE(x));
    case IR_PERMUTE: return infer_permute(g, n, shape);
    case IR_WINDOW: return infer_window(g, n, shape);
    case IR_SKEW: return skew_fits(n) || malformed(g, n);
    case IR_CHECK: return (n->name && n->operands[1]->dtype == KN_BOOL && n->operands[1]->rank == 0) || malformed(g, n);
    case IR_RANK_MEAN: return (n->name && n->attr_count == 0) || malformed(g, n);
    case IR_EXTENT:
        fits = n->attr_count == 0 || has_axis(n, 1);
        return (fits && n->operands[1]->dtype == KN_I64 && n->operands[1]->rank == 0) || malformed(g, n);
    default: return n->attr_count == (n->op == IR_FRESH) || malformed(g, n);
    }
}

static bool same_but_for_axis(const ir_node *a, const ir_node *b, int64_t axis) {
    for (int d = 0; d < a->rank && a->rank == b->rank; d++)
        if (d != axis && a->shape[d] != b->shape[d]) return false;
    return a->rank == b->rank;
}

static bool infer_concat(ir_graph *g, const ir_node *n, int64_t *shape) {
    if (!has_axis(n, 1)) return malformed(g, n);
    for (int i = 1; i < n->operand_count; i++) {
        const ir_node *x = n->operands[i];
        if (x->dtype != n->dtype || !same_but_for_axis(x, n->operands[0], n->attrs[0]))
            return disagree(g, "the other dimensions differ", n->operands[0], x);
        shape[n->attrs[0]] = min64(shape[n->attrs[0]] + x->shape[n->attrs[0]], 2 * FAR);
    }
    return true;
}

static bool infer_indexed(ir_graph *g, const ir_node *n, int64_t *shape) {
    const ir_node *x = n->operands[0], *indices = n->operands[1];
    if (!has_axis(n, n->op == IR_GATHER ? 1 : 2)) return malformed(g, n);
    if ((indices->dtype != KN_I32 && indices->dtype != KN_I64) || !same_but_for_axis(x, indices, n->attrs[0]))
        return disagree(g, "the indices do not fit", x, indices);
    if (n->op == IR_GATHER) {
        shape[n->attrs[0]] = indices->shape[n->attrs[0]];
        return true;
    }
    const ir_node *values = n->operands[2];
    if (!within(n->attrs[1], 0, 1) || (n->attrs[1] && !(ir_type_class(x->dtype) & T_NUMBER))) return malformed(g, n);
    return (values->dtype == x->dtype && ir_same_shape(values, indices)) ||
           disagree(g, "the values do not fit the indices", values, indices);
}

static bool infer_reduce(ir_graph *g, const ir_node *n, int64_t *shape) {
    if (n->attr_count != 2 || !within(n->attrs[1], 1, (1 << n->rank) - 1)) return malformed(g, n);
    int64_t op = n->attrs[0];
    if (op != IR_MAX && op != IR_MIN && ((op != IR_ADD && op != IR_MUL) || n->dtype == KN_BOOL)) return malformed(g, n);
    for (int d = 0; d < n->rank; d++)
        if (n->attrs[1] >> d & 1) shape[d] = 1;
    return true;
}

static bool infer_count(ir_graph *g, ir_node *n) {
    const ir_node *x = n->operands[0];
    bool is_number = x->op == IR_CONSTANT && x->dtype == KN_I64 && x->rank == 0;
    n->dtype = KN_I64;
    n->rank = 0;
    return (n->attr_count == 1 && within(n->attrs[0], is_number ? IR_UNKNOWN_AXES : 0, (1 << x->rank) - 1)) ||
           malformed(g, n);
}

static bool infer_contract(ir_graph *g, ir_node *n, int64_t *shape) {
    const ir_node *a = n->operands[0], *b = n->operands[1];
    if (n->attr_count != 1 + a->rank + b->rank || !within(n->attrs[0], 0, IR_MAX_RANK)) return malformed(g, n);
    if (ir_op_is_dots(n->op))
        n->dtype = n->op == IR_DOTS && dtype_is_integer(a->dtype) ? KN_I32 : KN_F32;
    else if (a->dtype != b->dtype)
        return disagree(g, "types differ", a, b);
    n->rank = (int)n->attrs[0];
    int64_t sizes[2 * IR_MAX_RANK] = {0};
    double terms = 1;
    uint64_t on[2] = {0, 0}, on_result = (UINT64_C(1) << n->rank) - 1;
    for (int i = 0; i < a->rank + b->rank; i++) {
        int side = i >= a->rank;
        int64_t label = n->attrs[1 + i], size = side ? b->shape[i - a->rank] : a->shape[i];
        if (!within(label, 0, 2 * IR_MAX_RANK - 1) || on[side] >> label & 1) return malformed(g, n);
        if (side && on[0] >> label & 1 && sizes[label] != size)
            return IR_REFUSE(g, "%s dimensions differ: %s x %s", label < n->rank ? "batch" : "inner", IR_TYPE(a),
                             IR_TYPE(b));
        if (!(side && on[0] >> label & 1)) terms *= (double)size;
        on[side] |= UINT64_C(1) << label;
        sizes[label] = size;
    }
    if (terms > MOST_TERMS) return disagree(g, "the product has more than 2^56 terms", a, b);
    memcpy(shape, sizes, (size_t)n->rank * sizeof *shape);
    return (!(on_result & ~(on[0] | on[1])) && !((on[0] ^ on[1]) & ~on_result)) || malformed(g, n);
}

static bool infer_structured(ir_graph *g, ir_node *n, int64_t *shape) {
    switch (n->op) {
    case IR_COUNT: return infer_count(g, n);
    case IR_CONCAT: return infer_concat(g, n, shape);
    case IR_GATHER:
    case IR_SCATTER: return infer_indexed(g, n, shape);
    case IR_REDUCE: return infer_reduce(g, n, shape);
    case IR_MASKED: return has_axis(n, 2) || malformed(g, n);
    case IR_CUMSUM: return has_axis(n, 1) || malformed(g, n);
    case IR_CONTRACT:
    case IR_DOTS:
    case IR_SCALED_DOTS:
    case IR_REPAIR: return infer_contract(g, n, shape);
    case IR_LEAST: shape[n->rank - 1] = n->attrs[1]; return true;
    case IR_MIX:
        for (int i = 0; i < 2; i++) shape[n->attrs[i]] = n->operands[1 + i]->shape[0];
        return true;
    default: n->dtype = KN_I64; return (n->rank > 0 && n->attr_count == 0) || malformed(g, n);
    }
}

static bool check_operands(ir_graph *g, const ir_node *n) {
    const ir_op_info *info = &ir_ops[n->op];
    if (info->operands < 0 ? n->operand_count < (info->kind != IR_CONTROL) : n->operand_count != info->operands)
        return IR_REFUSE(g, "%s cannot take %d operands", info->name, n->operand_count);
    if (info->kind != IR_CONTROL && (n->bodies[0] || n->bodies[1])) return IR_REFUSE(g, "%s has no body", info->name);
    for (int i = 0; i < n->operand_count; i++) {
        if (n->operands[i]->graph != g) return IR_REFUSE(g, "the operands belong to different graphs");
        if ((ir_kind(n->operands[i]) == IR_CONTROL) != (n->op == IR_RESULT))
            return IR_REFUSE(g, "%s cannot take %s as an operand", info->name, ir_ops[n->operands[i]->op].name);
    }
    return true;
}

static bool infer_plain(ir_graph *g, ir_node *n, int64_t *shape) {
    const ir_op_info *info = &ir_ops[n->op];
    const ir_node *typed = info->kind == IR_SOURCE ? n : n->operands[n->op == IR_SELECT];
    const ir_node *shaped = ir_op_is_given_shape(n->op) ? n : typed;
    if (!within(shaped->rank, 0, IR_MAX_RANK)) return IR_REFUSE(g, "a rank of %d is out of range", shaped->rank);
    if (!(ir_type_class(typed->dtype) & info->types))
        return IR_REFUSE(g, "%s is not defined for %s", info->name, IR_TYPE(typed));
    kn_dtype requested = n->dtype;
    for (int d = 0; d < shaped->rank; d++) shape[d] = shaped->shape[d];
    n->rank = shaped->rank;
    n->dtype = typed->dtype;
    n->shape = shape;
    if (dims_size(n->rank, shape) < 0) return true; /* reported by the caller */
    if (info->kind == IR_SOURCE) return infer_source(g, n);
    if (ir_op_takes_lengths(n->op)) return infer_with_lengths(g, n);
    if (info->kind == IR_ELEMENTWISE) return infer_elementwise(g, n, requested);
    return info->kind == IR_VIEW ? infer_view(g, n, shape) : infer_structured(g, n, shape);
}

bool ir_infer(ir_graph *g, ir_node *n, int64_t storage[IR_MAX_RANK]) {
    if (!check_operands(g, n)) return false;
    bool control = ir_kind(n) == IR_CONTROL || n->op == IR_RESULT;
    if (!(control ? ir_infer_control(g, n, storage) : infer_plain(g, n, storage))) return false;
    n->size = dims_size(n->rank, n->shape);
    if (n->size >= 0) return true;
    for (int d = 0; d < n->rank; d++)
        if (n->shape[d] < 0) return IR_REFUSE(g, "%s has a negative dimension", IR_TYPE(n));
    return IR_REFUSE(g, "the element count of %s overflows", IR_TYPE(n));
}

bool ir_works_by_parts(const ir_node *n) {
    int data = n->op == IR_SELECT;
    if (n->operand_count <= data || !dtype_is_complex(n->operands[data]->dtype)) return false;
    switch (n->op) {
    case IR_NEG:
    case IR_ADD:
    case IR_SUB:
    case IR_SELECT:
    case IR_CONCAT:
    case IR_GATHER:
    case IR_SCATTER:
    case IR_MASKED:
    case IR_CUMSUM: return true;
    case IR_CAST: return dtype_is_complex(n->dtype);
    case IR_REDUCE: return n->attr_count > 0 && n->attrs[0] == IR_ADD;
    default: return ir_kind(n) == IR_VIEW && !(ir_ops[n->op].types & T_COMPLEX);
    }
}
