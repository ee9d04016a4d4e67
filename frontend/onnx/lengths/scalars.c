/* Takes a model's shape arithmetic apart into scalars, and folds those. A length that only travels through Shape,
 * Gather, Concat, Cast or Where comes out as the node that went in. */
#include "frontend/onnx/lengths/lengths.h"
#include <math.h>

enum { MOST_ELEMENTS = 32, LONGEST_LIST = 1 << 16, DEEPEST = 100, MOST_WINDOW = 1 << 20 };

/* ---- Folding ---- */

static onnx_span span_in(const onnx_op *o, const ir_node *x) { return span_of_scalar(o->scope->importer, x); }

static bool fits_exactly(const onnx_op *o, const ir_node *whole, kn_dtype type) {
    double limit = type == KN_F32 ? 0x1p24 : type == KN_I32 ? INT32_MAX : type == KN_F64 ? 0x1p52 : -1;
    return span_in(o, whole).low >= -limit && span_in(o, whole).high <= limit;
}

ir_node *as_whole_number(onnx_op *o, ir_node *x) {
    if (x->dtype == KN_I64) return x;
    if (is_settled(x)) {
        double value = span_in(o, x).low;
        return fabs(value) < 0x1p52 && value == floor(value) ? ir_length(o->g, (int64_t)value) : NULL;
    }
    bool is_cast = x->op == IR_CAST && x->operands[0]->dtype == KN_I64;
    return is_cast && fits_exactly(o, x->operands[0], x->dtype) ? x->operands[0] : NULL;
}

/* Whether a + gap <= b is certain, for i64s and a gap of 0 or 1. */
static bool is_below(onnx_op *o, ir_node *a, double gap, ir_node *b) {
    double high = span_in(o, a).high, low = span_in(o, b).low;
    if (isfinite(high) && isfinite(low) && low - high >= gap) return true;
    return isfinite(high) && isfinite(span_in(o, b).high) && span_in(o, ir_length_sum(b, -1, a)).low >= gap;
}

static ir_node *truth(onnx_op *o, bool value) { return ir_full(o->g, KN_BOOL, IR_NO_DIMS, value); }

/* Models pad a size to a multiple of their windows in many ways. This spelling shows the factor, and that it rounds up.
 */
static ir_node *as_multiple(onnx_op *o, ir_node *sum, const ir_node *a, const ir_node *b) {
    int64_t divisor = is_settled(a) || is_settled(b) ? 1 : tried_divisor(o->scope->importer, sum);
    if (divisor > MOST_WINDOW || ir_length_divides(sum, divisor)) return sum;
    onnx_span s = tried_span(o->scope->importer, sum);
    ir_node *windows = ir_binary(IR_DIV, ir_length_plus(sum, divisor - 1), ir_length(o->g, divisor));
    note_length(o->scope->importer, windows, (int64_t)s.low / divisor, (int64_t)s.high / divisor);
    return ir_length_sum(ir_length(o->g, 0), divisor, windows);
}

static ir_node *on_i64s(onnx_op *o, ir_node *x) {
    ir_node *a = x->operands[0], *b = x->operands[1];
    switch (x->op) {
    case IR_ADD: return as_multiple(o, ir_length_sum(a, 1, b), a, b);
    case IR_SUB: return as_multiple(o, ir_length_sum(a, -1, b), a, b);
    case IR_MUL: {
        ir_node *factor = is_settled(a) ? a : b, *other = factor == a ? b : a;
        bool is_small = is_settled(factor) && fits_exactly(o, factor, KN_F32);
        return is_small ? ir_length_sum(ir_length(o->g, 0), settled_size(factor), other) : x;
    }
    case IR_DIV: {
        ir_node *quotient = ir_is_value(b, 1) ? a : exact_quotient(o, a, b);
        return quotient ? quotient : x;
    }
    case IR_MIN: return is_below(o, a, 0, b) ? a : is_below(o, b, 0, a) ? b : x;
    case IR_MAX: return is_below(o, b, 0, a) ? a : is_below(o, a, 0, b) ? b : x;
    case IR_LT: return is_below(o, a, 1, b) ? truth(o, true) : is_below(o, b, 0, a) ? truth(o, false) : x;
    case IR_LE: return is_below(o, a, 0, b) ? truth(o, true) : is_below(o, b, 1, a) ? truth(o, false) : x;
    case IR_EQ:
    case IR_NE:
        if (ir_same_length(a, b)) return truth(o, x->op == IR_EQ);
        return is_below(o, a, 1, b) || is_below(o, b, 1, a) ? truth(o, x->op == IR_NE) : x;
    default: return x;
    }
}

static ir_node *on_bools(ir_node *x) {
    ir_node *a = x->operands[0], *b = x->operands[1], *known = is_settled(a) ? a : b, *other = known == a ? b : a;
    if (!is_settled(known) || (x->op != IR_AND && x->op != IR_OR)) return x;
    return ir_is_value(known, x->op == IR_OR) ? known : other;
}

