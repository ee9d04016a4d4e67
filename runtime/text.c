#include "runtime/text.h"
#include "runtime/host/locale.h"
#include "runtime/memory.h"
#include <errno.h>
#include <math.h>
#include <string.h>

static bool reserve(text *t, size_t more) {
    if (t->failed) return false;
    if (t->length + more < t->capacity) return true;
    size_t capacity = 2 * (t->length + more) + 64;
    char *data = memory_alloc(capacity);
    if (!data) {
        t->failed = true;
        return false;
    }
    if (t->length) memcpy(data, t->data, t->length);
    kn_free(t->data);
    t->data = data;
    t->capacity = capacity;
    return true;
}

void text_append(text *t, const char *data, size_t bytes) {
    if (!reserve(t, bytes)) return;
    memcpy(t->data + t->length, data, bytes);
    t->length += bytes;
    t->data[t->length] = '\0';
}

void text_printf(text *t, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int bytes = plain_format(NULL, 0, format, arguments);
    va_end(arguments);
    if (bytes < 0 || !reserve(t, (size_t)bytes)) return;
    va_start(arguments, format);
    t->length += (size_t)plain_format(t->data + t->length, (size_t)bytes + 1, format, arguments);
    va_end(arguments);
}

void text_real(text *t, double value, bool is_double) {
    if (isnan(value)) {
        text_printf(t, "nan");
        return;
    }
    size_t start = t->length;
    for (int precision = 6; precision <= 17; precision++) {
        t->length = start;
        text_printf(t, "%.*g", precision, value);
        if (t->failed || plain_number(t->data + start, NULL, is_double) == (is_double ? value : (float)value)) break;
    }
}

bool text_read_real(const char *digits, bool is_double, double *value) {
    char *end;
    errno = 0;
    *value = plain_number(digits, &end, is_double);
    return end != digits && !*end && !(errno == ERANGE && isinf(*value));
}

bool text_read_integer(const char *digits, bool *negative, uint64_t *magnitude) {
    *negative = *digits == '-';
    *magnitude = 0;
    digits += *digits == '-' || *digits == '+';
    for (const char *at = digits; *at; at++)
        if (*at < '0' || *at > '9' || __builtin_mul_overflow(*magnitude, 10, magnitude) ||
            __builtin_add_overflow(*magnitude, *at - '0', magnitude))
            return false;
    return *digits != '\0';
}

void text_quoted(text *t, const char *string) {
    text_append(t, "\"", 1);
    for (const char *at = string; *at; at++) {
        unsigned char c = (unsigned char)*at;
        if (c == '"' || c == '\\') text_append(t, "\\", 1);
        if (c >= ' ' && c <= '~')
            text_append(t, at, 1);
        else
            text_printf(t, "\\x%02x", c);
    }
    text_append(t, "\"", 1);
}

char *text_finish(text *t) {
    text_append(t, "", 0);
    char *string = t->failed ? NULL : t->data;
    if (!string) kn_free(t->data);
    *t = (text){0};
    return string;
}
