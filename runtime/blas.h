/* OpenBLAS as Kiln's workers call it: single-threaded, one tile a call. */
#pragma once
#include "kiln/runtime.h"

typedef void (*any_function)(void);

/* The function that generated code gets for `symbol`, or NULL if that is no BLAS routine. It may be called once
 * blas_prepare has succeeded. */
any_function blas_function(const char *symbol);
/* Makes OpenBLAS ready for so many concurrent callers. The first call loads it and sets it to one thread, for the
 * whole process: its own threads beside Kiln's cost up to 8 times. */
bool blas_prepare(size_t callers, kn_error *error);
