#include "runtime/weights.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

size_t tensor_bytes(const kn_tensor *tensor) {
    return (size_t)kn_shape_size(tensor->shape) * kn_dtype_size(tensor->dtype);
}

static void release_data(weight *w) {
    if (w->home == &w->own) residence_end(&w->own);
    kn_free(w->owned);
    kn_weights_free(w->lender);
    w->lender = NULL;
}

static void house(weight *w, bool stays) {
    w->home = &w->own;
    residence_start(&w->own, w->tensor.data, tensor_bytes(&w->tensor), stays);
}

void weight_may_leave(weight *w) {
    residence_end(&w->own);
    house(w, false);
}

kn_weights *kn_weights_new(uint64_t seed) {
    kn_weights *weights = memory_zeroed(sizeof *weights);
    if (!weights) return NULL;
    weights->seed = seed;
    weights->identity = new_identity();
    pthread_mutex_init(&weights->lock, NULL);
    return weights_hold(weights);
}

kn_weights *weights_hold(kn_weights *weights) {
    atomic_fetch_add(&weights->holders, 1);
    return weights;
}

void kn_weights_free(kn_weights *weights) {
    if (!weights || atomic_fetch_sub(&weights->holders, 1) > 1) return;
    EACH (w, weights->list) {
        release_data(w);
        kn_weights_free(w->former_lender);
        kn_weights_free(w->came_with);
    }
    EACH (entry, weights->metadata) kn_free(entry->value);
    file_release(&weights->file);
    pthread_mutex_destroy(&weights->lock);
    arena_free(&weights->arena);
    kn_free(weights);
}

uint64_t kn_weights_seed(const kn_weights *weights) { return weights ? weights->seed : 0; }
int kn_weights_count(const kn_weights *weights) { return weights ? weights->list.count : 0; }

weight *weights_entry(const kn_weights *weights, const char *name) {
    return weights && name ? names_get(&weights->by_name, name) : NULL;
}

static const kn_tensor *readable(const weight *w) {
    if (w) residence_hand_out(w->home);
    return w ? &w->tensor : NULL;
}

const kn_tensor *kn_weights_at(const kn_weights *weights, int index) {
    return index >= 0 && index < kn_weights_count(weights) ? readable(weights->list.items[index]) : NULL;
}

const kn_tensor *kn_weights_find(const kn_weights *weights, const char *name) {
    return readable(weights_entry(weights, name));
}

const char *kn_weights_name(const kn_weights *weights, int index) {
    return index >= 0 && index < kn_weights_count(weights) ? weights->list.items[index]->tensor.name : NULL;
}

bool kn_weights_describe(const kn_weights *weights, const char *name, kn_tensor *found) {
    const weight *w = weights_entry(weights, name);
    if (w && found) *found = (kn_tensor){w->tensor.name, w->tensor.dtype, w->tensor.shape, NULL};
    return w != NULL;
}

kn_block_format kn_weights_block_format(const kn_weights *weights, const char *name) {
    const weight *w = weights_entry(weights, name);
    return w ? w->format : KN_NO_BLOCKS;
}

bool weights_keep_all(const kn_weights *weights, kn_error *error) {
    int64_t bytes = 0;
    EACH (w, weights->list) bytes += residence_absent_bytes(w->home);
    if (bytes && !memory_has_room(bytes, "unpacking the weights", error)) return false;

    EACH (w, weights->list) {
        if (!mirror_fetch(w->home, error)) return false;
        residence_keep(w->home);
    }
    return true;
}

uint64_t weight_version(const kn_weights *weights, const weight *w) {
    uint64_t now = atomic_load(&weights->version);
    return w->trained && now > w->trained_from ? now : w->changed_at;
}

