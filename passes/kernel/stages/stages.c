/* Turns each stored node into its stages and its buffer. */
#include "passes/kernel/stages/stages.h"
#include "passes/gpu/gpu.h"
#include "passes/kernel/product/product.h"

block *block_for(const region *r, const ir_node *n) {
    return info_of(r, n)->frozen ? &r->planner->plan->prepare : r->block;
}

buffer *temporary_for(region *r, const ir_node *n) {
    buffer *b = new_buffer(r->planner, STORAGE_WORKSPACE, n->dtype, n->size);
    b->frozen = info_of(r, n)->frozen;
    return b;
}

void add_run(stored_value *value, int64_t extent, int64_t stride) {
    struct run *last = value->run_count ? &value->runs[value->run_count - 1] : NULL;
    if (last && last->stride == extent * stride)
        *last = (struct run){last->extent * extent, stride};
    else if (extent != 1)
        value->runs[value->run_count++] = (struct run){extent, stride};
}

stored_value *whole_buffer(region *r, buffer *b) {
    stored_value *value = ARENA_NEW(r->planner->arena, stored_value, 1);
    value->buffer = b;
    add_run(value, b->size, 1);
    return value;
}

stored_value *constant_value(region *r, const ir_node *n) {
    buffer *b = new_buffer(r->planner, STORAGE_CONSTANT, n->dtype, n->size);
    b->data = n->data;
    b->frozen = true;
    return whole_buffer(r, b);
}

static bool is_row_major(const stored_value *value) { return value->run_count <= 1 && !value->is_part; }

stored_value *finish_in_order(draft *d, block *where, buffer *b, int count, const int *order) {
    stage_access *store = &d->stage.accesses.items[0];
    stored_value *value = ARENA_NEW(d->region->planner->arena, stored_value, 1);
    store->buffer = value->buffer = b;
    int64_t stride = 1;
    for (int k = count - 1; k >= 0; stride *= d->stage.axes[order[k--]].extent) store->index.stride[order[k]] = stride;
    for (int a = 0; a < d->loop_count; a++)
        if (store->index.stride[a]) add_run(value, d->stage.axes[a].extent, store->index.stride[a]);

    d->stage.block = where;
    planner *p = d->region->planner;
    (p->target->gpu                    ? lay_out_for_threads
     : d->stage.kind == STAGE_CONTRACT ? pack_ahead
                                       : lay_out_operands)(p, &d->stage);
    add_stage(p, where, &d->stage);
    return value;
}

stored_value *finish_draft(draft *d, const ir_node *n, buffer *destination) {
    int order[MAX_AXES], count = destination ? logical_order(d, order) : follow_operands(d, order);
    block *where = destination && !destination->frozen ? d->region->block : block_for(d->region, n);
    return finish_in_order(d, where, destination ? destination : temporary_for(d->region, n), count, order);
}

/* Over the elements of `x`; the axes in `special` get `kind`. */
draft *draft_over(region *r, stage_kind stage_kind, const ir_node *n, const ir_node *x, unsigned special,
                  axis_kind kind) {
    draft *d = new_draft(r, stage_kind, n);
    for (int i = 0; i < x->rank; i++) {
        const ir_node *length = ir_length_of(x, i);
        if (!length && n->op == IR_CONCAT && n->shape[i] == x->shape[i]) length = ir_length_of(n, i);
        add_dimension(d, x->shape[i], special >> i & 1 ? kind : AXIS_OUTPUT, length);
    }
    do {
        start_exprs(d);
        d->stage.value = express(d, x, d->index);
    } while (d->again);
    return d;
}

stored_value *copy_node(region *r, const ir_node *n, buffer *destination) {
    if (n->size == 0) return whole_buffer(r, destination);
    return finish_draft(draft_over(r, STAGE_MAP, n, n, 0, AXIS_OUTPUT), n, destination);
}

