/* Run by the build, without any driver: exports the models that linked_models.c uses into the current folder. */
#include "tests/cuda/export/models.h"
#include "tests/export/making.h"

int main(void) {
    kn_compile_options compile = for_cuda(KN_MATMUL_GENERATED);
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.compile = &compile;

    kn_graph *train = small_mlp_step(), *predict = kn_graph_new();
    kn_output("logits", small_mlp(predict, 1));
    const kn_entry entries[] = {{.name = "train", .graph = train}, {.name = "predict", .graph = predict}};
    check(kn_export_entries(2, entries, "mlp.o", &options, &error));
    kn_graph_free(train);
    kn_graph_free(predict);

    export_one(recurrent_cell(), "cell.o", &options);
    export_one(with_extern(NULL), "outside.o", &options);

    kn_graph *rows = doubled_rows(); /* for kiln_add_model */
    check(kn_graph_save(rows, "rows.kiln", &error));
    kn_graph_free(rows);

    options.weights_path = "counter.safetensors";
    export_one(imported_counter(), "counter.o", &options);

    options.weights_path = NULL;
    compile.matmul = KN_MATMUL_BLAS;
    export_one(wide_product(), "wide.o", &options);

    options.embed_weights = true;
    export_one(wide_product(), "frozen.o", &options);
    return 0;
}
