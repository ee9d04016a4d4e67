/* A .kiln file and the tensor file beside it. Both carry a digest of the tensors, so that a pair from two different
 * saves is noticed.
 *
 * Two files cannot be replaced in one step. So the tensors first go to a name that ends in their digest, then the text
 * is replaced, and only then do they take their usual name. Loading tries both names. */
#include "frontend/graph/graft.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "kiln/files.h"
#include "runtime/files/formats.h"
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TENSORS_SUFFIX ".safetensors"

typedef struct tensor_paths {
    char digest[20], usual[PATH_MAX + 20], pending[PATH_MAX + 40];
} tensor_paths;

static void name_tensor_files(tensor_paths *paths, const char *graph_path, uint64_t digest) {
    snprintf(paths->digest, sizeof paths->digest, "%016" PRIx64, digest);
    snprintf(paths->usual, sizeof paths->usual, "%s" TENSORS_SUFFIX, graph_path);
    snprintf(paths->pending, sizeof paths->pending, "%s" TENSORS_SUFFIX ".%016" PRIx64, graph_path, digest);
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

static bool commit_pair(file_writer *w, const text *rest, kn_weights *aside, kn_error *error) {
    if (w->direct)
        return error_set(error, KN_ERROR_INVALID,
                         "%s: the graph needs a tensor file, which cannot lie beside a device or a pipe", w->path);
    tensor_paths paths;
    uint64_t digest = digest_of(aside);
    name_tensor_files(&paths, w->target, digest);
    write_text(w, path_base(paths.usual), digest, rest);
    bool was_pending = access(paths.pending, F_OK) == 0; /* then the earlier text may need it */
    if (!file_flush(w, error) || !weights_put_metadata(aside, GRAPH_KEY, paths.digest, error) ||
        !safetensors_save(aside, paths.pending, error))
        return false;
    struct stat old;
    if (stat(paths.usual, &old) == 0 && S_ISREG(old.st_mode)) chmod(paths.pending, old.st_mode & 0777);
    if (!file_commit(w, error)) {
        if (!was_pending) unlink(paths.pending);
        return false;
    }
    return rename(paths.pending, paths.usual) == 0 ||
           error_set(error, KN_ERROR_IO, "cannot write \"%s\": %s", paths.usual, strerror(errno));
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

/* The graph may have been renamed, with its tensor file or without, and may be reached through a symbolic link. */
static kn_weights *open_tensors(const char *path, const char *name, uint64_t digest, kn_error *error) {
    char real[PATH_MAX], recorded[2 * PATH_MAX];
    const char *const places[] = {realpath(path, real) ? real : path, path};
    bool any = false;
    for (int place = 0; place < COUNT_OF(places); place++) {
        const char *graph_path = places[place];
        tensor_paths paths;
        name_tensor_files(&paths, graph_path, digest);
        snprintf(recorded, sizeof recorded, "%.*s%s", (int)(path_base(graph_path) - graph_path), graph_path, name);
        const char *const candidates[] = {paths.pending, digest ? paths.usual : recorded, recorded};
        for (int i = 0; i < COUNT_OF(candidates); i++) {
            struct stat status;
            if (stat(candidates[i], &status) != 0 || !S_ISREG(status.st_mode)) continue; /* a pipe would block */
            kn_weights *file = open_matching(candidates[i], digest ? paths.digest : NULL, error);
            if (file || error->status == KN_ERROR_MEMORY) return file;
            any = true;
        }
    }
    if (!any)
        error_set(error, KN_ERROR_IO, "the graph's tensor file \"%s\" is missing; keep the two together", recorded);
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
