/* Whether memory can be had, asked before a size that a file has chosen is allocated. Linux lends memory that it does
 * not have and kills the process later; LLVM aborts when an allocation fails, and OpenBLAS tries again for ever. */
#pragma once
#include "runtime/error.h"

/* False, with an error that starts with `what`, if so many more bytes would exceed the process's limit on its address
 * space or the machine's memory and swap. */
bool process_has_room(int64_t bytes, const char *what, kn_error *error);
/* The same for bytes that will hardly be touched, and so only count as address space. */
bool process_can_map(int64_t bytes, const char *what, kn_error *error);
