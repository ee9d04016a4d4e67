/* Finds work that a mask removes. Where a stage compares an axis with a limit, as in `key <= query + position`, the
 * comparison is false from some index on. If that tail provably reaches nothing outside the kernel (it stays in
 * private buffers, and only adds zeros to sums or -inf to maxima), every stage can stop before it. */
#include "ir/reference/reference.h"
#include "passes/kernel/planner.h"
#include <math.h>

/* What an expression or a buffer holds throughout the tail. */
typedef struct tail_value {
    bool known;
    scalar value;
    bool masked; /* it is known because of the mask, and is no mere constant */
} tail_value;

typedef struct search {
    planner *planner;
    const kernel *kernel;
    kernel_list members;
    int *axis_of;     /* for each stage, the masked axis, or -1 */
    tail_value *left; /* for each stage, what it would have stored in the tail */
    narrowing found;
} search;

static const expr *expr_at(const stage *s, int at) { return &s->exprs.items[at]; }

static int without_widening(const stage *s, int at) {
    const expr *e = expr_at(s, at);
    bool widens =
        e->kind == EXPR_OP && e->op == IR_CAST && e->dtype == KN_I64 && expr_at(s, e->operands[0])->dtype == KN_I32;
    return widens ? e->operands[0] : at;
}

/* The axis whose plain index an expression is, or -1. */
static int counted_axis(const stage *s, int at) {
    const expr *e = expr_at(s, without_widening(s, at));
    const affine *index = e->kind == EXPR_INDEX ? &s->accesses.items[e->operands[0]].index : NULL;
    int found = -1;
    for (int a = 0; index && a < s->axis_count; a++) {
        if (!index->stride[a]) continue;
        if (found >= 0 || index->stride[a] != 1 || s->axes[a].kind > AXIS_REDUCED) return -1;
        found = a;
    }
    return index && index->offset == 0 ? found : -1;
}

/* Whether two expressions, perhaps of different stages, are the same for every index. Loads have to be of scalars. */
static bool same_uniform(arena *scratch, const stage *s, int root, const stage *t, int other) {
    const expr **twin = ARENA_NEW(scratch, const expr *, root + 1); /* in t, of each expression under the root */
    twin[root] = expr_at(t, other);
    for (int i = root; i >= 0; i--) {
        const expr *a = expr_at(s, i), *b = twin[i];
        if (!b) continue;
        if (a->kind != b->kind || a->op != b->op || a->dtype != b->dtype || a->value.u != b->value.u ||
            a->kind == EXPR_INDEX)
            return false;
        const buffer *read = a->kind == EXPR_LOAD ? s->accesses.items[a->operands[0]].buffer : NULL;
        if (read && (read != t->accesses.items[b->operands[0]].buffer || read->size != 1)) return false;
        for (int k = 0; k < expr_operand_count(a); k++) { /* a stage has each expression once */
            const expr **slot = &twin[a->operands[k]], *operand = expr_at(t, b->operands[k]);
            if (*slot && *slot != operand) return false;
            *slot = operand;
        }
    }
    return true;
}

/* Whether two limits are the same, and of the form: a uniform value, an axis, or an axis plus or minus a uniform value.
 * The axes must be one grid axis, or else both whole and equally long, so that they reach the same last index. */
static bool same_limit(arena *scratch, const stage *s, int at, const stage *t, int other) {
    int a = counted_axis(s, at), b = counted_axis(t, other);
    if (a >= 0 && b >= 0) return s->axes[a].grid == t->axes[b].grid && s->axes[a].extent == t->axes[b].extent;
    if (same_uniform(scratch, s, at, t, other)) return true;
    const expr *x = expr_at(s, at), *y = expr_at(t, other);
    if (x->kind != EXPR_OP || y->kind != EXPR_OP || x->op != y->op || (x->op != IR_ADD && x->op != IR_SUB))
        return false;
    for (int side = 0; side < (x->op == IR_ADD ? 2 : 1); side++)
        if (same_uniform(scratch, s, x->operands[!side], t, y->operands[!side]) &&
            counted_axis(s, x->operands[side]) >= 0 && same_limit(scratch, s, x->operands[side], t, y->operands[side]))
            return true;
    return false;
}

