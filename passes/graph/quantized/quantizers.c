/* A quantiser whose operand was just made from integers. It moves below views, joins and pools, so that those work on
 * bytes; it vanishes where it only undoes a dequantiser; and else its scale joins those before it. */
#include "passes/graph/quantized/quantized.h"
#include <math.h>

#define ROUNDING_SHIFT 0x1.8p23 /* leaves a small float, rounded to even, in the low bits of the sum */
enum { DEEPEST_OPERAND = 32, MOST_VISITS = 1024 };

/* clamp(round(x * factor) + zero, low, high) */
typedef struct quantizer {
    kn_dtype type;
    double factor, zero, low, high;
    int depth, *visits;
    bool avoids_floats;
} quantizer;

static bool is_known(const ir_node *x, double *value) {
    scalar found;
    if (!ir_is_splat(x, &found)) return false;
    *value = scalar_cast(found, x->dtype, KN_F64).f;
    return !isnan(*value);
}

static bool is_usual_scale(const ir_node *x, double *scale) {
    return is_known(x, scale) && *scale > 0x1p-60 && *scale < 0x1p60;
}

static double level_of(const quantizer *q, double value) {
    return fmin(fmax(nearbyintf((float)(value * q->factor)) + q->zero, q->low), q->high);
}

/* ---- The arithmetic ---- */

static ir_node *same_levels(const quantizer *q, const scaled_steps *x) {
    narrow_levels found;
    double scale;
    bool is_whole_range = q->high - q->low == UINT8_MAX;
    if (x->offset || !is_whole_range || !is_known(x->scale, &scale) || fabs(scale * q->factor - 1) > 0x1p-20)
        return NULL;
    return find_levels(x->steps, q->type, &found) && ir_is_value(found.zero, q->zero) ? found.levels : NULL;
}

/* Returns the product, and adds to `offset` what is constant. */
static ir_node *rescaled(const quantizer *q, scaled_steps x, ir_node **offset) {
    ir_node *factor = ir_like(x.scale, q->factor), *scale = combined(IR_MUL, x.scale, factor);
    double known;
    if (is_known(x.scale, &known)) scale = ir_like(x.scale, known * q->factor);
    *offset = combined(IR_ADD, *offset, combined(IR_MUL, x.offset, factor));

    narrow_levels found;
    if (find_levels(x.steps, q->type, &found) && is_known(found.zero, &known) && fabs(known) <= UINT8_MAX) {
        x.steps = found.levels;
        if (known) *offset = combined(IR_SUB, *offset, combined(IR_MUL, scale, ir_like(scale, known)));
    }
    return ir_binary(IR_MUL, ir_cast(x.steps, KN_F32), scale);
}

static ir_node *rounded(const quantizer *q, ir_node *x) {
    ir_node *low = ir_like(x, q->low - q->zero), *high = ir_like(x, q->high - q->zero);
    x = ir_select(ir_binary(IR_LT, low, x), x, low);
    x = ir_select(ir_binary(IR_LT, x, high), x, high);

    double odd = fabs(fmod(q->zero, 2)); /* it would turn ties the other way */
    ir_node *bits = ir_bitcast(ir_with(IR_ADD, x, ROUNDING_SHIFT + q->zero - odd), KN_I32);
    return ir_cast(odd ? ir_with(IR_ADD, bits, 1) : bits, q->type);
}

/* `products` are from `rescaled`. */
static ir_node *without_floats(const quantizer *q, ir_node *const *products, int count, ir_node *offset) {
    scaled_steps terms[2];
    for (int i = 0; i < count; i++)
        terms[i] = (scaled_steps){products[i]->operands[0]->operands[0], products[i]->operands[1], NULL};
    ir_node *levels = levels_in_integers(terms, count, offset, q->zero, (interval){q->low, q->high});
    return levels ? ir_cast(levels, q->type) : NULL;
}

static ir_node *of_sum(const quantizer *q, const scaled_steps *terms, int count) {
    ir_node *offset = NULL, *products[2];
    for (int i = 0; i < count; i++) products[i] = rescaled(q, terms[i], &offset);

    ir_node *levels = q->avoids_floats ? without_floats(q, products, count, offset) : NULL;
    if (levels) return levels;

    ir_node *sum = offset;
    for (int i = 0; i < count; i++) {
        ir_node *operands[] = {products[i]->operands[0], products[i]->operands[1], sum};
        sum =
            sum ? ir_add(sum->graph, &(ir_node){.op = IR_FMA, .operand_count = 3, .operands = operands}) : products[i];
    }
    return rounded(q, sum);
}

static ir_node *of_two_terms(const quantizer *q, const ir_node *x) {
    scaled_steps terms[2];
    if (!find_steps(x->operands[0], &terms[0]) || !find_steps(x->operands[1], &terms[1])) return NULL;
    if (x->op == IR_SUB) {
        terms[1].scale = combined(IR_MUL, terms[1].scale, ir_like(terms[1].scale, -1));
        terms[1].offset = combined(IR_SUB, NULL, terms[1].offset);
    }

    /* In fixed point the last term is planned first. If that is a residual block's branch, its padding is the first use
     * of the block's input, which then is in memory only once. */
    bool swaps = q->avoids_floats && x->operands[0]->id > x->operands[1]->id;
    return of_sum(q, (scaled_steps[]){terms[swaps], terms[!swaps]}, 2);
}

