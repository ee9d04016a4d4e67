/* model.safetensors.index.json, whose "weight_map" gives for each tensor the file beside it that holds it. */
#include "runtime/file_guard.h"
#include "runtime/files/formats.h"
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct index_reader {
    kn_weights *file;
    const char *path;
    file_getter *get;
    arena arena;
    LIST(kn_weights *) shards;
    name_table shards_by_name;
} index_reader;

static size_t text_start(const file_contents *contents) {
    size_t at = contents->size >= 3 && memcmp(contents->data, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    while (at < contents->size && contents->data[at] && strchr(" \t\r\n", contents->data[at])) at++;
    return at;
}

/* A safetensors file may start with a brace too, but each of the other formats has a zero among its first bytes. */
bool seems_to_be_index(const file_contents *contents, const char *path) {
    if (contents->size <= 8 || memchr(contents->data, 0, 8)) return false;
    size_t at = text_start(contents);
    return (at < contents->size && contents->data[at] == '{') || path_ends_in(path, ".json");
}

static bool locate_shard(const index_reader *r, const char *name, char path[PATH_ROOM], kn_error *error) {
    struct stat status;
    if (strchr(name, '/')) return MALFORMED(error, "the shard \"%s\" does not lie beside the index", name);
    if (snprintf(path, PATH_ROOM, "%.*s%s", (int)(path_base(r->path) - r->path), r->path, name) >= PATH_ROOM)
        return MALFORMED(error, "the path of a shard is too long");
    return (stat(path, &status) == 0 && S_ISREG(status.st_mode)) || /* a pipe would block */
           error_set(error, KN_ERROR_IO, "the shard \"%s\" is missing", path);
}

static kn_weights *open_shard(index_reader *r, const char *name, kn_error *error) {
    kn_weights *shard = names_get(&r->shards_by_name, name);
    if (shard) return shard;

    char path[PATH_ROOM];
    if (!locate_shard(r, name, path, error) || !(shard = shard_read(path, r->get, error))) return NULL;
    if (!LIST_PUSH(&r->arena, r->shards, shard)) {
        kn_weights_free(shard);
        error_no_memory(error);
        return NULL;
    }
    bool ok = (names_put(&r->arena, &r->shards_by_name, name, shard) || error_no_memory(error)) &&
              file_note_part(path, r->path, error) && copy_metadata(r->file, shard, error);
    return ok ? shard : NULL;
}

static bool read_map(index_reader *r, json_t *map, kn_error *error) {
    if (!json_is_object(map))
        return MALFORMED(error, "the file is JSON, but no index of shards: it has no \"weight_map\"");

    const char *tensor;
    json_t *place;
    json_object_foreach(map, tensor, place) {
        const char *name = json_string_value(place);
        if (!name) return MALFORMED(error, "the shard of tensor \"%s\" is not a string", tensor);
        kn_weights *shard = open_shard(r, name, error);
        if (!shard) return false;
        if (!weights_entry(shard, tensor))
            return MALFORMED(error, "the shard \"%s\" lacks tensor \"%s\"", name, tensor);
        if (!weights_share(r->file, tensor, shard, tensor, error)) return false;
    }
    return true;
}

bool index_read(kn_weights *file, const char *path, file_getter *get, kn_error *error) {
    size_t start = text_start(&file->file);
    json_t *index = json_read(file->file.data + start, file->file.size - start, "the index", error);
    if (!index) return false;

    index_reader r = {.file = file, .path = path, .get = get};
    bool ok = read_map(&r, json_object_get(index, "weight_map"), error);
    EACH (shard, r.shards) kn_weights_free(shard);
    arena_free(&r.arena);
    json_decref(index);
    return ok;
}
