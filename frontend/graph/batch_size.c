/* From a finished graph to a new one with another batch size; passes/resize/ does the work. */
#include "frontend/nn/forms.h"
#include "kiln/batch.h"
#include "passes/resize/resize.h"
#include "runtime/weights.h"

kn_graph *kn_graph_with_batch(const kn_graph *graph, int64_t rows, int input_count, const char *const *inputs,
                              kn_error *error) {
    if (!kn_graph_ok(graph, error)) return NULL;
    ir_graph *g = ir_graph_new();
    if (!g) {
        error_no_memory(error);
        return NULL;
    }
    resizing request = {graph, rows, input_count, inputs, false};
    if (graph->stored) g->stored = weights_hold(graph->stored);
    g->training_is_set = graph->training_is_set;
    inherit_forms(g, graph);
    if (ir_guarded(g, resize_batch, &request)) return g;
    ir_graph_ok(g, error);
    if (error && request.refused) error->status = KN_ERROR_UNSUPPORTED;
    ir_graph_free(g);
    return NULL;
}
