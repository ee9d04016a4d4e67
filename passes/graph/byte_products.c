/* Products of 8-bit integers, less their zero points, become products of words that hold four terms each. The
 * instruction for those takes unsigned bytes A and signed bytes B, so with a = A - p and b = B - q over n terms:
 *
 *     sum(a b) = sum(A B) - p sum(B) - q (sum(A) - n p)
 *
 * Bytes are packed before any window is taken of them, so a convolution still unfolds nothing. */
#include "passes/graph/bodies.h"
#include "passes/graph/passes.h"

enum { BYTES = 4, ONES = 0x01010101, DEEPEST_VIEW = 16, FEWEST_TERMS = 3 };

/* ---- Finding the bytes ---- */

static bool is_widened_bytes(const ir_node *x) {
    return x->op == IR_CAST && (x->operands[0]->dtype == KN_U8 || x->operands[0]->dtype == KN_I8);
}

/* The scalar that fills z, if it is known to be a value of that type; else NULL. */
static ir_node *zero_point(ir_node *z, kn_dtype type) {
    while (z->op == IR_BROADCAST || z->op == IR_RESHAPE) z = z->operands[0];
    if (z->op != IR_CONSTANT)
        return z->size == 1 && z->op == IR_CAST && z->operands[0]->dtype == type ? ir_reshape(z, IR_NO_DIMS) : NULL;

    scalar first = scalar_load(KN_I32, z->data, 0);
    for (int64_t i = 1; i < z->size; i++)
        if (scalar_load(KN_I32, z->data, i).i != first.i) return NULL;
    return first.i >= scalar_lowest(type).i && first.i <= scalar_highest(type).i ? ir_scalar(z->graph, KN_I32, first)
                                                                                 : NULL;
}

static ir_node *moved_by(ir_node *zero, int64_t amount) {
    scalar known;
    if (!ir_is_splat(zero, &known)) return ir_with(IR_ADD, zero, (double)amount);
    return ir_scalar(zero->graph, KN_I32, (scalar){.i = known.i + amount});
}

/* The scalar that brings both x and 0 between 0 and 255 when it is added, or NULL. */
static ir_node *offset_of(ir_node *x) {
    const ir_node *widened = x->op == IR_SUB ? x->operands[0] : x;
    if (!is_widened_bytes(widened)) return NULL;
    kn_dtype type = widened->operands[0]->dtype;
    ir_node *zero = x->op == IR_SUB ? zero_point(x->operands[1], type) : ir_full(x->graph, KN_I32, IR_NO_DIMS, 0);
    return zero ? moved_by(zero, -scalar_lowest(type).i) : NULL;
}

/* The one operand that is not all zeros, or NULL. */
static ir_node *padded_part(const ir_node *concat) {
    ir_node *found = NULL;
    for (int i = 0; i < concat->operand_count; i++) {
        if (ir_is_value(concat->operands[i], 0)) continue;
        if (found) return NULL;
        found = concat->operands[i];
    }
    return found;
}

static int64_t elements_after(const ir_node *x, int axis) {
    int64_t count = 1;
    for (int d = axis + 1; d < x->rank; d++) count *= x->shape[d];
    return count;
}

/* The axis of a view's operand whose neighbours are those along `axis`, and make the same words; or -1. */
static int axis_below(const ir_node *view, int axis) {
    const ir_node *x = view->operands[0];
    int64_t size = view->shape[axis];
    switch (view->op) {
    case IR_PERMUTE: return (int)view->attrs[axis];
    case IR_BROADCAST: return x->shape[axis] == size ? axis : -1;
    case IR_CONCAT: return axis != view->attrs[0] && padded_part(view) ? axis : -1;
    case IR_WINDOW: return axis != view->attrs[0] && axis < x->rank ? axis : -1;
    case IR_RESHAPE:
        for (int d = 0; d < x->rank; d++) {
            bool is_split = size % BYTES == 0 && x->shape[d] % size == 0;
            if ((x->shape[d] == size || is_split) && elements_after(x, d) == elements_after(view, axis)) return d;
        }
        return -1;
    default: return -1;
    }
}

static bool is_passed_through(const ir_node *x) { return ir_kind(x) == IR_VIEW || x->op == IR_CONCAT; }

/* offset_of what lies under a factor's views and padding, if that can be packed along the axis. */
static ir_node *offset_under(ir_node *x, int axis) {
    for (int depth = 0; is_passed_through(x); depth++) {
        axis = axis_below(x, axis);
        if (axis < 0 || depth == DEEPEST_VIEW) return NULL;
        x = x->op == IR_CONCAT ? padded_part(x) : x->operands[0];
    }
    return offset_of(x);
}

/* ---- Packing them ---- */

static ir_node *low_byte(ir_node *x) { return ir_with(IR_AND, x, UINT8_MAX); }
static ir_node *like(ir_node *scalar_value, const ir_node *x) { return ir_broadcast(scalar_value, ir_dims_of(x)); }

