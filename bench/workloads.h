/* The benchmark suite. Every workload is f32 and is written with public ops, the ordinary way. */
#pragma once
#include <kiln/kiln.h>

typedef struct workload {
    const char *name;
    void (*build)(kn_graph *g);
    int classes;  /* integer inputs are drawn below this */
    double flops; /* the least arithmetic that it needs, if that bounds it ... */
    double bytes; /* ... or else the least memory traffic */
} workload;

/* Both end with a row of zeros. The variants are other shapes and spellings, which should run as well as the suite. */
extern const workload workloads[], variants[];
/* For a GPU; they have no ceilings. A trial divides their sizes by `large_divisor`. */
extern const workload large_workloads[];
extern int large_divisor;
/* Exits if there is none. */
const workload *find_workload(const char *name);

/* A workload for any number of rows and of steps in time. With bounds, inputs of those names give the lengths. */
typedef struct sizes {
    int64_t rows, steps;
    bool are_bounds;
} sizes;

typedef struct sized_workload {
    const char *name;
    void (*build)(kn_graph *g, sizes at);
    sizes bounds, runs[7]; /* the last is all 0 */
} sized_workload;

extern const sized_workload sized_workloads[];
