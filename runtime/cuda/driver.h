/* NVIDIA's driver and cuBLAS, opened at run time: the functions that Kiln calls, their errors, and memory. */
#pragma once
#include "runtime/cuda/image.h"
#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef KN_CUDA_ZEROED
#define KN_CUDA_ZEROED(bytes) calloc((bytes) + 1, 1)
#define KN_CUDA_FREE(memory) free(memory)
#endif

typedef unsigned long long kn_cuda_pointer;

/* Handles are `void *`, and enums are `int`. All return 0 for success. */
// clang-format off
#define KN_CUDA_DRIVER_FUNCTIONS(F)                                                                                    \
    F(cuInit, (unsigned))                                                                                              \
    F(cuDriverGetVersion, (int *))                                                                                     \
    F(cuGetErrorName, (int, const char **))                                                                            \
    F(cuGetErrorString, (int, const char **))                                                                          \
    F(cuDeviceGet, (int *, int))                                                                                       \
    F(cuDeviceGetAttribute, (int *, int, int))                                                                         \
    F(cuDevicePrimaryCtxRetain, (void **, int))                                                                        \
    F(cuDevicePrimaryCtxRelease_v2, (int))                                                                             \
    F(cuCtxPushCurrent_v2, (void *))                                                                                   \
    F(cuCtxPopCurrent_v2, (void **))                                                                                   \
    F(cuModuleLoadDataEx, (void **, const void *, unsigned, int *, void **))                                           \
    F(cuModuleUnload, (void *))                                                                                        \
    F(cuModuleGetFunction, (void **, void *, const char *))                                                            \
    F(cuMemAlloc_v2, (kn_cuda_pointer *, size_t))                                                                      \
    F(cuMemFree_v2, (kn_cuda_pointer))                                                                                 \
    F(cuMemGetInfo_v2, (size_t *, size_t *))                                                                           \
    F(cuMemAllocHost_v2, (void **, size_t))                                                                            \
    F(cuMemFreeHost, (void *))                                                                                         \
    F(cuMemcpyAsync, (kn_cuda_pointer, kn_cuda_pointer, size_t, void *))                                               \
    F(cuMemsetD8Async, (kn_cuda_pointer, unsigned char, size_t, void *))                                               \
    F(cuPointerGetAttributes, (unsigned, int *, void **, kn_cuda_pointer))                                             \
    F(cuStreamCreate, (void **, unsigned))                                                                             \
    F(cuStreamDestroy_v2, (void *))                                                                                    \
    F(cuStreamSynchronize, (void *))                                                                                   \
    F(cuStreamWaitEvent, (void *, void *, unsigned))                                                                   \
    F(cuEventCreate, (void **, unsigned))                                                                              \
    F(cuEventDestroy_v2, (void *))                                                                                     \
    F(cuEventRecord, (void *, void *))                                                                                 \
    F(cuEventSynchronize, (void *))                                                                                    \
    F(cuLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,  \
                       void **))                                                                                       \
    F(cuStreamBeginCapture_v2, (void *, int))                                                                          \
    F(cuStreamEndCapture, (void *, void **))                                                                           \
    F(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long))                                              \
    F(cuGraphLaunch, (void *, void *))                                                                                 \
    F(cuGraphDestroy, (void *))                                                                                        \
    F(cuGraphExecDestroy, (void *))

#define KN_CUDA_CUBLAS_FUNCTIONS(F)                                                                                    \
    F(cublasCreate_v2, (void **))                                                                                      \
    F(cublasDestroy_v2, (void *))                                                                                      \
    F(cublasSetStream_v2, (void *, void *))                                                                            \
    F(cublasSetWorkspace_v2, (void *, void *, size_t))                                                                 \
    F(cublasGemmStridedBatchedEx, (void *, int, int, int, int, int, const void *, const void *, int, int, long long,   \
                                   const void *, int, int, long long, const void *, void *, int, int, long long, int,  \
                                   int, int))
// clang-format on

enum {
    KN_CUDA_ERROR_OUT_OF_MEMORY = 2,
    KN_CUDA_ERROR_DEINITIALIZED = 4,
    KN_CUDA_ERROR_STUB_LIBRARY = 34,
    KN_CUDA_ATTRIBUTE_MAJOR = 75, /* of a device's compute capability */
    KN_CUDA_ATTRIBUTE_MINOR = 76,
    KN_CUDA_POINTER_MEMORY_TYPE = 2,
    KN_CUDA_POINTER_DEVICE_ORDINAL = 9,
    KN_CUDA_MEMORY_TYPE_DEVICE = 2,
    KN_CUDA_JIT_ERROR_LOG = 5,
    KN_CUDA_JIT_ERROR_LOG_BYTES = 6,
    KN_CUDA_STREAM_NON_BLOCKING = 1,
    KN_CUDA_EVENT_DISABLE_TIMING = 2,
    KN_CUDA_CAPTURE_RELAXED = 2,
    KN_CUDA_CUBLAS_ALLOC_FAILED = 3,
    KN_CUDA_CUBLAS_ARCH_MISMATCH = 8,
    KN_CUDA_CUBLAS_NOT_SUPPORTED = 15,
    KN_CUDA_CUBLAS_DEFAULT_ALGORITHM = -1,
    KN_CUDA_OLDEST_CUBLAS = 11,
    KN_CUDA_OLDEST_MAJOR = 7
};

