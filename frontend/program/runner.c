/* Making a runner: binding a program's variables to a weight set and a state, and initialising those that are new. */
#include "frontend/options.h"
#include "frontend/program/gpu/gpu.h"
#include "frontend/program/match.h"
#include "frontend/program/program.h"
#include "runtime/host/threads.h"
#include "runtime/optimizer_state.h"

/* Runs the initialisers of the variables that have a pointer in `places`. */
static bool initialize(const kn_runner *runner, int kind, void **places, kn_error *error) {
    const kn_program *program = runner->program;
    const signature *s = &program->signature;
    const void *seed = &runner->sets[kind]->seed;
    if (!program->code) {
        EACH (v, s->variables[kind]) {
            const void *inputs[] = {seed, &v->name_hash};
            if (!places[v_at]) continue;
            if (!(program->gpu ? gpu_initialize(runner, v, places[v_at], error)
                               : program_interpret(program, v->initializer->graph, inputs, NULL, &places[v_at], error)))
                return false;
        }
        return true;
    }
    void **none = (void **)memory_zeroed((size_t)s->variables[!kind].count * sizeof(void *));
    if (!none) return error_no_memory(error);
    bool ok = runner_call(runner, program->init, &seed, NULL,
                          (void **[]){kind ? none : places, kind ? places : none, NULL}, error);
    kn_free((void *)none);
    return ok;
}

/* Values that came with the graph are shared while nothing writes them, and copied otherwise. */
static bool take_stored(kn_weights *set, const program_variable *v, kn_error *error) {
    const char *name = v->tensor.name;
    return v->placed.frozen ? weights_share(set, name, v->stored, name, error)
                            : kn_weights_set(set, kn_weights_find(v->stored, name), error);
}

static void note_filled_in(kn_weights *set, const program_variable *v) {
    weight *w = names_get(&set->by_name, v->tensor.name);
    w->filled_in = true;
    w->came_with = v->stored ? weights_hold(v->stored) : NULL;
}

static bool add_missing(const kn_runner *runner, int kind, void **fresh, kn_error *error) {
    kn_weights *set = runner->sets[kind];
    const signature *s = &runner->program->signature;
    EACH (v, s->variables[kind]) {
        if (weights_entry(set, v->tensor.name)) continue;
        const kn_tensor *count = v->is_state ? shared_count(set, v->tensor.name) : NULL;
        if (count) {
            if (!kn_weights_set(set, &(kn_tensor){v->tensor.name, count->dtype, count->shape, count->data}, error))
                return false;
        } else if (v->stored) {
            if (!take_stored(set, v, error)) return false;
            note_filled_in(set, v);
        } else if (v->initializer) {
            fresh[v_at] = memory_alloc(tensor_bytes(&v->tensor));
            if (!fresh[v_at]) return error_no_memory(error);
        } else {
            return error_set(error, KN_ERROR_INVALID, "tensor \"%s\" (%s) is missing, and has no initialiser",
                             v->tensor.name, TENSOR_TYPE(&v->tensor));
        }
    }
    if (!initialize(runner, kind, fresh, error)) return false;
    EACH (v, s->variables[kind]) {
        kn_tensor tensor = v->tensor;
        tensor.data = fresh[v_at];
        fresh[v_at] = NULL;
        if (!tensor.data) continue;
        if (!weights_adopt(set, &tensor, (void *)tensor.data, error)) return false;
        note_filled_in(set, v);
    }
    return true;
}

