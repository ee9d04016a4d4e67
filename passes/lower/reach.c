/* How much of a kernel's grid a run's lengths reach, how that is cut into tiles, and for how many tasks. */
#include "passes/lower/units.h"
#include <math.h>

enum { FEW_TILES = 4, TILES_FOR_MANY_CORES = 16, MOST_GRANULES = 32 /* in a tile */ };

bool counts_its_tasks(const kernel *k) {
    for (int g = 0; g < k->grid_rank && k->tasks > 1 && !k->threads; g++)
        if (grid_is_limited(k, g)) return true;
    return false;
}

/* Once for all tiles. A kernel without a grid may compute its own lengths, so its stages find their ends as they run.
 */
static void find_all_ends(task_function *t) {
    stage_list stages = t->kernel->stages;
    t->ends = ARENA_NEW(t->f->arena, axis_ends, stages.count);
    EACH (s, stages) {
        if (!t->kernel->grid_rank || !limited_axes(s)) continue;
        nest n = bare_nest(t, s);
        find_ends(&n);
        t->ends[s_at] = n.ends;
    }
}

static lir_value end_of_grid(const task_function *t, int g) {
    lir_function *f = t->f;
    const kernel *k = t->kernel;
    if (!grid_is_limited(k, g)) return lir_index(f, k->extent[g]);

    lir_value most = lir_index(f, 1);
    const axis *previous = NULL;
    EACH (s, k->stages) {
        const axis *a = &s->axes[axis_on_grid(s, g)];
        if (s->start.outruns_grid) continue;
        if (previous && same_limits(previous->limit, a->limit) && previous->extent == a->extent) continue;
        previous = a;
        most = lir_max(f, most, rounded_quotient(f, t->ends[s_at].at[a - s->axes], grid_scale(k, a)));
    }
    return most;
}

static double cycles_of_tile(const kernel *k) {
    double cycles = 1;
    EACH (s, k->stages) cycles += s->tile_cycles;
    return cycles;
}

static bool has_product(const kernel *k) {
    EACH (s, k->stages)
        if (s->kind == STAGE_CONTRACT) return true;
    return false;
}

static bool is_shared_with_others(const kernel *k, const buffer *b) {
    EACH (s, b->writers)
        if (s->kernel != k && stage_has_loops(s)) return true;
    return false;
}

static bool passes_values_on(const kernel *k) {
    EACH (s, k->stages)
        EACH (x, s->accesses)
            if (x.buffer && x.buffer->size > 1 &&
                (x.buffer->at.storage == STORAGE_WORKSPACE || is_shared_with_others(k, x.buffer)))
                return true;
    return false;
}

/* A run that reaches fewer of the grid's points stays on one thread. That costs more where the workers' caches each
 * hold a part of the weights, or of what other kernels use. */
static int64_t points_worth_sharing(const target *t, const kernel *k) {
    double points = 1, worth = FORK_JOIN_CYCLES * (has_product(k) || passes_values_on(k) ? 0.5 : 1.5);
    for (int g = 0; g < k->grid_rank; g++) points *= (double)k->tile[g];
    return t->chaos ? 4 : (int64_t)(points * fmin(worth / cycles_of_tile(k), 16));
}

/* Whether a stage's loops end well at each multiple of `size`, up to so many of them. */
static bool suits_stage(const target *t, const stage *s, int a, int64_t size, int64_t count) {
    const register_tile *r = &s->registers;
    if (is_narrowed(s, a) || size % axis_granule(s, a)) return false;
    if (s->kind != STAGE_CONTRACT && a == s->vectors.axis && size % target_lanes(t, (size_t)s->element_bytes))
        return false;
    if (s->kind != STAGE_CONTRACT || a != r->row_axis || !r->short_step) return size % granule_of(s, a) == 0;

    for (int64_t taken = 1; taken <= count; taken++)
        if (!fits_steps(taken * size, row_step(s, r), r->short_step)) return false;
    return true;
}

/* Of a tile's granules, so that a tile's start takes no division. */
static int fraction_bits(const target *t) { return 4 * t->pointer_bytes - 1; }

