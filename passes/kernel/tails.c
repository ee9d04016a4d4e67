/* Takes the masks out of a map that puts padding behind a length. The map then ends at the length, where it can become
 * the epilogue of a sum, and a further map for each mask writes the few elements that follow. A
 * sum or a sort that ends at the length needs no mask at all. */
#include "passes/kernel/planner.h"
#include <string.h>

enum { MOST_MASKS = 4 };

typedef struct mask {
    int selection; /* an expression: index < length ? value : constant */
    late_start start;
    bool has_digits; /* the index takes further axes, so the first step of the tail holds values too */
} mask;

static const expr *operand(const stage *s, const expr *e, int k) { return &s->exprs.items[e->operands[k]]; }

static bool is_op(const expr *e, ir_op op) { return e->kind == EXPR_OP && e->op == op; }

static buffer *loaded_length(const stage *s, const expr *e) {
    if (is_op(e, IR_CAST) && e->dtype == KN_I32) e = operand(s, e, 0);
    buffer *b = e->kind == EXPR_LOAD ? s->accesses.items[e->operands[0]].buffer : NULL;
    return b && b->size == 1 && b->dtype == KN_I64 ? b : NULL;
}

/* The index has to count through its axes, with a limited one as the highest digit. */
static bool find_start(const stage *s, const affine *index, mask *m) {
    int top = 0;
    int64_t span = 0;
    for (int a = 0; a < s->axis_count; a++) top = index->stride[a] > index->stride[top] ? a : top;
    for (int a = 0; a < s->axis_count; a++) {
        if (index->stride[a] < 0 || (index->stride[a] && s->axes[a].kind != AXIS_OUTPUT)) return false;
        if (a != top) span += index->stride[a] * (s->axes[a].extent - 1);
    }

    m->start.axis = top;
    m->start.at.per = index->stride[top];
    m->start.at.margin = 1 - m->start.at.per; /* which rounds down */
    m->has_digits = span > 0;
    return !index->offset && span == m->start.at.per - 1 && is_limited(&s->axes[top]);
}

static bool read_mask(const stage *s, int at, mask *m) {
    const expr *e = &s->exprs.items[at];
    if (!is_op(e, IR_SELECT) || operand(s, e, 2)->kind != EXPR_CONSTANT || !is_op(operand(s, e, 0), IR_LT))
        return false;
    const expr *index = operand(s, operand(s, e, 0), 0);
    *m = (mask){at, .start.at = {loaded_length(s, operand(s, operand(s, e, 0), 1)), .times = 1}};
    return m->start.at.length && index->kind == EXPR_INDEX &&
           find_start(s, &s->accesses.items[index->operands[0]].index, m);
}

/* Outermost first, and at most one for each axis. */
static int find_masks(const stage *s, mask *masks) {
    int count = 0;
    unsigned axes = 0;
    for (int at = s->value; count < MOST_MASKS && read_mask(s, at, &masks[count]);
         at = s->exprs.items[at].operands[1]) {
        if (axes >> masks[count].start.axis & 1) break;
        axes |= 1U << masks[count++].start.axis;
    }
    return count;
}

/* Whether a loop that has to stop exactly never gets as far as this selection's fill. */
static bool is_never_reached(const stage *s, const expr *e) {
    if (!is_op(e, IR_SELECT) || !is_op(operand(s, e, 0), IR_LT)) return false;
    const expr *index = operand(s, operand(s, e, 0), 0);
    buffer *length = loaded_length(s, operand(s, operand(s, e, 0), 1));
    if (index->kind != EXPR_INDEX || !length) return false;

    for (int a = 0; a < s->axis_count; a++) {
        const axis *own = &s->axes[a];
        affine alone = {0};
        alone.stride[a] = 1;
        bool stops = own->kind == AXIS_SERIAL || (own->kind == AXIS_REDUCED && own->limit.is_positive);
        if (stops && same_limits(own->limit, (limit){length, 1, 1, .margin = 0}) && !own->limit.margin &&
            memcmp(&alone, &s->accesses.items[index->operands[0]].index, sizeof alone) == 0)
            return true;
    }
    return false;
}

void drop_unreached_masks(planner *p, stage *s) {
    if ((s->kind != STAGE_REDUCE && s->kind != STAGE_SORT) || p->target->gpu) return;
    bool has_any = false;
    for (expr *e = s->exprs.items; e < s->exprs.items + s->exprs.count; e++) {
        if (!is_never_reached(s, e)) continue;
        *e = *operand(s, e, 1);
        has_any = true;
    }
    if (!has_any) return;
    prune_stage(p, s);
    keep_exprs(p, s);
}

static int add_expr(planner *p, stage *s, expr e) {
    LIST_PUSH(p->temporary, s->exprs, e);
    return s->exprs.count - 1;
}

/* What only a dropped expression used. */
static void drop_idle_axes(stage *s) {
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].kind > AXIS_OUTPUT) s->axes[a] = (axis){1, AXIS_OUTPUT, .grid = -1};
    for (int a = s->axis_count - 1; a >= 0; a--) {
        if (s->axes[a].extent > 1 || s->axes[a].grid >= 0) continue;
        remove_axis(s, a);
        s->start.axis -= s->start.axis > a;
    }
}

static stage *add_tail(planner *p, block *b, kernel *k, const stage *whole, mask m) {
    stage s = *copy_kernel(p->temporary, &(kernel){.stages = {(stage *[]){(stage *)whole}, 1, 1}})->stages.items[0];
    s.accesses.capacity = s.accesses.count;
    s.exprs.capacity = s.exprs.count;
    s.before = s.after = (stage_list){0};
    s.start = m.start;
    s.start.outruns_grid = !is_among(k, s.accesses.items[0].buffer->readers);
    drop_idle_axes(&s);

    expr selection = s.exprs.items[m.selection];
    s.value = selection.operands[2];
    if (m.has_digits) {
        LIST_PUSH(p->temporary, s.accesses, ((stage_access){s.accesses.items[0].buffer, .index = *stage_store(&s)}));
        selection.operands[1] =
            add_expr(p, &s, (expr){EXPR_LOAD, .dtype = selection.dtype, .operands = {s.accesses.count - 1}});
        s.value = add_expr(p, &s, selection);
    }
    prune_stage(p, &s);

    stage *tail = add_stage(p, b, &s);
    tail->kernel = k;
    return tail;
}

static void drop_masks(planner *p, stage *s, int count, const mask *masks) {
    for (const mask *m = masks; m < masks + count; m++) {
        limit *own = &s->axes[m->start.axis].limit;
        *own = (limit){m->start.at.length, m->start.at.per, 1, own->short_divisor, .counts_samples = false};
        s->value = s->exprs.items[m->selection].operands[1];
    }
    prune_stage(p, s);
    keep_exprs(p, s);
}

static bool may_split(const kernel *k, const stage *s) {
    EACH (other, k->stages)
        if (other->narrowing.stage) return false;
    return s->kind == STAGE_MAP && s->accesses.items[0].buffer->border;
}

void split_off_tails(planner *p, block *b, kernel *k) {
    if (p->target->is_microcontroller || p->target->gpu) return; /* tails are more code */
    stage_list stages = {0};
    EACH (s, k->stages) {
        mask masks[MOST_MASKS];
        int count = may_split(k, s) ? find_masks(s, masks) : 0;
        LIST_PUSH(p->arena, stages, s);
        for (int i = count - 1; i >= 0; i--) LIST_PUSH(p->arena, stages, add_tail(p, b, k, s, masks[i]));
        if (count) drop_masks(p, s, count, masks);
    }
    k->stages = stages;
}
