#include "runtime/files/gguf/reader.h"
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool gguf_fail(gguf_reader *r, kn_status status, const char *format, ...) {
    if (r->failed) return false;
    r->failed = true;
    if (status == KN_ERROR_MEMORY) return error_no_memory(r->error);

    char message[sizeof r->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return error_set(r->error, status, "%s", message);
}

const char *gguf_take(gguf_reader *r, uint64_t bytes) {
    if (bytes > r->size - r->at)
        gguf_fail(r, KN_ERROR_FORMAT, "the file is cut short: it has %zu bytes, and %s needs %" PRIu64 " at byte %zu",
                  r->size, r->place, bytes, r->at);
    if (r->failed) return NULL;

    r->at += bytes;
    return r->data + r->at - bytes;
}

uint64_t gguf_number(gguf_reader *r, size_t bytes) {
    uint64_t number = 0;
    const char *start = gguf_take(r, bytes);
    if (start) memcpy(&number, start, bytes);
    return number;
}

bool gguf_has_room(gguf_reader *r, uint64_t count, size_t bytes, const char *things) {
    if (count > (r->size - r->at) / bytes)
        gguf_fail(r, KN_ERROR_FORMAT, "the file is cut short: it has %zu bytes, and %s claims %" PRIu64 " %s", r->size,
                  r->place, count, things);
    return !r->failed;
}

const char *gguf_name(gguf_reader *r) {
    uint64_t length = gguf_number(r, 8);
    const char *start = gguf_take(r, length);
    if (start && (!length || memchr(start, 0, length)))
        gguf_fail(r, KN_ERROR_FORMAT, "a name in %s, at byte %zu, is empty or has a zero byte", r->place,
                  r->at - (size_t)length);
    if (!start || r->failed) return NULL;

    char *name = arena_alloc(&r->arena, length + 1);
    if (!name) gguf_fail(r, KN_ERROR_MEMORY, "a name");
    return name ? memcpy(name, start, length) : NULL;
}
