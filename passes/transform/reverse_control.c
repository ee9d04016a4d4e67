/* Reverse derivatives of control ops. Branches and checkpoints compute their bodies again; a scan stacks what its
 * backward body needs, and a second scan consumes that in the opposite direction. */
#include "ir/target.h"
#include "passes/transform/transform.h"
#include <stdlib.h>
#include <string.h>

/* A body's derivative, not yet closed: it uses the body's own nodes and new arguments for the cotangents. */
typedef struct pullback {
    ir_node **cotangents; /* for each result, or NULL */
    ir_node **gradients;  /* for each argument that varies; NULL for the others */
} pullback;

static pullback pull_body(ir_graph *g, const ir_body *body, const control_marks *marks, ir_node *const *wanted) {
    pullback p = {ir_nodes(g, body->result_count), NULL};
    ir_node **sources = ir_nodes(g, body->argument_count);
    for (int i = 0; i < body->result_count; i++)
        if (wanted[i]) p.cotangents[i] = ir_argument_like(body->results[i]);
    for (int i = 0; i < body->argument_count; i++) sources[i] = marks->arguments[i] ? body->arguments[i] : NULL;
    p.gradients =
        reverse_derivative(g, (paired){body->result_count, body->results, p.cotangents}, body->argument_count, sources);
    for (int i = 0; i < body->argument_count; i++)
        if (sources[i]) p.gradients[i] = or_zero(p.gradients[i], sources[i]);
    return p;
}

static void push_present(ir_list *list, int count, ir_node *const *nodes) {
    for (int i = 0; i < count; i++)
        if (nodes[i]) push_node(list, nodes[i]);
}

static const ir_body *reverse_body(ir_graph *g, const ir_body *body, const control_marks *marks,
                                   ir_node *const *cotangents) {
    pullback p = pull_body(g, body, marks, cotangents);
    ir_list arguments = {0}, results = {0};
    push_present(&arguments, body->argument_count, body->arguments);
    push_present(&arguments, body->result_count, p.cotangents);
    push_present(&results, body->argument_count, p.gradients);
    return body_of(g, arguments, results);
}

static ir_node **reverse_recomputing(ir_node *n, const control_marks *marks, ir_node *const *cotangents) {
    ir_graph *g = n->graph;
    ir_list operands = {0};
    push_present(&operands, n->operand_count, n->operands);
    push_present(&operands, n->bodies[0]->result_count, cotangents);
    const ir_body *first = reverse_body(g, n->bodies[0], marks, cotangents);
    ir_node **results;
    if (n->op == IR_COND) {
        results =
            results_of(rebuild_control(n, operands, first, reverse_body(g, n->bodies[1], marks, cotangents), NULL));
    } else {
        ir_node *due = operands.items[n->operand_count];
        due = ir_cast(due, dtype_part(due->dtype));
        for (int i = 0; i < n->operand_count; i++) operands.items[i] = ir_binary(IR_BARRIER, operands.items[i], due);
        results = ir_inline(g, first, operands.items);
    }
    ir_node **gradients = ir_nodes(g, n->operand_count);
    for (int i = 0; i < n->bodies[0]->argument_count; i++)
        if (marks->arguments[i]) gradients[leading_operands(n) + i] = *results++;
    return gradients;
}

#define MISSING_GRADIENT                                                                                               \
    "a function with a custom gradient reads a value from outside that the derivative depends on; pass that as an "    \
    "operand, or through kn_stop_gradient"

ir_node *missing_gradient(ir_node *x) {
    ir_node *never = ir_full(x->graph, KN_BOOL, IR_NO_DIMS, 0);
    return ir_broadcast(ir_cast(ir_check(never, never, MISSING_GRADIENT), x->dtype), ir_dims_of(x));
}

void check_rule(const ir_node *call, const control_marks *marks) {
    for (int i = 0; i < call->operand_count; i++) {
        const ir_node *n = call->bodies[1]->results[i];
        while (n->operand_count && n->op != IR_CHECK) n = n->operands[0];
        if (marks->arguments[i] && n->op == IR_CHECK && strcmp(n->name, MISSING_GRADIENT) == 0)
            ir_fail(call->graph, MISSING_GRADIENT);
    }
}

