#include "runtime/host/room.h"
#include "runtime/memory.h"
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* 0 without /proc. */
static int64_t mapped_bytes(void) {
    char pages[32] = "";
    int descriptor = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return 0;
    bool was_read = read(descriptor, pages, sizeof pages - 1) > 0;
    close(descriptor);
    return was_read ? strtoll(pages, NULL, 10) * sysconf(_SC_PAGESIZE) : 0;
}

static bool fits(int64_t bytes, int64_t room, const char *what, kn_error *error) {
    return bytes <= room || error_set(error, KN_ERROR_MEMORY,
                                      "out of memory: %s needs %" PRId64 " MiB, and this process has room for %" PRId64,
                                      what, ceil_div(bytes, 1 << 20), max64(room, 0) >> 20);
}

bool process_can_map(int64_t bytes, const char *what, kn_error *error) {
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur > INT64_MAX ||
           fits(bytes, (int64_t)limit.rlim_cur - mapped_bytes(), what, error);
}

bool process_has_room(int64_t bytes, const char *what, kn_error *error) {
    struct sysinfo machine;
    return process_can_map(bytes, what, error) &&
           (sysinfo(&machine) != 0 ||
            fits(bytes, (int64_t)(machine.totalram + machine.totalswap) * machine.mem_unit, what, error));
}
