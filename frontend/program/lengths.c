/* An output's length is mostly arithmetic on the inputs' lengths. The signature keeps that as a few steps, so that a
 * caller can size a buffer, or check one, before the run writes to it. */
#include "frontend/graph/lengths.h"
#include "frontend/program/gpu/buffers.h"
#include "frontend/program/program.h"
#include "ir/graph/walk.h"
#include "ir/reference/reference.h"
#include <string.h>

enum { MOST_STEPS = 512 };

/* ---- Describing ---- */

typedef struct describer {
    arena *arena;
    const ir_graph *graph;
    entry_lengths lengths;
    ir_map steps; /* from a node to its number, or to -1 */
} describer;

static int input_place(const ir_graph *g, const char *name) {
    EACH (input, g->inputs)
        if (strcmp(input->name, name) == 0) return input_at;
    return -1;
}

static int step_for(describer *d, const ir_node *n, int depth);

/* Floats are left to the run, which may round them otherwise. */
static int new_step(describer *d, const ir_node *n, int depth) {
    if (n->size != 1 || dtype_is_inexact(n->dtype) || depth > MOST_STEPS) return -1;
    if (ir_kind(n) == IR_VIEW && n->operands[0]->size == 1) return step_for(d, n->operands[0], depth + 1);

    length_step step = {.op = n->op, .dtype = n->dtype};
    if (n->op == IR_INPUT)
        step.value.i = input_place(d->graph, n->name);
    else if (ir_is_splat(n, &step.value))
        step.op = IR_CONSTANT;
    else if (ir_kind(n) != IR_ELEMENTWISE || n->op == IR_BITCAST || n->op == IR_DOT)
        return -1;

    for (int i = 0; step.op != IR_CONSTANT && i < n->operand_count; i++) {
        step.operand_type = n->operands[i]->dtype;
        step.operands[i] = step_for(d, n->operands[i], depth + 1);
        if (step.operands[i] < 0) return -1;
    }
    if (d->lengths.steps.count == MOST_STEPS) return -1;
    LIST_PUSH(d->arena, d->lengths.steps, step);
    return d->lengths.steps.count - 1;
}

static int step_for(describer *d, const ir_node *n, int depth) {
    int *step = ir_map_get(&d->steps, n);
    if (step) return *step;
    step = ARENA_NEW(d->steps.arena, int, 1);
    *step = new_step(d, n, depth);
    ir_map_put(&d->steps, n, step);
    return *step;
}

static argument_lengths *describe_axes(const describer *d, ir_node *x) {
    argument_lengths *own = ARENA_NEW(d->arena, argument_lengths, 1);
    for (int axis = 0; axis < KN_MAX_RANK; axis++) {
        kn_axis_range range = kn_range_of(x, axis);
        if (range.length) range.length = arena_string(d->arena, range.length);
        own->at[axis] = (axis_length){range, range.length ? input_place(d->graph, range.length) : -1, -1};
    }
    return own;
}

static const argument_lengths *describe_input(const describer *d, const ir_node *input, ir_node *x) {
    if (!x || !x->lengths) return NULL;
    const argument_lengths *own = describe_axes(d, x);
    bool is_sound = ir_same_shape(input, x);
    for (int axis = 0; axis < KN_MAX_RANK; axis++) {
        const axis_length *length = &own->at[axis];
        is_sound &= !length->range.has_length || (length->input >= 0 && !d->graph->inputs.items[length->input]->rank);
    }
    if (is_sound) return own;
    trap_raise(d->arena->trap, KN_ERROR_INVALID, "the lengths of input \"%s\" do not come from kn_length", input->name);
}

static int shape_output_place(const describer *d, const ir_output *output) {
    const char *name = shape_output_name(d->steps.arena, output->name);
    EACH (other, d->graph->outputs) {
        const ir_node *n = other.value;
        bool fits = n->dtype == KN_I64 && n->rank == 1 && n->size == output->value->rank && !n->lengths;
        if (fits && strcmp(other.name, name) == 0) return other_at;
    }
    trap_raise(d->arena->trap, KN_ERROR_INVALID, "output \"%s\" has lengths, but no output \"%s\" has its shape",
               output->name, name);
}

static const argument_lengths *describe_output(describer *d, const ir_output *output) {
    if (!output->value->lengths) return NULL;
    argument_lengths *own = describe_axes(d, output->value);
    own->shape_output = shape_output_place(d, output);
    own->is_foreseen = true;
    for (int axis = 0; axis < KN_MAX_RANK; axis++) {
        if (!own->at[axis].range.has_length) continue;
        own->at[axis].step = step_for(d, ir_length_of(output->value, axis), 0);
        own->is_foreseen &= own->at[axis].step >= 0;
    }
    return own;
}

