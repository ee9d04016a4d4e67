/* Paths, and reading files. */
#include "runtime/file.h"
#include "runtime/host/locale.h"
#include "runtime/memory.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    LARGEST_STREAM_BYTES = 1 << 30, /* a device may never end */
    HUGE_PAGE_BYTES = 2 << 20,
    READ_BYTES = 512 << 10, /* at a time, so that pages are still in the cache from being cleared */
    MOST_LINKS = 40         /* as in Linux */
};

const char *path_base(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t path_stem_length(const char *path) {
    const char *base = path_base(path), *dot = strrchr(base, '.');
    return dot && dot > base ? (size_t)(dot - path) : strlen(path);
}

bool path_ends_in(const char *path, const char *suffix) {
    size_t length = strlen(path), tail = strlen(suffix);
    return length >= tail && same_but_for_case(path + length - tail, suffix);
}

static int follow_links(char path[PATH_ROOM]) {
    char target[PATH_ROOM];
    for (int links = 0; links < MOST_LINKS; links++) {
        ssize_t length = readlink(path, target, sizeof target);
        if (length <= 0) return 0;

        size_t kept = target[0] == '/' ? 0 : (size_t)(path_base(path) - path);
        if (kept + (size_t)length >= PATH_ROOM) return ENAMETOOLONG;
        memcpy(path + kept, target, (size_t)length);
        path[kept + (size_t)length] = '\0';
    }
    return ELOOP;
}

int path_resolve(const char *path, char real[PATH_ROOM]) {
    if (realpath(path, real)) return 0;
    if (errno != ENOENT) return errno;

    char last[PATH_ROOM], folder[PATH_ROOM + 1];
    if (snprintf(last, sizeof last, "%s", path) >= (int)sizeof last) return ENAMETOOLONG;
    int failure = follow_links(last);
    if (failure) return failure;

    const char *base = path_base(last);
    snprintf(folder, sizeof folder, "%.*s.", (int)(base - last), last);
    if (!realpath(folder, real)) return errno;
    size_t length = strlen(real), room = PATH_ROOM - length;
    return snprintf(real + length, room, "%s%s", length > 1 ? "/" : "", base) < (int)room ? 0 : ENAMETOOLONG;
}

bool path_same(const char *a, const char *b) {
    struct stat first, second;
    if (stat(a, &first) == 0 && stat(b, &second) == 0)
        return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
    char real_a[PATH_ROOM], real_b[PATH_ROOM];
    return !path_resolve(a, real_a) && !path_resolve(b, real_b) && strcmp(real_a, real_b) == 0;
}

bool file_error(const char *verb, const char *path, int number, kn_error *error) {
    return error_set(error, number == ENOMEM ? KN_ERROR_MEMORY : KN_ERROR_IO, "cannot %s \"%s\": %s", verb, path,
                     number == ENOMEM ? "out of memory" : strerror(number));
}

bool file_open(file_reader *r, const char *path, kn_error *error) {
    *r = (file_reader){.path = path, .descriptor = -1};
    if (!path) return error_set(error, KN_ERROR_INVALID, "the path is NULL");
    r->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (r->descriptor < 0 || fstat(r->descriptor, &r->status) != 0) {
        file_error("read", path, errno, error);
        file_close(r);
        return false;
    }
    r->size = S_ISREG(r->status.st_mode) ? (size_t)r->status.st_size : 0;
    return true;
}

void file_close(file_reader *r) {
    if (r->descriptor >= 0) close(r->descriptor);
    r->descriptor = -1;
}

static bool changed(const file_reader *r, kn_error *error) {
    return error_set(error, KN_ERROR_IO, "\"%s\" was changed while it was read", r->path);
}

bool file_is_unchanged(const file_reader *r, kn_error *error) {
    struct stat now;
    if (!r->size || fstat(r->descriptor, &now) != 0) return true;
    return (now.st_size == r->status.st_size && same_time(now.st_mtim, r->status.st_mtim)) || changed(r, error);
}

/* They save faults, and a little time in each pass over large weights. Only whole files get them: a virtual machine
 * may have to get each from its host, at several times the cost of reading it. */
static void ask_for_huge_pages(char *memory, size_t bytes) {
    size_t before = -(uintptr_t)memory % HUGE_PAGE_BYTES;
    if (bytes >= before + HUGE_PAGE_BYTES)
        madvise(memory + before, (bytes - before) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}

bool file_read_at(const file_reader *r, void *to, size_t offset, size_t bytes, kn_error *error) {
    for (size_t done = 0; done < bytes;) {
        size_t part = bytes - done < READ_BYTES ? bytes - done : READ_BYTES;
        memory_make_resident((char *)to + done, part);
        ssize_t got = pread(r->descriptor, (char *)to + done, part, (off_t)(offset + done));
        if (got == 0) return changed(r, error);
        if (got < 0 && errno != EINTR) return file_error("read", r->path, errno, error);
        if (got > 0) done += (size_t)got;
    }
    return true;
}

/* Returns an errno, or 0. */
static int read_stream(int descriptor, file_contents *contents) {
    for (size_t capacity = 0;;) {
        if (contents->size == capacity) {
            if (capacity >= LARGEST_STREAM_BYTES) return EFBIG;
            capacity = capacity ? 2 * capacity : 1 << 16;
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

static bool read_rest(const file_reader *r, file_contents *contents, kn_error *error) {
    if (!r->size) {
        int failure = read_stream(r->descriptor, contents);
        return !failure || file_error("read", r->path, failure, error);
    }
    if (r->size > WORTH_ASKING_BYTES && !memory_has_room((int64_t)r->size, r->path, error)) return false;
    *contents = (file_contents){memory_alloc(r->size), r->size, false};
    if (!contents->data) return file_error("read", r->path, ENOMEM, error);
    ask_for_huge_pages(contents->data, r->size);
    return file_read_parts(r, 1, &(file_part){contents->data, 0, r->size}, error) && file_is_unchanged(r, error);
}

bool file_read_all(const file_reader *r, file_contents *contents, kn_error *error) {
    *contents = (file_contents){0};
    bool ok = read_rest(r, contents, error);
    if (!ok) file_release(contents);
    return ok;
}

bool file_read(const char *path, file_contents *contents, kn_error *error) {
    file_reader r;
    *contents = (file_contents){0};
    bool ok = file_open(&r, path, error) && file_read_all(&r, contents, error);
    file_close(&r);
    return ok;
}

bool file_map(const char *path, file_contents *contents, kn_error *error) {
    file_reader r;
    *contents = (file_contents){0};
    if (!file_open(&r, path, error)) return false;

    void *data = mmap(NULL, r.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, r.descriptor, 0);
    if (data != MAP_FAILED) *contents = (file_contents){data, r.size, true};
    bool ok = data != MAP_FAILED || file_read_all(&r, contents, error);
    file_close(&r);
    return ok;
}

void file_release(file_contents *contents) {
    if (contents->mapped)
        munmap(contents->data, contents->size);
    else
        kn_free(contents->data);
    *contents = (file_contents){0};
}
