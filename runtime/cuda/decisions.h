/* Loops and branches inside a CUDA graph, as its conditional nodes. A kernel of one thread gives each its condition.
 * With a driver from before CUDA 12.4 the host decides instead, and there is no graph.
 *
 * The steps between two decisions are captured on their own, and become a child graph. Nothing is captured straight
 * into a node's body: any thread can invalidate a capture, and the driver then frees the body under its node. */
#pragma once
#include "runtime/cuda/steps.h"

typedef struct kn_cuda_kernel_node {
    void *kernel;
    unsigned blocks[3], threads[3], shared_bytes;
    void **parameters;
} kn_cuda_kernel_node;

typedef struct kn_cuda_conditional_node {
    uint64_t handle;
    int type;
    unsigned body_count;
    void **bodies, *context;
} kn_cuda_conditional_node;

/* CUgraphNodeParams. Every byte that is not used has to be 0. */
typedef struct kn_cuda_node_parameters {
    int type, reserved[3];
    union {
        long long padding[30];
        kn_cuda_kernel_node launch;
        void *child;
        kn_cuda_conditional_node conditional;
    } as;
} kn_cuda_node_parameters;

// clang-format off
#define KN_CUDA_DECISION_FUNCTIONS(F)                                                                                  \
    F(cuGraphCreate, (void **, unsigned))                                                                              \
    F(cuGraphConditionalHandleCreate, (uint64_t *, void *, void *, unsigned, unsigned))                                \
    F(cuGraphAddNode_v2, (void **, void *, void *const *, const void *, size_t, void *))
// clang-format on

