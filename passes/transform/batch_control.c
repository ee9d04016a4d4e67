/* Batching control ops. Where the samples disagree on a branch or a trip count, all take every step, and a select
 * keeps what each should have. Meanwhile an idle sample repeats the work of a busy one, because on its own values it
 * might fail a check, loop for ever, or put NaN into the gradient of a shared matrix. */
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
    for (int i = 0; i < body->result_count; i++) push_node(&results, body->results[i]);
    ir_node **batches =
        batch_values(g, size, (paired){body->argument_count, body->arguments, given}, results.count, results.items);
    EACH (x, results)
        if (!marks || marks->results[x_at]) results.items[x_at] = or_repeated(batches[x_at], x, size);
    return body_of(g, arguments, results);
}

/* `flags` has the leading axes of the values, or none. */
static ir_node *select_samples(ir_node *flags, ir_node *yes, ir_node *no) {
    ir_dims upright = ir_dims_of(flags);
    while (upright.rank < yes->rank) upright = ir_dims_insert(upright, upright.rank, 1);
    return ir_select(ir_broadcast(ir_reshape(flags, upright), ir_dims_of(yes)), yes, no);
}

static ir_node *any_of(ir_node *flags) { return ir_reshape(ir_reduce(IR_MAX, flags, 1), IR_NO_DIMS); }

static bool minds_idle_samples(const ir_node *n) {
    return n->op == IR_CHECK || n->op == IR_CONTRACT || n->op == IR_WHILE || n->op == IR_EXTERN;
}

static bool needs_stand_ins(const ir_body *body) {
    ir_list nodes = ir_walk(&body->results[0]->graph->scratch, body->result_count, body->results, NULL);
    EACH (n, nodes)
        if (holds_node(n, minds_idle_samples)) return true;
    return false;
}

/* The results of a batched body, which mean something for the busy samples. There must be one. */
static ir_node **run_busy(const ir_body *body, const control_marks *marks, ir_node *busy) {
    ir_graph *g = busy->graph;
    if (busy->size <= 1 || !needs_stand_ins(body)) return ir_inline(g, body, body->arguments);
    ir_node *position = ir_iota(g, ir_index_type(busy->size), ir_dims_of(busy), 0);
    ir_node *last_busy = ir_reduce(IR_MAX, ir_select(busy, position, ir_like(position, 0)), 1);
    ir_node **arguments = ir_nodes(g, body->argument_count);
    for (int i = 0; i < body->argument_count; i++) {
        ir_node *x = arguments[i] = body->arguments[i];
        if (!marks->arguments[i]) continue;
        ir_node *indices = ir_broadcast(last_busy, ir_dims_with(ir_dims_of(x), 0, 1));
        arguments[i] =
            select_samples(busy, x, ir_broadcast(ir_gather(ir_unary(IR_DETACH, x), indices, 0), ir_dims_of(x)));
    }
    return ir_inline(g, body, arguments);
}

/* `given` starts with the flags of the samples that take this branch. */
static ir_node **batch_branch(ir_node *n, const ir_body *body, const control_marks *marks, ir_list given) {
    ir_graph *g = n->graph;
    if (!needs_stand_ins(body)) return ir_inline(g, body, given.items + 1);
    ir_list operands = {0}, arguments = {0}, results = {0}, zeros = {0};
    push_node(&operands, any_of(given.items[0]));
    EACH (x, given) {
        push_node(&operands, x);
        push_node(&arguments, x_at ? body->arguments[x_at - 1] : ir_argument_like(x));
    }
    ir_node **computed = run_busy(body, marks, arguments.items[0]);
    for (int i = 0; i < body->result_count; i++) {
        push_node(&results, computed[i]);
        push_node(&zeros, ir_like(computed[i], 0));
    }
    return results_of(rebuild_control(n, operands, body_of(g, arguments, results), body_of(g, arguments, zeros), NULL));
}

static ir_node **batch_both_branches(ir_node *n, const control_marks *marks, int64_t size, ir_list operands) {
    ir_node *flags = operands.items[0];
    ir_node **yes = batch_branch(n, batch_body(n->graph, n->bodies[0], marks, size), marks, operands);
    operands.items[0] = ir_unary(IR_NOT, flags);
    ir_node **no = batch_branch(n, batch_body(n->graph, n->bodies[1], marks, size), marks, operands);
    for (int i = 0; i < n->bodies[0]->result_count; i++) yes[i] = select_samples(flags, yes[i], no[i]);
    return yes;
}

/* Runs while any sample does, with that flag as a new first carry and the steps of the whole batch as a new last. */
static ir_node **batch_uneven_while(ir_node *n, const ir_body *body, const control_marks *marks, ir_list given) {
    ir_graph *g = n->graph;
    ir_list operands = {0}, arguments = {0}, results = {0};
    ir_node *going = body->arguments[0], *steps = ir_argument(g, KN_I64, IR_NO_DIMS);
    ir_node **next = run_busy(body, marks, going);
    push_node(&operands, any_of(given.items[0]));
    push_node(&arguments, ir_argument(g, KN_BOOL, IR_NO_DIMS));
    push_node(&results, any_of(ir_binary(IR_AND, going, next[0])));
    for (int i = 0; i < body->argument_count; i++) {
        push_node(&operands, given.items[i]);
        push_node(&arguments, body->arguments[i]);
        if (i < body->result_count) push_node(&results, select_samples(going, next[i], body->arguments[i]));
        if (i != body->result_count - 1) continue;
        push_node(&operands, ir_like(steps, 0));
        push_node(&arguments, steps);
        push_node(&results, ir_with(IR_ADD, steps, 1));
    }
    return results_of(rebuild_control(n, operands, body_of(g, arguments, results), NULL, NULL)) + 1;
}

