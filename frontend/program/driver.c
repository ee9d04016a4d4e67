/* The pipeline, from graphs to loop IR. `run_steps` lists it. */
#include "frontend/program/driver.h"
#include "frontend/options.h"
#include "frontend/program/gpu/gpu.h"
#include "frontend/program/inspect/inspect.h"
#include "passes/graph/passes.h"
#include <stdio.h>

static bool choose_gpu(driver *d, kn_error *error) {
    if (d->options.mode == KN_REFERENCE)
        return error_set(error, KN_ERROR_UNSUPPORTED, "the reference mode runs only on the CPU, and not with CUDA");
    if (d->options.flush_denormals)
        return error_set(error, KN_ERROR_UNSUPPORTED,
                         "flush_denormals is not offered with CUDA, where denormals cost no time");
    if (d->options.cpu)
        return error_set(error, KN_ERROR_INVALID, "the CPU \"%s\" was named, but with CUDA no code runs on one",
                         d->options.cpu);
    target_describe_gpu(&d->target);
    return true;
}

bool driver_init(driver *d, const kn_compile_options *options, const char *triple, kn_error *error) {
    *d = (driver){.options = KN_COMPILE_DEFAULTS};
    if (!READ_OPTIONS(d->options, options)) return error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(options));
    if ((unsigned)d->options.mode > KN_REFERENCE || (unsigned)d->options.matmul > KN_MATMUL_GENERATED ||
        (unsigned)d->options.precision > KN_PRECISION_TF32 || (unsigned)d->options.device > KN_DEVICE_CUDA)
        return error_set(error, KN_ERROR_INVALID,
                         "the mode, the device, the precision or the matmul option is out of range");
    if (d->options.device == KN_DEVICE_CUDA) return choose_gpu(d, error);
    if (!target_describe(&d->target, triple, d->options.cpu, error)) return false;
    d->target.flush_denormals = d->options.flush_denormals;
    return true;
}

static void optimize_graph(ir_graph *g, void *context) {
    planner *p = context;
    legalize_graph(g, NULL);
    order_repacks(g, NULL);
    remove_lengths(g, NULL);
    simplify_graph(g, NULL);
    spell_triangles(g, NULL);
    use_integer_arithmetic(g, p->target);
    if (p->rounding == ROUND_TO_BF16) use_bf16_products(g, p->target);
    if (g->has_control) {
        tidy_control(g, NULL);
        simplify_graph(g, NULL);
    }
    expand_sorts(g, p->target);
    choose_in_stacks(g, p->target);
    nest_prefixes(g, NULL);
    fuse_multiply_adds(g, &p->eager);
    if (p->target->gpu && !p->eager) recompute_scores(g, p->target); /* now both copies round alike */
}

void spell_out_lengths(driver *d, ir_graph *g) {
    run_pass(d, g, remove_lengths, NULL);
    run_pass(d, g, spell_masks, &(bool){false});
}

void run_pass(driver *d, ir_graph *g, void (*pass)(ir_graph *, void *), void *context) {
    if (!g) trap_no_memory(&d->trap);
    float_mode caller =
        enter_float_mode(d->options.flush_denormals); /* constants fold as the code would compute them */
    ir_guarded(g, pass, context);
    leave_float_mode(caller);
    if (!ir_graph_ok(g, d->trap.error)) longjmp(d->trap.jump, 1);
}

static const plan *plan_graph(driver *d, planner *p, ir_graph *g) {
    run_pass(d, g, optimize_graph, p);
    if (d->target.chaos % 5 == 2) cut_strips_at_random(d, g);
    if (d->ram_budget && !p->runs_once) {
        run_pass(d, g, spell_masks, &(bool){false});
        fit_budget(d, p, g); /* Winograd's tiles would take memory */
    } else {
        if (!d->target.gpu) run_pass(d, g, use_winograd, &d->target);
        run_pass(d, g, drop_idle_masks, NULL);
        run_pass(d, g, spell_masks, &(bool){true});
        run_pass(d, g, hint_needs, NULL);
        choose_window_merges(d, p, g);
    }
    return make_plan(p, g);
}

static lowered_entry lower_named(driver *d, lowering *l, const char *suffix, int count, const entry_part *parts) {
    char name[256];
    snprintf(name, sizeof name, "%s%s", d->prefix ? d->prefix : "", suffix);
    return lower_entry(l, d->prefix ? name : NULL, count, parts);
}

static void plan_entries(driver *d, planner *p) {
    signature *s = d->signature;
    p->eager = d->options.mode == KN_EAGER;
    p->rounding = (factor_rounding)d->options.precision;
    for (int i = 0; i < s->entries.count; i++) s->entries.items[i].plan = plan_graph(d, p, s->entries.items[i].graph);
}

