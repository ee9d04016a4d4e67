/* Ops that keep those elements that the data choose. Their results have lengths, and room for all. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/sizes.h"
#include <math.h>

/* Zeros take the place of what does not exist. The op is then built for x's sizes as they are now. */
static ir_node *at_its_bounds(onnx_op *o, ir_node *x) {
    x = ir_without_lengths(x);
    modest(o, integer_of(o, count_along(o, x, all_axes(x))));
    return x;
}

static ir_node *flattened(ir_node *x) { return merge_axes(x, 0, x->rank); }

/* The places of the true elements of a vector without a length, in order. */
static ir_node *true_places(onnx_op *o, ir_node *flags) {
    int64_t room = flags->size;
    ir_node *ones = ir_cast(flags, KN_I32), *count = ir_cast(lone(o, ir_reduce(IR_ADD, ones, 1)), KN_I64);
    if (o->scope->repeats && !constant_data(o, count)) unsupported(o, "a data-dependent shape inside a loop");
    if (!room) return ir_full(o->g, KN_I64, IR_DIMS(0), 0);

    ir_node *slots = ir_select(flags, ir_with(IR_SUB, ir_cumsum(ones, 0), 1), ir_like(ones, (double)room));
    ir_node *zeros = ir_full(o->g, KN_I64, IR_DIMS(room + 1), 0);
    ir_node *places = ir_scatter(zeros, slots, ir_iota(o->g, KN_I64, IR_DIMS(room), 0), 0, false);
    if (!constant_data(o, count)) note_length(o->scope->importer, count, 0, room);
    return with_size(places, 0, bounded_size(o, count, room));
}

static ir_node *coordinate(ir_node *places, const ir_node *x, int axis) {
    ir_node *outer = ir_with(IR_DIV, places, (double)dims_size(x->rank - axis - 1, x->shape + axis + 1));
    return axis ? ir_with(IR_REM, outer, (double)x->shape[axis]) : outer;
}

/* Places are not checked. */
static ir_node *picked(ir_node *x, ir_node *places, int axis) {
    return ir_gather(x, ir_broadcast(along(places, axis, x->rank), ir_dims_with(ir_dims_of(x), axis, places->size)),
                     axis);
}

static ir_node *non_zero(onnx_op *o) {
    ir_node *flags = at_its_bounds(o, ir_cast(o->in[0], KN_BOOL)), *places = true_places(o, flattened(flags));
    if (!flags->rank) return ir_unsqueeze(places, 0);

    ir_node *rows[IR_MAX_RANK];
    for (int d = 0; d < flags->rank; d++) rows[d] = coordinate(places, flags, d);
    return kn_stack(flags->rank, rows, 0);
}

/* Without the attribute, the axis is that of the flattened input. */
static ir_node *input_by_axis(onnx_op *o, int *axis) {
    bool has_axis = attribute(o, "axis", ATTRIBUTE_INT) != NULL;
    *axis = has_axis ? axis_in(o, required_int(o, "axis"), o->in[0]->rank) : 0;
    return has_axis ? o->in[0] : flattened(o->in[0]);
}

static ir_node *compress(onnx_op *o) {
    int axis;
    ir_node *x = input_by_axis(o, &axis);
    expect_rank(o, o->in[1], 1, 1);
    ir_node *flags = at_its_bounds(o, ir_cast(o->in[1], KN_BOOL));
    flags = ir_slice(flags, 0, 0, min64(flags->size, x->shape[axis]), 1);
    if (ir_length_of(x, axis))
        flags = kn_and(flags, kn_lt(ir_iota(o->g, KN_I64, ir_dims_of(flags), 0), ir_length_of(x, axis)));
    return picked(x, true_places(o, flags), axis);
}

/* ---- Unique ---- */

static void sort_by_column(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    out[0] = ir_gather(in[0], ir_unary(IR_ARGSORT, ir_gather(in[1], in[0], 0)), 0);
}

/* The order of the rows as words, by a stable sort for each column from the last. */
static ir_node *order_of_rows(onnx_op *o, ir_node *rows) {
    ir_node *order = counting_to(o, size_along(rows, 0)), *columns = kn_transpose(rows, 0, 1), *sorted;
    if (rows->shape[1] == 1) return ir_unary(IR_ARGSORT, ir_squeeze(rows, 1));
    kn_scan_options options = {sizeof options, 1, &order, 1, &columns, 0, true, -1, NULL};
    return kn_scan(o->g, sort_by_column, NULL, &options, &sorted);
}

/* For each group of equal rows, and for each row. */
typedef struct groups {
    ir_node *firsts, *counts, *of_row;
} groups;

