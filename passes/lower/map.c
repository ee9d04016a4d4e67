/* The loops of maps and scatters. */
#include "passes/lower/access.h"

static void store_point(nest *n, int point, void *unused) {
    (void)point, (void)unused;
    store_result(n, evaluate(n, n->stage->value));
}

static void keep_point(nest *n, int point, void *values) {
    ((lir_value *)values)[point] = lir_splat(n->f, evaluate(n, n->stage->value), n->lanes);
}

/* a[0], b[0], a[1], b[1], ... */
static lir_value zipped(lir_function *f, lir_value a, lir_value b) {
    int lanes = lir_lanes(f, a), *picks = ARENA_NEW(f->arena, int, 2 * lanes);
    for (int i = 0; i < 2 * lanes; i++) picks[i] = i / 2 + i % 2 * lanes;
    return lir_shuffle(f, a, b, 2 * lanes, picks);
}

/* The first lane of each of two to four vectors, then the second of each, and so on. */
static lir_value interleaved(lir_function *f, const lir_value *values, int count) {
    lir_value low = zipped(f, values[0], values[1]);
    if (count == 2) return low;

    lir_value high = zipped(f, values[2], values[count - 1]);
    int lanes = lir_lanes(f, values[0]), *picks = ARENA_NEW(f->arena, int, 4 * lanes);
    for (int i = 0; i < count * lanes; i++) picks[i] = i % count / 2 * 2 * lanes + i / count * 2 + i % count % 2;
    return lir_shuffle(f, low, high, 4 * lanes, picks);
}

static void store_interleaved(nest *n, int short_axis) {
    lir_function *f = n->f;
    lir_value values[WIDEST_SHUFFLED_STRIDE], lanes = n->active ? n->active : lir_index(f, n->lanes);
    int count = n->stage->vectors.unroll[short_axis];
    for_each_unrolled(n, 1U << short_axis, keep_point, values);
    lir_value run = interleaved(f, values, count);
    lir_store(f, address_of(n, 0), run, lir_with(f, LIR_MUL, lanes, count));
}

static void store_value(nest *n, void *unused) {
    (void)unused;
    const stage *s = n->stage;
    fetch_ahead(n);
    for (int a = 0; a < s->axis_count && n->lanes > 1; a++) {
        if (!is_interleaved(&s->vectors, &s->accesses.items[0], a)) continue;
        store_interleaved(n, a);
        return;
    }
    for_each_unrolled(n, ~0U, store_point, NULL);
}

lir_value transposed_block(const nest *n, int access) {
    int64_t offset = 0;
    for (int i = 0; i < access; i++)
        offset += is_transposed(&n->stage->vectors, &n->stage->accesses.items[i]) ? TRANSPOSED_BLOCK_BYTES : 0;
    return lir_at(n->f, n->panel, offset, KN_U8);
}

/* One vector's lanes, times a run along the transposed axis that starts at `*start`. */
static void store_block(nest *n, void *start) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    int across = s->vectors.transposed_axis;
    const range *run = &n->ranges[across];
    lir_value first = *(lir_value *)start, count = lir_binary(f, LIR_SUB, run->count, first);
    if (run->most > TRANSPOSED_RUN) count = lir_min(f, count, lir_index(f, TRANSPOSED_RUN));

    n->index[across] = first;
    EACH (x, s->accesses)
        if (is_transposed(&s->vectors, &x))
            transpose_rows(n, x_at, x.buffer->dtype, transposed_block(n, x_at), n->lanes, count,
                           n->active || run->most % n->lanes || run->least % n->lanes);
    n->index[across] = 0;

    hoist(n);
    n->transposed_row = lir_for(f, LIR_PARALLEL, lir_index(f, 0), count, 1);
    bind_axis(n, across, lir_binary(f, LIR_ADD, first, n->transposed_row));
    store_value(n, NULL);
    close_axis(n, across);
    n->transposed_row = 0;
}

static int vectors_in_step(const nest *n) {
    const stage *s = n->stage;
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    bool is_large = points_in(s, extents, ~0U) >= POINTS_WORTH_MORE_CODE || n->f->module->target->chaos;
    return is_large && s->cycles >= CYCLES_THAT_WAIT && !axes_of_kind(s, AXIS_REPAIR) ? 2 : 1;
}

void lower_map(nest *n) {
    if (lower_as_move(n)) return;

    int along = n->stage->vectors.axis, across = n->stage->vectors.transposed_axis;
    int lanes = lanes_along(n, along, across < 0 ? vectors_in_step(n) : 1);
    start_streams(n, lanes);
    int rows = axis_of_like_rows(n);
    axis_order order = open_axes(n, except(except(except(~0U, along), across), rows));
    if (rows >= 0) {
        for_each_column(n, rows, lanes, store_value);
    } else if (across < 0) {
        if (!for_each_part(n, lanes, store_value)) for_each_vector(n, along, lanes, store_value, NULL);
    } else {
        hoist(n);
        lir_value start = lir_for(n->f, LIR_PARALLEL, lir_index(n->f, 0), n->ranges[across].count, TRANSPOSED_RUN);
        for_each_vector(n, along, (int)min64(lanes, MOST_TRANSPOSED_LANES), store_block, &start);
        lir_end(n->f);
    }
    close_axes(n, order);
}
