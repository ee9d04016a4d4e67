/* One run of a session. For a request that it has seen, this allocates the result and nothing else. */
#include "frontend/options.h"
#include "frontend/session/session.h"
#include <string.h>

/* The state is a seed and the number of runs so far. That has to count the runs of all runners, or each would draw the
 * same numbers. */
static bool number_the_run(kn_session *s, const variant *v, const kn_runner *runner, kn_error *error) {
    const uint64_t *stale = runner->tables[1][v->random_state]; /* on a GPU; but no run changes the seed */
    kn_tensor state = *kn_program_tensor(v->program, 0, KN_STATES, v->random_state);
    state.data = (uint64_t[]){stale[0], atomic_fetch_add(&s->random_runs, 1)};
    return kn_weights_set(runner->sets[1], &state, error);
}

static bool run_on_cpu(const variant *v, kn_runner *runner, seat *taken, kn_error *error) {
    if (!seat_make_room(taken, v->workspace_bytes, error)) return false;
    runner->workspace = taken->workspace;
    bool ok = kn_run(runner, taken->inputs, taken->outputs, error);
    runner->workspace = NULL;
    return ok;
}

static bool run_on_gpu(idle_runner *own, seat *taken, kn_error *error) {
    bool ok = kn_runner_set_stream(own->runner, taken->request.options.stream, error) &&
              gpu_run_in(&taken->room, &own->lodger, own->runner, taken->inputs, taken->outputs, error);
    taken->workspace_bytes = taken->room.bytes;
    return ok;
}

static kn_result *run_variant(kn_session *s, const variant *v, idle_runner *own, seat *taken, kn_error *error) {
    const request *r = &taken->request;
    for (int i = 0, count = kn_program_count(v->program, 0, KN_INPUTS); i < count; i++) {
        int place = v->input_places[i];
        taken->inputs[i] = place >= 0 ? r->inputs[place].data : &r->sizes[~place];
    }
    kn_program_output_shapes(v->program, 0, taken->inputs, taken->shapes);

    kn_result *result = result_new(s->spares, v, taken, error);
    if (!result) return NULL;

    bool ok = (v->random_state < 0 || number_the_run(s, v, own->runner, error)) &&
              (v->program->gpu ? run_on_gpu(own, taken, error) : run_on_cpu(v, own->runner, taken, error));
    if (!ok) kn_result_free(result);
    return ok ? result_finish(result, v, taken) : NULL;
}

/* If a closer one is due but cannot be made, the first still serves. */
static variant *take_closest(kn_session *s, request *r, idle_runner **runner, kn_error *error) {
    variant *v = variant_take(s, r, runner, error);
    request closer = *r;
    closer.fit = v ? closer_fit(s, v, *runner, r) : ANY_BOUNDS;
    if (closer.fit == ANY_BOUNDS) return v;

    idle_runner *other_runner = NULL;
    variant *other = variant_take(s, &closer, &other_runner, NULL);
    if (!other) return v;
    variant_return(s, v, *runner);
    *runner = other_runner;
    return other;
}

/* Changes the request, if another program may succeed. A size that data decides may need a higher bound. And a model
 * may do at some size what no length can, such as broadcast an axis of 1: a check then fails, and the exact
 * sizes give either the result or the model's own complaint. */
static bool ask_otherwise(const kn_session *s, const variant *v, request *r, const kn_error *why) {
    enum { DATA_BOUND_GROWTH = 4 };
    if (!s->onnx) return false;
    bool failed_a_check = why->status == KN_ERROR_RUN;
    if (failed_a_check && strstr(why->message, KN_ONNX_DATA_SIZE) && v->made_for.data_bound <= INT32_MAX) {
        r->data_bound = DATA_BOUND_GROWTH * v->made_for.data_bound;
        return true;
    }

    r->fit = EXACT_SIZES;
    return v->length_count && (failed_a_check || why->status == KN_ERROR_MEMORY);
}

static kn_result *run_request(kn_session *s, seat *taken, kn_error *error) {
    request *r = &taken->request;
    kn_error why;
    why.status = KN_OK;
    for (bool tries = true; tries;) {
        idle_runner *own = NULL;
        variant *v = take_closest(s, r, &own, error);
        if (!v) return NULL;

        kn_result *result = run_variant(s, v, own, taken, &why);
        tries = !result && ask_otherwise(s, v, r, &why);
        variant_return(s, v, own);
        if (result && r->data_bound > atomic_load(&s->data_bound)) atomic_store(&s->data_bound, r->data_bound);
        if (result) return result;
    }
    if (error) *error = why;
    return NULL;
}

kn_result *kn_session_run_with(kn_session *s, int input_count, const kn_tensor *inputs, const kn_request_options *given,
                               kn_error *error) {
    kn_request_options options = KN_REQUEST_DEFAULTS;
    bool ok = s ? READ_OPTIONS(options, given) || error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(given))
                : error_null_handle(error, "session");
    seat *taken = ok ? seat_take(s, error) : NULL;
    if (!taken) return NULL;

    taken->request.options = options;
    ok = request_read(s, &taken->request, input_count, inputs, error);
    kn_result *result = ok ? run_request(s, taken, error) : NULL;
    request_end(s, &taken->request);
    seat_return(s, taken);
    return result;
}

kn_result *kn_session_run(kn_session *s, int input_count, const kn_tensor *inputs, kn_error *error) {
    return kn_session_run_with(s, input_count, inputs, NULL, error);
}

kn_result *kn_session_run_for(kn_session *s, int input_count, const kn_tensor *inputs, int output_count,
                              const char *const *outputs, kn_error *error) {
    kn_request_options options = {.size = sizeof options, .output_count = output_count, .outputs = outputs};
    if (!s || (outputs && output_count > 0)) return kn_session_run_with(s, input_count, inputs, &options, error);
    error_set(error, KN_ERROR_INVALID, "kn_session_run_for needs the name of at least one output");
    return NULL;
}
