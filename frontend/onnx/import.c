/* From a parsed model to a graph: the inputs and their shapes, and the outputs. */
#include "frontend/onnx/importer.h"
#include "runtime/host/locale.h"
#include <inttypes.h>

static const kn_tensor *example_of(const onnx_importer *im, const char *name) {
    for (int i = 0; i < im->options.input_count; i++)
        if (strcmp(im->options.inputs[i].name, name) == 0) return &im->options.inputs[i];
    return NULL;
}

static bool has_dim(const kn_onnx *model, const char *name) {
    EACH (input, model->graph->inputs)
        for (int d = 0; d < input->declared.shape.rank; d++)
            if (input->declared.dim_names[d] && strcmp(input->declared.dim_names[d], name) == 0) return true;
    return false;
}

static void check_options(const onnx_importer *im) {
    const kn_onnx_options *o = &im->options;
    if (o->dim_count < 0 || o->input_count < 0 || (o->dim_count && !o->dims) || (o->input_count && !o->inputs))
        onnx_give_up(im->g, KN_ERROR_INVALID, "the options have a negative count, or a count without a list");
    for (int i = 0; i < o->dim_count; i++) {
        if (!o->dims[i].name || o->dims[i].size < 0)
            onnx_give_up(im->g, KN_ERROR_INVALID, "a dimension needs a name, and a size that is not negative");
        if (!has_dim(im->model, o->dims[i].name))
            onnx_give_up(im->g, KN_ERROR_INVALID, "no input has a dimension called \"%s\"", o->dims[i].name);
    }
    for (int i = 0; i < o->input_count; i++)
        if (!o->inputs[i].name || !dtype_is_valid(o->inputs[i].dtype) || kn_shape_size(o->inputs[i].shape) < 0)
            onnx_give_up(im->g, KN_ERROR_INVALID, "example input %d has no name, or an invalid type or shape", i);
}

static void settle_dim(onnx_importer *im, name_table *sizes, const char *name, const int64_t *size, const char *input) {
    const int64_t *known = names_get(sizes, name);
    if (known && *known != *size)
        onnx_give_up(im->g, KN_ERROR_INVALID, "dimension \"%s\" is %" PRId64 ", but %" PRId64 " in \"%s\"", name,
                     *known, *size, input);
    names_put(im->arena, sizes, name, (void *)size);
}

