/* Local rewrites, applied bottom-up. Interning merges common subexpressions, and what no output reaches is dead.
 * Broadcasts move outwards, so that each op runs on the smallest shape and constants meet as scalars. */
#include "ir/graph/lengths/lengths.h"
#include "ir/reference/reference.h"
#include "passes/graph/passes.h"
#include <math.h>

enum { LARGEST_FOLD = 1 << 14, LARGEST_FOLDED_PRODUCT = 1 << 10 }; /* elements: the interpreter is slow */
/* Past this much memory for the pass, only values of a few elements are folded; the program computes the others. */
enum { MOST_FOLDING_BYTES = 128 << 20, LARGEST_LATE_FOLD = 16 };

static ir_node *simplify(ir_node *n);

static ir_node *with(const ir_node *n, ir_node *x) {
    ir_node *operands[3] = {x, n->operand_count > 1 ? n->operands[1] : NULL};
    return simplify(ir_with_operands(n, operands));
}

static ir_node *binary(ir_op op, ir_node *a, ir_node *b) { return simplify(ir_binary(op, a, b)); }
static ir_node *stretch(ir_node *x, ir_dims shape) { return simplify(ir_broadcast(x, shape)); }

static ir_node *filled(const ir_node *n, scalar value) {
    ir_dims ones = ir_dims_of(n);
    for (int d = 0; d < ones.rank; d++) ones.at[d] = 1;
    uint64_t stored;
    scalar_store(n->dtype, &stored, 0, value);
    return ir_broadcast(ir_constant(n->graph, n->dtype, ones, &stored), ir_dims_of(n));
}

static const void *constant_data(const ir_node *x) {
    if (x->op == IR_CONSTANT) return x->data;
    if (x->op != IR_BROADCAST || x->operands[0]->op != IR_CONSTANT) return NULL;
    void *data = arena_alloc(&x->graph->scratch, ir_bytes(x));
    reference_node(x, &x->operands[0]->data, data);
    return data;
}

/* Quantised weights stay as they are, however small: products need their levels. */
static bool widens_levels(const ir_node *n) {
    const ir_node *x = n->operands[0];
    return n->op == IR_CAST && (x->dtype == KN_U8 || x->dtype == KN_I8) && dtype_bits(n->dtype) > 8 && x->size > 1;
}

static ir_node *fold(ir_node *n) {
    if (widens_levels(n)) return NULL;
    int64_t limit = n->op == IR_CONTRACT ? LARGEST_FOLDED_PRODUCT : LARGEST_FOLD;
    if (n->graph->scratch.bytes > MOST_FOLDING_BYTES) limit = LARGEST_LATE_FOLD;
    if (n->size > limit || n->op == IR_BROADCAST || n->op == IR_CHECK || ir_op_is_internal(n->op)) return NULL;
    for (int i = 0; i < n->operand_count; i++) {
        const ir_node *x = n->operands[i];
        if (x->size > limit || (x->op == IR_BROADCAST ? x->operands[0] : x)->op != IR_CONSTANT) return NULL;
    }
    const void **operands = ARENA_NEW(&n->graph->scratch, const void *, n->operand_count);
    for (int i = 0; i < n->operand_count; i++) operands[i] = constant_data(n->operands[i]);
    void *data = arena_alloc(&n->graph->scratch, ir_bytes(n));
    reference_node(n, operands, data);
    return ir_constant(n->graph, n->dtype, ir_dims_of(n), data);
}

static ir_node *unstretched(ir_node *x) { return x->op == IR_BROADCAST ? x->operands[0] : x; }

static ir_node *shrink_elementwise(ir_node *n) {
    ir_dims needed = ir_dims_of(unstretched(n->operands[0]));
    for (int i = 1; i < n->operand_count; i++)
        for (int d = 0; d < n->rank; d++) needed.at[d] = max64(needed.at[d], unstretched(n->operands[i])->shape[d]);
    if (dims_equal(n->rank, n->shape, needed.rank, needed.at)) return NULL;
    ir_node *operands[3];
    for (int i = 0; i < n->operand_count; i++) operands[i] = stretch(unstretched(n->operands[i]), needed);
    return stretch(simplify(ir_with_operands(n, operands)), ir_dims_of(n));
}

