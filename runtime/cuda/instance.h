/* An instance of a module: its workspace, and how an entry runs on the caller's buffers. Those in host memory are
 * copied, and the steps are replayed as one CUDA graph. Use it from one thread at a time. */
#pragma once
#include "runtime/cuda/decisions.h"

enum { KN_CUDA_MOST_REPLAYS = 8, KN_CUDA_MOST_FAILED_CAPTURES = 3 };

/* What an entry keeps from run to run. */
typedef struct kn_cuda_port {
    /* Lists with a pointer for each argument: the caller's, the one that the kernels get, its own copy if it is large
     * and has needed one, and then those that each graph was captured with. */
    kn_cuda_pointer *given, *used, *copies, *captured;
    bool *is_on_host;
    char *host_parcels; /* pinned */
    kn_cuda_pointer parcels;
    void *replays[KN_CUDA_MOST_REPLAYS];
    int replay_count, failed_captures;
    int64_t runs, misses;
} kn_cuda_port;

typedef struct kn_cuda_instance {
    kn_cuda_queue queue; /* the owner sets its tables of weights and state, its callbacks and its clock */
    kn_cuda_pointer blocks[KN_CUDA_SLICES], cublas_workspace;
    kn_cuda_port *ports;
    kn_cuda_decider decider;
    void *own_stream;
    void *finished;     /* an event, after the last run that was not waited for */
    bool is_unfinished; /* that was the last run of all */
    bool is_clear;      /* the status is known to be 0 */
} kn_cuda_instance;

/* One run. Its arguments are the inputs, then the outputs. */
typedef struct kn_cuda_visit {
    kn_cuda_instance *instance;
    const kn_cuda_device *device;
    const kn_cuda_entry *entry;
    const kn_cuda_argument *arguments;
    int64_t count;
    kn_cuda_port *port;
    void *stream;
    bool waits;
    kn_cuda_failure *failure;
} kn_cuda_visit;

/* ---- Setting up and releasing ---- */

static inline bool kn_cuda_start_cublas(kn_cuda_instance *x, kn_cuda_failure *failure) {
    const kn_cuda_module *m = x->queue.module;
    void *handle = NULL;
    if (!kn_cuda_cublas_did(m->cublasCreate_v2(&handle), "starting cuBLAS", failure)) return false;
    x->queue.cublas = handle;
    return kn_cuda_allocate(m->device, &x->cublas_workspace, kn_cuda_cublas_workspace_bytes(m->device), "cuBLAS",
                            failure);
}

/* It may not move afterwards. End it after a failure too. */
static inline bool kn_cuda_start(kn_cuda_instance *x, const kn_cuda_module *m, kn_cuda_failure *failure) {
    const kn_cuda_device *d = m->device;
    const kn_cuda_image *image = m->image;
    memset(x, 0, sizeof *x);
    x->queue.module = m;
    x->blocks[KN_CUDA_CONSTANTS] = m->constants;
    for (int table = KN_CUDA_PREPARED; table < KN_CUDA_SLICES; table++) x->queue.tables[table] = &x->blocks[table];
    x->queue.tables[KN_CUDA_SLICES] =
        (kn_cuda_pointer *)kn_cuda_zeroed((size_t)image->slice_count * sizeof(kn_cuda_pointer), failure);
    x->ports = (kn_cuda_port *)kn_cuda_zeroed((size_t)image->entry_count * sizeof(kn_cuda_port), failure);

    return x->queue.tables[KN_CUDA_SLICES] && x->ports && kn_cuda_new_stream(d, &x->own_stream, failure) &&
           kn_cuda_did(d, d->cuEventCreate(&x->finished, KN_CUDA_EVENT_DISABLE_TIMING), "making an event", failure) &&
           kn_cuda_allocate(d, &x->blocks[KN_CUDA_STATUS], sizeof(int32_t), "the workspace", failure) &&
           kn_cuda_allocate(d, &x->blocks[KN_CUDA_WORKSPACE], image->workspace_bytes, "the workspace", failure) &&
           kn_cuda_allocate(d, &x->blocks[KN_CUDA_PREPARED], image->prepared_bytes, "prepared weights", failure) &&
           (!image->calls_cublas || kn_cuda_start_cublas(x, failure));
}