static bool is_mask(const search *x, const stage *s, int axis, const expr *e) {
    const expr *first = expr_at(x->found.stage, x->found.comparison);
    return e->op == first->op && counted_axis(s, e->operands[0]) == axis &&
           same_limit(x->planner->temporary, s, e->operands[1], x->found.stage, first->operands[1]);
}

static bool holds(tail_value v, double number) { return v.known && v.masked && v.value.f == number; }

/* A masked -inf or 0 stays so whatever it meets: that is what skipping a masked term means. */
static tail_value absorb(const expr *e, const tail_value *in) {
    bool finite_factor = in[1].known && in[1].value.f > 0 && isfinite(in[1].value.f);
    if (e->op == IR_SELECT)
        return in[0].known ? in[in[0].value.u ? 1 : 2] : holds(in[1], 0) && holds(in[2], 0) ? in[1] : (tail_value){0};
    if (e->op == IR_AND && e->dtype == KN_BOOL)
        return (tail_value){(in[0].known && !in[0].value.u) || (in[1].known && !in[1].value.u), {0}, true};
    if (!dtype_is_float(e->dtype)) return (tail_value){0};
    bool zero_product = holds(in[0], 0) || holds(in[1], 0);
    if ((zero_product && (e->op == IR_MUL || e->op == IR_SCALE)) || (holds(in[0], 0) && e->op == IR_DIV))
        return (tail_value){true, {.f = 0}, true};
    if (e->op == IR_FMA && zero_product) return in[2];
    bool hidden =
        holds(in[0], -INFINITY) && (e->op == IR_ADD || e->op == IR_SUB ||
                                    (finite_factor && (e->op == IR_MUL || e->op == IR_FMA || e->op == IR_DIV)));
    return (tail_value){hidden || (e->op == IR_ADD && holds(in[1], -INFINITY)), {.f = -INFINITY}, true};
}

static tail_value tail_of_stage(const search *x, int at) {
    const stage *s = x->kernel->stages.items[at];
    tail_value *values = ARENA_NEW(x->planner->temporary, tail_value, s->exprs.count);
    EACH (e, s->exprs) {
        tail_value in[3] = {{0}}, *out = &values[e_at];
        bool all_known = true;
        for (int k = 0; k < expr_operand_count(&e); k++) all_known &= (in[k] = values[e.operands[k]]).known;
        const stage_access *read = e.kind == EXPR_LOAD ? &s->accesses.items[e.operands[0]] : NULL;
        for (int i = 0; read && read->index.stride[x->axis_of[at]] && i < at; i++)
            if (x->kernel->stages.items[i]->accesses.items[0].buffer == read->buffer &&
                read->buffer->writers.count == 1 && !read->buffer->border)
                *out = x->left[i];
        if (e.kind == EXPR_CONSTANT) *out = (tail_value){true, e.value, false};
        if (e.kind != EXPR_OP || e.op == IR_BITCAST) continue;
        kn_dtype from = expr_at(s, e.operands[expr_operand_count(&e) - 1])->dtype;
        if (ir_op_compares(e.op) && is_mask(x, s, x->axis_of[at], &e))
            *out = (tail_value){true, {0}, true};
        else if (all_known)
            *out = (tail_value){true,
                                e.op == IR_CAST ? scalar_cast(in[0].value, from, e.dtype)
                                                : reference_scalar(e.op, from, in[0].value, in[1].value, in[2].value),
                                false};
        else
            *out = absorb(&e, in);
        for (int k = 0; k < expr_operand_count(&e); k++) out->masked |= in[k].masked;
    }
    return values[s->value];
}

/* Gives the masked axis to every stage that touches a private buffer along it. False if one does so in another way. */
static bool spread_through(search *x, const stage *from, const stage_access *touch, int axis, bool *grew) {
    EACH (s, x->kernel->stages)
        EACH (other, s->accesses) {
            if (other.buffer != touch->buffer) continue;
            int a = 0;
            while (a < s->axis_count && other.index.stride[a] != touch->index.stride[axis]) a++;
            if (a == s->axis_count || s->axes[a].extent != from->axes[axis].extent ||
                s->axes[a].grid != from->axes[axis].grid || s->axes[a].kind > AXIS_REDUCED ||
                !is_clean_digit(s, &other.index, a) || (x->axis_of[s_at] >= 0 && x->axis_of[s_at] != a))
                return false;
            *grew |= x->axis_of[s_at] < 0;
            x->axis_of[s_at] = a;
        }
    return true;
}

