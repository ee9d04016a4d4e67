/* The process's one thread pool. Workers spin briefly after a job and then sleep on a futex. Each starts on its own
 * share of the tasks, so the same data returns to the same core, and then helps with the others' shares. */
#include "runtime/host/float_mode.h"
#include "runtime/host/threads.h"
#include "runtime/memory.h"
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MAX_THREADS = 256,
    SPINS_BEFORE_YIELD = 256,
    SPINS_BEFORE_SLEEP = 1024 /* a few hundred microseconds: longer than the serial gaps inside a run */
};

typedef struct share {
    _Alignas(64) atomic_size_t next;
    size_t end;
} share;

typedef struct job {
    kn_task task;
    void *data;
    size_t workers;
} job;

/* Forking and joining take as long as the cache lines that move between cores, one after the other. So a helper finds
 * the job in the line that it watches. */
static struct {
    atomic_bool taken;              /* a caller owns everything below */
    size_t helpers;                 /* threads started; helper n is worker n + 1 */
    _Alignas(64) atomic_uint epoch; /* odd while a job is open */
    atomic_int sleeping;
    job job;
    _Alignas(64) atomic_int inside; /* helpers that may be reading the job */
    share shares[MAX_THREADS];
} pool;

static void relax(int spins) {
    if (spins >= SPINS_BEFORE_YIELD) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void fetch_to_write(const void *line) {
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(line)); /* the builtin would only read; older CPUs ignore this */
#else
    __builtin_prefetch(line, 1);
#endif
}

static bool is_used_up(share *s) { return atomic_load_explicit(&s->next, memory_order_relaxed) >= s->end; }

static void work(job j, size_t worker) {
    for (size_t offset = 0; offset < j.workers; offset++) {
        share *s = &pool.shares[(worker + offset) % j.workers];
        if (offset && is_used_up(s)) continue; /* looking first at its own would fetch the line twice */
        do {
            size_t task = atomic_fetch_add_explicit(&s->next, 1, memory_order_relaxed);
            if (task < s->end) j.task(j.data, task, worker);
        } while (!is_used_up(s));
    }
}

static unsigned await_change(unsigned seen, int *spins) {
    unsigned epoch;
    while ((epoch = atomic_load(&pool.epoch)) == seen) {
        if (*spins < SPINS_BEFORE_SLEEP) {
            relax((*spins)++);
            continue;
        }
        atomic_fetch_add(&pool.sleeping, 1);
        syscall(SYS_futex, &pool.epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
        atomic_fetch_sub(&pool.sleeping, 1);
    }
    return epoch;
}

static atomic_bool helper_has_started;

static void *helper_main(void *own_share) {
    size_t worker = (size_t)((share *)own_share - pool.shares);
    unsigned epoch = 0;
    enter_float_mode(false); /* not whatever the thread that started this one had */
    atomic_store(&helper_has_started, true);
    for (int spins = 0;;) {
        epoch = await_change(epoch, &spins);
        if (epoch % 2 == 0) continue;
        fetch_to_write(own_share);
        atomic_fetch_add(&pool.inside, 1);
        bool open = atomic_load(&pool.epoch) == epoch, has_share = open && worker < pool.job.workers;
        if (!open || has_share) spins = 0;
        if (has_share) work(pool.job, worker);
        atomic_fetch_sub(&pool.inside, 1);
    }
    return NULL;
}

static void forget_helpers(void) {
    pool.helpers = 0;
    atomic_store(&pool.epoch, 0);
    atomic_store(&pool.sleeping, 0);
    atomic_store(&pool.inside, 0);
    atomic_store(&pool.taken, false);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_helpers); }

/* Under a limit, the stacks of many cores' helpers must not take the memory that the work itself needs. */
static bool has_room_for_helper(void) {
    demand with_margin = {.writable = thread_demand((int)pool.helpers + 1).writable * 4};
    return process_can_meet(with_margin, "a thread", NULL);
}

/* A helper that cannot be started is no error: the others take its share. */
static void start_helpers(size_t workers) {
    pthread_t thread;
    while (pool.helpers + 1 < workers && has_room_for_helper() &&
           thread_start(&thread, helper_main, &pool.shares[pool.helpers + 1])) {
        pthread_detach(thread);
        /* A thread that is starting may hold an allocator's lock, which a child forked then would never get. */
        while (!atomic_exchange(&helper_has_started, false)) sched_yield();
        pool.helpers++;
    }
}

static void run(const kn_parallel *self, kn_task task, void *data, size_t count) {
    size_t workers = (size_t)min64(min64((int64_t)self->workers, (int64_t)count), MAX_THREADS);
    if (workers <= 1 || atomic_exchange(&pool.taken, true)) {
        for (size_t i = 0; i < count; i++) task(data, i, 0);
        return;
    }
    start_helpers(workers);
    for (size_t w = 0; w < workers; w++) {
        atomic_store_explicit(&pool.shares[w].next, count * w / workers, memory_order_relaxed);
        pool.shares[w].end = count * (w + 1) / workers;
    }
    job j = pool.job = (job){task, data, workers};
    atomic_fetch_add(&pool.epoch, 1);
    if (atomic_load(&pool.sleeping)) syscall(SYS_futex, &pool.epoch, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    work(j, 0);
    /* Every task is claimed. Close the job, and wait only for helpers that got in: never for one still waking. */
    atomic_fetch_add(&pool.epoch, 1);
    for (int spins = 0; atomic_load(&pool.inside); spins += spins < SPINS_BEFORE_YIELD) relax(spins);
    atomic_store(&pool.taken, false);
}

kn_parallel kn_thread_pool(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    size_t workers = (size_t)min64(threads > 0 ? threads : kn_available_cores(), MAX_THREADS);
    if (!atomic_exchange(&pool.taken, true)) {
        start_helpers(workers);
        atomic_store(&pool.taken, false);
    }
    return (kn_parallel){.run = run, .workers = workers};
}