static void lower_entries(driver *d, lowering *l) {
    signature *s = d->signature;
    l->times_kernels = d->in_process && d->options.profile;
    for (int i = 0; i < s->entries.count; i++) {
        program_entry *entry = &s->entries.items[i];
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        entry->lowered = lower_named(d, l, number, 1, &(entry_part){entry->plan, &entry->plan->main, NULL, NULL});
        if (l->times_kernels) describe_timed_kernels(d, entry, l->timed);
    }
    l->times_kernels = false;
}

static void lower_prepare(driver *d, lowering *l) {
    entry_parts parts = gather_recipes(d);
    d->signature->prepare = lower_named(d, l, "prepare", parts.count, parts.items);
}

/* A runner takes stored values first. */
static bool is_initialized(const driver *d, const program_variable *v) {
    return v->initializer && !v->placed.data && !(d->in_process && v->stored);
}

static void plan_initializers(driver *d, planner *p) {
    p->runs_once = true;
    p->eager = false;
    p->rounding = ROUND_NOTHING; /* initial values are the same either way */
    for (int kind = 0; kind < 2; kind++)
        EACH (v, d->signature->variables[kind])
            if (is_initialized(d, v) && !v->initializer->plan)
                v->initializer->plan = plan_graph(d, p, v->initializer->graph);
}

static void lower_initializers(driver *d, lowering *l) {
    entry_parts parts = {0};
    for (int kind = 0; kind < 2; kind++)
        EACH (v, d->signature->variables[kind]) {
            const plan *own = is_initialized(d, v) ? v->initializer->plan : NULL;
            if (own) LIST_PUSH(&d->arena, parts, ((entry_part){own, &own->main, &v->placed.at, &v->name_hash}));
        }
    d->signature->init = lower_named(d, l, "init", parts.count, parts.items);
}

static void keep_failures(signature *s, const lowering *l) {
    EACH (message, l->failures) LIST_PUSH(&s->arena, s->failures, arena_string(&s->arena, message));
}

static void run_steps(driver *d) {
    planner p = {.arena = &d->arena,
                 .temporary = &d->temporary,
                 .target = &d->target,
                 .matmul = (matmul_choice)d->options.matmul,
                 .variables = &d->placements,
                 .rearranges = d->in_process && !d->target.gpu};
    lowering l = {.module = &d->module, .passes_contexts = d->in_process};
    plan_entries(d, &p);
    plan_initializers(d, &p);
    if (d->target.gpu) {
        lower_for_gpu(d, &l);
    } else {
        lower_prepare(d, &l);
        lower_entries(d, &l);
        lower_initializers(d, &l);
    }
    keep_failures(d->signature, &l);
}

static void *try_steps(void *context) {
    driver *d = context;
    if (setjmp(d->trap.jump)) return NULL;
    run_steps(d);
    d->is_lowered = true;
    return NULL;
}

static bool add_entries(driver *d, int count, const kn_entry *entries) {
    if (setjmp(d->trap.jump)) return false;
    if (count < 1 || !entries) trap_raise(&d->trap, KN_ERROR_INVALID, "a program needs an entry");
    for (int i = 0; i < count; i++) add_entry(d, &entries[i]);
    settle_parameters(d);
    return true;
}

static bool make_module(driver *d, kn_error *error) {
    return load_llvm_during(try_steps, d, error) && d->is_lowered && target_complete(&d->target, error);
}

bool driver_run(driver *d, signature *s, int count, const kn_entry *entries, kn_error *error) {
    d->signature = s;
    d->callers_mode = enter_float_mode(false);
    d->trap.error = error;
    d->arena.trap = d->temporary.trap = d->trial.trap = s->arena.trap = &d->trap;
    d->arena.bounded = d->temporary.bounded = true;
    d->module = (lir_module){.arena = &d->arena, .temporary = &d->temporary, .target = &d->target, .twin = d->twin};
    if (d->earlier) lir_inherit(&d->module, d->earlier);
    d->module.merges_data = d->earlier || d->settled_value;
    if (!add_entries(d, count, entries) || (d->options.mode != KN_REFERENCE && !make_module(d, error))) return false;

    s->arena.trap = NULL;
    d->arena.bounded = d->temporary.bounded = false; /* an export goes on to put weights there */
    return true;
}

void driver_free(driver *d) {
    if (d->signature) leave_float_mode(d->callers_mode);
    arena_free(&d->arena);
    arena_free(&d->temporary);
    arena_free(&d->trial);
}
