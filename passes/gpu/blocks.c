/* Chooses the tile that one block takes, and estimates a kernel's time: its instructions, its traffic, and the waits of
 * its slowest thread. Starting from one block, it keeps halving whichever axis costs least, and takes the best. */
#include "passes/gpu/gpu.h"
#include <math.h>

enum {
    SEVERAL_BLOCKS_CYCLES = 2000, /* one block can go on to do the next kernel's work too */
    SCRATCH_THAT_IS_SHARED = 32 << 10,
    PRODUCT_BLOCKS_AT_ONCE = 2
};

#define FAR_SCRATCH_PENALTY 1.3 /* beyond its time, it costs the user memory */
#define NEEDED_GAIN 0.99        /* of smaller tiles: the estimate is no finer */

/* What does not change with the tiles. */
typedef struct model {
    const target *target;
    kernel *kernel;
    matrix_axes *matrices; /* for each product */
    bool **comes_first;    /* for each access: no earlier one touches its buffer */
    double memory_bytes;
    bool has_product;
} model;

/* One tile's. */
typedef struct load {
    tile_work work;
    double cached_bytes, scratch_bytes;
} load;

static bool is_touched_before(const kernel *k, int stage_at, int access_at) {
    const buffer *b = memory_of(k->stages.items[stage_at]->accesses.items[access_at].buffer);
    EACH (s, k->stages)
        EACH (x, s->accesses) {
            if (s_at == stage_at && x_at == access_at) return false;
            if (memory_of(x.buffer) == b &&
                x.index.offset == k->stages.items[stage_at]->accesses.items[access_at].index.offset)
                return true;
        }
    return false;
}

static double bytes_in(const stage *s, const stage_access *x, const int64_t *extents) {
    return footprint(s, x, extents) * (double)kn_dtype_size(x->buffer->dtype);
}

static model make_model(planner *p, kernel *k, kernel_list members) {
    arena *a = p->temporary;
    model m = {p->target, k, ARENA_NEW(a, matrix_axes, k->stages.count),
               .comes_first = ARENA_NEW(a, bool *, k->stages.count)};
    EACH (s, k->stages) {
        int64_t extents[MAX_AXES];
        whole_extents(s, extents);
        if (s->kind == STAGE_CONTRACT) m.matrices[s_at] = axes_as_matrices(a, s);
        m.has_product |= s->kind == STAGE_CONTRACT;
        m.comes_first[s_at] = ARENA_NEW(a, bool, s->accesses.count);

        for (int i = 0; i < s->accesses.count; i++) {
            stage_access *x = &s->accesses.items[i];
            if (!x->buffer || x->rare) continue;
            x->in_tile = x->buffer->writers.count && is_private_to(x->buffer, members); /* partials list no writer */
            m.comes_first[s_at][i] = !is_touched_before(k, s_at, i);
            if (m.comes_first[s_at][i] && !x->in_tile) m.memory_bytes += bytes_in(s, x, extents);
        }
    }
    return m;
}

/* Memory moves in sectors, however little of each a tile needs, and each run takes a request of its own. */
static double sector_bytes(const stage *s, const stage_access *x, const int64_t *extents) {
    double run = (double)(contiguous_run(s, &x->index, extents) * (int64_t)kn_dtype_size(x->buffer->dtype));
    return bytes_in(s, x, extents) * (1 + ceil(run / GPU_SECTOR_BYTES)) * GPU_SECTOR_BYTES / run;
}

/* Such a map will work on the sums while they are in registers. */
static bool becomes_an_epilogue(const stage *writer) {
    const buffer *b = writer->accesses.items[0].buffer;
    return (writer->kind == STAGE_CONTRACT || writer->kind == STAGE_REDUCE) && b->readers.count == 1 &&
           b->readers.items[0]->kind == STAGE_MAP && b->readers.items[0]->accesses.items[0].buffer->size <= b->size;
}

