/* Loops over a stage's axes, and its expressions at the indices that they have reached. */
#include "passes/lower/nest.h"
#include <stdlib.h>

enum { MOST_SHUFFLED_LANES = 64 }; /* beyond a stride of 2; the vector that is loaded is several times as long */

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

static lir_value add_term(lir_function *f, lir_value sum, lir_value index, int64_t stride) {
    lir_value term = lir_with_bits(f, LIR_MUL, index, stride);
    return sum ? lir_binary(f, LIR_ADD, sum, term) : term;
}

/* A distance that has no part within the periods that it spans, once those have shrunk to the run's lengths. */
static lir_value at_run_time(nest *n, const stage_access *x, int64_t distance) {
    lir_value ends = lir_index(n->f, 1);
    for (unsigned within = dense_axes_within(n->stage, x, distance); within; within &= within - 1) {
        distance /= n->stage->axes[__builtin_ctz(within)].extent;
        ends = times(n->f, needed_extent(n, __builtin_ctz(within)), ends);
    }
    return lir_with_bits(n->f, LIR_MUL, ends, distance);
}

lir_value stride_along(nest *n, const stage_access *x, int axis) { return at_run_time(n, x, x->index.stride[axis]); }

static lir_value offset_of(nest *n, const stage_access *x, int64_t offset) {
    int64_t period = 0;
    for (unsigned within = dense_axes_within(n->stage, x, offset); within; within &= within - 1)
        period = max64(period, period_along(n->stage, x, __builtin_ctz(within)));
    if (!period) return lir_index(n->f, offset);
    lir_value inner = offset_of(n, x, offset % period);
    return plus(n->f, inner, at_run_time(n, x, offset / period * period));
}

/* Scratch holds just the current tile, so it is indexed from the tile's start. */
lir_value first_lane_index(nest *n, const stage_access *x) {
    lir_value sum = offset_of(n, x, x->index.offset);
    for (int a = 0; a < n->stage->axis_count; a++)
        if (x->index.stride[a] && !(x->buffer && x->buffer->at.storage == STORAGE_SCRATCH))
            sum = plus(n->f, sum, times(n->f, n->ranges[a].start, stride_along(n, x, a)));

    /* The indices of outer loops go first, so that their part of the sum can leave the inner ones. */
    for (unsigned done = 0;;) {
        int oldest = -1;
        for (int a = 0; a < n->stage->axis_count; a++)
            if (x->index.stride[a] && n->index[a] && !(done >> a & 1) && (oldest < 0 || n->index[a] < n->index[oldest]))
                oldest = a;
        if (oldest < 0) return sum;
        sum = plus(n->f, sum, times(n->f, n->index[oldest], stride_along(n, x, oldest)));
        done |= 1U << oldest;
    }
}

static int64_t shift_of(const nest *n, const stage_access *x) {
    int64_t sum = 0;
    for (int a = 0; a < n->stage->axis_count; a++) sum += n->shift[a] * x->index.stride[a];
    return sum;
}

static lir_value row_offset_of(const nest *n, int access) { return n->row_offsets ? n->row_offsets[access] : 0; }

lir_value address_of(nest *n, int access) {
    const stage_access *x = &n->stage->accesses.items[access];
    lir_value first = n->step ? n->step->addresses[access] : 0;
    if (!first) first = lir_offset(n->f, n->pointers[access], first_lane_index(n, x), x->buffer->dtype);
    if (n->step) n->step->addresses[access] = first;
    if (row_offset_of(n, access)) first = lir_offset(n->f, first, row_offset_of(n, access), x->buffer->dtype);
    if (!x->dense_axes) return lir_at(n->f, first, shift_of(n, x), x->buffer->dtype);

    for (int a = 0; a < n->stage->axis_count; a++)
        first =
            lir_offset(n->f, first, lir_with_bits(n->f, LIR_MUL, stride_along(n, x, a), n->shift[a]), x->buffer->dtype);
    return first;
}

static int64_t lane_stride(const nest *n, const stage_access *x) {
    return n->lanes > 1 ? x->index.stride[n->vector_axis] : 0;
}

lir_value computed_index(nest *n, int a) {
    lir_function *f = n->f;
    const axis *computed = &n->stage->axes[a];
    lir_value index = evaluate(n, computed->expr);
    int64_t last = min64(computed->extent - 1, scalar_highest(lir_dtype(f, index)).i);
    index = lir_max(f, index, number_like(f, index, 0));
    return lir_min(f, index, lir_constant(f, lir_dtype(f, index), (scalar){.i = last}));
}