/* Exporters write these for any dimension that they know nothing about, so they do not make two sizes equal. */
static bool is_placeholder(const char *name) {
    static const char *const words[] = {"-1", "none", "null", "unk", "unknown", "dyn", "dynamic", "any"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (same_but_for_case(name, words[i])) return true;
    return !name[strspn(name, "?*_-. ")];
}

static void read_example_shape(onnx_importer *im, name_table *sizes, const kn_onnx_input *input,
                               const kn_shape *given) {
    bool fits = input->shape.rank < 0 || input->shape.rank == given->rank;
    for (int d = 0; fits && d < input->shape.rank; d++) {
        fits = input->shape.dims[d] < 0 || input->shape.dims[d] == given->dims[d];
        const char *name = input->dim_names[d];
        if (name && !is_placeholder(name)) settle_dim(im, sizes, name, &given->dims[d], input->name);
    }
    if (!fits)
        onnx_give_up(im->g, KN_ERROR_INVALID, "input \"%s\" is given as %s, but the model needs %s", input->name,
                     dtype_describe(input->dtype, given->rank, given->dims).text,
                     dtype_describe(input->dtype, input->shape.rank, input->shape.dims).text);
}

static name_table named_sizes(onnx_importer *im) {
    name_table sizes = {0};
    for (int i = 0; i < im->options.dim_count; i++)
        settle_dim(im, &sizes, im->options.dims[i].name, &im->options.dims[i].size, "the options");
    EACH (input, im->model->graph->inputs) {
        const kn_tensor *example = example_of(im, input->declared.name);
        if (example && !input->unsupported) read_example_shape(im, &sizes, &input->declared, &example->shape);
    }
    return sizes;
}

static bool close_shape(const name_table *sizes, const kn_onnx_input *input, kn_shape *shape, kn_error *error) {
    *shape = input->shape;
    if (shape->rank < 0)
        return error_set(error, KN_ERROR_INVALID, "input \"%s\" has no declared shape: supply the input", input->name);
    for (int d = 0; d < shape->rank; d++) {
        const char *name = input->dim_names[d];
        const int64_t *size = name ? names_get(sizes, name) : NULL;
        if (size) shape->dims[d] = *size;
        if (shape->dims[d] >= 0) continue;
        if (name)
            return error_set(error, KN_ERROR_INVALID,
                             "dimension \"%s\" of input \"%s\" is open: give its size, or supply the input", name,
                             input->name);
        return error_set(error, KN_ERROR_INVALID,
                         "dimension %d of input \"%s\" is open and has no name: supply the input", d, input->name);
    }
    return true;
}

static void refuse_if_unsupported(onnx_importer *im, const onnx_value *input) {
    if (input->unsupported)
        onnx_note_refusal(im, "input", NULL, "\"%s\" has type %s", input->declared.name, input->unsupported);
}

static ir_node *add_input(onnx_importer *im, const name_table *sizes, const onnx_value *value) {
    const kn_onnx_input *input = &value->declared;
    const kn_tensor *example = example_of(im, input->name);
    kn_shape shape = example ? example->shape : KN_SCALAR;
    refuse_if_unsupported(im, value);
    if (value->unsupported ||
        (!example && !close_shape(sizes, input, &shape, im->open_input.status ? NULL : &im->open_input)))
        return &im->g->poison;
    ir_node *x = ir_declare(im->g, IR_INPUT, input->name, input->dtype, shape.rank, shape.dims);
    if (example && example->data) ir_map_put(&im->examples, x, (void *)example);
    return x;
}

static void bind_input(onnx_scope *scope, const name_table *sizes, const onnx_value *value) {
    ir_node *x = add_input(scope->importer, sizes, value);
    if (value->narrow_bits && x != &x->graph->poison)
        onnx_bind_narrow_input(scope, value->declared.name, x, value->narrow_bits);
    else
        onnx_bind(scope, value->declared.name, x);
}

/* Equal constants are one node, so a name would stand for more than its own. */
static void name_inner_values(ir_graph *g, const onnx_scope *scope, const onnx_graph *graph) {
    EACH (n, graph->nodes)
        EACH (name, n->outputs) {
            ir_node *value = *name ? names_get(&scope->values, name) : NULL;
            if (value && value->graph == g && value->op != IR_CONSTANT)
                LIST_PUSH(&g->arena, g->inner_values, ((ir_output){arena_string(&g->arena, name), value}));
        }
}

static void import(ir_graph *g, void *context) {
    onnx_importer *im = context;
    const onnx_graph *graph = im->model->graph;
    onnx_fixed_counts fixed = {.traced = {.arena = im->arena}};
    onnx_scope scope = {.importer = im, .opset = im->model->opset, .fixed = &fixed};
    check_options(im);
    onnx_plan_tensors(im);
    name_table sizes = named_sizes(im);
    EACH (input, im->model->inputs) bind_input(&scope, &sizes, input);
    EACH (input, graph->inputs)
        if (!names_get(&scope.values, input->declared.name) && example_of(im, input->declared.name))
            bind_input(&scope, &sizes, input);
    ir_node **outputs = onnx_add_graph(&scope, graph);
    g->origin = NULL;
    onnx_report_refusals(im);
    if (im->open_input.status) onnx_give_up(g, im->open_input.status, "%s", im->open_input.message);
    if (!graph->outputs.count) onnx_give_up(g, KN_ERROR_FORMAT, "the model has no outputs");
    name_inner_values(g, &scope, graph);
    EACH (output, graph->outputs) {
        ir_node *y = outputs[output_at];
        if (!output->unsupported && output->declared.dtype != y->dtype)
            onnx_give_up(g, KN_ERROR_FORMAT, "output \"%s\" is declared as %s, but its node gives %s",
                         output->declared.name, kn_dtype_name(output->declared.dtype), IR_TYPE(y));
        y = onnx_with_fixed_counts(&scope, y);
        EACH (assumption, im->assumptions) y = ir_check(y, assumption.holds, assumption.message);
        if (!names_get(&g->outputs_by_name, output->declared.name)) ir_add_output(g, output->declared.name, y);
    }
    if (im->extension) im->extension->add(&scope, im->extension->context);
}

static void search_for_refusals(ir_graph *g, void *context) {
    onnx_importer *im = context;
    onnx_scope scope = {.importer = im, .opset = im->model->opset, .searching = true};
    EACH (input, im->model->inputs) refuse_if_unsupported(im, input);
    EACH (input, im->model->graph->inputs) onnx_bind(&scope, input->declared.name, &g->poison);
    EACH (t, im->model->graph->initializers) onnx_bind(&scope, t->tensor.name, &g->poison);
    onnx_plan_tensors(im);
    onnx_add_graph(&scope, im->model->graph);
    g->origin = NULL;
    onnx_report_refusals(im);
}

static kn_graph *build(onnx_importer *im, void (*pass)(ir_graph *, void *), kn_error *error) {
    ir_graph *g = im->g = ir_graph_new();
    if (!g) {
        error_no_memory(error);
        return NULL;
    }
    im->nodes_left = ONNX_MOST_NODES;
    im->arena = im->examples.arena = im->origins.arena = im->values.arena = im->slopes.arena = &g->scratch;
    ir_guarded(g, pass, im);
    g->last_call = NULL;
    if (ir_graph_ok(g, error)) return g;
    ir_graph_free(g);
    return NULL;
}

bool onnx_is_importable(const kn_onnx *model, kn_error *error) {
    kn_graph *g = build(&(onnx_importer){.model = model, .options = KN_ONNX_DEFAULTS}, search_for_refusals, error);
    ir_graph_free(g);
    return g != NULL;
}

kn_graph *onnx_import(const kn_onnx *model, const kn_onnx_options *options, bool *examples_read, kn_error *error) {
    onnx_importer im = {.model = model, .options = KN_ONNX_DEFAULTS};
    im.examples_read = examples_read;
    if (!model) {
        error_null_handle(error, "model");
        return NULL;
    }
    if (!READ_OPTIONS(im.options, options)) {
        error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(options));
        return NULL;
    }
    return build(&im, import, error);
}

kn_graph *kn_onnx_import(const kn_onnx *model, const kn_onnx_options *options, kn_error *error) {
    return onnx_import(model, options, NULL, error);
}

kn_graph *onnx_import_extended(const kn_onnx *model, kn_onnx_options options, const onnx_extension *extension,
                               kn_error *error) {
    return build(&(onnx_importer){.model = model, .options = options, .extension = extension}, import, error);
}
