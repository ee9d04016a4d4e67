/* OpenBLAS as Kiln's workers call it: single-threaded, one tile a call. */
#pragma once
#include "kiln/runtime.h"

typedef void (*any_function)(void);

/* The function that generated code gets for `symbol`, or NULL if that is no BLAS routine. The first lookup sets
 * OpenBLAS to one thread, for the whole process: its own threads beside Kiln's cost up to 8 times. */
any_function blas_function(const char *symbol);
/* OpenBLAS maps a buffer for each concurrent caller, and spins for ever if it cannot. */
bool blas_has_room(size_t callers, kn_error *error);
