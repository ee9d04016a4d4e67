/* Compiling the model for a request, and telling which other requests that program serves. */
#include "frontend/onnx/model.h"
#include "frontend/session/session.h"
#include "kiln/batch.h"
#include "passes/graph/passes.h"
#include <string.h>
#include <unistd.h>

/* ---- Choosing ---- */

static bool same_shape(const kn_shape *a, const kn_shape *b) { return dims_equal(a->rank, a->dims, b->rank, b->dims); }

static bool takes_input(const kn_session *s, const variant *v, const request *r, int place) {
    const kn_tensor *own = &v->made_for.inputs[place], *given = &r->inputs[place];
    if (!own->name || !given->name) return own->name == given->name;
    if (own->shape.rank != given->shape.rank) return false;

    const int64_t *bounds = v->is_ready ? v->bounds : v->planned_bounds;
    for (int axis = 0; axis < own->shape.rank; axis++) {
        const dimension *d = s->axes[place].at[axis];
        bool fits = d && bounds[d->place] ? bound_serves(s, r, d, bounds[d->place])
                                          : own->shape.dims[axis] == given->shape.dims[axis];
        if (!fits) return false;
    }
    if (!v->is_ready || !own->data) return true;
    if (r->fetched && !r->fetched[place]) return false; /* the request is older than the variant, and will ask again */
    return same_shape(&own->shape, &given->shape) && memcmp(own->data, given->data, tensor_bytes(own)) == 0;
}

bool variant_serves(const kn_session *s, const variant *v, const request *r) {
    if (v->made_for.data_bound < r->data_bound) return false;
    for (int i = 0; i < s->inputs.list.count; i++)
        if (!takes_input(s, v, r, i)) return false;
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
        v->made_for.inputs[place].data = NULL;
        if (!given->name || !read[example++]) continue;
        atomic_store(&s->values_matter[place], true);
        v->made_for.inputs[place].data = arena_copy(&v->arena, given->data, tensor_bytes(given));
        if (!v->made_for.inputs[place].data) return false;
    }
    return true;
}

static kn_graph *import_for(const kn_session *s, variant *v, const request *r, kn_error *error) {
    kn_tensor *examples = ARENA_NEW(&v->arena, kn_tensor, s->inputs.list.count);
    bool *read = ARENA_NEW(&v->arena, bool, s->inputs.list.count);
    kn_onnx_range *ranges = ARENA_NEW(&v->arena, kn_onnx_range, s->dimensions.count + 1);
    if (!examples || !read || !ranges) {
        error_no_memory(error);
        return NULL;
    }

    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.weights = s->loaded;
    options.inputs = examples;
    for (int i = 0; i < s->inputs.list.count; i++)
        if (r->inputs[i].name) examples[options.input_count++] = r->inputs[i];

    options.ranges = ranges;
    ranges[options.range_count++] = (kn_onnx_range){KN_ONNX_DATA_SIZE, 0, v->made_for.data_bound};
    EACH (d, s->dimensions)
        if (v->bounds[d_at]) ranges[options.range_count++] = (kn_onnx_range){d->name, 1, v->bounds[d_at]};

    kn_graph *g = onnx_import(s->onnx, &options, read, error);
    if (g && graph_is_stateless(g, error) && (keep_values_read(s, v, r, read) || error_no_memory(error))) return g;
    kn_graph_free(g);
    return NULL;
}

/* Whether the input has the graph's shape, apart from its lengths, and from having `rows` rows unless that is -1. */
static bool has_shape(const kn_session_tensor *declared, const kn_tensor *given, int64_t rows) {
    kn_shape wanted = declared->shape;
    if (rows >= 0) wanted.dims[0] = rows;
    for (int d = 0; d < wanted.rank; d++)
        if (wanted.dims[d] < 0) wanted.dims[d] = given->shape.dims[d];
    return same_shape(&wanted, &given->shape);
}

