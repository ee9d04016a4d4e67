/* A value that no other kernel reads shrinks to one tile of the worker's scratch, where it is laid out for speed. */
#include "passes/kernel/planner.h"

/* Every access to a private buffer has each grid axis as the same clean digit, so the digit can shrink to a tile. */
static void shrink_to_tile(const kernel *k, const stage *s, affine *index) {
    affine whole = *index;
    for (int a = -1; a < s->axis_count; a++) {
        int64_t rest = a < 0 ? whole.offset : whole.stride[a], shrunk = 0;
        /* Peel the digits from the highest down; what lies above one is scaled by it and by all below it. */
        for (int64_t below = INT64_MAX;;) {
            int64_t period = 0, size = 1, span = 1;
            for (int g = 0; g < k->grid_rank; g++) {
                int64_t end = whole.stride[axis_on_grid(s, g)] * k->extent[g];
                if (end >= below) continue;
                period = max64(period, end);
                size *= k->tile[g];
                span *= k->extent[g];
            }
            if (!period) break;
            shrunk += rest / period * (period / span * size);
            rest %= period;
            below = period;
        }
        *(a < 0 ? &index->offset : &index->stride[a]) = shrunk + rest;
    }
}

static void shrink_buffers(kernel *k) {
    EACH (s, k->stages) {
        buffer *b = s->accesses.items[0].buffer;
        if (!is_private_to(b, (kernel_list){&k, 1, 1})) continue;
        b->at.storage = STORAGE_SCRATCH;
        for (int g = 0; g < k->grid_rank; g++) b->size = b->size / k->extent[g] * k->tile[g];
    }
    EACH (s, k->stages)
        for (stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++)
            if (x->buffer && x->buffer->at.storage == STORAGE_SCRATCH) shrink_to_tile(k, s, &x->index);
}

/* ---- Rows that start at whole vectors ---- */

static bool stays_in_its_row(const kernel *k, const stage *s, const affine *index, int64_t row) {
    int64_t extents[MAX_AXES], last = index->offset % row;
    tile_extents(k, s, extents);
    for (int a = 0; a < s->axis_count; a++) {
        if (index->stride[a] % row && index->stride[a] < 0) return false;
        last += index->stride[a] % row * (extents[a] - 1);
    }
    return last < row;
}

static void widen_rows(const stage *s, affine *index, int64_t row, int64_t pitch) {
    for (int a = -1; a < s->axis_count; a++) {
        int64_t *place = a < 0 ? &index->offset : &index->stride[a];
        *place += *place / row * (pitch - row);
    }
}

static void align_rows(const target *t, const kernel *k, const stage *writer) {
    buffer *b = writer->accesses.items[0].buffer;
    int64_t extents[MAX_AXES], row = 1, lanes = target_lanes(t, kn_dtype_size(b->dtype));
    tile_extents(k, writer, extents);
    for (int a = 0; a < writer->axis_count; a++) row = stage_store(writer)->stride[a] == 1 ? extents[a] : row;
    if (row % lanes == 0 || row <= (t->chaos ? 1 : lanes) || b->size % row || b->size == row) return;

    EACH (s, k->stages)
        EACH (x, s->accesses)
            if (x.buffer == b && (!stays_in_its_row(k, s, &x.index, row) || x.in_panels)) return;

    EACH (s, k->stages)
        for (stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++)
            if (x->buffer == b) widen_rows(s, &x->index, row, round_up(row, lanes));
    b->size = b->size / row * round_up(row, lanes);
}

void localize_buffers(const target *t, kernel *k) {
    shrink_buffers(k);
    EACH (s, k->stages) {
        const buffer *b = s->accesses.items[0].buffer;
        if (b->at.storage == STORAGE_SCRATCH && b->writers.count == 1 && !b->border) align_rows(t, k, s);
    }
}
