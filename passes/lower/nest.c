/* Loops over a stage's axes, and its expressions at the indices that they have reached. */
#include "passes/lower/access.h"
#include <stdlib.h>

void forget_along(nest *n, int axis) {
    for (int e = 0; e < n->stage->exprs.count; e++)
        if (n->masks[e] >> axis & 1) n->values[e] = 0;
}

void bind_axis(nest *n, int axis, lir_value index) {
    n->index[axis] = index;
    forget_along(n, axis);
}

static int unrolling(const nest *n, int axis) { return (int)max64(1, n->stage->vectors.unroll[axis]); }

void for_each_unrolled(nest *n, unsigned axes, void (*body)(nest *, int, void *), void *context) {
    int points = 1;
    for (int a = 0; a < n->stage->axis_count; a++) points *= axes >> a & 1 ? unrolling(n, a) : 1;
    struct step_memory *outer = n->step,
                       own = {.addresses = ARENA_NEW(n->f->arena, lir_value, n->stage->accesses.count)};
    if (!outer && points > 1) n->step = &own;

    for (int point = 0; point <= points; point++) { /* the last round puts the shifts back to 0 */
        for (int a = 0, rest = point; a < n->stage->axis_count; a++) {
            if (!(axes >> a & 1) || unrolling(n, a) == 1) continue;
            n->shift[a] = rest % unrolling(n, a);
            rest /= unrolling(n, a);
            forget_along(n, a);
        }
        if (point < points) body(n, point, context);
    }
    n->step = outer;
}

void forget_values(nest *n) {
    for (int e = 0; e < n->stage->exprs.count; e++) n->values[e] = 0;
}

nest branch_of(const nest *n) {
    nest own = *n;
    own.values = arena_copy(n->f->arena, n->values, (size_t)n->stage->exprs.count * sizeof(lir_value));
    return own;
}

static lir_value repair(nest *n, const expr *e) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    lir_value guess = evaluate(n, e->operands[2]), result = lir_variable(f, guess);
    lir_value difference = lir_binary(f, LIR_SUB, guess, guess), is_bad = lir_binary(f, LIR_NE, difference, difference);
    lir_rarely_if(f, lir_any(f, is_bad));

    nest direct = *n; /* what it evaluates is not known after the branch */
    direct.values = ARENA_NEW(f->arena, lir_value, s->exprs.count);
    lir_value sum = lir_variable(f, lir_splat(f, number_like(f, guess, 0), lir_lanes(f, guess)));
    unsigned terms = (n->masks[e->operands[0]] | n->masks[e->operands[1]]) & axes_of_kind(s, AXIS_REPAIR);
    for (int a = 0; a < s->axis_count; a++) {
        if (!(terms >> a & 1)) continue;
        lir_value count = is_limited(&s->axes[a]) ? needed_extent(&direct, a) : n->ranges[a].count;
        direct.index[a] = lir_for(f, LIR_REDUCTION, lir_index(f, 0), count, 1);
    }
    lir_value first = evaluate(&direct, e->operands[0]), second = evaluate(&direct, e->operands[1]);
    lir_set(f, sum, lir_multiply_add(f, first, second, lir_get(f, sum)));
    for (int left = __builtin_popcount(terms); left > 0; left--) lir_end(f);

    lir_set(f, result, lir_select(f, is_bad, lir_get(f, sum), guess));
    lir_end(f);
    return lir_get(f, result);
}

static bool loads_along_a_length(const nest *n, int root) {
    const stage *s = n->stage;
    const bool *is_under = exprs_under(n->f->arena, s, root);
    for (int e = 0; e <= root; e++)
        if (is_under[e] && !n->values[e] && s->exprs.items[e].kind == EXPR_LOAD &&
            follows_a_length(n, &s->accesses.items[s->exprs.items[e].operands[0]]))
            return true;
    return false;
}

/* It is 0 if no lane wants it. */
static lir_value evaluate_if_wanted(nest *n, int e, lir_value wanted) {
    lir_function *f = n->f;
    if (!loads_along_a_length(n, e)) return evaluate(n, e);

    nest own = branch_of(n);
    lir_value zero = expand_constant(f, n->stage->exprs.items[e].dtype, (scalar){0});
    lir_value value = lir_variable(f, lir_splat(f, zero, n->lanes));
    lir_if(f, lir_any(f, wanted));
    lir_set(f, value, lir_splat(f, evaluate(&own, e), n->lanes));
    lir_end(f);
    return lir_get(f, value);
}

