/* Copies between a dense tensor and one that has room for its bounds, on all the blocks of a kernel. */
#include "ir/graph/lengths/lengths.h"
#include "passes/gpu/lower/threads.h"

static lir_value length_along(const task_function *t, const stage *s, int axis) {
    lir_function *f = t->f;
    lir_value length = lir_load(f, bound_pointer(t, s->control->operands.items[1 + axis]), KN_I64, 1, 0);
    length = lir_min(f, length, lir_constant(f, KN_I64, (scalar){.i = s->node->shape[axis]}));
    return lir_convert(f, lir_max(f, length, lir_number(f, KN_I64, 0)), lir_index_type(f));
}

void spread_packing(const task_function *t) {
    lir_function *f = t->f;
    const kernel *k = t->kernel;
    const stage *s = k->stages.items[0];
    const ir_node *n = s->node;
    lir_value lengths[IR_MAX_RANK], count = lir_index(f, 1), padded = lir_index(f, 0);
    for (int d = 0; d < n->rank; d++) {
        bool is_whole = ir_is_value(n->operands[1 + d], (double)n->shape[d]);
        count = times(f, count, lengths[d] = is_whole ? lir_index(f, n->shape[d]) : length_along(t, s, d));
    }

    lir_value first = thread_in_grid(f, k);
    lir_value dense = lir_for(f, LIR_PARALLEL, first, count, k->tasks * k->threads), rest = dense;
    for (int64_t d = n->rank - 1, stride = 1; d >= 0; stride *= n->shape[d--])
        padded = plus(f, padded, lir_with_bits(f, LIR_MUL, d ? take_digit(f, &rest, lengths[d]) : rest, stride));

    bool packs = n->op == IR_PACK;
    kn_dtype dtype = carrier_of(n->dtype);
    lir_value from = lir_offset(f, bound_pointer(t, s->control->operands.items[0]), packs ? padded : dense, dtype);
    lir_value to = lir_offset(f, bound_pointer(t, s->control->results.items[0]), packs ? dense : padded, dtype);
    lir_store(f, to, lir_load(f, from, dtype, 1, 0), 0);
    lir_end(f);
}
