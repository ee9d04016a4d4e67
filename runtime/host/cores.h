#pragma once

/* The tightest CPU quota, in whole cores, of the control groups that `membership` (as /proc/self/cgroup) names under
 * `mount` (as /sys/fs/cgroup) and of their ancestors; 0 if there is none. */
int cgroup_core_quota(const char *membership, const char *mount);
