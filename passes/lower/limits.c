/* Ends a kernel's grid and its stages' loops where the run's lengths let them. */
#include "passes/lower/nest.h"
#include <math.h>

enum { FEW_TILES = 4 };

/* Within its extent, and for a reduced axis above 0. `length` points to the limit's. */
static lir_value end_of_axis(lir_function *f, const axis *a, lir_value length) {
    limit l = a->limit;
    lir_value longest = lir_constant(f, KN_I64, (scalar){.i = ceil_div(a->extent, l.times) * l.per});
    lir_value end = lir_max(f, lir_load(f, length, KN_I64, 1, 0), lir_number(f, KN_I64, 0));
    end = lir_convert(f, lir_min(f, end, longest), lir_index_type(f));
    end = lir_with_bits(f, LIR_MUL, lir_quotient(f, lir_with_bits(f, LIR_ADD, end, l.per - 1), l.per), l.times);
    if (a->kind == AXIS_REDUCED) end = lir_max(f, end, lir_index(f, 1));
    return lir_min(f, end, lir_index(f, a->extent));
}

/* A register tile has code for a few counts only, and an unrolled step is taken whole. */
static int granule_of(const stage *s, int a) {
    const register_tile *t = &s->registers;
    if (s->threads.lanes) return 1;
    if (s->kind != STAGE_CONTRACT) return (int)max64(1, s->vectors.unroll[a]);
    return a == t->column_axis ? t->lanes * t->vectors : a == t->row_axis ? t->row_granule : 1;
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

static bool can_halve_tiles(const kernel *k, int g) {
    if (!grid_is_limited(k, g) || grid_is_serial(k, g) || k->tile[g] % 2 || k->extent[g] < FEW_TILES * k->tile[g])
        return false;
    EACH (s, k->stages) {
        int a = axis_on_grid(s, g);
        if (is_narrowed(s, a) || k->tile[g] / 2 * grid_scale(k, &s->axes[a]) % granule_of(s, a)) return false;
    }
    return true;
}

/* A few tiles would not keep the workers evenly busy. */
static void halve_few_tiles(lir_function *f, const kernel *k, const lir_value *ends, grid_reach *r) {
    int g = -1;
    for (int other = 0; other < k->grid_rank; other++)
        if (can_halve_tiles(k, other) && (g < 0 || k->tile[other] > k->tile[g])) g = other;
    if (g < 0) return;

    lir_value are_few = lir_with(f, LIR_LT, r->parallel_tiles, FEW_TILES),
              halves = rounded_quotient(f, ends[g], k->tile[g] / 2);
    lir_value others = lir_binary(f, LIR_DIV, r->parallel_tiles, r->tiles[g]);
    r->tile[g] = lir_select(f, are_few, lir_index(f, k->tile[g] / 2), r->tile[g]);
    r->tiles[g] = lir_select(f, are_few, halves, r->tiles[g]);
    r->parallel_tiles = lir_binary(f, LIR_MUL, others, r->tiles[g]);
}

grid_reach reach_of_grid(lir_function *f, const kernel *k, lir_value (*pointer_to)(const void *, buffer *),
                         const void *context) {
    lir_value one = lir_index(f, 1), points = lir_constant(f, KN_I64, (scalar){.i = 1}), ends[MAX_AXES];
    grid_reach r = {.parallel_tiles = one, .serial_tiles = one, .tasks = lir_index(f, k->tasks)};
    for (int g = 0; g < k->grid_rank; g++) {
        lir_value end = ends[g] = end_of_grid(f, k, g, pointer_to, context);
        r.tile[g] = lir_index(f, k->tile[g]);
        lir_value *all = grid_is_serial(k, g) ? &r.serial_tiles : &r.parallel_tiles;
        r.tiles[g] = rounded_quotient(f, end, k->tile[g]);
        *all = lir_binary(f, LIR_MUL, *all, r.tiles[g]);
        if (counts_its_tasks(k)) points = lir_binary(f, LIR_MUL, points, lir_convert(f, end, KN_I64));
    }
    if (!counts_its_tasks(k)) return r;

    halve_few_tiles(f, k, ends, &r);
    lir_value is_small = lir_with_bits(f, LIR_LT, points, points_worth_sharing(f->module->target, k));
    r.tasks = lir_select(f, is_small, one, lir_min(f, r.tasks, lir_with_bits(f, LIR_MUL, r.parallel_tiles, k->chunks)));
    return r;
}

/* ---- A stage ---- */

static lir_value length_of(const nest *n, const axis *a) {
    int at = 0;
    while (n->stage->accesses.items[at].buffer != a->limit.length) at++;
    return n->pointers[at];
}

lir_value apply_limits(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    lir_value has_work = 0;
    for (int a = 0; a < s->axis_count; a++) {
        if (!is_limited(&s->axes[a])) continue;
        range *r = &n->ranges[a];
        lir_value left = lir_binary(f, LIR_SUB, end_of_axis(f, &s->axes[a], length_of(n, &s->axes[a])), r->start);
        lir_value has_some = lir_binary(f, LIR_LT, lir_index(f, 0), left);
        has_work = has_work ? lir_binary(f, LIR_AND, has_work, has_some) : has_some;

        int granule = granule_of(s, a);
        left = rounded_quotient(f, lir_max(f, left, lir_index(f, 1)), granule);
        r->count = lir_min(f, r->count, lir_with_bits(f, LIR_MUL, left, granule));
        r->is_narrowed = true;
        if (s->kind == STAGE_CONTRACT && a == s->registers.row_axis)
            r->granule = granule;
        else if (s->kind != STAGE_CONTRACT || a != s->registers.column_axis)
            r->least = min64(r->least, 1);
    }
    return has_work;
}
