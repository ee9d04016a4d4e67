/* The primitives. Everything else that users call is a composition of these.
 *
 * Operands of an elementwise op have one shape and (but for select, cast and bitcast) one type: broadcasts and casts
 * are nodes of their own. f16 and bf16 are only moved and cast, never computed in. Complex values are only taken
 * apart and put together: the builder applies any other op to both parts. */
#pragma once
#include "kiln/runtime.h"

typedef enum ir_class { IR_SOURCE, IR_ELEMENTWISE, IR_VIEW, IR_STRUCTURED, IR_CONTROL } ir_class;

enum {
    T_BOOL = 1,
    T_INT = 2,
    T_FLOAT = 4, /* f32 and f64 */
    T_HALF = 8,
    T_COMPLEX = 16,
    T_BITS = T_BOOL | T_INT,
    T_NUMBER = T_INT | T_FLOAT,
    T_ORDERED = T_BOOL | T_NUMBER,
    T_REAL = T_ORDERED | T_HALF,
    T_ANY = T_REAL | T_COMPLEX
};

/* X(enumerator, name, class, operands (-1: any number), types of the data operands, rough cycles per vector)
 * Files know an op by its name, so rows may move; but EQ to LE stay together, and RESULT last. */
// clang-format off
#define IR_OPS(X) \
    X(INPUT,     "input",     SOURCE, 0, T_ANY, 0) /* name */ \
    X(PARAMETER, "parameter", SOURCE, 0, T_ANY, 0) /* name */ \
    X(STATE,     "state",     SOURCE, 0, T_ANY, 0) /* name */ \
    X(ARGUMENT,  "argument",  SOURCE, 0, T_ANY, 0) /* of a body; {unique number} */ \
    X(CONSTANT,  "constant",  SOURCE, 0, T_ANY, 0) /* data */ \
    X(IOTA,      "iota",      SOURCE, 0, T_INT, 0) /* 0, 1, 2, ... in one dimension */ \
    X(KEY,       "key",       SOURCE, 0, T_INT, 0) /* a u64 that differs with the seed, the run and {stream} */ \
    X(NEG,     "neg",     ELEMENTWISE, 1, T_NUMBER, 1) \
    X(ABS,     "abs",     ELEMENTWISE, 1, T_NUMBER, 1) \
    X(RELU,    "relu",    ELEMENTWISE, 1, T_NUMBER, 1) \
    X(NOT,     "not",     ELEMENTWISE, 1, T_BITS, 1) \
    X(SQRT,    "sqrt",    ELEMENTWISE, 1, T_FLOAT, 16) \
    X(FLOOR,   "floor",   ELEMENTWISE, 1, T_FLOAT, 1) \
    X(CEIL,    "ceil",    ELEMENTWISE, 1, T_FLOAT, 1) \
    X(ROUND,   "round",   ELEMENTWISE, 1, T_FLOAT, 1) /* to nearest even */ \
    X(TRUNC,   "trunc",   ELEMENTWISE, 1, T_FLOAT, 1) \
    X(EXP,     "exp",     ELEMENTWISE, 1, T_FLOAT, 14) \
    X(EXPM1,   "expm1",   ELEMENTWISE, 1, T_FLOAT, 18) \
    X(LOG,     "log",     ELEMENTWISE, 1, T_FLOAT, 24) \
    X(LOG1P,   "log1p",   ELEMENTWISE, 1, T_FLOAT, 36) \
    X(SIN,     "sin",     ELEMENTWISE, 1, T_FLOAT, 24) \
    X(COS,     "cos",     ELEMENTWISE, 1, T_FLOAT, 24) \
    X(TANH,    "tanh",    ELEMENTWISE, 1, T_FLOAT, 24) \
    X(ERF,     "erf",     ELEMENTWISE, 1, T_FLOAT, 24) \
    X(ADD,     "add",     ELEMENTWISE, 2, T_NUMBER, 1) \
    X(SUB,     "sub",     ELEMENTWISE, 2, T_NUMBER, 1) \
    X(MUL,     "mul",     ELEMENTWISE, 2, T_NUMBER, 1) \
    X(DIV,     "div",     ELEMENTWISE, 2, T_NUMBER, 12) /* integers: towards zero, and 0 for a zero divisor */ \
    X(REM,     "rem",     ELEMENTWISE, 2, T_NUMBER, 60) /* sign of the dividend */ \
    X(POW,     "pow",     ELEMENTWISE, 2, T_FLOAT, 80) \
    X(ATAN2,   "atan2",   ELEMENTWISE, 2, T_FLOAT, 40) \
    X(MAX,     "max",     ELEMENTWISE, 2, T_ORDERED, 2) /* NaN if either is; the first of two equal values */ \
    X(MIN,     "min",     ELEMENTWISE, 2, T_ORDERED, 2) \
    X(SCALE,   "scale",   ELEMENTWISE, 2, T_FLOAT, 2) /* a * b, but 0 wherever a is 0 */ \
    X(AND,     "and",     ELEMENTWISE, 2, T_BITS, 1) \
    X(OR,      "or",      ELEMENTWISE, 2, T_BITS, 1) \
    X(XOR,     "xor",     ELEMENTWISE, 2, T_BITS, 1) \
    X(SHL,     "shl",     ELEMENTWISE, 2, T_INT, 1) \
    X(SHR,     "shr",     ELEMENTWISE, 2, T_INT, 1) \
    X(MUL_HIGH, "mul_high", ELEMENTWISE, 2, T_INT, 1) /* of i32s: the upper half of their product */ \
    X(DOT,     "dot",     ELEMENTWISE, 2, T_INT | T_HALF, 1) /* only in a stage: the product of a DOTS */ \
    X(EQ,      "eq",      ELEMENTWISE, 2, T_ORDERED, 1) \
    X(NE,      "ne",      ELEMENTWISE, 2, T_ORDERED, 1) \
    X(LT,      "lt",      ELEMENTWISE, 2, T_ORDERED, 1) \
    X(LE,      "le",      ELEMENTWISE, 2, T_ORDERED, 1) \
    X(FMA,     "fma",     ELEMENTWISE, 3, T_FLOAT, 1) /* a * b + c, rounded once where the target can */ \
    X(SELECT,  "select",  ELEMENTWISE, 3, T_REAL, 1) \
    X(CAST,    "cast",    ELEMENTWISE, 1, T_REAL, 1) \
    X(BITCAST, "bitcast", ELEMENTWISE, 1, T_NUMBER | T_HALF, 0) \
    X(COMPLEX, "complex", ELEMENTWISE, 2, T_FLOAT, 0) \
    X(REAL,    "real",    ELEMENTWISE, 1, T_COMPLEX, 0) \
    X(IMAG,    "imag",    ELEMENTWISE, 1, T_COMPLEX, 0) \
    X(RESHAPE,   "reshape",   VIEW, 1, T_REAL, 0) \
    X(PERMUTE,   "permute",   VIEW, 1, T_REAL, 0) /* {the operand's axis for each axis} */ \
    X(BROADCAST, "broadcast", VIEW, 1, T_REAL, 0) /* stretches axes of size 1 */ \
    X(SLICE,     "slice",     VIEW, 1, T_REAL, 0) /* {a start for each axis, then a step for each} */ \
    X(WINDOW,    "window",    VIEW, 1, T_REAL, 0) /* {axis, size, stride, dilation}; adds a last axis of `size` */ \
    X(SKEW,      "skew",      VIEW, 1, T_REAL, 0) /* {axis, step}: out[i, k] = x[i + step * k, k], k the last axis */ \
    X(WEAK,      "weak",      VIEW, 1, T_ANY, 0) /* a C scalar, which adopts the type of what it meets */ \
    X(FRESH,     "fresh",     VIEW, 1, T_ANY, 0) /* the same value as a node of its own; {unique number} */ \
    X(DETACH,    "detach",    VIEW, 1, T_REAL, 0) /* no derivative passes */ \
    X(RANK_MEAN, "rank_mean", VIEW, 2, T_FLOAT, 0) /* the first operand, but where a step is split; see below */ \
    X(EXTENT,    "extent",    VIEW, 2, T_REAL, 0) /* the first operand, whose {axis} got its size from that count */ \
    X(BARRIER,   "barrier",   VIEW, 2, T_REAL, 0) /* the first operand, hidden from merging until the second is due */ \
    X(CHECK,     "check",     VIEW, 2, T_REAL, 0) /* the first operand; the run fails with `name` unless the second */ \
    X(LIMIT,     "limit",     VIEW, -1, T_REAL, 0) /* x, then a length for each axis; see lengths.h */ \
    X(HINT,      "hint",      VIEW, -1, T_REAL, 0) /* the same, but all it says is that the rest is not needed */ \
    X(REPACK,   "repack",   STRUCTURED, -1, T_ANY, 0) /* x's elements in order, in another shape with these lengths */ \
    X(PACK,     "pack",     STRUCTURED, -1, T_ANY, 0) /* {unique number}: moves those within the lengths to the start */ \
    X(UNPACK,   "unpack",   STRUCTURED, -1, T_ANY, 0) /* and back */ \
    X(MASKED,   "masked",   STRUCTURED, 3, T_REAL, 1) /* {axis, use}: x up to a length, and then a scalar */ \
    X(COUNT,    "count",    STRUCTURED, 1, T_ANY, 0) /* an i64 scalar: the elements along {mask of axes} */ \
    X(CONCAT,   "concat",   STRUCTURED, -1, T_REAL, 0) /* {axis} */ \
    X(GATHER,   "gather",   STRUCTURED, 2, T_REAL, 2) /* {axis}: x at indices, clamped, that have x's other sizes */ \
    X(SCATTER,  "scatter",  STRUCTURED, 3, T_REAL, 2) /* {axis, adds}: base, indices, values; in order of index */ \
    X(REDUCE,   "reduce",   STRUCTURED, 1, T_ORDERED, 1) /* {op, mask of axes}; they stay, with size 1 */ \
    X(CUMSUM,   "cumsum",   STRUCTURED, 1, T_NUMBER, 1) /* {axis} */ \
    X(ARGSORT,  "argsort",  STRUCTURED, 1, T_ORDERED, 1) /* i64, along the last axis; ascending, stable, NaN last */ \
    X(CONTRACT, "contract", STRUCTURED, 2, T_NUMBER, 1) /* {result rank, a label for each axis of both operands} */ \
    X(DOTS,     "dots",     STRUCTURED, 2, T_INT | T_HALF, 1) /* as CONTRACT, in i32 or f32; see below */ \
    X(SCALED_DOTS, "scaled_dots", STRUCTURED, 5, T_INT, 1) /* a, b, a scale for each, and a start for a */ \
    X(MIX,      "mix",      STRUCTURED, 3, T_FLOAT, 1) /* {two axes}: x, with a constant matrix applied along each */ \
    X(REPAIR,   "repair",   STRUCTURED, 3, T_FLOAT, 4) /* as CONTRACT, but the third operand wherever it is finite */ \
    X(LEAST,    "least",    STRUCTURED, 1, T_INT, 1) /* {count, room}: rows of `room` that start with x's least i64s */ \
    X(CALL,   "call",   CONTROL, -1, T_ANY, 0) \
    X(SCAN,   "scan",   CONTROL, -1, T_ANY, 0) \
    X(WHILE,  "while",  CONTROL, -1, T_ANY, 0) \
    X(COND,   "cond",   CONTROL, -1, T_ANY, 0) \
    X(EXTERN, "extern", CONTROL, -1, T_ANY, 0) \
    X(RESULT, "result", STRUCTURED, 1, T_ANY, 0) /* {index} into the results of a control op */
