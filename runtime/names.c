#include "runtime/names.h"
#include <string.h>

static struct name_slot *slot_of(const name_table *table, const char *name) {
    size_t mask = table->capacity - 1, at = hash_bytes(HASH_START, name, strlen(name)) & mask;
    while (table->slots[at].name && strcmp(table->slots[at].name, name) != 0) at = (at + 1) & mask;
    return &table->slots[at];
}

void *names_get(const name_table *table, const char *name) {
    return table->capacity ? slot_of(table, name)->value : NULL;
}

bool names_put(arena *a, name_table *table, const char *name, void *value) {
    if (2 * table->count >= table->capacity) {
        name_table larger = {.count = table->count, .capacity = table->capacity ? 2 * table->capacity : 16};
        larger.slots = ARENA_NEW(a, struct name_slot, larger.capacity);
        if (!larger.slots) return false;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->slots[i].name) *slot_of(&larger, table->slots[i].name) = table->slots[i];
        *table = larger;
    }
    struct name_slot *slot = slot_of(table, name);
    table->count += !slot->name;
    *slot = (struct name_slot){name, value};
    return true;
}

bool is_c_identifier(const char *name) {
    static const char characters[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    return name && *name > '9' && !name[strspn(name, characters)];
}
