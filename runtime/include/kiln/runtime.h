/* The part of Kiln that needs no compiler: errors, memory, element types, threads, named tensors and their files. */
#ifndef KILN_RUNTIME_H
#define KILN_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KN_VERSION_MAJOR 1
#define KN_VERSION_MINOR 1
#define KN_VERSION_PATCH 0

#ifdef __GNUC__
#define KN_API __attribute__((visibility("default")))
#else
#define KN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions ----
 *
 * A later version may add values to any enum, and fields to the end of a struct that starts with its `size`. Start such
 * a struct from its KN_..._DEFAULTS; a library refuses one that is larger than it knows. kn_entry, kn_tensor, kn_slot,
 * kn_parallel, kn_allocator, kn_edit, kn_onnx_dim and kn_onnx_range never grow. */

/* "MAJOR.MINOR.PATCH" of the library that is running, which may be later than the headers'. */
KN_API const char *kn_version(void);

/* ---- Errors ----
 *
 * A function that takes a kn_error fills it in when it fails; the pointer may be NULL. Start with
 * `kn_error error = {0};`. Given NULL for a graph, program, runner, binding, model or set that it needs, such a
 * function fails. It then keeps the error if that holds a failure already, and else says that the handle is NULL. So
 * calls chain, and kn_runner_new(kn_compile(kn_graph_load(path, &e), NULL, &e), NULL, &e) reports a missing file. */

typedef enum kn_status {
    KN_OK,
    KN_ERROR_INVALID,     /* a wrong argument, shape or type */
    KN_ERROR_MEMORY,      /* an allocation failed */
    KN_ERROR_UNSUPPORTED, /* valid, but beyond what Kiln or the target can do */
    KN_ERROR_IO,          /* a file could not be read or written */
    KN_ERROR_FORMAT,      /* a file's contents are malformed */
    KN_ERROR_RUN          /* a check failed while a program ran */
} kn_status;

typedef struct kn_error {
    kn_status status;
    char message[2044];
} kn_error;

/* ---- Memory ---- */

/* `allocate` returns memory aligned to `alignment` (a power of two), or NULL. Both may be called from any thread. */
typedef struct kn_allocator {
    void *(*allocate)(void *context, size_t bytes, size_t alignment);
    void (*release)(void *context, void *memory);
    void *context;
} kn_allocator;

/* Replaces the process's allocator (NULL restores the default). Call it while no Kiln object exists. */
KN_API void kn_set_allocator(const kn_allocator *allocator);
/* Zeroed memory, aligned to 64 bytes, for kn_free. NULL, with an error that names `what`, if the machine, a ulimit or
 * the container has no room: where malloc would succeed and the kernel kill the process later. */
KN_API void *kn_allocate(size_t bytes, const char *what, kn_error *error);
/* Frees a string or memory that Kiln returned. */
KN_API void kn_free(void *memory);

/* ---- Element types and shapes ---- */

typedef enum kn_dtype {
    KN_BOOL, /* one byte, 0 or 1 */
    KN_I8,
    KN_I16,
    KN_I32,
    KN_I64,
    KN_U8,
    KN_U16,
    KN_U32,
    KN_U64,
    KN_F16,
    KN_BF16,
    KN_F32,
    KN_F64,
    KN_C64, /* real and imaginary f32, adjacent */
    KN_C128
} kn_dtype;

/* Bytes per element, or 0 for a number that is no type. */
KN_API size_t kn_dtype_size(kn_dtype dtype);
/* "f32", "bool" and so on. */
KN_API const char *kn_dtype_name(kn_dtype dtype);

/* GGUF's formats for blocks of quantised weights, by its numbers. A tensor of them is u8 [..., bytes of a row]. */
typedef enum kn_block_format {
    KN_NO_BLOCKS = 0,
    KN_Q4_0 = 2,
    KN_Q4_1 = 3,
    KN_Q5_0 = 6,
    KN_Q5_1 = 7,
    KN_Q8_0 = 8,
    KN_Q4_K = 12,
    KN_Q5_K = 13,
    KN_Q6_K = 14
} kn_block_format;

/* "Q4_0" and so on, the values in a block, and its bytes; NULL or 0 for a number that is no format. */
KN_API const char *kn_block_name(kn_block_format format);
KN_API int kn_block_values(kn_block_format format);
KN_API int kn_block_bytes(kn_block_format format);

