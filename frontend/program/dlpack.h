/* DLPack. The layouts of its structs and the numbers of its enums are its ABI. */
#pragma once
#include "runtime/dtype.h"

typedef struct dl_tensor {
    char *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager, (*deleter)(void *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum { DL_MAJOR_VERSION = 1, DL_READ_ONLY = 1, DL_IS_COPIED = 2 };
enum { DL_CPU = 1, DL_CUDA, DL_CUDA_HOST, DL_ROCM_HOST = 11, DL_CUDA_MANAGED = 13 };
enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4, DL_COMPLEX, DL_BOOL };

static inline int dl_code(kn_dtype dtype) {
    if (dtype_is_complex(dtype)) return DL_COMPLEX;
    if (dtype_is_inexact(dtype)) return dtype == KN_BF16 ? DL_BFLOAT : DL_FLOAT;
    return dtype == KN_BOOL ? DL_BOOL : dtype_is_signed(dtype) ? DL_INT : DL_UINT;
}

/* False if Kiln has no such type. */
static inline bool dl_dtype(const dl_tensor *dl, kn_dtype *dtype) {
    for (*dtype = KN_BOOL; dl->lanes == 1 && kn_dtype_size(*dtype); ++*dtype)
        if (dl_code(*dtype) == dl->code && 8 * kn_dtype_size(*dtype) == dl->bits) return true;
    return false;
}