#define KN_CUDA_DECLARE(name, parameters) int(*name) parameters; // NOLINT(bugprone-macro-parentheses)

/* The first GPU that the process can see, in its primary context, which the CUDA runtime and PyTorch use too. */
typedef struct kn_cuda_device {
    KN_CUDA_DRIVER_FUNCTIONS(KN_CUDA_DECLARE)
    int number, major, minor;
    int version; /* of CUDA that the driver offers, as in 12040 */
    void *library, *context;
} kn_cuda_device;

/* ---- Errors ---- */

enum { KN_CUDA_UNAVAILABLE = -6, KN_CUDA_NO_MEMORY = -7, KN_CUDA_FAILED = -8, KN_CUDA_WRONG_DEVICE = -9 };

/* Start with zeros. It keeps the first failure. */
typedef struct kn_cuda_failure {
    int status; /* one of the above, with a message; or the number of a failed check */
    char message[1024];
} kn_cuda_failure;

__attribute__((format(printf, 3, 4))) static inline bool kn_cuda_fail(kn_cuda_failure *failure, int status,
                                                                      const char *format, ...) {
    va_list arguments;
    if (failure->status) return false;
    failure->status = status;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    return false;
}

static inline bool kn_cuda_refuse(const kn_cuda_device *d, int result, int status, const char *doing,
                                  kn_cuda_failure *failure) {
    const char *name = NULL, *meaning = NULL;
    if (result == KN_CUDA_ERROR_OUT_OF_MEMORY) status = KN_CUDA_NO_MEMORY;
    if (result == KN_CUDA_ERROR_STUB_LIBRARY) /* it cannot name its own error */
        return kn_cuda_fail(failure, status, "%s: libcuda.so.1 is the toolkit's stub, and not the driver", doing);
    if (d->cuGetErrorName(result, &name) || d->cuGetErrorString(result, &meaning))
        return kn_cuda_fail(failure, status, "%s: the driver's error %d", doing, result);
    return kn_cuda_fail(failure, status, "%s: %s (%s)", doing, meaning, name);
}

static inline bool kn_cuda_did(const kn_cuda_device *d, int result, const char *doing, kn_cuda_failure *failure) {
    return !result || kn_cuda_refuse(d, result, KN_CUDA_FAILED, doing, failure);
}

static inline bool kn_cuda_cublas_did(int result, const char *doing, kn_cuda_failure *failure) {
    bool lacks_memory = result == KN_CUDA_CUBLAS_ALLOC_FAILED;
    if (result == KN_CUDA_CUBLAS_ARCH_MISMATCH || result == KN_CUDA_CUBLAS_NOT_SUPPORTED)
        return kn_cuda_fail(failure, KN_CUDA_FAILED,
                            "%s: cuBLAS does not offer that on this GPU (status %d); compile with generated products",
                            doing, result);
    return !result ||
           kn_cuda_fail(failure, lacks_memory ? KN_CUDA_NO_MEMORY : KN_CUDA_FAILED, "%s: cuBLAS %s (status %d)", doing,
                        lacks_memory ? "is out of memory" : "failed", result);
}

static inline void *kn_cuda_zeroed(size_t bytes, kn_cuda_failure *failure) {
    void *memory = KN_CUDA_ZEROED(bytes);
    if (!memory) kn_cuda_fail(failure, KN_CUDA_NO_MEMORY, "out of memory");
    return memory;
}

/* ---- The device ---- */

static inline bool kn_cuda_import(void *library, const char *name, void *function, kn_cuda_failure *failure) {
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address || kn_cuda_fail(failure, KN_CUDA_UNAVAILABLE, "CUDA 11.4 or later is needed: %s is missing", name);
}

#define KN_CUDA_IMPORT(name, parameters) kn_cuda_import(library, #name, (void *)&into->name, failure) &&

/* The libraries are never unloaded. */
static inline bool kn_cuda_import_driver(kn_cuda_device *into, kn_cuda_failure *failure) {
    void *library = into->library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (!library) return kn_cuda_fail(failure, KN_CUDA_UNAVAILABLE, "NVIDIA's driver is not installed: %s", dlerror());
    return KN_CUDA_DRIVER_FUNCTIONS(KN_CUDA_IMPORT) true;
}

