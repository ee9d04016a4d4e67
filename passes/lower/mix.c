/* A mix: two small constant matrices applied along the two axes of a tile of vectors, in registers. The code depends on
 * the matrices alone, so all stages that use them call one function. */
#include "passes/lower/nest.h"
#include <math.h>

enum { LARGEST_SIDE = 6 };

typedef struct matrix {
    int rows, columns;
    double at[LARGEST_SIDE][LARGEST_SIDE];
} matrix;

static matrix matrix_of(const ir_node *constant) {
    matrix m = {.rows = (int)constant->shape[0], .columns = (int)constant->shape[1]};
    for (int i = 0; i < constant->size; i++) m.at[i / m.columns][i % m.columns] = ((const double *)constant->data)[i];
    return m;
}

/* The sum of factor * value, or none if all factors are 0. A term with a factor of 1 goes first, and saves a product.
 */
static lir_value combination(lir_function *f, int count, const double *factors, const lir_value *values) {
    int first = 0;
    while (first < count && factors[first] != 1) first++;
    lir_value sum = first < count ? values[first] : 0;
    for (int j = 0; j < count; j++) {
        if (j == first || factors[j] == 0) continue;
        if (sum && fabs(factors[j]) == 1)
            sum = lir_binary(f, factors[j] > 0 ? LIR_ADD : LIR_SUB, sum, values[j]);
        else
            sum = sum ? scaled_add(f, values[j], factors[j], sum) : lir_with(f, LIR_MUL, values[j], factors[j]);
    }
    return sum;
}

/* The points come in pairs of opposite sign, so neighbouring rows or columns are often equal but for their signs. */
static bool columns_mirror(const matrix *m, int j) {
    for (int i = 0; i < m->rows; i++)
        if (fabs(m->at[i][j]) != fabs(m->at[i][j + 1])) return false;
    return true;
}

static bool rows_mirror(const matrix *m, int i) {
    for (int j = 0; j < m->columns; j++)
        if (fabs(m->at[i][j]) != fabs(m->at[i + 1][j])) return false;
    return true;
}

/* Replaces two mirrored columns' values by their sum and difference, of which each row needs only one. */
static void pair_columns(lir_function *f, matrix *m, lir_value *in) {
    for (int j = 0; j + 1 < m->columns; j++) {
        if (!columns_mirror(m, j)) continue;
        lir_value sum = plus(f, in[j], in[j + 1]);
        in[j + 1] = minus(f, in[j], in[j + 1]);
        in[j] = sum;
        for (int i = 0; i < m->rows; i++) {
            double *pair = &m->at[i][j], factor = pair[0];
            bool same = pair[0] == pair[1];
            pair[0] = same ? factor : 0;
            pair[1] = same ? 0 : factor;
        }
        j++;
    }
}

/* In place: `values` holds the matrix's columns, and then its rows. */
static void apply_matrix(lir_function *f, matrix m, lir_value *values) {
    lir_value in[LARGEST_SIDE];
    for (int j = 0; j < m.columns; j++) in[j] = values[j];
    pair_columns(f, &m, in);

    for (int i = 0; i < m.rows; i++) {
        double parts[2][LARGEST_SIDE] = {{0}};
        bool mirrored = i + 1 < m.rows && rows_mirror(&m, i);
        for (int j = 0; j < m.columns; j++) parts[mirrored && m.at[i][j] != m.at[i + 1][j]][j] = m.at[i][j];
        lir_value even = combination(f, m.columns, parts[0], in), odd = combination(f, m.columns, parts[1], in);
        if (!even) even = lir_splat(f, number_like(f, in[0], 0), lir_lanes(f, in[0]));
        values[i] = odd ? plus(f, even, odd) : even;
        if (mirrored) values[++i] = odd ? minus(f, even, odd) : even;
    }
}

/* void (to, from, count, strides): the strides are those of the two axes in `from`, and then in `to`. */
static int mixer(lir_module *m, const ir_node *mix, int lanes, bool ragged) {
    kn_dtype index = target_index_type(m->target), dtype = mix->dtype;
    lir_function *f = lir_begin(m, m->temporary, NULL, LIR_VOID, 7,
                                (kn_dtype[]){LIR_POINTER, LIR_POINTER, index, index, index, index, index});
    enum { TO = 1, FROM, COUNT, FROM_ROW, FROM_COLUMN, TO_ROW, TO_COLUMN };
    matrix down = matrix_of(mix->operands[1]), across = matrix_of(mix->operands[2]);
    lir_value at = lir_for(f, LIR_VECTOR, lir_index(f, 0), COUNT, lanes), tile[LARGEST_SIDE][LARGEST_SIDE];
    lir_value active = ragged ? lir_min(f, lir_binary(f, LIR_SUB, COUNT, at), lir_index(f, lanes)) : 0;

    lir_value row = lir_offset(f, FROM, at, dtype);
    for (int i = 0; i < down.columns; i++, row = lir_offset(f, row, FROM_ROW, dtype)) {
        lir_value from = row;
        for (int j = 0; j < across.columns; j++, from = lir_offset(f, from, FROM_COLUMN, dtype))
            tile[i][j] = lir_load(f, from, dtype, lanes, active);
        apply_matrix(f, across, tile[i]);
    }

    lir_value column = lir_offset(f, TO, at, dtype);
    for (int j = 0; j < across.rows; j++, column = lir_offset(f, column, TO_COLUMN, dtype)) {
        lir_value values[LARGEST_SIDE], to = column;
        for (int i = 0; i < down.columns; i++) values[i] = tile[i][j];
        apply_matrix(f, down, values);
        for (int i = 0; i < down.rows; i++, to = lir_offset(f, to, TO_ROW, dtype)) lir_store(f, to, values[i], active);
    }
    lir_end(f);
    return lir_finish(f);
}

void lower_mix(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    int along = s->vectors.axis, lanes = along < 0 ? 1 : target_lanes(f->module->target, (size_t)s->element_bytes);
    axis_order order = open_axes(n, except(axes_of_kind(s, AXIS_OUTPUT), along));

    lir_value arguments[7] = {address_of(n, 0)};
    arguments[1] = address_of(n, 1);
    arguments[2] = along < 0 ? lir_index(f, 1) : n->ranges[along].count;
    for (int a = 0, found = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind != AXIS_SERIAL) continue;
        arguments[3 + found] = lir_index(f, s->accesses.items[found < 2].index.stride[a]);
        found++;
    }
    bool ragged = along >= 0 && (n->ranges[along].most % lanes || n->ranges[along].least % lanes);
    lir_call(f, lir_pointer(f, LIR_ADDRESS, mixer(f->module, s->node, lanes, ragged)), LIR_VOID, 7, arguments);
    close_axes(n, order);
}