/* Where the run may cut a grid axis: at multiples of this, or with 0 only where the plan does. */
static int64_t cutting_granule(const target *t, const kernel *k, int g) {
    if (!grid_is_limited(k, g) || k->extent[g] >> fraction_bits(t)) return 0;
    for (int64_t count = min64(k->tile[g], MOST_GRANULES); count > 1; count--) {
        bool suits = k->tile[g] % count == 0;
        EACH (s, k->stages) {
            int a = axis_on_grid(s, g);
            if (s->start.outruns_grid) continue;
            suits = suits && suits_stage(t, s, a, k->tile[g] / count * grid_scale(k, &s->axes[a]), count);
        }
        if (suits) return k->tile[g] / count;
    }
    return 0;
}

static bool is_shared_out(const kernel *k, int g) { return k->chunks > 1 || !grid_is_serial(k, g); }

/* For a run that would else have few tiles. Each reads a product's weights again, so those are only halved. */
static lir_value finer_tiles(lir_function *f, const kernel *k, const grid_reach *r, int g, lir_value others) {
    int64_t in_tile = k->tile[g] / r->granule[g], finest = ceil_div(in_tile, 2);
    if (!has_product(k)) finest = min64(finest, 1 + (int64_t)((double)in_tile * FORK_JOIN_CYCLES / cycles_of_tile(k)));

    lir_value all = times(f, others, r->tiles[g]), finer = rounded_quotient(f, r->granules[g], finest);
    return lir_select(f, lir_with(f, LIR_LT, all, has_product(k) ? FEW_TILES : TILES_FOR_MANY_CORES), finer,
                      r->tiles[g]);
}

/* One tile, a few, or an odd number would not keep the workers evenly busy. */
static void add_tiles(lir_function *f, const kernel *k, lir_value are_shared, grid_reach *r) {
    int g = -1;
    for (int other = 0; other < k->grid_rank; other++)
        if (r->granule[other] && is_shared_out(k, other) &&
            (g < 0 || k->tile[other] * r->granule[g] > k->tile[g] * r->granule[other]))
            g = other;
    if (g < 0) return;

    lir_value others = lir_index(f, 1);
    for (int other = 0; other < k->grid_rank; other++)
        if (other != g && is_shared_out(k, other)) others = lir_binary(f, LIR_MUL, others, r->tiles[other]);

    lir_value tiles = finer_tiles(f, k, r, g, others);
    lir_value all = lir_binary(f, LIR_MUL, others, tiles), one_more = lir_with(f, LIR_AND, all, 1);
    lir_value would_double = lir_binary(f, LIR_AND, lir_with(f, LIR_EQ, tiles, 1), lir_with(f, LIR_NE, others, 1));
    tiles = lir_select(f, would_double, tiles, lir_binary(f, LIR_ADD, tiles, one_more));
    r->tiles[g] = lir_select(f, are_shared, lir_min(f, tiles, r->granules[g]), r->tiles[g]);
}

/* Only the plan's own last tile has code for a part of a granule. */
static void keep_last_tile(lir_function *f, const kernel *k, int g, grid_reach *r) {
    if (k->extent[g] % r->granule[g] == 0) return;
    lir_value fits = lir_with_bits(f, LIR_LE, r->granules[g], k->extent[g] / r->granule[g]);
    int64_t tiles = ceil_div(k->extent[g], k->tile[g]);
    r->tiles[g] = lir_select(f, fits, r->tiles[g], lir_index(f, tiles));
    r->granules[g] = lir_select(f, fits, r->granules[g], lir_index(f, tiles * (k->tile[g] / r->granule[g])));
}

