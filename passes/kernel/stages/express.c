/* Builds a stage's expressions by pulling an index through the nodes that are not stored. Every view maps affine
 * indices to affine indices except a reshape; there an axis is split until it does, or failing that the operand is
 * stored row-major, where any reshape is free. */
#include "passes/graph/passes.h"
#include "passes/kernel/stages/stages.h"
#include <stdlib.h>
#include <string.h>

static arena *scratch(const draft *d) { return d->region->planner->temporary; }

draft *new_draft(region *r, stage_kind kind, const ir_node *node) {
    draft *d = ARENA_NEW(r->planner->temporary, draft, 1);
    d->region = r;
    d->stage.kind = kind;
    d->stage.node = node;
    d->stage.combine = IR_ADD;
    return d;
}

static _Noreturn void too_many_axes(const draft *d) {
    trap_raise(scratch(d)->trap, KN_ERROR_UNSUPPORTED, "an op on %s needs more than %d nested loops",
               IR_TYPE(d->stage.node), MAX_AXES);
}

static limit limit_at(region *r, const ir_node *length) {
    bool is_positive = ir_length_is_positive(length);
    int64_t divisor = divisor_within_range(r->planner->short_divisor, length);
    length = without_checks(length); /* loops keep within the bound anyway */
    return (limit){store_row_major(r, length)->buffer,
                   1,
                   1,
                   divisor,
                   .counts_samples = length == r->planner->samples,
                   .is_positive = is_positive,
                   .serves_short_runs = is_zero_in_long_runs(length)};
}

void add_dimension(draft *d, int64_t extent, axis_kind kind, const ir_node *length) {
    int dimension = d->dimension_count++;
    if (extent == 1 && kind != AXIS_SERIAL) return;
    if (d->loop_count == MAX_AXES) too_many_axes(d);
    d->dimension_of[d->loop_count] = dimension;
    axis *added = &d->stage.axes[d->loop_count++];
    *added = new_axis(extent, kind);
    if (length) added->limit = limit_at(d->region, length);
}

void start_exprs(draft *d) {
    stage *s = &d->stage;
    d->again = false;
    d->windowed = 0;
    d->memo.count = s->exprs.count = s->accesses.count = s->waits.count = 0;
    s->axis_count = d->loop_count;
    LIST_PUSH(scratch(d), s->accesses, ((stage_access){.writes = true}));
    d->index = ARENA_NEW(scratch(d), affine, d->dimension_count);
    int64_t step = 1;
    for (int a = d->loop_count - 1; a >= 0; step *= s->axes[a--].extent) {
        if (a == d->loop_count - 1 || d->dimension_of[a] != d->dimension_of[a + 1]) step = 1;
        d->index[d->dimension_of[a]].stride[a] = step;
    }
}

static int add_expr(draft *d, expr e) {
    EACH (old, d->stage.exprs)
        if (old.kind == e.kind && old.op == e.op && old.dtype == e.dtype && old.value.u == e.value.u &&
            memcmp(old.operands, e.operands, sizeof e.operands) == 0)
            return old_at;
    LIST_PUSH(scratch(d), d->stage.exprs, e);
    return d->stage.exprs.count - 1;
}

static int add_read(draft *d, buffer *b, kn_dtype dtype, const affine *index) {
    int at = 1;
    stage *s = &d->stage;
    while (at < s->accesses.count &&
           (s->accesses.items[at].buffer != b || memcmp(&s->accesses.items[at].index, index, sizeof *index) != 0))
        at++;
    if (at == s->accesses.count) LIST_PUSH(scratch(d), s->accesses, ((stage_access){b, false, *index, .rare = true}));
    s->accesses.items[at].rare &= d->repairing;
    return add_expr(d, (expr){.kind = b ? EXPR_LOAD : EXPR_INDEX, .dtype = dtype, .operands = {at}});
}

