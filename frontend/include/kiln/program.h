/* Compiling graphs, and running them.
 *
 * A program is immutable code. Weights are named tensors that programs share. A runner joins the two, and owns the
 * state and workspace of one instance: use it from one thread at a time. */
#ifndef KILN_PROGRAM_H
#define KILN_PROGRAM_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kn_program kn_program;
typedef struct kn_runner kn_runner;

typedef enum kn_mode {
    KN_FUSED,    /* the whole compiler */
    KN_EAGER,    /* the same code generator, but the result of each op is stored */
    KN_REFERENCE /* a slow interpreter that shares no code with the generator */
} kn_mode;

typedef enum kn_matmul_choice {
    KN_MATMUL_AUTO, /* OpenBLAS for large products, the generated kernel where that is faster */
    KN_MATMUL_BLAS, /* OpenBLAS wherever the operands are matrices that it can read */
    KN_MATMUL_GENERATED
} kn_matmul_choice;

typedef enum kn_precision {
    KN_PRECISION_F32,
    /* f32 products and convolutions, and those of their gradients, may round their factors to bf16. They do where the
     * CPU multiplies those and it is faster, and on a GPU where cuBLAS computes them. Sums, parameters and all else
     * stay f32. */
    KN_PRECISION_BF16,
    KN_PRECISION_TF32 /* likewise, to the 11 significant bits that a GPU's tensor cores take; a CPU keeps f32 */
} kn_precision;

/* Where a program runs; see docs/cuda.md. */
typedef enum kn_device { KN_DEVICE_CPU, KN_DEVICE_CUDA } kn_device;

/* Whether programs can run there, and if not, why. For a GPU this starts the driver. */
KN_API bool kn_device_available(kn_device device, kn_error *error);

/* Gets each value that passes a kn_tap, with the label as its name, on the thread that called kn_run. The tensor is
 * valid during the call. Returning false ends the run with an error. */
typedef bool (*kn_tap_function)(const kn_tensor *value, void *context);

typedef struct kn_compile_options {
    size_t size;
    kn_mode mode;
    kn_matmul_choice matmul;
    /* NULL for this one; or, say, "x86-64-v3", to get the same bits as an export for it. kn_compile refuses one that
     * this machine cannot run. */
    const char *cpu;
    bool flush_denormals; /* subnormal f32 and f64 operands and results of arithmetic are 0, on every worker */
    bool check_finite;    /* a run fails at the first op that produces NaN or an infinity, and names its line; slow */
    /* The rest only matters to kn_compile and kn_compile_entries. */
    bool profile; /* runners time each kernel; see kn_runner_profile */
    bool cache;   /* keep compiled code on disk; if the folder cannot be used, Kiln compiles as if this were off */
    /* NULL for $KILN_CACHE_DIR, else $XDG_CACHE_HOME/kiln, else $HOME/.cache/kiln. It holds machine code, so it is only
     * used if it belongs to this user and no other may write to it. */
    const char *cache_folder;
    size_t cache_bytes;  /* beyond this, the entries that were used longest ago are removed */
    kn_tap_function tap; /* with NULL, taps compile to nothing */
    void *tap_context;
    kn_precision precision; /* exports heed these two as well */
    kn_device device;
} kn_compile_options;
#define KN_COMPILE_DEFAULTS                                                                                            \
    {sizeof(kn_compile_options),                                                                                       \
     KN_FUSED,                                                                                                         \
     KN_MATMUL_AUTO,                                                                                                   \
     NULL,                                                                                                             \
     false,                                                                                                            \
     false,                                                                                                            \
     false,                                                                                                            \
     false,                                                                                                            \
     NULL,                                                                                                             \
     256 << 20,                                                                                                        \
     NULL,                                                                                                             \
     NULL,                                                                                                             \
     KN_PRECISION_F32,                                                                                                 \
     KN_DEVICE_CPU}

/* One function of a program. Entries share the variables that have the same name. */
typedef struct kn_entry {
    const char *name;
    const kn_graph *graph;
    /* NULL for all the graph's outputs and its assignments; else only these outputs, and no assignment. From the same
     * state, an output has the same random numbers either way. The entry still takes all the graph's inputs, and a
     * training graph's dropout stays on. */
    const char *const *outputs;
    int output_count;
} kn_entry;

/* A program with one entry, "run". The first program that calls OpenBLAS sets it to one thread, process-wide. */
KN_API kn_program *kn_compile(const kn_graph *graph, const kn_compile_options *options, kn_error *error);
KN_API kn_program *kn_compile_entries(int count, const kn_entry *entries, const kn_compile_options *options,
                                      kn_error *error);
/* Gives up the caller's hold on the program; its runners keep it alive. */
KN_API void kn_program_free(kn_program *program);