// clang-format on

/* COUNT and EXTENT say which numbers and sizes come from a shape, so that they follow it when the batch changes. They
 * read no element. With the mask IR_UNKNOWN_AXES, COUNT's operand is the number itself: all that format 1 kept of it.
 * An EXTENT with no axis holds only for the present value of the counts in its second operand.
 *
 * RANK_MEAN's `name` gives its place in the ranks' buffer. Its second operand is the loss that the first is a gradient
 * of; or the first again, for a plain mean; or a bool, for the gradient of a loss that is not known.
 *
 * CONTRACT's labels below the result's rank name result axes; higher ones are summed over. Each label stands on at
 * least two of the three tensors, and at most once on each.
 *
 * DOTS multiplies bytes, i16s or bf16s. Its highest label is a group, the elements of a word, which one instruction
 * sums over. In SCALED_DOTS the two highest labels make a block: an exact sum that begins at the start, and is then
 * scaled and added to the others in f32. Scales and start have their factor's labels, with a size of 1 for those two.
 *
 * Control ops have several results and closed bodies:
 *   CALL {kind}    body 0 applied to the operands. Body 1, if there, maps (operands, results, cotangents of the
 *                  results) to the operands' cotangents.
 *   SCAN {length, carries, sequences, reversed}
 *                  operands: an i64 count, carries, sequences, constants. The body maps (carries, an element of each
 *                  sequence, constants) to (carries, elements of the stacked results). Only the first `count` elements
 *                  are visited; the others' results are zero.
 *   WHILE          operands: carries, constants. The body gives the next carries for as long as the first is true.
 *                  With the attribute {bound}, the last carry counts the steps, of which there are at most so many.
 *   COND           operands: a bool, then the arguments of body 0 (true) and of body 1 (false).
 *   EXTERN         calls the C function `name`. Its body only states the types of the arguments and results. */
