/* A program as a module on the process's GPU, and a runner as an instance of it. */
#include "frontend/program/gpu/run.h"
#include "frontend/program/inspect/inspect.h"

/* ---- Programs ---- */

static bool find_callbacks(kn_program *program, const driver *d, kn_error *error) {
    signature *s = &program->signature;
    program->gpu->callbacks = ARENA_NEW(&s->arena, kn_cuda_callback, d->gpu.schedule.externs.count);
    if (!program->gpu->callbacks) return error_no_memory(error);
    EACH (name, d->gpu.schedule.externs) {
        const ir_extern *given = signature_find_extern(s, name);
        if (!given || !given->function)
            return error_set(error, KN_ERROR_INVALID, "no function was given for the extern op \"%s\"", name);
        program->gpu->callbacks[name_at] =
            (kn_cuda_callback){(__typeof__(program->gpu->callbacks->function))given->function, given->context};
    }
    return true;
}

bool gpu_program_load(kn_program *program, const driver *d, kn_error *error) {
    struct gpu_program *own = program->gpu = ARENA_NEW(&program->signature.arena, struct gpu_program, 1);
    if (!own) return error_no_memory(error);
    if (!find_callbacks(program, d, error) || !(own->image = make_image(d, &program->was_cached, error))) return false;
    signature_drop_graphs(&program->signature);

    kn_cuda_failure failure = {0};
    const kn_cuda_device *device = gpu_enter(&failure);
    bool ok = device && kn_cuda_load(&own->module, device, own->image, &failure);
    if (device && !ok) kn_cuda_unload(&own->module);
    if (device) kn_cuda_leave(device);
    return ok || gpu_report(&failure, error);
}

void gpu_program_free(kn_program *program) {
    struct gpu_program *own = program->gpu;
    if (!own) return;
    const kn_cuda_device *device = own->module.device ? gpu_enter(&(kn_cuda_failure){0}) : NULL;
    if (own->module.device) kn_cuda_unload(&own->module);
    if (device) kn_cuda_leave(device);
    kn_free(own->image);
}

bool gpu_is_there(kn_error *error) {
    kn_cuda_failure failure = {0};
    const kn_cuda_device *device = gpu_enter(&failure);
    if (device) kn_cuda_leave(device);
    return device || gpu_report(&failure, error);
}

/* ---- Runners ---- */

static bool leave(const kn_runner *runner, const kn_cuda_device *device, const kn_cuda_failure *failure,
                  kn_error *error) {
    if (device) kn_cuda_leave(device);
    if (failure->status <= 0) return !failure->status || gpu_report(failure, error);
    return error_set(error, KN_ERROR_RUN, "%s", runner->program->signature.failures.items[failure->status - 1]);
}

/* Clearing the message too would take a good part of a small run's time. */
#define NO_FAILURE(name)                                                                                               \
    kn_cuda_failure name;                                                                                              \
    (name).status = 0

bool gpu_runner_start(kn_runner *runner, kn_error *error) {
    const kn_program *program = runner->program;
    NO_FAILURE(failure);
    const kn_cuda_device *device = gpu_enter(&failure);
    runner->gpu = device ? kn_cuda_zeroed(sizeof *runner->gpu, &failure) : NULL;
    if (!runner->gpu || !kn_cuda_start(&runner->gpu->user.instance, &program->gpu->module, &failure))
        return leave(runner, device, &failure, error);

    kn_cuda_queue *q = &runner->gpu->user.instance.queue;
    q->callbacks = program->gpu->callbacks;
    q->clock = clock_kernel;
    for (int kind = 0; kind < 2; kind++)
        q->tables[KN_CUDA_WEIGHTS + kind] =
            kn_cuda_zeroed((size_t)program->signature.variables[kind].count * sizeof(kn_cuda_pointer), &failure);
    gpu_add_user(&runner->gpu->user);
    return leave(runner, device, &failure, error);
}

void gpu_runner_free(kn_runner *runner) {
    if (!runner->gpu) return;
    kn_cuda_instance *x = &runner->gpu->user.instance;
    NO_FAILURE(ignored);
    const kn_cuda_device *device = gpu_enter(&ignored);
    kn_cuda_finish(x, &ignored); /* before others stop waiting for it */
    gpu_remove_user(&runner->gpu->user);

    for (int kind = 0; kind < 2; kind++) kn_free(x->queue.tables[KN_CUDA_WEIGHTS + kind]);
    kn_cuda_end(x);
    if (device) kn_cuda_leave(device);
    kn_free(runner->gpu);
}