entry_lengths describe_lengths(arena *kept, arena *temporary, const ir_graph *source, const ir_graph *g) {
    describer d = {.arena = kept, .graph = g, .steps.arena = temporary};
    if (!source->has_lengths) return d.lengths;
    const argument_lengths **inputs = ARENA_NEW(kept, const argument_lengths *, g->inputs.count);
    const argument_lengths **outputs = ARENA_NEW(kept, const argument_lengths *, g->outputs.count);

    /* The copy lacks the lengths of an input that the entry does not read. */
    EACH (input, g->inputs)
        inputs[input_at] = describe_input(&d, input, names_get(&source->inputs_with_lengths, input->name));
    EACH (output, g->outputs) outputs[output_at] = describe_output(&d, &output);
    d.lengths.of[KN_INPUTS] = inputs;
    d.lengths.of[KN_OUTPUTS] = outputs;
    return d.lengths;
}

static bool lists(const kn_entry *entry, const char *name) {
    for (int i = 0; i < entry->output_count; i++)
        if (entry->outputs[i] && strcmp(entry->outputs[i], name) == 0) return true;
    return false;
}

kn_entry with_shape_outputs(arena *a, const kn_entry *given) {
    if (!given->outputs || !given->graph->has_lengths) return *given;
    LIST(const char *) all = {0};
    for (int i = 0; i < given->output_count; i++) {
        const char *name = given->outputs[i];
        const ir_node *x = name ? names_get(&given->graph->outputs_by_name, name) : NULL;
        const char *shape = x && x->lengths ? shape_output_name(a, name) : NULL;
        LIST_PUSH(a, all, name);
        if (shape && !lists(given, shape)) LIST_PUSH(a, all, shape);
    }
    return (kn_entry){given->name, given->graph, all.items, all.count};
}

/* ---- Asking ---- */

kn_axis_range kn_program_range(const kn_program *program, int entry, kn_role role, int index, int axis) {
    const kn_tensor *t = kn_program_tensor(program, entry, role, index);
    if (t && axis < 0) axis += t->shape.rank;
    if (!t || axis < 0 || axis >= t->shape.rank) return (kn_axis_range){0};

    const argument_lengths *own =
        role <= KN_OUTPUTS ? lengths_of_argument(&program->signature.entries.items[entry].lengths, role, index) : NULL;
    return own ? own->at[axis].range : (kn_axis_range){false, t->shape.dims[axis], t->shape.dims[axis], NULL};
}

static scalar value_of_step(const length_step *step, const scalar *values, const void *const *inputs) {
    if (step->op == IR_CONSTANT) return step->value;
    if (step->op == IR_INPUT) return scalar_load(step->dtype, inputs[step->value.i], 0);

    scalar a = values[step->operands[0]], b = values[step->operands[1]], c = values[step->operands[2]];
    if (step->op == IR_SELECT) return a.u ? b : c;
    scalar wide = step->op == IR_CAST ? scalar_cast(a, step->operand_type, step->dtype)
                                      : reference_scalar(step->op, step->operand_type, a, b, c);
    uint64_t stored;
    scalar_store(step->dtype, &stored, 0, wide);
    return scalar_load(step->dtype, &stored, 0);
}

static bool evaluate_steps(const kn_program *program, const entry_lengths *lengths, const void *const *inputs,
                           scalar *values) {
    EACH (step, lengths->steps) {
        const void *input = step.op == IR_INPUT && inputs ? inputs[step.value.i] : NULL;
        if (step.op == IR_INPUT && (!input || !is_host_memory(program, input))) return false;
        values[step_at] = value_of_step(&step, values, inputs);
    }
    return true;
}

/* As the generated code does. */
static int64_t within_bound(int64_t length, int64_t bound) { return max64(0, min64(length, bound)); }

bool kn_program_output_shapes(const kn_program *program, int entry, const void *const *inputs, kn_shape *shapes) {
    if (!kn_program_entry_name(program, entry) || !shapes) return false;
    const program_entry *e = &program->signature.entries.items[entry];
    scalar values[MOST_STEPS];
    bool has_values = evaluate_steps(program, &e->lengths, inputs, values), is_exact = has_values;

    for (int i = 0; i < e->outputs.count; i++) {
        const argument_lengths *own = lengths_of_argument(&e->lengths, KN_OUTPUTS, i);
        shapes[i] = e->outputs.items[i].shape;
        if (!own || !has_values) continue;
        is_exact &= own->is_foreseen;
        for (int d = 0; d < shapes[i].rank; d++)
            if (own->at[d].step >= 0) shapes[i].dims[d] = within_bound(values[own->at[d].step].i, shapes[i].dims[d]);
    }
    return is_exact;
}

kn_shape shape_after_run(kn_shape room, const int64_t *reported) {
    for (int d = 0; d < room.rank; d++) room.dims[d] = within_bound(reported[d], room.dims[d]);
    return room;
}
