/* From a parsed model to a graph: the steps of an import, and the outputs. */
#include "frontend/graph/lengths.h"
#include "frontend/onnx/importer.h"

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
    onnx_scope scope = {.importer = im, .opset = im->model->opset, .fixed = &fixed, .measured = &(ir_list){0}};
    onnx_add_inputs(&scope);
    onnx_plan_tensors(im);
    ir_node **outputs = onnx_add_graph(&scope, graph);
    g->origin = NULL;
    onnx_report_refusals(im);
    if (im->open_input.status) onnx_give_up(g, im->open_input.status, "%s", im->open_input.message);
    if (!graph->outputs.count) onnx_give_up(g, KN_ERROR_FORMAT, "the model has no outputs");
    name_inner_values(g, &scope, graph);
    onnx_check_measured(&scope, graph->outputs.count, outputs);
    EACH (output, graph->outputs) {
        ir_node *y = outputs[output_at];
        if (!output->unsupported && output->declared.dtype != y->dtype)
            onnx_give_up(g, KN_ERROR_FORMAT, "output \"%s\" is declared as %s, but its node gives %s",
                         output->declared.name, kn_dtype_name(output->declared.dtype), IR_TYPE(y));
        y = onnx_with_fixed_counts(&scope, y);
        EACH (assumption, im->assumptions) y = ir_check(y, assumption.holds, assumption.message);
        if (im->windows_fit) y = ir_check(y, im->windows_fit, TOO_SHORT_FOR_A_WINDOW);
        if (names_get(&g->outputs_by_name, output->declared.name)) continue;
        ir_add_output(g, output->declared.name, y);
        add_shape_output(output->declared.name, y);
    }
    if (im->extension) im->extension->add(&scope, im->extension->context);
}

static void search_for_refusals(ir_graph *g, void *context) {
    onnx_importer *im = context;
    onnx_scope scope = {.importer = im, .opset = im->model->opset, .searching = true};
    EACH (input, im->model->inputs) onnx_refuse_unsupported_input(im, input);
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
    im->spans.arena = im->elements.arena = im->arena;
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
