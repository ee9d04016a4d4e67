/* How a stage other than a product uses vectors on one tile, and what that costs. The estimate and the final choice
 * come from the same function, so they cannot disagree. */
#include "passes/kernel/planner.h"
#include <math.h>
#include <stdlib.h>

enum { MOST_UNROLLED_TERMS = 64 };

typedef struct tile {
    const planner *planner;
    const stage *stage;
    const int64_t *extents;
    bool copies;
    int lanes, reads;
    double points, results;
} tile;

static bool is_read(const stage_access *x) { return x->buffer && !x->writes && !x->rare; }

static bool has_stride(const stage_access *x, int a) {
    return x->buffer && !x->rare && x->index.stride[a] & ~INT64_C(1);
}

static bool is_copied(const tile *t, const stage_access *x, int a) {
    return has_stride(x, a) && t->copies && can_be_laid_out(t->planner, t->stage, x);
}

static bool is_strided(const tile *t, const stage_access *x, int a) { return has_stride(x, a) && !is_copied(t, x, a); }

/* ---- Unrolling a reduction. Neighbouring results share loads: of weights, and of overlapping windows. ---- */

static int unrolled_points(const stage *s, const vector_plan *v, unsigned axes) {
    int count = 1;
    for (int a = 0; a < s->axis_count; a++)
        if (axes >> a & 1 && v->unroll[a]) count *= v->unroll[a];
    return count;
}

static double loads_in_step(const stage *s, const vector_plan *v, int window) {
    double sum = 0;
    EACH (x, s->accesses) {
        double loads = is_read(&x);
        int64_t tap = window < 0 ? 0 : x.index.stride[window];
        for (int a = 0; a < s->axis_count; a++) {
            if (v->unroll[a] < 2 || !x.index.stride[a]) continue;
            int64_t slide = a != window && tap && x.index.stride[a] % tap == 0 ? llabs(x.index.stride[a] / tap) : 0;
            bool overlaps = slide && slide < v->unroll[window];
            loads *= overlaps ? 1 + (double)((v->unroll[a] - 1) * slide) / v->unroll[window] : v->unroll[a];
        }
        sum += loads;
    }
    return sum;
}

/* The short reduced axis along which the reads move least, or -1. */
static int window_axis(const tile *t, int vector_axis) {
    const stage *s = t->stage;
    int best = -1;
    int64_t least = INT64_MAX;
    for (int a = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind != AXIS_REDUCED || a == vector_axis || t->extents[a] < s->axes[a].extent ||
            t->extents[a] > LONGEST_UNROLLED_WINDOW || is_limited(&s->axes[a]))
            continue;
        int64_t reach = 0;
        EACH (x, s->accesses) reach += llabs(x.index.stride[a]);
        if (reach >= least) continue;
        least = reach;
        best = a;
    }
    return best;
}

/* The results along `a` that a step takes. The last step of a tile may overlap the one before, if storing a result
 * twice does no harm. */
static int results_in_step(const tile *t, int a, int most) {
    const stage *s = t->stage;
    int64_t extent = t->extents[a], last = s->axes[a].extent % extent ? s->axes[a].extent % extent : extent;
    bool may_overlap = !s->accumulates;
    for (int r = 0; r < s->axis_count; r++)
        may_overlap &= s->axes[r].kind != AXIS_REDUCED || t->extents[r] == s->axes[r].extent;

    int best = 1;
    double least = INFINITY;
    for (int count = 1; count <= min64(most, last); count++) {
        double cost = (double)round_up(extent, count) * (1 + 1.5 / count);
        if (cost >= least || (!may_overlap && (extent % count || last % count))) continue;
        least = cost;
        best = count;
    }
    return best;
}

static double step_cycles(const tile *t, const vector_plan *v, int window) {
    const stage *s = t->stage;
    double terms = unrolled_points(s, v, ~0U), sums = unrolled_points(s, v, axes_of_kind(s, AXIS_OUTPUT));
    double busiest = fmax(0.5 * fmax(1, s->cycles), 0.55 * loads_in_step(s, v, window) / terms);
    return fmax(busiest, 2 / sums * (terms > 1)) + 0.1 + 0.75 / fmax(terms, 4);
}

