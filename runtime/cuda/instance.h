/* An instance of a module: its workspace, and what its entries keep. Use it from one thread at a time. */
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
