/* Forward and reverse differentiation: one sweep over the nodes that vary, applying each one's rule. */
#include "passes/transform/transform.h"

static bool has_partials(const ir_node *n) {
    return ir_kind(n) == IR_ELEMENTWISE && n->op != IR_CAST && n->op != IR_COMPLEX && n->op != IR_REAL &&
           n->op != IR_IMAG;
}

static bool is_nonlinear_reduction(const ir_node *n) { return n->op == IR_REDUCE && n->attrs[0] != IR_ADD; }

/* Operands that steer an op, such as indices, rather than flow through it. */
static bool steers(const ir_node *n, int operand) {
    return !dtype_is_inexact(n->operands[operand]->dtype) || operand >= ir_value_operands(n);
}

static ir_node *tangent_of(ir_node *n, ir_node **tangents) {
    ir_node *sum = NULL;
    if (is_nonlinear_reduction(n))
        return ir_reduce(IR_ADD, times_reduce_partial(n, tangents[0]), (unsigned)n->attrs[1]);
    if (n->op == IR_CONTRACT) {
        if (tangents[0]) sum = ir_with_operands(n, (ir_node *[]){tangents[0], n->operands[1]});
        return ir_sum_of(sum, tangents[1] ? ir_with_operands(n, (ir_node *[]){n->operands[0], tangents[1]}) : NULL);
    }
    if (has_partials(n) && n->op != IR_SELECT) {
        for (int i = 0; i < n->operand_count; i++) {
            if (!tangents[i]) continue;
            bool by_zeroed_factor = n->op == IR_SCALE && i == 1;
            sum = ir_sum_of(sum, by_zeroed_factor ? ir_binary(IR_SCALE, n->operands[0], tangents[1])
                                                  : times_partial(n, i, tangents[i]));
        }
        return sum;
    }
    for (int i = 0; i < n->operand_count; i++)
        tangents[i] = steers(n, i) ? n->operands[i] : or_zero(tangents[i], n->operands[i]);
    return ir_with_operands(n, tangents);
}

ir_node **forward_derivative(ir_graph *g, paired inputs, int output_count, ir_node *const *outputs) {
    ir_map tangents = {.arena = &g->scratch};
    ir_node **sources = ir_nodes(g, inputs.count);
    ir_origin *origin = g->origin;
    for (int i = 0; i < inputs.count; i++) {
        if (!inputs.companions[i]) continue;
        sources[i] = inputs.values[i];
        ir_map_put(&tangents, sources[i],
                   ir_sum_of(ir_map_get(&tangents, sources[i]), ir_with_lengths_of(inputs.companions[i], sources[i])));
    }
    dependence d = find_dependence(g, true, inputs.count, sources, output_count, outputs);
    EACH (n, d.nodes) {
        if (!varies(&d, n) || n->op == IR_DETACH || n->op == IR_BITCAST) continue;
        ir_node **given = ir_nodes(g, n->operand_count);
        bool any = false;
        for (int i = 0; i < n->operand_count; i++) {
            if (n->op == IR_RESULT || !steers(n, i)) given[i] = ir_map_get(&tangents, n->operands[i]);
            any |= given[i] != NULL;
        }
        if (!any) continue;
        g->origin = n->origin;
        if (ir_kind(n) == IR_CONTROL) { /* its entry is the array of its results' tangents */
            ir_map_put(&tangents, n, (void *)forward_control(n, ir_map_get(&d.marks, n), given));
            continue;
        }
        ir_node *tangent = n->op == IR_RESULT ? ((ir_node **)given[0])[n->attrs[0]] : tangent_of(n, given);
        ir_map_put(&tangents, n, ir_sum_of(ir_map_get(&tangents, n), tangent ? ir_with_lengths_of(tangent, n) : NULL));
    }
    g->origin = origin;
    ir_node **results = ir_nodes(g, output_count);
    for (int i = 0; i < output_count; i++) results[i] = ir_map_get(&tangents, outputs[i]);
    return results;
}

/* The sum of two concatenations that are zero wherever the other is not, as the cotangents of separate slices are,
 * is a concatenation of their pieces. NULL for any other two values. */
