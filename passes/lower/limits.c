/* Ends a kernel's grid and its stages' loops where the run's lengths let them. */
#include "passes/lower/nest.h"
#include <math.h>

enum { FEW_TILES = 4, MOST_GRANULES = 32 /* in a tile */ };

static lir_value loaded_within(lir_function *f, lir_value pointer, int64_t least, int64_t most) {
    lir_value length = lir_max(f, lir_load(f, pointer, KN_I64, 1, 0), lir_constant(f, KN_I64, (scalar){.i = least}));
    return lir_convert(f, lir_min(f, length, lir_constant(f, KN_I64, (scalar){.i = most})), lir_index_type(f));
}

lir_value length_within(lir_function *f, lir_value pointer, int64_t bound) { return loaded_within(f, pointer, 0, bound); }

/* Within its extent, and for a reduced axis above 0. `length` points to the limit's. */
static lir_value end_of_axis(lir_function *f, const axis *a, lir_value length) {
    limit l = a->limit;
    int64_t least = max64(0, -l.margin);
    lir_value end = loaded_within(f, length, least, least + ceil_div(a->extent, l.times) * l.per);
    end = lir_with_bits(f, LIR_ADD, end, l.margin);
    end = lir_with_bits(f, LIR_MUL, lir_quotient(f, lir_with_bits(f, LIR_ADD, end, l.per - 1), l.per), l.times);
    if (a->kind == AXIS_REDUCED) end = lir_max(f, end, lir_index(f, 1));
    return lir_min(f, end, lir_index(f, a->extent));
}

/* A register tile has code for a few counts only, and an unrolled step is taken whole. */
static int granule_of(const stage *s, int a) {
    const register_tile *t = &s->registers;
    if (s->threads.lanes) return 1;
    if (s->kind != STAGE_CONTRACT) return (int)max64(1, s->vectors.unroll[a]);
    return a == t->column_axis ? t->lanes * t->vectors : a == t->row_axis ? row_step(s, t) : 1;
}

/* ---- The grid ---- */

bool counts_its_tasks(const kernel *k) {
    for (int g = 0; g < k->grid_rank && k->tasks > 1 && !k->threads; g++)
        if (grid_is_limited(k, g)) return true;
    return false;
}

static lir_value rounded_quotient(lir_function *f, lir_value count, int64_t by) {
    return lir_quotient(f, lir_with_bits(f, LIR_ADD, count, by - 1), by);
}

static lir_value end_of_grid(lir_function *f, const kernel *k, int g, lir_value (*pointer_to)(const void *, buffer *),
                             const void *context) {
    if (!grid_is_limited(k, g)) return lir_index(f, k->extent[g]);
    lir_value most = lir_index(f, 1);
    const axis *previous = NULL;
    EACH (s, k->stages) {
        const axis *a = &s->axes[axis_on_grid(s, g)];
        if (previous && same_limits(previous->limit, a->limit) && previous->extent == a->extent) continue;
        previous = a;
        lir_value end = end_of_axis(f, a, pointer_to(context, a->limit.length));
        most = lir_max(f, most, rounded_quotient(f, end, grid_scale(k, a)));
    }
    return most;
}

