/* From the --weights files to one set. A model runs on other weights than its own only if they are all there. */
#include "frontend/cli/cli.h"

typedef struct comparison {
    const arguments *a;
    const kn_weights *given;
    int graph_count;
    kn_graph *const *graphs;
    strings unused; /* given, but no variable's */
    strings stale;  /* parameters that are not given, and whose stored values would not go with the rest */
    strings unset;  /* parameters with no value at all */
    strings random; /* those of them that would be drawn at random */
} comparison;

void copy_tensor(const kn_weights *from, const char *name, kn_weights *to) {
    require(kn_weights_set_blocks(to, kn_weights_find(from, name), kn_weights_block_format(from, name), &last_error));
}

int copy_states(const kn_graph *g, const kn_weights *from, kn_weights *to) {
    int copied = 0;
    strings names = graph_names(g, KN_STATES);
    for (int i = 0; i < names.count; i++) {
        const kn_tensor *t = kn_weights_find(from, names.at[i]);
        if (t) copy_tensor(from, t->name, to);
        copied += t != NULL;
    }
    return copied;
}

void store_weights(kn_graph *g, const kn_weights *weights) { require(kn_graph_set_weights(g, weights, &last_error)); }

static bool same_tensor(const kn_tensor *a, const kn_tensor *b) {
    return a->dtype == b->dtype && same_shape(a->shape, b->shape) && memcmp(a->data, b->data, bytes_of(a)) == 0;
}

/* Shards have no names in common, so two values for one name are from two models. */
static void require_agreement(const kn_weights *earlier, const kn_weights *file, const char *path) {
    for (int i = 0; i < kn_weights_count(file); i++) {
        const kn_tensor *t = kn_weights_at(file, i), *before = kn_weights_find(earlier, t->name);
        if (before && !same_tensor(before, t))
            fail("%s has other values for \"%s\" than an earlier --weights file; add --partial-weights to let it "
                 "override them",
                 path, t->name);
    }
}

/* A later file is copied in and then freed, so the weights are held once, and one file twice. */
static void add_later_file(const arguments *a, kn_weights *weights, const char *path) {
    static kn_weights *file; /* where a leak checker finds it after a failure */
    file = kn_weights_new(0);
    if (!file) fail("out of memory");
    load_tensor_file(file, path);
    if (!a->partial_weights) require_agreement(weights, file, path);

    for (int i = 0; i < kn_weights_count(file); i++) copy_tensor(file, kn_weights_name(file, i), weights);
    const char *key;
    for (int i = 0; (key = kn_weights_metadata_key(file, i)); i++)
        require(kn_weights_set_metadata(weights, key, kn_weights_metadata(file, key), &last_error));
    kn_weights_free(file);
}

kn_weights *given_weights(const arguments *a) {
    static kn_weights *weights;
    if (weights) return weights;

    weights = new_weights(a->seed);
    if (a->weights.count) load_tensor_file(weights, a->weights.at[0]);
    for (int i = 1; i < a->weights.count; i++) add_later_file(a, weights, a->weights.at[i]);
    return weights;
}

static void find_unused(comparison *c) {
    for (int i = 0; i < kn_weights_count(c->given); i++) {
        const char *name = kn_weights_name(c->given, i);
        bool used = false;
        for (int g = 0; g < c->graph_count; g++)
            used |= kn_graph_find(c->graphs[g], KN_PARAMETERS, name) || kn_graph_find(c->graphs[g], KN_STATES, name);
        if (!used) add_string(&c->unused, name);
    }
}

/* Whether "bn.weight" is given, for "bn.running_mean". */
static bool layer_is_given(const kn_weights *given, const char *name) {
    const char *dot = strrchr(name, '.');
    if (!dot) return false;

    size_t length = (size_t)(dot + 1 - name);
    for (int i = 0; i < kn_weights_count(given); i++) {
        const char *other = kn_weights_name(given, i);
        if (strncmp(other, name, length) == 0 && !strchr(other + length, '.')) return true;
    }
    return false;
}

/* An exporter may have renamed and transposed it. */
static bool may_be_among_unused(const comparison *c, int64_t size) {
    kn_tensor t;
    for (int i = 0; size > 1 && i < c->unused.count; i++)
        if (kn_weights_describe(c->given, c->unused.at[i], &t) && kn_shape_size(t.shape) == size) return true;
    return false;
}

/* Masks and tables that a model computed for itself are in no file of weights, so they need not be given. */
static bool goes_with_the_weights(const comparison *c, kn_value parameter, const char *name) {
    bool quantised = kn_dtype_of(parameter) == KN_I8 || kn_dtype_of(parameter) == KN_U8;
    return kn_is_trained(parameter) || quantised || layer_is_given(c->given, name) ||
           may_be_among_unused(c, kn_shape_size(kn_shape_of(parameter)));
}

