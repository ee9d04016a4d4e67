/* Writes a model's own bytes again, with some tensors replaced. Whatever Kiln does not read is thereby kept. */
#include "frontend/nn/lora/adapter.h"
#include "frontend/onnx/adapters.h"
#include "frontend/onnx/source.h"
#include "runtime/file_guard.h"
#include "runtime/weights.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXTERNAL_ALIGNMENT = 4096, NODE_INPUT = 1, NODE_OUTPUT = 2, GRAPH_INITIALIZER = 5 };
/* A data file starts so, before its first tensor. */
#define DATA_MARK "The external data of an ONNX model, written by Kiln.\n"

typedef enum edit_kind {
    REWRITE,      /* a tensor: it has other values, or its external data moves */
    INSERT,       /* an initialiser before a node */
    REPLACE_NODE, /* by an initialiser */
    RENAME_INPUT, /* of a node, to the tensor's name */
    APPEND,       /* a branch after its product */
    RENAME_OUTPUT /* of that product */
} edit_kind;

typedef struct edit {
    edit_kind kind;
    wire place; /* the tensor, node or name in the source */
    const onnx_tensor *old;
    const kn_tensor *values;
    bool external;
    size_t offset; /* in the data file */
    const onnx_branch *branch;
} edit;

typedef struct saver {
    arena arena;
    const kn_onnx *source;
    LIST(edit) edits; /* in the file's order */
    char data_path[PATH_ROOM];
    file_writer model, data;
    bool model_open, data_open;
} saver;

/* Each put function returns its number of bytes, and only counts them if the writer is NULL. */
static size_t put_bytes(file_writer *w, const void *data, size_t size) {
    if (w) file_write(w, data, size);
    return size;
}

static size_t put_field(const saver *s, file_writer *w, const wire_field *f) {
    if (w) onnx_write_source(s->source, w, f->whole);
    return wire_size(f->whole);
}

static size_t put_head(file_writer *w, uint64_t number, size_t length) {
    uint8_t bytes[2 * WIRE_LONGEST_VARINT];
    size_t size = wire_put_varint(bytes, number << 3 | WIRE_BYTES);
    return put_bytes(w, bytes, size + wire_put_varint(bytes + size, length));
}

static size_t put_number(file_writer *w, uint64_t number, uint64_t value) {
    uint8_t bytes[2 * WIRE_LONGEST_VARINT];
    size_t size = wire_put_varint(bytes, number << 3 | WIRE_VARINT);
    return put_bytes(w, bytes, size + wire_put_varint(bytes + size, value));
}

static size_t put_string(file_writer *w, uint64_t number, const char *string) {
    size_t size = put_head(w, number, strlen(string));
    return size + put_bytes(w, string, strlen(string));
}

static size_t put_entry(file_writer *w, const char *key, const char *value) {
    size_t size = put_head(w, TENSOR_EXTERNAL, put_string(NULL, ENTRY_KEY, key) + put_string(NULL, ENTRY_VALUE, value));
    size += put_string(w, ENTRY_KEY, key);
    return size + put_string(w, ENTRY_VALUE, value);
}

static size_t put_size_entry(file_writer *w, const char *key, size_t value) {
    char digits[24];
    snprintf(digits, sizeof digits, "%zu", value);
    return put_entry(w, key, digits);
}

static size_t put_elements(file_writer *w, const edit *e) {
    enum { CHUNK = 4096 };
    kn_dtype dtype = e->old->tensor.dtype, given = e->values->dtype;
    if (dtype == given) return put_bytes(w, e->values->data, tensor_bytes(e->values));
    uint64_t converted[CHUNK];
    for (int64_t done = 0, size = kn_shape_size(e->values->shape); w && done < size; done += CHUNK) {
        int64_t count = min64(CHUNK, size - done);
        dtype_convert(converted, dtype, (const char *)e->values->data + (size_t)done * kn_dtype_size(given), given,
                      count);
        file_write(w, converted, (size_t)count * kn_dtype_size(dtype));
    }
    return tensor_bytes(&e->old->tensor);
}

uint64_t onnx_type_code(kn_dtype dtype) {
    const char *lacking;
    uint64_t code = 1;
    while (onnx_dtype((int64_t)code, &lacking) != dtype || lacking) code++;
    return code;
}

/* Of a tensor that the source does not have. */
static size_t put_description(file_writer *w, const edit *e) {
    const kn_tensor *t = &e->old->tensor;
    size_t size = 0;
    for (int d = 0; d < t->shape.rank; d++) size += put_number(w, TENSOR_DIMS, (uint64_t)t->shape.dims[d]);
    size += put_number(w, TENSOR_TYPE, onnx_type_code(t->dtype));
    return size + put_string(w, TENSOR_NAME, t->name);
}

