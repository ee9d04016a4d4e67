/* Small models that between them reach most of Kiln, and a way to run one that any thread or child may use. */
#pragma once
#include "kiln/kiln.h"

#define MODELS_DIR SOURCE_DIR "/tests/onnx/models/"
#define SESSION_MODELS_DIR SOURCE_DIR "/tests/session/models/"

/* Each returns a graph, which may have failed, or NULL if memory ran out. */

/* Convolution, batch norm, dropout and linear layers, with a loss. */
kn_graph *classifier(bool training);
/* The same as a step of AdamW, with clipping, accumulation and a group. */
kn_graph *training_step(void);
/* Every transformation and kind of control flow, with derivatives through them, an extern op and a tap. */
kn_graph *transformations(void);
/* Causal attention, a sort, a scatter and complex numbers. */
kn_graph *assorted_stages(void);
/* Two linear layers with frozen weights, large enough for several tasks. */
kn_graph *wide_layers(void);
/* One kernel, which is another for each `variant`. */
kn_graph *tiny_model(int variant);

/* The function of the extern op "negate", on f32[3]. */
int negate(const void *const *inputs, void *const *outputs, void *context);

void digest_bytes(uint64_t *digest, const void *data, size_t bytes);
void digest_set(uint64_t *digest, const kn_weights *set);
/* Adds a string and frees it. False for NULL. */
bool digest_text(uint64_t *digest, char *text);
/* Runs twice on fixed inputs, and adds the outputs. The runner may be NULL, which fails. */
bool digest_runs(uint64_t *digest, const kn_program *program, kn_runner *runner, kn_error *error);
/* The same on a runner of its own, with two threads. */
bool digest_program(uint64_t *digest, kn_program *program, kn_weights *weights, kn_error *error);
/* The same on a program of its own. */
bool digest_graph(uint64_t *digest, const kn_graph *g, const kn_compile_options *options, kn_error *error);
/* Runs a session of projected.onnx on 1 to 3 rows, twice over, and adds the outputs. It may be NULL, which fails. */
bool digest_session(uint64_t *digest, kn_session *session, kn_error *error);
