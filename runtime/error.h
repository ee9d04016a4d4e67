/* Filling in errors, and the trap through which the compiler's passes give up. */
#pragma once
#include "kiln/runtime.h"
#include <setjmp.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* All return false, so that a failing function can end with `return error_set(...)`. */
bool error_set(kn_error *error, kn_status status, const char *format, ...) PRINTF_LIKE(3);
bool error_no_memory(kn_error *error);
/* For a handle that is NULL: keeps the failure that made it so, if `error` holds one. `what` is "graph" and so on. */
bool error_null_handle(kn_error *error, const char *what);

/* A pass keeps all its memory in arenas, so it can leave from any depth without leaking or checking every call. */
typedef struct trap {
    jmp_buf jump;
    kn_error *error;
} trap;

_Noreturn void trap_raise(trap *t, kn_status status, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void trap_no_memory(trap *t);
