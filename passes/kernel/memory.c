/* Gives buffers their offsets: in the workspace by their lifetimes in kernels, in scratch by their lifetimes in
 * stages, and in their recipe's prepared buffer for good. */
#include "passes/gpu/gpu.h"
#include <stdlib.h>
#include <string.h>

static int by_first_use(const void *left, const void *right) {
    const buffer *a = *(buffer *const *)left, *b = *(buffer *const *)right;
    if (a->first_use != b->first_use) return a->first_use - b->first_use;
    return a->size != b->size ? (a->size < b->size) - (a->size > b->size) : a->id - b->id;
}

static int64_t room_for(const buffer *b) { return round_up(buffer_bytes(b), BUFFER_ALIGNMENT); }

static int by_last_use(const void *left, const void *right) {
    return (*(buffer *const *)left)->last_use - (*(buffer *const *)right)->last_use;
}

/* What no live buffer takes, in order of offset. The last gap has no end. */
typedef struct gaps {
    struct gap {
        int64_t start, end;
    } *items;
    int count;
} gaps;

static void remove_gap(gaps *g, int at) {
    memmove(&g->items[at], &g->items[at + 1], (size_t)(--g->count - at) * sizeof *g->items);
}

static int64_t take_tightest(gaps *g, int64_t bytes) {
    struct gap *best = &g->items[g->count - 1];
    for (struct gap *gap = g->items; gap < g->items + g->count; gap++)
        if (gap->end - gap->start >= bytes && gap->end - gap->start < best->end - best->start) best = gap;

    int64_t offset = best->start;
    best->start += bytes;
    if (best->start == best->end) remove_gap(g, (int)(best - g->items));
    return offset;
}

static void give_back(gaps *g, struct gap freed) {
    if (freed.start == freed.end) return;
    int at = 0;
    while (g->items[at].start < freed.end) at++;

    if (at > 0 && g->items[at - 1].end == freed.start) {
        freed.start = g->items[--at].start;
        remove_gap(g, at);
    }
    if (g->items[at].start == freed.end) {
        g->items[at].start = freed.start;
        return;
    }
    memmove(&g->items[at + 1], &g->items[at], (size_t)(g->count++ - at) * sizeof *g->items);
    g->items[at] = freed;
}

/* Puts each buffer in the tightest gap among those that are alive with it. Returns the bytes in all. */
static int64_t assign_offsets(arena *a, buffer_list buffers) {
    if (!buffers.count) return 0;
    size_t count = (size_t)buffers.count;
    buffer **dying = (buffer **)arena_copy(a, (const void *)buffers.items, count * sizeof(buffer *));
    qsort((void *)buffers.items, count, sizeof(buffer *), by_first_use);
    qsort((void *)dying, count, sizeof(buffer *), by_last_use);
    gaps vacant = {ARENA_NEW(a, struct gap, count + 1), 1};
    vacant.items[0].end = INT64_MAX;

    int64_t total = 0;
    EACH (b, buffers) {
        for (; (*dying)->last_use < b->first_use; dying++)
            give_back(&vacant, (struct gap){(*dying)->at.offset, (*dying)->at.offset + room_for(*dying)});
        b->at.offset = take_tightest(&vacant, room_for(b));
        total = max64(total, b->at.offset + room_for(b));
    }
    return total;
}

static int largest_first(const void *left, const void *right) {
    int64_t a = room_for(*(buffer *const *)left), b = room_for(*(buffer *const *)right);
    return a != b ? (a < b) - (a > b) : by_first_use(left, right);
}

/* Puts the largest buffers first, each as low as it can go. Those with a place are kept in order of offset. */
static int64_t assign_by_size(buffer_list buffers) {
    qsort((void *)buffers.items, (size_t)buffers.count, sizeof(buffer *), largest_first);
    int64_t total = 0;
    EACH (b, buffers) {
        b->at.offset = 0;
        for (int i = 0; i < b_at && buffers.items[i]->at.offset < b->at.offset + room_for(b); i++) {
            const buffer *other = buffers.items[i];
            if (other->first_use <= b->last_use && b->first_use <= other->last_use)
                b->at.offset = max64(b->at.offset, other->at.offset + room_for(other));
        }
        total = max64(total, b->at.offset + room_for(b));

        int at = b_at;
        for (; at > 0 && buffers.items[at - 1]->at.offset > b->at.offset; at--)
            buffers.items[at] = buffers.items[at - 1];
        buffers.items[at] = b;
    }
    return total;
}

