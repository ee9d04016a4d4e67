/* Which files a save has to leave alone. A "part" is a file that another one, its owner, names: a graph's tensor file,
 * an ONNX model's external data, a shard. */
#pragma once
#include "runtime/file.h"

/* Every reader of a part calls this, so that saving another file will not take the part's name. */
bool file_note_part(const char *path, const char *owner, kn_error *error);
/* Whether kn_protect_file was given the file, or its owner. */
bool file_is_protected(const char *path);
/* Whether a plain file has the wanted bytes, of which there are few, within so many from its start. */
bool file_holds(const char *path, size_t within, const void *wanted, size_t length);
/* The same for a text near its start. */
bool file_has_mark(const char *path, const char *mark);

/* Whether Kiln wrote an existing file for the version of `owner` that is about to be replaced. */
typedef bool part_test(const char *path, const char *owner, void *context);
/* The first of OWNER+SUFFIX, OWNER.1+SUFFIX and so on that is free, or that passes the test, was read for no other
 * owner, and is not named by a copy of the owner. */
bool file_name_part(const char *owner, const char *suffix, part_test *is_own, void *context, char path[PATH_ROOM],
                    kn_error *error);