static weight *add_entry(kn_weights *weights, const char *name) {
    atomic_fetch_add(&weights->arrivals, 1);
    weight *w = ARENA_NEW(&weights->arena, weight, 1);
    if (w) w->tensor.name = arena_string(&weights->arena, name);
    if (!w || !w->tensor.name || !LIST_PUSH(&weights->arena, weights->list, w)) return NULL;
    if (names_put(&weights->arena, &weights->by_name, w->tensor.name, w)) return w;
    weights->list.count--;
    return NULL;
}

weight *weights_adopt(kn_weights *weights, const kn_tensor *tensor, void *owned, kn_error *error) {
    weight *w = names_get(&weights->by_name, tensor->name);
    if (!w) w = add_entry(weights, tensor->name);
    if (!w) {
        kn_free(owned);
        error_no_memory(error);
        return NULL;
    }
    release_data(w);
    kn_weights_free(w->came_with);
    *w = (weight){.tensor = {w->tensor.name, tensor->dtype, tensor->shape, tensor->data}, .owned = owned};
    house(w, !owned);
    return w;
}

/* The old values stay readable, for a run that is using them. */
static bool copy_as(weight *w, kn_dtype dtype, kn_error *error) {
    bool decodes = w->format && dtype != KN_U8;
    kn_shape shape = decodes ? blocks_describe(&w->tensor, w->format).shape : w->tensor.shape;
    int64_t bytes = kn_shape_size(shape) * (int64_t)kn_dtype_size(dtype);
    if (decodes && bytes > WORTH_ASKING_BYTES && !memory_has_room(bytes, "decoding the weights", error)) return false;

    void *copy = memory_alloc((size_t)bytes);
    if (!copy) return error_no_memory(error);
    blocks_convert(copy, dtype, readable(w), w->format);

    release_data(w);
    w->tensor.data = w->owned = copy;
    if (w->tensor.dtype != dtype) w->tensor.dtype = dtype;
    if (decodes) {
        w->tensor.shape = shape;
        w->format = KN_NO_BLOCKS;
    }
    house(w, false);
    return true;
}

static bool make_writable(kn_weights *weights, weight *w, kn_error *error) {
    if (w->lender) {
        if (!copy_as(w, w->tensor.dtype, error)) return false;
        atomic_fetch_add(&weights->moves, 1);
    }
    residence_keep(w->home);
    return true;
}

static bool mismatch(const kn_tensor *given, const kn_tensor *wanted, kn_error *error) {
    return error_set(error, KN_ERROR_INVALID, "tensor \"%s\" is %s, but the program needs %s", wanted->name,
                     TENSOR_TYPE(given), TENSOR_TYPE(wanted));
}

/* `a` is an integer or a bool. */
static bool is_same_number(scalar a, kn_dtype a_type, scalar b, kn_dtype b_type) {
    if (!dtype_is_float(b_type)) return a.u == b.u && (a.i >= 0 || dtype_is_signed(a_type) == dtype_is_signed(b_type));
    bool below_limit =
        b.f < ldexp(1, 64 - dtype_is_signed(a_type)) && isfinite(b.f); /* or casting back would saturate */
    return below_limit && scalar_cast(b, b_type, dtype_is_signed(a_type) ? KN_I64 : KN_U64).u == a.u;
}

/* A float may round, but has to stay finite; an integer has to stay what it is. */
static bool survives(scalar value, kn_dtype from, kn_dtype to) {
    scalar converted = scalar_cast(value, from, to);
    return dtype_is_float(from) ? isfinite(converted.f) || !isfinite(value.f)
                                : is_same_number(value, from, converted, to);
}

static bool values_fit(const kn_tensor *given, const kn_tensor *wanted, kn_error *error) {
    kn_dtype from = dtype_part(given->dtype), to = dtype_part(wanted->dtype);
    bool widens = dtype_is_float(from) && kn_dtype_size(to) > kn_dtype_size(from);
    if (from == to || widens || !given->data) return true;

    int parts = 1 + dtype_is_complex(given->dtype);
    for (int64_t i = 0, count = kn_shape_size(given->shape) * parts; i < count; i++) {
        scalar value = scalar_load(from, given->data, i);
        if (!survives(value, from, to))
            return error_set(error, KN_ERROR_INVALID,
                             "tensor \"%s\" is needed as %s, which cannot hold its %s element %" PRId64 ", %.17g",
                             wanted->name, kn_dtype_name(wanted->dtype), kn_dtype_name(given->dtype), i / parts,
                             scalar_cast(value, from, KN_F64).f);
    }
    return true;
}

