/* Chooses the order of a stage's result in memory. A product puts its vector axis innermost, and maps and reductions
 * follow what they read, so a good layout (channels last, for convolutions) carries on from layer to layer. */
#include "passes/kernel/stages/stages.h"
#include <math.h>
#include <stdlib.h>

int logical_order(const draft *d, int *order) {
    int count = 0;
    for (int a = 0; a < d->loop_count; a++)
        if (d->stage.axes[a].kind != AXIS_REDUCED) order[count++] = a;
    return count;
}

int follow_operands(const draft *d, int *order) {
    const stage *s = &d->stage;
    int count = logical_order(d, order);
    const stage_access *leader = NULL;
    for (int i = 1; i < s->accesses.count; i++) {
        const stage_access *x = &s->accesses.items[i];
        bool covers = x->buffer != NULL;
        for (int k = 0; k < count; k++) covers &= x->index.stride[order[k]] != 0;
        if (covers && (!leader || x->buffer->size > leader->buffer->size)) leader = x;
    }
    for (int k = 1; leader && k < count; k++)
        for (int at = k; at > 0 && llabs(leader->index.stride[order[at - 1]]) < llabs(leader->index.stride[order[at]]);
             at--) {
            int swapped = order[at];
            order[at] = order[at - 1];
            order[at - 1] = swapped;
        }
    return count;
}

static double extent_of(const stage *s, unsigned axes) {
    double product = 1;
    for (int a = 0; a < s->axis_count; a++)
        if (axes >> a & 1) product *= (double)s->axes[a].extent;
    return product;
}

typedef struct product {
    const draft *draft;
    unsigned sides[2], outputs, reduced;
    int lanes, natural_axis;
    bool row_major;
} product;

static bool is_contiguous_along_depth(const stage *s, const stage_access *x) {
    for (int a = 0; x && a < s->axis_count; a++)
        if (s->axes[a].kind == AXIS_REDUCED && x->index.stride[a] == 1 && s->axes[a].extent >= 8) return true;
    return false;
}

static double tiled_cycles(const product *p, int a, int side) {
    const stage *s = &p->draft->stage;
    double extent = (double)s->axes[a].extent, vectors = ceil(extent / p->lanes);
    double rows = extent_of(s, p->outputs & ~p->sides[side]), factor_size = extent_of(s, p->sides[side]);
    double cycles = extent_of(s, p->outputs | p->reduced) / extent * vectors *
                    (rows < 2      ? 1
                     : vectors < 2 ? 0.65
                                   : 0.5);
    if (p->draft->windowed >> a & 1) cycles *= 2;
    const stage_access *x = plain_load(s, stage_factor(s, side));
    /* A second copy of large weights has to earn its memory. */
    if (expr_is_frozen(p->draft->region->planner, s, stage_factor(s, side)))
        cycles +=
            rows <= 2 && factor_size > LARGEST_SECOND_COPY && !(x && x->index.stride[a] == 1) ? 0.1 * factor_size : 0;
    else if (!x || x->index.stride[a] != 1)
        cycles += factor_size * (is_contiguous_along_depth(s, x) && extent >= 8 ? TRANSPOSE_CYCLES : GATHER_CYCLES);
    return cycles + (a == p->natural_axis ? 0 : extent_of(s, p->outputs) * GATHER_CYCLES * (p->row_major ? 1 : 2));
}

static double reduction_cycles(const product *p) {
    const stage *s = &p->draft->stage;
    double best = INFINITY, terms = extent_of(s, p->outputs | p->reduced);
    for (int a = 0; a < p->draft->loop_count; a++) {
        double each = 1, extent = (double)s->axes[a].extent;
        for (int i = 1; i < s->accesses.count; i++)
            if (llabs(s->accesses.items[i].index.stride[a]) > 1) each += p->lanes * GATHER_CYCLES;
        double finish = p->reduced >> a & 1 ? extent_of(s, p->outputs) * HORIZONTAL_CYCLES : 0;
        best = fmin(best, terms / extent * ceil(extent / p->lanes) * each * 1.2 + finish);
    }
    return best;
}

static bool wants_blas(const product *p, int column_axis) {
    const stage *s = &p->draft->stage;
    const planner *planner = p->draft->region->planner;
    kn_dtype dtype = s->node->dtype;
    if (planner->matmul == MATMUL_GENERATED || !dtype_is_float(dtype) || p->draft->windowed ||
        !plain_load(s, stage_factor(s, 0)) || !plain_load(s, stage_factor(s, 1)))
        return false;
    if (planner->matmul == MATMUL_BLAS) return true;
    double rows = extent_of(s, p->outputs & ~p->sides[1]);
    return fmin(fmin(rows, (double)s->axes[column_axis].extent), extent_of(s, p->reduced)) >=
           BLAS_SMALLEST_SIDE * (1 + expr_is_frozen(planner, s, stage_factor(s, 1)));
}

int orient_product(draft *d, bool row_major) {
    stage *s = &d->stage;
    const planner *planner = d->region->planner;
    unsigned *masks = ARENA_NEW(planner->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);
    product p = {.draft = d,
                 .sides = {masks[stage_factor(s, 0)], masks[stage_factor(s, 1)]},
                 .row_major = row_major,
                 .lanes = target_lanes(planner->target, (size_t)max64(4, (int64_t)kn_dtype_size(s->node->dtype)))};
    for (int a = 0; a < d->loop_count; a++) {
        *(s->axes[a].kind == AXIS_OUTPUT ? &p.outputs : &p.reduced) |= 1U << a;
        if (s->axes[a].kind == AXIS_OUTPUT) p.natural_axis = a;
    }
    int best_axis = -1, best_side = 1;
    double best = planner->matmul == MATMUL_BLAS ? INFINITY : reduction_cycles(&p);
    for (int a = d->loop_count - 1; a >= 0 && p.reduced; a--)
        for (int side = 0; side < 2; side++) {
            if (!((p.outputs & p.sides[side] & ~p.sides[!side]) >> a & 1)) continue;
            double cycles = tiled_cycles(&p, a, side);
            if (planner->target->chaos)
                cycles *= (double)(chaos(planner->target, (uint64_t)s->node->id * 64 + (uint64_t)a) % 16) / 32;
            if (cycles >= best) continue;
            best = cycles;
            best_axis = a;
            best_side = side;
        }
    if (best_side == 0) {
        int *factors = s->exprs.items[s->value].operands, first = factors[0];
        factors[0] = factors[1];
        factors[1] = first;
        p.sides[1] = p.sides[0];
    }
    s->prefers_blas = best_axis >= 0 && wants_blas(&p, best_axis);
    return best_axis;
}
