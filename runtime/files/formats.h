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
/* The number of files that a GGUF model was split into. */
#define GGUF_PARTS_KEY "split.count"

#define MALFORMED(error, ...) error_set(error, KN_ERROR_FORMAT, __VA_ARGS__)

/* Every tensor and all metadata of a file in any format, under the names that the file gives; NULL on failure. */
kn_weights *tensor_file_read(const char *path, kn_error *error);
/* How a file's bytes are got: file_read, or file_map. */
typedef bool file_getter(const char *path, file_contents *contents, kn_error *error);
/* The same as tensor_file_read for a file that another one names, which can name no others itself. */
kn_weights *shard_read(const char *path, file_getter *get, kn_error *error);
/* Starts the message with the path, and returns false. */
bool blame_file(const char *path, kn_error *error);

/* Adds a tensor that lies in `owned` or else in `file->file`, as an aligned copy if need be. Takes over `owned`. */
bool add_file_tensor(kn_weights *file, kn_tensor tensor, void *owned, kn_error *error);
/* Adds "PREFIXname" without copying its data. A name that is there already is an error. */
bool add_view(kn_weights *view, const char *prefix, const kn_tensor *tensor, kn_error *error);
/* The same for a set's entry, with its format. */
bool add_entry_view(kn_weights *view, const char *prefix, const weight *w, kn_error *error);
/* All but Kiln's own keys. */
bool copy_metadata(kn_weights *to, const kn_weights *from, kn_error *error);

/* Parses JSON of a bounded size; NULL on failure. `what` is "the header" and so on. */
struct json_t *json_read(const char *json, size_t length, const char *what, kn_error *error);
/* Whether json_read would take so much. */
bool json_is_within_limits(const char *json, size_t length, const char *what, kn_error *error);
enum { LARGEST_JSON_BYTES = 100000000 }; /* as in the reference implementation of safetensors */

/* The readers fill a set from its `file`. */
bool safetensors_read(kn_weights *file, kn_error *error);
bool safetensors_write(file_writer *w, const kn_weights *set, kn_error *error);
bool safetensors_save(const kn_weights *set, const char *path, kn_error *error);

bool gguf_has_magic(const file_contents *contents);
bool gguf_read(kn_weights *file, kn_error *error);
/* If the file is one part of a model, adds the tensors of the others. */
bool gguf_add_parts(kn_weights *file, const char *path, file_getter *get, kn_error *error);

bool seems_to_be_index(const file_contents *contents, const char *path);
bool index_read(kn_weights *file, const char *path, file_getter *get, kn_error *error);

bool npy_has_magic(const char *data, size_t size);
/* The bytes lie in `file->file`, or are `owned`, which is taken over. */
bool npy_read(kn_weights *file, const char *name, char *data, size_t size, void *owned, kn_error *error);
/* Hands the bytes of an .npy file to `put`, piece by piece. */
typedef void byte_sink(void *context, const void *data, size_t bytes);
byte_sink put_in_file; /* whose context is a file_writer */
void npy_emit(const kn_tensor *tensor, byte_sink *put, void *context);
bool npy_write(file_writer *w, const kn_weights *set, kn_error *error);

bool npz_has_magic(const file_contents *contents);
bool npz_read(kn_weights *file, kn_error *error);
bool npz_write(file_writer *w, const kn_weights *set, kn_error *error);

bool csv_write(file_writer *w, const kn_weights *set, kn_error *error);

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
