/* The table-driven test of ops. A file rows_NAME.c lists its rows and becomes the program `rows_NAME [--full] [ROW]`:
 *
 *     #define ROWS(X)                                    \
 *         X(log, T_ANY, 0, kn_log(POSITIVE))             \
 *         X(flip, T_ANY, VECTOR, kn_flip(A, -1))         \
 *         X(matmul, T_ANY, OWN_SHAPES, kn_matmul(SHAPED(3, 17), SHAPED(17, 5)))
 *     OP_TABLE(ROWS)
 *
 * A row has a name, the element types that it takes (T_ flags of ir/graph/ops.h), flags, and an expression, in which
 * `c` is the case. For each row:
 *   - every other type is refused;
 *   - for each of its types, the value and the gradients of compiled code agree with the reference;
 *   - with a run-time length on the axes of each size in turn, they are the same, or building it fails;
 *   - in f64 and c128, reverse and forward derivatives of the first and second order match central differences.
 * With --full each type meets every shape in every mode: fused, eager, tiny tiles and exported. Without, each type
 * takes one shape and one mode, in rotation. */
#pragma once
#include "ir/graph/build.h"
#include "tests/support/harness.h"

enum { T_INEXACT = T_FLOAT | T_HALF | T_COMPLEX };

enum row_flags {
    VECTOR = 1,      /* needs at least one axis */
    MATRIX = 2,      /* needs at least two */
    NONEMPTY = 4,    /* needs elements */
    OWN_SHAPES = 8,  /* does not use the case's shape, so one case is enough */
    NOT_SMOOTH = 16, /* its derivative is not that of its values, or is not checked */
};

typedef enum domain {
    MODERATE,            /* floats in (-2, 2), integers from -9 to 9 (from 0 if unsigned), either bool */
    ABOVE_ZERO,          /* floats in (0.25, 2.25), integers from 1 to 9, true; the imaginary part is MODERATE */
    WITHIN_ZERO_AND_ONE, /* floats in (0.05, 0.95), integers 0 and 1 */
    EXTREME, /* MODERATE mixed with the type's limits, zeros, infinities and NaN; such a row is not differentiated */
    INDEX    /* from 0 to below a bound */
} domain;

enum { MOST_OPERANDS = 10 };

typedef struct op_case {
    kn_graph *graph;
    kn_dtype dtype;
    kn_shape shape;
    tensors *inputs; /* of the whole graph, which many cases share */
    int count;       /* of this case's operands */
    kn_value operands[MOST_OPERANDS];
    bool extreme;
    int64_t varied; /* if not 0, the operands' axes of this size have it as a length, below a larger bound */
} op_case;

/* A run-time input with random values; `bound` is for INDEX. Each call within a row gives another one. */
kn_value operand(op_case *c, kn_dtype dtype, kn_shape shape, domain values, int64_t bound);
/* The case's shape with another size on one axis. */
kn_shape resized(const op_case *c, int axis, int64_t size);
/* A shape that broadcasts to the case's. */
kn_shape smaller_shape(const op_case *c);

#define A operand(c, c->dtype, c->shape, MODERATE, 0)
#define B operand(c, c->dtype, smaller_shape(c), MODERATE, 0)
#define POSITIVE operand(c, c->dtype, c->shape, ABOVE_ZERO, 0)
#define FRACTION operand(c, c->dtype, c->shape, WITHIN_ZERO_AND_ONE, 0)
#define EXTREMES operand(c, c->dtype, c->shape, EXTREME, 0)
#define WITH_SHAPE(shape) operand(c, c->dtype, shape, MODERATE, 0)
#define SHAPED(...) WITH_SHAPE(KN_SHAPE(__VA_ARGS__))
#define INDICES(shape, bound) operand(c, KN_I32, shape, INDEX, bound)
#define LAST_DIM (c->shape.dims[c->shape.rank - 1])

typedef struct op_row {
    const char *name;
    int types, flags;
    kn_value (*build)(op_case *c);
} op_row;

/* Ends with a row of zeros. */
extern const op_row op_rows[];

#define ROW_FUNCTION(name, types, flags, ...)                                                                          \
    static kn_value build_##name(op_case *c) { return __VA_ARGS__; }
#define ROW_ENTRY(name, types, flags, ...) {#name, types, flags, build_##name},
#define OP_TABLE(rows) rows(ROW_FUNCTION) const op_row op_rows[] = {rows(ROW_ENTRY){0}};

/* The case's floating and complex operands; returns how many. */
int inexact_operands(const op_case *c, kn_value *found);
/* Whether the row gives the same with lengths, in the reference mode and perhaps compiled. */
bool lengths_change_nothing(const op_row *row, kn_dtype dtype, kn_shape shape, bool compiles, kn_error *why);
/* Whether the row's derivatives match central differences, in the reference mode. */
bool derivatives_match(const op_row *row, kn_dtype dtype, kn_shape shape, kn_error *why);
