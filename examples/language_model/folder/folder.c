#include "folder/folder.h"
#include "support.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static char *hub_cache(void) {
    static const char *const places[][2] = {{"HF_HUB_CACHE", ""},
                                            {"HF_HOME", "/hub"},
                                            {"XDG_CACHE_HOME", "/huggingface/hub"},
                                            {"HOME", "/.cache/huggingface/hub"}};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *root = getenv(places[i][0]);
        if (root && *root) return text_of("%s%s", root, places[i][1]);
    }
    fail("the model is no folder, and neither HF_HUB_CACHE, HF_HOME nor HOME says where the hub's cache is");
}

char *find_folder(const char *model) {
    struct stat status;
    if (!stat(model, &status) && S_ISDIR(status.st_mode)) return text_of("%s", model);
    const char *slash = strchr(model, '/');
    char *cache = hub_cache(), revision[65];
    char *root = slash ? text_of("%s/models--%.*s--%s", cache, (int)(slash - model), model, slash + 1)
                       : text_of("%s/models--%s", cache, model);
    char *reference = text_of("%s/refs/main", root);
    FILE *file = fopen(reference, "r");
    if (!file || fscanf(file, "%64[0-9a-f]", revision) != 1)
        fail("%s is no file, and neither a folder nor a model in %s. To fetch a model:\n"
             "  hf download %s config.json model.safetensors tokenizer.json",
             model, cache, model);
    fclose(file);
    char *folder = text_of("%s/snapshots/%s", root, revision);
    free(reference);
    free(root);
    free(cache);
    return folder;
}

json_t *read_json(const char *folder, const char *file) {
    char *path = text_of("%s/%s", folder, file);
    json_error_t error;
    json_t *json = json_load_file(path, 0, &error);
    if (!json && error.line < 1) fail("%s", error.text);
    if (!json) fail("%s:%d:%d: %s", path, error.line, error.column, error.text);
    free(path);
    return json;
}

bool is_set(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    bool is_empty = json_is_string(value) && !json_string_length(value);
    return value && !json_is_null(value) && !json_is_false(value) && !is_empty;
}

void refuse_others(const char *where, const json_t *object, const char *known) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        if (is_set(object, key) && !is_among(known, key)) fail("%s%s is not supported", where, key);
    }
}

const char *string_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
