/* Checkpoints. One holds digests of what it was trained on, and resumes only on the same. */
#include "frontend/cli/train/train.h"
#include <inttypes.h>
#include <unistd.h>

#define SETTINGS_KEY "train.settings"
#define IDENTITY_PREFIX "train.start."
#define FORM_KEY IDENTITY_PREFIX "form"
#define AFRESH "To start afresh from its weights, give it as --weights and name another checkpoint."

typedef struct identity {
    const char *key, *other; /* how a message calls a different one */
    uint64_t digest;
    bool is_binding;
} identity;

/* What has to stay the same for a checkpoint to make sense. The rate and the number of epochs may change, and so may
 * the number of ranks, if their batches add up to the same. */
const char *settings_text(const trainer *t) {
    static const char *const optimizers[] = {"adam", "sgd", "adam", "adamw"};
    static const char *const losses[] = {"", " --loss cross_entropy", " --loss bce", " --loss mse"};
    const arguments *a = t->a;
    return format(
        "--of %s%s%s%s --wrt %s%s%s --optimizer %s --batch %" PRId64 " --seed %" PRIu64 " on %" PRId64 " rows", a->of,
        losses[a->loss], a->class_axis.is_set ? format(" --class-axis %" PRId64, a->class_axis.value) : "",
        a->ignore_label.is_set ? format(" --ignore-label %" PRId64, a->ignore_label.value) : "",
        a->wrt.count ? wrt_pattern(a) : "*", lora_settings(a),
        a->warmup || a->schedule == SCHEDULE_COSINE ? " with a schedule" : "", optimizers[a->optimizer],
        t->training.batch * t->ranks.count, a->seed, t->training.rows);
}

static const char *hexadecimal(uint64_t digest) { return format("%016" PRIx64, digest); }

/* Whether these are the checkpoint's own weights, as in a file that `-o` wrote when it was saved. */
static bool is_result_of(const kn_weights *saved, const kn_weights *weights) {
    int shared = 0;
    for (int i = 0; i < kn_weights_count(weights); i++) {
        const kn_tensor *own = kn_weights_at(weights, i), *other = kn_weights_find(saved, own->name);
        if (other && digest_of_tensor(own) != digest_of_tensor(other)) return false;
        shared += other != NULL;
    }
    return shared > 0;
}

static uint64_t digest_of_columns(const trainer *t, bool of_labels) {
    uint64_t sum = of_labels ? 0 : digest_of_tensors(t->fixed);
    for (int i = 0; i < t->training.columns.count; i++) {
        const kn_tensor *column = &t->training.columns.at[i];
        if ((column == find_tensor(t->training.columns, t->a->label)) == of_labels) sum += digest_of_tensor(column);
    }
    return sum;
}

/* Sets the metadata for the next checkpoint, once it has been held against that of the last, which may be NULL. */
static void compare_identities(const trainer *t, const kn_weights *saved, const char *path, kn_weights *next) {
    /* Another release, or another number of ranks, spells the same model otherwise. */
    const char *form = format("%s, %" PRId64 " rows", KILN_VERSION, t->training.batch);
    const char *earlier_form = kn_weights_metadata(saved, FORM_KEY);
    bool is_comparable = earlier_form && strcmp(earlier_form, form) == 0;
    require(kn_weights_set_metadata(next, FORM_KEY, form, &last_error));

    bool is_own_result = saved && is_result_of(saved, kn_runner_weights(t->runner));
    const identity identities[] = {
        {IDENTITY_PREFIX "graph", "another model", digest_of_graph(t->plain), is_comparable && !is_own_result},
        {IDENTITY_PREFIX "stored", "a model with other weights", t->stored_digest, !is_own_result},
        {IDENTITY_PREFIX "inputs", "other data", digest_of_columns(t, false), true},
        {IDENTITY_PREFIX "labels", "other labels", digest_of_columns(t, true), true},
        {IDENTITY_PREFIX "given", "other --weights", t->given_digest, t->a->weights.count && !is_own_result}};

    for (const identity *i = identities; i < identities + COUNT(identities); i++) {
        const char *earlier = kn_weights_metadata(saved, i->key), *now = hexadecimal(i->digest);
        if (earlier && i->is_binding && strcmp(earlier, now) != 0)
            fail("%s is from training with %s, and so cannot be resumed\n" AFRESH, path, i->other);
        require(kn_weights_set_metadata(next, i->key, earlier && !i->digest ? earlier : now, &last_error));
    }
}

