/* Lets a GPU take attention's keys a few at a time, so that the scores stay in shared memory however many there are.
 * Each row's peak is then needed beforehand, and gets a product of its own; and its total afterwards, so a softmax that
 * was spelled out divides the second product instead of its factor. The queries' gradient gets scores of its own too.
 */
#include "passes/graph/passes.h"
#include <math.h>

enum {
    MOST_KEYS_IN_WIDE_TILES = 128,   /* up to here, enough whole rows fit for a product at full speed */
    MOST_KEYS_IN_NARROW_TILES = 512, /* and to here for a small attention, whose time is that of its launches */
    MOST_SCORES_THAT_ARE_FEW = 1 << 21,
    FEWEST_QUERIES = 16,
    DEEPEST_SEARCH = 8
};

typedef struct search {
    const target *target;
    ir_map peaks;
    ir_map compared; /* peaks that have to be one of their scores, bit for bit */
} search;

static bool is_transparent(const ir_node *x) {
    return ir_kind(x) == IR_ELEMENTWISE || ir_kind(x) == IR_VIEW || x->op == IR_MASKED;
}

static ir_node *find_below(ir_node *x, ir_op op, int depth) {
    if (x->op == op) return x;
    for (int i = 0; depth && is_transparent(x) && i < (ir_kind(x) == IR_ELEMENTWISE ? x->operand_count : 1); i++) {
        ir_node *found = find_below(x->operands[i], op, depth - 1);
        if (found) return found;
    }
    return NULL;
}

/* Along the way that find_below goes. */
static ir_node *replaced(ir_node *x, const ir_node *old, ir_node *by, int depth) {
    if (x == old) return by;
    if (!depth || !is_transparent(x)) return x;
    ir_node **operands = ir_nodes(x->graph, x->operand_count);
    for (int i = 0; i < x->operand_count; i++)
        operands[i] = i && ir_kind(x) != IR_ELEMENTWISE ? x->operands[i] : replaced(x->operands[i], old, by, depth - 1);
    return ir_with_operands(x, operands);
}

static ir_node *unmasked(ir_node *x) {
    while (x->op == IR_MASKED || x->op == IR_HINT) x = x->operands[0];
    return x;
}

static bool reduces_rows(const ir_node *n, ir_op op) {
    return n && n->op == IR_REDUCE && n->attrs[0] == op && n->attrs[1] == INT64_C(1) << (n->rank - 1);
}

/* Whether these come from a product, and are too many to fit in whole rows. */
static bool is_worth_repeating(const search *s, ir_node *scores) {
    const ir_node *product = find_below(scores, IR_CONTRACT, DEEPEST_SEARCH);
    if (!product || product->size != scores->size || scores->rank < 2) return false;
    int64_t keys = scores->shape[scores->rank - 1], queries = scores->shape[scores->rank - 2];
    int64_t fitting = scores->size > MOST_SCORES_THAT_ARE_FEW ? MOST_KEYS_IN_WIDE_TILES : MOST_KEYS_IN_NARROW_TILES;
    return s->target->chaos || (keys > fitting && queries >= FEWEST_QUERIES &&
                                product->size >= max64(product->operands[0]->size, product->operands[1]->size));
}

/* If `raised` is exp(scores - peak), with scores that are worth computing twice: notes the peak. */
static bool note_peak(search *s, ir_node *raised) {
    ir_node *shifted = raised->op == IR_EXP ? unmasked(raised->operands[0]) : NULL;
    if (!shifted || shifted->op != IR_SUB) return false;
    ir_node *peak = find_below(shifted->operands[1], IR_REDUCE, DEEPEST_SEARCH);
    if (!reduces_rows(peak, IR_MAX) || unmasked(peak->operands[0]) != unmasked(shifted->operands[0])) return false;

    if (!is_worth_repeating(s, peak->operands[0])) return false;
    ir_map_put(&s->peaks, peak, peak);
    return true;
}

/* Two copies of a product may round apart, as when only one goes to cuBLAS. A softmax does not mind, but an argmax and
 * the gradient of a maximum look for the peak among the scores. */
static void note_comparison(search *s, const ir_node *comparison) {
    for (int i = 0; i < comparison->operand_count; i++) {
        ir_node *peak = find_below(comparison->operands[i], IR_REDUCE, DEEPEST_SEARCH);
        if (peak && peak->size < comparison->size) ir_map_put(&s->compared, peak, peak);
    }
}

/* Whether the first factor's rows are the result's. */
static bool sums_over_keys(const ir_node *product) {
    ir_dims labels = ir_contract_labels(product, 0);
    for (int i = 0; i < labels.rank; i++)
        if (labels.rank != product->rank || (i < labels.rank - 1 ? labels.at[i] != i : labels.at[i] < product->rank))
            return false;
    return true;
}

