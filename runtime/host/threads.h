/* Threads and locks that suit a host which handles signals and forks. */
#pragma once
#include "runtime/host/room.h"
#include <pthread.h>
#include <stdbool.h>

/* The thread blocks every signal, so that the host's signals stay with the host's threads. */
bool thread_start(pthread_t *thread, void *(*function)(void *), void *argument);
/* What so many new threads that call malloc take before they have done anything. */
demand thread_demand(int threads);

/* A lock that another thread holds during a fork stays locked in the child for ever. So a fork waits until no other
 * thread is inside a section that may hold one. Sections nest. OpenBLAS has a kind of its own, because a thread in a
 * section of the first kind may be waiting for workers that have yet to call it. */
typedef enum section { SECTION_LOCKS, SECTION_BLAS, SECTION_KINDS } section;
void section_enter(section kind);
void section_leave(section kind);
/* Later fork handlers run earlier. Call this after loading a library that has one, since a thread in a section may
 * still need that library. */
void watch_forks_first(void);

/* A mutex, held inside a section. */
void lock_take(pthread_mutex_t *lock);
void lock_release(pthread_mutex_t *lock);
