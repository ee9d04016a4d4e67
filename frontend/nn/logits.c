/* Finds the logits behind a model's last activation. It goes by the primitives, so it works on any graph, whether that
 * was built, loaded or imported, and also where an exporter has spelled the activation out. */
#include "kiln/logits.h"
#include "frontend/ops/call.h"
#include "ir/graph/counts.h"
#include <math.h>
#include <string.h>

enum { MOST_VISITED = 256, MOST_JOINED = 16 };

typedef struct ending {
    kn_ending kind;
    ir_node *logits; /* NULL for KN_ENDS_IN_LOGITS and KN_ENDS_IN_PROBABILITIES */
    int axis;
} ending;

static const ending plain = {KN_ENDS_IN_LOGITS, NULL, -1}, probabilities = {KN_ENDS_IN_PROBABILITIES, NULL, -1};

/* NULL passes through, so that a pattern is a chain of these. */
static ir_node *operand_of(const ir_node *x, ir_op op, int index) {
    return x && x->op == op ? x->operands[index] : NULL;
}

/* What x repeats along some axes. */
static ir_node *compact(ir_node *x) {
    while (x && x->op == IR_BROADCAST) x = x->operands[0];

    /* A sum that drops its axis, and gets it back. */
    ir_node *shaped = x;
    while (x && x->op == IR_RESHAPE) x = x->operands[0];
    return x && ir_same_shape(x, shaped) ? x : shaped;
}

/* A C number is cast to the type that it meets. */
static bool is_number(const ir_node *x, double *value) {
    while (x->op == IR_BROADCAST || x->op == IR_RESHAPE || x->op == IR_CAST) x = x->operands[0];
    return is_known_number(x, value);
}

static bool is_one(const ir_node *x) {
    double value;
    return is_number(x, &value) && value == 1;
}

static ir_node *inverted(ir_node *x) { return x && x->op == IR_DIV && is_one(x->operands[0]) ? x->operands[1] : NULL; }

/* The z of a sum of exp(z) along one axis. */
static ir_node *under_sum_of_powers(ir_node *total, int *axis) {
    total = compact(total);
    if (!total || total->op != IR_REDUCE || total->attrs[0] != IR_ADD) return NULL;
    unsigned axes = (unsigned)total->attrs[1];
    *axis = axes ? __builtin_ctz(axes) : -1;
    return __builtin_popcount(axes) == 1 ? operand_of(total->operands[0], IR_EXP, 0) : NULL;
}

/* exp(z) / sum(exp(z)), where z is usually the logits less their maximum, which serves as well. */
static ending as_softmax(const ir_node *y) {
    ir_node *total = y->op == IR_DIV ? y->operands[1] : inverted(compact(operand_of(y, IR_MUL, 1)));
    ending found = {.kind = KN_ENDS_IN_SOFTMAX};
    found.logits = under_sum_of_powers(total, &found.axis);
    return found.logits && found.logits == operand_of(y->operands[0], IR_EXP, 0) ? found : plain;
}

static ending as_log_softmax(const ir_node *y) {
    ending found = {.kind = KN_ENDS_IN_LOG_SOFTMAX};
    found.logits = under_sum_of_powers(operand_of(compact(y->operands[1]), IR_LOG, 0), &found.axis);
    return found.logits == y->operands[0] ? found : plain;
}

/* As kn_sigmoid writes it, or 1 / (1 + exp(-x)). Equal computations are one node, so building it again is the test. */
static ending as_sigmoid(ir_node *y) {
    ir_node *x = operand_of(operand_of(operand_of(y, IR_DIV, 0), IR_SELECT, 0), IR_LT, 0), *sum = inverted(y);
    if (x && kn_sigmoid(x) == y) return (ending){KN_ENDS_IN_SIGMOID, x, -1};

    for (int side = 0; sum && sum->op == IR_ADD && side < 2; side++) {
        ir_node *negated = operand_of(sum->operands[side], IR_EXP, 0);
        if (negated && is_one(sum->operands[!side])) return (ending){KN_ENDS_IN_SIGMOID, ir_unary(IR_NEG, negated), -1};
    }
    return plain;
}

