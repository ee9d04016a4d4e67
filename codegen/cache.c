/* An entry is named after a hash of all that LLVM is given, and of the builds of Kiln and LLVM. Graph and options only
 * act through the module, so they need no place in the key. Entries appear by renaming and never change, so processes
 * share a folder without locks; a checksum finds damage. */
#include "codegen/cache.h"
#include "codegen/llvm.h"
#include "runtime/file.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".code"

/* The objects follow it. */
typedef struct header {
    uint8_t checksum[CACHE_KEY_BYTES]; /* of the key and the objects */
    uint64_t count, sizes[MOST_OBJECTS];
} header;

/* ---- The key ---- */

/* With its length, so that neighbours cannot trade bytes. */
static void add_bytes(llvm_blake3_hasher *h, const void *bytes, size_t size) {
    llvm.blake3_hasher_update(h, &size, sizeof size);
    if (size) llvm.blake3_hasher_update(h, bytes, size);
}

static void add_number(llvm_blake3_hasher *h, int64_t number) { add_bytes(h, &number, sizeof number); }
static void add_string(llvm_blake3_hasher *h, const char *s) { add_bytes(h, s, s ? strlen(s) + 1 : 0); }

static void add_module(llvm_blake3_hasher *h, const lir_module *m) {
    add_bytes(h, m->target, sizeof *m->target);
    add_number(h, m->functions.count);
    EACH (f, m->functions) {
        add_string(h, f->name);
        add_number(h, f->returns);
        add_bytes(h, f->code.items, (size_t)f->code.count * sizeof *f->code.items);
        add_bytes(h, f->lists.items, (size_t)f->lists.count * sizeof *f->lists.items);
    }
    add_number(h, m->symbols.count);
    EACH (symbol, m->symbols) add_string(h, symbol);
    EACH (datum, m->data) {
        add_number(h, datum.offset);
        add_bytes(h, datum.bytes, (size_t)datum.size);
    }
}

static bool add_build_id(llvm_blake3_hasher *h, const struct dl_phdr_info *object, const ElfW(Phdr) * segment) {
    const char *notes = (const char *)(object->dlpi_addr + segment->p_vaddr); // NOLINT(performance-no-int-to-ptr)
    int64_t alignment = segment->p_align == 8 ? 8 : 4;
    for (int64_t at = 0; at + (int64_t)sizeof(ElfW(Nhdr)) <= (int64_t)segment->p_memsz;) {
        const ElfW(Nhdr) *note = (const void *)(notes + at);
        int64_t content = round_up(at + (int64_t)sizeof *note + note->n_namesz, alignment);
        if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 && memcmp(note + 1, "GNU", 4) == 0) {
            add_bytes(h, notes + content, note->n_descsz);
            return true;
        }
        at = round_up(content + note->n_descsz, alignment);
    }
    return false;
}

typedef struct build_search {
    llvm_blake3_hasher *hasher;
    uintptr_t function;
} build_search;

