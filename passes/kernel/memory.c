/* Gives buffers their offsets: in the workspace by their lifetimes in kernels, in scratch by their lifetimes in
 * stages, and in their recipe's prepared buffer for good. */
#include "passes/kernel/planner.h"
#include <stdlib.h>

static int by_first_use(const void *left, const void *right) {
    const buffer *a = *(buffer *const *)left, *b = *(buffer *const *)right;
    if (a->first_use != b->first_use) return a->first_use - b->first_use;
    return a->size != b->size ? (a->size < b->size) - (a->size > b->size) : a->id - b->id;
}

static int64_t room_for(const buffer *b) { return round_up(buffer_bytes(b), BUFFER_ALIGNMENT); }

/* Puts each buffer in the tightest gap among those that are alive with it. Returns the bytes in all. */
static int64_t assign_offsets(arena *a, buffer_list buffers) {
    if (!buffers.count) return 0;
    qsort((void *)buffers.items, (size_t)buffers.count, sizeof(buffer *), by_first_use);
    buffer **live = ARENA_NEW(a, buffer *, buffers.count); /* in order of offset */
    int count = 0;
    int64_t total = 0;
    EACH (b, buffers) {
        int kept = 0, place = -1;
        int64_t end = 0, tightest = INT64_MAX;
        for (int i = 0; i < count; i++) {
            if (live[i]->last_use < b->first_use) continue;
            int64_t gap = live[i]->at.offset - end;
            if (gap >= room_for(b) && gap < tightest) {
                tightest = gap;
                place = kept;
                b->at.offset = end;
            }
            end = live[i]->at.offset + room_for(live[i]);
            live[kept++] = live[i];
        }
        if (place < 0) b->at.offset = end;
        for (count = kept + 1; place >= 0 && kept > place; kept--) live[kept] = live[kept - 1];
        live[kept] = b;
        total = max64(total, b->at.offset + room_for(b));
    }
    return total;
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
    if (s->kind != STAGE_CONTRACT || !r->packs) return 0;
    int64_t extents[MAX_AXES], elements = r->block * r->lanes * r->vectors;
    tile_extents(k, s, extents);
    for (int i = r->blocked + 1; i < r->depth_count; i++) elements *= extents[r->depth_axes[i]];
    return round_up(elements * (int64_t)kn_dtype_size(s->node->dtype), BUFFER_ALIGNMENT);
}

static void plan_scratch(planner *p, kernel *k) {
    buffer_list used = {0};
    int64_t panel = 0;
    EACH (s, k->stages) {
        p->clock++;
        note_uses(p, s, STORAGE_SCRATCH, &used);
        panel = max64(panel, panel_bytes(k, s));
    }
    k->panel_offset = assign_offsets(p->temporary, used);
    k->scratch_bytes = k->panel_offset + panel;
}

/* A control stage names every outer buffer that its bodies use, and holds them from before to after. */
static void note_lifetimes(planner *p, const block *b, buffer_list *used) {
    EACH (k, b->kernels) {
        plan_scratch(p, k);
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

void plan_memory(planner *p) {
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
    p->plan->workspace_bytes = assign_offsets(p->temporary, used);
}
