#include "tests/support/exported.h"
#include "frontend/export/exporter.h"
#include "tests/support/expect.h"

/* Whether the name is like those in libgcc and compiler-rt, and the target has cause to call one. The long tests link
 * with that library alone. */
static bool is_compiler_helper(const target *t, const char *symbol) {
    if (t->system == OS_WINDOWS) return strstr(symbol, "chkstk") || strcmp(symbol, "_fltused") == 0;
    if (t->architecture == ARCH_ARM) return after_prefix(symbol, "__aeabi_") && !strstr(symbol, "mem");
    return t->architecture == ARCH_RISCV && t->pointer_bytes == 4 && after_prefix(symbol, "__");
}

/* On wasm32 the linker defines these. */
static bool is_allowed(const exporter *e, const char *symbol) {
    static const char *const always[] = {"memcpy",
                                         "memmove",
                                         "memset",
                                         "__stack_pointer",
                                         "__memory_base",
                                         "__table_base",
                                         "__indirect_function_table",
                                         "_GLOBAL_OFFSET_TABLE_"};
    for (int i = 0; i < COUNT_OF(always); i++)
        if (strcmp(symbol, always[i]) == 0) return true;
    EACH (name, e->interface.externs)
        if (strcmp(symbol, name) == 0) return true;
    if (blas_function(symbol)) return e->driver.options.matmul != KN_MATMUL_GENERATED;
    return is_compiler_helper(&e->driver.target, symbol);
}

static bool export_as(exporter *e, const kn_graph *g, const char *triple, setting how, kn_error *error) {
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    compile.mode = how.mode;
    compile.matmul = how.matmul;
    compile.cpu = how.cpu;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.compile = &compile;
    options.target = triple;
    if (!exporter_init(e, &options, error)) return false;
    e->driver.target.chaos = how.chaos;
    if (!exporter_run(e, 1, &(kn_entry){.name = "run", .graph = g}, "model.o", error)) return false;
    EACH (symbol, e->interface.imports)
        if (!is_allowed(e, symbol))
            return error_set(error, KN_ERROR_RUN, "the object for %s (%s) needs \"%s\"", e->driver.target.triple,
                             e->driver.target.cpu, symbol);
    return true;
}

bool imports_are_allowed(const kn_graph *g, const char *triple, const char *cpu, kn_error *why) {
    exporter e;
    bool ok = export_as(&e, g, triple, (setting){.matmul = KN_MATMUL_GENERATED, .cpu = cpu}, why);
    exporter_free(&e);
    return ok;
}

static jit *load(exporter *e, const kn_graph *g, kn_error *error) {
    jit_symbol symbols[MOST_TENSORS];
    int count = 0;
    EACH (name, e->interface.imports) {
        const ir_extern *given = ir_find_extern(g, name);
        any_function function = given ? given->function : blas_function(name);
        if (blas_function(name) && !blas_prepare((size_t)kn_available_cores(), error)) return NULL;
        if (function) symbols[count++] = (jit_symbol){name, (uintptr_t)function};
    }
    return jit_load(&(object_set){1, {e->object}}, count, symbols, error);
}

static bool succeeded(const exporter *e, int status, kn_error *error) {
    if (status < 0) return error_set(error, KN_ERROR_RUN, "the object returned %d", status);
    return !status || error_set(error, KN_ERROR_RUN, "%s", e->interface.failures.items[status - 1]);
}

static bool set_up(const exporter *e, jit *code, void **instance, kn_error *error) {
    int (*init_weights)(void **, uint64_t) = (int (*)(void **, uint64_t))jit_find(code, "model_init_weights", error);
    if (!init_weights) return false;
    int (*init_state)(void **, uint64_t) = (int (*)(void **, uint64_t))jit_find(code, "model_init_state", error);
    int (*prepare)(void **) = (int (*)(void **))jit_find(code, "model_prepare", error);
    if (!succeeded(e, init_weights(instance, 0), error) || !succeeded(e, init_state(instance, 0), error)) return false;
    EACH (v, e->signature.variables[INSTANCE_WEIGHTS]) {
        const kn_tensor *stored = kn_weights_find(v->stored, v->tensor.name);
        if (stored)
            dtype_convert((char *)instance[INSTANCE_WEIGHTS] + v->placed.at.offset, v->tensor.dtype, stored->data,
                          stored->dtype, kn_shape_size(stored->shape));
    }
    return succeeded(e, prepare(instance), error);
}

/* A runner's sets have the stored variables first. */
static void copy_variables(const exporter *e, void **instance, tensors *results) {
    for (int kind = 0; kind < 2; kind++)
        for (int stored = 1; stored >= 0; stored--)
            EACH (v, e->signature.variables[kind])
                if ((v->stored != NULL) == stored)
                    memcpy(add_tensor(results, v->tensor.name, v->tensor.dtype, v->tensor.shape),
                           (char *)instance[kind] + v->placed.at.offset, tensor_bytes(&v->tensor));
}

typedef int indexed(void **, const void *const *, void *const *);