static size_t put_tensor(saver *s, file_writer *w, const edit *e) {
    size_t size = e->kind == REWRITE ? 0 : put_description(w, e), bytes = tensor_bytes(&e->old->tensor);
    wire message = e->old->source;
    for (wire_field f; wire_next(s->arena.trap, &message, &f);) {
        bool holds_elements = f.number >= TENSOR_FLOATS && f.number <= TENSOR_UINT64S && f.number != TENSOR_NAME;
        bool says_where = f.number == TENSOR_EXTERNAL || (f.number == TENSOR_LOCATION && e->external);
        if (!holds_elements && !says_where) size += put_field(s, w, &f);
    }
    if (!e->external) {
        size += put_head(w, TENSOR_RAW, bytes);
        return size + put_elements(w, e);
    }
    size += put_entry(w, "location", path_base(s->data_path));
    size += put_size_entry(w, "offset", e->offset);
    size += put_size_entry(w, "length", bytes);
    return size + put_number(w, TENSOR_LOCATION, 1);
}

/* The field that an edit other than REWRITE adds. */
static size_t put_new_field(saver *s, file_writer *w, const edit *e) {
    if (e->kind == RENAME_INPUT) return put_string(w, NODE_INPUT, e->old->tensor.name);
    if (e->kind == RENAME_OUTPUT) return put_string(w, NODE_OUTPUT, e->branch->renamed);
    size_t size = put_head(w, GRAPH_INITIALIZER, put_tensor(s, NULL, e));
    return size + put_tensor(s, w, e);
}

static bool is_at(const edit *e, wire place) { return e->place.at == place.at && e->place.end == place.end; }

/* `next` is the first edit that does not lie before the message. Only the fields around an edit are looked into. */
static size_t put_message(saver *s, file_writer *w, wire message, int next) {
    if (next < s->edits.count && is_at(&s->edits.items[next], message) && s->edits.items[next].kind == REWRITE)
        return put_tensor(s, w, &s->edits.items[next]);
    size_t size = 0;
    for (wire_field f; wire_next(s->arena.trap, &message, &f);) {
        int first = next;
        while (next < s->edits.count && s->edits.items[next].place.at < f.whole.end) next++;

        bool is_replaced = false;
        wire appended = {0};
        for (; first < next && s->edits.items[first].kind != REWRITE && is_at(&s->edits.items[first], f.payload);
             first++) {
            const edit *e = &s->edits.items[first];
            if (e->kind == APPEND) appended = e->branch->fields;
            if (e->kind != APPEND) size += put_new_field(s, w, e);
            is_replaced |= e->kind != INSERT && e->kind != APPEND;
        }
        if (is_replaced) continue;

        if (next == first) {
            size += put_field(s, w, &f);
            continue;
        }
        size_t length = put_message(s, NULL, f.payload, first);
        size += put_head(w, f.number, length) + length;
        if (w) put_message(s, w, f.payload, first);
        if (wire_size(appended)) size += put_bytes(w, appended.at, wire_size(appended));
    }
    return size;
}

/* A mask keeps its infinities; no other number may become one. */
static void require_finite(saver *s, const kn_tensor *given, const kn_tensor *old) {
    for (int64_t i = 0, size = dtype_is_float(given->dtype) ? kn_shape_size(given->shape) : 0; i < size; i++) {
        double value = scalar_load(given->dtype, given->data, i).f;
        if (isfinite(value)) continue;
        double before = scalar_load(old->dtype, old->data, i).f;
        if (isnan(value) ? !isnan(before) : value != before)
            trap_raise(s->arena.trap, KN_ERROR_INVALID, "tensor \"%s\" holds %s, so the model is not saved", old->name,
                       isnan(value) ? "NaN" : "an infinity");
    }
}

static const kn_tensor *transpose_of(saver *s, const kn_tensor *t) {
    int64_t rows = t->shape.dims[0], columns = t->shape.dims[1];
    size_t width = kn_dtype_size(t->dtype);
    char *data = arena_alloc(&s->arena, tensor_bytes(t));
    for (int64_t i = 0; i < rows * columns; i++)
        memcpy(data + (size_t)i * width, (const char *)t->data + (size_t)(i % rows * columns + i / rows) * width,
               width);
    return arena_copy(&s->arena, &(kn_tensor){t->name, t->dtype, KN_SHAPE(columns, rows), data}, sizeof *t);
}

