/* Checkpoints, custom gradients and extern ops. */
#include "tests/support/exported.h"
#include "tests/transform/pairs.h"

static void block(const kn_value *in, kn_value *out, void *context) {
    out[0] = in[0];
    for (int layer = 0; layer < 6; layer++) out[0] = kn_tanh(kn_matmul(out[0], *(kn_value *)context));
}

static kn_graph *deep_gradient(bool checkpointed, int rows) {
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F32, KN_SHAPE(rows, 64));
    for (int i = 0; i < 6; i++) {
        kn_value w = kn_affine(any_input(g, KN_F32, KN_SHAPE(64, 64)), 0.2, 0);
        if (checkpointed)
            x = checkpoint_of(block, &w, x);
        else
            block(&x, &x, &w);
    }
    kn_value ws[6], gradients[6];
    for (int i = 0; i < 6; i++) ws[i] = kn_graph_find(g, KN_INPUTS, kn_graph_name(g, KN_INPUTS, 1 + i));
    kn_grads(kn_sum(kn_square(x)), 6, ws, gradients);
    kn_output("gradients", kn_concat(6, gradients, 0));
    return g;
}

static void a_checkpoint_shrinks_the_workspace(void **state) {
    (void)state;
    size_t bytes[2];
    tensors results[2];
    for (int checkpointed = 0; checkpointed < 2; checkpointed++) {
        kn_graph *g = deep_gradient(checkpointed, 4096);
        kn_program *program = kn_compile(g, NULL, NULL);
        assert_non_null(program);
        bytes[checkpointed] = kn_program_workspace_bytes(program, 1);
        kn_program_free(program);
        kn_graph_free(g);
        g = deep_gradient(checkpointed, 3);
        results[checkpointed] = results_of_run(g, REFERENCE);
        kn_graph_free(g);
    }
    print_message("workspace: %zu bytes plain, %zu with checkpoints\n", bytes[0], bytes[1]);
    assert_true(2 * bytes[1] < bytes[0]);
    assert_true(results_agree(&results[0], &results[1], 1e-6, NULL));
    for (int i = 0; i < 2; i++) free_tensors(&results[i]);
}

static void noisy(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_mul(in[0], kn_normal(kn_graph_of(in[0]), KN_F64, kn_shape_of(in[0]), 0, 1));
}

static void noisy_checkpoint(const kn_value *in, kn_value *out, void *context) {
    out[0] = checkpoint_of(noisy, context, in[0]);
}

static void a_checkpoint_replays_its_draw(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F64, KN_SHAPE(4, 3));
    kn_value ys[] = {checkpoint_of(noisy, NULL, x), repeat(noisy_checkpoint, NULL, 3, x),
                     vmap_of(noisy_checkpoint, NULL, 1, &x)};
    for (int i = 0; i < 3; i++) pair(kn_mul(kn_grad(kn_sum(ys[i]), x), x), ys[i]);
    expect_pairs(g, 1e-14);
}

static void identity(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = in[0];
}

static void scale_gradient(const kn_value *in, kn_value *out, void *context) {
    out[0] = kn_mul(kn_mul(in[2], in[1]), *(kn_value *)context);
}

static void scaled_identity(const kn_value *in, kn_value *out, void *context) {
    kn_custom_gradient(kn_graph_of(in[0]), identity, scale_gradient, context, 1, in, 1, out);
}

static void a_custom_gradient_serves_every_transformation(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(2, 3)), factor = given(g, KN_F64, KN_SCALAR, NUMBERS(10)), y;
    scaled_identity(&x, &y, &factor);
    kn_value slope = kn_grad(kn_sum(y), x), mapped = vmap_of(scaled_identity, &factor, 1, &x);
    expect_values(
        joined(VALUES(y, slope, jvp_of(y, x, number(x, 1)), kn_grad(kn_sum(mapped), x), kn_grad(kn_sum(slope), x),
                      kn_grad(kn_sum(y), factor), kn_grad(kn_sum(repeat(scaled_identity, &factor, 2, x)), x))),
        0, NUMBERS(2, 3, 20, 30, 20, 30, 20, 30, 200, 300, 0, 400, 900));
}

