/* Batching a function: it is built for one sample, and every node that varies gets one more axis. */
#include "frontend/transform/function.h"
#include "passes/transform/transform.h"
#include <inttypes.h>

typedef struct mapping {
    kn_vmap_options options;
    ir_closure closure;
    kn_value *batches; /* for each argument, with the samples first; NULL if they share it */
} mapping;

static int axis_at(const int *axes, int index) { return axes ? axes[index] : 0; }

static void find_batches(ir_graph *g, kn_vmap_options *o, kn_value *batches) {
    for (int i = 0; i < o->operand_count && !ir_failed(g); i++) {
        if (axis_at(o->in_axes, i) == KN_UNMAPPED) continue;
        ir_node *x = at_full_precision(o->operands[i]);
        batches[i] = ir_move_axis(x, axis_of(x, axis_at(o->in_axes, i)), 0);
        if (o->samples < 0) o->samples = batches[i]->shape[0];
        if (batches[i]->shape[0] != o->samples)
            ir_fail(g, "operand %d is %s, with %" PRId64 " samples along axis %d instead of %" PRId64, i, IR_TYPE(x),
                    batches[i]->shape[0], axis_at(o->in_axes, i), o->samples);
    }
    if (o->samples < 0) ir_fail(g, "with no mapped operand, the number of samples is needed");
    batches[o->operand_count] = numbered_steps(g, o->samples, o->operand_count, batches);
}

static void map_results(ir_graph *g, void *context) {
    mapping *m = context;
    const ir_region *region = &m->closure.regions[0];
    ir_node **results = region->results;
    ir_node **given = ir_nodes(g, region->result_count);
    for (int i = 0; i < region->result_count; i++) {
        given[i] = results[i];
        results[i] = at_full_precision(given[i]);
    }
    ir_vary_streams(g, &m->closure);
    ir_node **batches =
        batch_values(g, m->options.samples, (paired){region->argument_count, region->arguments, m->batches},
                     region->result_count, results);
    for (int i = 0; i < region->result_count; i++) {
        int axis = axis_at(m->options.out_axes, i);
        if (axis == KN_UNMAPPED && batches[i])
            ir_fail(g, "result %d differs from sample to sample, so it cannot be KN_UNMAPPED", i);
        if (axis != KN_UNMAPPED) {
            ir_node *batch = or_repeated(batches[i], results[i], m->options.samples);
            batch = ir_with_length(batch, 0, ir_length_of(m->batches[m->options.operand_count], 0));
            results[i] = ir_move_axis(batch, 0, axis_of(batch, axis));
        }
        results[i] = weak_like(results[i], given[i]);
    }
}

kn_value kn_vmap(kn_graph *g, kn_function function, void *context, const kn_vmap_options *given, kn_value *results) {
    mapping m = {.options = KN_VMAP_DEFAULTS};
    bool initialised = READ_OPTIONS(m.options, given);
    int count = m.options.operand_count, result_count = m.options.result_count;
    if (!begin_several(g, "vmap", result_count, results)) return refused_in(g);
    if (!initialised) ir_fail(g, "%s", OPTIONS_FAULT(given));
    check_values(g, "operand", count, m.options.operands);
    kn_value *arguments = new_values(g, count + 1), *shown = new_values(g, count), *inner = new_values(g, result_count);
    m.batches = new_values(g, count + 1);
    if (!arguments || !shown || !inner || !m.batches) return end_several(g, result_count, NULL, results);
    find_batches(g, &m.options, m.batches);
    if (ir_failed(g)) return end_several(g, result_count, NULL, results);
    m.closure = open_closure(g, 1);
    for (int i = 0; i <= count; i++) {
        ir_node *x = m.batches[i] ? m.batches[i] : m.options.operands[i];
        if (m.batches[i])
            arguments[i] = ir_argument(g, x->dtype, ir_dims_remove(ir_dims_of(x), 0));
        else
            arguments[i] = x->op == IR_WEAK ? x : ir_fresh(x);
    }
    m.closure.counter = arguments[count];
    m.closure.regions[0] = (ir_region){count + 1, result_count, arguments, inner, NULL};
    for (int i = 0; i < count; i++)
        shown[i] = weak_like(m.batches[i] ? with_lengths_of_a_row(arguments[i], m.batches[i]) : arguments[i],
                             m.options.operands[i]);
    call_user(g, function, context, shown, result_count, inner);
    ir_guarded(g, map_results, &m);
    return end_several(g, result_count, inner, results);
}
