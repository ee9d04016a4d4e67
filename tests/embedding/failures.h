/* Failing Kiln's allocations in turn. Each request to an arena counts as one. */
#pragma once
#include "kiln/kiln.h"

/* Does some work, adds what came of it to the digest, and frees all that it made. */
typedef bool (*scenario)(const void *context, uint64_t *digest, kn_error *error);

/* Installs the allocator. A run makes thousands of allocations, most of them from places that have been tried, so one
 * is failed only if no earlier one had the same innermost `callers`. With `for_good`, it is also tried with all later
 * allocations failing. */
void prepare_failures(int callers, bool for_good);

/* After each failure the scenario says that memory ran out, or else gives its usual digest, and has leaked no memory
 * and no file. Returns the number of allocations that were failed. */
int expect_failures_survived(const char *name, scenario run, const void *context);
