#include "runtime/host/room.h"
#include "runtime/host/cgroup.h"
#include "runtime/memory.h"
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* Positions in /proc/self/statm. */
enum { ALL_PAGES = 0, DATA_PAGES = 5 };

/* 0 without /proc. */
static int64_t used_bytes(int field) {
    char line[160] = "", *at = line;
    int descriptor = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return 0;
    bool was_read = read(descriptor, line, sizeof line - 1) > 0;
    close(descriptor);

    int64_t pages = 0;
    for (int i = 0; was_read && i <= field; i++) pages = strtoll(at, &at, 10);
    return pages * sysconf(_SC_PAGESIZE);
}

static int64_t limit_on(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX ? INT64_MAX : (int64_t)limit.rlim_cur;
}

static int64_t room_under(int resource, int field) {
    int64_t limit = limit_on(resource);
    return limit == INT64_MAX ? limit : limit - used_bytes(field);
}

bool mappings_are_limited(void) { return limit_on(RLIMIT_AS) != INT64_MAX || limit_on(RLIMIT_DATA) != INT64_MAX; }

static int64_t machine_bytes(void) {
    struct sysinfo machine;
    return sysinfo(&machine) == 0 ? (int64_t)(machine.totalram + machine.totalswap) * machine.mem_unit : INT64_MAX;
}

int64_t container_room(void) {
    enum { SPARE_BYTES = 6 << 20 };  /* for running code, page tables, and allocations too small to ask about */
    static atomic_bool has_no_limit; /* remembered, so that a process outside a container reads the files once */
    struct sysinfo machine;
    if (atomic_load(&has_no_limit) || sysinfo(&machine) != 0) return INT64_MAX;
    int64_t room = cgroup_memory_room(CGROUP_MEMBERSHIP, CGROUP_MOUNT, (int64_t)machine.freeswap * machine.mem_unit);
    if (room != INT64_MAX) return room - SPARE_BYTES;
    atomic_store(&has_no_limit, true);
    return room;
}

static bool fits(int64_t bytes, int64_t room, const char *limit, const char *what, kn_error *error) {
    return bytes <= max64(room, 0) ||
           error_set(error, KN_ERROR_MEMORY,
                     "out of memory: %s needs %" PRId64 " MiB, and this process has room for %" PRId64 " (%s)", what,
                     ceil_div(bytes, 1 << 20), max64(room, 0) >> 20, limit);
}

bool process_can_meet(demand needed, const char *what, kn_error *error) {
    enum { WORTH_READING_FILES = 1 << 20 };
    int64_t data = needed.touched + needed.writable;
    return fits(data + needed.reserved, room_under(RLIMIT_AS, ALL_PAGES), "ulimit -v", what, error) &&
           fits(data, room_under(RLIMIT_DATA, DATA_PAGES), "ulimit -d", what, error) &&
           (needed.touched < WORTH_READING_FILES ||
            (fits(needed.touched, container_room(), "the container's limit", what, error) &&
             fits(needed.touched, machine_bytes(), "the machine's memory and swap", what, error)));
}

bool process_has_room(int64_t bytes, const char *what, kn_error *error) {
    return process_can_meet((demand){.touched = bytes}, what, error);
}
