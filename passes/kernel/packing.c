/* Drops the copy between a dense tensor and its twin with room for the bounds. The stages that touched the twin then
 * touch the dense tensor, at strides that follow the lengths. Writers have to stop just at the lengths, or to ask
 * before each store. Readers may go further, where they find other elements, or check for the tensor's end. */
#include "ir/graph/lengths/rules.h"
#include "passes/kernel/planner.h"
#include <stdlib.h>

enum { RESULT, SOURCE };       /* among the copy's accesses */
enum { MOST_LOOSE_READS = 4 }; /* of each element; more are better served by the copy */

/* One of the copy's dimensions that has a length. */
typedef struct dimension {
    const ir_node *node;
    buffer *length;
    int64_t inner, row, period; /* in elements: the period of the next such dimension inside it, and its own two */
} dimension;

typedef struct packing {
    const planner *planner;
    const stage *copy;
    buffer *dense, *twin;
    int count;
    dimension dimensions[IR_MAX_RANK]; /* innermost first */
} packing;

static packing describe_packing(const planner *p, const stage *copy) {
    const ir_node *n = copy->node;
    bool packs = n->op == IR_PACK;
    packing c = {p, copy, .dense = copy->accesses.items[packs ? RESULT : SOURCE].buffer,
                 .twin = copy->accesses.items[packs ? SOURCE : RESULT].buffer};

    for (int d = n->rank - 1; d >= 0; d--) {
        if (ir_is_value(n->operands[1 + d], (double)n->shape[d])) continue;
        int64_t row = dims_size(n->rank - d - 1, n->shape + d + 1);
        int64_t inner = c.count ? c.dimensions[c.count - 1].period : 1;
        c.dimensions[c.count++] =
            (dimension){n->operands[1 + d], copy->control->lengths.items[d], inner, row, row * n->shape[d]};
    }
    return c;
}

/* Whether the access's stride along the axis has to be a constant. */
static bool needs_fixed_stride(const stage *s, const stage_access *x, int a) {
    const register_tile *t = &s->registers;
    if (s->kind == STAGE_SORT) return a == __builtin_ctz(axes_of_kind(s, AXIS_SERIAL));
    if (s->kind != STAGE_CONTRACT) return a == s->vectors.axis && !is_transposed(&s->vectors, x);
    return a == t->column_axis || s->axes[a].kind == AXIS_GROUP;
}

/* ---- Accesses that stop at the lengths ---- */

/* A last panel of any width masks all its vectors, which only wide ones bear. */
static bool can_mask_columns(const target *t, const stage *s) {
    return t->vector_bytes >= 32 && !is_dot_product(s) && !s->decoding_cycles && !s->registers.packs &&
           !s->narrowing.stage;
}

/* Whether a step may go past the axis's limit, so that a store has to ask first. */
static bool needs_a_guard(const stage *s, int a) {
    return s->axes[a].kind == AXIS_DYNAMIC || (s->kind == STAGE_REDUCE && s->vectors.unroll[a] > 1);
}

/* A guard is for all lanes alike. */
static bool can_guard(const planner *p, const stage *s, int a) {
    if (s->axes[a].kind != AXIS_DYNAMIC || s->vectors.axis < 0) return true;
    unsigned *masks = ARENA_NEW(p->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);
    return !(masks[s->axes[a].expr] >> s->vectors.axis & 1);
}

/* A sum takes one term at least, and a read's computed index is clamped to one that exists. */
static bool can_stop_exactly(const planner *p, const stage *s, const stage_access *x, int a, const ir_node *length) {
    axis_kind kind = s->axes[a].kind;
    if (x->writes && needs_a_guard(s, a)) return can_guard(p, s, a);
    if ((kind == AXIS_REDUCED || kind == AXIS_DYNAMIC) && !ir_length_is_positive(length)) return false;
    if (kind == AXIS_DYNAMIC) return true;
    if (s->kind == STAGE_CONTRACT)
        return kind <= AXIS_REDUCED && (a != s->registers.column_axis || can_mask_columns(p->target, s));
    return axis_has_loop(&s->axes[a]) && s->vectors.unroll[a] < 2;
}

