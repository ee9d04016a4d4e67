/* A program for a GPU, as one block of plain data: its PTX, its constants, and the steps of its entries. Every field
 * is an i64, and one that ends in _at counts bytes from the start of the block. The JIT and an export share this form.
 *
 * All headers of this folder but device.h are also the text of an exported header. So they are C99 and C++ at once,
 * and need nothing else of Kiln. */
#pragma once
#include <stdint.h>

#define KN_CUDA_KERNEL_PREFIX "kiln_" /* and a number */

enum {
    KN_CUDA_MOST_POINTERS = 512,       /* that a kernel takes: 4 KiB of parameters */
    KN_CUDA_MOST_SHARED_BYTES = 49152, /* that every GPU gives a block */
    KN_CUDA_ALIGNMENT = 16,            /* of every table's pointers but the slices' */
    KN_CUDA_MOST_AXES = 8
};

enum {
    KN_CUDA_INPUTS,
    KN_CUDA_OUTPUTS,
    KN_CUDA_WEIGHTS,
    KN_CUDA_STATE,
    KN_CUDA_PREPARED, /* from here to the slices, a table has one pointer */
    KN_CUDA_CONSTANTS,
    KN_CUDA_WORKSPACE,
    KN_CUDA_STATUS, /* an i32: 0, or the number of the first check that failed */
    KN_CUDA_SLICES, /* the current elements of scanned sequences */
    KN_CUDA_TABLES
};

/* A buffer lies at tables[table][index] + offset. */
typedef struct kn_cuda_route {
    int64_t table, index, offset, bytes;
} kn_cuda_route;

/* What each kind of step has as its routes. */
enum {
    KN_CUDA_LAUNCH,  /* the kernel's parameters */
    KN_CUDA_PRODUCT, /* A, B and C, as cuBLAS calls them */
    KN_CUDA_SCAN,    /* the count, and then pairs of a slice and its sequence */
    KN_CUDA_WHILE,   /* the condition */
    KN_CUDA_BRANCH,  /* the same */
    KN_CUDA_EXTERN   /* the operands, then the results */
};

typedef struct kn_cuda_launch {
    int64_t kernel, blocks, threads, shared_bytes;
} kn_cuda_launch;

/* In cuBLAS's own numbers, and so by columns. */
typedef struct kn_cuda_product {
    int64_t rows, columns, depth, batches;
    int64_t transposes[2], leading[3], batch_strides[3];
    int64_t factor_type, result_type, compute_type;
} kn_cuda_product;

enum { KN_CUDA_TYPE_F32 = 0, KN_CUDA_TYPE_F64 = 1, KN_CUDA_TYPE_F16 = 2, KN_CUDA_TYPE_BF16 = 14 };
enum { KN_CUDA_COMPUTE_F32 = 68, KN_CUDA_COMPUTE_F64 = 70, KN_CUDA_COMPUTE_BF16 = 75, KN_CUDA_COMPUTE_TF32 = 77 };

typedef struct kn_cuda_scan {
    int64_t count; /* or -1, if it has to be read */
    int64_t length, is_reversed;
} kn_cuda_scan;

typedef struct kn_cuda_extern {
    int64_t function, operands, failure;
} kn_cuda_extern;

typedef struct kn_cuda_step {
    int64_t kind, first_route, route_count;
    int64_t bodies[2]; /* so many of the steps that follow */
    int64_t timed;     /* its place in the profile, or -1 */
    union {
        kn_cuda_launch launch;
        kn_cuda_product product;
        kn_cuda_scan scan;
        kn_cuda_extern call;
    } as;
} kn_cuda_step;

/* An input or an output. Without lengths, its size is `bytes`. */
typedef struct kn_cuda_argument {
    int64_t bytes;
    int64_t parcel_offset; /* small ones travel together, in a parcel of inputs and one of outputs; else -1 */
    int64_t unit_bytes;    /* its real size is this, times its lengths */
    int64_t length_count;
    struct {
        int64_t argument, element; /* the i64 that is the length: an input's, or one of an output's shape */
        int64_t bound;
    } lengths[KN_CUDA_MOST_AXES];
} kn_cuda_argument;

typedef struct kn_cuda_entry {
    int64_t first_step, step_count;
    int64_t first_argument, inputs, outputs;
    int64_t parcel_bytes[2]; /* the second starts with room for the status */
    int64_t has_checks;
    int64_t has_decisions; /* a WHILE or a BRANCH */
    int64_t is_replayable; /* nothing else needs the host under way, so it can be one CUDA graph */
} kn_cuda_entry;

typedef struct kn_cuda_image {
    int64_t bytes;
    int64_t ptx_at;                   /* it ends with a zero */
    int64_t kernels_at, kernel_count; /* the numbers in their names */
    int64_t constants_at, constant_bytes;
    int64_t entries_at, entry_count; /* the program's, then `prepare`, then the initialisers */
    int64_t steps_at, routes_at, arguments_at;
    int64_t workspace_bytes, prepared_bytes, slice_count;
    int64_t calls_cublas;
} kn_cuda_image;

static inline const void *kn_cuda_at(const void *start, int64_t bytes) { return (const char *)start + bytes; }
#define KN_CUDA_PART(image, type, field) ((const type *)kn_cuda_at(image, (image)->field))
