/* The emulated cuBLAS. */
#include "tests/cuda/emulator/self_test/bench.h"

#include <math.h>

/* One buffer holds A at byte 0, B at 64 and C at 128. */
enum { B_AT = 64, C_AT = 128, BYTES = 160 };

typedef struct {
    int a_op, b_op, m, n, k, lda, ldb, ldc, batches, factor_type, compute_type;
    long long a_stride, b_stride, c_stride;
    double alpha, beta;
    int c_at;
} call;

static const call one_by_one = {.m = 1,
                                .n = 1,
                                .k = 1,
                                .lda = 1,
                                .ldb = 1,
                                .ldc = 1,
                                .batches = 1,
                                .compute_type = CUBLAS_COMPUTE_32F,
                                .alpha = 1,
                                .c_at = C_AT};

static cublasStatus_t multiply(cublasHandle_t handle, call c, CUdeviceptr buffer) {
    bool is_double = c.compute_type == CUBLAS_COMPUTE_64F;
    float alpha = (float)c.alpha, beta = (float)c.beta;
    return cublasGemmStridedBatchedEx(handle, c.a_op, c.b_op, c.m, c.n, c.k, is_double ? (void *)&c.alpha : &alpha,
                                      as_pointer(buffer), c.factor_type, c.lda, c.a_stride, as_pointer(buffer + B_AT),
                                      c.factor_type, c.ldb, c.b_stride, is_double ? (void *)&c.beta : &beta,
                                      as_pointer(buffer + c.c_at), is_double ? CUDA_R_64F : CUDA_R_32F, c.ldc,
                                      c.c_stride, c.batches, c.compute_type, CUBLAS_GEMM_DEFAULT);
}

/* Gives cuBLAS's status, or else the driver's. */
static int run(call c, void *bytes) {
    cublasHandle_t handle;
    CUdeviceptr buffer = upload(bytes, BYTES);
    OK(cublasCreate_v2(&handle));
    int result = multiply(handle, c, buffer);
    if (!result) result = cuCtxSynchronize();

    emulator_clear_sticky_error();
    download(bytes, buffer, BYTES);
    OK(cublasDestroy_v2(handle));
    OK(cuMemFree_v2(buffer));
    return result;
}

static void matrices_are_columns_with_gaps(void **state) {
    (void)state;
    /* A = [1 3; 2 4] and B = [5 7; 6 8] */
    static const float expected[][4] = {{23, 34, 31, 46}, {17, 39, 23, 53}, {26, 38, 30, 44}, {19, 43, 22, 50}};
    for (int ops = 0; ops < 4; ops++) {
        float x[BYTES / 4] = {1, 2, NAN, 3, 4, [B_AT / 4] = 5, 6, 7, 8, [C_AT / 4] = NAN, NAN, -1, NAN, NAN};
        call c = one_by_one;
        c.a_op = ops & 1, c.b_op = ops >> 1;
        c.m = c.n = c.k = c.ldb = 2;
        c.lda = c.ldc = 3;
        OK(run(c, x));

        const float *e = expected[ops], with_gap[] = {e[0], e[1], -1, e[2], e[3]};
        assert_memory_equal(&x[C_AT / 4], with_gap, sizeof with_gap);
    }
}

static void batches_are_scaled_and_added(void **state) {
    (void)state;
    double x[BYTES / 8] = {1 + 0x1p-40, 0, 3, [B_AT / 8] = 5, [C_AT / 8] = 1, 2};
    call c = one_by_one;
    c.factor_type = CUDA_R_64F, c.compute_type = CUBLAS_COMPUTE_64F;
    c.batches = 2, c.a_stride = 2, c.c_stride = 1;
    c.alpha = 2, c.beta = 100;
    OK(run(c, x));
    assert_true(x[C_AT / 8] == 110 + 10 * 0x1p-40 && x[C_AT / 8 + 1] == 230);
    assert_int_equal(emulator_get_counters().gemms_64f, 1);
}

