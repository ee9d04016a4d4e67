/* One sweep gives each node its form from those of its operands. Linear ops keep a form, products multiply forms, and
 * any other op has to stay within one row. Loops are gone over until their carries' forms settle. */
#include "passes/resize/totals.h"
#include "ir/graph/counts.h"
#include "passes/graph/bodies.h"
#include <string.h>

/* A floor or an addend this small keeps a divisor above 0, and changes no other quotient beyond rounding. */
#define NEGLIGIBLE_GUARD 1e-6

#define NOT_LINEAR "a sum over the rows goes through an op that is not linear"
#define MIXED "it adds up parts that grow differently with the number of rows, such as a sum and a mean or a constant"
#define COUPLED "each row's result depends on the other rows"

typedef struct scope {
    const row_analysis *analysis;
    ir_map *forms;
    bool in_body;
} scope;

static const row_form *form_at(const scope *s, const ir_node *n) { return ir_map_get(s->forms, n); }

static void put_form(ir_map *forms, const ir_node *n, row_form form) {
    ir_map_put(forms, n, arena_copy(forms->arena, &form, sizeof form));
}

static row_form tangled(const ir_node *at, const char *why) {
    return (row_form){.kind = ROWS_TANGLED, .at = at, .why = why};
}

/* ---- Combining forms ---- */

static row_form with_facts_of(row_form f, row_form other) {
    f.plus_common |= other.plus_common;
    f.trained |= other.trained;
    f.random |= other.random;
    f.whole &= other.whole;
    return f;
}

/* A common value is itself a total over the number of rows, or over any other divisor. */
static row_form total_plus_common(const ir_node *n, row_form total, row_form common) {
    if (common.divisor || common.power != total.power + !total.divisor) return tangled(n, MIXED);
    total.plus_common = true;
    return with_facts_of(total, common);
}

/* Of a sum, or of a choice between the two. */
static row_form joined(const ir_node *n, row_form a, row_form b) {
    if (a.kind < b.kind) return joined(n, b, a);
    if (a.kind == ROWS_TANGLED || b.kind == ROWS_ZERO) return a;
    if (a.kind == ROWS_TOTAL && b.kind == ROWS_COMMON) return total_plus_common(n, a, b);
    if (a.kind == ROWS_TOTAL && b.kind == ROWS_APART) return tangled(n, COUPLED);
    if (a.divisor != b.divisor) return tangled(n, "it adds up parts that have different divisors");
    return a.power == b.power ? with_facts_of(a, b) : tangled(n, MIXED);
}

static row_form multiplied(const ir_node *n, row_form a, row_form b) {
    if (a.kind < b.kind) return multiplied(n, b, a);
    if (a.kind == ROWS_TANGLED) return a;
    if (a.kind == ROWS_TOTAL && b.kind == ROWS_APART) return tangled(n, COUPLED);
    if (b.kind == ROWS_TOTAL || (a.divisor && b.divisor)) return tangled(n, NOT_LINEAR);

    row_form product = b.divisor ? with_facts_of(b, a) : with_facts_of(a, b);
    product.kind = a.kind == ROWS_ZERO ? ROWS_COMMON : a.kind;
    product.power = a.power + b.power;
    return product;
}

/* Of any function of the value. */
static row_form bent(const ir_node *n, row_form f) {
    if (f.kind == ROWS_TANGLED) return f;
    if (f.kind == ROWS_TOTAL || f.divisor) return tangled(n, NOT_LINEAR);
    if (f.power) return tangled(n, "the number of rows is used other than as a factor or a divisor");
    if (f.kind == ROWS_ZERO) f.kind = ROWS_COMMON;
    f.whole = false;
    return f;
}

/* Of a value that an index or a condition picks from. */
static row_form steered(const ir_node *n, row_form f, row_form control) {
    control = bent(n, control);
    control.whole = true;
    return multiplied(n, f, control);
}

/* ---- Dividing by a sum of data ---- */

ir_node *without_views(ir_node *x) {
    while (x->op == IR_BROADCAST || x->op == IR_RESHAPE || x->op == IR_WEAK || x->op == IR_DETACH ||
           (x->op == IR_CAST && dtype_is_float(x->dtype)))
        x = x->operands[0];
    return x;
}

