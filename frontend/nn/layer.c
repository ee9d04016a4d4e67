/* Parameters, shapes and complex forms that several layers use. */
#include "frontend/nn/layer.h"
#include <math.h>

static kn_dtype parameter_type(const ir_node *x) { return dtype_is_inexact(x->dtype) ? settled_type(x) : KN_F32; }

ir_node *uniform_parameter(ir_node *x, const char *name, const char *suffix, kn_shape shape, int64_t fan_in) {
    double bound = fan_in > 0 ? 1 / sqrt((double)fan_in) : 0;
    return declare_variable(IR_PARAMETER, scoped_name(x->graph, name, suffix),
                            kn_uniform(x->graph, parameter_type(x), shape, -bound, bound));
}

ir_node *constant_parameter(ir_node *x, const char *name, const char *suffix, kn_shape shape, double value) {
    return declare_variable(IR_PARAMETER, scoped_name(x->graph, name, suffix),
                            kn_full(x->graph, parameter_type(x), shape, value));
}

kn_dtype unify_reals(int count, kn_value *values) {
    for (int i = 0; i < count; i++)
        if (values[i] && dtype_is_complex(values[i]->dtype))
            ir_fail(values[i]->graph, "it takes real values, not the complex %s", IR_TYPE(values[i]));
    return unify_tensors(count, values, AS_FLOAT);
}

ir_node *below_peak(ir_node *x, unsigned axes) {
    ir_node *real = complex_part(x, 0),
            *lowered = apply(IR_SUB, real, ir_unary(IR_DETACH, ir_reduce(IR_MAX, real, axes)));
    return real == x ? lowered : from_parts(lowered, complex_part(x, 1));
}

ir_node *per_channel(ir_node *vector, const ir_node *x) {
    ir_dims shape = IR_DIMS(vector->size);
    while (shape.rank < x->rank - 1) shape = ir_dims_insert(shape, 1, 1);
    return ir_reshape(vector, shape);
}

ir_node *split_groups(ir_node *x, int axis, int64_t groups) {
    return ir_reshape(x, ir_dims_insert(ir_dims_with(ir_dims_of(x), axis, x->shape[axis] / groups), axis, groups));
}

ir_node *interleave(ir_node *first, ir_node *second) {
    int rank = first->rank;
    ir_node *pairs = ir_concat(2, (kn_value[]){ir_unsqueeze(first, rank), ir_unsqueeze(second, rank)}, rank);
    return ir_reshape(pairs, ir_dims_with(ir_dims_of(first), rank - 1, 2 * kn_dim(first, -1)));
}

ir_node *bilinear(real_product product, ir_node *a, ir_node *b, const void *context) {
    if (!dtype_is_complex(a->dtype)) return product(a, b, context);
    ir_node *terms[2][2];
    for (int i = 0; i < 4; i++) terms[i / 2][i % 2] = product(complex_part(a, i / 2), complex_part(b, i % 2), context);
    ir_node *real = ir_binary(IR_SUB, terms[0][0], terms[1][1]);
    return from_parts(real, ir_binary(IR_ADD, terms[0][1], terms[1][0]));
}
