/* Mutations of an ONNX model that keep its messages well formed. */
#include "tests/fuzz/mutators/protobuf.h"
#include "runtime/memory.h"
#include "tests/fuzz/fuzz.h"

typedef enum kind {
    LEAF,
    MODEL,
    GRAPH,
    NODE,
    ATTRIBUTE,
    TENSOR,
    VALUE,
    TYPE,
    TENSOR_TYPE,
    SHAPE,
    FUNCTION,
    PLAIN
} kind;
enum { MOST_FIELDS = 4096, DEEPEST = 40, RAW_DATA = 9 };

/* Which fields of onnx.proto are messages. */
static kind kind_of(kind parent, const wire_field *f) {
    static const kind inner[][26] = {[MODEL] = {[7] = GRAPH, [8] = PLAIN, [25] = FUNCTION},
                                     [GRAPH] = {[1] = NODE, [5] = TENSOR, [11] = VALUE, [12] = VALUE},
                                     [NODE] = {[5] = ATTRIBUTE},
                                     [ATTRIBUTE] = {[5] = TENSOR, [6] = GRAPH},
                                     [TENSOR] = {[13] = PLAIN},
                                     [VALUE] = {[2] = TYPE},
                                     [TYPE] = {[1] = TENSOR_TYPE},
                                     [TENSOR_TYPE] = {[2] = SHAPE},
                                     [SHAPE] = {[1] = PLAIN},
                                     [FUNCTION] = {[7] = NODE, [9] = PLAIN, [11] = ATTRIBUTE},
                                     [PLAIN] = {0}};
    return f->type == WIRE_BYTES && f->number < 26 ? inner[parent][f->number] : LEAF;
}

typedef struct field {
    wire_field f;
    kind parent;
    int outer; /* the field that holds it, or -1 */
} field;

typedef struct mutator {
    trap trap;
    uint64_t *state;
    const word_family *families;
    int count;
    field fields[MOST_FIELDS];
} mutator;

static void list_fields(mutator *m, wire message, kind parent, int outer, int depth) {
    for (wire_field f; m->count < MOST_FIELDS && wire_next(&m->trap, &message, &f);) {
        m->fields[m->count++] = (field){f, parent, outer};
        if (kind_of(parent, &f) && depth < DEEPEST)
            list_fields(m, f.payload, kind_of(parent, &f), m->count - 1, depth + 1);
    }
}

static bool is_well_formed(mutator *m, wire model) {
    if (setjmp(m->trap.jump)) return false;
    list_fields(m, model, MODEL, -1, 0);
    return m->count > 0;
}

/* Numbers and data make shapes and settings, so they are picked more often than names and messages. */
static const field *pick(mutator *m) {
    for (;;) {
        const field *x = &m->fields[below(m->state, (size_t)m->count)];
        bool is_data = x->parent == TENSOR && x->f.number == RAW_DATA;
        bool is_setting =
            x->f.type != WIRE_BYTES && (x->parent == PLAIN || (x->parent == ATTRIBUTE && x->f.number < 20));
        if (is_data || is_setting || below(m->state, 4) == 0) return x;
    }
}

/* A field of the same sort; the names of a node's inputs and outputs are one sort. */
static const field *pick_alike(mutator *m, const field *x) {
    const field *chosen = x;
    size_t count = 0;
    for (const field *y = m->fields; y < m->fields + m->count; y++) {
        bool alike = y->f.number == x->f.number || (x->parent == NODE && x->f.number + y->f.number == 3);
        if (alike && y != x && y->parent == x->parent && below(m->state, ++count) == 0) chosen = y;
    }
    return chosen;
}

static void put_changed_bytes(mutator *m, text *out, const field *x) {
    static const float reals[] = {0, -1, 0.5F, 3, 1e-30F, 1e9F, 3e38F, 1.0F / 0.0F, 0.0F / 0.0F};
    uint8_t bytes[512];
    size_t size = wire_size(x->f.payload), length = size;
    const char *word = related_word(m->families, x->f.payload.at, &length, m->state);
    if (word || size > sizeof bytes) {
        put_bytes(out, x->f.number, word, word ? length : 0);
        return;
    }
    memcpy(bytes, x->f.payload.at, size);
    if (x->parent == TENSOR && x->f.number == RAW_DATA && size >= 4) {
        int64_t number;
        uint8_t *at = bytes + 8 * below(m->state, size / 8);
        if (size % 8 || below(m->state, 4) == 0) {
            memcpy(bytes + 4 * below(m->state, size / 4), &reals[below(m->state, COUNT_OF(reals))], 4);
        } else {
            memcpy(&number, at, 8);
            memcpy(at, &(int64_t){mutate_number(number, m->state)}, 8);
        }
    } else {
        size = LLVMFuzzerMutate(bytes, size, sizeof bytes);
    }
    put_bytes(out, x->f.number, bytes, size);
}

static void put_changed(mutator *m, text *out, const field *x) {
    size_t choice = below(m->state, 8);
    bool is_name = x->parent == NODE && x->f.number <= 2;
    if (choice == 0) return;
    if (choice == 1) {
        put_wire(out, x->f.whole);
        put_wire(out, pick_alike(m, x)->f.whole);
    } else if (x->f.type == WIRE_VARINT) {
        put_integer(out, x->f.number, mutate_number((int64_t)x->f.value, m->state));
    } else if (x->f.type != WIRE_BYTES) {
        put_wire(out, x->f.whole);
        out->data[out->length - 1] = (char)next_random(m->state); /* a float's sign and exponent */
    } else if (is_name || kind_of(x->parent, &x->f)) {
        wire other = pick_alike(m, x)->f.payload;
        put_bytes(out, x->f.number, other.at, wire_size(other));
    } else {
        put_changed_bytes(m, out, x);
    }
}

static bool is_dimension(const mutator *m, const field *x) {
    return x->parent == PLAIN && x->f.type == WIRE_VARINT && m->fields[x->outer].parent == SHAPE;
}

/* Writes the fields of the message that `outer` holds, from `*next` on. Shapes stay consistent if a size changes in all
 * of them, so `size` replaces each dimension that equals the chosen field, unless it is NULL. */
static void put_fields(mutator *m, text *out, int outer, int *next, const field *chosen, const int64_t *size) {
    while (*next < m->count && m->fields[*next].outer == outer) {
        const field *x = &m->fields[(*next)++];
        bool has_fields = *next < m->count && m->fields[*next].outer == *next - 1;
        text inner = {0};
        if (has_fields) put_fields(m, &inner, *next - 1, next, chosen, size);
        if (size && is_dimension(m, x) && x->f.value == chosen->f.value)
            put_integer(out, x->f.number, *size);
        else if (x == chosen)
            put_changed(m, out, x);
        else if (has_fields)
            put_message(out, x->f.number, &inner);
        else
            put_wire(out, x->f.whole);
        kn_free(inner.data);
    }
}

size_t mutate_model(uint8_t *data, size_t bytes, size_t room, const word_family *families, uint64_t *state) {
    static mutator m;
    m.state = state;
    m.families = families;
    m.count = 0;
    if (!is_well_formed(&m, (wire){data, data + bytes})) return LLVMFuzzerMutate(data, bytes, room);
    const field *x = pick(&m);
    int64_t size = mutate_number((int64_t)x->f.value, state);
    text model = {0};
    text_append(&model, "", 0);
    put_fields(&m, &model, -1, &(int){0}, x, is_dimension(&m, x) && below(state, 4) ? &size : NULL);
    bytes = splice(data, bytes, room, 0, bytes, model.data, model.length);
    kn_free(model.data);
    return bytes;
}
