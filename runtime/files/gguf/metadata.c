/* GGUF's typed values, as a set's strings: a string as it is, and anything else as JSON. */
#include "runtime/files/gguf/reader.h"
#include "runtime/text.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { STRING = 8, ARRAY = 9, VALUE_TYPES = 13 };
enum { DEEPEST_ARRAY = 32, SMALLEST_ENTRY_BYTES = 14 };

/* A string and an array start with 8 bytes or more. */
static const kn_dtype number_types[VALUE_TYPES] = {KN_U8,   KN_I8,  KN_U16, KN_I16, KN_U32, KN_I32, KN_F32,
                                                   KN_BOOL, KN_U64, KN_U64, KN_U64, KN_I64, KN_F64};

typedef struct entry {
    gguf_reader *r;
    const char *key;
    text value;
} entry;

static int read_type(entry *e) {
    uint64_t type = gguf_number(e->r, 4);
    if (type < VALUE_TYPES) return (int)type;
    gguf_fail(e->r, KN_ERROR_FORMAT, "the metadata for \"%s\" has the unknown type %" PRIu64, e->key, type);
    return 0;
}

static void append_number(entry *e, kn_dtype type) {
    uint64_t bits = gguf_number(e->r, kn_dtype_size(type));
    scalar number = scalar_load(type, &bits, 0);
    if (type == KN_BOOL)
        text_printf(&e->value, number.u ? "true" : "false");
    else if (dtype_is_signed(type))
        text_printf(&e->value, "%" PRId64, number.i);
    else if (dtype_is_unsigned(type))
        text_printf(&e->value, "%" PRIu64, number.u);
    else if (isfinite(number.f))
        text_real(&e->value, number.f, type == KN_F64);
    else
        text_printf(&e->value, "%s", isnan(number.f) ? "NaN" : number.f < 0 ? "-Infinity" : "Infinity");
}

/* The length of the well-formed UTF-8 character at `c`, or 0. */
static size_t character_bytes(const uint8_t *c, size_t room) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*c < 0x80) return 1;
    size_t length = *c >= 0xf0 ? 4 : *c >= 0xe0 ? 3 : 2;
    if (*c < 0xc0 || *c >= 0xf8 || length > room) return 0;

    uint32_t code = *c & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (c[i] >> 6 != 2) return 0;
        code = code << 6 | (c[i] & 0x3fU);
    }
    return code >= least[length] && code <= 0x10ffff && code >> 11 != 0x1b ? length : 0;
}

/* Some vocabularies have bytes that are not UTF-8. Each becomes a lone surrogate, as in Python's "surrogateescape". */
static void append_quoted(text *out, const char *string, size_t bytes) {
    text_append(out, "\"", 1);
    for (size_t i = 0, length; i < bytes; i += length ? length : 1) {
        uint8_t c = (uint8_t)string[i];
        length = character_bytes((const uint8_t *)string + i, bytes - i);
        if (c == '"' || c == '\\') text_append(out, "\\", 1);
        if (length && c >= ' ')
            text_append(out, string + i, length);
        else
            text_printf(out, "\\u%04x", length ? c : 0xdc00U + c);
    }
    text_append(out, "\"", 1);
}

static void append_string(entry *e, bool in_array) {
    uint64_t length = gguf_number(e->r, 8);
    const char *string = gguf_take(e->r, length);
    if (!string) return;

    if (in_array)
        append_quoted(&e->value, string, length);
    else if (memchr(string, 0, length))
        gguf_fail(e->r, KN_ERROR_UNSUPPORTED, "the metadata for \"%s\" is a string with a zero byte", e->key);
    else
        text_append(&e->value, string, length);
}

static void append_value(entry *e, int type, int depth);

static void append_array(entry *e, int depth) {
    if (depth == DEEPEST_ARRAY)
        gguf_fail(e->r, KN_ERROR_UNSUPPORTED, "the metadata for \"%s\" has arrays more than %d deep", e->key, depth);
    int type = read_type(e);
    uint64_t count = gguf_number(e->r, 8);
    if (!gguf_has_room(e->r, count, kn_dtype_size(number_types[type]), "elements in an array")) return;

    text_append(&e->value, "[", 1);
    for (uint64_t i = 0; i < count && !e->r->failed && !e->value.failed; i++) {
        if (i) text_append(&e->value, ",", 1);
        append_value(e, type, depth + 1);
    }
    text_append(&e->value, "]", 1);
}

static void append_value(entry *e, int type, int depth) {
    if (type == STRING)
        append_string(e, depth > 0);
    else if (type == ARRAY)
        append_array(e, depth);
    else
        append_number(e, number_types[type]);
}

static void read_entry(gguf_reader *r, kn_weights *file) {
    entry e = {r, gguf_name(r), {0}};
    if (!e.key) return;
    if (kn_weights_metadata(file, e.key)) gguf_fail(r, KN_ERROR_FORMAT, "the metadata has \"%s\" twice", e.key);
    if (after_prefix(e.key, OWN_PREFIX))
        gguf_fail(r, KN_ERROR_FORMAT, "the key \"%s\" starts with \"" OWN_PREFIX "\", as only Kiln's own may", e.key);

    append_value(&e, read_type(&e), 0);
    if (!r->failed && (e.value.failed || !weights_put_metadata(file, e.key, e.value.data, NULL)))
        gguf_fail(r, KN_ERROR_MEMORY, "the metadata");
    kn_free(e.value.data);
}

bool gguf_read_metadata(gguf_reader *r, uint64_t count, kn_weights *file) {
    if (!gguf_has_room(r, count, SMALLEST_ENTRY_BYTES, "entries of metadata")) return false;

    r->place = "the metadata";
    for (uint64_t i = 0; i < count && !r->failed; i++) read_entry(r, file);
    return !r->failed;
}

int64_t gguf_natural(const kn_weights *file, const char *key, int64_t fallback) {
    const char *digits = kn_weights_metadata(file, key);
    if (!digits) return fallback;

    bool negative;
    uint64_t number;
    return text_read_integer(digits, &negative, &number) && !negative && number <= INT64_MAX ? (int64_t)number : -1;
}
