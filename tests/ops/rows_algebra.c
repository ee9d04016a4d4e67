/* Products, linear algebra and Fourier transforms. */
#include "tests/ops/table.h"

/* Well conditioned, with a positive diagonal. */
static kn_value dominant(kn_value x) {
    kn_value small = kn_affine(x, dtype_is_inexact(x->dtype) ? 0.125 : 0.02, 0);
    return kn_add(small, kn_affine(kn_eye(x->graph, small->dtype, kn_dim(x, -1), kn_dim(x, -1)), 2, 0));
}

static kn_value hermitian(kn_value x) { return kn_add(x, kn_adjoint(x)); }

// clang-format off
#define ROWS(X) \
    X(matmul, T_ANY, VECTOR, kn_matmul(A, SHAPED(LAST_DIM, 7))) \
    X(matrix_vector, T_ANY, VECTOR, kn_matmul(A, SHAPED(LAST_DIM))) \
    X(batched_matmul, T_ANY, OWN_SHAPES, kn_matmul(SHAPED(2, 1, 3, 5), kn_transpose(SHAPED(3, 9, 5), 1, 2))) \
    X(real_by_any, T_ANY, OWN_SHAPES, kn_matmul(kn_real(SHAPED(5)), SHAPED(5, 3))) \
    X(outer, T_ANY, OWN_SHAPES, kn_outer(SHAPED(3), SHAPED(19))) \
    X(gram, T_ANY, MATRIX, kn_gram(A)) \
    X(einsum, T_ANY, OWN_SHAPES, kn_einsum("iij,...jk,kl->...i", 3, (kn_value[]){SHAPED(3, 3, 4), SHAPED(2, 4, 5), SHAPED(5, 2)})) \
    X(solve, T_ANY, OWN_SHAPES, kn_solve(kn_flip(dominant(SHAPED(2, 1, 4, 4)), -2), SHAPED(3, 4, 2))) \
    X(solve_for_vector, T_ANY, OWN_SHAPES, kn_solve(dominant(SHAPED(9, 9)), SHAPED(9))) \
    X(lower_solve, T_ANY, OWN_SHAPES, kn_triangular_solve(dominant(SHAPED(2, 5, 5)), SHAPED(5, 3), false, false)) \
    X(unit_upper_solve, T_ANY, OWN_SHAPES, kn_triangular_solve(SHAPED(3, 3), SHAPED(2, 3, 1), true, true)) \
    X(cholesky, T_ANY, OWN_SHAPES, kn_cholesky(hermitian(dominant(SHAPED(2, 4, 4))))) \
    X(det, T_ANY, OWN_SHAPES, kn_det(kn_flip(dominant(SHAPED(5, 3, 3)), -1))) \
    X(fft, T_ANY, VECTOR | NONEMPTY, kn_fft(A, 0, -1)) \
    X(ifft_of_columns, T_ANY, OWN_SHAPES, kn_ifft(SHAPED(7, 2), 36, 0)) \
    X(fft_of_nothing, T_ANY, OWN_SHAPES, kn_fft(SHAPED(3, 0), 262, 0)) \
    X(rfft, T_REAL, VECTOR | NONEMPTY, kn_rfft(A, 0, 0)) \
    X(rfft_of_prime_length, T_REAL, OWN_SHAPES, kn_narrow(kn_rfft(SHAPED(2, 5), 131, 1), 1, 60, 6)) \
    X(long_rfft, T_REAL, OWN_SHAPES, kn_narrow(kn_rfft(SHAPED(3), 2048, 0), 0, 10, 4)) \
    X(irfft, T_ANY, OWN_SHAPES, kn_irfft(SHAPED(2, 17), 0, 1)) \
    X(stft, T_ANY, OWN_SHAPES, kn_stft(SHAPED(2, 11), kn_real(SHAPED(6)), 4, true)) \
    X(istft, T_ANY, OWN_SHAPES, kn_istft(SHAPED(2, 3, 4), kn_real(operand(c, c->dtype, KN_SHAPE(7), ABOVE_ZERO, 0)), 3, true, 0))
// clang-format on

OP_TABLE(ROWS)
