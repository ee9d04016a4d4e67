/* Allocating memory, and asking about it. */
#include "driver/streams.h"

#include <string.h>

static void count(const allocation *a, int sign) {
    if (a->kind == PINNED_MEMORY) {
        device.live.pinned_allocations += sign;
    } else {
        device.live.allocations += sign;
        device.live.device_bytes += sign * (int64_t)a->size;
    }
}

static CUresult allocate_for_program(memory_kind kind, size_t size, void *address) {
    TRY(check_pointer(address));
    if (!size) return complain(CUDA_ERROR_INVALID_VALUE, "the size is 0");
    TRY(check_no_capture_forbids());

    const allocation *a = allocate(kind, size);
    if (!a) return CUDA_ERROR_OUT_OF_MEMORY;
    count(a, 1);
    memcpy(address, &a->address, sizeof a->address);
    return CUDA_SUCCESS;
}

static CUresult free_for_program(memory_kind kind, uint64_t address) {
    allocation *a = allocation_at(address);
    if (!a || a->kind != kind || a->address != address)
        return complain(CUDA_ERROR_INVALID_VALUE, "%s is not for this call to free", describe_address(address));
    TRY(check_no_capture_forbids());

    finish_all_work();
    count(a, -1);
    deallocate(a);
    return device.sticky_error;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    ENTER(NEEDS_CONTEXT);
    return allocate_for_program(DEVICE_MEMORY, size, address);
}

CUresult cuMemAllocHost_v2(void **pointer, size_t size) {
    ENTER(NEEDS_CONTEXT);
    return allocate_for_program(PINNED_MEMORY, size, pointer);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    return free_for_program(DEVICE_MEMORY, address);
}

CUresult cuMemFreeHost(void *pointer) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    return free_for_program(PINNED_MEMORY, (uintptr_t)pointer);
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(available));
    TRY(check_pointer(total));
    *total = device.memory_size;
    *available = device.memory_used < *total ? *total - device.memory_used : 0;
    return CUDA_SUCCESS;
}

/* An address that CUDA does not know gets zeros, and is no error. */
static CUresult get_attribute(int attribute, void *value, uint64_t address) {
    const allocation *a = allocation_at(address);
    bool pinned = a && a->kind == PINNED_MEMORY;

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)value = a ? the_context() : NULL; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = !a ? 0 : pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(uint64_t *)value = a ? address : 0; break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: *(uint64_t *)value = pinned ? address : 0; break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(uint64_t *)value = a ? a->serial : 0; break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = 0; break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(uint64_t *)value = a ? a->address : 0; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = a ? a->size : 0; break;
    default: return complain(CUDA_ERROR_INVALID_VALUE, "attribute %d is not emulated", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned attribute_count, int *attributes, void **values, CUdeviceptr address) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(attributes));
    TRY(check_pointer(values));
    for (unsigned i = 0; i < attribute_count; i++) {
        TRY(check_pointer(values[i]));
        TRY(get_attribute(attributes[i], values[i], address));
    }
    return CUDA_SUCCESS;
}
