/* Cuts a training step at its RANK_MEAN nodes, into what comes before the ranks' exchange and what comes after. The
 * buffer between them holds each value times the rank's weight, and then the weight, so one sum gives all the means.
 * A total weight of 0 leaves the sums undivided. */
#include "passes/transform/split_step.h"
#include "ir/graph/build.h"
#include "ir/graph/walk.h"
#include <stdlib.h>
#include <string.h>

#define BUFFER_NAME "gradients"

enum { AFTER_MEAN = 1, OF_ONE_RANK = 2 }; /* the second: it reads an input or draws a random number */

typedef struct cut {
    ir_graph *g;
    ir_map flags;
    ir_list means; /* in the order of the buffer */
    kn_dtype dtype;
} cut;

static int flags_of(const cut *c, const ir_node *n) { return *(const int *)ir_map_get(&c->flags, n); }

static int by_name(const void *a, const void *b) {
    const ir_node *x = *(ir_node *const *)a, *y = *(ir_node *const *)b;
    return x->name != y->name ? strcmp(x->name, y->name) : x->id - y->id;
}

static cut find_cut(ir_graph *g) {
    cut c = {g, {.arena = &g->scratch}, .dtype = KN_F32};
    ir_list roots = ir_roots(&g->scratch, g), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    EACH (n, nodes) {
        int flags = n->op == IR_INPUT || n->op == IR_KEY ? OF_ONE_RANK : 0;
        for (int i = 0; i < n->operand_count; i++) flags |= flags_of(&c, n->operands[i]);
        if (n->op == IR_RANK_MEAN) {
            if (flags & AFTER_MEAN)
                ir_fail(g, "the mean of \"%s\" needs another mean, and so a second exchange", n->name);
            flags = AFTER_MEAN;
            if (n->dtype == KN_F64) c.dtype = KN_F64;
            LIST_PUSH(&g->scratch, c.means, n);
        }
        ir_map_put(&c.flags, n, arena_copy(&g->scratch, &flags, sizeof flags));
    }
    if (!c.means.count) ir_fail(g, "the graph is no training step: it has no optimizer and no kn_mean_across_ranks");
    qsort((void *)c.means.items, (size_t)c.means.count, sizeof(ir_node *), by_name);
    return c;
}

/* What depends on variables alone, such as a count of steps, comes last too: both halves may read the old value. */
static bool is_assigned_first(const cut *c, const ir_variable *v) {
    return v->update && flags_of(c, v->update) == OF_ONE_RANK;
}

static ir_list second_half(const cut *c) {
    ir_graph *g = c->g;
    ir_list roots = {0};
    ir_map means = {.arena = &g->scratch};
    EACH (mean, c->means) ir_map_put(&means, mean, mean);
    EACH (output, g->outputs)
        if (flags_of(c, output.value) & AFTER_MEAN) LIST_PUSH(&g->scratch, roots, output.value);
    EACH (v, g->variables)
        if (v->update && !is_assigned_first(c, v)) LIST_PUSH(&g->scratch, roots, v->update);
    return ir_walk(&g->scratch, roots.count, roots.items, &means);
}

static void check_cut(const cut *c) {
    ir_graph *g = c->g;
    if (names_get(&g->outputs_by_name, BUFFER_NAME) || names_get(&g->inputs_by_name, BUFFER_NAME))
        ir_fail(g, "the name \"" BUFFER_NAME "\" is needed for the buffer");
    EACH (v, g->variables)
        if (v->node->op == IR_PARAMETER && !v->untrained && is_assigned_first(c, v))
            ir_fail(g, "\"%s\" is updated from one rank's data; pass its gradient through kn_mean_across_ranks",
                    v->node->name);
    ir_list nodes = second_half(c);
    EACH (n, nodes) {
        bool is_variable = n->op == IR_PARAMETER || n->op == IR_STATE;
        if (n->op == IR_KEY) ir_fail(g, "the update draws random numbers, which would differ between ranks");
        if (n->op == IR_INPUT && n->size > 1)
            ir_fail(g, "the update reads the input \"%s\", which is no scalar and would differ between ranks", n->name);
        if (is_variable && is_assigned_first(c, ir_find_variable(g, n->name)))
            ir_fail(g, "the update reads \"%s\", which each rank sets from its own data", n->name);
    }
}

/* Looks through what only moves, casts or negates a single number. */
static ir_node *origin_of_number(ir_node *x) {
    while ((ir_kind(x) == IR_VIEW || x->op == IR_CAST || x->op == IR_NEG) && x->operands[0]->size == 1)
        x = x->operands[0];
    return x;
}

static bool is_sum(const ir_node *x) { return x->op == IR_REDUCE && x->attrs[0] == IR_ADD && x->size == 1; }

/* The builder leaves out a sum of one term; all that shows is that a scalar comes from a value with axes. */
static bool is_total(const ir_node *x, const ir_node *quotient) { return is_sum(x) || (x->rank && !quotient->rank); }

/* Whether x is that op, with a second operand that is the same on all ranks. */
static bool has_common_side(const cut *c, const ir_node *x, ir_op op) {
    return x->op == op && !flags_of(c, x->operands[1]);
}

/* Whether the terms of a sum were divided by a number that may be the count of rows. A mean that leaves the rows apart
 * has divided by something else. */
