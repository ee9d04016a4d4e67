/* Loading a large library when it is first needed. */
#pragma once
#include "runtime/error.h"

typedef struct import {
    const char *name;
    void *pointer; /* the address of the function pointer to set */
} import;

/* Returns dlopen's handle, or NULL with an error. The list ends with a NULL name. The library is never unloaded. */
void *load_library(const char *file, const import *imports, kn_error *error);