/* 0 for an object without the function. Else 1, after adding its build ID or its file's size and time; or -1. */
static int add_build_of(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    const build_search *search = context;
    const ElfW(Phdr) *segments = object->dlpi_phdr;
    bool holds_function = false;
    for (int i = 0; i < object->dlpi_phnum; i++)
        holds_function |= segments[i].p_type == PT_LOAD &&
                          search->function - object->dlpi_addr - segments[i].p_vaddr < segments[i].p_memsz;
    if (!holds_function) return 0;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (segments[i].p_type == PT_NOTE && add_build_id(search->hasher, object, &segments[i])) return 1;
    struct stat file;
    if (stat(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", &file) != 0) return -1;
    add_number(search->hasher, file.st_size);
    add_bytes(search->hasher, &file.st_mtim, sizeof file.st_mtim);
    return 1;
}

static bool make_key(uint8_t *key, const lir_module *m) {
    llvm_blake3_hasher h;
    llvm.blake3_hasher_init(&h);
    unsigned version[3];
    llvm_enter(); /* dl_iterate_phdr holds a lock too */
    llvm.GetVersion(&version[0], &version[1], &version[2]);
    add_bytes(&h, version, sizeof version);
    bool identified = dl_iterate_phdr(add_build_of, &(build_search){&h, (uintptr_t)make_key}) == 1 &&
                      dl_iterate_phdr(add_build_of, &(build_search){&h, (uintptr_t)llvm.GetVersion}) == 1;
    llvm_leave();
    add_module(&h, m);
    llvm.blake3_hasher_finalize(&h, key, CACHE_KEY_BYTES);
    return identified;
}

/* ---- The folder ---- */

static bool name_folder(char *folder, size_t size, const char *given) {
    if (!given) given = secure_getenv("KILN_CACHE_DIR");
    const char *shared = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    int length = given && *given            ? snprintf(folder, size, "%s", given)
                 : shared && *shared == '/' ? snprintf(folder, size, "%s/kiln", shared)
                 : home && *home == '/'     ? snprintf(folder, size, "%s/.cache/kiln", home)
                                            : 0;
    return length > 0 && (size_t)length < size;
}

static void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    mkdir(path, 0700);
}

/* An entry is code that this process will run, so nobody else may have had a hand in it. */
static bool is_ours_alone(const struct stat *status) {
    return status->st_uid == geteuid() && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

bool cache_locate(cache_entry *entry, const char *folder, const lir_module *m) {
    struct stat status;
    if (!name_folder(entry->folder, sizeof entry->folder, folder)) return false;
    if (access(entry->folder, F_OK) != 0) make_folders(entry->folder);
    if (stat(entry->folder, &status) != 0 || !S_ISDIR(status.st_mode) || !is_ours_alone(&status) ||
        !make_key(entry->key, m))
        return false;
    char name[2 * CACHE_KEY_BYTES + 1];
    for (size_t i = 0; i < CACHE_KEY_BYTES; i++) snprintf(name + 2 * i, 3, "%02x", entry->key[i]);
    snprintf(entry->path, sizeof entry->path, "%s/%s" SUFFIX, entry->folder, name);
    return true;
}

typedef struct listed {
    char name[(size_t)2 * CACHE_KEY_BYTES + sizeof SUFFIX];
    struct timespec used;
    size_t bytes;
} listed;

static int newest_first(const void *left, const void *right) {
    struct timespec a = ((const listed *)left)->used, b = ((const listed *)right)->used;
    if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? 1 : -1;
    return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

/* The folder may hold the user's own files too, so only names that an entry could have are touched. */
static void trim(const char *path, size_t most_bytes) {
    DIR *folder = opendir(path);
    if (!folder) return;
    arena memory = {0};
    LIST(listed) entries = {0};
    for (const struct dirent *file; (file = readdir(folder));) {
        size_t digits = strspn(file->d_name, "0123456789abcdef");
        struct stat status;
        if (digits != (size_t)2 * CACHE_KEY_BYTES || strcmp(file->d_name + digits, SUFFIX) != 0 ||
            fstatat(dirfd(folder), file->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        listed entry = {.used = status.st_mtim, .bytes = (size_t)status.st_size};
        memcpy(entry.name, file->d_name, sizeof entry.name);
        LIST_PUSH(&memory, entries, entry);
    }
    if (entries.count) qsort(entries.items, (size_t)entries.count, sizeof(listed), newest_first);
    size_t total = 0;
    EACH (entry, entries) {
        total += entry.bytes;
        if (total > most_bytes) unlinkat(dirfd(folder), entry.name, 0);
    }
    arena_free(&memory);
    closedir(folder);
}

/* ---- Entries ---- */

static header header_for(const cache_entry *entry, const object_set *objects) {
    header head = {.count = (uint64_t)objects->count};
    llvm_blake3_hasher h;
    llvm.blake3_hasher_init_keyed(&h, entry->key);
    for (int i = 0; i < objects->count; i++) {
        head.sizes[i] = objects->objects[i].size;
        add_bytes(&h, objects->objects[i].bytes, objects->objects[i].size);
    }
    llvm.blake3_hasher_finalize(&h, head.checksum, sizeof head.checksum);
    return head;
}

static bool read_objects(const cache_entry *entry, FILE *file, size_t size, object_set *out) {
    header head;
    if (size < sizeof head || fread(&head, sizeof head, 1, file) != 1 || head.count > MOST_OBJECTS) return false;
    size_t left = size - sizeof head;
    for (uint64_t i = 0; i < head.count; left -= head.sizes[i++]) {
        char *bytes = head.sizes[i] <= left ? memory_zeroed(head.sizes[i] + 1) : NULL;
        if (!bytes) return false;
        out->objects[out->count++] = (code){.bytes = bytes, .size = head.sizes[i]};
        if (fread(bytes, 1, head.sizes[i], file) != head.sizes[i]) return false;
    }
    header expected = header_for(entry, out);
    return left == 0 && memcmp(&head, &expected, sizeof head) == 0;
}

/* The owner is checked on the open file, so that it is the one that is read. */
bool cache_load(const cache_entry *entry, object_set *out) {
    *out = (object_set){0};
    int descriptor = open(entry->path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0) return false;
    struct stat status;
    bool trusted = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && is_ours_alone(&status);
    FILE *file = trusted ? fdopen(descriptor, "r") : NULL;
    if (!file) {
        close(descriptor);
        return false;
    }

    bool whole = read_objects(entry, file, (size_t)status.st_size, out);
    if (whole) futimens(descriptor, NULL);
    if (!whole) object_set_free(out);
    fclose(file);
    return whole;
}

void cache_store(const cache_entry *entry, const object_set *objects, size_t most_bytes) {
    header head = header_for(entry, objects);
    size_t bytes = sizeof head;
    for (int i = 0; i < objects->count; i++) bytes += objects->objects[i].size;
    if (bytes > most_bytes) return;

    /* A new file: one that replaced an untrusted entry would inherit its owner and mode, or follow it as a link. */
    file_writer w;
    if ((unlink(entry->path) != 0 && errno != ENOENT) || !file_create(&w, entry->path, NULL)) return;
    fchmod(w.descriptor, S_IRUSR | S_IWUSR); /* whatever the umask */
    w.skip_sync = true;
    file_write(&w, &head, sizeof head);
    for (int i = 0; i < objects->count; i++) file_write(&w, objects->objects[i].bytes, objects->objects[i].size);
    file_commit(&w, NULL);
    trim(entry->folder, most_bytes);
}
