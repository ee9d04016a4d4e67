/* Tidies loops and branches, from the outside in. Differentiation repeats a scan to add results to it, so a scan that
 * another one contains is dropped first. Then each control op keeps only what its used results need, and a loop
 * hands its invariant work to the code around it. */
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/bodies.h"
#include "passes/graph/passes.h"

static ir_node **tidy_region(ir_graph *g, int count, ir_node *const *roots);

typedef enum role { CARRY, SEQUENCE, CONSTANT } role;

static role role_of(const ir_node *n, int argument) {
    return argument < carry_count(n) ? CARRY : is_sequence(n, argument) ? SEQUENCE : CONSTANT;
}

/* The argument of `large` that stands for one of `small`: the same node if there is one, else the next alike. */
static int counterpart(const ir_node *small, int argument, const ir_node *large, int after) {
    int found = -1;
    for (int i = 0; i < large->bodies[0]->argument_count; i++) {
        if (large->operands[1 + i] != small->operands[1 + argument] || role_of(large, i) != role_of(small, argument))
            continue;
        if (large->bodies[0]->arguments[i] == small->bodies[0]->arguments[argument]) return i;
        if (found < 0 && i > after) found = i;
    }
    return found;
}

/* For each result of `small`, the position of the same values among those of `large`; or NULL. */
static int *find_within(const ir_node *small, const ir_node *large) {
    ir_graph *g = small->graph;
    const ir_body *body = small->bodies[0], *other = large->bodies[0];
    if (small->operands[0] != large->operands[0] || small->attrs[IR_SCAN_LENGTH] != large->attrs[IR_SCAN_LENGTH] ||
        small->attrs[IR_SCAN_REVERSED] != large->attrs[IR_SCAN_REVERSED] || body->result_count > other->result_count)
        return NULL;
    int *position = ARENA_NEW(&g->scratch, int, body->result_count);
    ir_node **arguments = ir_nodes(g, body->argument_count);
    for (int i = 0, at = -1; i < body->argument_count; i++) {
        at = counterpart(small, i, large, at);
        if (at < 0) return NULL;
        arguments[i] = other->arguments[at];
        if (i < carry_count(small)) position[i] = at;
    }
    ir_node **results = ir_inline(g, body, arguments);
    for (int i = 0; i < body->result_count; i++) {
        if (i >= carry_count(small)) {
            position[i] = carry_count(large);
            while (position[i] < other->result_count && other->results[position[i]] != results[i]) position[i]++;
        }
        if (position[i] == other->result_count || other->results[position[i]] != results[i]) return NULL;
    }
    return position;
}

static bool reaches(ir_node *from, const ir_node *target) {
    ir_list nodes = ir_walk(&from->graph->scratch, 1, &from, NULL);
    EACH (n, nodes)
        if (n == target) return true;
    return false;
}

/* Drops one scan that another contains; false if there is none. */
static bool merge_scans(ir_graph *g, int count, ir_node **roots) {
    ir_list nodes = ir_walk(&g->scratch, count, roots, NULL), scans = {0};
    EACH (n, nodes)
        if (n->op == IR_SCAN) push_node(&scans, n);
    EACH (small, scans)
        EACH (large, scans) {
            const int *position = small == large ? NULL : find_within(small, large);
            if (!position || reaches(large, small)) continue;
            ir_rewriter r = ir_rewriter_for(g, NULL, NULL, false);
            g->origin = large->origin;
            for (int i = 0; i < small->bodies[0]->result_count; i++)
                ir_map_put(&r.map, ir_result(small, i), ir_result(large, position[i]));
            for (int i = 0; i < count; i++) roots[i] = ir_rewrite(&r, roots[i]);
            return true;
        }
    return false;
}

/* A control op as it is put together again. */
typedef struct rebuilt {
    bool *used;    /* for each old result */
    int *position; /* of each old result among the new ones */
    ir_list operands, arguments[2], results[2];
} rebuilt;

