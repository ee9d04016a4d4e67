/* Drops the copy between a caller's dense tensor and its twin with room for the bounds, if all stages that touch the
 * twin stay within the lengths. They then touch the caller's memory, at strides that follow the lengths. */
#include "ir/graph/lengths/lengths.h"
#include "passes/kernel/planner.h"

enum { RESULT, SOURCE, FIRST_LENGTH }; /* among the copy's accesses */

/* Whether the stage's code takes no steps along the axis that assume its stride. */
static bool has_plain_loop(const stage *s, int a) {
    const register_tile *t = &s->registers;
    if (s->kind == STAGE_CONTRACT)
        return s->axes[a].kind == AXIS_OUTPUT && a != t->column_axis && a != t->row_axis && a != t->inner_row_axis;
    return axis_has_loop(&s->axes[a]) && a != s->vectors.axis && s->vectors.unroll[a] < 2;
}

static bool can_stop_exactly(const stage *s, int a, const ir_node *length) {
    if (s->axes[a].kind == AXIS_REDUCED && !ir_length_is_positive(length)) return false; /* it would take one term */
    if (s->kind == STAGE_CONTRACT) return s->axes[a].kind <= AXIS_REDUCED && a != s->registers.column_axis;
    return axis_has_loop(&s->axes[a]) && s->vectors.unroll[a] < 2;
}

/* The axis that goes through dimension `d` of the copy and ends with it, if no other carries into it; or -1. The
 * dimensions with lengths inside it span `inner` elements. */
static int axis_for_dimension(const stage *copy, int d, int64_t inner, const stage *s, const affine *index) {
    const ir_node *n = copy->node;
    int64_t row = dims_size(n->rank - d - 1, n->shape + d + 1), period = row * n->shape[d];
    int64_t others = inner == 1 ? index->offset : 0;
    int found = -1;
    for (int a = 0; a < s->axis_count; a++) {
        const axis *own = &s->axes[a];
        int64_t stride = index->stride[a];
        if (stride < inner || stride % period == 0) continue;
        if (stride % inner) return -1;

        bool follows = own->limit.length == copy->accesses.items[FIRST_LENGTH + d].buffer && own->limit.per == 1 &&
                       stride * own->limit.times == row && stride * own->extent == period;
        if (follows && found < 0)
            found = a;
        else
            others += stride * (own->extent - 1);
    }
    return found >= 0 && others < index->stride[found] && can_stop_exactly(s, found, n->operands[1 + d]) ? found : -1;
}

/* Those loops take their strides straight from the access, or read whole blocks. */
static bool is_read_in_blocks(const stage *s, const stage_access *x) {
    if (s->kind != STAGE_CONTRACT)
        return s->kind == STAGE_MIX || s->kind == STAGE_SORT || is_transposed(&s->vectors, x);
    return s->prefers_blas || x->in_panels ||
           (s->registers.packs && !x->writes && x != plain_load(s, stage_factor(s, 0)));
}

/* A mask's limit is evaluated for a tile before any loop has been cut short. */
static bool narrows_any(const stage *s) {
    EACH (other, s->kernel->stages)
        if (other->narrowing.stage == s) return true;
    return false;
}

/* What dense_axes would be, or 0 if the access needs the twin. */
static unsigned find_dense_axes(const stage *copy, const stage *s, const stage_access *x) {
    const ir_node *n = copy->node;
    if (!stage_has_loops(s) || x->index.offset < 0 || is_read_in_blocks(s, x) || narrows_any(s)) return 0;

    stage_access dense = *x;
    for (int64_t d = n->rank - 1, inner = 1; d >= 0; d--) {
        if (ir_is_value(n->operands[1 + d], (double)n->shape[d])) continue;
        int a = axis_for_dimension(copy, (int)d, inner, s, &x->index);
        if (a < 0) return 0;
        dense.dense_axes |= 1U << a;
        inner = x->index.stride[a] * s->axes[a].extent;
    }

    for (int a = 0; a < s->axis_count; a++)
        if (x->index.stride[a] < 0 || (dense_axes_within(s, &dense, a) && !has_plain_loop(s, a))) return 0;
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
                    (!find_dense_axes(copy, s, x) || has_guard_between(b, k_at, position)))
                    return false;
    return true;
}

static void redirect(const block *b, const stage *copy, const buffer *twin, buffer *dense) {
    EACH (k, b->kernels)
        EACH (s, k->stages)
            for (stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++) {
                if (s == copy || memory_of(x->buffer) != twin) continue;
                x->dense_axes = find_dense_axes(copy, s, x);
                x->buffer = dense;
            }
}

static bool drop_copy(const block *b, int position) {
    const stage *copy = b->kernels.items[position]->stages.items[0];
    bool packs = copy->node->op == IR_PACK;
    if (copy->kind != STAGE_CONTROL || (!packs && copy->node->op != IR_UNPACK)) return false;

    buffer *dense = copy->accesses.items[packs ? RESULT : SOURCE].buffer;
    const buffer *twin = copy->accesses.items[packs ? SOURCE : RESULT].buffer;
    if (dense->at.storage != (packs ? STORAGE_OUTPUT : STORAGE_INPUT) || !can_do_without(b, position, twin))
        return false;
    redirect(b, copy, twin, dense);
    return true;
}

void drop_packing(block *b) {
    for (int position = b->kernels.count - 1; position >= 0; position--) {
        if (!drop_copy(b, position)) continue;
        b->kernels.count--;
        for (int at = position; at < b->kernels.count; at++) b->kernels.items[at] = b->kernels.items[at + 1];
    }
}
