/* Computes one value, the end of a chain of convolutions or pools, in strips along an axis that their windows slide
 * along. Each strip computes just the rows that it needs of everything before it, so those values are never whole in
 * memory. The rows where windows overlap are computed twice. */
#include "passes/graph/passes.h"

/* Some rows of a value, along one of its axes. */
typedef struct span {
    int axis;
    int64_t start, end;
} span;

static const span nothing = {-1, 0, 0};
static bool is_empty(span s) { return s.axis < 0 || s.start >= s.end; }

/* ---- From a node's rows to its operands' ---- */

static int axis_under_reshape(const ir_node *n, int axis) {
    const ir_node *x = n->operands[0];
    int64_t inner = 1, stride = 1;
    for (int d = axis + 1; d < n->rank; d++) inner *= n->shape[d];
    for (int d = x->rank - 1; d >= 0; stride *= x->shape[d--])
        if (stride == inner && x->shape[d] == n->shape[axis]) return d;
    return -1;
}

/* Whether the node's rows can be made from rows of its operands. */
static bool passes_rows(const ir_node *n, int axis) {
    if (n->shape[axis] == 1) return false;
    switch (n->op) {
    case IR_PERMUTE:
    case IR_CONCAT:
    case IR_REDUCE:
    case IR_CONTRACT:
    case IR_DOTS: return true;
    case IR_RESHAPE: return axis_under_reshape(n, axis) >= 0;
    case IR_BROADCAST: return n->operands[0]->shape[axis] > 1;
    case IR_WINDOW: return axis < n->rank - 1;
    case IR_SLICE: return n->attrs[n->rank + axis] > 0;
    default: return ir_kind(n) == IR_ELEMENTWISE;
    }
}

static span in_piece(const ir_node *concat, int piece, span s) {
    int64_t first = 0;
    for (int i = 0; i < piece; i++) first += concat->operands[i]->shape[s.axis];
    return (span){s.axis, max64(s.start - first, 0), min64(s.end - first, concat->operands[piece]->shape[s.axis])};
}

static span in_factor(const ir_node *product, int side, span s) {
    ir_dims labels = ir_contract_labels(product, side);
    for (int d = 0; d < labels.rank; d++)
        if (labels.at[d] == s.axis) return (span){d, s.start, s.end};
    return nothing;
}

static span spread(span s, int64_t first, int64_t step, int64_t reach) {
    return (span){s.axis, first + s.start * step, first + (s.end - 1) * step + reach + 1};
}

/* `nothing` for an operand that is needed whole. */
static span in_operand(const ir_node *n, int operand, span s) {
    const int64_t *attrs = n->attrs;
    switch (n->op) {
    case IR_PERMUTE: return (span){(int)attrs[s.axis], s.start, s.end};
    case IR_RESHAPE: return (span){axis_under_reshape(n, s.axis), s.start, s.end};
    case IR_SLICE: return spread(s, attrs[s.axis], attrs[n->rank + s.axis], 0);
    case IR_WINDOW: return s.axis == attrs[0] ? spread(s, 0, attrs[2], (attrs[1] - 1) * attrs[3]) : s;
    case IR_CONCAT: return s.axis == attrs[0] ? in_piece(n, operand, s) : s;
    case IR_CONTRACT:
    case IR_DOTS: return in_factor(n, operand, s);
    default: return s;
    }
}

/* ---- One strip ---- */

typedef struct need {
    span rows; /* all that its users need */
    ir_node *strip;
    bool is_sliced; /* from the whole value, and not made from its operands' strips */
} need;

typedef struct cutter {
    arena *arena;
    ir_list nodes;  /* under the end of the chain */
    ir_map varying; /* those that depend on an input or a state */
    ir_map needs;
    /* Two computations of a value may round differently, which a test for equality would show, as in a maximum's
     * gradient. So what lies under such a test is not made in strips if it is made whole too. */
    ir_map compared, read_outside, whole;
} cutter;

static ir_map varying_among(arena *a, ir_list nodes) {
    ir_map varying = {.arena = a};
    EACH (n, nodes) {
        bool varies = n->op == IR_INPUT || n->op == IR_STATE;
        for (int i = 0; i < n->operand_count; i++) varies |= ir_map_get(&varying, n->operands[i]) != NULL;
        if (varies) ir_map_put(&varying, n, n);
    }
    return varying;
}