static bool find_plain_steps(ir_node *x, scaled_steps *found) {
    if (!find_steps(x, found) || found->offset || !is_usual_scale(found->scale, &(double){0})) return false;
    interval own = interval_of(found->steps);
    return own.low >= INT16_MIN && own.high <= INT16_MAX;
}

/* As in a gate. If both factors come from one byte, a table is faster. */
static ir_node *of_product(const quantizer *q, const ir_node *x) {
    scaled_steps a, b;
    if (x->op != IR_MUL || !find_plain_steps(x->operands[0], &a) || !find_plain_steps(x->operands[1], &b)) return NULL;
    if (depends_on_one_byte(x)) return NULL;
    return of_sum(q, &(scaled_steps){ir_binary(IR_MUL, a.steps, b.steps), combined(IR_MUL, a.scale, b.scale), NULL}, 1);
}

static ir_node *of_softmax(const quantizer *q, const ir_node *x) {
    ir_node *steps = q->high - q->zero <= UINT8_MAX ? softmax_in_integers(x, q->factor) : NULL;
    return steps ? ir_cast(held_between(ir_with(IR_ADD, steps, q->zero), q->low, q->high), q->type) : NULL;
}

/* ---- The way down to it ---- */

static ir_node *quantize(quantizer q, ir_node *x);

static ir_node *of_each_operand(const quantizer *q, const ir_node *x) {
    ir_node **operands = ir_nodes(x->graph, x->operand_count);
    for (int i = 0; i < x->operand_count; i++)
        if (!(operands[i] = quantize(*q, x->operands[i]))) return NULL;
    return ir_with_operands(x, operands);
}

static ir_node *quantize(quantizer q, ir_node *x) {
    double known = 0;
    if (is_known(x, &known)) return ir_full(x->graph, q.type, ir_dims_of(x), level_of(&q, known));
    if (++q.depth > DEEPEST_OPERAND || ++*q.visits > MOST_VISITS) return NULL;

    ir_node *levels = x->op == IR_ADD || x->op == IR_SUB ? of_two_terms(&q, x) : NULL;
    if (!levels && q.avoids_floats) levels = of_product(&q, x);
    if (!levels && q.avoids_floats) levels = of_softmax(&q, x);
    if (levels) return levels;

    scaled_steps term;
    bool chooses = x->op == IR_REDUCE && (x->attrs[0] == IR_MAX || x->attrs[0] == IR_MIN);
    if (x->op == IR_HINT) return viewed_as(x, quantize(q, x->operands[0]));
    if (only_moves(x) || x->op == IR_CONCAT || chooses) return of_each_operand(&q, x);
    if (find_steps(x, &term)) {
        ir_node *same = same_levels(&q, &term);
        return same ? same : of_sum(&q, &term, 1);
    }

    if (x->op == IR_RELU || (x->op == IR_MAX && is_known(x->operands[1], &known)))
        q.low = level_of(&q, known);
    else if (x->op == IR_MIN && is_known(x->operands[1], &known))
        q.high = level_of(&q, known);
    else if ((x->op == IR_DIV || x->op == IR_MUL) && is_usual_scale(x->operands[1], &known))
        q.factor = x->op == IR_DIV ? q.factor / known : q.factor * known;
    else
        return NULL;
    return q.factor > 0x1p-100 && q.factor < 0x1p100 ? quantize(q, x->operands[0]) : NULL;
}

ir_node *requantized(const ir_node *cast, kn_dtype stored, bool avoids_floats) {
    ir_node *x = cast->operands[0];
    double zero = 0, shift = (double)(scalar_lowest(stored).i - scalar_lowest(cast->dtype).i);
    if (x->op == IR_ADD && is_known(x->operands[1], &zero)) x = x->operands[0];
    if (x->op != IR_ROUND || x->dtype != KN_F32 || zero != nearbyint(zero) || fabs(zero) > UINT8_MAX) return NULL;

    x = x->operands[0];
    quantizer q = {stored, 1,         zero + shift, (double)scalar_lowest(stored).i, (double)scalar_highest(stored).i,
                   0,      &(int){0}, avoids_floats};
    ir_node *levels = quantize(q, x);
    if (!levels) {
        bool has_one_scale = (x->op == IR_DIV || x->op == IR_MUL) && is_known(x->operands[1], &zero);
        if (!has_one_scale) return NULL;
        levels = ir_with_operands(cast, cast->operands);
        if (shift) levels = ir_cast(ir_with(IR_ADD, ir_cast(levels, KN_I32), shift), stored);
        ir_node *quicker = looked_up(levels, avoids_floats);
        levels = quicker ? quicker : levels;
    }
    return shift ? ir_cast(ir_with(IR_SUB, ir_cast(levels, KN_I32), shift), cast->dtype) : levels;
}