static bool run_loaded(const exporter *e, jit *code, void **instance, const tensors *inputs, int runs, tensors *results,
                       kn_error *error) {
    const void *in[MOST_TENSORS];
    void *out[MOST_TENSORS];
    for (int i = 0; inputs && i < inputs->count; i++) in[i] = inputs->at[i].data;
    EACH (t, e->signature.entries.items[0].outputs)
        out[t_at] = memset(add_tensor(results, t.name, t.dtype, t.shape), 0xf7, tensor_bytes(&t));
    if (!set_up(e, code, instance, error)) return false;
    indexed *run = (indexed *)jit_find(code, "model_run_indexed", error);
    bool ok = true;
    for (int i = 0; ok && i < runs; i++) ok = succeeded(e, run(instance, in, out), error);
    copy_variables(e, instance, results);
    return ok;
}

bool run_exported(const kn_graph *g, setting how, const tensors *inputs, int runs, tensors *results, kn_error *error) {
    exporter e;
    results->count = 0;
    jit *code = export_as(&e, g, NULL, how, error) ? load(&e, g, error) : NULL;
    kn_parallel parallel = kn_thread_pool(how.threads ? how.threads : 1);
    void *instance[INSTANCE_FIELDS] = {[INSTANCE_PARALLEL] = how.threads > 1 ? &parallel : NULL};
    for (int i = 0; i < INSTANCE_WORKSPACE; i++) instance[i] = memory_alloc((size_t)e.interface.block_bytes[i]);
    instance[INSTANCE_WORKSPACE] =
        memory_alloc((size_t)e.interface.workspace.fixed + (size_t)e.interface.workspace.per_worker * parallel.workers);
    bool ok = code && run_loaded(&e, code, instance, inputs, runs, results, error);
    for (int i = 0; i <= INSTANCE_WORKSPACE; i++) kn_free(instance[i]);
    jit_free(code);
    exporter_free(&e);
    return ok;
}

static bool run_embedded(const exporter *e, jit *code, const tensors *inputs, tensors *results, kn_error *error) {
    void *instance[INSTANCE_FIELDS] = {0}, *out[MOST_TENSORS];
    const void *in[MOST_TENSORS];
    for (int i = 0; i < INSTANCE_WORKSPACE; i++) instance[i] = memory_alloc((size_t)e->interface.block_bytes[i]);
    instance[INSTANCE_WORKSPACE] =
        memory_alloc((size_t)(e->interface.workspace.fixed + e->interface.workspace.per_worker));
    for (int i = 0; i < inputs->count; i++) in[i] = inputs->at[i].data;
    EACH (t, e->signature.entries.items[0].outputs) out[t_at] = add_tensor(results, t.name, t.dtype, t.shape);

    int (*init)(void **, uint64_t) = (int (*)(void **, uint64_t))jit_find(code, "model_init", error);
    indexed *run = (indexed *)jit_find(code, "model_run_indexed", error);
    bool ok = succeeded(e, init(instance, 0), error) && succeeded(e, run(instance, in, out), error);
    for (int i = 0; i <= INSTANCE_WORKSPACE; i++) kn_free(instance[i]);
    return ok;
}

bool run_as_microcontroller(const kn_graph *g, int64_t ram_budget, const tensors *inputs, tensors *results,
                            kn_error *error) {
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.target = "thumbv7m-none-eabi";
    options.embed_weights = true;
    options.ram_budget = ram_budget;
    exporter e;
    target here, *t = &e.driver.target;
    bool ok = exporter_init(&e, &options, error) && target_describe(&here, NULL, NULL, error);
    if (ok) { /* only what decides the instructions is this machine's */
        t->architecture = here.architecture;
        t->system = here.system;
        t->pointer_bytes = here.pointer_bytes;
        memcpy(t->triple, here.triple, sizeof t->triple);
        memcpy(t->cpu, here.cpu, sizeof t->cpu);
        memcpy(t->features, here.features, sizeof t->features);
    }

    results->count = 0;
    ok = ok && exporter_run(&e, 1, &(kn_entry){.name = "run", .graph = g}, "model.o", error);
    jit *code = ok ? load(&e, g, error) : NULL;
    ok = code && run_embedded(&e, code, inputs, results, error);
    jit_free(code);
    exporter_free(&e);
    return ok;
}

void expect_export_matches(const kn_graph *g) {
    static const char *const targets[][2] = {
        {"x86_64", "x86-64"}, {"aarch64", NULL}, {"wasm32", NULL}, {"thumbv7em-none-eabihf", NULL}};
    kn_error error;
    if (!kn_graph_ok(g, &error)) fail_msg("%s", error.message);
    tensors inputs = random_inputs(g, 7), want, got;
    if (!run_graph(g, FUSED, &inputs, 2, &want, &error)) fail_msg("%s", error.message);
    if (!run_exported(g, FUSED, &inputs, 2, &got, &error)) fail_msg("exported: %s", error.message);
    if (!results_agree(&want, &got, 0, &error)) fail_msg("exported: %s", error.message);
    assert_true(same_bits(&want, &got));
    for (int i = 0; i < COUNT_OF(targets); i++)
        if (!imports_are_allowed(g, targets[i][0], targets[i][1], &error)) fail_msg("%s", error.message);
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
}
