/* A module: an image's code and constants on the device, for any number of instances. */
#pragma once
#include "runtime/cuda/driver.h"

typedef struct kn_cuda_module {
    const kn_cuda_device *device;
    const kn_cuda_image *image;
    KN_CUDA_CUBLAS_FUNCTIONS(KN_CUDA_DECLARE)
    void *code, **kernels;
    kn_cuda_pointer constants;
} kn_cuda_module;

/* A cuBLAS of a later CUDA than the driver's cannot start, and version 13 has no code for GPUs before Turing. */
static inline bool kn_cuda_import_cublas(kn_cuda_module *into, kn_cuda_failure *failure) {
    const kn_cuda_device *d = into->device;
    int newest = 10 * d->major + d->minor < 75 && d->version >= 13000 ? 12 : d->version / 1000;
    void *library = NULL;
    char name[32];
    for (int pass = 0; pass < 2; pass++) /* first one that the process has already */
        for (int version = newest; version >= KN_CUDA_OLDEST_CUBLAS && !library; version--) {
            snprintf(name, sizeof name, "libcublas.so.%d", version);
            library = dlopen(name, RTLD_LAZY | (pass ? 0 : RTLD_NOLOAD));
        }

    if (library) return KN_CUDA_CUBLAS_FUNCTIONS(KN_CUDA_IMPORT) true;
    return kn_cuda_fail(
        failure, KN_CUDA_UNAVAILABLE,
        "cuBLAS is needed, but neither libcublas.so.%d, the newest for this driver and GPU, nor an older "
        "one can be loaded; install it, or compile with generated products",
        newest);
}

static inline bool kn_cuda_load_code(kn_cuda_module *m, kn_cuda_failure *failure) {
    const kn_cuda_device *d = m->device;
    char log[768] = "compiling for the GPU: ", name[32];
    size_t used = strlen(log);
    int options[] = {KN_CUDA_JIT_ERROR_LOG, KN_CUDA_JIT_ERROR_LOG_BYTES};
    void *values[] = {log + used, kn_cuda_as_pointer(sizeof log - used - 1)};
    int result = d->cuModuleLoadDataEx(&m->code, KN_CUDA_PART(m->image, char, ptx_at), 2, options, values);
    if (!log[used]) log[used - 2] = '\0';
    if (result) m->code = NULL;

    for (int64_t i = 0; !result && i < m->image->kernel_count; i++) {
        long long number = KN_CUDA_PART(m->image, int64_t, kernels_at)[i];
        snprintf(name, sizeof name, KN_CUDA_KERNEL_PREFIX "%lld", number);
        result = d->cuModuleGetFunction(&m->kernels[i], m->code, name);
    }
    return kn_cuda_did(d, result, log, failure);
}

static inline bool kn_cuda_load_constants(kn_cuda_module *m, kn_cuda_failure *failure) {
    const kn_cuda_device *d = m->device;
    int64_t bytes = m->image->constant_bytes;
    void *stream = NULL;
    if (!bytes) return true;
    if (!kn_cuda_new_stream(d, &stream, failure)) return false;

    kn_cuda_pointer source = kn_cuda_address(KN_CUDA_PART(m->image, char, constants_at));
    bool ok = kn_cuda_allocate(d, &m->constants, bytes, "the constants", failure) &&
              kn_cuda_copy_now(d, m->constants, source, bytes, stream, failure);
    d->cuStreamDestroy_v2(stream);
    return ok;
}

/* The device and the image have to outlive the module. Unload it after a failure too. */
static inline bool kn_cuda_load(kn_cuda_module *m, const kn_cuda_device *d, const kn_cuda_image *image,
                                kn_cuda_failure *failure) {
    memset(m, 0, sizeof *m);
    m->device = d;
    m->image = image;
    m->kernels = (void **)kn_cuda_zeroed((size_t)image->kernel_count * sizeof(void *), failure);
    return m->kernels && (!image->calls_cublas || kn_cuda_import_cublas(m, failure)) &&
           (!image->kernel_count || kn_cuda_load_code(m, failure)) && kn_cuda_load_constants(m, failure);
}

static inline void kn_cuda_unload(kn_cuda_module *m) {
    if (m->code) m->device->cuModuleUnload(m->code);
    kn_cuda_release(m->device, &m->constants);
    KN_CUDA_FREE((void *)m->kernels);
    memset(m, 0, sizeof *m);
}