/* Where an axis of a view's operand is in the view, or -1 if it is not there whole. */
static int axis_in_view(const ir_node *view, int axis) {
    const ir_node *x = view->operands[0];
    if (view->op == IR_GATHER) return view->attrs[0] == axis ? -1 : axis;
    if (view->op == IR_LIMIT) return ir_same_length(ir_length_of(view, axis), ir_length_of(x, axis)) ? axis : -1;
    if (view->op == IR_SLICE) return view->shape[axis] == x->shape[axis] ? axis : -1;
    for (int d = 0; d < view->rank; d++) {
        if (view->op == IR_PERMUTE && view->attrs[d] == axis) return d;
        if ((view->op == IR_RESHAPE || view->op == IR_REPACK) && view->shape[d] == x->shape[axis] &&
            dims_size(view->rank - d, view->shape + d) == dims_size(x->rank - axis, x->shape + axis))
            return d;
    }
    return view->op == IR_CHECK || view->op == IR_EXTENT ? axis : -1;
}

static ending find_ending(ir_node *y, int *visits_left);

static ending through_view(ir_node *view, ending inner) {
    if (!inner.logits) return inner;
    if (inner.kind != KN_ENDS_IN_SIGMOID) inner.axis = axis_in_view(view, inner.axis);
    if (inner.kind != KN_ENDS_IN_SIGMOID && inner.axis < 0)
        return inner.kind == KN_ENDS_IN_SOFTMAX ? probabilities : plain;

    ir_node *operands[1 + IR_MAX_RANK] = {inner.logits};
    for (int i = 1; i < view->operand_count; i++) operands[i] = view->operands[i];
    inner.logits = ir_with_operands(view, operands);
    return inner;
}

/* A model with several heads may join their sigmoids. */
static ending through_concat(ir_node *y, int *visits_left) {
    ir_node *parts[MOST_JOINED];
    bool all_sigmoids = y->operand_count <= MOST_JOINED;
    for (int i = 0; i < y->operand_count; i++) {
        ending part = find_ending(y->operands[i], visits_left);
        if (part.kind == KN_ENDS_IN_LOGITS || part.kind == KN_ENDS_IN_LOG_SOFTMAX) return plain;
        all_sigmoids &= part.kind == KN_ENDS_IN_SIGMOID;
        if (all_sigmoids) parts[i] = ir_cast(part.logits, ir_widen(y)->dtype);
    }
    return all_sigmoids ? (ending){KN_ENDS_IN_SIGMOID, ir_concat(y->operand_count, parts, (int)y->attrs[0]), -1}
                        : probabilities;
}

static ending if_probabilities(ir_node *x, int *visits_left) {
    kn_ending inner = find_ending(x, visits_left).kind;
    return inner == KN_ENDS_IN_LOGITS || inner == KN_ENDS_IN_LOG_SOFTMAX ? plain : probabilities;
}

/* The x of a mean of x. */
static ir_node *under_mean(const ir_node *y) {
    ir_node *sum = y->operands[0], *count = y->operands[1];
    while (count->op == IR_BROADCAST || count->op == IR_RESHAPE || count->op == IR_CAST) count = count->operands[0];
    if (sum->op != IR_REDUCE || sum->attrs[0] != IR_ADD) return NULL;
    return count == ir_count(sum->operands[0], (unsigned)sum->attrs[1], KN_I64) ? sum->operands[0] : NULL;
}

/* The most that sums, products and complements of probabilities and numbers can be; NaN for anything else. */
static double ceiling_of(ir_node *y, bool is_inner, int *visits_left) {
    double number;
    if (--*visits_left < 0) return NAN;
    if (is_number(y, &number)) return is_inner && number >= 0 ? number : NAN;
    if (y->op == IR_BROADCAST) return ceiling_of(y->operands[0], is_inner, visits_left);
    if (is_inner && if_probabilities(y, visits_left).kind == KN_ENDS_IN_PROBABILITIES) return 1;
    if (y->op != IR_ADD && y->op != IR_SUB && y->op != IR_MUL && y->op != IR_DIV) return NAN;

    double first = ceiling_of(y->operands[0], true, visits_left),
           second = ceiling_of(y->operands[1], true, visits_left);
    if (y->op == IR_SUB) return is_number(y->operands[0], &number) && second <= first ? first : NAN;
    if (y->op == IR_DIV) return is_number(y->operands[1], &number) ? first / second : NAN;
    return y->op == IR_ADD ? first + second : first * second;
}

