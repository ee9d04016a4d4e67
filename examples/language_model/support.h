/* Throughout this program, an error ends it with a message. */
#pragma once
#include <kiln/kiln.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
/* For Kiln's calls to fill in, and for `check` to report. */
extern kn_error last_error;
void check(bool ok);

/* Zeroed memory, for free. */
void *allocate(size_t count, size_t size);
/* Gives the system what has been freed. */
void trim_memory(void);
/* A new string, for free. */
__attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...);
/* Whether `word` is one of the `words`, which spaces separate. */
bool is_among(const char *words, const char *word);
