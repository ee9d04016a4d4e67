/* Run by the build: exports the models that linked_models.c uses into the current folder. */
#include "tests/export/making.h"
#include "tests/export/models.h"

int main(void) {
    kn_graph *train = small_mlp_step(), *predict = kn_graph_new(), *cell = recurrent_cell();
    kn_output("logits", small_mlp(predict, 1));
    const kn_entry entries[] = {{.name = "train", .graph = train}, {.name = "predict", .graph = predict}};
    check(kn_export_entries(2, entries, "mlp.o", NULL, &error));
    export_one(wide_product(), "wide.o", NULL);
    export_one(with_extern(NULL), "outside.o", NULL);

    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.weights_path = "counter.safetensors";
    export_one(imported_counter(), "counter.o", &options);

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
