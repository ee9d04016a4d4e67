/* Buffers that are made from weights ahead of the runs. One is known by the computation that makes it and the values
 * that this reads, so all programs and runners that want the same one share it. */
#pragma once
#include "runtime/prepared/rearrange.h"
#include <pthread.h>

typedef struct prepared_key {
    uint64_t digest; /* of the computation, and of the identities of all its sources */
    uint64_t owner;  /* the identity of its first source, or else of the set */
    int64_t bytes;
} prepared_key;

typedef struct prepared {
    void *data;
    pthread_mutex_t lock; /* held while it is filled */
    uint64_t version;     /* of the sources when it was filled, plus 1 */
    rearrangement *order; /* how its source's elements lie in it, if that is all that it is */
    /* Private: */
    prepared_key key;
    struct prepared *next;
    int holders;
} prepared;

bool prepared_exists(prepared_key key);
/* The buffer for the key, which may have yet to be filled, or NULL. Takes over the hold on `old`, which is NULL or the
 * same computation's for other values: its memory serves again if nobody else has it. */
prepared *prepared_find(prepared_key key, const rearrangement *order, prepared *old, kn_error *error);
prepared *prepared_hold(prepared *p);
void prepared_release(prepared *p);
