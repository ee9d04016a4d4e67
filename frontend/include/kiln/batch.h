/* Another batch size for a graph whose source is not at hand, such as one loaded from a file. */
#ifndef KILN_BATCH_H
#define KILN_BATCH_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The number of elements of x, as a C integer that follows the batch when the graph is resized or trained on several
 * ranks. A number from kn_dim is a constant like any other. */
KN_API kn_value kn_count(kn_value x);
/* The same along some axes: KN_AXES(0) counts the rows. */
KN_API kn_value kn_count_over(kn_value x, kn_shape axes);

/* A new graph, for kn_graph_free, in which the named inputs (NULL: all but the scalars) have `rows` rows. Their first
 * axes must have had one size. The batch axis is followed through every op. Means, variances and kn_count get the new
 * count; any other number stays as it is. A graph of one row is applied to each row, and an output that sums or
 * averages over that row does so over all.
 *
 * KN_ERROR_UNSUPPORTED, naming the op, if the graph ties the batch to its size: it slices or joins along it, keeps a
 * state or a constant for each row, or pairs each row with every other. */
KN_API kn_graph *kn_graph_with_batch(const kn_graph *graph, int64_t rows, int input_count, const char *const *inputs,
                                     kn_error *error);

#ifdef __cplusplus
}
#endif
#endif
