/* Events: places in a stream, or in a capture, that others can wait for. */
#include "driver/streams.h"

#include <stdlib.h>

enum { BLOCKING_SYNC = 1, DISABLE_TIMING = 2 };

typedef struct {
    mark place;          /* zeros before the first record, which nothing has to wait for */
    uint64_t capture_id; /* if it was last recorded in a capture */
    history seen;
} event;

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(handle));
    TRY(check_flags(flags, BLOCKING_SYNC | DISABLE_TIMING));
    *handle = add_object(EVENT, zeroed(sizeof(event)), free);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent handle) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    return remove_object(EVENT, handle);
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    ENTER(NEEDS_CONTEXT);
    event *e = find_object(EVENT, handle);
    if (!e) return bad_handle(EVENT, handle);
    stream *s;
    TRY(use_stream(stream_handle, &s));

    if (s->capture)
        *e = (event){.capture_id = s->capture->id, .seen = s->seen};
    else
        *e = (event){.place = enqueue(s, NULL, (mark){0})};
    return CUDA_SUCCESS;
}

static CUresult refuse_captured(const event *e) {
    const char *reason = "the event was last recorded in a capture";
    capture *c = find_capture(e->capture_id);
    return c ? invalidate(c, CUDA_ERROR_CAPTURED_EVENT, reason) : complain(CUDA_ERROR_CAPTURED_EVENT, "%s", reason);
}

CUresult cuEventSynchronize(CUevent handle) {
    ENTER(NEEDS_CONTEXT);
    const event *e = find_object(EVENT, handle);
    if (!e) return bad_handle(EVENT, handle);
    if (e->capture_id) return refuse_captured(e);
    TRY(check_no_capture_forbids());

    device.counters.synchronizations++;
    finish_up_to(e->place);
    return device.sticky_error;
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_flags(flags, 0));
    const event *e = find_object(EVENT, handle);
    if (!e) return bad_handle(EVENT, handle);
    stream *s;
    TRY(use_stream(stream_handle, &s));

    if (e->capture_id) {
        capture *c = find_capture(e->capture_id);
        return c ? join_capture(s, c, &e->seen) : refuse_captured(e);
    }
    if (!s->capture)
        enqueue(s, NULL, e->place);
    else if (e->place.ticket)
        return invalidate(s->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "it waits for an event from outside");
    return CUDA_SUCCESS;
}
