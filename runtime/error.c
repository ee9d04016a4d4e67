#include "runtime/error.h"
#include "runtime/host/locale.h"
#include <string.h>

static void fill(kn_error *error, kn_status status, const char *format, va_list arguments) {
    if (!error) return;
    kn_error filled = {.status = status}; /* the arguments may quote the old message */
    plain_format(filled.message, sizeof filled.message, format, arguments);
    *error = filled;
}

bool error_set(kn_error *error, kn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fill(error, status, format, arguments);
    va_end(arguments);
    return false;
}

bool error_no_memory(kn_error *error) { return error_set(error, KN_ERROR_MEMORY, "out of memory"); }

/* A caller may not have initialised the struct, so the message is checked too. */
static bool holds_failure(const kn_error *error) {
    return error && error->status > KN_OK && error->status <= KN_ERROR_RUN && error->message[0] &&
           memchr(error->message, 0, sizeof error->message);
}

bool error_null_handle(kn_error *error, const char *what) {
    if (!holds_failure(error)) error_set(error, KN_ERROR_INVALID, "the %s is NULL", what);
    return false;
}

void trap_raise(trap *t, kn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fill(t->error, status, format, arguments);
    va_end(arguments);
    longjmp(t->jump, 1);
}

void trap_no_memory(trap *t) { trap_raise(t, KN_ERROR_MEMORY, "out of memory"); }
