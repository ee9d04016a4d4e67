/* Linear algebra for batches of matrices. A small factorisation is a scan with one column a step, which updates the
 * whole matrix under masks so that shapes stay static. A large one is cut into small ones and matrix products. Reverse
 * derivatives come from the equation that the result satisfies, so the backward pass stores no step. */
#include "frontend/ops/algebra/sweeps.h"

enum {
    SMALLEST_HALVED_BATCH = 1 << 14, /* elements that are worth the code for a second, smaller sweep */
    LARGEST_UNBLOCKED = 64,          /* rows */
    MOST_HALVINGS = 3,               /* each doubles the code, and halves the work that is left outside products */
    PANEL_COLUMNS = 16 /* the inverse of a panel's unit triangle is formed, so its growth has to stay small */
};

static void require_square(ir_node *a) {
    if (a->rank < 2 || kn_dim(a, -1) != kn_dim(a, -2))
        ir_fail(a->graph, "%s is not a square matrix or a batch of them", IR_TYPE(a));
}

/* Both axes of a square matrix have the length of either. */
static ir_lengths square_lengths(const ir_node *a) {
    ir_lengths lengths = ir_lengths_of(a);
    if (a->rank < 2) return lengths;
    lengths.at[a->rank - 1] = lengths.at[a->rank - 2] =
        ir_shared_length(lengths.at[a->rank - 1], lengths.at[a->rank - 2]);
    return lengths;
}

static ir_node *identity_like(ir_node *a, ir_lengths lengths) {
    return ir_with_lengths(ir_broadcast(kn_eye(a->graph, a->dtype, kn_dim(a, -1), kn_dim(a, -1)), ir_dims_of(a)),
                           lengths);
}

/* Sides with a length grow to whole panels, by a part of the identity, which changes nothing within the length. */
static ir_node *in_whole_panels(ir_node *a, ir_lengths lengths) {
    int last = a->rank - 1;
    a = ir_with_lengths(a, lengths);
    if (ir_failed(a->graph) || !lengths.at[last] || a->shape[last] <= LARGEST_UNBLOCKED) return a;

    ir_node *exists = ir_with_lengths(ir_full(a->graph, KN_BOOL, ir_dims_of(a), 1), lengths);
    ir_node *rounded = ir_with(IR_MUL, ir_steps_below(lengths.at[last], PANEL_COLUMNS), PANEL_COLUMNS);
    lengths.at[last] = lengths.at[last - 1] = ir_with(IR_MIN, rounded, (double)a->shape[last]);
    return ir_select(ir_with_lengths(exists, lengths), ir_with_lengths(a, lengths), identity_like(a, lengths));
}

/* For each matrix of the batch that exists, with the length of its last axis. */
static ir_node *in_batch_of(ir_node *x, const ir_node *m, ir_node *length) {
    if (ir_failed(m->graph)) return x;
    ir_lengths lengths = ir_lengths_of(m);
    lengths.at[m->rank - 2] = NULL;
    lengths.at[m->rank - 1] = length;
    return ir_with_lengths(x, lengths);
}

static ir_node *transposed(ir_node *x) { return kn_transpose(x, -1, -2); }

/* Row k (axis -2) or column k (axis -1), with that axis kept. k is in range, and may differ from matrix to matrix. */
static ir_node *line_at(ir_node *x, int axis, ir_node *k) {
    axis = axis_of(x, axis);
    return ir_gather(x, ir_broadcast(k, ir_dims_with(ir_dims_of(x), axis, 1)), axis);
}

/* 0, 1, ... down a column of x's height. */
static ir_node *row_numbers(ir_node *x) { return ir_iota(x->graph, KN_I64, IR_DIMS(kn_dim(x, -2), 1), 0); }

static ir_node *block_of(ir_node *x, int64_t row, int64_t rows, int64_t column, int64_t columns) {
    return kn_narrow(kn_narrow(x, -2, row, rows), -1, column, columns);
}

