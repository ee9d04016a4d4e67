/* How many cores the process may really use. */
#include "runtime/host/cgroup.h"
#include "runtime/memory.h"
#include <sched.h>
#include <unistd.h>

int kn_available_cores(void) {
    cpu_set_t set;
    long cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : sysconf(_SC_NPROCESSORS_ONLN);
    int quota = cgroup_core_quota(CGROUP_MEMBERSHIP, CGROUP_MOUNT);
    return (int)max64(1, quota ? min64(cores, quota) : cores);
}
