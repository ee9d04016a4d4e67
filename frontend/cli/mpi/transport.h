/* What `kiln train` needs of MPI. It lives in a module of its own, so that the program runs where MPI is not installed.
 * A failure in any of these ends all ranks. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define TRANSPORT_MODULE "kiln-mpi.so"
#define TRANSPORT_SYMBOL "kiln_transport"

typedef struct transport {
    const char *version; /* Kiln's */
    /* `sharers` are the ranks, this one included, that may run on the same cores. */
    void (*start)(int *rank, int *count, int *sharers);
    /* In place, of floats or doubles. */
    void (*sum)(void *numbers, size_t count, bool doubles);
    /* From rank 0 to the others. */
    void (*broadcast)(void *data, size_t bytes);
    /* Returns when all ranks have called it. */
    void (*finish)(void);
} transport;
