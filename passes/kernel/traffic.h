/* The memory that a kernel moves, and what that costs, for tile.c. */
#pragma once
#include "passes/kernel/planner.h"

/* One access, as far as it does not change with the tiles. */
typedef struct flow {
    const stage_access *access; /* NULL if it moves nothing */
    double unique_bytes;
    double far_share;    /* how much of its first touch goes beyond the tile's own cache */
    double first_cycles; /* for each byte of that */
    bool resident;       /* it is the first touch of memory that the tile comes back to */
    bool is_scratch;
} flow;

typedef struct traffic {
    const target *target;
    flow **flows; /* for each access of each stage */
    /* What two workers lose to each other's caches if they part along each grid axis, and if one does all the work. */
    double parting_cycles[MAX_AXES], gathering_cycles;
} traffic;

typedef struct totals {
    double cycles, resident_bytes, revisited_bytes, scratch_bytes, accumulated_bytes;
} totals;

/* In the temporary arena. `k` is, or stands for, the `members`. */
traffic describe_traffic(planner *p, const kernel *k, kernel_list members);
/* Adds what so many tiles of one stage move. */
void add_traffic(const target *t, const stage *s, const flow *flows, const int64_t *extents, double tiles, totals *sum);
/* At the level of cache that holds so many. */
double cycles_per_byte(const target *t, double bytes);
