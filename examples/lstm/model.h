/* An LSTM for the adding problem: each step brings a number and a mark, and the answer is the sum of the two numbers
 * that were marked. Guessing the mean has a squared error of 1/6. */
#pragma once
#include <kiln/kiln.h>

enum { BATCH = 32, HIDDEN = 32, FEATURES = 2 };

/* (hidden, cell, input) to (hidden, cell). The parameters that it declares are shared by all steps. */
static inline void lstm_cell(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    kn_value gates[4]; /* input, forget, candidate, output */
    kn_split(kn_linear(kn_concat(2, (kn_value[]){in[2], in[0]}, 1), "gates", 4 * HIDDEN), 1, 4, NULL, gates);
    kn_value kept = kn_mul(kn_sigmoid(kn_affine(gates[1], 1, 2)), in[1]); /* it starts out remembering */
    out[1] = kn_add(kept, kn_mul(kn_sigmoid(gates[0]), kn_tanh(gates[2])));
    out[0] = kn_mul(kn_sigmoid(gates[3]), kn_tanh(out[1]));
}

/* One step of training, on sequences of that length. */
static inline kn_graph *lstm_training_step(int length) {
    kn_graph *g = kn_graph_new();
    kn_value sequence = kn_input(g, "sequence", KN_F32, KN_SHAPE(length, BATCH, FEATURES));
    kn_value sums = kn_input(g, "sums", KN_F32, KN_SHAPE(BATCH, 1));
    kn_value zeros = kn_zeros(g, KN_F32, KN_SHAPE(BATCH, HIDDEN)), last[2];
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = 2;
    options.carries = (kn_value[]){zeros, zeros};
    options.sequence_count = 1;
    options.sequences = &sequence;
    kn_scan(g, lstm_cell, NULL, &options, last);
    kn_value loss = kn_output("loss", kn_mean(kn_square(kn_sub(kn_linear(last[0], "answer", 1), sums))));
    kn_adam(loss, kn_scalar(g, 1e-2), NULL);
    return g;
}
