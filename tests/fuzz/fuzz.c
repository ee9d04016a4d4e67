#include "tests/fuzz/fuzz.h"
#include "runtime/memory.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* AddressSanitizer then sees where each piece of an arena ends. */
__attribute__((constructor)) static void expose_arenas(void) { arenas_allocate_singly = true; }

void finding(const char *what, const kn_error *error) {
    fprintf(stderr, "finding: %s: %s\n", what, error ? error->message : "");
    abort();
}

void check_refusal(const kn_error *error) {
    if (error->status == KN_OK || !*error->message) finding("a refusal has no reason", NULL);
    if (error->status == KN_ERROR_MEMORY) finding("an allocation failed", error);
}

const char *as_file(const void *data, size_t bytes) {
    static int descriptor = -1;
    static char path[32];
    if (descriptor < 0) descriptor = memfd_create("input", 0);
    if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, data, bytes, 0) != (ssize_t)bytes)
        finding("the input cannot be written", NULL);
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return path;
}
