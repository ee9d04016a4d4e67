#include "runtime/optimizer_state.h"
#include <string.h>

/* The length of what comes before ".SUFFIX", or 0 if the name does not end so. */
static size_t stem_length(const char *name, const char *suffix) {
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot + 1, suffix) == 0 ? (size_t)(dot - name) : 0;
}

bool is_master(const kn_tensor *wanted) { return wanted->dtype == KN_F32 && stem_length(wanted->name, MASTER_SUFFIX); }

static int position_of(const kn_weights *set, const char *stem, size_t length, const char *suffix) {
    EACH (w, set->list)
        if (strncmp(w->tensor.name, stem, length) == 0 && stem_length(w->tensor.name, suffix) == length) return w_at;
    return -1;
}

/* Where the moments lie that belong to a count of this name; -1 if there are none. */
static int moments_of(const kn_weights *set, const char *count_name) {
    size_t length = stem_length(count_name, STEPS_SUFFIX);
    if (!length || position_of(set, count_name, length, POWER_SUFFIX) < 0) return -1;
    return position_of(set, count_name, length, MEAN_SUFFIX);
}

/* An optimizer made its count just before its moments, and sets, blocks and files all keep that order. So with several
 * optimizers, the last count before the moments is theirs. */
const kn_tensor *shared_count(const kn_weights *set, const char *name) {
    for (int i = moments_of(set, name) - 1; i >= 0; i--) {
        const kn_tensor *t = &set->list.items[i]->tensor;
        if (t->dtype == KN_I64 && t->shape.rank == 0 && moments_of(set, t->name) >= 0) return t;
    }
    return NULL;
}