/* Of x / total or x * (1 / total), or NULL. */
static ir_node *divisor_of(const ir_node *x) {
    if (x->op != IR_DIV && x->op != IR_MUL) return NULL;
    ir_node *second = unmasked(x->operands[1]);
    if (second->op == IR_BROADCAST) second = unmasked(second->operands[0]);
    if (x->op == IR_DIV) return second;
    return second->op == IR_DIV && ir_is_value(unmasked(second->operands[0]), 1) ? unmasked(second->operands[1]) : NULL;
}

/* PyTorch exports attention with this guard against rows that see no key. Returns what is under it, or NULL. */
static ir_node *under_nan_guard(const ir_node *x) {
    if (x->op != IR_SELECT || !ir_is_value(unmasked(x->operands[1]), 0)) return NULL;
    ir_node *test = unmasked(x->operands[0]), *kept = unmasked(x->operands[2]);
    return test->op == IR_NE && unmasked(test->operands[0]) == kept && unmasked(test->operands[1]) == kept ? kept
                                                                                                           : NULL;
}

static ir_node *unless_nan(ir_node *x, double instead) {
    return ir_select(ir_binary(IR_NE, x, x), ir_like(x, instead), x);
}

/* A row with no keys has a total of 0, and still gives zeros. A row with one NaN is all NaN, and so is its total. */
static ir_node *divide_later(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    if (ir_op_compares(old->op)) note_comparison(r->context, described);
    if (old->op != IR_CONTRACT) return NULL;
    ir_node *factor = unmasked(described->operands[0]), *guarded = under_nan_guard(factor);
    if (note_peak(r->context, factor) || !sums_over_keys(old)) return NULL;

    ir_node *weights = guarded ? guarded : factor, *total = divisor_of(weights),
            *raised = total ? weights->operands[0] : NULL;
    if (!reduces_rows(total, IR_ADD) || unmasked(total->operands[0]) != unmasked(raised) ||
        !note_peak(r->context, unmasked(raised)))
        return NULL;

    ir_node *terms = replaced(described->operands[0], factor, guarded ? unless_nan(raised, 0) : raised, DEEPEST_SEARCH);
    ir_node *product = ir_with_operands(described, (ir_node *[]){terms, described->operands[1]});
    if (guarded) total = unless_nan(total, INFINITY);
    ir_node *divisor = ir_select(ir_with(IR_EQ, total, 0), ir_like(total, 1), total);
    ir_node *result = ir_binary(IR_DIV, product, ir_broadcast(divisor, ir_dims_of(product)));
    return guarded ? ir_with(IR_ADD, result, 0) : result; /* which leaves no -0 */
}

/* The same scores, from products of their own. */
static ir_node *computed_again(ir_node *x, int64_t size, ir_map *copies, int depth) {
    if (x->size != size || !depth || (!is_transparent(x) && x->op != IR_CONTRACT)) return x;
    if (ir_map_get(copies, x)) return ir_map_get(copies, x);

    ir_node **operands = ir_nodes(x->graph, x->operand_count);
    for (int i = 0; i < x->operand_count; i++)
        operands[i] = x->op == IR_CONTRACT ? x->operands[i] : computed_again(x->operands[i], size, copies, depth - 1);
    if (x->op == IR_CONTRACT) operands[0] = ir_fresh(operands[0]);
    ir_node *copy = ir_with_operands(x, operands);
    ir_map_put(copies, x, copy);
    return copy;
}

/* It sums over keys, and the keys' gradient over queries: in one kernel, tiles along neither would be independent. */
static bool is_gradient_of_queries(const search *s, const ir_node *n) {
    ir_node *slope = n->op == IR_CONTRACT && sums_over_keys(n) ? unmasked(n->operands[0]) : NULL;
    ir_node *raised = slope && slope->op == IR_SCALE ? unmasked(slope->operands[0]) : NULL;
    return raised && raised->op == IR_EXP && is_worth_repeating(s, raised);
}

static ir_node *multiply_again(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    const search *s = r->context;
    bool is_peak = ir_map_get(&s->peaks, old) && !ir_map_get(&s->compared, old);
    if (!is_peak && !is_gradient_of_queries(s, old)) return NULL;

    ir_node *scores = described->operands[0],
            *operands[2] = {NULL, old->op == IR_CONTRACT ? described->operands[1] : NULL};
    operands[0] = computed_again(scores, scores->size, &(ir_map){.arena = s->peaks.arena}, 2 * DEEPEST_SEARCH);
    return ir_with_operands(described, operands);
}

void recompute_scores(ir_graph *g, const target *t) {
    search s = {t, {.arena = &g->scratch}, {.arena = &g->scratch}};
    ir_rewrite_graph(g, divide_later, &s);
    ir_rewrite_graph(g, multiply_again, &s);
}
