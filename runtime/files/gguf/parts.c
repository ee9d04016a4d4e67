/* A GGUF model in several files: NAME-00001-of-00003.gguf has the metadata, and brings the others with it. */
#include "runtime/file_guard.h"
#include "runtime/files/gguf/reader.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define ENDING "-%05d-of-%05d.gguf"
#define NUMBER_KEY "split.no" /* counts from 0, unlike the names */

enum { MOST_PARTS = 99999 };

typedef struct split_model {
    kn_weights *file;
    const char *path;
    int stem_length, count;
    file_getter *get;
} split_model;

static bool take_tensors(const split_model *m, kn_weights *part, int number, const char *path, kn_error *error) {
    if (gguf_natural(part, NUMBER_KEY, -1) != number || gguf_natural(part, GGUF_PARTS_KEY, -1) != m->count)
        return MALFORMED(error, "the metadata of \"%s\" does not say that it is part %d of %d", path, number + 1,
                         m->count);

    EACH (w, part->list) {
        const char *name = w->tensor.name;
        if (weights_entry(m->file, name)) return MALFORMED(error, "two parts have a tensor called \"%s\"", name);
        if (!weights_share(m->file, name, part, name, error)) return false;
    }
    return file_note_part(path, m->path, error);
}

static bool add_part(const split_model *m, int number, kn_error *error) {
    char path[PATH_ROOM];
    struct stat status;
    snprintf(path, sizeof path, "%.*s" ENDING, m->stem_length, m->path, number + 1, m->count);
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) /* a pipe would block */
        return error_set(error, KN_ERROR_IO, "the part \"%s\" is missing", path);

    kn_weights *part = shard_read(path, m->get, error);
    bool ok = part && take_tensors(m, part, number, path, error);
    kn_weights_free(part);
    return ok;
}

bool gguf_add_parts(kn_weights *file, const char *path, file_getter *get, kn_error *error) {
    int64_t count = gguf_natural(file, GGUF_PARTS_KEY, 1), number = gguf_natural(file, NUMBER_KEY, 0);
    if (count == 0 || count == 1) return true; /* parts that were joined again say 0 */
    if (count < 0 || count > MOST_PARTS || number < 0 || number >= count)
        return MALFORMED(error, GGUF_PARTS_KEY " or " NUMBER_KEY " is out of range");

    char ending[48];
    int length = snprintf(ending, sizeof ending, ENDING, 1, (int)count);
    if (number > 0 || !path_ends_in(path, ending))
        return error_set(error, KN_ERROR_INVALID,
                         "the file is part %d of %d; load the first, under a name that ends in %s, and it brings the "
                         "others",
                         (int)number + 1, (int)count, ending);

    split_model m = {file, path, (int)strlen(path) - length, (int)count, get};
    for (int later = 1; later < m.count; later++)
        if (!add_part(&m, later, error)) return false;

    int64_t stated = gguf_natural(file, "split.tensors.count", file->list.count);
    return stated == file->list.count ||
           MALFORMED(error, "the parts have %d tensors, but split.tensors.count is %" PRId64, file->list.count, stated);
}
