/* Turns the graph, and each body in it, into a block of stages: binds the sources, gives the results their
 * destinations, and stores the chosen nodes in order. A loop's carries are variables that its body updates. */
#include "passes/graph/bodies.h"
#include "passes/graph/passes.h"
#include "passes/kernel/stages/stages.h"

/* A value that a region has to leave in `to`: at once, or for an update when the region ends. */
typedef struct delivery {
    ir_node *node;
    buffer *to;
    bool is_update;
} delivery;
typedef LIST(delivery) delivery_list;

static void build_region(region *r, delivery_list deliveries);

/* Hints are no operands, but loops need them first. */
static ir_list nodes_and_hints(arena *a, int count, ir_node *const *results) {
    ir_list nodes = ir_walk(a, count, results, NULL), roots = {0};
    EACH (n, nodes)
        for (int d = 0; n->lengths && d < n->rank; d++) LIST_PUSH(a, roots, n->lengths->at[d]);
    if (!roots.count) return nodes;

    for (int i = 0; i < count; i++) LIST_PUSH(a, roots, results[i]);
    return ir_walk(a, roots.count, roots.items, NULL);
}

static region *new_region(planner *p, block *b, int count, ir_node *const *results) {
    region *r = ARENA_NEW(p->arena, region, 1);
    *r = (region){p, b, nodes_and_hints(p->arena, count, results), {.arena = p->arena}};
    EACH (n, r->nodes) {
        node_info *info = ARENA_NEW(p->arena, node_info, 1);
        ir_map_put(&r->infos, n, info);
        if (n->op == IR_CONSTANT && n->size != 1) info->value = constant_value(r, n);
    }
    return r;
}

static void bind_source(region *r, const ir_node *source, stored_value *value) {
    if (info_of(r, source)) info_of(r, source)->value = value;
}

static buffer *slice_of(planner *p, control *c, buffer *sequence, const ir_node *element) {
    buffer *slice = new_buffer(p, STORAGE_SLICE, element->dtype, element->size);
    slice->at.index = p->plan->slice_count++;
    slice->parent = sequence;
    LIST_PUSH(p->arena, c->slices, slice);
    return slice;
}

static block *build_body(region *outer, const ir_node *n, const ir_body *body, control *c) {
    planner *p = outer->planner;
    region *r = new_region(p, ARENA_NEW(p->arena, block, 1), body->result_count, body->results);
    int lead = leading_operands(n), carries = carry_count(n);
    for (int i = 0; i < body->argument_count; i++) {
        buffer *given = c->operands.items[lead + i];
        if (is_sequence(n, i))
            bind_source(r, body->arguments[i], whole_buffer(r, slice_of(p, c, given, body->arguments[i])));
        else
            bind_source(r, body->arguments[i],
                        i < carries ? whole_buffer(r, given) : store_node(outer, n->operands[lead + i]));
    }
    delivery_list deliveries = {0};
    for (int i = 0; i < body->result_count; i++) {
        buffer *to = c->results.items[i];
        if (n->op == IR_SCAN && i >= carries) to = slice_of(p, c, to, body->results[i]);
        if (i >= carries || body->results[i] != body->arguments[i])
            LIST_PUSH(p->arena, deliveries, ((delivery){body->results[i], to, i < carries}));
    }
    build_region(r, deliveries);
    return r->block;
}

static void fill_with_zeros(region *r, const ir_node *node, buffer *b) {
    stage_access store = {b, true, .index = {0, {1}}};
    expr zero = {.kind = EXPR_CONSTANT, .dtype = b->dtype};
    add_stage(r->planner, r->block,
              &(stage){.kind = STAGE_MAP,
                       .node = node,
                       .axis_count = 1,
                       .axes = {new_axis(b->size, AXIS_OUTPUT)},
                       .accesses = {&store, 1, 1},
                       .exprs = {&zero, 1, 1}});
}

/* Whether it is only read through hints that end with its scan's steps. */
static bool is_cut_at_count(const region *r, const ir_node *result) {
    const ir_node *count = result->operands[0]->operands[0];
    bool is_read = false;
    EACH (n, r->nodes)
        for (int i = 0; i < n->operand_count; i++) {
            if (n->operands[i] != result) continue;
            if (n->op != IR_HINT || !ir_same_length(ir_length_of(n, 0), count)) return false;
            is_read = true;
        }
    return is_read && !info_of(r, result)->is_delivered;
}

static buffer *result_buffer(region *r, const ir_node *n, int index) {
    const ir_node *result = ir_result((ir_node *)n, index);
    if (ir_failed(n->graph)) trap_raise(r->planner->arena->trap, n->graph->error.status, "%s", n->graph->error.message);
    node_info *info = info_of(r, result);
    buffer *b = info && info->destination ? info->destination
                                          : new_buffer(r->planner, STORAGE_WORKSPACE, result->dtype, result->size);
    if (info) info->value = whole_buffer(r, b);
    scalar count;
    bool may_stop_early =
        n->op == IR_SCAN && !(ir_is_splat(n->operands[0], &count) && count.i >= n->attrs[IR_SCAN_LENGTH]);
    if (may_stop_early && index >= carry_count(n) && b->size && !(n->graph->has_lengths && is_cut_at_count(r, result)))
        fill_with_zeros(r, n, b);
    return b;
}

