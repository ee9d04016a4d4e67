/* Settles what follows from a kernel's tiles: which buffers shrink to a tile of scratch, which reductions need
 * partial results, and how each stage uses vectors and registers. The plan's kernels are then ready to be lowered. */
#include "passes/gpu/gpu.h"
#include <string.h>

static bool is_empty_copy(const stage *s) {
    const stage_access *from = s->kind == STAGE_MAP ? plain_load(s, s->value) : NULL;
    return from && memory_of(from->buffer) == memory_of(s->accesses.items[0].buffer) &&
           memcmp(&from->index, stage_store(s), sizeof from->index) == 0;
}

double settle_loops(planner *p, const kernel *k, stage *s) {
    if (p->target->gpu) return settle_threads(p, k, s);
    int64_t extents[MAX_AXES];
    tile_extents(k, s, extents);
    if (s->kind != STAGE_CONTRACT) return choose_vectors(p, s, extents, false, &s->vectors);
    unsigned *masks = ARENA_NEW(p->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);
    return choose_register_tile(p, s, extents, masks, &s->registers);
}

static void drop_whole_axes(kernel *k) {
    for (int g = k->grid_rank - 1; g >= 0; g--)
        if (k->tile[g] == k->extent[g]) drop_grid_axis(k, g);
}

/* It adds up the copies as far as the limits of their stage reach. */
static stage *add_limited_sum(planner *p, block *b, const stage *s, buffer *result, int64_t copies) {
    stage_access accesses[] = {{result, .writes = true}, {s->accesses.items[0].buffer, .writes = false}};
    expr load = {.kind = EXPR_LOAD, .dtype = result->dtype, .operands = {1}};
    stage sum = {STAGE_REDUCE, .node = s->node, .combine = s->combine, .accesses = {accesses, 2, 2},
                 .exprs = {&load, 1, 1}};
    for (int a = 0; a < s->axis_count; a++) {
        if (s->axes[a].kind != AXIS_OUTPUT) continue;
        accesses[0].index.stride[sum.axis_count] = stage_store(s)->stride[a];
        sum.axes[sum.axis_count++] = (axis){s->axes[a].extent, AXIS_OUTPUT, -1, .limit = s->axes[a].limit};
    }

    accesses[1].index = accesses[0].index;
    accesses[1].index.stride[sum.axis_count] = result->size;
    sum.axes[sum.axis_count++] = new_axis(copies, AXIS_REDUCED);
    return add_stage(p, b, &sum);
}

/* Each chunk of tiles gets its own copy of the result. Returns the kernel that combines them in order. */
static kernel *add_partials(planner *p, block *b, const kernel *k, stage *s) {
    buffer *result = s->accesses.items[0].buffer,
           *partials = new_buffer(p, STORAGE_WORKSPACE, result->dtype, k->chunks * result->size);
    s->accesses.items[0].buffer = partials;
    s->partial_stride = result->size;

    stage *sum = limited_axes(s) & axes_of_kind(s, AXIS_OUTPUT)
                     ? add_limited_sum(p, b, s, result, k->chunks)
                     : add_copy(p, b, s->node, result, partials, k->chunks, s->combine);
    kernel *combining = new_kernel(p, sum);
    for (int a = 0; a < sum->axis_count - 1; a++) {
        combining->extent[a] = combining->tile[a] = sum->axes[a].extent;
        sum->axes[a].grid = combining->grid_rank++;
    }
    choose_tiles(p, combining, (kernel_list){&combining, 1, 1});
    drop_whole_axes(combining);
    settle_loops(p, combining, sum);
    return combining;
}

/* Those without a grid run as one. */
static void add_combining(planner *p, kernel_list *finished, const kernel *k, kernel *combining) {
    kernel *last = finished->items[finished->count - 1];
    if (last == k || last->grid_rank || combining->grid_rank) {
        LIST_PUSH(p->arena, *finished, combining);
        return;
    }
    LIST_PUSH(p->arena, last->stages, combining->stages.items[0]);
    combining->stages.items[0]->kernel = last;
    last->cycles += combining->cycles;
}

