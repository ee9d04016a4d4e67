#include "tests/cuda/emulator/self_test/bench.h"

#include <stdio.h>

static int64_t objects_before;

int open_context(void **state) {
    objects_before = emulator_get_live().objects;
    emulator_reset_counters();
    return cuInit(0) || cuDevicePrimaryCtxRetain(state, 0) || cuCtxPushCurrent_v2(*state);
}

int close_context(void **state) {
    return cuCtxPopCurrent_v2(state) || cuDevicePrimaryCtxRelease_v2(0) ||
           emulator_get_live().objects != objects_before;
}

const char *module_text(const char *declarations, const char *body) {
    static char text[4096];
    snprintf(
        text, sizeof text,
        ".version 7.8\n.target sm_70\n.address_size 64\n"
        ".extern .shared .align 16 .b8 shared[]; %s\n"
        ".visible .entry k(.param .u64 pointer) {\n"
        ".reg .pred %%p<4>; .reg .b16 %%h<8>; .reg .b32 %%r<8>, %%t, %%b; .reg .b64 %%d<8>, %%base, %%own, %%slot;\n"
        "ld.param.u64 %%base, [pointer]; mov.u32 %%t, %%tid.x; mov.u32 %%b, %%ctaid.x;\n"
        "mad.wide.u32 %%own, %%t, 4, %%base;\n"
        "mov.u64 %%slot, shared; mad.wide.u32 %%slot, %%t, 4, %%slot;\n"
        "%s\nret;\n}\n",
        declarations, body);
    return text;
}

CUfunction load_kernel(CUmodule *module, const char *declarations, const char *body) {
    CUfunction f;
    OK(cuModuleLoadDataEx(module, module_text(declarations, body), 0, NULL, NULL));
    OK(cuModuleGetFunction(&f, *module, "k"));
    return f;
}

CUresult launch_on(CUstream stream, CUfunction f, unsigned blocks, unsigned threads, CUdeviceptr pointer) {
    return cuLaunchKernel(f, blocks, 1, 1, threads, 1, 1, SHARED_BYTES, stream, (void *[]){&pointer}, NULL);
}

CUresult run_body(const char *declarations, const char *body, unsigned blocks, unsigned threads, void *bytes,
                  size_t size) {
    CUmodule module;
    CUdeviceptr address = upload(bytes, size);
    OK(launch_on(NULL, load_kernel(&module, declarations, body), blocks, threads, address));
    CUresult result = cuCtxSynchronize();

    emulator_clear_sticky_error();
    download(bytes, address, size);
    OK(cuMemFree_v2(address));
    OK(cuModuleUnload(module));
    return result;
}

CUdeviceptr upload(const void *bytes, size_t size) {
    CUdeviceptr address;
    OK(cuMemAlloc_v2(&address, size));
    OK(cuMemcpyAsync(address, AT(bytes), size, NULL));
    OK(cuCtxSynchronize());
    return address;
}

void download(void *bytes, CUdeviceptr address, size_t size) {
    OK(cuMemcpyAsync(AT(bytes), address, size, NULL));
    OK(cuStreamSynchronize(NULL));
}

void *as_pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; } // NOLINT(performance-no-int-to-ptr)

void expect_complaint(const char *part) {
    if (!strstr(emulator_last_complaint(), part)) fail_msg("'%s' lacks '%s'", emulator_last_complaint(), part);
}
