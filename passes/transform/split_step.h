/* Cutting a training step in two for data-parallel training. */
#pragma once
#include "ir/graph/walk.h"

typedef enum rank_rule { RANKS_AS_THE_LOSS_SAYS, RANKS_AVERAGED, RANKS_ADDED } rank_rule;

typedef struct step_half {
    bool second;
    /* For the first; see kn_split_options. */
    double weight;
    const char *loss;
    rank_rule rule;
    int input_count;
    const char *const *inputs;
    bool refused; /* set if the step is sound, but several ranks would not give one process's result */
} step_half;

/* For ir_guarded, with a step_half: turns a private copy of a step into that half. */
void split_step(ir_graph *g, void *half);

/* ---- Between split_step.c and weighting.c ---- */

/* What the ranks exchange, in the order of the buffer, and what stays with each. */
typedef struct exchange {
    ir_list means;
    LIST(ir_variable *) statistics; /* untrained parameters that follow the data */
    LIST(ir_variable *) own_states; /* states that do */
    kn_dtype dtype;
} exchange;

/* What a rank multiplies its values by, and what it adds to the total weight. */
typedef struct weighting {
    ir_node *factor, *weight;
} weighting;

/* May replace the means by ones that are safe to multiply by the factor. */
weighting weigh_rank(ir_graph *g, step_half *half, exchange *e);
