/* The one device, its primary context, and the names of errors. */
#include "driver/streams.h"

#include <stdio.h>

static char primary_context;
static _Thread_local int pushed_contexts;

bool context_is_current(void) { return pushed_contexts > 0; }
CUcontext the_context(void) { return &primary_context; }

static CUresult check_device(int ordinal) {
    return ordinal || device.no_gpu ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult check_pointer(const void *pointer) {
    return pointer ? CUDA_SUCCESS : complain(CUDA_ERROR_INVALID_VALUE, "an argument is NULL");
}

CUresult check_flags(unsigned long long flags, unsigned long long allowed) {
    return flags & ~allowed ? complain(CUDA_ERROR_INVALID_VALUE, "the flags %#llx are wrong or not emulated", flags)
                            : CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    ENTER(NEEDS_NOTHING);
    TRY(check_flags(flags, 0));
    if (device.no_gpu) return CUDA_ERROR_NO_DEVICE;
    device.initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    ENTER(NEEDS_NOTHING);
    TRY(check_pointer(version));
    *version = device.driver_version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(NEEDS_INIT);
    TRY(check_pointer(count));
    *count = !device.no_gpu;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(int *result, int ordinal) {
    ENTER(NEEDS_INIT);
    TRY(check_pointer(result));
    TRY(check_device(ordinal));
    *result = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, int ordinal) {
    ENTER(NEEDS_INIT);
    TRY(check_pointer(size > 0 ? name : NULL));
    TRY(check_device(ordinal));
    snprintf(name, size, "Emulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, int ordinal) {
    ENTER(NEEDS_INIT);
    TRY(check_pointer(value));
    TRY(check_device(ordinal));

    switch (attribute) {
    case 1:                                          /* MAX_THREADS_PER_BLOCK */
    case 2: *value = MAX_THREADS; break;             /* MAX_BLOCK_DIM_X */
    case 5: *value = INT32_MAX; break;               /* MAX_GRID_DIM_X */
    case 8:                                          /* MAX_SHARED_MEMORY_PER_BLOCK */
    case 97: *value = MAX_SHARED_BYTES; break;       /* MAX_SHARED_MEMORY_PER_BLOCK_OPTIN */
    case 10: *value = 32; break;                     /* WARP_SIZE */
    case 16: *value = 8; break;                      /* MULTIPROCESSOR_COUNT */
    case 18: *value = 0; break;                      /* INTEGRATED */
    case 39: *value = 2048; break;                   /* MAX_THREADS_PER_MULTIPROCESSOR */
    case 41: *value = 1; break;                      /* UNIFIED_ADDRESSING */
    case 75: *value = device.capability / 10; break; /* COMPUTE_CAPABILITY_MAJOR */
    case 76: *value = device.capability % 10; break; /* COMPUTE_CAPABILITY_MINOR */
    default: return complain(CUDA_ERROR_INVALID_VALUE, "attribute %d is not emulated", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int ordinal) {
    ENTER(NEEDS_INIT);
    TRY(check_pointer(context));
    TRY(check_device(ordinal));
    device.live.contexts = ++device.context_users;
    *context = the_context();
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(int ordinal) {
    ENTER(NEEDS_INIT | RELEASES);
    if (ordinal) return CUDA_ERROR_INVALID_DEVICE;
    if (!device.context_users) return complain(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    device.live.contexts = --device.context_users;
    if (device.context_users) return CUDA_SUCCESS;

    /* The last release resets the context, and nothing promises that queued work is done first. */
    drop_all_work();
    remove_all_objects();
    remove_all_streams();
    deallocate_all();
    device.sticky_error = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER(NEEDS_INIT);
    if (context != the_context() || !device.context_users)
        return complain(CUDA_ERROR_INVALID_CONTEXT, "%p is no live context", context);
    pushed_contexts++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    ENTER(NEEDS_INIT | RELEASES);
    if (!pushed_contexts) return complain(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    pushed_contexts--;
    if (context) *context = the_context();
    return CUDA_SUCCESS;
}

#define ROW(name, value, text) {CUDA_ERROR_##name, {"CUDA_ERROR_" #name, text}},
static const struct {
    CUresult error;
    const char *texts[2];
} errors[] = {{CUDA_SUCCESS, {"CUDA_SUCCESS", "no error"}}, DRIVER_ERRORS(ROW)};

static CUresult error_text(CUresult error, int which, const char **text) {
    if (!text) return CUDA_ERROR_INVALID_VALUE;
    *text = NULL;
    for (size_t i = 0; i < COUNT(errors); i++)
        if (errors[i].error == error) *text = errors[i].texts[which];
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **name) { return error_text(error, 0, name); }
CUresult cuGetErrorString(CUresult error, const char **text) { return error_text(error, 1, text); }
