/* Puts an entry's steps on a stream: kernels and cuBLAS's products, within loops and branches that the host follows. */
#pragma once
#include "runtime/cuda/module.h"

/* An extern op's function, which gets host memory. */
typedef struct kn_cuda_callback {
    int (*function)(const void *const *inputs, void *const *outputs, void *context);
    void *context;
} kn_cuda_callback;

typedef struct kn_cuda_queue {
    const kn_cuda_module *module;
    kn_cuda_pointer *tables[KN_CUDA_TABLES];
    const kn_cuda_callback *callbacks;
    void (*clock)(int); /* for timed steps: it gets -1 before one, and its number after */
    void *cublas;
    /* For the present run: */
    void *stream;
    bool has_checks;
    kn_cuda_pointer cublas_workspace;
    kn_cuda_failure *failure;
    /* While a graph with decisions is built, which takes every step but a scan: */
    struct kn_cuda_chain *chain;
    bool (*add_step)(const struct kn_cuda_queue *, const kn_cuda_step *);
} kn_cuda_queue;

static inline const kn_cuda_route *kn_cuda_routes(const kn_cuda_queue *q, const kn_cuda_step *step) {
    return KN_CUDA_PART(q->module->image, kn_cuda_route, routes_at) + step->first_route;
}

static inline kn_cuda_pointer kn_cuda_follow(const kn_cuda_queue *q, const kn_cuda_route *route) {
    return q->tables[route->table][route->index] + (kn_cuda_pointer)route->offset;
}

static inline bool kn_cuda_launch_kernel(const kn_cuda_queue *q, const kn_cuda_step *step) {
    const kn_cuda_device *d = q->module->device;
    const kn_cuda_launch *l = &step->as.launch;
    kn_cuda_pointer pointers[KN_CUDA_MOST_POINTERS];
    void *parameters[KN_CUDA_MOST_POINTERS];
    for (int64_t i = 0; i < step->route_count; i++) {
        pointers[i] = kn_cuda_follow(q, kn_cuda_routes(q, step) + i);
        parameters[i] = &pointers[i];
    }

    int result = d->cuLaunchKernel(q->module->kernels[l->kernel], (unsigned)l->blocks, 1, 1, (unsigned)l->threads, 1, 1,
                                   (unsigned)l->shared_bytes, q->stream, parameters, NULL);
    return kn_cuda_did(d, result, "launching a kernel", q->failure);
}

static inline int64_t kn_cuda_cublas_workspace_bytes(const kn_cuda_device *d) {
    return d->major >= 9 ? 32 << 20 : 4 << 20; /* as NVIDIA recommends */
}

/* At the queue's stream. cuBLAS then forgets its workspace; and with its own, its bits would depend on other streams.
 */
static inline bool kn_cuda_point_cublas(const kn_cuda_queue *q) {
    const kn_cuda_module *m = q->module;
    size_t bytes = (size_t)kn_cuda_cublas_workspace_bytes(m->device);
    int result = m->cublasSetStream_v2(q->cublas, q->stream);
    if (!result) result = m->cublasSetWorkspace_v2(q->cublas, kn_cuda_as_pointer(q->cublas_workspace), bytes);
    return kn_cuda_cublas_did(result, "setting the stream", q->failure);
}

static inline bool kn_cuda_multiply(const kn_cuda_queue *q, const kn_cuda_step *step) {
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    const kn_cuda_product *p = &step->as.product;
    bool is_double = p->compute_type == KN_CUDA_COMPUTE_F64;
    const void *zero = is_double ? (const void *)doubles : (const void *)singles;
    const void *one = is_double ? (const void *)(doubles + 1) : (const void *)(singles + 1);
    void *at[3];
    if (!kn_cuda_point_cublas(q)) return false;
    for (int i = 0; i < 3; i++) at[i] = kn_cuda_as_pointer(kn_cuda_follow(q, kn_cuda_routes(q, step) + i));

    int result = q->module->cublasGemmStridedBatchedEx(
        q->cublas, (int)p->transposes[0], (int)p->transposes[1], (int)p->rows, (int)p->columns, (int)p->depth, one,
        at[0], (int)p->factor_type, (int)p->leading[0], p->batch_strides[0], at[1], (int)p->factor_type,
        (int)p->leading[1], p->batch_strides[1], zero, at[2], (int)p->result_type, (int)p->leading[2],
        p->batch_strides[2], (int)p->batches, (int)p->compute_type, KN_CUDA_CUBLAS_DEFAULT_ALGORITHM);
    return kn_cuda_cublas_did(result, "multiplying matrices", q->failure);
}

static inline bool kn_cuda_compute(const kn_cuda_queue *q, const kn_cuda_step *step) {
    const kn_cuda_device *d = q->module->device;
    bool is_timed = step->timed >= 0 && q->clock;
    if (is_timed && !kn_cuda_wait(d, q->stream, q->failure)) return false;
    if (is_timed) q->clock(-1);

    bool ok = step->kind == KN_CUDA_LAUNCH ? kn_cuda_launch_kernel(q, step) : kn_cuda_multiply(q, step);
    if (!ok || !is_timed) return ok;
    if (!kn_cuda_wait(d, q->stream, q->failure)) return false;
    q->clock((int)step->timed);
    return true;
}

