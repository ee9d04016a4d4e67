/* A growing string. Running out of memory is noticed once, at the end. */
#pragma once
#include "runtime/error.h"

typedef struct text {
    char *data;
    size_t length, capacity;
    bool failed;
} text;

void text_append(text *t, const char *data, size_t bytes);
void text_printf(text *t, const char *format, ...) PRINTF_LIKE(2);
/* The shortest decimal that reads back as the same double (or float), with a point whatever the locale. */
void text_real(text *t, double value, bool is_double);
/* Reads all of `digits` as a decimal, "inf" or "nan", whatever the locale, rounding once to a double (or float). False
 * also for a finite number that is too large. */
bool text_read_real(const char *digits, bool is_double, double *value);
/* Reads all of `digits` as a decimal integer, with an optional sign. */
bool text_read_integer(const char *digits, bool *negative, uint64_t *magnitude);
/* In double quotes; a quote, a backslash and each byte outside printable ASCII are escaped (\" \\ \xHH). */
void text_quoted(text *t, const char *string);
/* The string, for the caller to kn_free; NULL if memory ran out. */
char *text_finish(text *t);