/* Waits for its runs. Any thread may call this. */
static inline bool kn_cuda_finish(const kn_cuda_instance *x, kn_cuda_failure *failure) {
    const kn_cuda_device *d = x->queue.module->device;
    return !x->finished || kn_cuda_did(d, d->cuEventSynchronize(x->finished), "running on the GPU", failure);
}

/* A graph that is still running is destroyed when it ends. */
static inline void kn_cuda_forget_replays(const kn_cuda_device *d, kn_cuda_port *port) {
    while (port->replay_count) d->cuGraphExecDestroy(port->replays[--port->replay_count]);
}

/* Frees what an entry has kept, once its runs have finished. Its graphs hold the addresses of the weights and the
 * state, so this is also the step after one of those has moved. */
static inline void kn_cuda_close_port(kn_cuda_instance *x, int64_t number) {
    const kn_cuda_device *d = x->queue.module->device;
    const kn_cuda_entry *entry = KN_CUDA_PART(x->queue.module->image, kn_cuda_entry, entries_at) + number;
    kn_cuda_port *port = &x->ports[number];
    kn_cuda_forget_replays(d, port);
    for (int64_t i = 0; port->given && i < entry->inputs + entry->outputs; i++) kn_cuda_release(d, &port->copies[i]);
    kn_cuda_release(d, &port->parcels);
    if (port->host_parcels) d->cuMemFreeHost(port->host_parcels);
    KN_CUDA_FREE(port->given);
    memset(port, 0, sizeof *port);
}

static inline void kn_cuda_end(kn_cuda_instance *x) {
    const kn_cuda_module *m = x->queue.module;
    const kn_cuda_device *d = m->device;
    /* A destructor may run after the driver and cuBLAS have shut down. Only the driver is safe to call then. */
    bool has_shut_down = x->finished && d->cuEventSynchronize(x->finished) == KN_CUDA_ERROR_DEINITIALIZED;
    for (int64_t i = 0; x->ports && i < m->image->entry_count; i++) kn_cuda_close_port(x, i);
    if (x->queue.cublas && !has_shut_down) m->cublasDestroy_v2(x->queue.cublas);

    x->blocks[KN_CUDA_CONSTANTS] = 0;
    for (int table = KN_CUDA_PREPARED; table < KN_CUDA_SLICES; table++) kn_cuda_release(d, &x->blocks[table]);
    kn_cuda_release(d, &x->cublas_workspace);
    kn_cuda_unload_decider(&x->decider, d);
    if (x->finished) d->cuEventDestroy_v2(x->finished);
    if (x->own_stream) d->cuStreamDestroy_v2(x->own_stream);

    KN_CUDA_FREE(x->ports);
    KN_CUDA_FREE(x->queue.tables[KN_CUDA_SLICES]);
    memset(x, 0, sizeof *x);
}

static inline bool kn_cuda_open_port(const kn_cuda_visit *v) {
    const kn_cuda_device *d = v->device;
    kn_cuda_port *port = v->port;
    size_t count = (size_t)v->count, pointers = (3 + KN_CUDA_MOST_REPLAYS) * count;
    int64_t bytes = v->entry->parcel_bytes[0] + v->entry->parcel_bytes[1];
    void *pinned = NULL;
    if (!port->parcels && !kn_cuda_allocate(d, &port->parcels, bytes, "the arguments", v->failure)) return false;
    if (!port->host_parcels &&
        !kn_cuda_did(d, d->cuMemAllocHost_v2(&pinned, (size_t)bytes), "pinning memory", v->failure))
        return false;
    if (pinned) port->host_parcels = (char *)memset(pinned, 0, (size_t)bytes);

    port->given = (kn_cuda_pointer *)kn_cuda_zeroed(pointers * sizeof(kn_cuda_pointer) + count, v->failure);
    if (!port->given) return false;
    port->used = port->given + count;
    port->copies = port->used + count;
    port->captured = port->copies + count;
    port->is_on_host = (bool *)(port->given + pointers);
    return true;
}

