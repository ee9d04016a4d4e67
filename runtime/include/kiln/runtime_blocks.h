/* Filling and saving the weights or the state of an exported model. Part of the runtime library, which needs no LLVM.
 */
#ifndef KILN_RUNTIME_BLOCKS_H
#define KILN_RUNTIME_BLOCKS_H

#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef KN_SLOT_DEFINED /* exported headers declare the same type */
#define KN_SLOT_DEFINED
/* A row-major tensor inside a block. A table of them ends with a NULL name. */
typedef struct kn_slot {
    const char *name, *dtype;
    int rank;
    int64_t dims[8];
    size_t offset, bytes;
} kn_slot;
#endif

/* Copies each tensor of `table` from the set into `block`, converting its type. If one is missing or has another
 * shape, the error names it and the block is unchanged. After loading weights, the model refuses to run until its
 * NAME_prepare has been called. */
KN_API bool kn_block_from_weights(void *block, const kn_slot *table, const kn_weights *from, kn_error *error);
/* Copies each tensor of `table` from `block` into the set, as kn_weights_set does. A model for CUDA has to have
 * fetched what its runs have changed, for this and for kn_block_save. */
KN_API bool kn_block_to_weights(const void *block, const kn_slot *table, kn_weights *to, kn_error *error);
/* kn_block_from_weights from a tensor file. */
KN_API bool kn_block_load(void *block, const kn_slot *table, const char *path, kn_error *error);
/* Saves the block's tensors as safetensors, atomically. */
KN_API bool kn_block_save(const void *block, const kn_slot *table, const char *path, kn_error *error);

#ifdef __cplusplus
}
#endif
#endif
