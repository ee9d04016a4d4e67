/* Random numbers. They come from Kiln's own seed, whatever a node's attribute says. */
#include "frontend/onnx/lengths/lengths.h"

static kn_dtype drawn_type(onnx_op *o) {
    kn_dtype type = type_attribute(o, "dtype", o->type);
    if (!dtype_is_float(type)) invalid(o, "the type must be floating, not %s", kn_dtype_name(type));
    return type;
}

static kn_shape drawn_shape(onnx_op *o) {
    if (o->in[0]) return kn_shape_of(o->in[0]);
    required_attribute(o, "shape", ATTRIBUTE_INTS);
    return kn_shape_of(ir_full(o->g, KN_BOOL, dims_of_list(o, ints_attribute(o, "shape")), 0));
}

static ir_node *like_input(onnx_op *o, ir_node *drawn) {
    if (!o->in[0]) return drawn;
    note_measured(o, o->in[0]);
    return ir_with_lengths_of(drawn, o->in[0]);
}

static ir_node *normal(onnx_op *o) {
    return like_input(o, kn_normal(o->g, drawn_type(o), drawn_shape(o), float_attribute(o, "mean", 0),
                                   float_attribute(o, "scale", 1)));
}

static ir_node *uniform(onnx_op *o) {
    return like_input(o, kn_uniform(o->g, drawn_type(o), drawn_shape(o), float_attribute(o, "low", 0),
                                    float_attribute(o, "high", 1)));
}

static ir_node *bernoulli(onnx_op *o) {
    return kn_bernoulli(o->in[0], type_attribute(o, "dtype", o->type), drawn_shape(o));
}

/* From [batch, classes] of logits. A draw's class is the number of running sums that it reaches. */
static ir_node *multinomial(onnx_op *o) {
    expect_rank(o, o->in[0], 2, 2);
    int64_t samples = modest(o, int_attribute(o, "sample_size", 1)), classes = o->in[0]->shape[1];
    if (samples < 0 || classes < 1)
        invalid(o, "it cannot draw %" PRId64 " samples from %s", samples, IR_TYPE(o->in[0]));

    ir_node *last = folded_with(o, IR_SUB, real_size(o, o->in[0], 1), 1);
    ir_node *sums = ir_cumsum(kn_softmax(ir_cast(o->in[0], KN_F64), 1), 1);
    ir_node *total = is_settled(last) ? ir_slice(sums, 1, classes - 1, 1, 1) : ir_slice_at(sums, 1, last, 1, NULL, 1);
    total = provided(total, folded(o, IR_LE, ir_length(o->g, 0), last), "there is no class to draw");
    total = ir_check(total, kn_all(kn_eq(total, total)), "a row of logits has NaN, +inf, or nothing but -inf");

    ir_node *draws = kn_mul(kn_uniform(o->g, KN_F64, KN_SHAPE(sums->shape[0], samples), 0, 1), total);
    ir_node *reached = kn_sum_over(apply(IR_LE, ir_unsqueeze(sums, 1), ir_unsqueeze(draws, 2)), KN_AXES(2), false);
    return ir_cast(apply(IR_MIN, ir_cast(reached, KN_I64), last), type_attribute(o, "dtype", KN_I32));
}

const onnx_rule onnx_random_rules[] = {{"Bernoulli", 15, "X", AS_GIVEN, bernoulli, 0, "dtype: seed"},
                                       {"Multinomial", 7, "X", ON_FLOATS, multinomial, 0, "dtype=6|7 sample_size seed"},
                                       {"RandomNormal", 1, "", AS_GIVEN, normal, 0, "dtype: mean scale seed shape"},
                                       {"RandomNormalLike", 1, "X", AS_GIVEN, normal, 0, "dtype: mean scale seed"},
                                       {"RandomUniform", 1, "", AS_GIVEN, uniform, 0, "dtype: high low seed shape"},
                                       {"RandomUniformLike", 1, "X", AS_GIVEN, uniform, 0, "dtype: high low seed"},
                                       {0}};
