/* From a tensor file in any format to a user's set. */
#include "runtime/files/checkpoint.h"
#include "runtime/files/formats.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool blame_file(const char *path, kn_error *error) {
    return error && error_set(error, error->status, "%s: %s", path, error->message);
}

bool add_file_tensor(kn_weights *file, kn_tensor tensor, void *owned, kn_error *error) {
    size_t bytes = tensor_bytes(&tensor);
    unsigned char *data = (unsigned char *)tensor.data;
    for (size_t i = 0; tensor.dtype == KN_BOOL && i < bytes; i++)
        if (data[i] > 1) data[i] = 1; /* generated code counts on 0 or 1 */
    if ((uintptr_t)data % kn_dtype_size(dtype_part(tensor.dtype)) == 0)
        return weights_adopt(file, &tensor, owned, error) != NULL;

    bool ok = kn_weights_set(file, &tensor, error);
    kn_free(owned);
    return ok;
}

/* What a file that is in none of the formats seems to be; NULL if it may be safetensors. */
static const char *other_format(const file_contents *contents) {
    static const struct {
        const char *magic, *what;
    } known[] = {{"version https://git-lfs", "a Git LFS pointer, whose contents were not fetched"},
                 {"\x89HDF", "HDF5"},
                 {"lmgg", "GGML, which came before GGUF"},
                 {"tjgg", "GGJT, which came before GGUF"},
                 {"\x1f\x8b", "compressed with gzip"}};
    if (contents->size == 0) return "empty";
    if (contents->size <= 8 || contents->data[8] == '{') return NULL;
    for (int i = 0; i < COUNT_OF(known); i++) {
        size_t length = strlen(known[i].magic);
        if (contents->size >= length && memcmp(contents->data, known[i].magic, length) == 0) return known[i].what;
    }
    return memcmp(contents->data + 4, "\0\0\0\0", 4) == 0 ? NULL : "in another format"; /* a header's length is small */
}

static bool read_tensors(kn_weights *file, const char *path, kn_error *error) {
    const file_contents *contents = &file->file;
    if (npy_has_magic(contents->data, contents->size)) {
        char *name = arena_string(&file->arena, path_base(path)), *dot = name ? strrchr(name, '.') : NULL;
        if (dot && dot != name) *dot = '\0';
        return name ? npy_read(file, name, contents->data, contents->size, NULL, error) : error_no_memory(error);
    }
    if (npz_has_magic(contents)) return npz_read(file, error);

    if (gguf_has_magic(contents)) {
        if (!gguf_read(file, error)) return false;
    } else {
        const char *other = other_format(contents);
        if (other) return MALFORMED(error, "the file is not safetensors, GGUF, .npy or .npz: it is %s", other);
        if (!safetensors_read(file, error) || !checkpoint_verify(file, error)) return false;
    }

    EACH (w, file->list) { /* in these formats no two tensors overlap, and reading rewrites only bools */
        if (!w->owned && !contents->mapped) weight_may_leave(w);
        atomic_store(&w->own.is_clean, !w->owned && contents->mapped && w->tensor.dtype != KN_BOOL);
    }
    return true;
}

static void release_spent_bytes(kn_weights *file) {
    EACH (w, file->list)
        if (!w->owned && !w->lender) return;
    file_release(&file->file);
}

/* With the files that it names, or that are the rest of it. */
static bool read_with_parts(kn_weights *file, const char *path, file_getter *get, kn_error *error) {
    if (seems_to_be_index(&file->file, path)) return index_read(file, path, get, error);
    return read_tensors(file, path, error) && (!gguf_has_magic(&file->file) || gguf_add_parts(file, path, get, error));
}

static kn_weights *open_file(const char *path, file_getter *get, bool with_parts, kn_error *error) {
    kn_weights *file = kn_weights_new(0);
    bool ok = file ? get(path, &file->file, error) : error_no_memory(error);
    if (ok) {
        ok = (with_parts ? read_with_parts(file, path, get, error) : read_tensors(file, path, error)) ||
             blame_file(path, error);
    }
    if (ok) release_spent_bytes(file);
    if (!ok) kn_weights_free(file);
    return ok ? file : NULL;
}

kn_weights *tensor_file_read(const char *path, kn_error *error) { return open_file(path, file_read, true, error); }
kn_weights *shard_read(const char *path, file_getter *get, kn_error *error) {
    return open_file(path, get, false, error);
}

