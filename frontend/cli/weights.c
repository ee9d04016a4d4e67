/* From the --weights files to one set, checked against the models' parameters. */
#include "frontend/cli/cli.h"

/* The parameters that will get their values from their initialisers. */
static strings without_values(const kn_weights *weights, int count, kn_graph *const *graphs) {
    strings missing = {0};
    for (int g = 0; g < count; g++) {
        strings names = graph_names(graphs[g], KN_PARAMETERS);
        for (int i = 0; i < names.count; i++)
            if (!kn_weights_find(weights, names.at[i]) && !kn_weights_find(kn_graph_weights(graphs[g]), names.at[i]) &&
                (g == 0 || !kn_graph_find(graphs[g - 1], KN_PARAMETERS, names.at[i])))
                add_string(&missing, names.at[i]);
    }
    return missing;
}

int copy_states(const kn_graph *g, const kn_weights *from, kn_weights *to) {
    int copied = 0;
    strings names = graph_names(g, KN_STATES);
    for (int i = 0; i < names.count; i++) {
        const kn_tensor *t = kn_weights_find(from, names.at[i]);
        if (t) require(kn_weights_set(to, t, &last_error));
        copied += t != NULL;
    }
    return copied;
}

void store_weights(kn_graph *g, const kn_weights *weights) { require(kn_graph_set_weights(g, weights, &last_error)); }

kn_weights *load_weights(const arguments *a, int count, kn_graph *const *graphs, weight_need need) {
    kn_weights *weights = new_weights(a->seed);
    for (int i = 0; i < a->weights.count; i++) require(kn_weights_load(weights, a->weights.at[i], &last_error));
    strings unused = {0}, missing = without_values(weights, count, graphs);
    for (int i = 0; i < kn_weights_count(weights); i++) {
        const char *name = kn_weights_at(weights, i)->name;
        bool used = false;
        for (int g = 0; g < count; g++)
            used |= kn_graph_find(graphs[g], KN_PARAMETERS, name) || kn_graph_find(graphs[g], KN_STATES, name);
        if (!used) add_string(&unused, name);
    }
    if (a->weights.count && unused.count == kn_weights_count(weights))
        fail("%s holds %s, but the model's parameters are %s", a->weights.at[0], list_text(unused),
             list_text(graph_names(graphs[0], KN_PARAMETERS)));
    if (unused.count) note("the model has no parameter %s; ignored", list_text(unused));
    if (a->weights.count && missing.count && need != SOME_WEIGHTS)
        fail("%s lacks %s", a->weights.at[a->weights.count - 1], list_text(missing));
    if (missing.count && (a->weights.count || need == TRAINED_WEIGHTS))
        note("%s: no values were given, so the initial ones are used", list_text(missing));
    for (int g = 0; g < count; g++) { /* a file may also give states their first values */
        kn_weights *states = new_weights(0);
        if (copy_states(graphs[g], weights, states)) store_weights(graphs[g], states);
    }
    return weights;
}
