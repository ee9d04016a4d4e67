/* Reshape with run-time sizes. The graph's own reshape finds lengths from the bounds alone, so it is only used where it
 * arrives at the sizes that the model asks for. Otherwise the elements are packed anew. */
#include "frontend/onnx/lengths/lengths.h"

enum { MOST_FACTORS = 32, MOST_GROWTH = 64, HARMLESS_ROOM = 1 << 24 };

typedef struct product {
    int64_t number;
    int count;
    ir_node *factors[MOST_FACTORS];
} product;

static void multiply(onnx_op *o, product *p, ir_node *x, int depth) {
    if (x->op == IR_MIN) x = simplified(o, x);
    if (is_settled(x)) {
        if (__builtin_mul_overflow(p->number, settled_size(x), &p->number)) invalid(o, "the shape is too large");
    } else if (x->op == IR_MUL && depth < MOST_FACTORS) {
        for (int i = 0; i < 2; i++) multiply(o, p, x->operands[i], depth + 1);
    } else {
        if (p->count == MOST_FACTORS) unsupported(o, "a shape with more than %d run-time factors", MOST_FACTORS);
        p->factors[p->count++] = x;
    }
}

/* NULL sizes are left out. */
static product product_of(onnx_op *o, int count, ir_node *const *sizes) {
    product p = {.number = 1};
    for (int d = 0; d < count; d++)
        if (sizes[d]) multiply(o, &p, sizes[d], 0);
    return p;
}

static void cancel(product *a, product *b) {
    for (int i = a->count - 1; i >= 0; i--)
        for (int k = 0; k < b->count; k++) {
            if (!ir_same_length(a->factors[i], b->factors[k])) continue;
            a->factors[i] = a->factors[--a->count];
            b->factors[k] = b->factors[--b->count];
            break;
        }
    if (b->number <= 0 || a->number % b->number) return;
    a->number /= b->number;
    b->number = 1;
}

static ir_node *value_of(onnx_op *o, product p) {
    ir_node *value = ir_length(o->g, 1);
    for (int i = 0; i < p.count; i++) value = folded(o, IR_MUL, value, p.factors[i]);
    return folded_with(o, IR_MUL, value, p.number);
}

static bool are_equal(product a, product b) {
    cancel(&a, &b);
    return a.number == b.number && !a.count && !b.count;
}

static product size_of_all(onnx_op *o, const ir_node *x) {
    ir_node *sizes[IR_MAX_RANK];
    for (int d = 0; d < x->rank; d++) sizes[d] = real_size(o, x, d);
    return product_of(o, x->rank, sizes);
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

    product all = size_of_all(o, x), others = product_of(o, sizes.count, sizes.at);
    cancel(&all, &others);
    sizes.at[open] = folded(o, IR_DIV, value_of(o, all), folded_with(o, IR_MAX, value_of(o, others), 1));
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
        if (are_equal(product_of(o, 1, &found), product_of(o, 1, &sizes.at[d]))) continue;
        if (doubted >= 0) return NULL;
        doubted = d;
    }
    if (doubted < 0) return r->y;
    if (!are_equal(size_of_all(o, r->x), size_of_all(o, r->y))) return NULL; /* it has divided a length */

    ir_node *y = provided(r->y, folded(o, IR_EQ, real_size(o, r->y, doubted), sizes.at[doubted]), other_count);
    return r->lengths.at[doubted] && ir_length_of(y, doubted) ? y : ir_with_length(y, doubted, r->lengths.at[doubted]);
}

/* Each size is bounded on its own. A -1 beside other lengths is largest where they are 1, so the bounds together can
 * ask for far more room than the elements could ever fill. */
static ir_node *as_repacking(onnx_op *o, const reshaping *r, size_list sizes) {
    product given = size_of_all(o, r->x), wanted = product_of(o, sizes.count, sizes.at);
    int64_t room = dims_size(r->bounds.rank, r->bounds.at);
    if (room < 0 || (room > HARMLESS_ROOM && room / MOST_GROWTH > r->x->size))
        unsupported(o, "a shape whose bounds are far larger than those of %s", IR_TYPE(r->x));

    ir_node *flat = merge_axes(r->x, 0, r->x->rank);
    if (!are_equal(given, wanted))
        flat = provided(flat, folded(o, IR_EQ, value_of(o, given), value_of(o, wanted)), other_count);
    flat = with_size(flat, 0, (onnx_size){room, NULL});
    for (int d = 0; d < sizes.count; d++)
        if (r->lengths.at[d]) return ir_repack(flat, r->bounds, r->lengths);
    return ir_reshape(flat, r->bounds);
}

ir_node *reshape_at_run_time(onnx_op *o) {
    size_list sizes = wanted_sizes(o);
    reshaping r = {.x = o->in[0], .bounds.rank = sizes.count};
    read_bounds(o, &r, sizes);
    ir_node *y = as_regrouping(o, &r, sizes);
    return y ? y : as_repacking(o, &r, sizes);
}