/* What the lanes and the computed indices add to the first lane's index, or 0. */
static lir_value further_index(nest *n, const stage_access *x, kn_dtype dtype, int64_t step) {
    lir_function *f = n->f;
    lir_value sum = step ? add_term(f, 0, lir_ramp(f, dtype, n->lanes), step) : 0;
    for (int a = 0; a < n->stage->axis_count; a++) {
        if (n->stage->axes[a].kind != AXIS_DYNAMIC || !x->index.stride[a]) continue;
        lir_value index = lir_convert(f, computed_index(n, a), dtype);
        if (x->dense_axes >> a & 1)
            index = lir_min(f, index, lir_convert(f, lir_with(f, LIR_SUB, needed_extent(n, a), 1), dtype));
        index = times(f, index, lir_convert(f, stride_along(n, x, a), dtype));
        sum = sum ? plus(f, sum, index) : index;
    }
    return sum;
}

/* A scalar pointer if the lanes are `*step` apart, for a step up to `widest`; else a vector of pointers. */
static lir_value locate(nest *n, int access, int64_t widest, int64_t *step) {
    const stage_access *x = &n->stage->accesses.items[access];
    kn_dtype offsets = x->buffer->size <= INT32_MAX ? KN_I32 : lir_index_type(n->f);
    lir_value pointer = address_of(n, access), computed = further_index(n, x, offsets, 0);
    *step = lane_stride(n, x);
    if (*step < 0 || *step > widest || (computed && lir_lanes(n->f, computed) > 1)) {
        lir_value lanes = *step ? add_term(n->f, 0, lir_ramp(n->f, offsets, n->lanes), *step) : 0;
        computed = computed && lanes ? lir_binary(n->f, LIR_ADD, computed, lanes) : computed ? computed : lanes;
        *step = 1;
    }
    return computed ? lir_offset(n->f, pointer, computed, x->buffer->dtype) : pointer;
}

/* Loads all that lies between the first lane and the last, and picks from it. */
static lir_value load_at_stride(nest *n, lir_value pointer, kn_dtype dtype, int step) {
    lir_function *f = n->f;
    lir_value lanes = n->active ? n->active : lir_index(f, n->lanes);
    lir_value covered = lir_with(f, LIR_SUB, lir_with(f, LIR_MUL, lanes, step), step - 1);
    return lir_pick(f, lir_load(f, pointer, dtype, (int)round_up(step, 2) * n->lanes, covered), 0, step, n->lanes);
}

/* `count` elements, from `pointer` down. */
static lir_value load_backwards(nest *n, lir_value pointer, kn_dtype dtype, int count) {
    lir_function *f = n->f;
    int *picks = ARENA_NEW(f->arena, int, n->lanes);
    for (int lane = 0; lane < n->lanes; lane++) picks[lane] = lane < count ? count - 1 - lane : lane;
    lir_value rising = lir_load(f, lir_at(f, pointer, 1 - count, dtype), dtype, n->lanes, n->active);
    return lir_shuffle(f, rising, rising, n->lanes, picks);
}

static bool is_table_of_bytes(const nest *n, const stage_access *x) {
    for (int a = 0; a < n->stage->axis_count; a++)
        if (x->index.stride[a] && n->stage->axes[a].kind != AXIS_DYNAMIC) return false;
    return n->f->module->target->has_avx512 && x->buffer->at.storage == STORAGE_CONSTANT && !x->index.offset &&
           x->buffer->size == 256 && (x->buffer->dtype == KN_U8 || x->buffer->dtype == KN_I8);
}

/* Straight after a load or a store of adjacent lanes. */
static void note_alignment(const nest *n, int access, lir_value pointer, int64_t step) {
    size_t element = kn_dtype_size(n->stage->accesses.items[access].buffer->dtype);
    if (n->is_aligned && n->is_aligned[access] && step == 1 && lir_lanes(n->f, pointer) == 1)
        lir_align_last(n->f, min64(n->lanes * (int64_t)element, GPU_WIDEST_LOAD_BYTES));
}

static int widest_shuffled_stride(const nest *n) {
    return n->f->module->target->gpu ? 1 : n->lanes <= MOST_SHUFFLED_LANES ? WIDEST_SHUFFLED_STRIDE : 2;
}