typedef enum ir_call_kind {
    IR_CALL_CHECKPOINT, /* the backward pass computes the body again */
    IR_CALL_CUSTOM,     /* body 1 defines the derivative */
    IR_CALL_EQUIVALENT  /* body 1 is a better way to body 0's own reverse derivative */
} ir_call_kind;
enum { IR_UNKNOWN_AXES = -1 };
enum { IR_SCAN_LENGTH, IR_SCAN_CARRIES, IR_SCAN_SEQUENCES, IR_SCAN_REVERSED };

#define IR_ENUMERATOR(id, ...) IR_##id,
typedef enum ir_op { IR_OPS(IR_ENUMERATOR) } ir_op;
enum { IR_OP_COUNT = IR_RESULT + 1 };

typedef struct ir_op_info {
    const char *name;
    ir_class kind;
    int operands, types, cost;
} ir_op_info;

extern const ir_op_info ir_ops[IR_OP_COUNT];

/* The T_ flag that a type belongs to. */
int ir_type_class(kn_dtype dtype);
static inline bool ir_op_compares(ir_op op) { return op >= IR_EQ && op <= IR_LE; }
static inline bool ir_op_is_dots(ir_op op) { return op == IR_DOTS || op == IR_SCALED_DOTS; }
static inline bool ir_op_contracts(ir_op op) { return op == IR_CONTRACT || ir_op_is_dots(op); }
static inline bool ir_op_packs(ir_op op) { return op == IR_PACK || op == IR_UNPACK; }
/* Their operands after the first are the lengths of the result's axes. */
static inline bool ir_op_takes_lengths(ir_op op) {
    return op == IR_LIMIT || op == IR_HINT || op == IR_REPACK || ir_op_packs(op);
}
/* The sources that ir_declare makes, and that are known by their names. */
static inline bool ir_op_is_declared(ir_op op) { return op == IR_INPUT || op == IR_PARAMETER || op == IR_STATE; }
/* Only the last graph passes make these, so they have no derivative, no reference and no place in a file. */
static inline bool ir_op_is_internal(ir_op op) {
    return op == IR_MIX || op == IR_REPAIR || op == IR_LEAST || op == IR_MUL_HIGH || op == IR_DOT ||
           ir_op_is_dots(op) || op == IR_HINT || op == IR_MASKED || ir_op_packs(op);
}
/* Its one attribute only keeps it apart from others, and is not written to files. */
static inline bool ir_op_is_numbered(ir_op op) { return op == IR_ARGUMENT || op == IR_FRESH || op == IR_KEY; }
/* The ops whose shape does not follow from their operand and attributes. */
static inline bool ir_op_is_given_shape(ir_op op) {
    return op == IR_RESHAPE || op == IR_BROADCAST || op == IR_SLICE || op == IR_SKEW || op == IR_REPACK ||
           op == IR_UNPACK;
}
