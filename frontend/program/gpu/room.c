/* A room holds the workspace, then that of cuBLAS, then copies of the large arguments that cannot be used in place. */
#include "frontend/program/gpu/room.h"
#include "frontend/program/gpu/run.h"

enum { ROOM_ALIGNMENT = 256 }; /* that of an allocation, which cuBLAS needs */

static int64_t padded(int64_t bytes) { return round_up(bytes, ROOM_ALIGNMENT); }

static int64_t workspaces_bytes(const kn_cuda_module *m) {
    return padded(m->image->workspace_bytes) + (m->image->calls_cublas ? kn_cuda_cublas_workspace_bytes(m->device) : 0);
}

static kn_cuda_visit first_entry(const kn_cuda_module *m) {
    const kn_cuda_entry *entry = KN_CUDA_PART(m->image, kn_cuda_entry, entries_at);
    return (kn_cuda_visit){.device = m->device,
                           .entry = entry,
                           .arguments = KN_CUDA_PART(m->image, kn_cuda_argument, arguments_at) + entry->first_argument,
                           .count = entry->inputs + entry->outputs};
}

size_t gpu_room_bytes(const kn_program *program) {
    kn_cuda_visit v = first_entry(&program->gpu->module);
    int64_t bytes = workspaces_bytes(&program->gpu->module);
    for (int64_t i = 0; i < v.count; i++)
        if (v.arguments[i].parcel_offset < 0) bytes += padded(v.arguments[i].bytes);
    return (size_t)bytes;
}

bool gpu_make_lodger(gpu_lodger *lodger, const kn_runner *runner, gpu_room *prepared, kn_error *error) {
    kn_cuda_instance *x = &runner->gpu->user.instance;
    kn_cuda_failure failure = {0};
    const kn_cuda_device *device = gpu_enter(&failure);
    if (!device) return gpu_report(&failure, error);
    kn_cuda_release(device, &x->blocks[KN_CUDA_WORKSPACE]);
    kn_cuda_release(device, &x->cublas_workspace);
    kn_cuda_leave(device);

    if (x->blocks[KN_CUDA_PREPARED]) {
        prepared->block = x->blocks[KN_CUDA_PREPARED];
        x->blocks[KN_CUDA_PREPARED] = 0;
        runner->program->gpu->image->prepared_bytes = 0; /* from now on, no runner has anything to prepare */
    }
    *lodger = (gpu_lodger){prepared, 0};
    return true;
}

/* ---- One run ---- */

static bool needs_copy(const kn_cuda_visit *v, int64_t i) {
    return v->arguments[i].parcel_offset < 0 && (v->port->is_on_host[i] || v->port->given[i] % KN_CUDA_ALIGNMENT);
}

static bool measure(const kn_cuda_visit *v, const void *const *inputs, void *const *outputs, int64_t *bytes) {
    if (!v->port->given && !kn_cuda_open_port(v)) return false;
    *bytes = workspaces_bytes(v->instance->queue.module);
    for (int64_t i = 0; i < v->count; i++) {
        if (v->arguments[i].parcel_offset >= 0) continue;
        v->port->given[i] = kn_cuda_address(i < v->entry->inputs ? inputs[i] : outputs[i - v->entry->inputs]);
        if (!kn_cuda_locate(v, i)) return false;
        if (needs_copy(v, i)) *bytes += padded(v->arguments[i].bytes);
    }
    return true;
}

static bool wait_for_room(const kn_cuda_visit *v, gpu_room *room, void *stream) {
    const kn_cuda_device *d = v->device;
    if (!room->unfinished_by) return true;
    int result = stream ? d->cuStreamWaitEvent(stream, room->finished, 0) : d->cuEventSynchronize(room->finished);
    return kn_cuda_did(d, result, "running on the GPU", v->failure);
}

static bool make_room(const kn_cuda_visit *v, gpu_room *room, int64_t bytes) {
    const kn_cuda_device *d = v->device;
    void *event = room->finished;
    if (!event &&
        !kn_cuda_did(d, d->cuEventCreate(&event, KN_CUDA_EVENT_DISABLE_TIMING), "making an event", v->failure))
        return false;
    room->finished = event;
    if ((size_t)bytes <= room->bytes) return true;
    if (!wait_for_room(v, room, NULL)) return false;

    kn_cuda_release(d, &room->block);
    bool ok = kn_cuda_allocate(d, &room->block, bytes, "the workspace", v->failure);
    room->bytes = ok ? (size_t)bytes : 0;
    return ok;
}

static void move_in(const kn_cuda_visit *v, const gpu_room *room, gpu_lodger *lodger) {
    kn_cuda_instance *x = v->instance;
    if (lodger->last_block != room->block) {
        kn_cuda_forget_replays(v->device, v->port);
        v->port->runs = 0; /* capturing only pays if it stays */
    }
    lodger->last_block = room->block;

    x->blocks[KN_CUDA_PREPARED] = lodger->prepared->block;
    x->blocks[KN_CUDA_WORKSPACE] = room->block;
    x->cublas_workspace = room->block + (kn_cuda_pointer)padded(x->queue.module->image->workspace_bytes);
    kn_cuda_pointer next = room->block + (kn_cuda_pointer)workspaces_bytes(x->queue.module);
    for (int64_t i = 0; i < v->count; i++) {
        if (!needs_copy(v, i)) continue;
        v->port->copies[i] = next;
        next += (kn_cuda_pointer)padded(v->arguments[i].bytes);
    }
}

static void move_out(const kn_cuda_visit *v) {
    kn_cuda_instance *x = v->instance;
    x->blocks[KN_CUDA_PREPARED] = x->blocks[KN_CUDA_WORKSPACE] = x->cublas_workspace = 0;
    for (int64_t i = 0; i < v->count; i++) v->port->copies[i] = 0;
}

/* If the event cannot be recorded, the run is waited for. */
static void note_run(const kn_cuda_visit *v, gpu_room *room, const kn_runner *runner) {
    room->unfinished_by = v->instance->is_unfinished ? runner : NULL;
    if (room->unfinished_by && v->device->cuEventRecord(room->finished, runner->gpu->stream))
        kn_cuda_finish(v->instance, v->failure);
}

bool gpu_run_in(gpu_room *room, gpu_lodger *lodger, kn_runner *runner, const void *const *inputs, void *const *outputs,
                kn_error *error) {
    kn_cuda_failure failure;
    failure.status = 0;
    if (!gpu_enter(&failure)) return gpu_report(&failure, error);
    kn_cuda_visit v = first_entry(&runner->program->gpu->module);
    v.instance = &runner->gpu->user.instance;
    v.port = v.instance->ports;
    v.failure = &failure;

    int64_t bytes = 0;
    bool ok = measure(&v, inputs, outputs, &bytes) && make_room(&v, room, bytes) &&
              (room->unfinished_by == runner || wait_for_room(&v, room, runner->gpu->stream));
    if (ok) {
        move_in(&v, room, lodger);
        ok = kn_run(runner, inputs, outputs, error);
        move_out(&v);
    }
    if (ok) note_run(&v, room, runner);
    kn_cuda_leave(v.device);
    return failure.status ? gpu_report(&failure, error) : ok;
}

void gpu_room_free(gpu_room *room) {
    const kn_cuda_device *device = room->block || room->finished ? gpu_enter(&(kn_cuda_failure){0}) : NULL;
    if (!device) return;
    if (room->finished) device->cuEventSynchronize(room->finished);
    if (room->finished) device->cuEventDestroy_v2(room->finished);
    kn_cuda_release(device, &room->block);
    kn_cuda_leave(device);
}
