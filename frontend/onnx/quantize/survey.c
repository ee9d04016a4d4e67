/* Who makes and who reads each value of a model, and which are stored tensors. */
#include "frontend/onnx/quantize/quantizer.h"

value *value_called(const block *b, const char *name) {
    for (; b && *name; b = b->outer) {
        value *v = names_get(&b->values, name);
        if (v) return v;
    }
    return NULL;
}

value *input_of(const block *b, const onnx_node *n, int index) { return value_called(b, onnx_input_name(n, index)); }

value *output_of(const block *b, const onnx_node *n, int index) {
    return value_called(b, index < n->outputs.count ? n->outputs.items[index] : "");
}

step *only_reader(const value *v) { return v && !v->escapes && v->readers.count == 1 ? v->readers.items[0] : NULL; }

float *floats_of(const quantizer *q, arena *a, const stored *s) {
    const kn_tensor *t = onnx_values_of(q->model, s->tensor);
    int64_t size = kn_shape_size(s->shape);
    float *as_stored = ARENA_NEW(a, float, size);
    dtype_convert(as_stored, KN_F32, t->data, t->dtype, size);
    if (!s->transposed) return as_stored;

    float *turned = ARENA_NEW(a, float, size);
    int64_t rows = s->shape.dims[0], columns = s->shape.dims[1];
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            turned[row * columns + column] = as_stored[column * rows + row];
    return turned;
}

/* ---- Stored tensors. Each function leaves `tensor` NULL if the node's result is none. ---- */

static stored whole(const onnx_tensor *t) {
    if (!t || t->unsupported || t->packed.bits) return (stored){0};
    return (stored){t, t->tensor.dtype, t->tensor.shape, false};
}

static stored after_transpose(const onnx_node *n, stored s) {
    if (s.shape.rank != 2) return (stored){0};
    if (onnx_int_of(n, "perm", 1) == 0) return s;
    return (stored){s.tensor, s.dtype, KN_SHAPE(s.shape.dims[1], s.shape.dims[0]), !s.transposed};
}

static stored after_cast(const onnx_node *n, stored s) {
    const char *lacking;
    kn_dtype type = onnx_dtype(onnx_int_of(n, "to", 0), &lacking);
    if (lacking || !dtype_is_float(type) || !dtype_is_float(s.dtype)) return (stored){0};
    s.dtype = type;
    return s;
}

static stored after_reshape(const quantizer *q, stored s, const value *target) {
    const stored *list = target ? target->stored : NULL;
    if (s.transposed || !list || list->dtype != KN_I64 || list->shape.rank != 1 || list->shape.dims[0] > KN_MAX_RANK)
        return (stored){0};

    const int64_t *dims = onnx_values_of(q->model, list->tensor)->data;
    int64_t size = kn_shape_size(s.shape);
    int open = -1;
    s.shape.rank = (int)list->shape.dims[0];
    for (int d = 0; d < s.shape.rank; d++) {
        if (dims[d] == -1) open = d;
        s.shape.dims[d] = dims[d] == -1 ? 1 : dims[d];
    }
    if (open >= 0 && kn_shape_size(s.shape) > 0) s.shape.dims[open] = size / kn_shape_size(s.shape);
    return kn_shape_size(s.shape) == size ? s : (stored){0};
}

static stored stored_result(const quantizer *q, const block *b, const onnx_node *n) {
    const onnx_attribute *own = onnx_attribute_of(n, "value");
    if (is_op(n, "Constant")) return whole(n->constant ? n->constant : own ? own->tensor : NULL);

    const value *x = input_of(b, n, 0);
    if (!x || !x->stored) return (stored){0};
    if (is_op(n, "Transpose")) return after_transpose(n, *x->stored);
    if (is_op(n, "Cast")) return after_cast(n, *x->stored);
    if (is_op(n, "Reshape")) return after_reshape(q, *x->stored, input_of(b, n, 1));
    return is_op(n, "Identity") ? *x->stored : (stored){0};
}

/* ---- Graphs ---- */

static void add_value(quantizer *q, block *b, const char *name, step *producer, stored s) {
    value v = {name, producer, .stored = s.tensor ? arena_copy(&q->arena, &s, sizeof s) : NULL};
    value *kept = arena_copy(&q->arena, &v, sizeof v);
    if (*name) names_put(&q->arena, &b->values, name, kept);
    LIST_PUSH(&q->arena, b->value_list, kept);
}

static void note_read(quantizer *q, const block *b, const char *name, step *reader) {
    value *v = value_called(b, name);
    if (!v) return;
    if (reader && names_get(&b->values, name))
        LIST_PUSH(&q->arena, v->readers, reader);
    else
        v->escapes = true;
}

static block *survey_graph(quantizer *q, const onnx_graph *graph, const block *outer) {
    block *b = ARENA_NEW(&q->arena, block, 1);
    *b = (block){graph, outer, .steps = ARENA_NEW(&q->arena, step, graph->nodes.count)};
    EACH (input, graph->inputs) add_value(q, b, input->declared.name, NULL, (stored){0});
    EACH (t, graph->initializers) /* a body's inputs are always given */
        if (!outer || !names_get(&b->values, t->tensor.name)) add_value(q, b, t->tensor.name, NULL, whole(t));

    EACH (n, graph->nodes) {
        step *s = &b->steps[n_at];
        s->node = n;
        EACH (name, n->inputs) note_read(q, b, name, s);
        EACH (a, n->attributes) {
            block *body = a->graph ? survey_graph(q, a->graph, b) : NULL;
            if (body) LIST_PUSH(&q->arena, s->bodies, body);
        }

        stored result = stored_result(q, b, n);
        EACH (name, n->outputs) {
            if (*name && names_get(&b->values, name)) give_up(q, KN_ERROR_FORMAT, "two values are called \"%s\"", name);
            add_value(q, b, name, s, name_at ? (stored){0} : result);
        }
    }
    EACH (output, graph->outputs) note_read(q, b, output->declared.name, NULL);
    return b;
}

block *survey_model(quantizer *q) { return survey_graph(q, q->model->graph, NULL); }
