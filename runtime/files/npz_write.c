/* Writes .npz as numpy.savez does: stored, with 64-bit sizes whatever they are, and with no date. */
#include "runtime/files/formats.h"
#include "runtime/files/zip.h"
#include "runtime/text.h"
#include <jansson.h>
#include <string.h>
#include <zlib.h>

#define SUFFIX ".npy"
enum { FIRST_DATE = 1 << 5 | 1 }; /* 1 January 1980 */

typedef struct __attribute__((packed)) wide_sizes {
    uint16_t kind, length;
    uint64_t bytes, packed_bytes;
    uint64_t offset; /* only in the directory */
} wide_sizes;

typedef struct tally {
    uint64_t bytes;
    uLong checksum;
} tally;

static void count_bytes(void *context, const void *data, size_t bytes) {
    tally *t = context;
    t->bytes += bytes;
    t->checksum = crc32_z(t->checksum, data, bytes);
}

static void put_in_text(void *out, const void *data, size_t bytes) { text_append(out, data, bytes); }

/* What follows either header. */
static void put_name_and_sizes(const char *name, wide_sizes sizes, size_t bytes, byte_sink *put, void *context) {
    sizes.length = (uint16_t)(bytes - offsetof(wide_sizes, bytes));
    put(context, name, strlen(name));
    put(context, SUFFIX, strlen(SUFFIX));
    put(context, &sizes, bytes);
}

/* Returns the offset after it. */
static uint64_t write_member(file_writer *w, const kn_tensor *t, uint64_t offset, text *directory) {
    tally contents = {0};
    npy_emit(t, count_bytes, &contents);
    wide_sizes sizes = {ZIP_EXTRA_64, 0, contents.bytes, contents.bytes, offset};
    zip_member member = {.version = ZIP_VERSION_WITH_64,
                         .flags = ZIP_UTF8,
                         .date = FIRST_DATE,
                         .checksum = (uint32_t)contents.checksum,
                         .packed_bytes = UINT32_MAX,
                         .bytes = UINT32_MAX,
                         .name_bytes = (uint16_t)(strlen(t->name) + strlen(SUFFIX)),
                         .extra_bytes = sizeof sizes};

    zip_entry entry = {.signature = ZIP_ENTRY, .made_by = ZIP_VERSION_WITH_64, .member = member, .offset = UINT32_MAX};
    put_in_text(directory, &entry, sizeof entry);
    put_name_and_sizes(t->name, sizes, member.extra_bytes, put_in_text, directory);

    member.extra_bytes = offsetof(wide_sizes, offset);
    file_write(w, &(zip_local){ZIP_LOCAL, member}, sizeof(zip_local));
    put_name_and_sizes(t->name, sizes, member.extra_bytes, put_in_file, w);
    npy_emit(t, put_in_file, w);
    return offset + sizeof(zip_local) + member.name_bytes + member.extra_bytes + contents.bytes;
}

static void write_end(file_writer *w, uint64_t count, uint64_t directory_offset, uint64_t directory_bytes) {
    zip_end_64 wide = {.signature = ZIP_END_64,
                       .remaining_bytes = sizeof wide - offsetof(zip_end_64, made_by),
                       .made_by = ZIP_VERSION_WITH_64,
                       .version = ZIP_VERSION_WITH_64,
                       .count_on_disk = count,
                       .count = count,
                       .directory_bytes = directory_bytes,
                       .directory_offset = directory_offset};
    zip_locator locator = {.signature = ZIP_LOCATOR, .offset = directory_offset + directory_bytes, .disks = 1};
    if (count) { /* NumPy knows an empty archive by its first bytes */
        file_write(w, &wide, sizeof wide);
        file_write(w, &locator, sizeof locator);
    }

    uint16_t short_count = (uint16_t)min64((int64_t)count, UINT16_MAX);
    zip_end end = {.signature = ZIP_END,
                   .count_on_disk = short_count,
                   .count = short_count,
                   .directory_bytes = (uint32_t)min64((int64_t)directory_bytes, UINT32_MAX),
                   .directory_offset = (uint32_t)min64((int64_t)directory_offset, UINT32_MAX)};
    file_write(w, &end, sizeof end);
}

static bool check_name(const char *name, kn_error *error) {
    json_t *as_utf8 = json_string(name);
    bool ok = as_utf8 && strlen(name) + strlen(SUFFIX) <= UINT16_MAX;
    json_decref(as_utf8);
    return ok || error_set(error, KN_ERROR_INVALID, "names have to be UTF-8, and under 64 KiB: \"%s\"", name);
}

bool npz_write(file_writer *w, const kn_weights *set, kn_error *error) {
    EACH (entry, set->list)
        if (!check_name(entry->tensor.name, error)) return false;

    text directory = {0};
    uint64_t offset = 0;
    EACH (entry, set->list) offset = write_member(w, &entry->tensor, offset, &directory);
    file_write(w, directory.data, directory.length);
    write_end(w, (uint64_t)set->list.count, offset, directory.length);
    kn_free(directory.data);
    return !directory.failed || error_no_memory(error);
}