/* A join along a length selects among its parts, and most vectors lie within one. */
static lir_value select_lazily(nest *n, const expr *e) {
    lir_value operands[3] = {evaluate(n, e->operands[0])};
    int64_t holds;
    if (lir_is_integer(n->f, operands[0], &holds)) return evaluate(n, e->operands[holds ? 1 : 2]);

    operands[1] = evaluate_if_wanted(n, e->operands[1], operands[0]);
    operands[2] = evaluate_if_wanted(n, e->operands[2], lir_with(n->f, LIR_XOR, operands[0], 1));
    return expand_op(n->f, IR_SELECT, e->dtype, operands);
}

static lir_value compute(nest *n, const expr *e) {
    if (e->kind == EXPR_CONSTANT) return expand_constant(n->f, e->dtype, e->value);
    if (e->kind == EXPR_SUM) return n->sum;
    if (e->kind == EXPR_LOAD) return load_access(n, e->operands[0]);
    if (e->kind == EXPR_INDEX) {
        const stage_access *x = &n->stage->accesses.items[e->operands[0]];
        lir_value first = lir_with_bits(n->f, LIR_ADD, first_lane_index(n, x), shift_of(n, x));
        if (row_offset_of(n, e->operands[0])) first = plus(n->f, first, row_offset_of(n, e->operands[0]));
        first = lir_convert(n->f, first, e->dtype);
        lir_value further = further_index(n, x, e->dtype, lane_stride(n, x));
        return further ? lir_binary(n->f, LIR_ADD, first, further) : first;
    }
    if (e->op == IR_REPAIR) return repair(n, e);
    if (e->op == IR_SELECT && !n->step && axes_of_kind(n->stage, AXIS_DYNAMIC)) return select_lazily(n, e);
    lir_value operands[3] = {0};
    for (int k = 0; k < expr_operand_count(e); k++) operands[k] = evaluate(n, e->operands[k]);
    if (e->op == IR_CAST) return expand_cast(n->f, operands[0], n->stage->exprs.items[e->operands[0]].dtype, e->dtype);
    return expand_op(n->f, e->op, e->dtype, operands);
}

lir_value evaluate(nest *n, int e) {
    if (!n->values[e]) n->values[e] = compute(n, &n->stage->exprs.items[e]);
    return n->values[e];
}

lir_value with_epilogue(nest *n, lir_value sum) {
    if (!n->stage->epilogue) return sum;
    nest own = *n;
    own.values = ARENA_NEW(n->f->arena, lir_value, n->stage->exprs.count);
    own.sum = sum;
    return lir_splat(n->f, evaluate(&own, n->stage->epilogue), lir_lanes(n->f, sum));
}

void hoist(nest *n) {
    unsigned bound = 0;
    for (int a = 0; a < n->stage->axis_count; a++) bound |= (unsigned)(n->index[a] != 0) << a;
    int count = n->stage->kind == STAGE_CONTRACT ? 0 : n->stage->epilogue ? n->stage->value + 1 : n->stage->exprs.count;
    for (int e = 0; e < count; e++)
        if (!(n->masks[e] & ~bound)) evaluate(n, e);
}

lir_value for_range(lir_function *f, lir_loop_kind kind, const range *r, lir_value end, int64_t needed, int64_t step) {
    return (r->least >= needed && !r->is_narrowed ? lir_for_some : lir_for)(f, kind, lir_index(f, 0), end, step);
}

lir_value open_axis(nest *n, int axis) {
    axis_kind kind = n->stage->axes[axis].kind;
    hoist(n);
    lir_loop_kind label = kind == AXIS_OUTPUT ? LIR_PARALLEL : kind == AXIS_REDUCED ? LIR_REDUCTION : LIR_SERIAL;
    const range *r = &n->ranges[axis];
    int step = unrolling(n, axis);
    lir_value index = for_range(n->f, label, r, r->count, 1, step);
    if (r->most % step || r->least % step) /* the last step overlaps the one before */
        index = lir_min(n->f, index, lir_with_bits(n->f, LIR_SUB, r->count, step));
    bind_axis(n, axis, index);
    return index;
}

