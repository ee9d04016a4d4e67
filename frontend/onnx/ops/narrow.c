#include "frontend/onnx/ops/narrow.h"
#include <stdio.h>

onnx_narrow narrowness_of(const onnx_scope *scope, const char *name) {
    while (scope && !names_get(&scope->values, name)) scope = scope->outer;
    const onnx_narrow *found = scope ? names_get(&scope->narrow, name) : NULL;
    return found ? *found : (onnx_narrow){0};
}

onnx_narrow narrow_input(const onnx_op *o, int index) {
    return narrowness_of(o->scope, index < o->node->inputs.count ? o->node->inputs.items[index] : "");
}

void mark_narrow(onnx_scope *scope, const char *name, onnx_narrow narrow) {
    arena *a = scope->importer->arena;
    if (*name && (narrow.bits || names_get(&scope->narrow, name))) /* a faulty file may give a name twice */
        names_put(a, &scope->narrow, name, arena_copy(a, &narrow, sizeof narrow));
}

void refuse_narrow_inputs(onnx_op *o) {
    for (int i = 0; i < o->count; i++)
        if (narrow_input(o, i).bits) unsupported(o, "integers of %d bits", narrow_input(o, i).bits);
}

void pass_on_narrowness(onnx_op *o) {
    static const char moving[] = " Concat Expand Flatten Gather Identity Pad Reshape Slice Split Squeeze Tile "
                                 "Transpose Unsqueeze ";
    static const char reading[] = " Cast CastLike DequantizeLinear QuantizeLinear Shape Size "
                                  "com.microsoft.DequantizeLinear com.microsoft.GatherBlockQuantized "
                                  "com.microsoft.QuantizeLinear ";
    if (onnx_is_one_of(o->node, moving))
        o->narrow = same(o->node->op, "Identity") ? narrow_input(o, 0) : (onnx_narrow){.bits = narrow_input(o, 0).bits};
    else if (!onnx_is_one_of(o->node, reading))
        refuse_narrow_inputs(o);
}

ir_node *unpacked(const onnx_tensor *t, ir_node *stored, onnx_narrow *narrow) {
    const onnx_packing *p = &t->packed;
    *narrow = (onnx_narrow){0};
    if (!p->bits || stored == &stored->graph->poison) return stored;

    ir_node *levels = kn_unpack_bits(stored, p->bits, p->dtype == KN_I8);
    bool in_rows = dims_equal(levels->rank, levels->shape, p->shape.rank, p->shape.dims);
    *narrow = (onnx_narrow){p->bits, in_rows ? stored : NULL};
    return in_rows ? levels : ir_reshape(ir_slice(levels, 0, 0, kn_shape_size(p->shape), 1), ir_dims_from(p->shape));
}

void onnx_bind_stored(onnx_scope *scope, const onnx_tensor *t, ir_node *stored) {
    onnx_narrow narrow;
    onnx_bind(scope, t->tensor.name, unpacked(t, stored, &narrow));
    mark_narrow(scope, t->tensor.name, narrow);
}

void onnx_bind_narrow_input(onnx_scope *scope, const char *name, ir_node *input, int bits) {
    char message[400];
    snprintf(message, sizeof message, "input \"%s\" holds a number that does not fit into %d bits", name, bits);
    onnx_bind(scope, name, ir_check(input, ir_binary(IR_EQ, input, saturated(input, bits)), message));
    mark_narrow(scope, name, (onnx_narrow){.bits = bits});
}

ir_node *gather_packed(ir_node *x, onnx_narrow narrow, ir_node *indices, int axis) {
    if (!narrow.bytes || axis == x->rank - 1) return kn_gather(x, indices, axis);
    return kn_unpack_bits(kn_gather(narrow.bytes, indices, axis), narrow.bits, x->dtype == KN_I8);
}

static int lowest_level(kn_dtype type, int bits) { return type == KN_I8 ? -(1 << (bits - 1)) : 0; }

ir_node *low_bits(ir_node *x, kn_dtype type, int bits) {
    int lowest = lowest_level(type, bits);
    ir_node *above_lowest = ir_with(IR_AND, ir_with(IR_SUB, ir_cast(x, KN_I32), lowest), (1 << bits) - 1);
    return ir_cast(ir_with(IR_ADD, above_lowest, lowest), type);
}

ir_node *saturated(ir_node *levels, int bits) {
    int lowest = lowest_level(levels->dtype, bits);
    return ir_with(IR_MIN, ir_with(IR_MAX, levels, lowest), lowest + (1 << bits) - 1);
}
