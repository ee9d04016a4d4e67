/* Maps that only fill or copy whole runs of elements. Borders and concatenations make many, with deep loops and nothing
 * in them, so they all call a few functions that take their counts and strides as arguments. */
#include "passes/lower/nest.h"

enum { MOST_LEVELS = 4, MOST_PARAMETERS = 3 + 3 * MOST_LEVELS };
enum { TO = 1, SOURCE, RUN };

typedef struct move {
    kn_dtype dtype;
    int lanes, levels;
    bool copies;
} move;

/* void (to, from or value, run, and for each level from the outermost: count, stride in `to`, stride in `from`) */
static int mover(lir_module *m, move form) {
    kn_dtype types[MOST_PARAMETERS] = {LIR_POINTER, form.copies ? LIR_POINTER : form.dtype};
    int count = RUN + form.levels * (2 + form.copies);
    for (int i = SOURCE; i < count; i++) types[i] = target_index_type(m->target);
    lir_function *f = lir_begin(m, m->temporary, NULL, LIR_VOID, count, types);

    lir_value zero = lir_index(f, 0), to = TO, from = SOURCE, parameter = RUN;
    for (int level = 0; level < form.levels; level++) {
        lir_value index = lir_for(f, LIR_PARALLEL, zero, ++parameter, 1);
        to = lir_offset(f, to, lir_binary(f, LIR_MUL, index, ++parameter), form.dtype);
        if (form.copies) from = lir_offset(f, from, lir_binary(f, LIR_MUL, index, ++parameter), form.dtype);
    }

    lir_value at = lir_for(f, LIR_VECTOR, zero, RUN, form.lanes);
    lir_value value = form.copies ? lir_load(f, lir_offset(f, from, at, form.dtype), form.dtype, form.lanes, 0)
                                  : lir_splat(f, SOURCE, form.lanes);
    lir_store(f, lir_offset(f, to, at, form.dtype), value, 0);
    for (int level = 0; level <= form.levels; level++) lir_end(f);
    return lir_finish(f);
}

static bool only_moves_runs(const stage *s) {
    int along = s->vectors.axis;
    if (s->kind != STAGE_MAP || s->accumulates || s->fetches.count || s->reads_ahead || along < 0 ||
        s->accesses.items[0].guarded_axes || s->vectors.transposed_axis >= 0 || stage_store(s)->stride[along] != 1)
        return false;
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].kind != AXIS_OUTPUT || s->vectors.unroll[a] > 1) return false;

    const stage_access *x = plain_load(s, s->value);
    const expr *value = &s->exprs.items[s->value];
    return value->dtype != KN_BOOL && (x ? x->index.stride[along] == 1 : value->kind == EXPR_CONSTANT);
}

static bool is_worth_a_call(const nest *n, move form) {
    const target *t = n->f->module->target;
    double vectors = 1.0 / form.lanes;
    for (int a = 0; a < n->stage->axis_count; a++) vectors *= (double)n->ranges[a].most;
    return t->chaos ? n->stage->id % 2 : form.levels > 0 && vectors >= CYCLES_WORTH_A_CALL;
}

bool lower_as_move(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    if (!only_moves_runs(s)) return false;

    unsigned outer = 0;
    for (int a = 0; a < s->axis_count; a++) {
        int64_t known;
        if (a != s->vectors.axis && !(lir_is_integer(f, n->ranges[a].count, &known) && known == 1)) outer |= 1U << a;
    }
    axis_order order = order_axes(s, outer);
    const range *run = &n->ranges[s->vectors.axis];
    const stage_access *x = plain_load(s, s->value);
    move form = {carrier_of(s->exprs.items[s->value].dtype), lanes_along(n, s->vectors.axis, 1), order.count,
                 x != NULL};
    bool is_ragged =
        run->most % form.lanes || run->least % form.lanes || is_narrowed(s, s->vectors.axis) || run->least < 1;
    if (is_ragged || form.levels > MOST_LEVELS || !is_worth_a_call(n, form)) return false;

    lir_value arguments[MOST_PARAMETERS] = {address_of(n, 0), 0, run->count};
    arguments[1] = x ? address_of(n, (int)(x - s->accesses.items)) : evaluate(n, s->value);
    int count = RUN;
    for (int level = 0; level < order.count; level++) {
        int a = order.axes[level];
        arguments[count++] = n->ranges[a].count;
        arguments[count++] = stride_along(n, s->accesses.items, a);
        if (x) arguments[count++] = stride_along(n, x, a);
    }
    lir_call(f, lir_pointer(f, LIR_ADDRESS, mover(f->module, form)), LIR_VOID, count, arguments);
    return true;
}