/* Adds the output axis that saves most. False if none does. */
static bool unroll_one_more(const tile *t, vector_plan *v, int window) {
    const stage *s = t->stage;
    int most_sums = t->planner->target->vector_registers >= 32 ? 9 : 6;
    int most = (int)min64(most_sums / unrolled_points(s, v, axes_of_kind(s, AXIS_OUTPUT)),
                          MOST_UNROLLED_TERMS / unrolled_points(s, v, ~0U));
    vector_plan best = *v;
    double before = step_cycles(t, v, window), least = 0.9 * before;
    for (int a = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind != AXIS_OUTPUT || a == v->axis || v->unroll[a]) continue;
        vector_plan trial = *v;
        trial.unroll[a] = (uint8_t)results_in_step(t, a, most);
        double waste = (double)round_up(t->extents[a], trial.unroll[a]) / (double)t->extents[a];
        double cycles = step_cycles(t, &trial, window) * waste * short_penalty(&s->axes[a], trial.unroll[a]);
        if (cycles >= least) continue;
        least = cycles;
        best = trial;
    }
    *v = best;
    return least < 0.9 * before;
}

/* A read that takes each element once is a stream, which is best followed one row at a time. */
static bool has_stream(const tile *t) {
    const stage *s = t->stage;
    EACH (x, s->accesses)
        if (is_read(&x) && t->points <= 2 * footprint(s, &x, t->extents)) return true;
    return false;
}

/* The cycles for a vector of terms. */
static double unroll_reduction(const tile *t, vector_plan *v) {
    const stage *s = t->stage;
    bool is_plain = !s->narrowing.stage && !axes_of_kind(s, AXIS_DYNAMIC) && !axes_of_kind(s, AXIS_REPAIR);
    int window = is_plain ? window_axis(t, v->axis) : -1;
    if (window >= 0) v->unroll[window] = (uint8_t)t->extents[window];
    if (is_plain && (window >= 0 || !has_stream(t) || t->planner->target->chaos))
        while (unroll_one_more(t, v, window)) continue;

    double cycles = step_cycles(t, v, window);
    for (int a = 0; a < s->axis_count; a++) cycles *= v->unroll[a] ? short_penalty(&s->axes[a], v->unroll[a]) : 1;
    return cycles + t->results / t->points;
}

/* ---- Strided accesses ---- */

static bool has_interleaved_axis(const stage *s, const vector_plan *v, const stage_access *x) {
    for (int a = 0; a < s->axis_count; a++)
        if (is_interleaved(v, x, a)) return true;
    return false;
}

static unsigned axes_of_computed_indices(const tile *t) {
    const stage *s = t->stage;
    if (!axes_of_kind(s, AXIS_DYNAMIC)) return 0;
    unsigned *masks = ARENA_NEW(t->planner->temporary, unsigned, s->exprs.count), axes = 0;
    expr_dependence(s, masks);
    for (int a = 0; a < s->axis_count; a++) axes |= s->axes[a].kind == AXIS_DYNAMIC ? masks[s->axes[a].expr] : 0;
    return axes;
}

/* A step of a map takes the whole of a short axis that lies between the lanes of an access, the store for choice. */
static void unroll_between_lanes(const tile *t, vector_plan *v) {
    const stage *s = t->stage;
    if (s->kind != STAGE_MAP || s->narrowing.stage || axes_of_kind(s, AXIS_REPAIR)) return;
    unsigned computed_from = axes_of_computed_indices(t);
    if (computed_from >> v->axis & 1) return;
    EACH (x, s->accesses)
        for (int a = 0; a < s->axis_count && is_strided(t, &x, v->axis); a++) {
            bool is_whole = t->extents[a] == s->axes[a].extent && !(s->start.at.length && s->start.axis == a);
            if (!is_whole || computed_from >> a & 1 || !axis_has_loop(&s->axes[a]) ||
                t->extents[a] > WIDEST_SHUFFLED_STRIDE)
                continue;
            v->unroll[a] = (uint8_t)t->extents[a];
            if (is_interleaved(v, &x, a)) return;
            v->unroll[a] = 0;
        }
}

