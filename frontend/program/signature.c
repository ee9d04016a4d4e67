#include "frontend/program/signature.h"

const ir_extern *signature_find_extern(const signature *s, const char *name) {
    const ir_extern *found = NULL;
    EACH (entry, s->entries)
        if (!found) found = ir_find_extern(entry.graph, name);
    return found;
}

void signature_drop_graphs(signature *s) {
    for (int i = 0; i < s->entries.count; i++) {
        ir_graph_free(s->entries.items[i].graph);
        s->entries.items[i].graph = NULL;
        s->entries.items[i].plan = NULL;
    }
    EACH (own, s->initializers) {
        ir_graph_free(own->graph);
        *own = (initializer){0};
    }
}

void signature_free(signature *s) {
    signature_drop_graphs(s);
    for (int kind = 0; kind < 2; kind++)
        EACH (v, s->variables[kind]) kn_weights_free(v->stored);
    arena_free(&s->arena);
}

static int64_t bytes_for(const lowered_entry *entry, size_t workers) {
    return entry->workspace.fixed + (int64_t)workers * entry->workspace.per_worker;
}

size_t signature_workspace_bytes(const signature *s, size_t workers) {
    int64_t bytes = max64(bytes_for(&s->init, workers), bytes_for(&s->prepare, workers));
    EACH (entry, s->entries) bytes = max64(bytes, bytes_for(&entry.lowered, workers));
    return (size_t)bytes;
}
