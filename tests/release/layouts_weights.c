/* The options that say that a set is meant to be partial. See layouts.c. */
#include "kiln/kiln.h"
#include <assert.h>

static_assert(offsetof(kn_runner_options, partial_weights) == 32, "kn_runner_options.partial_weights has moved");
static_assert(offsetof(kn_export_options, partial_weights) == 56, "kn_export_options.partial_weights has moved");
