/* Proves that a softmax's mask is a triangle, however it was written, and spells it as a comparison of indices. From
 * that form the planner can tell which work is hidden. */
#include "ir/graph/counts.h"
#include "ir/reference/reference.h"
#include "passes/graph/passes.h"
#include <float.h>
#include <math.h>

enum { MOST_MASK_NODES = 64, LARGEST_SIDE = 1 << 28 }; /* sums of a few positions then fit an i32 */

/* What a value is at each (query, key) of the scores. */
typedef struct form {
    enum { UNKNOWN, UNIFORM, POSITION, TRIANGLE } kind;
    scalar seen, hidden; /* UNIFORM: the same. TRIANGLE: where key <= query + offset, and elsewhere */
    int64_t query, key;  /* POSITION: their coefficients */
    int64_t offset;
} form;

/* The strides of the query and the key in a node; 0 if it does not depend on one. */
typedef struct strides {
    int64_t query, key;
} strides;

typedef struct mask_search {
    int64_t queries, keys;
    int nodes_left;
} mask_search;

static form form_of(mask_search *s, const ir_node *n, strides at);

static form of_constant(const mask_search *s, const ir_node *n, strides at) {
    if (at.key != 1 || at.query != s->keys || n->size != s->queries * s->keys) return (form){0};
    form f = {TRIANGLE, scalar_load(n->dtype, n->data, 0), scalar_load(n->dtype, n->data, s->keys - 1), .offset = 0};
    while (f.offset + 1 < s->keys && scalar_load(n->dtype, n->data, f.offset + 1).u == f.seen.u) f.offset++;
    for (int64_t query = 0; query < s->queries; query++)
        for (int64_t key = 0; key < s->keys; key++)
            if (scalar_load(n->dtype, n->data, query * s->keys + key).u !=
                (key <= query + f.offset ? f.seen : f.hidden).u)
                return (form){0};
    if (f.seen.u == f.hidden.u) f.kind = UNIFORM;
    return f;
}

/* The stride, in a broadcast's operand, of the axis that has this stride and extent; -1 if there is no such axis. */
static int64_t stride_before(const ir_node *n, int64_t stride, int64_t extent) {
    int64_t after = 1, before = 1;
    for (int d = n->rank - 1; d >= 0 && stride; after *= n->shape[d], before *= n->operands[0]->shape[d], d--)
        if (after == stride && n->shape[d] == extent) return n->operands[0]->shape[d] == 1 ? 0 : before;
    return stride ? -1 : 0;
}

static form of_positions(const ir_node *n, form a, form b) {
    form *sides[] = {&a, &b};
    for (int i = 0; i < 2; i++) {
        if (sides[i]->kind == UNIFORM) sides[i]->offset = sides[i]->seen.i;
        if (sides[i]->kind == TRIANGLE || sides[i]->offset > LARGEST_SIDE || sides[i]->offset < -LARGEST_SIDE)
            return (form){0};
    }
    form sum = {POSITION, .query = a.query + b.query, .key = a.key + b.key, .offset = a.offset + b.offset};
    if (n->op == IR_ADD && sum.query + sum.key == 1) return sum;
    bool strict = n->op == IR_LT;
    if (!strict && n->op != IR_LE) return (form){0};
    if (a.key && b.query) return (form){TRIANGLE, {.u = 1}, {.u = 0}, .offset = b.offset - a.offset - strict};
    if (a.query && b.key) return (form){TRIANGLE, {.u = 0}, {.u = 1}, .offset = a.offset - b.offset - !strict};
    return (form){0};
}

static scalar one_element(const ir_node *n, scalar a, scalar b, scalar c) {
    kn_dtype from = n->operands[n->operand_count - 1]->dtype;
    if (n->op == IR_SELECT) return a.u ? b : c;
    return n->op == IR_CAST ? scalar_cast(a, from, n->dtype) : reference_scalar(n->op, from, a, b, c);
}

static form of_elementwise(mask_search *s, const ir_node *n, strides at) {
    form in[3] = {{0}}, out = {.kind = UNIFORM};
    for (int i = 0; i < n->operand_count; i++) {
        in[i] = form_of(s, n->operands[i], at);
        if (in[i].kind == UNKNOWN || (in[i].kind == TRIANGLE && out.kind == TRIANGLE && in[i].offset != out.offset))
            return (form){0};
        if (in[i].kind == TRIANGLE) out = in[i];
    }
    if (in[0].kind == POSITION || in[1].kind == POSITION || in[2].kind == POSITION)
        return n->operand_count == 2 ? of_positions(n, in[0], in[1]) : (form){0};
    out.seen = one_element(n, in[0].seen, in[1].seen, in[2].seen);
    out.hidden = one_element(n, in[0].hidden, in[1].hidden, in[2].hidden);
    return out;
}

