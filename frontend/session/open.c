/* Opening and freeing sessions, and what they tell about their models. */
#include "frontend/graph/lengths.h"
#include "frontend/onnx/model.h"
#include "frontend/options.h"
#include "frontend/session/session.h"
#include "kiln/files.h"

/* ---- Options ---- */

static bool copy_string(kn_session *s, const char **string, kn_error *error) {
    if (!*string) return true;
    *string = arena_string(&s->arena, *string);
    return *string || error_no_memory(error);
}

static bool take_options(kn_session *s, const kn_session_options *options, kn_error *error) {
    s->compile = (kn_compile_options)KN_COMPILE_DEFAULTS;
    s->run = (kn_runner_options)KN_RUNNER_DEFAULTS;
    s->most_programs = options->most_programs;
    s->exact_sizes = options->exact_sizes;
    if (!READ_OPTIONS(s->compile, options->compile))
        return error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(options->compile));
    if (!READ_OPTIONS(s->run, options->run))
        return error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(options->run));
    if (s->run.state) return error_set(error, KN_ERROR_INVALID, "a session keeps no state, so it takes none");
    if (s->run.threads < 0) return error_set(error, KN_ERROR_INVALID, "the number of threads is negative");
    if (s->most_programs < 1) return error_set(error, KN_ERROR_INVALID, "most_programs has to be at least 1");
    if (!kn_device_available(s->compile.device, error)) return false;

    s->parallel = s->run.parallel ? *s->run.parallel : kn_thread_pool(s->run.threads);
    s->run.parallel = &s->parallel;
    return copy_string(s, &s->compile.cpu, error) && copy_string(s, &s->compile.cache_folder, error);
}

static bool load_weights(kn_session *s, const char *path, kn_error *error) {
    s->loaded = kn_weights_new(0);
    if (!s->loaded) return error_no_memory(error);
    if (!kn_weights_load(s->loaded, path, error)) return false;

    EACH (w, s->loaded->list)
        if (!weights_share(s->weights, w->tensor.name, s->loaded, w->tensor.name, error)) return false;

    /* So that runners judge the set as the file that it is. */
    s->weights->loads = s->loaded->loads;
    s->weights->shards = s->loaded->shards;
    s->weights->shards_in_all = s->loaded->shards_in_all;
    return true;
}

/* ---- The model ---- */

static bool declare(kn_session *s, tensor_table *table, kn_session_tensor tensor) {
    if (names_get(&table->by_name, tensor.name)) return true;
    kn_session_tensor *place = &table->list.items[table->list.count++];
    *place = tensor;
    return names_put(&s->arena, &table->by_name, tensor.name, place);
}

/* The lists never grow, since their tables point into them. */
static bool make_tables(kn_session *s, int input_count, int output_count) {
    s->inputs.list.items = ARENA_NEW(&s->arena, kn_session_tensor, input_count);
    s->outputs.list.items = ARENA_NEW(&s->arena, kn_session_tensor, output_count);
    s->values_matter = ARENA_NEW(&s->arena, atomic_bool, input_count);
    return s->inputs.list.items && s->outputs.list.items && s->values_matter;
}

static kn_session_tensor as_declared(const onnx_value *value) {
    kn_session_tensor tensor = {value->declared.name, value->declared.dtype, value->declared.shape, {0}};
    memcpy((void *)tensor.dim_names, (const void *)value->declared.dim_names, sizeof tensor.dim_names);
    return tensor;
}

static bool describe_onnx(kn_session *s, kn_error *error) {
    const onnx_graph *graph = s->onnx->graph;
    if (!onnx_is_importable(s->onnx, error)) return false;

    bool ok = make_tables(s, graph->inputs.count, graph->outputs.count);
    EACH (input, s->onnx->inputs) ok = ok && declare(s, &s->inputs, as_declared(input));
    s->required_inputs = s->inputs.list.count;
    EACH (input, graph->inputs) ok = ok && declare(s, &s->inputs, as_declared(input));
    EACH (output, graph->outputs) ok = ok && declare(s, &s->outputs, as_declared(output));
    return ok || error_no_memory(error);
}

/* An axis with a length is open. The session supplies lengths and reads shapes itself, so those are `hidden`. */
static bool declare_built(kn_session *s, kn_role role, const char *name, const name_table *hidden) {
    kn_value x = kn_graph_find(s->graph, role, name);
    kn_session_tensor tensor = {name, kn_dtype_of(x), kn_shape_of(x), {0}};
    for (int d = 0; d < tensor.shape.rank; d++) {
        kn_axis_range range = kn_range_of(x, d);
        if (range.has_length) tensor.shape.dims[d] = -1;
        tensor.dim_names[d] = range.length;
    }
    return names_get(hidden, name) || declare(s, role == KN_INPUTS ? &s->inputs : &s->outputs, tensor);
}

