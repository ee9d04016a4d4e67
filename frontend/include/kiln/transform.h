/* Derivatives, batching, control flow and extension. Each adds ordinary nodes to the graph, so they nest in any order.
 * Those with several results write them to an array and return the first. See docs/transformations.md. */
#ifndef KILN_TRANSFORM_H
#define KILN_TRANSFORM_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Derivatives, with respect to any floating or complex value that is not constant ---- */

/* The gradient of a real scalar y with respect to x. */
KN_API kn_value kn_grad(kn_value y, kn_value x);
/* The same for several values, in one backward pass. */
KN_API kn_value kn_grads(kn_value y, int count, const kn_value *xs, kn_value *gradients);
/* Reverse mode: from a cotangent for each y, shaped like it or a C scalar, to one for each x. */
KN_API kn_value kn_vjp(int y_count, const kn_value *ys, const kn_value *cotangents, int x_count, const kn_value *xs,
                       kn_value *results);
/* Forward mode: from a tangent for each x, shaped like it or a C scalar, to one for each y. */
KN_API kn_value kn_jvp(int y_count, const kn_value *ys, int x_count, const kn_value *xs, const kn_value *tangents,
                       kn_value *results);
/* dy/dx, with the axes of y and then those of x; by forward mode unless y is the smaller. One of them must be real. */
KN_API kn_value kn_jacobian(kn_value y, kn_value x);
/* The Jacobian of the Jacobian, for a real x: the axes of y, then those of x twice. */
KN_API kn_value kn_hessian(kn_value y, kn_value x);
/* x as a value of its own. Equal computations are one value, so a derivative with respect to x counts the uses of all
 * of them; with respect to the result it counts only the uses of the result. x may be a constant. */
KN_API kn_value kn_distinct(kn_value x);
/* x, but no derivative passes through it. */
KN_API kn_value kn_stop_gradient(kn_value x);

/* ---- Functions ---- */

/* Builds a part of a graph: reads `arguments`, and any other value of the graph, and fills in `results`, as many as the
 * op was told. It is called while the graph is built, never at run time. It may not assign or make outputs, and only
 * its results may leave it. */
typedef void (*kn_function)(const kn_value *arguments, kn_value *results, void *context);

/* An axis of kn_vmap that is not there: all samples share the value. */
#define KN_UNMAPPED INT32_MAX

typedef struct kn_vmap_options {
    size_t size;
    int operand_count;
    const kn_value *operands;
    const int *in_axes; /* the axis of each operand that holds the samples; NULL for 0 throughout */
    int result_count;
    const int *out_axes; /* the same for the results */
    int64_t samples;     /* needed if no operand is mapped */
} kn_vmap_options;
#define KN_VMAP_DEFAULTS {sizeof(kn_vmap_options), 0, NULL, NULL, 1, NULL, -1}

/* Applies a function of one sample to all, as batched ops. Each sample draws its own random numbers. */
KN_API kn_value kn_vmap(kn_graph *graph, kn_function function, void *context, const kn_vmap_options *options,
                        kn_value *results);

/* The function's results. The backward pass computes it again, with the same random draws, and so keeps none of its
 * intermediate values in memory. */
KN_API kn_value kn_checkpoint(kn_graph *graph, kn_function function, void *context, int operand_count,
                              const kn_value *operands, int result_count, kn_value *results);

/* The function's results, with `gradient` for their derivative in both directions. That maps (operands, results,
 * cotangents of the results) to the operands' cotangents, and may leave one NULL for zero. */
KN_API kn_value kn_custom_gradient(kn_graph *graph, kn_function function, kn_function gradient, void *context,
                                   int operand_count, const kn_value *operands, int result_count, kn_value *results);

/* ---- Control flow ---- */

typedef struct kn_scan_options {
    size_t size;
    int carry_count;
    const kn_value *carries; /* their first values */
    int sequence_count;
    const kn_value *sequences; /* visited along their first axis */
    int stacked_count;         /* results of each step, beyond the carries */
    bool reverse;
    int64_t length; /* needed if there is no sequence */
    kn_value steps; /* an integer scalar: visit only so many elements; the others' results are 0 */
} kn_scan_options;
#define KN_SCAN_DEFAULTS {sizeof(kn_scan_options), 0, NULL, 0, NULL, 0, false, -1, NULL}

/* A loop. `step` is called once, here, to map (carries, an element of each sequence) to (carries, further results).
 * `results` gets the last carries, then the further results stacked along a new first axis. */
KN_API kn_value kn_scan(kn_graph *graph, kn_function step, void *context, const kn_scan_options *options,
                        kn_value *results);

typedef struct kn_while_options {
    size_t size;
    int carry_count;
    const kn_value *carries; /* their first values */
    int64_t bound;           /* the most steps to take, or -1. Only a bounded loop has a reverse derivative. */
} kn_while_options;
#define KN_WHILE_DEFAULTS {sizeof(kn_while_options), 0, NULL, -1}

/* Replaces the carries by `step` of them for as long as `condition` of them, one element, is not 0. `results` gets the
 * last carries. `condition` is called twice, for the first test and for the later ones. */
KN_API kn_value kn_while(kn_graph *graph, kn_function condition, kn_function step, void *context,
                         const kn_while_options *options, kn_value *results);

/* `yes` of the operands if the predicate, one element, is not 0, else `no` of them. Only that branch runs. */
KN_API kn_value kn_cond(kn_value predicate, kn_function yes, kn_function no, void *context, int operand_count,
                        const kn_value *operands, int result_count, kn_value *results);

/* ---- Ops written in C ---- */

/* Gets row-major buffers, fills in every output and returns 0; anything else makes the run fail. Its outputs must
 * depend on its inputs alone, because calls may be merged, repeated or dropped. */
typedef int (*kn_extern_function)(const void *const *inputs, void *const *outputs, void *context);

typedef struct kn_extern_options {
    size_t size;
    int operand_count;
    const kn_value *operands;
    int result_count;
    const kn_tensor *result_types; /* a type and shape for each; NULL for those of the first operand */
    kn_function gradient;          /* as for kn_custom_gradient; NULL if the op has no derivative */
    void *gradient_context;
} kn_extern_options;
#define KN_EXTERN_DEFAULTS {sizeof(kn_extern_options), 0, NULL, 1, NULL, NULL, NULL}

/* An op that calls a C function. `name` is a C identifier, which an exported object leaves as an undefined symbol.
 * `function` may be NULL if the graph is only saved or exported. Each call gets `context`, which has to outlive the
 * programs; in an exported object it gets NULL. Within a program, a name has one function and one context. */
KN_API kn_value kn_extern(kn_graph *graph, const char *name, kn_extern_function function, void *context,
                          const kn_extern_options *options, kn_value *results);

#ifdef __cplusplus
}
#endif
#endif