/* A run that reaches fewer of the grid's points stays on one thread. */
static int64_t points_worth_sharing(const target *t, const kernel *k) {
    double cycles = 1, points = 1;
    EACH (s, k->stages) cycles += s->tile_cycles;
    for (int g = 0; g < k->grid_rank; g++) points *= (double)k->tile[g];
    return t->chaos ? 4 : (int64_t)(points * fmin(FORK_JOIN_CYCLES / 2.0 / cycles, 16));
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

/* Where the run may cut a grid axis: at multiples of this, or with 0 only where the plan does. */
static int64_t cutting_granule(const target *t, const kernel *k, int g) {
    if (!grid_is_limited(k, g) || (t->pointer_bytes < 8 && k->extent[g] > INT16_MAX)) return 0;
    for (int64_t count = min64(k->tile[g], MOST_GRANULES); count > 1; count--) {
        bool suits = k->tile[g] % count == 0;
        EACH (s, k->stages) {
            int a = axis_on_grid(s, g);
            suits = suits && suits_stage(t, s, a, k->tile[g] / count * grid_scale(k, &s->axes[a]), count);
        }
        if (suits) return k->tile[g] / count;
    }
    return 0;
}

static bool is_shared_out(const kernel *k, int g) { return k->chunks > 1 || !grid_is_serial(k, g); }

/* One tile, a few, or an odd number would not keep the workers evenly busy. */
static void add_tiles(lir_function *f, const kernel *k, lir_value are_shared, grid_reach *r) {
    int g = -1;
    for (int other = 0; other < k->grid_rank; other++)
        if (r->granule[other] && is_shared_out(k, other) &&
            (g < 0 || k->tile[other] * r->granule[g] > k->tile[g] * r->granule[other]))
            g = other;
    if (g < 0) return;

    lir_value others = lir_index(f, 1), tiles = r->tiles[g];
    for (int other = 0; other < k->grid_rank; other++)
        if (other != g && is_shared_out(k, other)) others = lir_binary(f, LIR_MUL, others, r->tiles[other]);

    lir_value are_few = lir_with(f, LIR_LT, lir_binary(f, LIR_MUL, others, tiles), FEW_TILES);
    tiles = lir_select(f, are_few, rounded_quotient(f, r->granules[g], ceil_div(k->tile[g] / r->granule[g], 2)), tiles);
    lir_value all = lir_binary(f, LIR_MUL, others, tiles), one_more = lir_with(f, LIR_AND, all, 1);
    lir_value would_double = lir_binary(f, LIR_AND, lir_with(f, LIR_EQ, tiles, 1), lir_with(f, LIR_NE, others, 1));
    tiles = lir_select(f, would_double, tiles, lir_binary(f, LIR_ADD, tiles, one_more));
    r->tiles[g] = lir_select(f, are_shared, lir_min(f, tiles, r->granules[g]), r->tiles[g]);
}

/* Only the plan's own last tile has code for a part of a granule. */
static void keep_last_tile(lir_function *f, const kernel *k, int g, grid_reach *r) {
    if (!r->granule[g] || k->extent[g] % r->granule[g] == 0) return;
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
    for (int g = 0; g < k->grid_rank; g++) keep_last_tile(f, k, g, r);
}

static lir_value reaches(lir_function *f, const kernel *k, const lir_value *ends, int64_t least_points) {
    lir_value points = lir_constant(f, KN_I64, (scalar){.i = 1});
    for (int g = 0; g < k->grid_rank; g++) points = lir_binary(f, LIR_MUL, points, lir_convert(f, ends[g], KN_I64));
    return lir_binary(f, LIR_LE, lir_constant(f, KN_I64, (scalar){.i = least_points}), points);
}

grid_reach reach_of_grid(lir_function *f, const kernel *k, lir_value (*pointer_to)(const void *, buffer *),
                         const void *context) {
    lir_value one = lir_index(f, 1), ends[MAX_AXES];
    grid_reach r = {.parallel_tiles = one, .serial_tiles = one, .tasks = lir_index(f, k->tasks)};
    for (int g = 0; g < k->grid_rank; g++) {
        ends[g] = end_of_grid(f, k, g, pointer_to, context);
        r.tiles[g] = rounded_quotient(f, ends[g], k->tile[g]);
    }

    lir_value are_shared = counts_its_tasks(k) ? reaches(f, k, ends, points_worth_sharing(f->module->target, k)) : 0;
    if (are_shared && k->short_points) r.is_short = lir_with(f, LIR_XOR, reaches(f, k, ends, k->short_points), 1);
    if (are_shared) even_out_tiles(f, k, ends, are_shared, &r);
    for (int g = 0; g < k->grid_rank; g++) {
        lir_value *all = grid_is_serial(k, g) ? &r.serial_tiles : &r.parallel_tiles;
        *all = lir_binary(f, LIR_MUL, *all, r.tiles[g]);
    }

    lir_value units = are_shared ? lir_with_bits(f, LIR_MUL, r.parallel_tiles, k->chunks) : 0;
    if (are_shared) r.tasks = lir_select(f, are_shared, lir_min(f, r.tasks, units), one);
    return r;
}

lir_value start_of_tile(lir_function *f, const grid_reach *r, int g, lir_value number) {
    lir_value before = lir_binary(f, LIR_DIV, lir_binary(f, LIR_MUL, number, r->granules[g]), r->tiles[g]);
    return lir_with_bits(f, LIR_MUL, before, r->granule[g]);
}

/* ---- A stage ---- */

static lir_value length_pointer(const nest *n, const buffer *length) {
    int at = 0;
    while (n->stage->accesses.items[at].buffer != length) at++;
    return n->pointers[at];
}

lir_value needed_extent(const nest *n, int a) {
    const axis *own = &n->stage->axes[a];
    return is_limited(own) ? end_of_axis(n->f, own, length_pointer(n, own->limit.length)) : lir_index(n->f, own->extent);
}

/* Scratch is indexed from the range's start, so its pointers move along. */
static void start_late(nest *n) {
    lir_function *f = n->f;
    late_start late = n->stage->start;
    range *r = &n->ranges[late.axis];
    lir_value first = length_within(f, length_pointer(n, late.length), n->stage->axes[late.axis].extent * late.per);
    lir_value skipped = lir_binary(f, LIR_SUB, lir_quotient(f, first, late.per), r->start);
    skipped = lir_min(f, lir_max(f, skipped, lir_index(f, 0)), r->count);

    r->start = lir_binary(f, LIR_ADD, r->start, skipped);
    r->count = lir_binary(f, LIR_SUB, r->count, skipped);
    EACH (x, n->stage->accesses)
        if (x.buffer && x.buffer->at.storage == STORAGE_SCRATCH)
            n->pointers[x_at] = lir_offset(
                f, n->pointers[x_at], lir_with_bits(f, LIR_MUL, skipped, x.index.stride[late.axis]), x.buffer->dtype);
}

/* The least that the stage's steps along an axis can cover. */
static lir_value rounded_count(lir_function *f, const stage *s, int a, lir_value count) {
    int step = granule_of(s, a);
    int short_step = s->kind == STAGE_CONTRACT && a == s->registers.row_axis ? s->registers.short_step : 0;
    lir_value steps = rounded_quotient(f, count, step), whole = lir_with_bits(f, LIR_MUL, steps, step);
    if (!short_step) return whole;

    lir_value short_ones = lir_min(f, lir_quotient(f, lir_binary(f, LIR_SUB, whole, count), step - short_step), steps);
    return lir_binary(f, LIR_SUB, whole, lir_with_bits(f, LIR_MUL, short_ones, step - short_step));
}

lir_value apply_limits(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    if (s->start.length) start_late(n);
    lir_value has_work = s->start.length ? lir_binary(f, LIR_LT, lir_index(f, 0), n->ranges[s->start.axis].count) : 0;
    for (int a = 0; a < s->axis_count; a++) {
        if (!is_limited(&s->axes[a])) continue;
        range *r = &n->ranges[a];
        lir_value left = lir_binary(f, LIR_SUB, needed_extent(n, a), r->start);
        lir_value has_some = lir_binary(f, LIR_LT, lir_index(f, 0), left);
        has_work = has_work ? lir_binary(f, LIR_AND, has_work, has_some) : has_some;

        r->count = lir_min(f, r->count, rounded_count(f, s, a, lir_max(f, left, lir_index(f, 1))));
        r->is_narrowed = true;
        if (s->kind != STAGE_CONTRACT || (a != s->registers.column_axis && a != s->registers.row_axis))
            r->least = min64(r->least, 1);
    }
    return has_work;
}
