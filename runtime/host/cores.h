/* The part of kn_available_cores that reads files, apart so that a test can give it others. */
#pragma once

/* The tightest CPU quota, in whole cores, of the control groups that `membership` (as /proc/self/cgroup) names under
 * `mount` (as /sys/fs/cgroup) and of their ancestors; 0 if there is none. */
int cgroup_core_quota(const char *membership, const char *mount);