static void times_captured(const kn_value *in, kn_value *out, void *context) {
    out[0] = kn_mul(in[0], *(kn_value *)context);
}

static void custom_product(const kn_value *in, kn_value *out, void *context) {
    kn_custom_gradient(kn_graph_of(in[0]), times_captured, scale_gradient, context, 1, in, 1, out);
}

static void a_custom_gradient_does_not_guess_for_captured_values(void **state) {
    (void)state;
    for (int kind = 0; kind < 4; kind++) {
        kn_graph *g = kn_graph_new();
        kn_value x = doubles(g, NUMBERS(2, 3)), w = given(g, KN_F64, KN_SCALAR, NUMBERS(10)), y;
        if (kind == 2)
            y = vmap_of(custom_product, &w, 1, &x);
        else
            custom_product(&x, &y, &w);
        if (kind == 3) {
            expect_values(kn_grad(kn_sum(y), x), 0, NUMBERS(200, 300));
            continue;
        }
        kind == 1 ? jvp_of(y, w, w) : kn_grad(kn_sum(y), w);
        expect_refusal(g, "reads a value from outside that the derivative depends on");
    }
}

static void multiply(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_mul(in[0], in[1]);
}

static void multiply_gradient(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    for (int i = 0; i < 2; i++) out[i] = kn_mul(in[3], in[1 - i]);
}

static void a_c_scalar_keeps_its_precision_as_an_operand(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = doubles(g, NUMBERS(1)), operands[] = {x, kn_div(kn_scalar(g, 1), kn_scalar(g, 10))}, ys[5];
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.operand_count = 2;
    options.operands = operands;
    options.in_axes = (int[]){0, KN_UNMAPPED};
    kn_vmap(g, multiply, NULL, &options, &ys[0]);
    kn_checkpoint(g, multiply, NULL, 2, operands, 1, &ys[1]);
    kn_cond(x, multiply, multiply, NULL, 2, operands, 1, &ys[2]);
    kn_custom_gradient(g, multiply, multiply_gradient, NULL, 2, operands, 1, &ys[3]);
    ys[4] = kn_grad(ys[3], x);
    expect_values(joined(5, ys), 0, NUMBERS(0.1, 0.1, 0.1, 0.1, 0.1));
}

/* (x[2], n) to (x[0] * x[1] * n, n + 1); a negative n fails. */
static int product(const void *const *inputs, void *const *outputs, void *context) {
    (void)context;
    const double *x = inputs[0];
    int32_t n = *(const int32_t *)inputs[1];
    *(double *)outputs[0] = x[0] * x[1] * n;
    *(int32_t *)outputs[1] = n + 1;
    return n < 0;
}

static int swap(const void *const *inputs, void *const *outputs, void *context) {
    (void)context;
    for (int i = 0; i < 2; i++) ((double *)outputs[0])[i] = ((const double *)inputs[0])[1 - i];
    return 0;
}

static kn_value swapped(kn_value x, const char *name) {
    kn_extern_options options = KN_EXTERN_DEFAULTS;
    options.operand_count = 1;
    options.operands = &x;
    return kn_extern(kn_graph_of(x), name, swap, NULL, &options, &x);
}

static void product_gradient(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_mul(kn_mul(swapped(in[0], "swap"), in[1]), in[4]);
}

static void call_product(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    kn_value results[2];
    kn_extern_options options = KN_EXTERN_DEFAULTS;
    options.operand_count = options.result_count = 2;
    options.operands = in;
    options.result_types = (kn_tensor[]){{.dtype = KN_F64}, {.dtype = KN_I32}};
    options.gradient = product_gradient;
    kn_extern(kn_graph_of(in[0]), "product", product, NULL, &options, results);
    out[0] = joined(2, results);
}

static void an_extern_op_is_called_batched_and_differentiated(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = given(g, KN_F64, KN_SHAPE(2, 2), NUMBERS(2, 3, 4, 5)),
             n = given(g, KN_I32, KN_SHAPE(2), NUMBERS(1, 2));
    kn_value mapped = vmap_of(call_product, NULL, VALUES(x, n)), column = row(kn_transpose(x, 0, 1), 1), y;
    call_product((kn_value[]){column, row(n, 1)}, &y, NULL);
    expect_values(joined(VALUES(mapped, kn_grad(kn_sum(mapped), x), y, kn_jacobian(row(y, 0), column),
                                jvp_of(y, column, column))),
                  0, NUMBERS(6, 2, 40, 3, 3, 2, 10, 8, 30, 3, 10, 6, 60, 0));
}

