/* Variables are shared by name, which is only harmless if the graphs that meet agree on their stored values. */
#pragma once
#include "runtime/weights.h"

/* Whether both sets have a tensor of that name, with other values in each. A set may be NULL. */
bool values_conflict(const kn_weights *a, const kn_weights *b, const char *name);
/* The same for two entries, which may be NULL. Values are the same whatever types they are stored in. */
bool entries_conflict(const weight *a, const weight *b);