static void factors_have_the_precision_asked_for(void **state) {
    (void)state;
    static const struct {
        int factor_type, compute_type;
        uint32_t a, b, product;
    } rows[] = {
        {CUDA_R_32F, CUBLAS_COMPUTE_32F, 0x3f80b123, 0x40000000, 0x4000b123},
        {CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, 0x3f80b123, 0x40000000, 0x4000c000},
        {CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_16BF, 0x40000000, 0x3f80b123, 0x40010000},
        {CUDA_R_16F, CUBLAS_COMPUTE_32F, 0x3c01, 0x3c01, 0x3f804008},
        {CUDA_R_16BF, CUBLAS_COMPUTE_32F, 0x3f81, 0x3f81, 0x3f820200},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        uint32_t x[BYTES / 4] = {rows[i].a, [B_AT / 4] = rows[i].b};
        call c = one_by_one;
        c.factor_type = rows[i].factor_type, c.compute_type = rows[i].compute_type;
        OK(run(c, x));
        assert_int_equal(x[C_AT / 4], rows[i].product);
    }
    emulator_counters counters = emulator_get_counters();
    assert_true(counters.gemms_32f == 3 && counters.gemms_tf32 == 1 && counters.gemms_16bf == 1);
}

#define EXPECT_FAILURE(changes, result, complaint)                                                                     \
    do {                                                                                                               \
        call c = one_by_one;                                                                                           \
        changes;                                                                                                       \
        assert_int_equal(run(c, (char[BYTES]){0}), result);                                                            \
        expect_complaint(complaint);                                                                                   \
    } while (0)

static void arguments_and_bounds_are_checked(void **state) {
    (void)state;
    EXPECT_FAILURE(c.k = -1, CUBLAS_STATUS_INVALID_VALUE, "negative size");
    EXPECT_FAILURE(c.batches = -1, CUBLAS_STATUS_INVALID_VALUE, "batches negative");
    EXPECT_FAILURE(c.a_op = 3, CUBLAS_STATUS_INVALID_VALUE, "operation is unknown");
    EXPECT_FAILURE(c.k = 2, CUBLAS_STATUS_INVALID_VALUE, "B has 2 rows, and a leading dimension of 1");
    EXPECT_FAILURE((c.k = c.ldb = 2, c.a_op = CUBLAS_OP_T), CUBLAS_STATUS_INVALID_VALUE, "A has 2 rows");
    EXPECT_FAILURE(c.c_at += 2, CUBLAS_STATUS_INVALID_VALUE, "C is misaligned");
    EXPECT_FAILURE(c.factor_type = CUDA_R_64F, CUBLAS_STATUS_NOT_SUPPORTED, "do not go with");
    EXPECT_FAILURE(c.n = 9, CUDA_ERROR_ILLEGAL_ADDRESS, "matrix 0 of C");
    EXPECT_FAILURE((c.batches = 2, c.c_stride = 1, c.a_stride = -1), CUDA_ERROR_ILLEGAL_ADDRESS, "matrix 1 of A");
    EXPECT_FAILURE(c.batches = 2, CUDA_ERROR_LAUNCH_FAILED, "C overlaps itself");
    EXPECT_FAILURE(c.c_at = B_AT, CUDA_ERROR_LAUNCH_FAILED, "C overlaps B");
}

static void a_product_is_stream_work(void **state) {
    (void)state;
    float x[BYTES / 4] = {3, [B_AT / 4] = 5}, result;
    CUdeviceptr buffer = upload(x, BYTES), workspace = upload(x, BYTES);
    cublasHandle_t handle;
    CUstream stream;
    OK(cublasCreate_v2(&handle));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cublasSetStream_v2(handle, stream));
    assert_int_equal(cublasSetWorkspace_v2(handle, as_pointer(workspace + 16), 16), CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(cublasSetWorkspace_v2(handle, as_pointer(workspace), BYTES + 1), CUBLAS_STATUS_INVALID_VALUE);
    OK(cublasSetWorkspace_v2(handle, as_pointer(workspace), BYTES));

    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(multiply(handle, one_by_one, buffer));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    download(&result, buffer + C_AT, sizeof result);
    assert_true(result == 0);

    OK(cuStreamSynchronize(stream));
    download(&result, buffer + C_AT, sizeof result);
    assert_true(result == 15);
    download(&result, workspace, sizeof result);
    assert_true(isnan(result));

    OK(cuGraphDestroy(graph));
    OK(cuGraphExecDestroy(executable));
    OK(cuStreamDestroy_v2(stream));
    OK(cublasDestroy_v2(handle));
    OK(cuMemFree_v2(buffer));
    OK(cuMemFree_v2(workspace));
    assert_int_equal(multiply(handle, one_by_one, buffer), CUBLAS_STATUS_NOT_INITIALIZED);
}

int test_products(void) {
    const struct CMUnitTest products[] = {
        CASE(matrices_are_columns_with_gaps),
        CASE(batches_are_scaled_and_added),
        CASE(factors_have_the_precision_asked_for),
        CASE(arguments_and_bounds_are_checked),
        CASE(a_product_is_stream_work),
    };
    return cmocka_run_group_tests(products, NULL, NULL);
}