static bool find_hidden(kn_session *s, name_table *hidden) {
    EACH (input, s->graph->inputs)
        for (int d = 0; d < input->rank; d++) {
            const char *length = kn_range_of(kn_graph_find(s->graph, KN_INPUTS, input->name), d).length;
            if (length && !names_put(&s->arena, &hidden[KN_INPUTS], length, s)) return false;
        }
    EACH (output, s->graph->outputs) {
        if (!output.value->lengths) continue;
        const char *shape = shape_output_name(&s->arena, output.name);
        if (!shape || !names_put(&s->arena, &hidden[KN_OUTPUTS], shape, s)) return false;
    }
    return true;
}

static bool has_its_weights(const kn_session *s, kn_error *error) {
    EACH (parameter, s->graph->parameters)
        if (!weights_entry(s->weights, parameter->name) && kn_graph_starts_at_random(s->graph, parameter->name))
            return error_set(error, KN_ERROR_INVALID,
                             "the model has no value for \"%s\", which would be random; name a file with the option "
                             "`weights`",
                             parameter->name);
    return true;
}

static bool describe_graph(kn_session *s, kn_error *error) {
    if (!kn_graph_ok(s->graph, error) || !graph_is_stateless(s->graph, error) || !has_its_weights(s, error))
        return false;

    name_table hidden[2] = {0};
    bool ok = make_tables(s, s->graph->inputs.count, s->graph->outputs.count) && find_hidden(s, hidden);
    EACH (input, s->graph->inputs) ok = ok && declare_built(s, KN_INPUTS, input->name, &hidden[KN_INPUTS]);
    EACH (output, s->graph->outputs) ok = ok && declare_built(s, KN_OUTPUTS, output.name, &hidden[KN_OUTPUTS]);
    s->required_inputs = s->inputs.list.count;
    return ok || error_no_memory(error);
}

/* ---- Sessions ---- */

static bool set_up(kn_session *s, const kn_session_options *given, kn_error *error) {
    kn_session_options options = KN_SESSION_DEFAULTS;
    if (!READ_OPTIONS(options, given)) return error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(given));
    if (!take_options(s, &options, error)) return false;

    s->weights = kn_weights_new(options.seed);
    s->spares = spares_new();
    if (!s->weights || !s->spares) return error_no_memory(error);
    if (options.weights && !load_weights(s, options.weights, error)) return false;
    if (!(s->onnx ? describe_onnx(s, error) : describe_graph(s, error))) return false;
    return list_dimensions(s) || error_no_memory(error);
}

static kn_session *session_new(kn_onnx *onnx, kn_graph *graph, const kn_session_options *options, kn_error *error) {
    if (!onnx && !graph) {
        error_null_handle(error, "model");
        return NULL;
    }
    kn_session *s = memory_zeroed(sizeof *s);
    if (!s) {
        kn_onnx_free(onnx);
        kn_graph_free(graph);
        error_no_memory(error);
        return NULL;
    }

    s->onnx = onnx;
    s->graph = graph;
    pthread_mutex_init(&s->lock, NULL);
    if (set_up(s, options, error)) return s;
    kn_session_free(s);
    return NULL;
}

kn_session *kn_session_from_onnx(kn_onnx *model, const kn_session_options *options, kn_error *error) {
    return session_new(model, NULL, options, error);
}

kn_session *kn_session_from_graph(kn_graph *graph, const kn_session_options *options, kn_error *error) {
    return session_new(NULL, graph, options, error);
}

kn_session *kn_session_open(const char *path, const kn_session_options *options, kn_error *error) {
    if (!path) {
        error_set(error, KN_ERROR_INVALID, "kn_session_open needs a path");
        return NULL;
    }
    switch (kn_file_kind_of(path)) {
    case KN_FILE_ONNX: return kn_session_from_onnx(kn_onnx_open(path, error), options, error);
    case KN_FILE_GRAPH: return kn_session_from_graph(kn_graph_load(path, error), options, error);
    default:
        error_set(error, KN_ERROR_INVALID, "%s is a tensor file or an archive, but a model is a .kiln or ONNX file",
                  path);
        return NULL;
    }
}

void kn_session_free(kn_session *s) {
    if (!s) return;
    for (variant *v = s->variants, *next; v; v = next) {
        next = v->next;
        variant_free(v);
    }
    seats_free(s->free_seats);
    spares_release(s->spares);

    kn_weights_free(s->weights);
    kn_weights_free(s->loaded);
    kn_onnx_free(s->onnx);
    kn_graph_free(s->graph);
    pthread_mutex_destroy(&s->lock);
    arena_free(&s->arena);
    kn_free(s);
}

const kn_onnx *kn_session_onnx(const kn_session *s) { return s ? s->onnx : NULL; }

int kn_session_count(const kn_session *s, kn_role role) {
    if (!s) return 0;
    return role == KN_INPUTS ? s->required_inputs : role == KN_OUTPUTS ? s->outputs.list.count : 0;
}

const kn_session_tensor *kn_session_tensor_at(const kn_session *s, kn_role role, int index) {
    if (index < 0 || index >= kn_session_count(s, role)) return NULL;
    return &(role == KN_INPUTS ? &s->inputs : &s->outputs)->list.items[index];
}
