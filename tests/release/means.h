/* The graph that version_1/means.kiln and version_2/means.kiln hold for 4 rows. Its constants equal its counts there.
 */
#pragma once
#include "kiln/kiln.h"

static inline kn_graph *means(int64_t rows) {
    kn_graph *g = kn_graph_new();
    kn_set_training(g, true);
    kn_value x = kn_input(g, "x", KN_F64, KN_SHAPE(rows, 4)),
             y = kn_batch_norm(kn_linear(x, "layer", 4), "norm", 1e-5, 0.1);
    kn_output("mean", kn_mean(kn_exp(y)));
    kn_output("columns", kn_mean_over(x, KN_AXES(0), false));
    kn_output("variance", kn_variance(x, true));
    kn_output("normalised", kn_layer_norm(y, "last", 1e-5));
    kn_output("error", kn_mean(kn_mse(y, x)));
    kn_output("over_4", kn_div(kn_sum_over(x, KN_AXES(0), false), kn_scalar(g, 4)));
    kn_output("over_16", kn_div(kn_sum(x), kn_scalar(g, 16)));
    return g;
}
