/* Resizing ops that have bodies. Where the rows are in the arguments and results is found by going over the bodies
 * until nothing changes: a loop's first carry may be zeros, and only get rows from what the loop adds to it. */
#include "passes/graph/bodies.h"
#include "passes/resize/resize.h"

typedef struct signature {
    row_digit *arguments; /* of body 0, followed by its results twice: so also the arguments of a call's rule */
    row_digit *results;
    bool changed;
} signature;

static void learn(signature *known, row_digit *slot, row_digit digit) {
    if (slot->inner || !digit.inner) return;
    *slot = digit;
    known->changed = true;
}

/* NULL if it has to be done again. */
static const ir_body *resize_body(resizer *r, const ir_body *body, signature *known, row_digit *results) {
    resize_scope s = {r, {.arena = &r->into->scratch}, body, known->arguments, false};
    ir_node **arguments = ir_nodes(r->into, body->argument_count), **made = ir_nodes(r->into, body->result_count);
    int count = 0;
    for (int i = 0; i < body->argument_count; i++) {
        const ir_node *old = body->arguments[i];
        arguments[i] = ir_argument(r->into, old->dtype, resized_shape(r, old, s.digits[i]));
        put_resized(&s, old, (resized){.node = arguments[i], .digit = s.digits[i]});
        count += s.digits[i].inner != 0;
    }
    resize_nodes(&s, body->result_count, body->results);
    for (int i = 0; i < body->result_count; i++) {
        const resized *result = ir_map_get(&s.map, body->results[i]);
        learn(known, &results[i], result->digit);
        made[i] = with_digit(&s, body->results[i], results[i]);
    }
    for (int i = 0; i < body->argument_count; i++) count -= s.digits[i].inner != 0;
    if (s.again && !count) refuse_resizing(r, "an argument of a loop or call has rows along two axes");
    known->changed |= s.again;
    return s.again ? NULL : ir_add_body(r->into, body->argument_count, arguments, body->result_count, made);
}

static row_digit shifted(row_digit digit, int axes) {
    return digit.inner ? (row_digit){digit.axis + axes, digit.inner} : NO_ROWS;
}

static void unite(signature *known, row_digit *a, row_digit *b) {
    learn(known, a, *b);
    learn(known, b, *a);
}

static void resize_bodies(resizer *r, const ir_node *n, signature *known, const ir_body **bodies) {
    int result_count = n->bodies[0]->result_count;
    do {
        known->changed = false;
        bodies[0] = resize_body(r, n->bodies[0], known, known->results);
        for (int i = 0; i < carry_count(n); i++) unite(known, &known->arguments[i], &known->results[i]);
        for (int i = 0; i < result_count; i++) unite(known, &known->results[i], &known->results[result_count + i]);
        if (n->bodies[1] && !known->changed)
            bodies[1] = resize_body(r, n->bodies[1], known, n->op == IR_CALL ? known->arguments : known->results);
    } while (known->changed);
}

resized resize_control(resize_scope *s, const ir_node *n) {
    ir_graph *g = s->r->into;
    int argument_count = n->bodies[0]->argument_count, result_count = n->bodies[0]->result_count;
    int lead = leading_operands(n);
    signature known = {.arguments = ARENA_NEW(&g->scratch, row_digit, argument_count + 2 * result_count)};
    known.results = known.arguments + argument_count;
    for (int i = 0; i < argument_count; i++) {
        row_digit digit = ((const resized *)ir_map_get(&s->map, n->operands[lead + i]))->digit;
        if (digit.inner && n->op == IR_EXTERN) {
            if (!s->r->marks) refuse_resizing(s->r, "an op written in C knows the sizes it gets");
            mark_rows(s->r, n, HIDES_ROWS);
        }
        if (digit.inner && is_sequence(n, i) && digit.axis == 0) refuse_resizing(s->r, "a loop runs over its rows");
        known.arguments[i] = shifted(digit, -is_sequence(n, i));
    }
    resized *results = ARENA_NEW(&g->scratch, resized, result_count);
    ir_node described = *n, **operands = ir_nodes(g, n->operand_count);
    resize_bodies(s->r, n, &known, described.bodies);
    for (int i = 0; i < n->operand_count; i++)
        operands[i] = with_digit(s, n->operands[i],
                                 i < lead ? NO_ROWS : shifted(known.arguments[i - lead], is_sequence(n, i - lead)));
    described.operands = operands;
    ir_node *control = ir_add(g, &described);
    for (int i = 0; i < result_count; i++) {
        results[i].node = ir_result(control, i);
        results[i].digit = shifted(known.results[i], n->op == IR_SCAN && i >= carry_count(n));
    }
    return (resized){.node = control, .results = results};
}
