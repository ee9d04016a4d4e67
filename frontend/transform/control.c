/* Loops and branches: the user's function is called on new arguments, and what it built is closed into a body. */
#include "frontend/transform/function.h"
#include "passes/transform/transform.h"
#include <inttypes.h>

static int64_t scan_length(ir_graph *g, const kn_scan_options *o) {
    int64_t length = o->length < 0 && o->sequence_count ? kn_dim(o->sequences[0], 0) : o->length;
    if (length < 0) ir_fail(g, "a scan with no sequence needs a length");
    for (int i = 0; i < o->sequence_count; i++)
        if (o->sequences[i]->rank == 0 || o->sequences[i]->shape[0] != length)
            ir_fail(g, "sequence %d is %s, but the length is %" PRId64, i, IR_TYPE(o->sequences[i]), length);
    if (o->steps && (o->steps->graph != g || o->steps->rank != 0 || !dtype_is_integer(o->steps->dtype)))
        ir_fail(g, "the number of steps must be an integer scalar, not %s", IR_TYPE(o->steps));
    return length;
}

/* x with the lengths of `like`. It may have no others, nor any where that has none. */
static ir_node *fitted_to(ir_node *x, const ir_node *like, const char *what) {
    if (ir_failed(x->graph)) return x;
    for (int d = 0; d < x->rank; d++)
        if (ir_length_of(x, d) && !ir_length_of(like, d))
            ir_fail(x->graph, "%s has a run-time length on axis %d of %s, which it did not have before", what, d,
                    IR_TYPE(x));
    return ir_fitted_to(x, ir_lengths_of(like));
}

typedef struct step_values {
    int carry_count, result_count;
    const kn_value *first; /* as the user gave them */
    kn_value *carries, *results;
} step_values;

/* A carry needs its type before the step is built. If f32 then turns out too narrow, only the user can say so. */
static void check_digits(ir_graph *g, void *context) {
    const step_values *s = context;
    for (int i = 0; i < s->carry_count; i++) {
        if (!is_weak_float(s->first[i])) continue;
        dependence d = find_dependence(g, true, 1, &s->carries[i], s->result_count, s->results);
        EACH (n, d.nodes)
            if (n->op == IR_CAST && dtype_part(n->dtype) == KN_F64 && dtype_part(n->operands[0]->dtype) == KN_F32 &&
                varies(&d, n->operands[0]))
                ir_fail(g,
                        "carry %d starts as a C number, and so is %s, but the step uses it in f64; name its type with "
                        "kn_cast",
                        i, IR_TYPE(s->carries[i]));
    }
}

static void match_carries(ir_graph *g, step_values s) {
    const kn_value *carries = s.carries;
    kn_value *next = s.results;
    ir_guarded(g, check_digits, &s);
    for (int i = 0; i < s.carry_count; i++) {
        next[i] = adopted(next[i], carries[i]);
        if (!ir_same_type(carries[i], next[i]))
            ir_fail(g, "carry %d is %s before a step, but %s after it", i, IR_TYPE(carries[i]), IR_TYPE(next[i]));
        next[i] = fitted_to(next[i], carries[i], "a carry after a step");
    }
}

