/* Writing Protocol Buffers fields, for the mutator, the seeds and the tests of the limits. */
#pragma once
#include "frontend/onnx/wire.h"
#include "runtime/text.h"
#include <string.h>

static inline void put_varint(text *out, uint64_t value) {
    uint8_t bytes[WIRE_LONGEST_VARINT];
    text_append(out, (const char *)bytes, wire_put_varint(bytes, value));
}

static inline void put_wire(text *out, wire w) { text_append(out, (const char *)w.at, wire_size(w)); }

static inline void put_integer(text *out, uint64_t field, int64_t value) {
    put_varint(out, field << 3 | WIRE_VARINT);
    put_varint(out, (uint64_t)value);
}

static inline void put_bytes(text *out, uint64_t field, const void *data, size_t bytes) {
    put_varint(out, field << 3 | WIRE_BYTES);
    put_varint(out, bytes);
    if (bytes) text_append(out, data, bytes);
}

static inline void put_string(text *out, uint64_t field, const char *s) { put_bytes(out, field, s, strlen(s)); }

/* Empties `message`. */
static inline void put_message(text *out, uint64_t field, text *message) {
    put_bytes(out, field, message->data, message->length);
    kn_free(text_finish(message));
}

/* A ValueInfoProto; `type` is ONNX's number. */
static inline void put_value(text *out, uint64_t field, const char *name, int64_t type, kn_shape shape) {
    text value = {0}, whole_type = {0}, tensor = {0}, dims = {0}, dim = {0};
    for (int d = 0; d < shape.rank; d++) {
        put_integer(&dim, 1, shape.dims[d]);
        put_message(&dims, 1, &dim);
    }
    put_integer(&tensor, 1, type);
    put_message(&tensor, 2, &dims);
    put_message(&whole_type, 1, &tensor);
    put_string(&value, 1, name);
    if (type) put_message(&value, 2, &whole_type);
    kn_free(whole_type.data);
    put_message(out, field, &value);
}
