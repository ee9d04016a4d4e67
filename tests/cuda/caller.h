/* What a program that uses CUDA itself does around Kiln, on the emulated driver. It asserts nothing, so any thread may
 * call it: a misuse is among the emulator's complaints. */
#pragma once
#include "tests/cuda/emulator/api.h"
#include "tests/cuda/emulator/control.h"

static inline CUdeviceptr address_of(const void *pointer) { return (CUdeviceptr)(uintptr_t)pointer; }

/* For the rest of the thread's life. */
static inline void enter_gpu(void) {
    CUcontext context = NULL;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxPushCurrent_v2(context);
}

static inline CUstream new_stream(void) {
    CUstream stream = NULL;
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

static inline void *device_memory(size_t bytes) {
    CUdeviceptr address = 0;
    if (bytes) cuMemAlloc_v2(&address, bytes);
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): the driver gives integers
}

static inline void free_device_memory(const void *memory) {
    if (memory) cuMemFree_v2(address_of(memory));
}

static inline void copy_now(void *to, const void *from, size_t bytes, CUstream stream) {
    if (bytes) cuMemcpyAsync(address_of(to), address_of(from), bytes, stream);
    cuStreamSynchronize(stream);
}

static inline void *uploaded(const void *data, size_t bytes) {
    void *memory = device_memory(bytes);
    copy_now(memory, data, bytes, NULL);
    return memory;
}