static ir_list under_tests_for_equality(arena *a, ir_list roots) {
    ir_list tests = {0}, nodes = ir_walk(a, roots.count, roots.items, NULL);
    ir_map varying = varying_among(a, nodes);
    EACH (n, nodes)
        if (n->op == IR_EQ && dtype_is_float(n->operands[0]->dtype) && n->operands[0] != n->operands[1] &&
            ir_map_get(&varying, n->operands[0]) && ir_map_get(&varying, n->operands[1]))
            LIST_PUSH(a, tests, n);
    return ir_walk(a, tests.count, tests.items, NULL);
}

static cutter cutter_for(ir_node *end) {
    arena *a = &end->graph->scratch;
    ir_list nodes = ir_walk(a, 1, &end, NULL), roots = ir_roots(a, end->graph);
    ir_map last = ir_set_of(a, (ir_list){&end, 1, 1});
    return (cutter){a, nodes, varying_among(a, nodes), .compared = ir_set_of(a, under_tests_for_equality(a, roots)),
                    .read_outside = ir_set_of(a, ir_walk(a, roots.count, roots.items, &last))};
}

/* A node is cut along one axis. A user that wants another slices the whole value. */
static void require(cutter *c, ir_node *n, span rows) {
    need *known = ir_map_get(&c->needs, n);
    if (rows.axis < 0 || (known && known->rows.axis != rows.axis)) ir_map_put(&c->whole, n, n);
    if (is_empty(rows) || !ir_map_get(&c->varying, n)) return;
    if (!known)
        ir_map_put(&c->needs, n, arena_copy(c->arena, &(need){.rows = rows}, sizeof(need)));
    else if (known->rows.axis == rows.axis)
        known->rows = (span){rows.axis, min64(known->rows.start, rows.start), max64(known->rows.end, rows.end)};
}

/* Returns how many windows slide along the rows. */
static int find_needs(cutter *c, ir_node *end, span rows) {
    int windows = 0;
    c->needs = c->whole = (ir_map){.arena = c->arena};
    require(c, end, rows);
    for (int at = c->nodes.count - 1; at >= 0; at--) {
        const ir_node *n = c->nodes.items[at];
        need *own = ir_map_get(&c->needs, n);
        bool is_whole = ir_map_get(&c->whole, n) || ir_map_get(&c->read_outside, n);
        if (own) own->is_sliced = !passes_rows(n, own->rows.axis) || (is_whole && ir_map_get(&c->compared, n));
        for (int i = 0; i < n->operand_count && (is_whole || (own && own->is_sliced)); i++)
            ir_map_put(&c->whole, n->operands[i], n->operands[i]);
        if (!own || own->is_sliced) continue;

        windows += n->op == IR_WINDOW && own->rows.axis == n->attrs[0];
        for (int i = 0; i < n->operand_count; i++) require(c, n->operands[i], in_operand(n, i, own->rows));
    }
    return windows;
}

static ir_node *sliced(ir_node *x, span rows, int64_t first) {
    return ir_slice(x, rows.axis, rows.start - first, rows.end - rows.start, 1);
}

static ir_node *rows_of(const cutter *c, ir_node *x, span rows) {
    const need *own = ir_map_get(&c->needs, x);
    if (rows.axis < 0) return x;
    return own && own->rows.axis == rows.axis ? sliced(own->strip, rows, own->rows.start) : sliced(x, rows, 0);
}

static ir_node *made_from_strips(const cutter *c, const ir_node *n, span rows) {
    ir_node **operands = ir_nodes(n->graph, n->operand_count);
    int count = 0;
    for (int i = 0; i < n->operand_count; i++) {
        span own = in_operand(n, i, rows);
        if (own.axis < 0 || !is_empty(own)) operands[count++] = rows_of(c, n->operands[i], own);
    }

    ir_dims shape = ir_dims_with(ir_dims_of(n), rows.axis, rows.end - rows.start);
    ir_node *x = operands[0];
    switch (n->op) {
    case IR_CONCAT: return ir_concat(count, operands, (int)n->attrs[0]);
    case IR_RESHAPE: return ir_reshape(x, shape);
    case IR_BROADCAST: return ir_broadcast(x, shape);
    case IR_SLICE:
        for (int d = 0; d < n->rank; d++)
            x = ir_slice(x, d, d == rows.axis ? 0 : n->attrs[d], shape.at[d], n->attrs[n->rank + d]);
        return x;
    default: return ir_with_operands(n, operands);
    }
}

