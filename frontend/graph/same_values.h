/* Variables are shared by name, which is only harmless if the graphs that meet agree on their stored values. */
#pragma once
#include "kiln/runtime.h"

/* Whether both sets have a tensor of that name, with other values in each. A set may be NULL. */
bool values_conflict(const kn_weights *a, const kn_weights *b, const char *name);
/* Whether the shapes and the numbers are the same, whatever types they are stored in. */
bool same_values(const kn_tensor *a, const kn_tensor *b);
