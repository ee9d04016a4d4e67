/* Graphs that several of the export tests use. */
#pragma once
#include "kiln/kiln.h"

/* The 16-64-64-4 MLP, from the input "x". */
static inline kn_value small_mlp(kn_graph *g, int batch) {
    kn_value x = kn_relu(kn_linear(kn_input(g, "x", KN_F32, KN_SHAPE(batch, 16)), "first", 64));
    return kn_linear(kn_relu(kn_linear(x, "second", 64)), "last", 4);
}

static inline kn_graph *small_mlp_step(void) {
    kn_graph *g = kn_graph_new();
    kn_value logits = small_mlp(g, 32);
    kn_value loss = kn_mean(kn_softmax_cross_entropy(logits, kn_input(g, "labels", KN_I32, KN_SHAPE(32))));
    kn_output("loss", loss);
    kn_adam(loss, kn_scalar(g, 1e-3), NULL);
    return g;
}
