/* Sorts rows of integers where they are stored, with a bitonic network. All its comparisons ascend, so a row whose
 * length is no power of two simply lacks some. A selection keeps its least elements, refills the rest, and sorts again.
 */
#include "passes/gpu/lower/threads.h"

typedef struct sorter {
    nest *nest;
    struct axis_list rows;
    int read_axis, written_axis;
    int64_t length, room;
    kn_dtype dtype;
} sorter;

/* Opens a loop in which the threads share `count` places in each row. Binds the row, and returns the place. */
static lir_value for_places(const sorter *x, int64_t count) {
    nest *n = x->nest;
    lir_function *f = n->f;
    const kernel *k = n->stage->kernel;
    lir_value all = lir_with_bits(f, LIR_MUL, flat_count(n, &x->rows), count);
    lir_value number = lir_for(f, LIR_PARALLEL, thread_number(f, k), all, k->threads);
    lir_value place = take_digit(f, &number, lir_index(f, count));
    bind_flat(n, &x->rows, number);
    return place;
}

static void end_places(const sorter *x) {
    lir_end(x->nest->f);
    barrier(x->nest->f);
}

static lir_value element_at(const sorter *x, lir_value place) {
    bind_axis(x->nest, x->written_axis, place);
    return address_of(x->nest, 0);
}

/* The places from `first` on get the elements from `taken` + `first` on, or else the largest integer. */
static void refill(const sorter *x, lir_value taken, lir_value first) {
    nest *n = x->nest;
    lir_function *f = n->f;
    lir_value place = for_places(x, x->room), source = plus(f, taken, place), last = lir_index(f, x->length - 1);
    lir_if(f, lir_binary(f, LIR_LE, first, place));
    bind_axis(n, x->read_axis, lir_min(f, source, last));
    lir_value value = evaluate(n, n->stage->value), largest = lir_constant(f, x->dtype, scalar_highest(x->dtype));
    value = lir_select(f, lir_binary(f, LIR_LE, source, last), value, largest);
    lir_store(f, element_at(x, place), value, 0);
    lir_end(f);
    end_places(x);
}

/* Each pair is an element with a 0 at the bit `distance`, and the one that differs from it in the bits `flipped`. */
static void order_pairs(const sorter *x, lir_value distance, lir_value flipped) {
    lir_function *f = x->nest->f;
    lir_value pair = for_places(x, power_above(x->room) / 2);
    lir_value low = plus(f, pair, lir_binary(f, LIR_AND, pair, minus(f, lir_index(f, 0), distance)));
    lir_value high = lir_binary(f, LIR_XOR, low, flipped);

    lir_if(f, lir_with_bits(f, LIR_LT, high, x->room));
    lir_value places[2] = {element_at(x, low)}, values[2];
    places[1] = element_at(x, high);
    for (int i = 0; i < 2; i++) values[i] = lir_load(f, places[i], x->dtype, 1, 0);
    lir_store(f, places[0], lir_min(f, values[0], values[1]), 0);
    lir_store(f, places[1], lir_max(f, values[0], values[1]), 0);
    lir_end(f);
    end_places(x);
}

static void run_network(const sorter *x) {
    lir_function *f = x->nest->f;
    lir_value zero = lir_index(f, 0), one = lir_index(f, 1);
    lir_value level = lir_for(f, LIR_SERIAL, zero, lir_index(f, __builtin_ctzll((uint64_t)power_above(x->room))), 1);
    lir_value pass = lir_for(f, LIR_SERIAL, zero, plus(f, level, one), 1);
    lir_value distance = lir_binary(f, LIR_SHL, one, minus(f, level, pass));
    lir_value mirror = minus(f, plus(f, distance, distance), one);
    order_pairs(x, distance, lir_select(f, lir_binary(f, LIR_EQ, pass, zero), mirror, distance));
    lir_end(f);
    lir_end(f);
}

void spread_sort(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    unsigned serial = axes_of_kind(s, AXIS_SERIAL);
    sorter x = {n, list_of_kind(s, AXIS_OUTPUT), __builtin_ctz(serial), 31 - __builtin_clz(serial),
                .dtype = sum_type(s)};
    x.length = s->axes[x.read_axis].extent;
    x.room = s->axes[x.written_axis].extent;

    int64_t kept = x.room >= x.length ? 0 : s->node->attrs[0];
    lir_value zero = lir_index(f, 0),
              taken = lir_for(f, LIR_SERIAL, zero, lir_index(f, x.length - kept), x.room - kept);
    refill(&x, taken, lir_select(f, lir_binary(f, LIR_EQ, taken, zero), zero, lir_index(f, kept)));
    if (x.room > 1) run_network(&x);
    lir_end(f);
}
