/* From a draft to bytes. Each message is its source's other fields and then those that may have changed. The numbers
 * are those of onnx.proto's fields. */
#include "frontend/onnx/edit/edit.h"
#include "frontend/onnx/parameters/evidence.h"
#include "runtime/weights.h"
#include <string.h>

enum { FIRST_IR_WITH_DEFAULTS = 4 }; /* before it, every initialiser had to be listed as an input */

/* Pieces are only noted until the size of all is known. */
typedef struct writer {
    onnx_editor *editor;
    const onnx_draft *draft;
    LIST(wire) pieces;
    size_t size;
    int64_t old_ir_version;
} writer;

typedef struct message {
    int head; /* the piece */
    uint64_t number;
    size_t start;
} message;

static bool next_field(writer *w, wire *source, wire_field *f) { return wire_next(w->editor->arena->trap, source, f); }

static void put_bytes(writer *w, wire bytes) {
    LIST_PUSH(w->editor->arena, w->pieces, bytes);
    w->size += wire_size(bytes);
}

static wire tagged(writer *w, uint64_t number, wire_type type, uint64_t value) {
    uint8_t bytes[2 * WIRE_LONGEST_VARINT];
    size_t size = wire_put_varint(bytes, number << 3 | type);
    size += wire_put_varint(bytes + size, value);
    const uint8_t *kept = arena_copy(w->editor->arena, bytes, size);
    return (wire){kept, kept + size};
}

static void put_number(writer *w, uint64_t number, int64_t value) {
    put_bytes(w, tagged(w, number, WIRE_VARINT, (uint64_t)value));
}

static void put_data(writer *w, uint64_t number, const void *data, size_t size) {
    put_bytes(w, tagged(w, number, WIRE_BYTES, size));
    if (size) put_bytes(w, (wire){data, (const uint8_t *)data + size});
}

static void put_string(writer *w, uint64_t number, const char *string) { put_data(w, number, string, strlen(string)); }

static message begin(writer *w, uint64_t number) {
    LIST_PUSH(w->editor->arena, w->pieces, ((wire){0}));
    return (message){w->pieces.count - 1, number, w->size};
}

static void end(writer *w, message m) {
    wire head = w->pieces.items[m.head] = tagged(w, m.number, WIRE_BYTES, w->size - m.start);
    w->size += wire_size(head);
}

#define FIELD(number) (UINT64_C(1) << (number))

static void put_other_fields(writer *w, wire source, uint64_t left_out) {
    for (wire_field f; next_field(w, &source, &f);)
        if (f.number >= 64 || !(left_out & FIELD(f.number))) put_bytes(w, f.whole);
}

static const char *string_in(writer *w, wire source, uint64_t number) {
    wire found = {0};
    for (wire_field f; next_field(w, &source, &f);)
        if (f.number == number) found = f.payload;
    char *string = arena_alloc(w->editor->arena, wire_size(found) + 1);
    return found.at ? memcpy(string, found.at, wire_size(found)) : string;
}

/* ---- Graphs ---- */

static void put_tensor(writer *w, uint64_t number, const onnx_tensor *t) {
    const kn_tensor *values = onnx_values_of(w->editor->model, t);
    const onnx_packing *p = &t->packed;
    const kn_shape *shape = p->bits ? &p->shape : &values->shape;
    int64_t narrow_code = (p->bits == 4 ? ONNX_UINT4 : ONNX_UINT2) + (p->dtype == KN_I8);

    message m = begin(w, number);
    for (int d = 0; d < shape->rank; d++) put_number(w, TENSOR_DIMS, shape->dims[d]);
    put_number(w, TENSOR_TYPE, p->bits ? narrow_code : (int64_t)onnx_type_code(values->dtype));
    put_string(w, TENSOR_NAME, t->tensor.name);
    put_data(w, TENSOR_RAW, values->data, tensor_bytes(values));
    end(w, m);
}

static void put_graph(writer *w, uint64_t number, const onnx_graph *g);

static void put_attribute(writer *w, const onnx_attribute *a) {
    if (wire_size(a->source) && !a->tensor && !a->graph) {
        put_data(w, 5, a->source.at, wire_size(a->source));
        return;
    }

    message m = begin(w, 5);
    put_string(w, 1, a->name);
    EACH (number, a->ints) put_number(w, a->type == ATTRIBUTE_INTS ? 8 : 3, number);
    if (a->strings.count) put_string(w, 4, a->strings.items[0]);
    if (a->tensor) put_tensor(w, 5, a->tensor);
    if (a->graph) put_graph(w, 6, a->graph);
    put_number(w, 20, (int64_t)a->type);
    end(w, m);
}

static void put_node(writer *w, uint64_t number, const onnx_node *n) {
    bool is_standard = !strpbrk(n->op, ".:");
    message m = begin(w, number);
    EACH (name, n->inputs) put_string(w, 1, name);
    EACH (name, n->outputs) put_string(w, 2, name);
    if (!wire_size(n->source)) put_string(w, 3, n->name);
    if (is_standard) put_string(w, 4, n->op);
    EACH (a, n->attributes) put_attribute(w, a);
    put_other_fields(w, n->source, FIELD(1) | FIELD(2) | (is_standard ? FIELD(4) : 0) | FIELD(5));
    end(w, m);
}

