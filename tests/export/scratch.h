/* A temporary folder for a group of CMocka tests to work in, and commands that run there. */
#pragma once
#include "tests/support/expect.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char scratch_folder[] = "/tmp/kiln-export-XXXXXX";

static inline int enter_scratch(void **state) {
    (void)state;
    return mkdtemp(scratch_folder) ? chdir(scratch_folder) : -1;
}

static inline int leave_scratch(void **state) {
    (void)state;
    char command[64];
    snprintf(command, sizeof command, "rm -r %s", scratch_folder);
    return chdir("/") || system(command);
}

static inline void expect_command(const char *command) {
    if (system(command) != 0) fail_msg("failed: %s", command);
}

static inline void write_text(const char *path, const char *contents) {
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(contents, file) >= 0 && fclose(file) == 0);
}

/* Frees the graph. */
static inline void expect_export(kn_graph *g, const char *path, const kn_export_options *options) {
    kn_error error;
    if (!kn_export(g, path, options, &error)) fail_msg("%s", error.message);
    kn_graph_free(g);
}
