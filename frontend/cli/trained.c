/* Tells the user what training makes of an ONNX model's tensors, since the file does not say which are weights. */
#include "frontend/cli/objective.h"

static void require_settled_ties(const arguments *a, const model *m, const kn_graph *g) {
    const kn_onnx_tensor *t;
    for (int i = 0; !a->copies && (t = kn_onnx_tensor_at(m->onnx, i)); i++) {
        if (!t->in_doubt) continue;
        const char *pattern = wrt_pattern(a);
        if (!pattern || kn_matches(kn_graph_find(g, KN_PARAMETERS, t->name), pattern) ||
            kn_matches(kn_graph_find(g, KN_PARAMETERS, t->copy_of), pattern))
            fail("\"%s\" and \"%s\" are equal, and %s does not say whether they are one weight, or two that began as "
                 "clones\nAdd --copies tied or --copies apart.",
                 t->copy_of, t->name, m->path);
    }
}

static bool is_tied(const kn_onnx_tensor *t, const kn_graph *g) {
    return t->copy_of && !kn_graph_find(g, KN_PARAMETERS, t->name);
}

kn_weights *without_tied_copies(const model *m, const kn_graph *g, kn_weights *weights) {
    tensors copies = {0};
    const kn_onnx_tensor *t;
    for (int i = 0; (t = kn_onnx_tensor_at(m->onnx, i)); i++)
        if (is_tied(t, g) && kn_weights_find(weights, t->name)) add_tensor(&copies, *kn_weights_find(weights, t->name));
    if (!copies.count) return weights;

    kn_weights *rest = new_weights(kn_weights_seed(weights));
    for (int i = 0; i < kn_weights_count(weights); i++)
        if (!find_tensor(copies, kn_weights_at(weights, i)->name))
            copy_tensor(weights, kn_weights_name(weights, i), rest);
    return rest;
}

static strings untrained_of_kind(const model *m, const kn_graph *g, kn_onnx_kind kind) {
    strings names = {0};
    const kn_onnx_tensor *t;
    for (int i = 0; (t = kn_onnx_tensor_at(m->onnx, i)); i++)
        if (t->kind == kind && !is_tied(t, g) && !kn_is_trained(kn_graph_find(g, KN_PARAMETERS, t->name)))
            add_string(&names, t->name);
    return names;
}

/* In full, since the user may have to name some of them. */
static void list_names(const char *heading, strings names) {
    enum { PER_LINE = 8 };
    for (int first = 0; first < names.count; first += PER_LINE) {
        strings line = {names.count - first < PER_LINE ? names.count - first : PER_LINE, names.at + first};
        note("%s %s", first ? "  and" : heading, list_text(line));
    }
}

void review_tensors(const arguments *a, const model *m, const kn_graph *g) {
    require_settled_ties(a, m, g);

    const kn_onnx_tensor *t;
    for (int i = 0; (t = kn_onnx_tensor_at(m->onnx, i)); i++)
        if (is_tied(t, g)) note("\"%s\" is a copy of \"%s\", and stays tied to it", t->name, t->copy_of);

    strings statistics = untrained_of_kind(m, g, KN_ONNX_STATISTIC),
            settings = untrained_of_kind(m, g, KN_ONNX_SETTING);
    strings buffers = untrained_of_kind(m, g, KN_ONNX_BUFFER), unknown = untrained_of_kind(m, g, KN_ONNX_UNKNOWN);
    if (statistics.count) note("running statistics, which follow the batches: %s", list_text(statistics));
    if (settings.count) note("left unchanged, as the settings or statistics of their ops: %s", list_text(settings));
    list_names("left unchanged, as buffers:", buffers);
    list_names("left unchanged, since nothing shows them to be weights:", unknown);
    if (unknown.count && !a->wrt.count) note("--wrt '*,%s' would train that tensor too", unknown.at[0]);
}