/* ---- Arguments ---- */

static inline bool kn_cuda_locate(const kn_cuda_visit *v, int64_t i) {
    const kn_cuda_device *d = v->device;
    int asked[] = {KN_CUDA_POINTER_MEMORY_TYPE, KN_CUDA_POINTER_DEVICE_ORDINAL}, type = 0, ordinal = 0;
    void *answers[] = {&type, &ordinal};
    if (!kn_cuda_did(d, d->cuPointerGetAttributes(2, asked, answers, v->port->given[i]), "locating a buffer",
                     v->failure))
        return false;

    bool is_input = i < v->entry->inputs;
    v->port->is_on_host[i] = type != KN_CUDA_MEMORY_TYPE_DEVICE;
    return v->port->is_on_host[i] || ordinal == 0 ||
           kn_cuda_fail(v->failure, KN_CUDA_WRONG_DEVICE, "%s %d is on GPU %d, but the program runs on GPU 0",
                        is_input ? "input" : "output", (int)(is_input ? i : i - v->entry->inputs), ordinal);
}

static inline int64_t kn_cuda_parcel_offset(const kn_cuda_visit *v, int64_t i) {
    return v->arguments[i].parcel_offset + (i < v->entry->inputs ? 0 : v->entry->parcel_bytes[0]);
}

/* A graph holds its addresses. Where the caller's keep changing, small buffers are copied to where they stay. */
static inline bool kn_cuda_place(const kn_cuda_visit *v, int64_t i) {
    const kn_cuda_argument *a = &v->arguments[i];
    kn_cuda_port *port = v->port;
    bool is_small = a->parcel_offset >= 0;
    port->used[i] = port->given[i];
    if (!port->is_on_host[i] && port->given[i] % KN_CUDA_ALIGNMENT == 0 && !(is_small && port->misses)) return true;

    if (!is_small && !port->copies[i] &&
        !kn_cuda_allocate(v->device, &port->copies[i], a->bytes, "the arguments", v->failure))
        return false;
    port->used[i] = is_small ? port->parcels + (kn_cuda_pointer)kn_cuda_parcel_offset(v, i) : port->copies[i];
    return true;
}

static inline bool kn_cuda_take_arguments(kn_cuda_visit *v, const void *const *inputs, void *const *outputs,
                                          void *callers_stream) {
    kn_cuda_port *port = v->port;
    bool has_device_memory = false;
    v->waits = !callers_stream || v->entry->has_checks;
    for (int64_t i = 0; i < v->count; i++) {
        if (!v->arguments[i].bytes) continue;
        port->given[i] = kn_cuda_address(i < v->entry->inputs ? inputs[i] : outputs[i - v->entry->inputs]);
        if (!kn_cuda_locate(v, i) || !kn_cuda_place(v, i)) return false;
        has_device_memory |= !port->is_on_host[i];
        v->waits |= port->is_on_host[i] || v->arguments[i].length_count;
    }

    v->stream = callers_stream || has_device_memory ? callers_stream : v->instance->own_stream;
    return true;
}

static inline bool kn_cuda_travels_in_parcel(const kn_cuda_visit *v, int64_t i) {
    return v->port->is_on_host[i] && v->arguments[i].parcel_offset >= 0;
}

/* The caller's buffer may be no larger. A length beyond its range gives 0, and the run's own check then reports it. */
static inline bool kn_cuda_real_bytes(const kn_cuda_visit *v, int64_t i, int64_t *bytes) {
    const kn_cuda_argument *a = &v->arguments[i];
    *bytes = a->unit_bytes;
    for (int64_t axis = 0; axis < a->length_count; axis++) {
        int64_t source = a->lengths[axis].argument, skipped = a->lengths[axis].element * 8, length = 0;
        if (!v->port->is_on_host[source]) {
            kn_cuda_pointer from = (source < v->entry->inputs ? v->port->given : v->port->used)[source];
            if (!kn_cuda_read(&v->instance->queue, &length, from + (kn_cuda_pointer)skipped, 8)) return false;
        } else if (source < v->entry->inputs) {
            memcpy(&length, kn_cuda_as_pointer(v->port->given[source]), 8);
        } else {
            memcpy(&length, v->port->host_parcels + kn_cuda_parcel_offset(v, source) + skipped, 8);
        }
        *bytes *= length < 0 || length > a->lengths[axis].bound ? 0 : length;
    }
    return true;
}

