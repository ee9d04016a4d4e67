/* Proves where a value repeats, from the broadcasts that it was made with. */
#include "ir/graph/lengths/lengths.h"
#include "ir/reference/reference.h"
#include "passes/graph/quantized/quantized.h"
#include <string.h>

enum { MOST_VISITS = 256 };

static int64_t search_run(const ir_node *x, int axis, int *visits);

int64_t common_run(int64_t a, int64_t b) { return b ? common_run(b, a % b) : a; }

/* Counted in elements of the whole, each of the operand's axes changes only at multiples of some period. */
static int64_t run_through_reshape(const ir_node *view, int axis, int *visits) {
    const ir_node *x = view->operands[0];
    int64_t inner = 1, run = 0, stride = 1;
    for (int d = axis + 1; d < view->rank; d++) inner *= view->shape[d];

    for (int d = x->rank - 1; d >= 0 && run != 1; stride *= x->shape[d--]) {
        bool lies_apart = inner % (stride * x->shape[d]) == 0 || stride % (inner * view->shape[axis]) == 0;
        int64_t own = lies_apart ? 0 : search_run(x, d, visits), period = stride * common_run(own, x->shape[d]);
        if (own) run = common_run(run, period % inner ? 1 : common_run(period / inner, view->shape[axis]));
    }
    return run == view->shape[axis] ? 0 : run;
}

static int64_t search_run(const ir_node *x, int axis, int *visits) {
    if (x->shape[axis] == 1) return 0;
    if (++*visits > MOST_VISITS) return 1;
    int64_t run = 0;
    if (ir_kind(x) == IR_ELEMENTWISE) {
        for (int i = 0; i < x->operand_count && run != 1; i++)
            run = common_run(run, search_run(x->operands[i], axis, visits));
        return run;
    }

    switch (x->op) {
    case IR_HINT:
    case IR_BROADCAST: return search_run(x->operands[0], axis, visits);
    case IR_PERMUTE: return search_run(x->operands[0], (int)x->attrs[axis], visits);
    case IR_RESHAPE: return run_through_reshape(x, axis, visits);
    case IR_SLICE:
        run = search_run(x->operands[0], axis, visits);
        return !run ? 0 : x->attrs[x->rank + axis] == 1 ? common_run(run, x->attrs[axis]) : 1;
    case IR_WINDOW:
        if (axis == x->rank - 1 || axis == x->attrs[0])
            return search_run(x->operands[0], (int)x->attrs[0], visits) != 0;
        return search_run(x->operands[0], axis, visits);
    default: return 1;
    }
}

int64_t run_along(const ir_node *x, int axis) { return search_run(x, axis, &(int){0}); }

static ir_node *splat(const ir_node *like, kn_dtype dtype, scalar value) {
    return ir_broadcast(ir_scalar(like->graph, dtype, value), ir_dims_of(like));
}

ir_node *viewed_as(const ir_node *view, ir_node *x) {
    scalar value;
    if (!x) return NULL;
    if (ir_is_splat(x, &value)) return splat(view, x->dtype, value);
    return view->op == IR_HINT ? ir_add_with_lengths(IR_HINT, x, ir_lengths_of(view)) : ir_with_operands(view, &x);
}

ir_node *first_along(ir_node *x, unsigned axes) {
    ir_node *first = x;
    for (int d = 0; d < x->rank; d++)
        if (axes >> d & 1) first = ir_slice(first, d, 0, 1, 1);
    scalar value;
    return ir_is_splat(x, &value) ? splat(first, x->dtype, value) : first;
}

ir_node *evened(ir_node *x) {
    const ir_node *source = x;
    while (only_moves(source)) source = source->operands[0];
    if (source->op == IR_CAST) source = source->operands[0];
    if (source->op != IR_CONSTANT || !source->size) return x;

    size_t element = kn_dtype_size(source->dtype);
    bool is_even = memcmp(source->data, (const char *)source->data + element, ir_bytes(source) - element) == 0;
    return is_even
               ? splat(x, x->dtype, scalar_cast(scalar_load(source->dtype, source->data, 0), source->dtype, x->dtype))
               : x;
}

ir_node *combined(ir_op op, ir_node *a, ir_node *b) {
    if (!a || !b) return op == IR_MUL ? NULL : a || !b || op == IR_ADD ? (a ? a : b) : ir_unary(IR_NEG, b);
    scalar first, second;
    if (!ir_is_splat(a, &first) || !ir_is_splat(b, &second)) return ir_binary(op, a, b);
    return splat(a, a->dtype, reference_scalar(op, a->dtype, first, second, second));
}
