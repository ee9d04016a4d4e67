/* A product as calls to cblas_sgemm or cblas_dgemm, which read transposes in place. Other axes loop around them. */
#include "passes/lower/nest.h"

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111, TRANSPOSE = 112 };

typedef struct matrix {
    int order;
    int64_t leading;
} matrix;

/* `rows` may be -1, for a single row. */
static bool as_matrix(const nest *n, const stage_access *x, int rows, int columns, matrix *m) {
    int64_t height = rows < 0 ? 1 : n->ranges[rows].most, width = n->ranges[columns].most;
    int64_t down = height == 1 ? 0 : x->index.stride[rows], across = x->index.stride[columns];
    if (across == 1 || width == 1)
        *m = (matrix){NO_TRANSPOSE, height == 1 ? width : down};
    else
        *m = (matrix){TRANSPOSE, down == 1 || height == 1 ? across : 0};
    return m->leading >= (m->order == TRANSPOSE ? height : width) && m->leading <= INT32_MAX && height <= INT32_MAX &&
           width <= INT32_MAX;
}

static int longest(const nest *n, unsigned axes) {
    int best = -1;
    for (int a = 0; a < n->stage->axis_count; a++)
        if (axes >> a & 1 && (best < 0 || n->ranges[a].most > n->ranges[best].most)) best = a;
    return best;
}

bool lower_blas_product(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    const stage_access *x[3] = {plain_load(s, stage_factor(s, 0)), plain_load(s, stage_factor(s, 1)),
                                s->accesses.items};
    unsigned outputs = axes_of_kind(s, AXIS_OUTPUT), reduced = axes_of_kind(s, AXIS_REDUCED);
    int rows = longest(n, outputs & ~n->masks[stage_factor(s, 1)]), columns = s->registers.column_axis,
        depth = longest(n, reduced);
    matrix m[3];
    if (!as_matrix(n, x[0], rows, depth, &m[0]) || !as_matrix(n, x[1], depth, columns, &m[1]) ||
        !as_matrix(n, x[2], rows, columns, &m[2]))
        return false;
    axis_order order = open_axes(n, (outputs | reduced) & ~(1U << columns | 1U << depth | (rows < 0 ? 0 : 1U << rows)));
    lir_value progress = lir_index(f, s->accumulates), arguments[14];
    for (int i = 0; i < order.count; i++)
        if (reduced >> order.axes[i] & 1) progress = lir_binary(f, LIR_ADD, progress, n->index[order.axes[i]]);
    kn_dtype dtype = x[2]->buffer->dtype;
    int count = 0, sizes[3] = {rows, columns, depth};
    arguments[count++] = lir_number(f, KN_I32, ROW_MAJOR);
    for (int i = 0; i < 2; i++) arguments[count++] = lir_number(f, KN_I32, m[i].order);
    for (int i = 0; i < 3; i++)
        arguments[count++] =
            sizes[i] < 0 ? lir_number(f, KN_I32, 1) : lir_convert(f, n->ranges[sizes[i]].count, KN_I32);
    arguments[count++] = lir_number(f, dtype, 1);
    for (int i = 0; i < 3; i++) {
        if (i == 2) arguments[count++] = lir_convert(f, lir_with(f, LIR_NE, progress, 0), dtype);
        arguments[count++] = address_of(n, (int)(x[i] - s->accesses.items));
        arguments[count++] = lir_number(f, KN_I32, (double)m[i].leading);
    }
    lir_call_symbol(f, dtype == KN_F32 ? "cblas_sgemm" : "cblas_dgemm", LIR_VOID, count, arguments);
    close_axes(n, order);
    return true;
}
