/* From a .kiln or .onnx file to a graph with settled shapes, and to a runner with its buffers. */
#include "frontend/cli/cli.h"

const char *list_text(strings names) {
    enum { MOST = 8 };
    const char *text = names.count ? "" : "nothing";
    for (int i = 0; i < names.count && i < MOST; i++)
        text = format("%s%s\"%s\"", text, i == 0 ? "" : i + 1 == names.count ? " and " : ", ", names.at[i]);
    return names.count > MOST ? format("%s and %d more", text, names.count - MOST) : text;
}

strings graph_names(const kn_graph *g, kn_role role) {
    strings names = {0};
    for (const char *name; (name = kn_graph_name(g, role, names.count));) add_string(&names, name);
    return names;
}

kn_tensor describe(const kn_graph *g, kn_role role, const char *name) {
    kn_value x = kn_graph_find(g, role, name);
    return (kn_tensor){name, kn_dtype_of(x), kn_shape_of(x), NULL};
}

model open_model(const char *path) {
    model m = {.path = path};
    kn_file_kind kind = kn_file_kind_of(path);
    if (kind == KN_FILE_TENSORS) fail("%s is a tensor file or an archive, but a model is a .kiln or ONNX file", path);
    if (kind == KN_FILE_ONNX) {
        m.onnx = keep_onnx(kn_onnx_open(path, &last_error));
        for (const kn_onnx_input *input; (input = kn_onnx_input_at(m.onnx, m.inputs.count));) {
            if (!input->supported) keep_graph(kn_onnx_import(m.onnx, NULL, &last_error)); /* fails, and says why */
            add_tensor(&m.inputs, (kn_tensor){input->name, input->dtype, input->shape, NULL});
        }
        return m;
    }
    m.graph = keep_graph(kn_graph_load(path, &last_error));
    strings names = graph_names(m.graph, KN_INPUTS);
    for (int i = 0; i < names.count; i++)
        if (!is_length_of_input(m.graph, names.at[i])) add_tensor(&m.inputs, describe(m.graph, KN_INPUTS, names.at[i]));
    m.rows_have_length = m.inputs.count && kn_has_length(kn_graph_find(m.graph, KN_INPUTS, m.inputs.at[0].name), 0);
    return m;
}

strings input_names(const model *m) {
    strings names = {0};
    for (int i = 0; i < m->inputs.count; i++) add_string(&names, m->inputs.at[i].name);
    return names;
}

static bool has_dimension(const model *m, const char *name) {
    for (int i = 0; m->onnx && i < m->inputs.count; i++) {
        const kn_onnx_input *input = kn_onnx_input_at(m->onnx, i);
        for (int d = 0; d < input->shape.rank; d++) {
            if (input->dim_names[d] && strcmp(input->dim_names[d], name) == 0) return true;
            if (input->shape.dims[d] < 0 && strcmp(format("%s:%d", input->name, d), name) == 0) return true;
        }
    }
    return m->onnx && strcmp(name, KN_ONNX_DATA_SIZE) == 0;
}

static bool has_fixed_rows(const model *m) {
    return m->inputs.count && m->inputs.at[0].shape.rank > 0 && m->inputs.at[0].shape.dims[0] >= 0;
}

bool takes_dimension(const model *m, const char *name) {
    return has_dimension(m, name) || (strcmp(name, "batch") == 0 && (!m->onnx || has_fixed_rows(m)));
}

bool is_batch_dimension(const model *m, const char *name) {
    const kn_onnx_input *first = m->onnx ? kn_onnx_input_at(m->onnx, 0) : NULL;
    if (first && first->shape.rank > 0 && first->dim_names[0]) return strcmp(first->dim_names[0], name) == 0;
    return strcmp(name, "batch") == 0 && !has_dimension(m, name);
}

bool has_open_shapes(tensors inputs, tensors examples) {
    for (int i = 0; i < inputs.count; i++)
        if (kn_shape_size(inputs.at[i].shape) < 0 && !find_tensor(examples, inputs.at[i].name)) return true;
    return false;
}

