/* Spells out run-time lengths in fixed shapes. What sums over an axis gets its identity past the length, parts are
 * joined at run-time offsets, and dense tensors are packed and unpacked. That alone is correct. It also leaves hints of
 * what need not be computed, which only the planner reads. */
#include "passes/graph/lengths/hints.h"
#include <math.h>

/* ---- The rules. `old` has the lengths, and `in` the new operands. ---- */

static ir_node *limit(ir_rewriter *r, const ir_node *old, ir_node *x) {
    for (int d = 0; d < old->rank; d++) {
        const ir_node *own = ir_length_of(old->operands[0], d), *wanted = ir_length_of(old, d);
        if (!own || (wanted && ir_length_at_most(wanted, own))) continue;
        x = hinted(masked(x, d, length_in(r, old->operands[0], d), zero_of(x)), d, length_in(r, old, d));
    }
    return old->lengths ? ir_add_with_lengths(IR_HINT, x, lengths_in(r, old)) : x;
}

/* Only the outermost axis may have a length. */
static bool is_dense(const ir_node *x) {
    int64_t outer = 1;
    for (int d = 0; d < x->rank; outer *= x->shape[d++])
        if (outer > 1 && ir_length_of(x, d)) return false;
    return true;
}

/* Of a dense tensor's room, it reads only the start. */
static ir_node *unpacked(ir_rewriter *r, const ir_node *old, ir_node *x) {
    ir_node *copy = ir_add_with_lengths(IR_UNPACK, ir_reshape(x, ir_dims_of(old)), lengths_in(r, old));
    if (x->op == IR_INPUT || x->op == IR_PACK || ir_failed(r->into)) return copy;

    ir_node *operands[1 + IR_MAX_RANK], *count = ir_length(r->into, 1);
    for (int d = 1; d <= old->rank; d++) count = ir_binary(IR_MUL, count, operands[d] = copy->operands[d]);
    while (x->op == IR_RESHAPE) x = x->operands[0];
    operands[0] = hinted(ir_reshape(x, IR_DIMS(x->size)), 0, count);
    return ir_with_operands(copy, operands);
}

/* Whether it only takes back the repacking before it. */
static bool is_a_return(const ir_node *n) {
    const ir_node *first = n->operands[0]->op == IR_REPACK ? n->operands[0]->operands[0] : NULL;
    if (!first || !first->lengths || !ir_same_shape(first, n)) return false;
    for (int d = 0; d < n->rank; d++)
        if (!ir_same_length(ir_length_of(first, d), ir_length_of(n, d))) return false;
    return true;
}

/* What `x`, the new form of `old`, was unpacked from; or NULL. */
static ir_node *dense_source(ir_rewriter *r, const ir_node *old, ir_node *x) {
    while (x->op == IR_HINT) x = x->operands[0];
    if (old->op != IR_REPACK || x->op != IR_UNPACK) return NULL;
    for (int d = 0; d < old->rank; d++)
        if (!ir_same_length(x->operands[1 + d], ir_rewrite(r, ir_size_of(old, d)))) return NULL;

    for (x = x->operands[0]; x->op == IR_RESHAPE;) x = x->operands[0];
    return x->op == IR_PACK || x->op == IR_INPUT ? x : NULL;
}

/* An input is no larger than its real size, so nothing but an unpacking may read it. */
static ir_node *repack(ir_rewriter *r, const ir_node *old, const ir_node *n) {
    if (is_a_return(old)) return ir_rewrite(r, old->operands[0]->operands[0]);
    ir_node *x = n->operands[0], *source = old->lengths ? dense_source(r, old->operands[0], x) : NULL;
    if (source)
        x = source;
    else if (!is_dense(old->operands[0]))
        x = ir_add_with_lengths(IR_PACK, x, lengths_in(r, old->operands[0]));

    if (!is_dense(old) || x->op == IR_INPUT) return unpacked(r, old, x);
    return ir_add_with_lengths(IR_HINT, ir_reshape(x, ir_dims_of(n)), lengths_in(r, old));
}

