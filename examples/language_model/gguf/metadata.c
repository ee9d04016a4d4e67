#include "gguf/gguf.h"
#include "support.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

kn_weights *open_gguf(const char *path) {
    kn_weights *file = kn_weights_new(0);
    check(kn_weights_map(file, path, &last_error));
    if (!kn_weights_metadata(file, "general.architecture"))
        fail("%s has tensors, but not a GGUF model's settings; for a model from Hugging Face, give its folder", path);
    return file;
}

const char *text_in(const kn_weights *file, const char *key, const char *fallback) {
    const char *text = kn_weights_metadata(file, key);
    if (!text && !fallback) fail("the model's metadata has no %s", key);
    return text ? text : fallback;
}

/* NaN for anything but one finite number. */
static double parsed(const char *text) {
    char *end;
    double number = strtod(text, &end);
    return *text && !*end && isfinite(number) ? number : NAN;
}

double number_in(const kn_weights *file, const char *key, double fallback) {
    if (fallback && !kn_weights_metadata(file, key)) return fallback;
    const char *text = text_in(file, key, NULL);
    if (!(parsed(text) > 0)) fail("%s is %.60s, and not a positive number", key, text);
    return parsed(text);
}

int size_in(const kn_weights *file, const char *key, int fallback) {
    double size = number_in(file, key, fallback);
    if (size > LARGEST_SIZE || size != floor(size)) fail("%s is %.10g, which is out of range", key, size);
    return (int)size;
}

bool flag_in(const kn_weights *file, const char *key, bool fallback) {
    refuse_other_values(file, key, "true false");
    return strcmp(text_in(file, key, fallback ? "true" : "false"), "true") == 0;
}

int32_t token_in(const kn_weights *file, const char *key, int32_t token_count) {
    const char *text = kn_weights_metadata(file, key);
    if (!text) return -1;
    double id = parsed(text);
    if (!(id >= 0 && id < token_count) || id != floor(id)) fail("%s is %.60s, which is no token", key, text);
    return (int32_t)id;
}

json_t *array_in(const kn_weights *file, const char *key) {
    json_error_t error;
    json_t *array = json_loads(text_in(file, key, NULL), JSON_ALLOW_NUL, &error);
    if (!array) fail("%s is not an array of UTF-8 strings or finite numbers: %s", key, error.text);
    if (!json_is_array(array)) fail("%s is not an array", key);
    return array;
}

void refuse_other_values(const kn_weights *file, const char *key, const char *words) {
    const char *value = kn_weights_metadata(file, key);
    if (value && !is_among(words, value)) fail("%s \"%.60s\" is not supported, only: %s", key, value, words);
}

void refuse_other_keys(const kn_weights *file, const char *prefix, const char *words) {
    const char *key;
    for (int i = 0; (key = kn_weights_metadata_key(file, i)); i++)
        if (strncmp(key, prefix, strlen(prefix)) == 0 && !is_among(words, key + strlen(prefix)))
            fail("%s is not supported", key);
}
