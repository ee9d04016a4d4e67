/* The functions that allocate within limits, and that map, protect and check files. See functions.c. */
#define KN_NO_LOCATIONS
#include "kiln/kiln.h"

/* runtime.h */
void *kn_allocate(size_t, const char *, kn_error *);
bool kn_weights_map(kn_weights *, const char *, kn_error *);
bool kn_protect_file(const char *, kn_error *);
bool kn_check_save(const char *, const char *, kn_error *);

/* files.h */
bool kn_graph_starts_at_random(const kn_graph *, const char *);
