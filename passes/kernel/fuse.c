/* Merges kernels. Each stage tries its producers, largest edge first, then the other readers of its large inputs; a
 * merge stands unless the estimate rises. Last, runs of small kernels become one without a grid. */
#include "passes/gpu/gpu.h"
#include <math.h>
#include <stdlib.h>

enum {
    FARTHEST_MERGE = 512, /* positions apart; it keeps the work linear in the size of the graph */
    RECENT_READERS = 4,
    MOST_MERGED_AT_ONCE = 8,
    MOST_CANDIDATES = 16
};

typedef enum merge_reason {
    WITH_PRODUCER,
    WITH_SIBLING,
    TO_STOP_AT_A_POSITION,
    TO_GO_TOGETHER,
    TO_SAVE_MEMORY
} merge_reason;

static void give_own_grid(planner *p, kernel *k) {
    stage *s = k->stages.items[0];
    if (!stage_has_loops(s)) return;
    arena_reset(p->temporary);
    for (int a = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind > AXIS_REDUCED || s->axes[a].extent == 1) continue;
        k->extent[k->grid_rank] = k->tile[k->grid_rank] = s->axes[a].extent;
        s->axes[a].grid = k->grid_rank++;
    }
    coalesce_axes(k);
    choose_tiles(p, k, (kernel_list){&k, 1, 1});
}

static bool in_one_op(const planner *p, const kernel *a, const kernel *b) {
    return !p->eager || a->stages.items[0]->node->origin == b->stages.items[0]->node->origin;
}

static bool can_share_a_grid(const kernel *k) { return k->grid_rank > 0 && k->stages.items[0]->kind != STAGE_SCATTER; }

static void absorb(planner *p, block *b, kernel *first, kernel *second) {
    EACH (s, second->stages) {
        s->kernel = first;
        LIST_PUSH(p->arena, first->stages, s);
    }
    b->kernels.items[second->position] = NULL;
    first->changed_at = ++p->clock;
}

static void commit(planner *p, block *b, kernel_list members, const kernel *merged) {
    kernel *first = members.items[0];
    for (int i = 1; i < members.count; i++) {
        mark_followers(p, first, members.items[i]);
        move_after(p, b, first, members.items[i]);
        absorb(p, b, first, members.items[i]);
    }
    EACH (s, first->stages) {
        const stage *changed = merged->stages.items[s_at];
        s->axis_count = changed->axis_count;
        for (int a = 0; a < s->axis_count; a++) s->axes[a] = changed->axes[a];
        for (int i = 0; i < s->accesses.count; i++) s->accesses.items[i] = changed->accesses.items[i];
    }
    kernel kept = *first;
    *first = *merged;
    first->stages = kept.stages;
    first->position = kept.position;
    first->changed_at = kept.changed_at;
}

static int by_position(const void *a, const void *b) {
    return (*(kernel *const *)a)->position - (*(kernel *const *)b)->position;
}

/* The two kernels and all that have to run between them, in order; none if those are too many. */
static kernel_list kernels_between(planner *p, kernel *first, kernel *second) {
    kernel_list found = {0};
    mark_followers(p, first, second);
    int mark = first->visited_at;
    first->visited_at = 0;
    LIST_PUSH(p->temporary, found, second);
    EACH (k, found)
        EACH (s, k->stages)
            EACH (earlier, s->before) {
                if (earlier->kernel->visited_at != mark) continue;
                if (found.count + 1 == MOST_MERGED_AT_ONCE) return (kernel_list){0};
                earlier->kernel->visited_at = 0;
                LIST_PUSH(p->temporary, found, earlier->kernel);
            }
    LIST_PUSH(p->temporary, found, first);
    qsort((void *)found.items, (size_t)found.count, sizeof(kernel *), by_position);
    return found;
}

static const char *obstacle(const planner *p, kernel_list members) {
    int stages = 0;
    EACH (k, members) {
        if (!can_share_a_grid(k)) return "a kernel has no grid to share";
        if (!in_one_op(p, members.items[0], k)) return "eager mode keeps ops apart";
        const stage *first = k->stages.items[0];
        if (first->kind == STAGE_CONTRACT && only_serves_short_runs(first))
            return "a product for short runs needs tiles of its own";
        stages += k->stages.count;
    }
    if (p->target->gpu && has_too_many_buffers(members)) return "too many buffers";
    return !members.count ? "other kernels have to run between them" : stages > MOST_STAGES ? "too many stages" : NULL;
}

