/* Parameters whose values are known for good, as when an export embeds them for a microcontroller. */
#include "frontend/program/driver.h"

/* Scales, zero points and biases join the graph, so that passes can see their values. The others only become constant
 * buffers: the simplifier would unpack and widen them. */
static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    (void)described;
    if (old->op != IR_PARAMETER) return NULL;
    int64_t longest = 1;
    for (int d = 0; d < old->rank; d++) longest = max64(longest, old->shape[d]);
    if (old->size > longest) return NULL;

    const placed_variable *placed = names_get(r->context, old->name);
    return ir_constant(r->into, old->dtype, ir_dims_of(old), placed->data);
}

static void inline_vectors(ir_graph *g, void *placements) { ir_rewrite_graph(g, rule, placements); }

void settle_parameters(driver *d) {
    if (!d->settled_value) return;
    EACH (v, d->signature->variables[INSTANCE_WEIGHTS]) {
        v->placed = (placed_variable){{STORAGE_CONSTANT, 0, 0}, true, d->settled_value(d->context, v)};
        arena_reset(&d->temporary);
    }
    EACH (entry, d->signature->entries) run_pass(d, entry.graph, inline_vectors, &d->placements);
}