static bool is_live(const writer *w, const char *name) { return names_get(&w->draft->live, name) != NULL; }

static bool stays_an_input(const writer *w, const char *name) {
    if (!names_get(&w->editor->model->graph->initializers_by_name, name)) return true;
    return is_live(w, name) && w->old_ir_version >= FIRST_IR_WITH_DEFAULTS;
}

static void put_nodes_and_initializers(writer *w, const onnx_graph *g) {
    EACH (n, g->nodes) put_node(w, 1, n);
    EACH (t, g->initializers) put_tensor(w, 5, t);
}

static void put_graph(writer *w, uint64_t number, const onnx_graph *g) {
    message m = begin(w, number);
    put_nodes_and_initializers(w, g);
    EACH (input, g->inputs)
        if (g != w->draft->graph || stays_an_input(w, input->declared.name))
            put_data(w, 11, input->source.at, wire_size(input->source));

    wire source = g->source;
    for (wire_field f; next_field(w, &source, &f);)
        if (f.number == 13 && is_live(w, string_in(w, f.payload, 1))) put_bytes(w, f.whole);
    put_other_fields(w, g->source, FIELD(1) | FIELD(5) | FIELD(11) | FIELD(13));
    end(w, m);
}

/* ---- The model ---- */

static void put_opsets(writer *w, wire source, uint64_t number) {
    for (wire_field f; next_field(w, &source, &f);) {
        if (f.number != number) continue;
        const char *domain = string_in(w, f.payload, 1);
        if (*domain && strcmp(domain, "ai.onnx") != 0) put_bytes(w, f.whole);
    }
    message m = begin(w, number);
    put_string(w, 1, "");
    put_number(w, 2, w->draft->opset);
    end(w, m);
}

static void put_function(writer *w, const onnx_graph *body) {
    message m = begin(w, 25);
    put_other_fields(w, body->source, FIELD(7) | FIELD(9));
    EACH (n, body->nodes) put_node(w, 7, n);
    put_opsets(w, body->source, 9);
    end(w, m);
}

/* The list of tied tensors may name only those that the model has. */
static void put_ties(writer *w, const char *list) {
    message entry = begin(w, 14);
    put_string(w, ENTRY_KEY, "kiln.tied");
    message value = begin(w, ENTRY_VALUE);
    for (char *line; (line = onnx_next_line(w->editor->arena, &list));) {
        char *tab = strchr(line, '\t');
        if (tab) *tab = 0;
        if (!tab || !is_live(w, line) || !is_live(w, tab + 1)) continue;
        *tab = '\t';
        uint8_t *after = (uint8_t *)line + strlen(line);
        *after = '\n';
        put_bytes(w, (wire){(uint8_t *)line, after + 1});
    }
    end(w, value);
    end(w, entry);
}

static int64_t ir_version_for(int64_t opset) { return opset >= 21 ? 10 : opset >= 13 ? 7 : 6; }

static void put_model(writer *w) {
    wire whole = w->editor->model->source, source = whole;
    for (wire_field f; next_field(w, &source, &f);)
        if (f.number == 1) w->old_ir_version = (int64_t)f.value;

    put_number(w, 1, max64(w->old_ir_version, ir_version_for(w->draft->opset)));
    put_other_fields(w, whole, FIELD(1) | FIELD(7) | FIELD(8) | FIELD(14) | FIELD(25));
    put_graph(w, 7, w->draft->graph);
    put_opsets(w, whole, 8);

    source = whole;
    for (wire_field f; next_field(w, &source, &f);) {
        if (f.number != 14) continue;
        if (strcmp(string_in(w, f.payload, ENTRY_KEY), "kiln.tied") == 0)
            put_ties(w, string_in(w, f.payload, ENTRY_VALUE));
        else
            put_bytes(w, f.whole);
    }
    EACH (body, w->draft->function_bodies) put_function(w, body);
}

/* `bytes` has room for all the pieces. */
static wire joined(const writer *w, uint8_t *bytes) {
    uint8_t *at = bytes;
    EACH (piece, w->pieces) {
        memcpy(at, piece.at, wire_size(piece));
        at += wire_size(piece);
    }
    return (wire){bytes, at};
}

wire onnx_serialize_fields(onnx_editor *e, const onnx_graph *additions) {
    writer w = {.editor = e};
    put_nodes_and_initializers(&w, additions);
    return joined(&w, arena_alloc(e->arena, w.size));
}

wire onnx_serialize(onnx_editor *e, const onnx_draft *draft) {
    EACH (t, e->model->tensors)
        if (t->unsupported)
            trap_raise(e->arena->trap, KN_ERROR_UNSUPPORTED, "tensor \"%s\" has type %s", t->tensor.name,
                       t->unsupported);
    writer w = {.editor = e, .draft = draft};
    put_model(&w);

    uint8_t *bytes = memory_alloc(w.size);
    if (!bytes) trap_raise(e->arena->trap, KN_ERROR_MEMORY, "out of memory");
    return joined(&w, bytes);
}
