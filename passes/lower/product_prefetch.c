/* What a product prefetches while it multiplies one block, and how often. */
#include "passes/lower/product.h"
#include <math.h>

/* The indices along an axis that one pass of the register loop takes. */
static int64_t taken_together(const product *p, int a, int64_t extent) {
    const register_tile *t = p->tile;
    if (a == t->column_axis) return (int64_t)t->lanes * t->vectors;
    return a == t->row_axis ? t->rows / inner_rows(p) : a == t->inner_row_axis ? extent : 1;
}

/* How many times the register loop prefetches, over so much of each axis. */
static double beats_over(const product *p, const int64_t *extents, int64_t steps_in_beat) {
    int innermost = p->tile->depth_axes[p->tile->depth_count - 1];
    unsigned listed = p->tile->listed_axes;
    double beats = ceil(points_in(p->nest->stage, extents, listed) / p->tile->rows);
    for (int a = 0; a < p->nest->stage->axis_count; a++)
        if (p->nest->stage->axes[a].kind <= AXIS_REDUCED && !(listed >> a & 1))
            beats *= (double)ceil_div(extents[a], a == innermost ? steps_in_beat : taken_together(p, a, extents[a]));
    return beats;
}

static bool is_row_axis(const product *p, int a) {
    return p->nest->stage->axes[a].kind == AXIS_OUTPUT && !(p->batch_axes >> a & 1) && a != p->tile->column_axis;
}

static bool counts_rows(const product *p, int a) { return is_row_axis(p, a) && is_limited(&p->nest->stage->axes[a]); }

/* That of a run whose rows take one pass. */
static void short_block(const product *p, int64_t *extents) {
    const stage *s = p->nest->stage;
    for (int a = 0; a < s->axis_count; a++)
        extents[a] = counts_rows(p, a) ? 1 : min64(p->block_extents[a], short_extent(&s->axes[a]));
}

/* A short run has to get all of the next block too. */
static double beats_in_block(const product *p, int64_t steps_in_beat) {
    int64_t extents[MAX_AXES];
    short_block(p, extents);
    return beats_over(p, extents, steps_in_beat);
}

static void measure_block(product *p) {
    const stage *s = p->nest->stage;
    const register_tile *t = p->tile;
    int64_t *extents = p->block_extents;
    for (int a = 0; a < s->axis_count; a++) extents[a] = p->batch_axes >> a & 1 ? 1 : p->nest->ranges[a].most;
    for (int k = 0; k <= t->blocked; k++) extents[t->depth_axes[k]] = k == t->blocked ? t->block : 1;
    extents[t->column_axis] = min64(extents[t->column_axis], (int64_t)t->lanes * t->vectors);

    queue_part *all = &p->all_boxes;
    all->group = LARGEST_GROUP;
    for (int side = 0; side < 2; side++) {
        if (s->fetched_factors[side])
            p->boxes[side] = lines_touched(s, &s->accesses.items[s->fetched_factors[side]], extents, 0);
        all->group = group_for(&p->boxes[side], all->group);
    }
    for (int side = 1; side >= 0; side--) {
        if (all->count + lines_in(&p->boxes[side], all->group) > QUEUE_LINES) p->boxes[side].lines = 0;
        all->count += lines_in(&p->boxes[side], all->group);
    }
}

static int64_t steps_for(double lines_in_step) {
    int64_t steps = 1;
    while (steps < LONGEST_BEAT && 2 * (double)steps * lines_in_step <= LINES_IN_A_BEAT) steps *= 2;
    return lines_in_step ? steps : INT32_MAX;
}

/* More rows than one pass takes leave more time for the same lines. Beats get longer, up to `longest` steps, and fetch
 * less from then on. */
static void follow_rows(product *p, int64_t longest) {
    const nest *n = p->nest;
    lir_function *f = n->f;
    int64_t extents[MAX_AXES];
    short_block(p, extents);
    lir_value passes = p->tables ? rounded_quotient(f, p->listed_count, p->tile->rows) : lir_index(f, 1);
    int64_t short_passes = ceil_div((int64_t)points_in(n->stage, extents, p->tile->listed_axes), p->tile->rows);
    for (int a = 0; a < n->stage->axis_count && !p->tables; a++) {
        if (!counts_rows(p, a)) continue;
        passes = times(f, passes, rounded_quotient(f, n->ranges[a].count, taken_together(p, a, 1)));
    }

    passes = lir_max(f, passes, lir_index(f, short_passes));
    p->doublings = lir_index(f, 0);
    for (int count = 1; p->steps_in_beat << count <= longest; count++)
        p->doublings =
            lir_select(f, lir_with_bits(f, LIR_LT, passes, short_passes << count), p->doublings, lir_index(f, count));
    lir_value time = lir_binary(f, LIR_SHL, lir_index(f, short_passes * WHOLE_SHARE), p->doublings);
    p->share = lir_max(f, lir_binary(f, LIR_DIV, time, passes), lir_index(f, 1));
}