static void even_out_tiles(lir_function *f, const kernel *k, const lir_value *ends, lir_value are_shared,
                           grid_reach *r) {
    for (int g = 0; g < k->grid_rank; g++) {
        r->granule[g] = cutting_granule(f->module->target, k, g);
        if (r->granule[g]) r->granules[g] = rounded_quotient(f, ends[g], r->granule[g]);
    }
    add_tiles(f, k, are_shared, r);
    for (int g = 0; g < k->grid_rank; g++) {
        if (!r->granule[g]) continue;
        keep_last_tile(f, k, g, r);
        lir_value scaled = lir_with(f, LIR_SHL, r->granules[g], fraction_bits(f->module->target));
        r->pace[g] = lir_with(f, LIR_ADD, lir_binary(f, LIR_DIV, lir_with(f, LIR_SUB, scaled, 1), r->tiles[g]), 1);
    }
}

/* Whether the ends in `which` have at least that product. */
static lir_value reaches_along(lir_function *f, const lir_value *ends, unsigned which, int64_t least) {
    lir_value points = lir_number(f, KN_I64, 1);
    for (; which; which &= which - 1) points = times(f, points, lir_convert(f, ends[__builtin_ctz(which)], KN_I64));
    return lir_binary(f, LIR_LE, lir_constant(f, KN_I64, (scalar){.i = least}), points);
}

static lir_value reaches(lir_function *f, const kernel *k, const lir_value *ends, int64_t least_points) {
    return reaches_along(f, ends, (1U << k->grid_rank) - 1, least_points);
}

/* One row waits as long for a product's weights as a few do. */
static lir_value is_worth_sharing(lir_function *f, const kernel *k, const lir_value *ends) {
    lir_value counted[MAX_AXES];
    for (int g = 0; g < k->grid_rank; g++) counted[g] = ends[g];
    EACH (s, k->stages) {
        int g = s->other_form ? s->axes[s->other_form->registers.row_axis].grid : -1;
        if (g >= 0) counted[g] = lir_max(f, ends[g], lir_index(f, ROWS_THAT_HIDE_NOTHING));
    }
    return reaches(f, k, counted, points_worth_sharing(f->module->target, k));
}

static lir_value is_worth_fetching(const task_function *t) {
    const stream *first = t->kernel->streams.items;
    const stage *s = first->stage;
    nest n = bare_nest(t, s);
    find_ends(&n);
    return reaches_along(t->f, n.ends.at, limited_axes(s) & moving_axes(s, &s->accesses.items[first->access]),
                         t->kernel->far_points);
}

void measure_grid(task_function *t) {
    lir_function *f = t->f;
    const kernel *k = t->kernel;
    lir_value one = lir_index(f, 1);
    grid_reach r = {.parallel_tiles = one, .serial_tiles = one, .tasks = lir_index(f, k->tasks)};
    const lir_value *ends = r.ends;
    find_all_ends(t);
    for (int g = 0; g < k->grid_rank; g++) {
        r.ends[g] = end_of_grid(t, g);
        r.tiles[g] = rounded_quotient(f, ends[g], k->tile[g]);
    }

    lir_value are_shared = counts_its_tasks(k) ? is_worth_sharing(f, k, ends) : 0;
    if (are_shared && k->short_points) r.is_short = lir_with(f, LIR_XOR, reaches(f, k, ends, k->short_points), 1);
    if (k->far_points) r.is_far = is_worth_fetching(t);
    if (are_shared) even_out_tiles(f, k, ends, are_shared, &r);
    for (int g = 0; g < k->grid_rank; g++) {
        lir_value *all = grid_is_serial(k, g) ? &r.serial_tiles : &r.parallel_tiles;
        *all = lir_binary(f, LIR_MUL, *all, r.tiles[g]);
    }

    lir_value units = are_shared ? lir_with_bits(f, LIR_MUL, r.parallel_tiles, k->chunks) : 0;
    if (are_shared) r.tasks = lir_select(f, are_shared, lir_min(f, r.tasks, units), one);
    t->reach = r;
}

lir_value start_of_tile(lir_function *f, const grid_reach *r, int g, lir_value number) {
    lir_value before =
        lir_with(f, LIR_SHR, lir_binary(f, LIR_MUL, number, r->pace[g]), fraction_bits(f->module->target));
    return lir_with_bits(f, LIR_MUL, before, r->granule[g]);
}