#define KN_MAX_RANK 8

/* A short list of integers, passed by value: a shape, or a list of axes, strides or paddings. */
typedef struct kn_shape {
    int rank;
    int64_t dims[KN_MAX_RANK];
} kn_shape;

/* The product of the dimensions; -1 if one is negative, the rank is out of range, or the product overflows. */
KN_API int64_t kn_shape_size(kn_shape shape);

/* ---- Threads ---- */

#ifndef KN_PARALLEL_DEFINED /* exported headers declare the same two types */
#define KN_PARALLEL_DEFINED
typedef void (*kn_task)(void *data, size_t task, size_t worker);

/* A parallel-for. `run` calls `task` once for each number below `count`, in any order, and returns when all have
 * ended. Calls that overlap in time get different `worker` numbers, all below `workers`. */
typedef struct kn_parallel {
    void (*run)(const struct kn_parallel *self, kn_task task, void *data, size_t count);
    void *context;
    size_t workers;
} kn_parallel;
#endif

/* The cores that this process may use, after its affinity mask and its container's CPU quota. */
KN_API int kn_available_cores(void);
/* A parallel-for on the process's one pool, using up to `threads` threads with the caller (0: the available cores).
 * While another caller has the pool, tasks run on the calling thread. */
KN_API kn_parallel kn_thread_pool(int threads);

/* ---- Named tensors: a model's weights, or one instance's state ---- */

typedef struct kn_weights kn_weights;

/* A row-major tensor in memory that someone else owns. */
typedef struct kn_tensor {
    const char *name;
    kn_dtype dtype;
    kn_shape shape;
    const void *data;
} kn_tensor;

/* Its name if it has one, its type and its values in nested brackets, as text for kn_free. Of more than 1,000 elements,
 * only three at each end of each axis are shown. */
KN_API char *kn_tensor_text(const kn_tensor *tensor, kn_error *error);

/* An empty set. A runner adds the variables that it lacks, initialised from `seed` and their names. */
KN_API kn_weights *kn_weights_new(uint64_t seed);
/* Gives up the caller's hold on the set; runners that use it keep it alive. */
KN_API void kn_weights_free(kn_weights *weights);
KN_API int kn_weights_count(const kn_weights *weights);
/* The tensor at `index`, in order of addition, or NULL. Valid until that tensor is replaced or the set is freed. A
 * run on a GPU replaces those that it changes: asking again fetches their new values. */
KN_API const kn_tensor *kn_weights_at(const kn_weights *weights, int index);
/* The tensor called `name`, or NULL. */
KN_API const kn_tensor *kn_weights_find(const kn_weights *weights, const char *name);
/* Those two keep a tensor's values in memory for good, even if runs only read a packed copy. These do not: the name at
 * `index`, or NULL; and whether there is such a tensor, with its type and shape but no data in `found`, if not NULL. */
KN_API const char *kn_weights_name(const kn_weights *weights, int index);
KN_API bool kn_weights_describe(const kn_weights *weights, const char *name, kn_tensor *found);
/* Copies a tensor in. Once a runner uses that name the shape must stay, and the values are converted to its type.
 * Floats may round; an integer that would change, or a float that would overflow, is an error. */
KN_API bool kn_weights_set(kn_weights *weights, const kn_tensor *tensor, kn_error *error);
/* The same for quantised blocks, whose format the set remembers; kn_weights_block_format is KN_NO_BLOCKS for any other
 * tensor or name. A program takes such a tensor as its bytes, or as floats, which then replace them in the set. */
KN_API bool kn_weights_set_blocks(kn_weights *weights, const kn_tensor *bytes, kn_block_format format, kn_error *error);
KN_API kn_block_format kn_weights_block_format(const kn_weights *weights, const char *name);
/* The seed that the set was made with, or that a checkpoint gave it. */
KN_API uint64_t kn_weights_seed(const kn_weights *weights);

/* A set also has metadata, UTF-8 strings by key, which safetensors files keep. Keys that start with "kiln." are Kiln's
 * own. Both strings are copied. */
