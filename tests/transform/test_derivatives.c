/* vjp, jvp, Jacobians and Hessians, and what it means to differentiate with respect to a value. */
#include "tests/transform/pairs.h"

static void known_values(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(2, 3)), a = row(x, 0), b = row(x, 1), t = doubles(g, NUMBERS(1, -1));
    kn_value y = joined(VALUES(kn_mul(a, b), kn_square(a), b)), u = doubles(g, NUMBERS(1, 10, 100));
    kn_value at_minimum = kn_sum(kn_square(kn_sub(x, kn_stop_gradient(x))));
    expect_values(joined(VALUES(jvp_of(y, x, t), vjp_of(y, x, u), kn_jacobian(y, x), kn_jacobian(kn_mul(a, b), x),
                                kn_hessian(kn_mul(kn_square(a), b), x), kn_hessian(at_minimum, x))),
                  1e-15, NUMBERS(1, 4, -1, 43, 102, 3, 2, 4, 0, 0, 1, 3, 2, 6, 4, 4, 0, 2, 0, 0, 2));
}

static void a_jacobian_has_the_axes_of_y_and_then_of_x(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F64, KN_SHAPE(2, 3));
    for (int outputs = 2; outputs <= 7; outputs += 5) { /* reverse mode, then forward */
        kn_value m = any_input(g, KN_F64, KN_SHAPE(outputs, 1, 2, 3));
        pair(kn_jacobian(kn_sum_over(kn_mul(m, x), KN_AXES(2, 3), false), x), m);
    }
    kn_value unrelated = any_input(g, KN_F64, KN_SHAPE(4)), empty = any_input(g, KN_F64, KN_SHAPE(0));
    pair(kn_jacobian(unrelated, x), kn_zeros(g, KN_F64, KN_SHAPE(4, 2, 3)));
    pair(kn_jacobian(kn_add(x, kn_sum(empty)), empty), kn_zeros(g, KN_F64, KN_SHAPE(2, 3, 0)));
    pair(kn_hessian(kn_affine(unrelated, 2, 0), unrelated), kn_zeros(g, KN_F64, KN_SHAPE(4, 4, 4)));
    expect_pairs(g, 1e-14);
}

static void the_same_value_twice(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(3)), y = kn_square(x), one = kn_scalar(g, 1), two = kn_scalar(g, 2), both[2];
    kn_grads(y, VALUES(x, x), both);
    kn_value pushed = kn_jvp(1, &y, VALUES(x, x), (kn_value[]){one, two}, (kn_value[1]){0});
    kn_value pulled = kn_vjp(VALUES(y, y), (kn_value[]){one, two}, 1, &x, (kn_value[1]){0});
    expect_values(joined(VALUES(both[0], both[1], pushed, pulled, jvp_of(y, x, x))), 0, NUMBERS(6, 6, 18, 18, 18));
}

static void equal_computations_are_one_value_unless_distinct(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(3)), same = kn_reshape(x, KN_SHAPE(1)), own = kn_distinct(x);
    kn_value two = kn_distinct(kn_full(g, KN_F64, KN_SCALAR, 2)), scalar = kn_distinct(kn_scalar(g, 2));
    kn_value y = kn_mul(kn_mul(own, own), x);
    expect_values(joined(VALUES(kn_grad(kn_mul(same, x), same), kn_grad(y, own), kn_grad(y, x),
                                kn_grad(kn_affine(kn_mul(two, x), 2, 2), two), kn_grad(kn_mul(scalar, x), scalar))),
                  0, NUMBERS(6, 18, 27, 6, 3));
}

static void times_captured(const kn_value *in, kn_value *out, void *context) {
    out[0] = kn_mul(in[0], *(kn_value *)context);
}

static void partial_in_argument(const kn_value *in, kn_value *out, void *context) {
    out[0] = kn_grad(kn_sum(kn_mul(kn_square(in[0]), *(kn_value *)context)), in[0]);
}