static bool reads_a_position(const stage *s) {
    EACH (x, s->accesses)
        if (x.buffer && !x.writes && !x.rare && x.buffer->size == 1 && dtype_is_integer(x.buffer->dtype)) return true;
    return false;
}

/* Whether a product in `k` would stop at a limit that is only known at run time. */
static bool stops_at_a_position(planner *p, const kernel *k, kernel_list members) {
    const narrowing *found = find_narrowings(p, k, members);
    EACH (s, k->stages)
        if (s->kind == STAGE_CONTRACT && found[s_at].stage && reads_a_position(found[s_at].stage)) return true;
    return false;
}

static bool passes_a_padded_value(const kernel *from, const kernel *to) {
    EACH (s, from->stages)
        if (s->accesses.items[0].buffer->border)
            EACH (reader, s->accesses.items[0].buffer->readers)
                if (reader->kernel == to) return true;
    return false;
}

static double needed_gain(const kernel *first, const kernel *merged, merge_reason reason) {
    if (reason == TO_SAVE_MEMORY) return INFINITY;
    if (reason != WITH_PRODUCER) return reason == WITH_SIBLING ? SIBLING_GAIN : POSITION_GAIN;
    bool sums_mixed_tiles = first->stages.items[first->stages.count - 1]->kind == STAGE_MIX && merged->chunks > 1;
    return sums_mixed_tiles ? SUMMED_TILES_GAIN : PRODUCER_GAIN;
}

/* Merges two kernels, with any between them, or says why not. */
static const char *try_merge(planner *p, block *b, kernel *one, kernel *other, merge_reason reason) {
    kernel *first = one->position < other->position ? one : other, *second = first == one ? other : one;
    const char *refusal = obstacle(p, (kernel_list){(kernel *[]){first, second}, 2, 2});
    if (refusal) return refusal;
    if (second->position - first->position > FARTHEST_MERGE) return "they are too far apart";
    arena_reset(p->temporary);
    kernel_list members = kernels_between(p, first, second);
    if ((refusal = obstacle(p, members))) return refusal;
    kernel *merged = first;
    double apart = 0;
    EACH (k, members) {
        apart += k->cycles;
        if (k != first) merged = merged_kernel(p, merged, k);
        if (!merged->grid_rank) return "no axis is read where it was written";
    }
    if (reason == TO_STOP_AT_A_POSITION && !stops_at_a_position(p, merged, members))
        return "it has no position to stop at";
    choose_tiles(p, merged, members);
    if (!p->target->gpu && limited_axes(merged->stages.items[0]) && merged->scratch_bytes > 4 * p->target->l2_bytes)
        return "at the bounds, a tile would not fit the cache";
    double gain = needed_gain(first, merged, reason);
    if (p->windows && passes_a_padded_value(first, second)) gain = p->windows == WINDOWS_JOIN ? INFINITY : 0;
    if (p->target->chaos ? chaos(p->target, (uint64_t)p->clock) % 8 == 0 : merged->cycles > gain * apart)
        return merged->scratch_bytes > p->target->l2_bytes ? "a tile would not fit the cache" : "it would be slower";
    commit(p, b, members, merged);
    return NULL;
}

typedef struct candidate {
    stage *stage;
    int64_t bytes; /* negative for a fellow reader */
} candidate;

static int add_candidate(candidate *list, int count, const stage *s, candidate c) {
    if (c.stage->block != s->block || c.stage->kernel == s->kernel || count == MOST_CANDIDATES) return count;
    for (int i = 0; i < count; i++)
        if (list[i].stage->kernel == c.stage->kernel) return count;
    int at = count;
    for (; at > 0 && list[at - 1].bytes < c.bytes; at--) list[at] = list[at - 1];
    list[at] = c;
    return count + 1;
}

