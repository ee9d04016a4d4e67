/* Maps of nodes, the walk that orders them, and the rewriter that copies them through a rule. */
#include "ir/graph/walk.h"
#include "ir/graph/build.h"

static struct ir_map_slot *slot_of(const ir_map *map, const ir_node *key) {
    unsigned mask = (unsigned)map->capacity - 1, at = (unsigned)key->id * 2654435761U & mask;
    while (map->slots[at].key && map->slots[at].key != key) at = (at + 1) & mask;
    return &map->slots[at];
}

void *ir_map_get(const ir_map *map, const ir_node *key) { return map->capacity ? slot_of(map, key)->value : NULL; }

void ir_map_put(ir_map *map, const ir_node *key, void *value) {
    if (2 * map->count >= map->capacity) {
        ir_map larger = {map->arena, NULL, map->count, map->capacity ? 4 * map->capacity : 8};
        larger.slots = ARENA_NEW(map->arena, struct ir_map_slot, larger.capacity);
        for (int i = 0; i < map->capacity; i++)
            if (map->slots[i].key) *slot_of(&larger, map->slots[i].key) = map->slots[i];
        *map = larger;
    }
    struct ir_map_slot *slot = slot_of(map, key);
    map->count += !slot->key;
    *slot = (struct ir_map_slot){key, value};
}

static ir_list walk(arena *a, int root_count, ir_node *const *roots, const ir_map *known, int last_outer_id) {
    typedef struct visit {
        ir_node *node;
        int next_operand;
    } visit;
    LIST(visit) stack = {0};
    ir_list order = {0};
    ir_map seen = {.arena = a};
    for (int next_root = 0; next_root < root_count || stack.count;) {
        visit *top = stack.count ? &stack.items[stack.count - 1] : NULL;
        if (top && top->next_operand == top->node->operand_count) {
            LIST_PUSH(a, order, top->node);
            stack.count--;
            continue;
        }
        ir_node *n = top ? top->node->operands[top->next_operand++] : roots[next_root++];
        if (!n || ir_map_get(&seen, n) || (known && ir_map_get(known, n))) continue;
        ir_map_put(&seen, n, n);
        bool is_border = n->id <= last_outer_id && !ir_is_splat(n->op == IR_WEAK ? n->operands[0] : n, &(scalar){0});
        LIST_PUSH(a, stack, ((visit){n, is_border ? n->operand_count : 0}));
    }
    return order;
}

ir_list ir_walk(arena *a, int root_count, ir_node *const *roots, const ir_map *known) {
    return walk(a, root_count, roots, known, -1);
}

ir_list ir_walk_since(arena *a, int root_count, ir_node *const *roots, int last_outer_id) {
    return walk(a, root_count, roots, NULL, last_outer_id);
}

int64_t ir_check_full_size(ir_graph *g, ir_list nodes) {
    int64_t size = nodes.count;
    EACH (n, nodes)
        for (int b = 0; b < 2 && n->bodies[b]; b++) size += n->bodies[b]->full_size;
    if (size > IR_MAX_NODES) ir_fail(g, "with its bodies written out, the graph has more than %d nodes", IR_MAX_NODES);
    return size;
}

ir_map ir_set_of(arena *a, ir_list nodes) {
    ir_map set = {.arena = a};
    EACH (n, nodes) ir_map_put(&set, n, n);
    return set;
}

ir_list ir_roots(arena *a, const ir_graph *g) {
    ir_list roots = {0};
    EACH (output, g->outputs) LIST_PUSH(a, roots, output.value);
    EACH (v, g->variables)
        if (v->update) LIST_PUSH(a, roots, v->update);
    return roots;
}

ir_node **ir_nodes(ir_graph *g, int count) { return ARENA_NEW(&g->scratch, ir_node *, count); }

ir_rewriter ir_rewriter_for(ir_graph *into, ir_rule rule, void *context, bool enters_bodies) {
    return (ir_rewriter){into, {.arena = &into->scratch}, rule, context, enters_bodies, false, NULL};
}

static const ir_body *rewrite_body(ir_rewriter *r, const ir_body *body) {
    ir_node **arguments = ir_nodes(r->into, body->argument_count), **results = ir_nodes(r->into, body->result_count);
    for (int i = 0; i < body->argument_count; i++) arguments[i] = ir_rewrite(r, body->arguments[i]);
    for (int i = 0; i < body->result_count; i++) results[i] = ir_rewrite(r, body->results[i]);
    return ir_add_body(r->into, body->argument_count, arguments, body->result_count, results);
}

static ir_origin *origin_in_place(ir_rewriter *r, const ir_node *old) {
    if (r->drops_origins) return NULL;
    if (!old->origin || old->graph == r->into) return old->origin;
    if (!r->origins) r->origins = ARENA_NEW(&r->into->scratch, ir_origin *, old->graph->origin_count + 1);
    ir_origin **copy = &r->origins[old->origin->id];
    if (!*copy) *copy = ir_add_origin(r->into, *old->origin);
    return *copy;
}

static ir_node *rewrite_node(ir_rewriter *r, const ir_node *old) {
    ir_graph *g = r->into;
    ir_node described = *old, **operands = ir_nodes(g, old->operand_count);
    for (int i = 0; i < old->operand_count; i++) operands[i] = ir_map_get(&r->map, old->operands[i]);
    described.operands = operands;
    for (int b = 0; b < 2 && old->bodies[b] && r->enters_bodies; b++)
        described.bodies[b] = rewrite_body(r, old->bodies[b]);
    /* Unique numbers are unique within a graph, so they are given afresh, and in walk order, in another. */
    int64_t serial = 0;
    if (old->graph != g && ir_op_is_numbered(old->op)) {
        serial = ++g->serial;
        described.attrs = &serial;
    }
    g->origin = origin_in_place(r, old);
    ir_node *replacement = r->rule ? r->rule(r, old, &described) : NULL;
    return replacement ? replacement : ir_add(g, &described);
}

ir_node *ir_rewrite(ir_rewriter *r, ir_node *root) {
    ir_origin *origin = r->into->origin;
    ir_list order = ir_walk(&r->into->scratch, 1, &root, &r->map);
    EACH (old, order)
        if (!ir_map_get(&r->map, old)) ir_map_put(&r->map, old, rewrite_node(r, old));
    r->into->origin = origin;
    return ir_map_get(&r->map, root);
}

void ir_rewrite_graph(ir_graph *g, ir_rule rule, void *context) {
    ir_rewriter r = ir_rewriter_for(g, rule, context, true);
    for (int i = 0; i < g->outputs.count; i++) g->outputs.items[i].value = ir_rewrite(&r, g->outputs.items[i].value);
    EACH (v, g->variables)
        if (v->update) v->update = ir_rewrite(&r, v->update);
}

ir_node **ir_inline(ir_graph *g, const ir_body *body, ir_node *const *arguments) {
    ir_rewriter r = ir_rewriter_for(g, NULL, NULL, false);
    for (int i = 0; i < body->argument_count; i++) ir_map_put(&r.map, body->arguments[i], arguments[i]);
    ir_node **results = ir_nodes(g, body->result_count);
    for (int i = 0; i < body->result_count; i++) results[i] = ir_rewrite(&r, body->results[i]);
    return results;
}
