/* Compiling the model for a request, and telling which other requests that program serves. */
#include "frontend/onnx/model.h"
#include "frontend/session/session.h"
#include "kiln/batch.h"
#include "passes/graph/passes.h"
#include <string.h>
#include <unistd.h>

/* ---- Choosing ---- */

static bool same_shape(const kn_shape *a, const kn_shape *b) { return dims_equal(a->rank, a->dims, b->rank, b->dims); }

static bool takes_input(const variant *v, int place, const kn_tensor *given) {
    const kn_tensor *own = &v->made_for.inputs[place];
    if (!own->name || !given->name) return own->name == given->name;
    if (!same_shape(&own->shape, &given->shape)) return false;
    return !v->is_ready || !own->data || memcmp(own->data, given->data, tensor_bytes(own)) == 0;
}

bool variant_serves(const kn_session *s, const variant *v, const request *r) {
    for (int i = 0; i < s->inputs.list.count; i++)
        if (!takes_input(v, i, &r->inputs[i])) return false;
    return v->made_for.output_count == r->output_count &&
           memcmp(v->made_for.outputs, r->outputs, (size_t)r->output_count * sizeof(int)) == 0;
}

/* ---- The graph ---- */

bool graph_is_stateless(const kn_graph *g, kn_error *error) {
    EACH (v, g->variables)
        if (v->update)
            return error_set(error, KN_ERROR_UNSUPPORTED,
                             "the model changes \"%s\" in each run, but a session keeps no state; use a runner",
                             v->node->name);
    return true;
}

/* Keeps a copy of each input whose values have decided a shape or a setting. */
static bool keep_values_read(const kn_session *s, variant *v, const request *r, const bool *read) {
    for (int place = 0, example = 0; place < s->inputs.list.count; place++) {
        const kn_tensor *given = &r->inputs[place];
        if (!given->name || !read[example++]) continue;
        v->made_for.inputs[place].data = arena_copy(&v->arena, given->data, tensor_bytes(given));
        if (!v->made_for.inputs[place].data) return false;
    }
    return true;
}

static kn_graph *import_for(const kn_session *s, variant *v, const request *r, kn_error *error) {
    kn_tensor *examples = ARENA_NEW(&v->arena, kn_tensor, s->inputs.list.count);
    bool *read = ARENA_NEW(&v->arena, bool, s->inputs.list.count);
    if (!examples || !read) {
        error_no_memory(error);
        return NULL;
    }

    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.weights = s->loaded;
    options.inputs = examples;
    for (int i = 0; i < s->inputs.list.count; i++)
        if (r->inputs[i].name) examples[options.input_count++] = r->inputs[i];

    kn_graph *g = onnx_import(s->onnx, &options, read, error);
    if (g && graph_is_stateless(g, error) && (keep_values_read(s, v, r, read) || error_no_memory(error))) return g;
    kn_graph_free(g);
    return NULL;
}

/* Whether the input has the graph's shape, apart from having `rows` rows. */
static bool has_only_other_rows(const kn_session_tensor *declared, const kn_tensor *given, int64_t rows) {
    kn_shape wanted = declared->shape;
    wanted.dims[0] = rows;
    return same_shape(&wanted, &given->shape);
}

/* The session's own graph if it has the request's sizes, and else a new one. */
static kn_graph *resize_for(const kn_session *s, variant *v, const request *r, kn_error *error) {
    LIST(const char *) batched = {0};
    int64_t rows = 0;
    EACH (declared, s->inputs.list) {
        const kn_tensor *given = &r->inputs[declared_at];
        if (same_shape(&declared.shape, &given->shape)) continue;
        if (!batched.count) rows = given->shape.dims[0];

        if (!has_only_other_rows(&declared, given, rows)) {
            error_set(error, KN_ERROR_INVALID,
                      "input \"%s\" is given as %s, but the model needs %s; only first axes may differ, all alike",
                      given->name, TENSOR_TYPE(given), TENSOR_TYPE(&declared));
            return NULL;
        }
        if (!LIST_PUSH(&v->arena, batched, declared.name)) {
            error_no_memory(error);
            return NULL;
        }
    }
    return batched.count ? kn_graph_with_batch(s->graph, rows, batched.count, batched.items, error) : s->graph;
}

/* ---- The program ---- */

static bool compile_graph(const kn_session *s, variant *v, const kn_graph *g, kn_error *error) {
    const char **outputs = ARENA_NEW(&v->arena, const char *, v->made_for.output_count);
    v->input_places = ARENA_NEW(&v->arena, int, s->inputs.list.count);
    if (!outputs || !v->input_places) return error_no_memory(error);
    for (int i = 0; i < v->made_for.output_count; i++) outputs[i] = s->outputs.list.items[v->made_for.outputs[i]].name;

    v->program = kn_compile_entries(1, &(kn_entry){"run", g, outputs, v->made_for.output_count}, &s->compile, error);
    if (!v->program) return false;

    EACH (input, v->program->signature.entries.items[0].inputs) {
        const kn_session_tensor *declared = names_get(&s->inputs.by_name, input.name);
        v->input_places[input_at] = (int)(declared - s->inputs.list.items);
    }
    v->random_state = kn_program_find(v->program, 0, KN_STATES, RANDOM_STATE_NAME);
    v->workspace_bytes = signature_workspace_bytes(&v->program->signature, s->parallel.workers);
    return true;
}

idle_runner *variant_new_runner(kn_session *s, const variant *v, kn_error *error) {
    idle_runner *made = memory_zeroed(sizeof *made);
    if (!made) {
        error_no_memory(error);
        return NULL;
    }
    made->runner = kn_runner_new_with(v->program, s->weights, &s->run, error);
    if (!made->runner) {
        kn_free(made);
        return NULL;
    }

    kn_free(made->runner->workspace); /* each run lends it a seat's */
    made->runner->workspace = NULL;
    return made;
}

bool variant_compile(kn_session *s, variant *v, const request *r, kn_error *error) {
    kn_graph *g = s->onnx ? import_for(s, v, r, error) : resize_for(s, v, r, error);
    bool ok = g && compile_graph(s, v, g, error);
    if (g != s->graph) kn_graph_free(g);

    if (ok) v->idle = variant_new_runner(s, v, error);
    return v->idle != NULL;
}

variant *variant_new(const kn_session *s, const request *r) {
    variant *v = memory_zeroed(sizeof *v);
    if (!v) return NULL;
    pthread_mutex_init(&v->compiling, NULL);
    v->process = getpid();

    v->made_for = (request){arena_copy(&v->arena, r->inputs, (size_t)s->inputs.list.count * sizeof(kn_tensor)),
                            arena_copy(&v->arena, r->outputs, (size_t)r->output_count * sizeof(int)), r->output_count};
    if (!v->made_for.inputs || !v->made_for.outputs) {
        variant_free(v);
        return NULL;
    }
    for (int i = 0; i < s->inputs.list.count; i++) v->made_for.inputs[i].data = NULL;
    return v;
}

void variant_free(variant *v) {
    if (!v) return;
    for (idle_runner *idle = v->idle, *next; idle; idle = next) {
        next = idle->next;
        kn_runner_free(idle->runner);
        kn_free(idle);
    }
    kn_program_free(v->program);
    pthread_mutex_destroy(&v->compiling);
    arena_free(&v->arena);
    kn_free(v);
}
