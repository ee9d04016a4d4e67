/* Running an entry. The usual path only reads a few counters and calls the code. */
#include "frontend/program/gpu/gpu.h"
#include "frontend/program/inspect/inspect.h"
#include "frontend/program/match.h"
#include "frontend/program/program.h"
#include "ir/reference/reference.h"
#include "runtime/host/float_mode.h"
#include "runtime/host/threads.h"

bool runner_call(const kn_runner *runner, entry_function function, const void *const *inputs, void *const *outputs,
                 void **const *tables, kn_error *error) {
    frame f = {inputs,
               outputs,
               tables[0],
               tables[1],
               tables[TABLE_PREPARED],
               runner->workspace,
               runner->parallel.workers > 1 ? &runner->parallel : NULL};
    float_mode caller = enter_float_mode(false); /* kernels that flush set that themselves */
    int failure = function(&f);
    leave_float_mode(caller);
    return !failure || error_set(error, KN_ERROR_RUN, "%s", runner->program->signature.failures.items[failure - 1]);
}

bool program_interpret(const kn_program *program, const ir_graph *g, const void *const *inputs, void *const *variables,
                       void *const *outputs, kn_error *error) {
    float_mode caller = enter_float_mode(program->flush_denormals);
    bool ok = reference_run(g, inputs, variables, outputs, error);
    leave_float_mode(caller);
    return ok;
}

/* Another thread may be making a runner, and so adding to the set. */
static void *data_of(kn_weights *set, const char *name) {
    lock_take(&set->lock);
    void *data = (void *)weights_entry(set, name)->tensor.data;
    lock_release(&set->lock);
    return data;
}

static bool interpret(const kn_runner *runner, const ir_graph *g, const void *const *inputs, void *const *outputs,
                      kn_error *error) {
    void **variables = (void **)memory_alloc((size_t)g->variables.count * sizeof(void *));
    if (!variables) return error_no_memory(error);
    EACH (v, g->variables) variables[v_at] = data_of(runner->sets[v->node->op == IR_STATE], v->node->name);
    bool ok = program_interpret(runner->program, g, inputs, variables, outputs, error);
    kn_free((void *)variables);
    return ok;
}

static bool fetch_from_gpu(const kn_runner *runner, int kind, kn_error *error) {
    for (int i = 0; i < runner->program->signature.variables[kind].count; i++)
        if (!mirror_fetch(runner->homes[kind][i], error)) return false;
    return true;
}

/* Holding the lock keeps the table and the prepared buffers to one state of the set. */
static bool catch_up(kn_runner *runner, int kind, kn_error *error) {
    kn_weights *set = runner->sets[kind];
    lock_take(&set->lock);
    uint64_t moves = atomic_load(&set->moves), version = atomic_load(&set->version);
    if (moves != runner->bound_moves[kind])
        EACH (v, runner->program->signature.variables[kind]) {
            const weight *w = weights_entry(set, v->tensor.name);
            runner->tables[kind][v_at] = (void *)w->tensor.data;
            runner->homes[kind][v_at] = w->home;
        }
    runner->bound_moves[kind] = moves;

    bool ok = runner->gpu ? gpu_catch_up(runner, kind, error)
                          : fetch_from_gpu(runner, kind, error) && (kind != 0 || runner_prepare(runner, error));
    runner->caught_up_with[kind] = ok ? version + 1 : 0;
    lock_release(&set->lock);
    return ok;
}

bool runner_refresh(kn_runner *runner, kn_error *error) {
    for (int kind = 0; kind < 2; kind++) {
        const kn_weights *set = runner->sets[kind];
        bool keeps_copies = runner->gpu || atomic_load(&set->has_mirrors) || (kind == 0 && runner->prepared);
        bool is_stale = keeps_copies && runner->caught_up_with[kind] != atomic_load(&set->version) + 1;
        if ((is_stale || atomic_load(&set->moves) != runner->bound_moves[kind]) && !catch_up(runner, kind, error))
            return false;
    }
    return true;
}

/* Other programs have to prepare again, also if this state is their weights. This one prepares only what it never
 * writes. */
static void note_writes(kn_runner *runner, int kind) {
    kn_weights *set = runner->sets[kind];
    if (atomic_load(&set->has_mirrors))
        EACH (v, runner->program->signature.variables[kind])
            if (v->is_written)
                residence_changed(runner->homes[kind][v_at], runner->gpu ? LATEST_ON_GPU : LATEST_ON_HOST);

    uint64_t version = atomic_fetch_add(&set->version, 1) + 1;
    for (int own = 0; own < 2; own++)
        if (runner->sets[own] == set && runner->caught_up_with[own] == version) runner->caught_up_with[own]++;
}

/* Tensors may also be given once the runner exists, in several calls, so their names are judged when it next runs. What
 * other runners add to the set says nothing about them. */
static bool check_arrivals(kn_runner *runner, kn_error *error) {
    kn_weights *set = runner->sets[0];
    if (runner->partial_weights || atomic_load(&set->arrivals) == runner->checked.arrivals) return true;

    lock_take(&set->lock);
    bool loaded = set->loads != runner->checked.loads, added = false;
    for (int i = runner->checked.count; i < set->list.count; i++) added |= !set->list.items[i]->bound;
    bool ok = !(loaded || added) ||
              weights_match(&runner->program->signature, set, loaded ? LACK_UNSUPPLIED : LACK_UNTRAINED, error);
    if (ok) runner->checked = history_of(set);
    lock_release(&set->lock);
    return ok;
}

static bool has_buffers(tensor_list tensors, const void *const *buffers, const char *role, kn_error *error) {
    for (int i = 0; i < tensors.count; i++)
        if (!buffers || (!buffers[i] && kn_shape_size(tensors.items[i].shape)))
            return error_set(error, KN_ERROR_INVALID, "the buffer for %s \"%s\" is NULL", role, tensors.items[i].name);
    return true;
}

bool kn_run_entry(kn_runner *runner, int number, const void *const *inputs, void *const *outputs, kn_error *error) {
    if (!runner) return error_null_handle(error, "runner");
    const kn_program *program = runner->program;
    if (number < 0 || number >= program->signature.entries.count)
        return error_set(error, KN_ERROR_INVALID, "the program has no entry %d", number);
    const program_entry *entry = &program->signature.entries.items[number];
    if (!has_buffers(entry->inputs, inputs, "input", error) ||
        !has_buffers(entry->outputs, (const void *const *)outputs, "output", error))
        return false;
    if (!check_arrivals(runner, error) || !runner_refresh(runner, error)) return false;
    bool watched = program->tap || runner->profile;
    kn_runner *outer = watched ? watch_runner(runner) : NULL;
    bool ok = program->code  ? runner_call(runner, program->entries[number], inputs, outputs, runner->tables, error)
              : program->gpu ? gpu_run(runner, number, inputs, outputs, error)
                             : interpret(runner, entry->graph, inputs, outputs, error);
    if (watched) watch_runner(outer);

    if (program->signature.variables[1].count) note_writes(runner, 1);
    if (entry->writes_weights) note_writes(runner, 0);
    return ok;
}

bool kn_run(kn_runner *runner, const void *const *inputs, void *const *outputs, kn_error *error) {
    return kn_run_entry(runner, 0, inputs, outputs, error);
}