/* A command's models share their weights, so what the first one trains is no constant in the others. */
static const kn_graph *first_graph;

static kn_onnx_options import_options(const model *m) {
    const arguments *a = command_arguments();
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.copies = (kn_onnx_copies)a->copies;
    options.also_trained = m->path == a->eval_model ? NULL : wrt_pattern(a);
    options.weights = given_weights(a);
    options.beside = first_graph;
    return options;
}

static kn_graph *import(const model *m, int dim_count, const dimension *dims, tensors examples) {
    kn_onnx_options options = import_options(m);
    tensors typed = {0};
    for (int i = 0; i < examples.count; i++) {
        kn_tensor *example = &examples.at[i];
        const kn_tensor *input = find_tensor(m->inputs, example->name);
        if (input && example->data) *example = converted(example, input->dtype);
        add_tensor(&typed,
                   (kn_tensor){example->name, input ? input->dtype : example->dtype, example->shape, example->data});
    }
    options.input_count = typed.count;
    options.inputs = typed.at;

    kn_onnx_dim *sizes = NEW(kn_onnx_dim, dim_count);
    kn_onnx_range *ranges = NEW(kn_onnx_range, dim_count);
    for (const dimension *d = dims; d < dims + dim_count; d++)
        if (d->is_range)
            ranges[options.range_count++] = (kn_onnx_range){d->name, d->low, d->size};
        else
            sizes[options.dim_count++] = (kn_onnx_dim){d->name, d->size};
    options.dims = sizes;
    options.ranges = ranges;

    kn_graph *g = kn_onnx_import(m->onnx, &options, &last_error);
    return g ? keep_graph(g) : NULL;
}

static _Noreturn void fail_shape(const kn_tensor *input, const kn_tensor *given) {
    kn_shape with_rows = input->shape;
    with_rows.dims[0] = given->shape.dims[0];
    fail("the input \"%s\" is %s, but its file holds %s%s", input->name, type_text(input->dtype, input->shape),
         type_text(given->dtype, given->shape),
         same_shape(with_rows, given->shape)
             ? format("; if the first axis is the batch, add --dim batch=%lld", (long long)given->shape.dims[0])
             : "");
}

/* A model with a fixed batch size is imported with that, and only then given `batch` rows. */
static tensors with_declared_rows(const model *m, tensors examples, int64_t batch) {
    tensors fitting = {0};
    for (int i = 0; i < examples.count; i++) {
        kn_tensor example = examples.at[i];
        const kn_tensor *input = find_tensor(m->inputs, example.name);
        int64_t rows = input && input->shape.rank > 0 && example.shape.rank > 0 ? input->shape.dims[0] : -1;
        if (rows >= 0 && rows != example.shape.dims[0]) {
            if (example.shape.dims[0] != batch) fail_shape(input, &example);
            example.shape.dims[0] = rows;
            example.data = NULL;
        }
        add_tensor(&fitting, example);
    }
    return fitting;
}

kn_graph *try_graph(model *m, strings dims, tensors examples) {
    dimension *named = NEW(dimension, dims.count), dim;
    int count = 0;
    int64_t batch = -1; /* of a model whose batch size is fixed */
    for (int i = 0; i < dims.count && parse_dimension(dims.at[i], &dim); i++) {
        int at = 0;
        while (at < count && strcmp(named[at].name, dim.name) != 0) at++;
        if (!has_dimension(m, dim.name) && takes_dimension(m, dim.name)) {
            if (dim.is_range) fail("the batch size of %s is no open dimension, so it takes no range", m->path);
            batch = dim.size;
        } else if (!m->onnx) {
            fail("%s has no dimension \"%s\": a .kiln model's shapes are fixed, but for \"batch\"", m->path, dim.name);
        } else { /* a later size replaces an earlier */
            named[at] = dim;
            count += at == count;
        }
    }
    kn_graph *g = m->onnx ? import(m, count, named, with_declared_rows(m, examples, batch)) : m->graph;
    m->graph = NULL;
    if (!g && m->onnx) return NULL;
    if (!g) g = keep_graph(kn_graph_load(m->path, &last_error));
    if (!first_graph) first_graph = g;
    return batch < 0 ? g : keep_graph(kn_graph_with_batch(g, batch, 0, NULL, &last_error));
}

