/* Sums of lengths, kept as a constant plus multiples of other nodes. */
#include "ir/graph/lengths/lengths.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_TERMS = 12, MOST_CASES = 128, MOST_VISITS = 64, DEEPEST_FORM = 16, LARGEST_FACTOR = 1 << 30 };

typedef struct sum {
    int64_t constant;
    int count, visits; /* a count above MOST_TERMS says that it did not fit */
    bool drops_clamps; /* that change nothing; but they spell how a reshape may take a length apart */
    struct term {
        const ir_node *node;
        int64_t factor;
    } terms[MOST_TERMS];
} sum;

static bool is_small_constant(const ir_node *x, int64_t *value) {
    scalar known;
    if (!ir_is_splat(x, &known)) return false;
    *value = known.i;
    return known.i > -LARGEST_FACTOR && known.i < LARGEST_FACTOR;
}

/* ---- What a length can be ---- */

typedef struct interval {
    double low, high;
} interval;

/* What a condition says of x, in the forms that checks of lengths have. */
static interval stated_by(const ir_node *holds, const ir_node *x) {
    interval range = {-INFINITY, INFINITY};
    for (int i = 0; i <= (holds->op == IR_AND); i++) {
        const ir_node *test = holds->op == IR_AND ? holds->operands[i] : holds;
        int64_t end;
        if (test->op != IR_LE) continue;
        if (test->operands[0] == x && is_small_constant(test->operands[1], &end)) range.high = (double)end;
        if (test->operands[1] == x && is_small_constant(test->operands[0], &end)) range.low = (double)end;
    }
    return range;
}

static interval unless_wrapping(double low, double high) {
    return low > -0x1p52 && high < 0x1p52 ? (interval){low, high} : (interval){-INFINITY, INFINITY};
}

static interval interval_of(const ir_node *x, int *visits) {
    const interval any = {-INFINITY, INFINITY};
    int64_t known;
    if (is_small_constant(x, &known)) return (interval){(double)known, (double)known};
    if (x->op == IR_SELECT && ++*visits < MOST_VISITS) {
        interval yes = interval_of(x->operands[1], visits), no = interval_of(x->operands[2], visits);
        return (interval){fmin(yes.low, no.low), fmax(yes.high, no.high)};
    }
    if (x->operand_count != 2) return any;
    interval stated = x->op == IR_CHECK ? stated_by(x->operands[1], x->operands[0]) : any;
    if (isfinite(stated.high - stated.low)) return stated;

    bool opens = ++*visits < MOST_VISITS;
    interval a = opens ? interval_of(x->operands[0], visits) : any;
    if (x->op == IR_CHECK) return (interval){fmax(stated.low, a.low), fmin(stated.high, a.high)};
    interval b = opens || !x->operands[1]->operand_count ? interval_of(x->operands[1], visits) : any;
    bool are_positive = a.low >= 0 && b.low > 0;
    switch (x->op) {
    case IR_ADD: return unless_wrapping(a.low + b.low, a.high + b.high);
    case IR_SUB: return unless_wrapping(a.low - b.high, a.high - b.low);
    case IR_MIN: return (interval){fmin(a.low, b.low), fmin(a.high, b.high)};
    case IR_MAX: return (interval){fmax(a.low, b.low), fmax(a.high, b.high)};
    case IR_MUL:
        if (b.low == -1 && b.high == -1) return unless_wrapping(-a.high, -a.low);
        return are_positive && a.high > 0 ? unless_wrapping(a.low * b.low, a.high * b.high) : any;
    case IR_DIV: return are_positive ? (interval){floor(a.low / b.high), floor(a.high / b.low)} : any;
    case IR_REM: return b.low > 0 ? (interval){a.low < 0 ? 1 - b.high : 0, b.high - 1} : any;
    default: return any;
    }
}

static bool is_never_negative(const ir_node *x) { return interval_of(x, &(int){0}).low >= 0; }

bool ir_length_is_positive(const ir_node *length) { return interval_of(length, &(int){0}).low > 0; }