/* Along a length, joins and padding have computed indices, but most vectors are whole runs, or one element. */
static lir_value load_computed(nest *n, int access, lir_value places) {
    lir_function *f = n->f;
    kn_dtype stored = n->stage->accesses.items[access].buffer->dtype, dtype = carrier_of(stored);
    lir_value start = address_of(n, access), first = lir_pick(f, places, 0, 1, 1),
              ramp = lir_ramp(f, lir_dtype(f, places), n->lanes);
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

/* Whether each lane's place is computed from its index along a length, and from nothing else that varies. */
static bool follows_a_length(const nest *n, const stage_access *x) {
    return n->lanes > 1 && !n->f->module->target->gpu && !lane_stride(n, x) && x->buffer->size <= INT32_MAX &&
           apparent_index(n->stage, x, n->masks).stride[n->vector_axis] == 1;
}

static lir_value load_from_memory(nest *n, int access) {
    lir_function *f = n->f;
    const stage_access *x = &n->stage->accesses.items[access];
    kn_dtype dtype = carrier_of(x->buffer->dtype);
    if (n->transposed_row && is_transposed(&n->stage->vectors, x)) {
        lir_value row = lir_with_bits(f, LIR_MUL, n->transposed_row, n->lanes);
        return lir_load(f, lir_offset(f, transposed_block(n, access), row, dtype), dtype, n->lanes, 0);
    }
    if (x->in_panels) /* the last panel is as wide as the others; but what it holds could slow floats down */
        return lir_load(f, address_of(n, access), dtype, n->lanes, dtype_is_float(dtype) ? n->active : 0);
    lir_value entry = is_table_of_bytes(n, x) ? further_index(n, x, KN_I32, 0) : 0;
    if (entry && lir_lanes(f, entry) > 1) return lir_convert(f, expand_lookup(f, n->pointers[access], entry), dtype);

    int64_t count = n->lanes;
    if (lane_stride(n, x) == -1 && (!n->active || lir_is_integer(f, n->active, &count)) && count > 0 &&
        !further_index(n, x, KN_I64, 0))
        return load_backwards(n, address_of(n, access), dtype, (int)count);

    if (follows_a_length(n, x)) return load_computed(n, access, lir_splat(f, further_index(n, x, KN_I32, 0), n->lanes));

    int64_t step;
    lir_value pointer = locate(n, access, widest_shuffled_stride(n), &step);
    if (step >= 2) return load_at_stride(n, pointer, dtype, (int)step);

    lir_value value = lir_load(f, pointer, dtype, step ? n->lanes : 1, n->active);
    note_alignment(n, access, pointer, step);
    return value;
}

static lir_value load(nest *n, int access) {
    if (!n->step) return load_from_memory(n, access);
    struct known_load own = {access, shift_of(n, &n->stage->accesses.items[access]), row_offset_of(n, access),
                             n->shift[n->vector_axis], 0};
    EACH (known, n->step->loads)
        if (known.access == access && known.offset == own.offset && known.row_offset == own.row_offset &&
            known.first_lane == own.first_lane)
            return known.value;
    own.value = load_from_memory(n, access);
    LIST_PUSH(n->f->arena, n->step->loads, own);
    return own.value;
}

void store_result(nest *n, lir_value value) {
    lir_function *f = n->f;
    int64_t step;
    lir_value pointer = locate(n, 0, 1, &step);
    value = lir_splat(f, value, step ? n->lanes : 1);
    if (n->stage->accumulates) {
        lir_value before = lir_load(f, pointer, lir_dtype(f, value), lir_lanes(f, value), n->active);
        note_alignment(n, 0, pointer, step);
        value = expand_op(f, n->stage->combine, lir_dtype(f, value), (lir_value[]){before, value});
    }
    lir_store(f, pointer, value, n->active);
    note_alignment(n, 0, pointer, step);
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
    for (int a = 0; a < s->axis_count; a++)
        if (terms >> a & 1) direct.index[a] = lir_for(f, LIR_REDUCTION, lir_index(f, 0), n->ranges[a].count, 1);
    lir_value first = evaluate(&direct, e->operands[0]), second = evaluate(&direct, e->operands[1]);
    lir_set(f, sum, lir_multiply_add(f, first, second, lir_get(f, sum)));
    for (int left = __builtin_popcount(terms); left > 0; left--) lir_end(f);

    lir_set(f, result, lir_select(f, is_bad, lir_get(f, sum), guess));
    lir_end(f);
    return lir_get(f, result);
}

static lir_value compute(nest *n, const expr *e) {
    if (e->kind == EXPR_CONSTANT) return expand_constant(n->f, e->dtype, e->value);
    if (e->kind == EXPR_SUM) return n->sum;
    if (e->kind == EXPR_LOAD) return load(n, e->operands[0]);
    if (e->kind == EXPR_INDEX) {
        const stage_access *x = &n->stage->accesses.items[e->operands[0]];
        lir_value first = lir_with_bits(n->f, LIR_ADD, first_lane_index(n, x), shift_of(n, x));
        if (row_offset_of(n, e->operands[0])) first = plus(n->f, first, row_offset_of(n, e->operands[0]));
        first = lir_convert(n->f, first, e->dtype);
        lir_value further = further_index(n, x, e->dtype, lane_stride(n, x));
        return further ? lir_binary(n->f, LIR_ADD, first, further) : first;
    }
    if (e->op == IR_REPAIR) return repair(n, e);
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

static bool has_long_body(const nest *n) {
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