static ir_node *joined(ir_node *first, ir_node *second, int axis) {
    return kn_concat(2, (kn_value[]){first, second}, axis);
}

/* Two blocks that were cut from `whole`, which gives their lengths. The first is full if the second has anything. */
static ir_node *rejoined(ir_node *first, ir_node *second, int axis, const ir_node *whole) {
    ir_lengths lengths = ir_lengths_of(whole);
    lengths.at[axis_of(first, axis)] = NULL;
    return ir_with_lengths_of(joined(ir_with_lengths(first, lengths), ir_with_lengths(second, lengths), axis), whole);
}

/* The parts of a matrix that was joined from a and b, side by side. */
static ir_node *left_part(ir_node *m, ir_node *a) { return ir_with_lengths_of(kn_narrow(m, -1, 0, kn_dim(a, -1)), a); }

static ir_node *right_part(ir_node *m, ir_node *a, ir_node *b) {
    int last = m->rank - 1;
    ir_node *start = ir_length_of(a, last);
    return ir_with_lengths_of(start ? ir_slice_at(m, last, start, 1, ir_length_of(b, last), kn_dim(b, -1))
                                    : kn_narrow(m, -1, kn_dim(a, -1), kn_dim(b, -1)),
                              b);
}

/* ---- Triangular systems ---- */

typedef struct triangle {
    bool upper, unit;
    ir_node *matrix;
} triangle;

static void substitute_step(const kn_value *in, kn_value *out, void *context) {
    const triangle *t = context;
    ir_node *x = in[0], *k = in[1], *rows = row_numbers(x), *column = line_at(t->matrix, -1, k);
    ir_node *solved = t->unit ? line_at(x, -2, k) : kn_div(line_at(x, -2, k), line_at(column, -2, k));
    x = kn_where(t->upper ? kn_lt(rows, k) : kn_gt(rows, k), kn_sub(x, kn_mul(column, solved)), x);
    out[0] = kn_where(kn_eq(rows, k), solved, x);
}

static ir_node *substituted_by_halves(triangle t, ir_node *b, int halvings) {
    int64_t n = kn_dim(b, -2), starts[] = {0, n / 2}, counts[] = {n / 2, n - n / 2};
    if (n <= LARGEST_UNBLOCKED || !halvings || kn_dim(b, -1) == 1) {
        ir_node *x = with_row_margin(b);
        sweep_rows(substitute_step, &t, 1, &x, t.upper);
        return left_part(x, b);
    }

    kn_value x[2];
    for (int turn = 0; turn < 2; turn++) {
        int own = turn ^ t.upper;
        ir_node *rest = kn_narrow(b, -2, starts[own], counts[own]);
        if (turn)
            rest = kn_sub(rest,
                          kn_matmul(block_of(t.matrix, starts[own], counts[own], starts[!own], counts[!own]), x[!own]));
        triangle half = {t.upper, t.unit, block_of(t.matrix, starts[own], counts[own], starts[own], counts[own])};
        x[own] = substituted_by_halves(half, rest, halvings - 1);
    }
    return rejoined(x[0], x[1], -2, b);
}

static ir_node *substituted(ir_node *a, ir_node *b, bool upper, bool unit) {
    return substituted_by_halves((triangle){upper, unit, a}, b, MOST_HALVINGS);
}

static void triangle_forward(const kn_value *in, kn_value *out, void *context) {
    const triangle *t = context;
    out[0] = substituted(in[0], in[1], t->upper, t->unit);
}

static void triangle_rule(const kn_value *in, kn_value *out, void *context) {
    const triangle *t = context;
    out[1] = substituted(kn_adjoint(in[0]), in[3], !t->upper, t->unit);
    ir_node *whole = kn_neg(kn_matmul(out[1], kn_adjoint(in[2])));
    out[0] = t->upper ? kn_triu(whole, t->unit) : kn_tril(whole, -t->unit);
}

/* ---- Elimination with partial pivoting ---- */