/* The limit with which a step along the axis covers just what exists, if it has that one or is free to get it. */
static limit limit_along(const dimension *d, const axis *own, int64_t stride) {
    bool is_free = own->kind == AXIS_DYNAMIC && !is_limited(own);
    limit end = is_free ? (limit){d->length, 1, d->row / stride, .short_divisor = 1} : own->limit;
    bool fits = end.length == d->length && stride * end.times == d->row * end.per && stride * own->extent == d->period;
    return fits && ir_length_divides(d->node, end.per) ? end : (limit){0};
}

/* The axis that goes through the dimension and ends with it, if nothing carries into it; or -1. */
static int axis_for(const planner *p, const dimension *d, const stage *s, const stage_access *x) {
    const affine *index = &x->index;
    int64_t first = index->offset % d->period / d->inner * d->inner, others[2] = {first, first}; /* least and most */
    int found = -1;
    for (int a = 0; a < s->axis_count; a++) {
        int64_t stride = index->stride[a];
        if (llabs(stride) < d->inner || stride % d->period == 0) continue;
        if (stride % d->inner) return -1;

        if (found < 0 && stride > 0 && limit_along(d, &s->axes[a], stride).length)
            found = a;
        else
            others[stride > 0] += stride * (s->axes[a].extent - 1);
    }
    bool stays_inside = found >= 0 && others[0] >= 0 && others[1] < index->stride[found];
    return stays_inside && can_stop_exactly(p, s, x, found, d->node) ? found : -1;
}

static bool is_read_in_blocks(const stage *s, const stage_access *x) {
    if (s->kind != STAGE_CONTRACT) return s->kind == STAGE_MIX || (s->kind == STAGE_SORT && x->writes);
    return s->prefers_blas || x->in_panels ||
           (s->registers.packs && !x->writes && x != plain_load(s, stage_factor(s, 0)));
}

/* A mask's limit is evaluated for a tile before any loop has been cut short. */
static bool narrows_any(const stage *s) {
    EACH (other, s->kernel->stages)
        if (other->narrowing.stage == s) return true;
    return false;
}

/* The axes that end with the dimensions, or 0 if one has none. Sets their limits in `limits`. */
static unsigned exact_axes(const packing *c, const stage *s, const stage_access *x, limit *limits) {
    if (x->index.offset < 0 || is_read_in_blocks(s, x) || narrows_any(s)) return 0;

    unsigned axes = 0;
    for (const dimension *d = c->dimensions; d < c->dimensions + c->count; d++) {
        int a = axis_for(c->planner, d, s, x);
        if (a < 0) return 0;
        axes |= 1U << a;
        limits[a] = limit_along(d, &s->axes[a], x->index.stride[a]);
    }
    return axes;
}

/* ---- Accesses that may go further ---- */

/* Whether no step of the access carries over a multiple of the period. */
static bool stays_in_period(const stage *s, const affine *index, int64_t period) {
    int64_t ends[2] = {index->offset % period, index->offset % period};
    for (int a = 0; a < s->axis_count; a++)
        ends[index->stride[a] > 0] += index->stride[a] % period * (s->axes[a].extent - 1);
    return ends[0] >= 0 && ends[1] < period;
}

static bool keeps_to_dimensions(const packing *c, const stage *s, const stage_access *x) {
    for (const dimension *d = c->dimensions; d < c->dimensions + c->count; d++)
        if (d->period < c->twin->size && !stays_in_period(s, &x->index, d->period)) return false;
    return s->axis_count + c->count <= MAX_AXES;
}

/* Whether a store can work out its place along a dimension, in which its lanes are adjacent or all the same. */
static bool knows_its_place(const dimension *d, const stage *s, const affine *index) {
    for (int a = 0; a < s->axis_count; a++) {
        int64_t stride = index->stride[a] % d->period;
        if (stride < 0 || (stride > d->row && stride % d->row) || (stride && !axis_has_loop(&s->axes[a]))) return false;
        if (a == s->vectors.axis && stride > d->row) return false;
    }
    return index->offset >= 0 && stays_in_period(s, index, d->row);
}