static ir_node *without_guard(const scope *s, ir_node *x) {
    for (int side = 0; side < 2 && (x->op == IR_MAX || x->op == IR_ADD); side++) {
        ir_node *guard = without_views(x->operands[side]), *total = without_views(x->operands[!side]);
        scalar value;
        double size = ir_is_splat(guard, &value) ? scalar_cast(value, guard->dtype, KN_F64).f : -1;
        if (size >= 0 && size <= (x->op == IR_MAX && form_at(s, total)->whole ? 1 : NEGLIGIBLE_GUARD)) return total;
    }
    return x;
}

static row_form reciprocal(const scope *s, const ir_node *n) {
    ir_node *divisor = without_views(n->operands[1]), *total = without_guard(s, divisor);
    row_form f = *form_at(s, n->operands[1]), sum = *form_at(s, total);
    if (sum.kind == ROWS_TOTAL && total->size == 1 && !sum.divisor && !sum.trained && !s->in_body)
        return (row_form){.kind = ROWS_COMMON, -sum.power, divisor, total, sum.power};
    if (f.kind == ROWS_TOTAL || f.divisor) return bent(n, f);
    f.power = -f.power;
    f.whole = false;
    return f;
}

/* ---- Nodes ---- */

/* As in PyTorch, each part of a batch is normalised by its own statistics. */
static bool is_batch_norm(const ir_node *n) {
    const char *op = n->origin && n->origin->op ? n->origin->op : "";
    return strcmp(op, "batch_norm") == 0 || strcmp(op, "BatchNormalization") == 0;
}

static bool keeps_unit_axis(const ir_node *x, int64_t axes) {
    for (int d = 0; d < x->rank; d++)
        if (!(axes >> d & 1) && x->shape[d] == 1) return true;
    return false;
}

/* The one row is on the first axis, and within a reduction over all axes wherever reshapes have left it. */
static int marks_of_one_row(const scope *s, const ir_node *n) {
    if (n->op != IR_REDUCE && n->op != IR_COUNT) return 0;
    const ir_node *x = n->operands[0];
    row_kind kind = form_at(s, x)->kind;
    if (kind != ROWS_APART && (kind != ROWS_TANGLED || n->op != IR_COUNT)) return 0;

    int64_t axes = n->attrs[n->op == IR_REDUCE];
    bool over_all = axes == (1 << x->rank) - 1, over_first = axes & 1 && x->shape[0] == 1;
    if (n->op == IR_COUNT && (over_all || over_first)) return COUNTS_ROWS;
    if (over_all) return COMBINES_ROWS;
    if (over_first) return NAMES_ROWS | (n->size > 1 && keeps_unit_axis(x, axes) ? HIDES_ROWS : COMBINES_ROWS);

    for (int d = 1; d < x->rank && x->shape[0] != 1; d++)
        if (axes >> d & 1 && x->shape[d] == 1) return HIDES_ROWS; /* this axis may be the batch, moved */
    return 0;
}

static int marks_of(const scope *s, const ir_node *n) {
    if (is_batch_norm(n)) return 0;
    if (!s->analysis->marks) return marks_of_one_row(s, n);
    const int *marks = ir_map_get(s->analysis->marks, n);
    return marks ? *marks : 0;
}

static row_form of_source(const ir_node *n) {
    if (ir_is_value(n, 0)) return (row_form){.kind = ROWS_ZERO, .whole = true};
    const ir_variable *v = n->op == IR_PARAMETER ? ir_find_variable(n->graph, n->name) : NULL;
    return (row_form){
        .kind = ROWS_COMMON, .trained = v && !v->untrained, .random = n->op == IR_KEY, .whole = ir_is_value(n, 1)};
}

static row_form summed(const scope *s, const ir_node *n, row_form terms) {
    if (!(marks_of(s, n) & COMBINES_ROWS) || terms.kind == ROWS_ZERO || terms.kind == ROWS_TANGLED) return terms;
    if (terms.kind == ROWS_TOTAL) return tangled(n, COUPLED);
    terms.kind = ROWS_TOTAL;
    return terms;
}

static row_form of_function(const scope *s, const ir_node *n) {
    if (marks_of(s, n) & COMBINES_ROWS) return tangled(n, "the rows are combined other than by adding them up");
    row_form f = {.kind = ROWS_COMMON};
    for (int i = 0; i < n->operand_count; i++) f = joined(n, f, bent(n, *form_at(s, n->operands[i])));
    return f;
}

