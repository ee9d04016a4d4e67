/* Finds bounds for sizes, and brings axes that have to be equal to one bound. */
#include "frontend/onnx/lengths/lengths.h"
#include <math.h>
#include <stdio.h>

/* An axis of size 1 can have no length. A model may clip a size from data to some huge number, which is no bound. */
enum { LEAST_BOUND = 2, LARGEST_NATURAL_BOUND = 1 << 24, THIN_PADDING = 32 };

static ir_node *scalar_for(onnx_op *o, onnx_size size) {
    return size.length ? note_length(o->scope->importer, size.length, 0, size.bound) : ir_length(o->g, size.bound);
}

ir_node *real_size(onnx_op *o, const ir_node *x, int axis) { return scalar_for(o, size_along(x, axis)); }

static ir_node *within_data_size(onnx_op *o, ir_node *size) {
    int64_t bound = o->scope->importer->data_size;
    if (bound < 0) refuse_setting(o, size, "; give its bound as the dimension \"" KN_ONNX_DATA_SIZE "\"");

    char message[128];
    snprintf(message, sizeof message, "a size that comes from data is above its bound, " KN_ONNX_DATA_SIZE "=%" PRId64,
             bound);
    return note_length(o->scope->importer, ir_check(size, ir_with(IR_LE, size, (double)bound), message), 0, bound);
}

onnx_size bounded_size(onnx_op *o, ir_node *size, int64_t most) {
    onnx_importer *im = o->scope->importer;
    if (can_be_known(o, size)) return (onnx_size){modest(o, integer_of(o, size)), NULL};
    bool from_data = depends_on_data(o, size);
    if (from_data && o->scope->repeats) refuse_setting(o, size, "");

    onnx_span s = tried_span(im, size);
    if (s.low < 0) size = ir_check(size, ir_binary(IR_LE, ir_length(o->g, 0), size), "a size is negative");
    if (most == NO_BOUND && s.high > (from_data ? LARGEST_NATURAL_BOUND : INT32_MAX))
        size = within_data_size(o, size);
    else if (s.high > (double)most)
        size = note_length(im, ir_checked_length(size, 0, most, "a size"), 0, most);

    double high = fmin(s.high, span_of_scalar(im, size).high);
    int64_t bound = high > 0 ? (int64_t)high : 0;
    return (onnx_size){max64(bound, LEAST_BOUND),
                       note_length(im, size, s.low > 0 ? (int64_t)fmin(s.low, high) : 0, bound)};
}

ir_node *with_size(ir_node *x, int axis, onnx_size size) {
    int64_t more = size.bound - x->shape[axis];
    if (more > THIN_PADDING && size.length && x->size) /* padding is written whole, however little a run needs */
        x = ir_slice_at(x, axis, ir_length(x->graph, 0), 1, ir_size_of(x, axis), size.bound);
    else
        x = more > 0 ? ir_pad_zeros(x, axis, 0, more) : ir_slice(x, axis, 0, size.bound, 1);
    return ir_with_length(x, axis, size.length);
}

ir_node *counting_to(onnx_op *o, onnx_size size) {
    return ir_with_length(ir_iota(o->g, KN_I64, IR_DIMS(size.bound), 0), 0, size.length);
}

ir_node *filled_to(onnx_op *o, ir_node *value, ir_node *shape) {
    size_list sizes = sizes_of(o, shape);
    if (sizes.count > KN_MAX_RANK) unsupported(o, "more than %d dimensions", KN_MAX_RANK);
    ir_dims bounds = {.rank = sizes.count};
    ir_lengths lengths = {0};
    for (int d = 0; d < sizes.count; d++) {
        onnx_size size = bounded_size(o, sizes.at[d], NO_BOUND);
        bounds.at[d] = size.bound;
        lengths.at[d] = size.length;
    }
    return ir_with_lengths(ir_broadcast(value, bounds), lengths);
}

ir_node *provided(ir_node *x, ir_node *holds, const char *message) {
    return ir_is_value(holds, 1) ? x : ir_check(x, holds, message);
}

/* Outside subgraphs the outputs carry the check, since one here would hide a quantised operand from its product. */
ir_node *holding_a_window(onnx_op *o, ir_node *x, int axis, int64_t least) {
    if (least < 1 || !ir_length_of(x, axis)) return x;
    ir_node *fits = folded(o, IR_LE, ir_length(o->g, least), real_size(o, x, axis));
    if (o->scope->depth) return provided(x, fits, TOO_SHORT_FOR_A_WINDOW);

    onnx_importer *im = o->scope->importer;
    if (!ir_is_value(fits, 1)) im->windows_fit = im->windows_fit ? ir_binary(IR_AND, im->windows_fit, fits) : fits;
    return x;
}

/* ---- Axes that meet ---- */

ir_node *of_size(onnx_op *o, ir_node *x, int axis, onnx_size size) {
    onnx_size own = size_along(x, axis);
    bool op_checks = own.length ? size.length && own.bound == size.bound : !size.length;
    if (op_checks) return x;

    ir_node *equal = folded(o, IR_EQ, scalar_for(o, own), scalar_for(o, size));
    return with_size(provided(x, equal, "a run-time length differs from the size that it meets"), axis, size);
}

/* The one that says more. */
static onnx_size tighter(onnx_size a, onnx_size b) { return a.length && (!b.length || b.bound < a.bound) ? b : a; }

void meet_along(onnx_op *o, ir_node **a, int a_axis, ir_node **b, int b_axis) {
    if (a_axis < 0 || a_axis >= (*a)->rank || b_axis < 0 || b_axis >= (*b)->rank) return;
    onnx_size size = tighter(size_along(*a, a_axis), size_along(*b, b_axis));
    *a = of_size(o, *a, a_axis, size);
    *b = of_size(o, *b, b_axis, size);
}

static bool is_at_most_one(onnx_op *o, const ir_node *x, int axis) {
    if (!ir_length_of(x, axis)) return x->shape[axis] == 1;
    return span_of_scalar(o->scope->importer, real_size(o, x, axis)).high <= 1;
}

/* A length that can exceed 1 is never broadcast: the run fails if it would have to be. */
static void meet_from_back(onnx_op *o, int count, ir_node **values, int back) {
    onnx_size size = {-1, NULL};
    for (int i = 0; i < count; i++) {
        int axis = values[i] ? values[i]->rank - back : -1;
        if (axis < 0 || is_at_most_one(o, values[i], axis)) continue;
        size = size.bound < 0 ? size_along(values[i], axis) : tighter(size, size_along(values[i], axis));
    }

    for (int i = 0; i < count && size.bound >= 0; i++) {
        int axis = values[i] ? values[i]->rank - back : -1;
        if (axis >= 0)
            values[i] = of_size(o, values[i], axis, is_at_most_one(o, values[i], axis) ? (onnx_size){1, NULL} : size);
    }
}

void meet_broadcasting(onnx_op *o, int count, ir_node **values, int skipped) {
    for (int back = skipped + 1; back <= KN_MAX_RANK && o->g->has_lengths; back++)
        meet_from_back(o, count, values, back);
}

void expect_fixed(onnx_op *o, const ir_node *x, unsigned axes) {
    for (int d = 0; x && d < x->rank; d++)
        if (axes >> d & 1 && ir_length_of(x, d)) unsupported(o, "a run-time length on axis %d", d);
}
