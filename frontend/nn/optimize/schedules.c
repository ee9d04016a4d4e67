/* Learning rates that follow the number of steps. They are C numbers, so they keep their digits and widen nothing. */
#include "frontend/ops/call.h"
#include <inttypes.h>
#include <math.h>

kn_value kn_run_count(kn_graph *g, const char *name) {
    if (!begin_in(g, "run_count")) return refused_in(g);
    ir_node *count = kn_state(name, ir_full(g, KN_I64, IR_NO_DIMS, 0)), *next = ir_with(IR_ADD, count, 1);
    if (!ir_failed(g) && ir_find_variable(g, count->name)->update != next) kn_assign(count, next);
    return end_op(count);
}

static ir_node *checked_step(ir_node *step, int64_t warmup) {
    ir_graph *g = step->graph;
    if (step->rank || dtype_is_complex(step->dtype))
        ir_fail(g, "the step must be a real scalar, not %s", IR_TYPE(step));
    if (warmup < 0) ir_fail(g, "the warm-up must not be negative, but is %" PRId64, warmup);
    return cast_value(step, KN_F64);
}

/* How much of `length` steps has gone by, up to 1. */
static ir_node *share_of(ir_node *steps, int64_t length) {
    return length ? ir_with(IR_MIN, ir_with(IR_DIV, steps, (double)length), 1) : ir_like(steps, 1);
}

kn_value kn_warmup_schedule(kn_value step, double peak, int64_t warmup) {
    if (!BEGIN("warmup_schedule", step)) return refused(step);
    return end_as(ir_with(IR_MUL, share_of(checked_step(step, warmup), warmup), peak), KN_F64 | WEAK_TYPES);
}

kn_value kn_cosine_schedule(kn_value step, double peak, int64_t steps, int64_t warmup, double last) {
    if (!BEGIN("cosine_schedule", step)) return refused(step);
    step = checked_step(step, warmup);
    if (steps <= warmup)
        return refuse(step, "the %" PRId64 " steps must be more than the %" PRId64 " of the warm-up", steps, warmup);

    ir_node *angle = ir_with(IR_MUL, share_of(ir_with(IR_SUB, step, (double)warmup), steps - warmup), M_PI);
    ir_node *falling = kn_affine(ir_unary(IR_COS, angle), (peak - last) / 2, (peak + last) / 2);
    ir_node *rising = ir_with(IR_MUL, share_of(step, warmup), peak);
    return end_as(ir_select(ir_with(IR_LT, step, (double)warmup), rising, falling), KN_F64 | WEAK_TYPES);
}
