/* Changing variables: compound assignments, and optimizers.
 *
 * An optimizer adds the backward graph of a scalar loss, its own state, and an assignment to each selected parameter
 * that the loss depends on, so that one run is one training step. The rate is any scalar value, so a schedule needs no
 * recompiling. The two parts of a complex parameter are trained apart.
 *
 * The state of an f16 or bf16 parameter is f32, and includes master values, NAME.PARAMETER.f32_master, in which small
 * steps add up. An element that no longer is its master rounded, because it was set or loaded, replaces the master.
 *
 * Dropout and batch norm need a call of kn_set_training before them, or the optimizer fails the graph. */
#ifndef KILN_OPTIMIZE_H
#define KILN_OPTIMIZE_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Compound assignments: the op in the promoted type, then kn_assign, which casts back. ---- */

/* variable += value */
KN_API kn_value kn_add_assign(kn_value variable, kn_value value);
/* variable -= value */
KN_API kn_value kn_sub_assign(kn_value variable, kn_value value);
/* variable *= value */
KN_API kn_value kn_mul_assign(kn_value variable, kn_value value);
/* variable /= value. Two integers divide exactly, towards zero, and give 0 for a divisor of 0. */
KN_API kn_value kn_div_assign(kn_value variable, kn_value value);
/* variable %= value, with the sign of the variable. */
KN_API kn_value kn_rem_assign(kn_value variable, kn_value value);
/* variable = maximum(variable, value) */
KN_API kn_value kn_max_assign(kn_value variable, kn_value value);
/* variable = minimum(variable, value) */
KN_API kn_value kn_min_assign(kn_value variable, kn_value value);

/* ---- Selecting parameters ---- */

/* Whether x is an input or a variable whose full name fits the pattern, or one of the names it had in an imported
 * model. A pattern is a list of shell globs with commas between them, in which * also crosses dots. A glob that starts
 * with ! takes away from those before it, or from everything if it is the first: "encoder.*,!*.bias". */
KN_API bool kn_matches(kn_value x, const char *pattern);
/* The trained parameters that fit the pattern, or all for NULL, in the order in which they were made. The graph owns
 * the array. A glob that matches none is an error; after an error the result is NULL and the count 0. */
KN_API const kn_value *kn_select_parameters(kn_graph *graph, const char *pattern, int *count);

/* ---- Optimizers. They return the loss, or the rate if there is none. NULL options are the defaults. ---- */

/* Parameters, named by a pattern, a list or both, that have a rate or a decay of their own. */
typedef struct kn_parameter_group {
    size_t size;
    const char *pattern;
    int parameter_count;
    const kn_value *parameters;
    kn_value rate; /* NULL for the optimizer's */
    double decay;  /* NaN for the optimizer's */
} kn_parameter_group;
#define KN_GROUP_DEFAULTS {sizeof(kn_parameter_group), NULL, 0, NULL, NULL, __builtin_nan("")}

typedef struct kn_optimizer_options {
    size_t size;
    const char *name;    /* the prefix of its state; NULL for "sgd", "adam" or "adamw" */
    const char *pattern; /* trains the parameters that fit it and those of the list; with neither, all */
    int parameter_count;
    const kn_value *parameters;
    const kn_value *gradients; /* in place of the loss, which may then be NULL: one for each of the list, or NULL */
    int group_count;
    const kn_parameter_group *groups; /* a trained parameter follows the first that names it */
    double decay;                     /* of the weights; NaN for 0, or 0.01 in AdamW */
    double clip_norm;                 /* the largest norm of all gradients together; 0 for no limit */
    int64_t accumulate;               /* takes a step on every so many runs, with the mean of their gradients */
    double momentum;                  /* SGD */
    bool nesterov;                    /* SGD */
    double beta1, beta2, eps;         /* Adam and AdamW */
    /* A step whose gradients have no finite norm changes nothing, and adds 1 to a state NAME.PARAMETER.skipped. */
    bool skip_nonfinite;
    kn_value norm; /* for clipping and skipping, in place of the optimizer's own; see kn_gradient_norm */
} kn_optimizer_options;
#define KN_OPTIMIZER_DEFAULTS                                                                                          \
    {sizeof(kn_optimizer_options),                                                                                     \
     NULL,                                                                                                             \
     NULL,                                                                                                             \
     0,                                                                                                                \
     NULL,                                                                                                             \
     NULL,                                                                                                             \
     0,                                                                                                                \
     NULL,                                                                                                             \
     __builtin_nan(""),                                                                                                \
     0,                                                                                                                \
     1,                                                                                                                \
     0,                                                                                                                \
     false,                                                                                                            \
     0.9,                                                                                                              \
     0.999,                                                                                                            \
     1e-8,                                                                                                             \
     false,                                                                                                            \
     NULL}

/* Stochastic gradient descent, as PyTorch's. With momentum, its state is NAME.PARAMETER.velocity. */
KN_API kn_value kn_sgd(kn_value loss, kn_value rate, const kn_optimizer_options *options);
/* Adam, as PyTorch's: the decay is added to the gradient. Its state is NAME.PARAMETER.mean, .power and .steps, so a
 * parameter that joins the training late counts its own steps. */
KN_API kn_value kn_adam(kn_value loss, kn_value rate, const kn_optimizer_options *options);
/* Adam, but each step first multiplies the parameter by 1 - rate * decay. */
KN_API kn_value kn_adamw(kn_value loss, kn_value rate, const kn_optimizer_options *options);
/* Replaces each of the gradients by itself times min(1, limit / (norm + 1e-6)), and returns the norm: the Euclidean
 * length of all of them together. */
KN_API kn_value kn_clip_by_global_norm(int count, kn_value *gradients, double limit);
/* That norm of the loss's gradients, for the parameters that fit the pattern, or all for NULL. Several optimizers that
 * get it as their option `norm` clip and skip as one. The gradients are not computed twice. */
KN_API kn_value kn_gradient_norm(kn_value loss, const char *pattern);

/* ---- Schedules. They take the number of steps so far, and give a rate as a C number. ---- */

/* The runs before this one: an i64 state, to which each run adds 1. A checkpoint keeps it. */
KN_API kn_value kn_run_count(kn_graph *graph, const char *name);
/* Rises in a line from 0 at step 0 to `peak` at step `warmup`, and stays there. */
KN_API kn_value kn_warmup_schedule(kn_value step, double peak, int64_t warmup);
/* The same warm-up, and then half a cosine wave down to `last` at step `steps`, where it stays. */
KN_API kn_value kn_cosine_schedule(kn_value step, double peak, int64_t steps, int64_t warmup, double last);

#ifdef __cplusplus
}
#endif
#endif
