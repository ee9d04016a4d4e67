/* One run of a session. For a request that it has seen, this allocates the result and nothing else. */
#include "frontend/session/session.h"

/* The state is a seed and the number of runs so far. That has to count the runs of all runners, or each would draw the
 * same numbers. */
static void number_the_run(kn_session *s, const variant *v, const kn_runner *runner) {
    uint64_t *state = runner->tables[1][v->random_state];
    state[1] = atomic_fetch_add(&s->random_runs, 1);
}

static kn_result *run_variant(kn_session *s, const variant *v, kn_runner *runner, seat *taken, kn_error *error) {
    if (!seat_make_room(taken, v->workspace_bytes, error)) return NULL;
    kn_result *result = result_new(s->spares, v->program, taken->outputs, error);
    if (!result) return NULL;

    for (int i = 0, count = kn_program_count(v->program, 0, KN_INPUTS); i < count; i++)
        taken->inputs[i] = taken->request.inputs[v->input_places[i]].data;
    if (v->random_state >= 0) number_the_run(s, v, runner);

    runner->workspace = taken->workspace;
    bool ok = kn_run(runner, taken->inputs, taken->outputs, error);
    runner->workspace = NULL;

    if (!ok) kn_result_free(result);
    return ok ? result : NULL;
}

static kn_result *run_request(kn_session *s, seat *taken, kn_error *error) {
    idle_runner *own = NULL;
    variant *v = variant_take(s, &taken->request, &own, error);
    if (!v) return NULL;

    kn_result *result = run_variant(s, v, own->runner, taken, error);
    variant_return(s, v, own);
    return result;
}

static kn_result *run_seated(kn_session *s, int input_count, const kn_tensor *inputs, int output_count,
                             const char *const *outputs, kn_error *error) {
    if (!s) {
        error_null_handle(error, "session");
        return NULL;
    }
    seat *taken = seat_take(s, error);
    if (!taken) return NULL;

    bool ok = request_read(s, &taken->request, input_count, inputs, output_count, outputs, error);
    kn_result *result = ok ? run_request(s, taken, error) : NULL;
    seat_return(s, taken);
    return result;
}

kn_result *kn_session_run(kn_session *s, int input_count, const kn_tensor *inputs, kn_error *error) {
    return run_seated(s, input_count, inputs, 0, NULL, error);
}

kn_result *kn_session_run_for(kn_session *s, int input_count, const kn_tensor *inputs, int output_count,
                              const char *const *outputs, kn_error *error) {
    if (!s || (outputs && output_count > 0)) return run_seated(s, input_count, inputs, output_count, outputs, error);
    error_set(error, KN_ERROR_INVALID, "kn_session_run_for needs the name of at least one output");
    return NULL;
}
