/* Stream capture and its rules. The nodes are kept in the order of their capture, which respects every dependency. */
#include "driver/graphs.h"

#include <stdlib.h>
#include <string.h>

static uint64_t last_capture_id;

CUresult invalidate(capture *c, CUresult result, const char *reason) {
    c->invalidated = true;
    return complain(result, "a capture is invalidated: %s", reason);
}

bool invalidate_all_captures(void) {
    bool found = false;
    stream *s;
    for (size_t i = 0; (s = nth_stream(i)); i++)
        if (s->capture) found = s->capture->invalidated = true;
    return found;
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

static CUresult check_is_at_front(capture *c) {
    if (c->front == c->graph->last) return CUDA_SUCCESS;
    return invalidate(c, CUDA_ERROR_ILLEGAL_STATE, "the stream does not go on from a node that was added to its graph");
}

CUresult capture_work(stream *s, work *w) {
    capture *c = s->capture;
    CUresult result = check_is_at_front(c);
    append_node(c->graph, w);
    c->front = c->graph->last;
    s->seen.nodes[s->member] = ++c->all.nodes[s->member];
    return result;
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

/* NVIDIA's driver does that even to a body, which its node still owns. */
static void destroy_unfinished(const graph *g) {
    remove_object_if_live(GRAPH, g->handle);
    if (g->parent)
        device.sticky_error =
            complain(CUDA_ERROR_LAUNCH_FAILED, "the capture of a body has failed, after which NVIDIA's driver crashes");
}

void leave_capture(stream *s) {
    capture *c = s->capture;
    s->capture = NULL;
    if (!c || s->member) return;

    stream *other;
    for (size_t i = 0; (other = nth_stream(i)); i++)
        if (other->capture == c) other->capture = NULL;
    if (c->graph->is_open) destroy_unfinished(c->graph);
    release_work(&outermost(c->graph)->work);
    free(c);
}

/* Into a new graph if `g` is NULL. */
static CUresult begin_capture(CUstream handle, graph *g, int mode) {
    stream *s;
    TRY(find_stream(handle, &s));
    if (mode < 0 || mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return complain(CUDA_ERROR_INVALID_VALUE, "%d is no mode of capture", mode);
    if (is_legacy(s)) return complain(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    if (s->capture) return complain(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");

    if (!g) g = new_graph(NULL);
    g->is_open = true;
    share_work(&outermost(g)->work);

    capture *c = zeroed(sizeof *c);
    *c = (capture){++last_capture_id, mode, pthread_self(), .members = 1, .graph = g, .front = g->last};
    s->capture = c;
    s->member = 0;
    s->seen = c->all;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, int mode) {
    ENTER(NEEDS_CONTEXT);
    return begin_capture(handle, NULL, mode);
}

static CUresult check_capture_is_whole(const stream *s) {
    capture *c = s->capture;
    if (c->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !pthread_equal(c->thread, pthread_self()))
        return complain(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    if (c->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (memcmp(&s->seen, &c->all, sizeof c->all) != 0)
        return complain(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the stream has not waited for all the captured work");
    TRY(check_is_at_front(c));
    return device.sticky_error;
}

/* It ends the capture even when it fails, as it does for one that is invalidated. */
CUresult cuStreamEndCapture(CUstream handle, CUgraph *captured) {
    __attribute__((cleanup(leave_call))) CUresult result = enter_call(__func__, NEEDS_CONTEXT);
    if (captured) *captured = NULL;
    if (!context_is_current() || !device.context_users) return result;

    stream *s;
    TRY(find_stream(handle, &s));
    if (!s->capture) return complain(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (s->member) return invalidate(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began it");

    if (!result) result = check_capture_is_whole(s);
    if (!result) result = check_pointer(captured);
    if (!result) *captured = s->capture->graph->handle;
    s->capture->graph->is_open = result != CUDA_SUCCESS;
    leave_capture(s);
    return result;
}

/* ---- Captures that are mixed with nodes of other kinds ---- */

CUresult cuStreamBeginCaptureToGraph(CUstream handle, CUgraph graph_handle, const CUgraphNode *dependencies,
                                     const CUgraphEdgeData *edges, size_t count, int mode) {
    ENTER(NEEDS_CONTEXT);
    graph *g;
    TRY(check_driver_has_conditions());
    TRY(find_graph(graph_handle, &g));
    TRY(check_follows(g, dependencies, edges, count));
    if (g->is_open) return complain(CUDA_ERROR_ILLEGAL_STATE, "the graph's capture has not ended");
    return begin_capture(handle, g, mode);
}

static CUresult check_has_one_stream(const capture *c) {
    if (c->members == 1) return CUDA_SUCCESS;
    return complain(CUDA_ERROR_NOT_SUPPORTED, "the dependencies in a capture of several streams are not emulated");
}

CUresult cuStreamGetCaptureInfo_v3(CUstream handle, int *status, uint64_t *id, CUgraph *captured,
                                   const CUgraphNode **dependencies, const CUgraphEdgeData **edges, size_t *count) {
    static const CUgraphEdgeData default_edge;
    ENTER(NEEDS_CONTEXT);
    stream *s;
    TRY(check_driver_has_conditions());
    TRY(find_stream(handle, &s));
    TRY(check_pointer(status));
    if (edges) TRY(check_pointer(dependencies));

    const capture *c = s->capture;
    *status = c ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_NONE;
    if (!c || c->invalidated) return CUDA_SUCCESS;
    if (dependencies || count) TRY(check_has_one_stream(c));

    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id) *id = c->id;
    if (captured) *captured = c->graph->handle;
    if (dependencies) *dependencies = &c->front;
    if (edges) *edges = &default_edge;
    if (count) *count = c->front != NULL;
    return CUDA_SUCCESS;
}

/* The one node follows all others, so adding it to the set is the same as setting it. */
CUresult cuStreamUpdateCaptureDependencies_v2(CUstream handle, CUgraphNode *dependencies, const CUgraphEdgeData *edges,
                                              size_t count, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    stream *s;
    TRY(check_driver_has_conditions());
    TRY(use_stream(handle, &s));
    TRY(check_flags(flags, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    if (!s->capture) return complain(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    TRY(check_has_one_stream(s->capture));
    TRY(check_follows(s->capture->graph, dependencies, edges, count));

    s->capture->front = s->capture->graph->last;
    return CUDA_SUCCESS;
}
