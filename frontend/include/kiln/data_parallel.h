/* Training one model in several processes, called ranks, each on rows of its own. A step is split in two graphs, and
 * between their runs the caller adds up one flat buffer over all ranks, with MPI_Allreduce or anything like it. Kiln
 * itself sends nothing. See docs/data-parallel.md. */
#ifndef KILN_DATA_PARALLEL_H
#define KILN_DATA_PARALLEL_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* x, a floating or complex value; but in a split step, its mean over the ranks. The optimizers apply this to each
 * gradient, before they accumulate or clip. `name` decides its place in the buffer, and should be unique. */
KN_API kn_value kn_mean_across_ranks(kn_value x, const char *name);

typedef struct kn_split_options {
    size_t size;
    double weight; /* how much this rank counts in the means: its number of rows, unless all ranks have as many */
    /* NULL, or the output that is the loss, whose last ops then say how the ranks combine. For a plain sum, their
     * values are added instead of averaged. For a sum divided by a sum of data, as with ignored labels, that is the
     * weight. */
    const char *loss;
} kn_split_options;
#define KN_SPLIT_DEFAULTS {sizeof(kn_split_options), 1, NULL}

/* The first half of a step, as a new graph for kn_graph_free. It has the step's inputs, the outputs that need no mean,
 * and a last output "gradients": a vector of f32, or of f64 if any mean is. It makes the assignments that come from
 * this rank's data alone, such as batch norm's statistics. A rank with no rows adds a buffer of zeros instead. */
KN_API kn_graph *kn_step_gradients(const kn_graph *step, const kn_split_options *options, kn_error *error);
/* The second half. Its inputs are "gradients", the sum of all ranks' buffers, and then those scalar inputs of the step
 * that it reads, such as the rate, which all ranks have to give alike. It has the remaining outputs and assignments.
 *
 * Both functions refuse a step after which the ranks' trained weights could differ, or that needs a second exchange. */
KN_API kn_graph *kn_step_update(const kn_graph *step, kn_error *error);

#ifdef __cplusplus
}
#endif
#endif