static void mask_factors(ir_rewriter *r, const ir_node *old, ir_node **in) {
    ir_dims labels[2] = {ir_contract_labels(old, 0), ir_contract_labels(old, 1)};
    for (int d = 0; d < labels[0].rank; d++)
        for (int other = 0; labels[0].at[d] >= old->rank && other < labels[1].rank; other++) {
            if (labels[1].at[other] != labels[0].at[d]) continue;
            ir_node *length = length_in(r, old->operands[0], d);
            if (!length) length = length_in(r, old->operands[1], other);
            in[0] = masked_for_sum(in[0], d, length, zero_of(old));
            in[1] = masked_for_sum(in[1], other, length, zero_of(old));
        }
}

/* The last value that exists is written again in place of the others, which lets a cache change in place. If there is
 * none, that is the base's own first row. masks.c takes that back where a loop can stop at the length. */
static ir_node *overwritten(ir_node *const *in, int axis, ir_node *terms) {
    ir_node *rows = rows_up_to(in[2], axis, terms);
    ir_node *all = ir_concat(2, (ir_node *[]){ir_slice(in[0], axis, 0, 1, 1), in[2]}, axis);
    ir_node *values = ir_gather(all, ir_broadcast(rows, ir_dims_of(in[2])), axis);

    ir_node *places = in[1];
    while (places->op == IR_BROADCAST && places->operands[0]->shape[axis] > 1) places = places->operands[0];
    places = ir_gather(ir_pad_zeros(places, axis, 1, 0), ir_broadcast(rows, ir_dims_of(places)), axis);
    return ir_scatter(in[0], ir_broadcast(places, ir_dims_of(values)), values, axis, false);
}

/* Such a base will lose its hints, so the result needs its own. */
static bool is_a_constant(const ir_node *x) {
    while (x->op == IR_HINT || x->op == IR_CAST || x->op == IR_RESHAPE) x = x->operands[0];
    return ir_is_splat(x, &(scalar){0});
}

static ir_node *scatter(ir_rewriter *r, const ir_node *old, ir_node **in) {
    int axis = (int)old->attrs[0];
    ir_node *terms = length_in(r, old->operands[ir_length_of(old->operands[1], axis) ? 1 : 2], axis), *x;
    if (!terms || !old->size)
        x = ir_scatter(in[0], in[1], in[2], axis, old->attrs[1]);
    else if (old->attrs[1])
        x = ir_scatter(in[0], hinted(in[1], axis, NULL), masked_for_sum(in[2], axis, terms, zero_of(old)), axis, true);
    else
        x = overwritten(in, axis, terms);
    return old->lengths && is_a_constant(in[0]) ? ir_add_with_lengths(IR_HINT, x, lengths_in(r, old)) : x;
}

/* The scalar that fills all the parts from `first` on, or NULL. */
static ir_node *padding_from(const ir_node *old, ir_node *const *in, int first) {
    ir_node *fill = NULL;
    for (int i = first; i < old->operand_count; i++) {
        ir_node *own = in[i]->op == IR_BROADCAST ? in[i]->operands[0] : in[i];
        if (!in[i]->size) continue;
        if (own->size != 1 || (fill && fill != ir_reshape(own, IR_NO_DIMS))) return NULL;
        fill = ir_reshape(own, IR_NO_DIMS);
    }
    return fill;
}

static ir_node *joined_at_offsets(ir_rewriter *r, const ir_node *old, ir_node *const *in, int axis) {
    ir_node *places = places_along(old, axis, length_in(r, old, axis)), *joined = NULL, *start = ir_length(r->into, 0);
    for (int i = 0; i < old->operand_count; i++) {
        if (!in[i]->size) continue;
        ir_node *part = ir_gather(
            in[i], ir_broadcast(ir_binary(IR_SUB, places, for_each_place(start, places)), ir_dims_of(old)), axis);
        joined = joined ? ir_select(ir_broadcast(is_before(places, start), ir_dims_of(old)), joined, part) : part;
        start = ir_length_sum(start, 1, ir_rewrite(r, ir_size_of(old->operands[i], axis)));
    }
    return joined;
}

