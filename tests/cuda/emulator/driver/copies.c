/* Copies and fills. A pageable source is staged before the call returns, and a copy from host to host is done by
 * then. Everything else happens in the stream's own time, even a copy to pageable memory. */
#include "driver/streams.h"

#include <string.h>

typedef struct {
    work work;
    uint64_t to, from, size;
    uint8_t value; /* of a fill */
    uint8_t staged[];
} transfer;

static bool is_on_device(uint64_t address) {
    const allocation *a = allocation_at(address);
    return a && a->inverted;
}

static uint8_t *bytes_at(uint64_t address) {
    const allocation *a = allocation_at(address);
    if (a && a->inverted) return a->inverted + (address - a->address);
    return (uint8_t *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static CUresult run_copy(const work *w) {
    const transfer *t = (const transfer *)w;
    bool to_device = is_on_device(t->to), from_device = is_on_device(t->from);
    if (to_device == from_device)
        memcpy(bytes_at(t->to), bytes_at(t->from), t->size);
    else
        copy_inverted(bytes_at(t->to), bytes_at(t->from), t->size);

    emulator_counters *c = &device.counters;
    if (to_device) *(from_device ? &c->bytes_within_device : &c->bytes_to_device) += (int64_t)t->size;
    if (from_device && !to_device) c->bytes_to_host += (int64_t)t->size;
    return CUDA_SUCCESS;
}

static CUresult run_fill(const work *w) {
    const transfer *t = (const transfer *)w;
    memset(bytes_at(t->to), ~t->value, t->size);
    return CUDA_SUCCESS;
}

static CUresult check_range(uint64_t address, size_t size) {
    const allocation *a = allocation_at(address);
    if (a ? holds(a, address, size) : address && !is_device_address(address)) return CUDA_SUCCESS;
    return complain(CUDA_ERROR_INVALID_VALUE, "%zu bytes at %s are outside any allocation", size,
                    describe_address(address));
}

static transfer *new_transfer(CUresult (*run)(const work *), uint64_t to, uint64_t from, size_t size, bool staged) {
    transfer *t = new_work(sizeof *t + (staged ? size : 0), run);
    t->to = to;
    t->from = staged ? (uintptr_t)memcpy(t->staged, bytes_at(from), size) : from;
    t->size = size;
    work_names(&t->work, to);
    work_names(&t->work, from);
    return t;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) {
    ENTER(NEEDS_CONTEXT);
    stream *s;
    TRY(use_stream(handle, &s));
    if (!size) return CUDA_SUCCESS;
    TRY(check_range(to, size));
    TRY(check_range(from, size));
    if (to < from + size && from < to + size) return complain(CUDA_ERROR_INVALID_VALUE, "the two ranges overlap");

    bool from_pageable = !allocation_at(from), to_pageable = !allocation_at(to);
    if (s->capture && (from_pageable || to_pageable))
        return invalidate(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "it copies pageable memory");
    if (s->capture) return submit(handle, &new_transfer(run_copy, to, from, size, false)->work);

    bool within_host = !is_on_device(to) && !is_on_device(from), staged = from_pageable && !within_host;
    if (staged) finish_up_to(s->pageable_written); /* the stream's own copies may be what fills the source */
    mark copied = enqueue(s, &new_transfer(run_copy, to, from, size, staged)->work, (mark){0});
    if (to_pageable) s->pageable_written = copied;
    if (within_host) finish_up_to(copied);
    return device.sticky_error;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream handle) {
    ENTER(NEEDS_CONTEXT);
    if (!size) return check_stream(handle);
    TRY(check_range(to, size));
    if (!is_on_device(to)) return complain(CUDA_ERROR_INVALID_VALUE, "%s is not on the device", describe_address(to));

    transfer *t = new_transfer(run_fill, to, 0, size, false);
    t->value = value;
    return submit(handle, &t->work);
}