/* Between the caller's buffers and those that the kernels use: the arguments that travel in a parcel, or the others.
 * Adds to the bytes that have moved, for a parcel as far as the last of them. */
static inline bool kn_cuda_move(const kn_cuda_visit *v, bool inwards, bool in_parcel, int64_t *moved) {
    const kn_cuda_port *port = v->port;
    for (int64_t i = inwards ? 0 : v->entry->inputs, bytes; i < (inwards ? v->entry->inputs : v->count); i++) {
        if (port->used[i] == port->given[i] || kn_cuda_travels_in_parcel(v, i) != in_parcel) continue;
        if (!kn_cuda_real_bytes(v, i, &bytes)) return false;
        *moved = in_parcel ? v->arguments[i].parcel_offset + bytes : *moved + bytes;

        kn_cuda_pointer own =
            in_parcel ? kn_cuda_address(port->host_parcels + kn_cuda_parcel_offset(v, i)) : port->used[i];
        kn_cuda_pointer to = inwards ? own : port->given[i], from = inwards ? port->given[i] : own;
        if (in_parcel) memcpy(kn_cuda_as_pointer(to), kn_cuda_as_pointer(from), (size_t)bytes);
        if (!in_parcel && !kn_cuda_copy(v->device, to, from, bytes, v->stream, v->failure)) return false;
    }
    return true;
}

/* The parcel goes first, since it covers the places of small inputs from the device too. */
static inline bool kn_cuda_send_inputs(const kn_cuda_visit *v) {
    int64_t packed = 0, copied = 0;
    return kn_cuda_move(v, true, true, &packed) &&
           kn_cuda_copy(v->device, v->port->parcels, kn_cuda_address(v->port->host_parcels), packed, v->stream,
                        v->failure) &&
           kn_cuda_move(v, true, false, &copied);
}

static inline bool kn_cuda_fetch_parcel(const kn_cuda_visit *v) {
    int64_t start = v->entry->parcel_bytes[0], end = 0;
    char *parcel = v->port->host_parcels + start;
    int32_t status = 0;
    for (int64_t i = v->entry->inputs; i < v->count; i++)
        if (kn_cuda_travels_in_parcel(v, i)) end = v->arguments[i].parcel_offset + v->arguments[i].bytes;

    bool ok = kn_cuda_copy(v->device, kn_cuda_address(parcel), v->port->parcels + (kn_cuda_pointer)start, end,
                           v->stream, v->failure) &&
              kn_cuda_copy(v->device, kn_cuda_address(parcel), v->instance->blocks[KN_CUDA_STATUS],
                           v->entry->has_checks ? (int64_t)sizeof status : 0, v->stream, v->failure) &&
              kn_cuda_wait(v->device, v->stream, v->failure);
    if (ok && v->entry->has_checks) memcpy(&status, parcel, sizeof status);
    return ok && (!status || kn_cuda_check_failed(&v->instance->queue, status));
}

static inline bool kn_cuda_deliver_outputs(const kn_cuda_visit *v) {
    const kn_cuda_device *d = v->device;
    int64_t unpacked = 0, copied = 0;
    if (v->waits && !(kn_cuda_fetch_parcel(v) && kn_cuda_move(v, false, true, &unpacked))) return false;
    if (!kn_cuda_move(v, false, false, &copied)) return false;
    if (v->waits) return !copied || kn_cuda_wait(d, v->stream, v->failure);
    return kn_cuda_did(d, d->cuEventRecord(v->instance->finished, v->stream), "recording an event", v->failure);
}

/* ---- Running ---- */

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
