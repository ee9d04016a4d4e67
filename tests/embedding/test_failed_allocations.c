/* Any allocation may fail, anywhere in the public API:  test_failed_allocations [--deep] */
#include "tests/embedding/failures.h"
#include "tests/embedding/workloads.h"
#include "tests/files/scratch.h"
#include "tests/ops/table.h"
#include <glob.h>

static bool deep;

/* A scenario that fails nothing would pass for ever. */
static void survives(const char *name, scenario run, const void *context) {
    int failed = expect_failures_survived(name, run, context);
    print_message("%s: %d allocations failed in turn\n", name, failed);
    assert_true(failed > 0);
}

/* Frees the graph. */
static bool digest_built(uint64_t *digest, kn_graph *g, kn_error *error) {
    bool ok = g ? kn_graph_ok(g, error) : error_no_memory(error);
    if (ok) digest_bytes(digest, &g->node_count, sizeof g->node_count);
    kn_graph_free(g);
    return ok;
}

/* ---- Building ---- */

typedef struct typed_row {
    const op_row *row;
    kn_dtype dtype;
} typed_row;

static bool build_row(const void *context, uint64_t *digest, kn_error *error) {
    const typed_row *r = context;
    tensors inputs = {0};
    op_case c = {.graph = kn_graph_new(), .dtype = r->dtype, .shape = KN_SHAPE(3, 37), .inputs = &inputs};
    if (!c.graph) return error_no_memory(error);
    kn_value y = kn_output("y", r->row->build(&c)), xs[MOST_OPERANDS], results[MOST_OPERANDS];
    int count = inexact_operands(&c, xs);
    if (count && !c.extreme && dtype_is_inexact(y->dtype)) {
        kn_vjp(1, &y, &y, count, xs, results);
        kn_jvp(1, &y, count, xs, xs, results);
    }
    free_tensors(&inputs);
    return digest_built(digest, c.graph, error);
}

extern const op_row rows_algebra[], rows_elementwise[], rows_nn[], rows_structure[];

static void every_op_and_its_derivatives(void **state) {
    (void)state;
    const op_row *const tables[] = {rows_algebra, rows_elementwise, rows_nn, rows_structure};
    const kn_dtype types[] = {KN_F32, KN_C64, KN_I32, KN_F16, KN_BOOL};
    int failed = 0;
    for (int t = 0; t < COUNT_OF(tables); t++)
        for (const op_row *row = tables[t]; row->name; row++)
            for (int i = 0; i < COUNT_OF(types); i++)
                if (row->types & ir_type_class(types[i]))
                    failed += expect_failures_survived(row->name, build_row, &(typed_row){row, types[i]});
    print_message("ops: %d allocations failed in turn\n", failed);
    assert_true(failed > 500);
}

static bool build_models(const void *unused, uint64_t *digest, kn_error *error) {
    (void)unused;
    return digest_built(digest, training_step(), error) && digest_built(digest, transformations(), error);
}

static bool resize(const void *g, uint64_t *digest, kn_error *error) {
    kn_graph *resized = kn_graph_with_batch(g, 7, 0, NULL, error);
    return resized && digest_built(digest, resized, error);
}

static bool split(const void *step, uint64_t *digest, kn_error *error) {
    kn_graph *first = kn_step_gradients(step, NULL, error);
    if (!first || !digest_built(digest, first, error)) return false;
    kn_graph *second = kn_step_update(step, error);
    return second && digest_built(digest, second, error);
}

static void transformations_and_optimizers(void **state) {
    (void)state;
    survives("building", build_models, NULL);
    kn_graph *g = classifier(false), *one_row = kn_graph_with_batch(g, 1, 0, NULL, &why);
    survives("resizing", resize, g);
    survives("resizing from one row", resize, one_row);
    kn_graph_free(one_row);
    kn_graph_free(g);
    survives("splitting a step", split, g = training_step());
    kn_graph_free(g);
}

/* ---- Compiling and running ---- */

typedef struct compilation {
    kn_graph *graph;
    kn_compile_options options;
    kn_stage stage;
} compilation;

static bool show(const void *context, uint64_t *digest, kn_error *error) {
    const compilation *c = context;
    return digest_text(digest, kn_show(c->graph, c->stage, &c->options, error));
}

static bool compile_and_run(const void *context, uint64_t *digest, kn_error *error) {
    const compilation *c = context;
    return digest_graph(digest, c->graph, &c->options, error);
}

