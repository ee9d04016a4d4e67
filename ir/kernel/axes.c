/* Questions about a stage's axes, and the changes to them that keep its meaning. */
#include "ir/kernel/plan.h"
#include <assert.h>

const stage_access *plain_load(const stage *s, int at) {
    const expr *e = &s->exprs.items[at];
    if (e->kind != EXPR_LOAD) return NULL;
    const stage_access *load = &s->accesses.items[e->operands[0]];
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].kind == AXIS_DYNAMIC && load->index.stride[a]) return NULL;
    return load;
}

const stage_access *load_of_vectors(const stage *s) {
    const expr *e = &s->exprs.items[stage_factor(s, 1)];
    bool widens = e->kind == EXPR_OP && e->op == IR_CAST && e->dtype == KN_F32 &&
                  dtype_is_half(s->exprs.items[e->operands[0]].dtype);
    return plain_load(s, widens ? e->operands[0] : stage_factor(s, 1));
}

const stage_access *stored_factor(const stage *s) {
    const stage_access *largest = NULL;
    for (const stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++)
        if (x->in_panels && (!largest || buffer_bytes(x->buffer) > buffer_bytes(largest->buffer))) largest = x;
    return largest ? largest : load_of_vectors(s);
}

int group_size(const stage *s) {
    unsigned group = axes_of_kind(s, AXIS_GROUP);
    return group ? (int)s->axes[__builtin_ctz(group)].extent : 1;
}

unsigned affine_dependence(const stage *s, const affine *index, const unsigned *masks) {
    unsigned mask = 0;
    for (int a = 0; a < s->axis_count; a++)
        if (index->stride[a] && s->axes[a].kind != AXIS_LENGTH)
            mask |= s->axes[a].kind == AXIS_DYNAMIC ? masks[s->axes[a].expr] : 1U << a;
    return mask;
}

void expr_dependence(const stage *s, unsigned *masks) {
    for (int i = 0; i < s->exprs.count; i++) {
        const expr *e = &s->exprs.items[i];
        bool indexed = e->kind == EXPR_LOAD || e->kind == EXPR_INDEX;
        masks[i] = indexed ? affine_dependence(s, &s->accesses.items[e->operands[0]].index, masks) : 0;
        if (e->kind == EXPR_SUM) masks[i] = ~0U;
        for (int k = 0; k < expr_operand_count(e); k++) masks[i] |= masks[e->operands[k]];
        if (e->kind == EXPR_OP && e->op == IR_REPAIR) masks[i] &= ~axes_of_kind(s, AXIS_REPAIR);
    }
}

affine index_moving_with(const stage *s, const stage_access *x, const unsigned *masks, unsigned ignored,
                         unsigned counted) {
    affine index = x->index;
    for (int a = 0; a < s->axis_count; a++) {
        unsigned along = s->axes[a].kind == AXIS_DYNAMIC ? masks[s->axes[a].expr] & ~ignored : 0;
        if (__builtin_popcount(along) == 1 && (along | 1U << a) & counted)
            index.stride[__builtin_ctz(along)] += x->index.stride[a];
    }
    return index;
}

affine apparent_index(const stage *s, const stage_access *x, const unsigned *masks) {
    return index_moving_with(s, x, masks, 0, limited_axes(s));
}

bool *exprs_under(arena *a, const stage *s, int root) {
    bool *under = ARENA_NEW(a, bool, root + 1);
    under[root] = true;
    for (int i = root; i >= 0; i--)
        for (int k = 0; under[i] && k < expr_operand_count(&s->exprs.items[i]); k++)
            under[s->exprs.items[i].operands[k]] = true;
    return under;
}

bool can_split_axis(const axis *a, int64_t inner) {
    return a->extent % inner == 0 && !(is_limited(a) && a->kind != AXIS_OUTPUT && a->limit.times % inner);
}

axis split_off(axis *a, int64_t inner) {
    assert(can_split_axis(a, inner));
    axis part = {inner, a->kind, a->grid, a->expr, {0}};
    a->extent /= inner;
    if (!is_limited(a)) return part;

    if (inner % a->limit.times == 0) a->limit.per *= inner / a->limit.times;
    a->limit.times = ceil_div(a->limit.times, inner);
    return part;
}

void split_axis(stage *s, int a, int64_t inner) {
    assert(s->axis_count < MAX_AXES);
    int added = s->axis_count++;
    s->axes[added] = split_off(&s->axes[a], inner);
    for (int i = 0; i < s->accesses.count; i++) {
        int64_t *stride = s->accesses.items[i].index.stride;
        stride[added] = stride[a];
        stride[a] *= inner;
    }
}

bool can_join_axes(const stage *s, int outer, int inner) {
    if (outer == inner || s->axes[outer].kind != s->axes[inner].kind || s->axes[outer].kind > AXIS_REDUCED)
        return false;
    if (s->axes[inner].extent % axis_granule(s, inner) || is_limited(&s->axes[inner])) return false;
    for (int i = 0; i < s->accesses.count; i++) {
        const int64_t *stride = s->accesses.items[i].index.stride;
        if (stride[outer] != stride[inner] * s->axes[inner].extent) return false;
    }
    return true;
}

