/* Cuts `prepare` into recipes: groups of stages that pass values to each other and to no other group. Each makes one
 * prepared buffer, which any program with the same recipe can share. */
#include "passes/kernel/planner.h"

static bool is_computed(const buffer *b) { return b && b->frozen && b->at.storage == STORAGE_WORKSPACE; }

static bool is_read_at_run_time(const planner *p, const buffer *b) {
    EACH (s, b->readers)
        if (s->block != &p->plan->prepare) return true;
    return false;
}

/* The buffers form a forest by their ids, with a tree for each recipe. */
static int root_of(int *parents, const buffer *b) {
    int id = b->id;
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
}

static int *connect_buffers(const planner *p) {
    int *parents = ARENA_NEW(p->temporary, int, p->plan->buffers.count);
    EACH (b, p->plan->buffers) parents[b->id] = b->id;
    EACH (s, p->plan->prepare.stages)
        EACH (x, s->accesses) {
            if (!is_computed(x.buffer)) continue;
            int joined = root_of(parents, x.buffer);
            parents[joined] = root_of(parents, s->accesses.items[0].buffer);
        }
    return parents;
}

/* False if the stage does more than move the weight's elements. */
static bool describe_copy(const stage *s, const recipe *r, strided_copy *c) {
    const stage_access *from = s->kind == STAGE_MAP ? plain_load(s, s->value) : NULL, *to = &s->accesses.items[0];
    if (!from || from->buffer != r->sources.items[0] || to->buffer != r->results.items[0] || to->buffer->border ||
        s->axis_count > COPY_AXES)
        return false;

    *c = (strided_copy){.rank = s->axis_count, .offset = {from->index.offset, to->index.offset}};
    for (int a = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind != AXIS_OUTPUT) return false;
        c->axes[a] = (struct copy_axis){s->axes[a].extent, {from->index.stride[a], to->index.stride[a]}};
    }
    normalize_copy(c);
    return true;
}

static const rearrangement *as_rearrangement(const planner *p, const recipe *r) {
    if (r->sources.count != 1 || r->results.count != 1 || r->block.stages.count > MOST_COPIES) return NULL;
    rearrangement order = {.element_bytes = (int64_t)kn_dtype_size(r->sources.items[0]->dtype)};
    EACH (s, r->block.stages)
        if (!describe_copy(s, r, &order.copies[order.count++])) return NULL;
    return arena_copy(p->arena, &order, sizeof order);
}

void find_recipes(planner *p) {
    plan *whole = p->plan;
    arena_reset(p->temporary);
    int *parents = connect_buffers(p);
    recipe **by_root = ARENA_NEW(p->temporary, recipe *, whole->buffers.count);
    EACH (b, whole->buffers) {
        if (!is_read_at_run_time(p, b)) continue;
        if (b->at.storage == STORAGE_WEIGHT) LIST_PUSH(p->arena, whole->plain_weights, b);
        if (!is_computed(b) || !b->writers.count) continue;
        recipe **r = &by_root[root_of(parents, b)];
        if (!*r) LIST_PUSH(p->arena, whole->recipes, *r = ARENA_NEW(p->arena, recipe, 1));
        LIST_PUSH(p->arena, (*r)->results, b);
    }

    EACH (s, whole->prepare.stages) {
        recipe *r = by_root[root_of(parents, s->accesses.items[0].buffer)];
        if (!r) continue;
        s->block = &r->block;
        LIST_PUSH(p->arena, r->block.stages, s);
        EACH (x, s->accesses)
            if (x.buffer && x.buffer->at.storage == STORAGE_WEIGHT) add_buffer_once(p->arena, &r->sources, x.buffer);
    }

    EACH (r, whole->recipes) r->order = as_rearrangement(p, r);
}
