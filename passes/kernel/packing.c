/* Drops the copy between a caller's dense tensor and its twin with room for the bounds, if all stages that touch the
 * twin stay within the lengths. They then touch the caller's memory, at strides that follow the lengths. */
#include "ir/graph/lengths/lengths.h"
#include "passes/kernel/planner.h"

enum { RESULT, SOURCE, FIRST_LENGTH }; /* among the copy's accesses */

/* Whether the access's stride along the axis has to be a constant. */
static bool needs_fixed_stride(const stage *s, const stage_access *x, int a) {
    const register_tile *t = &s->registers;
    if (s->kind != STAGE_CONTRACT) return a == s->vectors.axis && !is_transposed(&s->vectors, x);
    return a == t->column_axis || s->axes[a].kind == AXIS_GROUP ||
           (x->writes && (a == t->row_axis || a == t->inner_row_axis));
}

/* A sum takes one term at least, and a computed index is clamped to one that exists. */
static bool can_stop_exactly(const stage *s, int a, const ir_node *length) {
    axis_kind kind = s->axes[a].kind;
    if ((kind == AXIS_REDUCED || kind == AXIS_DYNAMIC) && !ir_length_is_positive(length)) return false;
    if (kind == AXIS_DYNAMIC) return true;
    if (s->kind == STAGE_CONTRACT) return kind <= AXIS_REDUCED && a != s->registers.column_axis;
    return axis_has_loop(&s->axes[a]) && s->vectors.unroll[a] < 2;
}

/* One of the copy's dimensions that has a length. */
typedef struct dimension {
    const ir_node *node;
    buffer *length;
    int64_t inner, row, period; /* in elements: the period of the next such dimension inside it, and its own two */
} dimension;

/* The limit with which a step along the axis covers just what exists, if it has that one or is free to get it. */
static limit limit_along(const dimension *d, const axis *own, int64_t stride) {
    bool is_free = own->kind == AXIS_DYNAMIC && !is_limited(own);
    limit end = is_free ? (limit){d->length, 1, d->row / stride, .short_divisor = 1} : own->limit;
    bool fits = end.length == d->length && stride * end.times == d->row * end.per && stride * own->extent == d->period;
    return fits && ir_length_divides(d->node, end.per) ? end : (limit){0};
}

/* The axis that goes through the dimension and ends with it, if nothing carries into it; or -1. */
static int axis_for(const dimension *d, const stage *s, const affine *index) {
    int64_t others = index->offset % d->period / d->inner * d->inner;
    int found = -1;
    for (int a = 0; a < s->axis_count; a++) {
        int64_t stride = index->stride[a];
        if (stride < d->inner || stride % d->period == 0) continue;
        if (stride % d->inner) return -1;

        if (found < 0 && limit_along(d, &s->axes[a], stride).length)
            found = a;
        else
            others += stride * (s->axes[a].extent - 1);
    }
    return found >= 0 && others < index->stride[found] && can_stop_exactly(s, found, d->node) ? found : -1;
}

static bool is_read_in_blocks(const stage *s, const stage_access *x) {
    if (s->kind != STAGE_CONTRACT) return s->kind == STAGE_MIX || s->kind == STAGE_SORT;
    return s->prefers_blas || x->in_panels ||
           (s->registers.packs && !x->writes && x != plain_load(s, stage_factor(s, 0)));
}

/* A mask's limit is evaluated for a tile before any loop has been cut short. */
static bool narrows_any(const stage *s) {
    EACH (other, s->kernel->stages)
        if (other->narrowing.stage == s) return true;
    return false;
}

/* What dense_axes would be, or 0 if the access needs the twin. Sets the limits of those axes in `limits`. */
static unsigned find_dense_axes(const stage *copy, const stage *s, const stage_access *x, limit *limits) {
    const ir_node *n = copy->node;
    if (!stage_has_loops(s) || x->index.offset < 0 || is_read_in_blocks(s, x) || narrows_any(s)) return 0;

    stage_access dense = *x;
    dimension own = {.period = 1};
    for (int d = n->rank - 1; d >= 0; d--) {
        if (ir_is_value(n->operands[1 + d], (double)n->shape[d])) continue;
        int64_t row = dims_size(n->rank - d - 1, n->shape + d + 1);
        own = (dimension){n->operands[1 + d], copy->accesses.items[FIRST_LENGTH + d].buffer, own.period, row,
                          row * n->shape[d]};
        int a = axis_for(&own, s, &x->index);
        if (a < 0) return 0;
        dense.dense_axes |= 1U << a;
        limits[a] = limit_along(&own, &s->axes[a], x->index.stride[a]);
    }

    for (int a = 0; a < s->axis_count; a++) {
        int64_t stride = x->index.stride[a];
        if (stride < 0 || (dense_axes_within(s, &dense, stride) && needs_fixed_stride(s, x, a))) return 0;
    }
    return dense.dense_axes;
}

/* An output's room depends on lengths that a check may yet refuse. */
static bool has_guard_between(const block *b, int first, int last) {
    for (int at = first; at < last; at++)
        if (b->kernels.items[at]->stages.items[0]->kind == STAGE_GUARD) return true;
    return false;
}

static bool can_do_without(const block *b, int position, const buffer *twin) {
    const stage *copy = b->kernels.items[position]->stages.items[0];
    if (twin->at.storage != STORAGE_WORKSPACE || twin->frozen || twin->alias || twin->border ||
        twin->size != copy->node->size)
        return false;

    EACH (k, b->kernels)
        EACH (s, k->stages)
            for (const stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++)
                if (s != copy && memory_of(x->buffer) == twin &&
                    (!find_dense_axes(copy, s, x, (limit[MAX_AXES]){0}) || has_guard_between(b, k_at, position)))
                    return false;
    return true;
}

static void redirect(planner *p, const stage *copy, stage *s, const buffer *twin, buffer *dense) {
    limit limits[MAX_AXES] = {0};
    for (stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++) {
        if (memory_of(x->buffer) != twin) continue;
        x->dense_axes = find_dense_axes(copy, s, x, limits);
        x->buffer = dense;
    }

    for (int a = 0; a < s->axis_count; a++) {
        if (!limits[a].length || is_limited(&s->axes[a])) continue;
        s->axes[a].limit = limits[a];
        read_length(p, s, limits[a].length);
    }
}

static bool drop_copy(planner *p, const block *b, int position) {
    const stage *copy = b->kernels.items[position]->stages.items[0];
    bool packs = copy->node->op == IR_PACK;
    if (copy->kind != STAGE_CONTROL || (!packs && copy->node->op != IR_UNPACK)) return false;

    buffer *dense = copy->accesses.items[packs ? RESULT : SOURCE].buffer;
    const buffer *twin = copy->accesses.items[packs ? SOURCE : RESULT].buffer;
    if (dense->at.storage != (packs ? STORAGE_OUTPUT : STORAGE_INPUT) || !can_do_without(b, position, twin))
        return false;
    EACH (k, b->kernels)
        EACH (s, k->stages)
            if (s != copy) redirect(p, copy, s, twin, dense);
    return true;
}

void drop_packing(planner *p, block *b) {
    for (int position = b->kernels.count - 1; position >= 0; position--) {
        if (!drop_copy(p, b, position)) continue;
        b->kernels.count--;
        for (int at = position; at < b->kernels.count; at++) b->kernels.items[at] = b->kernels.items[at + 1];
    }
}
