/* Copies of small operands in the order in which a stage reads them, such as a depthwise convolution's weights with
 * the channels last. */
#include "passes/kernel/planner.h"

block *block_for_copy(const planner *p, const stage *s, bool frozen) {
    return frozen && !p->runs_once ? &p->plan->prepare : s->block;
}

bool can_be_laid_out(const planner *p, const stage *s, const stage_access *x) {
    if (!x->buffer || x->writes || x->rare) return false;
    double elements = 1, uses = 1;
    for (int a = 0; a < s->axis_count; a++) {
        if (x->index.stride[a] && !axis_has_loop(&s->axes[a])) return false;
        if (axis_has_loop(&s->axes[a])) *(x->index.stride[a] ? &elements : &uses) *= (double)s->axes[a].extent;
    }
    bool is_prepared = block_for_copy(p, s, x->buffer->frozen) != s->block;
    return elements <= LARGEST_SECOND_COPY &&
           (is_prepared || (uses >= USES_WORTH_A_COPY && elements <= (double)x->buffer->size));
}

void read_from_copy(planner *p, stage *s, stage_access *x, int innermost) {
    stage_access accesses[2] = {{.writes = true}, {x->buffer, false, .index = {.offset = x->index.offset}}};
    expr load = {.kind = EXPR_LOAD, .dtype = x->buffer->dtype, .operands = {1}};
    stage copy = {.kind = STAGE_MAP, .node = s->node, .accesses = {accesses, 2, 2}, .exprs = {&load, 1, 1}};
    int64_t size = 1;
    x->index.offset = 0;
    for (int k = s->axis_count; k >= 0; k--) {
        int a = k == s->axis_count ? innermost : k;
        if (k == innermost || !x->index.stride[a]) continue;
        accesses[1].index.stride[copy.axis_count] = x->index.stride[a];
        accesses[0].index.stride[copy.axis_count] = x->index.stride[a] = size;
        copy.axes[copy.axis_count++] = (axis){s->axes[a].extent, AXIS_OUTPUT, -1, .limit = s->axes[a].limit};
        size *= s->axes[a].extent;
    }

    block *where = block_for_copy(p, s, x->buffer->frozen);
    x->buffer = accesses[0].buffer = new_buffer(p, STORAGE_WORKSPACE, load.dtype, size);
    x->buffer->frozen = where == &p->plan->prepare;
    add_stage(p, where, &copy);
}

void lay_out_operands(planner *p, stage *s) {
    int64_t extents[MAX_AXES];
    vector_plan v;
    whole_extents(s, extents);
    measure_exprs(s);
    choose_vectors(p, s, extents, true, &v);
    for (stage_access *x = s->accesses.items; v.axis >= 0 && x < s->accesses.items + s->accesses.count; x++)
        if (x->index.stride[v.axis] & ~INT64_C(1) && can_be_laid_out(p, s, x)) read_from_copy(p, s, x, v.axis);
}

static bool *needed_exprs(arena *a, const stage *s) {
    bool *needed = ARENA_NEW(a, bool, s->exprs.count);
    needed[s->value] = true;
    if (is_scaled_in_blocks(s))
        needed[s->scaling.start] = needed[s->scaling.scales[0]] = needed[s->scaling.scales[1]] = true;
    for (int i = 0; i < s->axis_count; i++)
        if (s->axes[i].kind == AXIS_DYNAMIC) needed[s->axes[i].expr] = true;
    for (int i = s->exprs.count - 1; i >= 0; i--)
        for (int k = 0; needed[i] && k < expr_operand_count(&s->exprs.items[i]); k++)
            needed[s->exprs.items[i].operands[k]] = true;
    return needed;
}

void prune_stage(planner *p, stage *s) {
    const stage whole = *s;
    const bool *needed = needed_exprs(p->temporary, s);
    int *renamed = ARENA_NEW(p->temporary, int, whole.exprs.count);
    s->exprs = (__typeof__(s->exprs)){0};
    s->accesses = (__typeof__(s->accesses)){0};
    LIST_PUSH(p->temporary, s->accesses, whole.accesses.items[0]);
    EACH (e, whole.exprs) {
        if (!needed[e_at]) continue;
        for (int k = 0; k < expr_operand_count(&e); k++) e.operands[k] = renamed[e.operands[k]];
        if (e.kind == EXPR_LOAD || e.kind == EXPR_INDEX) {
            LIST_PUSH(p->temporary, s->accesses, whole.accesses.items[e.operands[0]]);
            e.operands[0] = s->accesses.count - 1;
        }
        renamed[e_at] = s->exprs.count;
        LIST_PUSH(p->temporary, s->exprs, e);
    }

    s->value = renamed[s->value];
    if (is_scaled_in_blocks(s))
        s->scaling =
            (block_scaling){renamed[s->scaling.start], {renamed[s->scaling.scales[0]], renamed[s->scaling.scales[1]]}};
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].kind == AXIS_DYNAMIC) s->axes[a].expr = renamed[s->axes[a].expr];
}
