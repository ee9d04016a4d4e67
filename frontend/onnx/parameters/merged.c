/* PyTorch's exporters store equal tensors once. In a model that has not been trained yet, those are the gains of all
 * its norms and their running variances, or the weights of layers that began as clones. Trained as one, they would be
 * tied. Both exporters leave enough behind to part them again. */
#include "frontend/onnx/ops/op.h"
#include "frontend/onnx/parameters/evidence.h"
#include "runtime/host/locale.h"
#include "runtime/weights.h"
#include <stdio.h>

enum { MOST_PLACEHOLDERS = 8 };
#define LITERAL_STEM "/Constant" /* so that its name still says what it is once the model has been saved */

typedef struct splitter {
    kn_onnx *model;
    onnx_graph *graph;
    const statements *said;
    name_table results; /* all nodes' outputs */
    name_table readers; /* of each value, the first node that does more than rename it */
    name_table called;  /* the tensors that some call names as its own member */
    name_table parts;   /* by the names of a merged tensor and of a member */
    int64_t bytes_left; /* each part is looked at as a tensor of its own, so a small file could ask for much work */
    int serial;
} splitter;

onnx_tensor *onnx_add_tensor_at(kn_onnx *model, kn_tensor values, const onnx_node *node, int input) {
    onnx_tensor *t = ARENA_NEW(&model->arena, onnx_tensor, 1);
    t->tensor = values;
    LIST_PUSH(&model->arena, model->additions, ((onnx_addition){t, node, input, true}));
    return t;
}

static onnx_tensor *add_part(splitter *s, onnx_tensor *whole, const char *name, const onnx_node *node, int input) {
    onnx_tensor *part = onnx_add_tensor_at(s->model, whole->tensor, node, input);
    part->tensor.name = name;
    part->split_from = whole;
    s->bytes_left -= (int64_t)tensor_bytes(&whole->tensor);
    LIST_PUSH(&s->model->arena, s->graph->initializers, part);
    names_put(&s->model->arena, &s->graph->initializers_by_name, name, part);
    return part;
}

/* NULL unless it is a floating tensor that the file holds. */
static onnx_tensor *stored_input(const splitter *s, const onnx_node *n, int input) {
    onnx_tensor *t = names_get(&s->graph->initializers_by_name, n->inputs.items[input]);
    return t && s->bytes_left > 0 && !t->unsupported && !t->split_from && dtype_is_float(t->tensor.dtype) ? t : NULL;
}

/* ---- The older exporter gives each further name to a node of its own: "norm2.bias" = Identity("norm1.bias") ---- */

static bool is_renaming(const onnx_node *n) {
    return same(n->op, "Identity") && n->inputs.count == 1 && n->outputs.count == 1 &&
           strncmp(n->name, "Identity_", strlen("Identity_")) == 0;
}

static const char *after_call_number(const char *name) {
    while (*name == '_' && is_digit(name[1])) name += 1 + strspn(name + 1, "0123456789");
    return name;
}

/* The nodes of a module's second call are named like "/fc_1/MatMul". */
static bool are_calls_of_one_module(const onnx_node *first, const onnx_node *second) {
    if (!first || !second || *first->name != '/') return false;
    for (const char *a = first->name, *b = second->name;; a++, b++) {
        a = after_call_number(a);
        b = after_call_number(b);
        if (*a != *b || !*a) return *a == *b;
    }
}

static bool split_renaming(splitter *s, const onnx_node *n) {
    onnx_tensor *whole = is_renaming(n) ? stored_input(s, n, 0) : NULL;
    const char *name = whole ? n->outputs.items[0] : "";
    if (!*name || names_get(&s->graph->initializers_by_name, name)) return false;
    if (onnx_is_generated_name(name) &&
        are_calls_of_one_module(names_get(&s->readers, whole->tensor.name), names_get(&s->readers, name)))
        return false;

    onnx_look_up_statement(s->model, s->said, add_part(s, whole, name, n, -1));
    return true;
}

/* ---- The newer one notes each node's call: "...linear.default](args = (%x, %p_fc_weight, %p_fc_bias), ...)" ---- */

static int members_in_call(const splitter *s, const char *call, const member **members) {
    int count = 0;
    for (const char *at = strstr(call, "args = "); at && count < MOST_PLACEHOLDERS && (at = strchr(at + 1, '%'));) {
        char placeholder[512];
        snprintf(placeholder, sizeof placeholder, "%.*s", (int)strcspn(at + 1, ",)]}%"), at + 1);
        members[count] = names_get(&s->said->placeholders, placeholder);
        count += members[count] != NULL;
    }
    return count;
}

