/* The steps from graph to plan, and the constructors that they share. */
#include "passes/kernel/product/product.h"

uint64_t chaos(const target *t, uint64_t salt) { return hash_bytes(hash_bytes(t->chaos, &salt, 8), &salt, 8) >> 8; }

buffer *new_buffer(planner *p, storage storage, kn_dtype dtype, int64_t size) {
    buffer *b = ARENA_NEW(p->arena, buffer, 1);
    *b = (buffer){.id = p->plan->buffers.count, .at.storage = storage, .dtype = dtype, .size = size};
    LIST_PUSH(p->arena, p->plan->buffers, b);
    return b;
}

void measure_exprs(stage *s) {
    const buffer *result = s->accesses.count ? s->accesses.items[0].buffer : NULL;
    s->cycles = 0;
    s->element_bytes = stage_has_loops(s) && result ? (int)kn_dtype_size(result->dtype) : 1;
    EACH (e, s->exprs) {
        if (e.kind == EXPR_OP) s->cycles += ir_ops[e.op].cost;
        /* Wide integers are mostly indices, outside the inner loop; they need not shorten its vectors. */
        s->element_bytes =
            (int)max64(s->element_bytes, min64((int64_t)kn_dtype_size(e.dtype), e.dtype == KN_F64 ? 8 : 4));
    }
}

void read_length(planner *p, stage *s, buffer *length) {
    bool is_read = !length;
    EACH (x, s->accesses) is_read |= x.buffer == length && !x.writes;
    if (!is_read) LIST_PUSH(p->arena, s->accesses, ((stage_access){length, .rare = true}));
}

void keep_exprs(planner *p, stage *s) {
    s->accesses.items = arena_copy(p->arena, s->accesses.items, (size_t)s->accesses.count * sizeof(stage_access));
    s->exprs.items = arena_copy(p->arena, s->exprs.items, (size_t)s->exprs.count * sizeof(expr));
    s->accesses.capacity = s->accesses.count;
    s->exprs.capacity = s->exprs.count;

    for (axis *a = s->axes; a < s->axes + s->axis_count; a++) {
        if (s->block == &p->plan->prepare) a->limit = (limit){0}; /* it serves runs of all lengths */
        read_length(p, s, a->limit.length);
    }
    read_length(p, s, s->start.at.length);
    measure_exprs(s);
}

stage *add_stage(planner *p, block *b, const stage *description) {
    stage *s = arena_copy(p->arena, description, sizeof *s);
    s->id = p->stage_count++;
    s->block = b;
    keep_exprs(p, s);
    LIST_PUSH(p->arena, b->stages, s);
    EACH (x, s->accesses) {
        if (!x.buffer) continue;
        stage_list *users = x.writes ? &x.buffer->writers : &x.buffer->readers;
        bool is_new = !users->count || users->items[users->count - 1]->block != b;
        if (is_new && !x.writes && !x.rare && is_weight(x.buffer)) b->weight_bytes += buffer_bytes(x.buffer);
        if (!users->count || users->items[users->count - 1] != s) LIST_PUSH(p->arena, *users, s);
    }
    return s;
}

stage *add_copy(planner *p, block *b, const ir_node *node, buffer *to, buffer *from, int64_t copies, ir_op combine) {
    stage_access accesses[] = {{to, true, .index = {0, {1}}},
                               {from, false, .index = {0, {1, copies > 1 ? to->size : 0}}}};
    expr load = {.kind = EXPR_LOAD, .dtype = from->dtype, .operands = {1}};
    return add_stage(p, b,
                     &(stage){.kind = copies > 1 ? STAGE_REDUCE : STAGE_MAP,
                              .node = node,
                              .combine = combine,
                              .axis_count = copies > 1 ? 2 : 1,
                              .axes = {new_axis(to->size, AXIS_OUTPUT), new_axis(copies, AXIS_REDUCED)},
                              .accesses = {accesses, 2, 2},
                              .exprs = {&load, 1, 1}});
}

static void schedule(planner *p, block *b) {
    EACH (s, b->stages) {
        drop_unreached_masks(p, s);
        for (int i = 0; i < 2 && s->control && s->control->bodies[i]; i++) schedule(p, s->control->bodies[i]);
    }
    order_stages(p, b);
    fuse_kernels(p, b);
    finish_kernels(p, b);
}

static void schedule_recipes(planner *p) {
    EACH (r, p->plan->recipes) {
        if (!r->order || !p->rearranges) schedule(p, &r->block);
        EACH (k, r->block.kernels) LIST_PUSH(p->arena, p->plan->prepare.kernels, k);
    }
}

plan *make_plan(planner *p, const ir_graph *g) {
    p->plan = ARENA_NEW(p->arena, plan, 1);
    build_stages(p, g);
    schedule(p, &p->plan->main);
    if (!p->target->gpu) drop_packing(p, &p->plan->main); /* threads take whole vectors */
    if (!p->target->gpu && !p->target->is_microcontroller) add_few_row_forms(p, &p->plan->main);
    find_recipes(p);
    if (p->target->is_microcontroller || p->target->chaos % 2) precompute_recipes(p);
    schedule_recipes(p);
    plan_memory(p, g->has_lengths);
    return p->plan;
}
