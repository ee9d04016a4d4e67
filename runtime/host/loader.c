#include "runtime/host/loader.h"
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *refuse(const char *file, kn_error *error) {
    error_set(error, KN_ERROR_UNSUPPORTED, "cannot load %s: %s", file, dlerror());
    return NULL;
}

void *load_library(const char *file, const import *imports, kn_error *error) {
    void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return refuse(file, error);
    for (const import *i = imports; i->name; i++) {
        void *address = dlsym(library, i->name);
        if (!address) return refuse(file, error);
        memcpy(i->pointer, (const void *)&address, sizeof address);
    }
    return library;
}

bool library_is_loaded(const char *file) {
    void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
    if (library) dlclose(library);
    return library != NULL;
}

static int return_segments(struct dl_phdr_info *object, size_t size, void *wanted) {
    (void)size;
    if (object->dlpi_addr != ((const struct link_map *)wanted)->l_addr) return 0;

    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || segment->p_flags & PF_W) continue;
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        uintptr_t first = (start + page - 1) / page * page, end = (start + segment->p_filesz) / page * page;
        if (first < end) madvise((void *)first, end - first, MADV_DONTNEED); // NOLINT(performance-no-int-to-ptr)
    }
    return 1;
}

void return_library_pages(void *library) {
    struct link_map *map = NULL;
    if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0 && map->l_addr) dl_iterate_phdr(return_segments, map);
}