static strings names_missing_from(const kn_weights *set, const kn_weights *names) {
    strings missing = {0};
    for (int i = 0; i < kn_weights_count(names); i++)
        if (!kn_weights_find(set, kn_weights_at(names, i)->name)) add_string(&missing, kn_weights_at(names, i)->name);
    return missing;
}

/* All but the tensors that have one of the names, or that hold an optimizer's state for one. */
static void copy_except(const kn_weights *from, kn_weights *to, strings names) {
    for (int i = 0; i < kn_weights_count(from); i++) {
        const kn_tensor *t = kn_weights_at(from, i);
        bool is_left_out = false;
        for (int k = 0; k < names.count; k++)
            is_left_out |= strcmp(t->name, names.at[k]) == 0 || strstr(t->name, format(".%s.", names.at[k]));
        if (!is_left_out) copy_tensor(from, t->name, to);
    }
}

/* A checkpoint without digests is from release 1.0.0, which chose an ONNX model's parameters by other rules. */
static void load_with_other_parameters(const trainer *t, const kn_weights *saved, const char *path,
                                       kn_progress *progress) {
    kn_weights *weights = kn_runner_weights(t->runner), *state = kn_runner_state(t->runner);
    const kn_onnx_tensor *tensor;
    for (int i = 0; (tensor = kn_onnx_tensor_at(t->model.onnx, i)); i++)
        if (tensor->copy_of && kn_weights_find(saved, tensor->name) && !kn_weights_find(weights, tensor->name))
            fail("%s has trained \"%s\" apart from \"%s\"; to go on so, add --copies apart", path, tensor->name,
                 tensor->copy_of);

    strings added = names_missing_from(saved, weights);
    kn_weights *old_weights = new_weights(0), *old_state = new_weights(0);
    copy_except(state, old_state, added);
    require(kn_checkpoint_load(old_weights, old_state, progress, path, &last_error));
    copy_except(old_weights, weights, (strings){0});
    copy_except(old_state, state, (strings){0});
    if (added.count) note("%s lacks %s, which start from the model's values", path, list_text(added));
}

static void require_same_settings(const trainer *t, const kn_weights *saved, const char *path) {
    const char *earlier = kn_weights_metadata(saved, SETTINGS_KEY), *settings = settings_text(t);
    if (earlier && strcmp(earlier, settings) != 0)
        fail("%s is from training with\n  %s\nand cannot be resumed with\n  %s\n%s" AFRESH, path, earlier, settings,
             t->ranks.count > 1 ? "(--batch is that of all ranks together.) " : "");
}

void resume(const trainer *t, const char *path, kn_progress *progress) {
    kn_weights *weights = kn_runner_weights(t->runner), *saved = NULL, *identities = new_weights(0);
    if (path && access(path, F_OK) == 0) {
        saved = new_weights(0);
        require(kn_checkpoint_load(saved, NULL, NULL, path, &last_error));
        require_same_settings(t, saved, path);
    }
    if (path) compare_identities(t, saved, path, identities);

    if (saved) {
        if (t->model.onnx && !kn_weights_metadata(saved, FORM_KEY))
            load_with_other_parameters(t, saved, path, progress);
        else
            require(kn_checkpoint_load(weights, kn_runner_state(t->runner), progress, path, &last_error));
        if (progress->step < 0) fail("%s has a negative number of steps", path);
        printf("resuming from %s after %" PRId64 " steps\n", printable(path), progress->step);
    }

    const char *key;
    for (int i = 0; (key = kn_weights_metadata_key(identities, i)); i++)
        require(kn_weights_set_metadata(weights, key, kn_weights_metadata(identities, key), &last_error));
    require(kn_weights_set_metadata(weights, SETTINGS_KEY, settings_text(t), &last_error));
}

const kn_weights *without_identities(const kn_weights *weights) {
    if (!kn_weights_metadata(weights, FORM_KEY)) return weights;

    kn_weights *copy = new_weights(kn_weights_seed(weights));
    copy_except(weights, copy, (strings){0});
    const char *key;
    for (int i = 0; (key = kn_weights_metadata_key(weights, i)); i++)
        if (strncmp(key, IDENTITY_PREFIX, strlen(IDENTITY_PREFIX)) != 0)
            require(kn_weights_set_metadata(copy, key, kn_weights_metadata(weights, key), &last_error));
    return copy;
}