/* Runs to the largest count, with the position as one more sequence and the counts as one more constant. */
static ir_node *batch_uneven_scan(ir_node *n, const ir_body *body, const control_marks *marks, ir_list given) {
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
    ir_node **next = run_busy(body, marks, going);
    for (int i = 0; i < body->result_count; i++)
        push_node(&results, select_samples(going, next[i], i < carries ? body->arguments[i] : ir_like(next[i], 0)));
    int64_t attrs[] = {n->attrs[IR_SCAN_LENGTH], carries, n->attrs[IR_SCAN_SEQUENCES] + 1, n->attrs[IR_SCAN_REVERSED]};
    return rebuild_control(n, operands, body_of(g, arguments, results), NULL, attrs);
}

static ir_node **batch_scan(ir_node *n, const control_marks *marks, const ir_body *body, ir_list operands) {
    int carries = carry_count(n);
    for (int i = carries; i < stepping_count(n); i++)
        if (marks->arguments[i]) operands.items[1 + i] = ir_move_axis(operands.items[1 + i], 0, 1);
    ir_node **results = results_of(operands.items[0]->rank ? batch_uneven_scan(n, body, marks, operands)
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

/* Each sample has its own gradients, so all operands are batched; but the samples share what may be a length. NULL
 * stands for all. The marks suit the rule too, which takes the operands first and gives a gradient for each. */
static const control_marks *marks_for_rule(const ir_node *call, ir_node *const *batches, bool of_rule) {
    ir_graph *g = call->graph;
    if (!g->has_lengths) return NULL;
    int count = call->bodies[1]->argument_count;
    bool *arguments = ARENA_NEW(&g->scratch, bool, count);
    for (int i = 0; i < count; i++)
        arguments[i] =
            i >= call->operand_count || batches[i] || call->operands[i]->rank || call->operands[i]->dtype != KN_I64;

    control_marks *marks = ARENA_NEW(&g->scratch, control_marks, 1);
    *marks = (control_marks){.arguments = arguments, .results = of_rule ? arguments : arguments + call->operand_count};
    return marks;
}

static ir_node **batch_fixed_samples(ir_node *n, const control_marks *marks, int64_t size, ir_node *const *batches) {
    ir_graph *g = n->graph;
    int lead = leading_operands(n);
    bool has_rule = n->op == IR_CALL && n->bodies[1];
    if (n->op == IR_EXTERN || has_rule) marks = has_rule ? marks_for_rule(n, batches, false) : NULL;
    ir_list operands = {0};
    for (int i = 0; i < n->operand_count; i++) {
        bool batched = i < lead ? batches[i] != NULL : !marks || marks->arguments[i - lead];
        push_node(&operands, batched ? or_repeated(batches[i], n->operands[i], size) : n->operands[i]);
    }
    if (n->op == IR_EXTERN) return batch_extern(n, size, operands);
    if (n->op == IR_COND && batches[0]) return batch_both_branches(n, marks, size, operands);
    const ir_body *first = batch_body(g, n->bodies[0], marks, size);
    if (n->op == IR_SCAN) return batch_scan(n, marks, first, operands);
    if (n->op == IR_WHILE && marks->arguments[0]) return batch_uneven_while(n, first, marks, operands);
    if (has_rule) marks = marks_for_rule(n, batches, true);
    const ir_body *second = n->bodies[1] ? batch_body(g, n->bodies[1], marks, size) : NULL;
    return results_of(rebuild_control(n, operands, first, second, NULL));
}

/* The samples past the length are idle too, and repeat the first. */
static ir_node *with_stand_ins(ir_node *batch, ir_node *samples) {
    batch = ir_with_length(batch, 0, samples);
    return ir_filled_up(batch, 0, ir_slice(ir_with_length(ir_unary(IR_DETACH, batch), 0, NULL), 0, 0, 1, 1));
}

/* With no sample there is none to repeat, and nothing may come back from the zeros that run instead. */
static ir_node *detached_if_none(ir_node *shared, ir_node *samples) {
    if (!dtype_is_inexact(shared->dtype)) return shared;
    return select_samples(ir_with(IR_NE, samples, 0), shared, ir_unary(IR_DETACH, shared));
}

ir_node **batch_control(ir_node *n, const control_marks *marks, int64_t size, ir_node *const *batches) {
    ir_node *samples = NULL;
    for (int i = 0; i < n->operand_count && !samples; i++) samples = batches[i] ? ir_length_of(batches[i], 0) : NULL;
    if (!samples) return batch_fixed_samples(n, marks, size, batches);

    ir_node **filled = ir_nodes(n->graph, n->operand_count), **shared = ir_nodes(n->graph, n->operand_count);
    for (int i = 0; i < n->operand_count; i++) {
        filled[i] = batches[i] ? with_stand_ins(batches[i], samples) : NULL;
        shared[i] = batches[i] ? n->operands[i] : detached_if_none(n->operands[i], samples);
    }
    ir_node described = *n;
    described.operands = shared;

    ir_node **results = batch_fixed_samples(&described, marks, size, filled);
    for (int i = 0; i < n->bodies[0]->result_count; i++)
        if (marks->results[i]) results[i] = ir_with_length(results[i], 0, samples);
    return results;
}
