/* Einstein summation: each operand loses its diagonals and the axes that only it has, and then they are contracted in
 * pairs, the cheapest first. Letters are labelled by their place in the alphabet, capitals first; the axes of "..."
 * follow them. */
#include "frontend/ops/algebra/products.h"
#include <inttypes.h>
#include <math.h>

enum { LETTERS = 52, LABELS = LETTERS + IR_MAX_RANK, MOST_COMPARED_TERMS = 32 };

typedef struct term {
    ir_node *value;
    ir_dims labels;
} term;

typedef struct equation {
    ir_graph *graph;
    const char *text, *next;
    int64_t sizes[LABELS];
    int uses[LABELS];
    int ellipsis_rank; /* the most axes that any "..." stands for */
} equation;

static int find_label(ir_dims labels, int64_t label) {
    for (int d = 0; d < labels.rank; d++)
        if (labels.at[d] == label) return d;
    return -1;
}

/* Reads up to the next comma or arrow. "..." stands for the axes that x has beyond the letters; for the result, where
 * x is NULL, it stands for all that it did in the operands. */
static ir_dims read_labels(equation *e, const ir_node *x) {
    ir_dims labels = IR_NO_DIMS;
    int ellipsis = -1;
    for (char c; (c = *e->next) && c != ',' && strncmp(e->next, "->", 2) != 0 && !ir_failed(e->graph); e->next++) {
        if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
            if (labels.rank == KN_MAX_RANK) ir_fail(e->graph, "a term of \"%s\" has too many axes", e->text);
            labels.at[labels.rank++] = c >= 'a' ? c - 'a' + LETTERS / 2 : c - 'A';
        } else if (ellipsis < 0 && strncmp(e->next, "...", 3) == 0) {
            ellipsis = labels.rank;
            e->next += 2;
        } else if (c != ' ') {
            ir_fail(e->graph, "unexpected '%c' in \"%s\"", c, e->text);
        }
    }
    int hidden = ellipsis < 0 ? 0 : x ? x->rank - labels.rank : e->ellipsis_rank;
    if (x && (hidden < 0 || labels.rank + hidden != x->rank))
        ir_fail(e->graph, "a term of \"%s\" names %d axes, but its operand is %s", e->text, labels.rank, IR_TYPE(x));
    if (ir_failed(e->graph)) return IR_NO_DIMS;
    for (int back = 0; back < hidden; back++) labels = ir_dims_insert(labels, ellipsis, LETTERS + back);
    e->ellipsis_rank = (int)max64(e->ellipsis_rank, hidden);
    return labels;
}

static void note_sizes(equation *e, term t) {
    for (int d = 0; d < t.labels.rank; d++) {
        int64_t label = t.labels.at[d], size = t.value->shape[d], *known = &e->sizes[label];
        int64_t own = t.value->shape[find_label(t.labels, label)];
        if (size != own || (e->uses[label] && size != *known && size != 1 && *known != 1))
            ir_fail(e->graph, "dimensions differ in \"%s\": axis %d of %s should have size %" PRId64, e->text, d,
                    IR_TYPE(t.value), size != own ? own : *known);
        if (!e->uses[label]++ || size != 1) *known = size;
    }
}

static ir_dims read_result(equation *e) {
    ir_dims labels = IR_NO_DIMS;
    if (*e->next) {
        e->next += 2;
        labels = read_labels(e, NULL);
        if (*e->next) ir_fail(e->graph, "unexpected '%c' in \"%s\"", *e->next, e->text);
    } else {
        for (int back = 0; back < e->ellipsis_rank; back++) labels = ir_dims_insert(labels, 0, LETTERS + back);
        for (int label = 0; label < LETTERS; label++)
            if (e->uses[label] == 1) labels = ir_dims_insert(labels, labels.rank, label);
    }
    if (labels.rank > KN_MAX_RANK) ir_fail(e->graph, "the result of \"%s\" has too many axes", e->text);
    for (int d = 0; d < labels.rank && !ir_failed(e->graph); d++)
        if (!e->uses[labels.at[d]] || find_label(labels, labels.at[d]) != d)
            ir_fail(e->graph, "a letter of the result of \"%s\" is repeated or in no operand", e->text);
    return labels;
}

/* The second axis goes, and the first has the diagonal. */
static ir_node *diagonal_of(ir_node *x, int first, int second) {
    int64_t size = x->shape[first];
    ir_node *length = ir_shared_length(ir_length_of(x, first), ir_length_of(x, second));
    x = ir_with_length(ir_with_length(x, first, NULL), second, NULL);
    x = ir_slice(kn_flatten(ir_move_axis(x, second, first + 1), first, first + 1), first, 0, size, size + 1);
    return ir_with_length(x, first, length);
}

/* Takes the diagonal of repeated labels, and drops axes of size 1 that would be stretched. */
static term normalised(const equation *e, term t) {
    for (int d = t.labels.rank - 1; d >= 0 && !ir_failed(e->graph); d--) {
        int first = find_label(t.labels, t.labels.at[d]);
        int64_t size = t.value->shape[d];
        if (first < d)
            t.value = diagonal_of(t.value, first, d);
        else if (size != e->sizes[t.labels.at[d]])
            t.value = ir_squeeze(t.value, d);
        else
            continue;
        t.labels = ir_dims_remove(t.labels, d);
    }
    return t;
}

