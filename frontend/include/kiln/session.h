/* Running a model by name on tensors of any size, from any number of threads at once. A session compiles a program
 * when a request needs one, and keeps those that were used last. All share one copy of the weights. See
 * docs/sessions.md. */
#ifndef KILN_SESSION_H
#define KILN_SESSION_H

#include "kiln/onnx.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kn_session kn_session;
typedef struct kn_result kn_result;

/* Everything is copied. */
typedef struct kn_session_options {
    size_t size;
    const kn_compile_options *compile; /* NULL for the defaults */
    const kn_runner_options *run;      /* the same; it can have no `state` */
    const char *weights;               /* NULL, or a tensor file whose values take the place of the model's */
    uint64_t seed;                     /* of the model's random numbers, which are fresh in each run */
    int64_t most_programs;             /* beyond this, the one that was used longest ago is freed */
    /* True: an ONNX model is compiled for each new shape, so that a result's bits never depend on earlier requests. */
    int64_t exact_sizes;
} kn_session_options;
#define KN_SESSION_DEFAULTS {sizeof(kn_session_options), NULL, NULL, NULL, 0, 64, false}

/* Opens an ONNX or a .kiln file, told apart by their contents. Refused are ops that Kiln lacks, a model that assigns to
 * a state or a weight, and one whose weights would be random. `options` may be NULL. */
KN_API kn_session *kn_session_open(const char *path, const kn_session_options *options, kn_error *error);
/* The same for a model or a graph in memory. The session takes it over, and frees it, also on failure. */
KN_API kn_session *kn_session_from_onnx(kn_onnx *model, const kn_session_options *options, kn_error *error);
KN_API kn_session *kn_session_from_graph(kn_graph *graph, const kn_session_options *options, kn_error *error);
/* No run may be in progress. Results stay valid. */
KN_API void kn_session_free(kn_session *session);

/* The model that it runs, which stays the session's; NULL if that is a graph. */
KN_API const kn_onnx *kn_session_onnx(const kn_session *session);

/* An input or an output as the model declares it. */
typedef struct kn_session_tensor {
    const char *name;
    kn_dtype dtype;
    kn_shape shape;                     /* a dimension is -1 if it is open, and the rank if that is */
    const char *dim_names[KN_MAX_RANK]; /* of the open dimensions; NULL for those without a name */
} kn_session_tensor;

/* `role` is KN_INPUTS, for those that each run has to supply, or KN_OUTPUTS. */
KN_API int kn_session_count(const kn_session *session, kn_role role);
/* NULL past the end. */
KN_API const kn_session_tensor *kn_session_tensor_at(const kn_session *session, kn_role role, int index);

/* Runs the model on row-major inputs of its own types, in any order, and returns all its outputs, for kn_result_free.
 * An ONNX input that has a default may be given too. A graph's inputs may have another first axis than it was built
 * for, as with kn_graph_with_batch, and any lengths that it declares, which come from their shapes. */
KN_API kn_result *kn_session_run(kn_session *session, int input_count, const kn_tensor *inputs, kn_error *error);
/* The same for some of the outputs, in the order given. What only the others need is not computed. */
KN_API kn_result *kn_session_run_for(kn_session *session, int input_count, const kn_tensor *inputs, int output_count,
                                     const char *const *outputs, kn_error *error);

/* Gets an output's name, type and shape before the run, and returns memory for it that overlaps no other argument; NULL
 * fails the run, unless the output is empty. The shape is a bound where data decides it. If the run has to be repeated
 * with another program, it is asked again, and may free what it gave before. */
typedef void *(*kn_output_function)(const kn_tensor *output, void *context);

typedef struct kn_request_options {
    size_t size;
    int output_count; /* 0 for all */
    const char *const *outputs;
    void *stream;                /* on a GPU, as for kn_runner_set_stream */
    kn_output_function allocate; /* NULL for host memory that the result owns. On a GPU it may give the device's */
    void *allocate_context;
} kn_request_options;
#define KN_REQUEST_DEFAULTS {sizeof(kn_request_options), 0, NULL, NULL, NULL, NULL}

/* The same with options, which may be NULL. On a GPU, each input of any run may be in the device's memory. */
KN_API kn_result *kn_session_run_with(kn_session *session, int input_count, const kn_tensor *inputs,
                                      const kn_request_options *options, kn_error *error);

KN_API int kn_result_count(const kn_result *result);
/* An output, with its name and shape; NULL past the end. Unless it came from `allocate`, its data is aligned to 64
 * bytes, and the caller's to change until the result is freed. */
KN_API const kn_tensor *kn_result_at(const kn_result *result, int index);
/* The one called `name`, or NULL. */
KN_API const kn_tensor *kn_result_find(const kn_result *result, const char *name);
KN_API void kn_result_free(kn_result *result);

/* How many programs the session has compiled so far, and how many of them it still keeps. */
KN_API int64_t kn_session_compilations(kn_session *session);
KN_API int64_t kn_session_programs(kn_session *session);

#ifdef __cplusplus
}
#endif
#endif
