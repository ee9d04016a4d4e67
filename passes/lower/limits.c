/* Ends a stage's loops where the run's lengths let them. */
#include "passes/lower/nest.h"

static lir_value loaded_within(lir_function *f, lir_value pointer, int64_t least, int64_t most) {
    lir_value length = lir_max(f, lir_load(f, pointer, KN_I64, 1, 0), lir_constant(f, KN_I64, (scalar){.i = least}));
    return lir_convert(f, lir_min(f, length, lir_constant(f, KN_I64, (scalar){.i = most})), lir_index_type(f));
}

lir_value length_within(lir_function *f, lir_value pointer, int64_t bound) {
    return loaded_within(f, pointer, 0, bound);
}

/* Within its extent, and for a reduced axis above 0. `length` points to the limit's. */
static lir_value end_of_axis(lir_function *f, const axis *a, lir_value length) {
    limit l = a->limit;
    int64_t least = max64(0, -l.margin);
    lir_value end = loaded_within(f, length, least, least + ceil_div(a->extent, l.times) * l.per);
    end = lir_with_bits(f, LIR_ADD, end, l.margin);
    end = lir_with_bits(f, LIR_MUL, lir_quotient(f, lir_with_bits(f, LIR_ADD, end, l.per - 1), l.per), l.times);
    if (a->kind == AXIS_REDUCED) end = lir_max(f, end, lir_index(f, l.times));
    return lir_min(f, end, lir_index(f, a->extent));
}

int granule_of(const stage *s, int a) {
    const register_tile *t = &s->registers;
    if (s->threads.lanes) return 1;
    if (s->kind != STAGE_CONTRACT) return (int)max64(1, s->vectors.unroll[a]);
    return a == t->column_axis ? t->lanes * t->vectors : a == t->row_axis ? row_step(s, t) : 1;
}

static lir_value length_pointer(const nest *n, const buffer *length) {
    int at = 0;
    while (n->stage->accesses.items[at].buffer != length) at++;
    return n->pointers[at];
}

static lir_value end_at(const nest *n, const axis *a) {
    return end_of_axis(n->f, a, length_pointer(n, a->limit.length));
}

void find_ends(nest *n) {
    const stage *s = n->stage;
    for (int a = 0; a < s->axis_count; a++)
        if (is_limited(&s->axes[a]) && !n->ends.at[a]) n->ends.at[a] = end_at(n, &s->axes[a]);
    if (s->start.at.length && !n->ends.late_start)
        n->ends.late_start = end_at(n, &(axis){s->axes[s->start.axis].extent, AXIS_OUTPUT, .limit = s->start.at});
}

lir_value needed_extent(nest *n, int a) {
    find_ends(n);
    return n->ends.at[a] ? n->ends.at[a] : lir_index(n->f, n->stage->axes[a].extent);
}

/* Scratch is indexed from the range's start, so its pointers move along. */
void skip_indices(nest *n, int a, lir_value count) {
    lir_function *f = n->f;
    range *r = &n->ranges[a];
    r->start = plus(f, r->start, count);
    r->count = minus(f, r->count, count);
    r->unit = 0;

    n->pointers = arena_copy(f->arena, n->pointers, (size_t)n->stage->accesses.count * sizeof *n->pointers);
    EACH (x, n->stage->accesses)
        if (x.buffer && x.buffer->at.storage == STORAGE_SCRATCH)
            n->pointers[x_at] =
                lir_offset(f, n->pointers[x_at], lir_with_bits(f, LIR_MUL, count, x.index.stride[a]), x.buffer->dtype);
}

static void start_late(nest *n) {
    lir_function *f = n->f;
    const range *r = &n->ranges[n->stage->start.axis];
    lir_value skipped = lir_max(f, minus(f, n->ends.late_start, r->start), lir_index(f, 0));
    skip_indices(n, n->stage->start.axis, lir_min(f, skipped, r->count));
}

lir_value short_steps_among(lir_function *f, lir_value steps, lir_value count, int step, int short_step) {
    lir_value excess = minus(f, lir_with_bits(f, LIR_MUL, steps, step), count);
    return lir_min(f, lir_quotient(f, excess, step - short_step), steps);
}

/* The least that the stage's steps along an axis can cover. */
static lir_value rounded_count(lir_function *f, const stage *s, int a, lir_value count) {
    if (stops_exactly(s, a) || has_very_few_rows(s)) return count;
    int step = granule_of(s, a);
    int short_step = s->kind == STAGE_CONTRACT && a == s->registers.row_axis ? s->registers.short_step : 0;
    lir_value steps = rounded_quotient(f, count, step), whole = lir_with_bits(f, LIR_MUL, steps, step);
    if (!short_step) return whole;

    lir_value short_ones = short_steps_among(f, steps, count, step, short_step);
    return lir_binary(f, LIR_SUB, whole, lir_with_bits(f, LIR_MUL, short_ones, step - short_step));
}

/* Whether each access is dense along both axes, with one just inside the other, or moves along neither. */
static bool follow_each_other(const stage *s, int outer, int inner) {
    if (s->axes[outer].kind != s->axes[inner].kind || s->vectors.unroll[outer] > 1 || !is_limited(&s->axes[inner]))
        return false;
    EACH (x, s->accesses) {
        if (!x.index.stride[outer] && !x.index.stride[inner]) continue;
        if (!(x.dense_axes >> inner & 1) || x.index.stride[outer] != period_along(s, &x, inner) || x.guarded_axes)
            return false;
    }
    return stops_exactly(s, inner);
}

void join_dense_rows(nest *n) {
    const stage *s = n->stage;
    int along = s->vectors.axis;
    if (s->kind > STAGE_REDUCE || along < 0 || s->axes[along].grid >= 0 || s->vectors.transposed_axis >= 0 ||
        s->start.at.length || s->narrowing.stage)
        return;

    for (int a = 0; a < s->axis_count; a++) {
        if (!follow_each_other(s, a, along)) continue;
        range *rows = &n->ranges[a], *run = &n->ranges[along];
        *run = (range){run->start, times(n->f, run->count, rows->count), run->most * rows->most, run->least,
                       .is_narrowed = true};
        *rows = (range){rows->start, lir_index(n->f, 1), .most = 1, .least = 1};
    }
}

lir_value apply_limits(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    find_ends(n);
    if (n->ends.late_start) start_late(n);
    lir_value has_work =
        n->ends.late_start ? lir_binary(f, LIR_LT, lir_index(f, 0), n->ranges[s->start.axis].count) : 0;
    for (int a = 0; a < s->axis_count; a++) {
        if (!is_limited(&s->axes[a]) || !axis_has_loop(&s->axes[a])) continue;
        range *r = &n->ranges[a];
        lir_value left = lir_binary(f, LIR_SUB, n->ends.at[a], r->start);
        lir_value has_some = lir_binary(f, LIR_LT, lir_index(f, 0), left);
        has_work = has_work ? lir_binary(f, LIR_AND, has_work, has_some) : has_some;

        r->count = lir_min(f, r->count, rounded_count(f, s, a, lir_max(f, left, lir_index(f, 1))));
        r->is_narrowed = true;
        bool has_unit = r->unit && granule_of(s, a) == 1;
        bool takes_whole_steps = s->kind == STAGE_CONTRACT && (a == s->registers.row_axis ||
                                                               (a == s->registers.column_axis && !stops_exactly(s, a)));
        if (!takes_whole_steps) r->least = min64(r->least, has_unit ? lowest_bit(r->unit | s->axes[a].limit.times) : 1);
    }
    return has_work;
}
