/* A stand-in for a container, for LD_PRELOAD: it shows the process a control group of CONTAINER_KIB, in which it is
 * alone. A process that has used more, which the kernel would have killed, ends with the status of a killed one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { KILLED = 137 };

static FILE *open_real(const char *path, const char *mode) {
    return ((FILE * (*)(const char *, const char *)) dlsym(RTLD_NEXT, "fopen"))(path, mode);
}

static long status_kib(const char *key) {
    long kib = 0;
    FILE *file = open_real("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0) kib = strtol(line + strlen(key), NULL, 10);
    fclose(file);
    return kib;
}

static long limit_kib(void) { return strtol(getenv("CONTAINER_KIB"), NULL, 10); }

static FILE *holding(const char *text) {
    FILE *file = fmemopen(NULL, 64, "w+");
    fputs(text, file);
    fseek(file, 0, SEEK_SET);
    return file;
}

static FILE *holding_bytes(long kib) {
    char text[32];
    snprintf(text, sizeof text, "%ld\n", kib << 10);
    return holding(text);
}

__attribute__((visibility("default"))) FILE *fopen(const char *path, const char *mode) {
    if (strcmp(path, "/proc/self/cgroup") == 0) return holding("0::/\n");
    if (strncmp(path, "/sys/fs/cgroup/", strlen("/sys/fs/cgroup/")) != 0) return open_real(path, mode);
    const char *name = strrchr(path, '/') + 1;
    if (strcmp(name, "memory.max") == 0) return holding_bytes(limit_kib());
    if (strcmp(name, "memory.current") == 0) return holding_bytes(status_kib("RssAnon:"));
    return strcmp(name, "memory.swap.max") == 0 ? holding_bytes(0) : NULL;
}

/* The pages of files are left out of the peak, since the kernel can drop them. */
static long most_file_kib;

static void note_files(void) {
    long kib = status_kib("RssFile:");
    if (kib > most_file_kib) most_file_kib = kib;
}

__attribute__((visibility("default"))) int munmap(void *address, size_t bytes) {
    note_files();
    return (int)syscall(SYS_munmap, address, bytes);
}

__attribute__((destructor)) static void judge(void) {
    note_files();
    if (status_kib("VmHWM:") - most_file_kib > limit_kib()) _exit(KILLED);
}
