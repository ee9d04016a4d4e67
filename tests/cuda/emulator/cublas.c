/* The emulated cuBLAS: batched matrix products, in column-major order, as work for the emulated driver's streams. */
#include "device.h"
#include "floats.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    CUstream stream;
    uint64_t workspace, workspace_size;
} handle_state;

/* A batch of matrices, as they lie in memory. */
typedef struct {
    const char *name;
    uint64_t address;
    int type;
    bool transposed;
    int64_t rows, columns, leading, stride;
} matrices;

typedef struct {
    work work;
    matrices a, b, c;
    int64_t depth, batches;
    int compute_type;
    double alpha, beta;
    uint64_t workspace, workspace_size;
} product;

#define ENTER_CUBLAS(needs, failure)                                                                                   \
    __attribute__((cleanup(leave_call))) CUresult entered = enter_call(__func__, needs);                               \
    if (entered == CUDA_ERROR_OUT_OF_MEMORY) return CUBLAS_STATUS_ALLOC_FAILED;                                        \
    if (entered) return failure
#define REFUSE(status, ...) (complain(CUDA_SUCCESS, __VA_ARGS__), status)

static int size_of(int type) { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }

static uint8_t *inverted_bytes(uint64_t address) {
    const allocation *a = allocation_at(address);
    return a->inverted + (address - a->address);
}

static double load(const uint8_t *inverted, int type) {
    uint64_t bits = 0;
    switch (type) {
    case CUDA_R_64F: memcpy(&bits, inverted, 8); return f64(~bits);
    case CUDA_R_32F: memcpy(&bits, inverted, 4); return f32(~bits);
    default: memcpy(&bits, inverted, 2); return type == CUDA_R_16F ? f16(~bits) : f32(~bits << 16);
    }
}

static void store(uint8_t *inverted, int type, double x) {
    uint64_t bits = ~(type == CUDA_R_64F ? from_f64(x) : from_f32((float)x));
    memcpy(inverted, &bits, size_of(type));
}

