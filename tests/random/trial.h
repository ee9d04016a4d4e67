/* How a random graph is compiled and judged. */
#pragma once
#include "tests/random/generator.h"

typedef enum verdict { PASSED, SKIPPED, REFUSED, FAILED } verdict;

/* A kind of random graphs. Each has only the steps whose bits are set in `kept`. */
typedef struct family {
    verdict (*check)(uint64_t seed, uint32_t kept, kn_error *why);
    kn_graph *(*graph_of)(uint64_t seed, uint32_t kept);
} family;

extern const family graphs_with_lengths;

/* Of the graphs at exact sizes. Some fail a check when they run, and some cannot be built, as with too short an axis.
 */
typedef struct twin_counts {
    int compared, failing, impossible;
} twin_counts;
extern twin_counts twins_so_far;

/* Mostly fused with tiny tiles; now and then eager, real tiles, BLAS or an older instruction set. */
setting setting_for(uint64_t seed);
static inline double tolerance_for(kn_dtype real) { return real == KN_F32 ? 1e-4 : 1e-10; }
/* A graph that magnifies rounding, or sits on a kink, proves nothing: the reference disagrees with itself there. */
bool is_ill_conditioned(const kn_graph *g, uint64_t seed, const tensors *want, double tolerance);