/* Only that of a power of two is exact. Any other would turn 41 / 41 into 0.99999994. */
static bool has_exact_reciprocal(const ir_node *divisor) {
    scalar value;
    int exponent;
    return ir_is_splat(divisor, &value) && fabs(frexp(value.f, &exponent)) == 0.5 && exponent > -100 && exponent < 100;
}

static bool widens_exactly(kn_dtype from, kn_dtype to) {
    if (dtype_is_float(from)) return dtype_is_float(to) && dtype_bits(to) > dtype_bits(from);
    return from == KN_BOOL || (dtype_is_integer(to) && dtype_bits(to) > dtype_bits(from) &&
                               (dtype_is_signed(to) || dtype_is_unsigned(from)));
}

static bool has_test(const ir_node *condition, const ir_node *low, const ir_node *high) {
    for (int i = 0; i < (condition->op == IR_OR ? 2 : 1); i++) {
        const ir_node *test = condition->op == IR_OR ? condition->operands[i] : condition;
        if (test->op == IR_LE && test->operands[0] == low && test->operands[1] == high) return true;
    }
    return false;
}

/* A clamp selects x itself inside its bounds, which gives its gradient. As a value, `held` is x there anyway. `tested`
 * is either of the two. */
static bool is_clamp_of(const ir_node *held, const ir_node *x, const ir_node *tested, const ir_node *condition) {
    scalar bound;
    for (int bounds = 0; bounds < 2 && (held->op == IR_MAX || held->op == IR_MIN); bounds++) {
        const ir_node *limit = held->operands[1];
        if (!ir_is_splat(limit, &bound) || (dtype_is_float(x->dtype) && isnan(bound.f)) ||
            !(held->op == IR_MAX ? has_test(condition, tested, limit) : has_test(condition, limit, tested)))
            return false;
        if ((held = held->operands[0]) == x) return true;
    }
    return false;
}

/* As a power of one half, it is +0 for -0, and infinite for either infinity. */
static ir_node *half_power(ir_node *x) {
    ir_node *root = simplify(ir_unary(IR_ABS, simplify(ir_unary(IR_SQRT, x))));
    ir_node *is_lowest = binary(IR_EQ, x, filled(x, (scalar){.f = -INFINITY}));
    return simplify(ir_select(is_lowest, filled(x, (scalar){.f = INFINITY}), root));
}

static ir_node *reciprocal(ir_node *x) { return binary(IR_DIV, filled(x, (scalar){.f = 1}), x); }
static ir_node *square(ir_node *x) { return binary(IR_MUL, x, x); }

/* Each of these stays within the bound on pow's error. */
static ir_node *known_power(ir_node *x, double exponent) {
    if (exponent == 1) return x;
    if (exponent == 2) return square(x);
    if (exponent == 3) return binary(IR_MUL, square(x), x);
    if (exponent == 4) return square(square(x));
    if (exponent == -1) return reciprocal(x);
    if (exponent == -2) return square(reciprocal(x));
    if (exponent == 0.5) return half_power(x);
    if (exponent == 1.5) return binary(IR_MUL, half_power(x), simplify(ir_unary(IR_ABS, x)));
    return exponent == -0.5 ? reciprocal(half_power(x)) : NULL;
}

static ir_node *algebra(ir_node *n) {
    ir_node *a = n->operands[0], *b = n->operands[n->operand_count > 1], *c = n->operands[n->operand_count - 1];
    bool is_float = dtype_is_float(a->dtype);
    scalar value;
    switch (n->op) {
    case IR_NEG:
    case IR_NOT: return a->op == n->op ? a->operands[0] : NULL;
    case IR_ADD: /* adding +0 would turn -0 into +0 */
        return ir_is_value(b, -0.0) ? a : ir_is_value(a, -0.0) ? b : NULL;
    case IR_SUB: return ir_is_value(b, 0) ? a : NULL;
    case IR_MUL: return ir_is_value(b, 1) ? a : ir_is_value(a, 1) ? b : NULL;
    case IR_SCALE:
        if (!ir_is_splat(a, &value)) return NULL;
        return value.f == 0 ? filled(n, (scalar){.f = 0}) : binary(IR_MUL, b, a);
    case IR_DIV:
        if (!is_float || ir_is_value(a, 1) || !has_exact_reciprocal(b)) return ir_is_value(b, 1) ? a : NULL;
        return binary(IR_MUL, a, reciprocal(b));
    case IR_POW: return ir_is_splat(b, &value) ? known_power(a, value.f) : NULL;
    case IR_SELECT:
        if (ir_is_splat(a, &value)) return n->operands[value.u ? 1 : 2];
        return b == c || is_clamp_of(b, c, c, a) || is_clamp_of(b, c, b, a) ? b : NULL;
    case IR_CAST:
        if (a->op != IR_CAST || !widens_exactly(a->operands[0]->dtype, a->dtype)) return NULL;
        return simplify(ir_cast(a->operands[0], n->dtype));
    default: return NULL;
    }
}