/* What a tensor of the file is called in the set; NULL if it is not for the set. */
static const char *name_in_set(const transfer *t, const char *name) {
    if (t->state)
        name = after_prefix(name, STATE_PREFIX);
    else if ((after_prefix(name, STATE_PREFIX) && kn_weights_metadata(t->file, CHECKPOINT_KEY)) ||
             (after_prefix(name, CONSTANT_PREFIX) && kn_weights_metadata(t->file, GRAPH_KEY)))
        return NULL;
    return name && (!t->only_known || weights_entry(t->to, name)) ? name : NULL;
}

static bool check_tensors(const transfer *t, arena *scratch, kn_error *error) {
    name_table offered = {0};
    EACH (w, t->file->list) {
        const char *name = name_in_set(t, w->tensor.name);
        if (name && !names_put(scratch, &offered, name, w)) return error_no_memory(error);
    }
    EACH (w, t->to->list) {
        const weight *given = names_get(&offered, w->tensor.name);
        if (!given && t->needs_all)
            return error_set(error, KN_ERROR_INVALID, "%s \"%s\" (%s) is missing", t->state ? "the state" : "tensor",
                             w->tensor.name, TENSOR_TYPE(&w->tensor));
        if (given && (w->bound || t->needs_all) && !weight_takes(w, &given->tensor, given->format, error)) return false;
    }
    return true;
}

bool transfer_check(const transfer *t, kn_error *error) {
    arena scratch = {0};
    bool ok = check_tensors(t, &scratch, error);
    arena_free(&scratch);
    return ok;
}

bool copy_metadata(kn_weights *to, const kn_weights *from, kn_error *error) {
    EACH (entry, from->metadata)
        if (!after_prefix(entry->key, OWN_PREFIX) && !weights_put_metadata(to, entry->key, entry->value, error))
            return false;
    return true;
}

bool transfer_apply(const transfer *t, kn_error *error) {
    EACH (w, t->file->list) {
        const char *name = name_in_set(t, w->tensor.name);
        if (name && !weights_share(t->to, name, t->file, w->tensor.name, error)) return false;
    }
    t->to->loads++;
    atomic_fetch_add(&t->to->arrivals, 1);
    return t->state || copy_metadata(t->to, t->file, error);
}

/* Only its name marks a shard: "model-00002-of-00004.safetensors". */
static void count_shard(kn_weights *set, const char *path) {
    char number[6], total[6];
    for (const char *dash = path_base(path); (dash = strchr(dash, '-')); dash++) {
        if (sscanf(dash, "-%5[0-9]-of-%5[0-9]", number, total) != 2) continue;
        set->shards++;
        set->shards_in_all = (int)strtol(total, NULL, 10);
        return;
    }
}

static bool load(transfer t, const char *path, file_getter *get, kn_error *error) {
    if (!t.to) return error_null_handle(error, "set");
    t.file = open_file(path, get, true, error);
    bool ok = t.file && (transfer_check(&t, error) || blame_file(path, error)) && transfer_apply(&t, error);
    if (ok && !kn_weights_metadata(t.file, GGUF_PARTS_KEY)) count_shard(t.to, path);
    kn_weights_free(t.file);
    return ok;
}

bool kn_weights_load(kn_weights *weights, const char *path, kn_error *error) {
    return load((transfer){.to = weights}, path, file_read, error);
}

bool kn_weights_map(kn_weights *weights, const char *path, kn_error *error) {
    return load((transfer){.to = weights}, path, file_map, error);
}

bool kn_weights_restore(kn_weights *weights, const char *path, kn_error *error) {
    if (weights && !weights->list.count)
        return error_set(error, KN_ERROR_INVALID,
                         "the set is empty, so nothing would be restored; give a runner's set, or use kn_weights_load");
    return load((transfer){.to = weights, .needs_all = true, .only_known = true}, path, file_read, error);
}

bool kn_weights_load_as(kn_weights *weights, const char *name, const char *path, kn_error *error) {
    if (!weights) return error_null_handle(error, "set");
    if (!name) return error_set(error, KN_ERROR_INVALID, "the name is NULL");
    kn_weights *file = tensor_file_read(path, error);
    if (!file) return false;
    const kn_tensor *t = file->list.count == 1 ? kn_weights_at(file, 0) : kn_weights_find(file, name);
    bool ok = t ? weights_share(weights, name, file, t->name, error)
                : error_set(error, KN_ERROR_INVALID, "none of the file's %d tensors is called \"%s\"", file->list.count,
                            name);
    kn_weights_free(file);
    return ok || blame_file(path, error);
}
