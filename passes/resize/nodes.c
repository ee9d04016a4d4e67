/* Each node is made again, and those that have rows get the new number of them. Rows spread forwards from the inputs.
 * Where they meet a value that never saw an input, such as a broadcast bias or a dropout mask, that value is stretched:
 * made once more for this use, since equal computations are one node and another use may not mean the batch. */
#include "passes/resize/resize.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST_STRETCH = 400, DEEPEST_NUMBER = 12 };

void refuse_resizing(resizer *r, const char *why) {
    r->request->refused = true;
    ir_fail(r->into, "the batch cannot go from %lld to %lld rows: %s", (long long)r->from, (long long)r->to, why);
    abort(); /* not reached: a failure ends the pass */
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

/* The second operand of a check or a barrier only has to be computed. */
static int shaping_operands(const ir_node *n) {
    return n->op == IR_CHECK || n->op == IR_BARRIER ? 1 : n->operand_count;
}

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
    if (n->op == IR_IOTA) return remake(r, n, NULL, digit);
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
    for (const resized *form = own; form; form = form->stretched)
        if (same_digit(form->digit, digit)) return form->node;
    if (own->digit.inner) refuse_resizing(s->r, "rows are combined with other rows, or with something of their number");
    if (++s->r->depth > DEEPEST_STRETCH) refuse_resizing(s->r, "a value for each row takes too many steps to make");
    resized *form = ARENA_NEW(&s->r->into->scratch, resized, 1);
    form->node = stretch(s, n, digit);
    form->digit = digit;
    form->stretched = own->stretched;
    own->stretched = form;
    s->r->depth--;
    return form->node;
}

/* How many elements are added up in each element of `n`. */
static int64_t terms_of(const ir_node *n) {
    int64_t terms = 1;
    if (n->op != IR_CONTRACT && (n->op != IR_REDUCE || n->attrs[0] != IR_ADD)) return 0;
    for (int d = 0; d < n->operands[0]->rank; d++)
        if (axis_label(n, 0, d) >= n->rank) terms *= n->operands[0]->shape[d];
    return terms;
}

/* The one number that a value is made from, as in `rows * classes` or `1.0 / rows`; else NaN. */
static double number_in(const ir_node *n, int depth) {
    if (n->op == IR_CONSTANT && n->size == 1 && !dtype_is_complex(n->dtype))
        return scalar_cast(scalar_load(n->dtype, n->data, 0), n->dtype, KN_F64).f;
    bool passes = n->op == IR_BROADCAST || n->op == IR_RESHAPE || n->op == IR_WEAK || n->op == IR_CAST;
    if (!depth || (!passes && n->op != IR_MUL && n->op != IR_DIV)) return NAN;
    double first = number_in(n->operands[0], depth - 1);
    if (!passes && !isnan(first)) {
        double second = number_in(n->operands[1], depth - 1);
        first = n->op == IR_MUL ? first * second : first / second;
    }
    return dtype_is_integer(n->dtype) ? trunc(first) : first;
}

static bool near(double a, double b) { return fabs(a - b) <= 1e-6 * fabs(b); }

/* It corrects the variance that it keeps by count / (count - 1). */
static bool in_batch_norm(const ir_node *n) {
    const char *op = n->origin && n->origin->op ? n->origin->op : "";
    return strcmp(op, "batch_norm") == 0 || strcmp(op, "BatchNormalization") == 0;
}

/* Whether dividing a sum of `terms` terms by `count` averages over the rows, and perhaps over other axes too. */
static bool counts_rows(const resizer *r, double count, int64_t terms) {
    return count >= (double)r->from && count < 1.5 * (double)terms && near(count, round(count)) &&
           llround(count) % r->from == 0 && terms % llround(count) == 0;
}

/* The shapes of a graph are numbers like any other by now, so counts are known by their place and their value. */
static resized recount(resize_scope *s, const ir_node *n, resized made, int side) {
    resizer *r = s->r;
    double c = dtype_is_float(n->dtype) ? number_in(n->operands[1 - side], DEEPEST_NUMBER) : NAN;
    double terms = (double)made.terms, new_terms = terms / (double)r->from * (double)r->to;
    ir_node *x = found(s, n->operands[side])->node;
    if (n->op == IR_DIV && !made.averaged && counts_rows(r, c, made.terms))
        c = c / (double)r->from * (double)r->to;
    else if (n->op == IR_DIV && !made.averaged && c == terms - 1)
        c = new_terms - 1;
    else if (n->op == IR_MUL && made.averaged && in_batch_norm(n) && c != 1 && near(c, terms / (terms - 1)))
        c = new_terms / (new_terms - 1);
    else if (n->op == IR_MUL && !made.averaged && counts_rows(r, fabs(1 / c), made.terms))
        refuse_resizing(r, "a sum over it is multiplied by a number that may or may not be meant as 1 / rows");
    else
        return made;
    if (c == 0 || isinf(c)) refuse_resizing(r, "a variance needs more than one value");
    return (resized){.node = ir_with(n->op, x, c), .terms = made.terms, .averaged = true};
}

static resized resize_without_rows(resize_scope *s, const ir_node *n) {
    ir_node **operands = ir_nodes(s->r->into, n->operand_count);
    resized made = {0};
    int side = 0;
    for (int i = 0; i < n->operand_count; i++) {
        const resized *x = found(s, n->operands[i]);
        operands[i] = x->node;
        if (i >= shaping_operands(n) || !x->terms || (made.terms && x->averaged)) continue;
        made = (resized){.terms = x->terms, .averaged = x->averaged};
        side = i;
    }
    made.node = remake(s->r, n, operands, NO_ROWS);
    if (!made.averaged && terms_of(n) && __builtin_mul_overflow(made.terms, terms_of(n), &made.terms)) made.terms = 0;
    return made.terms && (n->op == IR_MUL || (n->op == IR_DIV && side == 0)) ? recount(s, n, made, side) : made;
}

static resized resize_node(resize_scope *s, const ir_node *n) {
    if (ir_kind(n) == IR_CONTROL) return resize_control(s, n);
    if (n->op == IR_RESULT) return found(s, n->operands[0])->results[n->attrs[0]];
    for (int i = 0; i < shaping_operands(n); i++) {
        const resized *x = found(s, n->operands[i]);
        if (!x->digit.inner) continue;
        /* The derivative of a mean has its count where nothing tells it from other numbers. */
        if (!s->body && n->origin && n->origin->backward)
            refuse_resizing(s->r, "the graph holds derivatives; set the batch size before taking them");
        if (n->op == IR_RESHAPE) {
            row_digit digit = through_reshape(s->r, n->operands[0], x->digit, n);
            return (resized){.node = remake(s->r, n, &x->node, digit), .digit = digit};
        }
        int label = axis_label(n, i, x->digit.axis);
        if (label == TIED) refuse_resizing(s->r, "it is sliced, joined, indexed or scanned along its rows");
        ir_node *node = remake_along(s, n, label, x->digit.inner);
        if (label < n->rank) return (resized){.node = node, .digit = {label, x->digit.inner}};
        return (resized){.node = node, .terms = terms_of(n)};
    }
    return resize_without_rows(s, n);
}

void resize_nodes(resize_scope *s, int count, ir_node *const *roots) {
    resizer *r = s->r;
    ir_origin *outer = r->into->origin;
    ir_list order = ir_walk(&r->into->scratch, count, roots, &s->map);
    EACH (n, order) {
        if (n->origin && !r->origins[n->origin->id]) r->origins[n->origin->id] = ir_add_origin(r->into, *n->origin);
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