/* The number of the entry called `name`, or -1. */
KN_API int kn_program_entry(const kn_program *program, const char *name);
/* NULL past the end. */
KN_API const char *kn_program_entry_name(const kn_program *program, int entry);
/* Parameters and states belong to the whole program, so `entry` only matters for inputs and outputs. */
KN_API int kn_program_count(const kn_program *program, int entry, kn_role role);
/* A name, type and shape, with no data; NULL past the end. An axis with a run-time length has its bound. */
KN_API const kn_tensor *kn_program_tensor(const kn_program *program, int entry, kn_role role, int index);
/* The index of the one called `name`, or -1. For an input or an output, that is its place among kn_run's buffers. */
KN_API int kn_program_find(const kn_program *program, int entry, kn_role role, const char *name);
/* Whether a run of the entry changes a parameter. */
KN_API bool kn_program_writes_weights(const kn_program *program, int entry);
/* How many kernels the entry has; one in a loop counts once. */
KN_API int kn_program_kernels(const kn_program *program, int entry);
/* The workspace that a runner with so many threads allocates. */
KN_API size_t kn_program_workspace_bytes(const kn_program *program, int threads);
/* Where it runs. */
KN_API kn_device kn_program_device(const kn_program *program);
/* Whether its code came from the disk cache. */
KN_API bool kn_program_was_cached(const kn_program *program);

typedef enum kn_stage {
    KN_STAGE_GRAPH,
    KN_STAGE_SIMPLIFIED,
    KN_STAGE_KERNELS,
    KN_STAGE_LOOPS,
    KN_STAGE_LLVM,
    KN_STAGE_ASSEMBLY,
    KN_STAGE_DOT /* the kernels as groups of ops, for Graphviz */
} kn_stage;

/* The graph at one stage of compilation, as text for kn_free. */
KN_API char *kn_show(const kn_graph *graph, kn_stage stage, const kn_compile_options *options, kn_error *error);

typedef struct kn_runner_options {
    size_t size;
    int threads;          /* of Kiln's pool; 0 for the available cores */
    bool require_weights; /* a parameter that neither the set nor the graph has is an error, and not initialised */
    const kn_parallel *parallel; /* the caller's own parallel-for, instead of the pool; it is copied */
    kn_weights *state;           /* to share with other runners, or to resume from; NULL for a fresh one */
    int64_t partial_weights;     /* true: the set is meant to give only some parameters, whatever else it holds */
} kn_runner_options;
#define KN_RUNNER_DEFAULTS {sizeof(kn_runner_options), 0, false, NULL, NULL, false}

/* Initialises the parameters that `weights` lacks, and checks the others. NULL stands for a new set with seed 0.
 * Without the option `partial_weights`, a set that lacks some is refused if it also holds tensors that nothing uses, or
 * if it was loaded from a file and would leave the program on random or mixed values; see docs/running.md. */
KN_API kn_runner *kn_runner_new(kn_program *program, kn_weights *weights, kn_error *error);
KN_API kn_runner *kn_runner_new_with(kn_program *program, kn_weights *weights, const kn_runner_options *options,
                                     kn_error *error);
KN_API void kn_runner_free(kn_runner *runner);
/* The runner's sets, valid for as long as it is. */
KN_API kn_weights *kn_runner_weights(const kn_runner *runner);
KN_API kn_weights *kn_runner_state(const kn_runner *runner);
/* Sets each state to its first value again: the one that came with the graph, or else its initial value. */
KN_API bool kn_runner_reset(kn_runner *runner, kn_error *error);

/* For a program on a GPU: later runs are queued on this CUstream or cudaStream_t, and return without waiting if all
 * their buffers are on the device and they have no checks and no lengths. With NULL, as at first, every run waits. */
KN_API bool kn_runner_set_stream(kn_runner *runner, void *stream, kn_error *error);

/* Runs the first entry on the caller's row-major buffers, one for each input and output. They need only the alignment
 * of an element, and no output may overlap another buffer. Their types and sizes cannot be checked: an i64 times a
 * float scalar is f64, for one, which kn_program_tensor tells and kn_bind checks. One with lengths (kiln/lengths.h)
 * needs only its real size, but is never NULL. With one thread and no OpenBLAS, and
 * unless the weights have changed, it takes no lock and makes no system call. It allocates nothing, except once after
 * the first change of a weight from a file or a graph, if other runners share its packed copy. On a GPU,
 * each buffer may be in the host's memory or the device's. */
KN_API bool kn_run(kn_runner *runner, const void *const *inputs, void *const *outputs, kn_error *error);
KN_API bool kn_run_entry(kn_runner *runner, int entry, const void *const *inputs, void *const *outputs,
                         kn_error *error);

#ifdef __cplusplus
}
#endif
#endif
