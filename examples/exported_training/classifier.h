/* The model that both the export and the JIT train. */
#pragma once
#include <kiln/kiln.h>

enum { TRAIN, PREDICT, ENTRY_COUNT };

/* Builds a graph for each entry. The caller frees them. */
void classifier_entries(kn_graph **graphs, kn_entry *entries);
/* For the export and for the JIT alike: equal options on an equal CPU give equal bits. */
kn_compile_options classifier_options(void);
