/* Text that does not follow the host's locale, which may write 0,5 or take I for the capital of a dotless i. */
#pragma once
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

/* vsnprintf, strtod or strtof, and fnmatch, as in the "C" locale. */
int plain_format(char *out, size_t size, const char *format, va_list arguments);
double plain_number(const char *digits, char **end, bool is_double);
bool plain_glob_fits(const char *glob, const char *name);

static inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
static inline bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
static inline bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
static inline bool is_alphanumeric(char c) { return is_digit(c) || is_upper(c) || is_lower(c); }
static inline char to_lower(char c) { return (char)(is_upper(c) ? c - 'A' + 'a' : c); }
static inline char to_upper(char c) { return (char)(is_lower(c) ? c - 'a' + 'A' : c); }
bool same_but_for_case(const char *a, const char *b);