/* A place that buffers take in turn, each from its start. */
typedef struct slot {
    int64_t bytes, offset;
    int last_use;
} slot;

static bool fits_better(const slot *s, const slot *other, int64_t bytes) {
    return s->bytes >= bytes ? other->bytes < bytes || s->bytes < other->bytes : s->bytes > other->bytes;
}

/* The tightest that is vacant, or else the one that has to grow least; or `end`. */
static slot *slot_for(const buffer *b, slot *first, slot *end) {
    enum { MOST_UNEQUAL = 256 };
    int64_t bytes = room_for(b);
    slot *best = end;
    for (slot *s = first; s < end; s++) {
        if (s->last_use >= b->first_use || max64(s->bytes, bytes) / MOST_UNEQUAL > min64(s->bytes, bytes)) continue;
        if (best == end || fits_better(s, best, bytes)) best = s;
    }
    return best;
}

/* A short run touches only the start of each buffer. If those coincide, it stays within few pages and cache lines. The
 * buffers are in order of first use. */
static int64_t assign_slots(arena *a, buffer_list buffers) {
    slot *slots = ARENA_NEW(a, slot, buffers.count), *end = slots, **taken = ARENA_NEW(a, slot *, buffers.count);
    EACH (b, buffers) {
        slot *s = taken[b_at] = slot_for(b, slots, end);
        end += s == end;
        *s = (slot){max64(s->bytes, room_for(b)), .last_use = b->last_use};
    }

    int64_t total = 0;
    for (slot *s = slots; s < end; total += s++->bytes) s->offset = total;
    EACH (b, buffers) b->at.offset = taken[b_at]->offset;
    return total;
}

/* In order of time, a small buffer can leave a gap that no later one fits. Where memory is scarce, it tries both. */
static int64_t lay_out_workspace(planner *p, buffer_list buffers, bool has_lengths) {
    int64_t bytes = assign_offsets(p->temporary, buffers);
    if (has_lengths && buffers.count && !p->target->is_microcontroller && !p->target->gpu) {
        int64_t in_slots = assign_slots(p->temporary, buffers);
        return 2 * in_slots <= 3 * bytes ? in_slots : assign_offsets(p->temporary, buffers);
    }
    if (!buffers.count || !(p->target->is_microcontroller || p->target->chaos % 4 == 3)) return bytes;
    int64_t by_size = assign_by_size(buffers);
    return by_size <= bytes ? by_size : assign_offsets(p->temporary, buffers);
}

static void note_uses(planner *p, const stage *s, storage storage, buffer_list *used) {
    EACH (x, s->accesses) {
        buffer *b = memory_of(x.buffer);
        if (!b || b->at.storage != storage) continue;
        if (!b->first_use) LIST_PUSH(p->temporary, *used, b);
        if (!b->first_use) b->first_use = p->clock;
        b->last_use = p->clock;
    }
}

static int64_t panel_bytes(const kernel *k, const stage *s) {
    const register_tile *r = &s->registers;
    if (s->kind == STAGE_MAP) {
        int64_t bytes = 0;
        EACH (x, s->accesses) bytes += is_transposed(&s->vectors, &x) ? TRANSPOSED_BLOCK_BYTES : 0;
        return bytes;
    }
    if (s->kind != STAGE_CONTRACT || (!r->packs && !r->listed_axes)) return 0;
    int64_t extents[MAX_AXES], elements = r->block * r->lanes * r->vectors, tables = 0;
    tile_extents(k, s, extents);
    EACH (x, s->accesses) tables += varies_with_listed_rows(s, &x);
    if (r->listed_axes)
        return round_up(tables * ((int64_t)points_in(s, extents, r->listed_axes) + LISTED_AT_ONCE) * 8,
                        BUFFER_ALIGNMENT);

    for (int i = r->blocked + 1; i < r->depth_count; i++) elements *= extents[r->depth_axes[i]];
    return round_up(elements * (int64_t)kn_dtype_size(sum_type(s)), BUFFER_ALIGNMENT);
}