/* Ends a draft whose first dimensions' indices are those of the result. */
static stored_value *finish_row_major(draft *d, const ir_node *n) {
    int64_t strides[IR_MAX_RANK], stride = 1;
    for (int i = n->rank - 1; i >= 0; stride *= n->shape[i--]) strides[i] = stride;
    buffer *b = temporary_for(d->region, n);
    d->stage.accesses.items[0] = (stage_access){b, true, .index = weighted_sum(n->rank, d->index, strides)};
    add_stage(d->region->planner, block_for(d->region, n), &d->stage);
    return whole_buffer(d->region, b);
}

const ir_node *mixed_source(const ir_node *mix) {
    const ir_node *x = mix->operands[0];
    const ir_node *windows = x->op == IR_PERMUTE ? x->operands[0] : x;
    while (windows->op == IR_HINT) windows = windows->operands[0];
    if (windows->op == IR_WINDOW) x = windows;
    while (x->op == IR_WINDOW || x->op == IR_BARRIER) x = x->operands[0];
    return x;
}

/* A dimension that is an output, or else is visited whole. */
static void add_line(draft *d, const ir_node *x, int axis, bool is_serial) {
    add_dimension(d, x->shape[axis], is_serial ? AXIS_SERIAL : AXIS_OUTPUT, is_serial ? NULL : ir_length_of(x, axis));
}

static draft *draft_mix(region *r, const ir_node *n) {
    const ir_node *x = n->operands[0];
    draft *d = new_draft(r, STAGE_MIX, n);
    for (int i = 0; i < x->rank; i++) add_line(d, x, i, i == n->attrs[0] || i == n->attrs[1]);
    for (int i = 0; i < 2; i++) add_line(d, n, (int)n->attrs[i], true);
    do {
        start_exprs(d);
        d->stage.value = express(d, x, d->index);
    } while (d->again);
    return d;
}

/* A mix only loads, and its vectors run along the last axis, so it may need a copy of its operand first. */
static stored_value *store_mix(region *r, const ir_node *n) {
    draft *d = draft_mix(r, n);
    const stage_access *x = d->stage.exprs.count == 1 ? plain_load(&d->stage, d->stage.value) : NULL;
    int innermost = d->loop_count - 3;
    if (!x || (d->dimension_of[innermost] == n->rank - 1 && x->index.stride[innermost] != 1)) {
        const ir_node *source = mixed_source(n);
        info_of(r, source)->value = copy_node(r, source, temporary_for(r, source));
        d = draft_mix(r, n);
    }

    for (int i = 0; i < 2; i++) d->index[n->attrs[i]] = d->index[n->rank + i];
    return finish_row_major(d, n);
}

/* It reads along one serial axis, and writes along another, which is innermost. */
static stored_value *store_sort(region *r, const ir_node *n) {
    const ir_node *x = n->operands[0];
    int last = x->rank - 1;
    draft *d = new_draft(r, STAGE_SORT, n);
    for (int i = 0; i <= last; i++)
        add_dimension(d, x->shape[i], i == last ? AXIS_SERIAL : AXIS_OUTPUT, ir_length_of(x, i));
    add_line(d, n, last, true);
    do {
        start_exprs(d);
        d->stage.value = express(d, x, d->index);
    } while (d->again);

    d->index[last] = d->index[last + 1];
    return finish_row_major(d, n);
}

static bool is_uniform(const ir_node *x) {
    while (x->op == IR_HINT || x->op == IR_RESHAPE || x->op == IR_BROADCAST) x = x->operands[0];
    return x->size == 1;
}

