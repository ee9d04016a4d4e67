/* Streams. Their work is done as late as the documentation allows: only when something waits for it. */
#include "driver/streams.h"

#include <stdlib.h>
#include <string.h>

enum { LEGACY_ID = 1 };

static LIST(stream *) streams; /* a destroyed stream stays until its work is done */
static uint64_t last_id = LEGACY_ID, last_ticket;
static _Thread_local uint64_t own_stream_id;

void *new_work(size_t size, CUresult (*run)(const work *)) {
    work *w = zeroed(size);
    w->run = run;
    w->users = 1;
    return w;
}

void work_names(work *w, uint64_t address) {
    const allocation *a = allocation_at(address);
    if (a) *APPEND(w->serials) = a->serial;
}

work *share_work(work *w) {
    w->users++;
    return w;
}

void release_work(work *w) {
    if (!w || --w->users) return;
    if (w->end) w->end(w);
    free(w->serials.at);
    free(w);
}

/* Freeing waits for queued work, so only a graph's can have lost what it names. */
CUresult run_work(const work *w) {
    if (w->module && !find_object(MODULE, w->module))
        return complain(CUDA_ERROR_LAUNCH_FAILED, "a graph names a kernel whose module has been unloaded");
    for (size_t i = 0; i < w->serials.count; i++)
        if (!allocation_is_live(w->serials.at[i]))
            return complain(CUDA_ERROR_ILLEGAL_ADDRESS, "a graph names memory that has been freed");
    return w->run(w);
}

stream *nth_stream(size_t n) { return n < streams.count ? streams.at[n] : NULL; }
bool is_legacy(const stream *s) { return s->id == LEGACY_ID; }
static bool is_busy(const stream *s) { return s->next < s->queue.count; }
static mark end_of(const stream *s) { return (mark){s->id, last_ticket}; }

static stream *stream_with_id(uint64_t id) {
    for (size_t i = 0; i < streams.count; i++)
        if (streams.at[i]->id == id) return streams.at[i];
    return NULL;
}

static stream *add_stream(uint64_t id, bool blocking) {
    stream *s = zeroed(sizeof *s);
    s->id = id;
    s->blocking = blocking;
    return *APPEND(streams) = s;
}

CUresult find_stream(CUstream handle, stream **s) {
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        *s = find_object(STREAM, handle);
        return *s ? CUDA_SUCCESS : bad_handle(STREAM, handle);
    }

    if (handle == CU_STREAM_PER_THREAD && !own_stream_id) own_stream_id = ++last_id;
    uint64_t id = handle == CU_STREAM_PER_THREAD ? own_stream_id : LEGACY_ID;
    *s = stream_with_id(id);
    if (!*s) *s = add_stream(id, true);
    return CUDA_SUCCESS;
}

CUresult use_stream(CUstream handle, stream **s) {
    TRY(find_stream(handle, s));
    if ((*s)->capture && (*s)->capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

    for (size_t i = 0; is_legacy(*s) && i < streams.count; i++)
        if (streams.at[i]->blocking && streams.at[i]->capture)
            return invalidate(streams.at[i]->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                              "the legacy stream is used while a blocking stream is captured");
    return CUDA_SUCCESS;
}

CUresult check_stream(CUstream handle) {
    stream *s;
    return find_stream(handle, &s);
}

bool is_capturing(CUstream handle) {
    stream *s;
    return !find_stream(handle, &s) && s->capture;
}

static void push(stream *s, work *w, mark awaited) { *APPEND(s->queue) = (queued){++last_ticket, w, awaited}; }

/* The legacy stream waits for every blocking stream, and they wait for it. */
mark enqueue(stream *s, work *w, mark awaited) {
    for (size_t i = 0; s->blocking && i < streams.count; i++) {
        const stream *other = streams.at[i];
        if (other->blocking && is_legacy(s) != is_legacy(other) && is_busy(other)) push(s, NULL, end_of(other));
    }
    push(s, w, awaited);
    return end_of(s);
}

CUresult submit(CUstream handle, work *w) {
    stream *s;
    CUresult result = use_stream(handle, &s);
    if (result)
        release_work(w);
    else if (s->capture)
        result = capture_work(s, w);
    else
        enqueue(s, w, (mark){0});
    return result;
}

/* After a fault, work is dropped. */
void finish_up_to(mark m) {
    stream *s = stream_with_id(m.stream_id);
    while (s && is_busy(s) && s->queue.at[s->next].ticket <= m.ticket) {
        queued item = s->queue.at[s->next++];
        if (!is_busy(s)) s->next = s->queue.count = 0;

        finish_up_to(item.awaited);
        if (item.work && !device.sticky_error) device.sticky_error = run_work(item.work);
        release_work(item.work);
    }
}

void finish_stream(stream *s) { finish_up_to(is_legacy(s) ? enqueue(s, NULL, (mark){0}) : end_of(s)); }

static void free_destroyed_streams(void) {
    for (size_t i = streams.count; i-- > 0;) {
        stream *s = streams.at[i];
        if (!s->destroyed || is_busy(s)) continue;
        REMOVE(streams, i);
        free(s->queue.at);
        free(s);
    }
}

/* The stream with the latest work goes first, which is the order least likely to hide a missing dependency. */
void finish_all_work(void) {
    for (;;) {
        mark latest = {0};
        for (size_t i = 0; i < streams.count; i++) {
            const stream *s = streams.at[i];
            uint64_t ticket = is_busy(s) ? s->queue.at[s->queue.count - 1].ticket : 0;
            if (ticket > latest.ticket) latest = (mark){s->id, ticket};
        }
        if (!latest.ticket) break;
        finish_up_to(latest);
    }
    free_destroyed_streams();
}

void drop_all_work(void) {
    device.sticky_error = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    finish_all_work();
}

static void destroy_stream(void *object) {
    stream *s = object;
    leave_capture(s);
    s->destroyed = true;
}

void remove_all_streams(void) {
    for (size_t i = 0; i < streams.count; i++) destroy_stream(streams.at[i]);
    free_destroyed_streams();
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(handle));
    TRY(check_flags(flags, CU_STREAM_NON_BLOCKING));
    free_destroyed_streams();
    *handle = add_object(STREAM, add_stream(++last_id, !flags), destroy_stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    return remove_object(STREAM, handle);
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER(NEEDS_CONTEXT);
    stream *s;
    TRY(use_stream(handle, &s));
    if (s->capture) return invalidate(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "it waits for the stream");
    TRY(check_no_capture_forbids());

    device.counters.synchronizations++;
    finish_stream(s);
    return device.sticky_error;
}

CUresult cuCtxSynchronize(void) {
    ENTER(NEEDS_CONTEXT);
    if (invalidate_all_captures())
        return complain(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                        "a capture is invalidated: it waits for the whole context");

    device.counters.synchronizations++;
    finish_all_work();
    return device.sticky_error;
}