/* The mask goes under the same padding of other axes, so that all of it is one copy. */
static ir_node *padded_past(ir_node *x, int axis, ir_node *length, int64_t after, ir_node *fill) {
    ir_node *own = x->op == IR_BROADCAST ? x->operands[0] : x;
    if (own->size == 1 && ir_reshape(own, IR_NO_DIMS) == fill) return x;
    if (x->op != IR_CONCAT || x->attrs[0] == axis || x->operand_count > 3)
        return hinted(masked(x, axis, length, fill), axis, ir_length_plus(length, after));

    ir_node *parts[3];
    for (int i = 0; i < x->operand_count; i++) parts[i] = padded_past(x->operands[i], axis, length, after, fill);
    return ir_with_operands(x, parts);
}

/* Padding stays a concatenation: its value also takes the place of the first elements that do not exist. */
static ir_node *concat(ir_rewriter *r, const ir_node *old, ir_node **in) {
    int axis = (int)old->attrs[0], first = 0;
    if (!ir_length_of(old, axis) || !old->size) return NULL;
    while (!ir_length_of(old->operands[first], axis)) first++;
    int64_t after = 0;
    for (int i = first + 1; i < old->operand_count; i++) after += old->operands[i]->shape[axis];
    if (!after) return NULL;

    ir_node *fill = padding_from(old, in, first + 1), *length = length_in(r, old->operands[first], axis);
    if (!fill) return joined_at_offsets(r, old, in, axis);
    in[first] = padded_past(in[first], axis, length, after, fill);
    return NULL;
}

/* NULL, if changing the operands is all. */
static ir_node *respelled(ir_rewriter *r, const ir_node *old, const ir_node *n, ir_node **in) {
    const ir_node *x = old->operands[0];
    switch (old->op) {
    case IR_LIMIT: return limit(r, old, in[0]);
    case IR_REPACK: return repack(r, old, n);
    case IR_SCATTER: return scatter(r, old, in);
    case IR_CONCAT: return concat(r, old, in);
    case IR_CONTRACT: mask_factors(r, old, in); return NULL;
    case IR_REDUCE:
        for (int d = 0; d < x->rank; d++)
            if (old->attrs[1] >> d & 1)
                in[0] = masked_for_sum(in[0], d, length_in(r, x, d),
                                       ir_scalar(r->into, x->dtype, ir_identity((ir_op)old->attrs[0], x->dtype)));
        return NULL;
    case IR_ARGSORT: {
        scalar last = dtype_is_float(x->dtype) ? (scalar){.f = NAN} : scalar_highest(x->dtype);
        in[0] = masked(in[0], x->rank - 1, length_in(r, x, x->rank - 1), ir_scalar(r->into, x->dtype, last));
        return hinted(ir_with_operands(n, in), x->rank - 1, length_in(r, x, x->rank - 1));
    }
    default: return NULL;
    }
}

/* A hint is the exact length. That of padding and its windows is so already, and convolutions look for them. */
static ir_node *exactly_hinted(ir_rewriter *r, const ir_node *old, ir_node *x) {
    bool is_exact = x->op == IR_CONCAT || (x->op == IR_RESHAPE ? x->operands[0] : x)->op == IR_WINDOW;
    for (int d = 0; d < old->rank; d++)
        if (ir_length_of(old, d) && !(is_exact && ir_length_of(x, d))) x = hinted(x, d, length_in(r, old, d));
    return x;
}

/* Later passes would not look through a check in the midst of the graph. Those outside bodies are put off, to a chain
 * that one of the graph's results then carries. */
typedef struct checks {
    ir_map outside_bodies, conditions;
    ir_node *chain; /* true, behind them all; or NULL */
} checks;

static void put_off(checks *all, ir_node *holds, const char *message) {
    if (ir_map_get(&all->conditions, holds)) return;
    ir_map_put(&all->conditions, holds, holds);
    all->chain = ir_check(all->chain ? all->chain : ir_full(holds->graph, KN_BOOL, IR_NO_DIMS, 1), holds, message);
}

