/* Run by the build: exports the models that linked_models.c uses into the current folder. */
#include "ir/graph/graph.h"
#include "tests/export/models.h"
#include <stdio.h>
#include <stdlib.h>

static kn_error error;

static void check(bool ok) {
    if (ok) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static void export_one(kn_graph *g, const char *path, const kn_export_options *options) {
    check(kn_export(g, path, options, &error));
    kn_graph_free(g);
}

/* As an importer makes it: its weight and its state have values, and no initialisers. */
static kn_graph *imported(void) {
    kn_graph *g = kn_graph_new();
    kn_value total = ir_declare(g, IR_STATE, "total", KN_F32, 1, (int64_t[]){2});
    kn_output("y", kn_assign(total, kn_add(total, kn_loaded_parameter(g, "step", KN_F32, KN_SHAPE(2)))));
    g->stored = kn_weights_new(0);
    check(kn_weights_set(g->stored, &(kn_tensor){"total", KN_F64, KN_SHAPE(2), (double[]){10, 20}}, &error));
    check(kn_weights_set(g->stored, &(kn_tensor){"step", KN_BF16, KN_SHAPE(2), (uint16_t[]){0x3f80, 0x4000}}, &error));
    return g;
}

int main(void) {
    kn_graph *train = small_mlp_step(), *predict = kn_graph_new(), *cell = recurrent_cell();
    kn_output("logits", small_mlp(predict, 1));
    const kn_entry entries[] = {{.name = "train", .graph = train}, {.name = "predict", .graph = predict}};
    check(kn_export_entries(2, entries, "mlp.o", NULL, &error));
    export_one(wide_product(), "wide.o", NULL);
    export_one(with_extern(NULL), "outside.o", NULL);

    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.weights_path = "counter.safetensors";
    export_one(imported(), "counter.o", &options);

    kn_program *program = kn_compile(cell, NULL, &error);
    kn_weights *weights = kn_weights_new(5);
    kn_runner *runner = kn_runner_new(program, weights, &error);
    check(runner != NULL);
    options.weights = weights;
    options.weights_path = "cell.safetensors";
    check(kn_export(cell, "cell.o", &options, &error));
    options.weights_path = NULL;
    options.embed_weights = true;
    export_one(cell, "frozen.o", &options);
    options.weights = NULL;
    export_one(wide_product(), "seeded.o", &options);
    kn_runner_free(runner);
    kn_weights_free(weights);
    kn_program_free(program);
    kn_graph_free(train);
    kn_graph_free(predict);
    return 0;
}
