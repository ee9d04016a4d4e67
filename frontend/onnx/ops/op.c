/* What ops are written with: their operands and attributes, and small steps of building. */
#include "frontend/onnx/ops/op.h"
#include "frontend/onnx/lengths/lengths.h"

ir_node *required(onnx_op *o, int index) {
    if (!o->in[index]) invalid(o, "input %d is missing", index + 1);
    return o->in[index];
}

bool wants_output(const onnx_op *o, int index) {
    return index < o->node->outputs.count && *o->node->outputs.items[index];
}

onnx_scope onnx_inner_scope(const onnx_op *o) {
    onnx_scope inner = *o->scope;
    inner.outer = o->scope;
    inner.values = inner.narrow = (name_table){0};
    inner.depth++;
    return inner;
}

bool succeeds(onnx_op *o, void (*way)(void *context), void *context) {
    onnx_importer *im = o->scope->importer;
    int refusals = im->refusals.count, assumptions = im->assumptions.count;
    if (onnx_attempt(o->g, way, context)) return true;
    if (o->g->error.status == KN_ERROR_MEMORY) onnx_pass_on(o->g);
    o->g->error.status = KN_OK;
    im->refusals.count = refusals;
    im->assumptions.count = assumptions;
    return false;
}

const onnx_attribute *attribute(onnx_op *o, const char *name, onnx_attribute_type type) {
    EACH (a, o->attributes) {
        if (!same(a->name, name)) continue;
        if (a->type != type) invalid(o, "attribute %s has the wrong type", name);
        return a;
    }
    return NULL;
}

const onnx_attribute *required_attribute(onnx_op *o, const char *name, onnx_attribute_type type) {
    const onnx_attribute *a = attribute(o, name, type);
    if (!a) invalid(o, "attribute %s is missing", name);
    return a;
}

int64_t int_attribute(onnx_op *o, const char *name, int64_t fallback) {
    const onnx_attribute *a = attribute(o, name, ATTRIBUTE_INT);
    return a ? a->ints.items[0] : fallback;
}

int64_t required_int(onnx_op *o, const char *name) { return required_attribute(o, name, ATTRIBUTE_INT)->ints.items[0]; }

bool flag_attribute(onnx_op *o, const char *name, bool fallback) { return int_attribute(o, name, fallback) != 0; }

double float_attribute(onnx_op *o, const char *name, double fallback) {
    const onnx_attribute *a = attribute(o, name, ATTRIBUTE_FLOAT);
    return a ? a->floats.items[0] : (float)fallback;
}

const char *string_attribute(onnx_op *o, const char *name, const char *fallback) {
    const onnx_attribute *a = attribute(o, name, ATTRIBUTE_STRING);
    return a ? a->strings.items[0] : fallback;
}

integers ints_attribute(onnx_op *o, const char *name) {
    const onnx_attribute *a = attribute(o, name, ATTRIBUTE_INTS);
    return a ? (integers){a->ints.count, a->ints.items} : (integers){-1, NULL};
}

kn_dtype type_attribute(onnx_op *o, const char *name, kn_dtype fallback) {
    const char *lacking; /* such a type was refused with the node's form */
    int64_t code = int_attribute(o, name, 0);
    return code ? onnx_dtype(code, &lacking) : fallback;
}

static const void *converted(onnx_op *o, ir_node *x, kn_dtype dtype) {
    const void *data = required_data(o, x);
    will_compute(o, (double)x->size);
    int64_t *copy = SCRATCH(o, int64_t, modest(o, x->size));
    dtype_convert(copy, dtype, data, x->dtype, x->size);
    return copy;
}

integers integers_of(onnx_op *o, ir_node *x) {
    return x ? (integers){(int)x->size, converted(o, x, KN_I64)} : (integers){-1, NULL};
}

const double *reals_of(onnx_op *o, ir_node *x) { return converted(o, x, KN_F64); }
int64_t integer_of(onnx_op *o, ir_node *x) { return integers_of(o, lone(o, x)).at[0]; }
double real_of(onnx_op *o, ir_node *x) { return reals_of(o, lone(o, x))[0]; }

integers moved_list(onnx_op *o, const char *name, int moved, int index) {
    integers old = ints_attribute(o, name);
    if (o->opset < moved ? o->in[index] != NULL : old.count >= 0)
        invalid(o, "%s is an attribute before opset %d and an input from then on, and this is opset %" PRId64, name,
                moved, o->opset);
    return o->opset < moved ? old : integers_of(o, o->in[index]);
}

