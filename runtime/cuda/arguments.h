/* A run's inputs and outputs. Those in the host's memory are copied, and the small ones together. */
#pragma once
#include "runtime/cuda/instance.h"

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
