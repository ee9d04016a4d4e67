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

static void add_axis(stage *s, int64_t extent, int64_t stride, limit end) {
    s->accesses.items[0].index.stride[s->axis_count] = stride;
    s->axes[s->axis_count++] = (axis){extent, AXIS_OUTPUT, .grid = -1, .limit = end};
}

static int64_t inside_of(const struct border_axis *a) { return a->extent - a->before - a->after; }

/* ---- Limits. What is needed of a padded axis is a prefix, so its fills end about where the inside does. ---- */

/* Of several parts, one speaks for all along an axis that it has the whole of. */
static bool speaks_for_all(const stage *writer, int a) {
    const border *frame = writer->accesses.items[0].buffer->border;
    int64_t stride = stage_store(writer)->stride[a];
    for (const struct border_axis *whole = frame->axes; whole < frame->axes + frame->rank; whole++)
        if (stride % whole->stride == 0 && stride * writer->axes[a].extent == whole->stride * inside_of(whole))
            return true;
    return frame->parts == 1;
}

/* A fill may run before the kernel's stages. */
static bool may_share_limit(const stage *writer, int a) {
    const axis *own = &writer->axes[a];
    return is_limited(own) && speaks_for_all(writer, a) && !is_among(writer->kernel, own->limit.length->writers);
}

/* That of the writer's axis which is the highest digit of the inside, if it has one. */
static limit limit_of_inside(const stage *writer, const struct border_axis *padded) {
    for (int a = 0; a < writer->axis_count && is_padded(padded); a++) {
        const axis *own = &writer->axes[a];
        int64_t stride = stage_store(writer)->stride[a];
        if (stride % padded->stride || stride / padded->stride * own->extent != inside_of(padded)) continue;
        limit end = may_share_limit(writer, a) ? own->limit : (limit){0};
        end.times *= stride / padded->stride;
        return end;
    }
    return (limit){0};
}

static limit with_margins(limit inside, const struct border_axis *a) {
    if (inside.length) inside.margin = ceil_div(a->before + a->after, inside.times) * inside.per;
    return inside;
}

/* For an axis whose last index is the far side, which is needed only if all of the inside is. */
static limit limit_of_sides(limit inside, const struct border_axis *a, int sides) {
    if (!inside.length) return inside;
    int64_t longest_without = (ceil_div(inside_of(a), inside.times) - 1) * inside.per;
    inside.times = 1;
    inside.per = sides > 1 ? longest_without + 1 : 1;
    inside.margin = sides > 1 ? 1 : -longest_without;
    return inside;
}

/* ---- Fills ---- */

/* `sides` runs of that thickness along axis d, from `start` on. Further out, it keeps to the inside. */
static stage fill_of(planner *p, const stage *writer, int d, int64_t start, int64_t thickness, int sides) {
    buffer *b = writer->accesses.items[0].buffer;
    stage s = {.kind = STAGE_MAP, .node = writer->node};
    LIST_PUSH(p->temporary, s.accesses, ((stage_access){.buffer = b, .writes = true}));
    LIST_PUSH(p->temporary, s.exprs, ((expr){.kind = EXPR_CONSTANT, .dtype = b->dtype, .value = b->border->value}));

    int64_t *offset = &s.accesses.items[0].index.offset;
    const struct border_axis *axes = b->border->axes, *own = &axes[d];
    for (const struct border_axis *outer = axes; outer < own; outer++) {
        if (inside_of(outer) > 1) add_axis(&s, inside_of(outer), outer->stride, limit_of_inside(writer, outer));
        *offset += outer->before * outer->stride;
    }
    *offset += start * own->stride;
    limit far = start || sides > 1 ? limit_of_sides(limit_of_inside(writer, own), own, sides) : (limit){0};
    if (sides > 1 || far.length || !s.axis_count) add_axis(&s, sides, (own->extent - thickness) * own->stride, far);

    int64_t run = thickness * own->stride;
    for (const struct border_axis *inner = own + 1; inner < axes + b->border->rank; inner++) {
        limit end = with_margins(limit_of_inside(writer, inner), inner);
        int64_t span = inner->extent * inner->stride;
        if (!end.length) continue;
        if (run > span) add_axis(&s, run / span, span, (limit){0});
        add_axis(&s, inner->extent, run = inner->stride, end);
    }
    if (run > 1 || !is_limited(&s.axes[s.axis_count - 1])) add_axis(&s, run, 1, (limit){0});
    return s;
}

/* Makes an axis of the digit that a writer's axis is, to have the same place on the grid and the same limit. */
static void follow_writer(stage *s, int64_t stride, const axis *own) {
    for (int a = 0; a < s->axis_count; a++) {
        int64_t step = stage_store(s)->stride[a];
        if (s->axes[a].grid >= 0 || is_limited(&s->axes[a]) || !step || stride % step ||
            step * s->axes[a].extent % (stride * own->extent))
            continue;
        if (stride > step) split_axis(s, a, stride / step);
        if (s->axes[a].extent > own->extent) {
            split_axis(s, a, own->extent);
            a = s->axis_count - 1;
        }
        s->axes[a].grid = own->grid;
        s->axes[a].limit = own->limit;
        return;
    }
}

/* If the kernel reads the buffer, each tile fills its own part first. */
static void add_fill(planner *p, block *b, kernel *k, const stage *writer, stage fill, stage_list *stages) {
    const buffer *padded = writer->accesses.items[0].buffer;
    bool by_tiles = is_among(k, padded->readers);
    for (int a = 0; a < writer->axis_count; a++) {
        axis own = writer->axes[a];
        int64_t stride = stage_store(writer)->stride[a];
        if (!by_tiles) own.grid = -1;
        if (!stride || !may_share_limit(writer, a) || !avoids_border(padded, stride, own.extent))
            own.limit = (limit){0};
        if (own.grid >= 0 || is_limited(&own)) follow_writer(&fill, stride, &own);
    }

    stage *s = add_stage(p, b, &fill);
    s->kernel = k;
    LIST_PUSH(p->arena, *(by_tiles ? stages : &k->fills), s);
    if (by_tiles || p->target->gpu) return;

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
