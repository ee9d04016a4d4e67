/* Names, tensors and nodes for a new model, and dropping those that it does not need. */
#include "frontend/onnx/edit/edit.h"
#include <stdio.h>
#include <string.h>

static void note(onnx_editor *e, name_table *table, const char *name) { names_put(e->arena, table, name, e); }

static void note_names(onnx_editor *e, const onnx_graph *g) {
    EACH (input, g->inputs) note(e, &e->taken, input->declared.name);
    EACH (t, g->initializers) note(e, &e->taken, t->tensor.name);
    EACH (output, g->outputs) note(e, &e->read, output->declared.name);
    EACH (n, g->nodes) {
        note(e, &e->taken, n->name);
        EACH (name, n->inputs) note(e, &e->read, name);
        EACH (name, n->outputs) note(e, &e->taken, name);
        EACH (a, n->attributes)
            if (a->graph) note_names(e, a->graph);
    }
}

onnx_editor onnx_start_editing(arena *a, const kn_onnx *model) {
    onnx_editor e = {.arena = a, .model = model};
    note_names(&e, model->graph);
    EACH (function, model->function_list) note_names(&e, &function->body);
    return e;
}

const char *onnx_fresh_name(onnx_editor *e, const char *stem, const char *suffix) {
    size_t size = strlen(stem) + strlen(suffix) + sizeof "__18446744073709551615";
    char *name = arena_alloc(e->arena, size);
    snprintf(name, size, "%s_%s", stem, suffix);
    for (size_t number = e->taken.count; names_get(&e->taken, name); number++)
        snprintf(name, size, "%s_%s_%zu", stem, suffix, number);
    note(e, &e->taken, name);
    return name;
}

onnx_tensor *onnx_new_tensor(onnx_editor *e, kn_tensor values) {
    return arena_copy(e->arena, &(onnx_tensor){.tensor = values}, sizeof(onnx_tensor));
}

/* ---- Nodes ---- */

onnx_graph *onnx_empty_copy(onnx_editor *e, const onnx_graph *graph) {
    onnx_graph *copy = ARENA_NEW(e->arena, onnx_graph, 1);
    *copy = (onnx_graph){.inputs = graph->inputs, .outputs = graph->outputs, .source = graph->source};
    EACH (t, graph->initializers) LIST_PUSH(e->arena, copy->initializers, t);
    return copy;
}

onnx_node *onnx_append(onnx_editor *e, onnx_graph *into, const char *op, const char *output,
                       const char *const *inputs) {
    onnx_node *n = onnx_append_copy(e, into, &(onnx_node){.op = op, .name = onnx_fresh_name(e, output, op)});
    for (; *inputs; inputs++) LIST_PUSH(e->arena, n->inputs, *inputs);
    LIST_PUSH(e->arena, n->outputs, output);
    return n;
}

onnx_node *onnx_append_copy(onnx_editor *e, onnx_graph *into, const onnx_node *n) {
    onnx_node *copy = ARENA_NEW(e->arena, onnx_node, 1);
    *copy = (onnx_node){.op = n->op, .name = n->name, .source = n->source};
    EACH (name, n->inputs) LIST_PUSH(e->arena, copy->inputs, name);
    EACH (name, n->outputs) LIST_PUSH(e->arena, copy->outputs, name);
    EACH (a, n->attributes) LIST_PUSH(e->arena, copy->attributes, a);
    LIST_PUSH(e->arena, into->nodes, copy);
    return copy;
}

const char *onnx_input_name(const onnx_node *n, int index) {
    return index < n->inputs.count ? n->inputs.items[index] : "";
}

void onnx_set_input(onnx_editor *e, onnx_node *n, int index, const char *name) {
    while (n->inputs.count <= index) LIST_PUSH(e->arena, n->inputs, "");
    n->inputs.items[index] = name;
}

void onnx_drop_attribute(onnx_node *n, const char *name) {
    int kept = 0;
    EACH (a, n->attributes)
        if (strcmp(a->name, name) != 0) n->attributes.items[kept++] = a;
    n->attributes.count = kept;
}

static onnx_attribute *new_attribute(onnx_editor *e, onnx_node *n, const char *name, onnx_attribute_type type) {
    onnx_attribute *a = arena_copy(e->arena, &(onnx_attribute){.name = name, .type = type}, sizeof *a);
    onnx_drop_attribute(n, name);
    LIST_PUSH(e->arena, n->attributes, a);
    return a;
}

void onnx_set_int(onnx_editor *e, onnx_node *n, const char *name, int64_t value) {
    onnx_attribute *a = new_attribute(e, n, name, ATTRIBUTE_INT);
    LIST_PUSH(e->arena, a->ints, value);
}

void onnx_set_ints(onnx_editor *e, onnx_node *n, const char *name, int count, const int64_t *values) {
    onnx_attribute *a = new_attribute(e, n, name, ATTRIBUTE_INTS);
    for (int i = 0; i < count; i++) LIST_PUSH(e->arena, a->ints, values[i]);
}

void onnx_set_string(onnx_editor *e, onnx_node *n, const char *name, const char *value) {
    onnx_attribute *a = new_attribute(e, n, name, ATTRIBUTE_STRING);
    LIST_PUSH(e->arena, a->strings, value);
}

void onnx_set_tensor(onnx_editor *e, onnx_node *n, const char *name, const onnx_tensor *value) {
    new_attribute(e, n, name, ATTRIBUTE_TENSOR)->tensor = value;
}

void onnx_map_bodies(onnx_editor *e, onnx_node *n, onnx_graph_map map, void *context) {
    EACH (a, n->attributes) {
        if (!a->graph) continue;
        onnx_attribute mapped = {.name = a->name, .type = ATTRIBUTE_GRAPH, .graph = map(a->graph, context)};
        n->attributes.items[a_at] = arena_copy(e->arena, &mapped, sizeof mapped);
    }
}

/* ---- Pruning. All graphs share one set of names, so two that use the same one keep each other's value. ---- */

typedef struct pruning {
    onnx_editor *editor;
    name_table *live;
} pruning;

static bool is_needed(const pruning *p, const onnx_node *n) {
    EACH (name, n->outputs)
        if (*name && names_get(p->live, name)) return true;
    return false;
}

static const onnx_graph *pruned(const onnx_graph *graph, void *context) {
    pruning *p = context;
    onnx_editor *e = p->editor;
    onnx_graph backwards = {0}, *copy = onnx_empty_copy(e, graph);
    EACH (output, graph->outputs) note(e, p->live, output->declared.name);

    for (int i = graph->nodes.count - 1; i >= 0; i--) {
        if (!is_needed(p, graph->nodes.items[i])) continue;
        onnx_node *n = onnx_append_copy(e, &backwards, graph->nodes.items[i]);
        EACH (name, n->inputs) note(e, p->live, name);
        onnx_map_bodies(e, n, pruned, p);
    }
    for (int i = backwards.nodes.count - 1; i >= 0; i--) LIST_PUSH(e->arena, copy->nodes, backwards.nodes.items[i]);

    copy->initializers.count = 0;
    EACH (t, graph->initializers)
        if (names_get(p->live, t->tensor.name)) LIST_PUSH(e->arena, copy->initializers, t);
    return copy;
}

void onnx_prune(onnx_editor *e, onnx_draft *draft) { draft->graph = pruned(draft->graph, &(pruning){e, &draft->live}); }
