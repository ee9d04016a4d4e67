/* What the ops refuse, and the words in which they do. */
#include "tests/support/expect.h"
#include <stdio.h>

static kn_graph *g;

#define OF(dtype, ...) any_input(g, dtype, KN_SHAPE(__VA_ARGS__))
#define F(...) OF(KN_F32, __VA_ARGS__)
#define I(...) OF(KN_I32, __VA_ARGS__)
#define Z(...) OF(KN_C64, __VA_ARGS__)
#define AT(...) given(g, KN_I64, KN_SHAPE(1), NUMBERS(__VA_ARGS__))
#define TWO(a, b) 2, ((kn_value[]){a, b})
#define REFUSED(call, message) (g = kn_graph_new(), (void)(call), expect_refusal(g, message))
#define FAILS_WHEN_RUN(call, message) (g = kn_graph_new(), kn_output("y", call), expect_run_error(g, message))

static void an_error_names_its_place(void **state) {
    (void)state;
    char message[200];
    g = kn_graph_new();
    kn_push_scope(g, "block");
    int line = (kn_sum(kn_gram(kn_matmul(F(8, 64), F(32, 4)))), __LINE__);
    snprintf(message, sizeof message,
             "test_op_refusals.c:%d: matmul in \"block\": inner dimensions differ: f32[8,64] x f32[32,4]", line);
    expect_refusal(g, message);
}

static void elementwise(void **state) {
    (void)state;
    REFUSED(kn_add(F(2, 3), I(4)), "add: shapes do not broadcast: f32[2,3] and i32[4]");
    REFUSED(kn_lt(OF(KN_F16, 3), OF(KN_F16, 4)), "lt: shapes do not broadcast: f16[3] and f16[4]");
    REFUSED(kn_where(I(2), F(3), F(1)), "where: shapes do not broadcast: i32[2] and f32[3]");
    REFUSED(kn_polar(I(2), F(3)), "polar: shapes do not broadcast: i32[2] and f32[3]");
    REFUSED(kn_mul(F(2), NULL), "mul: operand 2 is NULL");
    REFUSED(kn_and(F(2), I(2)),
            "and: a bit op needs bools or integers with a common integer type, not f32[2] and i32[2]");
    REFUSED(kn_shift_left(OF(KN_U64, 2), I(2)), "not u64[2] and i32[2]");
    REFUSED(kn_not(OF(KN_F16, 2)), "not: a bit op needs bools or integers, not f16[2]");
    REFUSED(kn_ge(F(2), Z(2)), "ge: complex values have no order: c64[2]");
    REFUSED(kn_maximum(Z(2), F(2)), "maximum: complex values have no order: c64[2]");
    REFUSED(kn_relu(Z(2)), "relu: complex values have no order: c64[2]");
    REFUSED(kn_clamp(Z(2), 0, 1), "clamp: complex values have no order: c64[2]");
    REFUSED(kn_floor(Z(2)), "floor: floor is not defined for c64[2]");
    REFUSED(kn_clamp(F(2), 1, 0), "clamp: the bounds must have lo <= hi, not lo = 1 and hi = 0");
    REFUSED(kn_allclose(F(2), F(2), -1, 0), "allclose: the tolerances must not be negative, but are -1 and 0");
    REFUSED(kn_complex(Z(2), F(2)), "complex: the operands must be real, not c64[2] and f32[2]");
    REFUSED(kn_cast(F(2), (kn_dtype)15), "cast: 15 is not an element type");
    REFUSED(kn_bitcast(F(2), KN_I64), "bitcast: cannot bitcast f32[2] to i64");
    REFUSED(kn_quantize(F(2), 24), "quantize: cannot clear 24 bits: the mantissa of f32[2] has 23");
    REFUSED(kn_quantize(OF(KN_BF16, 2), 8), "the mantissa of bf16[2] has 7");
    REFUSED(kn_quantize(I(2), 1), "quantize: i32[2] has no mantissa");
}

