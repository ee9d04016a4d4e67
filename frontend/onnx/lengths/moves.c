/* Ops that move elements by amounts that only a run knows. */
#include "frontend/onnx/lengths/lengths.h"

ir_node *expand_at_run_time(onnx_op *o) {
    ir_node *both[] = {o->in[0], filled_to(o, ir_full(o->g, KN_BOOL, IR_NO_DIMS, 0), o->in[1])};
    meet_broadcasting(o, 2, both, 0);
    broadcast_together(2, both);

    ir_node *y = both[0];
    for (int d = 0; d < y->rank; d++) {
        ir_node *own = ir_length_of(y, d), *wanted = ir_length_of(both[1], d);
        if (own && wanted) y = provided(y, folded(o, IR_EQ, own, wanted), "a run-time length differs from the shape");
        if (!own) y = ir_with_length(y, d, wanted);
    }
    return y;
}

ir_node *tile_at_run_time(onnx_op *o) {
    ir_node *x = o->in[0];
    size_list repeats = sizes_of(o, o->in[1]);
    if (repeats.count != x->rank) invalid(o, "%d repeats do not fit %s", repeats.count, IR_TYPE(x));
    for (int turn = 0; turn < 2 * x->rank; turn++) { /* as in kn_tile, the axes with lengths come last */
        int d = turn % x->rank;
        if ((ir_length_of(o->in[0], d) != NULL) != (turn >= x->rank)) continue;
        onnx_size times = bounded_size(o, repeats.at[d], NO_BOUND);
        ir_node *copies = ir_broadcast(ir_unsqueeze(x, d), ir_dims_insert(ir_dims_of(x), d, times.bound));
        x = merge_axes(ir_with_length(copies, d, times.length), d, d + 2);
    }
    return x;
}

/* ---- Slices ---- */

/* `count` elements from `start` on, all of which x has. */
static ir_node *part_of(onnx_op *o, ir_node *x, int axis, ir_node *start, ir_node *count, int64_t step) {
    onnx_size size = bounded_size(o, count, ceil_div(x->shape[axis], step < 0 ? -step : step));
    if (!size.bound) return ir_slice(x, axis, 0, 0, 1);

    bool is_view = is_settled(start) && step > 0 && settled_size(start) + (size.bound - 1) * step < x->shape[axis];
    if (is_view) return ir_with_length(ir_slice(x, axis, settled_size(start), size.bound, step), axis, size.length);
    return ir_slice_at(x, axis, start, step, size.length, size.bound);
}

static ir_node *clamped(onnx_op *o, ir_node *x, int64_t low, ir_node *high) {
    return folded(o, IR_MIN, folded_with(o, IR_MAX, x, low), high);
}

static ir_node *from_the_front(onnx_op *o, ir_node *place, const ir_node *x, int axis) {
    place = clamped(o, place, -x->shape[axis] - 1, ir_length(o->g, x->shape[axis]));
    ir_node *from_end = folded(o, IR_ADD, place, real_size(o, x, axis));
    return simplified(o, ir_select(folded_with(o, IR_LT, place, 0), from_end, place));
}

/* How many of 0, step, 2 * step, ... lie below `span`. */
static ir_node *steps_below(onnx_op *o, ir_node *span, int64_t step) {
    return folded_with(o, IR_DIV, folded_with(o, IR_ADD, folded_with(o, IR_MAX, span, 0), step - 1), step);
}

ir_node *slice_at_run_time(onnx_op *o, ir_node *x, int axis, ir_node *start, ir_node *end, int64_t step) {
    if (!x->shape[axis]) return x;
    step = max64(-x->shape[axis], min64(step, x->shape[axis]));
    ir_node *last = folded_with(o, IR_SUB, real_size(o, x, axis), step < 0);
    start = from_the_front(o, start, x, axis);
    end = clamped(o, from_the_front(o, end, x, axis), step > 0 ? 0 : -1, last);
    start = step > 0 ? folded_with(o, IR_MAX, start, 0) : clamped(o, start, 0, last);

    ir_node *span = step > 0 ? folded(o, IR_SUB, end, start) : folded(o, IR_SUB, start, end);
    return part_of(o, x, axis, start, steps_below(o, span, step < 0 ? -step : step), step);
}

