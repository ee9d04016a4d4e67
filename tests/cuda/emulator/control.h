/* What the emulated libcuda.so.1 offers to tests, beside the driver's functions. Link the target `emulated_driver`, or
 * look these up with dlsym. README.md lists the environment variables. */
#ifndef EMULATOR_CONTROL_H
#define EMULATOR_CONTROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What the program has made and not released, even if the end of its context has swept it away since. */
typedef struct {
    int64_t objects; /* the sum of the next two lines */
    int64_t contexts, modules, allocations, pinned_allocations;
    int64_t streams, events, graphs, executable_graphs, cublas_handles;
    int64_t device_bytes;
} emulator_live;

typedef struct {
    int64_t calls;           /* those that emulator_fail_call can fail */
    int64_t kernel_launches; /* calls of cuLaunchKernel outside a capture */
    int64_t graph_launches;
    int64_t kernels_run; /* directly or in a graph. Like the next two lines, counted when the work is done */
    int64_t gemms_32f, gemms_64f, gemms_tf32, gemms_16bf;
    int64_t bytes_to_device, bytes_to_host, bytes_within_device;
    int64_t synchronizations; /* of the context, a stream or an event */
    int64_t complaints;       /* messages on stderr: faults, refused PTX and misused calls */
} emulator_counters;

#pragma GCC visibility push(default)

emulator_live emulator_get_live(void);
emulator_counters emulator_get_counters(void);
void emulator_reset_counters(void);
/* The latest complaint, which lasts until the next one. */
const char *emulator_last_complaint(void);

/* Makes the nth driver or cuBLAS call from now fail for lack of memory, once: 1 is the next, and 0 none. Calls that
 * release things, cuCtxPopCurrent, cuGetErrorName and cuGetErrorString do not count. */
void emulator_fail_call(int64_t nth);
/* Instead, just before that call, another thread waits for the whole device, which invalidates every capture. */
void emulator_interrupt_call(int64_t nth);
/* Whether that failure is still to come. */
bool emulator_failure_is_pending(void);
/* The next kernel to run ends in CUDA_ERROR_ILLEGAL_ADDRESS, which is sticky. */
void emulator_fault_next_kernel(void);
void emulator_clear_sticky_error(void);

void emulator_set_memory_size(size_t bytes);                /* 8 GiB at first */
void emulator_set_no_gpu(bool no_gpu);                      /* cuInit then gives CUDA_ERROR_NO_DEVICE */
void emulator_set_compute_capability(int major, int minor); /* 9.0 at first */
void emulator_set_driver_version(int version);              /* 13000 at first, which is CUDA 13.0 */

#pragma GCC visibility pop

#endif
