/* Cuts a training step at its RANK_MEAN nodes, into what comes before the ranks' exchange and what comes after. The
 * buffer between them holds each value times the rank's weight, and then the weight, so one sum gives all the means.
 * A total weight of 0 leaves the sums undivided. Running statistics go before that last number, with a weight of their
 * own, since they are averaged by rows whatever the loss is. */
#include "passes/transform/split_step.h"
#include "ir/graph/counts.h"
#include "passes/graph/bodies.h"
#include <stdlib.h>
#include <string.h>

#define BUFFER_NAME "gradients"

enum { AFTER_MEAN = 1, OF_ONE_RANK = 2 }; /* the second: it reads an input or draws a random number */

typedef struct cut {
    ir_graph *g;
    ir_map flags;
    ir_list counts;
    exchange sent;
} cut;

static int flags_of(const cut *c, const ir_node *n) { return *(const int *)ir_map_get(&c->flags, n); }

static int by_name(const void *a, const void *b) {
    const ir_node *x = *(ir_node *const *)a, *y = *(ir_node *const *)b;
    return x->name != y->name ? strcmp(x->name, y->name) : x->id - y->id;
}

static cut find_cut(ir_graph *g) {
    cut c = {g, {.arena = &g->scratch}, .sent.dtype = KN_F32};
    ir_list roots = ir_roots(&g->scratch, g), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    EACH (n, nodes) {
        int flags = n->op == IR_INPUT || n->op == IR_KEY ? OF_ONE_RANK : 0;
        for (int i = 0; i < ir_value_operands(n); i++) flags |= flags_of(&c, n->operands[i]);
        if (n->op == IR_COUNT) push_node(&c.counts, n);
        if (n->op == IR_RANK_MEAN) {
            if (flags & AFTER_MEAN)
                ir_fail(g, "the mean of \"%s\" needs another mean, and so a second exchange", n->name);
            flags = AFTER_MEAN;
            if (n->dtype == KN_F64) c.sent.dtype = KN_F64;
            LIST_PUSH(&g->scratch, c.sent.means, n);
        }
        ir_map_put(&c.flags, n, arena_copy(&g->scratch, &flags, sizeof flags));
    }
    if (!c.sent.means.count)
        ir_fail(g, "the graph is no training step: it has no optimizer and no kn_mean_across_ranks");
    qsort((void *)c.sent.means.items, (size_t)c.sent.means.count, sizeof(ir_node *), by_name);
    return c;
}

/* What depends on variables alone, such as a count of steps, comes last too: both halves may read the old value. */
static bool is_assigned_first(const cut *c, const ir_variable *v) {
    return v->update && flags_of(c, v->update) == OF_ONE_RANK;
}

static int by_variable_name(const void *a, const void *b) {
    return strcmp((*(ir_variable *const *)a)->node->name, (*(ir_variable *const *)b)->node->name);
}

/* Of the variables that follow a rank's data, states stay with it, and weights have to be made the same again. */
static void sort_out_variables(cut *c) {
    ir_graph *g = c->g;
    EACH (v, g->variables) {
        const ir_node *n = v->node;
        if (!is_assigned_first(c, v)) continue;
        if (n->op == IR_STATE) {
            LIST_PUSH(&g->scratch, c->sent.own_states, v);
            continue;
        }
        if (!v->untrained || !dtype_is_float(n->dtype))
            ir_fail(g, "\"%s\" is updated from one rank's data; pass its %s through kn_mean_across_ranks", n->name,
                    v->untrained ? "new value" : "gradient");
        if (n->dtype == KN_F64) c->sent.dtype = KN_F64;
        LIST_PUSH(&g->scratch, c->sent.statistics, v);
    }
    if (c->sent.statistics.count)
        qsort((void *)c->sent.statistics.items, (size_t)c->sent.statistics.count, sizeof(ir_variable *),
              by_variable_name);
}

static ir_list second_half(const cut *c) {
    ir_graph *g = c->g;
    ir_list roots = {0};
    ir_map ends = {.arena = &g->scratch};
    EACH (mean, c->sent.means) ir_map_put(&ends, mean, mean);
    EACH (count, c->counts) ir_map_put(&ends, count, count);
    EACH (output, g->outputs)
        if (flags_of(c, output.value) & AFTER_MEAN) LIST_PUSH(&g->scratch, roots, output.value);
    EACH (v, g->variables)
        if (v->update && !is_assigned_first(c, v)) LIST_PUSH(&g->scratch, roots, v->update);
    return ir_walk(&g->scratch, roots.count, roots.items, &ends);
}

