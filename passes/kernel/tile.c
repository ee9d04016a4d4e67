/* Chooses a kernel's tiles and estimates its time: arithmetic, plus memory traffic at the cache level that holds it,
 * divided among the tasks. Starting from one tile, it keeps halving whichever axis costs least, and takes the best. */
#include "passes/kernel/planner.h"
#include <math.h>
#include <stdlib.h>

/* What does not change with the tiles. */
typedef struct flow {
    const stage_access *access;
    double far_share; /* how much of its first touch goes beyond the tile's own cache */
    double unique_bytes;
    bool resident; /* it is the first touch of memory that the tile comes back to */
    bool is_scratch;
} flow;

typedef struct model {
    const planner *planner;
    kernel *kernel;
    flow **flows;     /* for each access of each stage */
    unsigned **masks; /* for each contraction */
    bool serial[MAX_AXES];
    int64_t quantum[MAX_AXES], granule[MAX_AXES]; /* what tiles should be, and have to be, multiples of */
    const narrowing *narrowings;
} model;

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
    bool in_panels = s->panel_width && x == stored_factor(s);
    double elements =
        in_panels ? points_in(s, extents, affine_dependence(s, &x->index, NULL)) : footprint(s, x, extents);
    return elements * (double)kn_dtype_size(x->buffer->dtype);
}

static double cycles_per_byte(const target *t, double bytes) {
    if (bytes <= 0.6 * (double)t->l1_bytes) return L1_CYCLES_PER_BYTE;
    if (bytes > (double)t->l3_bytes) return MEMORY_CYCLES_PER_BYTE;
    double beyond = fmin(1, fmax(0, (bytes / (double)t->l2_bytes - 0.4) / 0.8)); /* L2 fails by degrees */
    return L2_CYCLES_PER_BYTE + beyond * (L3_CYCLES_PER_BYTE - L2_CYCLES_PER_BYTE);
}

static flow *earlier_touch(const model *m, int stage_index, int access_index) {
    buffer *memory = memory_of(m->kernel->stages.items[stage_index]->accesses.items[access_index].buffer);
    for (int i = 0; i <= stage_index; i++)
        for (int j = 0; j < (i < stage_index ? m->kernel->stages.items[i]->accesses.count : access_index); j++) {
            flow *f = &m->flows[i][j];
            if (f->access && memory_of(f->access->buffer) == memory) return f;
        }
    return NULL;
}

static void describe_flow(model *m, int stage_index, int access_index, kernel_list members) {
    const stage *s = m->kernel->stages.items[stage_index];
    stage_access *x = &s->accesses.items[access_index];
    if (!x->buffer || x->rare) return;
    x->in_tile = is_private_to(x->buffer, members);
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    flow f = {x, 1, bytes_touched(s, x, extents), false, false}, *earlier = earlier_touch(m, stage_index, access_index);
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
    m->flows[stage_index][access_index] = f;
}

static model make_model(planner *p, kernel *k, kernel_list members) {
    arena *a = p->temporary;
    model m = {p,   k,   ARENA_NEW(a, flow *, k->stages.count), ARENA_NEW(a, unsigned *, k->stages.count), {0},
               {0}, {0}, find_narrowings(p, k, members)};
    EACH (s, k->stages) {
        m.flows[s_at] = ARENA_NEW(a, flow, s->accesses.count);
        for (int i = 0; i < s->accesses.count; i++) describe_flow(&m, s_at, i, members);
        if (s->kind == STAGE_CONTRACT) expr_dependence(s, m.masks[s_at] = ARENA_NEW(a, unsigned, s->exprs.count));
    }
    for (int g = 0; g < k->grid_rank; g++) {
        m.serial[g] = grid_is_serial(k, g);
        m.quantum[g] = m.granule[g] = grid_granule(k, g);
        EACH (s, k->stages)
            EACH (x, s->accesses)
                if (x.index.stride[axis_on_grid(s, g)] == 1 && x.buffer && !x.rare &&
                    (x.buffer->size > k->extent[g] || k->grid_rank == 1))
                    m.quantum[g] = max64(m.quantum[g], target_lanes(p->target, (size_t)min64(s->element_bytes, 4)));
    }
    return m;
}

