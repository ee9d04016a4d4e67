/* Kiln's own declarations of the driver and cuBLAS, against NVIDIA's headers. The test passes if this compiles, and
 * links with NVIDIA's libraries. */
#include "runtime/cuda/run.h"
#include <cstddef>
#include <cublas_v2.h>
#include <cuda.h>
#include <library_types.h>
#include <string_view>
#include <type_traits>

/* ---- Functions ---- */

/* One of NVIDIA's types as Kiln spells it: an enum is an int, and a handle points to void. */
template <class T, class = void> struct plain {
    using type = std::conditional_t<std::is_class_v<T>, void, T>;
};
template <class T> using plain_t = typename plain<T>::type;

template <class T> struct plain<T, std::enable_if_t<std::is_enum_v<T>>> {
    static_assert(sizeof(T) == sizeof(int));
    using type = int;
};
template <class T> struct plain<const T> {
    using type = const plain_t<T>;
};
template <class T> struct plain<T *> {
    using type = plain_t<T> *;
};
template <class Result, class... Parameters> struct plain<Result(Parameters...)> {
    using type = plain_t<Result>(plain_t<Parameters>...);
};

/* For C++, cuBLAS adds an inline function of the same name, with an older type of computation. */
using gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void *,
                            const void *, cudaDataType, int, long long, const void *, cudaDataType, int, long long,
                            const void *, void *, cudaDataType, int, long long, int, cublasComputeType_t,
                            cublasGemmAlgo_t);
template <class Function> Function *exported(Function *function) { return function; }
inline gemm *exported(gemm *function) { return function; }

/* The headers declare only a function's current version, and define its plain name as a macro for that. */
#define EXPANDED(name) #name
#define CHECK(name, parameters)                                                                                        \
    static_assert(std::string_view(#name) == EXPANDED(name), #name " has a newer version");                            \
    static_assert(std::is_same_v<plain_t<decltype(exported(name))>, int(*) parameters>, #name " has another type");    \
    auto *volatile linked_##name = exported(name);

KN_CUDA_DRIVER_FUNCTIONS(CHECK)
KN_CUDA_DECISION_FUNCTIONS(CHECK)
KN_CUDA_CUBLAS_FUNCTIONS(CHECK)

static_assert(std::is_same_v<kn_cuda_pointer, CUdeviceptr>);
static_assert(sizeof(CUmemorytype) == sizeof(int), "cuPointerGetAttributes writes one");

/* ---- Constants ---- */

#define SAME(own, theirs) static_assert(long(own) == long(theirs), #own " is not " #theirs)

SAME(0, CUDA_SUCCESS);
SAME(KN_CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME(KN_CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_DEINITIALIZED);
SAME(KN_CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY);
SAME(KN_CUDA_ATTRIBUTE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(KN_CUDA_ATTRIBUTE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(KN_CUDA_POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(KN_CUDA_POINTER_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(KN_CUDA_MEMORY_TYPE_DEVICE, CU_MEMORYTYPE_DEVICE);
SAME(KN_CUDA_JIT_ERROR_LOG, CU_JIT_ERROR_LOG_BUFFER);
SAME(KN_CUDA_JIT_ERROR_LOG_BYTES, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
SAME(KN_CUDA_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME(KN_CUDA_EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING);
SAME(KN_CUDA_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME(KN_CUDA_NODE_KERNEL, CU_GRAPH_NODE_TYPE_KERNEL);
SAME(KN_CUDA_NODE_CHILD, CU_GRAPH_NODE_TYPE_GRAPH);
SAME(KN_CUDA_NODE_CONDITIONAL, CU_GRAPH_NODE_TYPE_CONDITIONAL);
SAME(KN_CUDA_CONDITION_IF, CU_GRAPH_COND_TYPE_IF);
SAME(KN_CUDA_CONDITION_WHILE, CU_GRAPH_COND_TYPE_WHILE);

SAME(0, CUBLAS_STATUS_SUCCESS);
SAME(KN_CUDA_CUBLAS_ALLOC_FAILED, CUBLAS_STATUS_ALLOC_FAILED);
SAME(KN_CUDA_CUBLAS_ARCH_MISMATCH, CUBLAS_STATUS_ARCH_MISMATCH);
SAME(KN_CUDA_CUBLAS_NOT_SUPPORTED, CUBLAS_STATUS_NOT_SUPPORTED);
SAME(KN_CUDA_CUBLAS_DEFAULT_ALGORITHM, CUBLAS_GEMM_DEFAULT);
SAME(false, CUBLAS_OP_N); /* a product's `transposes` */
SAME(true, CUBLAS_OP_T);
SAME(KN_CUDA_TYPE_F32, CUDA_R_32F);
SAME(KN_CUDA_TYPE_F64, CUDA_R_64F);
SAME(KN_CUDA_TYPE_F16, CUDA_R_16F);
SAME(KN_CUDA_TYPE_BF16, CUDA_R_16BF);
SAME(KN_CUDA_COMPUTE_F32, CUBLAS_COMPUTE_32F);
SAME(KN_CUDA_COMPUTE_F64, CUBLAS_COMPUTE_64F);
SAME(KN_CUDA_COMPUTE_BF16, CUBLAS_COMPUTE_32F_FAST_16BF);
SAME(KN_CUDA_COMPUTE_TF32, CUBLAS_COMPUTE_32F_FAST_TF32);

/* ---- Layouts ---- */

#define SAME_FIELD(own, theirs)                                                                                        \
    SAME(offsetof(kn_cuda_node_parameters, own), offsetof(CUgraphNodeParams, theirs));                                 \
    SAME(sizeof(kn_cuda_node_parameters().own), sizeof(CUgraphNodeParams().theirs))

SAME(sizeof(kn_cuda_node_parameters), sizeof(CUgraphNodeParams));
SAME_FIELD(type, type);
SAME_FIELD(as.launch.kernel, kernel.func);
SAME_FIELD(as.launch.blocks[0], kernel.gridDimX);
SAME_FIELD(as.launch.blocks[2], kernel.gridDimZ);
SAME_FIELD(as.launch.threads[0], kernel.blockDimX);
SAME_FIELD(as.launch.threads[2], kernel.blockDimZ);
SAME_FIELD(as.launch.shared_bytes, kernel.sharedMemBytes);
SAME_FIELD(as.launch.parameters, kernel.kernelParams);
SAME_FIELD(as.child, graph.graph);
SAME_FIELD(as.conditional.handle, conditional.handle);
SAME_FIELD(as.conditional.type, conditional.type);
SAME_FIELD(as.conditional.body_count, conditional.size);
SAME_FIELD(as.conditional.bodies, conditional.phGraph_out);
SAME_FIELD(as.conditional.context, conditional.ctx);

int main() {}