/* Too large to run often, but planned with narrowed loops, packed weights and partial sums. */
static kn_graph *long_sequences(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_linear(kn_input(g, "x", KN_F32, KN_SHAPE(1, 4, 512, 64)), "projection", 64);
    kn_attention_options causal = KN_ATTENTION_DEFAULTS;
    causal.causal = true;
    kn_output("y", kn_sum(kn_attention(x, x, x, &causal)));
    kn_output("total", kn_sum(kn_input(g, "many", KN_F32, KN_SHAPE(1 << 22))));
    return g;
}

static void every_pass(void **state) {
    (void)state;
    kn_graph *const graphs[] = {wide_layers(),   classifier(true),  assorted_stages(),
                                training_step(), transformations(), long_sequences()};
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        compilation c = {graphs[i], KN_COMPILE_DEFAULTS, KN_STAGE_LOOPS};
        if (!i) c.options.matmul = KN_MATMUL_BLAS;
        survives("passes", show, &c);
        c.options.mode = KN_EAGER;
        for (c.stage = KN_STAGE_GRAPH; (deep || !i) && c.stage <= KN_STAGE_DOT; c.stage++)
            if (!i || c.stage < KN_STAGE_LLVM || c.stage == KN_STAGE_DOT) expect_failures_survived("stages", show, &c);
        c.options.mode = KN_REFERENCE;
        if (i && i < COUNT_OF(graphs) - 1) expect_failures_survived("reference", compile_and_run, &c);
        kn_graph_free(graphs[i]);
    }
}

static bool go_on(const kn_tensor *value, void *context) {
    (void)value, (void)context;
    return true;
}

static bool fill_and_use_cache(const void *context, uint64_t *digest, kn_error *error) {
    glob_t entries;
    if (glob("cache/*", 0, NULL, &entries) == 0) unlink(entries.gl_pathv[0]);
    globfree(&entries);
    bool ok = true;
    for (int pass = 0; ok && pass < 2; pass++) ok = compile_and_run(context, digest, error);
    return ok;
}

static void code_generation_and_the_cache(void **state) {
    (void)state;
    compilation c = {kn_graph_new(), KN_COMPILE_DEFAULTS, KN_STAGE_GRAPH};
    kn_output("y", kn_tap(kn_square(kn_input(c.graph, "x", KN_F32, KN_SCALAR)), "square"));
    c.options.check_finite = c.options.profile = true;
    c.options.tap = go_on;
    survives("watched program", compile_and_run, &c);
    c.options = (kn_compile_options)KN_COMPILE_DEFAULTS;
    c.options.cache = true;
    c.options.cache_folder = "cache";
    survives("cache", fill_and_use_cache, &c);
    kn_graph_free(c.graph);
}

static bool bind_and_run(kn_runner *runner, uint64_t *digest, kn_error *error) {
    static _Alignas(float) const char zeros[1 + sizeof(float[128][128])];
    kn_binding *binding = kn_binding_new(runner, NULL, error);
    bool ok = kn_bind(binding, KN_INPUTS, &(kn_tensor){"x", KN_F32, KN_SHAPE(128, 128), zeros + 1}, error) &&
              kn_binding_run(binding, error);
    if (ok) digest_bytes(digest, kn_binding_output(binding, "y")->data, sizeof zeros - 1);
    kn_binding_free(binding);
    return ok;
}

/* The set outlives a failure, and serves the second attempt. */
static bool start_runner(const void *program, uint64_t *digest, kn_error *error) {
    static const double bias[128] = {1};
    kn_weights *weights = kn_weights_new(1);
    bool ok = weights ? kn_weights_set(weights, &(kn_tensor){"second.bias", KN_F64, KN_SHAPE(128), bias}, error)
                      : error_no_memory(error);
    kn_runner *runner = NULL;
    for (int attempt = 0; ok && !runner && attempt < 2; attempt++)
        runner = kn_runner_new((kn_program *)program, weights, error);
    ok = runner && kn_runner_reset(runner, error) && bind_and_run(runner, digest, error);
    kn_runner_free(runner);
    kn_weights_free(weights);
    return ok;
}