static bool is_among(const term *terms, int count, int64_t label) {
    for (int i = 0; i < count; i++)
        if (find_label(terms[i].labels, label) >= 0) return true;
    return false;
}

/* Sums over the axes that neither `partner` nor any of the later terms has. */
static term without_own_axes(term t, ir_dims partner, const term *later, int count) {
    unsigned axes = 0;
    for (int d = t.labels.rank - 1; d >= 0; d--) {
        if (find_label(partner, t.labels.at[d]) >= 0 || is_among(later, count, t.labels.at[d])) continue;
        axes |= 1U << d;
        t.labels = ir_dims_remove(t.labels, d);
    }
    t.value = reduced_shape(ir_reduce(IR_ADD, t.value, axes), axes, false);
    return t;
}

static term multiplied(term a, term b, const term *later, int count) {
    term sides[] = {without_own_axes(a, b.labels, later, count), without_own_axes(b, a.labels, later, count)};
    ir_dims kept = IR_NO_DIMS, summed = IR_NO_DIMS;
    for (int side = 0; side < 2; side++)
        for (int d = 0; d < sides[side].labels.rank; d++) {
            int64_t label = sides[side].labels.at[d];
            ir_dims *list = is_among(later, count, label) ? &kept : &summed;
            if (find_label(*list, label) >= 0) continue;
            if (list->rank == IR_MAX_RANK) return (term){ir_fail(a.value->graph, "a product has too many axes"), kept};
            list->at[list->rank++] = label;
        }
    for (int side = 0; side < 2; side++)
        for (int64_t *label = sides[side].labels.at; label < sides[side].labels.at + sides[side].labels.rank; label++)
            *label = find_label(kept, *label) >= 0 ? find_label(kept, *label) : kept.rank + find_label(summed, *label);
    return (term){contract_values(sides[0].value, sides[0].labels, sides[1].value, sides[1].labels, kept.rank), kept};
}

/* The terms of their product. Two that share no axis would only grow, and so come last. */
static double cost_of_pair(const equation *e, term a, term b) {
    double cost = (double)a.value->size;
    bool connected = false;
    for (int d = 0; d < b.labels.rank; d++) {
        bool shared = find_label(a.labels, b.labels.at[d]) >= 0;
        connected |= shared;
        if (!shared) cost *= (double)e->sizes[b.labels.at[d]];
    }
    return connected || !a.labels.rank || !b.labels.rank ? cost : INFINITY;
}

static void move_term(term *terms, int from, int to) {
    term moved = terms[from];
    memmove(terms + to + 1, terms + to, (size_t)(from - to) * sizeof *terms);
    terms[to] = moved;
}

static void put_cheapest_pair_first(const equation *e, term *terms, int count) {
    int first = 0, second = 1;
    double least = INFINITY;
    for (int j = 1; j < min64(count, MOST_COMPARED_TERMS); j++)
        for (int i = 0; i < j; i++) {
            double cost = cost_of_pair(e, terms[i], terms[j]);
            if (cost >= least) continue;
            least = cost;
            first = i;
            second = j;
        }
    move_term(terms, first, 0);
    move_term(terms, second, 1);
}

kn_value kn_einsum(const char *text, int count, const kn_value *operands) {
    if (!begin_op("einsum", count, operands)) return count > 0 && operands ? refused(operands[0]) : NULL;
    ir_graph *g = operands[0]->graph;
    if (!text) return refuse(operands[0], "the equation is NULL");
    kn_value *factors = new_values(g, count);
    term *terms = ARENA_NEW(&g->arena, term, count + 1); /* the last has the result's labels */
    if (!factors || !terms) return end_op(ir_fail_memory(g));
    kn_dtype type = unify_factors(count, operands, factors);
    equation e = {.graph = g, .text = text, .next = text};
    for (int i = 0; i < count && !ir_failed(g); i++) {
        terms[i] = (term){factors[i], read_labels(&e, operands[i])};
        note_sizes(&e, terms[i]);
        if ((*e.next == ',') != (i < count - 1)) ir_fail(g, "\"%s\" does not have %d terms", text, count);
        e.next += *e.next == ',';
    }
    if (!ir_failed(g)) terms[count].labels = read_result(&e);
    if (ir_failed(g)) return end_op(&g->poison);
    for (int i = 0; i < count; i++) terms[i] = normalised(&e, terms[i]);
    for (int i = 1; i < count; i++) {
        put_cheapest_pair_first(&e, terms + i - 1, count - i + 1);
        terms[i] = multiplied(terms[i - 1], terms[i], terms + i + 1, count - i);
    }
    term total = without_own_axes(terms[count - 1], IR_NO_DIMS, terms + count, 1);
    ir_dims order = terms[count].labels;
    for (int d = 0; d < order.rank; d++) order.at[d] = find_label(total.labels, order.at[d]);
    return end_as(ir_permute(total.value, order), type);
}