static const kn_tensor *decoded(saver *s, const kn_tensor *blocks, kn_block_format format) {
    kn_tensor values = blocks_describe(blocks, format);
    void *data = arena_alloc(&s->arena, tensor_bytes(&values));
    blocks_convert(data, values.dtype, blocks, format);
    values.data = data;
    return arena_copy(&s->arena, &values, sizeof values);
}

/* Of several tensors with one name, in different graphs, only the one that imports know by it is meant. */
static const kn_tensor *given_for(saver *s, const kn_weights *weights, const onnx_tensor *t) {
    const char *name = t->tensor.name;
    const kn_tensor *given = t->number ? kn_weights_find(weights, name) : NULL, *old = &t->tensor;
    kn_block_format format = kn_weights_block_format(weights, name);
    if (given && format && old->dtype != KN_U8) given = decoded(s, given, format);

    if (given && (!dims_equal(given->shape.rank, given->shape.dims, old->shape.rank, old->shape.dims) ||
                  dtype_is_complex(given->dtype) || dtype_is_float(given->dtype) > dtype_is_float(old->dtype)))
        trap_raise(s->arena.trap, KN_ERROR_INVALID, "tensor \"%s\" is %s, but the model has %s", name,
                   dtype_describe(given->dtype, given->shape.rank, given->shape.dims).text,
                   dtype_describe(old->dtype, old->shape.rank, old->shape.dims).text);
    if (given && !tensor_fits(given, old, s->arena.trap->error)) longjmp(s->arena.trap->jump, 1);
    if (given) require_finite(s, given, old);
    return given;
}

/* A tied copy follows its original, unless it has values of its own that training has not left behind. */
static const kn_tensor *replacement(saver *s, const kn_weights *weights, const onnx_tensor *t) {
    const kn_tensor *own = given_for(s, weights, t), *original = t->copy_of ? given_for(s, weights, t->copy_of) : NULL;
    if (!original) return own;

    const weight *own_entry = names_get(&weights->by_name, t->tensor.name);
    const weight *original_entry = names_get(&weights->by_name, original->name);
    if (own && (own_entry->bound || !original_entry->trained)) return own;
    return t->transposed ? transpose_of(s, original) : original;
}

/* Otherwise the file would look trained, and hold the old weights or a mixture. A set may lack weights if a program
 * trains only the model's and has no use for the rest, or if the caller has put each tensor in, under the model's name.
 */
static void require_own_weights(saver *s, const kn_onnx *model, const kn_weights *weights) {
    const char *stray = NULL;
    int matched = 0, trained = 0, trained_and_matched = 0;
    EACH (w, weights->list) {
        bool matches = names_get(&model->tensors_by_name, w->tensor.name) != NULL;
        if (!matches && is_adapter_name(w->tensor.name)) continue;
        if (!matches && (!stray || w->trained)) stray = w->tensor.name;
        matched += matches;
        trained += w->trained;
        trained_and_matched += w->trained && matches;
    }
    if (stray && (!matched || (trained && !trained_and_matched)))
        trap_raise(s->arena.trap, KN_ERROR_INVALID,
                   "none of the set's %stensors is named like one of the model's; it has \"%s\", for one",
                   trained ? "trained " : "", stray);
    if (trained ? trained == trained_and_matched : !stray && !weights->loads) return;

    EACH (t, model->floating)
        if (t->is_weight && !t->copy_of && !kn_weights_find(weights, t->tensor.name))
            trap_raise(s->arena.trap, KN_ERROR_INVALID,
                       "the set lacks the model's weight \"%s\"; to keep it, copy it from kn_graph_weights",
                       t->tensor.name);
}

static void plan_rewrite(saver *s, const kn_weights *weights, const onnx_tensor *t) {
    const kn_tensor *given = replacement(s, weights, t);
    if (t->external && t->unsupported)
        trap_raise(s->arena.trap, KN_ERROR_UNSUPPORTED, "the external tensor \"%s\" has type %s", t->tensor.name,
                   t->unsupported);
    if (given || t->external)
        LIST_PUSH(&s->arena, s->edits,
                  ((edit){REWRITE, t->source, t, given ? given : &t->tensor, t->external, 0, NULL}));
}

static wire name_in(saver *s, const onnx_node *n, uint64_t field, int index) {
    wire message = n->source;
    wire_field f = {0};
    while (wire_next(s->arena.trap, &message, &f) && (f.number != field || index-- > 0)) continue;
    return f.payload;
}

