/* How many cores the process may really use. */
#include "runtime/host/cores.h"
#include "runtime/memory.h"
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The number at position `field` in a one-line file; 0 if the file is missing or says "max". */
static long read_number(const char *mount, const char *group, const char *name, int field) {
    char path[2 * PATH_MAX], line[64] = "", *at = line;
    snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    if (!fgets(line, sizeof line, file)) line[0] = '\0';
    fclose(file);
    long number = 0;
    for (int i = 0; i <= field; i++) number = strtol(at, &at, 10);
    return number;
}

static int quota_of(const char *mount, const char *group, bool version_2) {
    long quota = read_number(mount, group, version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long period = read_number(mount, group, version_2 ? "cpu.max" : "cpu.cfs_period_us", version_2);
    return quota > 0 && period > 0 ? (int)min64(ceil_div(quota, period), INT_MAX) : 0;
}

static bool lists_cpu(char *controllers) {
    char *rest = NULL;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        if (strcmp(name, "cpu") == 0) return true;
    return false;
}

int cgroup_core_quota(const char *membership, const char *mount) {
    FILE *file = fopen(membership, "re");
    if (!file) return 0;
    char line[PATH_MAX], version_1_mount[PATH_MAX / 2];
    snprintf(version_1_mount, sizeof version_1_mount, "%s/cpu", mount);
    int tightest = 0;
    while (fgets(line, sizeof line, file)) { /* "id:controllers:/path" */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        bool version_2 = !*controllers;
        if (!version_2 && !lists_cpu(controllers)) continue;
        for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
            *end = '\0';
            int quota = quota_of(version_2 ? mount : version_1_mount, group, version_2);
            if (quota && (!tightest || quota < tightest)) tightest = quota;
        }
    }
    fclose(file);
    return tightest;
}

int kn_available_cores(void) {
    cpu_set_t set;
    long cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : sysconf(_SC_NPROCESSORS_ONLN);
    int quota = cgroup_core_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    return (int)max64(1, quota ? min64(cores, quota) : cores);
}