static double gather_cycles(const stage_access *x, int64_t stride) {
    bool is_page_apart = llabs(stride) * (int64_t)kn_dtype_size(x->buffer->dtype) >= PAGE_BYTES;
    return is_page_apart ? FAR_GATHER_CYCLES : GATHER_CYCLES;
}

static double strided_cycles(const tile *t, const vector_plan *v) {
    const stage *s = t->stage;
    double cycles = 0, width = (double)min64(t->lanes, t->extents[v->axis]);
    EACH (x, s->accesses) {
        if (is_copied(t, &x, v->axis) && !x.buffer->frozen)
            cycles += footprint(s, &x, t->extents) / t->points * width * GATHER_CYCLES;
        if (!is_strided(t, &x, v->axis)) continue;
        int64_t stride = x.index.stride[v->axis];
        if (x.writes && s->kind == STAGE_MAP && has_interleaved_axis(s, v, &x)) {
            cycles += (double)stride / 2;
        } else if (x.writes) {
            cycles += t->results / t->points * width * 2 * GATHER_CYCLES;
        } else if (is_transposed(v, &x)) {
            int64_t run = t->extents[v->transposed_axis];
            cycles += t->lanes * TRANSPOSE_CYCLES * (double)round_up(run, t->lanes) / (double)run;
        } else {
            bool is_shuffled = stride >= -1 && stride <= WIDEST_SHUFFLED_STRIDE;
            cycles += is_shuffled ? (double)max64(2, stride) : width * gather_cycles(&x, stride);
        }
    }
    return cycles;
}

/* Of lanes that each compute their own place along a length. */
static double computed_cycles(const tile *t, int along) {
    const stage *s = t->stage;
    if (!is_limited(&s->axes[along]) || !axes_of_kind(s, AXIS_DYNAMIC)) return 0;
    unsigned *masks = ARENA_NEW(t->planner->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);

    double cycles = 0;
    EACH (x, s->accesses) {
        int64_t stride = apparent_index(s, &x, masks).stride[along];
        if (x.buffer && stride != x.index.stride[along]) cycles += t->lanes * gather_cycles(&x, stride);
    }
    return cycles;
}

/* Sets the axis to transpose from, if one helps. */
static double transposing_cycles(const tile *t, vector_plan *v) {
    const stage *s = t->stage;
    double least = strided_cycles(t, v);
    if (!least || s->kind != STAGE_MAP || s->narrowing.stage || axes_of_kind(s, AXIS_DYNAMIC)) return least;
    for (int a = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind != AXIS_OUTPUT || a == v->axis || t->extents[a] == 1) continue;
        vector_plan trial = {.axis = v->axis, .transposed_axis = a};
        double cycles = strided_cycles(t, &trial);
        if (cycles >= least * (t->planner->target->chaos ? 100 : 1) || cycles == least) continue;
        least = cycles;
        *v = trial;
    }
    return least;
}

/* ---- The choice ---- */

/* Lanes are added as a tree. In f64 that would show, as a fall in a running sum of terms that are not negative. */
static bool can_sum_across_lanes(const stage *s) { return s->kind == STAGE_RUNNING && s->node->dtype != KN_F64; }

static double cycles_along(const tile *t, vector_plan *v) {
    const stage *s = t->stage;
    int64_t extent = t->extents[v->axis];
    bool is_cheap_sum = s->kind == STAGE_REDUCE && s->cycles <= CHEAP_STAGE_CYCLES;
    double each = is_cheap_sum ? unroll_reduction(t, v) : 0.5 * (s->cycles + t->reads + 2);
    if (s->axes[v->axis].kind == AXIS_SERIAL) each += HORIZONTAL_CYCLES;
    unroll_between_lanes(t, v);
    each += transposing_cycles(t, v) + computed_cycles(t, v->axis);

    double lines = t->points / (double)extent,
           line_cycles = (extent > t->lanes ? 2.0 : 0.5) / unrolled_points(s, v, ~0U);
    double cycles = lines * ((double)ceil_div(extent, t->lanes) * each + line_cycles);
    if (s->axes[v->axis].kind == AXIS_REDUCED)
        cycles += t->results * HORIZONTAL_CYCLES * (double)min64(t->lanes, extent) / t->lanes;

    axis along = s->axes[v->axis];
    if (along.kind == AXIS_REDUCED && extent <= 2 * (int64_t)t->lanes) /* shorter rows than that are rare */
        along.limit.short_divisor = min64(along.limit.short_divisor, 4);
    return cycles * short_penalty(&along, t->lanes);
}