static void mark_accumulators(kernel *k) {
    int64_t bytes = 0;
    EACH (s, k->stages) {
        for (int a = 0; a < s->axis_count; a++)
            s->accumulates |= s->axes[a].kind == AXIS_REDUCED && s->axes[a].grid >= 0;
        if (s->accumulates) bytes += buffer_bytes(s->accesses.items[0].buffer);
    }
    int64_t wanted = tile_count(k, true) / TILES_IN_A_SUM;
    while (k->chunks < wanted && 2 * k->chunks * bytes <= LARGEST_PARTIALS_BYTES) k->chunks *= 2;
}

/* Whether each chunk is one tile, which writes all that it would else have to clear first. */
static bool fills_its_partial(const kernel *k, const stage *s) {
    for (int g = 0; g < k->grid_rank; g++)
        if (grid_is_serial(k, g) && s->axes[axis_on_grid(s, g)].kind != AXIS_REDUCED) return false;
    return k->chunks == tile_count(k, true) && !limited_axes(s) && !s->narrowing.stage;
}

static void narrow_stages(planner *p, kernel *k) {
    const narrowing *found = find_narrowings(p, k, (kernel_list){&k, 1, 1});
    EACH (s, k->stages) {
        const narrowing *n = &found[s_at];
        int grid = n->stage ? s->axes[n->axis].grid : -1;
        if (!n->stage || (grid >= 0 && k->tile[grid] % narrowing_step(p->target))) continue;
        if (n->limit_axis >= 0 && n->stage->axes[n->limit_axis].grid < 0 &&
            n->stage->axes[n->limit_axis].extent >= s->axes[n->axis].extent)
            continue;
        s->narrowing = *n;
    }
}

/* A map's grid axis takes in a short axis that lies just inside it, so that its vectors can run along both. */
static void lengthen_runs(planner *p, const kernel *k, stage *s) {
    if (s->kind != STAGE_MAP || s->narrowing.stage || s->start.at.length) return;
    EACH (other, k->stages)
        if (other->narrowing.stage == s) return;
    for (int outer = 0; outer < s->axis_count; outer++)
        for (int inner = 0; inner < s->axis_count && s->axes[outer].grid >= 0; inner++) {
            if (s->axes[inner].grid >= 0 || stage_store(s)->stride[inner] != 1 || !can_join_axes(s, outer, inner))
                continue;
            s->axes[inner].grid = s->axes[outer].grid;
            join_axes(s, outer, inner);
            s->tile_cycles = settle_loops(p, k, s);
            return;
        }
}

static void finish_kernel(planner *p, block *b, kernel *k, kernel_list *finished) {
    drop_whole_axes(k);
    coalesce_axes(k);
    narrow_stages(p, k);
    add_border_fills(p, b, k);
    split_off_tails(p, b, k);
    localize_buffers(p->target, k);
    mark_accumulators(k);
    EACH (s, k->stages) {
        if (s->accumulates && k->chunks > 1) add_combining(p, finished, k, add_partials(p, b, k, s));
        if (p->target->gpu && s->partial_stride && fills_its_partial(k, s)) s->accumulates = false;
        s->tile_cycles = settle_loops(p, k, s);
    }
    fold_epilogues(p, k);
    if (p->target->gpu) return;

    EACH (s, k->stages) lengthen_runs(p, k, s);
    assign_streams(p, k);
}

void finish_kernels(planner *p, block *b) {
    kernel_list finished = {0};
    EACH (k, b->kernels) {
        arena_reset(p->temporary);
        int kept = 0;
        EACH (s, k->stages)
            if (!is_empty_copy(s)) k->stages.items[kept++] = s;
        k->stages.count = kept;
        if (!kept) continue;
        LIST_PUSH(p->arena, finished, k);
        if (stage_has_loops(k->stages.items[0])) finish_kernel(p, b, k, &finished);
    }
    b->kernels = finished;
    if (!p->target->gpu) return;

    EACH (k, finished) count_threads(p, k);
    share_launches(p, b);
}
