#include "runtime/prepared/prepared.h"
#include "runtime/host/threads.h"
#include <string.h>

/* One table for the process, because sets lend each other values. Its lock also guards the counts of holders. */
static prepared *chains[1024];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

/* The link to the key's buffer, or else the one that ends its chain. */
static prepared **link_to(prepared_key key) {
    prepared **link = &chains[key.digest % COUNT_OF(chains)];
    while (*link && memcmp(&(*link)->key, &key, sizeof key) != 0) link = &(*link)->next;
    return link;
}

bool prepared_exists(prepared_key key) {
    lock_take(&table_lock);
    bool exists = *link_to(key) != NULL;
    lock_release(&table_lock);
    return exists;
}

static prepared *allocate(prepared_key key, const rearrangement *order) {
    size_t header = (size_t)round_up(sizeof(prepared) + (order ? sizeof *order : 0), BUFFER_ALIGNMENT);
    prepared *p = memory_alloc(header + (size_t)key.bytes);
    if (!p) return NULL;

    *p = (prepared){.data = (char *)p + header, .order = order ? memcpy(p + 1, order, sizeof *order) : NULL};
    pthread_mutex_init(&p->lock, NULL);
    return p;
}

static void destroy(prepared *p) {
    if (p) pthread_mutex_destroy(&p->lock);
    kn_free(p);
}

/* Returns the buffer if that was the last hold on it. It is then out of the table. */
static prepared *let_go(prepared *p) {
    if (!p) return NULL;
    lock_take(&table_lock);
    bool was_last = --p->holders == 0;
    if (was_last) *link_to(p->key) = p->next;
    lock_release(&table_lock);
    return was_last ? p : NULL;
}

/* Holds the key's buffer. If there is none, `*spare` becomes it. */
static prepared *hold_or_enter(prepared_key key, prepared **spare) {
    lock_take(&table_lock);
    prepared **link = link_to(key);
    if (!*link && *spare) {
        *link = *spare;
        *spare = NULL;
        (*link)->key = key;
        (*link)->next = NULL;
        (*link)->version = 0;
    }

    prepared *found = *link;
    if (found) found->holders++;
    lock_release(&table_lock);
    return found;
}

prepared *prepared_find(prepared_key key, const rearrangement *order, prepared *old, kn_error *error) {
    if (old && memcmp(&old->key, &key, sizeof key) == 0) return old;

    prepared *spare = let_go(old), *found = hold_or_enter(key, &spare);
    if (!found) spare = allocate(key, order);
    if (!found) found = hold_or_enter(key, &spare);
    destroy(spare);
    if (!found) error_no_memory(error);
    return found;
}

prepared *prepared_hold(prepared *p) {
    lock_take(&table_lock);
    p->holders++;
    lock_release(&table_lock);
    return p;
}

void prepared_release(prepared *p) { destroy(let_go(p)); }
