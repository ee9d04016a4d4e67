/* Dots broadcast a word of the scalar factor, so its group has to lie together. Where it does not, this copies it. */
#include "passes/kernel/product/product.h"

static int group_axis(const stage *s) { return __builtin_ctz(axes_of_kind(s, AXIS_GROUP)); }

bool has_scalar_words(const stage *s) {
    const stage_access *x = plain_load(s, stage_factor(s, 0));
    return !is_dot_product(s) || (x && x->index.stride[group_axis(s)] == 1);
}

/* ---- A copy of a whole buffer ends where the product's reads do ---- */

/* The limited axis with the largest stride from `lowest` on and below `period`, or -1. */
static int limited_axis_in(const stage *s, const affine *read, int64_t lowest, int64_t period) {
    int found = -1;
    for (int a = 0; a < s->axis_count; a++)
        if (is_limited(&s->axes[a]) && read->stride[a] >= lowest && read->stride[a] < period &&
            (found < 0 || read->stride[a] > read->stride[found]))
            found = a;
    return found;
}

/* The largest divisor of the period that divides each stride from `lowest` on. */
static int64_t common_unit(const stage *s, const affine *read, int64_t lowest, int64_t period) {
    int64_t unit = period;
    for (int a = 0; a < s->axis_count; a++)
        if (read->stride[a] >= lowest) unit = gcd64(unit, read->stride[a]);
    return unit;
}

/* How far into the period all axes but one may lead; or -1, if the read goes backwards or beyond it. */
static int64_t reach_beside(const stage *s, const affine *read, int axis, int64_t period) {
    int64_t reach = read->offset % period;
    for (int a = 0; a < s->axis_count; a++) {
        if (read->stride[a] < 0) return -1;
        reach += read->stride[a] % period * (s->axes[a].extent - 1);
    }
    return reach < period ? reach - read->stride[axis] * (s->axes[axis].extent - 1) : -1;
}

/* Gives the copy's axis a digit for each limited axis of the product that runs along it. */
static void follow_limits(stage *copy, int at, const stage *s, const affine *read) {
    int64_t lowest = copy->accesses.items[1].index.stride[at], period = lowest * copy->axes[at].extent;
    int a = limited_axis_in(s, read, lowest, period);
    int64_t reach = a < 0 ? -1 : reach_beside(s, read, a, period);
    if (reach < 0) return;

    int inner = limited_axis_in(s, read, lowest, read->stride[a]);
    int64_t inner_span = inner < 0 ? lowest : read->stride[inner] * s->axes[inner].extent;
    int64_t unit = common_unit(s, read, min64(inner_span, read->stride[a]), period), step = read->stride[a] / unit;
    if (unit % lowest) return;
    if (unit > lowest) split_axis(copy, at, unit / lowest);

    limit *end = &copy->axes[at].limit;
    *end = s->axes[a].limit;
    end->times *= step;
    end->margin += ceil_div(max64(0, reach / unit + 1 - step), end->times) * end->per;
    if (unit > lowest) follow_limits(copy, copy->axis_count - 1, s, read);
}

/* ---- The copies ---- */

/* Makes the group the lowest digit of the whole buffer's addresses, which keeps windows folded. */
static void interleave_buffer(planner *p, stage *s, stage_access x) {
    int64_t group = group_size(s), gap = x.index.stride[group_axis(s)], period = gap * group;
    buffer *copy = buffer_for_expr(p, s, stage_factor(s, 0), x.buffer->size);
    stage_access accesses[] = {{copy, true, .index = {0, {period, group, 1}}},
                               {x.buffer, false, .index = {0, {period, 1, gap}}}};
    expr load = {.kind = EXPR_LOAD, .dtype = copy->dtype, .operands = {1}};
    stage map = {
        STAGE_MAP,
        .node = s->node,
        .axis_count = 3,
        .axes = {new_axis(copy->size / period, AXIS_OUTPUT), new_axis(gap, AXIS_OUTPUT), new_axis(group, AXIS_OUTPUT)},
        .accesses = {accesses, 2, 2},
        .exprs = {&load, 1, 1}};
    for (int at = 0; at < 2; at++) follow_limits(&map, at, s, &x.index);
    add_map_for(p, s, &map, ~0U);

    for (int a = -1; a < s->axis_count; a++) {
        int64_t *place = a < 0 ? &x.index.offset : &x.index.stride[a];
        *place += *place % period * (group - 1);
    }
    x.index.stride[group_axis(s)] = 1;
    x.buffer = copy;
    read_instead(p, s, stage_factor(s, 0), x);
}

static void copy_factor(planner *p, stage *s, unsigned axes) {
    int root = stage_factor(s, 0), order[MAX_AXES], count = order_depth(s, axes & ~(1U << group_axis(s)), order);
    order[count++] = group_axis(s);
    stage_access x = {0};
    int64_t size = 1;
    for (int k = count - 1; k >= 0; size *= s->axes[order[k--]].extent) x.index.stride[order[k]] = size;
    x.buffer = buffer_for_expr(p, s, root, size);

    stage map = map_of_expr(p, s, root);
    map.accesses.items[0] = (stage_access){x.buffer, true, .index = x.index};
    add_map_for(p, s, &map, axes);
    read_instead(p, s, root, x);
}

void gather_scalar_words(planner *p, stage *s) {
    unsigned *masks = ARENA_NEW(p->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);
    unsigned axes = masks[stage_factor(s, 0)] | 1U << group_axis(s);
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);

    const stage_access *x = plain_load(s, stage_factor(s, 0));
    bool overlaps = x && !x->buffer->grows && points_in(s, extents, axes) > (double)x->buffer->size;
    if (overlaps && is_clean_digit(s, &x->index, group_axis(s)) &&
        x->buffer->size % (x->index.stride[group_axis(s)] * group_size(s)) == 0)
        interleave_buffer(p, s, *x);
    else
        copy_factor(p, s, axes);
    prune_stage(p, s);
}
