/* The sums of a reduction, while its loops are being emitted. */
#pragma once
#include "passes/lower/nest.h"

enum { MOST_SUMS = 16 };

/* A reduction's sum for each result of a step. A long sum of floats moves to a second, wider total every few terms, so
 * that its error does not grow with length. */
typedef struct accumulator {
    int count, lanes, block;
    lir_value sums[MOST_SUMS], totals[MOST_SUMS], terms;
    bool across_lanes;
} accumulator;

/* The terms of the tile are shared among so many `threads`. */
accumulator start_accumulator(nest *n, int lanes, bool across_lanes, int threads);
/* Adds the terms at the bound indices to an accumulator. */
void add_next_terms(nest *n, void *accumulator);
lir_value reduced_value(nest *n, const accumulator *acc, int which);
/* By the stage's reduction. */
lir_value joined_terms(nest *n, lir_value a, lir_value b);