/* Carries the matrix, with any further columns, and the sign of the row swaps. */
static void eliminate_step(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    ir_node *m = in[0], *k = in[2], *rows = row_numbers(m), *column = line_at(m, -1, k);
    ir_node *size = kn_abs(column);
    ir_node *p = kn_argmax_over(kn_where(kn_ge(rows, k), size, ir_like(size, -1)), KN_AXES(-2), true);
    ir_node *pivot_row = line_at(m, -2, p), *pivot = line_at(column, -2, p);
    ir_node *swapped = kn_where(kn_eq(rows, p), line_at(m, -2, k), m);
    column = kn_where(kn_eq(rows, p), line_at(column, -2, k), column);
    /* A zero pivot has only zeros below it, and dividing by 1 instead leaves the determinant 0. */
    ir_node *factors = kn_div(column, kn_where(pivot, pivot, ir_like(pivot, 1)));
    m = kn_where(kn_gt(rows, k), kn_sub(swapped, kn_mul(factors, pivot_row)), m);
    out[0] = kn_where(kn_eq(rows, k), pivot_row, m);
    out[1] = kn_where(kn_eq(p, k), in[1], kn_neg(in[1]));
}

/* In a large matrix no row moves. Each only has a place, and `places` is a row of them. */
enum { MATRIX, PLACES, SIGN, STEP };

/* The matrix is a panel, transposed. Each column in turn makes way for what its pivot's row adds to every row. */
static void panel_step(const kn_value *in, kn_value *out, void *first_column) {
    ir_node *panel = in[MATRIX], *places = in[PLACES], *column = line_at(panel, -2, in[STEP]);
    ir_node *k = kn_cast(kn_add(first_column, in[STEP]), places->dtype), *size = kn_abs(column);
    ir_node *p = kn_argmax_over(kn_where(kn_ge(places, k), size, ir_like(size, -1)), KN_AXES(-1), true);
    ir_node *pivot = line_at(column, -1, p), *left = line_at(places, -1, p);

    out[PLACES] = kn_where(kn_eq(places, left), k, kn_where(kn_eq(places, k), left, places));
    out[SIGN] = kn_where(kn_eq(left, k), in[SIGN], kn_neg(in[SIGN]));

    ir_node *factors = kn_div(column, kn_neg(kn_where(pivot, pivot, ir_like(pivot, 1))));
    factors = kn_where(kn_gt(out[PLACES], k), factors, ir_like(factors, 0));
    out[MATRIX] =
        kn_where(kn_eq(row_numbers(panel), in[STEP]), factors, kn_add(panel, kn_mul(factors, line_at(panel, -1, p))));
}

static ir_node *rows_at(ir_node *m, ir_node *places, ir_node *wanted) {
    int last = m->rank - 1;
    int64_t count = wanted->size;
    ir_node *rows = ir_iota(m->graph, places->dtype, ir_dims_of(places), last);
    ir_node *by_place = ir_scatter(rows, places, rows, last, false);

    wanted = ir_gather(by_place, ir_broadcast(wanted, ir_dims_with(ir_dims_of(places), last, count)), last);
    return ir_gather(m, ir_broadcast(transposed(wanted), ir_dims_with(ir_dims_of(m), last - 1, count)), last - 1);
}

/* Transposed. The panels get an axis of their own, so that each is read in runs and not element by element. */
static ir_node *panel_of(ir_node *m, ir_node *number) {
    ir_node *panels = ir_window(m, m->rank - 1, PANEL_COLUMNS, PANEL_COLUMNS, 1);
    return transposed(kn_squeeze(line_at(panels, -2, number), -2));
}

