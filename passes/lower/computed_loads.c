/* Along a length, joins, flips and padding have computed indices. Most of their vectors still need no gather. */
#include "passes/lower/access.h"

enum { PERMUTED_LANES = 16 };

static lir_value permuted(lir_function *f, lir_value words, lir_value picks) {
    return lir_emit(
        f, (lir_instruction){
               .op = LIR_PERMUTE, .dtype = KN_I32, .lanes = PERMUTED_LANES, .operands = {words, words, picks}});
}

/* With AVX-512, words that lie between the first lane's place and the last one's, and within a vector, are picked from
 * one load. That serves runs, flips, reflections and repeats. */
static lir_value load_nearby(nest *n, kn_dtype stored, lir_value start, lir_value places) {
    lir_function *f = n->f;
    kn_dtype dtype = carrier_of(stored);
    lir_value ends[] = {lir_pick(f, places, 0, 1, 1), lir_pick(f, places, n->lanes - 1, 1, 1)};
    lir_value lowest = lir_min(f, ends[0], ends[1]), picks = minus(f, places, lowest);
    lir_value last = lir_min(f, minus(f, lir_max(f, ends[0], ends[1]), lowest), lir_number(f, KN_I32, n->lanes - 1));
    lir_value value = lir_variable(f, lir_splat(f, lir_number(f, dtype, 0), n->lanes));

    lir_if(f, lir_any(f, lir_binary(f, LIR_LT, lir_convert(f, last, KN_U32), lir_convert(f, picks, KN_U32))));
    lir_set(f, value, lir_load(f, lir_offset(f, start, places, stored), dtype, n->lanes, n->active));
    lir_else(f);
    lir_value count = lir_convert(f, lir_with(f, LIR_ADD, last, 1), lir_index_type(f));
    lir_value words = lir_load(f, lir_offset(f, start, lowest, stored), KN_I32, n->lanes, count);
    lir_set(f, value, lir_bitcast(f, permuted(f, words, picks), dtype));
    lir_end(f);
    return lir_get(f, value);
}

/* Elsewhere it looks for a whole run, and for one element. */
static lir_value load_run(nest *n, kn_dtype stored, lir_value start, lir_value places) {
    lir_function *f = n->f;
    kn_dtype dtype = carrier_of(stored);
    lir_value first = lir_pick(f, places, 0, 1, 1), ramp = lir_ramp(f, KN_I32, n->lanes);
    lir_value value = lir_variable(f, lir_splat(f, lir_number(f, dtype, 0), n->lanes));

    lir_if(f, lir_any(f, lir_binary(f, LIR_NE, places, plus(f, first, ramp))));
    lir_if(f, lir_any(f, lir_binary(f, LIR_NE, places, first)));
    lir_set(f, value, lir_load(f, lir_offset(f, start, places, stored), dtype, n->lanes, n->active));
    lir_else(f);
    lir_set(f, value, lir_splat(f, lir_load(f, lir_offset(f, start, first, stored), dtype, 1, 0), n->lanes));
    lir_end(f);
    lir_else(f);
    lir_set(f, value, lir_load(f, lir_offset(f, start, first, stored), dtype, n->lanes, n->active));
    lir_end(f);
    return lir_get(f, value);
}

/* What is the same for all lanes stays out of their places, so that the tests of those can leave a loop over rows. */
static lir_value load_computed(nest *n, int access) {
    lir_function *f = n->f;
    const stage_access *x = &n->stage->accesses.items[access];
    kn_dtype stored = x->buffer->dtype;
    lir_value start = address_of(n, access), places = lir_splat(f, lir_number(f, KN_I32, 0), n->lanes);
    for (int a = 0; a < n->stage->axis_count; a++) {
        lir_value offset = computed_offset(n, x, a, KN_I32);
        if (offset && lir_lanes(f, offset) == 1) start = lir_offset(f, start, offset, stored);
        if (offset && lir_lanes(f, offset) > 1) places = plus(f, places, offset);
    }

    bool permutes =
        f->module->target->has_avx512 && n->lanes == PERMUTED_LANES && kn_dtype_size(carrier_of(stored)) == 4;
    if (permutes && n->active) { /* idle lanes take the last active one's place */
        lir_value last = lir_with(f, LIR_SUB, lir_convert(f, n->active, KN_I32), 1);
        places = permuted(f, places, lir_min(f, lir_ramp(f, KN_I32, n->lanes), last));
    }
    return (permutes ? load_nearby : load_run)(n, stored, start, places);
}