static void runners_and_bindings(void **state) {
    (void)state;
    kn_graph *g = wide_layers();
    kn_value runs = kn_state("runs", kn_zeros(g, KN_I32, KN_SCALAR));
    kn_add_assign(runs, kn_integer(g, 1));
    kn_program *program = compile_as(g, (setting){.matmul = KN_MATMUL_GENERATED}, &why);
    EXPECT_OK(program);
    survives("runner", start_runner, program);
    kn_program_free(program);
    kn_graph_free(g);
}

/* ---- Files ---- */

static bool digest_file(uint64_t *digest, const char *path, kn_error *error) {
    file_contents contents;
    if (!file_read(path, &contents, error)) return false;
    digest_bytes(digest, contents.data, contents.size);
    file_release(&contents);
    return true;
}

/* It has a parameter and a state that came with it, a parameter to initialise, and a symbol to import. */
static kn_graph *exported_model(void) {
    kn_graph *g = kn_graph_load(SOURCE_DIR "/tests/files/sample.kiln", &why);
    kn_value bias = kn_parameter("bias", kn_ones(g, KN_F32, KN_SHAPE(3)));
    kn_extern_options call = KN_EXTERN_DEFAULTS;
    call.operand_count = 1;
    call.operands = &bias;
    kn_output("negated", kn_extern(g, "negate", NULL, NULL, &call, (kn_value[1]){0}));
    kn_weights *weights = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(weights, &(kn_tensor){"w", KN_F32, KN_SHAPE(3), (float[]){1, 2, 3}}, &why) &&
              kn_weights_set(weights, &(kn_tensor){"runs", KN_F32, KN_SCALAR, (float[]){4}}, &why) &&
              kn_graph_set_weights(g, weights, &why));
    kn_weights_free(weights);
    return g;
}

static bool export(const void *g, uint64_t *digest, kn_error *error) {
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.embed_weights = true;
    options.weights_path = "model.safetensors";
    const kn_entry entries[] = {{"step", g, NULL, 0}, {"look", g, (const char *[]){"y"}, 1}};
    return kn_export_entries(COUNT_OF(entries), entries, "model.o", &options, error) &&
           digest_file(digest, "model.o", error) && digest_file(digest, "model.h", error) &&
           digest_file(digest, "model.safetensors", error);
}

static bool use_tensor_files(const void *unused, uint64_t *digest, kn_error *error) {
    (void)unused;
    static const double data[4] = {1, 2, 3, 4};
    static const kn_slot table[] = {{"w", "f32", 1, {3}, 0, sizeof(float[3])}, {0}};
    const kn_tensor given[] = {{"w", KN_F64, KN_SHAPE(3), data}, {"z", KN_C128, KN_SHAPE(2), data}};
    float block[3];
    kn_weights *weights = kn_weights_new(0), *state = kn_weights_new(0);
    bool ok = ((weights && state) || error_no_memory(error)) && kn_tensors_save(2, given, "t", error) &&
              kn_weights_load(weights, "t", error) && kn_weights_restore(weights, "t", error) &&
              kn_tensors_save(1, given, "t.npy", error) && kn_weights_load_as(state, "s", "t.npy", error) &&
              kn_weights_load(state, "columns.npy", error) && kn_weights_set_metadata(weights, "k", "v", error) &&
              kn_checkpoint_save(weights, state, NULL, "c", error) &&
              kn_checkpoint_load(weights, state, NULL, "c", error) && kn_block_load(block, table, "t", error) &&
              kn_block_to_weights(block, table, state, error) && kn_block_save(block, table, "b", error) &&
              digest_file(digest, "c", error) && digest_file(digest, "b", error);
    digest_set(digest, weights);
    digest_set(digest, state);
    kn_weights_free(weights);
    kn_weights_free(state);
    return ok;
}