enum {
    KN_CUDA_OLDEST_WITH_DECISIONS = 12040,
    KN_CUDA_NODE_KERNEL = 0,
    KN_CUDA_NODE_CHILD = 4,
    KN_CUDA_NODE_CONDITIONAL = 13,
    KN_CUDA_CONDITION_IF = 0,
    KN_CUDA_CONDITION_WHILE = 1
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

/* ---- Building a graph ---- */

/* A graph or a body, in which each node follows the last. */
typedef struct kn_cuda_chain {
    const kn_cuda_decider *decider;
    void *graph, *last;
    bool is_capturing; /* the steps that will be the next node */
} kn_cuda_chain;

typedef struct kn_cuda_condition {
    const kn_cuda_step *step;
    uint64_t handle;
    uint32_t wanted;
} kn_cuda_condition;

static inline void kn_cuda_start_node(kn_cuda_node_parameters *node, int type) {
    memset(node, 0, sizeof *node);
    node->type = type;
}

static inline bool kn_cuda_add_node(kn_cuda_chain *chain, kn_cuda_node_parameters *node) {
    void *before = chain->last;
    return !chain->decider->cuGraphAddNode_v2(&chain->last, chain->graph, before ? &before : NULL, NULL, before ? 1 : 0,
                                              node);
}

/* Ends the capture, if there is one, and adds what it holds. */
static inline bool kn_cuda_add_captured(const kn_cuda_queue *q) {
    const kn_cuda_device *d = q->module->device;
    kn_cuda_node_parameters node;
    if (!q->chain->is_capturing) return true;
    q->chain->is_capturing = false;
    kn_cuda_start_node(&node, KN_CUDA_NODE_CHILD);
    if (d->cuStreamEndCapture(q->stream, &node.as.child) || !node.as.child) return false;

    void *captured = node.as.child;
    bool ok = kn_cuda_add_node(q->chain, &node);
    d->cuGraphDestroy(captured); /* the node has a copy */
    return ok;
}

static inline bool kn_cuda_add_steps(const kn_cuda_queue *q, const kn_cuda_step *steps, int64_t count) {
    bool is_whole = kn_cuda_enqueue(q, steps, count);
    return kn_cuda_add_captured(q) && is_whole;
}

static inline bool kn_cuda_set_condition(const kn_cuda_queue *q, kn_cuda_condition *c) {
    kn_cuda_pointer flag = kn_cuda_follow(q, kn_cuda_routes(q, c->step));
    void *parameters[] = {&c->handle, &flag, q->tables[KN_CUDA_STATUS], &c->wanted};

    kn_cuda_node_parameters node;
    kn_cuda_start_node(&node, KN_CUDA_NODE_KERNEL);
    node.as.launch.kernel = q->chain->decider->kernel;
    node.as.launch.parameters = parameters;
    for (int i = 0; i < 3; i++) node.as.launch.blocks[i] = node.as.launch.threads[i] = 1;
    return kn_cuda_add_node(q->chain, &node);
}

static inline bool kn_cuda_new_condition(const kn_cuda_queue *q, kn_cuda_condition *c) {
    void *context = q->module->device->context;
    return !q->chain->decider->cuGraphConditionalHandleCreate(&c->handle, q->chain->graph, context, 0, 0) &&
           kn_cuda_set_condition(q, c);
}

/* A loop's body ends by setting the condition again. So does one with no node, which hangs drivers before CUDA 12.8. */
static inline bool kn_cuda_add_conditional(const kn_cuda_queue *q, kn_cuda_condition *c, const kn_cuda_step *steps,
                                           int64_t count) {
    bool is_loop = c->step->kind == KN_CUDA_WHILE;
    kn_cuda_node_parameters node;
    kn_cuda_start_node(&node, KN_CUDA_NODE_CONDITIONAL);
    node.as.conditional.handle = c->handle;
    node.as.conditional.type = is_loop ? KN_CUDA_CONDITION_WHILE : KN_CUDA_CONDITION_IF;
    node.as.conditional.body_count = 1;
    node.as.conditional.context = q->module->device->context;
    if (!kn_cuda_add_node(q->chain, &node)) return false;

    kn_cuda_chain body = {q->chain->decider, node.as.conditional.bodies[0], NULL, false};
    kn_cuda_queue inner = *q;
    inner.chain = &body;
    if (!kn_cuda_add_steps(&inner, steps, count)) return false;
    return (!is_loop && body.last) || kn_cuda_set_condition(&inner, c);
}

/* A branch is a node for each side that has steps. Both conditions come first, since a side may overwrite the bool. */
static inline bool kn_cuda_add_decision(const kn_cuda_queue *q, const kn_cuda_step *step) {
    kn_cuda_condition sides[2] = {{step, 0, 1}, {step, 0, 0}};
    bool is_needed[2] = {step->bodies[0] || step->kind == KN_CUDA_WHILE, step->bodies[1] > 0};
    for (int i = 0; i < 2; i++)
        if (is_needed[i] && !kn_cuda_new_condition(q, &sides[i])) return false;
    for (int i = 0; i < 2; i++)
        if (is_needed[i] && !kn_cuda_add_conditional(q, &sides[i], step + 1 + i * step->bodies[0], step->bodies[i]))
            return false;
    return true;
}

static inline bool kn_cuda_add_step(const kn_cuda_queue *q, const kn_cuda_step *step) {
    if (step->kind == KN_CUDA_WHILE || step->kind == KN_CUDA_BRANCH)
        return kn_cuda_add_captured(q) && kn_cuda_add_decision(q, step);

    if (!q->chain->is_capturing)
        q->chain->is_capturing = !q->module->device->cuStreamBeginCapture_v2(q->stream, KN_CUDA_CAPTURE_RELAXED);
    return q->chain->is_capturing && kn_cuda_compute(q, step);
}

/* Sets `graph` once there is one to destroy, even if it then fails. */
static inline bool kn_cuda_build_graph(kn_cuda_decider *decider, const kn_cuda_queue *outer, const kn_cuda_step *steps,
                                       int64_t count, void **graph) {
    kn_cuda_chain chain = {decider, NULL, NULL, false};
    if (!kn_cuda_load_decider(decider, outer->module->device, outer->failure) ||
        decider->cuGraphCreate(&chain.graph, 0))
        return false;
    *graph = chain.graph;

    kn_cuda_queue q = *outer;
    q.chain = &chain;
    q.add_step = kn_cuda_add_step;
    return kn_cuda_add_steps(&q, steps, count);
}
