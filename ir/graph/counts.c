#include "ir/graph/counts.h"
#include "ir/graph/lengths/lengths.h"

ir_node *ir_count(ir_node *x, unsigned axes, kn_dtype dtype) {
    if (!axes) return ir_full(x->graph, dtype, IR_NO_DIMS, 1);
    for (int d = 0; d < x->rank; d++) {
        ir_node *length = axes >> d & 1 ? ir_length_of(x, d) : NULL;
        unsigned others = axes & ~(1U << d);
        if (length) return ir_cast(others ? ir_binary(IR_MUL, length, ir_count(x, others, KN_I64)) : length, dtype);
    }

    ir_node count = {.op = IR_COUNT, .operand_count = 1, .operands = &x, .attr_count = 1, .attrs = (int64_t[]){axes}};
    return ir_cast(ir_add(x->graph, &count), dtype);
}

int64_t ir_count_value(const ir_node *count) {
    const ir_node *x = count->operands[0];
    if (count->attrs[0] == IR_UNKNOWN_AXES) return *(const int64_t *)x->data;
    ir_dims counted = ir_dims_of(x);
    for (int d = 0; d < x->rank; d++)
        if (!(count->attrs[0] >> d & 1)) counted.at[d] = 1;
    return dims_size(counted.rank, counted.at);
}

ir_node *ir_extent(ir_node *value, int axis, ir_node *count) {
    if (count->op != IR_COUNT && count->op != IR_CONSTANT) return ir_with_length(value, axis, count);
    ir_node *operands[] = {value, count};
    return ir_add(
        value->graph,
        &(ir_node){
            .op = IR_EXTENT, .operand_count = 2, .operands = operands, .attr_count = 1, .attrs = (int64_t[]){axis}});
}

ir_node *ir_built_for(ir_node *value, ir_node *count) {
    return ir_add(value->graph,
                  &(ir_node){.op = IR_EXTENT, .operand_count = 2, .operands = (ir_node *[]){value, count}});
}

ir_node *ir_shaped_like(ir_node *value, ir_node *x) {
    for (int d = 0; d < x->rank; d++)
        if (!ir_length_of(x, d) && (x->shape[d] > 1 || d == 0))
            value = ir_extent(value, d, ir_count(x, 1U << d, KN_I64));
    return x->lengths ? ir_with_lengths_of(value, x) : value;
}

ir_node *ir_reduce_as_given(ir_op op, ir_node *x, unsigned axes) {
    if (!axes) return x;
    ir_node reduction = {.op = IR_REDUCE,
                         .operand_count = 1,
                         .operands = (ir_node *[]){ir_widen(x)},
                         .attr_count = 2,
                         .attrs = (int64_t[]){op, axes}};
    return ir_cast(ir_add(x->graph, &reduction), x->dtype);
}

ir_node *ir_variance_correction(ir_node *x, unsigned axes) {
    ir_node *count = ir_count(x, axes, KN_F64);
    return ir_binary(IR_DIV, count, ir_with(IR_SUB, count, 1));
}

ir_node *ir_copied_from(const ir_node *list, int64_t *index) {
    switch (list->op) {
    case IR_CAST:
        return dtype_is_integer(list->operands[0]->dtype) && dtype_bits(list->dtype) >= 32 ? list->operands[0] : NULL;
    case IR_RESHAPE: return list->operands[0];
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

ir_node *ir_without_count(ir_graph *g, const ir_node *n) {
    switch (n->op) {
    case IR_COUNT: return ir_scalar(g, KN_I64, (scalar){.i = ir_count_value(n)});
    case IR_EXTENT: return n->operands[0];
    case IR_REDUCE: return ir_reduce((ir_op)n->attrs[0], n->operands[0], (unsigned)n->attrs[1]);
    default: return NULL;
    }
}