static void add_scaled(affine *sum, const affine *term, int64_t factor) {
    sum->offset += term->offset * factor;
    for (int a = 0; a < MAX_AXES; a++) sum->stride[a] += term->stride[a] * factor;
}

affine weighted_sum(int rank, const affine *index, const int64_t *strides) {
    affine sum = {0};
    for (int i = 0; i < rank; i++) add_scaled(&sum, &index[i], strides[i]);
    return sum;
}

static affine flat_index(const ir_node *n, const affine *index) {
    affine sum = {0};
    int64_t stride = 1;
    for (int i = n->rank - 1; i >= 0; stride *= n->shape[i--]) add_scaled(&sum, &index[i], stride);
    return sum;
}

affine dynamic_index(draft *d, int value, int64_t extent) {
    stage *s = &d->stage;
    affine index = {0};
    if (extent == 1 || d->again) return index;
    int a = d->loop_count;
    while (a < s->axis_count && (s->axes[a].expr != value || s->axes[a].extent != extent)) a++;
    if (a == MAX_AXES) too_many_axes(d);
    if (a == s->axis_count) s->axes[s->axis_count++] = (axis){extent, AXIS_DYNAMIC, -1, .expr = value};
    index.stride[a] = 1;
    return index;
}

/* Splits an axis that steps across multiples of `base`, if there is one that divides evenly. */
static void split_across(draft *d, const affine *low, int64_t base) {
    axis *axes = d->stage.axes;
    for (int a = 0; a < d->loop_count && d->stage.axis_count < MAX_AXES - 2; a++) {
        int64_t step = llabs(low->stride[a]), inner = step && base % step == 0 ? base / step : 0;
        if (inner < 2 || axes[a].extent <= inner || !can_split_axis(&axes[a], inner) || axes[a].kind == AXIS_SERIAL ||
            axes[a].kind == AXIS_GROUP)
            continue;
        for (int later = d->loop_count++; later > a; later--) {
            axes[later] = axes[later - 1];
            d->dimension_of[later] = d->dimension_of[later - 1];
        }
        axes[a + 1] = split_off(&axes[a], inner);
        d->again = true;
        return;
    }
}

/* Divides `index` by `base`, leaving the quotient, if both it and the remainder are affine. */
static bool take_digit(draft *d, affine *index, int64_t base, affine *remainder) {
    int64_t least = 0, span = 0;
    *remainder = (affine){0};
    for (int a = 0; a < d->stage.axis_count; a++) {
        int64_t steps = d->stage.axes[a].extent - 1, rest = index->stride[a] % base;
        if (llabs(rest) * steps >= base) rest = index->stride[a]; /* else it may move both, as along a diagonal */
        least += min64(rest * steps, 0);
        span += llabs(rest * steps);
        remainder->stride[a] = rest;
        index->stride[a] = (index->stride[a] - remainder->stride[a]) / base;
    }
    int64_t first = ((index->offset + least) % base + base) % base;
    remainder->offset = first - least;
    index->offset = (index->offset - remainder->offset) / base;
    if (first + span >= base) split_across(d, remainder, base);
    return first + span < base;
}

static bool take_digits(draft *d, affine flat, int count, const int64_t *bases, affine *digits) {
    int top = 0;
    while (top < count - 1 && bases[top] == 1) top++;
    for (int i = count - 1; i > top; i--)
        if (!take_digit(d, &flat, bases[i], &digits[i])) return false;
    if (count && bases[top] > 1) digits[top] = flat;
    return true;
}

static int load(draft *d, const ir_node *n, const stored_value *value, affine flat) {
    int64_t bases[MAX_AXES] = {0}, strides[MAX_AXES] = {0};
    affine *digits = ARENA_NEW(scratch(d), affine, value->run_count);
    for (int i = 0; i < value->run_count; i++) {
        bases[i] = value->runs[i].extent;
        strides[i] = value->runs[i].stride;
    }
    if (take_digits(d, flat, value->run_count, bases, digits))
        flat = weighted_sum(value->run_count, digits, strides);
    else if (!d->again)
        value = store_row_major(d->region, n);
    flat.offset += value->offset;
    return d->again ? 0 : add_read(d, value->buffer, n->dtype, &flat);
}

