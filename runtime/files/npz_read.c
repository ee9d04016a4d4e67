/* NumPy's .npz: a zip archive of NAME.npy files, stored or deflated. Stored arrays are used where they lie. */
#include "runtime/files/formats.h"
#include "runtime/files/zip.h"
#include <limits.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#define SUFFIX ".npy"
enum {
    MOST_INFLATION = 1032, /* of the deflate format */
    WIDEST_ALIGNMENT = 16  /* less than a local header, so a member can be aligned by moving it over that */
};

typedef struct archive {
    kn_weights *file;
    uint64_t next_entry, entries_left, directory;
    uint64_t used; /* members may not overlap: where the last one ended */
} archive;

typedef struct member {
    zip_entry entry;
    char *name, *data;
    uint64_t bytes, packed_bytes, offset;
} member;

bool npz_has_magic(const file_contents *contents) {
    return contents->size >= 8 && memcmp(contents->data, "PK", 2) == 0 &&
           (memcmp(contents->data + 2, "\3\4", 2) == 0 || memcmp(contents->data + 2, "\5\6", 2) == 0);
}

static bool damaged(kn_error *error) { return MALFORMED(error, "the zip archive is cut short or damaged"); }

static bool holds(const archive *a, uint64_t offset, uint64_t bytes) {
    return offset <= a->file->file.size && bytes <= a->file->file.size - offset;
}

static bool read_record(const archive *a, uint64_t offset, uint32_t signature, void *record, size_t bytes) {
    if (!holds(a, offset, bytes) || memcmp(a->file->file.data + offset, &signature, sizeof signature) != 0)
        return false;
    memcpy(record, a->file->file.data + offset, bytes);
    return true;
}

static bool find_directory(archive *a) {
    zip_end end;
    uint64_t at = a->file->file.size - sizeof end; /* an offset that wraps around holds no record */
    for (int comment = 0; !read_record(a, at, ZIP_END, &end, sizeof end) || end.comment_bytes != comment;
         comment++, at--)
        if (comment == UINT16_MAX) return false;
    a->entries_left = end.count;
    a->directory = end.directory_offset;

    zip_locator locator;
    zip_end_64 wide;
    if (read_record(a, at - sizeof locator, ZIP_LOCATOR, &locator, sizeof locator)) {
        if (!read_record(a, locator.offset, ZIP_END_64, &wide, sizeof wide)) return false;
        a->entries_left = wide.count;
        a->directory = wide.directory_offset;
    }
    a->next_entry = a->directory;
    return holds(a, a->directory, 0);
}

static void widen_sizes(member *m, const char *extra, size_t bytes) {
    uint64_t *const sizes[] = {&m->bytes, &m->packed_bytes, &m->offset};
    uint16_t head[2]; /* a field's kind and length */
    for (size_t at = 0; at + sizeof head <= bytes; at += head[1]) {
        memcpy(head, extra + at, sizeof head);
        at += sizeof head;
        if (head[0] != ZIP_EXTRA_64 || head[1] > bytes - at) continue;

        for (size_t i = 0, taken = 0; i < 3 && taken + sizeof(uint64_t) <= head[1]; i++) {
            if (*sizes[i] != UINT32_MAX) continue;
            memcpy(sizes[i], extra + at + taken, sizeof(uint64_t));
            taken += sizeof(uint64_t);
        }
    }
}

static bool read_entry(archive *a, member *m, kn_error *error) {
    if (!read_record(a, a->next_entry, ZIP_ENTRY, &m->entry, sizeof m->entry)) return damaged(error);
    zip_member listed = m->entry.member;
    uint64_t name_at = a->next_entry + sizeof m->entry;
    uint64_t rest = (uint64_t)listed.name_bytes + listed.extra_bytes + m->entry.comment_bytes;
    if (!holds(a, name_at, rest)) return damaged(error);
    a->next_entry = name_at + rest;

    const char *name = a->file->file.data + name_at;
    m->name = arena_alloc(&a->file->arena, (size_t)listed.name_bytes + 1);
    if (!m->name) return error_no_memory(error);
    memcpy(m->name, name, listed.name_bytes);

    m->bytes = listed.bytes;
    m->packed_bytes = listed.packed_bytes;
    m->offset = m->entry.offset;
    widen_sizes(m, name + listed.name_bytes, listed.extra_bytes);
    return strlen(m->name) == listed.name_bytes || damaged(error);
}

