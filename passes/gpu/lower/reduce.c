/* Reductions and running sums. Threads that share a result meet in a fixed order: within a warp by shuffles, and
 * between warps through shared memory. */
#include "passes/lower/reduce.h"
#include "passes/gpu/lower/threads.h"

/* The bits of a thread's number that do not change which result it works on. */
static int sharing_bits(const stage *s) {
    int bits = 0;
    for (int d = 0; d < s->threads.count; d++)
        if (s->axes[s->threads.digits[d].axis].kind != AXIS_OUTPUT)
            bits |= (s->threads.digits[d].threads - 1) * digit_weight(&s->threads, d);
    return bits;
}

/* Shuffles move 32 bits. */
static lir_value exchanged(lir_function *f, lir_value x, int bits) {
    kn_dtype dtype = lir_dtype(f, x);
    int width = dtype == KN_BOOL ? 1 : dtype_bits(dtype);
    if (lir_lanes(f, x) > 1) {
        lir_value result = x, numbers = lir_ramp(f, KN_I32, lir_lanes(f, x));
        for (int lane = 0; lane < lir_lanes(f, x); lane++) {
            lir_value own = lir_splat(f, exchanged(f, lir_pick(f, x, lane, 1, 1), bits), lir_lanes(f, x));
            result = lir_select(f, lir_with(f, LIR_EQ, numbers, lane), own, result);
        }
        return result;
    }
    if (width == 64) return lir_regroup(f, exchanged(f, lir_regroup(f, x, KN_I32), bits), dtype);

    lir_value word = width == 32 ? lir_bitcast(f, x, KN_I32) : lir_convert(f, x, KN_I32);
    word = lir_emit(f, (lir_instruction){.op = LIR_EXCHANGE, .dtype = KN_I32, .operands = {word}, .number.i = bits});
    return width == 32  ? lir_bitcast(f, word, dtype)
           : width == 1 ? lir_with(f, LIR_NE, word, 0)
                        : lir_convert(f, word, dtype);
}

static lir_value slot_of(const nest *n, lir_value thread) {
    return lir_offset(n->f, exchange_area(n), lir_with(n->f, LIR_MUL, thread, GPU_WIDEST_LOAD_BYTES), KN_U8);
}

static void publish(const nest *n, lir_value value) {
    lir_store(n->f, slot_of(n, thread_number(n->f, n->stage->kernel)), value, 0);
    barrier(n->f);
}

/* Only the thread whose sharing bits are 0 is sure to get the whole. */
static lir_value gathered(nest *n, lir_value sum, int bits) {
    lir_function *f = n->f;
    for (int bit = 1; bit < GPU_WARP; bit *= 2)
        if (bits & bit) sum = joined_terms(n, sum, exchanged(f, sum, bit));
    int warps = bits & -GPU_WARP;
    if (!warps) return sum;

    publish(n, sum);
    lir_value first = lir_with(f, LIR_AND, thread_number(f, n->stage->kernel), ~bits);
    for (int other = GPU_WARP; other <= warps; other += GPU_WARP) {
        if (other & ~warps) continue;
        lir_value slot = slot_of(n, lir_with(f, LIR_ADD, first, other));
        sum = joined_terms(n, sum, lir_load(f, slot, lir_dtype(f, sum), lir_lanes(f, sum), 0));
    }
    barrier(f);
    return sum;
}

void spread_reduction(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    int bits = sharing_bits(s);
    lir_value takes_part = enter_box(n);
    bool across_lanes = n->lanes > 1 && s->axes[n->vector_axis].kind == AXIS_REDUCED;
    open_loops results = open_box(n, AXIS_OUTPUT, true);
    lir_value is_inside = both(f, takes_part, results.are_inside);

    accumulator acc = start_accumulator(n, n->lanes, across_lanes, 1 << __builtin_popcount((unsigned)bits));
    only_if(f, is_inside);
    open_loops terms = open_box(n, AXIS_REDUCED, false);
    add_next_terms(n, &acc);
    close_box(n, &terms);
    end_only_if(f, is_inside);
    forget_values(n);

    if (across_lanes) n->lanes = 1;
    lir_value sum = gathered(n, reduced_value(n, &acc, 0), bits);
    lir_value is_first = bits ? lir_with(f, LIR_EQ, lir_with(f, LIR_AND, thread_number(f, s->kernel), bits), 0) : 0;
    lir_value stores = both(f, is_inside, is_first);
    only_if(f, stores);
    store_result(n, with_epilogue(n, sum));
    end_only_if(f, stores);
    close_box(n, &results);
}

/* ---- Running sums. Each thread adds up a stretch, and then goes over it again from the sum of those before. ---- */

typedef struct stretch {
    int axis;
    lir_value start, end, total; /* the last is a variable */
} stretch;

static void add_stretch(nest *n, const stretch *own, lir_value is_inside, bool stores) {
    lir_function *f = n->f;
    only_if(f, is_inside);
    hoist(n);
    bind_axis(n, own->axis, lir_for(f, LIR_SERIAL, own->start, own->end, 1));
    lir_value term = lir_convert(f, evaluate(n, n->stage->value), total_type(n));
    lir_value total = plus(f, lir_get(f, own->total), term);
    lir_set(f, own->total, total);
    if (stores) store_result(n, lir_convert(f, total, n->stage->accesses.items[0].buffer->dtype));
    close_axis(n, own->axis);
    end_only_if(f, is_inside);
    forget_values(n);
}

static void start_from_earlier_stretches(nest *n, const stretch *own, int digit, lir_value nothing) {
    lir_function *f = n->f;
    int weight = digit_weight(&n->stage->threads, digit);
    lir_value thread = thread_number(f, n->stage->kernel);
    publish(n, lir_get(f, own->total));
    lir_set(f, own->total, nothing);

    lir_value first = minus(f, thread, lir_with(f, LIR_MUL, digit_of_thread(n, digit), weight));
    lir_value slot = slot_of(n, lir_for(f, LIR_REDUCTION, first, thread, weight));
    lir_set(f, own->total, plus(f, lir_get(f, own->total), lir_load(f, slot, total_type(n), 1, 0)));
    lir_end(f);
    barrier(f);
}

void spread_running_sum(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    int digit = 0;
    while (s->axes[s->threads.digits[digit].axis].kind != AXIS_SERIAL) digit++;
    int axis = s->threads.digits[digit].axis, threads = s->threads.digits[digit].threads;

    lir_value takes_part = enter_box(n), count = n->ranges[axis].count;
    open_loops results = open_box(n, AXIS_OUTPUT, true);
    lir_value is_inside = both(f, takes_part, results.are_inside);
    lir_value each = lir_quotient(f, lir_with(f, LIR_ADD, count, threads - 1), threads);
    lir_value start = times(f, digit_of_thread(n, digit), each);
    lir_value nothing = lir_constant(f, total_type(n), ir_identity(IR_ADD, total_type(n)));
    stretch own = {axis, start, lir_min(f, plus(f, start, each), count), lir_variable(f, nothing)};

    if (threads > 1) {
        add_stretch(n, &own, is_inside, false);
        start_from_earlier_stretches(n, &own, digit, nothing);
    }
    add_stretch(n, &own, is_inside, true);
    close_box(n, &results);
}
