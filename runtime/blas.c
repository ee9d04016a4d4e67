#include "runtime/blas.h"
#include <cblas.h>
#include <pthread.h>
#include <string.h>

/* OpenBLAS built without threads has no locks either, and gives wrong results when called concurrently. */
static pthread_mutex_t serial_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&serial_lock); }
static void unlock(void) { pthread_mutex_unlock(&serial_lock); }

static void serial_sgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE ta, CBLAS_TRANSPOSE tb, int m, int n, int k, float alpha,
                         const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc) {
    lock();
    cblas_sgemm(order, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    unlock();
}

static void serial_dgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE ta, CBLAS_TRANSPOSE tb, int m, int n, int k, double alpha,
                         const double *a, int lda, const double *b, int ldb, double beta, double *c, int ldc) {
    lock();
    cblas_dgemm(order, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    unlock();
}

static void configure(void) {
    openblas_set_num_threads(1);
    pthread_atfork(lock, unlock, unlock);
}

any_function blas_function(const char *symbol) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool single = strcmp(symbol, "cblas_sgemm") == 0;
    if (!single && strcmp(symbol, "cblas_dgemm") != 0) return NULL;
    pthread_once(&once, configure);
    if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL)
        return single ? (any_function)serial_sgemm : (any_function)serial_dgemm;
    return single ? (any_function)cblas_sgemm : (any_function)cblas_dgemm;
}
