/* What all optimizers share: which parameters, their gradients, accumulation, clipping and state. */
#pragma once
#include "frontend/ops/call.h"

enum { MOST_SLOTS = 2 };

/* One step on real values, all of the gradient's type. */
typedef struct update {
    const kn_optimizer_options *options;
    ir_node *parameter, *gradient;
    ir_node *slots[MOST_SLOTS];
    ir_node *rate, *steps; /* scalars; the steps include this one */
    double decay;
} update;

typedef struct method {
    const char *name;
    const char *slots[MOST_SLOTS]; /* its state for each parameter, which starts at zero */
    bool counts_steps;
    double default_decay;
    void (*step)(update *u); /* replaces the parameter and the slots */
} method;

/* Ends the op that the caller began. */
kn_value optimize(const method *m, kn_value loss, kn_value rate, const kn_optimizer_options *options);
