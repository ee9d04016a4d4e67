/* A parallel-for for exported models where Kiln's runtime library is not at hand: on Windows, and on any system with
 * POSIX threads. This file is all of it, and may be copied into a project. It is C99 and C++11.
 *
 *     kn_workers workers;
 *     kn_workers_start(&workers, 4);
 *     net_instance net = net_instance_in(memory, &workers.parallel);    with memory of NET_TOTAL_BYTES(4)
 *     ...
 *     kn_workers_stop(&workers);
 */
#ifndef KILN_WORKERS_H
#define KILN_WORKERS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#include <sched.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef KN_PARALLEL_DEFINED
#define KN_PARALLEL_DEFINED
typedef void (*kn_task)(void *data, size_t task, size_t worker);

typedef struct kn_parallel {
    void (*run)(const struct kn_parallel *self, kn_task task, void *data, size_t count);
    void *context;
    size_t workers;
} kn_parallel;
#endif

enum { KN_MOST_WORKERS = 64 };

/* It may not move between kn_workers_start and kn_workers_stop. All but `parallel` is private. */
typedef struct kn_workers {
    kn_parallel parallel;
#ifdef _WIN32
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
    HANDLE threads[KN_MOST_WORKERS];
#else
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t threads[KN_MOST_WORKERS];
#endif
    kn_task task; /* NULL between runs */
    void *data;
    size_t count, begun, ended; /* tasks */
    size_t numbered;            /* threads */
    bool stopping;
} kn_workers;

static inline void kn_workers_serve_(kn_workers *w);

#ifdef _WIN32
static inline void kn_workers_lock_(kn_workers *w) { AcquireSRWLockExclusive(&w->lock); }
static inline void kn_workers_unlock_(kn_workers *w) { ReleaseSRWLockExclusive(&w->lock); }
static inline void kn_workers_sleep_(kn_workers *w) { SleepConditionVariableSRW(&w->changed, &w->lock, INFINITE, 0); }
static inline void kn_workers_wake_(kn_workers *w) { WakeAllConditionVariable(&w->changed); }
static inline void kn_workers_yield_(void) { SwitchToThread(); }

static inline void kn_workers_create_(kn_workers *w) {
    InitializeSRWLock(&w->lock);
    InitializeConditionVariable(&w->changed);
}

static inline DWORD WINAPI kn_workers_thread_(void *w) {
    kn_workers_serve_((kn_workers *)w);
    return 0;
}

static inline bool kn_workers_add_(kn_workers *w, size_t i) {
    w->threads[i] = CreateThread(NULL, 0, kn_workers_thread_, w, 0, NULL);
    return w->threads[i] != NULL;
}

static inline void kn_workers_destroy_(kn_workers *w) {
    for (size_t i = 1; i < w->parallel.workers; i++) {
        WaitForSingleObject(w->threads[i], INFINITE);
        CloseHandle(w->threads[i]);
    }
}
#else
static inline void kn_workers_lock_(kn_workers *w) { pthread_mutex_lock(&w->lock); }
static inline void kn_workers_unlock_(kn_workers *w) { pthread_mutex_unlock(&w->lock); }
static inline void kn_workers_sleep_(kn_workers *w) { pthread_cond_wait(&w->changed, &w->lock); }
static inline void kn_workers_wake_(kn_workers *w) { pthread_cond_broadcast(&w->changed); }
static inline void kn_workers_yield_(void) { sched_yield(); }

static inline void kn_workers_create_(kn_workers *w) {
    pthread_mutex_init(&w->lock, NULL);
    pthread_cond_init(&w->changed, NULL);
}

static inline void *kn_workers_thread_(void *w) {
    kn_workers_serve_((kn_workers *)w);
    return NULL;
}

static inline bool kn_workers_add_(kn_workers *w, size_t i) {
    return pthread_create(&w->threads[i], NULL, kn_workers_thread_, w) == 0;
}

static inline void kn_workers_destroy_(kn_workers *w) {
    for (size_t i = 1; i < w->parallel.workers; i++) pthread_join(w->threads[i], NULL);
    pthread_cond_destroy(&w->changed);
    pthread_mutex_destroy(&w->lock);
}
#endif

/* With the lock held. Kernels follow each other faster than a thread wakes, so the first waits only yield. */
static inline void kn_workers_wait_(kn_workers *w, size_t earlier_waits) {
    enum { KN_YIELDS_BEFORE_SLEEPING = 200 };
    if (earlier_waits >= KN_YIELDS_BEFORE_SLEEPING) {
        kn_workers_sleep_(w);
        return;
    }
    kn_workers_unlock_(w);
    kn_workers_yield_();
    kn_workers_lock_(w);
}

/* With the lock held. */
static inline void kn_workers_take_tasks_(kn_workers *w, size_t worker) {
    while (w->begun < w->count) {
        size_t task = w->begun++;
        kn_workers_unlock_(w);
        w->task(w->data, task, worker);
        kn_workers_lock_(w);
        if (++w->ended == w->count) kn_workers_wake_(w);
    }
}

static inline void kn_workers_serve_(kn_workers *w) {
    kn_workers_lock_(w);
    size_t worker = ++w->numbered;
    while (!w->stopping) {
        kn_workers_take_tasks_(w, worker);
        for (size_t waits = 0; !w->stopping && w->begun == w->count; waits++) kn_workers_wait_(w, waits);
    }
    kn_workers_unlock_(w);
}

/* While the threads serve one run, any other stays on its own thread. */
static inline void kn_workers_run_(const kn_parallel *self, kn_task task, void *data, size_t count) {
    kn_workers *w = (kn_workers *)self->context;
    kn_workers_lock_(w);
    if (w->task) {
        kn_workers_unlock_(w);
        for (size_t i = 0; i < count; i++) task(data, i, 0);
        return;
    }

    w->task = task;
    w->data = data;
    w->count = count;
    w->begun = w->ended = 0;
    kn_workers_wake_(w);
    kn_workers_take_tasks_(w, 0);
    for (size_t waits = 0; w->ended < count; waits++) kn_workers_wait_(w, waits);

    w->task = NULL;
    kn_workers_unlock_(w);
}

/* Starts `count` - 1 threads, since a run's caller works too. Returns how many workers there are: at least 1, and
 * fewer than `count` if the system refuses a thread. */
static inline size_t kn_workers_start(kn_workers *w, size_t count) {
    w->parallel.run = kn_workers_run_;
    w->parallel.context = w;
    w->task = NULL;
    w->count = w->begun = w->ended = w->numbered = 0;
    w->stopping = false;
    kn_workers_create_(w);

    size_t started = 1;
    while (started < count && started < KN_MOST_WORKERS && kn_workers_add_(w, started)) started++;
    w->parallel.workers = started;
    return started;
}

/* Ends the threads. No run may be under way, and on Windows the caller may not be DllMain. */
static inline void kn_workers_stop(kn_workers *w) {
    kn_workers_lock_(w);
    w->stopping = true;
    kn_workers_wake_(w);
    kn_workers_unlock_(w);
    kn_workers_destroy_(w);
}

#ifdef __cplusplus
}
#endif
#endif
