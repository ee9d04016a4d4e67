/* The innermost loops of maps whose lanes compute their places along a length. The parts of a join get a loop each, and
 * places from a table are worked out once for several rows. */
#include "passes/lower/access.h"

enum { ROWS_AT_ONCE = 32, MOST_CUTS = 3 };

/* The loop axes that such places vary with: of those that have a slope, or of the others. */
static unsigned axes_of_places(const nest *n, bool with_slope) {
    const stage *s = n->stage;
    int along = s->vectors.axis;
    unsigned varying = 0;
    for (int a = 0; a < s->axis_count && along >= 0 && s->kind == STAGE_MAP; a++) {
        unsigned mask = s->axes[a].kind == AXIS_DYNAMIC ? n->masks[s->axes[a].expr] : 0;
        if (mask >> along & 1 && (mask | 1U << a) & limited_axes(s) &&
            (slope_of(n, s->axes[a].expr, along) != 0) == with_slope)
            varying |= mask;
    }
    return varying;
}

/* ---- Tables ---- */

int axis_of_like_rows(const nest *n) {
    unsigned varying = axes_of_places(n, false);
    axis_order order = order_axes(n->stage, except(~0U, n->stage->vectors.axis));
    int rows = order.count ? order.axes[order.count - 1] : -1;
    return varying && rows >= 0 && !(varying >> rows & 1) && n->ranges[rows].most > 1 ? rows : -1;
}

typedef struct column {
    int axis;
    lir_value start, end;
    void (*body)(nest *, void *);
} column;

static void run_column(nest *n, void *context) {
    const column *c = context;
    hoist(n);
    bind_axis(n, c->axis, lir_for_some(n->f, LIR_PARALLEL, c->start, c->end, 1));
    c->body(n, NULL);
    close_axis(n, c->axis);
}

void for_each_column(nest *n, int rows, int lanes, void (*body)(nest *, void *)) {
    lir_function *f = n->f;
    lir_value count = n->ranges[rows].count;
    hoist(n);
    lir_value start = lir_for(f, LIR_PARALLEL, lir_index(f, 0), count, ROWS_AT_ONCE);
    column c = {rows, start, lir_min(f, lir_with(f, LIR_ADD, start, ROWS_AT_ONCE), count), body};
    for_each_vector(n, n->stage->vectors.axis, lanes, run_column, &c);
    lir_end(f);
}

/* ---- Joins ---- */

/* Whether it asks if the index along the vector axis lies before a place that no loop moves. */
static bool is_a_cut(const nest *n, int at) {
    const expr *exprs = n->stage->exprs.items, *e = &exprs[at];
    if (e->kind != EXPR_OP || e->op != IR_LT || exprs[e->operands[0]].kind != EXPR_INDEX) return false;
    const stage_access *index = &n->stage->accesses.items[exprs[e->operands[0]].operands[0]];
    return slope_of(n, e->operands[0], n->stage->vectors.axis) == 1 && !index->index.offset &&
           !n->masks[e->operands[1]] && exprs[e->operands[0]].dtype == KN_I32;
}

static void settle(nest *n, int cut, bool holds) {
    n->masks = arena_copy(n->f->arena, n->masks, (size_t)n->stage->exprs.count * sizeof *n->masks);
    n->masks[cut] = 0;
    n->values[cut] = lir_number(n->f, KN_BOOL, holds);
}

static void run_part(nest *n, int lanes, void (*body)(nest *, void *)) {
    range *r = &n->ranges[n->stage->vectors.axis];
    *r = (range){r->start, r->count, r->most, .least = 1, .is_narrowed = true};
    lir_if(n->f, lir_binary(n->f, LIR_LT, lir_index(n->f, 0), r->count));
    for_each_vector(n, n->stage->vectors.axis, lanes, body, NULL);
    lir_end(n->f);
}

/* The parts before the cuts among the expressions below `end`, in order. */
static void run_parts(const nest *n, int end, int cuts_left, int lanes, void (*body)(nest *, void *)) {
    lir_function *f = n->f;
    int along = n->stage->vectors.axis, cut = end - 1;
    while (cut >= 0 && !is_a_cut(n, cut)) cut--;
    nest before = branch_of(n), after = branch_of(n);
    if (cut < 0 || !cuts_left) {
        run_part(&before, lanes, body);
        return;
    }

    const range *r = &n->ranges[along];
    lir_value place = lir_convert(f, n->values[n->stage->exprs.items[cut].operands[1]], lir_index_type(f));
    place = lir_min(f, minus(f, lir_max(f, place, r->start), r->start), r->count);

    before.ranges[along].count = place;
    settle(&before, cut, true);
    run_parts(&before, cut, cuts_left - 1, lanes, body);

    skip_indices(&after, along, place);
    settle(&after, cut, false);
    run_part(&after, lanes, body);
}

bool for_each_part(nest *n, int lanes, void (*body)(nest *, void *)) {
    bool has_cut = false;
    for (int e = 0; e < n->stage->exprs.count && axes_of_places(n, true); e++) has_cut |= is_a_cut(n, e);
    if (!has_cut || n->ranges[n->stage->vectors.axis].most <= lanes) return false;

    hoist(n);
    run_parts(n, n->stage->exprs.count, MOST_CUTS, lanes, body);
    return true;
}