static inline bool kn_cuda_open_device(kn_cuda_device *d, kn_cuda_failure *failure) {
    memset(d, 0, sizeof *d);
    if (!kn_cuda_import_driver(d, failure)) return false;

    int result = d->cuInit(0);
    if (!result) result = d->cuDriverGetVersion(&d->version);
    if (!result) result = d->cuDeviceGet(&d->number, 0);
    if (!result) result = d->cuDeviceGetAttribute(&d->major, KN_CUDA_ATTRIBUTE_MAJOR, d->number);
    if (!result) result = d->cuDeviceGetAttribute(&d->minor, KN_CUDA_ATTRIBUTE_MINOR, d->number);
    if (!result && d->major < KN_CUDA_OLDEST_MAJOR)
        return kn_cuda_fail(failure, KN_CUDA_UNAVAILABLE, "the GPU has compute capability %d.%d, but %d.0 is needed",
                            d->major, d->minor, KN_CUDA_OLDEST_MAJOR);

    if (!result) result = d->cuDevicePrimaryCtxRetain(&d->context, d->number);
    if (result) d->context = NULL;
    return !result || kn_cuda_refuse(d, result, KN_CUDA_UNAVAILABLE, "there is no GPU to use", failure);
}

static inline void kn_cuda_close_device(kn_cuda_device *d) {
    if (d->context) d->cuDevicePrimaryCtxRelease_v2(d->number);
    d->context = NULL;
}

/* Around all that follows, here and in the other files. The thread gets its own context back afterwards. */
static inline bool kn_cuda_enter(const kn_cuda_device *d, kn_cuda_failure *failure) {
    return kn_cuda_did(d, d->cuCtxPushCurrent_v2(d->context), "entering the GPU's context", failure);
}

static inline void kn_cuda_leave(const kn_cuda_device *d) {
    void *context;
    d->cuCtxPopCurrent_v2(&context);
}

/* ---- Memory ---- */

static inline kn_cuda_pointer kn_cuda_address(const void *pointer) { return (kn_cuda_pointer)(uintptr_t)pointer; }
static inline void *kn_cuda_as_pointer(kn_cuda_pointer address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): the driver gives integers
}

/* No bytes give a pointer of 0. */
static inline bool kn_cuda_allocate(const kn_cuda_device *d, kn_cuda_pointer *pointer, int64_t bytes, const char *what,
                                    kn_cuda_failure *failure) {
    size_t vacant = 0, total = 0;
    int result = bytes ? d->cuMemAlloc_v2(pointer, (size_t)bytes) : 0;
    if (result || !bytes) *pointer = 0;
    if (result != KN_CUDA_ERROR_OUT_OF_MEMORY || d->cuMemGetInfo_v2(&vacant, &total))
        return kn_cuda_did(d, result, "allocating on the GPU", failure);
    return kn_cuda_fail(failure, KN_CUDA_NO_MEMORY,
                        "the GPU has too little memory for %s: %lld bytes are needed, and %zu of %zu are free", what,
                        (long long)bytes, vacant, total);
}

static inline void kn_cuda_release(const kn_cuda_device *d, kn_cuda_pointer *pointer) {
    if (*pointer) d->cuMemFree_v2(*pointer);
    *pointer = 0;
}

/* Either side may be the host's. It has only happened once the stream has been waited for. */
static inline bool kn_cuda_copy(const kn_cuda_device *d, kn_cuda_pointer to, kn_cuda_pointer from, int64_t bytes,
                                void *stream, kn_cuda_failure *failure) {
    return !bytes || kn_cuda_did(d, d->cuMemcpyAsync(to, from, (size_t)bytes, stream), "copying for the GPU", failure);
}

static inline bool kn_cuda_wait(const kn_cuda_device *d, void *stream, kn_cuda_failure *failure) {
    return kn_cuda_did(d, d->cuStreamSynchronize(stream), "running on the GPU", failure);
}

static inline bool kn_cuda_copy_now(const kn_cuda_device *d, kn_cuda_pointer to, kn_cuda_pointer from, int64_t bytes,
                                    void *stream, kn_cuda_failure *failure) {
    if (!kn_cuda_copy(d, to, from, bytes, stream, failure)) return false;
    if (kn_cuda_wait(d, stream, failure)) return true;
    d->cuStreamSynchronize(stream); /* the host's side may be about to go */
    return false;
}

static inline bool kn_cuda_new_stream(const kn_cuda_device *d, void **stream, kn_cuda_failure *failure) {
    return kn_cuda_did(d, d->cuStreamCreate(stream, KN_CUDA_STREAM_NON_BLOCKING), "making a stream", failure);
}