static void build_control(region *r, const ir_node *n) {
    planner *p = r->planner;
    control *c = ARENA_NEW(p->arena, control, 1);
    stage s = {.kind = STAGE_CONTROL, .node = n, .control = c};
    int lead = leading_operands(n), carries = carry_count(n);
    int flat_operands = n->op == IR_EXTERN ? n->operand_count : lead + stepping_count(n);
    for (int i = 0; i < n->bodies[0]->result_count; i++) {
        buffer *b = result_buffer(r, n, i);
        LIST_PUSH(p->arena, c->results, b);
        LIST_PUSH(p->arena, s.waits, b);
        LIST_PUSH(p->arena, s.accesses, ((stage_access){.buffer = b, .writes = true}));
    }
    for (int i = 0; i < n->operand_count; i++) {
        const ir_node *x = n->operands[i];
        bool carried = i >= lead && i < lead + carries;
        buffer *b = (carried             ? copy_node(r, x, c->results.items[i - lead])
                     : i < flat_operands ? store_row_major(r, x)
                                         : store_node(r, x))
                        ->buffer;
        LIST_PUSH(p->arena, c->operands, b);
        if (!carried) LIST_PUSH(p->arena, s.accesses, ((stage_access){.buffer = b}));
    }
    for (int b = 0; b < 2 && n->bodies[b] && n->op != IR_EXTERN; b++) c->bodies[b] = build_body(r, n, n->bodies[b], c);
    add_stage(p, r->block, &s);
}

static void build_guard(region *r, const ir_node *check) {
    stage_access flag = {.buffer = store_node(r, check->operands[1])->buffer};
    add_stage(r->planner, r->block, &(stage){.kind = STAGE_GUARD, .node = check, .accesses = {&flag, 1, 1}});
}

static void build_region(region *r, delivery_list deliveries) {
    planner *p = r->planner;
    for (int i = 0; i < deliveries.count; i++) {
        delivery *d = &deliveries.items[i];
        if (d->is_update && d->node->size) {
            buffer *variable = d->to;
            d->to = new_buffer(p, STORAGE_WORKSPACE, variable->dtype, variable->size);
            d->to->is_update = true;
            LIST_PUSH(p->arena, r->block->updates, ((struct update){variable, d->to}));
        }
        const ir_node *n = d->node; /* these do not move a row-major value, so their operand is written directly */
        while ((n->op == IR_RESHAPE || n->op == IR_CHECK) && ir_kind(n->operands[0]) != IR_SOURCE) n = n->operands[0];
        node_info *info = info_of(r, n);
        info->is_delivered = true;
        if (info->destination || info->value || n->size == 0 || n->op == IR_MIX) continue;
        info->destination = d->to;
        d->to = NULL;
    }
    choose_stored_nodes(r);
    EACH (n, r->nodes) {
        arena_reset(p->temporary);
        const node_info *info = info_of(r, n);
        if (ir_kind(n) == IR_CONTROL) build_control(r, n);
        if (n->op == IR_CHECK) build_guard(r, n);
        if (ir_kind(n) != IR_CONTROL && info->stored && !info->enclosing && !info->is_put_off) store_node(r, n);
    }
    EACH (d, deliveries)
        if (d.to) copy_node(r, d.node, d.to);
}

static buffer *named_buffer(planner *p, const char *name, location at, const ir_node *n) {
    buffer *b = new_buffer(p, at.storage, dtype_part(n->dtype), n->size * (dtype_is_complex(n->dtype) ? 2 : 1));
    b->at = at;
    b->name = name;
    return b;
}

static const ir_node *count_of_samples(ir_list nodes) {
    EACH (n, nodes) {
        const ir_node *first = n->op == IR_UNPACK && n->operands[0]->op == IR_INPUT ? ir_length_of(n, 0) : NULL;
        for (int d = 1; first && d < n->rank; d++)
            if (ir_length_of(n, d)) return without_checks(first);
    }
    return NULL;
}

void build_stages(planner *p, const ir_graph *g) {
    ir_list roots = ir_roots(p->arena, g);
    region *r = new_region(p, &p->plan->main, roots.count, roots.items);
    int64_t of_images = image_divisor(r->nodes);
    p->short_divisor = of_images ? of_images : SHORT_RUN_DIVISOR;
    p->samples = count_of_samples(r->nodes);
    name_table sources = {0}; /* by name, because legalizing replaces the nodes of complex ones */
    delivery_list deliveries = {0};
    EACH (input, g->inputs)
        names_put(p->arena, &sources, input->name,
                  named_buffer(p, input->name, (location){STORAGE_INPUT, input_at, 0}, input));
    EACH (output, g->outputs) {
        location at = {STORAGE_OUTPUT, output_at, 0};
        LIST_PUSH(p->arena, deliveries,
                  ((delivery){output.value, named_buffer(p, output.name, at, output.value), false}));
    }
    EACH (v, g->variables) {
        const placed_variable *placed = names_get(p->variables, v->node->name);
        buffer *b = named_buffer(p, v->node->name, placed->at, v->node);
        b->frozen = placed->frozen;
        b->data = placed->data;
        names_put(p->arena, &sources, b->name, b);
        if (v->update) LIST_PUSH(p->arena, deliveries, ((delivery){v->update, b, true}));
    }
    EACH (n, r->nodes)
        if (ir_op_is_declared(n->op)) bind_source(r, n, whole_buffer(r, names_get(&sources, n->name)));
    build_region(r, deliveries);
}