bool ir_length_range(const ir_node *length, int64_t *low, int64_t *high) {
    interval own = interval_of(length, &(int){0});
    if (!isfinite(own.high - own.low)) return false;
    *low = (int64_t)own.low;
    *high = (int64_t)own.high;
    return true;
}

static bool is_idle_clamp(const ir_node *x) {
    int64_t known;
    if ((x->op != IR_MIN && x->op != IR_MAX) || !is_small_constant(x->operands[1], &known)) return false;
    interval own = interval_of(x->operands[0], &(int){0});
    return x->op == IR_MIN ? own.high <= (double)known : own.low >= (double)known;
}

ir_node *ir_unchanged_length(const ir_node *x) {
    if (x->rank || x->dtype != KN_I64) return NULL;
    if (is_idle_clamp(x)) return x->operands[0];

    const ir_node *narrow = x->op == IR_CAST ? x->operands[0] : x;
    if (narrow->op != IR_CAST || narrow->dtype != KN_I32 || narrow->operands[0]->dtype != KN_I64) return NULL;
    interval own = interval_of(narrow->operands[0], &(int){0});
    return own.low >= INT32_MIN && own.high <= INT32_MAX ? narrow->operands[0] : NULL;
}

/* ---- Sums ---- */

static void add_term(sum *s, const ir_node *x, int64_t factor) {
    int at = 0;
    while (at < min64(s->count, MOST_TERMS) && s->terms[at].node != x) at++;
    if (at == MOST_TERMS) s->count = MOST_TERMS + 1;
    if (at == MOST_TERMS) return;
    if (at == s->count) s->terms[s->count++] = (struct term){x, 0};
    s->terms[at].factor += factor;
}

static void gather_terms(sum *s, const ir_node *x, int64_t factor) {
    int64_t known;
    bool opens = ++s->visits < MOST_VISITS && factor > -LARGEST_FACTOR && factor < LARGEST_FACTOR;
    if (opens && is_small_constant(x, &known) && s->constant > -(INT64_C(1) << 61) && s->constant < INT64_C(1) << 61) {
        s->constant += known * factor;
    } else if (opens && (x->op == IR_ADD || x->op == IR_SUB)) {
        gather_terms(s, x->operands[0], factor);
        gather_terms(s, x->operands[1], x->op == IR_ADD ? factor : -factor);
    } else if (opens && x->op == IR_MUL && is_small_constant(x->operands[1], &known)) {
        gather_terms(s, x->operands[0], factor * known);
    } else if (opens && s->drops_clamps && is_idle_clamp(x)) {
        gather_terms(s, x->operands[0], factor);
    } else {
        add_term(s, x, factor);
    }
}

ir_node *ir_length(ir_graph *g, int64_t value) { return ir_scalar(g, KN_I64, (scalar){.i = value}); }

static ir_node *multiple(ir_node *x, int64_t factor) {
    return factor == 1 ? x : ir_binary(IR_MUL, x, ir_length(x->graph, factor));
}

/* The sum, of whose constant and factors `divisor` leaves no remainder, over that. */
static ir_node *spelled_sum(ir_graph *g, const sum *s, int64_t divisor) {
    ir_node *total = NULL;
    for (const struct term *t = s->terms; t < s->terms + s->count; t++)
        if (t->factor) total = ir_sum_of(total, multiple((ir_node *)t->node, t->factor / divisor));
    return s->constant || !total ? ir_sum_of(total, ir_length(g, s->constant / divisor)) : total;
}

ir_node *ir_length_sum(ir_node *a, int64_t factor, ir_node *b) {
    sum s = {0};
    gather_terms(&s, a, 1);
    gather_terms(&s, b, factor);
    return s.count > MOST_TERMS ? ir_binary(IR_ADD, a, multiple(b, factor)) : spelled_sum(a->graph, &s, 1);
}

ir_node *ir_steps_below(ir_node *span, int64_t step) {
    span = ir_length_plus(span, step - 1);
    if (!is_never_negative(span)) span = ir_with(IR_MAX, span, 0);
    return step == 1 ? span : ir_binary(IR_DIV, span, ir_length(span->graph, step));
}

