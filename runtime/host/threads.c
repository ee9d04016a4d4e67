#include "runtime/host/threads.h"
#include <signal.h>

demand thread_demand(int threads) {
    enum { HEAP_BYTES = 128 << 20 }; /* glibc reserves so much to find an aligned half for the thread's own heap */
    pthread_attr_t defaults;
    size_t stack = 0;
    if (pthread_attr_init(&defaults) == 0) {
        pthread_attr_getstacksize(&defaults, &stack);
        pthread_attr_destroy(&defaults);
    }
    return (demand){.writable = threads * (int64_t)stack, .reserved = threads * (int64_t)HEAP_BYTES};
}

bool thread_start(pthread_t *thread, void *(*function)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, function, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

/* Sections read and a fork writes. Writers go first, or busy threads could put a fork off for ever. */
static pthread_rwlock_t gates[SECTION_KINDS];
static _Thread_local int depths[SECTION_KINDS];

static void make_gates(void) {
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
#ifdef __GLIBC__
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
#endif
    for (int kind = 0; kind < SECTION_KINDS; kind++) {
        pthread_rwlock_init(&gates[kind], &attributes);
        if (depths[kind]) pthread_rwlock_rdlock(&gates[kind]);
    }
    pthread_rwlockattr_destroy(&attributes);
}

/* The handlers may be registered twice. Then the first to run before a fork closes, and the last after it opens. */
static _Thread_local int closings;

/* A callback may fork from inside a section, and cannot wait for itself. */
static void close_gates(void) {
    if (closings++) return;
    for (int kind = 0; kind < SECTION_KINDS; kind++)
        if (!depths[kind]) pthread_rwlock_wrlock(&gates[kind]);
}

static void open_gates(void) {
    if (--closings) return;
    for (int kind = 0; kind < SECTION_KINDS; kind++)
        if (!depths[kind]) pthread_rwlock_unlock(&gates[kind]);
}

static void open_gates_in_child(void) {
    if (--closings == 0) make_gates();
}

void watch_forks_first(void) { pthread_atfork(close_gates, open_gates, open_gates_in_child); }

/* Added at first use, the handlers run before those of the host's allocator. */
static void watch_forks(void) {
    make_gates();
    watch_forks_first();
}

void section_enter(section kind) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (depths[kind]++ == 0) pthread_rwlock_rdlock(&gates[kind]);
}

void section_leave(section kind) {
    if (--depths[kind] == 0) pthread_rwlock_unlock(&gates[kind]);
}

void lock_take(pthread_mutex_t *lock) {
    section_enter(SECTION_LOCKS);
    pthread_mutex_lock(lock);
}

void lock_release(pthread_mutex_t *lock) {
    pthread_mutex_unlock(lock);
    section_leave(SECTION_LOCKS);
}