static bool call_loaded(const void *unused, uint64_t *digest, kn_error *error) {
    (void)unused;
    static const double data[1000] = {1};
    kn_graph *sample = kn_graph_load(SOURCE_DIR "/tests/files/sample.kiln", error), *back = NULL;
    kn_graph *caller = kn_graph_new();
    kn_weights *weights = kn_weights_new(0);
    bool ok = sample && ((caller && weights) || error_no_memory(error)) &&
              kn_weights_set(weights, &(kn_tensor){"w", KN_F64, KN_SHAPE(3), data}, error) &&
              kn_graph_set_weights(sample, weights, error);
    if (ok) {
        kn_output("y", kn_call(caller, sample, 1, (kn_value[]){kn_input(caller, "x", KN_F32, KN_SHAPE(2, 3))}, NULL));
        kn_output("large", kn_constant(caller, KN_F64, KN_SHAPE(COUNT_OF(data)), data));
        ok = kn_graph_save(caller, "g.kiln", error) && (back = kn_graph_load("g.kiln", error)) &&
             digest_text(digest, kn_graph_text(back, error)) &&
             digest_graph(digest, back, &(kn_compile_options){.size = sizeof(kn_compile_options), KN_REFERENCE}, error);
    }
    kn_weights_free(weights);
    kn_graph_free(sample);
    kn_graph_free(caller);
    kn_graph_free(back);
    return ok;
}

static bool parse(const void *source, uint64_t *digest, kn_error *error) {
    kn_graph *g = kn_graph_parse(source, strlen(source), error);
    bool ok =
        g && kn_graph_set_extern(g, "negate", negate, NULL, error) && digest_text(digest, kn_graph_text(g, error));
    kn_graph_free(g);
    return ok;
}

static void files_and_exports(void **state) {
    (void)state;
    static const char by_columns[] =
        "\x93NUMPY\1\0\x3a\0{'descr': '|u1', 'fortran_order': True, 'shape': (2, 2)} \nabcd";
    put_file("columns.npy", by_columns, sizeof by_columns - 1);
    survives("tensor files", use_tensor_files, NULL);
    survives("graph files", call_loaded, NULL);
    kn_graph *g = transformations();
    char *source = kn_graph_text(g, &why);
    survives("graph text", parse, source);
    kn_free(source);
    kn_graph_free(g);
    g = exported_model();
    survives("export", export, g);
    kn_graph_free(g);
}

static bool import(const void *path, uint64_t *digest, kn_error *error) {
    kn_onnx *model = kn_onnx_open(path, error);
    kn_graph *g = model ? kn_onnx_import(model, NULL, error) : NULL;
    kn_onnx_free(model);
    return g && digest_built(digest, g, error);
}

static bool save_and_check(const void *unused, uint64_t *digest, kn_error *error) {
    (void)unused;
    kn_compile_options reference = KN_COMPILE_DEFAULTS;
    reference.mode = KN_REFERENCE;
    kn_onnx *model = kn_onnx_open(MODELS_DIR "external.onnx", error);
    bool ok = model && kn_onnx_save(model, NULL, "saved.onnx", error) && digest_file(digest, "saved.onnx", error) &&
              kn_onnx_check(MODELS_DIR "network", &reference, NULL, error) == KN_ONNX_PASS;
    kn_onnx_free(model);
    return ok;
}

/* The nodes' names and the stored weights pass through each step, until training needs copies of the weights. */
static bool fine_tune(const void *unused, uint64_t *digest, kn_error *error) {
    (void)unused;
    kn_onnx *model = kn_onnx_open(MODELS_DIR "network/model.onnx", error);
    kn_onnx_options shapes = KN_ONNX_DEFAULTS;
    shapes.input_count = 1;
    shapes.inputs = &(kn_tensor){"x", KN_F32, KN_SHAPE(2, 3), NULL};
    kn_graph *imported = model ? kn_onnx_import(model, &shapes, error) : NULL;
    kn_graph *resized = imported ? kn_graph_with_batch(imported, 4, 0, NULL, error) : NULL;
    kn_graph *loaded = resized && kn_graph_save(resized, "net.kiln", error) ? kn_graph_load("net.kiln", error) : NULL;
    kn_graph *g = kn_graph_new();
    kn_weights *weights = kn_weights_new(0);
    bool ok =
        loaded && ((g && weights) || error_no_memory(error)) && kn_weights_load(weights, "net.kiln.safetensors", error);
    if (ok) {
        kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(4, 3));
        kn_sgd(kn_output("loss", kn_sum(kn_call(g, loaded, 1, &x, NULL))), kn_scalar(g, 0.125), NULL);
    }
    kn_program *program = ok ? compile_as(g, REFERENCE, error) : NULL;
    ok = digest_program(digest, program, weights, error);
    kn_program_free(program);
    kn_weights_free(weights);
    kn_graph *const graphs[] = {imported, resized, loaded, g};
    for (int i = 0; i < COUNT_OF(graphs); i++) kn_graph_free(graphs[i]);
    kn_onnx_free(model);
    return ok;
}

