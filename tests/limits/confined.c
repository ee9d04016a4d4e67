#include "tests/limits/confined.h"
#include "runtime/file.h"
#include <stdio.h>
#include <stdlib.h>

int enter_confinement(void **state) {
#ifdef SANITIZED
    puts("skipped: a sanitizer needs more address space than these tests leave");
    exit(EXIT_SUCCESS);
#endif
    return enter_folder(state);
}

void run_confined(int status, const char *arguments) {
    /* The limit on CPU time stands for "quick" on a busy machine too; the timeout catches a wait. */
    char command[1024];
    snprintf(command, sizeof command, "(ulimit -v 1000000; ulimit -t 20; timeout 300 kiln %s --threads 1)", arguments);
    shell(status, command);
}

void expect_refused(const char *arguments, const char *part) {
    run_confined(1, arguments);
    expect_text(complained, part);
    assert_string_equal(printed, "");
}

static void write_bytes(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    assert_true(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

void write_file(const char *path, text *contents) {
    write_bytes(path, contents->data, contents->length);
    kn_free(text_finish(contents));
}

void write_start(const char *whole, long bytes, const char *path) {
    file_contents file;
    assert_true(file_read(whole, &file, NULL));
    size_t kept = (size_t)(bytes < 0 ? (long)file.size + bytes : bytes);
    assert_true(kept < file.size);
    write_bytes(path, file.data, kept);
    file_release(&file);
}
