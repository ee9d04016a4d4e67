/* Decides which initialisers are parameters. The format does not say: exporters store a layer's weights, its running
 * statistics and the constants of its formulas alike. So it goes by how the nodes use each one. */
#include "frontend/onnx/ops/op.h"
#include "runtime/weights.h"
#include <math.h>

enum {
    LARGE_TENSOR = 1024
}; /* elements; integer tensors beyond it are shared as parameters, not copied as constants */
#define MASKING_MAGNITUDE 1e9

/* The initialisers that the names of one graph stand for. */
typedef struct visible {
    const struct visible *outer;
    name_table tensors;
} visible;

typedef struct survey {
    kn_onnx *model;
    LIST(onnx_tensor *) initializers; /* outer ones first, so that they get a name that several have */
    int nodes_left;                   /* functions can call each other exponentially often */
    int64_t bytes_left;
} survey;

static onnx_tensor *find(const visible *v, const char *name) {
    for (; v; v = v->outer) {
        onnx_tensor *t = names_get(&v->tensors, name);
        if (t) return t;
    }
    return NULL;
}

/* As are the ones that a mask is cut from. */
static bool is_uniform(const onnx_tensor *t) {
    size_t bytes = t->unsupported || t->used_as_setting ? 0 : tensor_bytes(&t->tensor);
    size_t element = kn_dtype_size(t->tensor.dtype);
    return bytes && memcmp(t->tensor.data, (const char *)t->tensor.data + element, bytes - element) == 0;
}

static void note_uses(survey *s, const onnx_graph *g, visible *v, int depth);

static void note_node(survey *s, const onnx_node *n, visible *v, int depth) {
    arena *a = &s->model->arena;
    const onnx_function *function = names_get(&s->model->functions, n->op);
    const onnx_rule *rule = function ? NULL : onnx_find_rule(n->op);
    visible inside = {0};
    EACH (name, n->inputs) {
        onnx_tensor *t = find(v, name);
        if (!t) continue;
        int role = rule ? onnx_input_role(rule, name_at) : 0;
        t->used_as_weight |= role == 'w';
        t->used_as_setting |= role == 's' || (strcmp(n->op, "Trilu") == 0 && is_uniform(t));
        t->used = true;
        if (*n->name) LIST_PUSH(a, t->users, n->name);
        if (strcmp(n->op, "Identity") == 0 && n->outputs.count) names_put(a, &v->tensors, n->outputs.items[0], t);
        if (function && name_at < function->body.inputs.count)
            names_put(a, &inside.tensors, function->body.inputs.items[name_at]->declared.name, t);
    }
    if (inside.tensors.count) note_uses(s, &function->body, &inside, depth + 1);
    EACH (attribute, n->attributes)
        if (attribute->graph) note_uses(s, attribute->graph, &(visible){.outer = v}, depth + 1);
}

static void note_uses(survey *s, const onnx_graph *g, visible *v, int depth) {
    if ((s->bytes_left -= g->bytes) < 0) return;
    EACH (t, g->initializers) {
        names_put(&s->model->arena, &v->tensors, t->tensor.name, t);
        LIST_PUSH(&s->model->arena, s->initializers, t);
    }
    EACH (n, g->nodes)
        if (depth <= ONNX_MOST_NESTING && s->nodes_left > 0) {
            s->nodes_left--;
            note_node(s, n, v, depth);
        }
    EACH (output, g->outputs) {
        onnx_tensor *t = find(v, output->declared.name);
        if (t) t->used = true;
    }
}

/* An additive attention mask holds minus infinity, or a stand-in for it. */
static bool is_mask(const kn_tensor *t) {
    for (int64_t i = 0, size = kn_shape_size(t->shape); i < size; i++) {
        double value = scalar_load(t->dtype, t->data, i).f;
        if (fabs(value) >= MASKING_MAGNITUDE || (t->dtype == KN_F16 && value == -65504)) return true;
    }
    return false;
}

/* A module's own parameter is called "block.gain"; what an exporter adds is "val_5" or "/block.0/Constant_output_0". */
static bool is_named_like_a_weight(const char *name) {
    return strstr(name, "weight") || strstr(name, "bias") || (strchr(name, '.') && !strpbrk(name, "/:"));
}

static bool is_parameter(const onnx_tensor *t) {
    int64_t size = kn_shape_size(t->tensor.shape);
    if (!t->used || t->unsupported || size == 0) return false;
    if (!dtype_is_float(t->tensor.dtype)) return size > LARGE_TENSOR;
    if (t->used_as_setting) return false;
    if (t->used_as_weight) return true;
    if (size == 1) return is_named_like_a_weight(t->tensor.name);
    return !is_mask(&t->tensor);
}

void onnx_choose_parameters(kn_onnx *model) {
    survey s = {.model = model, .nodes_left = ONNX_MOST_NODES, .bytes_left = onnx_most_bytes(model)};
    note_uses(&s, model->graph, &(visible){0}, 0);
    EACH (t, s.initializers) {
        if (kn_weights_find(model->stored, t->tensor.name) || !is_parameter(t)) continue;
        void *data = t->owned;
        t->owned = NULL;
        t->is_parameter = true;
        if (!weights_adopt(model->stored, &t->tensor, data, NULL))
            trap_raise(model->arena.trap, KN_ERROR_MEMORY, "out of memory");
    }
}
