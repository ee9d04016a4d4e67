/* The memory of one run at a time. A session has as many seats as it has had callers at once. */
#include "frontend/session/session.h"
#include "runtime/host/threads.h"

static seat *seat_new(const kn_session *s) {
    seat *made = memory_zeroed(sizeof *made);
    if (!made) return NULL;

    made->request.inputs = ARENA_NEW(&made->arena, kn_tensor, s->inputs.list.count);
    made->request.outputs = ARENA_NEW(&made->arena, int, s->outputs.list.count);
    made->request.sizes = ARENA_NEW(&made->arena, int64_t, s->dimensions.count);
    made->request.room = &made->room;
    bool fetches = s->onnx && s->compile.device != KN_DEVICE_CPU;
    if (fetches) made->request.fetched = ARENA_NEW(&made->arena, void *, s->inputs.list.count);

    int outputs = 2 * s->outputs.list.count; /* each may come with its shape */
    made->inputs = ARENA_NEW(&made->arena, const void *, s->inputs.list.count + s->dimensions.count);
    made->outputs = ARENA_NEW(&made->arena, void *, outputs);
    made->shapes = ARENA_NEW(&made->arena, kn_shape, outputs);
    made->reported = ARENA_NEW(&made->arena, kn_shape, outputs);
    if (made->request.inputs && made->request.outputs && made->request.sizes && made->inputs && made->outputs &&
        made->shapes && made->reported && (made->request.fetched || !fetches))
        return made;
    seats_free(made);
    return NULL;
}

seat *seat_take(kn_session *s, kn_error *error) {
    lock_take(&s->lock);
    seat *taken = s->free_seats;
    if (taken) s->free_seats = taken->next;
    lock_release(&s->lock);

    if (!taken) taken = seat_new(s);
    if (!taken) error_no_memory(error);
    return taken;
}

bool seat_make_room(seat *taken, size_t workspace_bytes, kn_error *error) {
    if (taken->workspace && taken->workspace_bytes >= workspace_bytes) return true;
    kn_free(taken->workspace);
    taken->workspace = NULL;
    taken->workspace_bytes = 0;

    if (!memory_has_room((int64_t)workspace_bytes, "the workspace", error)) return false;
    taken->workspace = memory_alloc(workspace_bytes);
    if (taken->workspace) taken->workspace_bytes = workspace_bytes;
    return taken->workspace || error_no_memory(error);
}

/* Takes out the free seats that grew for a program which has been evicted since, and returns them. */
static seat *remove_oversized(kn_session *s) {
    seat *removed = NULL;
    for (seat **link = &s->free_seats, *free_seat; (free_seat = *link);) {
        if (free_seat->workspace_bytes <= s->largest_workspace) {
            link = &free_seat->next;
            continue;
        }
        *link = free_seat->next;
        free_seat->next = removed;
        removed = free_seat;
    }
    return removed;
}

void seat_return(kn_session *s, seat *taken) {
    lock_take(&s->lock);
    taken->next = s->free_seats;
    s->free_seats = taken;
    seat *oversized = remove_oversized(s);
    lock_release(&s->lock);
    seats_free(oversized);
}

void seats_free(seat *first) {
    for (seat *next; first; first = next) {
        next = first->next;
        kn_free(first->workspace);
        gpu_room_free(&first->room);
        arena_free(&first->arena);
        kn_free(first);
    }
}
