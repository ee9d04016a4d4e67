/* Derivatives of values with respect to values. */
#include "frontend/transform/function.h"
#include "passes/transform/transform.h"

/* A constant, however it is moved or converted. The ops make such nodes for their own numbers too. */
static bool is_literal(const ir_node *n) {
    bool converts = n->op == IR_CAST || n->op == IR_REAL || n->op == IR_IMAG || n->op == IR_COMPLEX;
    return n->op == IR_CONSTANT || converts || (ir_kind(n) == IR_VIEW && n->op != IR_FRESH);
}

/* Refuses what would silently count too many uses, or too few: equal constants are one node, an op reads through a C
 * scalar, and a body has its own copy of what was built inside it. */
static void check_differentiable(ir_graph *g, void *value) {
    ir_node *x = value;
    if (!dtype_is_inexact(x->dtype))
        ir_fail(g, "there is no derivative with respect to %s, which is not floating or complex", IR_TYPE(x));
    ir_list nodes = ir_walk(&g->scratch, 1, &x, NULL);
    bool constant = true, escaped = ir_is_enclosed(x);
    EACH (n, nodes) {
        constant &= is_literal(n);
        escaped |= n->op == IR_ARGUMENT && !g->body_depth;
    }
    if (constant || x->op == IR_WEAK)
        ir_fail(g,
                "there is no derivative with respect to the constant %s; pass it through kn_distinct before using it",
                IR_TYPE(x));
    if (escaped)
        ir_fail(g,
                "%s was built inside a loop, branch or transformed function, so only there is there a derivative "
                "with respect to it",
                IR_TYPE(x));
}

static bool check_sources(ir_graph *g, int count, const kn_value *xs) {
    if (count < 1) ir_fail(g, "no values were given to differentiate with respect to");
    check_values(g, "x", count, xs);
    for (int i = 0; i < count && !ir_failed(g); i++) ir_guarded(g, check_differentiable, xs[i]);
    return !ir_failed(g);
}

/* The values as tensors; NULL after an error. */
static kn_value *checked_targets(ir_graph *g, int count, const kn_value *ys) {
    if (count < 1) ir_fail(g, "no values were given to differentiate");
    kn_value *tensors = check_values(g, "y", count, ys) ? new_values(g, count) : NULL;
    for (int i = 0; tensors && i < count; i++) {
        tensors[i] = settled(ys[i]);
        if (!dtype_is_inexact(ys[i]->dtype))
            ir_fail(g, "%s has no derivative, since it is not floating or complex", IR_TYPE(ys[i]));
    }
    return ir_failed(g) ? NULL : tensors;
}

/* Tangents or cotangents in the types of their values; NULL after an error. */
static kn_value *fitted(ir_graph *g, const char *what, int count, const kn_value *given, const kn_value *values) {
    kn_value *all = check_values(g, what, count, given) ? new_values(g, count) : NULL;
    for (int i = 0; all && i < count; i++) {
        ir_node *t = adopted(given[i], values[i]);
        if (!ir_same_shape(t, values[i]) || dtype_is_complex(t->dtype) > dtype_is_complex(values[i]->dtype))
            ir_fail(g, "%s %d is %s, which does not fit %s", what, i, IR_TYPE(t), IR_TYPE(values[i]));
        all[i] = ir_fitted_to(ir_cast(t, values[i]->dtype), ir_lengths_of(values[i]));
    }
    return ir_failed(g) ? NULL : all;
}

kn_value kn_vjp(int y_count, const kn_value *ys, const kn_value *cotangents, int x_count, const kn_value *xs,
                kn_value *results) {
    ir_graph *g = graph_among("vjp", y_count, ys, x_count, xs);
    if (!begin_several(g, "vjp", x_count, results)) return refused_in(g);
    ys = check_sources(g, x_count, xs) ? checked_targets(g, y_count, ys) : NULL;
    cotangents = ys ? fitted(g, "cotangent", y_count, cotangents, ys) : NULL;
    kn_value *gradients = cotangents ? new_values(g, x_count) : NULL;
    if (gradients && pull_back(y_count, ys, cotangents, x_count, xs, gradients))
        for (int i = 0; i < x_count; i++) gradients[i] = or_zero(gradients[i], xs[i]);
    return end_several(g, x_count, gradients, results);
}