static ir_node **apply_rule(ir_node *n, const control_marks *marks, ir_node *const *cotangents) {
    check_rule(n, marks);
    ir_list arguments = {0};
    int outputs = n->bodies[0]->result_count;
    ir_node **results = results_of(n);
    push_present(&arguments, n->operand_count, n->operands);
    push_present(&arguments, outputs, results);
    for (int i = 0; i < outputs; i++) push_node(&arguments, or_zero(cotangents[i], results[i]));
    return ir_inline(n->graph, n->bodies[1], arguments.items);
}

/* The backward scan as it is put together: operands[i + 1] feeds arguments[i]. */
typedef struct scan_parts {
    ir_list operands, arguments, results;
} scan_parts;

static void feed(scan_parts *s, ir_node *outer, ir_node *inner) {
    push_node(&s->operands, outer);
    push_node(&s->arguments, inner);
}

/* Never a maximum or minimum. Its gradient looks for it among the operand's elements, and those, computed again, may
 * round otherwise: a multiply-add that is fused in one body need not be in the other. */
static bool is_worth_saving(const ir_node *x) {
    if (x->op == IR_REDUCE) return x->attrs[0] != IR_MAX && x->attrs[0] != IR_MIN;
    return x->op == IR_CONTRACT || ir_ops[x->op].cost >= CYCLES_WORTH_SAVING;
}

static void save_once(ir_list *saved, ir_map *worthwhile, ir_node *x) {
    if (ir_map_get(worthwhile, x) != x->graph) return;
    ir_map_put(worthwhile, x, x);
    push_node(saved, x);
}

/* The forward body's values that the backward body reads and should not compute again. */
static ir_list find_saved(const ir_node *n, ir_list backward_results) {
    ir_graph *g = n->graph;
    const ir_body *body = n->bodies[0];
    dependence d = find_dependence(g, false, stepping_count(n), body->arguments, body->result_count, body->results);
    ir_map worthwhile = {.arena = &g->scratch};
    for (int i = 0; i < carry_count(n); i++) ir_map_put(&worthwhile, body->arguments[i], g);
    EACH (x, d.nodes)
        if (varies(&d, x) && is_worth_saving(x)) ir_map_put(&worthwhile, x, g);

    ir_list saved = {0};
    for (ir_list roots = backward_results; roots.count;) { /* a saved value comes back with its lengths */
        ir_list backward = ir_walk(&g->scratch, roots.count, roots.items, &worthwhile);
        int known = saved.count;
        EACH (x, backward)
            for (int i = 0; i < x->operand_count; i++) save_once(&saved, &worthwhile, x->operands[i]);
        for (int i = 0; known && i < roots.count; i++) save_once(&saved, &worthwhile, roots.items[i]);

        roots = (ir_list){0};
        for (int i = known; i < saved.count; i++)
            if (saved.items[i]->lengths) push_present(&roots, IR_MAX_RANK, saved.items[i]->lengths->at);
    }
    return saved;
}

static int by_id(const void *a, const void *b) { return (*(ir_node *const *)a)->id - (*(ir_node *const *)b)->id; }

/* One saved value may decide the lengths of a later one. */
static void restore_lengths(ir_rewriter *r, ir_list saved) {
    if (saved.count) qsort((void *)saved.items, (size_t)saved.count, sizeof(ir_node *), by_id);
    EACH (x, saved) {
        ir_lengths lengths = ir_lengths_of(x);
        for (int d = 0; d < x->rank; d++) lengths.at[d] = lengths.at[d] ? ir_rewrite(r, lengths.at[d]) : NULL;
        ir_map_put(&r->map, x, ir_with_lengths(ir_map_get(&r->map, x), lengths));
    }
}

/* Runs the scan again with the saved values as further results (simplification merges the two), and feeds them in. */
static void feed_saved(const ir_node *n, scan_parts *s) {
    ir_graph *g = n->graph;
    const ir_body *body = n->bodies[0];
    ir_list saved = find_saved(n, s->results), results = {0};
    push_present(&results, body->result_count, body->results);
    push_present(&results, saved.count, saved.items);
    ir_node stacking = *n;
    stacking.bodies[0] = ir_add_body(g, body->argument_count, body->arguments, results.count, results.items);
    ir_node *forward = ir_add(g, &stacking);
    ir_rewriter r = ir_rewriter_for(g, NULL, NULL, false);
    EACH (x, saved) {
        ir_map_put(&r.map, x, ir_argument_like(x));
        feed(s, ir_result(forward, body->result_count + x_at), ir_map_get(&r.map, x));
    }
    if (g->has_lengths) restore_lengths(&r, saved);
    for (int i = 0; i < s->results.count; i++) s->results.items[i] = ir_rewrite(&r, s->results.items[i]);
}

