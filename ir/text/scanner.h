/* The tokens of .kiln text. An error leaves through the arena's trap, with the line and column of the last token. */
#pragma once
#include "runtime/dtype.h"
#include "runtime/memory.h"

typedef struct position {
    const char *line_start, *at;
    int64_t line;
} position;

enum { LONGEST_WORD = 255 };

typedef struct scanner {
    const char *path; /* NULL for text from memory */
    arena *arena;
    const char *end;
    position next, token;
    char word[LONGEST_WORD + 1];
} scanner;

void scan_start(scanner *s, const char *text, size_t bytes);
_Noreturn void scan_fail_as(scanner *s, kn_status status, const char *format, ...) PRINTF_LIKE(3);
#define scan_fail(s, ...) scan_fail_as(s, KN_ERROR_FORMAT, __VA_ARGS__)
/* "expected WHAT, but found ..." */
_Noreturn void scan_expected(scanner *s, const char *what);

/* Skips blanks and a comment, and returns the next byte without taking it: '\n' for any line end, -1 at the end. */
int scan_peek(scanner *s);
bool scan_accept(scanner *s, char symbol);
void scan_expect(scanner *s, char symbol);
bool scan_keyword(scanner *s, const char *keyword);
void scan_blank_lines(scanner *s);
/* The end of the line, and any blank lines after it. */
void scan_line_end(scanner *s);

/* Letters, digits and any of `_.+-`. Valid until the next word. */
const char *scan_word(scanner *s, const char *what);
const char *scan_string(scanner *s);
int64_t scan_integer(scanner *s);
uint64_t scan_hexadecimal(scanner *s);
/* The bits of an element of a real type. */
uint64_t scan_number(scanner *s, kn_dtype dtype);