/* ---- Steps that need values on the host ---- */

static inline bool kn_cuda_check_failed(const kn_cuda_queue *q, int status) {
    return kn_cuda_fail(q->failure, status, "check %d failed", status);
}

static inline bool kn_cuda_read(const kn_cuda_queue *q, void *to, kn_cuda_pointer from, int64_t bytes) {
    return kn_cuda_copy_now(q->module->device, kn_cuda_address(to), from, bytes, q->stream, q->failure);
}

/* Kernels go on after a failed check, with values that mean nothing. The host must not act on those. */
static inline bool kn_cuda_checks_hold(const kn_cuda_queue *q) {
    int32_t status = 0;
    if (q->has_checks && !kn_cuda_read(q, &status, q->tables[KN_CUDA_STATUS][0], sizeof status)) return false;
    return !status || kn_cuda_check_failed(q, status);
}

/* The step's first buffer, a bool or an i64. */
static inline bool kn_cuda_decide(const kn_cuda_queue *q, const kn_cuda_step *step, int64_t *value) {
    const kn_cuda_route *route = kn_cuda_routes(q, step);
    *value = 0;
    return kn_cuda_checks_hold(q) && kn_cuda_read(q, value, kn_cuda_follow(q, route), route->bytes);
}

static inline bool kn_cuda_call_with(const kn_cuda_queue *q, const kn_cuda_step *step, void **buffers) {
    const kn_cuda_route *routes = kn_cuda_routes(q, step);
    const kn_cuda_extern *call = &step->as.call;
    for (int64_t i = 0; i < step->route_count; i++) {
        buffers[i] = kn_cuda_zeroed((size_t)routes[i].bytes, q->failure);
        if (!buffers[i]) return false;
        if (i < call->operands && !kn_cuda_read(q, buffers[i], kn_cuda_follow(q, routes + i), routes[i].bytes))
            return false;
    }

    const kn_cuda_callback *callback = &q->callbacks[call->function];
    if (callback->function((const void *const *)buffers, buffers + call->operands, callback->context))
        return kn_cuda_check_failed(q, (int)call->failure);

    for (int64_t i = call->operands; i < step->route_count; i++)
        if (!kn_cuda_copy_now(q->module->device, kn_cuda_follow(q, routes + i), kn_cuda_address(buffers[i]),
                              routes[i].bytes, q->stream, q->failure))
            return false;
    return true;
}

static inline bool kn_cuda_call(const kn_cuda_queue *q, const kn_cuda_step *step) {
    void **buffers = (void **)kn_cuda_zeroed((size_t)step->route_count * sizeof(void *), q->failure);
    bool ok = buffers && kn_cuda_checks_hold(q) && kn_cuda_call_with(q, step, buffers);
    for (int64_t i = 0; buffers && i < step->route_count; i++) KN_CUDA_FREE(buffers[i]);
    KN_CUDA_FREE((void *)buffers);
    return ok;
}

/* ---- Control ---- */

static inline bool kn_cuda_enqueue(const kn_cuda_queue *q, const kn_cuda_step *steps, int64_t count);

static inline bool kn_cuda_run_scan(const kn_cuda_queue *q, const kn_cuda_step *step) {
    const kn_cuda_route *routes = kn_cuda_routes(q, step);
    int64_t count = step->as.scan.count;
    if (count < 0 && !kn_cuda_decide(q, step, &count)) return false;
    if (count > step->as.scan.length) count = step->as.scan.length;

    for (int64_t done = 0; done < count; done++) {
        int64_t element = step->as.scan.is_reversed ? count - 1 - done : done;
        for (int64_t i = 1; i < step->route_count; i += 2)
            q->tables[KN_CUDA_SLICES][routes[i].index] =
                kn_cuda_follow(q, routes + i + 1) + (kn_cuda_pointer)(element * routes[i].bytes);
        if (!kn_cuda_enqueue(q, step + 1, step->bodies[0])) return false;
    }
    return true;
}

static inline bool kn_cuda_take_step(const kn_cuda_queue *q, const kn_cuda_step *step) {
    int64_t holds = 0;
    if (q->add_step && step->kind != KN_CUDA_SCAN) return q->add_step(q, step);
    switch (step->kind) {
    case KN_CUDA_SCAN: return kn_cuda_run_scan(q, step);
    case KN_CUDA_EXTERN: return kn_cuda_call(q, step);
    case KN_CUDA_WHILE:
        while (kn_cuda_decide(q, step, &holds) && holds && kn_cuda_enqueue(q, step + 1, step->bodies[0])) continue;
        return !q->failure->status;
    case KN_CUDA_BRANCH:
        return kn_cuda_decide(q, step, &holds) &&
               kn_cuda_enqueue(q, step + 1 + (holds ? 0 : step->bodies[0]), step->bodies[holds ? 0 : 1]);
    default: return kn_cuda_compute(q, step);
    }
}

static inline bool kn_cuda_enqueue(const kn_cuda_queue *q, const kn_cuda_step *steps, int64_t count) {
    for (int64_t i = 0; i < count; i += 1 + steps[i].bodies[0] + steps[i].bodies[1])
        if (!kn_cuda_take_step(q, steps + i)) return false;
    return true;
}
