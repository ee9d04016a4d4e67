/* A Jacobian is a derivative in one direction, batched over the rows of an identity matrix. */
#include "passes/transform/transform.h"

static bool is_unbounded(const ir_node *n) { return n->op == IR_WHILE && !n->attr_count; }
static bool is_custom(const ir_node *n) { return n->op == IR_CALL && n->attrs[0] == IR_CALL_CUSTOM; }

static bool goes_forward(ir_node *y, ir_node *x) {
    if (dtype_is_complex(y->dtype) || dtype_is_complex(x->dtype)) return dtype_is_complex(y->dtype);
    dependence d = find_dependence(x->graph, true, 1, &x, 1, &y);
    bool unbounded = false, custom = false; /* the first has only a forward rule, the second may have only a reverse */
    EACH (n, d.nodes) {
        unbounded |= n != x && varies(&d, n) && holds_node(n, is_unbounded);
        custom |= n != x && varies(&d, n) && holds_node(n, is_custom);
    }
    return unbounded || (!custom && x->size <= y->size);
}

/* A batch of values like x, each with a 1 in a place of its own. */
static ir_node *unit_vectors(ir_node *x) {
    ir_dims square = IR_DIMS(x->size, x->size);
    kn_dtype index = ir_index_type(x->size);
    ir_node *diagonal = ir_binary(IR_EQ, ir_iota(x->graph, index, square, 0), ir_iota(x->graph, index, square, 1));
    return ir_reshape(ir_cast(diagonal, x->dtype), ir_dims_insert(ir_dims_of(x), 0, x->size));
}

ir_node *jacobian(ir_node *y, ir_node *x) {
    ir_graph *g = x->graph;
    bool forward = goes_forward(y, x);
    ir_node *from = forward ? x : y, *to = forward ? y : x;
    ir_node *seed = from->size == 1 ? ir_like(from, 1) : ir_argument_like(from);
    ir_node *line =
        or_zero((forward ? forward_derivative : reverse_derivative)(g, (paired){1, &from, &seed}, 1, &to)[0], to);
    if (from->size != 1) {
        ir_node *units = unit_vectors(from),
                *lines = batch_values(g, from->size, (paired){1, &seed, &units}, 1, &line)[0];
        line = ir_move_axis(or_repeated(lines, line, from->size), 0, forward ? to->rank : 0);
    }
    ir_dims shape = ir_dims_of(y);
    ir_lengths lengths = ir_lengths_of(y);
    for (int d = 0; d < x->rank; d++) {
        lengths.at[shape.rank] = ir_length_of(x, d);
        shape = ir_dims_insert(shape, shape.rank, x->shape[d]);
    }
    line = ir_cast(ir_without_lengths(line), dtype_is_complex(y->dtype) ? y->dtype : x->dtype);
    return ir_with_lengths(ir_reshape(line, shape), lengths);
}
