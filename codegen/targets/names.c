/* Lists of names, with commas between them. */
#include "codegen/targets/targets.h"
#include <stdio.h>
#include <string.h>

bool is_listed(const char *list, const char *word, size_t length) {
    for (size_t item; *list; list += item + (list[item] == ',')) {
        item = strcspn(list, ",");
        if (item == length && strncmp(list, word, length) == 0) return true;
    }
    return false;
}

/* LLVM takes the last mention of a feature, and Kiln only ever takes one away after adding it. */
bool target_has_feature(const target *t, const char *feature) {
    char opposite[64];
    snprintf(opposite, sizeof opposite, "-%s", feature + 1);
    return is_listed(t->features, feature, strlen(feature)) && !is_listed(t->features, opposite, strlen(opposite));
}

void target_add_features(target *t, const char *features) {
    size_t used = strlen(t->features);
    if (*features) snprintf(t->features + used, sizeof t->features - used, "%s%s", used ? "," : "", features);
}

/* How many bytes have to be added, dropped or changed to turn the start of `wrong` into `name`. */
static size_t edit_distance(const char *wrong, const char *name, size_t name_length) {
    enum { LONGEST = 63 };
    size_t length = strnlen(wrong, LONGEST), row[LONGEST + 1];
    for (size_t i = 0; i <= length; i++) row[i] = i;

    for (size_t j = 0; j < name_length; j++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t changed = diagonal + (wrong[i - 1] != name[j]);
            size_t resized = 1 + (row[i] < row[i - 1] ? row[i] : row[i - 1]);
            diagonal = row[i];
            row[i] = changed < resized ? changed : resized;
        }
    }
    return row[length];
}

bool offer_names(suggestion *s, const char *list) {
    bool improved = false;
    for (size_t item; *list; list += item + (list[item] == ',')) {
        item = strcspn(list, ",");
        size_t distance = edit_distance(s->wrong, list, item);
        if (*s->nearest && distance >= s->distance) continue;

        snprintf(s->nearest, sizeof s->nearest, "%.*s", (int)item, list);
        s->distance = distance;
        improved = true;
    }
    return improved;
}
