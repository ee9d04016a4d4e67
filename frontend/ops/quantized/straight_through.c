/* The straight-through gradient of a quantised value. Integers carry no derivative, so the way from a quantiser to the
 * op that dequantises is built a second time in floats. Only derivatives use that twin; a run computes the integers. */
#include "frontend/ops/call.h"
#include "frontend/ops/quantized/levels.h"
#include "ir/graph/walk.h"

enum { LONGEST_WAY = 256 }; /* in nodes, to bound the recursion */

static void first_operand(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    out[0] = in[0];
}

static void to_second_operand(const kn_value *in, kn_value *gradients, void *unused) {
    (void)unused;
    gradients[0] = NULL;
    gradients[1] = in[3];
}

ir_node *with_slope_of(ir_node *rounded, ir_node *exact) {
    kn_value operands[] = {ir_cast(rounded, exact->dtype), exact}, result;
    return kn_custom_gradient(rounded->graph, first_operand, to_second_operand, NULL, 2, operands, 1, &result);
}

/* A quantiser rounds, may add a zero point, and casts. The slope is 1 wherever the cast does not saturate. */
static ir_node *twin_of_quantizer(ir_node *levels, kn_dtype type) {
    ir_node *whole = levels->operands[0], *rounded = whole->op == IR_ADD ? whole->operands[0] : whole;
    if (rounded->op != IR_ROUND) return NULL;
    ir_node *steps = ir_cast(rounded->operands[0], type), *inside = kn_eq(ir_cast(levels, whole->dtype), whole);
    return with_slope_of(levels, ir_select(inside, steps, ir_like(steps, 0)));
}

/* The ops that exporters put between the two ends: they move levels, or choose among them. */
static bool keeps_levels(const ir_node *n) {
    switch (n->op) {
    case IR_RESHAPE:
    case IR_PERMUTE:
    case IR_BROADCAST:
    case IR_SLICE:
    case IR_WINDOW:
    case IR_CONCAT:
    case IR_GATHER:
    case IR_SELECT:
    case IR_CAST:
    case IR_RELU:
    case IR_MAX:
    case IR_MIN: return true;
    default: return n->op == IR_REDUCE && (n->attrs[0] == IR_MAX || n->attrs[0] == IR_MIN);
    }
}

static bool holds_levels(const ir_node *n, int operand) {
    return n->op == IR_GATHER ? operand == 0 : n->op != IR_SELECT || operand > 0;
}

/* A Clip of the levels narrows the range, which includes its bounds. */
static ir_node *twin_from(ir_node *n, ir_node *const *operands) {
    if (n->op == IR_CAST) return operands[0];
    if (n->op != IR_MAX && n->op != IR_MIN) return ir_with_operands(n, operands);
    return ir_select(ir_binary(IR_EQ, n, n->operands[0]), operands[0], operands[1]);
}

/* NULL if no quantiser leads to n. `known` maps such a node to itself. */
static ir_node *twin_of(ir_node *n, kn_dtype type, ir_map *known, int depth) {
    if (!dtype_is_integer(n->dtype) || !keeps_levels(n) || depth > LONGEST_WAY) return NULL;
    if (n->op == IR_CAST && dtype_is_float(n->operands[0]->dtype)) return twin_of_quantizer(n, type);
    ir_node *twin = ir_map_get(known, n);
    if (twin) return twin == n ? NULL : twin;

    ir_node **operands = ir_nodes(n->graph, n->operand_count);
    bool reached = false;
    for (int i = 0; i < n->operand_count; i++) {
        ir_node *x = n->operands[i], *own = holds_levels(n, i) ? twin_of(x, type, known, depth + 1) : NULL;
        operands[i] = own ? own : holds_levels(n, i) ? ir_cast(x, type) : x;
        reached |= own != NULL;
    }

    twin = reached ? twin_from(n, operands) : NULL;
    ir_map_put(known, n, twin ? twin : n);
    return twin;
}

ir_node *straight_through(ir_node *levels, ir_node *steps, kn_dtype type) {
    ir_node *twin = twin_of(levels, type, &(ir_map){.arena = &levels->graph->scratch}, 0);
    return twin ? with_slope_of(steps, twin) : ir_cast(steps, type);
}
