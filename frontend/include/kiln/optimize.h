/* Optimizers. Each adds the backward graph of a scalar loss, its own state, and an assignment to every parameter that
 * the loss depends on, so that one run is one training step. The rate is any scalar value, so a schedule needs no
 * recompiling. They return the loss; NULL options are the defaults. */
#ifndef KILN_OPTIMIZE_H
#define KILN_OPTIMIZE_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kn_sgd_options {
    size_t size;
    const char *name; /* the prefix of its state */
    double momentum;
} kn_sgd_options;
#define KN_SGD_DEFAULTS {sizeof(kn_sgd_options), "sgd", 0}

/* Stochastic gradient descent, as PyTorch's. */
KN_API kn_value kn_sgd(kn_value loss, kn_value rate, const kn_sgd_options *options);

typedef struct kn_adam_options {
    size_t size;
    const char *name; /* the prefix of its state */
    double beta1, beta2, eps;
} kn_adam_options;
#define KN_ADAM_DEFAULTS {sizeof(kn_adam_options), "adam", 0.9, 0.999, 1e-8}

/* Adam, as PyTorch's. */
KN_API kn_value kn_adam(kn_value loss, kn_value rate, const kn_adam_options *options);

#ifdef __cplusplus
}
#endif
#endif