void remove_axis(stage *s, int removed) {
    s->axis_count--;
    for (int a = removed; a < s->axis_count; a++) s->axes[a] = s->axes[a + 1];
    for (int i = 0; i < s->accesses.count; i++) {
        int64_t *stride = s->accesses.items[i].index.stride;
        for (int a = removed; a < s->axis_count; a++) stride[a] = stride[a + 1];
        stride[s->axis_count] = 0;
    }
}

void join_axes(stage *s, int outer, int inner) {
    s->axes[inner].limit = s->axes[outer].limit;
    s->axes[inner].limit.times *= s->axes[inner].extent;
    s->axes[inner].extent *= s->axes[outer].extent;
    remove_axis(s, outer);
}

double points_in(const stage *s, const int64_t *extents, unsigned axes) {
    double count = 1;
    for (int a = 0; a < s->axis_count; a++)
        if (axes >> a & 1 && axis_has_loop(&s->axes[a])) count *= (double)extents[a];
    return count;
}

void whole_extents(const stage *s, int64_t *extents) {
    for (int a = 0; a < s->axis_count; a++) extents[a] = s->axes[a].extent;
}

int64_t axis_granule(const stage *s, int a) {
    return s->panel_width && stage_store(s)->stride[a] == 1 ? s->panel_width : 1;
}

int axis_on_grid(const stage *s, int grid) {
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].grid == grid) return a;
    assert(!"every stage has every grid axis");
    return 0;
}

void tile_extents(const kernel *k, const stage *s, int64_t *extents) {
    for (int a = 0; a < s->axis_count; a++)
        extents[a] = s->axes[a].grid < 0 ? s->axes[a].extent : k->tile[s->axes[a].grid] * grid_scale(k, &s->axes[a]);
}

bool grid_is_serial(const kernel *k, int grid) {
    EACH (s, k->stages)
        if (s->axes[axis_on_grid(s, grid)].kind == AXIS_REDUCED) return true;
    return false;
}

bool grid_is_limited(const kernel *k, int grid) {
    EACH (s, k->stages)
        if (!is_limited(&s->axes[axis_on_grid(s, grid)])) return false;
    return true;
}

unsigned limited_axes(const stage *s) {
    unsigned axes = 0;
    for (int a = 0; a < s->axis_count; a++) axes |= (unsigned)is_limited(&s->axes[a]) << a;
    return axes;
}

int64_t tile_count(const kernel *k, bool serial) {
    int64_t count = 1;
    for (int g = 0; g < k->grid_rank; g++)
        if (grid_is_serial(k, g) == serial) count *= ceil_div(k->extent[g], k->tile[g]);
    return count;
}

unsigned axes_of_kind(const stage *s, axis_kind kind) {
    unsigned axes = 0;
    for (int a = 0; a < s->axis_count; a++) axes |= (unsigned)(s->axes[a].kind == kind) << a;
    return axes;
}

int64_t contiguous_run(const stage *s, const affine *index, const int64_t *extents) {
    int64_t run = 1;
    for (bool grew = true; grew;) {
        grew = false;
        for (int a = 0; a < s->axis_count && !grew; a++)
            if ((index->stride[a] == run || index->stride[a] == -run) && extents[a] > 1) {
                run *= extents[a];
                grew = true;
            }
    }
    return run;
}

typedef struct step {
    int64_t stride, count;
    unsigned axis; /* as a bit */
} step;

/* In bytes, shortest first. */
static int sorted_steps(const stage *s, const stage_access *x, const int64_t *extents, step *steps) {
    int64_t element = (int64_t)kn_dtype_size(x->buffer->dtype), word = element;
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].kind == AXIS_GROUP && x->index.stride[a]) word *= s->axes[a].extent;

    int count = 0;
    for (int a = -1; a < s->axis_count; a++) {
        int64_t granule = !x->in_panels ? 1 : a < 0 ? s->panel_width : axis_granule(s, a);
        step own = a < 0 ? (step){word, granule, 0}
                         : (step){x->index.stride[a] * granule * element, ceil_div(extents[a], granule), 1U << a};
        if (!own.stride || own.count == 1) continue;
        int at = count++;
        for (; at > 0 && steps[at - 1].stride > own.stride; at--) steps[at] = steps[at - 1];
        steps[at] = own;
    }
    return count;
}

line_box lines_touched(const stage *s, const stage_access *x, const int64_t *extents, unsigned ending) {
    step steps[MAX_AXES + 1];
    int count = sorted_steps(s, x, extents, steps), next = 0;
    line_box box = {.counts = {1, 1}};

    int64_t run = (int64_t)kn_dtype_size(x->buffer->dtype);
    for (; next < count && steps[next].stride < run + CACHE_LINE_BYTES && !(box.axes[0] & ending); next++) {
        run += steps[next].stride * (steps[next].count - 1);
        box.axes[0] |= steps[next].axis;
    }
    box.lines = ceil_div(run, CACHE_LINE_BYTES);

    for (int d = 0; d < 2 && next < count; d++) {
        int64_t stride = box.strides[d] = steps[next].stride;
        for (; next < count && !(box.axes[1 + d] & ending); next++) {
            if (steps[next].stride % stride || steps[next].stride > stride * box.counts[d]) break;
            box.counts[d] += steps[next].stride / stride * (steps[next].count - 1);
            box.axes[1 + d] |= steps[next].axis;
        }
    }
    return next < count ? (line_box){0} : box;
}