static void sources_and_shapes(void **state) {
    (void)state;
    const int64_t huge = INT64_C(1) << 40;
    REFUSED(kn_zeros(g, KN_F32, KN_SHAPE(huge, huge)),
            "zeros: the element count of f32[1099511627776,1099511627776] overflows");
    REFUSED(kn_eye(g, KN_F32, -1, 2), "eye: f32[-1,2] has a negative dimension");
    REFUSED(kn_arange(g, KN_F32, 0, 5, 0), "arange: cannot count from 0 to 5 in steps of 0");
    REFUSED(kn_arange(g, KN_F32, 0, NAN, 1), "arange: cannot count from 0 to nan");
    REFUSED(kn_reshape(F(2, 3), KN_SHAPE(7)), "reshape: element counts differ: f32[2,3] and f32[7]");
    REFUSED(kn_reshape(F(2, 3), KN_SHAPE(4, -1)),
            "reshape: no size for the -1 gives f32[4,-1] the element count of f32[2,3]");
    REFUSED(kn_flatten(F(2, 3), 1, 0), "flatten: axis 1 comes after axis 0 of f32[2,3]");
    REFUSED(kn_squeeze(F(2, 3), 1), "squeeze: axis 1 of f32[2,3] does not have size 1");
    REFUSED(kn_unsqueeze(F(2), 2), "unsqueeze: new axis 2 is out of range for f32[2]");
    REFUSED(kn_unsqueeze(F(1, 1, 1, 1, 1, 1, 1, 1), 0), "has more than 8 dimensions");
    REFUSED(kn_transpose(F(2, 3), 0, -3), "transpose: axis -3 is out of range for f32[2,3]");
    REFUSED(kn_permute(F(2, 3), KN_AXES(1)), "permute: the order must list every axis of f32[2,3] once");
    REFUSED(kn_broadcast_to(F(2, 3), KN_SHAPE(4, 3)), "broadcast_to: shapes do not broadcast: f32[2,3] and f32[4,3]");
    REFUSED(kn_slice(F(5), 0, 0, 6, 1), "slice: the slice end 6 is out of range for axis 0 of f32[5]");
    REFUSED(kn_slice(F(5), 0, 0, 5, 0), "slice: the step of a slice of f32[5] is 0");
    REFUSED(kn_narrow(F(5), 0, 3, 3), "narrow: 3 elements from 3 are out of range for axis 0 of f32[5]");
    REFUSED(kn_pad(F(5), 0, -3, -3, 0), "pad: the amounts -3 and -3 are out of range for axis 0 of f32[5]");
    REFUSED(kn_pad(F(5), 0, INT64_MAX, 1, 0), "out of range for axis 0 of f32[5]");
    REFUSED(kn_concat(TWO(F(2, 3), F(2, 4)), 0), "concat: the other dimensions differ: f32[2,3] and f32[2,4]");
    REFUSED(kn_stack(TWO(F(2), F(3)), 0), "stack: the shapes differ: f32[2] and f32[3]");
    REFUSED(kn_split(F(5), 0, 2, NULL, (kn_value[2]){0}), "split: axis 0 of f32[5] has no 2 equal parts");
    REFUSED(kn_split(F(5), 0, 2, (int64_t[]){2, 2}, (kn_value[2]){0}), "do not add up to axis 0 of f32[5]");
    REFUSED(kn_tile(F(5), KN_SHAPE(-1)), "tile: cannot repeat f32[5] -1 times");
    REFUSED(kn_tile(kn_zeros(g, KN_F32, KN_SHAPE(huge)), KN_SHAPE(huge)), "overflows");
    REFUSED(kn_tril(F(5), 0), "tril: f32[5] is not a matrix or a batch of them");
}

static void indices_and_reductions(void **state) {
    (void)state;
    REFUSED(kn_gather(F(5), F(2), 0), "gather: indices must be integers, not f32[2]");
    REFUSED(kn_take_along_axis(F(2, 5), I(3, 1), 1),
            "take_along_axis: the indices i32[3,1] do not fit f32[2,5] along axis 1");
    REFUSED(kn_scatter(F(2, 5), I(3), F(3), 1), "scatter: the indices i32[3] do not fit f32[2,5] along axis 1");
    REFUSED(kn_scatter_add(F(5), I(3), F(4), 0), "scatter_add: shapes do not broadcast: f32[4] and f32[3]");
    REFUSED(kn_one_hot(I(3), 0, KN_F32), "one_hot: there must be at least one class, not 0");
    REFUSED(kn_slice_at(F(5), 0, I(2), 1), "slice_at: the position must have one element, but is i32[2]");
    REFUSED(kn_update_at(F(5), 0, I(1), F(6)), "update_at: 6 elements are out of range for axis 0 of f32[5]");
    REFUSED(kn_update_at(F(2, 5), 0, I(1), F(5)), "update_at: the ranks differ: f32[2,5] and f32[5]");
    REFUSED(kn_sort(Z(5), 0, false), "sort: complex values have no order: c64[5]");
    REFUSED(kn_topk(F(5), 6, 0, NULL), "topk: k = 6 is out of range for axis 0 of f32[5]");
    REFUSED(kn_sum_over(F(5), KN_AXES(1), false), "sum: axis 1 is out of range for f32[5]");
    REFUSED(kn_mean_over(F(2, 5), KN_AXES(1, -1), false), "mean: axis 1 of f32[2,5] is listed twice");
    REFUSED(kn_min(F(2, 0)), "min: an empty axis of f32[2,0] has no extreme");
    REFUSED(kn_argmax(Z(2)), "argmax: complex values have no order: c64[2]");
    REFUSED(kn_cumsum(F(2), 1), "cumsum: axis 1 is out of range for f32[2]");
}