/* The arguments that the used results need. A needed carry is a used result in turn. */
static bool *needed_arguments(const ir_node *n, bool *used) {
    ir_graph *g = n->graph;
    bool *needed = ARENA_NEW(&g->scratch, bool, n->bodies[0]->argument_count);
    if (n->op == IR_WHILE) used[0] = true;
    for (int b = 0; b < 2 && n->bodies[b]; b++) {
        const ir_body *body = n->bodies[b];
        ir_map reached = {.arena = &g->scratch};
        for (bool changed = true; changed;) {
            changed = false;
            for (int i = 0; i < body->result_count; i++) {
                ir_list more = ir_walk(&g->scratch, used[i], &body->results[i], &reached);
                EACH (x, more) ir_map_put(&reached, x, x);
            }
            for (int i = 0; i < body->argument_count; i++) {
                needed[i] |= ir_map_get(&reached, body->arguments[i]) || (i < carry_count(n) && used[i]);
                if (i < carry_count(n) && needed[i] && !used[i]) changed = used[i] = true;
            }
        }
    }
    return needed;
}

static bool costs_nothing(const ir_node *n) {
    return (ir_kind(n) == IR_VIEW && n->operand_count == 1) || n->op == IR_HINT || n->op == IR_MASKED;
}

/* A value from outside, as a body sees it. Views and scalar constants cost nothing inside, so they move in; and so do
 * hints and masks, where loops will end. */
static ir_node *import_value(rebuilt *c, ir_map *imported, ir_node *outer) {
    ir_list views = {0};
    for (; costs_nothing(outer); outer = outer->operands[0]) push_node(&views, outer);
    ir_node *inner = outer->op == IR_IOTA || outer->op == IR_CONSTANT ? outer : ir_map_get(imported, outer);
    if (!inner) {
        ir_map_put(imported, outer, inner = ir_argument_like(outer));
        push_node(&c->operands, outer);
        push_node(&c->arguments[0], inner);
    }
    for (int d = 0; d < outer->rank; d++)
        if (ir_length_of(outer, d)) inner = hinted(inner, d, import_value(c, imported, ir_length_of(outer, d)));

    while (views.count) {
        const ir_node *view = views.items[--views.count];
        ir_node *operands[1 + IR_MAX_RANK] = {inner};
        for (int i = 1; i < view->operand_count; i++) operands[i] = import_value(c, imported, view->operands[i]);
        inner = ir_with_operands(view, operands);
    }
    return inner;
}

/* Computes outside the loop whatever depends on its constants alone, and passes the results in instead. */
static void lift_invariants(const ir_node *n, rebuilt *c) {
    ir_graph *g = n->graph;
    const ir_body *body = n->bodies[0];
    ir_rewriter outside = ir_rewriter_for(g, NULL, NULL, false), inside = ir_rewriter_for(g, NULL, NULL, false);
    ir_map varying = {.arena = &g->scratch}, imported = {.arena = &g->scratch};
    for (int i = 0; i < body->argument_count; i++) {
        if (role_of(n, i) == CONSTANT)
            ir_map_put(&outside.map, body->arguments[i], n->operands[leading_operands(n) + i]);
        else
            ir_map_put(&varying, body->arguments[i], g);
    }
    ir_list nodes = ir_walk(&g->scratch, c->results[0].count, c->results[0].items, NULL), read = {0};
    EACH (x, nodes) { /* checks and nested control stay, since the loop may take no step at all */
        bool stays = x->op == IR_CHECK || ir_kind(x) == IR_CONTROL || ir_map_get(&varying, x);
        for (int i = 0; i < x->operand_count; i++) stays |= ir_map_get(&varying, x->operands[i]) != NULL;
        if (stays) ir_map_put(&varying, x, g);
        for (int i = 0; stays && i < x->operand_count; i++) push_node(&read, x->operands[i]);
    }
    EACH (x, c->results[0]) push_node(&read, x);
    EACH (x, read)
        if (!ir_map_get(&varying, x) && !ir_map_get(&inside.map, x))
            ir_map_put(&inside.map, x, import_value(c, &imported, ir_rewrite(&outside, x)));
    EACH (x, c->results[0]) c->results[0].items[x_at] = ir_rewrite(&inside, x);
}