/* One product does to the whole matrix what the steps did to the panel. */
static void eliminate_panel(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    ir_node *m = in[MATRIX], *first = ir_with(IR_MUL, in[STEP], PANEL_COLUMNS);
    kn_value carries[] = {panel_of(m, in[STEP]), in[PLACES], in[SIGN]};
    sweep_rows(panel_step, first, STEP, carries, false);

    ir_node *pivots = kn_add(ir_iota(m->graph, KN_I64, IR_DIMS(PANEL_COLUMNS), 0), first);
    out[MATRIX] = kn_add(m, kn_matmul(transposed(carries[MATRIX]), rows_at(m, carries[PLACES], pivots)));
    out[PLACES] = carries[PLACES];
    out[SIGN] = carries[SIGN];
}

/* Each of these two clears the first columns, and says how many. */
static int64_t eliminate_by_columns(ir_node **m, ir_node **sign) {
    int64_t n = kn_dim(*m, -2);
    bool halves = (*m)->size >= SMALLEST_HALVED_BATCH && n > 2 * ROW_GRANULE;
    int64_t done = halves && !height_of(*m) ? n / 2 : n; /* a sweep stops at a length, unless it is cut in two */

    kn_value carries[] = {with_row_margin(*m), *sign};
    if (done == n)
        sweep_rows(eliminate_step, NULL, 2, carries, false);
    else
        repeat_steps(eliminate_step, NULL, 2, carries, steps_down(*m, done), false);
    *m = left_part(carries[0], *m);
    *sign = carries[1];
    return done;
}

static int64_t eliminate_by_panels(ir_node **m, ir_node **sign) {
    ir_graph *g = (*m)->graph;
    int last = (*m)->rank - 1;
    int64_t n = kn_dim(*m, -2), panels = n / 2 / PANEL_COLUMNS;

    ir_node *places = ir_iota(g, KN_I32, ir_dims_with(ir_dims_of(*sign), last, n), last);
    ir_node *firsts = ir_slice(steps_down(*m, panels * PANEL_COLUMNS), 0, 0, panels, PANEL_COLUMNS);
    kn_value carries[] = {*m, in_batch_of(places, *m, height_of(*m)), *sign};
    repeat_steps(eliminate_panel, NULL, STEP, carries,
                 ir_with_lengths_of(ir_iota(g, KN_I64, IR_DIMS(panels), 0), firsts), false);
    *m = rows_at(carries[MATRIX], carries[PLACES], steps_down(*m, n));
    *sign = carries[SIGN];
    return panels * PANEL_COLUMNS;
}

/* The upper triangle of the result is that of the factorisation. `sign` has a number for each matrix, which each swap
 * negates. What is left after the first columns is a smaller matrix. */
static ir_node *eliminated_with_sign(ir_node *m, ir_node **sign) {
    int64_t n = kn_dim(m, -2), width = kn_dim(m, -1);
    int64_t done = n <= LARGEST_UNBLOCKED || !m->size ? eliminate_by_columns(&m, sign) : eliminate_by_panels(&m, sign);
    if (done == n) return m;

    ir_node *rest = eliminated_with_sign(block_of(m, done, n - done, done, width - done), sign);
    return rejoined(kn_narrow(m, -2, 0, done), kn_pad(rest, -1, done, 0, 0), -2, m);
}

static ir_node *eliminated(ir_node *m, ir_node **sign) {
    ir_dims each = ir_dims_with(ir_dims_with(ir_dims_of(m), m->rank - 1, 1), m->rank - 2, 1);
    *sign = in_batch_of(ir_full(m->graph, dtype_part(m->dtype), each, 1), m, NULL);
    return eliminated_with_sign(m, sign);
}

static ir_node *solved(ir_node *a, ir_node *b) {
    ir_node *sign, *m = eliminated(joined(a, b, -1), &sign);
    return substituted(left_part(m, a), right_part(m, a, b), true, false);
}

static void solve_forward(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    out[0] = solved(in[0], in[1]);
}

static void solve_rule(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    out[1] = solved(kn_adjoint(in[0]), in[3]);
    out[0] = kn_neg(kn_matmul(out[1], kn_adjoint(in[2])));
}

