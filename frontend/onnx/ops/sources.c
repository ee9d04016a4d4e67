/* Ops that make values from attributes and settings. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/narrow.h"
#include "frontend/onnx/ops/sizes.h"
#include "ir/graph/counts.h"
#include <math.h>

static ir_node *tensor_constant(onnx_op *o, const onnx_attribute *a) {
    const kn_tensor *t = &a->tensor->tensor;
    return unpacked(a->tensor, ir_constant(o->g, t->dtype, ir_dims_from(t->shape), t->data), &o->narrow);
}

static ir_node *constant(onnx_op *o) {
    const onnx_attribute *a;
    if (o->attributes.count != 1) invalid(o, "it needs exactly one value");
    if (o->node->constant) return onnx_add_tensor(o->scope->importer, o->node->constant);
    if ((a = attribute(o, "value", ATTRIBUTE_TENSOR))) return tensor_constant(o, a);
    if ((a = attribute(o, "value_int", ATTRIBUTE_INT))) return ir_constant(o->g, KN_I64, IR_NO_DIMS, a->ints.items);
    if ((a = attribute(o, "value_ints", ATTRIBUTE_INTS))) return index_list(o, a->ints.count, a->ints.items);
    if ((a = attribute(o, "value_floats", ATTRIBUTE_FLOATS))) {
        float *values = SCRATCH(o, float, a->floats.count);
        EACH (value, a->floats) values[value_at] = (float)value;
        return ir_constant(o->g, KN_F32, IR_DIMS(a->floats.count), values);
    }
    return ir_full(o->g, KN_F32, IR_NO_DIMS, float_attribute(o, "value_float", 0));
}

static ir_node *constant_of_shape(onnx_op *o) {
    const onnx_attribute *a = attribute(o, "value", ATTRIBUTE_TENSOR);
    ir_node *value = a ? lone(o, tensor_constant(o, a)) : ir_full(o->g, KN_F32, IR_NO_DIMS, 0);
    o->narrow.bytes = NULL;
    if (!can_be_known(o, o->in[0])) return filled_to(o, value, o->in[0]);
    return sized_by(o, ir_broadcast(value, dims_of_list(o, integers_of(o, o->in[0]))), o->in[0]);
}

static int64_t range_length(onnx_op *o) {
    if (real_of(o, o->in[2]) == 0) invalid(o, "the step is 0");
    if (dtype_is_float(o->type)) {
        double steps = ceil((real_of(o, o->in[1]) - real_of(o, o->in[0])) / real_of(o, o->in[2]));
        return scalar_cast((scalar){.f = steps}, KN_F64, KN_I64).i;
    }
    int64_t span, step = integer_of(o, o->in[2]);
    if (__builtin_sub_overflow(integer_of(o, o->in[1]), integer_of(o, o->in[0]), &span) || span == INT64_MIN)
        unsupported(o, "a range of more than 63 bits");
    return span / step + (span % step != 0 && (span < 0) == (step < 0));
}

static ir_node *range(onnx_op *o) {
    if (!can_be_known(o, o->in[0]) || !can_be_known(o, o->in[1])) return range_at_run_time(o);
    int64_t length = modest(o, max64(0, range_length(o)));
    ir_node *steps = sized_by(o, ir_iota(o->g, KN_I32, IR_DIMS(length), 0), lone(o, o->in[1]));
    /* One step alone is the constant 0, which would not go on to number further rows. */
    if (length == 1 && steps->op == IR_EXTENT) steps = ir_built_for(steps, steps->operands[1]);
    return apply(IR_ADD, apply(IR_MUL, ir_cast(steps, o->in[0]->dtype), lone(o, o->in[2])), lone(o, o->in[0]));
}

static ir_node *eye_like(onnx_op *o) {
    expect_rank(o, o->in[0], 2, 2);
    ir_dims dims = {.rank = 2};
    for (int d = 0; d < 2; d++) dims.at[d] = integer_of(o, count_along(o, ir_without_lengths(o->in[0]), 1U << d));
    ir_node *diagonal = ir_binary(IR_SUB, ir_iota(o->g, KN_I64, dims, 1), ir_iota(o->g, KN_I64, dims, 0));
    note_measured(o, o->in[0]);
    diagonal = ir_with_lengths_of(diagonal, o->in[0]);
    return ir_cast(ir_with(IR_EQ, diagonal, (double)int_attribute(o, "k", 0)), type_attribute(o, "dtype", o->type));
}

enum { HANN, HAMMING, BLACKMAN };

static ir_node *cosine_window(onnx_op *o) {
    double terms[][3] = {{0.5, 0.5, 0}, {25. / 46, 21. / 46, 0}, {0.42, 0.5, 0.08}}, *term = terms[o->rule->detail];
    if (o->rule->detail == HAMMING && o->opset >= 29) {
        term[0] = float_attribute(o, "alpha", 0.54);
        term[1] = float_attribute(o, "beta", 0.46);
    }
    int64_t length = modest(o, integer_of(o, o->in[0])), period = length - !flag_attribute(o, "periodic", true);
    ir_node *angle =
        ir_with(IR_MUL, ir_cast(ir_iota(o->g, KN_I32, IR_DIMS(length), 0), KN_F64), 2 * M_PI / (double)period);
    ir_node *y = kn_add(kn_affine(kn_cos(angle), -term[1], term[0]),
                        ir_with(IR_MUL, kn_cos(ir_with(IR_MUL, angle, 2)), term[2]));
    return ir_cast(y, type_attribute(o, "output_datatype", KN_F32));
}

const onnx_rule onnx_source_rules[] = {
    {"BlackmanWindow", 17, "S", AS_GIVEN, cosine_window, BLACKMAN, "output_datatype: periodic?"},
    {"Constant", 1, "", AS_GIVEN, constant, 0, "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", 9, "S", AS_GIVEN, constant_of_shape, 0, "value"},
    {"EyeLike", 9, "X", AS_GIVEN, eye_like, 0, "dtype: k"},
    {"HammingWindow", 17, "S", AS_GIVEN, cosine_window, HAMMING, "output_datatype: periodic? >=29 alpha beta"},
    {"HannWindow", 17, "S", AS_GIVEN, cosine_window, HANN, "output_datatype: periodic?"},
    {"Range", 11, "SSS", ON_NUMBERS, range, 0, "stash_type:"},
    {0}};