/* Works if each run of axes that the reshape merges or splits is stretched as a whole or not at all. */
static ir_node *reshape_before_broadcast(const ir_node *n, const ir_node *x) {
    ir_node *source = x->operands[0];
    ir_dims small = ir_dims_of(n);
    for (int from = 0, to = 0; to < n->rank;) {
        int first = to;
        int64_t wanted = n->shape[to++], have = 1, stored = 1;
        while (have != wanted) {
            if (have > wanted) {
                wanted *= n->shape[to++];
            } else {
                stored *= source->shape[from];
                have *= x->shape[from++];
            }
        }
        if (stored != have && stored != 1) return NULL;
        for (int d = first; d < to && stored == 1; d++) small.at[d] = 1;
    }
    return stretch(simplify(ir_reshape(source, small)), ir_dims_of(n));
}

static ir_node *slice_of(const ir_node *n, ir_node *x, int shifted_axis, int64_t shift) {
    for (int d = 0; d < n->rank; d++)
        if (x->shape[d] != 1)
            x = simplify(
                ir_slice(x, d, n->attrs[d] - (d == shifted_axis ? shift : 0), n->shape[d], n->attrs[n->rank + d]));
    return x;
}

static ir_node *slice_of_piece(const ir_node *n, const ir_node *concat) {
    enum { DEEPEST_PIECE = 64 }; /* of concatenations within each other, each of which recurses */
    ir_graph *g = n->graph;
    int axis = (int)concat->attrs[0];
    int64_t first = n->attrs[axis], last = first + n->attrs[n->rank + axis] * (n->shape[axis] - 1), start = 0;
    for (int i = 0; i < concat->operand_count && g->piece_depth < DEEPEST_PIECE;
         start += concat->operands[i++]->shape[axis]) {
        if (min64(first, last) < start || max64(first, last) >= start + concat->operands[i]->shape[axis]) continue;
        g->piece_depth++;
        ir_node *piece = slice_of(n, concat->operands[i], axis, start);
        g->piece_depth--;
        return piece;
    }
    return NULL;
}

static ir_node *simplify_view(ir_node *n) {
    ir_node *x = n->operands[0];
    scalar value;
    if (n->op == IR_CHECK) return ir_is_value(n->operands[1], 1) ? x : NULL;
    if (n->op != IR_BROADCAST && x->op == IR_BROADCAST && ir_is_splat(x, &value)) return filled(n, value);
    if (n->op == IR_BARRIER) return x->op == IR_CONSTANT ? x : NULL;
    if (n->op == IR_RESHAPE && x->op == IR_RESHAPE) return simplify(ir_reshape(x->operands[0], ir_dims_of(n)));
    if (n->op == IR_PERMUTE && x->op == IR_PERMUTE) {
        ir_dims order = {.rank = n->rank};
        for (int d = 0; d < n->rank; d++) order.at[d] = x->attrs[n->attrs[d]];
        return simplify(ir_permute(x->operands[0], order));
    }
    if (n->op == IR_SLICE && x->op == IR_CONCAT) return slice_of_piece(n, x);
    if (x->op != IR_BROADCAST) return NULL;
    if (n->op == IR_BROADCAST) return ir_broadcast(x->operands[0], ir_dims_of(n));
    if (n->op == IR_RESHAPE) return reshape_before_broadcast(n, x);
    if (n->op == IR_SLICE) return stretch(slice_of(n, x->operands[0], -1, 0), ir_dims_of(n));
    return n->op == IR_PERMUTE ? stretch(with(n, x->operands[0]), ir_dims_of(n)) : NULL;
}