static ir_node *checked(ir_rewriter *r, const ir_node *old, ir_node *x, ir_node *holds) {
    checks *all = r->context;
    if (!ir_map_get(&all->outside_bodies, old)) return ir_check(x, holds, IR_UNEQUAL_LENGTHS);
    put_off(all, holds, IR_UNEQUAL_LENGTHS);
    return x;
}

/* An input's length has to lie in its range even if no result depends on it. */
static void check_unread_lengths(ir_graph *g, checks *all) {
    EACH (input, g->inputs)
        for (int d = 0; d < input->rank; d++) {
            const ir_node *length = ir_length_of(ir_input_value(input), d);
            if (!length || length->op != IR_CHECK || ir_map_get(&all->outside_bodies, length)) continue;
            g->origin = length->origin;
            put_off(all, length->operands[1], length->name);
        }
}

/* The smallest that is not packed, of which there is one: a packed output has its shape beside it. */
static ir_node **carrier_of_checks(ir_graph *g) {
    ir_node **best = NULL;
    for (ir_output *out = g->outputs.items; out < g->outputs.items + g->outputs.count; out++) {
        const ir_node *x = out->value->op == IR_RESHAPE ? out->value->operands[0] : out->value;
        if (x->op != IR_PACK && (!best || !(*best)->size || (x->size && x->size < (*best)->size))) best = &out->value;
    }
    EACH (v, g->variables)
        if (v->update && (!best || !(*best)->size)) best = &v->update;
    return best;
}

static ir_node *remove_rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    bool has_any = ir_op_takes_lengths(old->op);
    for (int i = 0; i < old->operand_count; i++) has_any |= old->operands[i]->lengths != NULL;
    if (!has_any) return NULL;

    ir_node **in = ir_nodes(r->into, old->operand_count), *holds = NULL;
    for (int i = 0; i < old->operand_count; i++) in[i] = described->operands[i];
    ir_node *result = respelled(r, old, described, in);
    result = exactly_hinted(r, old, result ? result : ir_with_operands(described, in));

    infer_lengths(r->into, old, &holds);
    return holds ? checked(r, old, result, ir_rewrite(r, holds)) : result;
}

/* A repacking only keeps the order, so the value before it is packed in its place. */
static ir_node *packed_output(ir_rewriter *r, const ir_node *old, ir_node *x) {
    const ir_node *source = dense_source(r, old, x);
    if (!source || source->op != IR_PACK) return ir_add_with_lengths(IR_PACK, x, lengths_in(r, old));

    ir_lengths lengths = {0};
    for (int d = 0; d < source->rank; d++) lengths.at[d] = source->operands[1 + d];
    return ir_reshape(ir_add_with_lengths(IR_PACK, source->operands[0], lengths), ir_dims_of(old));
}

void remove_lengths(ir_graph *g, void *unused) {
    (void)unused;
    if (!g->has_lengths) return;
    ir_list roots = ir_roots(&g->scratch, g), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    checks all = {ir_set_of(&g->scratch, nodes), .conditions.arena = &g->scratch};
    check_unread_lengths(g, &all);

    ir_rewriter r = ir_rewriter_for(g, remove_rule, &all, true);
    for (int i = 0; i < g->outputs.count; i++) {
        ir_output *out = &g->outputs.items[i];
        ir_node *old = out->value;
        for (; is_check_of_sizes(old) && old->rank; old = old->operands[0]) {
            ir_node *holds = ir_rewrite(&r, old->operands[1]);
            g->origin = old->origin;
            put_off(&all, holds, old->name);
        }

        out->value = ir_rewrite(&r, old);
        g->origin = old->origin;
        if (old->lengths) out->value = packed_output(&r, old, out->value);
    }
    EACH (v, g->variables)
        if (v->update) v->update = ir_rewrite(&r, v->update);

    ir_node **carrier = all.chain ? carrier_of_checks(g) : NULL;
    if (carrier) *carrier = ir_check(*carrier, all.chain, IR_UNEQUAL_LENGTHS);
}