/* Whether a microcontroller would else store the wide sums that `s` makes levels of. */
static bool narrows_sums(const planner *p, const stage *s, const stage *writer) {
    const buffer *levels = s->accesses.items[0].buffer, *sums = writer->accesses.items[0].buffer;
    return p->target->is_microcontroller && s->kind == STAGE_MAP && sums->dtype == KN_I32 &&
           (writer->kind == STAGE_CONTRACT || writer->kind == STAGE_REDUCE) && sums->readers.count == 1 &&
           buffer_bytes(levels) < buffer_bytes(sums);
}

/* Those, and a mix's tiles, are larger than what comes before and after, so keeping them out of memory comes before any
 * other merge. */
static bool is_urgent(const planner *p, const stage *s, const buffer *read) {
    if (read->readers.count != 1 || read->writers.count != 1) return false;
    const stage *writer = read->writers.items[0];
    return s->kind == STAGE_MIX ? writer->kind == STAGE_CONTRACT
                                : writer->kind == STAGE_MIX || narrows_sums(p, s, writer);
}

static int find_candidates(const planner *p, const stage *s, bool only_urgent, candidate *list) {
    int count = 0;
    EACH (x, s->accesses)
        if (x.buffer && !x.writes && !x.rare && (!only_urgent || is_urgent(p, s, x.buffer)))
            EACH (writer, x.buffer->writers)
                if (writer->id < s->id)
                    count = add_candidate(list, count, s, (candidate){writer, buffer_bytes(x.buffer)});
    EACH (x, s->accesses) {
        if (only_urgent || !x.buffer || x.writes || x.rare ||
            (buffer_bytes(x.buffer) < p->target->l1_bytes && !p->target->chaos))
            continue;
        stage_list readers = x.buffer->readers;
        int own = readers.count - 1; /* they are in order of id */
        for (int step = readers.count; step > 0; step /= 2)
            while (own >= step && readers.items[own - step]->id >= s->id) own -= step;
        for (int i = own - 1; i >= 0 && i >= own - RECENT_READERS; i--)
            count = add_candidate(list, count, s, (candidate){readers.items[i], -1});
    }
    return count;
}

/* Tries the pairs of which either has changed since `since`. */
static void merge_around(planner *p, block *b, stage *s, int since, bool only_urgent) {
    for (bool merged = stage_has_loops(s); merged;) {
        candidate list[MOST_CANDIDATES];
        merged = false;
        for (int i = 0, count = find_candidates(p, s, only_urgent, list); i < count && !merged; i++) {
            kernel *other = list[i].stage->kernel;
            if (other->changed_at < since && s->kernel->changed_at < since) continue;
            /* Parts of one result share cache lines, which the estimate does not see. */
            bool is_sibling =
                list[i].bytes < 0 && list[i].stage->accesses.items[0].buffer != s->accesses.items[0].buffer;
            merge_reason reason = is_sibling ? WITH_SIBLING : WITH_PRODUCER;
            if (only_urgent && narrows_sums(p, s, list[i].stage)) reason = TO_SAVE_MEMORY;
            const char *refusal = try_merge(p, b, other, s->kernel, reason);
            merged = !refusal;
            if (refusal && list[i].bytes >= 0) s->kernel->refusal = refusal;
        }
    }
}

static const stage *nearest_product_after(planner *p, stage *s) {
    stage_list reached = {0};
    LIST_PUSH(p->temporary, reached, s);
    EACH (from, reached)
        EACH (later, from->after) {
            if (later->kind == STAGE_CONTRACT) return later;
            if (reached.count < MOST_CANDIDATES) LIST_PUSH(p->temporary, reached, later);
        }
    return NULL;
}

/* Attention over a cache can stop at the position only as one kernel, and no merge of two of its stages shows that
 * gain. So the products on both sides of a stage that reads a position are tried first. */
static void merge_around_positions(planner *p, block *b, stage_list in_order) {
    EACH (s, in_order) {
        if (s->kind > STAGE_REDUCE || !reads_a_position(s)) continue;
        if (s->accesses.items[0].buffer->border) continue; /* what it reads is the length that padding follows */
        const stage *next = nearest_product_after(p, s);
        EACH (first, s->before) {
            if (!next || first->kind != STAGE_CONTRACT || first->kernel == next->kernel) continue;
            if (!try_merge(p, b, first->kernel, next->kernel, TO_STOP_AT_A_POSITION)) continue;

            /* If the rows' totals divide the second product, they have to be inside too. */
            EACH (total, s->after)
                if (s->kind == STAGE_MAP && total->kind == STAGE_REDUCE && total->kernel != s->kernel)
                    try_merge(p, b, s->kernel, total->kernel, TO_GO_TOGETHER);
            try_merge(p, b, first->kernel, next->kernel, TO_STOP_AT_A_POSITION);
        }
    }
}

