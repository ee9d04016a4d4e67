/* Training one model in several processes, called ranks, each on rows of its own. A step is split in two graphs, and
 * between their runs the caller adds up one flat buffer over all ranks, with MPI_Allreduce or anything like it. Kiln
 * itself sends nothing. See docs/data-parallel.md. */
#ifndef KILN_DATA_PARALLEL_H
#define KILN_DATA_PARALLEL_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* x, a floating or complex value; but in a split step, its mean over the ranks. Beside an optimizer it is combined as
 * the gradients are, so a loss that is a sum is added. `name` decides its place in the buffer, and should be unique. */
KN_API kn_value kn_mean_across_ranks(kn_value x, const char *name);

typedef enum kn_rank_rule {
    KN_RANKS_EXACT,    /* as one process with all the rows would; a step for which that cannot be done is refused */
    KN_RANKS_AVERAGED, /* the mean of the ranks' gradients, by their weights, whatever the loss is */
    KN_RANKS_ADDED     /* their sum */
} kn_rank_rule;

typedef struct kn_split_options {
    size_t size;
    double weight;    /* how much this rank counts in the means: its number of rows, unless all ranks have as many */
    const char *loss; /* the output that is the loss; only needed for gradients that no optimizer took itself */
    kn_rank_rule combine;
    int input_count;
    const char *const *inputs; /* those whose first axis is the rank's rows; NULL for all but single numbers */
} kn_split_options;
#define KN_SPLIT_DEFAULTS {sizeof(kn_split_options), 1, NULL, KN_RANKS_EXACT, 0, NULL}

/* The first half of a step, as a new graph for kn_graph_free. It has the step's inputs, the outputs that need no mean,
 * and a last output "gradients": a vector of f32, or of f64 if any part is. It assigns the states that follow this
 * rank's data alone. A rank with no rows adds a buffer of zeros instead.
 *
 * KN_ERROR_UNSUPPORTED, naming the op, unless the loss is a sum over the rows, a mean, or a sum over a sum of data. */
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
