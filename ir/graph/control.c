/* Shape rules for the ops that have bodies. */
#include "ir/graph/shapes.h"
#include "ir/graph/walk.h"

static bool same_types(ir_graph *g, const char *what, int count, ir_node *const *a, ir_node *const *b) {
    for (int i = 0; i < count; i++)
        if (!ir_same_type(a[i], b[i]))
            return IR_REFUSE(g, "%s %d is %s in one place and %s in another", what, i, IR_TYPE(a[i]), IR_TYPE(b[i]));
    return true;
}

static bool malformed(ir_graph *g, const ir_node *n) { return IR_REFUSE(g, "malformed %s", ir_ops[n->op].name); }
static bool is_scalar(const ir_node *n, kn_dtype dtype) { return n->rank == 0 && n->dtype == dtype; }

static bool takes(ir_graph *g, const ir_node *n, const ir_body *body, int first) {
    if (body->argument_count != n->operand_count - first) return malformed(g, n);
    return !body->argument_count ||
           same_types(g, "argument", body->argument_count, n->operands + first, body->arguments);
}

static bool check_call(ir_graph *g, const ir_node *n) {
    const ir_body *body = n->bodies[0], *rule = n->bodies[1];
    if (n->attr_count != 1 || n->attrs[0] < 0 || n->attrs[0] > IR_CALL_EQUIVALENT ||
        (n->attrs[0] == IR_CALL_CHECKPOINT) != !rule)
        return malformed(g, n);
    if (!takes(g, n, body, 0)) return false;
    if (!rule) return true;
    int inputs = body->argument_count, outputs = body->result_count;
    if (rule->argument_count != inputs + 2 * outputs || rule->result_count != inputs) return malformed(g, n);
    return same_types(g, "argument", inputs, body->arguments, rule->arguments) &&
           same_types(g, "result", outputs, body->results, rule->arguments + inputs) &&
           same_types(g, "cotangent", outputs, body->results, rule->arguments + inputs + outputs) &&
           same_types(g, "gradient", inputs, body->arguments, rule->results);
}

static bool check_scan(ir_graph *g, const ir_node *n) {
    const ir_body *body = n->bodies[0];
    if (n->attr_count != 4 || body->argument_count != n->operand_count - 1 || !is_scalar(n->operands[0], KN_I64))
        return malformed(g, n);
    int64_t length = n->attrs[IR_SCAN_LENGTH], carries = n->attrs[IR_SCAN_CARRIES];
    int64_t sequences = n->attrs[IR_SCAN_SEQUENCES];
    if (dims_size(1, &length) < 0 || carries < 0 || carries > body->result_count || sequences < 0 ||
        sequences > body->argument_count - carries || n->attrs[IR_SCAN_REVERSED] & ~INT64_C(1))
        return malformed(g, n);
    for (int i = 0; i < body->argument_count; i++) {
        const ir_node *outer = n->operands[1 + i], *inner = body->arguments[i];
        int lead = i >= carries && i < carries + sequences;
        if (outer->dtype != inner->dtype || outer->rank < lead || (lead && outer->shape[0] != length) ||
            !dims_equal(outer->rank - lead, outer->shape + lead, inner->rank, inner->shape))
            return IR_REFUSE(g, "operand %s does not fit the body's argument %s in a scan of %lld steps",
                             IR_TYPE(outer), IR_TYPE(inner), (long long)length);
    }
    return same_types(g, "carry", (int)carries, body->arguments, body->results);
}

static bool check_while(ir_graph *g, const ir_node *n) {
    const ir_body *body = n->bodies[0];
    if (body->result_count < 1 || body->result_count > body->argument_count || !is_scalar(body->results[0], KN_BOOL))
        return malformed(g, n);
    if (n->attr_count > 1 || (n->attr_count && n->attrs[0] < 0)) return malformed(g, n);
    return takes(g, n, body, 0) && same_types(g, "carry", body->result_count, body->arguments, body->results);
}

static bool check_cond(ir_graph *g, const ir_node *n) {
    const ir_body *yes = n->bodies[0], *no = n->bodies[1];
    if (!no || n->attr_count || n->operand_count < 1 || !is_scalar(n->operands[0], KN_BOOL) ||
        yes->result_count != no->result_count)
        return malformed(g, n);
    return takes(g, n, yes, 1) && takes(g, n, no, 1) &&
           same_types(g, "result", yes->result_count, yes->results, no->results);
}

static bool infer_result(ir_graph *g, ir_node *n, int64_t *shape) {
    const ir_node *control = n->operands[0];
    if (n->attr_count != 1 || n->attrs[0] < 0 || n->attrs[0] >= control->bodies[0]->result_count)
        return malformed(g, n);
    const ir_node *inner = control->bodies[0]->results[n->attrs[0]];
    if (control->op == IR_SCAN && n->attrs[0] >= control->attrs[IR_SCAN_CARRIES])
        shape[n->rank++] = control->attrs[IR_SCAN_LENGTH];
    if (n->rank + inner->rank > IR_MAX_RANK) return IR_REFUSE(g, "stacking %s gives too many axes", IR_TYPE(inner));
    for (int d = 0; d < inner->rank; d++) shape[n->rank++] = inner->shape[d];
    n->dtype = inner->dtype;
    return true;
}

bool ir_infer_control(ir_graph *g, ir_node *n, int64_t *shape) {
    n->dtype = KN_BOOL; /* a control op has no value of its own */
    n->rank = 0;
    n->shape = shape;
    if (n->op == IR_RESULT) return infer_result(g, n, shape);
    if (!n->bodies[0] || (n->bodies[1] && n->op != IR_CALL && n->op != IR_COND)) return malformed(g, n);
    if (n->op == IR_CALL) return check_call(g, n);
    if (n->op == IR_SCAN) return check_scan(g, n);
    if (n->op == IR_WHILE) return check_while(g, n);
    if (n->op == IR_COND) return check_cond(g, n);
    return n->name && !n->attr_count ? takes(g, n, n->bodies[0], 0) : malformed(g, n);
}

void ir_check_body(ir_graph *g, void *context) {
    ir_body *body = context;
    ir_map own = {.arena = &g->scratch};
    for (int i = 0; i < body->argument_count; i++) {
        ir_node *argument = body->arguments[i];
        if (argument->op != IR_ARGUMENT || ir_map_get(&own, argument)) ir_fail(g, "a body has malformed arguments");
        ir_map_put(&own, argument, argument);
    }
    for (int i = 0; i < body->result_count; i++)
        if (body->results[i]->graph != g || ir_kind(body->results[i]) == IR_CONTROL)
            ir_fail(g, "a body's result is not a value of its graph");
    ir_list nodes = ir_walk(&g->scratch, body->result_count, body->results, NULL);
    body->nesting = 1;
    body->size = nodes.count;
    body->full_size = ir_check_full_size(g, nodes);
    EACH (n, nodes) {
        if (ir_kind(n) == IR_SOURCE && n->op != IR_CONSTANT && n->op != IR_IOTA && !ir_map_get(&own, n))
            ir_fail(g, "a body uses the outer %s %s, which is not among its arguments", ir_ops[n->op].name, IR_TYPE(n));
        for (int b = 0; b < 2 && n->bodies[b]; b++)
            body->nesting = (int)max64(body->nesting, n->bodies[b]->nesting + 1);
    }
    if (body->nesting > IR_MAX_NESTING) ir_fail(g, "bodies nest more than %d deep", IR_MAX_NESTING);
}
