/* One GGUF file: its header, its list of tensors, and where their data lies. */
#include "runtime/files/gguf/reader.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_ALIGNMENT = 32, SMALLEST_LISTING_BYTES = 25 };

/* By their numbers. A block format's number is its kn_block_format. */
static const struct {
    uint64_t number;
    kn_dtype dtype;
} plain_types[] = {{0, KN_F32},  {1, KN_F16},  {24, KN_I8},  {25, KN_I16},
                   {26, KN_I32}, {27, KN_I64}, {28, KN_F64}, {30, KN_BF16}};

static const char *const other_types[] = {
    [4] = "Q4_2",     [5] = "Q4_3",    [9] = "Q8_1",        [10] = "Q2_K",       [11] = "Q3_K",       [15] = "Q8_K",
    [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS",    [19] = "IQ1_S",      [20] = "IQ4_NL",     [21] = "IQ3_S",
    [22] = "IQ2_S",   [23] = "IQ4_XS", [29] = "IQ1_M",      [31] = "Q4_0_4_4",   [32] = "Q4_0_4_8",   [33] = "Q4_0_8_8",
    [34] = "TQ1_0",   [35] = "TQ2_0",  [36] = "IQ4_NL_4_4", [37] = "IQ4_NL_4_8", [38] = "IQ4_NL_8_8", [39] = "MXFP4",
    [40] = "NVFP4",   [41] = "Q1_0",   [42] = "Q2_0",       [43] = "F8_E4M3"};

typedef struct listing {
    kn_tensor tensor;
    kn_block_format format;
    uint64_t offset; /* from the start of the data */
} listing;

bool gguf_has_magic(const file_contents *contents) {
    return contents->size >= 4 && memcmp(contents->data, "GGUF", 4) == 0;
}

static bool read_version(gguf_reader *r) {
    gguf_take(r, 4);
    uint64_t version = gguf_number(r, 4);
    if (version && version % (1 << 24) == 0)
        return gguf_fail(r, KN_ERROR_UNSUPPORTED, "the file is big-endian GGUF; gguf-convert-endian converts it");
    return version == 2 || version == 3 ||
           gguf_fail(r, KN_ERROR_UNSUPPORTED, "the file is GGUF of version %" PRIu64 ", and Kiln reads 2 and 3",
                     version);
}

/* ---- The list ---- */

/* The file gives the innermost dimension first. */
static bool read_shape(gguf_reader *r, kn_tensor *t) {
    uint64_t rank = gguf_number(r, 4);
    if (rank > KN_MAX_RANK)
        return gguf_fail(r, KN_ERROR_FORMAT, "tensor \"%s\" claims %" PRIu64 " dimensions", t->name, rank);

    t->shape.rank = (int)rank;
    for (int d = t->shape.rank; d-- > 0;) t->shape.dims[d] = (int64_t)gguf_number(r, 8);
    return kn_shape_size(t->shape) >= 0 ||
           gguf_fail(r, KN_ERROR_FORMAT, "tensor \"%s\" has an impossible shape", t->name);
}

static bool count_bytes_of_rows(gguf_reader *r, listing *l) {
    kn_shape *shape = &l->tensor.shape;
    int64_t row = shape->rank ? shape->dims[shape->rank - 1] : 1, values = kn_block_values(l->format);
    if (row % values)
        return gguf_fail(r, KN_ERROR_FORMAT,
                         "tensor \"%s\" has rows of %" PRId64 " values, which do not fit %s's blocks of %" PRId64,
                         l->tensor.name, row, kn_block_name(l->format), values);

    l->tensor.dtype = KN_U8;
    shape->dims[shape->rank - 1] = row / values * kn_block_bytes(l->format);
    return kn_shape_size(*shape) >= 0 ||
           gguf_fail(r, KN_ERROR_FORMAT, "tensor \"%s\" has an impossible shape", l->tensor.name);
}

static bool read_type(gguf_reader *r, listing *l) {
    uint64_t type = gguf_number(r, 4);
    for (int i = 0; i < COUNT_OF(plain_types); i++) {
        l->tensor.dtype = plain_types[i].dtype;
        if (plain_types[i].number == type) return true;
    }

    l->format = (kn_block_format)type;
    if (kn_block_name(l->format)) return count_bytes_of_rows(r, l);

    const char *name = type < (uint64_t)COUNT_OF(other_types) ? other_types[type] : NULL;
    if (!name)
        return gguf_fail(r, KN_ERROR_UNSUPPORTED, "tensor \"%s\" has the unknown type %" PRIu64, l->tensor.name, type);
    return gguf_fail(r, KN_ERROR_UNSUPPORTED,
                     "tensor \"%s\" has the type %s, which Kiln lacks; it reads Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, "
                     "Q5_K, Q6_K and those that are not quantised",
                     l->tensor.name, name);
}

static bool read_listing(gguf_reader *r, listing *l) {
    l->tensor.name = gguf_name(r);
    if (l->tensor.name && read_shape(r, &l->tensor) && read_type(r, l)) l->offset = gguf_number(r, 8);
    return !r->failed;
}

/* ---- The data ---- */

static int by_position(const void *first, const void *second) {
    const listing *a = first, *b = second;
    size_t a_bytes = tensor_bytes(&a->tensor), b_bytes = tensor_bytes(&b->tensor);
    return a->offset != b->offset ? (a->offset < b->offset ? -1 : 1) : (a_bytes > b_bytes) - (a_bytes < b_bytes);
}

/* Only padding may lie between the tensors and after them. Nothing else shows that a shape or a type is too small. */
static bool tile_the_data(listing *sorted, size_t count, int64_t available, int64_t alignment, kn_error *error) {
    qsort(sorted, count, sizeof *sorted, by_position);
    int64_t end = 0;
    for (const listing *l = sorted; l < sorted + count; l++) {
        const char *name = l->tensor.name;
        if (l->offset % (uint64_t)alignment)
            return MALFORMED(error, "tensor \"%s\" does not start at a multiple of %" PRId64, name, alignment);
        if (l->offset < (uint64_t)end)
            return MALFORMED(error, "tensor \"%s\" overlaps \"%s\"", name, l[-1].tensor.name);

        size_t bytes = tensor_bytes(&l->tensor);
        if (l->offset > (uint64_t)available || bytes > (uint64_t)available - l->offset)
            return MALFORMED(error,
                             "the file is cut short: tensor \"%s\" needs %zu bytes at byte %" PRIu64
                             " of the data, which has %" PRId64,
                             name, bytes, l->offset, available);
        if ((int64_t)l->offset - end >= alignment) return MALFORMED(error, "tensor \"%s\" comes after a gap", name);
        end = (int64_t)(l->offset + bytes);
    }
    return available - end < alignment || MALFORMED(error, "%" PRId64 " bytes follow the last tensor", available - end);
}

static bool add_tensor(kn_weights *file, listing l, const char *data, kn_error *error) {
    if (weights_entry(file, l.tensor.name)) return MALFORMED(error, "two tensors are called \"%s\"", l.tensor.name);

    l.tensor.data = data + l.offset;
    if (!add_file_tensor(file, l.tensor, NULL, error)) return false;
    weights_entry(file, l.tensor.name)->format = l.format;
    return true;
}

static bool read_tensors(gguf_reader *r, size_t count, kn_weights *file) {
    int64_t alignment = gguf_natural(file, "general.alignment", USUAL_ALIGNMENT);
    if (alignment < 1 || alignment > UINT32_MAX || alignment & (alignment - 1))
        return MALFORMED(r->error, "general.alignment is not a power of two");

    r->place = "the list of tensors";
    LIST(listing) listed = {0};
    for (size_t i = 0; i < count; i++) {
        listing l = {0};
        if (!read_listing(r, &l)) return false;
        if (!LIST_PUSH(&r->arena, listed, l)) return error_no_memory(r->error);
    }

    listing *sorted = ARENA_NEW(&r->arena, listing, count + 1);
    if (!sorted) return error_no_memory(r->error);
    EACH (l, listed) sorted[l_at] = l;

    /* A file without data may end before the padding. */
    int64_t size = (int64_t)r->size, start = min64(round_up((int64_t)r->at, alignment), size);
    if (!tile_the_data(sorted, count, size - start, alignment, r->error)) return false;
    EACH (l, listed)
        if (!add_tensor(file, l, r->data + start, r->error)) return false;
    return true;
}

bool gguf_read(kn_weights *file, kn_error *error) {
    gguf_reader r = {file->file.data, file->file.size, .place = "the header", .error = error};
    if (!read_version(&r)) return false;

    uint64_t tensors = gguf_number(&r, 8), entries = gguf_number(&r, 8);
    bool ok = gguf_has_room(&r, tensors, SMALLEST_LISTING_BYTES, "tensors") && gguf_read_metadata(&r, entries, file) &&
              read_tensors(&r, tensors, file);
    arena_free(&r.arena);

    if (file->file.mapped) memory_return_pages(file->file.data, r.at); /* a vocabulary is megabytes */
    return ok;
}
