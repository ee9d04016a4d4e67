/* Walking and rewriting graphs. All of it allocates without checking, so it runs under a trap (see ir_guarded).
 * Only nesting recurses; the depth of a graph does not. */
#pragma once
#include "ir/graph/graph.h"

/* From the nodes of one graph to anything. */
typedef struct ir_map {
    arena *arena;
    struct ir_map_slot {
        const ir_node *key;
        void *value;
    } *slots;
    int count, capacity;
} ir_map;

void *ir_map_get(const ir_map *map, const ir_node *key);
void ir_map_put(ir_map *map, const ir_node *key, void *value);
/* Maps each of the nodes to itself. */
ir_map ir_set_of(arena *a, ir_list nodes);

/* What the roots depend on, operands first, in an order that the graph's structure alone decides. Bodies are not
 * entered. Nodes that have a value in `known` (which may be NULL) are left out, with all that only they reach. */
ir_list ir_walk(arena *a, int root_count, ir_node *const *roots, const ir_map *known);
/* Lists the nodes up to that id which it meets, but goes on only below those that are splats. */
ir_list ir_walk_since(arena *a, int root_count, ir_node *const *roots, int last_outer_id);
/* Fails the graph if these nodes are too many once each use of a body is written out; else returns their number. */
int64_t ir_check_full_size(ir_graph *g, ir_list nodes);
/* The values of a graph's outputs, then of its updates. */
ir_list ir_roots(arena *a, const ir_graph *g);

typedef struct ir_rewriter ir_rewriter;
/* Gets a node whose operands and bodies are rewritten already, as a description for ir_add. Returns its replacement,
 * or NULL to have it added as described. */
typedef ir_node *(*ir_rule)(ir_rewriter *r, const ir_node *old, const ir_node *described);

struct ir_rewriter {
    ir_graph *into;
    ir_map map; /* old to new; entries made beforehand are substitutions */
    ir_rule rule;
    void *context;
    bool enters_bodies; /* needed to move to another graph */
    bool drops_origins;
    ir_origin **origins; /* when moving: the copies, by the originals' ids */
};

ir_rewriter ir_rewriter_for(ir_graph *into, ir_rule rule, void *context, bool enters_bodies);
ir_node *ir_rewrite(ir_rewriter *r, ir_node *root);
/* Replaces a graph's outputs and updates by their rewritten forms, bodies included. */
void ir_rewrite_graph(ir_graph *g, ir_rule rule, void *context);
/* The results of a body applied to `arguments`, as ordinary nodes. */
ir_node **ir_inline(ir_graph *g, const ir_body *body, ir_node *const *arguments);
/* A scratch array of nodes, all NULL. */
ir_node **ir_nodes(ir_graph *g, int count);
