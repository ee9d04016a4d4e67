/* Derivatives and control flow. Each adds ordinary nodes to the graph, so they nest. Those with several results write
 * them to an array and return the first. */
#ifndef KILN_TRANSFORM_H
#define KILN_TRANSFORM_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The gradient of a real scalar y with respect to x, which may be any floating or complex value that is not constant.
 */
KN_API kn_value kn_grad(kn_value y, kn_value x);
/* The same for several values, in one backward pass. */
KN_API kn_value kn_grads(kn_value y, int count, const kn_value *xs, kn_value *gradients);
/* x, but no derivative passes through it. */
KN_API kn_value kn_stop_gradient(kn_value x);

/* Builds a part of a graph: reads `arguments`, and any other value of the graph, and fills in `results`. */
typedef void (*kn_function)(const kn_value *arguments, kn_value *results, void *context);

typedef struct kn_scan_options {
    size_t size;
    int carry_count;
    const kn_value *carries; /* their first values */
    int sequence_count;
    const kn_value *sequences; /* visited along their first axis */
    int stacked_count;         /* results of each step, beyond the carries */
    int64_t length;            /* needed if there is no sequence */
    kn_value steps;            /* an integer scalar: visit only so many elements; the others' results are 0 */
    bool reverse;
} kn_scan_options;
#define KN_SCAN_DEFAULTS {sizeof(kn_scan_options), 0, NULL, 0, NULL, 0, -1, NULL, false}

/* A loop. `step` is called once, here, to map (carries, an element of each sequence) to (carries, further results).
 * `results` gets the last carries, then the further results stacked along a new first axis. */
KN_API kn_value kn_scan(kn_graph *graph, kn_function step, void *context, const kn_scan_options *options,
                        kn_value *results);

#ifdef __cplusplus
}
#endif
#endif
