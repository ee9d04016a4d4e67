/* The recipes of all entries, each once, and the function that runs those which need code. */
#include "frontend/program/driver.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static program_recipe describe_recipe(driver *d, const recipe *r) {
    arena *a = &d->signature->arena;
    program_recipe described = {.digest = digest_recipe(&d->module, r), .bytes = r->bytes};
    EACH (b, r->sources) LIST_PUSH(a, described.sources, names_get(&d->variables, b->name));
    if (r->block.kernels.count) return described;

    described.order = arena_copy(a, r->order, sizeof *r->order);
    described.is_lossless = rearrangement_is_lossless(r->order, r->sources.items[0]->size);
    return described;
}

static const char *name_of(driver *d, const program_recipe *r) {
    uint64_t sources = 0;
    EACH (v, r->sources) sources = fingerprint(sources, v->tensor.name, strlen(v->tensor.name));
    char name[64];
    snprintf(name, sizeof name, "%" PRIx64 " %" PRIx64 " %" PRId64, r->digest, sources, r->bytes);
    return arena_string(&d->arena, name);
}

/* With flat variables they all lie in one block. */
static location *add_recipe(driver *d, program_recipe r) {
    signature *s = d->signature;
    location at = {STORAGE_PREPARED, s->recipes.count, 0};
    if (d->flat_variables) at = (location){STORAGE_PREPARED, 0, s->prepared_bytes};
    s->prepared_bytes += r.bytes;
    LIST_PUSH(&s->arena, s->recipes, r);
    return arena_copy(&d->arena, &at, sizeof at);
}

static void move_results(const recipe *r, const location *to) {
    EACH (b, r->results) b->at = (location){STORAGE_PREPARED, to->index, to->offset + b->at.offset};
}

static void note_plain_reads(driver *d, const plan *p) {
    EACH (b, p->plain_weights) ((program_variable *)names_get(&d->variables, b->name))->is_only_prepared = false;
}

entry_parts gather_recipes(driver *d) {
    signature *s = d->signature;
    name_table places = {0};
    entry_parts parts = {0};
    EACH (v, s->variables[0]) v->is_only_prepared = v->placed.frozen;

    EACH (entry, s->entries) {
        note_plain_reads(d, entry.plan);
        EACH (r, entry.plan->recipes) {
            program_recipe described = describe_recipe(d, r);
            const char *name = name_of(d, &described);
            location *at = names_get(&places, name);
            if (!at) {
                names_put(&d->arena, &places, name, at = add_recipe(d, described));
                LIST_PUSH(&d->arena, parts, ((entry_part){entry.plan, &r->block, d->flat_variables ? NULL : at, NULL}));
            }
            move_results(r, at);
        }
    }
    return parts;
}
