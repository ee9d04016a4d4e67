/* Dropout and batch norm have a form for training and one for inference. Where nobody has chosen, they take the second,
 * and the graph can have no optimizer. */
#pragma once
#include "ir/graph/graph.h"

/* For the op in progress, whose two forms differ. */
bool takes_training_form(ir_graph *g);
/* The op in progress is an optimizer. */
void note_optimizer(ir_graph *g);
/* The nodes of `source` have been copied into `g`. */
void inherit_forms(ir_graph *g, const ir_graph *source);