static ir_node **reverse_scan(ir_node *n, const control_marks *marks, ir_node *const *cotangents) {
    ir_graph *g = n->graph;
    const ir_body *body = n->bodies[0];
    int carries = carry_count(n), constants = stepping_count(n);
    ir_node *const *outer = n->operands + 1, **wanted = ir_nodes(g, body->result_count);
    for (int i = 0; i < body->result_count; i++)
        wanted[i] = i < carries && marks->arguments[i] ? or_zero(cotangents[i], outer[i]) : cotangents[i];
    pullback p = pull_body(g, body, marks, wanted);
    scan_parts s = {0};
    int *position = ARENA_NEW(&g->scratch, int, body->argument_count);
    push_node(&s.operands, n->operands[0]);
    for (int i = 0; i < body->argument_count; i++) { /* carried: the carries' cotangents, the constants' totals */
        if (!p.gradients[i] || is_sequence(n, i)) continue;
        ir_node *total = i < carries ? NULL : ir_argument_like(outer[i]);
        feed(&s, total ? ir_like(total, 0) : wanted[i], total ? total : p.cotangents[i]);
        position[i] = s.results.count;
        push_node(&s.results, ir_sum_of(total, p.gradients[i]));
    }
    int carried = s.arguments.count;
    for (int i = carries; i < constants; i++) {
        feed(&s, outer[i], body->arguments[i]);
        position[i] = s.results.count;
        if (p.gradients[i]) push_node(&s.results, p.gradients[i]);
    }
    for (int i = carries; i < body->result_count; i++)
        if (wanted[i]) feed(&s, wanted[i], p.cotangents[i]);
    feed_saved(n, &s);
    int64_t attrs[] = {n->attrs[IR_SCAN_LENGTH], carried, s.arguments.count - carried, !n->attrs[IR_SCAN_REVERSED]};
    for (int i = constants; i < body->argument_count; i++) feed(&s, outer[i], body->arguments[i]);
    ir_node *backward = rebuild_control(n, s.operands, body_of(g, s.arguments, s.results), NULL, attrs);
    ir_node **gradients = ir_nodes(g, n->operand_count);
    for (int i = 0; i < body->argument_count; i++)
        if (p.gradients[i]) gradients[1 + i] = ir_result(backward, position[i]);
    return gradients;
}

/* A while loop with a bound has that as its attribute, and counts its steps in its last carry. Once that count is
 * known, the loop is a scan. */
static ir_node **reverse_while(ir_node *n, const control_marks *marks, ir_node *const *cotangents) {
    if (!n->attr_count)
        ir_fail(n->graph, "a while loop with no bound has no reverse derivative, because the memory for its steps "
                          "cannot be planned; give it a bound on the number of steps, or use forward mode");
    ir_list operands = {0};
    push_node(&operands, ir_result(n, carry_count(n) - 1));
    push_present(&operands, n->operand_count, n->operands);
    ir_node scan = {.op = IR_SCAN,
                    .operand_count = operands.count,
                    .operands = operands.items,
                    .attr_count = 4,
                    .attrs = (int64_t[]){n->attrs[0], carry_count(n), 0, 0},
                    .bodies = {n->bodies[0]}};
    return reverse_scan(ir_add(n->graph, &scan), marks, cotangents) + 1;
}

ir_node **reverse_control(ir_node *n, const control_marks *marks, ir_node *const *cotangents) {
    if (n->op == IR_EXTERN) ir_fail(n->graph, "the extern op \"%s\" has no gradient rule", n->name);
    if (n->op == IR_WHILE) return reverse_while(n, marks, cotangents);
    if (n->op == IR_SCAN) return reverse_scan(n, marks, cotangents);
    return n->op == IR_CALL && n->bodies[1] ? apply_rule(n, marks, cotangents)
                                            : reverse_recomputing(n, marks, cotangents);
}
