/* Tensor files. Either way a file is stood for by a set: one that was read points into the file's bytes, and one that
 * is to be written points to tensors that are owned elsewhere. */
#pragma once
#include "runtime/weights.h"

/* What the names of a checkpoint's state tensors start with, and the key that marks it. */
#define STATE_PREFIX OWN_PREFIX "state."
#define CHECKPOINT_KEY OWN_PREFIX "checkpoint"
/* The same for the large constants in the file beside a graph. */
#define CONSTANT_PREFIX OWN_PREFIX "constant."
#define GRAPH_KEY OWN_PREFIX "graph"

#define MALFORMED(error, ...) error_set(error, KN_ERROR_FORMAT, __VA_ARGS__)

/* Every tensor and all metadata of a file in either format, under the names that the file gives; NULL on failure. */
kn_weights *tensor_file_read(const char *path, kn_error *error);
/* Starts the message with the path, and returns false. */
bool blame_file(const char *path, kn_error *error);

/* Adds a tensor that lies in `file->file`, as an aligned copy if need be. */
bool add_file_tensor(kn_weights *file, kn_tensor tensor, kn_error *error);
/* Adds "PREFIXname" without copying its data. A name that is there already is an error. */
bool add_view(kn_weights *view, const char *prefix, const kn_tensor *tensor, kn_error *error);
/* All but Kiln's own keys. */
bool copy_metadata(kn_weights *to, const kn_weights *from, kn_error *error);

/* The readers fill a set from its `file`. */
bool safetensors_read(kn_weights *file, kn_error *error);
bool safetensors_save(const kn_weights *set, const char *path, kn_error *error);
bool npy_has_magic(const file_contents *contents);
bool npy_read(kn_weights *file, const char *name, kn_error *error);
bool npy_save(const kn_tensor *tensor, const char *path, kn_error *error);

/* A transfer of a file's tensors to a user's set. */
typedef struct transfer {
    kn_weights *to, *file;
    bool state;      /* take a checkpoint's state, not the weights */
    bool needs_all;  /* the file has to hold every tensor of the set */
    bool only_known; /* add no tensor to the set */
} transfer;

/* Changes nothing, so that a file that does not fit leaves the set whole. */
bool transfer_check(const transfer *t, kn_error *error);
bool transfer_apply(const transfer *t, kn_error *error);
