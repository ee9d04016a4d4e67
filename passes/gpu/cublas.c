/* Which products cuBLAS computes. It stores by columns, so its rows are the axis that the result is contiguous along.
 */
#include "passes/gpu/gpu.h"
#include <math.h>

/* A factor as it lies in memory. Halves are multiplied exactly, and summed in f32. */
static const stage_access *stored_matrix(const stage *s, int side) {
    const expr *e = &s->exprs.items[stage_factor(s, side)];
    bool widens = e->kind == EXPR_OP && e->op == IR_CAST && e->dtype == KN_F32 &&
                  dtype_is_half(s->exprs.items[e->operands[0]].dtype);
    return plain_load(s, widens ? e->operands[0] : stage_factor(s, side));
}

static int type_number(kn_dtype dtype) {
    return dtype == KN_F32   ? KN_CUDA_TYPE_F32
           : dtype == KN_F64 ? KN_CUDA_TYPE_F64
           : dtype == KN_F16 ? KN_CUDA_TYPE_F16
                             : KN_CUDA_TYPE_BF16;
}

/* One or more axes that every access steps through as one. */
typedef struct dimension {
    int64_t extent;
    int finest; /* -1 for none */
} dimension;

static int64_t stride_along(const stage_access *x, dimension d) { return d.finest < 0 ? 0 : x->index.stride[d.finest]; }

/* Takes as many axes off the end of the list as make one dimension. */
static dimension take_dimension(const stage *s, struct axis_list *list) {
    if (!list->count) return (dimension){1, -1};
    int inner = list->at[--list->count];
    dimension d = {s->axes[inner].extent, inner};
    for (; list->count && can_join_axes(s, list->at[list->count - 1], inner); d.extent *= s->axes[inner].extent)
        inner = list->at[--list->count];
    return d;
}

static bool as_matrix(const stage_access *x, dimension rows, dimension columns, int64_t *transposes, int64_t *leading) {
    *transposes = rows.extent > 1 && stride_along(x, rows) != 1;
    dimension inner = *transposes ? columns : rows, outer = *transposes ? rows : columns;
    *leading = outer.extent == 1 ? inner.extent : stride_along(x, outer);
    return (inner.extent == 1 || stride_along(x, inner) == 1) && *leading >= inner.extent && *leading <= INT32_MAX &&
           outer.extent <= INT32_MAX;
}

bool describe_for_cublas(arena *temporary, const stage *s, kn_cuda_product *call, const stage_access **x) {
    matrix_axes m = axes_as_matrices(temporary, s);
    x[0] = stored_matrix(s, m.column_side);
    x[1] = stored_matrix(s, !m.column_side);
    x[2] = s->accesses.items;
    if (!x[0] || !x[1] || x[0]->buffer->dtype != x[1]->buffer->dtype || !dtype_is_float(sum_type(s)) || limited_axes(s))
        return false;

    dimension rows = take_dimension(s, &m.sides[m.column_side]), columns = take_dimension(s, &m.sides[!m.column_side]);
    dimension depth = take_dimension(s, &m.depth);
    dimension batch = take_dimension(s, m.batch.count ? &m.batch : &m.sides[m.sides[1].count > 0]);
    if (m.batch.count || m.depth.count || m.sides[0].count || m.sides[1].count || batch.extent > INT32_MAX)
        return false;

    *call = (kn_cuda_product){rows.extent,
                              columns.extent,
                              depth.extent,
                              batch.extent,
                              .factor_type = type_number(x[0]->buffer->dtype),
                              .result_type = type_number(sum_type(s)),
                              .compute_type = sum_type(s) == KN_F64 ? KN_CUDA_COMPUTE_F64 : KN_CUDA_COMPUTE_F32};
    for (int i = 0; i < 3; i++)
        if ((call->batch_strides[i] = stride_along(x[i], batch)) < 0) return false;

    int64_t result_is_transposed;
    return as_matrix(x[0], rows, depth, &call->transposes[0], &call->leading[0]) &&
           as_matrix(x[1], depth, columns, &call->transposes[1], &call->leading[1]) &&
           as_matrix(x[2], rows, columns, &result_is_transposed, &call->leading[2]) && !result_is_transposed;
}