/* `how` holds the two functions. A vector on the right is one column. */
static kn_value solve_system(const char *name, composite how, kn_value a, kn_value b) {
    if (!BEGIN(name, a, b)) return refused(a ? a : b);
    require_square(a);
    bool vector = b->rank == 1;
    ir_dims batch;
    if (b->rank == 0 || kn_dim(b, vector ? -1 : -2) != kn_dim(a, -1))
        return refuse(a, "inner dimensions differ: %s and %s", IR_TYPE(a), IR_TYPE(b));
    if (!broadcast_dims(batch_of(a), batch_of(b), &batch))
        return refuse(a, "batch dimensions differ: %s and %s", IR_TYPE(a), IR_TYPE(b));
    kn_value both[] = {a, vector ? ir_unsqueeze(b, 1) : b};
    kn_dtype type = unify_tensors(2, both, AS_FLOAT);
    for (int i = 0; i < 2; i++) {
        ir_dims shape = ir_dims_insert(batch, batch.rank, kn_dim(both[i], -2));
        both[i] = ir_broadcast(both[i], ir_dims_insert(shape, shape.rank, kn_dim(both[i], -1)));
    }
    if (ir_failed(a->graph)) return end_op(a);

    ir_lengths of_a = square_lengths(both[0]), of_x = ir_lengths_of(both[1]);
    for (int d = 0; d <= batch.rank; d++) of_a.at[d] = of_x.at[d] = ir_shared_length(of_a.at[d], of_x.at[d]);
    of_a.at[batch.rank + 1] = of_a.at[batch.rank];
    both[0] = in_whole_panels(both[0], of_a);
    both[1] = ir_with_length(ir_with_lengths(both[1], of_x), batch.rank, height_of(both[0]));

    ir_node *x = ir_with_lengths(call_composite(&how, both), of_x);
    return end_as(vector ? ir_squeeze(x, x->rank - 1) : x, type);
}

kn_value kn_solve(kn_value a, kn_value b) {
    return solve_system("solve", (composite){2, 1, solve_forward, solve_rule, NULL}, a, b);
}

kn_value kn_triangular_solve(kn_value a, kn_value b, bool upper, bool unit_diagonal) {
    triangle t = {upper, unit_diagonal, NULL};
    return solve_system("triangular_solve", (composite){2, 1, triangle_forward, triangle_rule, &t}, a, b);
}

/* ---- Functions of one matrix ---- */

static void det_forward(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    ir_node *sign, *u = eliminated(in[0], &sign);
    int64_t n = kn_dim(u, -1);
    ir_node *diagonal = height_of(u) ? kn_squeeze(line_at(u, -1, row_numbers(u)), -1)
                                     : ir_slice(kn_flatten(u, -2, -1), u->rank - 2, 0, n, n + 1);
    out[0] = kn_mul(kn_prod_over(diagonal, KN_AXES(-1), false), ir_reshape(sign, batch_of(u)));
}

/* Back substitution with the denominators cleared: in place of dividing row k by its pivot, the others are multiplied.
 */
static void clear_step(const kn_value *in, kn_value *out, void *upper) {
    ir_node *x = in[0], *k = in[1], *rows = row_numbers(x), *column = line_at(upper, -1, k);
    ir_node *scaled = kn_mul(x, line_at(column, -2, k));
    scaled = kn_where(kn_lt(rows, k), kn_sub(scaled, kn_mul(column, line_at(x, -2, k))), scaled);
    out[0] = kn_where(kn_eq(rows, k), x, scaled);
}

/* det(a) times the inverse of a, in a form that needs no inverse to exist. */
static ir_node *adjugate(ir_node *a) {
    ir_node *sign, *m = eliminated(joined(a, identity_like(a, ir_lengths_of(a)), -1), &sign);
    ir_node *x = right_part(m, a, a);
    sweep_rows(clear_step, left_part(m, a), 1, &x, true);
    return kn_mul(x, sign);
}

