/* A long real signal, as a matrix of a few rows. One pass transforms its columns; then each row's transform gives the
 * bins of one remainder. Only half the rows are needed, since the others are their mirror images. */
#include "frontend/ops/fourier/fourier.h"

/* The sizes were fitted on a Zen 5. */
int64_t rows_for(const fourier *f, ir_node *x) {
    enum { SHORTEST = 2048, SHORTEST_FOR_MORE_ROWS = 16384, FEWEST_ROWS = 8, WHOLE_VECTOR = 16 };
    if (kn_dim(x, AXIS_PARTS) != 1 || kn_dim(x, AXIS_INNER) != 1 || f->length < SHORTEST) return 0;

    for (int64_t rows = f->length < SHORTEST_FOR_MORE_ROWS ? 16 : 32; rows >= FEWEST_ROWS; rows--)
        if (f->length % (rows * WHOLE_VECTOR) == 0) return rows;
    return 0;
}

/* [..., 1, rows, columns] to [..., rows, 2, columns, 1], for the first `count` rows. */
static ir_node *transform_columns(ir_node *x, fourier f, int64_t rows, int64_t count) {
    ir_dims shape = IR_DIMS(count, kn_dim(x, -1));
    ir_node *turns = ir_binary(IR_MUL, ir_iota(x->graph, KN_I64, shape, 0), ir_iota(x->graph, KN_I64, shape, 1));
    ir_node *roots = unit_roots(ir_reshape(turns, IR_DIMS(turns->size)), f.length, f.sign, x->dtype);

    x = signal_product(fourier_transform(x, (fourier){rows, count, f.sign, 2, 1}), with_last_axes(roots, 2, shape));
    return ir_unsqueeze(ir_move_axis(x, x->rank - 2, x->rank - 3), x->rank);
}

/* From the first rows of [..., rows, parts, columns], the first columns of all. */
static ir_node *with_mirrored_rows(ir_node *y, int64_t rows, int64_t columns) {
    int last = y->rank - 1;
    int64_t missing = rows - kn_dim(y, -3);
    ir_node *images = ir_slice(ir_slice(y, last, kn_dim(y, -1) - 1, columns, -1), last - 2, missing, missing, -1);
    ir_node *signs = ir_cast(ir_constant(y->graph, KN_F64, IR_DIMS(kn_dim(y, -2), 1), (double[]){1, -1}), y->dtype);
    return ir_concat(2, (ir_node *[]){ir_slice(y, last, 0, columns, 1), apply(IR_MUL, images, signs)}, last - 2);
}

ir_node *by_rows(ir_node *x, fourier f, int64_t rows) {
    int64_t columns = f.length / rows, given = kn_dim(x, AXIS_N), used = ceil_div(given, columns),
            wanted = ceil_div(f.wanted, rows);
    x = with_last_axes(ir_pad_zeros(x, x->rank + AXIS_N, 0, used * columns - given), 2, IR_DIMS(used, columns));
    x = transform_columns(x, f, rows, rows / 2 + 1);

    ir_node *y = fourier_transform(x, (fourier){columns, columns, f.sign, f.parts, f.scale});
    if (ir_failed(y->graph)) return y;
    y = with_mirrored_rows(ir_squeeze(y, y->rank - 1), rows, wanted);

    y = with_last_axes(ir_move_axis(y, y->rank - 3, y->rank - 1), 2, IR_DIMS(wanted * rows, 1));
    return ir_slice(y, y->rank + AXIS_N, 0, f.wanted, 1);
}
