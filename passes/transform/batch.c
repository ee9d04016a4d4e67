/* Batching: each node that varies over the batch is built again with one more axis, in front. */
#include "ir/graph/counts.h"
#include "passes/transform/transform.h"

ir_node *or_repeated(ir_node *batch, ir_node *value, int64_t size) {
    return batch ? batch : ir_broadcast(value, ir_dims_insert(ir_dims_of(value), 0, size));
}

/* An operand that does not vary is left as it is: the batch is then a free axis of the other. */
static ir_node *batch_contract(const ir_node *n, ir_node **batches) {
    ir_dims labels[2];
    ir_node *operands[2];
    for (int side = 0; side < 2; side++) {
        labels[side] = ir_contract_labels(n, side);
        for (int d = 0; d < labels[side].rank; d++) labels[side].at[d]++;
        if (batches[side]) labels[side] = ir_dims_insert(labels[side], 0, 0);
        operands[side] = batches[side] ? batches[side] : n->operands[side];
    }
    return ir_contract(operands[0], labels[0], operands[1], labels[1], n->rank + 1);
}

/* All samples read one table, so its gradient is one table too, and not one for each sample. */
static ir_node *gather_shared(const ir_node *n, ir_node *indices) {
    int axis = (int)n->attrs[0];
    indices = ir_move_axis(indices, 0, axis);
    ir_node *joined = ir_reshape(indices, ir_dims_with(ir_dims_of(n), axis, indices->shape[axis] * n->shape[axis]));
    return ir_move_axis(ir_reshape(ir_gather(n->operands[0], joined, axis), ir_dims_of(indices)), axis, 0);
}

static int batch_attributes(const ir_node *n, int64_t *attrs) {
    int count = 0;
    for (int i = 0; i < n->attr_count; i++) {
        if (i == 0 && (n->op == IR_PERMUTE || n->op == IR_SLICE)) attrs[count++] = 0;
        if (i == n->rank && n->op == IR_SLICE) attrs[count++] = 1;
        bool is_axis = n->op == IR_PERMUTE || (i == 0 && n->op != IR_SLICE && n->op != IR_REDUCE && n->op != IR_FRESH);
        attrs[count++] = n->op == IR_REDUCE && i == 1 ? n->attrs[i] << 1 : n->attrs[i] + is_axis;
    }
    return count;
}

/* The samples keep their own length, if they have one. */
static ir_node *batch_with_lengths(const ir_node *n, ir_node *const *batches) {
    ir_lengths lengths = {.at = {ir_length_of(batches[0], 0)}};
    for (int d = 0; d < n->rank; d++) {
        if (batches[1 + d]) ir_fail(n->graph, "a run-time length has to be the same for all samples");
        lengths.at[1 + d] = n->operands[1 + d];
    }
    if (n->op == IR_LIMIT) return ir_with_lengths(batches[0], lengths);
    return ir_repack(batches[0], ir_dims_insert(ir_dims_of(n), 0, batches[0]->shape[0]), lengths);
}

static ir_node *batch_node(const ir_node *n, int64_t size, ir_node **batches) {
    if (n->rank == IR_MAX_RANK) ir_fail(n->graph, "batching %s gives too many axes", IR_TYPE(n));
    if (ir_op_takes_lengths(n->op)) batches[0] = or_repeated(batches[0], n->operands[0], size);
    if (ir_op_takes_lengths(n->op)) return batch_with_lengths(n, batches);
    if (n->op == IR_CONTRACT) return batch_contract(n, batches);
    if (n->op == IR_GATHER && !batches[0]) return gather_shared(n, batches[1]);
    if (n->op == IR_CHECK)
        return ir_check(or_repeated(batches[0], n->operands[0], size), batches[1] ? batches[1] : n->operands[1],
                        n->name);
    for (int i = 0; i < n->operand_count; i++)
        if (!batches[i])
            batches[i] = i < ir_value_operands(n) ? or_repeated(NULL, n->operands[i], size) : n->operands[i];
    int64_t attrs[2 * IR_MAX_RANK + 2];
    ir_dims shape = ir_dims_insert(ir_dims_of(n), 0, size);
    ir_node described = *n;
    described.operands = batches;
    described.rank = shape.rank;
    described.shape = shape.at;
    described.attr_count = batch_attributes(n, attrs);
    described.attrs = attrs;
    return ir_add(n->graph, &described);
}

/* A node that does not vary may still have an operand that does: a control op whose other results vary, what a
 * barrier waits for, or what is counted. It is built again too, in its own shape, so `images` has an entry for all that
 * read the inputs. */
static void *image_of(const dependence *d, const ir_map *images, ir_node *n, int64_t size) {
    if (n->op == IR_RESULT && varies(d, n->operands[0])) /* a control op's image is the array of its results' */
        return ((ir_node **)ir_map_get(images, n->operands[0]))[n->attrs[0]];
    ir_node **batches = ir_nodes(n->graph, n->operand_count), **shared = ir_nodes(n->graph, n->operand_count);
    bool changed = false;
    for (int i = 0; i < n->operand_count; i++) {
        ir_node *image = ir_map_get(images, n->operands[i]);
        if (varies(d, n) && varies(d, n->operands[i])) batches[i] = image;
        shared[i] = image && !batches[i] ? image : n->operands[i];
        changed |= image != NULL;
    }
    if (!changed) return NULL;
    ir_node described = *n;
    described.operands = shared;
    n->graph->origin = n->origin;
    if (n->op == IR_COUNT && varies(d, n->operands[0])) return ir_count(shared[0], (unsigned)n->attrs[0] << 1, KN_I64);
    if (!varies(d, n)) return ir_add(n->graph, &described);
    if (ir_kind(n) == IR_CONTROL) return (void *)batch_control(&described, ir_map_get(&d->marks, n), size, batches);
    return batch_node(&described, size, batches);
}

ir_node **batch_values(ir_graph *g, int64_t size, paired inputs, int output_count, ir_node **outputs) {
    ir_map images = {.arena = &g->scratch};
    ir_node **sources = ir_nodes(g, inputs.count);
    ir_origin *origin = g->origin;
    for (int i = 0; i < inputs.count; i++)
        if (inputs.companions[i]) ir_map_put(&images, sources[i] = inputs.values[i], inputs.companions[i]);
    dependence d = find_dependence(g, false, inputs.count, sources, output_count, outputs);
    EACH (n, d.nodes) {
        void *image = image_of(&d, &images, n, size);
        if (image) ir_map_put(&images, n, image);
    }
    g->origin = origin;
    ir_node **batches = ir_nodes(g, output_count);
    for (int i = 0; i < output_count; i++) {
        ir_node *image = ir_map_get(&images, outputs[i]);
        if (image) (varies(&d, outputs[i]) ? batches : outputs)[i] = image;
    }
    return batches;
}
