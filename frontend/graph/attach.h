/* Programs, weight sets and other graphs may hold a graph's stored set, and then it must not change. */
#pragma once
#include "kiln/runtime.h"

/* A new set that shares all the tensors of `stored`, which may be NULL. NULL on failure. */
kn_weights *stored_successor(kn_weights *stored, kn_error *error);