ir_dims dims_of_list(onnx_op *o, integers list) {
    if (list.count > KN_MAX_RANK) unsupported(o, "more than %d dimensions", KN_MAX_RANK);
    ir_dims dims = {.rank = (int)max64(0, list.count)};
    for (int d = 0; d < list.count; d++) dims.at[d] = list.at[d];
    return dims;
}

int axis_in(onnx_op *o, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank) invalid(o, "axis %" PRId64 " is out of range for %d dimensions", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

unsigned axes_in(onnx_op *o, integers axes, int rank) {
    unsigned mask = 0;
    for (int i = 0; i < axes.count; i++) {
        unsigned bit = 1U << axis_in(o, axes.at[i], rank);
        if (mask & bit) invalid(o, "axis %" PRId64 " is listed twice", axes.at[i]);
        mask |= bit;
    }
    return mask;
}

int64_t modest(onnx_op *o, int64_t size) {
    if (size < -INT32_MAX || size > INT32_MAX) unsupported(o, "a size of %" PRId64, size);
    return size;
}

ir_node *index_list(onnx_op *o, int64_t count, const int64_t *numbers) {
    return ir_constant(o->g, KN_I64, IR_DIMS(count), numbers);
}

ir_node *lone(onnx_op *o, ir_node *x) {
    if (x->size != 1) invalid(o, "%s is not a single value", IR_TYPE(x));
    return ir_reshape(x, IR_NO_DIMS);
}

/* An empty axis keeps no length of those that it was merged with. */
ir_node *unflattened(ir_node *x, ir_dims shape, ir_lengths lengths) {
    return ir_with_lengths(x->lengths ? ir_repack(x, shape, lengths) : ir_reshape(x, shape), lengths);
}

ir_node *along(ir_node *vector, int axis, int rank) {
    ir_dims shape = {.rank = rank};
    for (int d = 0; d < rank; d++) shape.at[d] = d == axis ? vector->size : 1;
    return ir_reshape(vector, shape);
}

ir_node *choose(ir_node *condition, ir_node *yes, ir_node *no) {
    ir_node *all[] = {condition, yes, no};
    broadcast_together(3, all);
    return ir_select(all[0], all[1], all[2]);
}

ir_node *spread(ir_node *part, const ir_node *whole) { return ir_broadcast(part, ir_dims_of(whole)); }

void expect_rank(onnx_op *o, const ir_node *x, int least, int most) {
    if (x->rank < least || x->rank > most)
        invalid(o, "%s should have %s%d dimensions", IR_TYPE(x),
                least == most     ? ""
                : x->rank < least ? "at least "
                                  : "at most ",
                x->rank < least ? least : most);
}

ir_node *merge_axes(ir_node *x, int first, int end) {
    ir_dims shape = ir_dims_of(x);
    for (int d = first; d < end; d++) shape = ir_dims_remove(shape, first);
    return ir_reshape(x, ir_dims_insert(shape, first, dims_size(end - first, x->shape + first)));
}

ir_node *repeat_each(ir_node *x, int axis, int64_t times) {
    ir_node *copies = ir_broadcast(ir_unsqueeze(x, axis + 1), ir_dims_insert(ir_dims_of(x), axis + 1, times));
    return merge_axes(copies, axis, axis + 2);
}

ir_node *shifted_along(ir_node *x, int axis, int64_t step, double filler) {
    ir_node *fill = ir_full(x->graph, x->dtype, IR_NO_DIMS, filler);
    return ir_with_lengths_of(ir_pad(ir_with_length(x, axis, NULL), axis, step, -step, fill), x);
}

ir_node *split_axis_in(onnx_op *o, ir_node *x, int axis, int64_t outer) {
    if (outer < 1 || x->shape[axis] % outer)
        invalid(o, "axis %d of %s does not divide into %" PRId64 " parts", axis, IR_TYPE(x), outer);
    return ir_reshape(x, ir_dims_insert(ir_dims_with(ir_dims_of(x), axis, x->shape[axis] / outer), axis, outer));
}

ir_node *onnx_as_op(const onnx_op *o, const char *name, int count, ir_node *const *inputs) {
    onnx_op other = *o;
    other.rule = onnx_find_rule(name);
    other.type = inputs[0]->dtype;
    other.count = count;
    other.in = ir_nodes(o->g, count + ONNX_MOST_FIXED_OPERANDS);
    for (int i = 0; i < count; i++) other.in[i] = inputs[i];
    return other.rule->add(&other);
}
