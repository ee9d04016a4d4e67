/* From the bytes of a ModelProto to its graphs, nodes and attributes. The numbers are those of onnx.proto's fields. */
#include "frontend/onnx/source.h"
#include "ir/graph/graph.h"
#include <stdio.h>
#include <string.h>

static bool next_field(kn_onnx *m, wire *message, wire_field *f) { return onnx_next_field(m, message, f); }
static wire bytes_of(kn_onnx *m, const wire_field *f) { return wire_bytes(m->arena.trap, f); }
static int64_t integer_of(kn_onnx *m, const wire_field *f) {
    return (int64_t)wire_value(m->arena.trap, f, WIRE_VARINT);
}

static _Noreturn void malformed(kn_onnx *m, const char *what) {
    trap_raise(m->arena.trap, KN_ERROR_FORMAT, "%s", what);
}

const char *onnx_read_string(kn_onnx *m, const wire_field *field) {
    wire bytes = onnx_fetch(m, bytes_of(m, field));
    char *string = arena_alloc(&m->arena, wire_size(bytes) + 1);
    return memcpy(string, bytes.at, wire_size(bytes));
}

/* Names are compared as C strings, so a zero byte inside one would make two of them the same. */
static const char *name_of(kn_onnx *m, const wire_field *field) {
    const char *name = onnx_read_string(m, field);
    if (strlen(name) != wire_size(field->payload)) malformed(m, "a name has a zero byte in it");
    return name;
}

static bool is_default_domain(const char *domain) { return !*domain || strcmp(domain, "ai.onnx") == 0; }

static const char *qualified(kn_onnx *m, const char *domain, const char *type, const char *overload) {
    if (is_default_domain(domain)) domain = "";
    size_t size = strlen(domain) + strlen(type) + strlen(overload) + 3;
    char *op = arena_alloc(&m->arena, size);
    snprintf(op, size, "%s%s%s%s%s", domain, *domain ? "." : "", type, *overload ? ":" : "", overload);
    return op;
}

static void read_shape(kn_onnx *m, wire message, onnx_value *value) {
    kn_shape *shape = &value->declared.shape;
    shape->rank = 0;
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number != 1) continue;
        if (shape->rank == KN_MAX_RANK) {
            value->unsupported = "more than 8 dimensions";
            return;
        }
        int d = shape->rank++;
        wire dim = bytes_of(m, &f);
        shape->dims[d] = -1;
        for (wire_field part; next_field(m, &dim, &part);) {
            if (part.number == 1) shape->dims[d] = max64(-1, integer_of(m, &part));
            if (part.number == 2 && wire_size(part.payload)) value->declared.dim_names[d] = name_of(m, &part);
        }
    }
}

static void set_element_type(onnx_value *value, int64_t code) {
    value->declared.dtype = onnx_dtype(code, &value->unsupported);
    value->narrow_bits = onnx_narrow_bits(code);
    if (value->narrow_bits) value->unsupported = NULL;
}

static void read_type(kn_onnx *m, wire message, onnx_value *value) {
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number == 4) value->unsupported = "sequence";
        if (f.number == 5) value->unsupported = "map";
        if (f.number == 8) value->unsupported = "sparse tensor";
        if (f.number == 9) value->unsupported = "optional";
        if (f.number != 1) continue;
        wire tensor = bytes_of(m, &f), again = tensor;
        for (wire_field part; next_field(m, &tensor, &part);)
            if (part.number == 1) set_element_type(value, integer_of(m, &part));
        for (wire_field part; next_field(m, &again, &part);)
            if (part.number == 2) read_shape(m, bytes_of(m, &part), value);
    }
}

static onnx_value *new_value(kn_onnx *m, const char *name) {
    onnx_value value = {.declared = {.name = name, .shape.rank = -1}, .unsupported = "undefined"};
    return arena_copy(&m->arena, &value, sizeof value);
}

static const onnx_value *read_value(kn_onnx *m, wire message) {
    onnx_value *value = new_value(m, "");
    value->source = message;
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number == 1) value->declared.name = name_of(m, &f);
        if (f.number == 2) read_type(m, bytes_of(m, &f), value);
    }
    value->declared.supported = !value->unsupported;
    return value;
}

/* A StringStringEntryProto. Returns its value. */
static char *read_entry(kn_onnx *m, wire message, const char **key) {
    const char *value = *key = "";
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number == ENTRY_KEY) *key = onnx_read_string(m, &f);
        if (f.number == ENTRY_VALUE) value = onnx_read_string(m, &f);
    }
    return (char *)value;
}

static kn_onnx_note read_metadata(kn_onnx *m, wire message) {
    const char *key;
    char *value = read_entry(m, message, &key);
    names_put(&m->arena, &m->metadata, key, value);
    return (kn_onnx_note){key, value};
}

/* Text that only informs, and whose wrong type is no reason to refuse a model. */
static void read_remark(kn_onnx *m, const wire_field *f, const char **text) {
    if (f->type == WIRE_BYTES) *text = onnx_read_string(m, f);
}

