#include "runtime/host/cgroup.h"
#include "runtime/memory.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_LIMIT INT64_MAX

typedef struct group {
    char folder[PATH_MAX];
    bool version_2;
} group;

static FILE *open_in(const group *g, const char *name) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", g->folder, name);
    return fopen(path, "re");
}

/* The number at position `field` in a one-line file, or `otherwise` if there is none or it stands for no limit. */
static int64_t read_number(const group *g, const char *name, int field, int64_t otherwise) {
    char line[64] = "", *at = line;
    FILE *file = open_in(g, name);
    if (!file) return otherwise;
    if (!fgets(line, sizeof line, file)) line[0] = '\0';
    fclose(file);

    int64_t number = 0;
    for (int i = 0; i <= field; i++) {
        const char *start = at;
        number = strtoll(start, &at, 10);
        if (at == start) return otherwise; /* "max" */
    }
    return number < 0 || number > INT64_MAX / 2 ? otherwise : number; /* version 1 writes -1, or nearly 2^63 */
}

static bool lists(char *controllers, const char *wanted) {
    char *rest = NULL;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        if (strcmp(name, wanted) == 0) return true;
    return false;
}

/* The least that `measure` gives for any group of the controller. A container may see only the top of its path. */
static int64_t tightest(const char *membership, const char *mount, const char *controller,
                        int64_t (*measure)(const group *, int64_t), int64_t argument) {
    FILE *file = fopen(membership, "re");
    if (!file) return NO_LIMIT;
    int64_t least = NO_LIMIT;
    for (char line[PATH_MAX / 2]; fgets(line, sizeof line, file);) { /* "id:controllers:/path" */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':'), *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path) continue;
        *path++ = '\0';
        group g = {.version_2 = !*controllers};
        if (!g.version_2 && !lists(controllers, controller)) continue;

        for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
            *end = '\0';
            snprintf(g.folder, sizeof g.folder, "%s/%s%s", mount, g.version_2 ? "" : controller, path);
            least = min64(least, measure(&g, argument));
        }
    }
    fclose(file);
    return least;
}

static int64_t cores_of(const group *g, int64_t unused) {
    (void)unused;
    int64_t quota = read_number(g, g->version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0, 0);
    int64_t period = quota ? read_number(g, g->version_2 ? "cpu.max" : "cpu.cfs_period_us", g->version_2, 0) : 0;
    return period ? ceil_div(quota, period) : NO_LIMIT;
}

int cgroup_core_quota(const char *membership, const char *mount) {
    int64_t cores = tightest(membership, mount, "cpu", cores_of, 0);
    return cores > INT_MAX ? 0 : (int)cores;
}

/* Cached files and folders count as used, but the kernel drops them before it kills. */
static int64_t droppable_bytes(const group *g) {
    static const char *const keys[2][3] = {{"total_active_file ", "total_inactive_file "},
                                           {"active_file ", "inactive_file ", "slab_reclaimable "}};
    FILE *file = open_in(g, "memory.stat");
    if (!file) return 0;
    int64_t bytes = 0;
    for (char line[128]; fgets(line, sizeof line, file);)
        for (int i = 0; i < COUNT_OF(keys[0]); i++) {
            const char *key = keys[g->version_2][i];
            if (key && strncmp(line, key, strlen(key)) == 0) bytes += strtoll(line + strlen(key), NULL, 10);
        }
    fclose(file);
    /* Version 1 does not say which of the kernel's memory is cache. Where there is much, nearly all of it is. */
    return g->version_2 ? bytes : bytes + read_number(g, "memory.kmem.usage_in_bytes", 0, 0);
}

static int64_t unused(const group *g, const char *limit_file, const char *usage_file) {
    int64_t limit = read_number(g, limit_file, 0, NO_LIMIT);
    return limit == NO_LIMIT ? NO_LIMIT : limit - read_number(g, usage_file, 0, 0);
}

static int64_t memory_of(const group *g, int64_t free_swap) {
    int64_t memory = g->version_2 ? unused(g, "memory.max", "memory.current")
                                  : unused(g, "memory.limit_in_bytes", "memory.usage_in_bytes");
    if (memory == NO_LIMIT) return NO_LIMIT;

    int64_t room = memory;
    if (free_swap && g->version_2) room += min64(free_swap, unused(g, "memory.swap.max", "memory.swap.current"));
    if (free_swap && !g->version_2) /* its second limit is on memory and swap together */
        room = min64(memory + free_swap, unused(g, "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"));
    return room + droppable_bytes(g);
}

int64_t cgroup_memory_room(const char *membership, const char *mount, int64_t free_swap) {
    return tightest(membership, mount, "memory", memory_of, free_swap);
}
