/* PTX text as tokens, and its numbers. */
#include "floats.h"
#include "ptx/parser.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_in_word(char c) {
    return is_digit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$' || c == '%' || c == '.';
}

/* The length of the space or comment at `text`. */
static size_t gap_at(const char *text) {
    if (text[0] == '/' && text[1] == '/') return strcspn(text, "\n");
    const char *end = text[0] == '/' && text[1] == '*' ? strstr(text + 2, "*/") : NULL;
    if (end) return end + 2 - text;
    return *text == ' ' || *text == '\t' || *text == '\n' || *text == '\r';
}

static size_t token_length(const char *text) {
    size_t length = 0;
    while (is_in_word(text[length])) length++;
    const char *quote = *text == '"' ? strchr(text + 1, '"') : NULL;
    return quote ? (size_t)(quote + 1 - text) : length ? length : 1;
}

void tokenize(parser *p, const char *text) {
    char *word = p->words = zeroed(2 * strlen(text) + 1);
    uint32_t line = 1;
    while (*text) {
        size_t length = gap_at(text);
        if (length) {
            while (length--) line += *text++ == '\n';
            continue;
        }

        length = token_length(text);
        *APPEND(p->tokens) = (token){memcpy(word, text, length), line};
        word += length + 1;
        text += length;
    }
    *APPEND(p->tokens) = (token){"", line};
}

void reject(parser *p, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    uint32_t line = p->tokens.at[p->next ? p->next - 1 : 0].line;
    p->error = complain(p->error ? p->error : CUDA_ERROR_INVALID_PTX, "PTX line %u: %s", line, message);
    longjmp(p->failed, 1);
}

const char *peek(const parser *p) { return p->tokens.at[p->next].text; }

const char *advance(parser *p) {
    if (!*peek(p)) reject(p, "the text ends too soon");
    return p->tokens.at[p->next++].text;
}

bool accept(parser *p, const char *text) {
    bool found = same(peek(p), text);
    p->next += found;
    return found;
}

void expect(parser *p, const char *text) {
    const char *found = advance(p);
    if (!same(found, text)) reject(p, "expected '%s', not '%s'", text, found);
}

bool at_number(const parser *p) { return is_digit(*peek(p)) || *peek(p) == '-'; }

/* 0f and 0d give the bits of an f32 and an f64. */
static uint64_t read_float(parser *p, const char *text, type t) {
    bool is_single = (text[1] | 32) == 'f';
    char *end;
    uint64_t bits = strtoull(text + 2, &end, 16);
    if (*end || end - text != (is_single ? 10 : 18)) reject(p, "'%s' is no number", text);

    if (is_single ? t == F32 || t == B32 : t == F64 || t == B64) return bits;
    if (t == F32) return from_f32((float)f64(bits));
    if (t == F64) return from_f64(f32(bits));
    reject(p, "'%s' does not have the type that is needed", text);
}

uint64_t read_number(parser *p, type t) {
    bool negative = accept(p, "-");
    const char *text = advance(p);
    if (!negative && text[0] == '0' && ((text[1] | 32) == 'f' || (text[1] | 32) == 'd')) return read_float(p, text, t);

    char *end;
    uint64_t value = strtoull(text, &end, 0);
    if (!is_digit(*text) || end[*end == 'U'] || is_float(t)) reject(p, "'%s' is not the number that is needed", text);
    if (t == PRED) return value ? UINT64_MAX : 0;
    return negative ? -value : value;
}

type type_named(const char *name) {
    static const char *const names[] = {"pred", "b8",  "b16", "b32", "b64", "u8",  "u16", "u32",  "u64",
                                        "s8",   "s16", "s32", "s64", "f16", "f32", "f64", "f16x2"};
    type t = 0;
    while (t < NO_TYPE && !same(names[t], name)) t++;
    return t;
}
