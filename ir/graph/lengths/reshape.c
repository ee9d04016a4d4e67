/* The lengths after a reshape. An axis is a product of factors, each fixed or a length, and a reshape groups them anew.
 * The length of a merged axis is spelled MIN(a, its bound) * MIN(b, its bound) * 4, so it can be taken apart again. */
#include "ir/graph/lengths/rules.h"
#include <inttypes.h>

enum { MOST_FACTORS = 3 * IR_MAX_RANK };

typedef struct factor {
    ir_node *length; /* NULL if it is fixed */
    int64_t bound;
} factor;

typedef struct factor_list {
    int count, next;
    factor at[MOST_FACTORS];
} factor_list;

static bool push_factor(factor_list *list, factor f) {
    factor *last = list->count ? &list->at[list->count - 1] : NULL;
    if (f.bound == 1 && !f.length) return true;
    if (last && !last->length && !f.length)
        last->bound *= f.bound;
    else if (list->count < MOST_FACTORS)
        list->at[list->count++] = f;
    else
        return false;
    return true;
}

/* `*room` is what the bounds still have to make up. */
static bool push_spelled(factor_list *list, const ir_node *x, int64_t *room, int depth) {
    if (x->op == IR_MUL)
        return depth < IR_MAX_RANK && push_spelled(list, x->operands[0], room, depth + 1) &&
               x->operands[1]->op != IR_MUL && push_spelled(list, x->operands[1], room, depth);
    scalar bound;
    if (!ir_is_splat(x->op == IR_MIN ? x->operands[1] : x, &bound) || bound.i < 1 || *room % bound.i) return false;
    *room /= bound.i;
    return push_factor(list, (factor){x->op == IR_MIN ? x->operands[0] : NULL, bound.i});
}

static factor_list factors_of(const ir_node *x, int first, int end) {
    factor_list list = {0};
    for (int d = first; d < end; d++) {
        ir_node *length = ir_length_of(x, d);
        factor_list tried = list;
        int64_t room = x->shape[d];
        bool has_room = list.count < MOST_FACTORS - 2 * IR_MAX_RANK;
        if (length && length->op == IR_MUL && has_room && push_spelled(&tried, length, &room, 0) && room == 1)
            list = tried;
        else
            push_factor(&list, (factor){length, x->shape[d]});
    }
    return list;
}

/* The next factor, or as much of it as divides `room`; with a bound of 0 if there is none such. */
static factor take_factor(factor_list *list, int64_t room) {
    if (list->next == list->count) return (factor){0};
    factor *f = &list->at[list->next], *after = list->next + 1 < list->count ? f + 1 : NULL;
    if (room % f->bound == 0) return list->at[list->next++];

    if (f->bound % room && f->length && after && !after->length) {
        *after =
            (factor){ir_length_sum(ir_length(f->length->graph, 0), after->bound, f->length), f->bound * after->bound};
        f = &list->at[++list->next];
        if (room % f->bound == 0) return list->at[list->next++];
    }
    if (f->bound % room) return (factor){0};

    factor taken = {f->length ? ir_length_quotient(f->length, ir_length(f->length->graph, f->bound / room)) : NULL,
                    room};
    *f = (factor){NULL, f->bound / room};
    return taken;
}

static ir_node *spelled(ir_graph *g, factor f) {
    return f.length ? ir_binary(IR_MIN, f.length, ir_length(g, f.bound)) : ir_length(g, f.bound);
}

/* Before a length is divided, it takes in what it can use of the fixed factor outside it: 2 * n always makes pairs.
 * Returns by how much that leaves more room. */
static int64_t lend_to_length(factor_list *own, factor_list *list, int64_t room) {
    factor *outer = own->count ? &own->at[own->count - 1] : NULL, *f = &list->at[list->next];
    if (!outer || outer->length || list->next == list->count || !f->length || f->bound % room ||
        ir_length_divides(f->length, f->bound / room))
        return 1;

    int64_t lent = gcd64(outer->bound, f->bound / room);
    *f = (factor){ir_length_sum(ir_length(f->length->graph, 0), lent, f->length), lent * f->bound};
    outer->bound /= lent;
    own->count -= outer->bound == 1;
    return lent;
}

