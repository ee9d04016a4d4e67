/* Run by the build: writes fashion.o and fashion.h. */
#include "classifier.h"
#include <stdio.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s OBJECT\n", argv[0]);
        return 2;
    }
    kn_graph *graphs[ENTRY_COUNT];
    kn_entry entries[ENTRY_COUNT];
    classifier_entries(graphs, entries);
    kn_compile_options compile = classifier_options();
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.compile = &compile;
    kn_error error = {0};
    bool ok = kn_export_entries(ENTRY_COUNT, entries, argv[1], &options, &error);
    if (!ok) fprintf(stderr, "%s\n", error.message);
    for (int i = 0; i < ENTRY_COUNT; i++) kn_graph_free(graphs[i]);
    return !ok;
}
