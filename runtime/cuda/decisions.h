/* Loops and branches inside a CUDA graph, as its conditional nodes. A kernel of one thread gives each its condition.
 * With a driver from before CUDA 12.4 the host decides instead, and there is no graph. */
#pragma once
#include "runtime/cuda/steps.h"

/* CUgraphNodeParams, for a conditional node. All else has to be 0. */
typedef struct kn_cuda_node_parameters {
    int node_type, reserved[3];
    unsigned long long handle;
    int type;
    unsigned body_count;
    void **bodies, *context;
    long long padding[26];
} kn_cuda_node_parameters;

// clang-format off
#define KN_CUDA_DECISION_FUNCTIONS(F)                                                                                  \
    F(cuStreamGetCaptureInfo_v3, (void *, int *, uint64_t *, void **, void *const **, const void **, size_t *))        \
    F(cuStreamUpdateCaptureDependencies_v2, (void *, void **, const void *, size_t, unsigned))                         \
    F(cuStreamBeginCaptureToGraph, (void *, void *, void *const *, const void *, size_t, int))                         \
    F(cuGraphConditionalHandleCreate, (uint64_t *, void *, void *, unsigned, unsigned))                                \
    F(cuGraphAddNode_v2, (void **, void *, void *const *, const void *, size_t, void *))
// clang-format on

enum {
    KN_CUDA_OLDEST_WITH_DECISIONS = 12040,
    KN_CUDA_NODE_CONDITIONAL = 13,
    KN_CUDA_CONDITION_IF = 0,
    KN_CUDA_CONDITION_WHILE = 1,
    KN_CUDA_SET_CAPTURE_DEPENDENCIES = 1
};

/* The condition holds if no check has failed, and the bool is the one wanted. The driver supplies the function. */
#define KN_CUDA_DECIDER_PTX                                                                                            \
    ".version 7.0\n.target sm_70\n.address_size 64\n"                                                                  \
    ".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);\n"                                  \
    ".visible .entry decide(.param .u64 handle, .param .u64 flag, .param .u64 status, .param .u32 wanted) {\n"         \
    "    .reg .pred %p<2>;\n    .reg .b32 %r<4>;\n    .reg .b64 %rd<3>;\n"                                             \
    "    ld.param.u64 %rd0, [handle];\n    ld.param.u64 %rd1, [flag];\n    ld.param.u64 %rd2, [status];\n"             \
    "    ld.param.u32 %r0, [wanted];\n    ld.u8 %r1, [%rd1];\n    ld.u32 %r2, [%rd2];\n    min.u32 %r1, %r1, 1;\n"     \
    "    setp.eq.u32 %p0, %r1, %r0;\n    setp.eq.u32 %p1, %r2, 0;\n    and.pred %p0, %p0, %p1;\n"                      \
    "    selp.u32 %r3, 1, 0, %p0;\n"                                                                                   \
    "    {\n        .param .b64 first;\n        .param .b32 second;\n"                                                 \
    "        st.param.b64 [first], %rd0;\n        st.param.b32 [second], %r3;\n"                                       \
    "        call.uni cudaGraphSetConditional, (first, second);\n    }\n    ret;\n}\n"

/* Start with zeros. */
typedef struct kn_cuda_decider {
    KN_CUDA_DECISION_FUNCTIONS(KN_CUDA_DECLARE)
    void *code, *kernel;
} kn_cuda_decider;

static inline void kn_cuda_unload_decider(kn_cuda_decider *x, const kn_cuda_device *d) {
    if (x->code) d->cuModuleUnload(x->code);
    x->code = x->kernel = NULL;
}

static inline bool kn_cuda_load_decider(kn_cuda_decider *into, const kn_cuda_device *d, kn_cuda_failure *failure) {
    void *library = d->library, *code = NULL, *kernel = NULL;
    if (into->kernel) return true;
    if (d->version < KN_CUDA_OLDEST_WITH_DECISIONS || !(KN_CUDA_DECISION_FUNCTIONS(KN_CUDA_IMPORT) true)) return false;
    if (d->cuModuleLoadDataEx(&code, KN_CUDA_DECIDER_PTX, 0, NULL, NULL)) return false;

    into->code = code;
    if (d->cuModuleGetFunction(&kernel, code, "decide")) kn_cuda_unload_decider(into, d);
    if (into->code) into->kernel = kernel;
    return into->kernel != NULL;
}

