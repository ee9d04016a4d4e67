/* Reshape with run-time sizes. The graph's own reshape finds lengths from the bounds alone, so it is only used where it
 * arrives at the sizes that the model asks for. Otherwise the elements are packed anew. */
#include "frontend/onnx/lengths/lengths.h"

enum { MOST_GROWTH = 64, HARMLESS_ROOM = 1 << 24 };

static size_product size_of_all(onnx_op *o, const ir_node *x) {
    ir_node *sizes[IR_MAX_RANK];
    for (int d = 0; d < x->rank; d++) sizes[d] = real_size(o, x, d);
    return size_product_of(o, x->rank, sizes);
}

/* Whether a -1 before these sizes is the first axis, provided that they divide the others as they set out to. */
static bool keeps_first_axis(onnx_op *o, size_product all, size_product others) {
    if (!o->in[0]->rank) return false;
    ir_node *first = real_size(o, o->in[0], 0);
    assume_whole_parts(&all, &others);
    cancel_factors(&all, &others);
    return !others.count && others.number == 1 && equal_products(all, size_product_of(o, 1, &first));
}

/* With 0 and -1 resolved. */
static size_list wanted_sizes(onnx_op *o) {
    ir_node *x = o->in[0];
    size_list sizes = sizes_of(o, o->in[1]);
    if (sizes.count > KN_MAX_RANK) unsupported(o, "more than %d dimensions", KN_MAX_RANK);
    int open = -1;
    for (int d = 0; d < sizes.count; d++) {
        int64_t given = is_settled(sizes.at[d]) ? settled_size(sizes.at[d]) : 1;
        if (given < -1 || (given == -1 && open >= 0)) invalid(o, "the shape has a size of %" PRId64, given);
        if (given == 0 && !flag_attribute(o, "allowzero", false)) sizes.at[d] = real_size(o, x, axis_in(o, d, x->rank));
        if (given == -1) sizes.at[open = d] = NULL;
    }
    if (open < 0) return sizes;

    size_product all = size_of_all(o, x), others = size_product_of(o, sizes.count, sizes.at);
    if (open == 0 && keeps_first_axis(o, all, others)) {
        sizes.at[0] = real_size(o, x, 0);
        return sizes;
    }

    cancel_factors(&all, &others);
    sizes.at[open] =
        folded(o, IR_DIV, value_of_product(o, all), folded_with(o, IR_MAX, value_of_product(o, others), 1));
    return sizes;
}

typedef struct reshaping {
    ir_node *x, *y;
    ir_dims bounds;
    ir_lengths lengths;
} reshaping;

static void read_bounds(onnx_op *o, reshaping *r, size_list sizes) {
    for (int d = 0; d < sizes.count; d++) {
        onnx_size size = bounded_size(o, sizes.at[d], NO_BOUND);
        for (int own = 0; size.length && own < r->x->rank; own++)
            if (ir_same_length(ir_length_of(r->x, own), size.length)) size = size_along(r->x, own);
        r->bounds.at[d] = size.bound;
        r->lengths.at[d] = size.length;
    }
}

static void reshape_by_bounds(void *context) {
    reshaping *r = context;
    r->y = ir_reshape(r->x, r->bounds);
}

static const char other_count[] = "the shape has more or fewer elements than the value";

/* NULL if that way gives other sizes. One alone may be in doubt, since it is right whenever the model is. */
static ir_node *as_regrouping(onnx_op *o, reshaping *r, size_list sizes) {
    if (dims_size(r->bounds.rank, r->bounds.at) != r->x->size || !succeeds(o, reshape_by_bounds, r)) return NULL;
    int doubted = -1;
    for (int d = 0; d < sizes.count; d++) {
        ir_node *found = real_size(o, r->y, d);
        if (equal_products(size_product_of(o, 1, &found), size_product_of(o, 1, &sizes.at[d]))) continue;
        if (doubted >= 0) return NULL;
        doubted = d;
    }
    if (doubted < 0) return r->y;
    if (!equal_products(size_of_all(o, r->x), size_of_all(o, r->y))) return NULL; /* it has divided a length */

    ir_node *y = provided(r->y, folded(o, IR_EQ, real_size(o, r->y, doubted), sizes.at[doubted]), other_count);
    return r->lengths.at[doubted] && ir_length_of(y, doubted) ? y : ir_with_length(y, doubted, r->lengths.at[doubted]);
}

static bool has_a_length(const reshaping *r) {
    for (int d = 0; d < r->bounds.rank; d++)
        if (r->lengths.at[d]) return true;
    return false;
}

/* Each size is bounded on its own. A -1 beside other lengths is largest where they are 1, so the bounds together can
 * ask for far more room than the elements could ever fill. */
static ir_node *as_repacking(onnx_op *o, const reshaping *r, size_list sizes) {
    size_product given = size_of_all(o, r->x), wanted = size_product_of(o, sizes.count, sizes.at);
    int64_t room = dims_size(r->bounds.rank, r->bounds.at);
    if (room < 0 || (room > HARMLESS_ROOM && room / MOST_GROWTH > r->x->size))
        unsupported(o, "a shape whose bounds are far larger than those of %s", IR_TYPE(r->x));

    ir_node *x = r->x;
    if (!equal_products(given, wanted))
        x = provided(x, folded(o, IR_EQ, value_of_product(o, given), value_of_product(o, wanted)), other_count);
    if (room == x->size && x->lengths && has_a_length(r)) return ir_repack(x, r->bounds, r->lengths);

    ir_node *flat = merge_axes(x, 0, x->rank);
    if (!has_a_length(r)) return ir_reshape(with_size(flat, 0, (onnx_size){room, NULL}), r->bounds);

    ir_node *count = ir_length_of(flat, 0) && room > flat->size ? ir_length_of(flat, 0) : NULL;
    return ir_repack(with_size(flat, 0, (onnx_size){room, count}), r->bounds, r->lengths);
}

ir_node *reshape_at_run_time(onnx_op *o) {
    size_list sizes = wanted_sizes(o);
    reshaping r = {.x = o->in[0], .bounds.rank = sizes.count};
    read_bounds(o, &r, sizes);
    ir_node *y = as_regrouping(o, &r, sizes);
    return y ? y : as_repacking(o, &r, sizes);
}
