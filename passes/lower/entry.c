/* An entry: the schedule as code. Loops, branches and checks are real control flow around the launches of kernels. */
#include "passes/lower/schedule.h"
#include <string.h>

enum { KERNELS_IN_A_FUNCTION = 128 }; /* LLVM's time grows faster than a function's length */

static lir_value pointer_to(schedule *s, buffer *b) { return pointer_at(s, route_of(s, b)); }

static void launch_timed(schedule *s, kernel *k) {
    lowering *l = s->lowering;
    emit_launches(s);
    lir_call_symbol(s->f, CLOCK_SYMBOL, LIR_VOID, 1, (lir_value[]){lir_number(s->f, KN_I32, -1)});
    queue_launch(s, k, NULL);
    emit_launches(s);
    lir_call_symbol(s->f, CLOCK_SYMBOL, LIR_VOID, 1, (lir_value[]){lir_number(s->f, KN_I32, l->timed.count)});
    LIST_PUSH(l->module->arena, l->timed, k);
}

static void fail_if(schedule *s, lir_value condition, const ir_node *n, const char *what) {
    lowering *l = s->lowering;
    kn_error located;
    ir_locate(&located, KN_ERROR_RUN, n->origin, what);
    const char *message = arena_string(l->module->arena, located.message);
    LIST_PUSH(l->module->arena, l->failures, message);
    lir_if(s->f, condition);
    lir_return(s->f, lir_number(s->f, KN_I32, l->failures.count));
    lir_end(s->f);
}

static void run_kernels(schedule *s, kernel *const *kernels, int count);
static void run_block(schedule *s, const block *b) { run_kernels(s, b->kernels.items, b->kernels.count); }
static lir_value flag_in(schedule *s, buffer *b) { return lir_load(s->f, pointer_to(s, b), KN_BOOL, 1, 0); }

static void run_scan(schedule *s, const ir_node *n, const control *c) {
    lir_function *f = s->f;
    lir_value count = lir_load(f, pointer_to(s, c->operands.items[0]), KN_I64, 1, 0);
    count = lir_min(f, count, lir_constant(f, KN_I64, (scalar){.i = n->attrs[IR_SCAN_LENGTH]}));
    count = lir_convert(f, lir_max(f, count, lir_number(f, KN_I64, 0)), lir_index_type(f));
    lir_value step = lir_for(f, LIR_SERIAL, lir_index(f, 0), count, 1);
    if (n->attrs[IR_SCAN_REVERSED]) step = lir_binary(f, LIR_SUB, lir_with(f, LIR_SUB, count, 1), step);
    EACH (slice, c->slices) {
        lir_value sequence = pointer_to(s, slice->parent);
        lir_value element = lir_offset(f, sequence, lir_with_bits(f, LIR_MUL, step, buffer_bytes(slice)), KN_U8);
        lir_store(f, lir_at(f, s->context, CONTEXT_SLICES + slice->at.index, LIR_POINTER), element, 0);
    }
    run_block(s, c->bodies[0]);
    lir_end(f);
}

static lir_value extern_context(const schedule *s, const char *name) {
    lir_function *f = s->f;
    if (!s->lowering->passes_contexts) return lir_constant(f, LIR_POINTER, (scalar){0});
    char *symbol = arena_alloc(f->arena, sizeof CONTEXT_PREFIX + strlen(name));
    stpcpy(stpcpy(symbol, CONTEXT_PREFIX), name);
    return lir_load(f, lir_symbol(f, symbol), LIR_POINTER, 1, 0);
}

static void run_extern(schedule *s, const ir_node *n, const control *c) {
    lir_function *f = s->f;
    int inputs = c->operands.count, count = inputs + c->results.count;
    lir_value table = context_slot(f, s->context, CONTEXT_ARGUMENTS);
    for (int i = 0; i < count; i++) {
        lir_value pointer = pointer_to(s, i < inputs ? c->operands.items[i] : c->results.items[i - inputs]);
        lir_store(f, lir_at(f, table, i, LIR_POINTER), pointer, 0);
    }
    s->most_arguments = (int)max64(s->most_arguments, count);
    lir_value outputs = lir_at(f, table, inputs, LIR_POINTER), context = extern_context(s, n->name);
    lir_value status = lir_call_symbol(f, n->name, KN_I32, 3, (lir_value[]){table, outputs, context});
    fail_if(s, lir_with(f, LIR_NE, status, 0), n, "the extern function failed");
}

static void run_control(schedule *s, const ir_node *n, const control *c) {
    if (n->op == IR_SCAN) run_scan(s, n, c);
    if (n->op == IR_EXTERN) run_extern(s, n, c);
    if (n->op == IR_WHILE) {
        lir_loop(s->f);
        lir_while(s->f, flag_in(s, c->operands.items[0]));
        run_block(s, c->bodies[0]);
        lir_end(s->f);
    }
    if (n->op == IR_COND) {
        lir_if(s->f, flag_in(s, c->operands.items[0]));
        run_block(s, c->bodies[0]);
        lir_else(s->f);
        run_block(s, c->bodies[1]);
        lir_end(s->f);
    }
}

