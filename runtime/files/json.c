/* JSON from a file, whose size is checked before Jansson allocates for it. */
#include "runtime/files/formats.h"
#include "runtime/host/room.h"
#include <errno.h>
#include <jansson.h>

/* A tensor takes about ten values. Jansson takes up to VALUE_BYTES for each, and copies a string several times. */
enum { MOST_VALUES = 1 << 21, VALUE_BYTES = 256, STRING_COPIES = 5 };

/* Each value but the outermost follows a comma or an opening bracket. */
static int64_t count_values(const char *json, size_t length) {
    int64_t count = 0;
    bool in_string = false;
    for (size_t i = 0; i < length; i++) {
        if (json[i] == '"') in_string = !in_string;
        count += !in_string && (json[i] == ',' || json[i] == '[' || json[i] == '{');
        i += in_string && json[i] == '\\';
    }
    return count;
}

bool json_is_within_limits(const char *json, size_t length, const char *what, kn_error *error) {
    if (length > LARGEST_JSON_BYTES)
        return error_set(error, KN_ERROR_UNSUPPORTED, "%s has more than %d bytes", what, LARGEST_JSON_BYTES);
    return count_values(json, length) <= MOST_VALUES ||
           error_set(error, KN_ERROR_UNSUPPORTED, "%s has more than %d JSON values", what, MOST_VALUES);
}

json_t *json_read(const char *json, size_t length, const char *what, kn_error *error) {
    if (!json_is_within_limits(json, length, what, error) ||
        !process_has_room(count_values(json, length) * VALUE_BYTES + (int64_t)length * STRING_COPIES, what, error))
        return NULL;

    json_error_t why;
    errno = 0; /* Jansson reports most failures of malloc as bad syntax, or not at all */
    json_t *value = json_loadb(json, length, JSON_REJECT_DUPLICATES, &why);
    if (value) return value;

    if (errno == ENOMEM || json_error_code(&why) == json_error_out_of_memory)
        error_no_memory(error);
    else
        MALFORMED(error, "%s is not valid JSON, at byte %d: %s", what, why.position, why.text);
    return NULL;
}