/* Data may decide a length only after the value has been written. */
static bool is_known_before(const block *b, const buffer *length, const stage *s) {
    bool has_begun = false;
    EACH (k, b->kernels) {
        has_begun |= k == s->kernel;
        EACH (other, k->stages)
            EACH (x, other->accesses)
                if (has_begun && x.writes && memory_of(x.buffer) == length) return false;
    }
    return has_begun;
}

/* Only for the copy, since another reader may need what it writes past the lengths. */
static bool can_write_loosely(const packing *c, const stage *s, const stage_access *x) {
    if (s->kind != STAGE_MAP || c->twin->readers.count > 1 || s->accumulates || !keeps_to_dimensions(c, s, x))
        return false;
    for (int a = 0; a < s->axis_count; a++)
        if (s->vectors.unroll[a] > 1) return false;
    for (const dimension *d = c->dimensions; d < c->dimensions + c->count; d++)
        if (!knows_its_place(d, s, &x->index) || !is_known_before(c->copy->block, memory_of(d->length), s))
            return false;
    return true;
}

static bool can_read_loosely(const packing *c, const stage *s, const stage_access *x) {
    if (s->kind == STAGE_CONTRACT || s->kind == STAGE_MIX || is_transposed(&s->vectors, x) ||
        !keeps_to_dimensions(c, s, x))
        return false;

    double reads = 1;
    for (int a = 0; a < s->axis_count; a++)
        if (x->index.stride[a] && axis_has_loop(&s->axes[a])) reads *= (double)s->axes[a].extent;
    return reads <= MOST_LOOSE_READS * (double)c->twin->size;
}

/* Returns the first of them. */
static int add_length_axes(planner *p, const packing *c, stage *s) {
    for (const dimension *d = c->dimensions; d < c->dimensions + c->count; d++) {
        axis *added = &s->axes[s->axis_count++];
        *added = new_axis(d->period / d->row, AXIS_LENGTH);
        added->limit = (limit){d->length, 1, 1, .short_divisor = 1};
        read_length(p, s, d->length);
    }
    return s->axis_count - c->count;
}

static void access_loosely(const packing *c, stage_access *x, int first_axis) {
    for (int i = 0; i < c->count; i++) {
        x->index.stride[first_axis + i] = c->dimensions[i].row;
        x->dense_axes |= 1U << (first_axis + i);
    }
    x->checks_end = !x->writes && c->dense->at.storage != STORAGE_WORKSPACE;
    if (x->writes) x->guarded_axes = x->dense_axes;
}

/* ---- The pass ---- */

static bool can_be_dense(const packing *c, const stage *s, const stage_access *x) {
    if (!stage_has_loops(s) || x->dense_axes) return false;
    for (int a = 0; a < s->axis_count; a++)
        if (llabs(x->index.stride[a]) >= c->dimensions[0].period && needs_fixed_stride(s, x, a)) return false;
    return exact_axes(c, s, x, (limit[MAX_AXES]){0}) || (x->writes ? can_write_loosely : can_read_loosely)(c, s, x);
}

static bool is_branch(const stage *s) { return s->kind == STAGE_CONTROL && s->node->op == IR_COND; }

/* The stages that touch the twin, also within branches. */
static void find_users(planner *p, const packing *c, const block *b, stage_list *users) {
    EACH (k, b->kernels)
        EACH (s, k->stages) {
            bool uses = false;
            EACH (x, s->accesses) uses |= s != c->copy && memory_of(x.buffer) == c->twin;
            if (uses) LIST_PUSH(p->temporary, *users, s);
            for (int i = 0; uses && is_branch(s) && i < 2; i++) find_users(p, c, s->control->bodies[i], users);
        }
}

