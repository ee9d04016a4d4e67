/* Loading a large library when it is first needed. */
#pragma once
#include "runtime/error.h"

typedef struct import {
    const char *name;
    void *pointer; /* the address of the function pointer to set */
} import;

/* Returns dlopen's handle, or NULL with an error. The list ends with a NULL name. The library is never unloaded. */
void *load_library(const char *file, const import *imports, kn_error *error);
bool library_is_loaded(const char *file);
/* Takes a library's code and constants out of the resident memory. The file's pages come back when they are used. */
void return_library_pages(void *library);
