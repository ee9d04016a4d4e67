/* Runs one warp. Where its lanes have diverged, those with the lowest pc go first, so that they meet again. */
#include "ptx/machine.h"

#include <fenv.h>

/* Lanes that join a blocked path wake it, to see whether they are the ones that it waits for. */
static void park(warp *w, uint32_t pc, uint32_t mask, bool blocked) {
    if (!mask) return;
    for (path *p = w->paths; p < w->paths + w->path_count; p++)
        if (p->pc == pc) {
            *p = (path){pc, p->mask | mask, false};
            return;
        }
    w->paths[w->path_count++] = (path){pc, mask, blocked};
}

static path *lowest_path(warp *w) {
    path *lowest = NULL;
    for (path *p = w->paths; p < w->paths + w->path_count; p++)
        if (!p->blocked && (!lowest || p->pc < lowest->pc)) lowest = p;
    return lowest;
}

/* What lanes that have exited hold does not matter, so most results go straight to their register. */
static inline void compute(const warp *w, const instruction *i, uint32_t active) {
    lanes partial;
    uint64_t *out = w->registers[i->out[0]];
    i->compute(i, active == w->live ? out : partial, source(w, i->in[0]), source(w, i->in[1]), source(w, i->in[2]),
               source(w, i->in[3]));
    if (active != w->live) write_lanes(out, partial, active);
}

static void set_conditions(const warp *w, const instruction *i, uint32_t active) {
    EACH_LANE (l, active) {
        uint64_t thread = (uint64_t)w->block->index * MAX_THREADS + w->first_thread + l;
        const char *problem =
            set_condition(source(w, i->in[0])[l], (uint32_t)source(w, i->in[1])[l], w->block->launch_number, thread);
        if (problem) fault(w, i, l, CUDA_ERROR_LAUNCH_FAILED, "%s", problem);
    }
}

/* Runs the lanes of `mask` until they part, block or exit, or are no longer behind `limit`. */
static void run_path(warp *w, uint32_t pc, uint32_t mask, uint32_t limit) {
    const instruction *code = w->block->launch->kernel->code.at;
    while (pc < limit) {
        const instruction *i = &code[pc++];
        uint32_t active = mask;
        if (i->guard) active &= true_lanes(w->registers[i->guard]) ^ -(uint32_t)i->guard_is_negated;
        if (!active) continue;

        switch (i->action) {
        case COMPUTE: compute(w, i, active); continue;
        case COMPUTE_ROUNDED:
            fesetround(i->rounding);
            compute(w, i, active);
            fesetround(FE_TONEAREST);
            continue;
        case LOAD:
        case STORE: access_memory(w, i, active); continue;
        case SET_CONDITION: set_conditions(w, i, active); continue;
        case BRANCH:
            if (active == mask) {
                pc = i->target;
                continue;
            }
            if (i->uniform) fault(w, i, __builtin_ctz(active), CUDA_ERROR_LAUNCH_FAILED, "lanes part at a bra.uni");
            park(w, i->target, active, false);
            break;
        case SHUFFLE:
        case VOTE:
            if (!missing_lanes(w, i, active)) {
                exchange(w, i, active);
                continue;
            }
            park(w, pc - 1, active, true);
            break;
        case BARRIER: park(w, pc - 1, active, true); break;
        case EXIT: w->live &= ~active; break;
        default: fault(w, i, __builtin_ctz(active), CUDA_ERROR_LAUNCH_FAILED, "the kernel traps");
        }
        mask &= ~active;
        break;
    }
    park(w, pc, mask, false);
}

void run_warp(warp *w) {
    for (path *lowest; (lowest = lowest_path(w));) {
        path p = *lowest;
        *lowest = w->paths[--w->path_count];
        const path *next = lowest_path(w);
        run_path(w, p.pc, p.mask, next ? next->pc : UINT32_MAX);
    }
}
