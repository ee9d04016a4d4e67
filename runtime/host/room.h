/* Whether memory can be had, asked before a size that a file has chosen is allocated. Linux lends memory that it does
 * not have and kills the process later; LLVM aborts when an allocation fails, and OpenBLAS tries again for ever. */
#pragma once
#include "runtime/error.h"

/* More memory, in bytes, by the limits that it counts against. */
typedef struct demand {
    int64_t touched;  /* all: a container's and the machine's too */
    int64_t writable; /* but hardly touched, like a stack: `ulimit -d` and `ulimit -v` */
    int64_t reserved; /* or mapped from a file to be read: `ulimit -v` alone */
} demand;

/* False, with an error that starts with `what` and names the limit, if the demand would exceed one. */
bool process_can_meet(demand needed, const char *what, kn_error *error);
/* The same for bytes that will be touched. */
bool process_has_room(int64_t bytes, const char *what, kn_error *error);
/* Whether `ulimit -v` or `ulimit -d` is set, so that mapping memory can fail. */
bool mappings_are_limited(void);
/* How many more bytes can be touched before a container's limit; INT64_MAX if there is none. */
int64_t container_room(void);
