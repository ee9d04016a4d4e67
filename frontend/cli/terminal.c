/* A model's names may be any bytes, and a terminal takes some of them for commands. */
#include "frontend/cli/cli.h"

/* The bytes of the UTF-8 character that starts here; 0 if none does. */
static int character_bytes(const unsigned char *c) {
    int bytes = *c < 0x80 ? 1 : *c < 0xc2 ? 0 : *c < 0xe0 ? 2 : *c < 0xf0 ? 3 : *c < 0xf5 ? 4 : 0;
    int low = *c == 0xe0 ? 0xa0 : *c == 0xf0 ? 0x90 : 0x80, high = *c == 0xed ? 0x9f : *c == 0xf4 ? 0x8f : 0xbf;
    for (int i = 1; i < bytes; i++, low = 0x80, high = 0xbf)
        if (c[i] < low || c[i] > high) return 0;
    return bytes;
}

static int code_point(const unsigned char *c, int bytes) {
    int code = bytes == 1 ? *c : *c & 0x7f >> bytes;
    for (int i = 1; i < bytes; i++) code = code << 6 | (c[i] & 0x3f);
    return code;
}

/* The C0 and C1 controls, and the characters that break a line or turn its direction. */
static bool is_control(int code) {
    return code < ' ' || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

char *escape_controls(const char *text, const char *kept) {
    enum { ESCAPE_BYTES = sizeof "\\xHH" - 1 };
    char *escaped = malloc(ESCAPE_BYTES * strlen(text) + 1), *end = escaped;
    if (!escaped) return NULL;

    for (const unsigned char *c = (const unsigned char *)text; *c;) {
        int bytes = character_bytes(c);
        if (bytes && (!is_control(code_point(c, bytes)) || strchr(kept, *c))) {
            end = mempcpy(end, c, (size_t)bytes);
            c += bytes;
        } else { /* the rest of a longer character is then no UTF-8, and is escaped in turn */
            end += snprintf(end, ESCAPE_BYTES + 1, "\\x%02x", *c++);
        }
    }
    *end = '\0';
    return escaped;
}

static const char *kept_until_the_end(char *escaped) {
    if (!escaped) fail("out of memory");
    const char *copy = format("%s", escaped);
    free(escaped);
    return copy;
}

const char *printable(const char *text) { return kept_until_the_end(escape_controls(text, "")); }
const char *printable_lines(const char *text) { return kept_until_the_end(escape_controls(text, "\n\t")); }

void print_json_string(const char *text) {
    enum { REPLACEMENT = 0xfffd };
    putchar('"');
    for (const unsigned char *c = (const unsigned char *)text; *c;) {
        int bytes = character_bytes(c), code = bytes ? code_point(c, bytes) : REPLACEMENT;
        if (!bytes || is_control(code) || code == '"' || code == '\\')
            printf("\\u%04x", code);
        else
            fwrite(c, 1, (size_t)bytes, stdout);
        c += bytes ? bytes : 1;
    }
    putchar('"');
}
