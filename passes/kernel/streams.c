/* A kernel of several passes over a tile would wait for memory in some and leave it idle in the others. So its longest
 * passes fetch, as they go, what later ones and the next tile need from far away. A product also fetches the next block
 * of its factors, and one with a single row its weights. */
#include "passes/kernel/planner.h"
#include <math.h>

/* Even a short run reaches most of what the access touches in a tile. */
static bool fills_its_tiles(const stage *s, const stage_access *x) {
    for (const axis *a = s->axes; a < s->axes + s->axis_count; a++)
        if (x->index.stride[a - s->axes] && is_limited(a) &&
            (a->grid < 0 || s->kernel->tile[a->grid] * grid_scale(s->kernel, a) > 2 * short_extent(a)))
            return false;
    return true;
}

static bool is_far(const target *t, const stage *s, const stage_access *x) {
    if (!x->buffer || x->rare || x->buffer->at.storage == STORAGE_SCRATCH) return false;
    for (int a = 0; a < s->axis_count; a++)
        if (x->index.stride[a] < 0 || (x->index.stride[a] && !axis_has_loop(&s->axes[a]))) return false;
    if (t->chaos) return true;
    if (!is_weight(x->buffer)) return buffer_bytes(x->buffer) >= 2 * t->l2_bytes;
    return buffer_bytes(x->buffer) >= t->l2_bytes / 8 && s->block->weight_bytes > 2 * t->l2_bytes;
}

static bool is_first_touch(const kernel *k, const stage *s, const stage_access *x) {
    EACH (other, k->stages)
        for (const stage_access *y = other->accesses.items; y < other->accesses.items + other->accesses.count; y++)
            if (!y->rare && memory_of(y->buffer) == memory_of(x->buffer)) return other == s && y == x;
    return false;
}

static bool is_generated_product(const stage *s) { return s->kind == STAGE_CONTRACT && !s->prefers_blas; }

static const stage_access *factor_access(const stage *s, int side) {
    return !is_generated_product(s) ? NULL : side ? stored_factor(s) : plain_load(s, stage_factor(s, 0));
}

/* It goes through its tile a vector at a time. */
static bool is_simple(const stage *s) {
    for (int a = 0; a < s->axis_count; a++)
        if (s->vectors.unroll[a] > 1) return false;
    return s->vectors.transposed_axis < 0;
}

/* The access of a reduction that uses each weight once, straight from memory; or 0. */
static int streamed_weights(const target *t, const stage *s) {
    if (s->kind != STAGE_REDUCE || s->vectors.axis < 0 || s->axes[s->vectors.axis].kind != AXIS_REDUCED) return 0;
    EACH (x, s->accesses)
        if (is_far(t, s, &x) && x.buffer->frozen && x.index.stride[s->vectors.axis] == 1) return x_at;
    return 0;
}

static bool only_waits_for_panels(const target *t, const kernel *k, const stage *s) {
    if (!is_generated_product(s) || !s->panel_width) return false;
    int64_t extents[MAX_AXES];
    tile_extents(k, s, extents);
    double rows =
        points_in(s, extents, axes_of_kind(s, AXIS_OUTPUT) & ~affine_dependence(s, &stored_factor(s)->index, NULL));
    return rows <= (double)rows_that_only_wait(t);
}

static void fetch_factors(const target *t, const kernel *k, stage *s) {
    if (s->registers.streams) return;
    if (t->streams_by_itself && only_waits_for_panels(t, k, s)) return;
    for (int side = 0; side < 2; side++) {
        const stage_access *x = factor_access(s, side);
        if (x && is_far(t, s, x) && fills_its_tiles(s, x) && is_first_touch(k, s, x))
            s->fetched_factors[side] = (int)(x - s->accesses.items);
    }
}

/* For each stage, its cycles if it is to fetch, and else 0. Products are best at it, and cheap passes not worth it. */
static double *carrying_cycles(planner *p, const kernel *k) {
    double *cycles = ARENA_NEW(p->temporary, double, k->stages.count), all = 0, of_products = 0;
    EACH (s, k->stages) {
        all += s->tile_cycles;
        of_products += is_generated_product(s) ? s->tile_cycles : 0;
    }
    EACH (s, k->stages) {
        bool is_pass =
            s->kind <= STAGE_REDUCE && s->vectors.axis >= 0 && !streamed_weights(p->target, s) && k->stages.count > 1;
        bool carries = is_generated_product(s) || (is_pass && 3 * of_products < all);
        if (carries && !s->narrowing.stage && 6 * s->tile_cycles > all) cycles[s_at] = s->tile_cycles;
    }
    return cycles;
}

