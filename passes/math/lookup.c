/* A table of 256 bytes fits four of AVX-512's registers, where looking up is several times as fast as a gather. */
#include "passes/math/math.h"

enum { LANES = 16 };

static lir_value word_in_half(lir_function *f, lir_value table, int half, lir_value word) {
    lir_value low = lir_load(f, lir_at(f, table, (int64_t)2 * half * LANES, KN_I32), KN_U8, 4 * LANES, 0);
    lir_value high = lir_load(f, lir_at(f, table, (int64_t)(2 * half + 1) * LANES, KN_I32), KN_U8, 4 * LANES, 0);
    low = lir_regroup(f, low, KN_I32);
    high = lir_regroup(f, high, KN_I32);
    return lir_emit(
        f, (lir_instruction){.op = LIR_PERMUTE, .dtype = KN_I32, .lanes = LANES, .operands = {low, high, word}});
}

/* The first lanes of a and then b, over and over. */
static lir_value relaid(lir_function *f, lir_value a, lir_value b, int period, int lanes) {
    int *picks = ARENA_NEW(f->arena, int, lanes);
    for (int lane = 0; lane < lanes; lane++) picks[lane] = lane % period;
    return lir_shuffle(f, a, b, lanes, picks);
}

lir_value expand_lookup(lir_function *f, lir_value table, lir_value index) {
    int lanes = lir_lanes(f, index), half = lanes / 2;
    if (lanes < LANES) return lir_pick(f, expand_lookup(f, table, relaid(f, index, index, lanes, LANES)), 0, 1, lanes);
    if (lanes > LANES) {
        lir_value first = expand_lookup(f, table, lir_pick(f, index, 0, 1, half));
        return relaid(f, first, expand_lookup(f, table, lir_pick(f, index, half, 1, half)), lanes, lanes);
    }

    lir_value word = lir_with(f, LIR_SHR, index, 2), is_low = lir_with(f, LIR_LT, index, 128);
    lir_value low = word_in_half(f, table, 0, word),
              found = lir_select(f, is_low, low, word_in_half(f, table, 1, word));
    return lir_binary(f, LIR_SHR, found, lir_with(f, LIR_AND, lir_with(f, LIR_SHL, index, 3), 24));
}