kn_graph *make_graph(model *m, strings dims, tensors examples) {
    kn_graph *g = try_graph(m, dims, examples);
    if (g) return g;
    if (strstr(last_error.message, KN_ONNX_DATA_SIZE))
        fail("%s\nGive that bound with --dim " KN_ONNX_DATA_SIZE "=N.", last_error.message);
    if (has_open_shapes(m->inputs, examples) && strstr(last_error.message, "supply the input"))
        fail("%s\nOpen dimensions come from --dim NAME=N, or from example inputs with -i FILE.", last_error.message);
    fail("%s", last_error.message);
}

void require_inputs_known(const kn_graph *g, tensors given) {
    for (int i = 0; i < given.count; i++)
        if (!kn_graph_find(g, KN_INPUTS, given.at[i].name))
            fail("the model has no input \"%s\"; it has %s", given.at[i].name, list_text(graph_names(g, KN_INPUTS)));
}

kn_graph *graph_from_arguments(const arguments *a, model *m, tensors *given) {
    /* An ONNX input that has a default is only an input if it is supplied, so the importer sees every tensor. */
    tensors others = {0}, named = load_all_tensors(a->inputs, input_names(m), &others), all = named;
    kn_weights *seen = new_weights(0); /* only their names, since a file may have too many for a search */
    for (int i = 0; i < others.count; i++) {
        const char *name = others.at[i].name;
        if (!find_tensor(named, name) && !kn_weights_find(seen, name)) add_tensor(&all, others.at[i]);
        require(kn_weights_set(seen, &(kn_tensor){name, KN_U8, KN_SHAPE(0), NULL}, &last_error));
    }
    kn_graph *g = make_graph(m, a->dims, all);
    require_inputs_known(g, named);
    if (given) *given = all;
    return g;
}

kn_compile_options compile_options(const arguments *a) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    if (a->device) options.device = (kn_device)(a->device - 1);
    if (a->mode) options.mode = (kn_mode)(a->mode - 1);
    if (a->matmul) options.matmul = (kn_matmul_choice)(a->matmul - 1);
    if (a->precision) options.precision = a->precision - 1;
    options.cpu = a->cpu;
    options.cache = !a->no_cache;
    options.flush_denormals = a->flush_denormals;
    options.check_finite = a->check_finite;
    return options;
}

kn_runner_options runner_options(const arguments *a) {
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.threads = (int)a->threads;
    options.partial_weights = true; /* load_weights has checked the names */
    return options;
}

kn_runner *start_runner(const arguments *a, kn_program *program, kn_weights *weights) {
    kn_runner_options options = runner_options(a);
    options.state = new_weights(a->seed);
    return keep_runner(kn_runner_new_with(program, weights, &options, &last_error));
}

const void *input_data(const kn_tensor *input, const kn_tensor *given) {
    if (!same_shape(input->shape, given->shape)) fail_shape(input, given);
    return converted(given, input->dtype).data;
}

kn_shape *output_shapes(const kn_program *program, int entry, const void *const *inputs) {
    kn_shape *shapes = NEW(kn_shape, kn_program_count(program, entry, KN_OUTPUTS));
    kn_program_output_shapes(program, entry, inputs, shapes);
    return shapes;
}

void **output_buffers(const kn_program *program, int entry, const void *const *inputs) {
    int count = kn_program_count(program, entry, KN_OUTPUTS);
    const kn_shape *shapes = output_shapes(program, entry, inputs);
    void **buffers = NEW(void *, count);
    for (int i = 0; i < count; i++)
        buffers[i] = allocate((size_t)kn_shape_size(shapes[i]),
                              kn_dtype_size(kn_program_tensor(program, entry, KN_OUTPUTS, i)->dtype));
    return buffers;
}