ir_node *ir_steps_within(ir_node *length, int64_t start, int64_t step) {
    if (start >= step) return ir_steps_below(ir_length_plus(length, -start), step);
    ir_node *span = ir_length_plus(length, step - 1 - start);
    return step == 1 ? span : ir_binary(IR_DIV, span, ir_length(span->graph, step));
}

static ir_node *in_normal_form(ir_node *x, int depth) {
    int64_t known;
    if (!depth || x->operand_count != 2 || !is_small_constant(x->operands[1], &known)) return x;
    ir_node *first = in_normal_form(x->operands[0], depth - 1);
    if (x->op == IR_ADD) return ir_length_plus(first, known);
    if (x->op == IR_MUL) return ir_length_sum(ir_length(x->graph, 0), known, first);
    if (x->op == IR_MAX && !known && is_never_negative(first)) return first;
    return x->op == IR_DIV || x->op == IR_MAX ? ir_binary(x->op, first, x->operands[1]) : x;
}

ir_node *ir_normal_length(ir_node *length) { return in_normal_form(length, DEEPEST_FORM); }

static bool is_multiple(const sum *s, int64_t divisor) {
    for (int i = 0; i < s->count; i++)
        if (i == MOST_TERMS || s->terms[i].factor % divisor) return false;
    return s->constant % divisor == 0;
}

ir_node *ir_length_quotient(ir_node *length, ir_node *divisor) {
    sum s = {0};
    int64_t known;
    gather_terms(&s, length, 1);
    if (is_small_constant(divisor, &known) && known > 1 && is_multiple(&s, known))
        return spelled_sum(length->graph, &s, known);

    ir_node *divides = ir_with(IR_EQ, ir_binary(IR_REM, length, divisor), 0);
    return ir_check(ir_binary(IR_DIV, length, divisor), divides,
                    "a run-time length does not divide as the new shape needs");
}

/* floor((base + offset) / divisor). Exporters spell the size after several strides in their own ways. */
typedef struct quotient {
    const ir_node *base;
    int64_t offset, divisor;
} quotient;

static quotient as_quotient(const ir_node *x, int depth) {
    quotient whole = {x, 0, 1};
    int64_t divisor;
    if (!depth || x->op != IR_DIV || !is_small_constant(x->operands[1], &divisor) || divisor < 1) return whole;

    sum dividend = {.drops_clamps = true};
    gather_terms(&dividend, x->operands[0], 1);
    if (dividend.count != 1 || dividend.terms[0].factor != 1 || llabs(dividend.constant) > LARGEST_FACTOR ||
        !is_never_negative(x->operands[0]))
        return whole;

    quotient inner = as_quotient(dividend.terms[0].node, depth - 1);
    if (inner.divisor * divisor > LARGEST_FACTOR) return whole;
    return (quotient){inner.base, inner.offset + dividend.constant * inner.divisor, inner.divisor * divisor};
}

/* Terms that differ by a constant become one. */
static void merge_quotients(sum *s) {
    for (int i = 1; i < s->count && s->count <= MOST_TERMS; i++)
        for (struct term *own = &s->terms[i], *other = s->terms; other < own && own->factor; other++) {
            if (!other->factor || own->node->op != IR_DIV || other->node->op != IR_DIV) continue;
            quotient a = as_quotient(own->node, DEEPEST_FORM), b = as_quotient(other->node, DEEPEST_FORM);
            int64_t gap = (a.offset - b.offset) / a.divisor;
            if (a.base != b.base || a.divisor != b.divisor || (a.offset - b.offset) % a.divisor ||
                llabs(gap) > LARGEST_FACTOR || llabs(own->factor) > LARGEST_FACTOR)
                continue;
            s->constant += own->factor * gap;
            other->factor += own->factor;
            own->factor = 0;
        }
}

static sum difference_of(const ir_node *a, const ir_node *b) {
    sum s = {.drops_clamps = true};
    gather_terms(&s, a, 1);
    gather_terms(&s, b, -1);
    merge_quotients(&s);
    return s;
}

bool ir_lengths_differ_by(const ir_node *a, const ir_node *b, int64_t *difference) {
    sum s = difference_of(a, b);
    for (int i = 0; i < s.count; i++)
        if (i == MOST_TERMS || s.terms[i].factor) return false;
    *difference = s.constant;
    return true;
}