static void an_argument_is_not_the_value_that_is_captured(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(3)), shared;
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.operand_count = options.samples = 1;
    options.operands = &x;
    options.in_axes = (int[]){KN_UNMAPPED};
    kn_vmap(g, partial_in_argument, &x, &options, &shared);
    kn_value mapped = vmap_of(partial_in_argument, &x, 1, &x), looped = repeat(partial_in_argument, &x, 1, x);
    kn_value kept = checkpoint_of(times_captured, &x, x);
    expect_values(joined(VALUES(shared, mapped, looped, kn_grad(shared, x), kn_grad(mapped, x), kn_grad(looped, x),
                                kn_grad(kept, x), kn_hessian(kept, x))),
                  0, NUMBERS(18, 18, 18, 12, 12, 12, 6, 2));
}

/* context: a value, and where to leave what the body makes of it. */
static void times_square(const kn_value *in, kn_value *out, void *context) {
    kn_value *values = context;
    out[0] = kn_mul(in[0], values[1] = kn_square(values[0]));
}

static void an_intermediate_that_a_body_also_computes(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value w = doubles(g, NUMBERS(2)), v = doubles(g, NUMBERS(2)), x = doubles(g, NUMBERS(5));
    kn_value before = kn_square(w), y = repeat(times_square, (kn_value[]){w, NULL}, 2, x);
    kn_value z = repeat(times_square, (kn_value[]){v, NULL}, 2, x), after = kn_square(v);
    z = kn_add(z, after);
    expect_values(joined(VALUES(kn_grad(y, before), kn_grad(z, after), kn_grad(z, v))), 0, NUMBERS(40, 1, 164));
}

static void leak_argument(const kn_value *in, kn_value *out, void *context) {
    out[0] = *(kn_value *)context = kn_sin(in[0]);
}

static void values_may_not_escape_from_a_body(void **state) {
    (void)state;
    for (int kind = 0; kind < 3; kind++) {
        kn_graph *g = kn_graph_new();
        kn_value x = doubles(g, NUMBERS(2)), values[] = {x, NULL};
        kn_value y = kind == 0   ? repeat(times_square, values, 2, x)
                     : kind == 1 ? checkpoint_of(leak_argument, values + 1, x)
                                 : vmap_of(leak_argument, values + 1, 1, &x);
        kn_grad(y, values[1]);
        expect_refusal(g, "was built inside a loop, branch or transformed function");
    }
}

static void an_output_may_not_come_from_inside_a_body(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value leaked;
    checkpoint_of(leak_argument, &leaked, doubles(g, NUMBERS(2)));
    kn_output("y", leaked);
    expect_run_error(g, "checkpoint: a value from inside its function is used outside");
}

static void halves_keep_their_type(void **state) {
    (void)state;
    for (kn_dtype half = KN_F16; half <= KN_BF16; half++) {
        kn_graph *g = kn_graph_new();
        kn_value x = given(g, half, KN_SHAPE(2), NUMBERS(1.5, -2)), y = repeat(times_captured, &x, 2, x);
        kn_value kept = checkpoint_of(times_captured, &x, x);
        kn_value all[] = {jvp_of(y, x, kn_scalar(g, 1)), kn_jacobian(y, x), kn_hessian(kn_sum(y), x),
                          vjp_of(kept, x, kn_ones(g, KN_F32, KN_SHAPE(2)))};
        for (int i = 0; i < 4; i++) assert_int_equal(kn_dtype_of(all[i]), half);
        expect_values(joined(4, all), 1e-9, NUMBERS(6.75, 12, 6.75, 0, 0, 12, 9, 0, 0, -12, 3, -4));
    }
}

static void complex_values_go_both_ways(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value z = any_input(g, KN_C128, KN_SHAPE(2)), t = any_input(g, KN_C128, KN_SHAPE(2));
    kn_value x = any_input(g, KN_F64, KN_SHAPE(3)), m = any_input(g, KN_C128, KN_SHAPE(2, 3));
    kn_value cube = checkpoint_of(times_captured, &z, repeat(times_captured, &z, 1, z));
    kn_value slope = kn_affine(kn_mul(z, z), 3, 0), conjugate = kn_sub(kn_affine(kn_cast(slope, KN_F64), 2, 0), slope);
    pair(jvp_of(cube, z, t), kn_mul(slope, t));
    pair(vjp_of(cube, z, t), kn_mul(conjugate, t));
    pair(kn_sum_over(kn_jacobian(kn_cast(cube, KN_F64), z), KN_AXES(0), false), conjugate);
    pair(kn_jacobian(kn_sum_over(kn_mul(m, x), KN_AXES(1), false), x), m);
    expect_pairs(g, 1e-13);
}