/* The fast modes round each factor to nearest, ties to even. */
static double round_factor(double x, int compute_type) {
    int dropped = compute_type == CUBLAS_COMPUTE_32F_FAST_TF32   ? 13
                  : compute_type == CUBLAS_COMPUTE_32F_FAST_16BF ? 16
                                                                 : 0;
    if (!dropped || isnan(x)) return x;
    uint32_t bits = from_f32((float)x);
    return f32((bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped << dropped);
}

static uint64_t start_of(const matrices *m, int64_t batch) { return m->address + batch * m->stride * size_of(m->type); }
static uint64_t extent_of(const matrices *m) { return ((m->columns - 1) * m->leading + m->rows) * size_of(m->type); }

/* Reads op(M) into dense columns. */
static void read_factor(const matrices *m, int64_t batch, int compute_type, double *out) {
    const uint8_t *bytes = inverted_bytes(start_of(m, batch));
    for (int64_t j = 0; j < m->columns; j++)
        for (int64_t i = 0; i < m->rows; i++) {
            double x = load(bytes + (j * m->leading + i) * size_of(m->type), m->type);
            out[m->transposed ? i * m->columns + j : j * m->rows + i] = round_factor(x, compute_type);
        }
}

/* sums = A b, rounded at each step to the precision of the result. */
static void multiply_column(const product *p, const double *a, const double *b, double *sums) {
    int64_t rows = p->c.rows;
    bool is_double = p->c.type == CUDA_R_64F;
    memset(sums, 0, rows * sizeof *sums);
    for (int64_t k = 0; k < p->depth; k++, a += rows) {
        double factor = b[k];
#pragma omp simd
        for (int64_t i = 0; i < rows; i++) {
            double sum = fma(a[i], factor, sums[i]);
            sums[i] = is_double ? sum : (float)sum;
        }
    }
}

static void multiply(const product *p) {
    const matrices *c = &p->c;
    double *a = zeroed((p->depth * (c->rows + c->columns) + c->rows) * sizeof *a);
    double *b = a + p->depth * c->rows, *sums = b + p->depth * c->columns;

    for (int64_t batch = 0; batch < p->batches; batch++) {
        if (p->depth && (!batch || p->a.stride)) read_factor(&p->a, batch, p->compute_type, a);
        if (p->depth && (!batch || p->b.stride)) read_factor(&p->b, batch, p->compute_type, b);

        uint8_t *bytes = inverted_bytes(start_of(c, batch));
        for (int64_t j = 0; j < c->columns; j++) {
            multiply_column(p, a, b + j * p->depth, sums);
            for (int64_t i = 0; i < c->rows; i++) {
                uint8_t *element = bytes + (j * c->leading + i) * size_of(c->type);
                double scaled = p->alpha * sums[i];
                store(element, c->type, p->beta == 0 ? scaled : scaled + p->beta * load(element, c->type));
            }
        }
    }
    free(a);
}

static CUresult check_bounds(const matrices *m, int64_t batches) {
    const allocation *a = allocation_at(m->address);
    for (int64_t batch = 0; batch < batches; batch++)
        if (!holds(a, start_of(m, batch), extent_of(m)) || !a->inverted)
            return complain(CUDA_ERROR_ILLEGAL_ADDRESS, "cuBLAS: matrix %ld of %s, %lu bytes at %s, is out of bounds",
                            (long)batch, m->name, (unsigned long)extent_of(m), describe_address(start_of(m, batch)));
    return CUDA_SUCCESS;
}

/* Marks the bytes of `m` that lie in C's span, and says whether any was marked before. */
static bool meets(const matrices *m, int64_t batches, uint64_t low, uint64_t high, uint8_t *marks, int mark) {
    for (int64_t batch = 0; batch < batches; batch++)
        for (int64_t j = 0; j < m->columns; j++) {
            uint64_t start = start_of(m, batch) + j * m->leading * size_of(m->type);
            uint64_t end = start + m->rows * size_of(m->type);
            start = start > low ? start : low;
            end = end < high ? end : high;
            if (start >= end) continue;
            if (memchr(marks + (start - low), 1, end - start)) return true;
            if (mark) memset(marks + (start - low), 1, end - start);
        }
    return false;
}

static CUresult check_overlap(const product *p) {
    uint64_t first = start_of(&p->c, 0), last = start_of(&p->c, p->batches - 1);
    uint64_t low = first < last ? first : last, high = (first < last ? last : first) + extent_of(&p->c);
    uint8_t *marks = zeroed(high - low);

    const char *other = meets(&p->c, p->batches, low, high, marks, true)                ? "itself"
                        : p->depth && meets(&p->a, p->batches, low, high, marks, false) ? "A"
                        : p->depth && meets(&p->b, p->batches, low, high, marks, false) ? "B"
                                                                                        : NULL;
    free(marks);
    return other ? complain(CUDA_ERROR_LAUNCH_FAILED, "cuBLAS: C overlaps %s", other) : CUDA_SUCCESS;
}

static int64_t *counter_of(int compute_type) {
    switch (compute_type) {
    case CUBLAS_COMPUTE_32F_FAST_TF32: return &device.counters.gemms_tf32;
    case CUBLAS_COMPUTE_32F_FAST_16BF: return &device.counters.gemms_16bf;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: return &device.counters.gemms_64f;
    default: return &device.counters.gemms_32f;
    }
}

static CUresult run_product(const work *w) {
    const product *p = (const product *)w;
    ++*counter_of(p->compute_type);
    if (p->depth) TRY(check_bounds(&p->a, p->batches));
    if (p->depth) TRY(check_bounds(&p->b, p->batches));
    TRY(check_bounds(&p->c, p->batches));
    TRY(check_overlap(p));

    if (p->workspace_size) {
        if (!holds(allocation_at(p->workspace), p->workspace, p->workspace_size))
            return complain(CUDA_ERROR_ILLEGAL_ADDRESS, "cuBLAS: the workspace has been freed");
        /* The library may leave anything there. Its first page is enough to show who else uses it. */
        memset(inverted_bytes(p->workspace), 0, p->workspace_size < 4096 ? p->workspace_size : 4096);
    }

    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    multiply(p);
    fesetenv(&environment);
    return CUDA_SUCCESS;
}

static cublasStatus_t check_types(int a, int b, int c, int compute_type) {
    bool supported = false;
    switch (compute_type) {
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
        supported = c == CUDA_R_32F && (a == CUDA_R_32F || a == CUDA_R_16F || a == CUDA_R_16BF);
        break;
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32: supported = c == CUDA_R_32F && a == CUDA_R_32F; break;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: supported = c == CUDA_R_64F && a == CUDA_R_64F; break;
    }
    if (!supported || a != b)
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "types %d, %d and %d do not go with compute type %d", a, b, c,
                      compute_type);
    if (a == CUDA_R_16BF && device.capability < 80)
        return REFUSE(CUBLAS_STATUS_ARCH_MISMATCH, "bf16 factors need compute capability 8.0");
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_layout(const matrices *m) {
    if (m->rows < 0 || m->columns < 0) return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s has a negative size", m->name);
    if (m->leading < 1 || m->leading < m->rows)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s has %ld rows, and a leading dimension of %ld", m->name,
                      (long)m->rows, (long)m->leading);
    if (m->address % size_of(m->type)) return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s is misaligned", m->name);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t read_scalar(const void *pointer, int type, double *x) {
    if (!pointer || is_device_address((uintptr_t)pointer))
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "alpha and beta have to be in host memory");
    *x = type == CUDA_R_64F ? *(const double *)pointer : *(const float *)pointer;
    return CUBLAS_STATUS_SUCCESS;
}

