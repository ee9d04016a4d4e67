#include "runtime/file.h"
#include "runtime/host/locale.h"
#include "runtime/memory.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(sizeof((file_writer *)0)->target >= PATH_MAX, "realpath writes there");

enum {
    SMALLEST_MAPPED_BYTES = 1 << 20,
    LARGEST_STREAM_BYTES = 1 << 30, /* a device may never end */
    NAME_ATTEMPTS = 100
};

const char *path_base(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_ends_in(const char *path, const char *suffix) {
    size_t length = strlen(path), tail = strlen(suffix);
    return length >= tail && same_but_for_case(path + length - tail, suffix);
}

static bool cannot(const char *verb, const char *path, int number, kn_error *error) {
    return error_set(error, number == ENOMEM ? KN_ERROR_MEMORY : KN_ERROR_IO, "cannot %s \"%s\": %s", verb, path,
                     number == ENOMEM ? "out of memory" : strerror(number));
}

/* Returns an errno, or 0. */
static int read_to_end(int descriptor, size_t expected, file_contents *contents) {
    for (size_t capacity = 0;;) {
        if (contents->size == capacity) {
            if (capacity >= LARGEST_STREAM_BYTES && capacity > expected) return EFBIG;
            capacity = capacity ? 2 * capacity : expected ? expected + 1 : 1 << 16;
            char *larger = memory_alloc(capacity);
            if (!larger) return ENOMEM;
            if (contents->size) memcpy(larger, contents->data, contents->size);
            kn_free(contents->data);
            contents->data = larger;
        }
        ssize_t got = read(descriptor, contents->data + contents->size, capacity - contents->size);
        if (got == 0) return 0;
        if (got < 0 && errno != EINTR) return errno;
        if (got > 0) contents->size += (size_t)got;
    }
}

static int map_or_read(int descriptor, file_contents *contents) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return errno;
    size_t size = S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    if (size < SMALLEST_MAPPED_BYTES) return read_to_end(descriptor, size, contents);
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    if (data == MAP_FAILED) return errno == ENODEV ? read_to_end(descriptor, size, contents) : errno;
    *contents = (file_contents){data, size, true};
    return 0;
}

bool file_read(const char *path, file_contents *contents, kn_error *error) {
    *contents = (file_contents){0};
    if (!path) return error_set(error, KN_ERROR_INVALID, "the path is NULL");
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return cannot("read", path, errno, error);
    int failure = map_or_read(descriptor, contents);
    close(descriptor);
    if (failure) file_release(contents);
    return !failure || cannot("read", path, failure, error);
}

void file_release(file_contents *contents) {
    if (contents->mapped)
        munmap(contents->data, contents->size);
    else
        kn_free(contents->data);
    *contents = (file_contents){0};
}

static int open_folder(const file_writer *w, int flags) {
    char folder[sizeof w->target + 1];
    snprintf(folder, sizeof folder, "%.*s.", (int)(path_base(w->target) - w->target), w->target);
    return open(folder, flags | O_CLOEXEC, 0666);
}

/* Gives the file a hidden name beside its target, creating it if it is not open yet. Returns an errno, or 0. */
static int take_name(file_writer *w) {
    static atomic_uint serial;
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", w->descriptor);
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        if (snprintf(w->temporary, sizeof w->temporary, "%.*s.kiln-%d-%u.tmp", (int)(path_base(w->target) - w->target),
                     w->target, (int)getpid(), atomic_fetch_add(&serial, 1)) >= (int)sizeof w->temporary)
            return ENAMETOOLONG;
        if (w->descriptor >= 0)
            w->named = linkat(AT_FDCWD, self, AT_FDCWD, w->temporary, AT_SYMLINK_FOLLOW) == 0;
        else
            w->named = (w->descriptor = open(w->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0;
        if (w->named) return 0;
        if (errno != EEXIST) break;
    }
    return errno;
}

static int open_for_writing(file_writer *w) {
    struct stat old;
    bool exists = stat(w->path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        w->direct = true;
        return (w->descriptor = open(w->path, O_WRONLY | O_CLOEXEC)) < 0 ? errno : 0;
    }
    if (exists && faccessat(AT_FDCWD, w->path, W_OK, AT_EACCESS) != 0) return errno; /* renaming would not ask */
    /* A symbolic link stays, and what it points to is replaced. */
    if (!realpath(w->path, w->target) && snprintf(w->target, sizeof w->target, "%s", w->path) >= (int)sizeof w->target)
        return ENAMETOOLONG;
    /* A file with no name yet leaves nothing behind if the process is killed. */
    if (access("/proc/self/fd", X_OK) == 0) w->descriptor = open_folder(w, O_TMPFILE | O_WRONLY);
    int failure = w->descriptor < 0 ? take_name(w) : 0;
    if (!failure && exists) (void)fchmod(w->descriptor, old.st_mode & 0777); /* some file systems have no modes */
    return failure;
}

bool file_create(file_writer *w, const char *path, kn_error *error) {
    *w = (file_writer){.path = path, .descriptor = -1};
    if (!path || !*path) return error_set(error, KN_ERROR_INVALID, "the path is NULL or empty");
    int failure = open_for_writing(w);
    return !failure || cannot("write", path, failure, error);
}

void file_write(file_writer *w, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes && !w->failure;) {
        ssize_t written = write(w->descriptor, (const char *)data + done, bytes - done);
        if (written > 0) done += (size_t)written;
        if (written == 0 || (written < 0 && errno != EINTR)) w->failure = written ? errno : ENOSPC;
    }
}

bool file_flush(file_writer *w, kn_error *error) {
    if (!w->failure && !w->direct && !w->skip_sync && fsync(w->descriptor) != 0 && errno != EINVAL) w->failure = errno;
    return !w->failure || cannot("write", w->path, w->failure, error);
}

static int publish(file_writer *w) {
    int failure = w->named ? 0 : take_name(w);
    if (failure) return failure;
    if (rename(w->temporary, w->target) != 0) return errno;
    w->named = false;
    int folder = w->skip_sync ? -1 : open_folder(w, O_RDONLY);
    if (folder < 0) return 0;
    fsync(folder); /* if this fails, a power cut can only bring the earlier version back */
    close(folder);
    return 0;
}

bool file_commit(file_writer *w, kn_error *error) {
    if (file_flush(w, NULL) && !w->direct) w->failure = publish(w);
    file_abandon(w);
    return !w->failure || cannot("write", w->path, w->failure, error);
}

void file_abandon(file_writer *w) {
    if (w->descriptor >= 0) close(w->descriptor);
    if (w->named) unlink(w->temporary);
    w->descriptor = -1;
    w->named = false;
}
