/* Loops that a block's threads share. */
#include "passes/gpu/lower/threads.h"

/* The mask tells LLVM its range. */
lir_value thread_number(lir_function *f, const kernel *k) {
    lir_value number = lir_emit(f, (lir_instruction){.op = LIR_THREAD, .dtype = KN_I32});
    return lir_convert(f, lir_with(f, LIR_AND, number, k->threads - 1), lir_index_type(f));
}

lir_value block_number(lir_function *f, const kernel *k) {
    lir_value number = lir_emit(f, (lir_instruction){.op = LIR_BLOCK, .dtype = KN_I32});
    return lir_with_bits(f, LIR_SUB, lir_convert(f, number, lir_index_type(f)), k->first_block);
}

lir_value thread_in_grid(lir_function *f, const kernel *k) {
    lir_value before = lir_with(f, LIR_MUL, block_number(f, k), k->threads);
    return plus(f, before, thread_number(f, k));
}

void barrier(lir_function *f) { lir_emit(f, (lir_instruction){.op = LIR_BARRIER, .dtype = LIR_VOID}); }

lir_value exchange_area(const nest *n) { return lir_pointer(n->f, LIR_SHARED, n->stage->kernel->panel_offset); }

lir_value both(lir_function *f, lir_value a, lir_value b) { return a && b ? lir_binary(f, LIR_AND, a, b) : a ? a : b; }

void only_if(lir_function *f, lir_value condition) {
    if (condition) lir_if(f, condition);
}

void end_only_if(lir_function *f, lir_value condition) {
    if (condition) lir_end(f);
}

/* ---- Boxes ---- */

static bool starts_aligned(buffer *b) {
    b = memory_of(b);
    return !b->parent || (buffer_bytes(b) % KN_CUDA_ALIGNMENT == 0 && starts_aligned(b->parent));
}

static bool is_aligned(const nest *n, const stage_access *x) {
    int64_t terms = x->index.offset | (x->writes ? n->stage->partial_stride : 0);
    for (int a = 0; a < n->stage->axis_count; a++) terms |= a == n->vector_axis ? 0 : x->index.stride[a];
    return x->buffer && starts_aligned(x->buffer) && terms % n->lanes == 0;
}

lir_value enter_box(nest *n) {
    const stage *s = n->stage;
    n->lanes = s->threads.lanes;
    n->vector_axis = s->threads.digits[0].axis;
    bool *aligned = ARENA_NEW(n->f->arena, bool, s->accesses.count);
    EACH (x, s->accesses) aligned[x_at] = n->lanes > 1 && is_aligned(n, &x);
    n->is_aligned = aligned;

    int threads = box_threads(&s->threads);
    return threads < s->kernel->threads ? lir_with(n->f, LIR_LT, thread_number(n->f, s->kernel), threads) : 0;
}

int digit_weight(const thread_box *box, int digit) {
    int weight = 1;
    for (int d = 0; d < digit; d++) weight *= box->digits[d].threads;
    return weight;
}

lir_value digit_of_thread(const nest *n, int digit) {
    const thread_box *box = &n->stage->threads;
    lir_value above = lir_quotient(n->f, thread_number(n->f, n->stage->kernel), digit_weight(box, digit));
    return lir_remainder(n->f, above, box->digits[digit].threads);
}

/* The loop is the same for all threads, so that it can be unrolled. Returns whether the index is in the range. */
static lir_value open_digit(nest *n, int digit) {
    lir_function *f = n->f;
    const thread_box *box = &n->stage->threads;
    int axis = box->digits[digit].axis, lanes = digit ? 1 : box->lanes, step = lanes * box->digits[digit].threads;
    const range *r = &n->ranges[axis];
    lir_value own = lir_with(f, LIR_MUL, digit_of_thread(n, digit), lanes);
    lir_loop_kind kind = n->stage->axes[axis].kind == AXIS_OUTPUT ? LIR_PARALLEL : LIR_REDUCTION;

    lir_value zero = lir_index(f, 0), end = r->most <= step ? lir_index(f, step) : r->count;
    lir_value index = plus(f, lir_for_some(f, kind, zero, end, step), own);
    bind_axis(n, axis, index);
    bool is_even = step == lanes || (r->most % step == 0 && r->least % step == 0 && !r->is_narrowed);
    return is_even ? 0 : lir_binary(f, LIR_LT, index, r->count);
}

open_loops open_box(nest *n, axis_kind kind, bool in_step) {
    const thread_box *box = &n->stage->threads;
    open_loops loops = {0};
    for (int d = box->count - 1; d >= 0; d--) {
        if (n->stage->axes[box->digits[d].axis].kind != kind) continue;
        if (!in_step) hoist(n);
        lir_value is_inside = open_digit(n, d);
        loops.at[loops.count].axis = box->digits[d].axis;
        loops.at[loops.count++].is_inside = in_step ? 0 : is_inside;
        if (in_step) loops.are_inside = both(n->f, loops.are_inside, is_inside);
        if (!in_step) only_if(n->f, is_inside);
    }
    return loops;
}

void close_box(nest *n, const open_loops *loops) {
    for (int i = loops->count - 1; i >= 0; i--) {
        end_only_if(n->f, loops->at[i].is_inside);
        close_axis(n, loops->at[i].axis);
    }
}

/* ---- Flat indices ---- */

struct axis_list list_of_kind(const stage *s, axis_kind kind) {
    axis_order order = order_axes(s, axes_of_kind(s, kind));
    struct axis_list list = {order.count, {0}};
    for (int i = 0; i < order.count; i++) list.at[i] = order.axes[i];
    return list;
}

lir_value flat_count(const nest *n, const struct axis_list *axes) {
    lir_value count = lir_index(n->f, 1);
    for (int i = 0; i < axes->count; i++) count = times(n->f, n->ranges[axes->at[i]].count, count);
    return count;
}

void bind_flat(nest *n, const struct axis_list *axes, lir_value index) {
    for (int i = axes->count - 1; i >= 0; i--)
        bind_axis(n, axes->at[i], index && i ? take_digit(n->f, &index, n->ranges[axes->at[i]].count) : index);
}
