#include "frontend/nn/lora/survey.h"
#include "ir/graph/build.h"

typedef struct surveyor {
    lora_survey found;
    arena *arena;
    /* For each node that depends on no input or state: the largest parameter that it reads, or else itself. */
    ir_map main_source;
} surveyor;

static void note_main_source(surveyor *s, ir_node *n) {
    if (n->op == IR_INPUT || n->op == IR_STATE || n->op == IR_KEY) return;
    ir_node *largest = n;
    for (int i = 0; i < ir_value_operands(n); i++) {
        ir_node *source = ir_map_get(&s->main_source, n->operands[i]);
        if (!source) return;
        if (source->op == IR_PARAMETER && (largest == n || source->size > largest->size)) largest = source;
    }
    ir_map_put(&s->main_source, n, largest);
}

static lora_matrix *add_matrix(surveyor *s, ir_node *parameter) {
    lora_matrix *m = ARENA_NEW(s->arena, lora_matrix, 1);
    m->parameter = parameter;
    ir_map_put(&s->found.by_parameter, parameter, m);
    LIST_PUSH(s->arena, s->found.matrices, m);
    return m;
}

static bool is_plain_view(const ir_node *n) {
    return n->op == IR_PERMUTE || (n->op == IR_CAST && dtype_is_float(n->dtype));
}

/* What n shows, transposed or cast. `axis`, one of n's, becomes the same axis of that. */
static ir_node *behind_views(ir_node *n, int *axis) {
    for (; is_plain_view(n); n = n->operands[0])
        if (n->op == IR_PERMUTE) *axis = (int)n->attrs[*axis];
    return n;
}

/* The axis that the product sums over, if this operand is a matrix whose other axis is its own; else -1. */
static int summed_axis(const ir_node *contract, int side) {
    ir_dims own = ir_contract_labels(contract, side), other = ir_contract_labels(contract, !side);
    if (own.rank != 2 || (own.at[0] < contract->rank) == (own.at[1] < contract->rank)) return -1;

    int summed = own.at[1] >= contract->rank;
    for (int d = 0; d < other.rank; d++)
        if (other.at[d] == own.at[!summed]) return -1;
    return summed;
}

static lora_matrix *matrix_of_product(surveyor *s, const ir_node *contract, int side) {
    enum { MOST_LEVELS_IN_A_BYTE = 8 };
    ir_node *weight = contract->operands[side], *parameter = ir_map_get(&s->main_source, weight);
    lora_matrix *m = parameter ? ir_map_get(&s->found.by_parameter, parameter) : NULL;
    int summed = summed_axis(contract, side), stored = summed;
    if (!m || summed < 0 || ir_map_get(&s->main_source, contract->operands[!side])) return NULL;

    bool is_the_matrix = is_quantized(m) ? parameter->size * MOST_LEVELS_IN_A_BYTE >= weight->size
                                         : behind_views(weight, &stored) == parameter;
    if (!is_the_matrix) return NULL;

    int64_t in = weight->shape[summed], out = weight->shape[!summed];
    bool in_first = !is_quantized(m) && stored == 0;
    m->has_other_readers |= m->products && (in != m->in || out != m->out || in_first != m->stores_in_first);
    m->in = in;
    m->out = out;
    m->stores_in_first = in_first;
    m->products++;
    return m;
}

static void add_site(surveyor *s, const ir_node *result, lora_site site) {
    ir_map_put(&s->found.sites, result, arena_copy(s->arena, &site, sizeof site));
}

/* Levels that have not been scaled are no weights. They are how the derivative of an integer product is written. */
static void find_float_site(surveyor *s, ir_node *n) {
    if (n->op != IR_CONTRACT || !dtype_is_float(n->dtype)) return;
    for (int side = 0; side < 2; side++) {
        bool is_scaled = dtype_is_float(behind_views(n->operands[side], &(int){0})->dtype);
        lora_matrix *m = is_scaled ? matrix_of_product(s, n, side) : NULL;
        if (m) add_site(s, n, (lora_site){m, n, side, n->operands[!side]});
    }
}

/* What a quantiser made these integers from, or NULL; see frontend/ops/quantized/levels.h. */
static ir_node *floats_behind(ir_node *n) {
    while (n->op == IR_SUB || n->op == IR_CAST || n->op == IR_ADD) n = n->operands[0];
    return n->op == IR_ROUND && n->operands[0]->op == IR_DIV ? n->operands[0]->operands[0] : NULL;
}

/* The product of integers that n has the values of, with a derivative or without; else NULL. */
static ir_node *sums_behind(ir_node *n) {
    if (n->op == IR_RESULT && n->operands[0]->op == IR_CALL && n->operands[0]->operand_count)
        n = n->operands[0]->operands[0];
    ir_node *sums = n->op == IR_CAST ? n->operands[0] : NULL;
    return sums && sums->op == IR_CONTRACT && dtype_is_integer(sums->dtype) ? sums : NULL;
}

/* Sums that are divided by a further scale are on their way to other levels, and not back to floats. */
static bool requantizes(const ir_node *factor) {
    while (factor->op == IR_BROADCAST || factor->op == IR_RESHAPE) factor = factor->operands[0];
    return factor->op == IR_DIV;
}

static void find_integer_site(surveyor *s, ir_node *n) {
    for (int i = 0; n->op == IR_MUL && i < 2; i++) {
        ir_node *sums = sums_behind(n->operands[i]), *x = sums ? floats_behind(sums->operands[0]) : NULL;
        bool fits = x && x->dtype == n->dtype && !requantizes(n->operands[!i]);
        lora_matrix *m = fits ? matrix_of_product(s, sums, 1) : NULL;
        if (m) add_site(s, n, (lora_site){m, sums, 1, x});
    }
}

/* A quantised matrix keeps its values for its other readers, since nothing is ever merged into it. */
static void note_other_reader(surveyor *s, ir_node *read) {
    lora_matrix *m = ir_map_get(&s->found.by_parameter, behind_views(read, &(int){0}));
    if (m && !is_quantized(m)) m->has_other_readers = true;
}

static void note_readers(surveyor *s, const ir_node *n) {
    const lora_site *site = ir_map_get(&s->found.sites, n);
    for (int i = 0; !is_plain_view(n) && i < ir_value_operands(n); i++)
        if (!site || site->contract != n || i != site->side) note_other_reader(s, n->operands[i]);
}

lora_survey survey_for_lora(arena *a, const ir_graph *g) {
    surveyor s = {{.by_parameter.arena = a, .sites.arena = a}, a, {.arena = a}};
    EACH (p, g->parameters)
        if (p->size > 1 && (dtype_is_integer(p->dtype) || (dtype_is_float(p->dtype) && p->rank >= 2)))
            add_matrix(&s, p);

    ir_list roots = ir_roots(a, g);
    s.found.nodes = ir_walk(a, roots.count, roots.items, NULL);
    EACH (n, s.found.nodes) {
        note_main_source(&s, n);
        find_float_site(&s, n);
        find_integer_site(&s, n);
        note_readers(&s, n);
    }
    EACH (root, roots) note_other_reader(&s, root);

    EACH (m, s.found.matrices) {
        if (adapts_products(m)) continue;
        m->stores_in_first = false;
        m->out = m->parameter->shape[0];
        m->in = m->parameter->size / m->out;
    }
    return s.found;
}
