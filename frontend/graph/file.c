/* A .kiln file and the tensor file beside it. Both carry a digest of the tensors, so that a pair from two different
 * saves is noticed.
 *
 * Two files cannot be replaced in one step. So the tensors first go to a name that ends in their digest, then the text
 * is replaced, and only then do they take their usual name. Loading tries both names.
 *
 * If the usual name belongs to something else, such as a renamed graph, the tensors get another, which the text
 * records. */
#include "frontend/graph/graft.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "kiln/files.h"
#include "runtime/file_guard.h"
#include "runtime/files/formats.h"
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TENSORS_SUFFIX ".safetensors"

enum { DIGEST_ROOM = 20, LONG_PATH_ROOM = 2 * PATH_ROOM };

static void name_pending_file(char path[LONG_PATH_ROOM], const char *graph_path, const char *digest) {
    snprintf(path, LONG_PATH_ROOM, "%s" TENSORS_SUFFIX ".%s", graph_path, digest);
}

/* The digest in a tensor file that a graph's save wrote, where it is the first metadata. */
static bool read_digest(const char *path, char digest[DIGEST_ROOM]) {
    char start[64] = "";
    file_reader r;
    bool ok = file_open(&r, path, NULL) && file_read_at(&r, start, sizeof(uint64_t), sizeof start - 1, NULL);
    file_close(&r);
    return ok && sscanf(start, "{\"__metadata__\":{\"" GRAPH_KEY "\":\"%16[0-9a-f]", digest) == 1;
}

/* The old text goes with the file, or names it after a kill between the renamings; or the file holds just what is to be
 * written. */
static bool is_own_tensor_file(const char *path, const char *graph_path, void *new_digest) {
    char digest[DIGEST_ROOM], quoted[PATH_ROOM + 2];
    snprintf(quoted, sizeof quoted, "\"%s\"", path_base(path));
    return read_digest(path, digest) &&
           (strcmp(digest, new_digest) == 0 || file_has_mark(graph_path, digest) || file_has_mark(graph_path, quoted));
}

static uint64_t digest_of(const kn_weights *set) {
    uint64_t hash = HASH_START;
    EACH (w, set->list) {
        const kn_tensor *t = &w->tensor;
        type_name type = dtype_describe(t->dtype, t->shape.rank, t->shape.dims);
        hash = hash_bytes(hash, t->name, strlen(t->name) + 1);
        hash = hash_bytes(hash, type.text, strlen(type.text) + 1);
        hash = hash_bytes(hash, t->data, tensor_bytes(t));
    }
    return hash;
}

static void write_text(file_writer *w, const char *tensor_file, uint64_t digest, const text *rest) {
    text header = {0};
    ir_print_header(&header, tensor_file, digest);
    if (header.failed) w->failure = ENOMEM;
    file_write(w, header.data, header.length);
    file_write(w, rest->data, rest->length);
    kn_free(header.data);
}

/* The new file gets the owner and mode of the one that it will replace. */
static bool write_pending(const kn_weights *aside, const char *final, const char *pending, kn_error *error) {
    file_writer w;
    if (!file_create(&w, final, error)) return false;
    if (snprintf(w.target, sizeof w.target, "%s", pending) >= (int)sizeof w.target) w.failure = ENAMETOOLONG;
    bool ok = safetensors_write(&w, aside, error) && file_commit(&w, error);
    file_abandon(&w);
    return ok;
}

static bool commit_pair(file_writer *w, const text *rest, kn_weights *aside, kn_error *error) {
    if (w->direct)
        return error_set(error, KN_ERROR_INVALID,
                         "%s: the graph needs a tensor file, which cannot lie beside a device or a pipe", w->path);
    char digits[DIGEST_ROOM], final[PATH_ROOM], pending[LONG_PATH_ROOM];
    uint64_t digest = digest_of(aside);
    snprintf(digits, sizeof digits, "%016" PRIx64, digest);
    name_pending_file(pending, w->target, digits);
    if (!file_name_part(w->target, TENSORS_SUFFIX, is_own_tensor_file, digits, final, error)) return false;

    write_text(w, path_base(final), digest, rest);
    bool was_pending = access(pending, F_OK) == 0; /* then the earlier text may need it */
    if (!file_flush(w, error) || !weights_put_metadata(aside, GRAPH_KEY, digits, error) ||
        !write_pending(aside, final, pending, error))
        return false;

    if (!file_commit(w, error)) {
        if (!was_pending) unlink(pending);
        return false;
    }
    return rename(pending, final) == 0 || file_error("write", final, errno, error);
}