/* Where a permutation of a stored value lies, if no run of that value straddles its axes unevenly. */
static const stored_value *permuted_value(draft *d, const ir_node *n) {
    const ir_node *x = n->operands[0];
    const stored_value *whole = info_of(d->region, x)->value;
    if (!whole || whole->run_count + x->rank > MAX_AXES) return NULL;

    stored_value *of_axis = ARENA_NEW(scratch(d), stored_value, x->rank);
    struct run rest = {1, 0};
    for (int i = 0, next = 0; i < x->rank; i++)
        for (int64_t left = x->shape[i], taken; left > 1; left /= taken) {
            if (rest.extent == 1) rest = whole->runs[next++];
            taken = min64(left, rest.extent);
            if (left % taken || rest.extent % taken) return NULL;
            rest.extent /= taken;
            add_run(&of_axis[i], taken, rest.extent * rest.stride);
        }

    stored_value *value = arena_copy(scratch(d), whole, sizeof *whole);
    value->run_count = 0;
    for (int i = 0; i < n->rank; i++) {
        const stored_value *own = &of_axis[n->attrs[i]];
        for (int k = 0; k < own->run_count; k++) add_run(value, own->runs[k].extent, own->runs[k].stride);
    }
    return value;
}

static bool is_computed_along_a_length(const draft *d, const ir_node *n, const affine *index) {
    for (int i = 0; i < n->rank; i++)
        for (int a = d->loop_count; a < d->stage.axis_count && ir_length_of(n, i); a++)
            if (d->stage.axes[a].kind == AXIS_DYNAMIC && index[i].stride[a]) return true;
    return false;
}

static int express_reshape(draft *d, const ir_node *n, const affine *index) {
    const ir_node *x = n->operands[0];
    const stored_value *value = info_of(d->region, x)->value;
    if (!value && x->op == IR_PERMUTE) value = permuted_value(d, x);
    if (value) return load(d, x, value, flat_index(n, index));
    affine *digits = ARENA_NEW(scratch(d), affine, x->rank);
    if (take_digits(d, flat_index(n, index), x->rank, x->shape, digits)) return express(d, x, digits);
    if (d->again) return 0;

    /* A stage of its own can split the axis, and so keep the operand's order. */
    if (is_computed_along_a_length(d, n, index)) return load(d, n, store_node(d->region, n), flat_index(n, index));
    return load(d, x, store_row_major(d->region, x), flat_index(n, index));
}

static void wait_for(draft *d, const ir_node *n) {
    while (!info_of(d->region, n)->value && ir_kind(n) == IR_VIEW) n = n->operands[0];
    const stored_value *value = info_of(d->region, n)->value;
    if (value) LIST_PUSH(d->region->planner->arena, d->stage.waits, value->buffer);
}

static int express_view(draft *d, const ir_node *n, const affine *index) {
    const ir_node *x = n->operands[0];
    if (n->op == IR_RESHAPE) return express_reshape(d, n, index);
    if (n->op == IR_BARRIER) wait_for(d, n->operands[1]);
    affine *from = ARENA_NEW(scratch(d), affine, x->rank);
    for (int i = 0; i < x->rank; i++) {
        if (n->op == IR_SLICE) from[i].offset = n->attrs[i];
        int64_t step = n->op == IR_SLICE                        ? n->attrs[n->rank + i]
                       : n->op == IR_WINDOW && i == n->attrs[0] ? n->attrs[2]
                                                                : 1;
        int to = n->op == IR_PERMUTE ? (int)n->attrs[i] : i;
        if (x->shape[to] > 1) add_scaled(&from[to], &index[i], step);
    }
    if (n->op == IR_SKEW) add_scaled(&from[n->attrs[0]], &index[n->rank - 1], n->attrs[1]);
    if (n->op == IR_WINDOW) {
        add_scaled(&from[n->attrs[0]], &index[n->rank - 1], n->attrs[3]);
        for (int a = 0; a < d->loop_count; a++) d->windowed |= (unsigned)(from[n->attrs[0]].stride[a] != 0) << a;
    }
    if (n->op == IR_GATHER)
        from[n->attrs[0]] = dynamic_index(d, express(d, n->operands[1], index), x->shape[n->attrs[0]]);
    return express(d, x, from);
}

