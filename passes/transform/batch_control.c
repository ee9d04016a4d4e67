/* Batching control ops. Where the samples disagree on a branch or a trip count, all take every step, and a select
 * keeps what each should have. */
#include "passes/transform/transform.h"

/* Marks of NULL stand for "all". */
static const ir_body *batch_body(ir_graph *g, const ir_body *body, const control_marks *marks, int64_t size) {
    ir_list arguments = {0}, results = {0};
    ir_node **given = ir_nodes(g, body->argument_count);
    for (int i = 0; i < body->argument_count; i++) {
        ir_node *x = body->arguments[i];
        if (!marks || marks->arguments[i]) given[i] = ir_argument(g, x->dtype, ir_dims_insert(ir_dims_of(x), 0, size));
        push_node(&arguments, given[i] ? given[i] : x);
    }
    ir_node **batches = batch_values(g, size, (paired){body->argument_count, body->arguments, given},
                                     body->result_count, body->results);
    for (int i = 0; i < body->result_count; i++)
        push_node(&results,
                  !marks || marks->results[i] ? or_repeated(batches[i], body->results[i], size) : body->results[i]);
    return body_of(g, arguments, results);
}

/* `flags` has the leading axes of the values, or none. */
static ir_node *select_samples(ir_node *flags, ir_node *yes, ir_node *no) {
    ir_dims upright = ir_dims_of(flags);
    while (upright.rank < yes->rank) upright = ir_dims_insert(upright, upright.rank, 1);
    return ir_select(ir_broadcast(ir_reshape(flags, upright), ir_dims_of(yes)), yes, no);
}

static ir_node **batch_both_branches(ir_node *n, const control_marks *marks, int64_t size, ir_list operands) {
    ir_graph *g = n->graph;
    ir_node **yes = ir_inline(g, batch_body(g, n->bodies[0], marks, size), operands.items + 1);
    ir_node **no = ir_inline(g, batch_body(g, n->bodies[1], marks, size), operands.items + 1);
    for (int i = 0; i < n->bodies[0]->result_count; i++) yes[i] = select_samples(operands.items[0], yes[i], no[i]);
    return yes;
}

static ir_node *any_of(ir_node *flags) { return ir_reshape(ir_reduce(IR_MAX, flags, 1), IR_NO_DIMS); }

static ir_node **batch_uneven_while(ir_node *n, const ir_body *body, ir_list given) {
    ir_list operands = {0}, arguments = {0}, results = {0};
    ir_node *going = body->arguments[0];
    push_node(&operands, any_of(given.items[0]));
    push_node(&arguments, ir_argument(n->graph, KN_BOOL, IR_NO_DIMS));
    push_node(&results, any_of(ir_binary(IR_AND, going, body->results[0])));
    for (int i = 0; i < body->argument_count; i++) {
        push_node(&operands, given.items[i]);
        push_node(&arguments, body->arguments[i]);
        if (i < body->result_count) push_node(&results, select_samples(going, body->results[i], body->arguments[i]));
    }
    return results_of(rebuild_control(n, operands, body_of(n->graph, arguments, results), NULL, NULL)) + 1;
}

/* Runs to the largest count, with the position as one more sequence and the counts as one more constant. */
static ir_node *batch_uneven_scan(ir_node *n, const ir_body *body, ir_list given) {
    ir_graph *g = n->graph;
    ir_list operands = {0}, arguments = {0}, results = {0};
    ir_node *position = ir_argument(g, KN_I64, IR_NO_DIMS), *counts = ir_argument_like(given.items[0]);
    ir_node *going = ir_binary(IR_LT, ir_broadcast(position, ir_dims_of(counts)), counts);
    int carries = carry_count(n);
    push_node(&operands, ir_reshape(ir_reduce(IR_MAX, given.items[0], 1), IR_NO_DIMS));
    for (int i = 0; i <= body->argument_count; i++) {
        if (i == carries) {
            push_node(&operands, ir_iota(g, KN_I64, IR_DIMS(n->attrs[IR_SCAN_LENGTH]), 0));
            push_node(&arguments, position);
        }
        push_node(&operands, given.items[i < body->argument_count ? 1 + i : 0]);
        push_node(&arguments, i < body->argument_count ? body->arguments[i] : counts);
    }
    for (int i = 0; i < body->result_count; i++)
        push_node(&results, select_samples(going, body->results[i],
                                           i < carries ? body->arguments[i] : ir_like(body->results[i], 0)));
    int64_t attrs[] = {n->attrs[IR_SCAN_LENGTH], carries, n->attrs[IR_SCAN_SEQUENCES] + 1, n->attrs[IR_SCAN_REVERSED]};
    return rebuild_control(n, operands, body_of(g, arguments, results), NULL, attrs);
}

static ir_node **batch_scan(ir_node *n, const control_marks *marks, const ir_body *body, ir_list operands) {
    int carries = carry_count(n);
    for (int i = carries; i < carries + n->attrs[IR_SCAN_SEQUENCES]; i++)
        if (marks->arguments[i]) operands.items[1 + i] = ir_move_axis(operands.items[1 + i], 0, 1);
    ir_node **results = results_of(operands.items[0]->rank ? batch_uneven_scan(n, body, operands)
                                                           : rebuild_control(n, operands, body, NULL, NULL));
    for (int i = carries; i < body->result_count; i++)
        if (marks->results[i]) results[i] = ir_move_axis(results[i], 0, 1);
    return results;
}

/* A C function takes one sample, so it is called in a loop. */
static ir_node **batch_extern(ir_node *n, int64_t size, ir_list batches) {
    ir_graph *g = n->graph;
    ir_list operands = {0}, arguments = {0};
    push_node(&operands, ir_scalar(g, KN_I64, (scalar){.i = size}));
    EACH (batch, batches) {
        push_node(&operands, batch);
        push_node(&arguments, ir_argument_like(n->operands[batch_at]));
    }
    const ir_body *body = ir_add_body(g, arguments.count, arguments.items, n->bodies[0]->result_count,
                                      results_of(ir_with_operands(n, arguments.items)));
    return results_of(ir_add(g, &(ir_node){.op = IR_SCAN,
                                           .operand_count = operands.count,
                                           .operands = operands.items,
                                           .attr_count = 4,
                                           .attrs = (int64_t[]){size, 0, batches.count, 0},
                                           .bodies = {body}}));
}

ir_node **batch_control(ir_node *n, const control_marks *marks, int64_t size, ir_node *const *batches) {
    ir_graph *g = n->graph;
    int lead = leading_operands(n);
    if (n->op == IR_EXTERN || (n->op == IR_CALL && n->bodies[1])) marks = NULL; /* each sample has its own gradients */
    ir_list operands = {0};
    for (int i = 0; i < n->operand_count; i++) {
        bool batched = i < lead ? batches[i] != NULL : !marks || marks->arguments[i - lead];
        push_node(&operands, batched ? or_repeated(batches[i], n->operands[i], size) : n->operands[i]);
    }
    if (n->op == IR_EXTERN) return batch_extern(n, size, operands);
    if (n->op == IR_COND && batches[0]) return batch_both_branches(n, marks, size, operands);
    const ir_body *first = batch_body(g, n->bodies[0], marks, size);
    if (n->op == IR_SCAN) return batch_scan(n, marks, first, operands);
    if (n->op == IR_WHILE && marks->arguments[0]) return batch_uneven_while(n, first, operands);
    const ir_body *second = n->bodies[1] ? batch_body(g, n->bodies[1], marks, size) : NULL;
    return results_of(rebuild_control(n, operands, first, second, NULL));
}
