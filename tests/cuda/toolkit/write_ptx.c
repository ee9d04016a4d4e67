/* Writes the PTX of every benchmark workload into the current folder. */
#include "bench/workloads.h"
#include <stdio.h>
#include <stdlib.h>

/* Frees the graph. */
static void write_graph(kn_graph *g, const char *name, const char *kind, kn_precision precision) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.device = KN_DEVICE_CUDA;
    options.precision = precision;
    kn_error error = {.message = "the file cannot be written"};
    char path[128], *ptx = kn_show(g, KN_STAGE_ASSEMBLY, &options, &error);
    snprintf(path, sizeof path, "%s%s.ptx", name, kind);

    FILE *file = ptx ? fopen(path, "w") : NULL;
    if (!file || fputs(ptx, file) < 0 || fclose(file)) {
        fprintf(stderr, "%s: %s\n", path, error.message);
        exit(1);
    }
    kn_free(ptx);
    kn_graph_free(g);
}

static void write_table(const workload *table, const char *kind, kn_precision precision) {
    for (const workload *w = table; w->name; w++) {
        kn_graph *g = kn_graph_new();
        w->build(g);
        write_graph(g, w->name, kind, precision);
    }
}

int main(void) {
    write_table(workloads, "", KN_PRECISION_F32);
    write_table(variants, "", KN_PRECISION_F32);
    write_table(large_workloads, "", KN_PRECISION_F32);
    write_table(large_workloads, "-tf32", KN_PRECISION_TF32);
    for (const sized_workload *w = sized_workloads; w->name; w++) {
        kn_graph *g = kn_graph_new();
        w->build(g, w->bounds);
        write_graph(g, w->name, "-lengths", KN_PRECISION_F32);
    }
    return 0;
}
