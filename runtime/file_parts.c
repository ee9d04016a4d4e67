/* Reads many bytes of a file on several threads. Most of the time goes into getting fresh pages, which they share. */
#include "runtime/file.h"
#include "runtime/host/threads.h"
#include "runtime/memory.h"

enum { MOST_READERS = 8, BYTES_WORTH_A_THREAD = 2 << 20 };

/* A range of all the parts' bytes, laid end to end. */
typedef struct reader {
    const file_reader *file;
    const file_part *parts;
    size_t from, to;
    pthread_t thread;
    bool is_started;
    kn_error error;
} reader;

static void *read_share(void *argument) {
    reader *r = argument;
    size_t start = 0;
    for (const file_part *part = r->parts; start < r->to; start += part++->bytes) {
        size_t first = r->from > start ? r->from - start : 0,
               end = r->to - start < part->bytes ? r->to - start : part->bytes;
        if (first < end &&
            !file_read_at(r->file, (char *)part->to + first, part->offset + first, end - first, &r->error))
            break;
    }
    return NULL;
}

static int readers_for(size_t bytes) {
    int count = (int)min64((int64_t)(bytes / BYTES_WORTH_A_THREAD), MOST_READERS);
    if (count < 2 || mappings_are_limited()) return 1;
    return (int)min64(count, kn_available_cores());
}

bool file_read_parts(const file_reader *file, int count, const file_part *parts, kn_error *error) {
    size_t bytes = 0;
    for (int i = 0; i < count; i++) bytes += parts[i].bytes;

    reader readers[MOST_READERS];
    int threads = readers_for(bytes);
    size_t share = bytes / (size_t)threads;
    for (int i = 0; i < threads; i++) {
        readers[i] = (reader){file, parts, share * (size_t)i, .to = i + 1 < threads ? share * (size_t)(i + 1) : bytes};
        readers[i].is_started = i > 0 && thread_start(&readers[i].thread, read_share, &readers[i]);
    }

    bool ok = true;
    for (int i = 0; i < threads; i++) {
        if (readers[i].is_started)
            pthread_join(readers[i].thread, NULL);
        else
            read_share(&readers[i]);
        if (readers[i].error.status && error) *error = readers[i].error;
        ok &= !readers[i].error.status;
    }
    return ok;
}
