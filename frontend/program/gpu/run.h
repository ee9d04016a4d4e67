/* The inside of a program and of a runner on a GPU. */
#pragma once
#include "frontend/program/gpu/gpu.h"
#include "runtime/cuda/device.h"

struct gpu_program {
    kn_cuda_image *image;
    kn_cuda_module module;
    kn_cuda_callback *callbacks;
};

struct gpu_runner {
    gpu_user user;
    void *stream;
    uint64_t follows_runs[2]; /* of each set's queued ones, so many are its own or have been waited for */
};
