/* Each node is made again, and those that have rows get the new number of them. Rows spread forwards from the inputs.
 * Where they meet a value that never saw an input, such as a broadcast bias or a dropout mask, that value is stretched:
 * made once more for this use, since equal computations are one node and another use may not mean the batch. */
#include "ir/graph/counts.h"
#include "passes/resize/resize.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST_STRETCH = 400 };

void refuse_resizing(resizer *r, const char *why) {
    r->request->refused = true;
    ir_fail(r->into, "%s: %s", r->complaint, why);
    abort(); /* not reached: a failure ends the pass */
}

void mark_rows(resizer *r, const ir_node *n, int flags) {
    if (!r->marks) return;
    if (!ir_map_get(r->marks, n)) ir_map_put(r->marks, n, ARENA_NEW(r->marks->arena, int, 1));
    *(int *)ir_map_get(r->marks, n) |= flags;
}

ir_dims resized_shape(const resizer *r, const ir_node *n, row_digit digit) {
    ir_dims shape = ir_dims_of(n);
    if (digit.inner && __builtin_mul_overflow(shape.at[digit.axis] / r->from, r->to, &shape.at[digit.axis]))
        ir_fail(r->into, "the batch is too large for %s", IR_TYPE(n));
    return shape;
}

static resized *found(const resize_scope *s, const ir_node *n) { return ir_map_get(&s->map, n); }

static ir_node *remake(resizer *r, const ir_node *n, ir_node *const *operands, row_digit digit) {
    ir_dims shape = resized_shape(r, n, digit);
    ir_node described = *n;
    described.operands = operands;
    described.shape = shape.at;
    return ir_add(r->into, &described);
}

/* The second operand of a check only has to be computed. */
static int shaping_operands(const ir_node *n) { return n->op == IR_CHECK ? 1 : ir_value_operands(n); }

/* Makes `n` with rows on every axis that has this label. */
static ir_node *remake_along(resize_scope *s, const ir_node *n, int label, int64_t inner) {
    ir_node **operands = ir_nodes(s->r->into, n->operand_count);
    bool reached = n->op == IR_BROADCAST;
    for (int i = 0; i < n->operand_count; i++) {
        row_digit digit = NO_ROWS;
        for (int d = 0; i < shaping_operands(n) && d < n->operands[i]->rank; d++)
            if (axis_label(n, i, d) == label) digit = (row_digit){d, inner};
        reached |= digit.inner != 0;
        operands[i] = i < shaping_operands(n) ? with_digit(s, n->operands[i], digit) : found(s, n->operands[i])->node;
    }
    if (!reached) refuse_resizing(s->r, "it makes a value whose rows are put together one by one");
    return remake(s->r, n, operands, label < n->rank ? (row_digit){label, inner} : NO_ROWS);
}

static row_digit through_reshape(resizer *r, const ir_node *from, row_digit digit, const ir_node *to) {
    digit = reshaped_digit(from, digit, r->from, to);
    if (!digit.inner) refuse_resizing(r, "a reshape splits it");
    return digit;
}

static ir_node *stretch_constant(resizer *r, const ir_node *n, ir_node *copy, row_digit digit) {
    if (!same_in_each_row(n, digit, r->from)) refuse_resizing(r, "a constant differs from row to row");
    int64_t outer = dims_size(digit.axis + 1, n->shape) / (digit.inner * r->from);
    int64_t row = n->size ? n->size / (outer * r->from) : 0;
    ir_node *first = ir_slice(ir_reshape(copy, IR_DIMS(outer, r->from, row)), 1, 0, 1, 1);
    return ir_reshape(ir_broadcast(first, IR_DIMS(outer, r->to, row)), resized_shape(r, n, digit));
}

static ir_node *stretch(resize_scope *s, const ir_node *n, row_digit digit) {
    resizer *r = s->r;
    r->met_numbers |= n->op == IR_IOTA;
    if (n->op == IR_IOTA) return remake(r, n, NULL, digit);
    if (n->op == IR_STATE && r->marks) {
        mark_rows(r, n, HAS_ROWS);
        return found(s, n)->node;
    }
    if (n->op == IR_CONSTANT) return stretch_constant(r, n, found(s, n)->node, digit);
    if (n->op == IR_ARGUMENT) {
        for (int i = 0; i < s->body->argument_count; i++)
            if (s->body->arguments[i] == n && !s->digits[i].inner) s->digits[i] = digit;
        s->again = true;
        return ir_argument(r->into, n->dtype, resized_shape(r, n, digit));
    }
    if (ir_kind(n) == IR_SOURCE) {
        char why[300];
        snprintf(why, sizeof why, "the %s \"%s\" has a part for each row", ir_ops[n->op].name, n->name);
        refuse_resizing(r, why);
    }
    if (n->op == IR_RESULT) refuse_resizing(r, "a loop or call that reads no input makes a value for each row");
    if (n->op != IR_RESHAPE) return remake_along(s, n, digit.axis, digit.inner);
    ir_node *x = with_digit(s, n->operands[0], through_reshape(r, n, digit, n->operands[0]));
    return remake(r, n, &x, digit);
}

