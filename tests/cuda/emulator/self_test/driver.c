/* Contexts, memory, handles, and the controls for tests. */
#include "tests/cuda/emulator/self_test/bench.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void calls_need_a_current_context(void **state) {
    CUdeviceptr address;
    OK(cuCtxPopCurrent_v2(NULL));
    assert_int_equal(cuMemAlloc_v2(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
    assert_int_equal(cuCtxPopCurrent_v2(NULL), CUDA_ERROR_INVALID_CONTEXT);
    assert_int_equal(cuCtxPushCurrent_v2(&address), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuCtxPushCurrent_v2(*state));
}

static void device_memory_is_fresh_exact_and_out_of_the_hosts_reach(void **state) {
    (void)state;
    CUdeviceptr address;
    uint64_t word = 0;
    size_t size = ((size_t)1 << 28) + 3;
    OK(cuMemAlloc_v2(&address, size));
    assert_int_equal(address % 256, 0);
    assert_int_equal(emulator_get_live().device_bytes, size);

    download(&word, address + size - 8, 8);
    assert_int_equal(word, UINT64_MAX);
    assert_int_equal(cuMemcpyAsync(AT(&word), address + size - 7, 8, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemcpyAsync(address + size, AT(&word), 1, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemcpyAsync(address, address + 4, 8, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemsetD8Async(address + 1, 0, size, NULL), CUDA_ERROR_INVALID_VALUE);

    /* The system reads the path, and reports what would be a crash here. */
    assert_int_equal(syscall(SYS_faccessat, AT_FDCWD, address, F_OK), -1);
    assert_int_equal(errno, EFAULT);

    assert_int_equal(cuMemFree_v2(address + 256), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree_v2(address));
    assert_int_equal(cuMemFree_v2(address), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemcpyAsync(AT(&word), address, 8, NULL), CUDA_ERROR_INVALID_VALUE);
}

static void pointers_say_where_they_point(void **state) {
    (void)state;
    void *pinned;
    OK(cuMemAllocHost_v2(&pinned, 8));
    CUdeviceptr on_device = upload("1234567", 8), addresses[] = {AT(&pinned), AT(pinned) + 7, on_device + 7};
    for (unsigned i = 0; i < COUNT(addresses); i++) {
        unsigned type = 99;
        OK(cuPointerGetAttributes(1, (int[]){CU_POINTER_ATTRIBUTE_MEMORY_TYPE}, (void *[]){&type}, addresses[i]));
        assert_int_equal(type, i);
    }
    OK(cuMemFree_v2(on_device));
    OK(cuMemFreeHost(pinned));
}

static void launches_and_handles_are_checked(void **state) {
    (void)state;
    CUmodule module;
    CUfunction f = load_kernel(&module, "", ""), other;
    assert_int_equal(cuModuleGetFunction(&other, module, "other"), CUDA_ERROR_NOT_FOUND);
    assert_int_equal(launch_on(NULL, f, 0, 1, 0), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(launch_on(NULL, f, 1, 1025, 0), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuLaunchKernel(f, 1, 1, 1, 1, 1, 1, (48 << 10) + 1, NULL, (void *[]){&other}, NULL),
                     CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(launch_on(module, f, 1, 1, 0), CUDA_ERROR_INVALID_HANDLE);

    OK(launch_on(NULL, f, 1, 1024, 0));
    OK(cuModuleUnload(module));
    assert_int_equal(emulator_get_counters().kernels_run, 1);
    assert_int_equal(launch_on(NULL, f, 1, 1, 0), CUDA_ERROR_INVALID_HANDLE);
    assert_int_equal(cuModuleUnload(module), CUDA_ERROR_INVALID_HANDLE);
}

static void a_fault_is_sticky_and_things_can_still_be_released(void **state) {
    (void)state;
    CUmodule module;
    CUdeviceptr address = upload("", 1);
    CUfunction f = load_kernel(&module, "", "");
    emulator_fault_next_kernel();
    OK(launch_on(NULL, f, 1, 1, 0));
    OK(launch_on(NULL, f, 1, 1, 0));

    assert_int_equal(cuStreamSynchronize(NULL), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(emulator_get_counters().kernels_run, 1);
    assert_int_equal(launch_on(NULL, f, 1, 1, 0), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(cuMemFree_v2(address), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(cuModuleUnload(module), CUDA_ERROR_ILLEGAL_ADDRESS);

    const char *name;
    OK(cuGetErrorName(CUDA_ERROR_ILLEGAL_ADDRESS, &name));
    assert_string_equal(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

static void the_nth_call_fails_once(void **state) {
    (void)state;
    CUevent event;
    emulator_fail_call(2);
    OK(cuEventCreate(&event, 0));
    OK(cuEventDestroy_v2(event));
    assert_true(emulator_failure_is_pending());
    assert_int_equal(cuEventCreate(&event, 0), CUDA_ERROR_OUT_OF_MEMORY);
    assert_false(emulator_failure_is_pending());
    OK(cuCtxSynchronize());
}

static void the_device_can_be_small_old_or_missing(void **state) {
    (void)state;
    size_t available, total;
    CUdeviceptr address = upload("123456789", 10), other;
    OK(cuMemGetInfo_v2(&available, &total));
    emulator_set_memory_size(25);
    assert_int_equal(cuMemAlloc_v2(&other, 16), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemAlloc_v2(&other, 15));
    emulator_set_memory_size(total);
    assert_int_equal(total - available, 10);
    OK(cuMemFree_v2(address));
    OK(cuMemFree_v2(other));

    CUmodule module;
    int minor;
    emulator_set_compute_capability(6, 1);
    OK(cuDeviceGetAttribute(&minor, 76, 0));
    assert_int_equal(minor, 1);
    assert_int_equal(cuModuleLoadDataEx(&module, module_text("", ""), 0, NULL, NULL), CUDA_ERROR_INVALID_PTX);
    emulator_set_compute_capability(9, 0);

    emulator_set_driver_version(11070);
    assert_int_equal(cuModuleLoadDataEx(&module, module_text("", ""), 0, NULL, NULL),
                     CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    emulator_set_driver_version(13000);

    emulator_set_no_gpu(true);
    assert_int_equal(cuInit(0), CUDA_ERROR_NO_DEVICE);
    emulator_set_no_gpu(false);
}

static void work_is_counted(void **state) {
    (void)state;
    char byte;
    CUdeviceptr address = upload("1234567", 8);
    OK(cuMemcpyAsync(address, address + 4, 3, NULL));
    download(&byte, address, 1);
    assert_int_equal(byte, '5');
    OK(cuMemFree_v2(address));

    emulator_counters counters = emulator_get_counters();
    assert_int_equal(counters.bytes_to_device, 8);
    assert_int_equal(counters.bytes_within_device, 3);
    assert_int_equal(counters.bytes_to_host, 1);
    assert_int_equal(counters.synchronizations, 2);
    assert_int_equal(counters.complaints, 0);
}

static void the_end_of_the_context_hides_no_leak(void **state) {
    CUmodule module;
    CUstream stream;
    int64_t before = emulator_get_live().objects;
    OK(open_context(state));
    OK(cuStreamCreate(&stream, 0));
    OK(launch_on(stream, load_kernel(&module, ".global .u32 x;", ""), 1, 1, 0));
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_true(close_context(state));
    assert_int_equal(emulator_get_live().objects, before + 3); /* with the capture's graph */

    OK(open_context(state));
    assert_int_equal(cuStreamSynchronize(stream), CUDA_ERROR_INVALID_HANDLE);
    OK(close_context(state));
}

int test_driver(void) {
    const struct CMUnitTest driver[] = {
        CASE(calls_need_a_current_context),
        CASE(device_memory_is_fresh_exact_and_out_of_the_hosts_reach),
        CASE(pointers_say_where_they_point),
        CASE(launches_and_handles_are_checked),
        CASE(a_fault_is_sticky_and_things_can_still_be_released),
        CASE(the_nth_call_fails_once),
        CASE(the_device_can_be_small_old_or_missing),
        CASE(work_is_counted),
        cmocka_unit_test(the_end_of_the_context_hides_no_leak),
    };
    return cmocka_run_group_tests(driver, NULL, NULL);
}
