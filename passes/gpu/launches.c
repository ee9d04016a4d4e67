/* Lets small kernels that need nothing of each other share a launch, each with a range of the blocks. A small model's
 * time is mostly that of its launches. Each kernel moves up to the earliest launch that it can join. */
#include "passes/gpu/gpu.h"

enum {
    MOST_IN_A_LAUNCH = 16,
    FARTHEST_MOVE = 24,         /* launches */
    MOST_KERNELS_TO_JOIN = 3000 /* in a block; kernels that repeat compile once only if they launch alone */
};

typedef struct launch {
    kernel_list kernels;
    bool is_open;
} launch;

typedef LIST(launch) launch_list;

/* The parts of a concatenation, and its border, are written in any order. */
static bool collide(const stage *s, const stage_access *x, const stage *t, const stage_access *y) {
    if (!x->buffer || memory_of(x->buffer) != memory_of(y->buffer)) return false;
    if (!x->writes || !y->writes) return x->writes || y->writes;
    return x->buffer != y->buffer || s->kind > STAGE_CONTRACT || t->kind > STAGE_CONTRACT;
}

static bool follows(const stage *later, stage_list earlier) {
    EACH (s, earlier) {
        EACH (y, later->accesses)
            if (!stage_has_loops(s) && y.writes && is_variable(y.buffer)) return true; /* it may be a check */
        EACH (x, s->accesses) {
            EACH (y, later->accesses)
                if (collide(s, &x, later, &y)) return true;
            EACH (b, later->waits)
                if (x.writes && x.buffer == b) return true;
        }
    }
    return false;
}

static bool has_to_follow(const kernel *k, const launch *l) {
    EACH (other, l->kernels)
        for (int own = 0; own < 2; own++)
            EACH (s, own ? k->fills : k->stages)
                if (follows(s, other->stages) || follows(s, other->fills)) return true;
    return false;
}

static bool has_room_for(const planner *p, const launch *l, kernel *k) {
    kernel_list all = {0};
    EACH (member, l->kernels) LIST_PUSH(p->temporary, all, member);
    LIST_PUSH(p->temporary, all, k);
    return l->is_open && all.count <= MOST_IN_A_LAUNCH && !has_too_many_buffers(all);
}

/* One that a guard follows stays alone, so that it can test that too. */
static bool may_share(const planner *p, const block *b, int at) {
    const kernel *k = b->kernels.items[at];
    const stage *first = k->stages.items[0];
    bool ends_with_guard = at + 1 < b->kernels.count && b->kernels.items[at + 1]->stages.items[0]->kind == STAGE_GUARD;
    return stage_has_loops(first) && !first->prefers_blas && !(ends_with_guard && k->tasks == 1) &&
           (k->cycles <= GPU_CYCLES_WORTH_A_LAUNCH || p->target->chaos % 2);
}

static void place(planner *p, launch_list *launches, kernel *k, bool shares) {
    int chosen = launches->count;
    for (int at = chosen - 1; shares && at >= 0 && at >= launches->count - FARTHEST_MOVE; at--) {
        if (has_to_follow(k, &launches->items[at])) break;
        if (has_room_for(p, &launches->items[at], k)) chosen = at;
    }
    if (chosen == launches->count) LIST_PUSH(p->temporary, *launches, ((launch){.is_open = shares}));
    LIST_PUSH(p->temporary, launches->items[chosen].kernels, k);
}

void share_launches(planner *p, block *b) {
    launch_list launches = {0};
    if (p->eager || b->kernels.count > MOST_KERNELS_TO_JOIN) return;
    arena_reset(p->temporary);
    EACH (k, b->kernels) place(p, &launches, k, may_share(p, b, k_at));

    int position = 0;
    EACH (l, launches) {
        int threads = 0;
        EACH (k, l.kernels) threads = (int)max64(threads, k->threads);
        EACH (k, l.kernels) {
            k->threads = threads;
            k->shares_launch = k_at > 0;
            b->kernels.items[position++] = k;
        }
    }
}

bool has_too_many_buffers(kernel_list kernels) {
    int count = 2 + MOST_JOINED_GUARDS; /* the first two are scratch and the status */
    EACH (k, kernels)
        EACH (s, k->stages)
            EACH (x, s->accesses) count += x.buffer != NULL;
    return count > KN_CUDA_MOST_POINTERS;
}