static kn_value *add_scan(ir_graph *g, kn_function step, void *context, const kn_scan_options *o) {
    if (!check_values(g, "carry", o->carry_count, o->carries) ||
        !check_values(g, "sequence", o->sequence_count, o->sequences))
        return NULL;
    int carries = o->carry_count, own = carries + o->sequence_count, result_count = carries + o->stacked_count;
    int64_t length = scan_length(g, o);
    kn_value *operands = new_values(g, own + 2), *arguments = new_values(g, own + 1);
    kn_value *shown = new_values(g, own), *results = new_values(g, result_count);
    if (!operands || !arguments || !shown || !results) return NULL;
    operands[0] = o->steps ? kn_cast(o->steps, KN_I64) : ir_scalar(g, KN_I64, (scalar){.i = length});
    for (int i = 0; i < own; i++)
        operands[1 + i] = i < carries ? settled(o->carries[i]) : at_full_precision(o->sequences[i - carries]);
    operands[1 + own] = numbered_steps(g, length, o->sequence_count, operands + 1 + carries);
    ir_node *rows = ir_length_of(operands[1 + own], 0);
    if (rows) operands[0] = o->steps ? ir_binary(IR_MIN, operands[0], rows) : rows;
    ir_closure closure = open_closure(g, 1);
    for (int i = 0; i <= own; i++)
        arguments[i] =
            ir_argument(g, operands[1 + i]->dtype, ir_dims_remove(ir_dims_of(operands[1 + i]), i < carries ? -1 : 0));
    closure.counter = arguments[own];
    for (int i = 0; i < own; i++)
        shown[i] = i < carries
                       ? ir_with_lengths_of(arguments[i], operands[1 + i])
                       : weak_like(with_lengths_of_a_row(arguments[i], operands[1 + i]), o->sequences[i - carries]);
    call_user(g, step, context, shown, result_count, results);
    match_carries(g, (step_values){carries, result_count, o->carries, shown, results});
    closure.regions[0] = (ir_region){own + 1, result_count, arguments, results, NULL};
    return add_closed(g, &closure,
                      (ir_node){.op = IR_SCAN,
                                .operand_count = own + 2,
                                .operands = operands,
                                .attr_count = 4,
                                .attrs = (int64_t[]){length, carries, o->sequence_count + 1, o->reverse}});
}

kn_value kn_scan(kn_graph *g, kn_function step, void *context, const kn_scan_options *given, kn_value *results) {
    kn_scan_options o = KN_SCAN_DEFAULTS;
    bool initialised = READ_OPTIONS(o, given);
    if (!initialised || o.carry_count < 0 || o.stacked_count < 0 || o.carry_count + o.stacked_count < 1) {
        if (!begin_in(g, "scan")) return refused_in(g);
        return refuse(&g->poison, "%s",
                      initialised ? "a scan needs a carry or a stacked result" : OPTIONS_FAULT(given));
    }
    if (!begin_several(g, "scan", o.carry_count + o.stacked_count, results)) return refused_in(g);
    return end_several(g, o.carry_count + o.stacked_count, add_scan(g, step, context, &o), results);
}

static ir_node *truth_of(ir_node *x, const char *what) {
    if (x->size != 1) return ir_fail(x->graph, "the %s must have one element, but is %s", what, IR_TYPE(x));
    return ir_reshape(kn_cast(x, KN_BOOL), IR_NO_DIMS);
}

/* A while loop carries whether to go on, then the user's values, then the number of steps so far. This fills in the
 * first from the others. */
static void decide(ir_graph *g, kn_function condition, void *context, const kn_while_options *o, kn_value *carries) {
    kn_value *own = new_values(g, o->carry_count), verdict = &g->poison;
    for (int i = 0; own && i < o->carry_count; i++) own[i] = ir_fresh(carries[1 + i]);
    call_user(g, condition, context, own, 1, &verdict);
    carries[0] = truth_of(verdict, "condition");
    if (o->bound < 0) return;
    ir_node *steps = carries[1 + o->carry_count];
    carries[0] = ir_binary(IR_AND, carries[0], ir_binary(IR_LT, steps, ir_like_bits(steps, (uint64_t)o->bound)));
}

