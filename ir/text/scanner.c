/* From the bytes of .kiln text, which need no terminator, to words, strings and numbers. */
#include "ir/text/scanner.h"
#include "runtime/text.h"
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static bool starts_with(const char *text, size_t bytes, const char *mark) {
    return bytes >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0;
}

void scan_start(scanner *s, const char *text, size_t bytes) {
    s->end = text + bytes;
    const char *first = text + (starts_with(text, bytes, "\xef\xbb\xbf") ? 3 : 0);
    s->next = s->token = (position){first, first, 1};
    if (starts_with(text, bytes, "\xff\xfe") || starts_with(text, bytes, "\xfe\xff"))
        scan_fail(s, "the text is UTF-16; save it as UTF-8");
}

void scan_fail_as(scanner *s, kn_status status, const char *format, ...) {
    char what[sizeof(kn_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    int64_t column = 1; /* in characters, as editors count */
    for (const char *at = s->token.line_start; at < s->token.at; at++) column += (*at & 0xc0) != 0x80;
    trap_raise(s->arena->trap, status, "%s%s%" PRId64 ":%" PRId64 ": %s", s->path ? s->path : "", s->path ? ":" : "",
               s->token.line, column, what);
}

static bool is_line_end(char c) { return c == '\n' || c == '\r'; }

static size_t word_length(const scanner *s, const char *start) {
    const char *at = start;
    while (at < s->end && ((*at >= 'a' && *at <= 'z') || (*at >= 'A' && *at <= 'Z') || (*at >= '0' && *at <= '9') ||
                           *at == '_' || *at == '.' || *at == '+' || *at == '-'))
        at++;
    return (size_t)(at - start);
}

void scan_expected(scanner *s, const char *what) {
    const char *at = s->token.at;
    if (at == s->end) scan_fail(s, "expected %s, but the text ends here: it may be cut short", what);
    if (is_line_end(*at)) scan_fail(s, "expected %s, but the line ends", what);
    if (*at < ' ' || *at > '~') scan_fail(s, "expected %s, but found the byte 0x%02x", what, (unsigned char)*at);
    scan_fail(s, "expected %s, but found '%.*s'", what, (int)min64(max64((int64_t)word_length(s, at), 1), 40), at);
}

int scan_peek(scanner *s) {
    const char *at = s->next.at;
    while (at < s->end && (*at == ' ' || *at == '\t')) at++;
    if (at < s->end && *at == '#')
        while (at < s->end && !is_line_end(*at)) at++;
    s->next.at = at;
    s->token = s->next;
    return at == s->end ? -1 : is_line_end(*at) ? '\n' : (unsigned char)*at;
}

bool scan_accept(scanner *s, char symbol) {
    if (scan_peek(s) != symbol) return false;
    s->next.at++;
    return true;
}

void scan_expect(scanner *s, char symbol) {
    if (!scan_accept(s, symbol)) scan_expected(s, (char[]){'\'', symbol, '\'', '\0'});
}

bool scan_keyword(scanner *s, const char *keyword) {
    scan_peek(s);
    size_t length = word_length(s, s->next.at);
    if (length != strlen(keyword) || memcmp(s->next.at, keyword, length) != 0) return false;
    s->next.at += length;
    return true;
}

void scan_blank_lines(scanner *s) {
    while (scan_peek(s) == '\n') {
        const char *after = s->next.at + (starts_with(s->next.at, (size_t)(s->end - s->next.at), "\r\n") ? 2 : 1);
        s->next = (position){after, after, s->next.line + 1};
    }
}

void scan_line_end(scanner *s) {
    int next = scan_peek(s);
    if (next != '\n' && next != -1) scan_expected(s, "the end of the line");
    scan_blank_lines(s);
}

const char *scan_word(scanner *s, const char *what) {
    scan_peek(s);
    size_t length = word_length(s, s->next.at);
    if (!length) scan_expected(s, what);
    if (length > LONGEST_WORD) scan_fail(s, "a name or number may have at most %d characters", LONGEST_WORD);
    memcpy(s->word, s->next.at, length);
    s->word[length] = '\0';
    s->next.at += length;
    return s->word;
}

static int hex_digit(char c) {
    return c >= '0' && c <= '9'   ? c - '0'
           : c >= 'a' && c <= 'f' ? c - 'a' + 10
           : c >= 'A' && c <= 'F' ? c - 'A' + 10
                                  : -1;
}

/* `*at` is the backslash, and is left at the escape's last character. The closing quote ends any look ahead. */
static char unescape(scanner *s, const char **at) {
    const char *escape = (*at)++;
    if (escape[1] == '"' || escape[1] == '\\') return escape[1];
    if (escape[1] == 'x' && hex_digit(escape[2]) >= 0 && hex_digit(escape[3]) >= 0) {
        *at += 2;
        return (char)(16 * hex_digit(escape[2]) + hex_digit(escape[3]));
    }
    s->token.at = escape;
    scan_fail(s, "the only escapes are \\\", \\\\ and \\xHH");
}

const char *scan_string(scanner *s) {
    if (!scan_accept(s, '"')) scan_expected(s, "a string in double quotes");
    const char *close = s->next.at;
    for (bool escaped = false; close < s->end && !is_line_end(*close) && (escaped || *close != '"'); close++)
        escaped = !escaped && *close == '\\';
    if (close == s->end || *close != '"') scan_fail(s, "the string has no closing quote");
    char *string = arena_alloc(s->arena, (size_t)(close - s->next.at) + 1), *out = string;
    for (const char *at = s->next.at; at < close; at++)
        if (!(*out++ = *at == '\\' ? unescape(s, &at) : *at)) scan_fail(s, "a string may not hold a zero byte");
    s->next.at = close + 1;
    return string;
}

static uint64_t scan_integer_as(scanner *s, kn_dtype dtype) {
    bool negative;
    uint64_t magnitude;
    const char *digits = scan_word(s, "an integer");
    if (!text_read_integer(digits, &negative, &magnitude) ||
        magnitude > (negative ? -scalar_lowest(dtype).u : scalar_highest(dtype).u))
        scan_fail(s, "'%s' is not an integer that fits %s", digits, kn_dtype_name(dtype));
    return negative ? -magnitude : magnitude;
}

int64_t scan_integer(scanner *s) { return (int64_t)scan_integer_as(s, KN_I64); }

uint64_t scan_hexadecimal(scanner *s) {
    const char *what = "0x and up to 16 hexadecimal digits", *word = scan_word(s, what);
    if (strncmp(word, "0x", 2) != 0 || !word[2] || strlen(word) > 18) scan_expected(s, what);
    uint64_t value = 0;
    for (const char *at = word + 2; *at; at++) {
        if (hex_digit(*at) < 0) scan_expected(s, what);
        value = value << 4 | (uint64_t)hex_digit(*at);
    }
    return value;
}

uint64_t scan_number(scanner *s, kn_dtype dtype) {
    if (!dtype_is_float(dtype)) return scan_integer_as(s, dtype);
    const char *digits = scan_word(s, "a number");
    double value;
    uint64_t bits = 0;
    bool read = text_read_real(digits, dtype != KN_F32, &value);
    if (read) scalar_store(dtype, &bits, 0, (scalar){.f = value});
    if (!read || (isinf(scalar_load(dtype, &bits, 0).f) && !isinf(value)))
        scan_fail(s, "'%s' is not a number that fits %s", digits, kn_dtype_name(dtype));
    if (!isnan(value) || !scan_accept(s, ':')) return bits;
    bits = scan_hexadecimal(s);
    if (bits >> (dtype_bits(dtype) - 1) > 1 || !isnan(scalar_load(dtype, &bits, 0).f))
        scan_fail(s, "these are not the bits of a NaN in %s", kn_dtype_name(dtype));
    return bits;
}