/* A tile that only waits for its panels then has one beat for each block, and gets no further in the queue. */
static void rest_for_few_rows(product *p) {
    const nest *n = p->nest;
    lir_function *f = n->f;
    lir_value rows = lir_index(f, 1);
    for (int a = 0; a < n->stage->axis_count; a++)
        if (is_row_axis(p, a)) rows = times(f, rows, n->ranges[a].count);

    lir_value are_few = lir_with_bits(f, LIR_LE, rows, rows_that_only_wait(f->module->target));
    p->share = lir_select(f, are_few, lir_index(f, 0), p->share);
    p->doublings = lir_select(f, are_few, lir_index(f, __builtin_ctz(DOT_BLOCK_STEPS)), p->doublings);
}

void pace_prefetching(product *p) {
    nest *n = p->nest;
    lir_function *f = n->f;
    int64_t extents[MAX_AXES];
    for (int a = 0; a < n->stage->axis_count; a++) extents[a] = n->ranges[a].most;
    measure_block(p);

    double of_factors = (double)p->all_boxes.count,
           of_streams = (double)n->stage->fetches.count / beats_over(p, extents, 1);
    p->steps_in_beat = steps_for(of_factors / beats_in_block(p, 1) + of_streams);
    int64_t longest = steps_for(of_factors / beats_over(p, p->block_extents, 1) + of_streams);
    while (longest > p->steps_in_beat && longest > p->block_extents[p->tile->depth_axes[p->tile->depth_count - 1]])
        longest /= 2;

    start_own_streams(n, beats_over(p, extents, longest));
    if (!of_factors || beats_in_block(p, 1) == beats_over(p, p->block_extents, 1)) return;

    follow_rows(p, longest);
    slow_down(f, &n->streams,
              lir_binary(f, LIR_SHL, lir_index(f, WHOLE_SHARE * p->steps_in_beat / longest), p->doublings));
    if (f->module->target->streams_by_itself && n->stage->panel_width) rest_for_few_rows(p);
}

void read_panels_ahead(const product *p, int axis, const lir_value *addresses) {
    lir_function *f = p->nest->f;
    const stage *s = p->nest->stage;
    EACH (x, s->accesses) {
        if (!x.in_panels || !addresses[x_at]) continue;
        int64_t bytes = x.index.stride[axis] * (int64_t)kn_dtype_size(x.buffer->dtype);
        int64_t ahead = BYTES_READ_AHEAD * buffer_bytes(x.buffer) / buffer_bytes(stored_factor(s)->buffer);
        for (int64_t line = 0; line < bytes; line += CACHE_LINE_BYTES)
            lir_prefetch(f, lir_at(f, addresses[x_at], ahead + line, KN_U8));
    }
}

/* Moves `next` on by `step` along an axis if `carry` is set. Returns whether that passed the end. */
static lir_value advance(nest *next, int a, int64_t step, lir_value carry) {
    lir_function *f = next->f;
    lir_value moved = lir_with_bits(f, LIR_ADD, next->index[a], step),
              ends = lir_binary(f, LIR_LE, next->ranges[a].count, moved);
    next->index[a] = lir_select(f, carry, lir_select(f, ends, lir_index(f, 0), moved), next->index[a]);
    return lir_binary(f, LIR_AND, carry, ends);
}

/* The nest at the start of the block that follows, which may be the first of the next tile. */
static nest next_block(const product *p) {
    nest next = *p->nest;
    const register_tile *t = p->tile;
    next.index[t->depth_axes[t->blocked]] = p->depth_start;

    lir_value carry = lir_number(next.f, KN_BOOL, 1);
    for (int k = t->blocked; k >= 0; k--)
        carry = advance(&next, t->depth_axes[k], p->block_extents[t->depth_axes[k]], carry);
    carry = advance(&next, t->column_axis, p->width, carry);
    for (int k = p->batch.count - 1; k >= 0; k--) carry = advance(&next, p->batch.axes[k], 1, carry);

    for (int a = 0; a < next.stage->axis_count; a++)
        next.ranges[a].start = lir_select(next.f, carry, next.next_starts[a], next.ranges[a].start);
    return next;
}

void prefetch_next_block(product *p) {
    const nest *n = p->nest;
    if (!p->all_boxes.count) return;

    nest next = next_block(p);
    queue_part listed = {.group = p->all_boxes.group};
    lir_value queue = lir_at(n->f, n->queues, QUEUE_BYTES, KN_U8);
    for (int side = 1; side >= 0; side--) {
        if (!p->boxes[side].lines) continue;
        lir_value end = lir_at(n->f, queue, listed.count / listed.group, LIR_POINTER);
        list_lines(n->f, end, listed.group, address_of(&next, n->stage->fetched_factors[side]),
                   whole_box(n->f, &p->boxes[side], listed.group));
        listed.count += lines_in(&p->boxes[side], listed.group);
    }
    p->factors = start_fetching(n->f, queue, listed, beats_in_block(p, p->steps_in_beat));
    if (p->share) slow_down(n->f, &p->factors, p->share);
    if (limited_axes(n->stage)) stop_at_end(n->f, &p->factors, listed);
}
