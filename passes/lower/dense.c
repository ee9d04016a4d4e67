/* Copies between a dense tensor and one that has room for its bounds. It touches no byte that does not exist. */
#include "ir/graph/lengths/lengths.h"
#include "passes/lower/lower.h"

enum { TO = 1, FROM, FIRST_LENGTH };

static void copy_in_steps(lir_function *f, const lir_value *ends, lir_value start, lir_value end, int step) {
    lir_value at = lir_for(f, LIR_VECTOR, start, end, step);
    lir_value bytes = lir_load(f, lir_offset(f, ends[1], at, KN_U8), KN_U8, step, 0);
    lir_store(f, lir_offset(f, ends[0], at, KN_U8), bytes, 0);
    lir_end(f);
}

static void copy_run(lir_function *f, const lir_value *ends, lir_value count, int element) {
    int widest = (int)max64(f->module->target->vector_bytes, element);
    lir_value whole = lir_binary(f, LIR_SUB, count, lir_remainder(f, count, widest));
    copy_in_steps(f, ends, lir_index(f, 0), whole, widest);
    if (widest > element) copy_in_steps(f, ends, whole, count, element);
}

static lir_value length_of(lir_function *f, const ir_node *n, int axis) {
    lir_value length = lir_load(f, FIRST_LENGTH + axis, KN_I64, 1, 0);
    length = lir_min(f, length, lir_constant(f, KN_I64, (scalar){.i = n->shape[axis]}));
    return lir_convert(f, lir_max(f, length, lir_number(f, KN_I64, 0)), lir_index_type(f));
}

int lower_packing(lir_module *m, const ir_node *n) {
    kn_dtype types[2 + IR_MAX_RANK];
    for (int i = 0; i < 2 + n->rank; i++) types[i] = LIR_POINTER;
    lir_function *f = lir_begin(m, m->temporary, NULL, LIR_VOID, 2 + n->rank, types);

    int last = n->rank - 1, element = (int)kn_dtype_size(n->dtype);
    while (last > 0 && ir_is_value(n->operands[1 + last], (double)n->shape[last])) last--;
    int64_t row = dims_size(n->rank - last - 1, n->shape + last + 1) * element;
    lir_value run = lir_with_bits(f, LIR_MUL, length_of(f, n, last), row), dense = lir_index(f, 0), padded = dense;
    for (int d = 0; d < last; d++) {
        lir_value length = length_of(f, n, d), index = lir_for(f, LIR_PARALLEL, lir_index(f, 0), length, 1);
        dense = lir_binary(f, LIR_ADD, lir_binary(f, LIR_MUL, dense, length), index);
        padded = lir_binary(f, LIR_ADD, lir_with_bits(f, LIR_MUL, padded, n->shape[d]), index);
    }

    lir_value offsets[] = {lir_binary(f, LIR_MUL, dense, run), lir_with_bits(f, LIR_MUL, padded, row * n->shape[last])};
    bool packs = n->op == IR_PACK;
    lir_value ends[] = {lir_offset(f, TO, offsets[!packs], KN_U8), lir_offset(f, FROM, offsets[packs], KN_U8)};
    copy_run(f, ends, run, element);
    for (int d = 0; d < last; d++) lir_end(f);
    return lir_finish(f);
}
