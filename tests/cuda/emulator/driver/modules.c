/* Loading PTX, and launching its kernels. */
#include "driver/graphs.h"
#include "ptx/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    CUfunction handle; /* NULL until it is asked for */
    CUmodule module;
    const kernel *kernel;
} function;

typedef struct {
    program *program;
    function functions[];
} module;

typedef struct {
    work work;
    launch launch;
    uint8_t parameters[];
} launch_work;

static void keep_ptx(const char *text) {
    static int kept;
    const char *folder = getenv("KILN_EMULATOR_PTX");
    if (!folder || !*folder) return;

    char path[4096];
    snprintf(path, sizeof path, "%s/%d-%d.ptx", folder, (int)getpid(), kept++);
    FILE *file = fopen(path, "w");
    bool written = file && fputs(text, file) >= 0;
    if ((file && fclose(file)) || !written) complain(CUDA_SUCCESS, "cannot write %s", path);
}

/* A log's size goes in as its capacity, and comes out as the length of its text. */
static void fill_log(unsigned count, const int *options, void **values, int buffer_option, const char *text) {
    char *buffer = NULL;
    void **size = NULL;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == buffer_option) buffer = values[i];
        if (options[i] == buffer_option + 1) size = &values[i];
    }
    if (!buffer || !size || !(unsigned)(uintptr_t)*size) return;

    snprintf(buffer, (unsigned)(uintptr_t)*size, "%s", text);
    *size = (void *)strlen(buffer); // NOLINT(performance-no-int-to-ptr)
}

static void destroy_module(void *object) {
    module *m = object;
    for (size_t i = 0; i < m->program->kernels.count; i++) remove_object_if_live(FUNCTION, m->functions[i].handle);
    free_program(m->program);
    free(m);
}

CUresult cuModuleLoadDataEx(CUmodule *handle, const void *image, unsigned count, int *options, void **values) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(handle));
    TRY(check_pointer(image));
    if (count) TRY(check_pointer(values ? options : NULL));
    for (unsigned i = 0; i < count; i++)
        if (options[i] < CU_JIT_INFO_LOG_BUFFER || options[i] > CU_JIT_OPTIMIZATION_LEVEL)
            return complain(CUDA_ERROR_INVALID_VALUE, "JIT option %d is not emulated", options[i]);
    TRY(check_no_capture_forbids());
    keep_ptx(image);

    program *p;
    CUresult result = parse_program(image, &p);
    fill_log(count, options, values, CU_JIT_INFO_LOG_BUFFER, "");
    fill_log(count, options, values, CU_JIT_ERROR_LOG_BUFFER, result ? emulator_last_complaint() : "");
    if (result) return result;

    module *m = zeroed(sizeof *m + p->kernels.count * sizeof(function));
    m->program = p;
    *handle = add_object(MODULE, m, destroy_module);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    TRY(check_no_capture_forbids());
    finish_all_work();
    return remove_object(MODULE, handle);
}

CUresult cuModuleGetFunction(CUfunction *result, CUmodule handle, const char *name) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(result));
    TRY(check_pointer(name));
    module *m = find_object(MODULE, handle);
    if (!m) return bad_handle(MODULE, handle);

    for (size_t i = 0; i < m->program->kernels.count; i++) {
        const kernel *k = &m->program->kernels.at[i];
        if (strcmp(k->name, name) != 0) continue;
        function *f = &m->functions[i];
        if (!f->handle) *f = (function){add_object(FUNCTION, f, NULL), handle, k};
        *result = f->handle;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

static CUresult run_kernel(const work *w) {
    device.counters.kernels_run++;
    if (!device.fault_next_kernel) return run_launch(&((const launch_work *)w)->launch);
    device.fault_next_kernel = false;
    return CUDA_ERROR_ILLEGAL_ADDRESS;
}

static CUresult check_launch(const launch *l, void *const *parameters) {
    const kernel *k = l->kernel;
    if (!l->blocks || l->blocks > INT32_MAX || !l->threads || l->threads > k->max_threads ||
        (k->required_threads && l->threads != k->required_threads))
        return complain(CUDA_ERROR_INVALID_VALUE, "%s cannot run as %u blocks of %u threads", k->name, l->blocks,
                        l->threads);
    if (l->shared_bytes > MAX_SHARED_BYTES)
        return complain(CUDA_ERROR_INVALID_VALUE, "%s cannot have %u bytes of shared memory", k->name, l->shared_bytes);

    for (size_t i = 0; i < k->parameters.count; i++) TRY(check_pointer(parameters ? parameters[i] : NULL));
    return CUDA_SUCCESS;
}

CUresult new_launch(const CUDA_KERNEL_NODE_PARAMS *k, work **result) {
    const function *f = find_object(FUNCTION, k->func);
    if (!f) return bad_handle(FUNCTION, k->func);
    if (k->grid[1] != 1 || k->grid[2] != 1 || k->block[1] != 1 || k->block[2] != 1 || k->extra)
        return complain(CUDA_ERROR_INVALID_VALUE, "only launches in one dimension, with kernelParams, are emulated");
    launch l = {.kernel = f->kernel, .blocks = k->grid[0], .threads = k->block[0], .shared_bytes = k->sharedMemBytes};
    TRY(check_launch(&l, k->kernelParams));

    launch_work *w = new_work(sizeof *w + f->kernel->parameter_bytes, run_kernel);
    w->work.module = f->module;
    w->launch = l;
    w->launch.inverted_parameters = w->parameters;
    for (size_t i = 0; i < f->kernel->parameters.count; i++) {
        parameter p = f->kernel->parameters.at[i];
        copy_inverted(w->parameters + p.offset, k->kernelParams[i], p.size);

        for (size_t offset = 0; offset + 8 <= p.size; offset += 8) {
            uint64_t address;
            memcpy(&address, (const char *)k->kernelParams[i] + offset, 8);
            work_names(&w->work, address);
        }
    }
    *result = &w->work;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream_handle,
                        void **parameters, void **extra) {
    ENTER(NEEDS_CONTEXT);
    CUDA_KERNEL_NODE_PARAMS k = {
        handle, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters, .extra = extra};
    work *w = NULL;
    TRY(new_launch(&k, &w));
    TRY(submit(stream_handle, w));
    device.counters.kernel_launches += !is_capturing(stream_handle);
    return CUDA_SUCCESS;
}
