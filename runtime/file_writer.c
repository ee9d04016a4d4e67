/* Replacing a file in one step: the new one is made beside it, and renamed when it is complete. */
#include "runtime/file_guard.h"
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_LIST "system.posix_acl_access"
enum { NAME_ATTEMPTS = 100, ACCESS_LIST_BYTES = 4096 };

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

/* False if the owner or the group would change. Some file systems have no modes, and many no access lists. */
static bool inherit_access(const file_writer *w, const struct stat *old) {
    struct stat now;
    bool same_owner = fstat(w->descriptor, &now) == 0 && now.st_uid == old->st_uid && now.st_gid == old->st_gid;
    if (!same_owner && fchown(w->descriptor, old->st_uid, old->st_gid) != 0) return false;

    char list[ACCESS_LIST_BYTES];
    ssize_t bytes = getxattr(w->target, ACCESS_LIST, list, sizeof list);
    if (bytes > 0)
        fsetxattr(w->descriptor, ACCESS_LIST, list, (size_t)bytes, 0);
    else
        fremovexattr(w->descriptor, ACCESS_LIST); /* which the folder may have handed down */
    (void)fchmod(w->descriptor, old->st_mode & 0777);
    return true;
}

/* A symbolic link stays, and what it points to is replaced or made. Returns an errno, or 0. */
static int open_beside_target(file_writer *w, bool exists) {
    if (exists && faccessat(AT_FDCWD, w->path, W_OK, AT_EACCESS) != 0) return errno; /* renaming would not ask */
    int failure = path_resolve(w->path, w->target);
    if (failure) return failure;

    /* A file with no name yet leaves nothing behind if the process is killed. */
    if (access("/proc/self/fd", X_OK) == 0) w->descriptor = open_folder(w, O_TMPFILE | O_WRONLY);
    return w->descriptor < 0 ? take_name(w) : 0;
}

bool file_create(file_writer *w, const char *path, kn_error *error) {
    *w = (file_writer){.path = path, .descriptor = -1};
    if (!path || !*path) return error_set(error, KN_ERROR_INVALID, "the path is NULL or empty");
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT) return file_error("write", path, errno, error);

    w->direct = exists && !S_ISREG(old.st_mode);
    if (w->direct)
        return (w->descriptor = open(path, O_WRONLY | O_CLOEXEC)) >= 0 || file_error("write", path, errno, error);

    if (exists && file_is_protected(path))
        return error_set(error, KN_ERROR_INVALID, "\"%s\" is one of the inputs, and is not replaced; name another file",
                         path);
    int failure = open_beside_target(w, exists);
    if (failure) return file_error("write", path, failure, error);
    if (!exists || inherit_access(w, &old)) return true;

    file_abandon(w);
    return error_set(error, KN_ERROR_IO,
                     "cannot write \"%s\" and keep its owner and group; remove it first, or name another file", path);
}

bool kn_check_save(const char *path, const char *mark, kn_error *error) {
    struct stat old;
    bool exists = path && stat(path, &old) == 0;
    if (exists && S_ISDIR(old.st_mode))
        return error_set(error, KN_ERROR_IO, "cannot write \"%s\": it is a folder", path);
    if (exists && !S_ISREG(old.st_mode)) return true; /* opening a pipe would end its reader */

    file_writer w;
    if (!file_create(&w, path, error)) return false;
    file_abandon(&w);
    return !exists || !mark || file_has_mark(path, mark) ||
           error_set(error, KN_ERROR_INVALID,
                     "\"%s\" is in the way: an earlier save did not write it; move it, or choose another name", path);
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
    return !w->failure || file_error("write", w->path, w->failure, error);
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
    return !w->failure || file_error("write", w->path, w->failure, error);
}

void file_abandon(file_writer *w) {
    if (w->descriptor >= 0) close(w->descriptor);
    if (w->named) unlink(w->temporary);
    w->descriptor = -1;
    w->named = false;
}
