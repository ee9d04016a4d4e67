/* The loops of maps and scatters. */
#include "passes/lower/nest.h"

static void store_value(nest *n, void *unused) {
    (void)unused;
    fetch_ahead(n);
    store_result(n, evaluate(n, n->stage->value));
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
            transpose_rows(n, x_at, transposed_block(n, x_at), n->lanes, count,
                           n->active || run->most % n->lanes || run->least % n->lanes);
    n->index[across] = 0;

    hoist(n);
    n->transposed_row = lir_for(f, LIR_PARALLEL, lir_index(f, 0), count, 1);
    bind_axis(n, across, lir_binary(f, LIR_ADD, first, n->transposed_row));
    store_value(n, NULL);
    close_axis(n, across);
    n->transposed_row = 0;
}

void lower_map(nest *n) {
    int along = n->stage->vectors.axis, across = n->stage->vectors.transposed_axis;
    axis_order order = open_axes(n, except(except(~0U, along), across));
    int lanes = lanes_along(n, along, 1);
    if (across < 0) {
        for_each_vector(n, along, lanes, store_value, NULL);
    } else {
        hoist(n);
        lir_value start = lir_for(n->f, LIR_PARALLEL, lir_index(n->f, 0), n->ranges[across].count, TRANSPOSED_RUN);
        for_each_vector(n, along, (int)min64(lanes, MOST_TRANSPOSED_LANES), store_block, &start);
        lir_end(n->f);
    }
    close_axes(n, order);
}