/* A part of a merged tensor keeps its own value also when only the rest changes. */
static void plan_addition(saver *s, const kn_weights *weights, onnx_addition a) {
    const onnx_tensor *t = a.tensor, *whole = t->split_from;
    const kn_tensor *given = replacement(s, weights, t);
    if (!given && !(whole && replacement(s, weights, whole))) return;

    edit added = {a.input < 0 ? REPLACE_NODE : INSERT,
                  a.node->source,
                  t,
                  given ? given : &t->tensor,
                  whole && whole->external,
                  0,
                  NULL};
    if (a.is_first) LIST_PUSH(&s->arena, s->edits, added);
    if (a.input >= 0)
        LIST_PUSH(&s->arena, s->edits, ((edit){RENAME_INPUT, name_in(s, a.node, NODE_INPUT, a.input), .old = t}));
}

static void plan_branches(saver *s, const kn_weights *weights) {
    onnx_branches branches = onnx_adapter_branches(&s->arena, s->source, weights);
    for (int i = 0; i < branches.count; i++) {
        const onnx_branch *b = &branches.items[i];
        LIST_PUSH(&s->arena, s->edits, ((edit){APPEND, b->product->source, .branch = b}));
        LIST_PUSH(&s->arena, s->edits, ((edit){RENAME_OUTPUT, name_in(s, b->product, NODE_OUTPUT, 0), .branch = b}));
    }
}

static int by_place(const void *left, const void *right) {
    const edit *a = left, *b = right;
    if (a->place.at != b->place.at) return a->place.at < b->place.at ? -1 : 1;
    return a->old && b->old ? a->old->number - b->old->number : (int)a->kind - (int)b->kind;
}

/* Returns whether any tensor is external. */
static bool plan_edits(saver *s, const kn_onnx *model, const kn_weights *weights) {
    EACH (t, model->tensors) plan_rewrite(s, weights, t);
    EACH (addition, model->additions) plan_addition(s, weights, addition);
    plan_branches(s, weights);
    if (s->edits.count) qsort(s->edits.items, (size_t)s->edits.count, sizeof *s->edits.items, by_place);

    size_t offset = EXTERNAL_ALIGNMENT;
    bool external = false;
    EACH (e, s->edits) {
        s->edits.items[e_at].offset = offset;
        if (e.external) offset += (size_t)round_up((int64_t)tensor_bytes(&e.old->tensor), EXTERNAL_ALIGNMENT);
        external |= e.external;
    }
    return external;
}

static void put_external_data(saver *s) {
    static const char zeros[EXTERNAL_ALIGNMENT];
    size_t written = put_bytes(&s->data, DATA_MARK, strlen(DATA_MARK));
    EACH (e, s->edits) {
        if (!e.external) continue;
        put_bytes(&s->data, zeros, e.offset - written);
        written = e.offset + put_elements(&s->data, &e);
    }
}

/* Only the model that is about to be replaced may lose its data: a renamed one goes on using the old name. */
static bool is_own_data(const char *path, const char *model_path, void *unused) {
    (void)unused;
    uint8_t location[WIRE_LONGEST_VARINT + PATH_ROOM];
    size_t length = strlen(path_base(path)), head = wire_put_varint(location, length);
    memcpy(location + head, path_base(path), length);
    return file_has_mark(path, DATA_MARK) && file_holds(model_path, SIZE_MAX, location, head + length);
}

static bool save(saver *s, const kn_onnx *model, const kn_weights *weights, const char *path, kn_error *error) {
    if (setjmp(s->arena.trap->jump)) return false;
    bool has_external = plan_edits(s, model, weights);
    if (weights) require_own_weights(s, model, weights);

    if (has_external) {
        s->data_open = file_name_part(path, ".data", is_own_data, NULL, s->data_path, error) &&
                       file_create(&s->data, s->data_path, error);
        if (!s->data_open) return false;
        put_external_data(s);
    }
    s->model_open = file_create(&s->model, path, error);
    if (!s->model_open) return false;
    put_message(s, &s->model, model->source, 0);
    return file_flush(&s->model, error) && (!s->data_open || file_commit(&s->data, error)) &&
           file_commit(&s->model, error);
}

bool kn_onnx_save(const kn_onnx *model, const kn_weights *weights, const char *path, kn_error *error) {
    if (!model) return error_null_handle(error, "model");
    if (!path) return error_set(error, KN_ERROR_INVALID, "the path is NULL");
    if (!weights_keep_all(model->stored, error)) return false;
    trap t = {.error = error};
    saver s = {.arena.trap = &t, .source = model};
    bool saved = save(&s, model, weights, path, error);
    if (s.model_open) file_abandon(&s.model);
    if (s.data_open) file_abandon(&s.data);
    arena_free(&s.arena);
    return saved;
}
