/* Orders a block's stages, and keeps that order valid as edges are added and kernels merge. */
#include "passes/kernel/planner.h"
#include <string.h>

enum { TINY_ELEMENTS = 16, LONGEST_DEMAND = 4 };

static void add_edge(planner *p, stage *from, stage *to) {
    if (from == to || from->block != to->block || (from->after.count && from->after.items[from->after.count - 1] == to))
        return;
    LIST_PUSH(p->arena, from->after, to);
    LIST_PUSH(p->arena, to->before, from);
}

static void add_data_edges(planner *p, stage *s) {
    EACH (x, s->accesses)
        if (x.buffer && !x.writes)
            EACH (writer, x.buffer->writers)
                if (!x.buffer->grows || writer->id < s->id) add_edge(p, writer, s);
    EACH (b, s->waits)
        EACH (writer, b->writers) add_edge(p, writer, s);
}

kernel *new_kernel(planner *p, stage *s) {
    kernel *k = s->kernel = ARENA_NEW(p->arena, kernel, 1);
    LIST_PUSH(p->arena, k->stages, s);
    k->chunks = k->tasks = 1;
    k->leading = -1;
    return k;
}

static void append(planner *p, block *b, stage *s) {
    new_kernel(p, s)->position = b->kernels.count;
    LIST_PUSH(p->arena, b->kernels, s->kernel);
}

/* Of those that do not run first anyway. */
static bool waits_for_any(const stage *s) {
    EACH (earlier, s->before)
        if (!earlier->runs_first) return true;
    return false;
}

/* A stage that needs no other runs only when something wants it, since its result would wait in memory. So do the few
 * stages that go on to rearrange that result. Returns how long the chain is up to here, or 0. */
static int demand_depth(const stage *s, const int *depths) {
    if (s->node->op == IR_UNPACK && s->kind == STAGE_CONTROL &&
        s->accesses.items[1].buffer->at.storage == STORAGE_INPUT)
        return LONGEST_DEMAND; /* it needs only its lengths */
    if (!stage_has_loops(s) || s->accesses.items[0].buffer->size <= TINY_ELEMENTS) return 0;
    if (waits_for_any(s) && (s->exprs.count > 1 || (s->kind != STAGE_MAP && s->kind != STAGE_MIX))) return 0;
    int depth = 1;
    EACH (earlier, s->before) {
        if (earlier->runs_first) continue;
        if (!depths[earlier->id] || depths[earlier->id] == LONGEST_DEMAND) return 0;
        depth = (int)max64(depth, depths[earlier->id] + 1);
    }
    return depth;
}

static void append_on_demand(planner *p, block *b, stage *s) {
    EACH (earlier, s->before)
        if (!earlier->kernel) append_on_demand(p, b, earlier);
    append(p, b, s);
}

/* Any other stage runs as soon as it can, close to its producers, whose results it may be the last to need. */
static void place(planner *p, block *b, stage *first, int *missing, const int *on_demand) {
    stage_list ready = {0};
    LIST_PUSH(p->temporary, ready, first);
    EACH (s, ready) {
        if (s->kernel) continue;
        append_on_demand(p, b, s);
        EACH (later, s->after)
            if (!on_demand[s->id] && --missing[later->id] == 0 && !on_demand[later->id])
                LIST_PUSH(p->temporary, ready, later);
    }
}

/* What follows from lengths alone is worked out and checked before all else: that takes one kernel, and no output is
 * written at a size that a check would refuse. */
static void place_scalars(planner *p, block *b) {
    for (stage_kind kind = STAGE_MAP; kind <= STAGE_GUARD; kind += STAGE_GUARD - STAGE_MAP)
        EACH (s, b->stages) {
            bool is_due = s->kind == kind && !s->axis_count && s->node->graph->has_lengths;
            EACH (earlier, s->before) is_due &= earlier->runs_first;
            s->runs_first |= is_due;
            if (is_due) append(p, b, s);
        }
}

/* Updates wait for these. One that came late, as a length's check of constant indices would, holds all of them back. */
static void place_guards(planner *p, block *b, stage_list guards) {
    bool *is_due = ARENA_NEW(p->temporary, bool, p->stage_count);
    EACH (guard, guards) is_due[guard->id] = !guard->control && guard->node->graph->has_lengths;
    for (int at = b->stages.count - 1; at >= 0; at--)
        EACH (earlier, b->stages.items[at]->before) is_due[earlier->id] |= is_due[b->stages.items[at]->id];

    EACH (s, b->stages) {
        if (!is_due[s->id] || s->runs_first) continue;
        s->runs_first = true;
        append(p, b, s);
    }
}

static void initial_order(planner *p, block *b, stage_list guards) {
    int *missing = ARENA_NEW(p->temporary, int, p->stage_count),
        *on_demand = ARENA_NEW(p->temporary, int, p->stage_count);
    place_scalars(p, b);
    if (b->updates.count) place_guards(p, b, guards);
    EACH (s, b->stages) { /* they were made in a valid order */
        on_demand[s->id] = demand_depth(s, on_demand);
        EACH (earlier, s->before) missing[s->id] += !on_demand[earlier->id] && !earlier->runs_first;
    }
    EACH (s, b->stages)
        if (!waits_for_any(s) && !on_demand[s->id]) place(p, b, s, missing, on_demand);
    EACH (s, b->stages)
        if (!s->kernel && (!on_demand[s->id] || !s->after.count)) place(p, b, s, missing, on_demand);
}

