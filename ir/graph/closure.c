/* From the regions that callbacks built to bodies that read only their arguments, and the outer values to pass in. */
#include "ir/graph/closure.h"
#include "ir/graph/lengths/lengths.h"
#include "ir/graph/walk.h"

static ir_node *mix_counter(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    const ir_closure *closure = r->context;
    if (old->op != IR_KEY || old->attrs[0] <= closure->last_outer_stream) return NULL;
    return ir_mix_key(ir_add(r->into, described), closure->counter);
}

void ir_vary_streams(ir_graph *g, ir_closure *closure) {
    ir_region *region = &closure->regions[0];
    ir_rewriter r = ir_rewriter_for(g, mix_counter, closure, false);
    ir_list nodes = ir_walk_since(&g->scratch, region->result_count, region->results, closure->last_outer_id);
    EACH (n, nodes) /* an outer value has to stay the node that it is */
        if (n->id <= closure->last_outer_id) ir_map_put(&r.map, n, n);
    for (int i = 0; i < region->result_count; i++) region->results[i] = ir_rewrite(&r, region->results[i]);
}

/* A value from before the region is captured as it is, since a gradient may be taken with respect to it. */
static bool stays_inside(const ir_closure *closure, const ir_node *n) {
    if (ir_kind(n) == IR_SOURCE) return n->op == IR_CONSTANT || n->op == IR_IOTA;
    if (n->op == IR_COUNT) return false; /* or the body would seem to read what is counted */
    scalar value;
    return n->id > closure->last_outer_id || ir_is_splat(n->op == IR_WEAK ? n->operands[0] : n, &value);
}

static ir_map find_varying(ir_graph *g, const ir_region *region, ir_list nodes) {
    ir_map varying = {.arena = &g->scratch};
    for (int i = 0; i < region->argument_count; i++) ir_map_put(&varying, region->arguments[i], g);
    EACH (n, nodes)
        for (int i = 0; i < n->operand_count; i++)
            if (ir_map_get(&varying, n->operands[i])) ir_map_put(&varying, n, g);
    return varying;
}

static void capture(ir_closure *closure, ir_map *captured, ir_node *n) {
    if (!n || ir_map_get(captured, n)) return;
    ir_map_put(captured, n, n);
    LIST_PUSH(&n->graph->arena, closure->captured, n);
}

/* A constant would become an argument wherever the body has that number. */
static void capture_lengths(ir_closure *closure, ir_map *captured, const ir_node *n) {
    for (int d = 0; d < n->rank; d++)
        if (ir_length_of(n, d) && ir_length_of(n, d)->op != IR_CONSTANT) capture(closure, captured, ir_length_of(n, d));
}

static void find_captures(ir_graph *g, ir_closure *closure, const ir_region *region, ir_map *captured) {
    ir_list nodes = ir_walk_since(&g->scratch, region->result_count, region->results, closure->last_outer_id);
    ir_map varying = find_varying(g, region, nodes), needed = {.arena = &g->scratch};
    for (int i = 0; i < region->result_count; i++) ir_map_put(&needed, region->results[i], g);
    for (int at = nodes.count - 1; at >= 0; at--) {
        ir_node *n = nodes.items[at];
        if (!ir_map_get(&needed, n)) continue;
        if (ir_map_get(&varying, n) || ir_kind(n) == IR_CONTROL || stays_inside(closure, n)) {
            for (int i = 0; i < n->operand_count; i++) ir_map_put(&needed, n->operands[i], g);
        } else {
            capture_lengths(closure, captured, n);
            capture(closure, captured, n);
        }
    }
}

static void close_region(ir_graph *g, const ir_closure *closure, ir_region *region) {
    int own = region->argument_count;
    ir_node **arguments = ir_nodes(g, own + closure->captured.count), **results = ir_nodes(g, region->result_count);
    ir_rewriter r = ir_rewriter_for(g, NULL, NULL, false);
    for (int i = 0; i < own; i++) arguments[i] = region->arguments[i];
    for (int i = 0; i < closure->captured.count; i++) {
        ir_node *outer = closure->captured.items[i];
        ir_lengths lengths = ir_lengths_of(outer);
        for (int d = 0; d < outer->rank; d++) lengths.at[d] = lengths.at[d] ? ir_rewrite(&r, lengths.at[d]) : NULL;
        arguments[own + i] = ir_argument_like(outer);
        ir_map_put(&r.map, outer, ir_with_lengths(arguments[own + i], lengths));
    }
    for (int i = 0; i < region->result_count; i++) results[i] = ir_rewrite(&r, region->results[i]);
    region->body = ir_add_body(g, own + closure->captured.count, arguments, region->result_count, results);
}

/* Where the graph's table of nodes points to n; to NULL if it does not. */
static ir_node **link_to(const ir_node *n) {
    ir_node **link = &n->graph->buckets[n->hash & (uint64_t)(n->graph->bucket_count - 1)];
    while (*link && *link != n) link = &(*link)->next_in_bucket;
    return link;
}

bool ir_is_enclosed(const ir_node *x) { return !*link_to(x); }

void ir_enclose(ir_graph *g, int last_outer_id, const ir_region *region) {
    ir_list nodes = ir_walk_since(&g->scratch, region->result_count, region->results, last_outer_id);
    ir_map varying = find_varying(g, region, nodes);
    EACH (n, nodes) {
        if (n->id <= last_outer_id || ir_kind(n) == IR_SOURCE || ir_map_get(&varying, n) ||
            ir_is_splat(n, &(scalar){0}))
            continue;
        if (n->op == IR_EXTERN) continue; /* it equals no later node, and is looked up to be given its function */
        ir_node **link = link_to(n);
        if (*link) *link = n->next_in_bucket;
    }
}

static void close_regions(ir_graph *g, void *context) {
    ir_closure *closure = context;
    ir_map captured = {.arena = &g->scratch};
    if (closure->counter) ir_vary_streams(g, closure);
    for (int i = 0; i < closure->region_count; i++) find_captures(g, closure, &closure->regions[i], &captured);
    for (int i = 0; i < closure->region_count; i++) close_region(g, closure, &closure->regions[i]);
    for (int i = 0; i < closure->region_count; i++) ir_enclose(g, closure->last_outer_id, &closure->regions[i]);
}

bool ir_close(ir_graph *g, ir_closure *closure) { return ir_guarded(g, close_regions, closure); }
