/* Running the kiln program with 1 GB of address space, one thread and a time limit. */
#pragma once
#include "runtime/memory.h"
#include "runtime/text.h"
#include "tests/cli/shell.h"

/* Instead of enter_folder. In a build with sanitizers it ends the program. */
int enter_confinement(void **state);
/* `kiln ARGUMENTS` ends with this status. */
void run_confined(int status, const char *arguments);
/* It fails, prints nothing, and its complaint holds `part`. */
void expect_refused(const char *arguments, const char *part);

/* Writes the text to a file, and empties it. */
void write_file(const char *path, text *contents);
#define WRITE(path, ...)                                                                                               \
    do {                                                                                                               \
        text written = {0};                                                                                            \
        text_printf(&written, __VA_ARGS__);                                                                            \
        write_file(path, &written);                                                                                    \
    } while (0)
/* Copies the first bytes of a file; a negative count leaves so many out at the end. */
void write_start(const char *whole, long bytes, const char *path);
