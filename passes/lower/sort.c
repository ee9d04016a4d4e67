/* Sorts each row's positions in place, by heapsort: it needs no memory, and breaking ties by position makes it stable.
 */
#include "passes/lower/nest.h"

typedef struct heap {
    nest *nest;
    int axis;
} heap;

static lir_value slot(const heap *h, lir_value position) {
    bind_axis(h->nest, h->axis, position);
    return address_of(h->nest, 0);
}

static lir_value position_at(const heap *h, lir_value place) {
    return lir_convert(h->nest->f, lir_load(h->nest->f, slot(h, place), KN_I64, 1, 0), lir_index_type(h->nest->f));
}

static void put(const heap *h, lir_value place, lir_value position) {
    lir_value pointer = slot(h, place);
    lir_store(h->nest->f, pointer, lir_convert(h->nest->f, position, KN_I64), 0);
}

static lir_value key_of(const heap *h, lir_value position) {
    bind_axis(h->nest, h->axis, position);
    return evaluate(h->nest, h->nest->stage->value);
}

/* a < b, with NaN above every number. */
static lir_value below(lir_function *f, lir_value a, lir_value b) {
    lir_value less = lir_binary(f, LIR_LT, a, b), a_is_number = lir_binary(f, LIR_EQ, a, a);
    return lir_binary(f, LIR_OR, less, lir_binary(f, LIR_AND, a_is_number, lir_binary(f, LIR_NE, b, b)));
}

static lir_value precedes(const heap *h, lir_value i, lir_value j) {
    lir_function *f = h->nest->f;
    lir_value a = key_of(h, i), b = key_of(h, j), less = below(f, a, b);
    lir_value not_greater = lir_with(f, LIR_XOR, below(f, b, a), 1);
    return lir_binary(f, LIR_OR, less, lir_binary(f, LIR_AND, not_greater, lir_binary(f, LIR_LT, i, j)));
}

static void sift_down(const heap *h, lir_value start, lir_value size) {
    lir_function *f = h->nest->f;
    lir_value hole = lir_variable(f, start), sinking = position_at(h, start), last = lir_with(f, LIR_SUB, size, 1);
    lir_loop(f);
    lir_value left = lir_with(f, LIR_ADD, lir_with(f, LIR_MUL, lir_get(f, hole), 2), 1);
    lir_while(f, lir_binary(f, LIR_LT, left, size));
    lir_value right = lir_min(f, lir_with(f, LIR_ADD, left, 1), last);
    lir_value at_left = position_at(h, left), at_right = position_at(h, right),
              go_right = precedes(h, at_left, at_right);
    lir_value larger = lir_select(f, go_right, at_right, at_left);
    lir_while(f, precedes(h, sinking, larger));
    put(h, lir_get(f, hole), larger);
    lir_set(f, hole, lir_select(f, go_right, right, left));
    lir_end(f);
    put(h, lir_get(f, hole), sinking);
}

void lower_sort(nest *n) {
    lir_function *f = n->f;
    heap h = {n, __builtin_ctz(axes_of_kind(n->stage, AXIS_SERIAL))};
    int64_t length = n->stage->axes[h.axis].extent;
    axis_order order = open_axes(n, axes_of_kind(n->stage, AXIS_OUTPUT));
    lir_value position = open_axis(n, h.axis);
    put(&h, position, position);
    close_axis(n, h.axis);
    /* One countdown serves both phases: above `length` it builds the heap, below it takes the largest off. */
    int64_t top = length + length / 2 - 1;
    lir_value zero = lir_index(f, 0), step = lir_for(f, LIR_SERIAL, zero, lir_index(f, top), 1);
    lir_value count = lir_binary(f, LIR_SUB, lir_index(f, top), step);
    lir_if(f, lir_with_bits(f, LIR_LT, count, length));
    lir_value largest = position_at(&h, zero);
    put(&h, zero, position_at(&h, count));
    put(&h, count, largest);
    lir_end(f);
    lir_value start = lir_max(f, lir_with_bits(f, LIR_SUB, count, length), zero);
    sift_down(&h, start, lir_min(f, count, lir_index(f, length)));
    close_axis(n, h.axis);
    close_axes(n, order);
}
