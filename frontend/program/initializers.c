/* The graphs that give variables their first values. Layers of one shape start alike but for their names, so each
 * different graph is kept, planned and compiled once. */
#include "frontend/program/driver.h"
#include "ir/graph/walk.h"
#include "passes/graph/passes.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Each is extracted by itself, so what many variables share is copied for each. */
static void count_initializer(driver *d, const ir_graph *source, const ir_graph *initializer) {
    enum { USUAL_BYTES = 64 << 10, MOST_REPEATED_MIB = 256 };
    if (initializer->arena.bytes > USUAL_BYTES) d->initializer_bytes += initializer->arena.bytes;
    if (d->initializer_bytes >
        2 * source->arena.bytes * (size_t)d->signature->entries.count + ((size_t)MOST_REPEATED_MIB << 20))
        trap_raise(&d->trap, KN_ERROR_UNSUPPORTED, "the initialisers repeat more than %d MiB of nodes and constants",
                   MOST_REPEATED_MIB);
}

static uint64_t with_node(uint64_t digest, const ir_node *n) {
    int head[] = {n->id, (int)n->op, (int)n->dtype, n->operand_count};
    digest = fingerprint(digest, head, sizeof head);
    digest = fingerprint(digest, n->shape, (size_t)n->rank * sizeof *n->shape);
    digest = fingerprint(digest, n->attrs, (size_t)n->attr_count * sizeof *n->attrs);
    for (int i = 0; i < n->operand_count; i++) digest = fingerprint(digest, &n->operands[i]->id, sizeof n->id);
    if (n->name) digest = fingerprint(digest, n->name, strlen(n->name));
    return n->op == IR_CONSTANT ? fingerprint(digest, n->data, ir_bytes(n)) : digest;
}

/* Extraction numbers the nodes of equal graphs alike. 0 for a graph with bodies, which is not shared. */
static uint64_t digest_of(arena *a, const ir_graph *g) {
    ir_list roots = ir_roots(a, g), nodes = ir_walk(a, roots.count, roots.items, NULL);
    uint64_t digest = 0;
    EACH (n, nodes) {
        if (n->bodies[0]) return 0;
        digest = with_node(digest, n);
    }
    return digest;
}

initializer *find_initializer(driver *d, const ir_graph *source, const ir_variable *v) {
    signature *s = d->signature;
    initializer *own = ARENA_NEW(&s->arena, initializer, 1);
    LIST_PUSH(&s->arena, s->initializers, own);
    own->graph = ir_graph_new();
    run_pass(d, own->graph, extract_graph, &(extraction){.source = source, .initial_of = v});
    if (d->options.mode == KN_REFERENCE) spell_out_lengths(d, own->graph);
    count_initializer(d, source, own->graph);

    uint64_t digest = digest_of(&d->temporary, own->graph);
    arena_reset(&d->temporary);
    if (!digest) return own;

    char key[32];
    snprintf(key, sizeof key, "%" PRIx64, digest);
    initializer *known = names_get(&d->initializers, key);
    if (!known) {
        names_put(&d->arena, &d->initializers, arena_string(&d->arena, key), own);
        return own;
    }
    ir_graph_free(own->graph);
    s->initializers.count--;
    return known;
}