/* Exporters also compute sizes in i32 and in floats. */
static ir_node *through_i64s(onnx_op *o, ir_node *x) {
    ir_node *a = as_whole_number(o, x->operands[0]), *b = as_whole_number(o, x->operands[1]);
    bool is_exact = x->op == IR_ADD || x->op == IR_SUB || x->op == IR_MUL || x->op == IR_MIN || x->op == IR_MAX;
    if (!a || !b || !(is_exact || ir_op_compares(x->op))) return x;

    ir_node *whole = folded(o, x->op, a, b);
    if (ir_op_compares(x->op)) return whole;
    return fits_exactly(o, whole, x->dtype) ? simplified(o, ir_cast(whole, x->dtype)) : x;
}

ir_node *simplified(onnx_op *o, ir_node *x) {
    if (x->op == IR_DETACH && is_settled(x->operands[0])) return x->operands[0];
    if (ir_kind(x) != IR_ELEMENTWISE) return x;
    bool all_settled = true;
    for (int i = 0; i < x->operand_count; i++) all_settled &= is_settled(x->operands[i]);
    if (all_settled) return ir_constant(o->g, x->dtype, IR_NO_DIMS, required_data(o, x));

    ir_node *a = x->operands[0], *whole = as_whole_number(o, a);
    if (x->op == IR_SELECT && is_settled(a)) return x->operands[ir_is_value(a, 1) ? 1 : 2];
    if (x->op == IR_SELECT && x->operands[1] == x->operands[2]) return x->operands[1];
    if (x->op == IR_CAST && whole) return ir_cast(whole, x->dtype);
    if ((x->op == IR_FLOOR || x->op == IR_CEIL) && whole) return a;
    if (x->op == IR_NEG && a == whole) return ir_length_sum(ir_length(o->g, 0), -1, a);
    if (x->operand_count != 2) return x;
    return a->dtype == KN_I64 ? on_i64s(o, x) : a->dtype == KN_BOOL ? on_bools(x) : through_i64s(o, x);
}

ir_node *folded(onnx_op *o, ir_op op, ir_node *a, ir_node *b) { return simplified(o, ir_binary(op, a, b)); }
ir_node *folded_with(onnx_op *o, ir_op op, ir_node *a, int64_t b) { return folded(o, op, a, ir_length(o->g, b)); }

/* ---- Elements ---- */

static ir_node **elements_of(onnx_op *o, ir_node *x, int depth);

static bool is_small(const ir_node *x) {
    return x->size <= MOST_ELEMENTS && !x->lengths && !dtype_is_complex(x->dtype);
}

static ir_node **of_constant(onnx_op *o, ir_node *x) {
    ir_node **elements = ir_nodes(o->g, (int)x->size);
    const void *data = required_data(o, x);
    for (int i = 0; i < x->size; i++) elements[i] = ir_scalar(o->g, x->dtype, scalar_load(x->dtype, data, i));
    return elements;
}

static ir_node **of_elementwise(onnx_op *o, ir_node *x, int depth) {
    ir_node **elements = ir_nodes(o->g, (int)x->size), **lists[3], *operands[3];
    for (int k = 0; k < x->operand_count; k++) lists[k] = elements_of(o, x->operands[k], depth);
    for (int i = 0; i < x->size; i++) {
        for (int k = 0; k < x->operand_count; k++) operands[k] = lists[k][i];
        elements[i] = simplified(o, ir_with_operands(x, operands));
    }
    return elements;
}

/* The same op on the elements' numbers shows where each goes. The first `moved` operands hold elements. */
static ir_node **of_move(onnx_op *o, ir_node *x, int moved, int depth) {
    ir_node **operands = ir_nodes(o->g, x->operand_count), **elements = ir_nodes(o->g, (int)x->size);
    ir_list given = {0};
    for (int k = 0; k < x->operand_count; k++) {
        ir_node *part = operands[k] = x->operands[k];
        if (k >= moved) continue;
        ir_node *numbers = ir_with(IR_ADD, ir_iota(o->g, KN_I64, IR_DIMS(part->size), 0), given.count);
        operands[k] = ir_reshape(numbers, ir_dims_of(part));
        ir_node **own = elements_of(o, part, depth);
        for (int i = 0; i < part->size; i++) LIST_PUSH(&o->g->scratch, given, own[i]);
    }

    const int64_t *from = required_data(o, ir_with_operands(x, operands));
    for (int i = 0; i < x->size; i++) elements[i] = given.items[from[i]];
    return elements;
}

static ir_node **of_reduction(onnx_op *o, ir_node *x, int depth) {
    ir_node **terms = elements_of(o, x->operands[0], depth), **total = ir_nodes(o->g, 1);
    for (int i = 0; i < x->operands[0]->size; i++)
        *total = i ? folded(o, (ir_op)x->attrs[0], *total, terms[i]) : terms[i];
    return total;
}