/* A shape is a list in which the number of rows stands beside other sizes, so its elements are looked at singly. */
static bool is_short_list(const ir_node *x) { return x->rank == 1 && x->size <= IR_MAX_RANK; }

static row_form of_element(const scope *s, const ir_node *list, int64_t index) {
    for (const ir_node *from; (from = ir_copied_from(list, &index));) list = from;
    return *form_at(s, list);
}

static row_form of_part_of_list(const scope *s, const ir_node *slice) {
    row_form f = {.kind = ROWS_ZERO};
    for (int64_t i = 0; i < slice->size; i++) f = joined(slice, f, of_element(s, slice, i));
    return f;
}

static row_form of_product_of_list(const scope *s, const ir_node *n) {
    row_form f = {.kind = ROWS_COMMON, .whole = true};
    for (int64_t i = 0; i < n->operands[0]->size; i++) f = multiplied(n, f, of_element(s, n->operands[0], i));
    return f;
}

static row_form of_extent(const ir_node *n, row_form value, row_form count) {
    if (ir_is_built_for(n)) return count.kind == ROWS_TANGLED ? count : count.power ? tangled(n, FIXED_BY_ROWS) : value;
    return count.power && value.kind == ROWS_COMMON ? multiplied(n, value, (row_form){ROWS_APART, .whole = true})
                                                    : value;
}

static row_form of_op(const scope *s, const ir_node *n) {
    row_form a = *form_at(s, n->operands[0]), b = *form_at(s, n->operands[n->operand_count > 1]);
    row_form last = *form_at(s, n->operands[n->operand_count - 1]);
    switch (n->op) {
    case IR_COUNT: return (row_form){.kind = ROWS_COMMON, .power = (marks_of(s, n) & COUNTS_ROWS) != 0};
    case IR_NEG:
    case IR_REAL:
    case IR_IMAG:
    case IR_CUMSUM: return a;
    case IR_ADD:
    case IR_SUB:
    case IR_COMPLEX: return joined(n, a, b);
    case IR_CONCAT:
        for (int i = 1; i < n->operand_count; i++) a = joined(n, a, *form_at(s, n->operands[i]));
        return a;
    case IR_MUL:
    case IR_SCALE: return multiplied(n, a, b);
    case IR_DIV: return dtype_is_float(n->dtype) ? multiplied(n, a, reciprocal(s, n)) : of_function(s, n);
    case IR_CONTRACT: return summed(s, n, multiplied(n, a, b));
    case IR_REDUCE:
        if (n->attrs[0] == IR_MUL && is_short_list(n->operands[0]) && !marks_of(s, n)) return of_product_of_list(s, n);
        return n->attrs[0] == IR_ADD ? summed(s, n, a) : of_function(s, n);
    case IR_SLICE: return is_short_list(n) ? of_part_of_list(s, n) : a;
    case IR_EXTENT: return of_extent(n, a, b);
    case IR_SELECT: return steered(n, joined(n, b, last), a);
    case IR_GATHER: return steered(n, a, b);
    case IR_SCATTER: return n->attrs[1] ? joined(n, a, summed(s, n, steered(n, last, b))) : of_function(s, n);
    case IR_CAST: return dtype_is_float(n->dtype) || (dtype_is_integer(n->dtype) && a.whole) ? a : of_function(s, n);
    default: return ir_kind(n) == IR_VIEW ? a : of_function(s, n);
    }
}

static row_form of_primitive(const scope *s, const ir_node *n) {
    row_form f = ir_kind(n) == IR_SOURCE ? of_source(n) : of_op(s, n);
    if (f.kind == ROWS_TANGLED) return f;

    int marks = marks_of(s, n);
    if (marks & HIDES_ROWS) return tangled(n, "with one row, the graph does not show which axis is the batch");
    if (marks & NUMBERS_ROWS && !f.random) return tangled(n, "it depends on a row's place in the batch");
    f.whole |= !dtype_is_inexact(n->dtype);
    f.trained &= dtype_is_inexact(n->dtype) && n->op != IR_DETACH;
    return f;
}