/* Stores a scatter's base, and sets its strides. A uniform one, as of a gradient, takes the order of the values. */
static stored_value *store_base(const draft *scatter, buffer *destination, int64_t *strides) {
    region *r = scatter->region;
    const ir_node *n = scatter->stage.node, *base = n->operands[0];
    bool is_free = !destination && is_uniform(base) && !r->planner->target->gpu;
    ir_dims order = dimension_order(n, is_free ? scatter : NULL);
    for (int64_t k = 0, stride = 1; k < n->rank; stride *= n->shape[order.at[k++]]) strides[order.at[k]] = stride;
    if (!is_free) return copy_node(r, base, destination ? destination : temporary_for(r, n));

    stored_value *value = ARENA_NEW(r->planner->arena, stored_value, 1);
    value->buffer = temporary_for(r, n);
    for (int i = 0; i < n->rank; i++) add_run(value, n->shape[i], strides[i]);

    draft *d = draft_over(r, STAGE_MAP, base, base, 0, AXIS_OUTPUT);
    d->stage.accesses.items[0] = (stage_access){value->buffer, true, .index = weighted_sum(n->rank, d->index, strides)};
    add_stage(r->planner, block_for(r, n), &d->stage);
    return value;
}

static stored_value *store_scatter(region *r, const ir_node *n, buffer *destination) {
    const ir_node *values = n->operands[2];
    int axis = (int)n->attrs[0];
    draft *d = new_draft(r, STAGE_SCATTER, n);
    for (int i = 0; i < n->rank; i++)
        add_dimension(d, values->shape[i], i == axis ? AXIS_SERIAL : AXIS_OUTPUT, ir_length_of(values, i));
    affine place;
    do {
        start_exprs(d);
        d->stage.value = express(d, values, d->index);
        place = dynamic_index(d, express(d, n->operands[1], d->index), n->shape[axis]);
    } while (d->again);

    int64_t strides[IR_MAX_RANK];
    stored_value *value = store_base(d, destination, strides);
    d->index[axis] = place;
    d->stage.accesses.items[0] = (stage_access){value->buffer, true, .index = weighted_sum(n->rank, d->index, strides)};
    d->stage.accumulates = n->attrs[1];
    if (r->planner->target->gpu) add_owners(r->planner->target, &d->stage);
    LIST_PUSH(r->planner->arena, d->stage.waits, value->buffer);
    add_stage(r->planner, block_for(r, n), &d->stage);
    return value;
}

/* The entry copies the rows itself, since a kernel may touch more than exists. */
static stored_value *store_packing(region *r, const ir_node *n, buffer *destination) {
    planner *p = r->planner;
    control *c = ARENA_NEW(p->arena, control, 1);
    stage s = {.kind = STAGE_CONTROL, .node = n, .control = c};
    LIST_PUSH(p->arena, c->results, destination ? destination : temporary_for(r, n));
    LIST_PUSH(p->arena, s.accesses, ((stage_access){.buffer = c->results.items[0], .writes = true}));

    for (int i = 0; i < n->operand_count; i++) {
        const stored_value *value = store_row_major(r, n->operands[i]);
        LIST_PUSH(p->arena, c->operands, value->buffer);
        LIST_PUSH(p->arena, s.accesses, ((stage_access){.buffer = value->buffer}));
    }
    for (int i = 1; i < n->operand_count; i++)
        LIST_PUSH(p->arena, c->lengths, store_row_major(r, without_checks(n->operands[i]))->buffer);
    add_stage(p, r->block, &s);
    return whole_buffer(r, c->results.items[0]);
}

static stored_value *compute_node(region *r, const ir_node *n, buffer *destination) {
    if (n->size == 0) return whole_buffer(r, destination ? destination : temporary_for(r, n));
    draft *d;
    switch (n->op) {
    case IR_CONTRACT:
    case IR_DOTS:
    case IR_SCALED_DOTS: return store_product(r, n, destination);
    case IR_CONCAT: return store_concat(r, n, destination);
    case IR_PACK:
    case IR_UNPACK: return store_packing(r, n, destination);
    case IR_MIX: return store_mix(r, n);
    case IR_SCATTER: return store_scatter(r, n, destination);
    case IR_REDUCE:
        d = draft_over(r, STAGE_REDUCE, n, n->operands[0], (unsigned)n->attrs[1], AXIS_REDUCED);
        d->stage.combine = (ir_op)n->attrs[0];
        break;
    case IR_CUMSUM: d = draft_over(r, STAGE_RUNNING, n, n->operands[0], 1U << n->attrs[0], AXIS_SERIAL); break;
    case IR_LEAST: return store_sort(r, n);
    default: d = draft_over(r, STAGE_MAP, n, n, 0, AXIS_OUTPUT);
    }
    return finish_draft(d, n, destination);
}

