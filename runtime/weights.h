/* The inside of a set of named tensors. */
#pragma once
#include "runtime/block_values.h"
#include "runtime/dtype.h"
#include "runtime/file.h"
#include "runtime/names.h"
#include "runtime/prepared/residence.h"

typedef struct weight {
    kn_tensor tensor; /* its data may only be read once `home` has brought it back */
    residence *home;  /* `own`, or the lender's */
    residence own;
    kn_block_format format;
    uint64_t changed_at, trained_from; /* versions of the set */
    void *owned;                       /* the data, if the set allocated it */
    kn_weights *lender;                /* the set that the data belongs to, if another; it may not be written */
    kn_weights *former_lender;         /* kept alive for a run that began before the data was copied */
    bool bound;                        /* a runner uses it, so its type and shape are fixed */
    bool filled_in;        /* a runner supplied the value, from an initialiser or a graph, and not the user */
    bool trained;          /* a runner's program writes it */
    kn_weights *came_with; /* held: the stored set of the graph that it was filled in from, if any */
} weight;

typedef struct metadata_entry {
    const char *key;
    char *value; /* owned */
} metadata_entry;

struct kn_weights {
    arena arena;
    LIST(weight *) list;
    name_table by_name;
    LIST(metadata_entry *) metadata;
    name_table metadata_by_key;
    file_contents file; /* of a set that stands for a file: its tensors point here, and other sets borrow them */
    uint64_t seed, identity;
    atomic_int holders;
    atomic_uint_fast64_t version;  /* rises with each change of a value, so that runners prepare again */
    atomic_uint_fast64_t moves;    /* rises when a bound tensor's data moves, so that runners look again */
    atomic_uint_fast64_t arrivals; /* rises with each new name and loaded file, so that runners check the names again */
    atomic_uint_fast64_t queued_runs; /* on a GPU, that were not waited for */
    atomic_bool has_mirrors;          /* a runner on a GPU has used it */
    int loads;                        /* of whole files */
    int shards, shards_in_all;        /* loaded one by one, and how many their names say there are */
    pthread_mutex_t lock;             /* held while a runner binds, so that several threads may make runners */
};

kn_weights *weights_hold(kn_weights *weights);
/* NULL if there is none. Unlike kn_weights_find, it leaves values where they are. */
weight *weights_entry(const kn_weights *weights, const char *name);
/* Brings back all the row-major values for good, if there is room for them. */
bool weights_keep_all(const kn_weights *weights, kn_error *error);
/* Says of a new entry that does not own its data that this is from memory_alloc, and no part of another tensor. */
void weight_may_leave(weight *w);
/* Whether an entry that keeps its type and shape can be given these values. */
bool weight_takes(const weight *w, const kn_tensor *given, kn_block_format format, kn_error *error);
/* Rises whenever the entry's values may have changed. */
uint64_t weight_version(const kn_weights *weights, const weight *w);
/* Adds an entry for `tensor`, or replaces an unbound one. The set takes over `owned`, even on failure. */
weight *weights_adopt(kn_weights *weights, const kn_tensor *tensor, void *owned, kn_error *error);
/* Fixes an entry as a variable of the wanted type and shape, converting its values if need be. Other runners may be
 * reading it meanwhile. */
bool weight_bind(kn_weights *weights, weight *w, const kn_tensor *wanted, bool writes, kn_error *error);

/* Like kn_weights_set for `lender`'s tensor `source`, but with no copy until one is needed. While a set has borrowers,
 * its tensors may not change. */
bool weights_share(kn_weights *weights, const char *name, kn_weights *lender, const char *source, kn_error *error);
/* Like kn_weights_set for the floats that blocks stand for. The set has no bound tensor of that name. */
bool weights_set_decoded(kn_weights *weights, const kn_tensor *blocks, kn_block_format format, kn_error *error);
/* Takes Kiln's own keys too. */
bool weights_put_metadata(kn_weights *weights, const char *key, const char *value, kn_error *error);

/* What the names of Kiln's own metadata and tensors in a file start with. */
#define OWN_PREFIX "kiln."
/* The rest of the string, or NULL if it does not start so. */
const char *after_prefix(const char *string, const char *prefix);

size_t tensor_bytes(const kn_tensor *tensor);
/* Whether a caller's tensor has a name, a valid type and shape, and data. */
bool tensor_check(const kn_tensor *tensor, kn_error *error);
/* Whether `given` has the wanted shape, and converts without dropping a fraction or an imaginary part, changing an
 * integer or overflowing to infinity. */
bool tensor_fits(const kn_tensor *given, const kn_tensor *wanted, kn_error *error);
#define TENSOR_TYPE(t) (dtype_describe((t)->dtype, (t)->shape.rank, (t)->shape.dims).text)