/* Sets `value` if the entry has that key. */
static void read_if_key(kn_onnx *m, wire message, const char *wanted, const char **value) {
    const char *key, *given = read_entry(m, message, &key);
    if (strcmp(key, wanted) == 0) *value = given;
}

static void read_value_notes(kn_onnx *m, wire message) {
    const char *name = "", *sources = NULL;
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number == 1) name = onnx_read_string(m, &f);
        if (f.number == 4) read_if_key(m, bytes_of(m, &f), "pkg.onnxscript.optimizer.folded_from", &sources);
    }
    if (sources) names_put(&m->arena, &m->folded_from, name, (void *)sources);
}

static const onnx_graph *read_graph(kn_onnx *m, wire message, int depth);

static void read_floats(kn_onnx *m, const wire_field *f, onnx_attribute *a) {
    for (wire list = onnx_fetch(m, wire_repeated(m->arena.trap, f, WIRE_32_BITS)); wire_size(list);) {
        uint32_t bits = (uint32_t)wire_number(m->arena.trap, &list, WIRE_32_BITS);
        LIST_PUSH(&m->arena, a->floats, scalar_load(KN_F32, &bits, 0).f);
    }
}

static void read_ints(kn_onnx *m, const wire_field *f, onnx_attribute *a) {
    for (wire list = onnx_fetch(m, wire_repeated(m->arena.trap, f, WIRE_VARINT)); wire_size(list);)
        LIST_PUSH(&m->arena, a->ints, (int64_t)wire_number(m->arena.trap, &list, WIRE_VARINT));
}

static const onnx_attribute *read_attribute(kn_onnx *m, wire message, int depth) {
    onnx_attribute *a = ARENA_NEW(&m->arena, onnx_attribute, 1);
    a->name = "";
    a->source = message;
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number == 1) a->name = name_of(m, &f);
        if (f.number == 2 || f.number == 7) read_floats(m, &f, a);
        if (f.number == 3 || f.number == 8) read_ints(m, &f, a);
        if (f.number == 4 || f.number == 9) LIST_PUSH(&m->arena, a->strings, onnx_read_string(m, &f));
        if (f.number == 5) a->tensor = onnx_read_tensor(m, bytes_of(m, &f));
        if (f.number == 6) a->graph = read_graph(m, bytes_of(m, &f), depth + 1);
        if (f.number == 20) a->type = (uint64_t)integer_of(m, &f);
        if (f.number == 21 && wire_size(f.payload)) a->reference = name_of(m, &f);
    }
    /* A writer may leave out a value that is the type's zero. */
    if (a->type == ATTRIBUTE_FLOAT && !a->floats.count) LIST_PUSH(&m->arena, a->floats, 0);
    if (a->type == ATTRIBUTE_INT && !a->ints.count) LIST_PUSH(&m->arena, a->ints, 0);
    if (a->type == ATTRIBUTE_STRING && !a->strings.count) LIST_PUSH(&m->arena, a->strings, "");
    if (!a->reference && ((a->type == ATTRIBUTE_TENSOR && !a->tensor) || (a->type == ATTRIBUTE_GRAPH && !a->graph)))
        malformed(m, "an attribute lacks its tensor or graph");
    return a;
}

static const onnx_node *read_node(kn_onnx *m, wire message, int depth) {
    onnx_node *n = ARENA_NEW(&m->arena, onnx_node, 1);
    const char *type = "", *domain = "", *overload = "";
    n->name = "";
    n->source = message;
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number == 1) LIST_PUSH(&m->arena, n->inputs, name_of(m, &f));
        if (f.number == 2) LIST_PUSH(&m->arena, n->outputs, name_of(m, &f));
        if (f.number == 3) n->name = name_of(m, &f);
        if (f.number == 4) type = name_of(m, &f);
        if (f.number == 5) LIST_PUSH(&m->arena, n->attributes, read_attribute(m, bytes_of(m, &f), depth));
        if (f.number == 7) domain = name_of(m, &f);
        if (f.number == 8) overload = name_of(m, &f);
        if (f.number == 9) read_if_key(m, bytes_of(m, &f), "pkg.torch.onnx.fx_node", &n->traced_call);
    }
    if (!*type) malformed(m, "a node has no op type");
    n->op = qualified(m, domain, type, overload);
    EACH (output, n->outputs)
        if (!*n->name) n->name = output;
    return n;
}

static void read_initializer(kn_onnx *m, wire message, onnx_graph *g) {
    onnx_tensor *t = onnx_read_tensor(m, message);
    if (!*t->tensor.name) malformed(m, "an initialiser has no name");
    if (names_get(&g->initializers_by_name, t->tensor.name))
        trap_raise(m->arena.trap, KN_ERROR_FORMAT, "two initialisers are called \"%s\"", t->tensor.name);
    LIST_PUSH(&m->arena, g->initializers, t);
    names_put(&m->arena, &g->initializers_by_name, t->tensor.name, t);
}