static bool is_stored(const comparison *c, const char *name) {
    for (int g = 0; g < c->graph_count; g++)
        if (kn_weights_describe(kn_graph_weights(c->graphs[g]), name, NULL)) return true;
    return false;
}

static bool is_in_earlier_graph(const comparison *c, int graph, const char *name) {
    for (int g = 0; g < graph; g++)
        if (kn_graph_find(c->graphs[g], KN_PARAMETERS, name)) return true;
    return false;
}

static void find_missing(comparison *c, int graph) {
    const kn_graph *g = c->graphs[graph];
    strings names = graph_names(g, KN_PARAMETERS);
    for (int i = 0; i < names.count; i++) {
        const char *name = names.at[i];
        if (kn_weights_describe(c->given, name, NULL) || is_in_earlier_graph(c, graph, name)) continue;

        if (!is_stored(c, name)) {
            add_string(&c->unset, name);
            if (kn_graph_starts_at_random(g, name)) add_string(&c->random, name);
        } else if (c->a->weights.count && goes_with_the_weights(c, kn_graph_find(g, KN_PARAMETERS, name), name)) {
            add_string(&c->stale, name);
        }
    }
}

/* An exporter folds a batch norm into the layer before it, and may keep that layer's names. Its weights from training
 * then fit, and are wrong. Such a layer lies in the norm's module, and has its number of channels. */
static bool is_folded_norm(const comparison *c, const char *name) {
    if (!ends_with(name, ".running_var")) return false;
    const char *dot = memrchr(name, '.', (size_t)(strrchr(name, '.') - name));
    size_t module = dot ? (size_t)(dot + 1 - name) : 0;
    int64_t channels = kn_shape_size(kn_weights_find(c->given, name)->shape);

    strings names = graph_names(c->graphs[0], KN_PARAMETERS);
    for (int i = 0; i < names.count; i++) {
        const kn_tensor *t = kn_weights_find(c->given, names.at[i]);
        if (t && t->shape.rank > 1 && strncmp(t->name, name, module) == 0 &&
            (t->shape.dims[0] == channels || t->shape.dims[1] == channels))
            return true;
    }
    return false;
}

static _Noreturn void fail_partial(const comparison *c, strings missing) {
    const strings *files = &c->a->weights;
    fail("%s lacks %s%s\nGive all shards or their index, with the names that `kiln show --parameters` lists; or add "
         "--partial-weights to keep the model's values for the rest.",
         files->count == 1 ? files->at[0] : "--weights", list_text(missing),
         c->unused.count ? format(", and has %s instead", list_text(c->unused)) : "");
}

static void require_coverage(const comparison *c, weight_need need) {
    const arguments *a = c->a;
    if (c->unused.count == kn_weights_count(c->given))
        fail("%s holds %s, but the model's parameters are %s", a->weights.at[0], list_text(c->unused),
             list_text(graph_names(c->graphs[0], KN_PARAMETERS)));
    if (!a->partial_weights && c->stale.count) fail_partial(c, c->stale);
    if (!a->partial_weights && c->unset.count && need != SOME_WEIGHTS) fail_partial(c, c->unset);
    for (int i = 0; !a->partial_weights && i < c->unused.count; i++)
        if (is_folded_norm(c, c->unused.at[i]))
            fail("--weights has \"%s\", but the model has no such batch norm: it may be folded into other weights\n"
                 "Export the model again from these weights; or add --partial-weights to ignore it.",
                 c->unused.at[i]);
    if (c->unused.count) note("the model has no parameter %s; ignored", list_text(c->unused));
}

kn_weights *load_weights(const arguments *a, int count, kn_graph *const *graphs, weight_need need) {
    kn_weights *weights = given_weights(a);
    recheck_destinations();

    comparison c = {.a = a, .given = weights, .graph_count = count, .graphs = graphs};
    find_unused(&c);
    for (int g = 0; g < count; g++) find_missing(&c, g);
    if (a->weights.count) require_coverage(&c, need);
    if (need == TRAINED_WEIGHTS && c.random.count && !a->has_seed)
        fail("%s would be random, since no values were given; give them with --weights, or ask for random ones with "
             "--seed N",
             list_text(c.random));
    if (c.unset.count && (a->weights.count || need == TRAINED_WEIGHTS))
        note("%s: no values were given, so the initial ones are used", list_text(c.unset));

    for (int g = 0; g < count; g++) { /* a file may also give states their first values */
        kn_weights *states = new_weights(0);
        if (copy_states(graphs[g], weights, states)) store_weights(graphs[g], states);
    }
    return weights;
}
