/* The model whose weights and checkpoints the tensor files are tried as. */
#pragma once
#include "kiln/kiln.h"

static inline kn_graph *training_graph(void) {
    kn_graph *g = kn_graph_new();
    kn_value w = kn_parameter("w", kn_uniform(g, KN_F32, KN_SHAPE(2, 3), -1, 1));
    kn_value z = kn_parameter("z", kn_ones(g, KN_C128, KN_SHAPE(2)));
    kn_value mask = kn_state("mask", kn_ones(g, KN_BOOL, KN_SHAPE(3)));
    kn_value noise = kn_uniform(g, KN_F32, KN_SHAPE(3), 0, 1);
    kn_value loss = kn_add(kn_sum(kn_where(mask, w, noise)), kn_cast(kn_sum(kn_real(z)), KN_F32));
    kn_adam(kn_output("loss", loss), kn_scalar(g, 1e-3), NULL);
    return g;
}