static const onnx_graph *read_graph(kn_onnx *m, wire message, int depth) {
    if (depth > ONNX_MOST_NESTING)
        trap_raise(m->arena.trap, KN_ERROR_UNSUPPORTED, "graphs nest more than %d deep", ONNX_MOST_NESTING);
    onnx_graph *g = ARENA_NEW(&m->arena, onnx_graph, 1);
    g->source = message;
    g->name = g->description = "";
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number == 1) LIST_PUSH(&m->arena, g->nodes, read_node(m, bytes_of(m, &f), depth));
        if (f.number == 2) read_remark(m, &f, &g->name);
        if (f.number == 5) read_initializer(m, bytes_of(m, &f), g);
        if (f.number == 10) read_remark(m, &f, &g->description);
        if (f.number == 11) LIST_PUSH(&m->arena, g->inputs, read_value(m, bytes_of(m, &f)));
        if (f.number == 12) LIST_PUSH(&m->arena, g->outputs, read_value(m, bytes_of(m, &f)));
        if (f.number == 13) read_value_notes(m, bytes_of(m, &f));
        if (f.number == 15) g->has_sparse = true;
        if (f.number == 16 && depth == 0) read_metadata(m, bytes_of(m, &f));
        if (g->inputs.count > IR_MAX_ARGUMENTS || g->outputs.count > IR_MAX_ARGUMENTS)
            trap_raise(m->arena.trap, KN_ERROR_UNSUPPORTED, "a graph has more than %d inputs or outputs",
                       IR_MAX_ARGUMENTS);
    }
    onnx_sort_nodes(m, g);
    return g;
}

static void read_opset(kn_onnx *m, wire message, int64_t *default_version) {
    const char *domain = "";
    int64_t version = 0;
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number == 1) domain = name_of(m, &f);
        if (f.number == 2) version = integer_of(m, &f);
    }
    if (is_default_domain(domain)) *default_version = version;
}

static void read_function(kn_onnx *m, wire message) {
    onnx_function *function = ARENA_NEW(&m->arena, onnx_function, 1);
    onnx_graph *body = &function->body;
    body->source = message;
    const char *name = "", *domain = "", *overload = "";
    for (wire_field f; next_field(m, &message, &f);) {
        if (f.number == 1) name = name_of(m, &f);
        if (f.number == 4) LIST_PUSH(&m->arena, body->inputs, new_value(m, name_of(m, &f)));
        if (f.number == 5) LIST_PUSH(&m->arena, body->outputs, new_value(m, name_of(m, &f)));
        if (f.number == 7) LIST_PUSH(&m->arena, body->nodes, read_node(m, bytes_of(m, &f), 0));
        if (f.number == 9) read_opset(m, bytes_of(m, &f), &function->opset);
        if (f.number == 10) domain = name_of(m, &f);
        if (f.number == 11) LIST_PUSH(&m->arena, function->defaults, read_attribute(m, bytes_of(m, &f), 0));
        if (f.number == 13) overload = name_of(m, &f);
    }
    onnx_sort_nodes(m, body);
    names_put(&m->arena, &m->functions, qualified(m, domain, name, overload), function);
    LIST_PUSH(&m->arena, m->function_list, function);
}

static void read_about(kn_onnx *m, const wire_field *f) {
    if (f->number == 2) read_remark(m, f, &m->about.producer_name);
    if (f->number == 4) read_remark(m, f, &m->about.domain);
    if (f->number == 5 && f->type == WIRE_VARINT) m->about.version = integer_of(m, f);
    if (f->number == 6) read_remark(m, f, &m->about.description);
    if (f->number != 14) return;

    kn_onnx_note note = read_metadata(m, bytes_of(m, f));
    LIST_PUSH(&m->arena, m->notes, note);
    m->about.notes = m->notes.items;
    m->about.note_count = m->notes.count;
}

void onnx_read_model(kn_onnx *m) {
    static const char pointer[] = "version https://git-lfs";
    wire message = m->source;
    if (wire_size(message) >= sizeof pointer && memcmp(message.at, pointer, sizeof pointer - 1) == 0)
        malformed(m, "this is a Git LFS pointer, not the model that it points to");
    bool has_opset = false;
    m->about.producer_name = m->about.domain = m->about.description = "";
    for (wire_field f; next_field(m, &message, &f);) {
        read_about(m, &f);
        if (f.number == 7 && m->graph) malformed(m, "the model has two graphs");
        if (f.number == 7) m->graph = read_graph(m, bytes_of(m, &f), 0);
        if (f.number == 8) read_opset(m, bytes_of(m, &f), &m->opset);
        if (f.number == 25) read_function(m, bytes_of(m, &f));
        has_opset |= f.number == 8;
    }
    if (!m->graph) malformed(m, "there is no graph in it: the file is cut short, or is not an ONNX model");
    if (!has_opset) malformed(m, "the model names no opset: the file is cut short, or is very old");
    m->about.graph_name = m->graph->name;
    m->about.graph_description = m->graph->description;
}
