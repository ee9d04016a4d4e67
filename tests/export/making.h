/* For the programs that the build runs to export models. They end at the first error. */
#pragma once
#include "kiln/kiln.h"
#include <stdio.h>
#include <stdlib.h>

static kn_error error;

static inline void check(bool ok) {
    if (ok) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static inline void export_one(kn_graph *g, const char *path, const kn_export_options *options) {
    check(kn_export(g, path, options, &error));
    kn_graph_free(g);
}
