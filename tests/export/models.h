/* Graphs that several of the export tests use. */
#pragma once
#include "ir/graph/graph.h"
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

/* An RNN cell, which has state, random numbers and a prepared block. */
static inline kn_graph *recurrent_cell(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(4, 24));
    kn_value hidden = kn_state("hidden", kn_uniform(g, KN_F32, KN_SHAPE(4, 40), -1, 1));
    kn_value inner = kn_linear(x, "input", 40);
    kn_value next = kn_tanh(kn_add(inner, kn_linear(hidden, "recurrent", 40)));
    kn_output("y", kn_add(kn_assign(hidden, next), kn_normal(g, KN_F32, KN_SHAPE(4, 40), 0, 0.1)));
    return g;
}

/* As an importer makes it: its weight and its state have values, and no initialisers. */
static inline kn_graph *imported_counter(void) {
    kn_graph *g = kn_graph_new();
    kn_value total = ir_declare(g, IR_STATE, "total", KN_F32, 1, (int64_t[]){2});
    kn_output("y", kn_assign(total, kn_add(total, kn_loaded_parameter(g, "step", KN_F32, KN_SHAPE(2)))));
    g->stored = kn_weights_new(0);
    kn_weights_set(g->stored, &(kn_tensor){"total", KN_F64, KN_SHAPE(2), (double[]){10, 20}}, NULL);
    kn_weights_set(g->stored, &(kn_tensor){"step", KN_BF16, KN_SHAPE(2), (uint16_t[]){0x3f80, 0x4000}}, NULL);
    return g;
}

/* Large enough for several tasks. */
static inline kn_graph *wide_product(void) {
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_softmax(kn_linear(kn_input(g, "x", KN_F32, KN_SHAPE(256, 128)), "wide", 256), -1));
    return g;
}

static inline kn_value bytes_of(kn_value x, kn_dtype dtype) {
    return kn_cast(kn_cast(kn_affine(x, 128, dtype == KN_U8 ? 128 : 0), dtype), KN_I32);
}

static inline kn_value byte_weights(kn_graph *g, const char *name, kn_shape shape) {
    return kn_cast(kn_parameter(name, kn_cast(kn_uniform(g, KN_F32, shape, -128, 128), KN_I8)), KN_I32);
}

/* Products of unsigned and of signed bytes over their whole range, with rows that start at odd addresses. */
static inline kn_graph *integer_layers(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(7, 45));
    kn_value centred = kn_sub(bytes_of(x, KN_U8), kn_integer(g, 3));
    kn_output("unsigned", kn_matmul(centred, byte_weights(g, "first", KN_SHAPE(45, 37))));
    kn_output("signed", kn_matmul(bytes_of(x, KN_I8), byte_weights(g, "second", KN_SHAPE(45, 16))));
    return g;
}

/* Calls the extern op "halve", which fails on a negative first element. */
static inline kn_graph *with_extern(kn_extern_function halve) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(3));
    kn_value picked = kn_gather(x, kn_input(g, "order", KN_I32, KN_SHAPE(3)), 0), result;
    kn_extern_options options = KN_EXTERN_DEFAULTS;
    options.operand_count = 1;
    options.operands = &picked;
    kn_output("y", kn_affine(kn_extern(g, "halve", halve, NULL, &options, &result), 1, 1));
    return g;
}