static bool find_data(archive *a, member *m) {
    zip_local local;
    if (m->offset < a->used || !read_record(a, m->offset, ZIP_LOCAL, &local, sizeof local)) return false;
    uint64_t start = m->offset + sizeof local + local.member.name_bytes + local.member.extra_bytes;
    if (start > a->directory || m->packed_bytes > a->directory - start) return false;

    m->data = a->file->file.data + start;
    a->used = start + m->packed_bytes;
    return m->entry.member.method == ZIP_STORED ? m->bytes == m->packed_bytes
                                                : m->bytes / MOST_INFLATION <= m->packed_bytes;
}

static void *allocate_for_zlib(void *context, unsigned count, unsigned size) {
    (void)context;
    return memory_alloc((size_t)count * size);
}

static void free_for_zlib(void *context, void *memory) {
    (void)context;
    kn_free(memory);
}

/* zlib counts in 32 bits, so it is given a large member in pieces. */
static bool inflate_into(void *out, const member *m, kn_error *error) {
    const Bytef *in = (const Bytef *)m->data, *in_end = in + m->packed_bytes, *out_end = (Bytef *)out + m->bytes;
    z_stream stream = {.next_in = in, .next_out = out, .zalloc = allocate_for_zlib, .zfree = free_for_zlib};
    int status = inflateInit2(&stream, -MAX_WBITS);
    while (status == Z_OK) {
        stream.avail_in = (uInt)min64(in_end - stream.next_in, UINT_MAX);
        stream.avail_out = (uInt)min64(out_end - stream.next_out, UINT_MAX);
        status = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    if (status == Z_MEM_ERROR) return error_no_memory(error);
    return (status == Z_STREAM_END && stream.next_out == out_end) || damaged(error);
}

/* Leaves the member's own bytes in `m->data`, and in `*owned` too if they had to be allocated. */
static bool unpack(member *m, void **owned, kn_error *error) {
    if (m->entry.member.method == ZIP_STORED) {
        size_t excess = (uintptr_t)m->data % WIDEST_ALIGNMENT;
        if (excess) m->data = memmove(m->data - excess, m->data, m->bytes);
    } else {
        if (m->bytes > WORTH_ASKING_BYTES && !memory_has_room((int64_t)m->bytes, "the array", error)) return false;
        if (!(*owned = memory_alloc(m->bytes))) return error_no_memory(error);
        if (!inflate_into(*owned, m, error)) return false;
        m->data = *owned;
    }
    if (crc32_z(0, (const Bytef *)m->data, m->bytes) != m->entry.member.checksum)
        return MALFORMED(error, "the checksum is wrong: the file is damaged");
    return npy_has_magic(m->data, m->bytes) || MALFORMED(error, "it is not an .npy file");
}

static bool read_member(archive *a, kn_error *error) {
    member m = {0};
    if (!read_entry(a, &m, error)) return false;
    zip_member listed = m.entry.member;
    if (!path_ends_in(m.name, SUFFIX))
        return MALFORMED(error, "the file is a zip archive, but not .npz: it holds \"%s\"%s", m.name,
                         path_ends_in(m.name, ".pkl") ? "; save PyTorch's weights as safetensors" : "");
    if (listed.flags & ZIP_ENCRYPTED || (listed.method != ZIP_STORED && listed.method != ZIP_DEFLATED))
        return error_set(error, KN_ERROR_UNSUPPORTED, "\"%s\" is encrypted, or compressed otherwise than by deflate",
                         m.name);
    if (!find_data(a, &m)) return damaged(error);

    m.name[listed.name_bytes - strlen(SUFFIX)] = '\0';
    if (kn_weights_find(a->file, m.name)) return MALFORMED(error, "two arrays are called \"%s\"", m.name);
    void *owned = NULL;
    if (unpack(&m, &owned, error))
        return npy_read(a->file, m.name, m.data, m.bytes, owned, error) || blame_file(m.name, error);
    kn_free(owned);
    return blame_file(m.name, error);
}

bool npz_read(kn_weights *file, kn_error *error) {
    archive a = {.file = file};
    if (!find_directory(&a)) return damaged(error);
    for (; a.entries_left; a.entries_left--)
        if (!read_member(&a, error)) return false;
    return true;
}