static void products(void **state) {
    (void)state;
    REFUSED(kn_matmul(F(2, 3, 4), F(3, 4, 5)), "matmul: batch dimensions differ: f32[2,3,4] x f32[3,4,5]");
    REFUSED(kn_matmul(kn_sum(F(2)), F(2)), "matmul: a scalar is not a matrix");
    REFUSED(kn_outer(F(2, 2), F(2)), "outer: two vectors are needed, not f32[2,2] and f32[2]");
    REFUSED(kn_gram(F(2)), "gram: f32[2] is not a matrix");
    REFUSED(kn_einsum("ij,jk", TWO(F(2, 3), F(4, 5))),
            "einsum: dimensions differ in \"ij,jk\": axis 0 of f32[4,5] should have size 3");
    REFUSED(kn_einsum("ii,j", TWO(F(2, 1), F(4))), "axis 1 of f32[2,1] should have size 2");
    REFUSED(kn_einsum("ij", TWO(F(2, 3), F(4))), "\"ij\" does not have 2 terms");
    REFUSED(kn_einsum("i,j,k", TWO(F(2), F(4))), "\"i,j,k\" does not have 2 terms");
    REFUSED(kn_einsum("ijk,j", TWO(F(2, 3), F(3))), "names 3 axes, but its operand is f32[2,3]");
    REFUSED(kn_einsum("i,j->k", TWO(F(2), F(3))), "is repeated or in no operand");
    REFUSED(kn_einsum("i,j->ii", TWO(F(2), F(3))), "is repeated or in no operand");
    REFUSED(kn_einsum("i,j->i,j", TWO(F(2), F(3))), "unexpected ',' in \"i,j->i,j\"");
    REFUSED(kn_einsum("i..,j", TWO(F(2), F(3))), "unexpected '.'");
    REFUSED(kn_einsum("abcdefghijklmnopqrstuvwxyz,j", TWO(F(2), F(3))), "has too many axes");
    REFUSED(kn_einsum(NULL, TWO(F(2), F(3))), "einsum: the equation is NULL");
    REFUSED(kn_solve(F(2, 3), F(2)), "solve: f32[2,3] is not a square matrix or a batch of them");
    REFUSED(kn_solve(F(3, 3), F(2, 3)), "solve: inner dimensions differ: f32[3,3] and f32[2,3]");
    REFUSED(kn_triangular_solve(F(2, 3, 3), F(4, 3, 1), true, false), "triangular_solve: batch dimensions differ");
    REFUSED(kn_cholesky(F(3)), "cholesky: f32[3] is not a square matrix");
    REFUSED(kn_det(F(3, 2)), "det: f32[3,2] is not a square matrix");
}

static void indices_out_of_range_fail_the_run(void **state) {
    (void)state;
    FAILS_WHEN_RUN(kn_gather(F(5), AT(5), 0), "gather: an index is out of range for an axis of size 5");
    FAILS_WHEN_RUN(kn_take_along_axis(F(5), AT(-1), 0), "take_along_axis: an index is out of range");
    FAILS_WHEN_RUN(kn_scatter(F(5), AT(0x1p32), F(1), 0), "scatter: an index is out of range");
    FAILS_WHEN_RUN(kn_one_hot(AT(3), 3, KN_F32), "one_hot: an index is out of range");
    FAILS_WHEN_RUN(kn_slice_at(F(5), 0, AT(3), 3),
                   "slice_at: 3 elements from this position are out of range for an axis of size 5");
    FAILS_WHEN_RUN(kn_update_at(F(5), 0, AT(-1), F(2)), "update_at: 2 elements from this position are out of range");
}

static void c_integers_must_fit_where_wrapping_would_show(void **state) {
    (void)state;
    kn_value (*const ops[])(kn_value, kn_value) = {kn_minimum, kn_maximum, kn_floor_div,  kn_rem,
                                                   kn_mod,     kn_pow,     kn_shift_left, kn_shift_right};
    for (int i = 0; i < (int)(sizeof ops / sizeof *ops); i++) {
        REFUSED(ops[i](OF(KN_U8, 2), kn_integer(g, 256)), "the number 256 does not fit u8");
        REFUSED(ops[i](OF(KN_U64, 2), kn_integer(g, -1)), "the number -1 does not fit u64");
    }
    FAILS_WHEN_RUN(kn_add(OF(KN_I8, 2), kn_as_number(kn_sum(AT(-129)))), "add: a number does not fit i8");
    REFUSED(kn_clamp_between(OF(KN_I8, 2), kn_integer(g, 0), kn_integer(g, 128)), "128 does not fit i8");
    REFUSED(kn_div_assign(kn_state("s", kn_ones(g, KN_U8, KN_SCALAR)), kn_integer(g, 257)), "257 does not fit u8");

    g = kn_graph_new();
    kn_value x = given(g, KN_U8, KN_SHAPE(2), NUMBERS(3, 255));
    kn_value allowed[] = {kn_lt(x, kn_integer(g, 255)), kn_add(x, kn_integer(g, -1)), kn_clamp(x, -1, 300),
                          kn_lt(x, kn_scalar(g, 256)),  kn_eq(x, kn_integer(g, 259)), kn_gt(x, kn_integer(g, -1))};
    expect_values(kn_concat(6, allowed, 0), 0, NUMBERS(1, 0, 2, 254, 3, 255, 1, 1, 0, 0, 1, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_error_names_its_place),
        cmocka_unit_test(elementwise),
        cmocka_unit_test(c_integers_must_fit_where_wrapping_would_show),
        cmocka_unit_test(sources_and_shapes),
        cmocka_unit_test(indices_and_reductions),
        cmocka_unit_test(products),
        cmocka_unit_test(indices_out_of_range_fail_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