/* Sets the member that an input stands for, or NULL for none. False if the call does not tell. */
static bool find_member(const splitter *s, const onnx_node *n, int input, const member **found) {
    const member *members[MOST_PLACEHOLDERS];
    int count = members_in_call(s, n->traced_call, members), before = 0, stored = 0;
    if (same(n->op, "InstanceNormalization") && !strstr(n->traced_call, "instance_norm")) count = 0;
    *found = NULL;
    if (!count) return true;

    for (int i = 0; i < n->inputs.count; i++) {
        bool is_stored = names_get(&s->graph->initializers_by_name, n->inputs.items[i]) != NULL;
        before += is_stored && i < input;
        stored += is_stored && (!same(n->op, "Reshape") || i == 0);
    }
    if (stored == count) *found = members[before];

    /* A layer with a weight and a bias that has become two nodes, or has lost a bias of zeros. */
    bool takes_weight = same(n->op, "MatMul") || same(n->op, "Mul") || same(n->op, "Gemm") || same(n->op, "Conv") ||
                        same(n->op, "ConvTranspose");
    if (stored == 1 && count == 2 && (takes_weight || same(n->op, "Add"))) *found = members[!takes_weight];
    return *found != NULL;
}

static char *joined(splitter *s, const char *first, const char *second) {
    size_t size = strlen(first) + strlen(second) + 2;
    char *both = arena_alloc(&s->model->arena, size);
    snprintf(both, size, "%s.%s", first, second);
    return both;
}

static bool is_taken(const splitter *s, const char *name) {
    return names_get(&s->graph->initializers_by_name, name) || names_get(&s->results, name);
}

static const char *numbered_name(splitter *s, const char *stem) {
    for (;;) {
        char digits[16];
        snprintf(digits, sizeof digits, "%d", ++s->serial);
        const char *name = joined(s, stem, digits);
        if (!is_taken(s, name)) return name;
    }
}

static onnx_tensor *part_for_member(splitter *s, onnx_tensor *whole, const member *m, const onnx_node *n, int input) {
    const char *key = joined(s, whole->tensor.name, m->name);
    onnx_tensor *part = names_get(&s->parts, key);
    if (part) {
        LIST_PUSH(&s->model->arena, s->model->additions, ((onnx_addition){part, n, input, false}));
        return part;
    }

    /* What the exporter has transposed or reshaped may not pass for the member itself. */
    bool as_it_was = whole->statement != STATED_FROM_WEIGHT && !same(n->op, "MatMul") && !is_taken(s, m->name);
    part = add_part(s, whole, as_it_was ? m->name : numbered_name(s, whole->tensor.name), n, input);
    part->member = m->name;
    part->statement = m->is_parameter ? STATED_PARAMETER : STATED_FIXED;
    names_put(&s->model->arena, &s->parts, key, part);
    return part;
}

static void note_own_call(splitter *s, const onnx_node *n, int input) {
    onnx_tensor *t = stored_input(s, n, input);
    const member *m;
    if (t && t->member && find_member(s, n, input, &m) && m && same(m->name, t->member))
        names_put(&s->model->arena, &s->called, t->tensor.name, t);
}

static void split_input(splitter *s, const onnx_node *n, int input) {
    onnx_tensor *whole = stored_input(s, n, input), *part = NULL;
    const member *m;
    if (!whole || !whole->member || !find_member(s, n, input, &m)) return;

    bool is_first = names_get(&s->readers, whole->tensor.name) == n;
    bool is_called = names_get(&s->called, whole->tensor.name) != NULL;
    if (m && !same(m->name, whole->member) && (is_called || !is_first)) {
        part = part_for_member(s, whole, m, n, input);
    } else if (!m && (is_called || !is_first) && onnx_is_uniform(&whole->tensor)) {
        /* A formula's number or the ones of a norm without a gain; else another layer's gain, reshaped or cast. */
        bool is_literal = kn_shape_size(whole->tensor.shape) == 1 || strstr(n->op, "Normalization");
        part = add_part(s, whole, numbered_name(s, is_literal ? LITERAL_STEM : whole->tensor.name), n, input);
        part->statement = is_literal || whole->statement == STATED_FIXED ? STATED_FIXED : STATED_FROM_WEIGHT;
    }
    if (part) n->inputs.items[input] = part->tensor.name;
}

static int traced_inputs(const onnx_node *n) {
    return n->traced_call ? (int)min64(n->inputs.count, ONNX_MOST_FIXED_OPERANDS) : 0;
}

void onnx_split_merged(kn_onnx *model, const statements *said) {
    splitter s = {model, (onnx_graph *)model->graph, said, .bytes_left = onnx_most_bytes(model)};
    if (!said->by_pytorch || said->lists_trained) return;
    EACH (n, s.graph->nodes) {
        EACH (name, n->outputs) names_put(&model->arena, &s.results, name, (void *)n);
        EACH (name, n->inputs)
            if (!is_renaming(n) && !names_get(&s.readers, name)) names_put(&model->arena, &s.readers, name, (void *)n);
        for (int i = 0; i < traced_inputs(n); i++) note_own_call(&s, n, i);
    }

    int kept = 0;
    EACH (n, s.graph->nodes) {
        if (!said->members.count && split_renaming(&s, n)) continue;
        for (int i = 0; i < traced_inputs(n); i++) split_input(&s, n, i);
        s.graph->nodes.items[kept++] = n;
    }
    s.graph->nodes.count = kept;
}