kn_value kn_grads(kn_value y, int count, const kn_value *xs, kn_value *gradients) {
    ir_graph *g = graph_among("grad", 1, &y, count, xs);
    if (!begin_several(g, "grad", count, gradients)) return refused_in(g);
    if (y && (y->size != 1 || !dtype_is_float(y->dtype)))
        ir_fail(g, "%s is not a real scalar, so its gradient needs a cotangent; see kn_vjp", IR_TYPE(y));
    return end_op(kn_vjp(1, &y, (kn_value[]){kn_scalar(g, 1)}, count, xs, gradients));
}

kn_value kn_grad(kn_value y, kn_value x) {
    kn_value gradient;
    return kn_grads(y, 1, &x, &gradient);
}

typedef struct pushing {
    paired inputs;
    int count;
    kn_value *values; /* replaced by their tangents */
} pushing;

static void push_forward(ir_graph *g, void *context) {
    const pushing *p = context;
    ir_node **tangents = forward_derivative(g, p->inputs, p->count, p->values);
    for (int i = 0; i < p->count; i++) p->values[i] = or_zero(tangents[i], p->values[i]);
}

kn_value kn_jvp(int y_count, const kn_value *ys, int x_count, const kn_value *xs, const kn_value *tangents,
                kn_value *results) {
    ir_graph *g = graph_among("jvp", y_count, ys, x_count, xs);
    if (!begin_several(g, "jvp", y_count, results)) return refused_in(g);
    tangents = check_sources(g, x_count, xs) ? fitted(g, "tangent", x_count, tangents, xs) : NULL;
    kn_value *values = checked_targets(g, y_count, ys);
    ir_guarded(g, push_forward, &(pushing){{x_count, xs, tangents}, y_count, values});
    return end_several(g, y_count, values, results);
}

static void replace_by_jacobian(ir_graph *g, void *context) {
    ir_node **y_and_x = context;
    (void)g;
    y_and_x[0] = jacobian(y_and_x[0], y_and_x[1]);
}

kn_value kn_jacobian(kn_value y, kn_value x) {
    if (!BEGIN("jacobian", y, x)) return refused(y ? y : x);
    if (!check_sources(x->graph, 1, &x) || !checked_targets(x->graph, 1, &y)) return end_op(x);
    if (dtype_is_complex(y->dtype) && dtype_is_complex(x->dtype))
        return refuse(x, "%s and %s are both complex; take the real and imaginary parts of one separately", IR_TYPE(y),
                      IR_TYPE(x));
    if (y->rank + x->rank > IR_MAX_RANK) return refuse(x, "the result has more than %d dimensions", KN_MAX_RANK);
    kn_value y_and_x[] = {settled(y), x};
    ir_guarded(x->graph, replace_by_jacobian, (void *)y_and_x);
    return end_op(y_and_x[0]);
}

kn_value kn_hessian(kn_value y, kn_value x) {
    if (!BEGIN("hessian", y, x)) return refused(y ? y : x);
    if (dtype_is_complex(x->dtype))
        return refuse(x, "%s is complex; build it from a real value and take the Hessian in that", IR_TYPE(x));
    return end_op(kn_jacobian(kn_jacobian(y, x), x));
}

kn_value kn_distinct(kn_value x) {
    if (!BEGIN("distinct", x)) return refused(x);
    return end_op(ir_fresh(settled(x)));
}

kn_value kn_stop_gradient(kn_value x) {
    if (!BEGIN("stop_gradient", x)) return refused(x);
    return end_op(x->op == IR_WEAK ? x : ir_unary(IR_DETACH, x));
}
