/* A container's limits, from control groups of version 1 or 2. `membership` is a file like /proc/self/cgroup, and
 * `mount` a folder like /sys/fs/cgroup. Each limit is the tightest of the process's groups and their ancestors. */
#pragma once
#include <stdint.h>

#define CGROUP_MEMBERSHIP "/proc/self/cgroup"
#define CGROUP_MOUNT "/sys/fs/cgroup"

/* In whole cores; 0 if there is no quota. */
int cgroup_core_quota(const char *membership, const char *mount);
/* The bytes that can still be used before the kernel kills a process, with as much of `free_swap` as the groups
 * allow; INT64_MAX if there is no limit. */
int64_t cgroup_memory_room(const char *membership, const char *mount, int64_t free_swap);
