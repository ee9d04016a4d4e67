/* Reading a file, and replacing one so that a kill or a full disk leaves the earlier version whole. */
#pragma once
#include "runtime/error.h"
#include <sys/stat.h>

enum { PATH_ROOM = 4096 }; /* PATH_MAX, which realpath needs */

/* The bytes are aligned to BUFFER_ALIGNMENT and may be written to, which never changes the file. */
typedef struct file_contents {
    char *data;
    size_t size;
    bool mapped;
} file_contents;

/* Takes pipes too. No zero byte follows the data. */
bool file_read(const char *path, file_contents *contents, kn_error *error);
/* Only where the user has asked for it: another program can change the bytes, or take them away. Reads what cannot be
 * mapped. */
bool file_map(const char *path, file_contents *contents, kn_error *error);
void file_release(file_contents *contents);

/* A file that is read in parts. */
typedef struct file_reader {
    const char *path; /* the caller's string */
    int descriptor;
    size_t size;        /* 0 for a pipe or a device */
    struct stat status; /* when it was opened */
} file_reader;

bool file_open(file_reader *r, const char *path, kn_error *error);
bool file_read_at(const file_reader *r, void *to, size_t offset, size_t bytes, kn_error *error);
typedef struct file_part {
    void *to;
    size_t offset, bytes;
} file_part;

/* If the parts are large, it starts threads, and joins them. */
bool file_read_parts(const file_reader *r, int count, const file_part *parts, kn_error *error);
bool file_read_all(const file_reader *r, file_contents *contents, kn_error *error);
/* Whether the parts that were read are of one version of the file. */
bool file_is_unchanged(const file_reader *r, kn_error *error);
/* Does nothing after a failed file_open. */
void file_close(file_reader *r);

/* A file in the making, which nobody sees until it is committed. A device or a pipe is written to directly. */
typedef struct file_writer {
    const char *path; /* the caller's string */
    int descriptor;
    int failure;    /* the first errno */
    bool skip_sync; /* set it for a file whose loss in a power cut does not matter */
    bool direct, named;
    char target[PATH_ROOM], temporary[PATH_ROOM];
} file_writer;

/* If it succeeds, either file_commit or file_abandon has to follow. */
bool file_create(file_writer *w, const char *path, kn_error *error);
/* A failure is kept for file_flush or file_commit to report. */
void file_write(file_writer *w, const void *data, size_t bytes);
/* Puts the bytes on the disk, so that several files can be complete before any is committed. */
bool file_flush(file_writer *w, kn_error *error);
bool file_commit(file_writer *w, kn_error *error);
/* Does nothing after a commit or a failed file_create. */
void file_abandon(file_writer *w);

/* Reports the errno `number`, and returns false. */
bool file_error(const char *verb, const char *path, int number, kn_error *error);
static inline bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* What follows the last slash. */
const char *path_base(const char *path);
/* The length of a path without the extension of its last part. */
size_t path_stem_length(const char *path);
/* Whether the path ends in `suffix`, in either case. */
bool path_ends_in(const char *path, const char *suffix);
/* The absolute path without links, also of a file that is yet to be made. Returns an errno, or 0. */
int path_resolve(const char *path, char real[PATH_ROOM]);
/* Whether both name one file, which need not exist. */
bool path_same(const char *a, const char *b);