static groups sorted_groups(onnx_op *o, ir_node *rows) {
    ir_node *order = order_of_rows(o, rows), *sorted = picked(rows, order, 0);
    ir_node *each = counting_to(o, size_along(rows, 0));
    ir_node *differs = kn_ne(sorted, picked(sorted, ir_with(IR_SUB, each, 1), 0));
    ir_node *is_first = kn_or(ir_squeeze(ir_reduce(IR_MAX, differs, 2), 1), ir_with(IR_EQ, each, 0));

    ir_node *starts = true_places(o, at_its_bounds(o, is_first));
    ir_node *next = ir_with(IR_ADD, counting_to(o, size_along(starts, 0)), 1);
    ir_node *ends = choose(kn_lt(next, ir_size_of(starts, 0)), ir_gather(starts, next, 0), ir_size_of(rows, 0));
    ir_node *numbers = ir_with(IR_SUB, ir_cumsum(ir_cast(is_first, KN_I64), 0), 1);
    return (groups){ir_gather(order, starts, 0), kn_sub(ends, starts), ir_scatter(each, order, numbers, 0, false)};
}

static groups in_order_of_appearance(groups g) {
    ir_node *order = ir_unary(IR_ARGSORT, g.firsts);
    return (groups){ir_gather(g.firsts, order, 0), ir_gather(g.counts, order, 0),
                    ir_gather(ir_unary(IR_ARGSORT, order), g.of_row, 0)};
}

static ir_node *unique(onnx_op *o) {
    int axis;
    ir_node *x = input_by_axis(o, &axis), *none = ir_full(o->g, KN_I64, IR_DIMS(0), 0);
    if (!x->size && x->shape[axis]) unsupported(o, "slices without elements");

    groups g = {none, none, none};
    ir_node *rows = ir_with_lengths(ir_move_axis(ir_widen(x), axis, 0), (ir_lengths){.at = {ir_length_of(x, axis)}});
    if (x->size) g = sorted_groups(o, merge_axes(rows, 1, x->rank));
    if (x->size && !flag_attribute(o, "sorted", true)) g = in_order_of_appearance(g);
    o->out[1] = g.firsts;
    o->out[2] = g.of_row;
    o->out[3] = g.counts;
    return x->size ? picked(x, g.firsts, axis) : x;
}

/* ---- NonMaxSuppression. Each step takes the best box that is left, for all images and classes at once. ---- */

enum { BOXES, SCORES, MOST_BOXES, MOST_OVERLAP, LEAST_SCORE };
enum { STEP, LEFT, TAKEN, CARRIED };

/* Values are [images, classes or 1, boxes]. */
typedef struct suppression {
    ir_node *scores, *low[2], *high[2], *area;
    ir_node *most_boxes, *most_overlap;
} suppression;

static void read_boxes(onnx_op *o, suppression *s, ir_node *boxes) {
    for (int d = 0; d < 2; d++) {
        ir_node *a = kn_transpose(ir_slice(boxes, 2, d, 1, 1), 1, 2);
        ir_node *b = kn_transpose(ir_slice(boxes, 2, 2 + d, 1, 1), 1, 2), *half = ir_with(IR_MUL, b, 0.5);
        bool is_centred = flag_attribute(o, "center_point_box", false);
        s->low[d] = is_centred ? kn_sub(a, half) : ir_binary(IR_MIN, a, b);
        s->high[d] = is_centred ? kn_add(a, half) : ir_binary(IR_MAX, a, b);
    }
    s->area = kn_mul(kn_sub(s->high[0], s->low[0]), kn_sub(s->high[1], s->low[1]));
}

static ir_node *overlaps_too_much(const suppression *s, ir_node *best) {
    ir_node *sides[2];
    for (int d = 0; d < 2; d++) {
        ir_node *low = apply(IR_MAX, s->low[d], ir_gather(spread(s->low[d], s->scores), best, 2));
        ir_node *high = apply(IR_MIN, s->high[d], ir_gather(spread(s->high[d], s->scores), best, 2));
        sides[d] = kn_relu(kn_sub(high, low));
    }
    ir_node *shared = kn_mul(sides[0], sides[1]);
    ir_node *joined = kn_sub(kn_add(s->area, ir_gather(spread(s->area, s->scores), best, 2)), shared);
    return kn_gt(kn_div(shared, joined), s->most_overlap);
}

static void has_boxes_left(const kn_value *in, kn_value *out, void *context) {
    const suppression *s = context;
    out[0] = kn_and(kn_lt(in[STEP], s->most_boxes), kn_any(in[LEFT]));
}