/* Shared memory takes the smallest buffers that fit. The others lie in global memory, of which each block then needs
 * its own part, so fewer blocks take the tiles in turn. */
static void plan_gpu_scratch(planner *p, kernel *k, buffer_list used) {
    int64_t exchanged = 0, room = p->target->chaos % 3 == 2 ? 256 : KN_CUDA_MOST_SHARED_BYTES;
    EACH (s, k->stages) exchanged = max64(exchanged, exchange_bytes(k, s));

    EACH (s, k->stages) /* a narrowed stage reads the scalars of another's mask */
        EACH (b, used)
            if (s->narrowing.stage && b->size == 1) b->last_use = p->clock;

    buffer_list far = {0};
    while ((k->panel_offset = assign_offsets(p->temporary, used)) + exchanged > room && used.count) {
        qsort((void *)used.items, (size_t)used.count, sizeof(buffer *), largest_first);
        LIST_PUSH(p->temporary, far, *used.items++);
        used.count--;
    }
    EACH (b, used) b->is_shared = true;
    k->shared_bytes = k->panel_offset + exchanged;

    k->queue_offset = k->scratch_bytes = assign_offsets(p->temporary, far);
    if (far.count)
        k->tasks =
            max64(1, min64(min64(k->tasks, GPU_BLOCKS_WITH_SCRATCH), GPU_LARGEST_SCRATCH_BYTES / k->scratch_bytes));
}

static void plan_scratch(planner *p, kernel *k) {
    buffer_list used = {0};
    int64_t panel = 0, queues = k->streams.count > 0;
    EACH (s, k->stages) {
        p->clock++;
        note_uses(p, s, STORAGE_SCRATCH, &used);
        if (!p->target->gpu) panel = max64(panel, panel_bytes(k, s));
        if (s->fetched_factors[0] || s->fetched_factors[1]) queues = 2;
    }
    if (p->target->gpu) {
        plan_gpu_scratch(p, k, used);
        return;
    }
    k->panel_offset = assign_offsets(p->temporary, used);
    k->queue_offset = k->panel_offset + panel;
    k->scratch_bytes = k->queue_offset + queues * QUEUE_BYTES;
}

/* A control stage names every outer buffer that its bodies use, and holds them from before to after. Kernels
 * that share a launch use theirs at the same time. */
static void note_lifetimes(planner *p, const block *b, buffer_list *used) {
    EACH (k, b->kernels) {
        if (!k->shares_launch) plan_scratch(p, k);
        for (int i = k_at + 1; !k->shares_launch && i < b->kernels.count && b->kernels.items[i]->shares_launch; i++)
            plan_scratch(p, b->kernels.items[i]);
        EACH (s, k->stages) note_uses(p, s, STORAGE_WORKSPACE, used);
        const stage *s = k->stages.items[0];
        if (!s->control) continue;
        for (int i = 0; i < 2 && s->control->bodies[i]; i++) note_lifetimes(p, s->control->bodies[i], used);
        note_uses(p, s, STORAGE_WORKSPACE, used);
    }
}

static _Noreturn void too_large(const planner *p, const buffer *b) {
    const ir_node *n = b->writers.count ? b->writers.items[0]->node : NULL;
    ir_locate(p->arena->trap->error, KN_ERROR_UNSUPPORTED, n ? n->origin : NULL,
              "a value of more than 1 TiB would have to be stored");
    longjmp(p->arena->trap->jump, 1);
}

void plan_memory(planner *p, bool has_lengths) {
    arena_reset(p->temporary);
    EACH (b, p->plan->buffers)
        if (b->size > LARGEST_TENSOR_BYTES / (int64_t)kn_dtype_size(b->dtype)) too_large(p, b);
    EACH (r, p->plan->recipes)
        EACH (b, r->results) {
            b->at = (location){STORAGE_PREPARED, 0, r->bytes};
            r->bytes += room_for(b);
        }

    buffer_list used = {0};
    note_lifetimes(p, &p->plan->prepare, &used);
    note_lifetimes(p, &p->plan->main, &used);
    p->plan->workspace_bytes = lay_out_workspace(p, used, has_lengths);
}