/* Windows that overlap share what is reduced along the other axes, so a wide pool goes one axis at a time. */
static ir_node *separated_reduction(const ir_node *n) {
    enum { TERMS_WORTH_A_STORE = 6 };
    const ir_node *windows = n->operands[0];
    unsigned axes = (unsigned)n->attrs[1], taps = 1U << (n->rank - 1);
    if (windows->op != IR_WINDOW || !(axes & taps)) return NULL;

    ir_node *x = windows->operands[0];
    unsigned others = axes & ~taps & ~(1U << windows->attrs[0]);
    int64_t terms = 1;
    for (int d = 0; d < x->rank; d++) terms *= others >> d & 1 ? x->shape[d] : 1;
    if (x->size + x->size / terms * TERMS_WORTH_A_STORE + windows->size / terms >= windows->size) return NULL;

    ir_op op = (ir_op)n->attrs[0];
    return simplify(ir_reduce(op, with(windows, simplify(ir_reduce(op, x, others))), axes));
}

/* The value that a concatenation's parts were cut from, if they are all of it in order; else NULL. */
static ir_node *rejoined(const ir_node *concat) {
    ir_node *whole = concat->operands[0]->op == IR_SLICE ? concat->operands[0]->operands[0] : NULL;
    if (!whole || !ir_same_shape(whole, concat)) return NULL;

    int axis = (int)concat->attrs[0];
    for (int64_t i = 0, start = 0; i < concat->operand_count; start += concat->operands[i++]->shape[axis]) {
        const ir_node *part = concat->operands[i];
        if (part->op != IR_SLICE || part->operands[0] != whole) return NULL;
        for (int d = 0; d < part->rank; d++)
            if (part->attrs[d] != (d == axis ? start : 0) || part->attrs[part->rank + d] != 1) return NULL;
    }
    return whole;
}

/* Afterwards nothing with elements has an empty operand, control ops apart. */
static ir_node *simplify_structured(ir_node *n) {
    ir_node *x = n->operands[0];
    if (n->op == IR_CONCAT) {
        ir_list kept = {0};
        for (int i = 0; i < n->operand_count; i++)
            if (n->operands[i]->size) LIST_PUSH(&n->graph->scratch, kept, n->operands[i]);
        return kept.count < n->operand_count ? ir_concat(kept.count, kept.items, (int)n->attrs[0]) : rejoined(n);
    }
    if (n->op == IR_SCATTER) return n->operands[1]->size ? NULL : x;
    if (x->size) return n->op == IR_REDUCE ? separated_reduction(n) : NULL;
    ir_node *start = filled(n, ir_identity(n->op == IR_REDUCE ? (ir_op)n->attrs[0] : IR_ADD, n->dtype));
    if (n->op != IR_GATHER) return start;
    return ir_check(start, ir_full(n->graph, KN_BOOL, IR_NO_DIMS, 0), "an index is out of range: the axis is empty");
}

static ir_node *simplify(ir_node *n) {
    if (ir_kind(n) == IR_CONTROL) return n;
    if (n->op == IR_IOTA && n->size == 1) return filled(n, (scalar){.i = 0});
    if (ir_kind(n) == IR_SOURCE) return n;
    if (n->size == 0) return ir_constant(n->graph, n->dtype, ir_dims_of(n), NULL);
    if (n->op == IR_RESULT) return n;
    ir_node *simpler;
    if (ir_kind(n) == IR_ELEMENTWISE) {
        simpler = shrink_elementwise(n);
        if (!simpler) simpler = algebra(n);
        if (!simpler && n->graph->has_lengths) simpler = ir_unchanged_length(n);
    } else {
        simpler = ir_kind(n) == IR_VIEW ? simplify_view(n) : simplify_structured(n);
    }
    if (!simpler) simpler = fold(n);
    return simpler ? simpler : n;
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    (void)old;
    return simplify(ir_add(r->into, described));
}

void simplify_graph(ir_graph *g, void *unused) { ir_rewrite_graph(g, rule, unused); }
