/* The records of a zip archive (PKWARE's APPNOTE), as far as .npz uses them. Like Kiln's targets, they are
 * little-endian. */
#pragma once
#include <stdint.h>

enum {
    ZIP_LOCAL = 0x04034b50,
    ZIP_ENTRY = 0x02014b50,
    ZIP_END = 0x06054b50,
    ZIP_END_64 = 0x06064b50,
    ZIP_LOCATOR = 0x07064b50
};
enum { ZIP_STORED = 0, ZIP_DEFLATED = 8 };           /* methods */
enum { ZIP_ENCRYPTED = 1, ZIP_UTF8 = 1 << 11 };      /* flags */
enum { ZIP_EXTRA_64 = 1, ZIP_VERSION_WITH_64 = 45 }; /* an extra field holds each size that is given as UINT32_MAX */

/* What a member's two headers share. */
typedef struct __attribute__((packed)) zip_member {
    uint16_t version, flags, method, time, date;
    uint32_t checksum, packed_bytes, bytes;
    uint16_t name_bytes, extra_bytes;
} zip_member;

/* Before a member's name, extra fields and data. */
typedef struct __attribute__((packed)) zip_local {
    uint32_t signature;
    zip_member member;
} zip_local;

/* In the directory, before a member's name, extra fields and comment. */
typedef struct __attribute__((packed)) zip_entry {
    uint32_t signature;
    uint16_t made_by;
    zip_member member;
    uint16_t comment_bytes, disk, internal_attributes;
    uint32_t external_attributes, offset;
} zip_entry;

typedef struct __attribute__((packed)) zip_end_64 {
    uint32_t signature;
    uint64_t remaining_bytes;
    uint16_t made_by, version;
    uint32_t disk, directory_disk;
    uint64_t count_on_disk, count, directory_bytes, directory_offset;
} zip_end_64;

/* Directly before the zip_end, if there is a zip_end_64. */
typedef struct __attribute__((packed)) zip_locator {
    uint32_t signature, disk;
    uint64_t offset;
    uint32_t disks;
} zip_locator;

/* The last record, but for a comment. */
typedef struct __attribute__((packed)) zip_end {
    uint32_t signature;
    uint16_t disk, directory_disk, count_on_disk, count;
    uint32_t directory_bytes, directory_offset;
    uint16_t comment_bytes;
} zip_end;
