#include "runtime/host/loader.h"
#include <dlfcn.h>
#include <string.h>

static void *refuse(const char *file, kn_error *error) {
    error_set(error, KN_ERROR_UNSUPPORTED, "cannot load %s: %s", file, dlerror());
    return NULL;
}

void *load_library(const char *file, const import *imports, kn_error *error) {
    void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return refuse(file, error);
    for (const import *i = imports; i->name; i++) {
        void *address = dlsym(library, i->name);
        if (!address) return refuse(file, error);
        memcpy(i->pointer, (const void *)&address, sizeof address);
    }
    return library;
}