/* The term to take apart next, or -1: first one for which both cases have to hold, as that loses nothing. */
static int next_clamp(const sum *s, bool *needs_both) {
    int found = -1;
    for (int i = 0; i < s->count && !(found >= 0 && *needs_both); i++) {
        ir_op op = s->terms[i].node->op;
        if (!s->terms[i].factor || (op != IR_MIN && op != IR_MAX)) continue;
        found = i;
        *needs_both = (op == IR_MAX) == (s->terms[i].factor > 0);
    }
    return found;
}

/* Multiplies the sum by the divisor of its newest quotient, which gives way to its dividend, rounded against the proof.
 */
static bool clear_a_quotient(sum *s) {
    enum { LARGEST_SCALED = 1 << 20 };
    struct term *newest = NULL;
    int64_t divisor = 0, known, largest = llabs(s->constant);
    for (struct term *t = s->terms; t < s->terms + s->count; t++) {
        largest = max64(largest, llabs(t->factor));
        if (!t->factor || t->node->op != IR_DIV || !is_small_constant(t->node->operands[1], &known) || known < 1)
            continue;
        if (newest && newest->node->id > t->node->id) continue;
        newest = t;
        divisor = known;
    }
    if (!newest || largest > LARGEST_SCALED || divisor > LARGEST_SCALED) return false;

    const ir_node *dividend = newest->node->operands[0];
    int64_t factor = newest->factor, slack = factor > 0 && is_never_negative(dividend) ? 0 : divisor - 1;
    newest->factor = s->visits = 0;
    for (int i = 0; i < s->count; i++) s->terms[i].factor *= divisor;
    s->constant = s->constant * divisor + llabs(factor) * slack - (divisor - 1); /* below the divisor is enough */
    gather_terms(s, dividend, factor);
    return true;
}

static bool is_never_positive(const sum *s, int *cases) {
    bool needs_both = false;
    if (s->count > MOST_TERMS || ++*cases > MOST_CASES) return false;
    int at = next_clamp(s, &needs_both);
    for (int side = 0; side < 2 && at >= 0; side++) {
        sum one = *s;
        one.terms[at].factor = one.visits = 0;
        gather_terms(&one, s->terms[at].node->operands[side], s->terms[at].factor);
        bool holds = is_never_positive(&one, cases);
        if (side || holds != needs_both) return holds;
    }

    double most = (double)s->constant;
    for (const struct term *t = s->terms; t < s->terms + s->count; t++) {
        interval own = interval_of(t->node, &(int){0});
        if (t->factor) most += (double)t->factor * (t->factor > 0 ? own.high : own.low);
    }
    sum scaled = *s;
    return most <= 0 || (clear_a_quotient(&scaled) && is_never_positive(&scaled, cases));
}

bool ir_length_at_most(const ir_node *a, const ir_node *b) {
    sum s = difference_of(a, b);
    return is_never_positive(&s, &(int){0});
}

bool ir_length_divides(const ir_node *length, int64_t divisor) {
    sum s = {.drops_clamps = true};
    gather_terms(&s, length, 1);
    return divisor == 1 || is_multiple(&s, divisor);
}

bool ir_same_length(const ir_node *a, const ir_node *b) {
    int64_t difference;
    return a == b || (a && b && ir_lengths_differ_by(a, b, &difference) && difference == 0);
}

ir_node *ir_shared_length(ir_node *a, ir_node *b) {
    if (!a || !b || ir_same_length(a, b)) return a ? a : b;
    return ir_check(a, ir_binary(IR_EQ, a, b), "its operands' run-time lengths differ");
}

ir_node *ir_checked_length(ir_node *length, int64_t low, int64_t high, const char *what) {
    char message[400];
    snprintf(message, sizeof message, "%s is outside its range, %" PRId64 "..%" PRId64, what, low, high);
    ir_node *above = ir_binary(IR_LE, ir_length(length->graph, low), length);
    return ir_check(length, ir_binary(IR_AND, above, ir_binary(IR_LE, length, ir_length(length->graph, high))),
                    message);
}
