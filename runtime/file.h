/* Reading a whole file, and replacing one so that a kill or a full disk leaves the earlier version whole. */
#pragma once
#include "runtime/error.h"

/* The bytes are aligned to BUFFER_ALIGNMENT and may be written to, which never changes the file. */
typedef struct file_contents {
    char *data;
    size_t size;
    bool mapped;
} file_contents;

/* Maps a large file and reads any other, pipes included. No zero byte follows the data. */
bool file_read(const char *path, file_contents *contents, kn_error *error);
void file_release(file_contents *contents);

/* A file in the making, which nobody sees until it is committed. A device or a pipe is written to directly. */
typedef struct file_writer {
    const char *path; /* the caller's string */
    int descriptor;
    int failure;    /* the first errno */
    bool skip_sync; /* set it for a file whose loss in a power cut does not matter */
    bool direct, named;
    char target[4096], temporary[4096];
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

/* What follows the last slash. */
const char *path_base(const char *path);
/* Whether the path ends in `suffix`, in either case. */
bool path_ends_in(const char *path, const char *suffix);
