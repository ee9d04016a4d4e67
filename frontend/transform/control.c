/* Loops: the user's function is called once, on new arguments, and what it built is closed into a body. */
#include "frontend/ops/call.h"
#include "ir/graph/closure.h"
#include <inttypes.h>

static bool check_values(ir_graph *g, const char *what, int count, const kn_value *values) {
    for (int i = 0; i < count; i++)
        if (!values || !values[i] || values[i]->graph != g) ir_fail(g, "%s %d is not a value of this graph", what, i);
    if (count < 0) ir_fail(g, "a count of %d is negative", count);
    return !ir_failed(g);
}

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

kn_value kn_scan(kn_graph *g, kn_function step, void *context, const kn_scan_options *given, kn_value *results) {
    kn_scan_options o = KN_SCAN_DEFAULTS;
    bool initialised = READ_OPTIONS(o, given);
    int carries = o.carry_count, own = carries + o.sequence_count, result_count = carries + o.stacked_count;
    for (int i = 0; results && i < result_count; i++) results[i] = refused_in(g);
    if (!begin_in(g, "scan")) return refused_in(g);
    if (!initialised) return refuse(&g->poison, OPTIONS_NOT_INITIALISED);
    if (!results || o.stacked_count < 0 || result_count < 1)
        return refuse(&g->poison, "a scan needs a carry or a stacked result");
    if (!check_values(g, "carry", carries, o.carries) || !check_values(g, "sequence", o.sequence_count, o.sequences))
        return end_op(&g->poison);
    int64_t length = scan_length(g, &o);
    ir_closure closure = {.region_count = 1, .last_outer_id = g->node_count, .last_outer_stream = g->serial};
    kn_value *arguments = new_values(g, own + 1), *inner = new_values(g, result_count);
    if (ir_failed(g)) return end_op(&g->poison);
    for (int i = 0; i < own; i++)
        arguments[i] = i < carries ? ir_argument_like(settled(o.carries[i]))
                                   : ir_argument(g, o.sequences[i - carries]->dtype,
                                                 ir_dims_remove(ir_dims_of(o.sequences[i - carries]), 0));
    closure.counter = arguments[own] = ir_argument(g, KN_I64, IR_NO_DIMS); /* one more sequence, for random streams */
    call_user(g, step, context, arguments, result_count, inner);
    for (int i = 0; i < result_count; i++)
        inner[i] = i < carries && inner[i]->op == IR_WEAK ? kn_cast(inner[i], arguments[i]->dtype) : settled(inner[i]);
    closure.regions[0] = (ir_region){own + 1, result_count, arguments, inner, NULL};
    kn_value *operands = ir_close(g, &closure) ? new_values(g, own + 2 + closure.captured.count) : NULL;
    if (!operands) return end_op(&g->poison);
    operands[0] = o.steps ? kn_cast(o.steps, KN_I64) : ir_scalar(g, KN_I64, (scalar){.i = length});
    for (int i = 0; i < own; i++) operands[1 + i] = i < carries ? settled(o.carries[i]) : o.sequences[i - carries];
    operands[1 + own] = ir_iota(g, KN_I64, IR_DIMS(length), 0);
    EACH (outer, closure.captured) operands[2 + own + outer_at] = outer;
    ir_node *loop = ir_add(g, &(ir_node){.op = IR_SCAN,
                                         .operand_count = own + 2 + closure.captured.count,
                                         .operands = operands,
                                         .attr_count = 4,
                                         .attrs = (int64_t[]){length, carries, o.sequence_count + 1, o.reverse},
                                         .bodies = {closure.regions[0].body}});
    for (int i = 0; i < result_count; i++) results[i] = ir_result(loop, i);
    return end_op(results[0]);
}