static void refusals(void **state) {
    (void)state;
    static const char *const messages[] = {"the constant f32[2]",
                                           "the constant f64[]",
                                           "the constant c64[2]",
                                           "not floating or complex",
                                           "needs a cotangent",
                                           "tangent 0 is f32[3], which does not fit f32[2]",
                                           "cotangent 0 is c64[2], which does not fit f32[2]",
                                           "i32[2] has no derivative",
                                           "are both complex",
                                           "c64[2] is complex",
                                           "more than 8 dimensions",
                                           "tangent 0 is not a value of this graph"};
    for (int i = 0; i < (int)(sizeof messages / sizeof *messages); i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = any_input(g, KN_F32, KN_SHAPE(2)), z = any_input(g, KN_C64, KN_SHAPE(2)), y = kn_sum(x);
        kn_value deep = any_input(g, KN_F32, KN_SHAPE(1, 1, 1, 1, 2));
        switch (i) {
        case 0: kn_grad(y, kn_cast(kn_ones(g, KN_F64, KN_SHAPE(2)), KN_F32)); break;
        case 1: kn_grad(y, kn_add(kn_scalar(g, 1), kn_scalar(g, 2))); break;
        case 2: kn_grad(y, kn_zeros(g, KN_C64, KN_SHAPE(2))); break;
        case 3: kn_grad(y, kn_cast(x, KN_I32)); break;
        case 4: kn_grad(x, x); break;
        case 5: jvp_of(y, x, kn_ones(g, KN_F32, KN_SHAPE(3))); break;
        case 6: vjp_of(x, x, z); break;
        case 7: kn_jacobian(kn_cast(x, KN_I32), x); break;
        case 8: kn_jacobian(z, z); break;
        case 9: kn_hessian(y, z); break;
        case 10: kn_jacobian(deep, deep); break;
        default: jvp_of(y, x, NULL);
        }
        expect_refusal(g, messages[i]);
    }
    assert_null(kn_jacobian(NULL, NULL));
    assert_null(jvp_of(NULL, NULL, NULL));
    assert_null(kn_grad(NULL, NULL));
}

static void an_angle_has_derivatives_far_from_length_one(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value y = given_f32(g, NUMBERS(3e20, 3e-25, 1)), x = given_f32(g, NUMBERS(4e20, -4e-25, INFINITY));
    kn_value dy = kn_narrow(kn_grad(kn_sum(kn_atan2(y, x)), y), 0, 0, 2);
    kn_value dx = kn_grad(kn_sum(kn_phase(kn_complex(x, y))), x);
    expect_values(kn_concat(2, (kn_value[]){dy, dx}, 0), 1e-6, NUMBERS(1.6e-21, -1.6e24, -1.2e-21, -1.2e24, 0));

    g = kn_graph_new();
    kn_value point = doubles(g, NUMBERS(3, 4));
    expect_values(kn_hessian(kn_atan2(row(point, 0), row(point, 1)), point), 1e-14,
                  NUMBERS(-24 / 625.0, -7 / 625.0, -7 / 625.0, 24 / 625.0));
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(known_values),
                                       cmocka_unit_test(a_jacobian_has_the_axes_of_y_and_then_of_x),
                                       cmocka_unit_test(the_same_value_twice),
                                       cmocka_unit_test(equal_computations_are_one_value_unless_distinct),
                                       cmocka_unit_test(an_argument_is_not_the_value_that_is_captured),
                                       cmocka_unit_test(an_intermediate_that_a_body_also_computes),
                                       cmocka_unit_test(values_may_not_escape_from_a_body),
                                       cmocka_unit_test(an_output_may_not_come_from_inside_a_body),
                                       cmocka_unit_test(halves_keep_their_type),
                                       cmocka_unit_test(an_angle_has_derivatives_far_from_length_one),
                                       cmocka_unit_test(complex_values_go_both_ways),
                                       cmocka_unit_test(refusals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
