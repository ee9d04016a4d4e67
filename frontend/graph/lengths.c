/* Declaring run-time lengths, and giving them back. */
#include "frontend/graph/lengths.h"
#include "frontend/ops/call.h"
#include "frontend/ops/measure.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

kn_value kn_length(kn_graph *g, const char *name, int64_t low, int64_t high) {
    if (!begin_in(g, "length")) return refused_in(g);
    if (low < 0 || high < low) return refuse(&g->poison, "%" PRId64 "..%" PRId64 " is no range of lengths", low, high);

    char what[300];
    snprintf(what, sizeof what, "the length \"%.256s\"", name ? name : "");
    return end_op(ir_checked_length(kn_input(g, name, KN_I64, KN_SCALAR), low, high, what));
}

const ir_node *length_input(const ir_node *length) {
    return length->op == IR_CHECK && length->operands[0]->op == IR_INPUT ? length->operands[0] : NULL;
}

ir_node *declared_form(ir_node *x) { return x->op == IR_REPACK && x->operands[0]->op == IR_INPUT ? x->operands[0] : x; }

/* By the form of ir_checked_length. */
static bool find_range(const ir_node *length, int64_t *low, int64_t *high) {
    const ir_node *test = length_input(length) ? length->operands[1] : NULL;
    scalar ends[2];
    if (!test || test->op != IR_AND || test->operands[0]->op != IR_LE || test->operands[1]->op != IR_LE ||
        !ir_is_splat(test->operands[0]->operands[0], &ends[0]) ||
        !ir_is_splat(test->operands[1]->operands[1], &ends[1]))
        return false;

    *low = ends[0].i;
    *high = ends[1].i;
    return true;
}

static bool stays_within(const ir_node *length, int64_t bound) {
    int64_t low, high;
    return find_range(length, &low, &high) && high <= bound && (bound > 1 || low == bound);
}

kn_axis_range kn_range_of(kn_value x, int axis) {
    if (x && axis < 0) axis += x->rank;
    if (!x || axis < 0 || axis >= x->rank) return (kn_axis_range){0};
    const ir_node *length = ir_length_of(x, axis);
    int64_t bound = x->shape[axis], low, high;
    if (!length) return (kn_axis_range){false, bound, bound, NULL};

    if (!find_range(length, &low, &high)) return (kn_axis_range){true, 0, bound, NULL};
    return (kn_axis_range){true, max64(low, 0), min64(high, bound), length_input(length)->name};
}

kn_value kn_input_with_lengths(kn_graph *g, const char *name, kn_dtype dtype, kn_shape shape, const kn_value *given) {
    if (!begin_in(g, "input")) return refused_in(g);
    bool is_known = name && names_get(&g->inputs_by_name, name);
    ir_node *dense = kn_input(g, name, dtype, shape);
    if (is_known) return refuse(dense, "there is an input \"%s\" already", name);

    ir_lengths lengths = {0};
    bool has_any = false;
    for (int d = 0; given && d < dense->rank; d++) {
        ir_node *length = given[d] && given[d]->graph == g ? as_length_for(NULL, given[d]) : given[d];
        if (length && (length->graph != g || !length_input(length)))
            return refuse(dense, "the length of axis %d has to come from kn_length", d);
        if (length && !stays_within(length, dense->shape[d]))
            return refuse(dense, "the range of \"%s\" does not fit axis %d of %s", length_input(length)->name, d,
                          IR_TYPE(dense));
        lengths.at[d] = dense->shape[d] > 1 ? length : NULL;
        has_any |= lengths.at[d] != NULL;
    }
    return end_op(has_any ? ir_repack(dense, ir_dims_of(dense), lengths) : dense);
}

kn_value kn_length_of(kn_value x, int axis) {
    if (!BEGIN("length_of", x)) return refused(x);
    return end_op(measured_count(x, 1U << axis_of(x, axis)));
}

bool kn_has_length(kn_value x, int axis) { return x && ir_length_of(x, axis < 0 ? axis + x->rank : axis); }

kn_value kn_with_length(kn_value x, int axis, kn_value length) {
    if (!BEGIN("with_length", x, length ? length : x)) return refused(x);
    axis = axis_of(x, axis);
    if (length && (length->rank || !dtype_is_integer(length->dtype)))
        return refuse(x, "a length is an integer scalar, not %s", IR_TYPE(length));
    if (length && kn_dim(x, axis) < 2)
        return refuse(x, "axis %d of %s is too short to have a length", axis, IR_TYPE(x));

    x = settled(x);
    if (length) length = as_length_for(&x, length);
    bool is_checked = length && length_input(length) && stays_within(length, kn_dim(x, axis));
    if (length && !is_checked) length = ir_checked_length(ir_cast(length, KN_I64), 0, kn_dim(x, axis), "the length");

    /* Giving a fixed value its old lengths again skips it, which would hide that use from a gradient. */
    ir_node *y = ir_with_length(x, axis, length);
    return end_op(x->lengths && !y->lengths ? ir_fresh(y) : y);
}

const char *shape_output_name(arena *a, const char *name) {
    char *own = arena_alloc(a, strlen(name) + sizeof KN_SHAPE_SUFFIX);
    if (own) stpcpy(stpcpy(own, name), KN_SHAPE_SUFFIX);
    return own;
}

void add_shape_output(const char *name, ir_node *x) {
    ir_graph *g = x->graph;
    if (!x->lengths || ir_failed(g)) return;
    const char *own_name = shape_output_name(&g->arena, name);
    if (!own_name) {
        ir_fail_memory(g);
        return;
    }

    ir_node *sizes[IR_MAX_RANK];
    for (int d = 0; d < x->rank; d++) sizes[d] = ir_unsqueeze(ir_size_of(x, d), 0);
    ir_add_output(g, own_name, ir_concat(x->rank, sizes, 0));
}
