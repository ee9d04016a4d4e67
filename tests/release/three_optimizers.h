/* The step that version_1/optimizers.* and version_2/optimizers.* come from. Its two Adams have one name and different
 * counts. The steps of the 16-bit parameters are large enough not to need master values. */
#pragma once
#include "kiln/kiln.h"

enum { RUNS_BEFORE_CHECKPOINT = 4, RUNS_AFTER_CHECKPOINT = 6 };

static inline kn_graph *three_optimizers(void) {
    kn_graph *g = kn_graph_new();
    kn_value loss = kn_sum(kn_cast(kn_parameter("tail", kn_ones(g, KN_BF16, KN_SHAPE(2))), KN_F32));
    loss = kn_add(loss, kn_sum(kn_cast(kn_parameter("b.half", kn_ones(g, KN_F16, KN_SHAPE(2))), KN_F32)));
    const char *const names[] = {"b.weight", "a.weight", "b.bias", "a.bias"};
    for (int i = 0; i < 4; i++)
        loss = kn_add(loss, kn_sum(kn_square(kn_parameter(names[i], kn_arange(g, KN_F32, i + 1, i + 3, 1)))));
    kn_output("loss", loss);

    kn_value rate = kn_scalar(g, 0.0625);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.pattern = "tail";
    kn_sgd(loss, rate, &options);
    options.pattern = "*.weight,*.half"; /* by their names, these lie between the others */
    kn_adam(loss, rate, &options);
    options.pattern = "*.bias";
    options.accumulate = 2;
    kn_adam(loss, rate, &options);
    return g;
}
