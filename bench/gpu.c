/* An engine's buffers on the GPU, as a program that uses CUDA's driver itself would have them. */
#include "engine.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A device's address is as wide as a pointer, and is passed like one. */
static struct {
    int (*cuDeviceGet)(int *, int);
    int (*cuDevicePrimaryCtxRetain)(void **, int);
    int (*cuCtxPushCurrent_v2)(void *);
    int (*cuStreamCreate)(void **, unsigned);
    int (*cuStreamSynchronize)(void *);
    int (*cuMemAlloc_v2)(void **, size_t);
    int (*cuMemFree_v2)(void *);
    int (*cuMemcpyAsync)(void *, const void *, size_t, void *);
} cuda;

static void *stream;

#define IMPORT(name) import(library, #name, (void *)&cuda.name)
#define CALL(name, ...) check(cuda.name(__VA_ARGS__), #name)

static void import(void *library, const char *name, void *function) {
    void *address = library ? dlsym(library, name) : NULL;
    expect(address != NULL, "NVIDIA's driver is missing or too old");
    memcpy(function, (const void *)&address, sizeof address);
}

static void check(int result, const char *name) {
    if (!result) return;
    fprintf(stderr, "%s failed with the driver's error %d\n", name, result);
    exit(1);
}

/* Kiln has started the driver already. */
static void open_stream(void) {
    enum { NON_BLOCKING = 1 };
    void *library = dlopen("libcuda.so.1", RTLD_LAZY), *context;
    int device;
    IMPORT(cuDeviceGet);
    IMPORT(cuDevicePrimaryCtxRetain);
    IMPORT(cuCtxPushCurrent_v2);
    IMPORT(cuStreamCreate);
    IMPORT(cuStreamSynchronize);
    IMPORT(cuMemAlloc_v2);
    IMPORT(cuMemFree_v2);
    IMPORT(cuMemcpyAsync);

    CALL(cuDeviceGet, &device, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, device);
    CALL(cuCtxPushCurrent_v2, context);
    CALL(cuStreamCreate, &stream, NON_BLOCKING);
}

static size_t bytes_of(const engine *e, kn_role role, int number) {
    const kn_tensor *t = kn_program_tensor(e->program, 0, role, number);
    return (size_t)kn_shape_size(t->shape) * kn_dtype_size(t->dtype);
}

void engine_move_to_gpu(engine *e) {
    kn_error error;
    if (!stream) open_stream();
    for (int i = 0; i < kn_program_count(e->program, 0, KN_INPUTS); i++) {
        CALL(cuMemAlloc_v2, &e->gpu_inputs[i], bytes_of(e, KN_INPUTS, i));
        CALL(cuMemcpyAsync, e->gpu_inputs[i], e->inputs[i], bytes_of(e, KN_INPUTS, i), stream);
    }
    for (int i = 0; i < kn_program_count(e->program, 0, KN_OUTPUTS); i++)
        CALL(cuMemAlloc_v2, &e->gpu_outputs[i], bytes_of(e, KN_OUTPUTS, i));

    require(kn_runner_set_stream(e->runner, stream, &error), &error);
    e->is_on_gpu = true;
    engine_wait(e);
}

void engine_wait(const engine *e) {
    if (e->is_on_gpu) CALL(cuStreamSynchronize, stream);
}

void engine_fetch(const engine *e) {
    for (int i = 0; e->is_on_gpu && i < kn_program_count(e->program, 0, KN_OUTPUTS); i++)
        CALL(cuMemcpyAsync, e->outputs[i], e->gpu_outputs[i], bytes_of(e, KN_OUTPUTS, i), stream);
    engine_wait(e);
}

void engine_leave_gpu(const engine *e) {
    engine_wait(e);
    for (int i = 0; i < MOST_TENSORS; i++) {
        if (e->gpu_inputs[i]) CALL(cuMemFree_v2, e->gpu_inputs[i]);
        if (e->gpu_outputs[i]) CALL(cuMemFree_v2, e->gpu_outputs[i]);
    }
}
