/* safetensors: the header's length in 8 bytes, a JSON header, and little-endian tensors that fill the rest exactly. */
#include "runtime/files/formats.h"
#include "runtime/text.h"
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define METADATA_KEY "__metadata__"
/* The format has no complex128, so it is F64 with a last axis of 2, and this key followed by the tensor's name. */
#define COMPLEX_KEY OWN_PREFIX "complex128."
/* Quantised blocks are U8, and this key followed by the tensor's name has their format. */
#define BLOCKS_KEY OWN_PREFIX "blocks."

enum { LENGTH_BYTES = 8 };

static const char *const type_names[DTYPE_COUNT] = {"BOOL", "I8",  "I16",  "I32", "I64", "U8",  "U16", "U32",
                                                    "U64",  "F16", "BF16", "F32", "F64", "C64", "F64"};

typedef struct extent {
    kn_tensor tensor;
    int64_t begin, end;
} extent;

static char *key_for(const char *prefix, const char *name) {
    text key = {0};
    text_printf(&key, "%s%s", prefix, name);
    return text_finish(&key);
}

static bool read_metadata(kn_weights *file, json_t *metadata, kn_error *error) {
    if (!metadata || json_is_null(metadata)) return true;
    if (!json_is_object(metadata)) return MALFORMED(error, "the metadata is not a JSON object");
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value)) return MALFORMED(error, "the metadata for \"%s\" is not a string", key);
        if (!weights_put_metadata(file, key, json_string_value(value), error)) return false;
    }
    return true;
}

/* -1 if the element is anything but a non-negative integer. */
static int64_t natural_at(const json_t *array, size_t index) {
    const json_t *number = json_array_get(array, index);
    return json_is_integer(number) ? max64(json_integer_value(number), -1) : -1;
}

static bool read_type(const kn_weights *file, const json_t *entry, kn_tensor *t, kn_error *error) {
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    if (!type || !json_is_array(shape)) return MALFORMED(error, "tensor \"%s\" has no dtype or no shape", t->name);
    for (t->dtype = KN_BOOL; strcmp(type_names[t->dtype], type) != 0; t->dtype++)
        if (t->dtype == KN_C128)
            return error_set(error, KN_ERROR_UNSUPPORTED, "tensor \"%s\" has the type %s, which Kiln lacks", t->name,
                             type);
    size_t rank = json_array_size(shape);
    char *key = key_for(COMPLEX_KEY, t->name);
    if (!key) return error_no_memory(error);
    bool is_complex = kn_weights_metadata(file, key) != NULL;
    kn_free(key);
    if (is_complex && (t->dtype != KN_F64 || !rank || natural_at(shape, --rank) != 2))
        return MALFORMED(error, "tensor \"%s\" is marked as complex, but is not F64 with a last axis of 2", t->name);
    if (is_complex) t->dtype = KN_C128;
    if (rank > KN_MAX_RANK)
        return error_set(error, KN_ERROR_UNSUPPORTED, "tensor \"%s\" has more than %d dimensions", t->name,
                         KN_MAX_RANK);
    t->shape.rank = (int)rank;
    for (size_t d = 0; d < rank; d++) t->shape.dims[d] = natural_at(shape, d);
    return kn_shape_size(t->shape) >= 0 || MALFORMED(error, "tensor \"%s\" has an impossible shape", t->name);
}

static bool read_extent(const json_t *entry, int64_t available, extent *e, kn_error *error) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const kn_tensor *t = &e->tensor;
    e->begin = natural_at(offsets, 0);
    e->end = natural_at(offsets, 1);
    if (json_array_size(offsets) != 2 || e->begin < 0 || e->end < e->begin)
        return MALFORMED(error, "tensor \"%s\" has malformed data_offsets", t->name);
    if ((uint64_t)(e->end - e->begin) != (uint64_t)kn_shape_size(t->shape) * kn_dtype_size(t->dtype))
        return MALFORMED(error, "tensor \"%s\" is %s, which does not fit its %" PRId64 " bytes", t->name,
                         TENSOR_TYPE(t), e->end - e->begin);
    return e->end <= available ||
           MALFORMED(error,
                     "the file is cut short: tensor \"%s\" ends at byte %" PRId64 " of the data, which has %" PRId64,
                     t->name, e->end, available);
}

