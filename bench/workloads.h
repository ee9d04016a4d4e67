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

/* Ends with a row of zeros. */
extern const workload workloads[];