KN_API bool kn_weights_set_metadata(kn_weights *weights, const char *key, const char *value, kn_error *error);
/* The value for `key`, or NULL. Valid until the key is set again or the set is freed. */
KN_API const char *kn_weights_metadata(const kn_weights *weights, const char *key);
/* The key at `index`, in order of addition; NULL past the end. */
KN_API const char *kn_weights_metadata_key(const kn_weights *weights, int index);

/* ---- Tensor files: safetensors, their sharded index, GGUF, .npy and .npz (see docs/formats.md) ----
 *
 * Loading tells the format from the contents, and copies them: what later happens to the file does not matter. A file
 * that is malformed or does not fit leaves the set as it was. Saving is atomic: after a kill or a full disk, the
 * earlier file is whole. */

/* Puts a file's tensors and metadata into the set, as kn_weights_set would. The tensor of an .npy file is called after
 * the file, without folder and extension. Of a checkpoint, only the weights are taken. */
KN_API bool kn_weights_load(kn_weights *weights, const char *path, kn_error *error);
/* kn_weights_load without the copy: the file is memory-mapped, privately, so processes share its pages and it may be
 * larger than memory. Kiln never changes it, and saving over it is safe. Another program that writes to it changes the
 * set's values, and one that truncates it, as `cp` onto it does, kills this process with SIGBUS. */
KN_API bool kn_weights_map(kn_weights *weights, const char *path, kn_error *error);
/* Like kn_weights_load, but the file must hold each tensor that the set has, in its shape, and its others are ignored.
 * With a runner's set, this names a parameter that the file lacks instead of leaving it at its initial value. An empty
 * set is an error, since nothing would be loaded. */
KN_API bool kn_weights_restore(kn_weights *weights, const char *path, kn_error *error);
/* Loads one tensor as `name`: the file's only one, or else the one that has this name. */
KN_API bool kn_weights_load_as(kn_weights *weights, const char *name, const char *path, kn_error *error);
/* Writes safetensors, unless the path ends in ".npz", ".npy" (the set's only tensor) or ".csv" (a row for each index of
 * the first axis, which all tensors have to share). */
KN_API bool kn_weights_save(const kn_weights *weights, const char *path, kn_error *error);
/* The same for tensors in the caller's memory. */
KN_API bool kn_tensors_save(int count, const kn_tensor *tensors, const char *path, kn_error *error);

/* For a program's inputs: from now on no save in this process replaces the file, under any name, or the shards, tensor
 * files and external data that are loaded with it. Does nothing if there is no such file. */
KN_API bool kn_protect_file(const char *path, kn_error *error);
/* Whether a save could write `path`, to be asked before the work. With a `mark`, an existing file also has to hold that
 * text in its first 4 KiB, by which a program knows the files that it wrote itself. */
KN_API bool kn_check_save(const char *path, const char *mark, kn_error *error);

/* How far training has come. Kiln only stores these numbers, exactly. */
typedef struct kn_progress {
    size_t size;
    int64_t step, epoch;
    double loss;
} kn_progress;
#define KN_PROGRESS_DEFAULTS {sizeof(kn_progress), 0, 0, 0}

/* One safetensors file with a runner's weights, its state (optimizer moments, the random counter), the seeds of both,
 * the weights' metadata and the progress. `state` and `progress` may be NULL, here and when loading. */
KN_API bool kn_checkpoint_save(const kn_weights *weights, const kn_weights *state, const kn_progress *progress,
                               const char *path, kn_error *error);
/* Loads into a runner's sets, or into new ones to make a runner from; training then goes on with the same bits. A
 * tensor that a set has and the file lacks is an error. */
KN_API bool kn_checkpoint_load(kn_weights *weights, kn_weights *state, kn_progress *progress, const char *path,
                               kn_error *error);

#ifdef __cplusplus
}
extern "C++" { /* the includer may have put this header inside extern "C" */
template <typename... T> inline kn_shape kn_make_shape(T... dims) {
    return kn_shape{static_cast<int>(sizeof...(T)), {static_cast<int64_t>(dims)...}};
}
}
#define KN_SHAPE(...) kn_make_shape(__VA_ARGS__)
#define KN_SCALAR kn_make_shape()
#else
#define KN_SHAPE(...) ((kn_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define KN_SCALAR ((kn_shape){0, {0}})
#endif

#endif
