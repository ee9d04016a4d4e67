/* Released functions of bindings. See functions.c. */
#define KN_NO_LOCATIONS
#include "kiln/kiln.h"

// NOLINTBEGIN(readability-redundant-declaration)
/* binding.h */
bool kn_bind_dlpack_versioned(kn_binding *, kn_role, const char *, const void *, kn_error *);
// NOLINTEND(readability-redundant-declaration)
