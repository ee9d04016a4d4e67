/* Each access pays for its first touch at the level of cache that holds its buffer, and for later ones at the level
 * that holds a tile. Workers also pay for what they fetch from each other. */
#include "passes/kernel/traffic.h"
#include <math.h>
#include <stdlib.h>

static bool is_inside(const stage *s, kernel_list members) {
    EACH (k, members)
        if (s->kernel == k) return true;
    return false;
}

static bool is_temporary(const buffer *b) {
    return b->at.storage == STORAGE_WORKSPACE && !b->alias && b->readers.count;
}

bool is_private_to(const buffer *b, kernel_list members) {
    if (!is_temporary(b)) return false;
    EACH (s, b->writers)
        if (!is_inside(s, members)) return false;
    EACH (s, b->readers)
        if (!is_inside(s, members)) return false;
    return true;
}

double footprint(const stage *s, const stage_access *x, const int64_t *extents) {
    double elements = 1, span = 1;
    bool is_computed = false;
    for (int a = 0; a < s->axis_count; a++) {
        int64_t stride = llabs(x->index.stride[a]), extent = extents[a];
        if (!stride) continue;
        for (int tap = 0; tap < s->axis_count; tap++) { /* overlapping windows cover little more than their steps do */
            int64_t step = llabs(x->index.stride[tap]);
            bool slides =
                tap != a && step && stride % step == 0 && stride / step < extents[tap] && (step < stride || tap > a);
            if (!slides) continue;
            int64_t covered = (extent - 1) * (stride / step) + extents[tap];
            elements *= (double)covered / ((double)extent * (double)extents[tap]);
            break;
        }
        elements *= (double)extent;
        span += (double)stride * (double)(extent - 1);
        is_computed |= s->axes[a].kind == AXIS_DYNAMIC;
    }
    /* A computed index reaches only as many places as there are steps. */
    return fmin(elements, is_computed ? fmin(span, points_in(s, extents, ~0U)) : span);
}

static double bytes_touched(const stage *s, const stage_access *x, const int64_t *extents) {
    double elements =
        x->in_panels ? points_in(s, extents, affine_dependence(s, &x->index, NULL)) : footprint(s, x, extents);
    return elements * (double)kn_dtype_size(x->buffer->dtype);
}

double cycles_per_byte(const target *t, double bytes) {
    if (bytes <= 0.6 * (double)t->l1_bytes) return L1_CYCLES_PER_BYTE;
    if (bytes > (double)t->l3_bytes) return MEMORY_CYCLES_PER_BYTE;
    double beyond = fmin(1, fmax(0, (bytes / (double)t->l2_bytes - 0.4) / 0.8)); /* L2 fails by degrees */
    return L2_CYCLES_PER_BYTE + beyond * (L3_CYCLES_PER_BYTE - L2_CYCLES_PER_BYTE);
}

/* ---- Flows ---- */

static flow *earlier_touch(const traffic *m, const kernel *k, int stage_index, int access_index) {
    buffer *memory = memory_of(k->stages.items[stage_index]->accesses.items[access_index].buffer);
    for (int i = 0; i <= stage_index; i++)
        for (int j = 0; j < (i < stage_index ? k->stages.items[i]->accesses.count : access_index); j++) {
            flow *f = &m->flows[i][j];
            if (f->access && memory_of(f->access->buffer) == memory) return f;
        }
    return NULL;
}

/* Whatever passes between kernels has usually left L1, and shares L2 with other buffers of its size. Weights share the
 * caches with all others that the block reads. */
static double first_touch_cycles(const target *t, const stage *s, const buffer *b, double bytes) {
    double cycles = cycles_per_byte(t, is_weight(b) ? fmax(bytes, (double)s->block->weight_bytes) : 2 * bytes);
    double size = is_temporary(b) && !b->frozen && !limited_axes(s) ? bytes / (double)t->l3_bytes : 0;
    cycles *= size > 1 ? HUGE_TEMPORARY_PENALTY * sqrt(size) : fmax(1, HUGE_TEMPORARY_PENALTY * size * size);
    return cycles;
}

static flow describe_flow(const target *t, const stage *s, const stage_access *x, flow *earlier, kernel_list members) {
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    flow f = {x, bytes_touched(s, x, extents), .far_share = 1};
    f.first_cycles = first_touch_cycles(t, s, x->buffer, f.unique_bytes);

    if (earlier && !(x->writes && earlier->access->writes)) {
        earlier->resident = true;
        f.far_share = x->writes ? 0.5 : 0;
    } else if (x->writes && is_temporary(x->buffer)) {
        /* Each reader that joins is credited its part of the store, which the last one to join removes. */
        int outside = 0;
        for (int i = 0; i < x->buffer->readers.count && i < MOST_STAGES; i++)
            outside += !is_inside(x->buffer->readers.items[i], members);
        f.far_share = outside ? 0.25 + 0.75 * outside / (double)min64(x->buffer->readers.count, MOST_STAGES) : 0;
        f.is_scratch = !outside;
    }
    /* A product goes over its scalar factor once for each panel. */
    f.resident |= s->kind == STAGE_CONTRACT && !earlier && (x->writes || x == plain_load(s, stage_factor(s, 0)));
    return f;
}

