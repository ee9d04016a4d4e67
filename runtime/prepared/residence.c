#include "runtime/prepared/residence.h"
#include "runtime/host/threads.h"
#include <string.h>

enum { FEWEST_BYTES_WORTH_RETURNING = 16 << 10 };

bool residences_always_leave;

uint64_t new_identity(void) {
    static atomic_uint_fast64_t last;
    return atomic_fetch_add(&last, 1) + 1;
}

void residence_start(residence *r, const void *data, size_t bytes, bool stays) {
    if (!residences_always_leave) stays |= bytes < FEWEST_BYTES_WORTH_RETURNING || !memory_can_return_pages();
    *r = (residence){new_identity(), (void *)data, bytes, .stays = stays};
    pthread_mutex_init(&r->lock, NULL);
}

void residence_end(residence *r) {
    mirror_end(r);
    prepared_release(r->stand_in);
    pthread_mutex_destroy(&r->lock);
}

static bool is_absent(const residence *r) { return r->stand_in && !r->readers; }

static void bring_back(const residence *r) {
    if (is_absent(r)) rearrange(r->stand_in->order, PLAIN, r->data, r->stand_in->data, NULL);
}

void residence_keep(residence *r) {
    mirror_fetch(r, NULL);
    if (atomic_load(&r->stays)) return;

    lock_take(&r->lock);
    bring_back(r);
    prepared_release(r->stand_in);
    r->stand_in = NULL;
    atomic_store(&r->stays, true);
    lock_release(&r->lock);
}

void residence_hand_out(residence *r) {
    residence_keep(r);
    if (!atomic_load(&r->is_clean)) return;

    lock_take(&r->lock); /* so that pages are not going back just now */
    atomic_store(&r->is_clean, false);
    lock_release(&r->lock);
}

int64_t residence_absent_bytes(residence *r) {
    if (atomic_load(&r->stays)) return 0;

    lock_take(&r->lock);
    int64_t bytes = is_absent(r) ? (int64_t)r->bytes : 0;
    lock_release(&r->lock);
    return bytes;
}

void residence_enter(residence *r) {
    lock_take(&r->lock);
    bring_back(r);
    r->readers++;
    lock_release(&r->lock);
}

void residence_leave(residence *r, prepared *lossless, spare_pages *spare) {
    lock_take(&r->lock);
    r->readers--;
    if (lossless && !r->stand_in && !atomic_load(&r->stays)) r->stand_in = prepared_hold(lossless);
    if (is_absent(r) && residences_always_leave) memset(r->data, 0xff, r->bytes);
    if (is_absent(r) && !residences_always_leave) spare_pages_take(spare, r->data, r->bytes);
    if (!r->readers && atomic_load(&r->is_clean)) memory_return_pages(r->data, r->bytes);
    lock_release(&r->lock);
}