/* It starts only once `earlier`, if not NULL, is complete. */
static ir_node *strip_of(cutter *c, ir_node *end, span rows, ir_node *earlier) {
    find_needs(c, end, rows);
    EACH (n, c->nodes) {
        need *own = ir_map_get(&c->needs, n);
        if (!own) continue;
        if (own->is_sliced)
            own->strip = sliced(earlier ? ir_binary(IR_BARRIER, n, earlier) : n, own->rows, 0);
        else
            own->strip = made_from_strips(c, n, own->rows);
    }
    return rows_of(c, end, rows);
}

/* ---- The chain ---- */

/* A reduction over the rows, such as a global pool, takes each strip as it comes. */
static bool reduces_rows(const ir_node *n, int axis) { return n->op == IR_REDUCE && n->attrs[1] >> axis & 1; }
static ir_node *cut_value(ir_node *end, int axis) { return reduces_rows(end, axis) ? end->operands[0] : end; }

void compute_in_strips(ir_graph *g, void *context) {
    const strips *how = context;
    ir_node *value = cut_value(how->end, how->axis), **parts = ir_nodes(g, how->count);
    cutter c = cutter_for(how->end);
    for (int i = 0; i < how->count; i++) {
        span rows = {how->axis, how->rows * i / how->count, how->rows * (i + 1) / how->count};
        parts[i] = strip_of(&c, value, rows, i ? parts[i - 1] : NULL);
        if (value == how->end) continue;
        parts[i] = ir_with_operands(how->end, &parts[i]);
        if (i) parts[i] = ir_binary((ir_op)how->end->attrs[0], parts[i - 1], parts[i]);
    }

    ir_rewriter r = ir_rewriter_for(g, NULL, NULL, false);
    ir_map_put(&r.map, how->end, value == how->end ? ir_concat(how->count, parts, how->axis) : parts[how->count - 1]);
    for (int i = 0; i < g->outputs.count; i++) g->outputs.items[i].value = ir_rewrite(&r, g->outputs.items[i].value);
    EACH (v, g->variables)
        if (v->update) v->update = ir_rewrite(&r, v->update);
    simplify_graph(g, NULL);
}

static bool widens(const ir_node *n) { return n->op == IR_CAST && ir_bytes(n) > ir_bytes(n->operands[0]); }

/* The values that one layer hands to the next: reductions, and the last of each run of elementwise ops. */
static ir_map layer_ends(ir_graph *g, ir_list nodes, ir_list roots) {
    ir_map ends = {.arena = &g->scratch};
    EACH (root, roots) ir_map_put(&ends, root, root);
    EACH (n, nodes) {
        if (n->op == IR_REDUCE) ir_map_put(&ends, n, n);
        for (int i = 0; i < n->operand_count && (ir_kind(n) != IR_ELEMENTWISE || widens(n)); i++)
            if (ir_kind(n->operands[i]) == IR_ELEMENTWISE && !widens(n->operands[i]))
                ir_map_put(&ends, n->operands[i], n);
    }
    return ends;
}

void find_chains(ir_graph *g, void *context) {
    chain_search *search = context;
    ir_list roots = ir_roots(&g->scratch, g), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    ir_map ends = layer_ends(g, nodes, roots), varying = varying_among(&g->scratch, nodes);
    EACH (end, nodes) {
        if (!ir_map_get(&ends, end) || !ir_map_get(&varying, end) || search->found.count == MOST_CHAINS) continue;
        cutter c = cutter_for(end);
        for (int axis = 0; axis < end->rank; axis++) {
            ir_node *value = cut_value(end, axis);
            if (!find_needs(&c, value, (span){axis, 0, value->shape[axis]})) continue;
            LIST_PUSH(search->arena, search->found, ((strips){end, axis, value->shape[axis], 1}));
            break;
        }
    }
}