ir_node *with_digit(resize_scope *s, const ir_node *n, row_digit digit) {
    resized *own = found(s, n);
    for (const resized *form = own; form; form = form->stretched) {
        if (!same_digit(form->digit, digit)) continue;
        s->r->met_numbers |= form->numbered;
        return form->node;
    }
    if (own->digit.inner) refuse_resizing(s->r, "rows are combined with other rows, or with something of their number");
    if (++s->r->depth > DEEPEST_STRETCH) refuse_resizing(s->r, "a value for each row takes too many steps to make");
    resized *form = ARENA_NEW(&s->r->into->scratch, resized, 1);
    bool met_earlier = s->r->met_numbers;
    s->r->met_numbers = false;
    form->node = stretch(s, n, digit);
    form->numbered = s->r->met_numbers;
    s->r->met_numbers |= met_earlier;
    form->digit = digit;
    form->stretched = own->stretched;
    own->stretched = form;
    s->r->depth--;
    return form->node;
}

static resized resize_without_rows(resize_scope *s, const ir_node *n) {
    ir_node **operands = ir_nodes(s->r->into, n->operand_count);
    for (int i = 0; i < n->operand_count; i++) operands[i] = found(s, n->operands[i])->node;
    return (resized){.node = remake(s->r, n, operands, NO_ROWS)};
}

static resized resize_count(resize_scope *s, const ir_node *n) {
    resizer *r = s->r;
    resized made = resize_without_rows(s, n);
    int64_t axes = n->attrs[0], old = ir_count_value(n);
    if (axes == IR_UNKNOWN_AXES && (r->from != r->to || r->marks) && (r->from > 1 || old == 1) &&
        (old % r->from == 0 || old % r->from == r->from - 1))
        refuse_resizing(r, "the graph was saved in format 1, which does not say whether this number counts the rows");

    row_digit digit = found(s, n->operands[0])->digit;
    if (!digit.inner || !(axes >> digit.axis & 1)) return made;
    if (ir_count_value(made.node) == 1 && n->origin && strcmp(n->origin->op, "batch_norm") == 0)
        refuse_resizing(r, "statistics need more than one value in each channel");
    mark_rows(r, n, COUNTS_ROWS);
    made.counts_rows = true;
    made.counted = axes == 1 << digit.axis ? digit.inner : 0;
    return made;
}

static resized resize_along(resize_scope *s, const ir_node *n, int label, int64_t inner) {
    s->r->met_numbers = false;
    ir_node *node = remake_along(s, n, label, inner);
    mark_rows(s->r, n, (label < n->rank ? HAS_ROWS : COMBINES_ROWS) | (s->r->met_numbers ? NUMBERS_ROWS : 0));
    return (resized){.node = node, .digit = label < n->rank ? (row_digit){label, inner} : NO_ROWS};
}

static resized resize_node(resize_scope *s, const ir_node *n) {
    if (ir_kind(n) == IR_CONTROL) return resize_control(s, n);
    if (n->op == IR_RESULT) return found(s, n->operands[0])->results[n->attrs[0]];
    if (n->op == IR_COUNT) return resize_count(s, n);
    if (n->op == IR_EXTENT && found(s, n->operands[1])->counts_rows) {
        int64_t inner = found(s, n->operands[1])->counted;
        if (ir_is_built_for(n) || !inner) refuse_resizing(s->r, FIXED_BY_ROWS);
        return resize_along(s, n, (int)n->attrs[0], inner);
    }

    for (int i = 0; i < shaping_operands(n); i++) {
        const resized *x = found(s, n->operands[i]);
        if (!x->digit.inner) continue;
        if (n->op == IR_RESHAPE) {
            row_digit digit = through_reshape(s->r, n->operands[0], x->digit, n);
            mark_rows(s->r, n, HAS_ROWS);
            return (resized){.node = remake(s->r, n, &x->node, digit), .digit = digit};
        }
        int label = axis_label(n, i, x->digit.axis);
        if (label == TIED) refuse_resizing(s->r, "it is sliced, joined, indexed or scanned along its rows");
        return resize_along(s, n, label, x->digit.inner);
    }
    return resize_without_rows(s, n);
}

void resize_nodes(resize_scope *s, int count, ir_node *const *roots) {
    resizer *r = s->r;
    ir_origin *outer = r->into->origin;
    ir_list order = ir_walk(&r->into->scratch, count, roots, &s->map);
    EACH (n, order) {
        if (n->origin && !r->origins[n->origin->id])
            r->origins[n->origin->id] = n->graph == r->into ? n->origin : ir_add_origin(r->into, *n->origin);
        r->into->origin = n->origin ? r->origins[n->origin->id] : NULL;
        put_resized(s, n, resize_node(s, n));
    }
    r->into->origin = outer;
}

void put_resized(resize_scope *s, const ir_node *n, resized made) {
    resized *kept = ARENA_NEW(&s->r->into->scratch, resized, 1);
    *kept = made;
    ir_map_put(&s->map, n, kept);
}
