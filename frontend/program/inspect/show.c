/* Each stage of compilation as text. */
#include "frontend/program/inspect/inspect.h"
#include "ir/text/print.h"

static bool show_compiled(text *out, driver *d, const kn_graph *graph, kn_stage stage, kn_error *error) {
    signature s = {0};
    code emitted = {0};
    d->prefix = "entry.";
    if (d->options.mode == KN_REFERENCE) d->options.mode = KN_FUSED;
    bool ok = driver_run(d, &s, 1, &(kn_entry){.name = "run", .graph = graph}, error);
    if (ok && stage == KN_STAGE_SIMPLIFIED) ir_print(out, s.entries.items[0].graph);
    if (ok && stage == KN_STAGE_KERNELS) print_plan(out, s.entries.items[0].plan);
    if (ok && stage == KN_STAGE_LOOPS) lir_print(out, &d->module);
    if (ok && stage == KN_STAGE_DOT) ok = print_dot(out, s.entries.items[0].plan, error);
    if (ok && (stage == KN_STAGE_LLVM || stage == KN_STAGE_ASSEMBLY))
        ok = emit_module(&d->module, stage == KN_STAGE_LLVM ? CODE_LLVM : CODE_ASSEMBLY, &emitted, error);
    if (emitted.bytes) text_append(out, emitted.bytes, emitted.size);
    kn_free(emitted.bytes);
    signature_free(&s);
    driver_free(d);
    return ok;
}

char *kn_show(const kn_graph *graph, kn_stage stage, const kn_compile_options *options, kn_error *error) {
    text out = {0};
    driver d;
    if (!kn_graph_ok(graph, error) || !driver_init(&d, options, NULL, error)) return NULL;
    if ((unsigned)stage > KN_STAGE_DOT) {
        error_set(error, KN_ERROR_INVALID, "there is no stage %d", (int)stage);
        return NULL;
    }
    if (stage == KN_STAGE_GRAPH) ir_print(&out, graph);
    if (stage != KN_STAGE_GRAPH && !show_compiled(&out, &d, graph, stage, error)) {
        kn_free(out.data);
        return NULL;
    }
    char *shown = text_finish(&out);
    if (!shown) error_no_memory(error);
    return shown;
}
