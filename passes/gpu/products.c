/* A product as matrices. Its axes are flattened into a batch, two sides and a depth, so a convolution, its gradients
 * and a product with decoded weights are all the same kernel. */
#include "passes/gpu/gpu.h"
#include <math.h>
#include <stdlib.h>

enum { SHORTEST_SIDE = 4, LARGEST_OWN_SIDE = 8, STAGED_BYTES = 16 << 10 };

/* The largest load that a factor is made from; or the store, if it has none. */
static const stage_access *main_load(arena *temporary, const stage *s, int side) {
    int root = stage_factor(s, side);
    const bool *under = exprs_under(temporary, s, root);
    const stage_access *largest = s->accesses.items;
    for (int i = 0; i <= root; i++) {
        if (!under[i] || s->exprs.items[i].kind != EXPR_LOAD) continue;
        const stage_access *x = &s->accesses.items[s->exprs.items[i].operands[0]];
        if (largest->writes || buffer_bytes(x->buffer) > buffer_bytes(largest->buffer)) largest = x;
    }
    return largest;
}

static struct axis_list in_order_of(const stage *s, unsigned axes, const stage_access *x) {
    struct axis_list list = {0};
    for (int a = 0; a < s->axis_count; a++) {
        if (!(axes >> a & 1)) continue;
        int at = list.count++;
        for (; at > 0 && llabs(x->index.stride[list.at[at - 1]]) < llabs(x->index.stride[a]); at--)
            list.at[at] = list.at[at - 1];
        list.at[at] = a;
    }
    return list;
}

/* Between the elements that neighbouring threads would touch, if they lay along these axes. */
static int64_t finest_stride(const struct axis_list *list, const stage_access *x) {
    return list->count ? llabs(x->index.stride[list->at[list->count - 1]]) : INT64_MAX;
}

matrix_axes axes_as_matrices(arena *temporary, const stage *s) {
    unsigned *masks = ARENA_NEW(temporary, unsigned, s->exprs.count), outputs = axes_of_kind(s, AXIS_OUTPUT);
    expr_dependence(s, masks);
    unsigned first = masks[stage_factor(s, 0)], second = masks[stage_factor(s, 1)];
    const stage_access *store = s->accesses.items, *loads[] = {main_load(temporary, s, 0), main_load(temporary, s, 1)};
    int64_t sizes[2];
    for (int side = 0; side < 2; side++) sizes[side] = loads[side]->writes ? 0 : loads[side]->buffer->size;

    matrix_axes m = {
        in_order_of(s, outputs & first & second, store),
        in_order_of(s, axes_of_kind(s, AXIS_REDUCED), loads[sizes[1] > sizes[0]]),
        .sides = {in_order_of(s, outputs & ~second, store), in_order_of(s, outputs & second & ~first, store)}};
    m.column_side = finest_stride(&m.sides[1], store) <= finest_stride(&m.sides[0], store);
    for (int side = 0; side < 2; side++)
        m.loads_along_depth[side] = finest_stride(&m.depth, loads[side]) < finest_stride(&m.sides[side], loads[side]);
    return m;
}

double points_along(const struct axis_list *list, const int64_t *extents) {
    double points = 1;
    for (int i = 0; i < list->count; i++) points *= (double)extents[list->at[i]];
    return points;
}

bool suits_block_tiles(const planner *p, const stage *s) {
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    matrix_axes m = axes_as_matrices(p->temporary, s);
    double rows = points_along(&m.sides[0], extents), columns = points_along(&m.sides[1], extents);
    if (!m.depth.count) return false;
    if (p->matmul == MATMUL_BLAS) return true;
    if (p->target->chaos) return chaos(p->target, (uint64_t)s->node->id) % 4 != 0;
    return fmin(fmin(rows, columns), points_along(&m.depth, extents)) >= SHORTEST_SIDE &&
           rows * columns >= GPU_BLOCK_THREADS;
}

/* ---- The tile ---- */

/* A thread's part is as square as the sides allow, since it loads the edges to multiply the area. */
static bool complete_tile(const target *t, const stage *s, double depth, block_tile *tile) {
    int element = (int)max64(4, (int64_t)kn_dtype_size(sum_type(s))), longest = LARGEST_OWN_SIDE * 4 / element;
    int area = tile->sides[0] * tile->sides[1] / block_threads(t);
    tile->own[0] = tile->own[1] = 1;
    while (tile->own[0] * tile->own[1] < area) {
        int side = tile->own[0] != tile->own[1] ? tile->own[1] < tile->own[0] : tile->sides[1] > tile->sides[0];
        tile->own[tile->own[side] == tile->sides[side] ? !side : side] *= 2;
    }

    /* A thread holds what it has loaded for the next terms, and the addresses of that. */
    int loads = s->cycles > CHEAP_STAGE_CYCLES ? 4 : 8, widest = (int)max64(tile->sides[0], tile->sides[1]);
    tile->depth = (int)min64(min64(GPU_WARP, power_above((int64_t)depth)), loads * block_threads(t) / widest);
    while (tile->depth * (staged_pitch(tile, 0) + staged_pitch(tile, 1)) * element > STAGED_BYTES) tile->depth /= 2;
    return area >= 1 && widest <= block_threads(t) && tile->own[0] <= longest && tile->own[1] <= longest;
}

