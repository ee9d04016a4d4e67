/* Follows the elements of a shape that a model has put together back to the counts that they are. */
#include "frontend/onnx/ops/sizes.h"
#include "ir/graph/counts.h"

/* The operand that element `*index` of a short list is a copy of, and its index there; NULL if it is computed. */
static ir_node *copied_from(onnx_op *o, ir_node *list, int64_t *index) {
    const bool *first;
    switch (list->op) {
    case IR_CAST:
    case IR_EXTENT:
    case IR_RESHAPE: return list->operands[0];
    case IR_SELECT:
        first = constant_data(o, list->operands[0]);
        return first ? list->operands[first[*index] ? 1 : 2] : NULL;
    case IR_SLICE:
        if (list->rank != 1) return NULL;
        *index = list->attrs[0] + *index * list->attrs[1];
        return list->operands[0];
    case IR_CONCAT:
        for (int i = 0; list->rank == 1 && i < list->operand_count; *index -= list->operands[i++]->size)
            if (*index < list->operands[i]->size) return list->operands[i];
        return NULL;
    default: return NULL;
    }
}

ir_node *sized_by(onnx_op *o, ir_node *value, ir_node *sizes) {
    for (int64_t i = max64(0, sizes->size - value->rank); i < sizes->size; i++) {
        int axis = value->rank - (int)(sizes->size - i);
        ir_node *size = sizes;
        for (int64_t index = i; size && size->op != IR_COUNT;) size = copied_from(o, size, &index);
        if (size && value->shape[axis] > 1 && ir_count_value(size) == value->shape[axis])
            value = ir_extent(value, axis, size);
    }
    return value;
}