static ir_node *words_of_elements(ir_node *x, int axis, ir_node *offset) {
    int64_t words = ceil_div(x->shape[axis], BYTES);
    ir_node *word = NULL;
    for (int byte = 0; byte < BYTES; byte++) {
        int64_t count = ceil_div(x->shape[axis] - byte, BYTES);
        ir_node *part = ir_pad_zeros(ir_slice(x, axis, count ? byte : 0, count, BYTES), axis, 0, words - count);
        part = ir_with(IR_SHL, low_byte(ir_binary(IR_ADD, part, like(offset, part))), 8 * byte);
        word = word ? ir_binary(IR_OR, word, part) : part;
    }
    return word;
}

/* The bytes of x + offset. */
static ir_node *packed(ir_node *x, int axis, ir_node *offset) {
    ir_dims shape = ir_dims_with(ir_dims_of(x), axis, ceil_div(x->shape[axis], BYTES));
    if (ir_is_value(x, 0)) return ir_broadcast(ir_with(IR_MUL, low_byte(offset), ONES), shape);
    if (!is_passed_through(x)) return words_of_elements(x, axis, offset);

    ir_node **operands = ir_nodes(x->graph, x->operand_count);
    for (int i = 0; i < x->operand_count; i++) operands[i] = packed(x->operands[i], axis_below(x, axis), offset);
    if (x->op == IR_RESHAPE) return ir_reshape(operands[0], shape);
    return x->op == IR_BROADCAST ? ir_broadcast(operands[0], shape) : ir_with_operands(x, operands);
}

/* ---- The product ---- */

static int axis_with(ir_dims labels, int64_t label) {
    for (int d = 0; d < labels.rank; d++)
        if (labels.at[d] == label) return d;
    return -1;
}

/* For each result of the product, the sum of the bytes that one of its factors gives to it. */
static ir_node *sums_of_bytes(const ir_node *product, int side) {
    ir_node *words = product->operands[side];
    ir_dims labels = ir_contract_labels(product, side), order = {0}, upright = ir_dims_of(product);
    unsigned summed = 0;
    for (int label = 0; label < 2 * IR_MAX_RANK; label++) {
        int d = axis_with(labels, label);
        if (d >= 0) order.at[order.rank++] = d;
        if (d >= 0 && label >= product->rank) summed |= 1U << d;
        if (d < 0 && label < product->rank) upright.at[label] = 1;
    }

    ir_node *each = ir_binary(side ? IR_DOT_SWAPPED : IR_DOT, words, ir_like(words, ONES));
    return like(ir_reshape(ir_permute(ir_reduce(IR_ADD, each, summed), order), upright), product);
}

static ir_node *less_multiple(ir_node *total, ir_node *offset, ir_node *sums) {
    if (ir_is_value(offset, 0)) return total;
    return ir_binary(IR_SUB, total, ir_binary(IR_MUL, sums, like(offset, sums)));
}

static ir_node *product_of_words(const ir_node *n, const int *axes, ir_node *p, ir_node *q) {
    ir_node *words[] = {packed(n->operands[0], axes[0], p), packed(n->operands[1], axes[1], q)};
    ir_node described = {.op = IR_DOTS, .operand_count = 2, .operands = words};
    described.attr_count = n->attr_count;
    described.attrs = n->attrs;
    ir_node *product = ir_add(p->graph, &described);

    ir_dims labels = ir_contract_labels(n, 0);
    uint64_t terms = BYTES;
    for (int d = 0; d < labels.rank; d++) terms *= labels.at[d] >= n->rank ? (uint64_t)words[0]->shape[d] : 1;
    ir_node *all_offsets = ir_binary(IR_MUL, p, ir_scalar(p->graph, KN_I32, (scalar){.i = (int32_t)terms}));
    ir_node *sums_of_a = ir_binary(IR_SUB, sums_of_bytes(product, 0), like(all_offsets, product));
    return less_multiple(less_multiple(product, p, sums_of_bytes(product, 1)), q, sums_of_a);
}

static bool is_integer_product(const ir_node *n) { return n->op == IR_CONTRACT && n->dtype == KN_I32; }

/* It packs along the longest summed axis. */
static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *n) {
    (void)r;
    if (!is_integer_product(old)) return NULL;
    ir_dims labels = ir_contract_labels(old, 0);
    ir_node *p = NULL, *q = NULL;
    int axes[2] = {0, 0};
    for (int d = 0; d < labels.rank; d++) {
        int64_t size = n->operands[0]->shape[d];
        if (labels.at[d] < old->rank || size < FEWEST_TERMS || (p && size <= n->operands[0]->shape[axes[0]])) continue;
        int other = axis_with(ir_contract_labels(old, 1), labels.at[d]);
        ir_node *first = offset_under(n->operands[0], d), *second = offset_under(n->operands[1], other);
        if (!first || !second) continue;
        p = first;
        q = moved_by(second, INT8_MIN);
        axes[0] = d;
        axes[1] = other;
    }
    return p ? product_of_words(n, axes, p, q) : NULL;
}

void pack_byte_products(ir_graph *g, const target *t) {
    if ((!t->has_byte_dot && !t->chaos) || !graph_holds_node(g, is_integer_product)) return;
    ir_rewrite_graph(g, rule, NULL);
    simplify_graph(g, NULL);
}
