/* The two halves of a data-parallel step. */
#include "frontend/graph/graft.h"
#include "frontend/ops/elementwise/complex.h"
#include "passes/transform/split_step.h"
#include <float.h>

static ir_node *marked(ir_node *x, const char *name) {
    return ir_add(x->graph, &(ir_node){.op = IR_RANK_MEAN, .operand_count = 1, .operands = &x, .name = name});
}

kn_value kn_mean_across_ranks(kn_value x, const char *name) {
    if (!BEGIN("mean_across_ranks", x)) return refused(x);
    x = settled(x);
    if (!name) return refuse(x, "a name is needed");
    if (!dtype_is_inexact(x->dtype)) return refuse(x, "%s is not floating or complex", IR_TYPE(x));
    if (x->graph->body_depth)
        return refuse(x, "a loop, branch or transformed function cannot exchange values; return the value from it");
    ir_node *real = marked(complex_part(ir_widen(x), 0), name);
    if (!dtype_is_complex(x->dtype)) return end_as(real, x->dtype);
    return end_op(from_parts(real, marked(complex_part(x, 1), name)));
}

static kn_graph *half_of(const kn_graph *step, step_half half, kn_error *error) {
    ir_graph *g = live_copy(step, error);
    if (!g) return NULL;
    ir_guarded(g, split_step, &half);
    if (ir_graph_ok(g, error)) return g;
    ir_graph_free(g);
    return NULL;
}

kn_graph *kn_step_gradients(const kn_graph *step, const kn_split_options *given, kn_error *error) {
    kn_split_options options = KN_SPLIT_DEFAULTS;
    if (!READ_OPTIONS(options, given))
        error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(given));
    else if (!(options.weight >= FLT_MIN && options.weight <= FLT_MAX))
        error_set(error, KN_ERROR_INVALID, "a rank's weight must be positive and finite, not %g", options.weight);
    else
        return half_of(step, (step_half){false, options.weight, options.loss}, error);
    return NULL;
}

kn_graph *kn_step_update(const kn_graph *step, kn_error *error) {
    return half_of(step, (step_half){.second = true}, error);
}
