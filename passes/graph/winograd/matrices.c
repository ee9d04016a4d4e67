/* The matrices of Winograd's transforms, from the points at which they evaluate. */
#include "passes/graph/winograd/winograd.h"

/* With infinity as the last. Those for six have a fifth of the error of 0, 1, -1, 2, -2. */
static const double *finite_points(int64_t count) {
    static const double four[] = {0, 1, -1}, six[] = {0, 0.625, -0.625, 1.5, -1.5};
    return count == 4 ? four : six;
}

/* The coefficients of the product of (x - point) over all finite points but one. */
static void vanishing_polynomial(int64_t count, int64_t skipped, double *coefficients) {
    coefficients[0] = 1;
    for (int64_t j = 0; j < count - 1; j++)
        for (int64_t k = count - 1; k >= 0 && j != skipped; k--)
            coefficients[k] = (k ? coefficients[k - 1] : 0) - finite_points(count)[j] * coefficients[k];
}

static void fill_row(matrix_kind kind, int64_t count, int64_t j, int64_t width, double *row) {
    if (kind == OF_INPUT) {
        vanishing_polynomial(count, j, row);
    } else if (j == count - 1) {
        row[width - 1] = 1;
    } else {
        const double *points = finite_points(count);
        row[0] = 1;
        for (int64_t l = 0; l < count - 1 && kind == OF_WEIGHT; l++) row[0] /= l == j ? 1 : points[j] - points[l];
        for (int64_t k = 1; k < width; k++) row[k] = row[k - 1] * points[j];
    }
}

ir_node *matrix_for(const convolution *c, const form *f, matrix_kind kind, int d, bool transposed) {
    int64_t count = points_along(c, f, d);
    int64_t width = kind == OF_INPUT ? count : kind == OF_WEIGHT ? c->size[TAP_ROW + d] : f->tile[d];
    double numbers[MOST_POINTS * MOST_POINTS];
    for (int64_t j = 0; j < count; j++) {
        double row[MOST_POINTS] = {0};
        fill_row(kind, count, j, width, row);
        for (int64_t k = 0; k < width; k++) numbers[transposed ? k * count + j : j * width + k] = row[k];
    }
    return ir_constant(c->input->graph, KN_F64, transposed ? IR_DIMS(width, count) : IR_DIMS(count, width), numbers);
}