/* The session's own graph if it has the request's sizes, and else a new one. */
static kn_graph *resize_for(const kn_session *s, variant *v, const request *r, kn_error *error) {
    LIST(const char *) batched = {0};
    int64_t rows = 0;
    EACH (declared, s->inputs.list) {
        const kn_tensor *given = &r->inputs[declared_at];
        if (has_shape(&declared, given, -1)) continue;
        if (!batched.count) rows = given->shape.dims[0];

        if (!has_shape(&declared, given, rows)) {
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

static int source_of_input(const kn_session *s, const char *name) {
    const kn_session_tensor *declared = names_get(&s->inputs.by_name, name);
    if (declared) return (int)(declared - s->inputs.list.items);
    int place = 0;
    while (strcmp(s->dimensions.items[place]->name, name) != 0) place++;
    return ~place;
}

static bool compile_graph(const kn_session *s, variant *v, const kn_graph *g, kn_error *error) {
    int count = v->made_for.output_count;
    const char **outputs = ARENA_NEW(&v->arena, const char *, count);
    v->input_places = ARENA_NEW(&v->arena, int, g->inputs.count);
    v->output_places = ARENA_NEW(&v->arena, int, count);
    if (!outputs || !v->input_places || !v->output_places) return error_no_memory(error);
    for (int i = 0; i < count; i++) outputs[i] = s->outputs.list.items[v->made_for.outputs[i]].name;

    kn_program_free(v->program); /* of an earlier try */
    v->program = kn_compile_entries(1, &(kn_entry){"run", g, outputs, count}, &s->compile, error);
    if (!v->program) return false;

    EACH (input, v->program->signature.entries.items[0].inputs)
        v->input_places[input_at] = source_of_input(s, input.name);
    for (int i = 0; i < count; i++) v->output_places[i] = kn_program_find(v->program, 0, KN_OUTPUTS, outputs[i]);
    v->random_state = kn_program_find(v->program, 0, KN_STATES, RANDOM_STATE_NAME);
    v->workspace_bytes = v->program->gpu ? gpu_room_bytes(v->program)
                                         : signature_workspace_bytes(&v->program->signature, s->parallel.workers);
    return true;
}

idle_runner *variant_new_runner(kn_session *s, variant *v, kn_error *error) {
    idle_runner *made = memory_zeroed(sizeof *made);
    if (!made) {
        error_no_memory(error);
        return NULL;
    }
    made->runner = kn_runner_new_with(v->program, s->weights, &s->run, error);
    if (!made->runner || (v->program->gpu && !gpu_make_lodger(&made->lodger, made->runner, &v->prepared, error))) {
        kn_runner_free(made->runner);
        kn_free(made);
        return NULL;
    }

    kn_free(made->runner->workspace); /* each run lends it a seat's */
    made->runner->workspace = NULL;
    return made;
}

static bool compile_for_bounds(kn_session *s, variant *v, const request *r, kn_error *error) {
    kn_graph *g = s->onnx ? import_for(s, v, r, error) : resize_for(s, v, r, error);
    bool ok = g && compile_graph(s, v, g, error);
    if (g != s->graph) kn_graph_free(g);

    if (ok) v->idle = variant_new_runner(s, v, error);
    return v->idle != NULL;
}

/* A bound may be too large for the memory, or for a table in the model. The last try is at the exact sizes, so its
 * error is the one to tell. */
bool variant_compile(kn_session *s, variant *v, const request *r, kn_error *error) {
    kn_error why = {0};
    while (!compile_for_bounds(s, v, r, &why))
        if (!lower_bounds(s, r, why.status, v->bounds)) return error_set(error, why.status, "%s", why.message);

    for (int i = 0; i < s->dimensions.count; i++) v->length_count += v->bounds[i] > 0;
    return true;
}

variant *variant_new(const kn_session *s, const request *r) {
    variant *v = memory_zeroed(sizeof *v);
    if (!v) return NULL;
    pthread_mutex_init(&v->compiling, NULL);
    v->process = getpid();

    v->made_for.inputs = arena_copy(&v->arena, r->inputs, (size_t)s->inputs.list.count * sizeof(kn_tensor));
    v->made_for.outputs = arena_copy(&v->arena, r->outputs, (size_t)r->output_count * sizeof(int));
    v->made_for.output_count = r->output_count;
    v->made_for.data_bound = max64(r->data_bound, atomic_load(&s->data_bound));
    v->planned_bounds = ARENA_NEW(&v->arena, int64_t, s->dimensions.count);
    v->bounds = ARENA_NEW(&v->arena, int64_t, s->dimensions.count);
    if (!v->made_for.inputs || !v->made_for.outputs || !v->planned_bounds || !v->bounds) {
        variant_free(v);
        return NULL;
    }

    choose_bounds(s, r, v->planned_bounds);
    memcpy(v->bounds, v->planned_bounds, (size_t)s->dimensions.count * sizeof(int64_t));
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
    gpu_room_free(&v->prepared);
    kn_program_free(v->program);
    pthread_mutex_destroy(&v->compiling);
    arena_free(&v->arena);
    kn_free(v);
}
