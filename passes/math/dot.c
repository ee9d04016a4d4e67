/* Products of the four bytes in a word. */
#include "passes/math/math.h"

enum { FEWEST_LANES = 4 }; /* of the instruction */

static lir_value byte_of(lir_function *f, lir_value word, int byte, bool is_signed) {
    if (is_signed) return lir_with(f, LIR_SHR, lir_with(f, LIR_SHL, word, 24 - 8 * byte), 24);
    return lir_with(f, LIR_AND, lir_with(f, LIR_SHR, word, 8 * byte), UINT8_MAX);
}

static lir_value add_byte_by_byte(lir_function *f, const lir_value *x) {
    lir_value sum = x[0];
    for (int byte = 0; byte < 4; byte++)
        sum = plus(f, sum, times(f, byte_of(f, x[1], byte, false), byte_of(f, x[2], byte, true)));
    return sum;
}

/* `x` holds the sums, the unsigned bytes and the signed ones, in as many lanes. */
static lir_value add_dot(lir_function *f, const lir_value *x) {
    const target *t = f->module->target;
    int lanes = lir_lanes(f, x[0]), half = lanes / 2;
    if (!t->has_byte_dot || lanes < FEWEST_LANES) return add_byte_by_byte(f, x);
    if (lanes <= target_lanes(t, 4))
        return lir_emit(
            f, (lir_instruction){.op = LIR_DOT, .dtype = KN_I32, .lanes = lanes, .operands = {x[0], x[1], x[2]}});

    lir_value halves[2], parts[3];
    for (int which = 0; which < 2; which++) {
        for (int i = 0; i < 3; i++) parts[i] = lir_pick(f, x[i], which * half, 1, half);
        halves[which] = add_dot(f, parts);
    }
    int *picks = ARENA_NEW(f->arena, int, lanes);
    for (int lane = 0; lane < lanes; lane++) picks[lane] = lane;
    return lir_shuffle(f, halves[0], halves[1], lanes, picks);
}

lir_value expand_multiply_add(lir_function *f, ir_op op, lir_value a, lir_value b, lir_value sum) {
    if (op == IR_MUL) return lir_multiply_add(f, a, b, sum);
    lir_value x[] = {sum, op == IR_DOT ? a : b, op == IR_DOT ? b : a};
    int lanes = (int)max64(lir_lanes(f, sum), max64(lir_lanes(f, a), lir_lanes(f, b)));
    for (int i = 0; i < 3; i++) x[i] = lir_splat(f, x[i], lanes);
    return add_dot(f, x);
}
