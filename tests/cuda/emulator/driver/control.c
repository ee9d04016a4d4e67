/* The gate that every call passes, complaints, and the tests' controls. */
#include "device.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

device_state device = {.capability = 90, .driver_version = 13000, .memory_size = (size_t)8 << 30};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *current_call;
static char last_complaint[1024];

static bool is_set(const char *variable) {
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

__attribute__((constructor)) static void read_environment(void) {
    device.finds_races = !is_set("KILN_EMULATOR_FAST");
    device.no_gpu = is_set("KILN_EMULATOR_NO_GPU");

    const char *size = getenv("KILN_EMULATOR_MEMORY");
    if (size && *size) device.memory_size = strtoull(size, NULL, 10);
}

CUresult enter_call(const char *name, int needs) {
    pthread_mutex_lock(&lock);
    current_call = name;

    if (!(needs & RELEASES)) {
        device.counters.calls++;
        bool is_due = device.calls_until_failure && !--device.calls_until_failure;
        if (is_due && !device.failure_is_interruption) return CUDA_ERROR_OUT_OF_MEMORY;
        if (is_due) invalidate_all_captures();
    }
    if (needs & NEEDS_INIT && !device.initialized)
        return complain(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    if ((needs & NEEDS_CONTEXT) != NEEDS_CONTEXT) return CUDA_SUCCESS;

    if (!context_is_current()) return complain(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    if (!device.context_users) return complain(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context has been released");
    return needs & RELEASES ? CUDA_SUCCESS : device.sticky_error;
}

void leave_call(const CUresult *entered) {
    (void)entered;
    pthread_mutex_unlock(&lock);
}

CUresult complain(CUresult result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_complaint, sizeof last_complaint, format, arguments);
    va_end(arguments);

    fprintf(stderr, "CUDA emulator, in %s: %s\n", current_call, last_complaint);
    device.counters.complaints++;
    return result;
}

static void *must_exist(void *block) {
    if (block) return block;
    fputs("CUDA emulator: the host is out of memory\n", stderr);
    abort();
}

void *zeroed(size_t size) { return must_exist(calloc(1, size ? size : 1)); }

void *grow(void *items, size_t count, size_t *capacity, size_t item_size) {
    if (count == *capacity) {
        *capacity = count ? 2 * count : 8;
        items = must_exist(realloc(items, *capacity * item_size));
    }
    memset((char *)items + count * item_size, 0, item_size);
    return items;
}

#define LOCKED(statement)                                                                                              \
    do {                                                                                                               \
        pthread_mutex_lock(&lock);                                                                                     \
        statement;                                                                                                     \
        pthread_mutex_unlock(&lock);                                                                                   \
    } while (0)

emulator_live emulator_get_live(void) {
    emulator_live live;
    LOCKED(live = device.live);
    live.objects = live.contexts + live.modules + live.allocations + live.pinned_allocations + live.streams +
                   live.events + live.graphs + live.executable_graphs + live.cublas_handles;
    return live;
}

emulator_counters emulator_get_counters(void) {
    emulator_counters counters;
    LOCKED(counters = device.counters);
    return counters;
}

bool emulator_failure_is_pending(void) {
    bool pending;
    LOCKED(pending = device.calls_until_failure > 0);
    return pending;
}

static void plan_failure(int64_t nth, bool is_interruption) {
    device.calls_until_failure = nth;
    device.failure_is_interruption = is_interruption;
}

const char *emulator_last_complaint(void) { return last_complaint; }
void emulator_reset_counters(void) { LOCKED(device.counters = (emulator_counters){0}); }
void emulator_fail_call(int64_t nth) { LOCKED(plan_failure(nth, false)); }
void emulator_interrupt_call(int64_t nth) { LOCKED(plan_failure(nth, true)); }
void emulator_fault_next_kernel(void) { LOCKED(device.fault_next_kernel = true); }
void emulator_clear_sticky_error(void) { LOCKED(device.sticky_error = CUDA_SUCCESS); }
void emulator_set_memory_size(size_t bytes) { LOCKED(device.memory_size = bytes); }
void emulator_set_no_gpu(bool no_gpu) { LOCKED(device.no_gpu = no_gpu); }
void emulator_set_compute_capability(int major, int minor) { LOCKED(device.capability = 10 * major + minor); }
void emulator_set_driver_version(int version) { LOCKED(device.driver_version = version); }

/* For a test that runs another program: the bytes of its emulator_counters. */
__attribute__((destructor)) static void write_counters(void) {
    const char *path = getenv("KILN_EMULATOR_COUNTERS");
    FILE *file = path && *path ? fopen(path, "wb") : NULL;
    if (!file) return;
    emulator_counters counters = emulator_get_counters();
    fwrite(&counters, sizeof counters, 1, file);
    fclose(file);
}
