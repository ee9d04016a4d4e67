/* Factorisations large enough to be cut into blocks, checked by the equations that their results satisfy. */
#include "tests/support/expect.h"

static const int sizes[] = {65, 150};

/* Its elements are within (-1, 1), in no pattern, so nearly every column needs a swap. */
static kn_value square(kn_graph *g, kn_dtype type, int64_t n) { return any_input(g, type, KN_SHAPE(2, n, n)); }

static kn_value near_identity(kn_value x) {
    int64_t n = kn_dim(x, -1);
    return kn_add(kn_affine(x, 1 / (double)n, 0), kn_eye(kn_graph_of(x), KN_F64, n, n));
}

static void expect_close(kn_value a, kn_value b) {
    kn_graph *g = kn_graph_of(a);
    kn_output("error", kn_max(kn_abs(kn_sub(a, b))));
    for (uint64_t chaos = 0; chaos < 2; chaos++) {
        tensors results = results_of_run(g, (setting){.mode = KN_FUSED, .threads = 2, .chaos = chaos});
        double error = get_number(&results.at[0], 0);
        if (!(error < 1e-10)) fail_msg("off by %g", error);
        free_tensors(&results);
    }
    kn_graph_free(g);
}

static void solutions_satisfy_their_systems(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        kn_graph *g = kn_graph_new();
        kn_value a = square(g, i ? KN_F64 : KN_C128, sizes[i]), b = any_input(g, KN_F64, KN_SHAPE(sizes[i], 3));
        expect_close(kn_matmul(a, kn_solve(a, b)), b);
    }
}

/* Tiny matrices are carried across the batch, and those of a large batch go in halves. */
static void every_system_of_a_batch_is_solved(void **state) {
    (void)state;
    for (int n = 3; n <= 21; n += 18) {
        kn_graph *g = kn_graph_new();
        kn_value a = kn_flip(near_identity(any_input(g, KN_F64, KN_SHAPE(5, 9, n, n))), -2);
        kn_value b = any_input(g, KN_F64, KN_SHAPE(5, 9, n, 1));
        expect_close(kn_matmul(a, kn_solve(a, b)), b);
    }
}

static void only_one_triangle_is_read(void **state) {
    (void)state;
    for (int upper = 0; upper < 2; upper++) {
        kn_graph *g = kn_graph_new();
        kn_value a = near_identity(square(g, KN_F64, 131)), b = any_input(g, KN_F64, KN_SHAPE(131, 5));
        expect_close(kn_matmul((upper ? kn_triu : kn_tril)(a, 0), kn_triangular_solve(a, b, upper, false)), b);
    }
}

static void cholesky_finds_the_factor(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        kn_graph *g = kn_graph_new();
        kn_value below = kn_tril(square(g, i ? KN_F64 : KN_C128, sizes[i]), -1), factor = near_identity(below);
        expect_close(kn_cholesky(kn_matmul(factor, kn_adjoint(factor))), factor);
    }
}

/* The product of two unit triangles has determinant 1, and reversing n rows takes n / 2 swaps. */
static kn_value reversed_product(kn_graph *g, int64_t n) {
    kn_value x = square(g, KN_F64, n);
    return kn_flip(kn_matmul(near_identity(kn_tril(x, -1)), near_identity(kn_triu(x, 1))), 1);
}

static void determinants_count_the_swaps(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        kn_graph *g = kn_graph_new();
        expect_close(kn_det(reversed_product(g, sizes[i])), kn_scalar(g, sizes[i] / 2 % 2 ? -1 : 1));
    }
}

static void a_column_of_zeros_gives_zero(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    expect_values(kn_abs(kn_det(kn_pad(any_input(g, KN_F64, KN_SHAPE(70, 69)), 1, 1, 0, 0))), 0, NUMBERS(0));
}

/* Scaling a matrix by t divides its solutions by t, so their derivative along the matrix is their negative. */
static void forward_derivatives_pass_through_the_blocks(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value a = kn_distinct(reversed_product(g, 70)), x = kn_solve(a, any_input(g, KN_F64, KN_SHAPE(70, 2)));
    kn_value slope;
    expect_close(kn_jvp(1, &x, 1, &a, &a, &slope), kn_neg(x));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(solutions_satisfy_their_systems),
                                       cmocka_unit_test(every_system_of_a_batch_is_solved),
                                       cmocka_unit_test(only_one_triangle_is_read),
                                       cmocka_unit_test(cholesky_finds_the_factor),
                                       cmocka_unit_test(determinants_count_the_swaps),
                                       cmocka_unit_test(a_column_of_zeros_gives_zero),
                                       cmocka_unit_test(forward_derivatives_pass_through_the_blocks)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