/* Starts `int (context)`, and returns the schedule as it was. */
static schedule enter_function(schedule *s) {
    schedule outer = *s;
    s->f = lir_begin(s->lowering->module, s->lowering->module->arena, NULL, KN_I32, 1, (kn_dtype[]){LIR_POINTER});
    s->context = 1;
    return outer;
}

static int finish_function(schedule *s) {
    emit_launches(s);
    lir_return(s->f, lir_number(s->f, KN_I32, 0));
    return lir_finish(s->f);
}

static void call_part(lir_function *f, int function, lir_value context) {
    lir_value status = lir_call(f, lir_pointer(f, LIR_ADDRESS, function), KN_I32, 1, &context);
    lir_if(f, lir_with(f, LIR_NE, status, 0));
    lir_return(f, status);
    lir_end(f);
}

static void run_kernels(schedule *s, kernel *const *kernels, int count) {
    for (int done = 0; count > KERNELS_IN_A_FUNCTION && done < count; done += KERNELS_IN_A_FUNCTION) {
        schedule outer = enter_function(s);
        run_kernels(s, kernels + done, (int)min64(count - done, KERNELS_IN_A_FUNCTION));
        call_part(outer.f, finish_function(s), outer.context);
        s->f = outer.f;
        s->context = outer.context;
    }
    for (int i = 0; count <= KERNELS_IN_A_FUNCTION && i < count; i++) {
        const stage *first = kernels[i]->stages.items[0];
        bool packs = first->kind == STAGE_CONTROL && ir_op_packs(first->node->op);
        if (!stage_has_loops(first) && !packs) emit_launches(s);
        if (packs)
            queue_packing(s, first);
        else if (first->kind == STAGE_GUARD)
            fail_if(s, lir_with(s->f, LIR_XOR, flag_in(s, first->accesses.items[0].buffer), 1), first->node,
                    first->node->name);
        else if (first->kind == STAGE_CONTROL)
            run_control(s, first->node, first->control);
        else if (s->lowering->times_kernels)
            launch_timed(s, kernels[i]);
        else
            queue_launch(s, kernels[i], NULL);
    }
    emit_launches(s);
}

static bool is_short_and_straight(const block *b) {
    EACH (k, b->kernels)
        if (!stage_has_loops(k->stages.items[0])) return false;
    return b->kernels.count <= KERNELS_IN_A_FUNCTION;
}

static void run_part(schedule *s, const entry_part *part) {
    const location *guard = part->only_if_present;
    s->part = part;
    if (guard && is_short_and_straight(part->block)) {
        EACH (k, part->block->kernels) queue_launch(s, k, guard);
        return;
    }

    emit_launches(s);
    if (guard) lir_if(s->f, is_set(s->f, pointer_at(s, route_to((location){guard->storage, guard->index, 0}))));
    run_block(s, part->block);
    if (guard) lir_end(s->f);
}

static int add_entry_function(lir_module *m, const char *name, const schedule *s, int slices, int64_t workspace,
                              int body_count, const int *bodies) {
    lir_function *f = lir_begin(m, m->arena, name, KN_I32, 1, (kn_dtype[]){LIR_POINTER});
    int slots = CONTEXT_SLICES + slices;
    lir_value context = lir_pointer(f, LIR_STACK, (int64_t)(slots + s->most_arguments) * m->target->pointer_bytes);
    lir_value values[CONTEXT_SLICES];
    for (int i = 0; i < FRAME_FIELDS; i++) values[i] = context_slot(f, 1, i);
    values[CONTEXT_SELF] = context;
    values[CONTEXT_DATA] = lir_pointer(f, LIR_DATA, 0);
    values[CONTEXT_SCRATCH] = lir_at(f, values[FRAME_WORKSPACE], workspace, KN_U8);
    values[CONTEXT_ARGUMENTS] = lir_at(f, context, slots, LIR_POINTER);
    for (int i = 0; i < CONTEXT_SLICES; i++) lir_store(f, lir_at(f, context, i, LIR_POINTER), values[i], 0);
    for (int i = 0; i < body_count; i++) call_part(f, bodies[i], context);
    lir_return(f, lir_number(f, KN_I32, 0));
    return lir_finish(f);
}

lowered_entry lower_entry(lowering *l, const char *name, int part_count, const entry_part *parts) {
    lir_module *m = l->module;
    schedule s = {.lowering = l};
    LIST(int) bodies = {0};
    int slices = 0;
    int64_t workspace = 0;
    for (int i = 0, kernels_before = 0; i < part_count; i++) {
        if (!parts[i].block->kernels.count) continue;
        if (!s.f) enter_function(&s);
        run_part(&s, &parts[i]);
        slices = (int)max64(slices, parts[i].plan->slice_count);
        workspace = max64(workspace, parts[i].plan->workspace_bytes);
        if (s.kernels - kernels_before < KERNELS_IN_A_FUNCTION) continue;
        LIST_PUSH(m->arena, bodies, finish_function(&s));
        kernels_before = s.kernels;
        s.f = NULL;
    }
    if (s.f) LIST_PUSH(m->arena, bodies, finish_function(&s));
    int function = add_entry_function(m, name, &s, slices, workspace, bodies.count, bodies.items);
    return (lowered_entry){
        function, s.kernels, {workspace + max64(0, s.serial_scratch - s.parallel_scratch), s.parallel_scratch}};
}
