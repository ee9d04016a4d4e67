/* The inside of a set of named tensors. */
#pragma once
#include "runtime/names.h"
#include <pthread.h>
#include <stdatomic.h>

typedef struct weight {
    kn_tensor tensor;
    void *owned;        /* the data, if the set allocated it */
    kn_weights *lender; /* the set that the data belongs to, if another; it may not be written */
    bool bound;         /* a runner uses it, so its type and shape are fixed */
} weight;

struct kn_weights {
    arena arena;
    LIST(weight *) list;
    name_table by_name;
    uint64_t seed;
    atomic_int holders;
    atomic_uint_fast64_t version; /* rises with each change of a value, so that runners prepare again */
    atomic_uint_fast64_t moves;   /* rises when a bound tensor's data moves, so that runners look again */
    pthread_mutex_t lock;         /* held while a runner binds, so that several threads may make runners */
};

kn_weights *weights_hold(kn_weights *weights);
/* Adds an entry for `tensor`, or replaces an unbound one. The set takes over `owned`, even on failure. */
weight *weights_adopt(kn_weights *weights, const kn_tensor *tensor, void *owned, kn_error *error);
/* Adds an entry that shares a tensor of `lender`, until weight_make_own gives it a copy to write to. */
bool weights_borrow(kn_weights *weights, kn_weights *lender, const kn_tensor *tensor, kn_error *error);
bool weight_make_own(kn_weights *weights, weight *w, kn_error *error);
/* Fixes an entry as a variable of the wanted type and shape, converting its values if need be. */
bool weight_bind(weight *w, const kn_tensor *wanted, kn_error *error);

size_t tensor_bytes(const kn_tensor *tensor);
