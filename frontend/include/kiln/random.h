/* Random numbers: fresh on every run, and the same in any mode and on any number of threads. */
#ifndef KILN_RANDOM_H
#define KILN_RANDOM_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Uniform in [lo, hi); a floating type. */
KN_API kn_value kn_uniform(kn_graph *graph, kn_dtype dtype, kn_shape shape, double lo, double hi);
/* Normally distributed; a floating type. */
KN_API kn_value kn_normal(kn_graph *graph, kn_dtype dtype, kn_shape shape, double mean, double deviation);

#ifdef __cplusplus
}
#endif
#endif