/* A mix moves whole vectors along the axis that is contiguous on both sides. */
static double mix_cycles(const tile *t, vector_plan *v) {
    const stage *s = t->stage;
    const stage_access *from = &s->accesses.items[1];
    double moved[2] = {1, 1};
    for (int a = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind == AXIS_SERIAL) moved[stage_store(s)->stride[a] != 0] *= (double)t->extents[a];
        if (s->axes[a].kind == AXIS_OUTPUT && t->extents[a] > 1 && stage_store(s)->stride[a] == 1 &&
            from->index.stride[a] == 1)
            v->axis = a;
    }
    int64_t extent = v->axis < 0 ? 1 : t->extents[v->axis];
    double calls = points_in(s, t->extents, axes_of_kind(s, AXIS_OUTPUT)) / (double)extent;
    return calls * ((double)ceil_div(extent, t->lanes) * (moved[0] + moved[1]) * MIX_CYCLES + STAGE_CYCLES);
}

/* A selection sorts its candidates about once for each doubling of what it has seen. */
static double sort_cycles(const tile *t) {
    const stage *s = t->stage;
    double length = (double)s->axes[__builtin_ctz(axes_of_kind(s, AXIS_SERIAL))].extent;
    double room = (double)s->node->attrs[1], depth = log2(room), sorts = 1 + fmax(0, log2(length / room));
    double vectors = 0.5 * s->cycles * length + sorts * room * depth * (depth + 1) / 2 * SORT_STEP_CYCLES;
    return points_in(s, t->extents, axes_of_kind(s, AXIS_OUTPUT)) * (vectors / t->lanes + STAGE_CYCLES);
}

double choose_vectors(const planner *p, const stage *s, const int64_t *extents, bool copies, vector_plan *chosen) {
    tile t = {p,
              s,
              extents,
              copies,
              target_lanes(p->target, (size_t)s->element_bytes),
              0,
              points_in(s, extents, ~0U),
              points_in(s, extents, ~axes_of_kind(s, AXIS_REDUCED))};
    EACH (x, s->accesses) t.reads += !x.writes && !x.rare;
    *chosen = (vector_plan){.axis = -1, .transposed_axis = -1};
    if (s->kind == STAGE_MIX) return mix_cycles(&t, chosen);
    if (s->kind == STAGE_SORT) return sort_cycles(&t);

    double best = t.points * 0.5 * (s->cycles + t.reads + 2);
    if (t.lanes == 1 && s->kind == STAGE_REDUCE && s->cycles <= CHEAP_STAGE_CYCLES)
        best = t.points * unroll_reduction(&t, chosen);
    for (int a = s->axis_count - 1; a >= 0 && t.lanes > 1; a--) {
        if (s->axes[a].kind > (can_sum_across_lanes(s) ? AXIS_SERIAL : AXIS_REDUCED) || extents[a] == 1) continue;
        vector_plan trial = {.axis = a, .transposed_axis = -1};
        double cycles = cycles_along(&t, &trial);
        if (cycles >= best && !(p->target->chaos && chaos(p->target, (uint64_t)s->id * 32 + (uint64_t)a) % 2)) continue;
        best = cycles;
        *chosen = trial;
    }
    return best;
}

double stage_cycles(const planner *p, const stage *s, const int64_t *extents, const unsigned *masks) {
    if (s->kind == STAGE_CONTRACT) return product_cycles(p, s, extents, masks);
    return choose_vectors(p, s, extents, false, &(vector_plan){0});
}