static bool are_shares_of_a_mean(const cut *c, const ir_node *terms) {
    while (terms->op == IR_RESHAPE || terms->op == IR_CAST) terms = terms->operands[0];
    if (!has_common_side(c, terms, IR_DIV)) return false;
    const ir_node *dividend = terms->operands[0];
    int64_t averaged = dividend->op == IR_REDUCE && dividend->size ? dividend->operands[0]->size / dividend->size : 1;
    return terms->shape[0] == 1 || !ir_is_value(terms->operands[1], (double)averaged);
}

static bool reads_a_parameter(ir_node *x) {
    ir_list nodes = ir_walk(&x->graph->scratch, 1, &x, NULL);
    EACH (n, nodes)
        if (n->op == IR_PARAMETER && !ir_find_variable(n->graph, n->name)->untrained) return true;
    return false;
}

/* What a rank multiplies its values by, and what it adds to the total weight. */
typedef struct weighting {
    ir_node *factor, *weight;
} weighting;

static weighting weighting_for(const cut *c, const step_half *half) {
    ir_graph *g = c->g;
    ir_node *given = ir_full(g, c->dtype, IR_NO_DIMS, half->weight);
    ir_node *loss = half->loss ? names_get(&g->outputs_by_name, half->loss) : given;
    if (!loss) ir_fail(g, "the graph has no output \"%s\"", half->loss);
    if (loss->size != 1) ir_fail(g, "the loss \"%s\" is %s, not one number", half->loss, IR_TYPE(loss));
    loss = origin_of_number(loss);
    if (is_sum(loss) && !are_shares_of_a_mean(c, loss->operands[0]))
        return (weighting){ir_like(given, 1), ir_like(given, 0)};
    if (loss->op != IR_DIV || !is_total(origin_of_number(loss->operands[0]), loss)) return (weighting){given, given};
    ir_node *divisor = loss->operands[1], *count = origin_of_number(divisor);
    if (has_common_side(c, count, IR_MAX) || has_common_side(c, count, IR_ADD))
        count = origin_of_number(count->operands[0]); /* kept above 0 */
    if (!is_total(count, loss) || flags_of(c, count) != OF_ONE_RANK || reads_a_parameter(count))
        return (weighting){given, given};
    return (weighting){ir_cast(ir_reshape(divisor, IR_NO_DIMS), c->dtype),
                       ir_cast(ir_reshape(count, IR_NO_DIMS), c->dtype)};
}

/* With a factor of 0, a rank adds 0 even though its loss is 0 / 0. */
static void keep_first_half(const cut *c, weighting w) {
    ir_graph *g = c->g;
    ir_node **parts = ir_nodes(g, c->means.count + 1);
    EACH (mean, c->means) {
        g->origin = mean->origin;
        ir_node *flat = ir_cast(ir_reshape(mean->operands[0], IR_DIMS(mean->size)), c->dtype);
        parts[mean_at] = ir_binary(IR_SCALE, ir_broadcast(w.factor, ir_dims_of(flat)), flat);
    }
    parts[c->means.count] = ir_reshape(w.weight, IR_DIMS(1));
    ir_add_output(g, BUFFER_NAME, ir_concat(c->means.count + 1, parts, 0));
}

static void keep_second_half(const cut *c, ir_list read) {
    ir_graph *g = c->g;
    ir_list inputs = g->inputs;
    int64_t size = 0, start = 0;
    EACH (mean, c->means) size += mean->size;
    g->inputs = (ir_list){0};
    g->inputs_by_name = (name_table){0};
    g->origin = c->means.items[0]->origin;
    ir_node *buffer = ir_declare(g, IR_INPUT, BUFFER_NAME, c->dtype, 1, (int64_t[]){size + 1});
    EACH (input, inputs)
        EACH (n, read)
            if (n == input) ir_declare(g, IR_INPUT, n->name, n->dtype, n->rank, n->shape);
    ir_node *total = ir_reshape(ir_slice(buffer, 0, size, 1, 1), IR_NO_DIMS);
    total = ir_select(ir_with(IR_EQ, total, 0), ir_like(total, 1), total);
    ir_node *share = ir_binary(IR_DIV, ir_like(total, 1), total);
    ir_rewriter r = ir_rewriter_for(g, NULL, NULL, false);
    EACH (mean, c->means) {
        ir_node *sum = ir_reshape(ir_slice(buffer, 0, start, mean->size, 1), ir_dims_of(mean));
        ir_map_put(&r.map, mean, ir_cast(ir_binary(IR_MUL, sum, ir_broadcast(share, ir_dims_of(mean))), mean->dtype));
        start += mean->size;
    }
    for (int i = 0; i < g->outputs.count; i++) g->outputs.items[i].value = ir_rewrite(&r, g->outputs.items[i].value);
    EACH (v, g->variables)
        if (v->update) v->update = ir_rewrite(&r, v->update);
}

void split_step(ir_graph *g, void *context) {
    const step_half *half = context;
    cut c = find_cut(g);
    check_cut(&c);
    ir_list read = second_half(&c);
    weighting w = weighting_for(&c, half);
    const ir_output *outputs = g->outputs.items;
    int output_count = g->outputs.count;
    memset(&g->outputs, 0, sizeof g->outputs);
    g->outputs_by_name = (name_table){0};
    for (int i = 0; i < output_count; i++)
        if ((bool)(flags_of(&c, outputs[i].value) & AFTER_MEAN) == half->second)
            ir_add_output(g, outputs[i].name, outputs[i].value);
    EACH (v, g->variables)
        if (is_assigned_first(&c, v) == half->second) v->update = NULL;
    if (half->second)
        keep_second_half(&c, read);
    else
        keep_first_half(&c, w);
    g->origin = NULL;
}