/* ---- Between workers ---- */

/* Workers take the tiles in order, so a temporary is expected to lie in their caches in order of address. This is what
 * two of them lose if they part along axis `a` of the stage: both read the same weights, or each has to fetch what the
 * other holds. With -1, one worker fetches the other's half. */
static double exchange_cycles(const target *t, const stage *s, const flow *f, int a) {
    const stage_access *x = f->access;
    double half = f->unique_bytes / 2, own = a >= 0 && x->index.stride[a] ? half : f->unique_bytes;
    if (is_weight(x->buffer)) return a < 0 ? 0 : 2 * (own - half) * f->first_cycles * UNHIDDEN_WEIGHTS;
    if (!is_temporary(x->buffer) || 2 * f->unique_bytes < (double)t->l1_bytes) return 0;

    bool is_in_order = a >= 0 && x->index.stride[a] * s->axes[a].extent * 2 > x->buffer->size;
    double fetched = is_in_order ? 0 : a < 0 ? half : own;
    return fetched * f->far_share * (x->writes ? 0.5 : 1) * fmax(0, EXCHANGE_CYCLES_PER_BYTE - f->first_cycles);
}

/* Lines that both workers write go back and forth between them. */
static double contention_cycles(const stage *s, const flow *f, int a) {
    const stage_access *x = f->access;
    double period = (double)(llabs(x->index.stride[a]) * s->axes[a].extent * (int64_t)kn_dtype_size(x->buffer->dtype));
    if (!x->writes || !period || fmod(period / 2, CACHE_LINE_BYTES) == 0) return 0;
    return f->far_share * f->unique_bytes / period * SHARED_LINE_CYCLES;
}

static void add_exchanges(traffic *m, const stage *s, const flow *f) {
    m->gathering_cycles += exchange_cycles(m->target, s, f, -1);
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].grid >= 0)
            m->parting_cycles[s->axes[a].grid] += exchange_cycles(m->target, s, f, a) + contention_cycles(s, f, a);
}

traffic describe_traffic(planner *p, const kernel *k, kernel_list members) {
    traffic m = {p->target, .flows = ARENA_NEW(p->temporary, flow *, k->stages.count)};
    EACH (s, k->stages) {
        flow *flows = m.flows[s_at] = ARENA_NEW(p->temporary, flow, s->accesses.count);
        for (int i = 0; i < s->accesses.count; i++) {
            stage_access *x = &s->accesses.items[i];
            if (!x->buffer || x->rare) continue;
            x->in_tile = is_private_to(x->buffer, members);
            flows[i] = describe_flow(p->target, s, x, earlier_touch(&m, k, s_at, i), members);
            if (flows[i].far_share) add_exchanges(&m, s, &flows[i]);
        }
    }
    return m;
}

/* ---- For given tiles ---- */

static void add_flow(const target *t, const stage *s, const flow *f, const int64_t *extents, double tiles,
                     totals *sum) {
    double bytes = bytes_touched(s, f->access, extents), touched = fmax(bytes * tiles, f->unique_bytes);
    if (f->resident) sum->resident_bytes += bytes;
    if (f->is_scratch) sum->scratch_bytes += bytes;
    sum->revisited_bytes += (1 - f->far_share) * touched;
    if (!f->far_share) return;

    double run =
        (double)contiguous_run(s, &f->access->index, extents) * (double)kn_dtype_size(f->access->buffer->dtype);
    if (f->access->in_panels) run = bytes;
    double scattered = RUN_START_BYTES / fmax(run, 32) * (bytes < f->unique_bytes);
    double again = cycles_per_byte(t, f->unique_bytes) * (touched - f->unique_bytes) * (1 + f->access->writes);
    double first = f->first_cycles * f->unique_bytes;
    bool is_prefetched = t->prefetches && s->kind == STAGE_CONTRACT && !s->prefers_blas && !f->access->writes;
    sum->cycles += f->far_share * (first + (first * scattered + again) * (is_prefetched ? UNHIDDEN_FACTORS : 1));
}

void add_traffic(const target *t, const stage *s, const flow *flows, const int64_t *extents, double tiles,
                 totals *sum) {
    for (int i = 0; i < s->accesses.count; i++)
        if (flows[i].access) add_flow(t, s, &flows[i], extents, tiles, sum);
}
