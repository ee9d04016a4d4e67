/* Graphs as .kiln text (see docs/formats.md), and using a loaded graph. Tensor files are in kiln/runtime.h. */
#ifndef KILN_FILES_H
#define KILN_FILES_H

#include "kiln/transform.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Writes the graph's inputs, outputs, variables, initialisers and assignments. Large constants and stored weights, if
 * there are any, go to "PATH.safetensors", or to "PATH.1.safetensors" and so on if that name is another file's.
 * After a kill or a full disk, the earlier graph still loads. */
KN_API bool kn_graph_save(const kn_graph *graph, const char *path, kn_error *error);
/* A graph that gives the same bits as the one saved, and that can be built on. Its shapes are those it was saved with.
 * A parse error starts with "PATH:LINE:COLUMN: ". */
KN_API kn_graph *kn_graph_load(const char *path, kn_error *error);
/* The text alone, for kn_free, with all constants written out and without the stored weights. */
KN_API char *kn_graph_text(const kn_graph *graph, kn_error *error);
/* Loads from `bytes` bytes of text that needs no tensor file. */
KN_API kn_graph *kn_graph_parse(const char *text, size_t bytes, kn_error *error);

typedef enum kn_file_kind { KN_FILE_GRAPH, KN_FILE_ONNX, KN_FILE_TENSORS } kn_file_kind;

/* Which reader a file is for, by its first bytes. A pipe, or a file that cannot be read, goes by its name. */
KN_API kn_file_kind kn_file_kind_of(const char *path);

/* The values that came with a loaded or imported graph, or NULL. A runner takes from them, before it would run an
 * initialiser, each variable that its own sets lack. Valid until the graph is freed or given others. */
KN_API const kn_weights *kn_graph_weights(const kn_graph *graph);
/* Stores copies of those tensors of the set that are named like variables of the graph, in place of any that it had.
 * A shape that does not fit, or no name that matches, is an error, which changes nothing and does not stick. */
KN_API bool kn_graph_set_weights(kn_graph *graph, const kn_weights *weights, kn_error *error);
/* Whether a variable has no stored value, and an initialiser that draws random numbers. Also true if memory runs out.
 */
KN_API bool kn_graph_starts_at_random(const kn_graph *graph, const char *name);

/* A file holds only the name of an extern op. This gives the function and its context, as kn_extern took them. False if
 * the graph has no such op or it has others already; the error does not stick. */
KN_API bool kn_graph_set_extern(kn_graph *graph, const char *name, kn_extern_function function, void *context,
                                kn_error *error);

/* Applies another graph to values of this one: `inputs` has one for each of the callee's inputs, of its type and shape.
 * Returns the first output, and writes all to `outputs` unless that is NULL. The callee's variables become this
 * graph's, named within the current scope, with their initialisers, stored weights and assignments. Calling twice in
 * one scope shares them, and so is an error if the callee assigns any, as a training batch norm does. Two graphs that
 * come with different values under one name have to be called in different scopes (kn_push_scope); otherwise the second
 * call is an error. The callee is not changed and may be freed afterwards. */
KN_API kn_value kn_call(kn_graph *graph, const kn_graph *callee, int input_count, const kn_value *inputs,
                        kn_value *outputs);

#ifdef __cplusplus
}
#endif
#endif
