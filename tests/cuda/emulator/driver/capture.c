/* Stream capture and its rules. The nodes are kept in the order of their capture, which respects every dependency. */
#include "driver/streams.h"

#include <stdlib.h>
#include <string.h>

static uint64_t last_capture_id;

CUresult invalidate(capture *c, CUresult result, const char *reason) {
    c->invalidated = true;
    return complain(result, "a capture is invalidated: %s", reason);
}

capture *find_capture(uint64_t id) {
    stream *s;
    for (size_t i = 0; (s = nth_stream(i)); i++)
        if (s->capture && s->capture->id == id) return s->capture;
    return NULL;
}

/* Every thread is in the default mode, in which another thread's global capture binds it too. */
CUresult check_no_capture_forbids(void) {
    stream *s;
    for (size_t i = 0; (s = nth_stream(i)); i++) {
        capture *c = s->capture;
        if (!c || c->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
        if (c->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || pthread_equal(c->thread, pthread_self()))
            return invalidate(c, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "its mode forbids this call");
    }
    return CUDA_SUCCESS;
}

void capture_work(stream *s, work *w) {
    *APPEND(s->capture->nodes) = w;
    s->seen.nodes[s->member] = ++s->capture->all.nodes[s->member];
}

CUresult join_capture(stream *s, capture *c, const history *seen) {
    if (is_legacy(s)) return invalidate(c, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream waits for it");
    if (s->capture && s->capture != c) {
        s->capture->invalidated = true;
        return invalidate(c, CUDA_ERROR_STREAM_CAPTURE_MERGE, "another capture waits for it");
    }

    if (!s->capture) {
        if (c->members == MAX_CAPTURED_STREAMS)
            return invalidate(c, CUDA_ERROR_NOT_SUPPORTED, "it has more streams than are emulated");
        s->capture = c;
        s->member = c->members++;
        s->seen = *seen;
    }
    for (int i = 0; i < c->members; i++)
        if (seen->nodes[i] > s->seen.nodes[i]) s->seen.nodes[i] = seen->nodes[i];
    return CUDA_SUCCESS;
}

void leave_capture(stream *s) {
    capture *c = s->capture;
    s->capture = NULL;
    if (!c || s->member) return;

    stream *other;
    for (size_t i = 0; (other = nth_stream(i)); i++)
        if (other->capture == c) other->capture = NULL;
    for (size_t i = 0; i < c->nodes.count; i++) release_work(c->nodes.at[i]);
    free(c->nodes.at);
    free(c);
}

CUresult cuStreamBeginCapture_v2(CUstream handle, int mode) {
    ENTER(NEEDS_CONTEXT);
    stream *s;
    TRY(find_stream(handle, &s));
    if (mode < 0 || mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return complain(CUDA_ERROR_INVALID_VALUE, "%d is no mode of capture", mode);
    if (is_legacy(s)) return complain(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    if (s->capture) return complain(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");

    capture *c = zeroed(sizeof *c);
    *c = (capture){.id = ++last_capture_id, .mode = mode, .thread = pthread_self(), .members = 1};
    s->capture = c;
    s->member = 0;
    s->seen = c->all;
    return CUDA_SUCCESS;
}

static CUresult check_capture_is_whole(const stream *s) {
    const capture *c = s->capture;
    if (c->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !pthread_equal(c->thread, pthread_self()))
        return complain(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    if (c->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (memcmp(&s->seen, &c->all, sizeof c->all) != 0)
        return complain(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the stream has not waited for all the captured work");
    return device.sticky_error;
}

/* It ends the capture even when it fails, as it does for one that is invalidated. */
CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    __attribute__((cleanup(leave_call))) CUresult result = enter_call(__func__, NEEDS_CONTEXT);
    if (graph) *graph = NULL;
    if (!context_is_current() || !device.context_users) return result;

    stream *s;
    TRY(find_stream(handle, &s));
    if (!s->capture) return complain(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (s->member) return invalidate(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began it");

    if (!result) result = check_capture_is_whole(s);
    if (!result) result = check_pointer(graph);
    if (!result) *graph = new_graph(&s->capture->nodes);
    leave_capture(s);
    return result;
}