static void an_extern_op_can_fail_the_run(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value y;
    call_product((kn_value[]){doubles(g, NUMBERS(1, 2)), given(g, KN_I32, KN_SCALAR, NUMBERS(-1))}, &y, NULL);
    kn_output("y", y);
    expect_run_error(g, "the extern function failed");
}

static void an_extern_op_saves_and_exports_by_name(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = given(g, KN_F64, KN_SHAPE(1, 2), NUMBERS(2, 3)), n = given(g, KN_I32, KN_SHAPE(1), NUMBERS(2));
    kn_output("values", vmap_of(call_product, NULL, VALUES(x, n)));
    expect_export_matches(g);
    char *text = kn_graph_text(g, NULL);
    kn_graph_free(g);
    g = kn_graph_parse(text, strlen(text), NULL);
    kn_free(text);
    kn_error error;
    assert_null(kn_compile(g, NULL, &error));
    assert_non_null(strstr(error.message, "no function was given for the extern op \"product\""));
    assert_true(kn_graph_set_extern(g, "product", product, NULL, NULL) &&
                kn_graph_set_extern(g, "swap", swap, NULL, NULL));
    x = kn_graph_find(g, KN_INPUTS, "x0");
    expect_values(kn_grad(kn_sum(kn_graph_find(g, KN_OUTPUTS, "values")), x), 0, NUMBERS(6, 4));
}

static void sum_for_gradient(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_sum(in[2]);
}

static void refusals(void **state) {
    (void)state;
    static const char *const messages[] = {"the extern op \"swap\" has no gradient rule",
                                           "the extern op \"swap\" has no gradient rule",
                                           "\"my op\" is not a C identifier",
                                           "\"2nd\" is not a C identifier",
                                           "\"\" is not a C identifier",
                                           "\"product\" already names another function",
                                           "operand 0 is f64[2], but its gradient is f64[]",
                                           "the gradient function is NULL",
                                           "\"cblas_sgemm\" belongs to OpenBLAS",
                                           "the types of the results are needed"};
    for (int i = 0; i < (int)(sizeof messages / sizeof *messages); i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = doubles(g, NUMBERS(1, 2)), y;
        switch (i) {
        case 0: kn_grad(kn_sum(swapped(x, "swap")), x); break;
        case 1: jvp_of(swapped(x, "swap"), x, x); break;
        case 2: swapped(x, "my op"); break;
        case 3: swapped(x, "2nd"); break;
        case 4: swapped(x, NULL); break;
        case 5: call_product((kn_value[]){swapped(x, "product"), kn_ones(g, KN_I32, KN_SCALAR)}, &y, NULL); break;
        case 6: kn_custom_gradient(g, identity, sum_for_gradient, NULL, 1, &x, 1, &y); break;
        case 7: kn_custom_gradient(g, identity, NULL, NULL, 1, &x, 1, &y); break;
        case 8: swapped(x, "cblas_sgemm"); break;
        default: kn_extern(g, "swap", swap, NULL, NULL, &y);
        }
        expect_refusal(g, messages[i]);
    }
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_checkpoint_shrinks_the_workspace),
                                       cmocka_unit_test(a_checkpoint_replays_its_draw),
                                       cmocka_unit_test(a_custom_gradient_serves_every_transformation),
                                       cmocka_unit_test(a_custom_gradient_does_not_guess_for_captured_values),
                                       cmocka_unit_test(a_c_scalar_keeps_its_precision_as_an_operand),
                                       cmocka_unit_test(an_extern_op_is_called_batched_and_differentiated),
                                       cmocka_unit_test(an_extern_op_can_fail_the_run),
                                       cmocka_unit_test(an_extern_op_saves_and_exports_by_name),
                                       cmocka_unit_test(refusals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