void close_axis(nest *n, int axis) {
    lir_end(n->f);
    bind_axis(n, axis, 0);
}

static double spread(const stage *s, int a) {
    double sum = 0;
    EACH (x, s->accesses) sum += x.buffer && !x.rare ? (double)llabs(x.index.stride[a]) : 0;
    return sum;
}

axis_order order_axes(const stage *s, unsigned axes) {
    axis_order order = {0};
    for (int a = 0; a < s->axis_count; a++) {
        if (!(axes >> a & 1) || !axis_has_loop(&s->axes[a])) continue;
        int at = order.count++;
        for (; at > 0 && spread(s, order.axes[at - 1]) < spread(s, a); at--) order.axes[at] = order.axes[at - 1];
        order.axes[at] = a;
    }
    return order;
}

axis_order open_axes(nest *n, unsigned axes) {
    axis_order order = order_axes(n->stage, axes);
    for (int i = 0; i < order.count; i++) open_axis(n, order.axes[i]);
    return order;
}

void close_axes(nest *n, axis_order order) {
    while (order.count) close_axis(n, order.axes[--order.count]);
}

static void run_vector(nest *n, lir_value index, lir_value active, void (*body)(nest *, void *), void *context) {
    n->active = active;
    bind_axis(n, n->vector_axis, index);
    body(n, context);
    bind_axis(n, n->vector_axis, 0);
}

bool has_long_body(const nest *n) {
    int cycles = n->stage->cycles + (axes_of_kind(n->stage, AXIS_REPAIR) ? CYCLES_THAT_HIDE_A_MASK : 0);
    for (int a = 0; a < n->stage->axis_count; a++) cycles *= unrolling(n, a);
    return cycles >= CYCLES_THAT_HIDE_A_MASK;
}

void for_each_vector(nest *n, int axis, int lanes, void (*body)(nest *, void *), void *context) {
    if (axis < 0) {
        body(n, context);
        return;
    }
    lir_function *f = n->f;
    const range *r = &n->ranges[axis];
    bool has_tail = r->most % lanes || r->least % lanes;
    hoist(n);
    n->vector_axis = axis;
    n->lanes = lanes;
    lir_value zero = lir_index(f, 0);
    if (r->most <= lanes) {
        run_vector(n, zero, has_tail ? r->count : 0, body, context);
    } else if (has_tail && f->module->target->has_avx512 && has_long_body(n) &&
               r->most < VECTORS_WORTH_A_TAIL * (int64_t)lanes) {
        lir_value index = for_range(f, LIR_VECTOR, r, r->count, 1, lanes); /* one copy of a long body compiles faster */
        run_vector(n, index, lir_min(f, lir_binary(f, LIR_SUB, r->count, index), lir_index(f, lanes)), body, context);
        lir_end(f);
    } else {
        lir_value rest = has_tail ? lir_remainder(f, r->count, lanes) : zero,
                  whole = lir_binary(f, LIR_SUB, r->count, rest);
        run_vector(n, for_range(f, LIR_VECTOR, r, whole, lanes, lanes), 0, body, context);
        lir_end(f);
        if (has_tail) {
            lir_if(f, lir_binary(f, LIR_LT, zero, rest));
            run_vector(n, whole, rest, body, context);
            lir_end(f);
        }
    }
    n->lanes = 1;
    n->active = 0;
}

int lanes_along(const nest *n, int axis, int vectors) {
    if (axis < 0) return 1;
    const range *r = &n->ranges[axis];
    int lanes = target_lanes(n->f->module->target, (size_t)n->stage->element_bytes);
    for (; vectors > 1 && lanes > 1; vectors /= 2)
        if (r->most >= 16 * (int64_t)lanes ||
            (r->most % (2 * (int64_t)lanes) == 0 && r->least % (2 * (int64_t)lanes) == 0))
            lanes *= 2;
    while (lanes > 1 && lanes / 2 >= r->most) lanes /= 2;
    if (is_narrowed(n->stage, axis)) lanes = (int)min64(lanes, narrowing_step(n->f->module->target));
    return lanes;
}