static bool bind_variables(kn_runner *runner, int kind, kn_error *error) {
    kn_weights *set = runner->sets[kind];
    const signature *s = &runner->program->signature;
    void **table = runner->tables[kind] = (void **)memory_zeroed((size_t)s->variables[kind].count * sizeof(void *));
    runner->homes[kind] = (residence **)memory_zeroed((size_t)s->variables[kind].count * sizeof(residence *));
    if (!table || !runner->homes[kind]) return error_no_memory(error);
    lock_take(&set->lock);
    bool ok = stored_values_agree(s, kind, set, error) && add_missing(runner, kind, table, error);
    EACH (v, s->variables[kind]) {
        weight *w = names_get(&set->by_name, v->tensor.name);
        kn_free(table[v_at]);
        ok = ok && weight_bind(set, w, &v->tensor, !v->placed.frozen, error);
        if (ok && !v->is_only_prepared) residence_keep(w->home);
        table[v_at] = ok ? (void *)w->tensor.data : NULL;
        runner->homes[kind][v_at] = ok ? w->home : NULL;
    }
    runner->bound_moves[kind] = atomic_load(&set->moves);
    if (kind == 0) runner->checked = history_of(set);
    lock_release(&set->lock);
    return ok;
}

static bool share_prepared(kn_runner *runner, kn_error *error) {
    size_t count = (size_t)runner->program->signature.recipes.count;
    if (!count) return !runner->gpu || runner_refresh(runner, error);
    runner->prepared = (prepared **)memory_zeroed(count * sizeof(prepared *));
    runner->tables[TABLE_PREPARED] = (void **)memory_zeroed(count * sizeof(void *));
    runner->tables[TABLE_BEING_PREPARED] = (void **)memory_zeroed(count * sizeof(void *));
    if (!runner->prepared || !runner->tables[TABLE_PREPARED] || !runner->tables[TABLE_BEING_PREPARED])
        return error_no_memory(error);

    lock_take(&runner->sets[0]->lock);
    int64_t bytes = runner_bytes_to_prepare(runner);
    lock_release(&runner->sets[0]->lock);
    return memory_has_room(bytes, "the runner", error) && runner_refresh(runner, error);
}

/* Asked before anything is allocated, since a graph from a file may have any size. */
static bool has_room(const kn_runner *runner, kn_error *error) {
    const signature *s = &runner->program->signature;
    int64_t bytes = runner->program->gpu ? 0 : (int64_t)signature_workspace_bytes(s, runner->parallel.workers);
    for (int kind = 0; kind < 2; kind++) {
        lock_take(&runner->sets[kind]->lock);
        EACH (v, s->variables[kind])
            if (v->initializer && !v->stored && !weights_entry(runner->sets[kind], v->tensor.name))
                bytes += (int64_t)tensor_bytes(&v->tensor);
        lock_release(&runner->sets[kind]->lock);
    }
    return memory_has_room(bytes, "the runner", error);
}

/* Initialisers may call OpenBLAS too. The buffers for further workers come last, since a run can do without them. */
static bool blas_is_ready(const kn_runner *runner, size_t callers, kn_error *error) {
    return !runner->program->calls_blas || blas_prepare(callers, error);
}

/* Checked before anything is added, so that a refusal leaves the set as it was. */
static bool has_all_weights(const kn_runner *runner, kn_error *error) {
    kn_weights *set = runner->sets[0];
    const kn_tensor *missing = NULL;
    lock_take(&set->lock);
    EACH (v, runner->program->signature.variables[0])
        if (!missing && !v->stored && !weights_entry(set, v->tensor.name)) missing = &v->tensor;
    lock_release(&set->lock);
    return !missing || error_set(error, KN_ERROR_INVALID, "tensor \"%s\" (%s) is missing from the weights",
                                 missing->name, TENSOR_TYPE(missing));
}

static bool has_its_weights(const kn_runner *runner, kn_error *error) {
    kn_weights *set = runner->sets[0];
    lock_take(&set->lock);
    bool ok = runner->partial_weights || weights_match(&runner->program->signature, set, LACK_ABSENT, error);
    lock_release(&set->lock);
    return ok;
}

static bool make_workspace(kn_runner *runner, kn_error *error) {
    runner->workspace = memory_alloc(signature_workspace_bytes(&runner->program->signature, runner->parallel.workers));
    return runner->workspace || error_no_memory(error);
}

