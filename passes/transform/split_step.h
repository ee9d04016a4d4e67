/* Cutting a training step in two for data-parallel training. */
#pragma once
#include "ir/graph/graph.h"

typedef struct step_half {
    bool second;
    double weight; /* with the loss, for the first; see kn_split_options */
    const char *loss;
} step_half;

/* For ir_guarded, with a step_half: turns a private copy of a step into that half. */
void split_step(ir_graph *g, void *half);
