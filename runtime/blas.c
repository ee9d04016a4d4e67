#include "runtime/blas.h"
#include "runtime/host/room.h"
#include "runtime/host/threads.h"
#include <cblas.h>
#include <string.h>

/* OpenBLAS built without threads has no locks either, and gives wrong results when called concurrently. */
static bool is_serial;
static pthread_mutex_t serial_lock = PTHREAD_MUTEX_INITIALIZER;

static void enter(void) {
    section_enter(SECTION_BLAS);
    if (is_serial) pthread_mutex_lock(&serial_lock);
}

static void leave(void) {
    if (is_serial) pthread_mutex_unlock(&serial_lock);
    section_leave(SECTION_BLAS);
}

static void sgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE ta, CBLAS_TRANSPOSE tb, int m, int n, int k, float alpha,
                  const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc) {
    enter();
    cblas_sgemm(order, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    leave();
}

static void dgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE ta, CBLAS_TRANSPOSE tb, int m, int n, int k, double alpha,
                  const double *a, int lda, const double *b, int ldb, double beta, double *c, int ldc) {
    enter();
    cblas_dgemm(order, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    leave();
}

static void configure(void) {
    section_enter(SECTION_BLAS);
    openblas_set_num_threads(1);
    is_serial = openblas_get_parallel() == OPENBLAS_SEQUENTIAL;
    section_leave(SECTION_BLAS);
}

bool blas_has_room(size_t callers, kn_error *error) {
    enum { BUFFER_BYTES = 130 << 20 };
    return process_can_map((int64_t)(is_serial ? 1 : callers) * BUFFER_BYTES,
                           "OpenBLAS (which the generated matmul does without)", error);
}

any_function blas_function(const char *symbol) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool single = strcmp(symbol, "cblas_sgemm") == 0;
    if (!single && strcmp(symbol, "cblas_dgemm") != 0) return NULL;
    pthread_once(&once, configure);
    return single ? (any_function)sgemm : (any_function)dgemm;
}