static void check_cut(const cut *c) {
    ir_graph *g = c->g;
    if (names_get(&g->outputs_by_name, BUFFER_NAME) || names_get(&g->inputs_by_name, BUFFER_NAME))
        ir_fail(g, "the name \"" BUFFER_NAME "\" is needed for the buffer");
    ir_list nodes = second_half(c);
    EACH (n, nodes) {
        if (n->op == IR_KEY) ir_fail(g, "the update draws random numbers, which would differ between ranks");
        if (n->op == IR_INPUT && n->size > 1)
            ir_fail(g, "the update reads the input \"%s\", which is no scalar and would differ between ranks", n->name);
        if (n->op == IR_STATE && is_assigned_first(c, ir_find_variable(g, n->name)))
            ir_fail(g, "the update reads \"%s\", which each rank sets from its own data", n->name);
    }
}

static ir_node *flattened(const cut *c, ir_node *x, ir_node *factor) {
    ir_node *flat = ir_cast(ir_reshape(x, IR_DIMS(x->size)), c->sent.dtype);
    return ir_binary(IR_MUL, flat, ir_broadcast(factor, ir_dims_of(flat)));
}

static void keep_first_half(const cut *c, weighting w, double rows) {
    ir_graph *g = c->g;
    ir_list parts = {0};
    EACH (mean, c->sent.means) {
        g->origin = mean->origin;
        push_node(&parts, flattened(c, mean->operands[0], w.factor));
    }
    EACH (v, c->sent.statistics) push_node(&parts, flattened(c, v->update, ir_like(w.factor, rows)));
    if (c->sent.statistics.count) push_node(&parts, ir_full(g, c->sent.dtype, IR_DIMS(1), rows));
    push_node(&parts, ir_reshape(w.weight, IR_DIMS(1)));
    ir_add_output(g, BUFFER_NAME, ir_concat(parts.count, parts.items, 0));
}

/* The next part of the buffer, shaped like x, over the weight at `weight_at` unless that is 0. */
static ir_node *take_mean(ir_node *buffer, int64_t *start, int64_t weight_at, const ir_node *x) {
    ir_node *total = ir_reshape(ir_slice(buffer, 0, weight_at, 1, 1), IR_NO_DIMS);
    total = ir_select(ir_with(IR_EQ, total, 0), ir_like(total, 1), total);
    ir_node *sum = ir_reshape(ir_slice(buffer, 0, *start, x->size, 1), ir_dims_of(x));
    *start += x->size;
    return ir_cast(ir_binary(IR_DIV, sum, ir_broadcast(total, ir_dims_of(x))), x->dtype);
}

static void keep_second_half(const cut *c, ir_list read) {
    ir_graph *g = c->g;
    int64_t size = 1 + (c->sent.statistics.count > 0), start = 0;
    EACH (mean, c->sent.means) size += mean->size;
    EACH (v, c->sent.statistics) size += v->node->size;

    ir_list inputs = g->inputs;
    g->inputs = (ir_list){0};
    g->inputs_by_name = (name_table){0};
    g->origin = c->sent.means.items[0]->origin;
    ir_node *buffer = ir_declare(g, IR_INPUT, BUFFER_NAME, c->sent.dtype, 1, &size);
    EACH (input, inputs)
        EACH (n, read)
            if (n == input) ir_declare(g, IR_INPUT, n->name, n->dtype, n->rank, n->shape);

    ir_rewriter r = ir_rewriter_for(g, NULL, NULL, false);
    EACH (count, c->counts) ir_map_put(&r.map, count, ir_without_count(g, count)); /* what it counts is not there */
    EACH (mean, c->sent.means) ir_map_put(&r.map, mean, take_mean(buffer, &start, size - 1, mean));
    for (int i = 0; i < g->outputs.count; i++) g->outputs.items[i].value = ir_rewrite(&r, g->outputs.items[i].value);
    EACH (v, g->variables)
        if (v->update) v->update = ir_rewrite(&r, v->update);
    EACH (v, c->sent.statistics) v->update = take_mean(buffer, &start, size - 2, v->node);
}

void split_step(ir_graph *g, void *context) {
    step_half *half = context;
    half->refused = g->has_lengths;
    if (g->has_lengths)
        ir_fail(g, "the step has a run-time length, so it cannot be split among ranks; give each rank a fixed batch");
    cut c = find_cut(g);
    sort_out_variables(&c);
    check_cut(&c);
    ir_list read = second_half(&c);
    weighting w = half->second ? (weighting){0} : weigh_rank(g, half, &c.sent);

    const ir_output *outputs = g->outputs.items;
    int output_count = g->outputs.count;
    memset(&g->outputs, 0, sizeof g->outputs);
    g->outputs_by_name = (name_table){0};
    for (int i = 0; i < output_count; i++)
        if ((bool)(flags_of(&c, outputs[i].value) & AFTER_MEAN) == half->second)
            ir_add_output(g, outputs[i].name, outputs[i].value);

    if (!half->second) keep_first_half(&c, w, half->weight);
    EACH (v, g->variables) {
        bool stays_first = is_assigned_first(&c, v) && v->node->op == IR_STATE;
        if (half->second ? is_assigned_first(&c, v) : !stays_first) v->update = NULL;
    }
    if (half->second) keep_second_half(&c, read);
    g->origin = NULL;
}
