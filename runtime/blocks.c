/* Between weight sets and the flat blocks of an exported model. */
#include "kiln/runtime_blocks.h"
#include "runtime/dtype.h"
#include "runtime/optimizer_state.h"
#include "runtime/weights.h"
#include <string.h>
#include <time.h>

static bool describe_slot(const void *block, const kn_slot *slot, kn_tensor *t, kn_error *error) {
    if (!block && slot->bytes) return error_set(error, KN_ERROR_INVALID, "the block is NULL");
    *t = (kn_tensor){slot->name, KN_BOOL, {slot->rank, {0}}, block ? (const char *)block + slot->offset : NULL};
    memcpy(t->shape.dims, slot->dims, sizeof t->shape.dims);
    while (dtype_is_valid(t->dtype) && (!slot->dtype || strcmp(kn_dtype_name(t->dtype), slot->dtype) != 0)) t->dtype++;
    return (dtype_is_valid(t->dtype) && kn_shape_size(t->shape) >= 0 && tensor_bytes(t) == slot->bytes) ||
           error_set(error, KN_ERROR_INVALID, "the table's row for \"%s\" is malformed", slot->name);
}

static bool have_both(const kn_slot *table, const kn_weights *set, kn_error *error) {
    if (!set) return error_null_handle(error, "set");
    return table || error_set(error, KN_ERROR_INVALID, "the table is NULL");
}

static const kn_slot *last_row(const kn_slot *table) {
    while (table->name) table++;
    return table;
}

/* A model for CUDA inverts its mark while the GPU has later values than the block. */
static bool is_current(const void *block, const kn_slot *table, kn_error *error) {
    const kn_slot *row = last_row(table);
    uint64_t words[2];
    if (!block || row->bytes != sizeof words) return true;

    memcpy(words, (const char *)block + row->offset, sizeof words);
    return words[0] != ~(uint64_t)row->dims[0] ||
           error_set(error, KN_ERROR_INVALID,
                     "the block is out of date, since runs on the GPU have changed its values: "
                     "call the model's NAME_fetch first");
}

/* The table's last row places a stamp of two words, which the model checks before a run: its own mark, and a number
 * that tells this filling from any earlier one. Tables that users write have none. */
static void stamp(void *block, const kn_slot *table) {
    static atomic_uint_fast64_t fillings;
    const kn_slot *row = last_row(table);
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    uint64_t words[2] = {(uint64_t)row->dims[0],
                         (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec + atomic_fetch_add(&fillings, 1)};
    if (block && row->bytes == sizeof words) memcpy((char *)block + row->offset, words, sizeof words);
}

/* Only checks the slot, unless `copying`. A state of format 1 has one count for all parameters, and no master values.
 */
static bool fill_slot(void *block, const kn_slot *slot, const kn_weights *from, bool copying, kn_error *error) {
    kn_tensor t;
    if (!describe_slot(block, slot, &t, error)) return false;
    const kn_tensor *found = kn_weights_find(from, slot->name);
    if (!found) found = shared_count(from, slot->name);
    kn_block_format format = kn_weights_block_format(from, slot->name);
    if (!copying && found) return blocks_fit(found, format, &t, error);
    if (!copying) return is_master(&t) || error_set(error, KN_ERROR_INVALID, "tensor \"%s\" is missing", slot->name);

    if (slot->bytes && found) blocks_convert((void *)t.data, t.dtype, found, format);
    if (slot->bytes && !found) memset((void *)t.data, 0, slot->bytes);
    return true;
}

bool kn_block_from_weights(void *block, const kn_slot *table, const kn_weights *from, kn_error *error) {
    if (!have_both(table, from, error)) return false;
    for (int copying = 0; copying < 2; copying++)
        for (const kn_slot *slot = table; slot->name; slot++)
            if (!fill_slot(block, slot, from, copying, error)) return false;
    stamp(block, table);
    return true;
}

bool kn_block_to_weights(const void *block, const kn_slot *table, kn_weights *to, kn_error *error) {
    if (!have_both(table, to, error) || !is_current(block, table, error)) return false;
    for (const kn_slot *slot = table; slot->name; slot++) {
        kn_tensor t;
        if (!describe_slot(block, slot, &t, error) || !kn_weights_set(to, &t, error)) return false;
    }
    return true;
}

bool kn_block_load(void *block, const kn_slot *table, const char *path, kn_error *error) {
    kn_weights *set = kn_weights_new(0);
    bool ok = set ? kn_weights_load(set, path, error) && kn_block_from_weights(block, table, set, error)
                  : error_no_memory(error);
    kn_weights_free(set);
    return ok;
}

bool kn_block_save(const void *block, const kn_slot *table, const char *path, kn_error *error) {
    if (!table) return error_set(error, KN_ERROR_INVALID, "the table is NULL");
    if (!is_current(block, table, error)) return false;

    int count = (int)(last_row(table) - table);
    kn_tensor *tensors = memory_alloc((size_t)count * sizeof *tensors);
    bool ok = tensors || error_no_memory(error);
    for (int i = 0; ok && i < count; i++) ok = describe_slot(block, &table[i], &tensors[i], error);
    ok = ok && kn_tensors_save(count, tensors, path, error);
    kn_free(tensors);
    return ok;
}
