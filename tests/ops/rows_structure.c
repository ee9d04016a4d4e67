/* Sources, views, indexing and reductions. */
#include "tests/ops/table.h"

// clang-format off
#define ROWS(X) \
    X(full, T_ANY, 0, kn_full(c->graph, c->dtype, c->shape, 3)) \
    X(ones_like, T_ANY, 0, kn_ones_like(A)) \
    X(arange, T_ANY, OWN_SHAPES, kn_arange(c->graph, c->dtype, 40, 2, -1.5)) \
    X(eye, T_ANY, OWN_SHAPES, kn_eye(c->graph, c->dtype, 3, 19)) \
    X(reshape, T_ANY, NONEMPTY, kn_reshape(A, KN_SHAPE(1, -1))) \
    X(flatten, T_ANY, MATRIX, kn_flatten(kn_transpose(A, 0, -1), 0, 1)) \
    X(squeeze, T_ANY, VECTOR, kn_unsqueeze(kn_squeeze(WITH_SHAPE(resized(c, 0, 1)), 0), -1)) \
    X(permute, T_ANY, OWN_SHAPES, kn_permute(SHAPED(3, 2, 17), KN_AXES(2, 0, -2))) \
    X(adjoint, T_ANY, MATRIX, kn_adjoint(A)) \
    X(broadcast_to, T_ANY, 0, kn_broadcast_to(B, c->shape)) \
    X(slice, T_ANY, VECTOR, kn_slice(A, -1, KN_OPEN, KN_OPEN, -2)) \
    X(narrow, T_ANY, VECTOR, kn_narrow(A, -1, LAST_DIM / 3, LAST_DIM / 2)) \
    X(flip, T_ANY, VECTOR, kn_flip(A, 0)) \
    X(pad, T_ANY, VECTOR, kn_pad(A, -1, 2, -1, 1)) \
    X(concat, T_ANY, VECTOR, kn_concat(2, (kn_value[]){A, WITH_SHAPE(resized(c, -1, 3))}, -1)) \
    X(stack, T_ANY, VECTOR, kn_stack(2, (kn_value[]){B, B}, 1)) \
    X(split, T_ANY, VECTOR, kn_split(WITH_SHAPE(resized(c, 0, 6)), 0, 3, NULL, (kn_value[3]){0})) \
    X(tile, T_ANY, 0, kn_tile(A, KN_SHAPE(2, 3))) \
    X(tril, T_ANY, MATRIX, kn_tril(A, 1)) \
    X(triu, T_ANY, MATRIX, kn_triu(A, -1)) \
    X(gather, T_ANY, VECTOR, kn_gather(A, INDICES(KN_SHAPE(5), LAST_DIM), -1)) \
    X(take_along_axis, T_ANY, VECTOR, kn_take_along_axis(A, INDICES(resized(c, -1, 4), LAST_DIM), -1)) \
    X(scatter, T_ANY, VECTOR, kn_scatter(A, INDICES(c->shape, LAST_DIM), B, -1)) \
    X(scatter_add, T_ANY, VECTOR, kn_scatter_add(A, INDICES(c->shape, c->shape.dims[0]), A, 0)) \
    X(one_hot, T_ANY, 0, kn_one_hot(INDICES(smaller_shape(c), 5), 5, c->dtype)) \
    X(index_types, T_INT, OWN_SHAPES, kn_gather(SHAPED(9, 5), operand(c, c->dtype, KN_SHAPE(2, 3), INDEX, 9), 0)) \
    X(slice_at, T_ANY, VECTOR, kn_slice_at(WITH_SHAPE(resized(c, 0, 7)), 0, INDICES(KN_SCALAR, 5), 3)) \
    X(update_at, T_ANY, VECTOR, kn_update_at(WITH_SHAPE(resized(c, -1, LAST_DIM + 4)), -1, INDICES(KN_SCALAR, 5), A)) \
    X(sort, T_REAL, VECTOR, kn_sort(A, 0, false)) \
    X(argsort, T_REAL, VECTOR, kn_argsort(EXTREMES, -1, true)) \
    X(topk, T_REAL, VECTOR, kn_topk(A, (LAST_DIM + 1) / 2, -1, NULL)) \
    X(sum, T_ANY, 0, kn_sum(A)) \
    X(sum_over, T_ANY, MATRIX, kn_sum_over(A, KN_AXES(1), true)) \
    X(mean, T_ANY, MATRIX | NONEMPTY, kn_mean_over(A, KN_AXES(0, -1), false)) \
    X(prod, T_ANY, MATRIX, kn_prod_over(A, KN_AXES(-2), false)) \
    X(max, T_REAL, NONEMPTY, kn_max(A)) \
    X(min, T_REAL, VECTOR, kn_min_over(A, KN_AXES(0), true)) \
    X(argmax, T_REAL, VECTOR, kn_argmax_over(EXTREMES, KN_AXES(-1), false)) \
    X(argmin, T_REAL, NONEMPTY, kn_argmin(A)) \
    X(variance, T_ANY, VECTOR, kn_variance_over(A, KN_AXES(0), false, true)) \
    X(logsumexp, T_ANY, VECTOR, kn_logsumexp_over(FRACTION, KN_AXES(-1), true)) \
    X(any, T_ANY, MATRIX, kn_any_over(EXTREMES, KN_AXES(-2), false)) \
    X(all, T_ANY, VECTOR, kn_all_over(EXTREMES, KN_AXES(0), false)) \
    X(cumprod, T_ANY, VECTOR, kn_cumprod(FRACTION, -1)) \
    X(cummax, T_REAL, VECTOR, kn_cummax(A, 0)) \
    X(cummin, T_REAL, VECTOR, kn_cummin(A, -1)) \
    X(logcumsumexp, T_REAL, VECTOR, kn_logcumsumexp(A, -1)) \
    X(cumsum, T_ANY, VECTOR, kn_cumsum(A, -1))
// clang-format on

OP_TABLE(ROWS)
