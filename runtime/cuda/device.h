/* The process's GPU, and the copies of weights and state that live on it. */
#pragma once
#include "runtime/memory.h"

#define KN_CUDA_ZEROED(bytes) memory_zeroed(bytes)
#define KN_CUDA_FREE(memory) kn_free(memory)
#include "runtime/cuda/run.h"

#include "runtime/prepared/residence.h"

/* Opens it at the first call, for good, and enters its context. Leave that with kn_cuda_leave. NULL on failure. */
const kn_cuda_device *gpu_enter(kn_cuda_failure *failure);
/* For anything but a failed check. Returns false. */
bool gpu_report(const kn_cuda_failure *failure, kn_error *error);

/* An instance whose runs may still be going on when values move. */
typedef struct gpu_user {
    kn_cuda_instance instance;
    struct gpu_user *next;
} gpu_user;

void gpu_add_user(gpu_user *user);
void gpu_remove_user(gpu_user *user);
/* Within the context. It waits for Kiln's runs alone, since waiting for the device would spoil other threads' captures.
 */
bool gpu_wait_for_all(kn_cuda_failure *failure);

/* Within the context: brings the copy on the device up to date, making it if there is none. */
bool mirror_send(residence *r, const char *name, kn_cuda_failure *failure);
