/* Running a graph that has lengths on the inputs of its twin, which was built at the exact size. */
#pragma once
#include "tests/support/harness.h"

/* `given` has the twin's inputs and the lengths, by name. An input with a larger fixed shape gets NaN behind its
 * elements, as the workspace does before each run. The results are those of run_graph, at their real sizes. */
bool run_with_lengths(kn_program *program, const kn_graph *g, int threads, const tensors *given, int runs,
                      tensors *results, kn_error *error);
/* results_agree by name. A variable that only one graph uses is left out. */
bool twins_agree(const kn_graph *exact, const tensors *want, const tensors *got, double tolerance, kn_error *why);
/* Whether building failed because of a length, and says so. */
bool refuses_a_length(const kn_error *error);