static void det_rule(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    out[0] = kn_mul(kn_unsqueeze(kn_unsqueeze(in[2], -1), -1), adjugate(kn_adjoint(in[0])));
}

static void cholesky_step(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    ir_node *m = in[0], *k = in[1], *rows = row_numbers(m), *columns = transposed(rows), *column = line_at(m, -1, k);
    ir_node *root = kn_sqrt(kn_real(line_at(column, -2, k)));
    column = kn_where(kn_eq(rows, k), root, kn_div(column, root));
    m = kn_where(kn_gt(columns, k), kn_sub(m, kn_mul(column, kn_adjoint(column))), m);
    out[0] = kn_where(kn_eq(columns, k), column, m);
}

static ir_node *cholesky_by_halves(ir_node *m, int halvings) {
    int64_t n = kn_dim(m, -1), half = n / 2, rest = n - half;
    if (n <= LARGEST_UNBLOCKED || !halvings) {
        sweep_rows(cholesky_step, NULL, 1, &m, false);
        return kn_tril(m, 0);
    }

    ir_node *first = cholesky_by_halves(block_of(m, 0, half, 0, half), halvings - 1);
    ir_node *beside = kn_adjoint(block_of(m, half, rest, 0, half));
    beside = substituted_by_halves((triangle){false, false, first}, beside, halvings - 1);
    ir_node *below = kn_adjoint(beside);
    ir_node *second =
        cholesky_by_halves(kn_sub(block_of(m, half, rest, half, rest), kn_matmul(below, beside)), halvings - 1);
    ir_node *top = kn_pad(ir_with_length(first, m->rank - 1, NULL), -1, 0, rest, 0);
    return rejoined(top, rejoined(below, second, -1, kn_narrow(m, -2, half, rest)), -2, m);
}

static void cholesky_forward(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    out[0] = cholesky_by_halves(in[0], MOST_HALVINGS);
}

/* The lower triangle, with half of the real part of the diagonal. */
static ir_node *lower_half(ir_node *x) {
    return kn_where(identity_like(x, ir_lengths_of(x)), kn_affine(kn_real(x), 0.5, 0), kn_tril(x, -1));
}

/* With P the lower half of L^H dL, the gradient for a Hermitian matrix is half of L^-H (P + P^H) L^-1. Only the lower
 * triangle is read, so it also gets the share of the upper one. */
static void cholesky_rule(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    ir_node *upper = kn_adjoint(in[1]), *p = lower_half(kn_matmul(upper, kn_tril(in[2], 0)));
    ir_node *left = substituted(upper, kn_add(p, kn_adjoint(p)), true, false);
    out[0] = lower_half(substituted(upper, kn_adjoint(left), true, false));
}

/* The rule serves forward mode too, since the elimination has no derivative at a zero pivot. */
kn_value kn_det(kn_value a) {
    if (!BEGIN("det", a)) return refused(a);
    require_square(a);
    kn_dtype type = unify_tensors(1, &a, AS_FLOAT);
    ir_lengths lengths = square_lengths(a);
    a = in_whole_panels(a, lengths);

    kn_value det;
    return end_as(ir_with_lengths(kn_custom_gradient(a->graph, det_forward, det_rule, NULL, 1, &a, 1, &det), lengths),
                  type);
}

/* Averaging with the adjoint makes the gradient Hermitian, so that a step along it keeps the matrix so. */
kn_value kn_cholesky(kn_value a) {
    if (!BEGIN("cholesky", a)) return refused(a);
    require_square(a);
    kn_dtype type = unify_tensors(1, &a, AS_FLOAT);
    ir_lengths lengths = square_lengths(a);
    a = in_whole_panels(a, lengths);

    a = kn_add(kn_affine(a, 0.5, 0), kn_affine(kn_adjoint(a), 0.5, 0));
    return end_as(
        ir_with_lengths(call_composite(&(composite){1, 1, cholesky_forward, cholesky_rule, NULL}, &a), lengths), type);
}
