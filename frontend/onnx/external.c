#include "frontend/onnx/external.h"
#include "frontend/onnx/source.h"
#include "runtime/file_guard.h"
#include "runtime/weights.h"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static _Noreturn void bad_file(kn_onnx *m, const onnx_tensor *t, const onnx_external *s, kn_status status,
                               const char *what) {
    trap_raise(m->arena.trap, status, "the external data \"%s\" of tensor \"%s\": %s", s->location, t->tensor.name,
               what);
}

static bool climbs(const char *path) {
    for (const char *at = path; (at = strstr(at, "..")); at += 2)
        if ((at == path || at[-1] == '/') && (!at[2] || at[2] == '/')) return true;
    return false;
}

/* A Hugging Face cache links a model and its data alike into one folder of blobs. Opened by its real name, the model
 * could read that folder anyway. */
static bool lies_with_the_model(const kn_onnx *m, const char *real) {
    const char *beside = m->target_folder ? after_prefix(real, m->target_folder) : NULL;
    return after_prefix(real, m->folder) || (beside && !strchr(beside, '/'));
}

/* The name alone is judged first, so that nothing outside is even looked at; then links are resolved. */
static void locate(kn_onnx *m, const onnx_tensor *t, const onnx_external *s, char real[PATH_MAX]) {
    char joined[PATH_MAX];
    if (!m->folder) bad_file(m, t, s, KN_ERROR_UNSUPPORTED, "the model was not read from a folder");
    if (*s->location == '/' || climbs(s->location))
        bad_file(m, t, s, KN_ERROR_FORMAT, "it is outside the model's folder");
    if (snprintf(joined, sizeof joined, "%s%s", m->folder, s->location) >= (int)sizeof joined)
        bad_file(m, t, s, KN_ERROR_FORMAT, "the path is too long");
    if (!realpath(joined, real)) bad_file(m, t, s, KN_ERROR_IO, strerror(errno));
    if (!lies_with_the_model(m, real))
        bad_file(m, t, s, KN_ERROR_FORMAT, "it is a link to a file outside the model's folder");
}

static void require(kn_onnx *m, bool ok) {
    if (!ok) longjmp(m->arena.trap->jump, 1);
}

/* Each tensor opens its file anew, and has to find the version that the first one found. */
static void note_file(kn_onnx *m, const onnx_tensor *t, const onnx_external *s, const char *path,
                      const struct stat *file) {
    const struct stat *first = names_get(&m->external_files, path);
    if (first && (first->st_ino != file->st_ino || !same_time(first->st_mtim, file->st_mtim)))
        bad_file(m, t, s, KN_ERROR_IO, "it was changed while it was read");
    if (first) return;

    names_put(&m->arena, &m->external_files, arena_string(&m->arena, path), arena_copy(&m->arena, file, sizeof *file));
    require(m, file_note_part(path, onnx_source_path(m), m->arena.trap->error));
}

/* Tensors may share bytes, as tied weights do, but each gets a copy. */
static void count_external(kn_onnx *m, const onnx_tensor *t, const onnx_external *s, const struct stat *file) {
    enum { MOST_USES = 8, FREE_BYTES = 64 << 20 };
    char identity[48];
    snprintf(identity, sizeof identity, "%llx:%llx", (unsigned long long)file->st_dev,
             (unsigned long long)file->st_ino);
    if (!names_get(&m->external_files, identity)) {
        names_put(&m->arena, &m->external_files, arena_string(&m->arena, identity), m);
        m->external_bytes += min64(file->st_size, LARGEST_TENSOR_BYTES);
    }
    int64_t size = (int64_t)tensor_bytes(&t->tensor);
    if (((m->copied_bytes += size) - FREE_BYTES) / MOST_USES > m->external_bytes)
        bad_file(m, t, s, KN_ERROR_UNSUPPORTED, "the tensors take the same bytes too often");
    require(m, size <= WORTH_ASKING_BYTES || memory_has_room(size, "an external tensor", m->arena.trap->error));
}

void onnx_find_external(kn_onnx *m, const onnx_tensor *t, const onnx_external *s, char path[PATH_MAX]) {
    struct stat file;
    int64_t size = (int64_t)tensor_bytes(&t->tensor);
    locate(m, t, s, path);
    if (s->length >= 0 && s->length != size) bad_file(m, t, s, KN_ERROR_FORMAT, "the length does not fit the shape");
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode)) bad_file(m, t, s, KN_ERROR_IO, "it is not a plain file");
    if (s->offset > file.st_size - size) bad_file(m, t, s, KN_ERROR_FORMAT, "the file is too short");
    note_file(m, t, s, path, &file);
    count_external(m, t, s, &file);
}

void onnx_read_external(kn_onnx *m, onnx_tensor *t, const onnx_external *s, const char *path) {
    file_reader file;
    kn_error *error = m->arena.trap->error;
    bool ok = file_open(&file, path, error) &&
              file_read_parts(&file, 1, &(file_part){t->owned, (size_t)s->offset, tensor_bytes(&t->tensor)}, error) &&
              file_is_unchanged(&file, error);
    file_close(&file);
    require(m, ok);
    note_file(m, t, s, path, &file.status);
}