static int by_position(const void *first, const void *second) {
    const extent *a = first, *b = second;
    return a->begin != b->begin ? (a->begin < b->begin ? -1 : 1) : (a->end > b->end) - (a->end < b->end);
}

/* Since no byte is in two tensors, copying misaligned ones never takes more memory than the file has bytes. */
static bool tile_the_data(extent *extents, size_t count, int64_t available, kn_error *error) {
    qsort(extents, count, sizeof *extents, by_position);
    int64_t end = 0;
    for (size_t i = 0; i < count; end = extents[i++].end)
        if (extents[i].begin != end)
            return MALFORMED(error, "tensor \"%s\" %s", extents[i].tensor.name,
                             extents[i].begin < end ? "overlaps another" : "comes after a gap");
    return end == available || MALFORMED(error, "%" PRId64 " bytes follow the last tensor", available - end);
}

static bool read_tensors(kn_weights *file, json_t *header, size_t start, extent *extents, kn_error *error) {
    int64_t available = (int64_t)(file->file.size - start);
    size_t count = 0;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, METADATA_KEY) == 0) continue;
        extent *e = &extents[count++];
        *e = (extent){.tensor.name = name};
        if (!read_type(file, entry, &e->tensor, error) || !read_extent(entry, available, e, error)) return false;
        e->tensor.data = file->file.data + start + e->begin;
    }
    if (!tile_the_data(memcpy(extents + count, extents, count * sizeof *extents), count, available, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!add_file_tensor(file, extents[i].tensor, NULL, error)) return false;
    return true;
}

static bool read_block_formats(kn_weights *file, kn_error *error) {
    EACH (entry, file->metadata) {
        weight *w = weights_entry(file, after_prefix(entry->key, BLOCKS_KEY));
        if (!w) continue;

        w->format = block_format_named(entry->value);
        if (!w->format)
            return error_set(error, KN_ERROR_UNSUPPORTED, "tensor \"%s\" has blocks of type %s, which Kiln lacks",
                             w->tensor.name, entry->value);
        if (!blocks_check(&w->tensor, w->format, NULL))
            return MALFORMED(error, "tensor \"%s\" is marked as %s, but is not U8 with rows of whole blocks",
                             w->tensor.name, entry->value);
    }
    return true;
}

bool safetensors_read(kn_weights *file, kn_error *error) {
    uint64_t length;
    if (file->file.size < LENGTH_BYTES)
        return MALFORMED(error, "the file is cut short: it has %zu bytes", file->file.size);
    memcpy(&length, file->file.data, LENGTH_BYTES);
    if (length > LARGEST_JSON_BYTES)
        return MALFORMED(error, "the header claims %" PRIu64 " bytes, and may have at most %d", length,
                         LARGEST_JSON_BYTES);
    if (length > file->file.size - LENGTH_BYTES)
        return MALFORMED(error, "the file is cut short: it has %zu bytes, and its header claims %" PRIu64,
                         file->file.size, length);
    json_t *header = json_read(file->file.data + LENGTH_BYTES, length, "the header", error);
    if (!header) return false;
    extent *extents = memory_alloc(2 * json_object_size(header) * sizeof *extents); /* as listed, and sorted */
    bool ok = (extents || error_no_memory(error)) &&
              (json_is_object(header) || MALFORMED(error, "the header is not a JSON object")) &&
              read_metadata(file, json_object_get(header, METADATA_KEY), error) &&
              read_tensors(file, header, LENGTH_BYTES + length, extents, error) && read_block_formats(file, error);
    kn_free(extents);
    json_decref(header);
    return ok;
}