static row_form of_node(const scope *s, const ir_node *n) {
    if (n->op == IR_RESULT) return form_at(s, n->operands[0])[n->attrs[0]];
    row_form f = of_primitive(s, n);

    f.across = marks_of(s, n) & NAMES_ROWS ? n : NULL;
    for (int i = 0; i < ir_value_operands(n) && !f.across; i++) f.across = form_at(s, n->operands[i])->across;
    return f;
}

/* ---- Bodies ---- */

static void sweep(const scope *s, int count, ir_node *const *roots);

/* Joins the forms of a body's results into `results`. */
static void apply_body(const scope *outer, const ir_node *n, int which, const row_form *arguments, row_form *results) {
    const ir_body *body = n->bodies[which];
    scope s = {outer->analysis, &(ir_map){.arena = outer->forms->arena}, true};
    for (int i = 0; i < body->argument_count; i++) put_form(s.forms, body->arguments[i], arguments[i]);
    sweep(&s, body->result_count, body->results);
    for (int i = 0; i < body->result_count; i++) results[i] = joined(n, results[i], *form_at(&s, body->results[i]));
}

static bool widen_carry(const ir_node *n, row_form *carry, row_form *result) {
    row_form old = *carry;
    *carry = *result = joined(n, old, *result);
    return old.kind != carry->kind || old.trained != carry->trained || old.random != carry->random ||
           old.whole != carry->whole || old.plus_common != carry->plus_common;
}

/* A control op's entry in the map is the array of its results' forms. */
static row_form *of_control(const scope *s, const ir_node *n) {
    int lead = leading_operands(n), result_count = n->bodies[0]->result_count;
    row_form *arguments = ARENA_NEW(s->forms->arena, row_form, n->operand_count);
    row_form *results = ARENA_NEW(s->forms->arena, row_form, result_count);
    if (n->op == IR_EXTERN) {
        bool opaque = marks_of(s, n) & HIDES_ROWS;
        for (int i = 0; i < result_count; i++)
            results[i] = opaque ? tangled(n, "an op written in C may combine the rows in any way") : of_function(s, n);
        return results;
    }

    for (int i = lead; i < n->operand_count; i++) arguments[i - lead] = *form_at(s, n->operands[i]);
    for (bool changed = true; changed;) {
        changed = false;
        for (int b = 0; b <= (n->op == IR_COND); b++) apply_body(s, n, b, arguments, results);
        for (int i = 0; i < carry_count(n); i++) changed |= widen_carry(n, &arguments[i], &results[i]);
    }

    if (n->op == IR_CALL) return results;
    row_form control = lead ? *form_at(s, n->operands[0]) : arguments[0];
    for (int i = 0; i < result_count; i++) results[i] = steered(n, results[i], control);
    return results;
}

static void sweep(const scope *s, int count, ir_node *const *roots) {
    ir_list nodes = ir_walk(s->forms->arena, count, roots, s->forms);
    EACH (n, nodes) {
        if (ir_kind(n) == IR_CONTROL)
            ir_map_put(s->forms, n, of_control(s, n));
        else
            put_form(s->forms, n, of_node(s, n));
    }
}

void set_row_form(row_analysis *a, const ir_node *source, row_form form) {
    form.whole = !dtype_is_inexact(source->dtype);
    put_form(&a->forms, source, form);
}

row_form row_form_of(row_analysis *a, ir_node *value) {
    scope s = {a, &a->forms, false};
    sweep(&s, 1, &value);
    return *form_at(&s, value);
}

row_combination combination_of(row_form f) {
    if (f.kind == ROWS_TOTAL && f.divisor) return f.power ? ROWS_INSEPARABLE : ROWS_WEIGHED;
    if (f.kind == ROWS_APART || f.kind == ROWS_TANGLED || f.divisor) return ROWS_INSEPARABLE;
    int growth = f.power + (f.kind == ROWS_TOTAL);
    return growth == 0 ? ROWS_AVERAGED : growth == 1 ? ROWS_ADDED : ROWS_INSEPARABLE;
}

const char *blame_rows(ir_graph *g, row_form f) {
    const ir_origin *origin = f.at ? f.at->origin : NULL;
    g->origin = origin ? ir_add_origin(g, *origin) : NULL;
    if (f.kind == ROWS_APART) return "it is neither a sum nor a mean over the rows";
    return f.kind == ROWS_TANGLED ? f.why : "it grows with the number of rows neither as a sum nor as a mean does";
}