typedef struct totals {
    double cycles, resident_bytes, revisited_bytes, scratch_bytes, accumulated_bytes;
} totals;

static void add_traffic(const model *m, const stage *s, const flow *f, const int64_t *extents, double tiles,
                        totals *sum) {
    const target *t = m->planner->target;
    double bytes = bytes_touched(s, f->access, extents), touched = fmax(bytes * tiles, f->unique_bytes);
    if (f->resident) sum->resident_bytes += bytes;
    if (f->is_scratch) sum->scratch_bytes += bytes;
    sum->revisited_bytes += (1 - f->far_share) * touched;
    /* Whatever passes between kernels has usually left L1, and shares L2 with other buffers of its size. */
    double first = cycles_per_byte(t, 2 * f->unique_bytes), again = cycles_per_byte(t, f->unique_bytes);
    if (f->unique_bytes > (double)t->l3_bytes && is_temporary(f->access->buffer))
        first *= HUGE_TEMPORARY_PENALTY * sqrt(f->unique_bytes / (double)t->l3_bytes);
    double run =
        (double)contiguous_run(s, &f->access->index, extents) * (double)kn_dtype_size(f->access->buffer->dtype);
    if (s->panel_width && f->access == stored_factor(s)) run = bytes;
    double scattered = 1 + RUN_START_BYTES / fmax(run, 32) * (bytes < f->unique_bytes);
    sum->cycles += f->far_share * (first * f->unique_bytes * scattered +
                                   again * (touched - f->unique_bytes) * (1 + f->access->writes));
}

/* The share of the work on the slowest thread. One plan serves every machine, so this weighs two cores against
 * sixteen, whose time counts as if it were eight times as long. */
static double parallel_share(double units, double even_units) {
    return fmin(1, ((1 - WIDE_WEIGHT) * ceil(units / 2) + WIDE_WEIGHT * 8 * ceil(units / 16)) / even_units);
}

static void share_out(kernel *k, const totals *sum, const double *counts, const double *even_counts) {
    k->cycles = sum->cycles;
    k->chunks = k->tasks = 1;
    int64_t most = (int64_t)fmin(counts[1], ceil(MOST_PARTIALS / counts[0]));
    for (int64_t chunks = 1; chunks <= most; chunks = chunks < most ? min64(2 * chunks, most) : most + 1) {
        double partials = chunks > 1 ? (double)chunks * sum->accumulated_bytes : 0, units = counts[0] * (double)chunks;
        if (partials > LARGEST_PARTIALS_BYTES) break;
        double even = even_counts[0] * even_counts[1] / ceil(counts[1] / (double)chunks);
        double cycles = sum->cycles * parallel_share(units, even) + FORK_JOIN_CYCLES;
        if (chunks > 1) cycles += FORK_JOIN_CYCLES + partials * MEMORY_CYCLES_PER_BYTE; /* one core collects them */
        if (cycles >= k->cycles) continue;
        k->cycles = cycles;
        k->chunks = chunks;
        k->tasks = (int64_t)fmin(units, MOST_TASKS);
    }
    k->cycles += KERNEL_CALL_CYCLES;
}

/* The mean share of a stage that a triangular mask leaves to do. */
static double unmasked_share(const model *m, const stage *s, const narrowing *n, const int64_t *extents) {
    int grid = n->stage && n->limit_axis >= 0 ? n->stage->axes[n->limit_axis].grid : -1;
    int64_t whole = s->axes[n->axis].extent, least = narrowing_step(m->planner->target);
    if (grid < 0 || (extents[n->axis] < whole && extents[n->axis] % least)) return 1;
    double step = (double)max64(m->kernel->tile[grid], least);
    return fmin(1, 1 - 0.5 * ((double)m->kernel->extent[grid] - step) / (double)max64(whole, m->kernel->extent[grid]));
}