static ending through_arithmetic(ir_node *y, int *visits_left) {
    if (y->op == IR_DIV && under_mean(y)) return if_probabilities(under_mean(y), visits_left);
    ending found = y->op == IR_SUB ? as_log_softmax(y) : y->op == IR_ADD ? plain : as_softmax(y);
    if (!found.logits && y->op == IR_DIV) found = as_sigmoid(y);
    return found.logits || !(ceiling_of(y, false, visits_left) <= 1 + 1e-6) ? found : probabilities;
}

/* The operand of an op whose results lie between its operand's elements, if y is from one. */
static ir_node *under_interpolation(ir_node *y) {
    static const char *const ops[] = {"Resize", "Upsample", "AveragePool", "MaxPool", "avg_pool", "max_pool"};
    const ir_origin *call = y->origin;
    bool interpolates = false;
    for (int i = 0; call && i < COUNT_OF(ops); i++) interpolates |= strcmp(call->op, ops[i]) == 0;
    if (!interpolates || y->op == IR_GATHER) return NULL;

    while (y->origin == call && y->operand_count) {
        int data = y->op == IR_SELECT ? 2 : 0;
        while (y->op == IR_CONCAT && data + 1 < y->operand_count && is_number(y->operands[data], &(double){0})) data++;
        y = y->operands[data];
    }
    return y->origin == call ? NULL : y;
}

/* A maximum, minimum or selection, between a number from 0 to 1 and probabilities. */
static ending through_clip(ir_node *y, int *visits_left) {
    if (y->op == IR_SELECT && (y->operands[1]->op == IR_MAX || y->operands[1]->op == IR_MIN)) y = y->operands[1];
    ir_node *const *pair = y->operands + (y->op == IR_SELECT);
    double bound;
    int side = is_number(pair[0], &bound);
    if (!is_number(pair[!side], &bound) || !(bound >= 0 && bound <= 1)) return plain;

    ir_node *held = pair[side]->op == IR_DETACH ? pair[side]->operands[0] : pair[side];
    return if_probabilities(held, visits_left);
}

/* Log of a softmax, or Exp of a log-softmax. */
static ending through_function(ir_node *y, kn_ending from, kn_ending to, int *visits_left) {
    ending inner = find_ending(y->operands[0], visits_left);
    return inner.kind == from ? (ending){to, inner.logits, inner.axis} : plain;
}

static ending find_ending(ir_node *y, int *visits_left) {
    if (--*visits_left < 0 || !dtype_is_float(y->dtype)) return plain;
    if (under_interpolation(y)) return if_probabilities(under_interpolation(y), visits_left);
    switch (y->op) {
    case IR_CAST:
    case IR_FRESH: return find_ending(y->operands[0], visits_left);
    case IR_RESHAPE:
    case IR_REPACK:
    case IR_LIMIT:
    case IR_PERMUTE:
    case IR_SLICE:
    case IR_GATHER:
    case IR_EXTENT:
    case IR_CHECK: return through_view(y, find_ending(y->operands[0], visits_left));
    case IR_CONCAT: return through_concat(y, visits_left);
    case IR_SELECT:
    case IR_MAX:
    case IR_MIN: return through_clip(y, visits_left);
    case IR_LOG: return through_function(y, KN_ENDS_IN_SOFTMAX, KN_ENDS_IN_LOG_SOFTMAX, visits_left);
    case IR_EXP: return through_function(y, KN_ENDS_IN_LOG_SOFTMAX, KN_ENDS_IN_SOFTMAX, visits_left);
    case IR_ADD:
    case IR_SUB:
    case IR_MUL:
    case IR_DIV: return through_arithmetic(y, visits_left);
    case IR_REDUCE:
        return y->attrs[0] == IR_MAX || y->attrs[0] == IR_MIN ? if_probabilities(y->operands[0], visits_left) : plain;
    default: return plain;
    }
}

kn_value kn_logits_of(kn_value y, kn_ending *kind, int *axis) {
    bool began = BEGIN("logits_of", y);
    ending found = began ? find_ending(y, &(int){MOST_VISITED}) : plain;
    if (kind) *kind = found.kind;
    if (axis) *axis = found.axis;
    return began ? end_op(found.logits ? found.logits : y) : refused(y);
}
