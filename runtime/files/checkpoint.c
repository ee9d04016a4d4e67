/* A checkpoint is a safetensors file: the weights under their names, the state under a prefix, the rest as metadata. */
#include "runtime/files/formats.h"
#include "runtime/sized.h"
#include "runtime/text.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define CHECKPOINT_VERSION "1"
#define LOSS_KEY OWN_PREFIX "loss"

enum { STEP, EPOCH, WEIGHTS_SEED, STATE_SEED, COUNTER_COUNT };
static const char *const counter_keys[COUNTER_COUNT] = {OWN_PREFIX "step", OWN_PREFIX "epoch", OWN_PREFIX "seed",
                                                        OWN_PREFIX "state_seed"};

static bool check_arguments(const kn_weights *weights, const kn_weights *state, const kn_progress *progress,
                            kn_error *error) {
    if (!weights) return error_null_handle(error, "set");
    if (weights == state) return error_set(error, KN_ERROR_INVALID, "the weights are the same set as the state");
    if (!progress || progress->size == sizeof *progress) return true;
    return error_set(error, KN_ERROR_INVALID, "%s",
                     is_from_later_version(progress->size, sizeof *progress)
                         ? "the progress has fields that this library lacks: the program was built against a newer Kiln"
                         : "the progress must start from KN_PROGRESS_DEFAULTS");
}

static bool put_numbers(kn_weights *view, const uint64_t *counters, double loss, kn_error *error) {
    for (int i = 0; i < COUNTER_COUNT; i++) {
        char digits[24];
        if (i < WEIGHTS_SEED)
            snprintf(digits, sizeof digits, "%" PRId64, (int64_t)counters[i]);
        else
            snprintf(digits, sizeof digits, "%" PRIu64, counters[i]);
        if (!weights_put_metadata(view, counter_keys[i], digits, error)) return false;
    }
    text digits = {0};
    text_real(&digits, loss, true);
    bool ok = digits.failed ? error_no_memory(error) : weights_put_metadata(view, LOSS_KEY, digits.data, error);
    kn_free(digits.data);
    return ok;
}

static bool put_tensors(kn_weights *view, const kn_weights *weights, const kn_weights *state, kn_error *error) {
    EACH (w, weights->list) {
        if (after_prefix(w->tensor.name, STATE_PREFIX))
            return error_set(error, KN_ERROR_INVALID, "the weight \"%s\" is named like a checkpoint's state",
                             w->tensor.name);
        if (!add_view(view, "", &w->tensor, error)) return false;
    }
    for (int i = 0; i < kn_weights_count(state); i++)
        if (!add_view(view, STATE_PREFIX, kn_weights_at(state, i), error)) return false;
    return true;
}

bool kn_checkpoint_save(const kn_weights *weights, const kn_weights *state, const kn_progress *progress,
                        const char *path, kn_error *error) {
    if (!check_arguments(weights, state, progress, error)) return false;
    kn_progress at = progress ? *progress : (kn_progress)KN_PROGRESS_DEFAULTS;
    uint64_t counters[COUNTER_COUNT] = {(uint64_t)at.step, (uint64_t)at.epoch, weights->seed,
                                        (state ? state : weights)->seed};
    kn_weights *view = kn_weights_new(0);
    bool ok = (view || error_no_memory(error)) &&
              weights_put_metadata(view, CHECKPOINT_KEY, CHECKPOINT_VERSION, error) &&
              put_numbers(view, counters, at.loss, error) && copy_metadata(view, weights, error) &&
              put_tensors(view, weights, state, error) && safetensors_save(view, path, error);
    kn_weights_free(view);
    return ok;
}

static bool bad_number(const char *key, kn_error *error) {
    return MALFORMED(error, "the checkpoint's \"%s\" is missing or is no number", key);
}

static bool read_numbers(const kn_weights *file, uint64_t *counters, double *loss, kn_error *error) {
    const char *version = kn_weights_metadata(file, CHECKPOINT_KEY);
    if (!version) return MALFORMED(error, "the file holds tensors, but is no checkpoint");
    if (strcmp(version, CHECKPOINT_VERSION) != 0)
        return error_set(error, KN_ERROR_UNSUPPORTED,
                         "the checkpoint has version %s, and this Kiln reads " CHECKPOINT_VERSION, version);
    for (int i = 0; i < COUNTER_COUNT; i++) {
        const char *digits = kn_weights_metadata(file, counter_keys[i]);
        bool negative;
        if (!digits || !text_read_integer(digits, &negative, &counters[i])) return bad_number(counter_keys[i], error);
        if (negative) counters[i] = -counters[i];
    }
    const char *digits = kn_weights_metadata(file, LOSS_KEY);
    return (digits && text_read_real(digits, true, loss)) || bad_number(LOSS_KEY, error);
}

bool kn_checkpoint_load(kn_weights *weights, kn_weights *state, kn_progress *progress, const char *path,
                        kn_error *error) {
    kn_weights *file = check_arguments(weights, state, progress, error) ? tensor_file_read(path, error) : NULL;
    if (!file) return false;
    transfer of_weights = {weights, file, .needs_all = true},
             of_state = {state, file, .state = true, .needs_all = true};
    uint64_t counters[COUNTER_COUNT] = {0};
    double loss = 0;
    bool ok = read_numbers(file, counters, &loss, error) && transfer_check(&of_weights, error) &&
              (!state || transfer_check(&of_state, error)) && transfer_apply(&of_weights, error) &&
              (!state || transfer_apply(&of_state, error));
    kn_weights_free(file);
    if (!ok) return blame_file(path, error);
    weights->seed = counters[WEIGHTS_SEED];
    if (state) state->seed = counters[STATE_SEED];
    if (progress) *progress = (kn_progress){progress->size, (int64_t)counters[STEP], (int64_t)counters[EPOCH], loss};
    return true;
}
