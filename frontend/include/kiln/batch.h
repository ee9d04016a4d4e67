/* Another batch size for a graph whose source is not at hand, such as one loaded from a file. */
#ifndef KILN_BATCH_H
#define KILN_BATCH_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A new graph, for kn_graph_free, in which the named inputs (NULL: all but the scalars) have `rows` rows. Their first
 * axes must have had one size. The batch axis is followed through every op, and means and variances over it get the new
 * count; any other number stays as it is. A graph of one row is applied to each row, and its scalar outputs averaged.
 *
 * KN_ERROR_UNSUPPORTED, naming the op, if the graph ties the batch to its size: it slices or joins along it, keeps a
 * state or a constant for each row, pairs each row with every other, or already holds derivatives. */
KN_API kn_graph *kn_graph_with_batch(const kn_graph *graph, int64_t rows, int input_count, const char *const *inputs,
                                     kn_error *error);

#ifdef __cplusplus
}
#endif
#endif