static load load_of_tile(const model *m) {
    load l = {0};
    double scratch_traffic = 0;
    EACH (s, m->kernel->stages) {
        int64_t extents[MAX_AXES];
        tile_extents(m->kernel, s, extents);
        tile_work own = s->kind == STAGE_CONTRACT
                            ? choose_block_tile(m->target, s, &m->matrices[s_at], extents, &(block_tile){0})
                            : spread_threads(m->target, s, extents, &(thread_box){0});
        l.work.instructions += own.instructions;
        l.work.cycles += own.cycles;

        EACH (x, s->accesses) {
            if (!x.buffer || x.rare) continue;
            bool is_first = m->comes_first[s_at][x_at];
            double bytes = x.in_tile ? bytes_in(s, &x, extents) : sector_bytes(s, &x, extents);
            if (!x.in_tile && (is_first || bytes > GPU_L1_BYTES)) l.cached_bytes += bytes;
            if (!x.in_tile || becomes_an_epilogue(x.buffer->writers.items[0])) continue;
            scratch_traffic += bytes;
            l.scratch_bytes += is_first ? bytes : 0;
        }
    }
    if (l.scratch_bytes > SCRATCH_THAT_IS_SHARED) l.cached_bytes += scratch_traffic;
    return l;
}

/* The results that tiles along the serial axes add to: their bytes in all, and in one tile. */
static void measure_accumulators(const kernel *k, double *whole, double *in_tile) {
    EACH (s, k->stages) {
        int64_t extents[MAX_AXES];
        tile_extents(k, s, extents);
        bool accumulates = false;
        for (int a = 0; a < s->axis_count; a++)
            accumulates |= s->axes[a].kind == AXIS_REDUCED && extents[a] < s->axes[a].extent;
        *whole += accumulates ? (double)buffer_bytes(s->accesses.items[0].buffer) : 0;
        *in_tile += accumulates ? bytes_in(s, s->accesses.items, extents) : 0;
    }
}

/* For so many blocks, each with so many tiles. */
static double running_cycles(const model *m, const load *l, double blocks, double tiles) {
    bool is_far = l->scratch_bytes > SCRATCH_THAT_IS_SHARED;
    double at_once = m->has_product ? PRODUCT_BLOCKS_AT_ONCE : GPU_MOST_RESIDENT_BLOCKS;
    at_once = fmin(at_once, floor(GPU_PROCESSOR_SHARED_BYTES / fmin(l->scratch_bytes + 1, KN_CUDA_MOST_SHARED_BYTES)));
    double running =
        fmin(fmin(blocks, GPU_PROCESSORS * at_once), fmax(1, GPU_LARGEST_SCRATCH_BYTES / (l->scratch_bytes + 1)));

    double busy = l->work.instructions / GPU_INSTRUCTIONS_PER_CYCLE + l->cached_bytes / GPU_L2_BYTES_PER_CYCLE;
    double cycles = (tiles * busy + GPU_BLOCK_CYCLES) * (blocks / fmin(running, GPU_PROCESSORS) + GPU_LAST_WAVE);
    double waits = tiles * l->work.cycles * blocks / running, memory = m->memory_bytes;
    if (is_far && running * l->scratch_bytes > GPU_L2_BYTES) memory += 2 * blocks * tiles * l->scratch_bytes;
    return hypot(hypot(cycles, waits), memory / GPU_MEMORY_BYTES_PER_CYCLE) * (is_far ? FAR_SCRATCH_PENALTY : 1);
}

static double estimate(const model *m) {
    kernel *k = m->kernel;
    double counts[2] = {1, 1}, accumulated = 0, added = 0;
    for (int g = 0; g < k->grid_rank; g++) counts[grid_is_serial(k, g)] *= (double)ceil_div(k->extent[g], k->tile[g]);
    load l = load_of_tile(m);
    measure_accumulators(k, &accumulated, &added);
    l.cached_bytes += 2 * added;
    l.work.cycles += added > 0 ? GPU_MEMORY_WAIT_CYCLES : 0;

    k->cycles = INFINITY;
    k->scratch_bytes = (int64_t)fmin(l.scratch_bytes, (double)LARGEST_TENSOR_BYTES);
    int64_t most = (int64_t)fmin(counts[1], GPU_MOST_RESIDENT_BLOCKS * GPU_PROCESSORS);
    for (int64_t chunks = 1; chunks <= most; chunks = chunks < most ? min64(2 * chunks, most) : most + 1) {
        double partials = chunks > 1 ? (double)chunks * accumulated : 0, blocks = counts[0] * (double)chunks;
        if (partials > GPU_LARGEST_SCRATCH_BYTES) break;
        double cycles = GPU_LAUNCH_CYCLES + running_cycles(m, &l, blocks, ceil(counts[1] / (double)chunks));
        if (blocks > 1) cycles += SEVERAL_BLOCKS_CYCLES;
        if (chunks > 1)
            cycles += GPU_LAUNCH_CYCLES + GPU_MEMORY_WAIT_CYCLES + 2 * partials / GPU_MEMORY_BYTES_PER_CYCLE;
        if (cycles >= k->cycles) continue;
        k->cycles = cycles;
        k->chunks = chunks;
        k->tasks = (int64_t)fmin(blocks, GPU_MOST_BLOCKS);
    }
    return k->cycles;
}

