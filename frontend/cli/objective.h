/* Losses and optimizers, added to a loaded graph. */
#pragma once
#include "frontend/cli/labels.h"

/* A prediction and its labels, in the form that their loss takes. */
typedef struct objective {
    int loss;
    kn_value scores;        /* for cross_entropy, logits with the classes last */
    kn_value targets;       /* class numbers, or else shaped like the scores */
    kn_value labelled;      /* which of the class numbers count; NULL if all do */
    bool are_probabilities; /* for bce: the scores are no logits */
    int64_t ignored;        /* the class number of those that do not count */
} objective;

kn_value find_output(kn_graph *g, const char *name);
/* Holds `prediction` against the input for --label: the model's own, or a new one. `given` may be NULL. If it has data,
 * that is checked. */
objective make_objective(const arguments *a, kn_value prediction, const labels *given, int64_t rows);
/* For a model with a loss of its own, its scores [rows, classes] and the input that has their class numbers. */
objective classes_objective(const arguments *a, kn_value scores, kn_value classes, const kn_tensor *all);
/* The mean over the elements that have labels. */
kn_value add_loss(const objective *o);
/* The share of them that are right, or NULL if these are not scores and classes. */
kn_value add_accuracy(const objective *o);
/* `steps` is how many there will be, for a schedule. */
void add_optimizer(const arguments *a, kn_value loss, int64_t steps);

/* ---- trained.c ---- */

/* `weights`, or a set without the model's tied copies, which training would leave behind their originals. */
kn_weights *without_tied_copies(const model *m, const kn_graph *g, kn_weights *weights);
/* Refuses an ONNX model whose ties are in doubt, and lists the tensors of it that the graph does not train. */
void review_tensors(const arguments *a, const model *m, const kn_graph *g);
