/* Mutations that keep text well formed, so that most of them reach what lies behind the parser. */
#include "runtime/memory.h"
#include "tests/fuzz/fuzz.h"
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct span {
    size_t start, length;
} span;

int64_t mutate_number(int64_t old, uint64_t *state) {
    static const int edges[] = {7, 8, 10, 15, 16, 20, 24, 30, 31, 32, 36, 40, 44, 47, 48, 62, 63};
    uint64_t edge = (UINT64_C(1) << edges[below(state, COUNT_OF(edges))]) + below(state, 3) - 1;
    switch (below(state, 8)) {
    case 0: return (int64_t)((uint64_t)old + 1);
    case 1: return (int64_t)((uint64_t)old - 1);
    case 2: return (int64_t)below(state, 2);
    case 3: return (int64_t)below(state, 12) - 3;
    case 4: return (int64_t)below(state, 300);
    case 5: return (int64_t)(below(state, 2) ? -edge : 2 * (uint64_t)old);
    default: return (int64_t)edge;
    }
}

size_t splice(uint8_t *data, size_t bytes, size_t room, size_t start, size_t length, const void *other, size_t count) {
    if (bytes - length + count > room) return bytes;
    void *copy = memcpy(malloc(count + 1), other, count);
    memmove(data + start + count, data + start + length, bytes - start - length);
    memcpy(data + start, copy, count);
    free(copy);
    return bytes - length + count;
}

const char *related_word(const word_family *families, const void *word, size_t *length, uint64_t *state) {
    const char *chosen = NULL;
    for (size_t matches = 0; *families; families++) {
        const char *drawn = NULL;
        bool has_it = false;
        size_t count = 0;
        for (const char *at = *families; *at; at += strspn(at, " ")) {
            size_t size = strcspn(at, " ");
            has_it |= size == *length && memcmp(at, word, size) == 0;
            if (below(state, ++count) == 0) drawn = at;
            at += size;
        }
        if (has_it && (!matches++ || below(state, 8) == 0)) chosen = drawn;
    }
    if (chosen) *length = strcspn(chosen, " ");
    return chosen;
}

static bool in_word(uint8_t c) { return isalnum(c) || (c && strchr("_.-%@", c)); }

/* The first word or symbol from `at` on. */
static span token_from(const uint8_t *data, size_t bytes, size_t at) {
    while (at < bytes && isspace(data[at])) at++;
    size_t end = at;
    while (end < bytes && in_word(data[end])) end++;
    return (span){at, end > at || at == bytes ? end - at : 1};
}

/* One that starts with `sign`, or if that is 0 any word or byte order. */
static span random_token(const uint8_t *data, size_t bytes, uint8_t sign, uint64_t *state) {
    span chosen = {0, 0};
    size_t count = 0;
    for (span t = {0, 0}; (t = token_from(data, bytes, t.start + t.length)).length;) {
        uint8_t first = data[t.start];
        if ((sign ? first == sign : in_word(first) || first == '<') && below(state, ++count) == 0) chosen = t;
    }
    return chosen;
}

static span line_around(const uint8_t *data, size_t bytes, size_t at) {
    size_t start = at, end = at;
    while (start && data[start - 1] != '\n') start--;
    while (end < bytes && data[end++] != '\n') continue;
    return (span){start, end - start};
}

/* Shapes and types stay consistent if a word changes wherever it stands. */
static size_t replace_all(uint8_t *data, size_t bytes, size_t room, span old, const char *word, size_t length) {
    char sought[32];
    if (old.length > sizeof sought) return bytes;
    memcpy(sought, data + old.start, old.length);
    bool in_braces = false;
    for (span t = {0, 0}; (t = token_from(data, bytes, t.start + t.length)).length && data[t.start];) {
        in_braces = data[t.start] == '{' || (in_braces && !strchr("}\"'", data[t.start]));
        if (t.length != old.length || memcmp(data + t.start, sought, t.length) != 0) continue;
        if ((in_braces && old.length == 1) || t.start == strlen("kiln ") || bytes + length > room) continue;
        bytes = splice(data, bytes, room, t.start, t.length, word, length);
        t.length = length;
    }
    return bytes;
}

static size_t mutate_token(uint8_t *data, size_t bytes, size_t room, const word_family *families, uint64_t *state) {
    span t = random_token(data, bytes, 0, state);
    char digits[32] = "", *end;
    memcpy(digits, data + t.start, t.length < sizeof digits ? t.length : 0);
    int64_t number = strtoll(digits, &end, 10);
    size_t length = t.length;
    const char *word = digits;
    if (end != digits)
        length = (size_t)snprintf(digits, sizeof digits, "%" PRId64, mutate_number(number, state));
    else if (!(word = related_word(families, data + t.start, &length, state))) {
        span other = random_token(data, below(state, 4) ? t.start : bytes, data[t.start], state);
        return splice(data, bytes, room, t.start, t.length, data + other.start, other.length);
    }
    return below(state, 2) ? replace_all(data, bytes, room, t, word, length)
                           : splice(data, bytes, room, t.start, t.length, word, length);
}

/* Repeats a line further down. If it defines a value, the copy gets a new name and the lines after it use that. */
static size_t repeat_line(uint8_t *data, size_t bytes, size_t room, span line, uint64_t *state) {
    size_t end = line.start + line.length, at = line_around(data, bytes, end + below(state, bytes - end)).start;
    size_t grown = splice(data, bytes, room, at, 0, data + line.start, line.length);
    span name = token_from(data + at, grown - at, 0);
    if (grown == bytes || !name.length || data[at + name.start] != '%') return grown;
    char fresh[16];
    int length = snprintf(fresh, sizeof fresh, "%%n%zu", below(state, 1000));
    return at + replace_all(data + at, grown - at, room - at, name, fresh, (size_t)length);
}

size_t mutate_text(uint8_t *data, size_t bytes, size_t room, const word_family *families, uint64_t *state) {
    if (!bytes) return LLVMFuzzerMutate(data, bytes, room);
    span t = random_token(data, bytes, 0, state), line = line_around(data, bytes, t.start);
    switch (below(state, 12)) {
    case 0: return splice(data, bytes, room, line.start, line.length, "", 0);
    case 1: return repeat_line(data, bytes, room, line, state);
    case 2: return splice(data, bytes, room, t.start, t.length + (t.start + t.length < bytes), "", 0);
    case 3: {
        size_t grown = splice(data, bytes, room, t.start, 0, ",", 1);
        return splice(data, grown, room, t.start, 0, data + t.start + (grown - bytes), t.length);
    }
    default: return mutate_token(data, bytes, room, families, state);
    }
}

size_t mutate_header(uint8_t *data, size_t bytes, size_t room, size_t start, size_t width, const word_family *families,
                     uint64_t *state) {
    size_t length = 0, first = start + width;
    if (bytes >= first) memcpy(&length, data + start, width);
    if (bytes < first || length > bytes - first || !length || below(state, 4) == 0)
        return LLVMFuzzerMutate(data, bytes, room);
    size_t spare = length + room - bytes;
    uint8_t *header = memcpy(malloc(spare), data + first, length);
    size_t changed =
        below(state, 4) ? mutate_text(header, length, spare, families, state) : LLVMFuzzerMutate(header, length, spare);
    bytes = splice(data, bytes, room, first, length, header, changed);
    memcpy(data + start, &changed, width);
    free(header);
    return bytes;
}