/* ---- While the queue's stream is being captured ---- */

typedef struct kn_cuda_condition {
    const kn_cuda_step *step;
    uint64_t handle;
    uint32_t wanted;
} kn_cuda_condition;

static inline bool kn_cuda_set_condition(const kn_cuda_queue *q, kn_cuda_condition *c) {
    kn_cuda_pointer flag = kn_cuda_follow(q, kn_cuda_routes(q, c->step));
    void *parameters[] = {&c->handle, &flag, q->tables[KN_CUDA_STATUS], &c->wanted};
    return !q->module->device->cuLaunchKernel(q->decider->kernel, 1, 1, 1, 1, 1, 1, 0, q->stream, parameters, NULL);
}

static inline bool kn_cuda_new_condition(const kn_cuda_queue *q, kn_cuda_condition *c) {
    void *graph = NULL;
    int status = 0;
    return !q->decider->cuStreamGetCaptureInfo_v3(q->stream, &status, NULL, &graph, NULL, NULL, NULL) &&
           !q->decider->cuGraphConditionalHandleCreate(&c->handle, graph, q->module->device->context, 0, 0) &&
           kn_cuda_set_condition(q, c);
}

/* Adds the node after all that has been captured, and before all that will be. Returns its body, or NULL. */
static inline void *kn_cuda_add_conditional(const kn_cuda_queue *q, const kn_cuda_condition *c) {
    const kn_cuda_decider *x = q->decider;
    void *graph = NULL, *node = NULL, *const *before = NULL;
    const void *edges = NULL;
    size_t count = 0;
    int status = 0;

    kn_cuda_node_parameters parameters;
    memset(&parameters, 0, sizeof parameters);
    parameters.node_type = KN_CUDA_NODE_CONDITIONAL;
    parameters.handle = c->handle;
    parameters.type = c->step->kind == KN_CUDA_WHILE ? KN_CUDA_CONDITION_WHILE : KN_CUDA_CONDITION_IF;
    parameters.body_count = 1;
    parameters.context = q->module->device->context;

    bool ok = !x->cuStreamGetCaptureInfo_v3(q->stream, &status, NULL, &graph, &before, &edges, &count) &&
              !x->cuGraphAddNode_v2(&node, graph, before, edges, count, &parameters) &&
              !x->cuStreamUpdateCaptureDependencies_v2(q->stream, &node, NULL, 1, KN_CUDA_SET_CAPTURE_DEPENDENCIES);
    return ok ? parameters.bodies[0] : NULL;
}

/* A loop's body ends by setting the condition again. */
static inline bool kn_cuda_capture_body(const kn_cuda_queue *q, kn_cuda_condition *c, const kn_cuda_step *steps,
                                        int64_t count) {
    const kn_cuda_device *d = q->module->device;
    kn_cuda_queue inner = *q;
    void *body = kn_cuda_add_conditional(q, c), *same_body = NULL;
    if (!body || !kn_cuda_new_stream(d, &inner.stream, q->failure)) return false;

    bool has_begun =
        !q->decider->cuStreamBeginCaptureToGraph(inner.stream, body, NULL, NULL, 0, KN_CUDA_CAPTURE_RELAXED);
    bool ok = has_begun && kn_cuda_enqueue(&inner, steps, count) &&
              (c->step->kind != KN_CUDA_WHILE || kn_cuda_set_condition(&inner, c));
    if (has_begun && d->cuStreamEndCapture(inner.stream, &same_body)) ok = false;
    if (q->cublas) ok = kn_cuda_point_cublas(q) && ok; /* away from the stream that is about to go */
    d->cuStreamDestroy_v2(inner.stream);
    return ok;
}

/* A branch is a node for each side that has steps. */
static inline bool kn_cuda_capture_decision(const kn_cuda_queue *q, const kn_cuda_step *step) {
    kn_cuda_condition sides[2] = {{step, 0, 1}, {step, 0, 0}};
    bool is_needed[2] = {step->bodies[0] || step->kind == KN_CUDA_WHILE, step->bodies[1] > 0};
    for (int i = 0; i < 2; i++)
        if (is_needed[i] && !kn_cuda_new_condition(q, &sides[i])) return false;
    for (int i = 0; i < 2; i++)
        if (is_needed[i] && !kn_cuda_capture_body(q, &sides[i], step + 1 + i * step->bodies[0], step->bodies[i]))
            return false;
    return true;
}