bool tensor_fits(const kn_tensor *given, const kn_tensor *wanted, kn_error *error) {
    bool converts = dims_equal(given->shape.rank, given->shape.dims, wanted->shape.rank, wanted->shape.dims) &&
                    dtype_is_inexact(given->dtype) <= dtype_is_inexact(wanted->dtype) &&
                    dtype_is_complex(given->dtype) <= dtype_is_complex(wanted->dtype);
    return converts ? values_fit(given, wanted, error) : mismatch(given, wanted, error);
}

bool weight_bind(kn_weights *weights, weight *w, const kn_tensor *wanted, bool writes, kn_error *error) {
    bool same_type = w->tensor.dtype == wanted->dtype;
    if (w->bound && !same_type) return mismatch(&w->tensor, wanted, error);
    if (!blocks_fit(same_type ? &w->tensor : readable(w), w->format, wanted, error)) return false;
    if (writes && w->bound && w->lender && !w->former_lender) w->former_lender = weights_hold(w->lender);
    bool is_usable = same_type && (uintptr_t)w->tensor.data % kn_dtype_size(dtype_part(wanted->dtype)) == 0;
    if (!is_usable && !copy_as(w, wanted->dtype, error)) return false;
    if (writes && !make_writable(weights, w, error)) return false;

    if (writes && !w->trained) w->trained_from = atomic_load(&weights->version);
    w->trained |= writes;
    w->bound = true;
    return true;
}

bool tensor_check(const kn_tensor *tensor, kn_error *error) {
    if (!tensor || !tensor->name) return error_set(error, KN_ERROR_INVALID, "the tensor is NULL or has no name");
    int64_t size = kn_shape_size(tensor->shape);
    return (size >= 0 && dtype_is_valid(tensor->dtype) && (!size || tensor->data)) ||
           error_set(error, KN_ERROR_INVALID, "tensor \"%s\" has an invalid type or shape, or no data", tensor->name);
}

/* Two formats can have rows of the same length, and a program that reads bytes was built for one of them. */
bool weight_takes(const weight *w, const kn_tensor *given, kn_block_format format, kn_error *error) {
    if (w->format && format && w->format != format)
        return error_set(error, KN_ERROR_INVALID, "tensor \"%s\" is in %s blocks, but the program's are %s",
                         w->tensor.name, kn_block_name(format), kn_block_name(w->format));
    return blocks_fit(given, format, &w->tensor, error);
}

static bool overwrite(kn_weights *weights, weight *w, const kn_tensor *given, kn_block_format format, kn_error *error) {
    if (!weight_takes(w, given, format, error) || !make_writable(weights, w, error)) return false;

    blocks_convert((void *)w->tensor.data, w->tensor.dtype, given, format);
    if (format && w->tensor.dtype == KN_U8) w->format = format;
    residence_changed(w->home, LATEST_ON_HOST);
    w->filled_in = false;
    w->changed_at = atomic_fetch_add(&weights->version, 1) + 1;
    return true;
}

/* `copy` has the new entry's name, type and shape. */
static weight *adopt_copy(kn_weights *weights, kn_tensor copy, const kn_tensor *given, kn_block_format format,
                          kn_error *error) {
    void *data = memory_alloc(tensor_bytes(&copy));
    if (!data) {
        error_no_memory(error);
        return NULL;
    }

    blocks_convert(data, copy.dtype, given, format);
    copy.data = data;
    return weights_adopt(weights, &copy, data, error);
}

