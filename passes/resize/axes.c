/* How each primitive carries an axis from its operands to its result. */
#include "passes/resize/resize.h"
#include <string.h>

int axis_label(const ir_node *n, int operand, int axis) {
    const ir_node *x = n->operands[operand];
    bool acted_on = n->attr_count && n->attrs[0] == axis;
    switch (n->op) {
    case IR_PERMUTE:
        for (int d = 0; d < n->rank; d++)
            if (n->attrs[d] == axis) return d;
        return TIED;
    case IR_BROADCAST: return x->shape[axis] == n->shape[axis] ? axis : TIED;
    case IR_SLICE: return x->shape[axis] == n->shape[axis] && n->attrs[n->rank + axis] == 1 ? axis : TIED;
    case IR_SKEW: return acted_on || axis == n->rank - 1 ? TIED : axis;
    case IR_ARGSORT: return axis == n->rank - 1 ? TIED : axis;
    case IR_WINDOW:
    case IR_CUMSUM:
    case IR_CONCAT: return acted_on ? TIED : axis;
    case IR_GATHER: return acted_on && operand == 0 ? TIED : axis;
    case IR_SCATTER: return !acted_on ? axis : operand == 0 ? TIED : n->rank;
    case IR_REDUCE: return n->attrs[1] >> axis & 1 ? n->rank + axis : axis;
    case IR_CONTRACT: return (int)ir_contract_labels(n, operand).at[axis];
    default: return axis;
    }
}

static int64_t stride_of(const ir_node *n, int axis) { return dims_size(n->rank - axis - 1, n->shape + axis + 1); }

row_digit reshaped_digit(const ir_node *from, row_digit digit, int64_t rows, const ir_node *to) {
    int64_t stride = digit.inner * stride_of(from, digit.axis);
    for (int d = 0; d < to->rank && to->size; d++) {
        int64_t inner = stride / stride_of(to, d);
        if (stride % stride_of(to, d) == 0 && to->shape[d] % (inner * rows) == 0) return (row_digit){d, inner};
    }
    return NO_ROWS;
}

bool same_in_each_row(const ir_node *constant, row_digit digit, int64_t rows) {
    size_t row = (size_t)(digit.inner * stride_of(constant, digit.axis)) * kn_dtype_size(constant->dtype);
    for (size_t at = 0; at < ir_bytes(constant); at += row * (size_t)rows) {
        const char *first = (const char *)constant->data + at;
        if (memcmp(first, first + row, row * (size_t)(rows - 1)) != 0) return false;
    }
    return true;
}
