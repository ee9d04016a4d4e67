/* The derivatives of the nonlinear primitives. Products go through `scale`, so a zero stays zero where the derivative
 * is infinite or NaN, as in the branch that a `where` did not take. Kinks follow PyTorch. */
#include "passes/transform/transform.h"
#include <assert.h>
#include <math.h>

static ir_node *mul(ir_node *a, ir_node *b) { return ir_binary(IR_MUL, a, b); }
static ir_node *neg(ir_node *x) { return ir_unary(IR_NEG, x); }
static ir_node *over(double numerator, ir_node *x) { return ir_binary(IR_DIV, ir_like(x, numerator), x); }
static ir_node *only_if(ir_node *condition, ir_node *t) { return ir_select(condition, t, ir_like(t, 0)); }
static ir_node *unless(ir_node *condition, ir_node *t) { return ir_select(condition, ir_like(t, 0), t); }

static ir_node *scale(ir_node *t, ir_node *derivative) {
    scalar constant;
    return ir_binary(ir_is_splat(derivative, &constant) && isfinite(constant.f) ? IR_MUL : IR_SCALE, t, derivative);
}

static ir_node *pow_partial(ir_node *n, int operand) {
    ir_node *a = n->operands[0], *b = n->operands[1];
    if (operand == 0) return unless(ir_with(IR_EQ, b, 0), mul(b, ir_binary(IR_POW, a, ir_with(IR_SUB, b, 1))));
    ir_node *flat = ir_binary(IR_AND, ir_with(IR_EQ, a, 0), ir_binary(IR_LE, ir_like(b, 0), b));
    return unless(flat, mul(n, ir_unary(IR_LOG, a)));
}

/* a / (a^2 + b^2), in a unit in which the squares neither overflow nor vanish. The unit cancels, so it is detached. */
static ir_node *over_squared_length(ir_node *a, ir_node *b) {
    ir_node *larger = ir_unary(IR_DETACH, ir_binary(IR_MAX, ir_unary(IR_ABS, a), ir_unary(IR_ABS, b)));
    ir_node *unit = ir_select(ir_with(IR_LT, larger, INFINITY), larger, ir_like(a, 1));
    a = ir_binary(IR_DIV, a, unit);
    b = ir_binary(IR_DIV, b, unit);
    return ir_binary(IR_DIV, ir_binary(IR_DIV, a, ir_binary(IR_ADD, mul(a, a), mul(b, b))), unit);
}

ir_node *times_partial(ir_node *n, int operand, ir_node *t) {
    ir_node *x = n->operands[operand], *other = n->operand_count > 1 ? n->operands[operand == 0] : x;
    switch (n->op) {
    case IR_NEG: return neg(t);
    case IR_ABS: return ir_select(ir_with(IR_LT, x, 0), neg(t), unless(ir_with(IR_EQ, x, 0), t));
    case IR_RELU: return unless(ir_with(IR_LE, n, 0), t);
    case IR_SQRT: return scale(t, over(0.5, n));
    case IR_FLOOR:
    case IR_CEIL:
    case IR_ROUND:
    case IR_TRUNC: return NULL;
    case IR_EXP: return scale(t, n);
    case IR_EXPM1: return scale(t, ir_unary(IR_EXP, x));
    case IR_LOG: return scale(t, over(1, x));
    case IR_LOG1P: return scale(t, over(1, ir_with(IR_ADD, x, 1)));
    case IR_SIN: return scale(t, ir_unary(IR_COS, x));
    case IR_COS: return scale(t, neg(ir_unary(IR_SIN, x)));
    case IR_TANH: return scale(t, ir_binary(IR_SUB, ir_like(n, 1), mul(n, n)));
    case IR_ERF: return scale(t, ir_with(IR_MUL, ir_unary(IR_EXP, neg(mul(x, x))), M_2_SQRTPI));
    case IR_ADD: return t;
    case IR_SUB: return operand ? neg(t) : t;
    case IR_MUL:
    case IR_SCALE: return scale(t, other);
    case IR_FMA: return operand == 2 ? t : scale(t, other);
    case IR_DIV: return scale(t, operand ? mul(n, over(-1, x)) : over(1, other));
    case IR_REM: /* the whole quotient is exact when taken from the remainder */
        return operand ? scale(t, ir_unary(IR_ROUND, ir_binary(IR_DIV, ir_binary(IR_SUB, n, other), x))) : t;
    case IR_POW: return scale(t, pow_partial(n, operand));
    case IR_ATAN2: return scale(t, over_squared_length(operand ? neg(other) : other, x));
    case IR_MAX:
    case IR_MIN:
        return unless(n->op == IR_MAX ? ir_binary(IR_LT, x, other) : ir_binary(IR_LT, other, x),
                      ir_select(ir_binary(IR_EQ, x, other), ir_with(IR_MUL, t, 0.5), t));
    case IR_SELECT: return operand == 1 ? only_if(n->operands[0], t) : unless(n->operands[0], t);
    default: assert(!"the op has no elementwise derivative"); return NULL;
    }
}

/* A product as a tree of multiplications, whose derivatives of any order are right at zeros too. */
static ir_node *product_tree(ir_node *x, unsigned axes) {
    ir_node *one = ir_full(x->graph, x->dtype, IR_NO_DIMS, 1);
    for (int d = 0; d < x->rank; d++)
        while (axes >> d & 1 && x->shape[d] != 1) {
            int64_t half = max64(1, ceil_div(x->shape[d], 2));
            x = ir_pad(ir_filled_up(x, d, one), d, 0, 2 * half - x->shape[d], one);
            ir_node *low = ir_slice(x, d, 0, half, 1);
            x = mul(low, ir_slice(x, d, half, half, 1));
        }
    return x;
}

ir_node *times_reduce_partial(ir_node *n, ir_node *t) {
    ir_node *x = n->operands[0];
    unsigned axes = (unsigned)n->attrs[1];
    if (n->attrs[0] == IR_MUL) {
        ir_node *own = ir_fresh(x), *product = product_tree(own, axes), *one = ir_like(product, 1);
        return scale(t, or_zero(reverse_derivative(n->graph, (paired){1, &product, &one}, 1, &own)[0], x));
    }
    ir_node *extreme = ir_binary(IR_EQ, x, ir_broadcast(n, ir_dims_of(x)));
    ir_node *share = over(1, ir_reduce(IR_ADD, ir_cast(extreme, x->dtype), axes));
    return only_if(extreme, mul(t, ir_broadcast(share, ir_dims_of(x))));
}
