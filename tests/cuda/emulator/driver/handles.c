/* The table from handles to objects. A handle is a serial number that looks like a pointer. */
#include "device.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    uintptr_t handle;
    object_kind kind;
    void *object;
    void (*destroy)(void *);
} entry;

static LIST(entry) entries; /* in order of handle */
static uintptr_t last_handle = 0x1000;
static int64_t parts; /* of other objects, which nobody has to release */

static const struct {
    const char *name;
    int64_t *live;
} kinds[] = {
    [MODULE] = {"module", &device.live.modules},
    [FUNCTION] = {"function", &parts},
    [STREAM] = {"stream", &device.live.streams},
    [EVENT] = {"event", &device.live.events},
    [GRAPH] = {"graph", &device.live.graphs},
    [BODY] = {"body of a conditional node", &parts},
    [CONDITION] = {"conditional handle", &parts},
    [EXECUTABLE_GRAPH] = {"executable graph", &device.live.executable_graphs},
    [CUBLAS_HANDLE] = {"cuBLAS handle", &device.live.cublas_handles},
};

void *add_object(object_kind kind, void *object, void (*destroy)(void *)) {
    last_handle += 16;
    *APPEND(entries) = (entry){last_handle, kind, object, destroy};
    ++*kinds[kind].live;
    return (void *)last_handle; // NOLINT(performance-no-int-to-ptr)
}

static int compare_handle(const void *handle, const void *item) {
    uintptr_t other = ((const entry *)item)->handle;
    return ((uintptr_t)handle > other) - ((uintptr_t)handle < other);
}

static entry *find_entry(object_kind kind, const void *handle) {
    entry *e = handle && entries.count ? bsearch(handle, entries.at, entries.count, sizeof *e, compare_handle) : NULL;
    return e && e->kind == kind ? e : NULL;
}

void *find_object(object_kind kind, const void *handle) {
    entry *e = find_entry(kind, handle);
    return e ? e->object : NULL;
}

CUresult bad_handle(object_kind kind, const void *handle) {
    return complain(CUDA_ERROR_INVALID_HANDLE, "%p is no live %s", handle, kinds[kind].name);
}

static void destroy_entry(size_t index) {
    entry e = entries.at[index];
    REMOVE(entries, index);
    if (e.destroy) e.destroy(e.object);
}

CUresult remove_object(object_kind kind, const void *handle) {
    entry *e = find_entry(kind, handle);
    if (!e) return bad_handle(kind, handle);

    destroy_entry(e - entries.at);
    --*kinds[kind].live;
    return device.sticky_error;
}

void remove_object_if_live(object_kind kind, const void *handle) {
    if (find_entry(kind, handle)) remove_object(kind, handle);
}

/* They stay counted as live, since the program did not release them. */
void remove_all_objects(void) {
    while (entries.count) destroy_entry(entries.count - 1);
}