static bool touches(const kernel *k, const kernel *other) {
    EACH (s, k->stages) {
        EACH (earlier, s->before)
            if (earlier->kernel == other) return true;
        EACH (later, s->after)
            if (later->kernel == other) return true;
    }
    return false;
}

/* Before anything else: attention becomes one kernel, and large products that are left go to cuBLAS. */
static void settle_gpu_products(planner *p, block *b, stage_list in_order) {
    EACH (s, in_order) {
        stage_list group = s->kernel->stages.count == 1 ? stages_with_scores(p, s) : (stage_list){0};
        for (int sweep = 0; sweep < 2;
             sweep++) /* a stage may touch nothing of the others until a later one has joined */
            EACH (other, group)
                if (other->kernel != s->kernel && touches(other->kernel, s->kernel))
                    try_merge(p, b, s->kernel, other->kernel, TO_SAVE_MEMORY);
    }
    EACH (s, in_order) offer_to_cublas(p, s->kernel);
}

static bool is_one_tile(const planner *p, const kernel *k) {
    const stage *s = k->stages.items[0];
    return stage_has_loops(s) && !(p->target->gpu && s->prefers_blas) &&
           tile_count(k, false) * tile_count(k, true) == 1;
}

/* A kernel with a product is worth sharing between layers; any other that reads from the run is not. On a GPU, one that
 * does not read from a long run is better off beside it, on a block of its own. */
static bool joins_run(const planner *p, kernel *run, kernel *k) {
    bool connected = false;
    EACH (s, k->stages) {
        if (s->kind == STAGE_CONTRACT && k->cycles > SMALL_KERNEL_CYCLES && !p->target->gpu) return false;
        EACH (earlier, s->before) connected |= earlier->kernel == run;
    }
    if (!p->target->gpu) return connected || k->cycles <= SMALL_KERNEL_CYCLES;
    return (connected || run->cycles + k->cycles <= GPU_CYCLES_WORTH_A_LAUNCH) &&
           !has_too_many_buffers((kernel_list){(kernel *[]){run, k}, 2, 2});
}

static void join_small_kernels(planner *p, block *b) {
    kernel *run = NULL;
    EACH (k, b->kernels) {
        if (!k) continue;
        if (!is_one_tile(p, k)) {
            run = NULL;
            continue;
        }
        while (k->grid_rank) drop_grid_axis(k, 0);
        if (run && in_one_op(p, run, k) && run->stages.count + k->stages.count <= MOST_TINY_STAGES &&
            joins_run(p, run, k)) {
            run->cycles += k->cycles - (p->target->gpu ? GPU_LAUNCH_CYCLES : KERNEL_CALL_CYCLES);
            absorb(p, b, run, k);
        } else {
            run = k;
        }
    }
}

void fuse_kernels(planner *p, block *b) {
    stage_list in_order = {0};
    weigh_short_runs(p, b);
    EACH (k, b->kernels) {
        give_own_grid(p, k);
        LIST_PUSH(p->arena, in_order, k->stages.items[0]);
    }
    if (p->target->gpu) settle_gpu_products(p, b, in_order);
    merge_around_positions(p, b, in_order);
    EACH (s, in_order) merge_around(p, b, s, 0, true);
    int *tried_at = ARENA_NEW(p->arena, int, in_order.count);
    for (int sweep = 0; sweep < 2; sweep++) /* a merge can remove what stood in the way of an earlier one */
        EACH (s, in_order) {
            merge_around(p, b, s, tried_at[s_at], false);
            tried_at[s_at] = ++p->clock;
        }
    join_small_kernels(p, b);
    int kept = 0;
    EACH (k, b->kernels)
        if (k) b->kernels.items[kept++] = k;
    b->kernels.count = kept;
}
