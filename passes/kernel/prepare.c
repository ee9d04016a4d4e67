/* Copies of frozen weights in the order in which a stage reads them. Given such a stage, this adds the stages that make
 * the copy to the plan's `prepare` block, and points the stage at it. */
#include "passes/kernel/planner.h"

static bool can_prepare_for(const planner *p, const stage *s) {
    return s->block != &p->plan->prepare && !p->only_output;
}

bool can_be_laid_out(const planner *p, const stage *s, const stage_access *x) {
    double elements = 1;
    for (int a = 0; a < s->axis_count; a++) {
        if (x->index.stride[a] && s->axes[a].kind == AXIS_DYNAMIC) return false;
        if (x->index.stride[a]) elements *= (double)s->axes[a].extent;
    }
    return x->buffer && x->buffer->frozen && !x->writes && elements <= LARGEST_SECOND_COPY && can_prepare_for(p, s);
}

bool expr_is_frozen(const planner *p, const stage *s, int root) {
    const stage_access *x = plain_load(s, root);
    if (x) return x->buffer->frozen;
    const bool *under = exprs_under(p->temporary, s, root);
    for (int i = 0; i <= root; i++) {
        expr_kind kind = s->exprs.items[i].kind;
        if (!under[i] || kind == EXPR_CONSTANT || kind == EXPR_OP) continue;
        if (!(x = plain_load(s, i)) || !x->buffer->frozen) return false;
    }
    return true;
}

bool can_be_packed_ahead(const planner *p, const stage *s) {
    return can_prepare_for(p, s) && expr_is_frozen(p, s, stage_factor(s, 1));
}

/* Keeps the expressions under `root` alone, and their accesses. */
static void keep_only(planner *p, stage *s, int root) {
    int *renamed = ARENA_NEW(p->temporary, int, root + 1), count = 0;
    const stage whole = *s;
    const bool *under = exprs_under(p->temporary, s, root);
    s->exprs.items = ARENA_NEW(p->temporary, expr, root + 1);
    s->accesses.items = ARENA_NEW(p->temporary, stage_access, root + 2);
    s->accesses.count = 1;
    for (int i = 0; i <= root; i++) {
        expr e = whole.exprs.items[i];
        if (!under[i]) continue;
        for (int k = 0; k < expr_operand_count(&e); k++) e.operands[k] = renamed[e.operands[k]];
        if (e.kind == EXPR_LOAD) {
            s->accesses.items[s->accesses.count] = whole.accesses.items[e.operands[0]];
            e.operands[0] = s->accesses.count++;
        }
        s->exprs.items[renamed[i] = count++] = e;
    }
    s->exprs.count = count;
    s->value = count - 1;
}

/* Adds to `prepare` the stage that writes `panels` panels of `width` columns, from column `first` on. */
static void add_packing(planner *p, const stage *product, const stage_access *packed, unsigned axes, int64_t first,
                        int64_t panels, int64_t width) {
    const register_tile *r = &product->registers;
    if (!panels || !width) return;
    stage s = {.kind = STAGE_MAP,
               .node = product->node,
               .axis_count = product->axis_count,
               .accesses = product->accesses,
               .exprs = product->exprs};
    for (int a = 0; a < s.axis_count; a++) s.axes[a] = (axis){product->axes[a].extent, AXIS_OUTPUT, -1, 0};
    keep_only(p, &s, unwidened_factor(product));
    for (int i = 1; i < s.accesses.count; i++)
        s.accesses.items[i].index.offset += first * s.accesses.items[i].index.stride[r->column_axis];
    s.accesses.items[0] = (stage_access){packed->buffer, true, packed->index};
    s.axes[r->column_axis].extent = panels * width;
    split_axis(&s, r->column_axis, width);
    s.accesses.items[0].index.stride[r->column_axis] = r->panel_stride;
    s.accesses.items[0].index.offset = first / ((int64_t)r->lanes * r->vectors) * r->panel_stride;
    for (int a = s.axis_count - 1; a >= 0; a--)
        if (s.axes[a].extent == 1 || (a < product->axis_count && !(axes >> a & 1))) remove_axis(&s, a);
    add_stage(p, &p->plan->prepare, &s);
}

void use_prepared_panels(planner *p, stage *s, unsigned axes) {
    register_tile *r = &s->registers;
    int64_t width = (int64_t)r->lanes * r->vectors, columns = s->axes[r->column_axis].extent, size = width;
    stage_access packed = {0};
    packed.index.stride[r->column_axis] = 1;
    for (int k = r->depth_count - 1; k >= 0; k--) {
        if (!(axes >> r->depth_axes[k] & 1)) continue;
        packed.index.stride[r->depth_axes[k]] = size;
        size *= s->axes[r->depth_axes[k]].extent;
    }
    r->panel_stride = size;
    size *= ceil_div(columns, width);
    for (int a = s->axis_count - 1; a >= 0; a--) {
        if (!(axes >> a & 1) || packed.index.stride[a]) continue;
        packed.index.stride[a] = size;
        size *= s->axes[a].extent;
    }
    packed.buffer = new_buffer(p, STORAGE_WORKSPACE, s->exprs.items[unwidened_factor(s)].dtype, size);
    packed.buffer->frozen = true;
    add_packing(p, s, &packed, axes, 0, columns / width, width);
    add_packing(p, s, &packed, axes, columns / width * width, 1, columns % width);
    LIST_PUSH(p->arena, packed.buffer->readers, s);
    LIST_PUSH(p->arena, s->accesses, packed);
    expr product = s->exprs.items[s->value],
         widening = {.kind = EXPR_OP, .op = IR_CAST, .dtype = product.dtype, .operands = {s->value}};
    s->exprs.items[s->value] =
        (expr){.kind = EXPR_LOAD, .dtype = packed.buffer->dtype, .operands = {s->accesses.count - 1}};
    if (packed.buffer->dtype != product.dtype) LIST_PUSH(p->arena, s->exprs, widening);
    product.operands[1] = s->exprs.count - 1;
    s->value = s->exprs.count;
    LIST_PUSH(p->arena, s->exprs, product);
}

void use_prepared_copy(planner *p, stage *s, stage_access *x) {
    stage_access accesses[2] = {{.writes = true}, {x->buffer, false, {.offset = x->index.offset}}};
    expr load = {.kind = EXPR_LOAD, .dtype = x->buffer->dtype, .operands = {1}};
    stage copy = {.kind = STAGE_MAP, .node = s->node, .accesses = {accesses, 2, 2}, .exprs = {&load, 1, 1}};
    int64_t size = 1;
    x->index.offset = 0;
    for (int k = s->axis_count; k >= 0; k--) {
        int a = k == s->axis_count ? s->vector_axis : k;
        if (k == s->vector_axis || !x->index.stride[a]) continue;
        accesses[1].index.stride[copy.axis_count] = x->index.stride[a];
        accesses[0].index.stride[copy.axis_count] = x->index.stride[a] = size;
        copy.axes[copy.axis_count++] = (axis){s->axes[a].extent, AXIS_OUTPUT, -1, 0};
        size *= s->axes[a].extent;
    }
    x->buffer = accesses[0].buffer = new_buffer(p, STORAGE_WORKSPACE, load.dtype, size);
    x->buffer->frozen = true;
    LIST_PUSH(p->arena, x->buffer->readers, s);
    add_stage(p, &p->plan->prepare, &copy);
}