static kn_value *add_while(ir_graph *g, kn_function condition, kn_function step, void *context,
                           const kn_while_options *o) {
    if (!check_values(g, "carry", o->carry_count, o->carries)) return NULL;
    if (o->bound < -1) ir_fail(g, "a bound of %" PRId64 " is negative; -1 stands for none", o->bound);
    int count = o->carry_count + 2;
    kn_value *first = new_values(g, count), *arguments = new_values(g, count), *next = new_values(g, count);
    kn_value *shown = new_values(g, count);
    if (!first || !arguments || !next || !shown) return NULL;
    for (int i = 0; i < o->carry_count; i++) first[1 + i] = settled(o->carries[i]);
    first[count - 1] = ir_full(g, KN_I64, IR_NO_DIMS, 0);
    decide(g, condition, context, o, first);
    ir_closure closure = open_closure(g, 1);
    for (int i = 0; i < count; i++) arguments[i] = ir_argument_like(first[i]);
    closure.counter = arguments[count - 1];
    for (int i = 0; i < o->carry_count; i++) shown[i] = ir_with_lengths_of(arguments[1 + i], first[1 + i]);
    call_user(g, step, context, shown, o->carry_count, next + 1);
    match_carries(g, (step_values){o->carry_count, o->carry_count, o->carries, shown, next + 1});
    next[count - 1] = ir_with(IR_ADD, closure.counter, 1);
    decide(g, condition, context, o, next);
    closure.regions[0] = (ir_region){count, count, arguments, next, NULL};
    return add_closed(g, &closure,
                      (ir_node){.op = IR_WHILE,
                                .operand_count = count,
                                .operands = first,
                                .attr_count = o->bound >= 0,
                                .attrs = &o->bound});
}

kn_value kn_while(kn_graph *g, kn_function condition, kn_function step, void *context, const kn_while_options *given,
                  kn_value *results) {
    kn_while_options o = KN_WHILE_DEFAULTS;
    bool initialised = READ_OPTIONS(o, given);
    if (!initialised || o.carry_count < 1) {
        if (!begin_in(g, "while")) return refused_in(g);
        return refuse(&g->poison, "%s", initialised ? "a while loop needs a carry" : OPTIONS_FAULT(given));
    }
    if (!begin_several(g, "while", o.carry_count, results)) return refused_in(g);
    kn_value *carries = add_while(g, condition, step, context, &o);
    return end_several(g, o.carry_count, carries ? carries + 1 : NULL, results);
}

static void match_branches(const ir_region *yes, const ir_region *no) {
    for (int i = 0; i < yes->result_count; i++) {
        kn_value both[] = {yes->results[i], no->results[i]};
        bool only_numbers = both[0]->op == IR_WEAK && both[1]->op == IR_WEAK;
        if (only_numbers) unify(2, both, AS_STORED);
        yes->results[i] = adopted(both[0], both[1]);
        no->results[i] = adopted(both[1], both[0]);
        if (only_numbers && dtype_is_inexact(both[0]->dtype)) yes->results[i] = ir_unary(IR_WEAK, both[0]);
        if (!ir_same_type(yes->results[i], no->results[i]))
            ir_fail(both[0]->graph, "result %d is %s in one branch, but %s in the other", i, IR_TYPE(yes->results[i]),
                    IR_TYPE(no->results[i]));
        if (no->results[i]->lengths && !yes->results[i]->lengths)
            yes->results[i] = ir_with_lengths_of(yes->results[i], no->results[i]);
        no->results[i] = fitted_to(no->results[i], yes->results[i], "a result of the second branch");
    }
}

kn_value kn_cond(kn_value predicate, kn_function yes, kn_function no, void *context, int count,
                 const kn_value *operands, int result_count, kn_value *results) {
    ir_graph *g = graph_among("cond", 1, &predicate, count, operands);
    if (!begin_several(g, "cond", result_count, results)) return refused_in(g);
    kn_value *all = check_values(g, "predicate", 1, &predicate) && check_values(g, "operand", count, operands)
                        ? new_values(g, count + 1)
                        : NULL;
    if (!all) return end_several(g, result_count, NULL, results);
    all[0] = truth_of(predicate, "predicate");
    for (int i = 0; i < count; i++) all[1 + i] = operands[i];
    ir_closure closure = open_closure(g, 2);
    if (!build_region(g, yes, context, count, all + 1, result_count, &closure.regions[0]) ||
        !build_region(g, no, context, count, all + 1, result_count, &closure.regions[1]))
        return end_several(g, result_count, NULL, results);
    match_branches(&closure.regions[0], &closure.regions[1]);
    kn_value *chosen = add_closed(g, &closure, (ir_node){.op = IR_COND, .operand_count = count + 1, .operands = all});
    return end_several(g, result_count, chosen, results);
}