bool kn_runner_set_stream(kn_runner *runner, void *stream, kn_error *error) {
    if (!runner) return error_null_handle(error, "runner");
    if (!runner->gpu) return error_set(error, KN_ERROR_INVALID, "a stream needs a program that was compiled for a GPU");
    runner->gpu->stream = stream;
    return true;
}

bool gpu_initialize(const kn_runner *runner, const program_variable *v, void *place, kn_error *error) {
    kn_cuda_instance *x = &runner->gpu->user.instance;
    const void *inputs[] = {&runner->sets[v->is_state]->seed, &v->name_hash};
    NO_FAILURE(failure);
    const kn_cuda_device *device = gpu_enter(&failure);
    if (device) kn_cuda_run(x, v->gpu_initializer, inputs, &place, NULL, &failure);
    if (device) kn_cuda_close_port(x, v->gpu_initializer);
    return leave(runner, device, &failure, error);
}

static bool send_variables(const kn_runner *runner, int kind, kn_cuda_failure *failure) {
    kn_cuda_instance *x = &runner->gpu->user.instance;
    kn_cuda_pointer *table = x->queue.tables[KN_CUDA_WEIGHTS + kind];
    EACH (v, runner->program->signature.variables[kind]) {
        residence *home = runner->homes[kind][v_at];
        if (!mirror_send(home, v->tensor.name, failure)) return false;
        for (int i = 0; table[v_at] && table[v_at] != home->mirror && i < x->queue.module->image->entry_count; i++)
            kn_cuda_close_port(x, i);
        table[v_at] = home->mirror;
    }
    return true;
}

/* Another runner may have changed the set, on a stream of its own. */
bool gpu_catch_up(kn_runner *runner, int kind, kn_error *error) {
    const signature *s = &runner->program->signature;
    NO_FAILURE(failure);
    const kn_cuda_device *device = gpu_enter(&failure);
    atomic_store(&runner->sets[kind]->has_mirrors, true);
    if (device && gpu_wait_for_all(&failure) && send_variables(runner, kind, &failure) && kind == 0 &&
        runner->program->gpu->image->prepared_bytes)
        kn_cuda_run(&runner->gpu->user.instance, s->entries.count, NULL, NULL, NULL, &failure);
    return leave(runner, device, &failure, error);
}

/* Another runner's run may still be queued on its stream, and has to read the values from before this one. */
static bool wait_for_readers(const kn_runner *runner, int entry, kn_cuda_failure *failure) {
    const signature *s = &runner->program->signature;
    for (int kind = 0; kind < 2; kind++) {
        bool writes = kind == 0 ? s->entries.items[entry].writes_weights : s->variables[1].count > 0;
        uint64_t queued = atomic_load(&runner->sets[kind]->queued_runs);
        if (!writes || queued == runner->gpu->follows_runs[kind]) continue;
        if (!gpu_wait_for_all(failure)) return false;
        runner->gpu->follows_runs[kind] = queued;
    }
    return true;
}

static void count_queued_run(const kn_runner *runner) {
    for (int kind = 0; kind < 2; kind++) {
        uint64_t earlier = atomic_fetch_add(&runner->sets[kind]->queued_runs, 1), *follows = runner->gpu->follows_runs;
        for (int own = 0; own < 2; own++)
            if (runner->sets[own] == runner->sets[kind] && follows[own] == earlier) follows[own]++;
    }
}

bool gpu_run(kn_runner *runner, int entry, const void *const *inputs, void *const *outputs, kn_error *error) {
    kn_cuda_instance *x = &runner->gpu->user.instance;
    NO_FAILURE(failure);
    const kn_cuda_device *device = gpu_enter(&failure);
    bool ok = device && wait_for_readers(runner, entry, &failure) &&
              kn_cuda_run(x, entry, inputs, outputs, runner->gpu->stream, &failure);
    if (ok && x->is_unfinished) count_queued_run(runner);
    return leave(runner, device, &failure, error);
}