bool mark_followers(planner *p, kernel *first, kernel *second) {
    kernel_list reached = {0};
    bool found = false;
    first->visited_at = ++p->clock;
    LIST_PUSH(p->temporary, reached, first);
    EACH (k, reached)
        EACH (s, k->stages)
            EACH (later, s->after) {
                kernel *next = later->kernel;
                found |= next == second;
                if (next->position >= second->position || next->visited_at == p->clock) continue;
                next->visited_at = p->clock;
                LIST_PUSH(p->temporary, reached, next);
            }
    return found;
}

void move_after(planner *p, block *b, kernel *first, kernel *second) {
    kernel_list moved = {0};
    int to = first->position, last = second->position, mark = first->visited_at;
    for (int from = to; from <= last; from++) {
        kernel *k = b->kernels.items[from];
        if (k && k->visited_at == mark) {
            LIST_PUSH(p->temporary, moved, k);
            continue;
        }
        if (k) k->position = to;
        b->kernels.items[to++] = k;
    }
    EACH (k, moved) b->kernels.items[k->position = to++] = k;
}

/* False if the opposite is already required. */
static bool require_order(planner *p, block *b, stage *earlier, stage *later) {
    if (earlier->kernel->position > later->kernel->position) {
        if (mark_followers(p, later->kernel, earlier->kernel)) return false;
        move_after(p, b, later->kernel, earlier->kernel);
    }
    add_edge(p, earlier, later);
    return true;
}

static bool reads_only_what_it_replaces(const stage *s, const buffer *variable) {
    EACH (x, s->accesses)
        if (x.buffer == variable && !x.writes &&
            (s->kind != STAGE_MAP || memcmp(&x.index, stage_store(s), sizeof x.index) != 0))
            return false;
    return true;
}

/* The new value may be written over the old if every other reader of the old one, and every guard, can go first. */
static bool can_update_in_place(planner *p, block *b, struct update u, stage_list guards) {
    EACH (writer, u.value->writers)
        if (writer->block == b && !reads_only_what_it_replaces(writer, u.variable)) return false;
    EACH (writer, u.value->writers) {
        if (writer->block != b) continue;
        EACH (reader, u.variable->readers)
            if (reader->block == b && !require_order(p, b, reader, writer)) return false;
        EACH (guard, guards)
            if (guard == writer || !require_order(p, b, guard, writer)) return false;
    }
    return true;
}

static bool can_fail(const stage *s) {
    for (int i = 0; i < 2 && s->control && s->control->bodies[i]; i++)
        EACH (inner, s->control->bodies[i]->stages)
            if (can_fail(inner)) return true;
    return s->kind == STAGE_GUARD;
}

/* The checks that must pass before any variable changes: those of inputs, and of other values that no product or
 * loop has made. Waiting for the rest would cost a copy of each variable. */
static stage_list early_guards(planner *p, const block *b) {
    stage_list guards = {0};
    bool *late = ARENA_NEW(p->temporary, bool, p->stage_count);
    EACH (s, b->stages) {
        EACH (earlier, s->before)
            late[s->id] |=
                late[earlier->id] || ir_kind(earlier->node) == IR_CONTROL || ir_op_contracts(earlier->node->op);
        if (b == &p->plan->main && can_fail(s) && (s->control || !late[s->id])) LIST_PUSH(p->temporary, guards, s);
    }
    return guards;
}

/* Where one stage makes the new value and stops at a length, the copy stops there too. */
static stage *add_copy_back(planner *p, block *b, struct update u) {
    const stage *writer = u.value->writers.items[0];
    bool is_plain = u.value->writers.count == 1 && writer->kind <= STAGE_CONTRACT && !writer->start.at.length;
    stage copy = {.kind = STAGE_MAP, .node = writer->node};
    affine index = {stage_store(writer)->offset, {0}};
    int64_t covered = 1;
    bool stops_early = false;
    for (int a = 0; is_plain && a < writer->axis_count; a++) {
        const axis *written = &writer->axes[a];
        if (written->kind != AXIS_OUTPUT) continue;
        covered *= written->extent;
        stops_early |= is_limited(written);
        index.stride[copy.axis_count] = stage_store(writer)->stride[a];
        copy.axes[copy.axis_count] = new_axis(written->extent, AXIS_OUTPUT);
        copy.axes[copy.axis_count++].limit = written->limit;
    }
    if (!stops_early || covered != u.value->size) return add_copy(p, b, writer->node, u.variable, u.value, 1, IR_ADD);

    stage_access accesses[] = {{u.variable, true, .index = index}, {u.value, .index = index}};
    expr load = {.kind = EXPR_LOAD, .dtype = u.value->dtype, .operands = {1}};
    copy.accesses.items = accesses;
    copy.accesses.count = 2;
    copy.exprs.items = &load;
    copy.exprs.count = 1;
    return add_stage(p, b, &copy);
}

void order_stages(planner *p, block *b) {
    arena_reset(p->temporary);
    EACH (s, b->stages) add_data_edges(p, s);
    stage_list guards = early_guards(p, b);
    initial_order(p, b, guards);
    EACH (u, b->updates)
        if (can_update_in_place(p, b, u, guards)) u.value->alias = u.variable;
    EACH (u, b->updates) {
        if (u.value->alias) continue;
        stage *copy = add_copy_back(p, b, u);
        add_data_edges(p, copy);
        EACH (reader, u.variable->readers) add_edge(p, reader, copy);
        EACH (guard, guards) add_edge(p, guard, copy);
        append(p, b, copy);
    }
}
