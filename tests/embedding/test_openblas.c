/* What using OpenBLAS does to the process. CI runs this on its OpenMP flavour too. */
#include "tests/support/expect.h"
#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static size_t thread_count(void) {
    glob_t found;
    assert_int_equal(glob("/proc/self/task/*", 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static bool is_loaded(void) { return dlopen(OPENBLAS_LIBRARY, RTLD_LAZY | RTLD_NOLOAD) != NULL; }

/* The sizes are odd, so that another division among threads moves elements to other kernels. */
static tensors multiply(kn_matmul_choice matmul, int threads) {
    kn_graph *g = kn_graph_new();
    kn_output("y",
              kn_matmul(kn_input(g, "a", KN_F32, KN_SHAPE(701, 1103)), kn_input(g, "b", KN_F32, KN_SHAPE(1103, 613))));
    tensors inputs = random_inputs(g, 1), results;
    kn_error error;
    if (!run_graph(g, (setting){.mode = KN_FUSED, .matmul = matmul, .threads = threads}, &inputs, 1, &results, &error))
        fail_msg("%s", error.message);
    free_tensors(&inputs);
    kn_graph_free(g);
    return results;
}

static void it_is_loaded_when_needed_and_starts_no_threads(void **state) {
    (void)state;
    tensors generated = multiply(KN_MATMUL_GENERATED, 1);
    assert_false(is_loaded());
    size_t threads = thread_count();

    tensors called = multiply(KN_MATMUL_BLAS, 1);
    assert_true(is_loaded());
    assert_true(thread_count() <= threads);
    assert_string_equal(getenv("OPENBLAS_NUM_THREADS"), "4");
    assert_true(results_agree(&generated, &called, 1e-5, NULL));
    free_tensors(&generated);
    free_tensors(&called);
}

static void the_bits_do_not_depend_on_threads_if_the_host_loaded_it(void **state) {
    (void)state;
    void *library = dlopen(OPENBLAS_LIBRARY, RTLD_LAZY);
    assert_non_null(library);
    int (*omp_threads)(void) = (int (*)(void))dlsym(library, "omp_get_max_threads");
    int hosts_own = omp_threads ? omp_threads() : 0;

    tensors alone = multiply(KN_MATMUL_BLAS, 1);
    for (int threads = 2; threads <= 4; threads++) {
        tensors together = multiply(KN_MATMUL_BLAS, threads);
        assert_true(same_bits(&alone, &together));
        free_tensors(&together);
    }
    free_tensors(&alone);
    if (omp_threads) assert_int_equal(omp_threads(), hosts_own);
}

/* A library is loaded only once, so each test has a process. */
int main(void) {
    const struct CMUnitTest late[] = {cmocka_unit_test(it_is_loaded_when_needed_and_starts_no_threads)};
    const struct CMUnitTest early[] = {cmocka_unit_test(the_bits_do_not_depend_on_threads_if_the_host_loaded_it)};
    if (setenv("OPENBLAS_NUM_THREADS", "4", 1) || setenv("OMP_NUM_THREADS", "4", 1)) return 1;
    if (fork() == 0) return cmocka_run_group_tests(late, NULL, NULL);
    int status;
    return wait(&status) < 0 || status != 0 || cmocka_run_group_tests(early, NULL, NULL);
}
