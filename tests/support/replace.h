/* Replacing a file as the library does. */
#pragma once
#include "runtime/file.h"

static inline bool file_replace(const char *path, const void *data, size_t bytes, kn_error *error) {
    file_writer w;
    if (!file_create(&w, path, error)) return false;
    file_write(&w, data, bytes);
    return file_commit(&w, error);
}
