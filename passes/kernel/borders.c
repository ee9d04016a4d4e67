/* Fills the borders of padded buffers. The fills are added once the kernels are final, so they stand in the way of no
 * merge, and run where the inside is written. */
#include "passes/kernel/planner.h"

static bool is_padded(const struct border_axis *a) { return a->before || a->after; }

bool avoids_border(const buffer *b, int64_t stride, int64_t extent) {
    for (int d = 0; b->border && d < b->border->rank; d++) {
        const struct border_axis *a = &b->border->axes[d];
        if (!is_padded(a) && stride % a->stride == 0 && a->stride * a->extent % (stride * extent) == 0) return true;
    }
    return !b->border;
}

static void add_axis(stage *s, int64_t extent, int64_t stride) {
    s->accesses.items[0].index.stride[s->axis_count] = stride;
    s->axes[s->axis_count++] = (axis){extent, AXIS_OUTPUT, -1, 0};
}

/* `sides` runs of that thickness along axis d, from `start` on. Further out, it keeps to the inside. */
static stage fill_of(planner *p, const stage *writer, int d, int64_t start, int64_t thickness, int sides) {
    buffer *b = writer->accesses.items[0].buffer;
    stage s = {.kind = STAGE_MAP, .node = writer->node};
    LIST_PUSH(p->temporary, s.accesses, ((stage_access){.buffer = b, .writes = true}));
    LIST_PUSH(p->temporary, s.exprs, ((expr){.kind = EXPR_CONSTANT, .dtype = b->dtype, .value = b->border->value}));

    int64_t *offset = &s.accesses.items[0].index.offset;
    const struct border_axis *axes = b->border->axes;
    for (int outer = 0; outer < d; outer++) {
        int64_t inside = axes[outer].extent - axes[outer].before - axes[outer].after;
        if (inside > 1) add_axis(&s, inside, axes[outer].stride);
        *offset += axes[outer].before * axes[outer].stride;
    }
    *offset += start * axes[d].stride;
    if (sides > 1 || !s.axis_count) add_axis(&s, sides, (axes[d].extent - thickness) * axes[d].stride);
    add_axis(&s, thickness * axes[d].stride, 1);
    return s;
}

/* Makes an axis of the digit that has this stride and extent, and puts it on the grid. */
static void put_on_grid(stage *s, int grid, int64_t stride, int64_t extent) {
    for (int a = 0; a < s->axis_count; a++) {
        int64_t own = stage_store(s)->stride[a];
        if (s->axes[a].grid >= 0 || !own || stride % own || own * s->axes[a].extent % (stride * extent)) continue;
        if (stride > own) split_axis(s, a, stride / own);
        if (s->axes[a].extent > extent) {
            split_axis(s, a, extent);
            a = s->axis_count - 1;
        }
        s->axes[a].grid = grid;
        return;
    }
}

static bool is_read_in(const kernel *k, const buffer *b) {
    EACH (s, b->readers)
        if (s->kernel == k) return true;
    return false;
}

/* If the kernel reads the buffer, each tile fills its own part first. */
static void add_fill(planner *p, block *b, kernel *k, const stage *writer, stage fill, stage_list *stages) {
    bool by_tiles = is_read_in(k, writer->accesses.items[0].buffer);
    for (int g = 0; by_tiles && g < k->grid_rank; g++)
        put_on_grid(&fill, g, stage_store(writer)->stride[axis_on_grid(writer, g)], k->extent[g]);
    stage *s = add_stage(p, b, &fill);
    s->kernel = k;
    LIST_PUSH(p->arena, *(by_tiles ? stages : &k->fills), s);
    if (by_tiles) return;

    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    extents[0] = 1;
    choose_vectors(p, s, extents, false, &s->vectors);
}

static bool is_last_writer(const kernel *k, const stage *s) {
    const buffer *b = s->accesses.items[0].buffer;
    const stage *last = NULL;
    EACH (writer, b->writers) {
        if (writer->kernel->position > k->position) return false;
        if (writer->kernel == k && !last) last = writer;
    }
    return last == s;
}

void add_border_fills(planner *p, block *b, kernel *k) {
    stage_list stages = {0};
    EACH (s, k->stages) {
        const border *frame = s->accesses.items[0].buffer->border;
        for (int d = 0; frame && is_last_writer(k, s) && d < frame->rank; d++) {
            const struct border_axis *a = &frame->axes[d];
            bool alike = a->before == a->after;
            if (a->before) add_fill(p, b, k, s, fill_of(p, s, d, 0, a->before, 1 + alike), &stages);
            if (a->after && !alike) add_fill(p, b, k, s, fill_of(p, s, d, a->extent - a->after, a->after, 1), &stages);
        }
        LIST_PUSH(p->arena, stages, s);
    }
    k->stages = stages;
}
