/* The stage of a contraction, with its factors where the generated kernel can read them. */
#include "passes/gpu/gpu.h"
#include "passes/kernel/product/product.h"
#include "passes/kernel/stages/stages.h"

static axis_kind kind_of_sum(const ir_node *n, ir_dims labels, int axis) {
    int higher = 0;
    for (int i = 0; i < labels.rank; i++) higher += labels.at[i] > labels.at[axis];
    if (higher == 0 && ir_op_is_dots(n->op)) return AXIS_GROUP;
    return higher == 1 && n->op == IR_SCALED_DOTS ? AXIS_UNROLLED : AXIS_REDUCED;
}

static const ir_node *end_of_sum(const ir_node *n, int64_t label) {
    for (int side = 0; side < 2 && n->op == IR_CONTRACT; side++) {
        ir_dims labels = ir_contract_labels(n, side);
        for (int i = 0; i < labels.rank; i++)
            if (labels.at[i] == label && ir_length_of(n->operands[side], i)) return ir_length_of(n->operands[side], i);
    }
    return NULL;
}

/* `dimension` has the draft's for each label. */
static int express_operand(draft *d, const ir_node *n, int operand, const int *dimension) {
    const ir_node *x = n->operands[operand];
    ir_dims labels = ir_contract_labels(n, operand % 2);
    affine *index = ARENA_NEW(d->region->planner->temporary, affine, labels.rank);
    for (int i = 0; i < labels.rank; i++)
        if (x->shape[i] > 1) index[i] = d->index[dimension[labels.at[i]]];
    return express(d, x, index);
}

static draft *draft_product(region *r, const ir_node *n) {
    ir_dims labels = ir_contract_labels(n, 0);
    draft *d = new_draft(r, STAGE_CONTRACT, n);
    int dimension[2 * IR_MAX_RANK], operands[5] = {0};
    for (int i = 0; i < n->rank; i++) add_dimension(d, n->shape[dimension[i] = i], AXIS_OUTPUT, ir_length_of(n, i));
    for (int i = 0; i < labels.rank; i++) {
        if (labels.at[i] < n->rank) continue;
        dimension[labels.at[i]] = d->dimension_count;
        add_dimension(d, n->operands[0]->shape[i], kind_of_sum(n, labels, i), end_of_sum(n, labels.at[i]));
    }

    do {
        start_exprs(d);
        for (int i = 0; i < n->operand_count; i++) operands[i] = express_operand(d, n, i, dimension);
    } while (d->again);

    stage *s = &d->stage;
    expr product = {EXPR_OP, ir_op_is_dots(n->op) ? IR_DOT : IR_MUL, n->op == IR_SCALED_DOTS ? KN_I32 : n->dtype,
                    .operands = {operands[0], operands[1]}};
    s->value = s->exprs.count;
    LIST_PUSH(r->planner->temporary, s->exprs, product);
    s->scaling = (block_scaling){operands[4], {operands[2], operands[3]}};
    if (is_dot_product(s) && !axes_of_kind(s, AXIS_REDUCED) && s->axis_count < MAX_AXES) /* one step is all */
        s->axes[s->axis_count++] = new_axis(1, AXIS_REDUCED);

    s->block = block_for(r, n);
    measure_exprs(s);
    return d;
}

/* Dots have no plain form to fall back on. Factors that are stored whole always suit the kernel. */
static stored_value *with_stored_factors(region *r, const ir_node *n, buffer *destination) {
    if (info_of(r, n)->has_whole_factors)
        trap_raise(r->planner->arena->trap, KN_ERROR_UNSUPPORTED, "a product for %s has too many axes", IR_TYPE(n));
    info_of(r, n)->has_whole_factors = true;
    for (int i = 0; i < n->operand_count; i++)
        info_of(r, n->operands[i])->value = copy_node(r, n->operands[i], temporary_for(r, n->operands[i]));
    return store_product(r, n, destination);
}

static stored_value *finish_with_columns_last(draft *d, int column, buffer *destination) {
    region *r = d->region;
    const ir_node *n = d->stage.node;
    int order[MAX_AXES], count = logical_order(d, order);
    if (order[count - 1] == column && destination)
        return finish_in_order(d, block_for(r, n), destination, count, order);

    for (int k = 0; k < count - 1; k++) order[k] = order[k] < column ? order[k] : order[k + 1];
    order[count - 1] = column;
    info_of(r, n)->value = finish_in_order(d, block_for(r, n), temporary_for(r, n), count, order);
    return destination ? copy_node(r, n, destination) : info_of(r, n)->value;
}

/* False if there is nothing to compute: the factor is a load, or an index. */
static bool compute_ahead(region *r, const stage *s, int side, const ir_node *factor) {
    while (ir_kind(factor) == IR_VIEW && !info_of(r, factor)->value) factor = factor->operands[0];
    if (s->exprs.items[stage_factor(s, side)].kind != EXPR_OP || info_of(r, factor)->value) return false;
    store_node(r, factor);
    return true;
}

/* A GPU computes a factor as it loads it. That only pays for weights which it makes larger. */
static stored_value *finish_for_gpu(draft *d, buffer *destination) {
    region *r = d->region;
    stage *s = &d->stage;
    const ir_node *n = s->node;
    for (int side = 0; side < 2; side++)
        if (info_of(r, n->operands[side])->frozen && !is_decoded_weight(r->planner, s, stage_factor(s, side)) &&
            compute_ahead(r, s, side, n->operands[side]))
            return store_product(r, n, destination);

    if (!suits_block_tiles(r->planner, s)) {
        s->kind = STAGE_REDUCE;
        return finish_draft(d, n, destination);
    }
    int order[MAX_AXES], count = logical_order(d, order);
    return finish_in_order(d, block_for(r, n), destination ? destination : temporary_for(r, n), count, order);
}

stored_value *store_product(region *r, const ir_node *n, buffer *destination) {
    draft *d = draft_product(r, n);
    stage *s = &d->stage;
    if (r->planner->target->gpu) return finish_for_gpu(d, destination);
    if (is_dot_product(s) && (axes_of_kind(s, AXIS_DYNAMIC) || s->axis_count == MAX_AXES))
        return with_stored_factors(r, n, destination);

    int first = stage_factor(s, 0), column = orient_product(r->planner, s, d->windowed, destination != NULL);
    if (column < 0 && is_dot_product(s)) return with_stored_factors(r, n, destination);
    if (column < 0) {
        s->kind = STAGE_REDUCE;
        return finish_draft(d, n, destination);
    }

    /* The scalar factor is read once for each panel, so anything but a load is computed ahead. */
    if (compute_ahead(r, s, 0, n->operands[stage_factor(s, 0) != first])) return store_product(r, n, destination);
    return finish_with_columns_last(d, column, destination);
}