static ir_node *take_axis(const ir_node *n, factor_list *list, int64_t size) {
    ir_graph *g = n->operands[0]->graph;
    factor_list own = {0};
    for (int64_t room = size; room > 1;) {
        room *= lend_to_length(&own, list, room);
        factor f = take_factor(list, room);
        if (!f.bound || !push_factor(&own, f))
            return ir_fail(g, "%s has a run-time length, which no axis of %s can take", IR_TYPE(n->operands[0]),
                           IR_TYPE(n));
        room /= f.bound;
    }
    if (own.count < 2) return own.at[0].length;

    ir_node *product = spelled(g, own.at[0]);
    for (int i = 1; i < own.count; i++) product = ir_binary(IR_MUL, product, spelled(g, own.at[i]));
    return product;
}

static int64_t period_of(const ir_node *x, int axis) { return dims_size(x->rank - axis, x->shape + axis); }

/* The axis of `n` after which its elements repeat as they do after that axis of its operand; or -1. */
static int axis_with_period(const ir_node *n, int axis) {
    for (int d = 0; d < n->rank; d++)
        if (n->shape[d] > 1 && period_of(n, d) == period_of(n->operands[0], axis)) return d;
    return -1;
}

/* A hint may be too long, or be lost. */
static void reshape_hints(const ir_node *n, ir_lengths *lengths) {
    const ir_node *x = n->operands[0];
    for (int d = 0; d < x->rank; d++) {
        int own = ir_length_of(x, d) ? axis_with_period(n, d) : -1;
        if (own < 0) continue;
        ir_node *hint = ir_length_of(x, d);
        int64_t from = period_of(x, d + 1), to = period_of(n, own + 1);
        if (from % to == 0) lengths->at[own] = ir_length_sum(ir_length(x->graph, 0), from / to, hint);
        if (from < to && to % from == 0) lengths->at[own] = ir_steps_below(hint, to / from);
    }
}

/* With no element to go by, the axes that stay at either end keep theirs. Those between are reshaped by themselves, if
 * they have elements. */
static void reshape_nothing(const ir_node *n, ir_lengths *lengths) {
    const ir_node *x = n->operands[0];
    int common = (int)min64(n->rank, x->rank), front = 0, back = 0;
    for (; front < common && n->shape[front] == x->shape[front]; front++) lengths->at[front] = ir_length_of(x, front);
    for (; back < common - front && n->shape[n->rank - 1 - back] == x->shape[x->rank - 1 - back]; back++)
        lengths->at[n->rank - 1 - back] = ir_length_of(x, x->rank - 1 - back);

    int64_t between = dims_size(x->rank - back - front, x->shape + front);
    if (!between || between != dims_size(n->rank - back - front, n->shape + front)) return;
    factor_list list = factors_of(x, front, x->rank - back);
    for (int d = front; d < n->rank - back && !ir_failed(x->graph); d++)
        lengths->at[d] = take_axis(n, &list, n->shape[d]);
}

bool reshape_lengths(const ir_node *n, ir_lengths *lengths) {
    const ir_node *x = n->operands[0];
    if (!x->size || x->lengths->are_hints) {
        (x->size ? reshape_hints : reshape_nothing)(n, lengths);
        return true;
    }

    factor_list list = factors_of(x, 0, x->rank);
    int unmatched = 0;
    for (int d = 0; d < n->rank && !ir_failed(x->graph); d++) {
        lengths->at[d] = take_axis(n, &list, n->shape[d]);
        unmatched += lengths->at[d] != NULL;
    }
    for (int d = 0; d < x->rank; d++) {
        int own = ir_length_of(x, d) ? axis_with_period(n, d) : -1;
        if (ir_length_of(x, d) && (own < 0 || !lengths->at[own])) return false;
        if (own >= 0 && n->shape[own] == x->shape[d]) lengths->at[own] = ir_length_of(x, d);
        unmatched -= own >= 0;
    }
    return unmatched == 0;
}