/* The terms of the direct product get axes of their own, which no loop of the stage goes over. */
static int express_repair(draft *d, const ir_node *n, const affine *index) {
    stage *s = &d->stage;
    expr e = {
        .kind = EXPR_OP, .op = IR_REPAIR, .dtype = n->dtype, .operands = {[2] = express(d, n->operands[2], index)}};
    affine *of_label = ARENA_NEW(scratch(d), affine, 2 * IR_MAX_RANK);
    memcpy(of_label, index, (size_t)n->rank * sizeof *index);

    d->repairing = true;
    for (int side = 0; side < 2 && !d->again; side++) {
        const ir_node *x = n->operands[side];
        ir_dims labels = ir_contract_labels(n, side);
        affine *own = ARENA_NEW(scratch(d), affine, x->rank);
        for (int i = 0; i < x->rank; i++) {
            if (side == 0 && labels.at[i] >= n->rank && x->shape[i] > 1) {
                if (s->axis_count == MAX_AXES) too_many_axes(d);
                of_label[labels.at[i]].stride[s->axis_count] = 1;
                limit end = ir_length_of(x, i) ? limit_at(d->region, ir_length_of(x, i)) : (limit){0};
                s->axes[s->axis_count++] = (axis){x->shape[i], AXIS_REPAIR, -1, .expr = -1, .limit = end};
            }
            own[i] = of_label[labels.at[i]];
        }
        unsigned windowed = d->windowed;
        e.operands[side] = express(d, x, own);
        d->windowed = windowed;
    }
    d->repairing = false;
    return d->again ? 0 : add_expr(d, e);
}

static int express_computed(draft *d, const ir_node *n, const affine *index) {
    if (n->op == IR_IOTA) return add_read(d, NULL, n->dtype, index);
    if (n->op == IR_CONSTANT && n->size == 1)
        return add_expr(d,
                        (expr){.kind = EXPR_CONSTANT, .dtype = n->dtype, .value = scalar_load(n->dtype, n->data, 0)});
    if (n->op == IR_REPAIR) return express_repair(d, n, index);
    if (ir_kind(n) != IR_ELEMENTWISE) return express_view(d, n, index);
    expr e = {.kind = EXPR_OP, .op = n->op, .dtype = n->dtype};
    for (int i = 0; i < n->operand_count; i++) e.operands[i] = express(d, n->operands[i], index);
    return d->again ? 0 : add_expr(d, e);
}

int express(draft *d, const ir_node *n, const affine *index) {
    if (d->again) return 0;
    EACH (known, d->memo)
        if (known.node == n && known.index == index) return known.expr;
    const node_info *info = info_of(d->region, n);
    const stored_value *value = info->value;
    bool was_expected_elsewhere = /* inside a concatenation */
        n->op == IR_CONCAT || (info->is_put_off && d->stage.node != n && d->stage.node->op != IR_CONCAT);
    if (!value && was_expected_elsewhere) value = store_node(d->region, n);
    int e = value ? load(d, n, value, flat_index(n, index)) : express_computed(d, n, index);
    LIST_PUSH(scratch(d), d->memo, ((struct remembered){n, index, e}));
    return e;
}
