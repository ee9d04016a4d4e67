#include "runtime/file_guard.h"
#include "runtime/memory.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MARKED_BYTES = 4096, MOST_PART_NAMES = 10000 };

/* What is known of a file outlives the objects that were loaded from it, since copies of them go on. Records are only
 * added, one for each distinct path, and so need no lock. They come from malloc, as a user may change allocators. */
typedef struct record {
    const struct record *next;
    uint64_t place; /* a hash of the real path */
    uint64_t owner; /* the same of its owner, or 0 if the file is protected */
    uint64_t inode; /* of a protected file, for its hard links */
} record;

static _Atomic(const record *) records;

static uint64_t place_of(const char *path) {
    char real[PATH_ROOM];
    const char *name = path_resolve(path, real) ? path : real;
    return hash_bytes(HASH_START, name, strlen(name)) | 1;
}

/* With the time of its contents, since a later file may get the same number. 0 if there is no such file. */
static uint64_t inode_of(const char *path) {
    struct stat s;
    if (stat(path, &s) != 0) return 0;
    const uint64_t words[] = {s.st_dev, s.st_ino, (uint64_t)s.st_mtim.tv_sec, (uint64_t)s.st_mtim.tv_nsec};
    return hash_bytes(HASH_START, words, sizeof words) | 1;
}

static bool remember(record wanted, kn_error *error) {
    for (const record *r = records; r; r = r->next)
        if (r->place == wanted.place && r->owner == wanted.owner && r->inode == wanted.inode) return true;

    record *added = malloc(sizeof *added);
    if (!added) return error_no_memory(error);
    *added = wanted;
    while (!atomic_compare_exchange_weak(&records, &added->next, added)) continue;
    return true;
}

bool file_note_part(const char *path, const char *owner, kn_error *error) {
    return remember((record){.place = place_of(path), .owner = place_of(owner)}, error);
}

bool kn_protect_file(const char *path, kn_error *error) {
    if (!path) return error_set(error, KN_ERROR_INVALID, "the path is NULL");
    uint64_t inode = inode_of(path);
    return !inode || remember((record){.place = place_of(path), .inode = inode}, error);
}

static bool is_protected_place(uint64_t place) {
    for (const record *r = records; r; r = r->next)
        if (r->place == place && !r->owner) return true;
    return false;
}

bool file_is_protected(const char *path) {
    if (!records) return false;
    uint64_t place = place_of(path), inode = inode_of(path);
    for (const record *r = records; r; r = r->next) {
        if (r->owner ? r->place == place && is_protected_place(r->owner) : r->place == place || r->inode == inode)
            return true;
    }
    return false;
}

static bool has_other_owner(const char *path, const char *owner) {
    uint64_t place = place_of(path), own = place_of(owner);
    for (const record *r = records; r; r = r->next)
        if (r->place == place && r->owner != own) return true;
    return false;
}

bool file_holds(const char *path, size_t within, const void *wanted, size_t length) {
    char window[4 * PATH_ROOM];
    struct stat status;
    int descriptor = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0) return false;

    bool found = false;
    for (size_t at = 0; !found && at < within && length < sizeof window; at += sizeof window - length) {
        ssize_t got = pread(descriptor, window, within - at < sizeof window ? within - at : sizeof window, (off_t)at);
        if (got <= 0) break;
        found = memmem(window, (size_t)got, wanted, length) != NULL;
    }
    close(descriptor);
    return found;
}

bool file_has_mark(const char *path, const char *mark) { return file_holds(path, MARKED_BYTES, mark, strlen(mark)); }

/* A copy of the owner in its folder names the same part. It has the owner's size, which spares reading other files. */
static bool is_named_by_copy(const char *part, const char *owner) {
    char folder[PATH_ROOM], other[2 * PATH_ROOM];
    snprintf(folder, sizeof folder, "%.*s.", (int)(path_base(owner) - owner), owner);
    struct stat original, status;
    DIR *listing = stat(owner, &original) == 0 ? opendir(folder) : NULL;
    if (!listing) return false;

    bool named = false;
    for (const struct dirent *entry; !named && (entry = readdir(listing));) {
        snprintf(other, sizeof other, "%s/%s", folder, entry->d_name);
        named = strcmp(entry->d_name, path_base(owner)) != 0 && lstat(other, &status) == 0 && S_ISREG(status.st_mode) &&
                status.st_size == original.st_size &&
                file_holds(other, SIZE_MAX, path_base(part), strlen(path_base(part)));
    }
    closedir(listing);
    return named;
}

bool file_name_part(const char *owner, const char *suffix, part_test *is_own, void *context, char path[PATH_ROOM],
                    kn_error *error) {
    for (int number = 0; number < MOST_PART_NAMES; number++) {
        int length = number ? snprintf(path, PATH_ROOM, "%s.%d%s", owner, number, suffix)
                            : snprintf(path, PATH_ROOM, "%s%s", owner, suffix);
        if (length >= PATH_ROOM) return file_error("write", owner, ENAMETOOLONG, error);

        struct stat status;
        if (lstat(path, &status) != 0) return true; /* creating it reports any other cause */
        if (S_ISREG(status.st_mode) && !has_other_owner(path, owner) && !file_is_protected(path) &&
            is_own(path, owner, context) && !is_named_by_copy(path, owner))
            return true;
    }
    return file_error("write", path, EEXIST, error);
}
