/* Where a weight's values are. While programs only read a packed copy that has all of them, the pages of the row-major
 * form go back to the system. Its addresses stay, so it can be written again from the copy at any time.
 * The pages of a mapped file need no such copy: they go back after each recipe, and return by themselves if touched. */
#pragma once
#include "runtime/prepared/prepared.h"
#include "runtime/prepared/spare_pages.h"
#include <stdatomic.h>

/* Where the latest values are, once a GPU has a mirror of them. */
typedef enum latest_values { LATEST_ON_HOST, LATEST_ON_BOTH, LATEST_ON_GPU } latest_values;

typedef struct residence {
    uint64_t identity; /* no other values in the process have had it */
    void *data;
    size_t bytes;
    atomic_bool stays;    /* the row-major form is there for good */
    atomic_bool is_clean; /* it lies in a private mapping of a file, and nobody can have written to it */
    pthread_mutex_t lock;
    int readers;
    prepared *stand_in;        /* held: has the values whenever the row-major form has no readers */
    unsigned long long mirror; /* an address on the GPU, or 0 */
    _Atomic latest_values latest;
} residence;

/* For tests: values of any size leave, and all their bytes are overwritten. */
extern bool residences_always_leave;

uint64_t new_identity(void);

/* Unless it `stays`, the memory is from memory_alloc, and nothing else describes any of it. */
void residence_start(residence *r, const void *data, size_t bytes, bool stays);
void residence_end(residence *r);

/* Brings the row-major form back for good: someone has its address. */
void residence_keep(residence *r);
/* The same if that is the user, who might write there. */
void residence_hand_out(residence *r);
/* How much memory that would take. */
int64_t residence_absent_bytes(residence *r);
/* Brings it back for a while. `lossless` is NULL, or a filled buffer that may now stand in for it. */
void residence_enter(residence *r);
void residence_leave(residence *r, prepared *lossless, spare_pages *spare);

/* In runtime/cuda/. Brings the values back if a GPU has changed them; residence_keep does that too. */
bool mirror_fetch(residence *r, kn_error *error);
void mirror_end(residence *r);
/* Says that one side has just changed them. */
static inline void residence_changed(residence *r, latest_values where) { atomic_store(&r->latest, where); }
