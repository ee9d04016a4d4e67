/* Follows the elements of a shape that a model has put together back to the counts that they are, or come from. */
#include "frontend/onnx/ops/sizes.h"
#include "ir/graph/counts.h"

enum { MOST_TOLD_APART = 64, LONGEST_WAY_TO_RANGE = 32 };

/* Exporters also choose between two shapes, element by element. */
static ir_node *copied_from(onnx_op *o, ir_node *list, int64_t *index) {
    if (list->op != IR_SELECT) return ir_copied_from(list, index);
    const bool *first = constant_data(o, list->operands[0]);
    return first ? list->operands[first[*index] ? 1 : 2] : NULL;
}

static onnx_elements element(const ir_node *list, int64_t index) {
    return list->size > MOST_TOLD_APART ? ALL_ELEMENTS : UINT64_C(1) << index;
}

void follows_operands(onnx_op *o, const ir_node *setting, onnx_elements elements) {
    for (int i = 0; i < o->settings.count; i++)
        if (o->settings.items[i].value == setting) o->settings.items[i].elements &= ~elements;
}

ir_node *sized_by(onnx_op *o, ir_node *value, ir_node *sizes) {
    for (int64_t i = max64(0, sizes->size - value->rank); i < sizes->size; i++) {
        int axis = value->rank - (int)(sizes->size - i);
        ir_node *size = sizes;
        for (int64_t index = i; size && size->op != IR_COUNT;) size = copied_from(o, size, &index);
        if (size && (value->shape[axis] > 1 || size->attrs[0] == 1) && ir_count_value(size) == value->shape[axis]) {
            value = ir_extent(value, axis, size);
            follows_operands(o, sizes, element(sizes, i));
        }
    }
    return value;
}

bool is_counted_range(const ir_node *x) {
    for (int steps = 0; steps < LONGEST_WAY_TO_RANGE && ir_value_operands(x); steps++, x = x->operands[0])
        if (ir_is_built_for(x) || (x->op == IR_EXTENT && x->operands[0]->op == IR_IOTA)) return true;
    return false;
}

/* ---- Counts that cannot be followed ---- */

/* Adds to the op's settings the parts of its operands that a part of a value is made from. */
static void trace_back(onnx_op *o, onnx_setting part) {
    ir_node *x = part.value;
    bool is_computed = x->size > MOST_TOLD_APART;
    for (int64_t i = 0; i < x->size && !is_computed; i++) {
        if (!(part.elements >> i & 1)) continue;
        int64_t index = i;
        ir_node *from = copied_from(o, x, &index);
        if (from) LIST_PUSH(&o->g->scratch, o->settings, ((onnx_setting){from, element(from, index)}));
        is_computed = !from;
    }

    onnx_elements read = ir_kind(x) == IR_ELEMENTWISE ? part.elements : ALL_ELEMENTS;
    for (int i = 0; is_computed && i < ir_value_operands(x); i++)
        LIST_PUSH(&o->g->scratch, o->settings, ((onnx_setting){x->operands[i], read}));
}

void note_fixed_counts(onnx_op *o) {
    onnx_fixed_counts *fixed = o->scope->fixed;
    for (int next = 0; next < o->settings.count; next++) {
        onnx_setting part = o->settings.items[next];
        if (!depends_on_count(o, part.value)) continue;

        if (!ir_map_get(&fixed->traced, part.value))
            ir_map_put(&fixed->traced, part.value, SCRATCH(o, onnx_elements, 1));
        onnx_elements *traced = ir_map_get(&fixed->traced, part.value);
        part.elements &= ~*traced;
        *traced |= part.elements;

        if (part.value->op != IR_COUNT && part.elements)
            trace_back(o, part);
        else if (part.elements & 1)
            fixed->all = ir_built_for(fixed->all ? fixed->all : part.value, part.value);
    }
}

ir_node *onnx_with_fixed_counts(const onnx_scope *scope, ir_node *result) {
    return scope->fixed->all ? ir_built_for(result, scope->fixed->all) : result;
}