static bool write_files(const text *rest, kn_weights *aside, const char *path, kn_error *error) {
    file_writer w;
    if (!file_create(&w, path, error)) return false;
    if (!aside->list.count) write_text(&w, NULL, 0, rest);
    bool ok = aside->list.count ? commit_pair(&w, rest, aside, error) : file_commit(&w, error);
    file_abandon(&w);
    return ok;
}

bool kn_graph_save(const kn_graph *graph, const char *path, kn_error *error) {
    ir_graph *g = live_copy(graph, error);
    if (!g) return false;
    kn_weights *aside = kn_weights_new(0);
    text rest = {0};
    if (aside) ir_print_exactly(&rest, g, aside);
    bool ok = aside && !rest.failed ? write_files(&rest, aside, path, error) : error_no_memory(error);
    kn_free(rest.data);
    kn_weights_free(aside);
    ir_graph_free(g);
    return ok;
}

char *kn_graph_text(const kn_graph *graph, kn_error *error) {
    ir_graph *g = live_copy(graph, error);
    if (!g) return NULL;
    text out = {0};
    ir_print_header(&out, NULL, 0);
    ir_print_exactly(&out, g, NULL);
    ir_graph_free(g);
    char *string = text_finish(&out);
    if (!string) error_no_memory(error);
    return string;
}

/* A file that another program wrote has no digest, and is taken on trust; so is any, if the text gives none. */
static kn_weights *open_matching(const char *path, const char *digest, kn_error *error) {
    kn_weights *file = tensor_file_read(path, error);
    const char *found = kn_weights_metadata(file, GRAPH_KEY);
    if (!found || !digest || strcmp(found, digest) == 0) return file;
    kn_weights_free(file);
    MALFORMED(error, "\"%s\" was saved with another graph, or another version of this one", path);
    return NULL;
}

enum { PENDING, USUAL, RECORDED, NAMES_IN_A_PLACE, CANDIDATE_COUNT = 2 * NAMES_IN_A_PLACE };

/* The graph may have been renamed, with its tensor file or without, and may be reached through a symbolic link. */
static void name_candidate(int index, const char *path, const char *name, const char *digest,
                           char candidate[LONG_PATH_ROOM]) {
    char real[PATH_ROOM];
    if (index < NAMES_IN_A_PLACE && realpath(path, real)) path = real;
    if (digest && index % NAMES_IN_A_PLACE == PENDING)
        name_pending_file(candidate, path, digest);
    else if (digest && index % NAMES_IN_A_PLACE == USUAL)
        snprintf(candidate, LONG_PATH_ROOM, "%s" TENSORS_SUFFIX, path);
    else
        snprintf(candidate, LONG_PATH_ROOM, "%.*s%s", (int)(path_base(path) - path), path, name);
}

/* A file with the right digest is preferred. Failing that, the recorded name is tried as it is; a file under the usual
 * name is not, if the save went around it. */
static kn_weights *open_tensors(const char *path, const char *name, uint64_t digest, kn_error *error) {
    char digits[DIGEST_ROOM], found[DIGEST_ROOM], candidate[LONG_PATH_ROOM];
    snprintf(digits, sizeof digits, "%016" PRIx64, digest);
    const char *wanted = digest ? digits : NULL, *after_graph = after_prefix(name, path_base(path));
    bool went_around = after_graph && strcmp(after_graph, TENSORS_SUFFIX) != 0, any = false;

    for (int attempt = 0; attempt < 2 * CANDIDATE_COUNT; attempt++) {
        struct stat status;
        name_candidate(attempt % CANDIDATE_COUNT, path, name, wanted, candidate);
        if (stat(candidate, &status) != 0 || !S_ISREG(status.st_mode)) continue; /* a pipe would block */
        bool passed_over = attempt < CANDIDATE_COUNT ? !read_digest(candidate, found) || strcmp(found, digits) != 0
                                                     : went_around && attempt % NAMES_IN_A_PLACE == USUAL;
        if (passed_over) continue;

        kn_weights *file = file_note_part(candidate, path, error) ? open_matching(candidate, wanted, error) : NULL;
        if (file || error->status == KN_ERROR_MEMORY) return file;
        any = true;
    }
    if (!any)
        error_set(error, KN_ERROR_IO, "the graph's tensor file \"%s\" is missing; keep the two together", candidate);
    return NULL;
}

kn_graph *kn_graph_load(const char *path, kn_error *error) {
    file_contents contents;
    if (!file_read(path, &contents, error)) return NULL;
    ir_graph *g = ir_parse(&(ir_text){path, contents.data, contents.size, open_tensors}, error);
    file_release(&contents);
    return g;
}

kn_graph *kn_graph_parse(const char *source, size_t bytes, kn_error *error) {
    if (source) return ir_parse(&(ir_text){.text = source, .bytes = bytes}, error);
    error_set(error, KN_ERROR_INVALID, "the text is NULL");
    return NULL;
}
