/* Graphs and their values.
 *
 * A graph owns its values, so calls nest and nothing is freed per op. The first error sticks: later calls do nothing,
 * and kn_compile reports it. One thread at a time may build a graph.
 *
 * NULL for a value that is not optional is an error. If no other operand leads to a graph, it fails the graph that the
 * thread worked on last, and those in which kn_graph_find has found nothing for that thread. */
#ifndef KILN_GRAPH_H
#define KILN_GRAPH_H

#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kn_graph kn_graph;
typedef struct kn_node *kn_value;

/* NULL if memory ran out. */
KN_API kn_graph *kn_graph_new(void);
/* Programs compiled from the graph stay valid. */
KN_API void kn_graph_free(kn_graph *graph);
/* False, with the first error, if building has failed. */
KN_API bool kn_graph_ok(const kn_graph *graph, kn_error *error);

/* Fails the graph with a copy of `message`, unless it has failed already, as an op does that refuses its operands. For
 * a layer of your own to return: the error gets the scope, and the file and line of this call. */
KN_API kn_value kn_fail(kn_graph *graph, const char *message);

/* Until the matching pop, new variables are called "name.VARIABLE", and errors mention the scope. Scopes nest. */
KN_API void kn_push_scope(kn_graph *graph, const char *name);
KN_API void kn_pop_scope(kn_graph *graph);
/* Whether dropout and batch norm, when added from now on, are in training form. Before the first call they take their
 * inference form, and the graph can then have no optimizer. */
KN_API void kn_set_training(kn_graph *graph, bool training);

KN_API kn_graph *kn_graph_of(kn_value x);
/* C numbers with axes show the type that they would have as an output. */
KN_API kn_dtype kn_dtype_of(kn_value x);
KN_API kn_shape kn_shape_of(kn_value x);
/* The full name of an input or a variable, which the graph owns; NULL for any other value. */
KN_API const char *kn_name_of(kn_value x);
/* Whether x is a floating or complex parameter, other than one from kn_untrained_parameter. */
KN_API bool kn_is_trained(kn_value x);
/* The size of one axis, counted from the end if negative; 0 if there is no such axis. */
KN_API int64_t kn_dim(kn_value x, int axis);

/* ---- Sources and results. Runs take inputs and give outputs in the order in which they were made. Inside the
 * arguments of one call, the C compiler chooses that order: make them in separate statements, or go by name with
 * kn_program_find or a binding. ---- */

/* A tensor that each run supplies. */
KN_API kn_value kn_input(kn_graph *graph, const char *name, kn_dtype dtype, kn_shape shape);
/* A trainable variable, shaped like `initial`, which may be random but may not read inputs or variables. The same
 * name gives the same variable. */
KN_API kn_value kn_parameter(const char *name, kn_value initial);
/* A member of the weights that no optimizer trains, like a buffer in PyTorch: it is shared, saved and loaded with the
 * parameters, and listed among them. Assignments change it. */
KN_API kn_value kn_untrained_parameter(const char *name, kn_value initial);
/* A variable that is not trained and that each runner has for itself, such as a hidden state or a cache. */
KN_API kn_value kn_state(const char *name, kn_value initial);
/* A trainable variable with no initialiser: its values have to be in the weight set. */
KN_API kn_value kn_loaded_parameter(kn_graph *graph, const char *name, kn_dtype dtype, kn_shape shape);
/* A copy of a row-major C array. */
KN_API kn_value kn_constant(kn_graph *graph, kn_dtype dtype, kn_shape shape, const void *data);
/* A C number. It keeps its full precision, as does all that is computed from C numbers alone, until it adopts the type
 * of the tensor that it meets. With an integer tensor the result is floating, and f64 for i64. */
KN_API kn_value kn_scalar(kn_graph *graph, double value);
/* The same for an integer, which leaves an integer tensor an integer. */
KN_API kn_value kn_integer(kn_graph *graph, int64_t value);
/* A real scalar of the run as a C number, such as a rate that is an input: it too adopts the type that it meets. */
KN_API kn_value kn_as_number(kn_value x);
/* Makes x a result of each run, and returns it. */
KN_API kn_value kn_output(const char *name, kn_value x);
/* When a run ends, `value`, broadcast and cast, replaces the variable. All assignments take effect together, and two
 * to one variable are an error. Returns the new value. */
KN_API kn_value kn_assign(kn_value variable, kn_value value);

/* ---- Looking inside ---- */

typedef enum kn_role { KN_INPUTS, KN_OUTPUTS, KN_PARAMETERS, KN_STATES } kn_role;

KN_API int kn_graph_count(const kn_graph *graph, kn_role role);
/* The name of one of them, or NULL past the end. */
KN_API const char *kn_graph_name(const kn_graph *graph, kn_role role, int index);
/* The value with that full name, or NULL. Not finding it is no error, until an op needs that value. */
KN_API kn_value kn_graph_find(const kn_graph *graph, kn_role role, const char *name);

/* Used by the macros in kiln/locations.h: gives the call that has just returned x its place. `file` is copied. */
KN_API kn_value kn_located(kn_value x, const char *file, int line);

#ifdef __cplusplus
}
#endif
#endif
