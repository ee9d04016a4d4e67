/* Gradients. */
#include "frontend/ops/call.h"
#include "passes/transform/transform.h"

/* Equal constants are one node, so a derivative with respect to one would count every use of that number. */
static void check_differentiable(ir_node *x) {
    const ir_node *base = x;
    while (ir_kind(base) == IR_VIEW && base->op != IR_FRESH) base = base->operands[0];
    if (!dtype_is_inexact(x->dtype))
        ir_fail(x->graph, "there is no derivative with respect to %s, which is not floating or complex", IR_TYPE(x));
    if (base->op == IR_CONSTANT)
        ir_fail(x->graph, "there is no derivative with respect to the constant %s; make it an input or a parameter",
                IR_TYPE(x));
}

kn_value kn_grads(kn_value y, int count, const kn_value *xs, kn_value *gradients) {
    for (int i = 0; gradients && i < count; i++) gradients[i] = refused(y);
    if (!BEGIN("grad", y)) return refused(y);
    if (count < 1 || !xs || !gradients) return refuse(y, "no values were given to differentiate with respect to");
    if (y->size != 1 || !dtype_is_float(y->dtype))
        return refuse(y, "%s is not a real scalar, so its gradient needs a cotangent", IR_TYPE(y));
    for (int i = 0; i < count; i++) {
        if (!xs[i] || xs[i]->graph != y->graph) return refuse(y, "value %d is not of this graph", i);
        check_differentiable(xs[i]);
    }
    pull_back(1, &y, (kn_value[]){ir_like(y, 1)}, count, xs, gradients);
    for (int i = 0; i < count; i++) gradients[i] = or_zero(gradients[i], xs[i]);
    return end_op(gradients[0]);
}

kn_value kn_grad(kn_value y, kn_value x) {
    kn_value gradient;
    return kn_grads(y, 1, &x, &gradient);
}

kn_value kn_stop_gradient(kn_value x) {
    if (!BEGIN("stop_gradient", x)) return refused(x);
    return end_op(x->op == IR_WEAK ? x : ir_unary(IR_DETACH, x));
}
