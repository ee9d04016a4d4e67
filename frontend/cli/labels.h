/* What the labels say about a prediction: where its classes are, and which of its elements count. */
#pragma once
#include "frontend/cli/cli.h"

/* All labels of a data set, or just their type and shape. */
typedef struct labels {
    kn_tensor all;
    const char *(*find_file)(const void *context, const char *name); /* for a message; NULL without data */
    const void *context;
} labels;

kn_shape without_axis(kn_shape shape, int axis);
/* Labels [N] fit a prediction [N,1]. They are never broadcast, which would compare each row with every other. */
bool shapes_fit(kn_shape a, kn_shape b);
/* From --class-axis, the axis of the model's own softmax (or -1), or the labels. `batch` is their shape for one batch,
 * or NULL if that is still open. */
int find_class_axis(const arguments *a, kn_shape scores, int softmax_axis, const kn_shape *batch, const labels *given);
/* The class number that leaves an element out of the loss. */
int64_t ignored_label(const arguments *a);
/* How many of these elements are not that. */
int64_t count_labelled(const arguments *a, const kn_tensor *classes, int64_t first, int64_t count);
void require_classes(const arguments *a, const labels *given, int64_t classes);
void require_probabilities(const labels *given);
