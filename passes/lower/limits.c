/* Ends a stage's loops where the run's lengths let them. */
#include "passes/lower/nest.h"

lir_value end_of_axis(lir_function *f, const axis *a, lir_value length) {
    limit l = a->limit;
    lir_value longest = lir_constant(f, KN_I64, (scalar){.i = ceil_div(a->extent, l.times) * l.per});
    lir_value end = lir_max(f, lir_load(f, length, KN_I64, 1, 0), lir_number(f, KN_I64, 0));
    end = lir_convert(f, lir_min(f, end, longest), lir_index_type(f));
    end = lir_with_bits(f, LIR_MUL, lir_quotient(f, lir_with_bits(f, LIR_ADD, end, l.per - 1), l.per), l.times);
    if (a->kind == AXIS_REDUCED) end = lir_max(f, end, lir_index(f, 1));
    return lir_min(f, end, lir_index(f, a->extent));
}

static lir_value length_of(const nest *n, const axis *a) {
    int at = 0;
    while (n->stage->accesses.items[at].buffer != a->limit.length) at++;
    return n->pointers[at];
}

/* A register tile has code for a few counts only, and an unrolled step is taken whole. */
static int granule_of(const stage *s, int a) {
    const register_tile *t = &s->registers;
    if (s->kind != STAGE_CONTRACT) return (int)max64(1, s->vectors.unroll[a]);
    return a == t->column_axis ? t->lanes * t->vectors : a == t->row_axis ? t->row_granule : 1;
}

lir_value apply_limits(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    lir_value has_work = 0;
    for (int a = 0; a < s->axis_count; a++) {
        if (!is_limited(&s->axes[a])) continue;
        range *r = &n->ranges[a];
        lir_value left = lir_binary(f, LIR_SUB, end_of_axis(f, &s->axes[a], length_of(n, &s->axes[a])), r->start);
        lir_value has_some = lir_binary(f, LIR_LT, lir_index(f, 0), left);
        has_work = has_work ? lir_binary(f, LIR_AND, has_work, has_some) : has_some;

        int granule = granule_of(s, a);
        left = lir_quotient(f, lir_with_bits(f, LIR_ADD, lir_max(f, left, lir_index(f, 1)), granule - 1), granule);
        r->count = lir_min(f, r->count, lir_with_bits(f, LIR_MUL, left, granule));
        r->is_narrowed = true;
        if (s->kind == STAGE_CONTRACT && a == s->registers.row_axis)
            r->granule = granule;
        else if (s->kind != STAGE_CONTRACT || a != s->registers.column_axis)
            r->least = min64(r->least, 1);
    }
    return has_work;
}