/* Takes over `value`, which may be NULL. */
static bool put(json_t *object, const char *key, json_t *value, kn_error *error) {
    if (json_object_set_new(object, key, value) == 0) return true;
    if (errno == ENOMEM) return error_no_memory(error); /* safetensors_write has cleared it */
    return error_set(error, KN_ERROR_INVALID, "\"%s\" cannot be written: names and metadata have to be UTF-8", key);
}

static json_t *describe(const kn_tensor *t, int64_t begin) {
    json_t *shape = json_array();
    for (int d = 0; shape && d < t->shape.rank + (t->dtype == KN_C128); d++)
        if (json_array_append_new(shape, json_integer(d < t->shape.rank ? t->shape.dims[d] : 2)) != 0) {
            json_decref(shape);
            return NULL;
        }
    return json_pack("{sssos[II]}", "dtype", type_names[t->dtype], "shape", shape, "data_offsets", (json_int_t)begin,
                     (json_int_t)begin + (json_int_t)tensor_bytes(t));
}

static bool describe_metadata(json_t *header, const kn_weights *set, kn_error *error) {
    json_t *metadata = json_object();
    bool ok = put(header, METADATA_KEY, metadata, error);
    EACH (entry, set->metadata) ok = ok && put(metadata, entry->key, json_string(entry->value), error);
    EACH (w, set->list) {
        if (!ok || (w->tensor.dtype != KN_C128 && !w->format)) continue;
        char *key = key_for(w->format ? BLOCKS_KEY : COMPLEX_KEY, w->tensor.name);
        const char *mark = w->format ? kn_block_name(w->format) : "last axis";
        ok = key ? put(metadata, key, json_string(mark), error) : error_no_memory(error);
        kn_free(key);
    }
    if (ok && !json_object_size(metadata)) json_object_del(header, METADATA_KEY);
    return ok;
}

/* The header keeps the set's order, while the data goes from the widest elements to the narrowest: all are aligned. */
enum { WIDEST_ELEMENT = 16 };

static bool describe_tensors(json_t *header, const kn_weights *set, kn_error *error) {
    int64_t next[WIDEST_ELEMENT + 1] = {0};
    EACH (w, set->list)
        for (size_t width = 1; width < kn_dtype_size(w->tensor.dtype); width *= 2)
            next[width] += (int64_t)tensor_bytes(&w->tensor);
    EACH (w, set->list) {
        int64_t *begin = &next[kn_dtype_size(w->tensor.dtype)];
        if (strcmp(w->tensor.name, METADATA_KEY) == 0)
            return error_set(error, KN_ERROR_INVALID,
                             "safetensors has no room for a tensor called \"" METADATA_KEY "\"");
        if (!put(header, w->tensor.name, describe(&w->tensor, *begin), error)) return false;
        *begin += (int64_t)tensor_bytes(&w->tensor);
    }
    return true;
}

static int append_json(const char *part, size_t bytes, void *out) {
    text_append(out, part, bytes);
    return 0;
}

bool safetensors_write(file_writer *w, const kn_weights *set, kn_error *error) {
    errno = 0;
    json_t *header = json_object();
    text out = {0};
    bool ok = (header || error_no_memory(error)) && describe_metadata(header, set, error) &&
              describe_tensors(header, set, error);
    if (ok && json_dump_callback(header, append_json, &out, JSON_COMPACT) != 0) out.failed = true;
    json_decref(header);
    while (ok && !out.failed && (LENGTH_BYTES + out.length) % BUFFER_ALIGNMENT) text_append(&out, " ", 1);
    uint64_t length = out.length;
    ok = ok && (!out.failed || error_no_memory(error)) && json_is_within_limits(out.data, length, "the header", error);
    if (ok) {
        file_write(w, &length, LENGTH_BYTES);
        file_write(w, out.data, out.length);
        for (size_t width = WIDEST_ELEMENT; width; width /= 2)
            EACH (entry, set->list)
                if (kn_dtype_size(entry->tensor.dtype) == width)
                    file_write(w, entry->tensor.data, tensor_bytes(&entry->tensor));
    }
    kn_free(out.data);
    return ok;
}
