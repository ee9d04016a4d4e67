/* From the user's entries to a signature: what each computes, and the variables that they share by name. */
#include "frontend/graph/same_values.h"
#include "frontend/program/driver.h"
#include "frontend/program/inspect/inspect.h"
#include "passes/graph/passes.h"
#include <string.h>

static kn_tensor describe(driver *d, const char *name, const ir_node *n) {
    return ir_describe(arena_string(&d->signature->arena, name), n);
}

static program_variable *add_variable(driver *d, const ir_node *n) {
    signature *s = d->signature;
    program_variable *v = ARENA_NEW(&s->arena, program_variable, 1);
    v->tensor = describe(d, n->name, n);
    v->name_hash = hash_bytes(HASH_START, n->name, strlen(n->name));
    v->is_state = n->op == IR_STATE;
    v->placed = (placed_variable){{v->is_state ? STORAGE_STATE : STORAGE_WEIGHT, s->variables[v->is_state].count, 0},
                                  !v->is_state && !d->never_prepare,
                                  NULL};
    s->block_bytes[v->is_state] = round_up(s->block_bytes[v->is_state], ir_bytes(n) < 256 ? 16 : BUFFER_ALIGNMENT);
    if (d->flat_variables) v->placed.at = (location){v->placed.at.storage, 0, s->block_bytes[v->is_state]};
    s->block_bytes[v->is_state] += round_up((int64_t)ir_bytes(n), 16);
    LIST_PUSH(&s->arena, s->variables[v->is_state], v);
    names_put(&d->arena, &d->variables, v->tensor.name, v);
    names_put(&d->arena, &d->placements, v->tensor.name, &v->placed);
    return v;
}

static void note_variable(driver *d, program_entry *entry, const ir_graph *source, const ir_variable *used) {
    const ir_node *n = used->node;
    program_variable *v = names_get(&d->variables, n->name);
    if (!v) v = add_variable(d, n);
    const kn_tensor *known = &v->tensor;
    if (v->is_state != (n->op == IR_STATE) || known->dtype != n->dtype ||
        !dims_equal(known->shape.rank, known->shape.dims, n->rank, n->shape))
        trap_raise(&d->trap, KN_ERROR_INVALID, "\"%s\" is the %s %s in entry \"%s\", but the %s %s in another", n->name,
                   ir_ops[n->op].name, IR_TYPE(n), entry->name, v->is_state ? "state" : "parameter",
                   TENSOR_TYPE(known));
    v->placed.frozen &= !used->update;
    v->is_written |= used->update != NULL;
    entry->writes_weights |= used->update && !v->is_state;
    if (values_conflict(v->stored, source->stored, n->name))
        trap_raise(
            &d->trap, KN_ERROR_INVALID,
            "entry \"%s\" comes with other values for \"%s\" than an earlier one, but entries share variables by "
            "name; compile the graphs apart, or kn_call each within a scope of its own",
            entry->name, n->name);
    if (!v->stored && weights_entry(source->stored, n->name)) v->stored = weights_hold(source->stored);
    const ir_variable *declared = ir_find_variable(source, n->name);
    if (v->initializer || (declared && !declared->initial)) return;
    v->initializer = find_initializer(d, source, declared ? declared : used);
}

static bool has_effect(const ir_graph *g) {
    EACH (v, g->variables)
        if (v->update) return true;
    return g->outputs.count > 0;
}

/* The entries are linked together, so a name has one meaning in all. */
static void check_externs(driver *d, const ir_graph *g, const program_entry *other) {
    EACH (own, g->externs) {
        const ir_extern *known = ir_find_extern(other->graph, own.name);
        if (known && (known->function != own.function || known->context != own.context))
            trap_raise(&d->trap, KN_ERROR_INVALID,
                       "the extern op \"%s\" has another function or context in entry \"%s\"", own.name, other->name);
    }
}

static void check_entry(driver *d, const kn_entry *given) {
    if (!kn_graph_ok(given->graph, d->trap.error)) longjmp(d->trap.jump, 1);
    if (!given->name || !*given->name) trap_raise(&d->trap, KN_ERROR_INVALID, "an entry needs a name");
    if (given->outputs && given->output_count <= 0)
        trap_raise(&d->trap, KN_ERROR_INVALID, "entry \"%s\" lists outputs, but its output_count is %d", given->name,
                   given->output_count);
    if (!has_effect(given->graph))
        trap_raise(&d->trap, KN_ERROR_INVALID, "entry \"%s\" has no output and no assignment; see kn_output",
                   given->name);
    EACH (other, d->signature->entries) {
        if (strcmp(other.name, given->name) == 0)
            trap_raise(&d->trap, KN_ERROR_INVALID, "two entries are called \"%s\"", given->name);
        if (d->in_process) check_externs(d, given->graph, &other);
    }
}

void add_entry(driver *d, const kn_entry *given) {
    signature *s = d->signature;
    check_entry(d, given);
    LIST_PUSH(&s->arena, s->entries, ((program_entry){.name = arena_string(&s->arena, given->name)}));
    program_entry *entry = &s->entries.items[s->entries.count - 1];
    ir_graph *g = entry->graph = ir_graph_new();
    any_function tap = d->in_process && d->options.tap ? (any_function)deliver_tap : NULL;
    kn_entry whole = with_shape_outputs(&d->arena, given);
    run_pass(d, g, extract_graph,
             &(extraction){given->graph, whole.outputs, whole.output_count, NULL, tap, d->target.gpu});
    entry->lengths = describe_lengths(&s->arena, &d->arena, given->graph, g);
    if (d->options.check_finite) run_pass(d, g, check_finite, NULL);
    if (d->options.mode == KN_REFERENCE) spell_out_lengths(d, g);
    EACH (input, g->inputs) LIST_PUSH(&s->arena, entry->inputs, describe(d, input->name, input));
    EACH (output, g->outputs) LIST_PUSH(&s->arena, entry->outputs, describe(d, output.name, output.value));
    EACH (declared, given->graph->variables) { /* in the user's order */
        const ir_variable *used = ir_find_variable(g, declared->node->name);
        if (used) note_variable(d, entry, given->graph, used);
    }
    const ir_variable *random = ir_find_variable(g, RANDOM_STATE_NAME);
    if (random) note_variable(d, entry, given->graph, random);
}
