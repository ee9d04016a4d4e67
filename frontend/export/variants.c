/* An x86 object with code for several CPUs. Each is planned by itself, and all are lowered into one module, where they
 * share constants. The weights and the state lie where the graphs alone say, so they share those too. */
#include "frontend/export/exporter.h"
#include <assert.h>
#include <string.h>

static void free_variant(variant *v) {
    driver_free(&v->driver);
    signature_free(&v->signature);
    kn_free(v);
}

void free_variants(exporter *e) {
    while (e->variant_count) free_variant(e->variants[--e->variant_count]);
}

static bool has_own_dots(const lir_module *m) {
    EACH (f, m->functions)
        if (f->module == m && lir_has_op(f, LIR_DOT)) return true;
    return false;
}

static bool lower_variant(exporter *e, const cpu_variant *cpu, int count, const kn_entry *entries, kn_error *error) {
    const driver *first = &e->driver;
    const driver *previous = e->variant_count ? &e->variants[e->variant_count - 1]->driver : first;
    variant *v = memory_zeroed(sizeof *v);
    if (!v) return error_no_memory(error);
    e->variants[e->variant_count++] = v;

    driver *d = &v->driver;
    kn_compile_options options = first->options;
    options.cpu = cpu->cpu;
    if (!driver_init(d, &options, e->options.target, error)) return false;
    d->flat_variables = true;
    d->embeds_weights = first->embeds_weights;
    d->ram_budget = first->ram_budget;
    d->target.chaos = first->target.chaos;
    d->earlier = &first->module;
    d->twin = cpu->is_twin ? &previous->module : NULL;
    if (!driver_run(d, &v->signature, count, entries, error)) return false;

    if (cpu->is_twin && !has_own_dots(&d->module))
        free_variant(e->variants[--e->variant_count]);
    else
        lir_inherit(&e->driver.module, &d->module);
    return true;
}

bool lower_variants(exporter *e, int count, const kn_entry *entries, kn_error *error) {
    for (int i = 1; i < e->cpus.count; i++)
        if (!lower_variant(e, &e->cpus.at[i], count, entries, error)) return false;
    return true;
}

static bool starts_with_failures(const interface *model, const signature *s) {
    EACH (message, s->failures)
        if (message_at >= model->failures.count || strcmp(message, model->failures.items[message_at]) != 0)
            return false;
    return true;
}

static void describe_variant(interface *model, const target *t, const signature *s) {
    exported_variant described = {.target = t};
    LIST_PUSH(model->arena, described.functions, s->init.function);
    LIST_PUSH(model->arena, described.functions, s->prepare.function);
    EACH (entry, s->entries) LIST_PUSH(model->arena, described.functions, entry.lowered.function);

    if (!starts_with_failures(model, s)) {
        described.earlier_failures = model->failures.count;
        EACH (message, s->failures) LIST_PUSH(model->arena, model->failures, message);
    }
    LIST_PUSH(model->arena, model->variants, described);
}

void describe_variants(exporter *e) {
    describe_variant(&e->interface, &e->driver.target, &e->signature);
    for (int i = 0; i < e->variant_count; i++) {
        const signature *s = &e->variants[i]->signature;
        for (int kind = 0; kind < 2; kind++)
            EACH (v, s->variables[kind])
                assert(v->placed.at.offset == e->signature.variables[kind].items[v_at]->placed.at.offset);
        describe_variant(&e->interface, &e->variants[i]->driver.target, s);
    }
}