int slope_of(const nest *n, int at, int axis) {
    const expr *e = &n->stage->exprs.items[at];
    unsigned along = 1U << axis;
    if (e->kind == EXPR_INDEX)
        return n->masks[at] == along && n->stage->accesses.items[e->operands[0]].index.stride[axis] == 1;
    if (e->kind != EXPR_OP || (e->op != IR_ADD && e->op != IR_SUB)) return 0;

    if (!(n->masks[e->operands[1]] & along)) return slope_of(n, e->operands[0], axis);
    return n->masks[e->operands[0]] & along ? 0 : slope_of(n, e->operands[1], axis) * (e->op == IR_SUB ? -1 : 1);
}

/* The one dynamic axis of the access, or -1. */
static int only_computed_axis(const stage *s, const stage_access *x) {
    unsigned axes = 0;
    for (int a = 0; a < s->axis_count; a++)
        axes |= (unsigned)(s->axes[a].kind == AXIS_DYNAMIC && x->index.stride[a]) << a;
    return __builtin_popcount(axes) == 1 ? __builtin_ctz(axes) : -1;
}

/* Places with a slope follow from the first lane's, unless one is clamped. */
lir_value load_along_a_length(nest *n, int access) {
    lir_function *f = n->f;
    const stage_access *x = &n->stage->accesses.items[access];
    int a = only_computed_axis(n->stage, x),
        slope = a < 0 || n->step ? 0 : slope_of(n, n->stage->axes[a].expr, n->vector_axis);
    if (!slope) return load_computed(n, access);

    nest whole = *n, lane = branch_of(n), clamped = branch_of(n);
    whole.active = 0;
    lane.lanes = 1;
    forget_along(&lane, n->vector_axis);
    lir_value first = lir_convert(f, evaluate(&lane, n->stage->axes[a].expr), KN_I64);
    lir_value lowest = slope > 0 ? first : lir_with(f, LIR_SUB, first, n->lanes - 1);
    lir_value end = x->dense_axes >> a & 1 ? needed_extent(n, a) : lir_index(f, n->stage->axes[a].extent);
    lir_value passes_end = lir_binary(f, LIR_LT, lir_with(f, LIR_SUB, lir_convert(f, end, KN_I64), n->lanes), lowest);

    kn_dtype dtype = carrier_of(x->buffer->dtype);
    lir_value value = lir_variable(f, lir_splat(f, lir_number(f, dtype, 0), n->lanes));
    lir_rarely_if(f, lir_binary(f, LIR_OR, lir_with(f, LIR_LT, lowest, 0), passes_end));
    lir_set(f, value, load_computed(&clamped, access));
    lir_else(f);
    lir_value pointer =
        lir_offset(f, address_of(n, access), lir_convert(f, first, lir_index_type(f)), x->buffer->dtype);
    lir_set(f, value,
            slope > 0 ? lir_load(f, pointer, dtype, n->lanes, 0) : load_backwards(&whole, pointer, dtype, n->lanes));
    lir_end(f);
    return lir_get(f, value);
}

bool follows_a_length(const nest *n, const stage_access *x) {
    return n->lanes > 1 && !n->f->module->target->gpu && !lane_stride(n, x) && x->buffer->size <= INT32_MAX &&
           apparent_index(n->stage, x, n->masks).stride[n->vector_axis] == 1;
}
