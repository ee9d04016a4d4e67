/* A set may lack parameters for good reasons: it is new, other programs share it, or a new head is to be trained on it.
 * These are the signs that it is the wrong set instead. docs/running.md has them as a table. */
#include "frontend/program/match.h"
#include "frontend/graph/same_values.h"
#include <stdio.h>
#include <string.h>

/* The first few of some names, for a message. */
typedef struct sample {
    int count;
    char text[640];
} sample;

enum { NAMES_SHOWN = 3 };

static void add_name(sample *s, const char *name) {
    size_t used = strlen(s->text);
    if (s->count < NAMES_SHOWN)
        snprintf(s->text + used, sizeof s->text - used, "%s\"%.180s\"", s->count ? ", " : "", name);
    s->count++;
}

static const char *text_of(sample *s) {
    size_t used = strlen(s->text);
    if (s->count > NAMES_SHOWN) snprintf(s->text + used, sizeof s->text - used, " and %d more", s->count - NAMES_SHOWN);
    return s->text;
}

static bool is_lacking(const weight *w, lack which) {
    return !w || (w->filled_in && (which == LACK_UNSUPPLIED || (which == LACK_UNTRAINED && !w->trained)));
}

typedef struct survey {
    int lacking;            /* parameters */
    const kn_tensor *first; /* of those */
    sample initial;         /* those among them that have their initial values, with no runner to train them */
    sample kept;            /* those among them that have their stored values */
    sample replaced;        /* parameters whose stored values the user's take the place of */
    sample unused;          /* the user's tensors that no program takes */
    bool trains;
} survey;

static void survey_parameters(survey *found, const signature *s, const kn_weights *set, lack which) {
    EACH (v, s->variables[0]) {
        const char *name = v->tensor.name;
        const weight *w = names_get(&set->by_name, name);
        bool lacking = is_lacking(w, which);
        if (lacking && !found->lacking++) found->first = &v->tensor;
        if (lacking && v->stored) add_name(&found->kept, name);
        if (lacking && !v->stored && !(w && w->trained)) add_name(&found->initial, name);
        if (w && !w->filled_in && v->stored) add_name(&found->replaced, name);
    }
    EACH (entry, s->entries) found->trains |= entry.writes_weights;
}

static bool survey_unused(survey *found, const signature *s, const kn_weights *set) {
    arena scratch = {0};
    name_table variables = {0};
    bool ok = true;
    for (int kind = 0; kind < 2; kind++)
        EACH (v, s->variables[kind]) ok = ok && names_put(&scratch, &variables, v->tensor.name, v);
    EACH (w, set->list)
        if (!w->bound && !w->filled_in && !names_get(&variables, w->tensor.name))
            add_name(&found->unused, w->tensor.name);
    arena_free(&scratch);
    return ok;
}

#define WAY_OUT "if that is meant, set the option partial_weights"

static bool refuse_names(survey *found, kn_error *error) {
    char others[40] = "";
    if (found->lacking > 1) snprintf(others, sizeof others, ", like %d more", found->lacking - 1);
    return error_set(error, KN_ERROR_INVALID,
                     "tensor \"%s\" (%s) is missing from the weights%s, and nothing uses their %s; " WAY_OUT,
                     found->first->name, TENSOR_TYPE(found->first), others, text_of(&found->unused));
}

bool weights_match(const signature *s, const kn_weights *set, lack which, kn_error *error) {
    survey found = {0};
    survey_parameters(&found, s, set, which);
    if (!found.lacking) return true;
    if (!survey_unused(&found, s, set)) return error_no_memory(error);

    if (found.unused.count) return refuse_names(&found, error);
    if (!set->loads) return true; /* the user has named each tensor */
    if (set->shards < set->shards_in_all)
        return error_set(error, KN_ERROR_INVALID, "only %d of %d shards were loaded, and \"%s\" is missing; " WAY_OUT,
                         set->shards, set->shards_in_all, found.first->name);
    if (found.kept.count && found.replaced.count)
        return error_set(error, KN_ERROR_INVALID,
                         "the loaded weights replace the graph's %s, but are missing %s, so old and new values would "
                         "be mixed; " WAY_OUT,
                         text_of(&found.replaced), text_of(&found.kept));
    return !found.initial.count || found.trains ||
           error_set(error, KN_ERROR_INVALID,
                     "the loaded weights are missing %s, and the program trains nothing; " WAY_OUT,
                     text_of(&found.initial));
}

/* A value that has been trained since it was filled in still belongs to the graph that it came with. */
static bool is_foreign(const weight *w, const program_variable *v) {
    if (!w || !v->stored || (!w->filled_in && !w->came_with)) return false;
    if (w->came_with && !values_conflict(w->came_with, v->stored, v->tensor.name)) return false;
    return entries_conflict(w, weights_entry(v->stored, v->tensor.name));
}

bool stored_values_agree(const signature *s, int kind, const kn_weights *set, kn_error *error) {
    EACH (v, s->variables[kind])
        if (is_foreign(names_get(&set->by_name, v->tensor.name), v))
            return error_set(error, KN_ERROR_INVALID,
                             "the graph comes with its own values for \"%s\", but another runner has put other ones "
                             "into the set under that name; give each model a set of its own",
                             v->tensor.name);
    return true;
}