static bool set_up(kn_runner *runner, kn_weights *weights, const kn_runner_options *given, kn_error *error) {
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    if (!READ_OPTIONS(options, given)) return error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(given));
    if (options.threads < 0 || (options.parallel && (!options.parallel->run || !options.parallel->workers)))
        return error_set(error, KN_ERROR_INVALID,
                         "the number of threads is negative, or the parallel-for is incomplete");
    runner->parallel = options.parallel ? *options.parallel : kn_thread_pool(options.threads);
    runner->sets[0] = weights ? weights_hold(weights) : kn_weights_new(0);
    if (!runner->sets[0]) return error_no_memory(error);
    runner->partial_weights = options.partial_weights;
    if (!has_its_weights(runner, error) || (options.require_weights && !has_all_weights(runner, error))) return false;
    runner->sets[1] = options.state ? weights_hold(options.state) : kn_weights_new(runner->sets[0]->seed);
    if (!runner->sets[1]) return error_no_memory(error);
    if (!has_room(runner, error) || !(runner->program->gpu ? gpu_runner_start : make_workspace)(runner, error))
        return false;
    size_t profile_bytes = (size_t)runner->program->signature.timed.count * sizeof(kn_kernel_profile);
    if (profile_bytes && !(runner->profile = memory_alloc(profile_bytes))) return error_no_memory(error);
    kn_runner_clear_profile(runner);
    return blas_is_ready(runner, 1, error) && bind_variables(runner, 0, error) && bind_variables(runner, 1, error) &&
           share_prepared(runner, error) && blas_is_ready(runner, runner->parallel.workers, error);
}

kn_runner *kn_runner_new_with(kn_program *program, kn_weights *weights, const kn_runner_options *options,
                              kn_error *error) {
    kn_runner *runner = program ? memory_zeroed(sizeof *runner) : NULL;
    if (!runner) {
        if (program) error_no_memory(error);
        if (!program) error_null_handle(error, "program");
        return NULL;
    }
    atomic_fetch_add(&program->holders, 1);
    runner->program = program;
    if (set_up(runner, weights, options, error)) return runner;
    kn_runner_free(runner);
    return NULL;
}

kn_runner *kn_runner_new(kn_program *program, kn_weights *weights, kn_error *error) {
    return kn_runner_new_with(program, weights, NULL, error);
}

void kn_runner_free(kn_runner *runner) {
    if (!runner) return;
    for (int i = 0; runner->prepared && i < runner->program->signature.recipes.count; i++)
        prepared_release(runner->prepared[i]);
    kn_free((void *)runner->prepared);
    gpu_runner_free(runner);
    for (int kind = 0; kind < 2; kind++) {
        kn_weights_free(runner->sets[kind]);
        kn_free((void *)runner->homes[kind]);
    }
    for (int i = 0; i < TABLE_COUNT; i++) kn_free((void *)runner->tables[i]);
    kn_free(runner->workspace);
    kn_free(runner->profile);
    kn_program_free(runner->program);
    kn_free(runner);
}

kn_weights *kn_runner_weights(const kn_runner *runner) { return runner ? runner->sets[0] : NULL; }
kn_weights *kn_runner_state(const kn_runner *runner) { return runner ? runner->sets[1] : NULL; }

bool kn_runner_reset(kn_runner *runner, kn_error *error) {
    if (!runner) return error_null_handle(error, "runner");
    const signature *s = &runner->program->signature;
    void **places = (void **)memory_zeroed((size_t)s->variables[1].count * sizeof(void *));
    bool ok = places || error_no_memory(error);
    EACH (v, s->variables[1]) {
        if (ok && v->stored) ok = take_stored(runner->sets[1], v, error);
        if (ok && !v->stored && v->initializer) places[v_at] = runner->tables[1][v_at];
        if (ok && places[v_at]) residence_changed(runner->homes[1][v_at], LATEST_ON_HOST);
    }
    ok = ok && initialize(runner, 1, places, error);
    atomic_fetch_add(&runner->sets[1]->version, 1);
    kn_free((void *)places);
    return ok;
}