/* After a failed check, generated kernels leave variables as they are. cuBLAS would not know to. */
static bool may_be_a_variable(const buffer *b) { return b->is_update || (b->parent && may_be_a_variable(b->parent)); }

/* With a short side it waits for memory, and a generated kernel does better by taking its neighbours along. */
static bool is_worth_a_call(const planner *p, const kn_cuda_product *call) {
    enum { SHORTEST_SIDE = 64, SHORTEST_FOR_TENSOR_CORES = 16 };
    bool has_tensor_cores =
        call->result_type == KN_CUDA_TYPE_F32 && (p->rounding || call->factor_type != KN_CUDA_TYPE_F32);
    double terms = (double)call->rows * (double)call->columns * (double)call->depth * (double)call->batches;
    return terms >= GPU_TERMS_WORTH_CUBLAS && min64(min64(call->rows, call->columns), call->depth) >=
                                                  (has_tensor_cores ? SHORTEST_FOR_TENSOR_CORES : SHORTEST_SIDE);
}

static bool suits_cublas(const planner *p, const stage *s) {
    const stage_access *x[3];
    kn_cuda_product call;
    return p->matmul != MATMUL_GENERATED && describe_for_cublas(p->temporary, s, &call, x) &&
           (p->matmul == MATMUL_BLAS || is_worth_a_call(p, &call));
}

/* ---- Factors that are no matrices as they lie ---- */

/* Unfolding a convolution's windows only pays for tensor cores. */
static bool is_worth_a_copy(const planner *p, const stage *s, const matrix_axes *m, int side) {
    enum { USES_WORTH_A_MATRIX = 256, USES_WORTH_UNFOLDING = 128, MOST_UNFOLDED_BYTES = 1 << 29 };
    const stage_access *x = stored_matrix(s, side);
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    double uses = points_along(&m->sides[!side], extents), elements = points_in(s, extents, ~0U) / uses;
    if (!x || m->batch.count) return false;
    if (p->target->chaos) return p->target->chaos % 2;
    if (elements <= (double)x->buffer->size) return uses >= USES_WORTH_A_MATRIX || x->buffer->frozen;
    return p->rounding && uses >= USES_WORTH_UNFOLDING &&
           elements * (double)kn_dtype_size(x->buffer->dtype) <= MOST_UNFOLDED_BYTES;
}

/* As read_from_copy would leave it, with the axes in their own order. Returns the last. */
static int make_dense(const stage *s, affine *index) {
    int last = -1;
    int64_t size = 1;
    for (int a = s->axis_count - 1; a >= 0; a--) {
        if (!index->stride[a]) continue;
        if (last < 0) last = a;
        index->stride[a] = size;
        size *= s->axes[a].extent;
    }
    return last;
}

bool make_matrices(planner *p, stage *s, const matrix_axes *m) {
    for (int copied = 0; copied < 4; copied++) {
        stage trial = *s;
        trial.accesses.items =
            arena_copy(p->temporary, s->accesses.items, (size_t)s->accesses.count * sizeof(stage_access));
        int innermost[2] = {-1, -1}, missing = 0;
        for (int side = 0; side < 2; side++) {
            if (!(copied >> side & 1)) continue;
            if (is_worth_a_copy(p, s, m, side))
                innermost[side] = make_dense(s, (affine *)&stored_matrix(&trial, side)->index);
            missing += innermost[side] < 0;
        }
        if (missing || !suits_cublas(p, &trial)) continue;

        for (int side = 0; side < 2; side++)
            if (innermost[side] >= 0) read_from_copy(p, s, (stage_access *)stored_matrix(s, side), innermost[side]);
        return true;
    }
    return false;
}

void offer_to_cublas(planner *p, kernel *k) {
    enum { ELEMENTS_FOR_A_BLOCK = 1 << 14 };
    stage *s = k->stages.items[0];
    const buffer *result = s->kind == STAGE_CONTRACT ? s->accesses.items[0].buffer : NULL;
    if (k->stages.count > 1 || !result || may_be_a_variable(result) || !suits_cublas(p, s)) return;

    s->prefers_blas = true;
    while (k->grid_rank) drop_grid_axis(k, 0);
    k->chunks = 1;
    k->tasks = min64(ceil_div(result->size, ELEMENTS_FOR_A_BLOCK), GPU_MOST_BLOCKS); /* they fill its border */
}