static ir_node *interleave_pieces(ir_node *a, ir_node *b) {
    if (a->op != IR_CONCAT || b->op != IR_CONCAT || a->attrs[0] != b->attrs[0] || ir_length_of(a, (int)a->attrs[0]))
        return NULL;
    int axis = (int)a->attrs[0], next[2] = {0, 0};
    int64_t start[2] = {0, 0}, filled = 0;
    ir_node *sides[2] = {a, b};
    ir_list pieces = {0};
    while (next[0] < a->operand_count || next[1] < b->operand_count) {
        int side = next[0] == a->operand_count || (next[1] < b->operand_count && start[1] < start[0]);
        ir_node *piece = sides[side]->operands[next[side]++];
        int64_t from = start[side];
        start[side] += piece->shape[axis];
        if (ir_is_value(piece, 0)) continue;
        if (from < filled) return NULL;
        if (from > filled)
            push_node(&pieces, ir_full(a->graph, a->dtype, ir_dims_with(ir_dims_of(a), axis, from - filled), 0));
        push_node(&pieces, piece);
        filled = start[side];
    }
    if (filled < a->shape[axis] || !pieces.count)
        push_node(&pieces, ir_full(a->graph, a->dtype, ir_dims_with(ir_dims_of(a), axis, a->shape[axis] - filled), 0));
    return ir_concat(pieces.count, pieces.items, axis);
}

static void accumulate(ir_map *cotangents, ir_node *n, ir_node *more) {
    if (!more) return;
    more = ir_with_lengths_of(more, n);
    ir_node *so_far = ir_map_get(cotangents, n), *joined = so_far ? interleave_pieces(so_far, more) : NULL;
    ir_map_put(cotangents, n, joined ? ir_with_lengths_of(joined, n) : ir_sum_of(so_far, more));
}

static ir_node *cotangent_of(ir_node *n, int operand, ir_node *ct) {
    if (has_partials(n)) return times_partial(n, operand, ct);
    ct = transpose_linear(n, operand, ct);
    return ct && is_nonlinear_reduction(n) ? times_reduce_partial(n, ct) : ct;
}

static void pull_back(const dependence *d, ir_map *cotangents, ir_node *n, void *cotangent) {
    if (n->op == IR_RESULT) { /* a control op's entry is the array of its results' cotangents */
        ir_node *control = n->operands[0];
        const control_marks *marks = ir_map_get(&d->marks, control);
        if (!marks || !marks->results[n->attrs[0]]) return;
        if (!ir_map_get(cotangents, control))
            ir_map_put(cotangents, control, (void *)ir_nodes(n->graph, control->bodies[0]->result_count));
        ((ir_node **)ir_map_get(cotangents, control))[n->attrs[0]] = cotangent;
        return;
    }
    ir_node **given =
        ir_kind(n) == IR_CONTROL ? reverse_control(n, ir_map_get(&d->marks, n), (ir_node **)cotangent) : NULL;
    for (int i = 0; i < n->operand_count; i++)
        if (varies(d, n->operands[i]) && !steers(n, i))
            accumulate(cotangents, n->operands[i], given ? given[i] : cotangent_of(n, i, cotangent));
}

ir_node **reverse_derivative(ir_graph *g, paired outputs, int input_count, ir_node *const *inputs) {
    ir_map cotangents = {.arena = &g->scratch};
    ir_origin *origin = g->origin;
    dependence d = find_dependence(g, true, input_count, inputs, outputs.count, outputs.values);
    for (int i = 0; i < outputs.count; i++) accumulate(&cotangents, outputs.values[i], outputs.companions[i]);
    for (int at = d.nodes.count - 1; at >= 0; at--) {
        ir_node *n = d.nodes.items[at];
        void *cotangent = ir_map_get(&cotangents, n);
        if (!cotangent || !varies(&d, n) || n->op == IR_DETACH || n->op == IR_BITCAST) continue;
        g->origin = ir_gradient_origin(g, n->origin);
        pull_back(&d, &cotangents, n, cotangent);
    }
    g->origin = origin;
    ir_node **results = ir_nodes(g, input_count);
    for (int i = 0; i < input_count; i++) results[i] = inputs[i] ? ir_map_get(&cotangents, inputs[i]) : NULL;
    return results;
}
