/* The inputs of the table's cases. An input's name holds all that decides its values, so rows share it. */
#include "tests/ops/table.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static double draw_number(kn_dtype dtype, domain values, int64_t bound, double unit) {
    bool whole = !dtype_is_inexact(dtype);
    if (values == INDEX) return floor(unit * (double)bound);
    if (values == ABOVE_ZERO) return whole ? 1 + floor(9 * unit) : 0.25 + 2 * unit;
    if (values == WITHIN_ZERO_AND_ONE || dtype == KN_BOOL) return whole ? floor(2 * unit) : 0.05 + 0.9 * unit;
    return !whole ? 4 * unit - 2 : dtype_is_signed(dtype) ? floor(19 * unit) - 9 : floor(10 * unit);
}

static void fill(const kn_tensor *t, domain values, int64_t bound) {
    static const double extremes[] = {INFINITY, -INFINITY, NAN, 0.0, -0.0, -1, 1};
    uint64_t state = 0;
    for (const char *letter = t->name; *letter; letter++) state = state * 131 + (uint64_t)*letter;
    for (int64_t i = 0; i < number_count(t); i++) {
        bool imaginary = dtype_is_complex(t->dtype) && i % 2;
        double value =
            draw_number(t->dtype, imaginary && values == ABOVE_ZERO ? MODERATE : values, bound, next_unit(&state));
        if (values == EXTREME && next_random(&state) % 2) value = extremes[next_random(&state) % COUNT_OF(extremes)];
        set_number(t, i, value); /* an infinity saturates into an integer's limit */
    }
}

static kn_value input_with_length(op_case *c, const char *name, kn_dtype dtype, kn_shape shape) {
    enum { ROOM = 3 }; /* keeps what divides a size, and whether it is odd */
    kn_value lengths[KN_MAX_RANK] = {0};
    for (int d = 0; d < shape.rank; d++) {
        if (shape.dims[d] != c->varied) continue;
        shape.dims[d] *= ROOM;
        lengths[d] = kn_length(c->graph, "length", 0, shape.dims[d]);
    }
    return kn_input_with_lengths(c->graph, name, dtype, shape, lengths);
}

kn_value operand(op_case *c, kn_dtype dtype, kn_shape shape, domain values, int64_t bound) {
    char name[256];
    int length = snprintf(name, sizeof name, "x%d_%s_%d_%d", c->count, kn_dtype_name(dtype), (int)values, (int)bound);
    for (int d = 0; d < shape.rank; d++)
        length += snprintf(name + length, sizeof name - (size_t)length, "_%d", (int)shape.dims[d]);
    if (c->count == MOST_OPERANDS) abort();
    if (!c->varied && kn_graph_ok(c->graph, NULL) && !kn_graph_find(c->graph, KN_INPUTS, name)) {
        add_tensor(c->inputs, name, dtype, shape);
        fill(&c->inputs->at[c->inputs->count - 1], values, bound);
    }
    c->extreme |= values == EXTREME;
    return c->operands[c->count++] =
               c->varied ? input_with_length(c, name, dtype, shape) : kn_input(c->graph, name, dtype, shape);
}

kn_shape resized(const op_case *c, int axis, int64_t size) {
    kn_shape shape = c->shape;
    shape.dims[axis < 0 ? axis + shape.rank : axis] = size;
    return shape;
}

/* Without the first of three or more axes, and with size 1 on the last but one. */
kn_shape smaller_shape(const op_case *c) {
    int dropped = c->shape.rank > 2;
    kn_shape shape = {.rank = c->shape.rank - dropped};
    for (int d = 0; d < shape.rank; d++) shape.dims[d] = d == shape.rank - 2 ? 1 : c->shape.dims[d + dropped];
    return shape;
}

int inexact_operands(const op_case *c, kn_value *found) {
    int count = 0;
    for (int i = 0; i < c->count; i++)
        if (dtype_is_inexact(c->operands[i]->dtype)) found[count++] = c->operands[i];
    return count;
}