/* ---- The search ---- */

static void choose_at_random(const model *m) {
    kernel *k = m->kernel;
    uint64_t salt = (uint64_t)k->stages.items[0]->id * 1024 + (uint64_t)k->stages.count * 32;
    for (int g = 0; g < k->grid_rank; g++) {
        uint64_t draw = chaos(m->target, salt + (uint64_t)g);
        int64_t tile = draw % 2 ? k->extent[g] : draw % 4 ? 4 << draw / 4 % 3 : 1 + (int64_t)(draw / 4 % 7);
        k->tile[g] = min64(k->extent[g], tile);
    }
    estimate(m);
    k->chunks = min64(tile_count(k, true), 1 + (int64_t)(chaos(m->target, salt + 31) % 3));
    k->tasks = min64(tile_count(k, false) * k->chunks, 5);
}

/* The better of its exact half and the power of two below it. */
static void try_halving(const model *m, int g, kernel *best) {
    kernel *k = m->kernel;
    int64_t tile = k->tile[g], halves[] = {power_above(tile) / 2, ceil_div(tile, 2)};
    for (int i = 0; i < (halves[0] == halves[1] ? 1 : 2) && tile > 1; i++) {
        k->tile[g] = halves[i];
        if (estimate(m) < best->cycles) *best = *k;
    }
    k->tile[g] = tile;
}

void choose_blocks(planner *p, kernel *k, kernel_list members) {
    enum { PATIENCE = 3 }; /* halvings without a gain */
    model m = make_model(p, k, members);
    k->leading = -1;
    if (p->target->chaos) {
        choose_at_random(&m);
        return;
    }

    estimate(&m);
    kernel best = *k;
    for (int stale = 0; stale < PATIENCE || k->scratch_bytes > SCRATCH_THAT_IS_SHARED; stale++) {
        kernel next = {.cycles = INFINITY};
        for (int g = 0; g < k->grid_rank; g++) try_halving(&m, g, &next);
        if (!next.grid_rank) break;
        *k = next;
        if (k->cycles >= NEEDED_GAIN * best.cycles) continue;
        best = *k;
        stale = -1;
    }
    *k = best;
}

/* ---- Once the tiles are final ---- */

double settle_threads(planner *p, const kernel *k, stage *s) {
    int64_t extents[MAX_AXES];
    tile_extents(k, s, extents);
    if (s->kind != STAGE_CONTRACT) return spread_threads(p->target, s, extents, &s->threads).cycles;

    matrix_axes m = axes_as_matrices(p->temporary, s);
    s->threads = (thread_box){.lanes = 1};
    return choose_block_tile(p->target, s, &m, extents, &s->tile).cycles;
}

void count_threads(planner *p, kernel *k) {
    arena_reset(p->temporary);
    k->threads = k->fills.count ? block_threads(p->target) : GPU_WARP;
    EACH (s, k->stages) {
        if (s->epilogue) settle_threads(p, k, s);
        bool takes_all = s->kind == STAGE_CONTRACT || s->kind == STAGE_SORT || !stage_has_loops(s);
        k->threads = (int)max64(k->threads, takes_all ? block_threads(p->target) : box_threads(&s->threads));
    }
}

int64_t exchange_bytes(const kernel *k, const stage *s) {
    if (s->kind == STAGE_CONTRACT && !s->prefers_blas)
        return (int64_t)s->tile.depth * (staged_pitch(&s->tile, 0) + staged_pitch(&s->tile, 1)) *
               (int64_t)kn_dtype_size(sum_type(s));

    int below = 1;
    for (int d = 0; d < s->threads.count; d++) {
        struct thread_digit digit = s->threads.digits[d];
        below *= digit.threads;
        bool is_shared = digit.threads > 1 && s->axes[digit.axis].kind != AXIS_OUTPUT;
        if (is_shared && (below > GPU_WARP || s->kind == STAGE_RUNNING))
            return (int64_t)k->threads * GPU_WIDEST_LOAD_BYTES;
    }
    return 0;
}
