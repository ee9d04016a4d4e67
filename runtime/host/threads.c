#include "runtime/host/threads.h"
#include <signal.h>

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

/* A callback may fork from inside a section, and cannot wait for itself. */
static void close_gates(void) {
    for (int kind = 0; kind < SECTION_KINDS; kind++)
        if (!depths[kind]) pthread_rwlock_wrlock(&gates[kind]);
}

static void open_gates(void) {
    for (int kind = 0; kind < SECTION_KINDS; kind++)
        if (!depths[kind]) pthread_rwlock_unlock(&gates[kind]);
}

/* Later handlers run earlier. Added at first use, these run before those of OpenBLAS and of the host's allocator,
 * which a thread in a section may still need. */
static void watch_forks(void) {
    make_gates();
    pthread_atfork(close_gates, open_gates, make_gates);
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