static bool spread_axis(search *x) {
    for (bool grew = true; grew;) {
        grew = false;
        EACH (s, x->kernel->stages)
            for (int i = 0, axis = x->axis_of[s_at]; axis >= 0 && i < s->accesses.count; i++) {
                const stage_access *touch = &s->accesses.items[i];
                if (touch->buffer && touch->index.stride[axis] && is_private_to(touch->buffer, x->members) &&
                    !spread_through(x, s, touch, axis, &grew))
                    return false;
            }
    }
    return true;
}

static bool reads_memory(arena *scratch, const stage *s, int root, const buffer *memory) {
    const bool *under = exprs_under(scratch, s, root);
    for (int i = 0; i <= root; i++) {
        const expr *e = expr_at(s, i);
        if (under[i] && e->kind == EXPR_LOAD && memory_of(s->accesses.items[e->operands[0]].buffer) == memory)
            return true;
    }
    return false;
}

static bool tail_is_idle(search *x) {
    int limit = expr_at(x->found.stage, x->found.comparison)->operands[1];
    bool begun = false;
    EACH (s, x->kernel->stages) {
        int axis = x->axis_of[s_at];
        buffer *result = s->accesses.items[0].buffer;
        begun |= axis >= 0;
        if (begun && reads_memory(x->planner->temporary, x->found.stage, limit, memory_of(result)))
            return false; /* the limit changes under way */
        if (axis < 0) continue;
        if (s->kind > STAGE_CONTRACT) return false;
        tail_value term = tail_of_stage(x, s_at);
        bool idle = s->kind != STAGE_MAP && dtype_is_float(result->dtype) &&
                    holds(term, ir_identity(s->combine, result->dtype).f);
        if (s->kind == STAGE_MAP) x->left[s_at] = term;
        if (s->axes[axis].kind == AXIS_OUTPUT && is_private_to(result, x->members)) continue;
        /* A result that leaves the kernel has its tail only if it accumulates over tiles. */
        bool starts_cleared = false;
        for (int a = 0; a < s->axis_count; a++)
            starts_cleared |= s->axes[a].kind == AXIS_REDUCED && s->axes[a].grid >= 0;
        if (!idle || (s->axes[axis].kind == AXIS_OUTPUT && !starts_cleared)) return false;
    }
    return true;
}

static void try_mask(search *x, int at, int comparison, narrowing *all) {
    const stage *s = x->kernel->stages.items[at];
    const expr *e = expr_at(s, comparison);
    int axis = e->kind == EXPR_OP && (e->op == IR_LE || e->op == IR_LT) ? counted_axis(s, e->operands[0]) : -1;
    if (axis < 0 || s->axes[axis].extent <= narrowing_step(x->planner->target) ||
        !same_limit(x->planner->temporary, s, e->operands[1], s, e->operands[1]))
        return;
    unsigned *masks = ARENA_NEW(x->planner->temporary, unsigned, s->exprs.count), varies;
    expr_dependence(s, masks);
    if ((varies = masks[e->operands[1]]) >> axis & 1) return;
    x->found = (narrowing){.stage = s, .comparison = comparison, .limit_axis = varies ? __builtin_ctz(varies) : -1};
    for (int i = 0; i < x->kernel->stages.count; i++) {
        x->axis_of[i] = i == at ? axis : -1;
        x->left[i] = (tail_value){0};
    }
    if (!spread_axis(x) || !tail_is_idle(x)) return;
    for (int i = 0; i < x->kernel->stages.count; i++)
        if (x->axis_of[i] >= 0 && all[i].stage) return;
    for (int i = 0; i < x->kernel->stages.count; i++) {
        if (x->axis_of[i] < 0) continue;
        all[i] = x->found;
        all[i].axis = x->axis_of[i];
    }
}

narrowing *find_narrowings(planner *p, const kernel *k, kernel_list members) {
    int count = k->stages.count;
    narrowing *all = ARENA_NEW(p->temporary, narrowing, count);
    search x = {p, k, members, ARENA_NEW(p->temporary, int, count), ARENA_NEW(p->temporary, tail_value, count), {0}};
    EACH (s, k->stages)
        for (int e = 0; e < s->exprs.count && !all[s_at].stage; e++) try_mask(&x, s_at, e, all);
    return all;
}
