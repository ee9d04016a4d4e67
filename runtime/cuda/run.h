/* Runs an entry on the caller's buffers: as one CUDA graph, where it can. */
#pragma once
#include "runtime/cuda/arguments.h"

static inline const kn_cuda_step *kn_cuda_steps_of(const kn_cuda_visit *v) {
    return KN_CUDA_PART(v->instance->queue.module->image, kn_cuda_step, steps_at) + v->entry->first_step;
}

/* Sets `graph` once there is one to destroy, even if it is not whole. */
static inline bool kn_cuda_make_graph(const kn_cuda_visit *v, const kn_cuda_queue *q, void **graph) {
    const kn_cuda_device *d = v->device;
    const kn_cuda_step *steps = kn_cuda_steps_of(v);
    void *captured = NULL;
    if (v->entry->has_decisions)
        return kn_cuda_build_graph(&v->instance->decider, q, steps, v->entry->step_count, graph);
    if (d->cuStreamBeginCapture_v2(q->stream, KN_CUDA_CAPTURE_RELAXED)) return false;

    bool is_whole = kn_cuda_enqueue(q, steps, v->entry->step_count);
    if (d->cuStreamEndCapture(q->stream, &captured) || !captured) return false;
    *graph = captured;
    return is_whole;
}

/* NULL if it fails, as it does when another thread waits for the whole device. Launching the steps shows any real
 * fault. */
static inline void *kn_cuda_capture(const kn_cuda_visit *v) {
    const kn_cuda_device *d = v->device;
    void *graph = NULL, *replay = NULL;
    kn_cuda_failure ignored;
    ignored.status = 0;
    kn_cuda_queue q = v->instance->queue;
    q.stream = v->instance->own_stream;
    q.failure = &ignored;

    if (!kn_cuda_make_graph(v, &q, &graph) || d->cuGraphInstantiateWithFlags(&replay, graph, 0)) replay = NULL;
    if (graph) d->cuGraphDestroy(graph);
    return replay;
}

/* The first run has none: it lets cuBLAS load its kernels, and may be the only one. A full list starts afresh at longer
 * and longer intervals, so that it follows the caller's buffers without being captured all the time. */
static inline void *kn_cuda_find_replay(const kn_cuda_visit *v) {
    kn_cuda_port *port = v->port;
    size_t key_bytes = (size_t)v->count * sizeof(kn_cuda_pointer);
    if (!v->entry->is_replayable || !port->runs++) return NULL;
    for (int i = 0; i < port->replay_count; i++)
        if (memcmp(port->captured + i * v->count, port->used, key_bytes) == 0) return port->replays[i];

    if (port->replay_count == KN_CUDA_MOST_REPLAYS) {
        port->misses++;
        if (!(port->misses & (port->misses - 1))) kn_cuda_forget_replays(v->device, port);
        return NULL;
    }

    if (port->failed_captures == KN_CUDA_MOST_FAILED_CAPTURES) return NULL;
    void *replay = kn_cuda_capture(v);
    port->failed_captures = replay ? 0 : port->failed_captures + 1;
    memcpy(port->captured + port->replay_count * v->count, port->used, key_bytes);
    if (replay) port->replays[port->replay_count++] = replay;
    return replay;
}

static inline bool kn_cuda_perform(const kn_cuda_visit *v) {
    const kn_cuda_device *d = v->device;
    kn_cuda_instance *x = v->instance;
    int result = x->is_unfinished ? d->cuStreamWaitEvent(v->stream, x->finished, 0) : 0;
    if (!result && !x->is_clear) result = d->cuMemsetD8Async(x->blocks[KN_CUDA_STATUS], 0, sizeof(int32_t), v->stream);
    if (!kn_cuda_did(d, result, "starting a run", v->failure) || !kn_cuda_send_inputs(v)) return false;

    void *replay = kn_cuda_find_replay(v);
    bool ok = replay ? kn_cuda_did(d, d->cuGraphLaunch(replay, v->stream), "launching a graph", v->failure)
                     : kn_cuda_enqueue(&x->queue, kn_cuda_steps_of(v), v->entry->step_count);
    return ok && kn_cuda_deliver_outputs(v);
}

/* Each buffer may be the host's or the device's. With a `stream`, a run that has only device memory, no checks and no
 * lengths returns once it is queued. With NULL it always waits, and device memory is used on the default stream. */
static inline bool kn_cuda_run(kn_cuda_instance *x, int64_t number, const void *const *inputs, void *const *outputs,
                               void *stream, kn_cuda_failure *failure) {
    const kn_cuda_module *m = x->queue.module;
    const kn_cuda_entry *entry = KN_CUDA_PART(m->image, kn_cuda_entry, entries_at) + number;
    const kn_cuda_argument *arguments = KN_CUDA_PART(m->image, kn_cuda_argument, arguments_at) + entry->first_argument;
    kn_cuda_visit v = {x,    m->device, entry,  arguments, entry->inputs + entry->outputs, &x->ports[number],
                       NULL, true,      failure};
    if ((!v.port->given && !kn_cuda_open_port(&v)) || !kn_cuda_take_arguments(&v, inputs, outputs, stream))
        return false;

    x->queue.tables[KN_CUDA_INPUTS] = v.port->used;
    x->queue.tables[KN_CUDA_OUTPUTS] = v.port->used + entry->inputs;
    x->queue.stream = v.stream;
    x->queue.has_checks = entry->has_checks != 0;
    x->queue.cublas_workspace = x->cublas_workspace;
    x->queue.failure = failure;
    bool ok = x->is_clear = kn_cuda_perform(&v);
    if (!ok) m->device->cuStreamSynchronize(v.stream); /* nothing may touch the caller's buffers later */
    if (ok) x->is_unfinished = !v.waits;
    return ok;
}
