/* Compiling with options that the harness does not know. */
#pragma once
#include "runtime/memory.h"
#include "tests/support/expect.h"

#define OPTIONS ((kn_compile_options)KN_COMPILE_DEFAULTS)

static inline kn_runner *runner_for(const kn_graph *g, kn_compile_options options) {
    kn_error error = {0};
    kn_program *program = kn_compile(g, &options, &error);
    kn_runner *runner = kn_runner_new(program, NULL, &error);
    if (!runner) fail_msg("%s", error.message);
    kn_program_free(program);
    return runner;
}

static inline void expect_part(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("\"%s\" is missing from: %s", part, text);
}