static tile_work work_of(const target *t, const stage *s, const block_tile *tile, const double *sides, double depth) {
    enum { LOAD_INSTRUCTIONS = 8, STEP_INSTRUCTIONS = 30, STORE_INSTRUCTIONS = 6 };
    double passes = ceil(sides[0] / tile->sides[0]) * ceil(sides[1] / tile->sides[1]),
           steps = ceil(depth / tile->depth);
    double area = tile->own[0] * tile->own[1], multiplying = tile->depth * (area + 1.5 * (tile->own[0] + tile->own[1]));
    double loads = ceil((double)tile->depth * (tile->sides[0] + tile->sides[1]) / block_threads(t));
    double step = multiplying + loads * (LOAD_INSTRUCTIONS + s->cycles / 2.0) + STEP_INSTRUCTIONS;
    double each = passes * (steps * step + area * STORE_INSTRUCTIONS);
    return (tile_work){each * block_threads(t), passes * (1 + steps) * GPU_MEMORY_WAIT_CYCLES + each};
}

tile_work choose_block_tile(const target *t, const stage *s, const matrix_axes *m, const int64_t *extents,
                            block_tile *tile) {
    double sides[] = {points_along(&m->sides[0], extents), points_along(&m->sides[1], extents)};
    double depth = points_along(&m->depth, extents), least = INFINITY;
    tile_work best = {0};
    for (int first = SHORTEST_SIDE; first <= GPU_LARGEST_SIDE; first *= 2)
        for (int second = SHORTEST_SIDE; second <= GPU_LARGEST_SIDE; second *= 2) {
            block_tile trial = {.sides = {first, second}};
            if (!complete_tile(t, s, t->chaos ? fmin(depth, 1 << t->chaos % 5) : depth, &trial)) continue;
            tile_work work = work_of(t, s, &trial, sides, depth);
            double cost = work.instructions / GPU_INSTRUCTIONS_PER_CYCLE + work.cycles / 4;
            if (t->chaos)
                cost = (double)(chaos(t, (uint64_t)s->id + 1024 * (uint64_t)first + (uint64_t)second) % 16 *
                                trial.own[0] * trial.own[1]);
            if (cost >= least) continue;
            least = cost;
            best = work;
            *tile = trial;
        }

    double batch = points_along(&m->batch, extents);
    return (tile_work){batch * best.instructions, batch * best.cycles};
}

/* ---- Copies in a better order ---- */

/* A convolution's weights have their taps innermost, where its input has the channels. */
static void lay_out_factor(planner *p, stage *s, const matrix_axes *m, int side) {
    enum { USES_WORTH_A_LAUNCH = 512 };
    stage_access *x = (stage_access *)plain_load(s, stage_factor(s, side));
    const struct axis_list *own = &m->sides[side];
    if (!x || !own->count || min64(finest_stride(own, x), finest_stride(&m->depth, x)) <= 1) return;

    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    double uses = points_along(&m->sides[!side], extents), elements = points_in(s, extents, ~0U) / uses;
    bool is_prepared = block_for_copy(p, s, x->buffer->frozen) != s->block;
    if (elements <= (double)x->buffer->size && (is_prepared || uses >= USES_WORTH_A_LAUNCH || p->target->chaos % 2))
        read_from_copy(p, s, x, own->at[own->count - 1]);
}

void lay_out_for_threads(planner *p, stage *s) {
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    measure_exprs(s);
    if (s->kind == STAGE_CONTRACT) {
        matrix_axes m = axes_as_matrices(p->temporary, s);
        if (make_matrices(p, s, &m)) return;
        for (int side = 0; side < 2; side++) lay_out_factor(p, s, &m, side);
        return;
    }

    thread_box box;
    spread_threads(p->target, s, extents, &box);
    for (stage_access *x = s->accesses.items; box.count && x < s->accesses.items + s->accesses.count; x++)
        if (x->index.stride[box.digits[0].axis] & ~INT64_C(1) && can_be_laid_out(p, s, x) && x->buffer->frozen)
            read_from_copy(p, s, x, box.digits[0].axis);
}
