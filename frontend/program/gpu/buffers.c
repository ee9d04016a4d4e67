#include "frontend/program/gpu/buffers.h"
#include "frontend/program/gpu/run.h"

bool is_host_memory(const kn_program *program, const void *data) {
    if (!program->gpu || !data) return true;
    kn_cuda_failure failure;
    failure.status = 0;
    const kn_cuda_device *device = gpu_enter(&failure);
    if (!device) return false;

    int asked = KN_CUDA_POINTER_MEMORY_TYPE, type = 0;
    int result = device->cuPointerGetAttributes(1, &asked, (void *[]){&type}, kn_cuda_address(data));
    kn_cuda_leave(device);
    return !result && type != KN_CUDA_MEMORY_TYPE_DEVICE;
}

bool fetch_buffer(void *to, const void *from, size_t bytes, void *stream, kn_error *error) {
    kn_cuda_failure failure = {0};
    const kn_cuda_device *device = gpu_enter(&failure);
    if (device) {
        kn_cuda_copy_now(device, kn_cuda_address(to), kn_cuda_address(from), (int64_t)bytes, stream, &failure);
        kn_cuda_leave(device);
    }
    return !failure.status || gpu_report(&failure, error);
}