/* NULL for a value that is not to be looked into. */
static ir_node **taken_apart(onnx_op *o, ir_node *x, int depth) {
    if (constant_data(o, x)) return of_constant(o, x);
    if (!x->size || depth == DEEPEST || (dtype_is_float(x->dtype) && depends_on_data(o, x))) return NULL;
    for (int k = 0; k < ir_value_operands(x); k++)
        if (!is_small(x->operands[k])) return NULL;

    switch (x->op) {
    case IR_RESHAPE:
    case IR_EXTENT: return elements_of(o, x->operands[0], depth + 1);
    case IR_BROADCAST:
    case IR_PERMUTE:
    case IR_SLICE:
    case IR_CONCAT: return of_move(o, x, x->operand_count, depth + 1);
    case IR_GATHER:
        return x->operands[0]->size && constant_data(o, x->operands[1]) ? of_move(o, x, 1, depth + 1) : NULL;
    case IR_REDUCE: return x->size == 1 && x->operands[0]->size ? of_reduction(o, x, depth + 1) : NULL;
    default: return ir_kind(x) == IR_ELEMENTWISE || x->op == IR_DETACH ? of_elementwise(o, x, depth + 1) : NULL;
    }
}

static ir_node **elements_of(onnx_op *o, ir_node *x, int depth) {
    ir_map *known = &o->scope->importer->elements;
    ir_node **elements = (ir_node **)ir_map_get(known, x);
    if (!elements) elements = taken_apart(o, x, depth);
    if (!elements) {
        elements = ir_nodes(o->g, (int)x->size);
        for (int i = 0; i < x->size; i++)
            elements[i] = x->rank ? lone(o, ir_slice(merge_axes(x, 0, x->rank), 0, i, 1, 1)) : x;
    }
    ir_map_put(known, x, (void *)elements);
    return elements;
}

/* Specialises a scalar to the examples that go into it. `done` has the parts that were seen. */
static ir_node *with_known_parts(onnx_op *o, ir_node *x, ir_map *done, int depth) {
    if (can_be_known(o, x)) return of_constant(o, x)[0];
    if (ir_kind(x) != IR_ELEMENTWISE || depth == DEEPEST || depends_on_data(o, x)) return x;
    if (ir_map_get(done, x)) return ir_map_get(done, x);

    ir_node *operands[3];
    for (int k = 0; k < x->operand_count; k++) operands[k] = with_known_parts(o, x->operands[k], done, depth + 1);
    ir_node *y = ir_with_operands(x, operands);
    ir_map_put(done, x, y == x ? x : simplified(o, y));
    return ir_map_get(done, x);
}

static ir_node *settled_if_known(onnx_op *o, ir_node *x) {
    return with_known_parts(o, x, &(ir_map){.arena = &o->g->scratch}, 0);
}

ir_node *scalar_of(onnx_op *o, ir_node *x) {
    x = lone(o, x);
    return settled_if_known(o, can_be_known(o, x) ? x : elements_of(o, x, 0)[0]);
}

static size_list as_sizes(onnx_op *o, integers list) {
    if (list.count > LONGEST_LIST) unsupported(o, "a list of %d sizes", list.count);
    size_list sizes = {list.count, ir_nodes(o->g, (int)max64(0, list.count))};
    for (int i = 0; i < list.count; i++) sizes.at[i] = ir_length(o->g, list.at[i]);
    return sizes;
}

size_list sizes_of(onnx_op *o, ir_node *x) {
    if (!x || !x->size || can_be_known(o, x) || !is_small(x)) return as_sizes(o, integers_of(o, x));
    size_list sizes = {(int)x->size, ir_nodes(o->g, (int)x->size)};
    ir_node **elements = elements_of(o, x, 0);
    for (int i = 0; i < sizes.count; i++)
        sizes.at[i] = settled_if_known(o, simplified(o, ir_cast(elements[i], KN_I64)));
    return sizes;
}

size_list moved_sizes(onnx_op *o, const char *name, int moved, int index) {
    bool is_input = o->opset >= moved && ints_attribute(o, name).count < 0;
    return is_input ? sizes_of(o, o->in[index]) : as_sizes(o, moved_list(o, name, moved, index));
}

void fold_sizes(onnx_op *o) {
    for (int k = 0; k < o->node->outputs.count && o->g->has_lengths; k++) {
        ir_node *x = o->out[k];
        if (!x || !x->size || !is_small(x) || can_be_known(o, x) || depends_on_data(o, x)) continue;

        ir_node **elements = elements_of(o, x, 0), *parts[MOST_ELEMENTS];
        for (int i = 0; i < x->size; i++) parts[i] = ir_unsqueeze(elements[i], 0);
        o->out[k] = x->rank ? ir_reshape(ir_concat((int)x->size, parts, 0), ir_dims_of(x)) : elements[0];
        ir_map_put(&o->scope->importer->elements, o->out[k], (void *)elements);
    }
}
