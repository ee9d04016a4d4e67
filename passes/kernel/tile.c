/* Chooses a kernel's tiles and estimates its time: arithmetic, plus memory traffic at the cache level that holds it,
 * divided among the tasks. Starting from one tile, it keeps halving whichever axis costs least, and takes the best. */
#include "passes/gpu/gpu.h"
#include "passes/kernel/traffic.h"
#include <math.h>

#define SHORT_RUN_EFFICIENCY 0.5 /* it does less with each weight that it reads */
#define ROWS_LOST_AT_A_CUT 4     /* of a product; fitted to eight convolutional nets at sizes between the runs */

/* What does not change with the tiles. */
typedef struct model {
    const planner *planner;
    kernel *kernel;
    traffic traffic;
    unsigned **masks; /* for each contraction */
    bool serial[MAX_AXES];
    int64_t quantum[MAX_AXES], granule[MAX_AXES]; /* what tiles should be, and have to be, multiples of */
    const narrowing *narrowings;
    double wide_weight;
    struct model *shortened[SHORT_RUNS]; /* the same kernel in those runs, if it has limits */
} model;

static model make_model(planner *p, kernel *k, kernel_list members) {
    arena *a = p->temporary;
    model m = {p, k, describe_traffic(p, k, members), .masks = ARENA_NEW(a, unsigned *, k->stages.count)};
    m.narrowings = find_narrowings(p, k, members);
    m.wide_weight = WIDE_WEIGHT;
    EACH (s, k->stages)
        if (s->kind == STAGE_CONTRACT) expr_dependence(s, m.masks[s_at] = ARENA_NEW(a, unsigned, s->exprs.count));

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

/* The share of the work on the slowest thread. One plan serves every machine, so this weighs two cores against
 * sixteen, whose time counts as if it were eight times as long. */
static double parallel_share(double wide_weight, double units, double even_units) {
    return fmin(1, ((1 - wide_weight) * ceil(units / 2) + wide_weight * 8 * ceil(units / 16)) / even_units);
}

/* Of the axes that are cut, the one along which the workers part most cheaply; or -1. */
static int leading_axis(const model *m, bool in_chunks) {
    const kernel *k = m->kernel;
    const double *cycles = m->traffic.parting_cycles;
    int best = -1;
    for (int g = 0; g < k->grid_rank; g++)
        if (k->tile[g] < k->extent[g] && (in_chunks || !m->serial[g]) && (best < 0 || cycles[g] < cycles[best]))
            best = g;
    return best;
}

static void share_out(const model *m, const totals *sum, const double *counts, const double *even_counts,
                      int64_t most) {
    kernel *k = m->kernel;
    k->cycles = sum->cycles + m->traffic.gathering_cycles;
    k->chunks = k->tasks = 1;
    k->leading = -1;
    most = (int64_t)fmin((double)most, fmin(counts[1], ceil(MOST_PARTIALS / counts[0])));
    for (int64_t chunks = 1; chunks <= most; chunks = chunks < most ? min64(2 * chunks, most) : most + 1) {
        double partials = chunks > 1 ? (double)chunks * sum->accumulated_bytes : 0, units = counts[0] * (double)chunks;
        if (partials > LARGEST_PARTIALS_BYTES) break;
        double even = even_counts[0] * even_counts[1] / ceil(counts[1] / (double)chunks);
        int leading = leading_axis(m, chunks > 1);
        if (leading < 0) continue;
        double cycles = sum->cycles * parallel_share(m->wide_weight, units, even) +
                        m->traffic.parting_cycles[leading] / 2 + FORK_JOIN_CYCLES;
        if (chunks > 1)
            cycles += FORK_JOIN_CYCLES + 3 * partials * MEMORY_CYCLES_PER_BYTE; /* cleared, summed, collected */
        if (cycles >= k->cycles) continue;
        k->cycles = cycles;
        k->chunks = chunks;
        k->leading = leading;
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

/* A stage that only short runs take counts little at the bounds; but enough for its tiles to be shared out. */
static double share_at_the_bounds(const stage *s) { return only_serves_short_runs(s) ? 1.0 / 16 : 1; }

static void estimate_run(const model *m, int64_t most_chunks) {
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
        double done = tiles * share_at_the_bounds(s) * unmasked_share(m, s, &m->narrowings[s_at], extents);
        sum.cycles +=
            done * stage_cycles(m->planner, s, extents, m->masks[s_at]) + counts[0] * counts[1] * STAGE_CYCLES;
        const flow *flows = m->traffic.flows[s_at];
        add_traffic(m->planner->target, s, flows, extents, done, &sum);
        for (int a = 0; a < s->axis_count; a++)
            if (s->axes[a].kind == AXIS_REDUCED && extents[a] < s->axes[a].extent) {
                sum.accumulated_bytes += flows[0].unique_bytes;
                sum.cycles += flows[0].unique_bytes * L2_CYCLES_PER_BYTE; /* it is cleared first */
                break;
            }
    }
    sum.cycles +=
        (sum.revisited_bytes + sum.resident_bytes * tiles) * cycles_per_byte(m->planner->target, sum.resident_bytes);
    sum.cycles *=
        1 + LARGE_SCRATCH_PENALTY * fmin(8, fmax(0, sum.scratch_bytes / (double)m->planner->target->l2_bytes - 1));
    k->scratch_bytes = (int64_t)sum.scratch_bytes;
    share_out(m, &sum, counts, even_counts, most_chunks);
}

/* ---- Short runs. With limits, one plan serves all lengths, so its cost is a mean of a few runs'. ---- */

double short_penalty(const axis *a, int step) {
    return is_limited(a) ? 1 + 0.25 * (step - 1) / (double)short_extent(a) : 1;
}

static int64_t extent_in(const axis *a, short_run run) {
    if (run == MIDDLING) return (int64_t)ceil(sqrt((double)a->extent * (double)short_extent(a)));
    return run == MANY_SHORT_SAMPLES && a->limit.counts_samples ? a->extent : short_extent(a);
}

/* A computed index reaches no more than was written. */
static int64_t written_extent(const stage *s, int a, short_run run) {
    EACH (x, s->accesses) {
        const stage *writer =
            x.buffer && x.index.stride[a] && x.buffer->writers.count ? x.buffer->writers.items[0] : NULL;
        for (int own = 0; writer && stage_has_loops(writer) && own < writer->axis_count; own++)
            if (stage_store(writer)->stride[own] == x.index.stride[a] && writer->axes[own].extent == s->axes[a].extent)
                return extent_in(&writer->axes[own], run);
    }
    return s->axes[a].extent;
}

/* With SHORT_RUNS, at the bounds. */
static double work_in(const block *b, short_run run) {
    double work = 1;
    EACH (s, b->stages) {
        double points = (1 + s->cycles) * (run == SHORT_RUNS ? share_at_the_bounds(s) : 1);
        for (const axis *a = s->axes; a < s->axes + s->axis_count; a++)
            if (axis_has_loop(a)) points *= (double)(run == SHORT_RUNS ? a->extent : extent_in(a, run));
        work += points;
    }
    return work;
}

void weigh_short_runs(planner *p, const block *b) {
    for (short_run run = ALL_SHORT; run < SHORT_RUNS; run++)
        p->short_weights[run] = run == MANY_SHORT_SAMPLES && !p->samples
                                    ? 0
                                    : fmax(1, SHORT_RUN_EFFICIENCY * work_in(b, SHORT_RUNS) / work_in(b, run));
}

static model *shortened_model(planner *p, const kernel *whole, kernel_list members, short_run run) {
    bool has_limits = false;
    EACH (s, whole->stages) has_limits |= limited_axes(s) != 0;
    if (!has_limits || !p->short_weights[run]) return NULL;

    kernel *k = copy_kernel(p->temporary, whole);
    for (int g = 0; g < k->grid_rank; g++)
        if (grid_is_limited(k, g))
            k->extent[g] = extent_in(&k->stages.items[0]->axes[axis_on_grid(k->stages.items[0], g)], run);
    EACH (s, k->stages)
        for (axis *a = s->axes; a < s->axes + s->axis_count; a++) {
            a->extent = a->kind == AXIS_DYNAMIC ? written_extent(s, (int)(a - s->axes), run)
                        : a->grid < 0           ? extent_in(a, run)
                                                : k->extent[a->grid];
            a->limit = (limit){.short_divisor = is_limited(a)}; /* which still lets products list their rows */
        }
    model m = make_model(p, k, members);
    m.wide_weight /= 10; /* it has little to gain from many cores */
    return arena_copy(p->temporary, &m, sizeof m);
}

static double grid_points(const kernel *k) {
    double points = 1;
    for (int g = 0; g < k->grid_rank; g++) points *= (double)k->extent[g];
    return points;
}

/* Short runs often part best along the weights, and long ones along the rows. In between, the costs are linear. */
static void settle_leading(const model *m) {
    kernel *k = m->kernel, *brief = m->shortened[ALL_SHORT]->kernel;
    k->short_points = 0;
    if (brief->leading < 0 || k->chunks > 1 || brief->leading == k->leading) return;
    if (k->leading < 0) {
        k->leading = brief->leading;
        return;
    }

    const double *long_run = m->traffic.parting_cycles, *short_run = m->shortened[ALL_SHORT]->traffic.parting_cycles;
    double gain = fmax(0, short_run[k->leading] - short_run[brief->leading]);
    double loss = fmax(1, long_run[brief->leading] - long_run[k->leading]);
    k->short_leading = brief->leading;
    k->short_points = 1 + (int64_t)(grid_points(brief) + (grid_points(k) - grid_points(brief)) * gain / (gain + loss));
}

/* A run in between has tiles that are only partly full, and a product gets less from each weight in those. */
static double cutting_penalty(const kernel *k) {
    double penalty = 0;
    EACH (s, k->stages) {
        if (s->kind != STAGE_CONTRACT || !s->panel_width) continue;
        double rows = 1, cuts = 0;
        for (int a = 0; a < s->axis_count; a++) {
            int g = s->axes[a].grid;
            if (s->axes[a].kind != AXIS_OUTPUT || stored_factor(s)->index.stride[a]) continue;
            rows *= (double)(g < 0 ? s->axes[a].extent : k->tile[g]);
            cuts += g >= 0 && is_limited(&s->axes[a]) && k->tile[g] > 1 && k->tile[g] < k->extent[g];
        }
        penalty = fmax(penalty, cuts * ROWS_LOST_AT_A_CUT / fmax(rows, 8));
    }
    return 1 + penalty;
}

static double estimate(const model *m) {
    kernel *k = m->kernel;
    estimate_run(m, INT32_MAX);
    if (!m->shortened[ALL_SHORT]) return k->cycles;

    int runs = 1;
    for (short_run run = ALL_SHORT; run < SHORT_RUNS && m->shortened[run]; run++, runs++) {
        kernel *brief = m->shortened[run]->kernel;
        for (int g = 0; g < k->grid_rank; g++) brief->tile[g] = min64(k->tile[g], brief->extent[g]);
        estimate_run(m->shortened[run], k->chunks);
        k->cycles += m->planner->short_weights[run] * brief->cycles;
    }
    settle_leading(m);
    return k->cycles *= cutting_penalty(k) / runs;
}

/* ---- The search ---- */

/* About half; in whole vectors, or whole panels, where memory is contiguous; and dividing the extent if one is near. */
static int64_t halved(const model *m, int g) {
    int64_t extent = m->kernel->extent[g], tile = m->kernel->tile[g],
            half = ceil_div(extent, 2 * ceil_div(extent, tile));
    int64_t quantum = half >= 4 * m->quantum[g] && m->quantum[g] > 1 ? 4 * m->quantum[g]
                      : tile > m->quantum[g]                         ? m->quantum[g]
                                                                     : m->granule[g];
    half = round_up(half, quantum);
    if (half >= tile) half = (tile - 1) / quantum * quantum;

    /* A lone map has no unrolled rows to leave over, and a smaller divisor would only make it cut its rows instead. */
    bool is_lone_map = m->kernel->stages.count == 1 && m->kernel->stages.items[0]->kind == STAGE_MAP;
    if (is_lone_map && m->quantum[g] == 1) return max64(half, 1);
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
    if (p->target->gpu) {
        choose_blocks(p, k, members);
        return;
    }
    model m = make_model(p, k, members);
    for (short_run run = ALL_SHORT; run < SHORT_RUNS; run++) m.shortened[run] = shortened_model(p, k, members, run);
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
