/* Losses and optimizers, added to a loaded graph. */
#pragma once
#include "frontend/cli/cli.h"

kn_value find_output(kn_graph *g, const char *name);
/* The input for --label: the model's own, or a new one that fits `prediction` and `example`, which may be NULL. */
kn_value label_input(const arguments *a, kn_value prediction, const kn_tensor *example);
/* The mean of --loss over the batch. */
kn_value add_loss(const arguments *a, kn_value prediction, kn_value label);
/* The share of the predictions that are right, or NULL if these are not scores and classes. */
kn_value add_accuracy(int loss, kn_value prediction, kn_value label);
/* All --wrt options as one pattern, or NULL. */
const char *wrt_pattern(const arguments *a);
void add_optimizer(const arguments *a, kn_value loss);