/* A reshape of a row-major value is that value, and so are a hint and a checked length. */
static bool moves_nothing(const ir_node *n) {
    return n->op == IR_RESHAPE || n->op == IR_HINT || (n->op == IR_CHECK && n->rank == 0 && n->graph->has_lengths);
}

/* The row-major value that `n` only renames, or NULL. */
static stored_value *same_value(const region *r, const ir_node *n) {
    stored_value *same = NULL;
    for (bool is_first = true; !same && moves_nothing(n) && (is_first || n->graph->has_lengths); is_first = false)
        same = info_of(r, n = n->operands[0])->value;
    return same && is_row_major(same) ? same : NULL;
}

stored_value *store_node(region *r, const ir_node *n) {
    node_info *info = info_of(r, n);
    if (info->value) return info->value;
    if (n->op == IR_CONSTANT && !info->destination) return constant_value(r, n); /* elsewhere it stays an immediate */
    stored_value *same = info->destination ? NULL : same_value(r, n);
    info->value = same ? same : compute_node(r, n, info->destination);
    return info->value;
}

/* It goes by the value's runs, which need not divide at the node's own axes. */
static stored_value *copy_runs(region *r, const ir_node *n, const stored_value *value) {
    buffer *copy = temporary_for(r, n);
    stage_access accesses[2] = {{copy, .writes = true}, {value->buffer, .index = {.offset = value->offset}}};
    expr load = {.kind = EXPR_LOAD, .dtype = n->dtype, .operands = {1}};
    stage s = {STAGE_MAP, .node = n, .axis_count = value->run_count, .accesses = {accesses, 2, 2},
               .exprs = {&load, 1, 1}};

    int64_t stride = 1;
    for (int a = value->run_count - 1; a >= 0; stride *= value->runs[a--].extent) {
        s.axes[a] = new_axis(value->runs[a].extent, AXIS_OUTPUT);
        accesses[0].index.stride[a] = stride;
        accesses[1].index.stride[a] = value->runs[a].stride;
    }
    add_stage(r->planner, block_for(r, n), &s);
    return whole_buffer(r, copy);
}

/* A map with computed indices cannot transpose in registers, so it is better stored in its operands' order first. */
static bool gathers_across(region *r, const ir_node *n) {
    if (!n->lengths || r->planner->target->gpu || (ir_kind(n) != IR_ELEMENTWISE && ir_kind(n) != IR_VIEW)) return false;
    const draft *d = draft_over(r, STAGE_MAP, n, n, 0, AXIS_OUTPUT);
    int own[MAX_AXES], logical[MAX_AXES], count = follow_operands(d, own);
    logical_order(d, logical);
    return count && axes_of_kind(&d->stage, AXIS_DYNAMIC) && own[count - 1] != logical[count - 1];
}

stored_value *store_row_major(region *r, const ir_node *n) {
    node_info *info = info_of(r, n);
    if (!info->value && (n->lengths ? !same_value(r, n) : !moves_nothing(n)) && n->op != IR_CONSTANT &&
        !gathers_across(r, n))
        info->value = compute_node(r, n, temporary_for(r, n));
    stored_value *value = store_node(r, n);
    if (is_row_major(value)) return value;
    if (!info->row_major) info->row_major = n->lengths ? copy_node(r, n, temporary_for(r, n)) : copy_runs(r, n, value);
    return info->row_major;
}
