/* Sums of products of the narrow elements in a word. */
#include "passes/math/math.h"

enum { FEWEST_LANES = 4 }; /* of the instructions */

static dot_kind kind_of(kn_dtype a, kn_dtype b) {
    if (a == carrier_of(KN_BF16)) return DOT_BF16;
    return a == KN_I16 ? DOT_SHORTS : a == b ? DOT_SIGNED_BYTES : DOT_MIXED_BYTES;
}

/* One element of each word, in the type of the sums. */
static lir_value element_of(lir_function *f, lir_value words, int element, lir_value sum) {
    int lanes = lir_lanes(f, sum);
    lir_value picked = lir_pick(f, words, element, lir_lanes(f, words) / lanes, lanes);
    return lir_dtype(f, sum) == KN_F32 ? expand_cast(f, picked, KN_BF16, KN_F32) : lir_convert(f, picked, KN_I32);
}

lir_value expand_dot(lir_function *f, lir_value a, lir_value b, lir_value sum) {
    dot_kind kind = kind_of(lir_dtype(f, a), lir_dtype(f, b));
    int lanes = lir_lanes(f, sum);
    const target *t = f->module->target;
    if (lir_lanes(f, a) / lanes > DOT_WORD_BYTES) kind = DOT_WHOLE_VECTORS;
    if (t->dots & kind && (lanes >= FEWEST_LANES || t->is_microcontroller)) {
        bool swaps = lir_dtype(f, b) == KN_U8; /* the unsigned bytes go first */
        return lir_emit(f, (lir_instruction){.op = LIR_DOT,
                                             .dtype = lir_dtype(f, sum),
                                             .lanes = lanes,
                                             .operands = {sum, swaps ? b : a, swaps ? a : b},
                                             .number.u = kind});
    }

    for (int element = 0; element < lir_lanes(f, a) / lanes; element++) {
        lir_value first = element_of(f, a, element, sum);
        sum = lir_multiply_add(f, first, element_of(f, b, element, sum), sum);
    }
    return sum;
}
