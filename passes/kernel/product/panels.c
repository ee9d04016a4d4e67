/* Packs a product's vector factor ahead of the product: in `prepare` if it is frozen, and else once in each run. */
#include "passes/kernel/product/product.h"

/* Whether the expression is made of constants and plain loads alone, and if `frozen`, of frozen buffers. */
static bool reads_plainly(const planner *p, const stage *s, int root, bool frozen) {
    const bool *under = exprs_under(p->temporary, s, root);
    for (int i = 0; i <= root; i++) {
        expr_kind kind = s->exprs.items[i].kind;
        if (!under[i] || kind == EXPR_CONSTANT || kind == EXPR_OP) continue;
        const stage_access *x = plain_load(s, i);
        if (!x || x->rare || (frozen && !x->buffer->frozen)) return false;
    }
    return true;
}

bool expr_is_frozen(const planner *p, const stage *s, int root) { return reads_plainly(p, s, root, true); }

bool wants_panels(const planner *p, const stage *s, product_axes axes) {
    int factor = stage_factor(s, 1), depth[MAX_AXES], depth_count = order_depth(s, depth);
    if (s->prefers_blas || s->axis_count == MAX_AXES || !reads_plainly(p, s, factor, false)) return false;

    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    double rows = points_in(s, extents, axes.rows);
    bool is_prepared = block_for_copy(p, s, expr_is_frozen(p, s, factor)) != s->block;
    const stage_access *x = plain_load(s, factor);
    bool is_gathered = x && x->index.stride[axes.column] != 1 &&
                       !can_transpose_strips(s, x, extents, product_lanes(p->target, s, axes.column));
    if (!is_prepared && rows < (p->target->chaos ? 4 : is_gathered ? ROWS_WORTH_PANELS / 16 : ROWS_WORTH_PANELS))
        return false;

    if (!x || x->index.stride[axes.column] != 1) return true;
    int64_t widest = 4 * (int64_t)product_lanes(p->target, s, axes.column);
    return is_spread_thinly(p->target, s, extents, depth[depth_count - 1], widest);
}

/* Adds the stage that writes `panels` panels of `width` columns, from column `first` on. */
static void add_packing(planner *p, const stage *product, const stage_access *packed, product_axes axes, int64_t first,
                        int64_t panels, int64_t width) {
    if (!panels || !width) return;
    stage s = {.kind = STAGE_MAP,
               .node = product->node,
               .axis_count = product->axis_count,
               .accesses = product->accesses,
               .exprs = product->exprs,
               .value = unwidened_factor(product)};
    for (int a = 0; a < s.axis_count; a++) s.axes[a] = (axis){product->axes[a].extent, AXIS_OUTPUT, -1, 0};
    prune_stage(p, &s);
    s.accesses.items[0] = (stage_access){packed->buffer, true, .index = packed->index};
    for (int i = 0; i < s.accesses.count; i++)
        s.accesses.items[i].index.offset += first * s.accesses.items[i].index.stride[axes.column];

    s.axes[axes.column].extent = panels * width;
    split_axis(&s, axes.column, width);
    s.accesses.items[0].index.stride[s.axis_count - 1] = 1;
    for (int a = s.axis_count - 1; a >= 0; a--)
        if (s.axes[a].extent == 1 || (a < product->axis_count && !(axes.of_vectors >> a & 1))) remove_axis(&s, a);
    add_stage(p, block_for_copy(p, product, packed->buffer->frozen), &s);
}

static stage_access new_panels(planner *p, const stage *s, product_axes axes, int lanes) {
    stage_access packed = {0};
    int depth[MAX_AXES];
    int64_t size = lanes;
    for (int k = order_depth(s, depth) - 1; k >= 0; k--) {
        if (!(axes.of_vectors >> depth[k] & 1)) continue;
        packed.index.stride[depth[k]] = size;
        size *= s->axes[depth[k]].extent;
    }
    packed.index.stride[axes.column] = size / lanes;
    size *= ceil_div(s->axes[axes.column].extent, lanes);
    for (int a = s->axis_count - 1; a >= 0; a--) {
        if (!(axes.of_vectors >> a & 1) || packed.index.stride[a]) continue;
        packed.index.stride[a] = size;
        size *= s->axes[a].extent;
    }

    packed.buffer = new_buffer(p, STORAGE_WORKSPACE, s->exprs.items[unwidened_factor(s)].dtype, size);
    packed.buffer->frozen = block_for_copy(p, s, expr_is_frozen(p, s, stage_factor(s, 1))) == &p->plan->prepare;
    return packed;
}

static int add_expr(planner *p, stage *s, expr e) {
    LIST_PUSH(p->temporary, s->exprs, e);
    return s->exprs.count - 1;
}

void pack_ahead(planner *p, stage *s) {
    unsigned *masks = ARENA_NEW(p->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);
    product_axes axes = axes_of_product(s, masks);
    if (!wants_panels(p, s, axes)) return;

    int lanes = product_lanes(p->target, s, axes.column);
    int64_t columns = s->axes[axes.column].extent;
    stage_access packed = new_panels(p, s, axes, lanes);
    add_packing(p, s, &packed, axes, 0, columns / lanes, lanes);
    add_packing(p, s, &packed, axes, columns / lanes * lanes, 1, columns % lanes);

    expr product = s->exprs.items[s->value];
    LIST_PUSH(p->temporary, s->accesses, packed);
    int factor =
        add_expr(p, s, (expr){.kind = EXPR_LOAD, .dtype = packed.buffer->dtype, .operands = {s->accesses.count - 1}});
    if (packed.buffer->dtype != product.dtype)
        factor = add_expr(p, s, (expr){.kind = EXPR_OP, .op = IR_CAST, .dtype = product.dtype, .operands = {factor}});
    product.operands[1] = factor;
    s->value = add_expr(p, s, product);
    s->panel_width = lanes;
    prune_stage(p, s);
}