ir_node *split_at_run_time(onnx_op *o, int axis) {
    ir_node *x = o->in[0], *total = real_size(o, x, axis), *start = ir_length(o->g, 0);
    int count = o->node->outputs.count;
    size_list sizes = moved_sizes(o, "split", 13, 1);
    int64_t stated = sizes.count > 0 ? sizes.count : int_attribute(o, "num_outputs", count);
    if (count == 0 || stated != count) invalid(o, "it has %d outputs for %" PRId64 " parts", count, stated);

    ir_node *even = o->opset < 18 ? folded_with(o, IR_DIV, total, count) : steps_below(o, total, count);
    ir_node **starts = ir_nodes(o->g, count + 1);
    for (int i = 0; i < count; i++) {
        starts[i] = start;
        start = sizes.count > 0 ? folded(o, IR_ADD, start, sizes.at[i])
                                : folded(o, IR_MIN, folded_with(o, IR_MUL, even, i + 1), total);
    }
    starts[count] = start;

    x = provided(x, folded(o, IR_EQ, start, total), "the parts do not add up to the axis");
    for (int i = 0; i < count; i++)
        o->out[i] = part_of(o, x, axis, starts[i], folded(o, IR_SUB, starts[i + 1], starts[i]), 1);
    return o->out[0];
}

/* ---- Padding ---- */

static ir_node *modulo(ir_node *x, ir_node *period) { return kn_mod(x, ir_with(IR_MAX, period, 1)); }

/* Where each place, which counts from the first of `size` elements, finds its own. */
static ir_node *source_places(ir_node *places, ir_node *size, const char *mode) {
    ir_node *last = ir_length_plus(size, -1);
    if (same(mode, "wrap")) return modulo(places, size);
    if (same(mode, "reflect"))
        return apply(IR_SUB, last, kn_abs(apply(IR_SUB, modulo(places, kn_add(last, last)), last)));
    return apply(IR_MIN, ir_with(IR_MAX, places, 0), last);
}

ir_node *pad_at_run_time(onnx_op *o, ir_node *x, int axis, ir_node *const *amounts, const char *mode, ir_node *value) {
    ir_node *size = real_size(o, x, axis), *before = amounts[0], *after = amounts[1];
    onnx_size padded = bounded_size(o, folded(o, IR_ADD, folded(o, IR_ADD, size, before), after), NO_BOUND);
    if (!x->shape[axis]) unsupported(o, "run-time padding of an empty axis");

    if (same(mode, "constant") && ir_is_value(before, 0) && ir_is_value(value, 0)) return with_size(x, axis, padded);

    /* Negative amounts cut first. */
    ir_node *first = folded(o, IR_SUB, ir_length(o->g, 0), folded_with(o, IR_MIN, before, 0));
    ir_node *kept = folded(o, IR_ADD, folded(o, IR_SUB, size, first), folded_with(o, IR_MIN, after, 0));
    ir_node *places = along(apply(IR_SUB, counting_to(o, padded), folded_with(o, IR_MAX, before, 0)), axis, x->rank);
    ir_node *sources = apply(IR_ADD, source_places(places, kept, mode), first);
    ir_node *y = ir_gather(x, ir_broadcast(sources, ir_dims_with(ir_dims_of(x), axis, padded.bound)), axis);

    if (!same(mode, "constant"))
        return provided(y, folded(o, IR_LT, ir_length(o->g, 0), kept), "an empty axis has nothing to pad with");
    return choose(ir_binary(IR_AND, ir_binary(IR_LE, ir_like(places, 0), places), apply(IR_LT, places, kept)), y,
                  value);
}

/* ---- Range ---- */

static ir_node *range_count(onnx_op *o) {
    ir_node *start = scalar_of(o, o->in[0]), *limit = scalar_of(o, o->in[1]);
    double step = real_of(o, o->in[2]);
    if (step == 0) invalid(o, "the step is 0");

    ir_node *from = as_whole_number(o, start), *to = as_whole_number(o, limit);
    ir_node *whole_step = as_whole_number(o, scalar_of(o, o->in[2]));
    if (from && to && whole_step) {
        int64_t stride = modest(o, settled_size(whole_step));
        return steps_below(o, stride > 0 ? folded(o, IR_SUB, to, from) : folded(o, IR_SUB, from, to),
                           stride > 0 ? stride : -stride);
    }
    ir_node *steps = ir_with(IR_DIV, ir_binary(IR_SUB, ir_cast(limit, KN_F64), ir_cast(start, KN_F64)), step);
    return folded_with(o, IR_MAX, ir_cast(ir_unary(IR_CEIL, steps), KN_I64), 0);
}

ir_node *range_at_run_time(onnx_op *o) {
    ir_node *steps = ir_cast(counting_to(o, bounded_size(o, range_count(o), NO_BOUND)), o->in[0]->dtype);
    return apply(IR_ADD, apply(IR_MUL, steps, lone(o, o->in[2])), lone(o, o->in[0]));
}