/* As one of indices does; it refuses no length. */
static bool checks_data(const planner *p, const stage *guard) {
    ir_list nodes = ir_walk(p->temporary, 1, &guard->node->operands[1], NULL);
    EACH (n, nodes)
        if (n->op == IR_INPUT && n->rank) return !is_check_of_sizes(guard->node);
    return false;
}

/* An output's room depends on lengths that a check may yet refuse. */
static bool is_written_before_a_check(const packing *c, const block *b, int position) {
    bool has_check = false;
    for (int at = position - 1; at >= 0; at--)
        EACH (s, b->kernels.items[at]->stages) {
            has_check = has_check || (s->kind == STAGE_GUARD && !checks_data(c->planner, s));
            EACH (x, s->accesses)
                if (has_check && memory_of(x.buffer) == c->twin) return true;
        }
    return false;
}

static bool is_plain_temporary(const buffer *b) {
    return b->at.storage == STORAGE_WORKSPACE && !b->frozen && !b->alias && !b->border;
}

static bool can_do_without(const packing *c, stage_list users) {
    bool is_callers = c->dense->at.storage == (c->copy->node->op == IR_PACK ? STORAGE_OUTPUT : STORAGE_INPUT);
    if (!c->count || !is_plain_temporary(c->twin) || c->twin->size != c->copy->node->size ||
        !(is_callers || is_plain_temporary(c->dense)))
        return false;

    EACH (s, users)
        for (const stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++)
            if (memory_of(x->buffer) == c->twin && !is_branch(s) && !can_be_dense(c, s, x)) return false;
    return true;
}

static void redirect(planner *p, const packing *c, stage *s) {
    limit limits[MAX_AXES] = {0};
    int length_axes = -1;
    for (int i = 0; i < s->accesses.count; i++) {
        if (memory_of(s->accesses.items[i].buffer) != c->twin) continue;
        limit own[MAX_AXES] = {0};
        unsigned exact = is_branch(s) ? 0 : exact_axes(c, s, &s->accesses.items[i], own);
        for (int a = 0; a < s->axis_count; a++) limits[a] = exact >> a & 1 ? own[a] : limits[a];
        if (!exact && !is_branch(s) && length_axes < 0) length_axes = add_length_axes(p, c, s);

        stage_access *x = &s->accesses.items[i];
        x->buffer = c->dense;
        x->dense_axes = exact;
        for (int a = 0; a < s->axis_count && x->writes; a++)
            x->guarded_axes |= exact & (unsigned)needs_a_guard(s, a) << a;
        if (!exact && !is_branch(s)) access_loosely(c, x, length_axes);
    }

    for (int a = 0; a < s->axis_count; a++) {
        if (!limits[a].length || is_limited(&s->axes[a])) continue;
        s->axes[a].limit = limits[a];
        read_length(p, s, limits[a].length);
    }
    for (int i = 0; is_branch(s) && i < c->count; i++) read_length(p, s, c->dimensions[i].length);
}

static bool drop_copy(planner *p, const block *b, int position) {
    const stage *copy = b->kernels.items[position]->stages.items[0];
    if (copy->kind != STAGE_CONTROL || (copy->node->op != IR_PACK && copy->node->op != IR_UNPACK)) return false;

    packing c = describe_packing(p, copy);
    stage_list users = {0};
    arena_reset(p->temporary);
    find_users(p, &c, b, &users);
    if (!can_do_without(&c, users)) return false;
    if (c.dense->at.storage == STORAGE_OUTPUT && is_written_before_a_check(&c, b, position)) return false;

    EACH (s, users) redirect(p, &c, s);
    EACH (s, users)
        if (s->kind <= STAGE_REDUCE) assign_streams(p, s->kernel);
    return true;
}

void drop_packing(planner *p, block *b) {
    for (int position = b->kernels.count - 1; position >= 0; position--) {
        if (!drop_copy(p, b, position)) continue;
        b->kernels.count--;
        for (int at = position; at < b->kernels.count; at++) b->kernels.items[at] = b->kernels.items[at + 1];
    }
}
