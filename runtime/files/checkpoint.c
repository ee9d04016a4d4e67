/* A checkpoint is a safetensors file: the weights under their names, the state under a prefix, the rest as metadata. */
#include "runtime/files/checkpoint.h"
#include "runtime/files/formats.h"
#include "runtime/optimizer_state.h"
#include "runtime/sized.h"
#include "runtime/text.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#define CHECKPOINT_VERSION "2"
#define CHECKSUM_KEY OWN_PREFIX "checksum"
#define LOSS_KEY OWN_PREFIX "loss"

enum { STEP, EPOCH, WEIGHTS_SEED, STATE_SEED, COUNTER_COUNT };
static const char *const counter_keys[COUNTER_COUNT] = {OWN_PREFIX "step", OWN_PREFIX "epoch", OWN_PREFIX "seed",
                                                        OWN_PREFIX "state_seed"};

/* ---- The checksum: a sum of one CRC-32 for each tensor and each metadata entry, so their order does not matter ----
 */

typedef struct checksum {
    char digits[17];
} checksum;

static uLong with_string(uLong crc, const char *string) {
    return crc32_z(crc, (const Bytef *)string, strlen(string) + 1);
}

/* As they are read back, where every byte but 0 becomes 1. */
static uLong with_bools(uLong crc, const Bytef *bools, size_t count) {
    Bytef piece[4096];
    for (size_t done = 0, length; done < count; done += length) {
        length = count - done < sizeof piece ? count - done : sizeof piece;
        for (size_t i = 0; i < length; i++) piece[i] = bools[done + i] != 0;
        crc = crc32_z(crc, piece, length);
    }
    return crc;
}

static uLong crc_of_tensor(const kn_tensor *t) {
    uLong crc = with_string(with_string(0, t->name), TENSOR_TYPE(t));
    size_t bytes = tensor_bytes(t);
    if (t->dtype == KN_BOOL) return with_bools(crc, t->data, bytes);
    return bytes ? crc32_z(crc, t->data, bytes) : crc;
}

/* Kiln's other keys say how the file stores a tensor, and are added when it is written. */
static bool is_summed(const char *key) {
    for (int i = 0; i < COUNTER_COUNT; i++)
        if (strcmp(key, counter_keys[i]) == 0) return true;
    return !after_prefix(key, OWN_PREFIX) || strcmp(key, CHECKPOINT_KEY) == 0 || strcmp(key, LOSS_KEY) == 0;
}

static checksum checksum_of(const kn_weights *set) {
    uint64_t sum = 0;
    EACH (w, set->list) sum += crc_of_tensor(&w->tensor);
    EACH (entry, set->metadata)
        if (is_summed(entry->key)) sum += with_string(with_string(0, entry->key), entry->value);

    checksum result;
    snprintf(result.digits, sizeof result.digits, "%016" PRIx64, sum);
    return result;
}

bool checkpoint_verify(const kn_weights *file, kn_error *error) {
    const char *version = kn_weights_metadata(file, CHECKPOINT_KEY), *stated = kn_weights_metadata(file, CHECKSUM_KEY);
    bool is_first = version && strcmp(version, "1") == 0;
    if (!stated && (!version || is_first)) return true;

    if (version && !is_first && strcmp(version, CHECKPOINT_VERSION) != 0)
        return error_set(error, KN_ERROR_UNSUPPORTED,
                         "the checkpoint has version %s, and this Kiln reads 1 and " CHECKPOINT_VERSION, version);
    if (!stated) return MALFORMED(error, "the checkpoint is damaged: its checksum is missing");
    return strcmp(stated, checksum_of(file).digits) == 0 ||
           MALFORMED(error, "the checkpoint is damaged, or was edited: its contents do not match its checksum");
}

