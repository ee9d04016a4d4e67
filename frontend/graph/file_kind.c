/* Telling what a file that was named as a model holds. */
#include "kiln/files.h"
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* ONNX has no signature, but starts with the numbers of fields, among which text is rare and controls are not. */
static kn_file_kind kind_of_start(const unsigned char *start, size_t size) {
    enum { SAFETENSORS_HEADER = 8 };
    if (size >= 6 && (memcmp(start, "\x93NUMPY", 6) == 0 || memcmp(start, "PK\3\4", 4) == 0)) return KN_FILE_TENSORS;
    if (size > SAFETENSORS_HEADER && memcmp(start + 4, "\0\0\0\0{", 5) == 0) return KN_FILE_TENSORS;
    if (size >= 12 && memcmp(start, "version http", 12) == 0) return KN_FILE_ONNX; /* which names Git LFS's pointers */
    for (size_t i = 0; i < size; i++)
        if (start[i] < ' ' && (start[i] < '\t' || start[i] > '\r')) return KN_FILE_ONNX;
    return KN_FILE_GRAPH;
}

/* A pipe can be read only once, so it goes by its name, as does a file whose reader will say what is wrong with it. */
kn_file_kind kn_file_kind_of(const char *path) {
    if (!path) return KN_FILE_GRAPH;
    struct stat status;
    unsigned char start[32];
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rbe") : NULL;
    size_t size = file ? fread(start, 1, sizeof start, file) : 0;
    if (file) fclose(file);
    if (size) return kind_of_start(start, size);

    const char *extension = strrchr(path, '.');
    return extension && strcmp(extension, ".onnx") == 0 ? KN_FILE_ONNX : KN_FILE_GRAPH;
}