static bool be_refused(const void *path, uint64_t *digest, kn_error *error) {
    if (import(path, digest, error)) return error_set(error, KN_ERROR_RUN, "the model was imported");
    digest_bytes(digest, error->message, strlen(error->message));
    return error->status == KN_ERROR_UNSUPPORTED;
}

static void onnx_models(void **state) {
    (void)state;
    survives("ONNX cases", save_and_check, NULL);
    survives("fine-tuning", fine_tune, NULL);
    survives("refusals", be_refused, MODELS_DIR "refused/model.onnx");
    survives("opset 11", import, MODELS_DIR "opset_11/model.onnx");
    if (!deep) return;
    survives("opset 9", import, MODELS_DIR "opset_9/model.onnx");
    survives("opset 17", import, MODELS_DIR "opset_17/model.onnx");
    survives("opset 24", import, MODELS_DIR "opset_24/model.onnx");
}

/* A session outlives a failure, and serves the second attempt. */
static bool serve(const void *path, uint64_t *digest, kn_error *error) {
    kn_compile_options reference = KN_COMPILE_DEFAULTS;
    reference.mode = KN_REFERENCE;
    kn_session_options options = KN_SESSION_DEFAULTS;
    options.compile = &reference;
    options.weights = "weight.safetensors";
    options.most_programs = 2;

    kn_session *session = kn_session_open(path, &options, error);
    uint64_t first = 0;
    digest_session(&first, session, error);
    bool ok = digest_session(digest, session, error);
    kn_session_free(session);
    return ok;
}

static void sessions(void **state) {
    (void)state;
    const kn_tensor weight = {"weight", KN_F32, KN_SHAPE(2, 2), (float[]){0, 1, 1, 0}};
    EXPECT_OK(kn_tensors_save(1, &weight, "weight.safetensors", &why));
    survives("ONNX session", serve, SESSION_MODELS_DIR "projected.onnx");

    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2, 2)), shift = kn_input(g, "shift", KN_F32, KN_SHAPE(2, 2));
    kn_output("y", kn_add(kn_matmul(x, kn_loaded_parameter(g, "weight", KN_F32, weight.shape)), shift));
    EXPECT_OK(kn_graph_save(g, "projected.kiln", &why));
    kn_graph_free(g);
    survives("graph session", serve, "projected.kiln");
}

static bool quantize(const void *form, uint64_t *digest, kn_error *error) {
    float x[16];
    for (int i = 0; i < COUNT_OF(x); i++) x[i] = (float)(i % 5 - 1);
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    kn_quantize_options options = KN_QUANTIZE_DEFAULTS;
    compile.mode = KN_REFERENCE;
    options.compile = &compile;
    options.to = *(const kn_quantized_form *)form;
    options.data_count = 1;
    options.data = &(kn_tensor){"x", KN_F32, KN_SHAPE(1, 16), x};

    kn_onnx *model = kn_onnx_open(SOURCE_DIR "/tests/onnx/floating/nested.onnx", error);
    kn_quantize_report *report = model ? kn_onnx_quantize(model, &options, "quantized.onnx", error) : NULL;
    bool written = report != NULL;
    if (written) *digest += (uint64_t)report->bytes_after;
    kn_free(report);
    kn_onnx_free(model);
    return written;
}

static void quantizing(void **state) {
    (void)state;
    survives("int8", quantize, &(kn_quantized_form){KN_QUANTIZED_INT8});
    survives("int4", quantize, &(kn_quantized_form){KN_QUANTIZED_INT4});
}

static int set_up(void **state) {
    int status = enter_scratch(state);
    prepare_failures(deep ? 12 : 6, deep);
    return status;
}

int main(int argc, char **argv) {
    deep = argc > 1 && strcmp(argv[1], "--deep") == 0;
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_op_and_its_derivatives),
                                       cmocka_unit_test(transformations_and_optimizers),
                                       cmocka_unit_test(code_generation_and_the_cache),
                                       cmocka_unit_test(runners_and_bindings),
                                       cmocka_unit_test(files_and_exports),
                                       cmocka_unit_test(every_pass),
                                       cmocka_unit_test(onnx_models),
                                       cmocka_unit_test(quantizing),
                                       cmocka_unit_test(sessions)};
    return cmocka_run_group_tests(tests, set_up, leave_scratch);
}