static matrices operand(const char *name, const void *start, int type, int op, int rows, int columns, int leading,
                        long long stride) {
    bool transposed = op != CUBLAS_OP_N;
    return (matrices){
        name,  (uintptr_t)start, type, transposed, transposed ? columns : rows, transposed ? rows : columns, leading,
        stride};
}

static cublasStatus_t submit_product(const handle_state *h, product *p) {
    if (!p->c.rows || !p->c.columns || !p->batches) return CUBLAS_STATUS_SUCCESS;
    if (p->alpha == 0) p->depth = 0; /* A and B are then not read */
    p->workspace = h->workspace;
    p->workspace_size = h->workspace_size;

    product *w = new_work(sizeof *w, run_product);
    p->work = w->work;
    *w = *p;
    w->work.allocates = !h->workspace_size;
    uint64_t named[] = {p->a.address, p->b.address, p->c.address, p->workspace};
    for (size_t i = 0; i < COUNT(named); i++) work_names(&w->work, named[i]);
    return submit(h->stream, &w->work) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t no_handle(cublasHandle_t handle) {
    bad_handle(CUBLAS_HANDLE, handle);
    return CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, int a_op, int b_op, int m, int n, int k,
                                          const void *alpha, const void *a, int a_type, int lda, long long a_stride,
                                          const void *b, int b_type, int ldb, long long b_stride, const void *beta,
                                          void *c, int c_type, int ldc, long long c_stride, int batches,
                                          int compute_type, int algorithm) {
    ENTER_CUBLAS(NEEDS_CONTEXT, CUBLAS_STATUS_EXECUTION_FAILED);
    const handle_state *h = find_object(CUBLAS_HANDLE, handle);
    if (!h) return no_handle(handle);
    if ((unsigned)a_op > CUBLAS_OP_C || (unsigned)b_op > CUBLAS_OP_C || batches < 0)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "an operation is unknown, or the count of batches negative");
    if (algorithm != CUBLAS_GEMM_DEFAULT && algorithm != CUBLAS_GEMM_DEFAULT_TENSOR_OP)
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "algorithm %d is not emulated", algorithm);

    product p = {.a = operand("A", a, a_type, a_op, m, k, lda, a_stride),
                 .b = operand("B", b, b_type, b_op, k, n, ldb, b_stride),
                 .c = operand("C", c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride),
                 .depth = k,
                 .batches = batches,
                 .compute_type = compute_type};
    cublasStatus_t status = check_types(a_type, b_type, c_type, compute_type);
    if (!status) status = check_layout(&p.a);
    if (!status) status = check_layout(&p.b);
    if (!status) status = check_layout(&p.c);
    if (!status) status = read_scalar(alpha, c_type, &p.alpha);
    if (!status) status = read_scalar(beta, c_type, &p.beta);
    return status ? status : submit_product(h, &p);
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    ENTER_CUBLAS(NEEDS_CONTEXT, CUBLAS_STATUS_NOT_INITIALIZED);
    if (!handle) return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "the handle's place is NULL");
    if (check_no_capture_forbids()) return CUBLAS_STATUS_NOT_INITIALIZED; /* it allocates */
    *handle = add_object(CUBLAS_HANDLE, zeroed(sizeof(handle_state)), free);
    return CUBLAS_STATUS_SUCCESS;
}

/* It waits for the whole device. */
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    ENTER_CUBLAS(NEEDS_CONTEXT | RELEASES, CUBLAS_STATUS_NOT_INITIALIZED);
    if (!find_object(CUBLAS_HANDLE, handle)) return no_handle(handle);
    if (!check_no_capture_forbids()) finish_all_work();
    remove_object(CUBLAS_HANDLE, handle);
    return CUBLAS_STATUS_SUCCESS;
}

/* It also puts the default workspace back. */
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, CUstream stream) {
    ENTER_CUBLAS(NEEDS_CONTEXT, CUBLAS_STATUS_NOT_INITIALIZED);
    handle_state *h = find_object(CUBLAS_HANDLE, handle);
    if (!h) return no_handle(handle);
    if (check_stream(stream)) return CUBLAS_STATUS_INVALID_VALUE;
    *h = (handle_state){.stream = stream};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t size) {
    ENTER_CUBLAS(NEEDS_CONTEXT, CUBLAS_STATUS_NOT_INITIALIZED);
    handle_state *h = find_object(CUBLAS_HANDLE, handle);
    if (!h) return no_handle(handle);

    uint64_t address = (uintptr_t)workspace;
    const allocation *a = allocation_at(address);
    if (address % 256 || (size && !(holds(a, address, size) && a->inverted)))
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "a workspace of %zu bytes at %s is misaligned or out of bounds",
                      size, describe_address(address));
    h->workspace = address;
    h->workspace_size = size;
    return CUBLAS_STATUS_SUCCESS;
}
