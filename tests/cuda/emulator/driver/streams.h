/* What the driver's files share: streams, captures, and checks of arguments. */
#ifndef EMULATOR_STREAMS_H
#define EMULATOR_STREAMS_H

#include "device.h"

#include <pthread.h>

enum { MAX_CAPTURED_STREAMS = 16 };

typedef LIST(work *) work_list;

/* A place in a stream: the work up to and including the one with this ticket. Tickets rise across all streams. */
typedef struct {
    uint64_t stream_id, ticket;
} mark;

/* Work to do, or else a mark to wait for. */
typedef struct {
    uint64_t ticket;
    work *work;
    mark awaited;
} queued;

/* How many nodes of each stream in a capture come before some point. */
typedef struct {
    size_t nodes[MAX_CAPTURED_STREAMS];
} history;

typedef struct {
    uint64_t id;
    int mode;
    pthread_t thread;
    bool invalidated;
    int members; /* the stream that began it is member 0 */
    history all;
    struct graph *graph;
    CUgraphNode front; /* what the next node will depend on, or NULL */
} capture;

typedef struct {
    uint64_t id;
    bool blocking, destroyed;
    LIST(queued) queue;
    size_t next;           /* the first in the queue that is not done */
    mark pageable_written; /* after its last copy to pageable memory */
    capture *capture;
    int member;
    history seen;
} stream;

CUcontext the_context(void);
CUresult check_pointer(const void *pointer);
CUresult check_flags(unsigned long long flags, unsigned long long allowed);

work *share_work(work *w);
void release_work(work *w);
CUresult run_work(const work *w);

stream *nth_stream(size_t n);
bool is_legacy(const stream *s);
/* Finds the stream, and checks that a capture does not stand in the way of its use. */
CUresult use_stream(CUstream handle, stream **s);
CUresult find_stream(CUstream handle, stream **s);
mark enqueue(stream *s, work *w, mark awaited);
void finish_up_to(mark m);
void finish_stream(stream *s);
void drop_all_work(void);
void remove_all_streams(void);

CUresult capture_work(stream *s, work *w);
capture *find_capture(uint64_t id);
CUresult join_capture(stream *s, capture *c, const history *seen);
CUresult invalidate(capture *c, CUresult result, const char *reason);
/* Takes the stream out of its capture, which ends if the stream began it. */
void leave_capture(stream *s);

#endif