static ir_node *trim_control(const ir_node *n, rebuilt *c) {
    ir_graph *g = n->graph;
    const bool *needed = needed_arguments(n, c->used);
    int lead = leading_operands(n), bodies = n->bodies[1] ? 2 : 1;
    int64_t attrs[4] = {0};
    if (lead) push_node(&c->operands, n->operands[0]);
    for (int i = 0; i < n->bodies[0]->argument_count; i++) {
        if (!needed[i] || (n->op != IR_COND && role_of(n, i) == CONSTANT)) continue;
        attrs[role_of(n, i) == CARRY ? IR_SCAN_CARRIES : IR_SCAN_SEQUENCES]++;
        push_node(&c->operands, n->operands[lead + i]);
        for (int b = 0; b < bodies; b++) push_node(&c->arguments[b], n->bodies[b]->arguments[i]);
    }
    for (int i = 0; i < n->bodies[0]->result_count; i++) {
        c->position[i] = c->results[0].count;
        for (int b = 0; b < bodies && c->used[i]; b++) push_node(&c->results[b], n->bodies[b]->results[i]);
    }
    if (n->op != IR_COND) lift_invariants(n, c);
    if (n->attr_count) attrs[IR_SCAN_LENGTH] = n->attrs[IR_SCAN_LENGTH]; /* or the bound of a while loop */
    if (n->op == IR_SCAN) attrs[IR_SCAN_REVERSED] = n->attrs[IR_SCAN_REVERSED];
    const ir_body *tidied[2] = {NULL, NULL};
    for (int b = 0; b < bodies; b++) {
        c->results[b].items = tidy_region(g, c->results[b].count, c->results[b].items);
        tidied[b] = body_of(g, c->arguments[b], c->results[b]);
    }
    g->origin = n->origin;
    return rebuild_control(n, c->operands, tidied[0], tidied[1], attrs);
}

static ir_node *trim_rule(ir_rewriter *r, const ir_node *old, const ir_node *n) {
    rebuilt *c = ir_map_get(r->context, old->op == IR_RESULT ? old->operands[0] : old);
    if (!c) return NULL;
    if (old->op != IR_RESULT) return trim_control(n, c);
    /* An unused result only feeds operands that are dropped too. */
    return c->used[n->attrs[0]] ? ir_result(n->operands[0], c->position[n->attrs[0]]) : ir_like((ir_node *)old, 0);
}

/* A result is used if it is a root, or a needed operand of something used. */
static void find_used_results(ir_graph *g, int count, ir_node *const *roots, ir_map *controls) {
    ir_list nodes = ir_walk(&g->scratch, count, roots, NULL);
    ir_map live = {.arena = &g->scratch};
    for (int i = 0; i < count; i++) ir_map_put(&live, roots[i], g);
    for (int at = nodes.count - 1; at >= 0; at--) {
        ir_node *n = nodes.items[at];
        if (!ir_map_get(&live, n)) continue;
        ir_node *control = n->op == IR_RESULT && n->operands[0]->op != IR_EXTERN ? n->operands[0] : NULL;
        rebuilt *c = ir_map_get(controls, control ? control : n);
        if (control && !c) {
            ir_map_put(controls, control, c = ARENA_NEW(&g->scratch, rebuilt, 1));
            c->used = ARENA_NEW(&g->scratch, bool, control->bodies[0]->result_count);
            c->position = ARENA_NEW(&g->scratch, int, control->bodies[0]->result_count);
        }
        if (control) c->used[n->attrs[0]] = true;
        const bool *needed = c && !control ? needed_arguments(n, c->used) : NULL;
        for (int i = 0, lead = leading_operands(n); i < n->operand_count; i++)
            if (!needed || i < lead || needed[i - lead]) ir_map_put(&live, n->operands[i], g);
    }
}

static ir_node **tidy_region(ir_graph *g, int count, ir_node *const *given) {
    ir_node **roots = (ir_node **)arena_copy(&g->scratch, (const void *)given, (size_t)count * sizeof(ir_node *));
    while (merge_scans(g, count, roots)) continue;
    ir_map controls = {.arena = &g->scratch};
    find_used_results(g, count, roots, &controls);
    ir_rewriter r = ir_rewriter_for(g, trim_rule, &controls, false);
    for (int i = 0; i < count && controls.count; i++) roots[i] = ir_rewrite(&r, roots[i]);
    return roots;
}

void tidy_control(ir_graph *g, void *unused) {
    (void)unused;
    ir_list roots = ir_roots(&g->scratch, g);
    ir_node **tidied = tidy_region(g, roots.count, roots.items);
    for (int i = 0; i < g->outputs.count; i++) g->outputs.items[i].value = *tidied++;
    EACH (v, g->variables)
        if (v->update) v->update = *tidied++;
}
