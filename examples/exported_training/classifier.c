/* The model: two entries over one set of weights. */
#include "classifier.h"
#include "trainer.h"

static kn_value logits(kn_graph *g) {
    kn_value x = kn_div(kn_input(g, "images", KN_U8, KN_SHAPE(BATCH, PIXELS)), kn_scalar(g, 255));
    return kn_linear(kn_gelu(kn_linear(x, "hidden", 128)), "logits", CLASSES);
}

void classifier_entries(kn_graph **graphs, kn_entry *entries) {
    kn_graph *g = graphs[TRAIN] = kn_graph_new();
    kn_value scores = logits(g);
    kn_value loss = kn_mean(kn_softmax_cross_entropy(scores, kn_input(g, "labels", KN_U8, KN_SHAPE(BATCH))));
    kn_output("loss", loss);
    kn_adam(loss, kn_input(g, "rate", KN_F32, KN_SCALAR), NULL);
    entries[TRAIN] = (kn_entry){.name = "train", .graph = g};

    g = graphs[PREDICT] = kn_graph_new();
    kn_output("classes", kn_argmax_over(logits(g), KN_AXES(1), false));
    entries[PREDICT] = (kn_entry){.name = "predict", .graph = g};
}

kn_compile_options classifier_options(void) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.matmul = KN_MATMUL_GENERATED;
    return options;
}