bool kn_weights_set_blocks(kn_weights *weights, const kn_tensor *bytes, kn_block_format format, kn_error *error) {
    if (!weights) return error_null_handle(error, "set");
    if (!tensor_check(bytes, error) || !blocks_check(bytes, format, error)) return false;

    weight *w = names_get(&weights->by_name, bytes->name);
    if (w && w->bound) return overwrite(weights, w, bytes, format, error);

    w = adopt_copy(weights, *bytes, bytes, format, error);
    if (w) w->format = format;
    return w != NULL;
}

bool kn_weights_set(kn_weights *weights, const kn_tensor *tensor, kn_error *error) {
    return kn_weights_set_blocks(weights, tensor, KN_NO_BLOCKS, error);
}

bool weights_set_decoded(kn_weights *weights, const kn_tensor *blocks, kn_block_format format, kn_error *error) {
    kn_tensor values = blocks_describe(blocks, format);
    int64_t bytes = (int64_t)tensor_bytes(&values);
    return (bytes <= WORTH_ASKING_BYTES || memory_has_room(bytes, "decoding the weights", error)) &&
           adopt_copy(weights, values, blocks, format, error);
}

bool weights_share(kn_weights *weights, const char *name, kn_weights *lender, const char *source, kn_error *error) {
    const weight *lent = names_get(&lender->by_name, source), *old = names_get(&weights->by_name, name);
    kn_tensor tensor = lent->tensor;
    tensor.name = name;
    if (old && old->bound) {
        residence_keep(lent->home);
        return kn_weights_set_blocks(weights, &tensor, lent->format, error);
    }

    weight *w = weights_adopt(weights, &tensor, NULL, error);
    if (!w) return false;
    w->format = lent->format;
    residence_end(&w->own);
    w->home = lent->home;
    w->lender = weights_hold(lent->lender ? lent->lender : lender);
    return true;
}

const char *after_prefix(const char *string, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(string, prefix, length) == 0 ? string + length : NULL;
}

static metadata_entry *add_key(kn_weights *weights, const char *key) {
    metadata_entry *entry = ARENA_NEW(&weights->arena, metadata_entry, 1);
    if (entry) entry->key = arena_string(&weights->arena, key);
    if (!entry || !entry->key || !LIST_PUSH(&weights->arena, weights->metadata, entry)) return NULL;
    if (names_put(&weights->arena, &weights->metadata_by_key, entry->key, entry)) return entry;
    weights->metadata.count--;
    return NULL;
}

bool weights_put_metadata(kn_weights *weights, const char *key, const char *value, kn_error *error) {
    size_t bytes = strlen(value) + 1;
    char *copy = memory_alloc(bytes);
    metadata_entry *entry = names_get(&weights->metadata_by_key, key);
    if (!copy || (!entry && !(entry = add_key(weights, key)))) {
        kn_free(copy);
        return error_no_memory(error);
    }
    memcpy(copy, value, bytes);
    kn_free(entry->value);
    entry->value = copy;
    return true;
}

bool kn_weights_set_metadata(kn_weights *weights, const char *key, const char *value, kn_error *error) {
    if (!weights) return error_null_handle(error, "set");
    if (!key || !value) return error_set(error, KN_ERROR_INVALID, "the key or the value is NULL");
    if (after_prefix(key, OWN_PREFIX))
        return error_set(error, KN_ERROR_INVALID,
                         "the key \"%s\" starts with \"" OWN_PREFIX "\", as only Kiln's own may", key);
    return weights_put_metadata(weights, key, value, error);
}

const char *kn_weights_metadata(const kn_weights *weights, const char *key) {
    const metadata_entry *entry = weights && key ? names_get(&weights->metadata_by_key, key) : NULL;
    return entry ? entry->value : NULL;
}

const char *kn_weights_metadata_key(const kn_weights *weights, int index) {
    return weights && index >= 0 && index < weights->metadata.count ? weights->metadata.items[index]->key : NULL;
}
