/* The two halves of a data-parallel step. */
#include "frontend/transform/data_parallel.h"
#include "frontend/graph/graft.h"
#include "frontend/ops/elementwise/complex.h"
#include "passes/transform/split_step.h"
#include <float.h>

static ir_node *marked(ir_node *x, const char *name, ir_node *loss) {
    ir_node *operands[] = {x, loss ? loss : x};
    return ir_add(x->graph, &(ir_node){.op = IR_RANK_MEAN, .operand_count = 2, .operands = operands, .name = name});
}

static ir_node *mark_parts(ir_node *x, const char *name, ir_node *loss) {
    if (x->graph->body_depth)
        return ir_fail(x->graph,
                       "a loop, branch or transformed function cannot exchange values; return the value from it");
    ir_node *real = marked(complex_part(x, 0), name, loss);
    return dtype_is_complex(x->dtype) ? from_parts(real, marked(complex_part(x, 1), name, loss)) : real;
}

ir_node *gradient_across_ranks(ir_node *gradient, const char *name, ir_node *loss) {
    return mark_parts(gradient, name, loss ? loss : ir_full(gradient->graph, KN_BOOL, IR_NO_DIMS, 0));
}

kn_value kn_mean_across_ranks(kn_value x, const char *name) {
    if (!BEGIN("mean_across_ranks", x)) return refused(x);
    x = settled(x);
    if (!name) return refuse(x, "a name is needed");
    if (!dtype_is_inexact(x->dtype)) return refuse(x, "%s is not floating or complex", IR_TYPE(x));
    return end_as(mark_parts(ir_widen(x), name, NULL), x->dtype);
}

static kn_graph *half_of(const kn_graph *step, step_half half, kn_error *error) {
    ir_graph *g = live_copy(step, error);
    if (!g) return NULL;
    ir_guarded(g, split_step, &half);
    if (ir_graph_ok(g, error)) return g;
    if (error && half.refused && error->status == KN_ERROR_INVALID) error->status = KN_ERROR_UNSUPPORTED;
    ir_graph_free(g);
    return NULL;
}

kn_graph *kn_step_gradients(const kn_graph *step, const kn_split_options *given, kn_error *error) {
    kn_split_options options = KN_SPLIT_DEFAULTS;
    if (!READ_OPTIONS(options, given))
        error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(given));
    else if (!(options.weight >= FLT_MIN && options.weight <= FLT_MAX))
        error_set(error, KN_ERROR_INVALID, "a rank's weight must be positive and finite, not %g", options.weight);
    else if ((unsigned)options.combine > KN_RANKS_ADDED)
        error_set(error, KN_ERROR_INVALID, "the option `combine` is out of range");
    else
        return half_of(step,
                       (step_half){false, options.weight, options.loss, (rank_rule)options.combine, options.input_count,
                                   options.inputs, false},
                       error);
    return NULL;
}

kn_graph *kn_step_update(const kn_graph *step, kn_error *error) {
    return half_of(step, (step_half){.second = true}, error);
}
