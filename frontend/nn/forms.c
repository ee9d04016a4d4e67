#include "frontend/nn/forms.h"

static void check_forms(ir_graph *g) {
    if (!g->has_optimizer || !g->formless_layer) return;
    kn_error layer;
    ir_locate(&layer, KN_ERROR_INVALID, g->formless_layer, "this layer was added to its graph before any such call");
    ir_fail(g,
            "to be trained, dropout and batch norm need kn_set_training(graph, true) before them, or false to keep "
            "their inference form (%s)",
            layer.message);
}

bool takes_training_form(ir_graph *g) {
    if (!g->training && !g->training_is_set && !g->formless_layer) g->formless_layer = g->origin;
    check_forms(g);
    return g->training;
}

void note_optimizer(ir_graph *g) {
    g->has_optimizer = true;
    check_forms(g);
}

void inherit_forms(ir_graph *g, const ir_graph *source) {
    if (source->formless_layer && !g->formless_layer) g->formless_layer = ir_add_origin(g, *source->formless_layer);
    g->has_optimizer |= source->has_optimizer;
    check_forms(g);
}