static bool moves_with_tiles(const stage *s, const stage_access *x) {
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].grid >= 0 && x->index.stride[a]) return true;
    return false;
}

static const stage_access *access_of(stream own) { return &own.stage->accesses.items[own.access]; }

/* Up to some lengths, all that a run touches of the streams' buffers is near. */
static int64_t points_worth_fetching(const target *t, const kernel *k) {
    double largest = 1;
    EACH (own, k->streams) {
        if (is_weight(access_of(own)->buffer) || !limited_axes(own.stage)) return 0;
        largest = fmax(largest, (double)buffer_bytes(access_of(own)->buffer));
    }

    const stage *first = k->streams.items->stage;
    int64_t extents[MAX_AXES];
    whole_extents(first, extents);
    double points = points_in(first, extents, limited_axes(first) & moving_axes(first, access_of(*k->streams.items)));
    return (int64_t)(points * (t->chaos ? 0.25 : 2 * (double)t->l2_bytes / largest));
}

/* It has no lines if a run could not list them. Only a dense tensor's whole rows follow each other without a gap. */
static line_box box_of_stream(const kernel *k, const stage *s, const stage_access *x) {
    int64_t extents[MAX_AXES];
    tile_extents(k, s, extents);
    line_box box = lines_touched(s, x, extents, limited_axes(s) & ~x->dense_axes);

    bool is_listable = !x->in_panels || !(limited_axes(s) & moving_axes(s, x));
    for (int d = 1; d <= 2; d++) is_listable &= !x->dense_axes || __builtin_popcount(box.axes[d]) <= 1;
    return is_listable ? box : (line_box){0};
}

/* Returns their lines, which are at most `room`. */
static int64_t list_streams(planner *p, kernel *k, int last_carrier, int64_t room) {
    int64_t lines = 0;
    k->stream_group = LARGEST_GROUP;
    EACH (s, k->stages)
        for (const stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++) {
            if (!is_far(p->target, s, x) || !is_first_touch(k, s, x) || !moves_with_tiles(s, x) ||
                x == factor_access(s, 0) || x == factor_access(s, 1) || s->narrowing.stage || s->start.at.length ||
                (x->in_panels && s->registers.streams))
                continue;
            stream own = {s, (int)(x - s->accesses.items), s_at <= last_carrier, box_of_stream(k, s, x)};
            int64_t group = group_for(&own.box, k->stream_group);
            if (!own.box.lines || lines_in(&own.box, group) > room) continue;
            room -= lines_in(&own.box, group);
            k->stream_group = group;
            LIST_PUSH(p->arena, k->streams, own);
        }
    EACH (own, k->streams) lines += lines_in(&own.box, k->stream_group);
    return lines;
}

void assign_streams(planner *p, kernel *k) {
    const target *t = p->target;
    if (!t->prefetches) return;
    k->streams.count = 0;
    k->far_points = 0;
    EACH (s, k->stages) {
        /* Other CPUs' own prefetchers stop at each page. */
        if (!t->streams_by_itself && is_simple(s)) s->reads_ahead = streamed_weights(t, s);
        fetch_factors(t, k, s);
    }

    const double *cycles = carrying_cycles(p, k);
    double all = 0, before = 0;
    int last_carrier = -1;
    for (int i = 0; i < k->stages.count; i++) {
        all += cycles[i];
        if (cycles[i]) last_carrier = i;
    }
    if (!all) return;

    int64_t lines = list_streams(p, k, last_carrier, min64(QUEUE_LINES, t->l2_bytes / 4 / CACHE_LINE_BYTES));
    k->stream_lines = lines;
    if (lines) k->far_points = points_worth_fetching(t, k);
    double rate = fmin((double)lines / all, 1.0 / CYCLES_FOR_A_LINE);
    EACH (s, k->stages) {
        s->fetches = (queue_part){(int64_t)(before * rate), (int64_t)(cycles[s_at] * rate), k->stream_group};
        before += cycles[s_at];
    }
}
