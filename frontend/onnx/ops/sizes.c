/* Follows the elements of a shape that a model has put together back to the counts that they are. */
#include "frontend/onnx/ops/sizes.h"
#include "ir/graph/counts.h"

/* Exporters also choose between two shapes, element by element. */
static ir_node *copied_from(onnx_op *o, ir_node *list, int64_t *index) {
    if (list->op != IR_SELECT) return ir_copied_from(list, index);
    const bool *first = constant_data(o, list->operands[0]);
    return first ? list->operands[first[*index] ? 1 : 2] : NULL;
}

ir_node *sized_by(onnx_op *o, ir_node *value, ir_node *sizes) {
    for (int64_t i = max64(0, sizes->size - value->rank); i < sizes->size; i++) {
        int axis = value->rank - (int)(sizes->size - i);
        ir_node *size = sizes;
        for (int64_t index = i; size && size->op != IR_COUNT;) size = copied_from(o, size, &index);
        if (size && (value->shape[axis] > 1 || size->attrs[0] == 1) && ir_count_value(size) == value->shape[axis])
            value = ir_extent(value, axis, size);
    }
    return value;
}