/* ---- Saving ---- */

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
    if (!weights_keep_all(weights, error)) return false;
    EACH (w, weights->list) {
        if (after_prefix(w->tensor.name, STATE_PREFIX))
            return error_set(error, KN_ERROR_INVALID, "the weight \"%s\" is named like a checkpoint's state",
                             w->tensor.name);
        if (!add_entry_view(view, "", w, error)) return false;
    }
    if (state && !weights_keep_all(state, error)) return false;
    for (int i = 0; i < kn_weights_count(state); i++)
        if (!add_entry_view(view, STATE_PREFIX, state->list.items[i], error)) return false;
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
              put_tensors(view, weights, state, error) &&
              weights_put_metadata(view, CHECKSUM_KEY, checksum_of(view).digits, error) &&
              safetensors_save(view, path, error);
    kn_weights_free(view);
    return ok;
}

/* ---- Loading ---- */

static bool bad_number(const char *key, kn_error *error) {
    return MALFORMED(error, "the checkpoint's \"%s\" is missing or is no number", key);
}

static bool read_numbers(const kn_weights *file, uint64_t *counters, double *loss, kn_error *error) {
    if (!kn_weights_metadata(file, CHECKPOINT_KEY))
        return MALFORMED(error, "the file holds tensors, but is no checkpoint");
    for (int i = 0; i < COUNTER_COUNT; i++) {
        const char *digits = kn_weights_metadata(file, counter_keys[i]);
        bool negative;
        if (!digits || !text_read_integer(digits, &negative, &counters[i])) return bad_number(counter_keys[i], error);
        if (negative) counters[i] = -counters[i];
    }
    const char *digits = kn_weights_metadata(file, LOSS_KEY);
    return (digits && text_read_real(digits, true, loss)) || bad_number(LOSS_KEY, error);
}

static bool add_zeros(kn_weights *file, kn_tensor tensor, kn_error *error) {
    void *zeros = memory_zeroed(tensor_bytes(&tensor));
    tensor.data = zeros;
    return zeros ? weights_adopt(file, &tensor, zeros, error) != NULL : error_no_memory(error);
}

/* `wanted` has its name in the file. If nothing stands in for it, the transfer reports it as missing. */
static bool add_stand_in(kn_weights *file, kn_tensor wanted, kn_error *error) {
    if (kn_weights_find(file, wanted.name)) return true;
    if (is_master(&wanted)) return add_zeros(file, wanted, error);
    const kn_tensor *count = shared_count(file, wanted.name);
    return !count || kn_weights_set(file, &(kn_tensor){wanted.name, count->dtype, count->shape, count->data}, error);
}

/* Gives the file what the state has and the optimizers of format 1 had not. A new set asks for nothing yet: the runner
 * or block that it goes to does the same later. */
static bool migrate_state(kn_weights *file, const kn_weights *state, kn_error *error) {
    bool ok = true;
    for (int i = 0; ok && i < kn_weights_count(state); i++) {
        kn_tensor wanted = *kn_weights_at(state, i);
        text joined = {0};
        text_printf(&joined, STATE_PREFIX "%s", wanted.name);
        char *name = text_finish(&joined);
        wanted.name = name;
        ok = name ? add_stand_in(file, wanted, error) : error_no_memory(error);
        kn_free(name);
    }
    return ok;
}

bool kn_checkpoint_load(kn_weights *weights, kn_weights *state, kn_progress *progress, const char *path,
                        kn_error *error) {
    kn_weights *file = check_arguments(weights, state, progress, error) ? tensor_file_read(path, error) : NULL;
    if (!file) return false;
    transfer of_weights = {weights, file, .needs_all = true},
             of_state = {state, file, .state = true, .needs_all = true};
    uint64_t counters[COUNTER_COUNT] = {0};
    double loss = 0;
    bool ok = read_numbers(file, counters, &loss, error) && migrate_state(file, state, error) &&
              transfer_check(&of_weights, error) && (!state || transfer_check(&of_state, error)) &&
              transfer_apply(&of_weights, error) && (!state || transfer_apply(&of_state, error));
    kn_weights_free(file);
    if (!ok) return blame_file(path, error);
    weights->seed = counters[WEIGHTS_SEED];
    if (state) state->seed = counters[STATE_SEED];
    if (progress) *progress = (kn_progress){progress->size, (int64_t)counters[STEP], (int64_t)counters[EPOCH], loss};
    return true;
}
