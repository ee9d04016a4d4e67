/* OpenBLAS maps a large buffer for each of its threads and each concurrent caller, and tries again for ever if it
 * cannot. So it is loaded late and without threads, and under a limit it gets its buffers while there is room. */
#include "runtime/blas.h"
#include "runtime/host/loader.h"
#include "runtime/host/room.h"
#include "runtime/host/threads.h"
#include "runtime/memory.h"
#include <cblas.h>
#include <dlfcn.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME "OpenBLAS (which the generated matmul does without)"

enum {
    BUFFER_BYTES = 130 << 20,
    USED_BYTES = 8 << 20, /* of a buffer, for a tile; also what the library writes when it starts */
    MOST_BUFFERS = 32     /* OpenBLAS's table holds at least 50 */
};

static struct {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_dgemm) *dgemm;
    __typeof__(openblas_set_num_threads) *set_num_threads;
    __typeof__(openblas_get_parallel) *get_parallel;
    void *(*take_buffer)(int position);
    void (*return_buffer)(void *buffer); /* it stays mapped, for the next caller */
    int (*omp_get_max_threads)(void);    /* these two in the OpenMP flavour alone */
    void (*omp_set_num_threads)(int);
} blas;

static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_loaded;

/* Unless this is 0, only so many callers are let in at a time: there is a mapped buffer for each. */
static atomic_int seats;
static sem_t free_seats;

/* ---- Calls ---- */

typedef struct visit {
    bool is_seated;
    int omp_threads; /* the calling thread's own setting */
} visit;

static void take_seat(void) {
    while (sem_wait(&free_seats) != 0) continue; /* a signal interrupted it */
}

/* The OpenMP flavour follows each calling thread's setting, and another number of threads gives other bits. */
static visit enter(void) {
    section_enter(SECTION_BLAS);
    visit v = {atomic_load(&seats) > 0, blas.omp_get_max_threads ? blas.omp_get_max_threads() : 1};
    if (v.is_seated) take_seat();
    if (v.omp_threads != 1) blas.omp_set_num_threads(1);
    return v;
}

static void leave(visit v) {
    if (v.omp_threads != 1) blas.omp_set_num_threads(v.omp_threads);
    if (v.is_seated) sem_post(&free_seats);
    section_leave(SECTION_BLAS);
}

static void sgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE ta, CBLAS_TRANSPOSE tb, int m, int n, int k, float alpha,
                  const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc) {
    visit v = enter();
    blas.sgemm(order, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    leave(v);
}

static void dgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE ta, CBLAS_TRANSPOSE tb, int m, int n, int k, double alpha,
                  const double *a, int lda, const double *b, int ldb, double beta, double *c, int ldc) {
    visit v = enter();
    blas.dgemm(order, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    leave(v);
}

any_function blas_function(const char *symbol) {
    if (strcmp(symbol, "cblas_sgemm") == 0) return (any_function)sgemm;
    return strcmp(symbol, "cblas_dgemm") == 0 ? (any_function)dgemm : NULL;
}

/* ---- Loading ---- */

/* OpenBLAS starts its threads while it loads, and only the environment can tell it not to. setenv could free the list
 * under a thread that is reading it, so a longer copy stands in for the moment, and is kept for such readers. */
static void *load_without_threads(const import *imports, kn_error *error) {
    static char *const settings[] = {"OPENBLAS_NUM_THREADS=1", "OMP_NUM_THREADS=1"};
    static char **volatile stand_in;
    char **usual = environ;
    size_t count = 0;
    while (usual && usual[count]) count++;
    char **longer = (char **)calloc(COUNT_OF(settings) + count + 1, sizeof *longer);
    if (!longer) {
        error_no_memory(error);
        return NULL;
    }
    memcpy((void *)longer, (const void *)settings, sizeof settings); /* the first of a name counts */
    if (count) memcpy((void *)(longer + COUNT_OF(settings)), (const void *)usual, count * sizeof *usual);

    stand_in = longer;
    environ = stand_in;
    void *library = load_library(OPENBLAS_LIBRARY, imports, error);
    environ = usual;
    return library;
}

static bool load(kn_error *error) {
    static const import imports[] = {{"cblas_sgemm", (void *)&blas.sgemm},
                                     {"cblas_dgemm", (void *)&blas.dgemm},
                                     {"openblas_set_num_threads", (void *)&blas.set_num_threads},
                                     {"openblas_get_parallel", (void *)&blas.get_parallel},
                                     {"blas_memory_alloc", (void *)&blas.take_buffer},
                                     {"blas_memory_free", (void *)&blas.return_buffer},
                                     {0}};
    /* The OpenMP flavour maps a buffer for its one thread straight away. */
    demand needed = {.touched = USED_BYTES, .writable = BUFFER_BYTES, .reserved = OPENBLAS_LIBRARY_BYTES};
    void *library = process_can_meet(needed, NAME, error) ? load_without_threads(imports, error) : NULL;
    if (!library) return false;

    if (blas.get_parallel() == OPENBLAS_OPENMP) {
        blas.omp_get_max_threads = (int (*)(void))dlsym(library, "omp_get_max_threads");
        blas.omp_set_num_threads = (void (*)(int))dlsym(library, "omp_set_num_threads");
    }
    visit v = enter();
    blas.set_num_threads(1); /* the host may have loaded it first, with threads */
    leave(v);

    sem_init(&free_seats, 0, 0);
    watch_forks_first();
    return true;
}

/* ---- Buffers ---- */

/* One buffer has to be there. Others only add speed, so they leave at least as much room as they take. */
static bool has_room_for_buffer(int mapped, kn_error *error) {
    if (!mapped) return process_can_meet((demand){.writable = BUFFER_BYTES}, NAME, error);
    return process_can_meet((demand){.writable = (int64_t)(mapped + 2) * BUFFER_BYTES}, NAME, NULL);
}

/* Holding several buffers at once makes OpenBLAS map them. */
static bool add_seats(int wanted, kn_error *error) {
    int before = atomic_load(&seats), count = 0;
    if (wanted <= before) return true;
    void *buffers[MOST_BUFFERS];
    section_enter(SECTION_BLAS);
    for (int i = 0; i < before; i++) take_seat();

    while (count < wanted && (count < before || has_room_for_buffer(count, error)))
        buffers[count++] = blas.take_buffer(0);
    for (int i = 0; i < count; i++) blas.return_buffer(buffers[i]);

    atomic_store(&seats, count);
    for (int i = 0; i < count; i++) sem_post(&free_seats);
    section_leave(SECTION_BLAS);
    return count > 0;
}

static bool provide_for(size_t callers, kn_error *error) {
    static size_t most_callers;
    if (callers > most_callers && !process_has_room((int64_t)(callers - most_callers) * USED_BYTES, NAME, error))
        return false;
    if (callers > most_callers) most_callers = callers;

    /* Built without threads, it has no locks either, and gives wrong results when called concurrently. */
    if (blas.get_parallel() == OPENBLAS_SEQUENTIAL) return add_seats(1, error);
    return !mappings_are_limited() || add_seats((int)min64((int64_t)callers, MOST_BUFFERS), error);
}

bool blas_prepare(size_t callers, kn_error *error) {
    lock_take(&setup_lock);
    if (!is_loaded) is_loaded = load(error);
    bool ok = is_loaded && provide_for(callers, error);
    lock_release(&setup_lock);
    return ok;
}
