/* Products of sizes, as lists of factors, so that those of a reshape or a quotient can cancel. */
#include "frontend/onnx/lengths/lengths.h"
#include <math.h>

static void multiply(onnx_op *o, size_product *p, ir_node *x, int depth) {
    if (x->op == IR_MIN) x = simplified(o, x);
    if (is_settled(x)) {
        if (__builtin_mul_overflow(p->number, settled_size(x), &p->number)) invalid(o, "the shape is too large");
    } else if (x->op == IR_MUL && depth < MOST_SIZE_FACTORS) {
        for (int i = 0; i < 2; i++) multiply(o, p, x->operands[i], depth + 1);
    } else {
        if (p->count == MOST_SIZE_FACTORS)
            unsupported(o, "a shape with more than %d run-time factors", MOST_SIZE_FACTORS);
        p->factors[p->count++] = x;
    }
}

size_product size_product_of(onnx_op *o, int count, ir_node *const *sizes) {
    size_product p = {.number = 1};
    for (int d = 0; d < count; d++)
        if (sizes[d]) multiply(o, &p, sizes[d], 0);
    return p;
}

/* A reshape puts a check on a length that it divides. */
static const ir_node *bare_quotient(const ir_node *x) {
    return x->op == IR_CHECK && x->operands[0]->op == IR_DIV ? x->operands[0] : x;
}

void cancel_factors(size_product *a, size_product *b) {
    for (int i = a->count - 1; i >= 0; i--)
        for (int k = 0; k < b->count; k++) {
            if (!ir_same_length(bare_quotient(a->factors[i]), bare_quotient(b->factors[k]))) continue;
            a->factors[i] = a->factors[--a->count];
            b->factors[k] = b->factors[--b->count];
            break;
        }
    if (b->number <= 0 || a->number % b->number) return;
    a->number /= b->number;
    b->number = 1;
}

void assume_whole_parts(size_product *all, size_product *parts) {
    for (int k = parts->count - 1; k >= 0; k--) {
        const ir_node *x = parts->factors[k];
        int64_t divisor = x->op == IR_DIV && is_settled(x->operands[1]) ? settled_size(x->operands[1]) : 0;
        for (int i = 0; divisor > 1 && parts->number % divisor == 0 && i < all->count; i++) {
            if (!ir_same_length(all->factors[i], x->operands[0])) continue;
            all->factors[i] = all->factors[--all->count];
            parts->factors[k] = parts->factors[--parts->count];
            parts->number /= divisor;
            break;
        }
    }
}

ir_node *value_of_product(onnx_op *o, size_product p) {
    ir_node *value = ir_length(o->g, 1);
    for (int i = 0; i < p.count; i++) value = folded(o, IR_MUL, value, p.factors[i]);
    return folded_with(o, IR_MUL, value, p.number);
}

bool equal_products(size_product a, size_product b) {
    cancel_factors(&a, &b);
    return a.number == b.number && !a.count && !b.count;
}

static bool has_few_factors(const ir_node *x, int *count) {
    if (x->op == IR_MIN && is_settled(x->operands[1])) x = x->operands[0];
    if (++*count > MOST_SIZE_FACTORS) return false;
    return x->op != IR_MUL || (has_few_factors(x->operands[0], count) && has_few_factors(x->operands[1], count));
}

/* Any i64 may be divided, and only a size is refused for its factors. */
static bool is_like_a_size(onnx_op *o, const ir_node *x) {
    onnx_span s = span_of_scalar(o->scope->importer, x);
    return s.low >= 0 && s.high > 0 && isfinite(s.high) && has_few_factors(x, &(int){0});
}

ir_node *exact_quotient(onnx_op *o, ir_node *a, ir_node *b) {
    if (!is_like_a_size(o, a) || !is_like_a_size(o, b)) return NULL;
    size_product dividend = size_product_of(o, 1, &a), divisor = size_product_of(o, 1, &b);
    cancel_factors(&dividend, &divisor);
    return divisor.number == 1 && !divisor.count ? value_of_product(o, dividend) : NULL;
}