static double estimate(const model *m) {
    kernel *k = m->kernel;
    double counts[2] = {1, 1}, even_counts[2] = {1, 1};
    for (int g = 0; g < k->grid_rank; g++) {
        counts[m->serial[g]] *= (double)ceil_div(k->extent[g], k->tile[g]);
        even_counts[m->serial[g]] *= (double)k->extent[g] / (double)k->tile[g];
    }
    totals sum = {0};
    double tiles = even_counts[0] * even_counts[1];
    EACH (s, k->stages) {
        int64_t extents[MAX_AXES];
        tile_extents(k, s, extents);
        double done = tiles * unmasked_share(m, s, &m->narrowings[s_at], extents);
        sum.cycles +=
            done * stage_cycles(m->planner, s, extents, m->masks[s_at]) + counts[0] * counts[1] * STAGE_CYCLES;
        for (int i = 0; i < s->accesses.count; i++)
            if (m->flows[s_at][i].access) add_traffic(m, s, &m->flows[s_at][i], extents, done, &sum);
        for (int a = 0; a < s->axis_count; a++)
            if (s->axes[a].kind == AXIS_REDUCED && extents[a] < s->axes[a].extent) {
                sum.accumulated_bytes += m->flows[s_at][0].unique_bytes;
                sum.cycles += m->flows[s_at][0].unique_bytes * L2_CYCLES_PER_BYTE; /* it is cleared first */
                break;
            }
    }
    sum.cycles +=
        (sum.revisited_bytes + sum.resident_bytes * tiles) * cycles_per_byte(m->planner->target, sum.resident_bytes);
    sum.cycles *=
        1 + LARGE_SCRATCH_PENALTY * fmin(8, fmax(0, sum.scratch_bytes / (double)m->planner->target->l2_bytes - 1));
    k->scratch_bytes = (int64_t)sum.scratch_bytes;
    share_out(k, &sum, counts, even_counts);
    return k->cycles;
}

/* About half; in whole vectors, or whole panels, where memory is contiguous; and dividing the extent if one is near. */
static int64_t halved(const model *m, int g) {
    int64_t extent = m->kernel->extent[g], tile = m->kernel->tile[g],
            half = ceil_div(extent, 2 * ceil_div(extent, tile));
    int64_t quantum = half >= 4 * m->quantum[g] && m->quantum[g] > 1 ? 4 * m->quantum[g]
                      : tile > m->quantum[g]                         ? m->quantum[g]
                                                                     : m->granule[g];
    half = round_up(half, quantum);
    if (half >= tile) half = (tile - 1) / quantum * quantum;
    for (int64_t even = half, tries = 0; even > 0 && 8 * even >= 5 * half && tries < 64; even -= quantum, tries++)
        if (extent % even == 0) return even;
    return max64(half, m->granule[g]);
}

static void choose_at_random(const model *m) {
    kernel *k = m->kernel;
    uint64_t salt = (uint64_t)k->stages.items[0]->id * 1024 + (uint64_t)k->stages.count * 32;
    for (int g = 0; g < k->grid_rank; g++) {
        uint64_t draw = chaos(m->planner->target, salt + (uint64_t)g);
        k->tile[g] = min64(k->extent[g], draw % 4 == 0   ? k->extent[g]
                                         : draw % 4 == 1 ? m->quantum[g] << draw / 4 % 2
                                                         : 1 + (int64_t)(draw / 4 % 7));
        k->tile[g] = min64(k->extent[g], round_up(k->tile[g], m->granule[g]));
    }
    estimate(m);
    k->chunks = min64(tile_count(k, true), 1 + (int64_t)(chaos(m->planner->target, salt + 31) % 3));
    k->tasks = min64(tile_count(k, false) * k->chunks, 5);
}

void choose_tiles(planner *p, kernel *k, kernel_list members) {
    enum { PATIENCE = 4 }; /* halvings without a gain */
    model m = make_model(p, k, members);
    if (p->target->chaos) {
        choose_at_random(&m);
        return;
    }
    estimate(&m);
    kernel best = *k;
    for (int stale = 0;
         best.cycles > FORK_JOIN_CYCLES && (stale < PATIENCE || k->scratch_bytes > p->target->l1_bytes / 2); stale++) {
        kernel next = {.cycles = INFINITY};
        for (int g = 0; g < k->grid_rank; g++) {
            int64_t tile = k->tile[g];
            if (tile <= m.granule[g]) continue;
            k->tile[g] = halved(&m, g);
            if (estimate(&m) < next.cycles) next = *k;
            k->tile[g] = tile;
        }
        if (!next.grid_rank) break;
        *k = next;
        if (k->cycles >= best.cycles) continue;
        best = *k;
        stale = -1;
    }
    *k = best;
}
