#include "ir/interface.h"
#include <stdio.h>
#include <string.h>

const char *interface_name(const interface *e, const char *suffix) {
    size_t size = strlen(e->name) + strlen(suffix) + 2;
    char *name = arena_alloc(e->arena, size);
    snprintf(name, size, "%s_%s", e->name, suffix);
    return name;
}

int64_t interface_ram_bytes(const interface *e) {
    int64_t bytes = e->workspace.fixed + e->workspace.per_worker;
    for (int block = 0; block < INSTANCE_WORKSPACE; block++) bytes += e->block_bytes[block];
    return bytes;
}
