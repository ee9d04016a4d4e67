/* A softmax from levels to levels in integers alone, for microcontrollers. A level's distance below its row's peak
 * picks the exponential from a table, and that is divided by the part of the row's total that makes one step. */
#include "passes/graph/quantized/quantized.h"
#include <math.h>

/* Within these bounds, all roundings together move a result by less than a step. */
enum { LONGEST_ROW = 2047, FEWEST_STEPS_IN_ONE = 4, MOST_STEPS_IN_ONE = 1 << 18 };

/* What x reduces with that op, or NULL. */
static ir_node *reduced_by(ir_op op, const ir_node *x, unsigned *axes) {
    if (x->op != IR_REDUCE || x->attrs[0] != op) return NULL;
    *axes = (unsigned)x->attrs[1];
    return x->operands[0];
}

/* Of a / broadcast(b) or a * broadcast(1 / b), this is b; else NULL. */
static const ir_node *divisor_of(const ir_node *x) {
    if ((x->op != IR_MUL && x->op != IR_DIV) || x->operands[1]->op != IR_BROADCAST) return NULL;
    const ir_node *row = x->operands[1]->operands[0];
    if (x->op == IR_DIV) return row;
    return row->op == IR_DIV && ir_is_value(row->operands[0], 1) ? row->operands[1] : NULL;
}

/* What x is the softmax of, or NULL. */
static ir_node *logits_of(const ir_node *x, unsigned *axes) {
    const ir_node *total = divisor_of(x), *raised = total ? reduced_by(IR_ADD, total, axes) : NULL;
    if (!raised || raised != x->operands[0] || raised->op != IR_EXP) return NULL;

    const ir_node *lowered = raised->operands[0];
    if (lowered->op != IR_SUB || lowered->operands[1]->op != IR_BROADCAST) return NULL;
    unsigned peaks_axes = 0;
    ir_node *logits = reduced_by(IR_MAX, lowered->operands[1]->operands[0], &peaks_axes);
    return logits == lowered->operands[0] && peaks_axes == *axes ? logits : NULL;
}

/* exp(scale * (steps - their peak)), with that many bits below the point. */
static ir_node *exponentials(ir_node *steps, double scale, unsigned axes, int bits) {
    int32_t table[TABLE_ENTRIES];
    for (int i = 0; i < TABLE_ENTRIES; i++) table[i] = (int32_t)lround(ldexp(exp(-scale * i), bits));
    ir_node *peak = ir_broadcast(ir_reduce(IR_MAX, steps, axes), ir_dims_of(steps));
    return from_table(KN_I32, table, ir_binary(IR_SUB, peak, steps));
}

/* round(factor * parts / their total), or 256 and more. For a large factor both sides are shifted up, so that the
 * divisor keeps its digits. */
static ir_node *shares(ir_node *parts, unsigned axes, double factor) {
    int shift = (int)max64(ilogb(factor) - 9, 0);
    ir_node *total = ir_reduce(IR_ADD, parts, axes);
    ir_node *step = ir_with(IR_MUL_HIGH, total, round(ldexp(1 / factor, 32 + shift)));

    ir_dims shape = ir_dims_of(parts);
    parts = ir_with(IR_SHL, ir_with(IR_MIN, parts, ldexp(1, 30 - shift)), shift);
    parts = ir_binary(IR_ADD, parts, ir_broadcast(ir_with(IR_SHR, step, 1), shape));
    return ir_binary(IR_DIV, parts, ir_broadcast(step, shape));
}

ir_node *softmax_in_integers(const ir_node *x, double factor) {
    unsigned axes = 0;
    scaled_steps logits;
    scalar scale;
    ir_node *operand = logits_of(x, &axes);
    if (!operand || !find_steps(operand, &logits) || logits.offset || !ir_is_splat(logits.scale, &scale)) return NULL;

    interval steps = interval_of(logits.steps);
    int64_t row = x->size / divisor_of(x)->size;
    if (!(scale.f > 0 && scale.f < 0x1p60) || steps.high - steps.low >= TABLE_ENTRIES) return NULL;
    if (row > LONGEST_ROW || factor < FEWEST_STEPS_IN_ONE || factor > MOST_STEPS_IN_ONE) return NULL;

    int bits = 30 - ilogb((double)row); /* so the total stays below 2^31 */
    return shares(exponentials(logits.steps, scale.f, axes, bits), axes, factor);
}