static form form_of(mask_search *s, const ir_node *n, strides at) {
    scalar value;
    if (s->nodes_left-- <= 0 || dtype_is_complex(n->dtype) || n->op == IR_BITCAST) return (form){0};
    if (ir_is_splat(n, &value)) return (form){.kind = UNIFORM, .seen = value, .hidden = value};
    if (n->op == IR_CONSTANT) return of_constant(s, n, at);
    if (n->op == IR_IOTA && (n->dtype == KN_I32 || n->dtype == KN_I64) && at.query + at.key == 1 &&
        n->size == (at.query ? s->queries : s->keys))
        return (form){POSITION, .query = at.query, .key = at.key};
    if (n->op == IR_COUNT) {
        value = scalar_cast((scalar){.i = ir_count_value(n)}, KN_I64, n->dtype);
        return (form){.kind = UNIFORM, .seen = value, .hidden = value};
    }
    if (n->op == IR_RESHAPE || n->op == IR_EXTENT) return form_of(s, n->operands[0], at);
    if (ir_kind(n) == IR_ELEMENTWISE) return of_elementwise(s, n, at);
    if (n->op != IR_BROADCAST) return (form){0};
    at = (strides){stride_before(n, at.query, s->queries), stride_before(n, at.key, s->keys)};
    return at.query < 0 || at.key < 0 ? (form){0} : form_of(s, n->operands[0], at);
}

static form form_of_mask(const ir_node *mask) {
    mask_search s = {mask->shape[mask->rank - 2], mask->shape[mask->rank - 1], MOST_MASK_NODES};
    bool fits = min64(s.queries, s.keys) > 1 && max64(s.queries, s.keys) < LARGEST_SIDE;
    return fits ? form_of(&s, mask, (strides){s.keys, 1}) : (form){0};
}

/* Exporters hide a score with -inf or with the type's lowest number. */
static bool hides(scalar value, kn_dtype dtype) { return value.f <= (dtype == KN_F32 ? -FLT_MAX : -DBL_MAX); }

ir_node *under_causal_mask(const ir_node *x, int64_t *offset) {
    for (int side = 0; side < 2 && (x->op == IR_ADD || x->op == IR_SELECT); side++) {
        form mask = form_of_mask(x->operands[x->op == IR_ADD ? !side : 0]);
        scalar fill;
        *offset = mask.offset;
        if (mask.kind != TRIANGLE || mask.offset < 0) continue; /* each query has to see a key */
        if (x->op == IR_ADD && mask.seen.f == 0 && hides(mask.hidden, x->dtype)) return x->operands[side];
        if (x->op == IR_SELECT && mask.seen.u == !side && mask.hidden.u == (uint64_t)side &&
            ir_is_splat(x->operands[2 - side], &fill) && hides(fill, x->dtype))
            return x->operands[1 + side];
    }
    return NULL;
}

ir_node *hide_future(ir_node *scores, ir_node *offset) {
    if (ir_failed(scores->graph)) return scores;
    ir_dims shape = ir_dims_of(scores);
    kn_dtype type = ir_index_type(shape.at[shape.rank - 2] + shape.at[shape.rank - 1]);
    ir_node *key = ir_iota(scores->graph, type, shape, shape.rank - 1);
    ir_node *query = ir_iota(scores->graph, type, shape, shape.rank - 2);
    if (offset) query = ir_binary(IR_ADD, query, ir_broadcast(ir_cast(offset, type), shape));
    return ir_select(ir_binary(IR_LE, key, query), scores, ir_like(scores, -INFINITY));
}

/* The x of exp(x - max(x)), along the last axis. */
static ir_node *under_softmax(const ir_node *raised) {
    const ir_node *shifted = raised->op == IR_EXP ? raised->operands[0] : NULL;
    if (!shifted || shifted->op != IR_SUB || shifted->rank < 2 || shifted->operands[1]->op != IR_BROADCAST) return NULL;
    const ir_node *peak = shifted->operands[1]->operands[0];
    bool is_peak = peak->op == IR_REDUCE && peak->attrs[0] == IR_MAX && peak->attrs[1] == 1 << (peak->rank - 1);
    return is_peak && peak->operands[0] == shifted->operands[0] ? shifted->operands[0] : NULL;
}

/* Under a second mask, scores that are seen could be as low as those that are hidden. */
static bool is_scaled_product(const ir_node *x) {
    while (x->op == IR_RESHAPE || ((x->op == IR_MUL || x->op == IR_DIV) && ir_is_splat(x->operands[1], &(scalar){0})))
        x = x->operands[0];
    return x->op == IR_CONTRACT;
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    (void)old;
    int64_t offset;
    ir_node *masked = under_softmax(described), *scores = masked ? under_causal_mask(masked, &offset) : NULL;
    if (!scores || !is_scaled_product(scores)) return NULL;

    masked = hide_future(scores, offset ? ir_scalar(r->into, KN_I64, (scalar){.i = offset}) : NULL);
    ir_node *peak = ir_reduce(IR_MAX, masked, 1U << (masked->rank - 1));
    return ir_unary(IR_EXP, ir_binary(IR_SUB, masked, ir_broadcast(peak, ir_dims_of(masked))));
}

void spell_triangles(ir_graph *g, void *unused) { ir_rewrite_graph(g, rule, unused); }