static void take_best_box(const kn_value *in, kn_value *out, void *context) {
    const suppression *s = context;
    ir_node *left = in[LEFT], *numbers = ir_iota(left->graph, KN_I32, ir_dims_of(left), 2);
    ir_node *top = ir_reduce(IR_MAX, ir_select(left, s->scores, ir_like(s->scores, -INFINITY)), 1U << 2);
    ir_node *none = ir_like(numbers, INT32_MAX);
    ir_node *best = ir_reduce(IR_MIN, ir_select(kn_and(left, kn_eq(s->scores, top)), numbers, none), 1U << 2);

    out[STEP] = ir_with(IR_ADD, in[STEP], 1);
    out[LEFT] = kn_and(left, kn_not(kn_or(kn_eq(numbers, best), overlaps_too_much(s, best))));
    out[TAKEN] = ir_scatter(in[TAKEN], spread(in[STEP], best), best, 2, false);
}

static ir_node *setting_or(onnx_op *o, int index, kn_dtype type, double fallback) {
    ir_node *given = o->in[index];
    return given && given->size ? ir_cast(lone(o, given), type) : ir_full(o->g, type, IR_NO_DIMS, fallback);
}

/* [images, classes, steps]: each step's box, or INT32_MAX. */
static ir_node *taken_boxes(onnx_op *o, ir_node *boxes, ir_node *scores) {
    suppression s = {.scores = at_its_bounds(o, scores),
                     .most_boxes = setting_or(o, MOST_BOXES, KN_I64, 0),
                     .most_overlap = setting_or(o, MOST_OVERLAP, scores->dtype, 0)};
    read_boxes(o, &s, ir_without_lengths(boxes));
    int64_t steps = scores->shape[2];
    if (constant_data(o, s.most_boxes)) steps = max64(0, min64(steps, integer_of(o, s.most_boxes)));
    ir_node *taken = ir_full(o->g, KN_I32, ir_dims_with(ir_dims_of(scores), 2, steps), INT32_MAX);
    if (!taken->size) return taken;

    bool has_least = o->in[LEAST_SCORE] && o->in[LEAST_SCORE]->size;
    ir_node *left = has_least ? kn_gt(scores, setting_or(o, LEAST_SCORE, scores->dtype, 0)) : kn_eq(scores, scores);
    ir_node *carries[] = {ir_length(o->g, 0), ir_without_lengths(left), taken}, *results[CARRIED];
    kn_while(o->g, has_boxes_left, take_best_box, &s,
             &(kn_while_options){sizeof(kn_while_options), CARRIED, carries, -1}, results);
    ir_node *is_share = kn_and(kn_ge(s.most_overlap, kn_scalar(o->g, 0)), ir_with(IR_LE, s.most_overlap, 1));
    return ir_check(results[TAKEN], is_share, "iou_threshold is not between 0 and 1");
}

static ir_node *non_max_suppression(onnx_op *o) {
    ir_node *boxes = ir_unary(IR_DETACH, o->in[BOXES]), *scores = ir_unary(IR_DETACH, o->in[SCORES]);
    expect_rank(o, boxes, 3, 3);
    expect_rank(o, scores, 3, 3);
    boxes = of_size(o, boxes, 2, (onnx_size){4, NULL});
    meet_along(o, &boxes, 0, &scores, 0);
    meet_along(o, &boxes, 1, &scores, 2);
    if (boxes->shape[2] != 4 || boxes->shape[0] != scores->shape[0] || boxes->shape[1] != scores->shape[2])
        invalid(o, "the boxes %s do not fit the scores %s", IR_TYPE(boxes), IR_TYPE(scores));
    ir_node *fit =
        kn_and(kn_eq(ir_size_of(boxes, 0), ir_size_of(scores, 0)), kn_eq(ir_size_of(boxes, 1), ir_size_of(scores, 2)));
    if (boxes->lengths) boxes = ir_check(boxes, fit, "the boxes and the scores differ in number");

    ir_node *taken = taken_boxes(o, boxes, scores), *all = flattened(taken);
    if (!taken->size) return ir_full(o->g, KN_I64, IR_DIMS(0, 3), 0);
    ir_node *places = true_places(o, ir_with(IR_NE, all, INT32_MAX));
    ir_node *columns[] = {coordinate(places, taken, 0), coordinate(places, taken, 1),
                          ir_cast(ir_gather(all, places, 0), KN_I64)};
    return kn_stack(3, columns, 1);
}

const onnx_rule onnx_selection_rules[] = {
    {"Compress", 9, "XS", AS_GIVEN, compress, 0, "axis"},
    {"NonMaxSuppression", 10, "XXsss", ON_FLOATS, non_max_suppression, 0, "center_point_box?"},
    {"NonZero", 9, "X", AS_GIVEN, non_zero, 0, ""},
    {"Unique", 11, "X", AS_GIVEN, unique, 0, "axis sorted?"},
    {0}};
