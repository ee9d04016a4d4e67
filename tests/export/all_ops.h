/* Graphs with every kind of arithmetic that a target might lack, for one element type at a time. */
#pragma once
#include "kiln/kiln.h"
#include "runtime/dtype.h"
#include "runtime/memory.h"
#include <stdio.h>

typedef kn_value unary_op(kn_value);
typedef kn_value binary_op(kn_value, kn_value);

static inline void add_output(kn_value y) {
    char name[16];
    snprintf(name, sizeof name, "y%d", kn_graph_count(kn_graph_of(y), KN_OUTPUTS));
    kn_output(name, y);
}

static inline void add_float_ops(kn_value a, kn_value b) {
    unary_op *const unary[] = {kn_exp,   kn_expm1, kn_sin,   kn_cos,   kn_tanh, kn_erf,
                               kn_floor, kn_ceil,  kn_round, kn_trunc, kn_isnan};
    unary_op *const of_positive[] = {kn_sqrt, kn_rsqrt, kn_log, kn_log1p};
    kn_value positive = kn_affine(kn_abs(a), 1, 1);
    for (int i = 0; i < COUNT_OF(unary); i++) add_output(unary[i](kn_affine(a, 4, 0)));
    for (int i = 0; i < COUNT_OF(of_positive); i++) add_output(of_positive[i](positive));
    add_output(kn_pow(positive, b));
    add_output(kn_atan2(a, b));
    if (!dtype_is_half(kn_dtype_of(a))) { /* these take their rare paths */
        kn_value huge = kn_mul(a, kn_scalar(kn_graph_of(a), 0x1p70));
        add_output(kn_sin(huge));
        add_output(kn_rem(huge, b));
    }
    add_output(kn_div(b, positive));
    add_output(kn_softmax(a, -1));
}

static inline void add_integer_ops(kn_value a, kn_value b) {
    binary_op *const binary[] = {kn_and, kn_xor, kn_shift_left, kn_shift_right, kn_floor_div};
    for (int i = 0; i < COUNT_OF(binary); i++) add_output(binary[i](a, b));
}

/* For a real type other than bool. */
static inline kn_graph *all_ops(kn_dtype dtype) {
    binary_op *const binary[] = {kn_add, kn_mul, kn_rem, kn_maximum, kn_minimum, kn_lt};
    kn_graph *g = kn_graph_new();
    kn_value a = kn_input(g, "a", dtype, KN_SHAPE(3, 19)), b = kn_input(g, "b", dtype, KN_SHAPE(3, 19));
    kn_value order = kn_input(g, "order", KN_I64, KN_SHAPE(3, 19));
    for (int i = 0; i < COUNT_OF(binary); i++) add_output(binary[i](a, b));
    for (kn_dtype to = KN_BOOL; to <= KN_F64; to++) add_output(kn_cast(kn_mul(a, kn_integer(g, 32)), to));
    (dtype_is_float(dtype) ? add_float_ops : add_integer_ops)(a, b);
    add_output(kn_matmul(a, kn_transpose(b, 0, 1)));
    add_output(kn_sum(a));
    add_output(kn_max_over(a, KN_AXES(1), false));
    add_output(kn_argmax_over(a, KN_AXES(1), false));
    add_output(kn_cumsum(a, 1));
    add_output(kn_sort(a, 1, false));
    add_output(kn_take_along_axis(a, order, 0));
    add_output(kn_scatter_add(a, order, b, 1));
    return g;
}
