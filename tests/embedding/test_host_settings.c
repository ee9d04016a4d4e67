/* Kiln leaves the host's floating-point mode and signals alone, and does not depend on them. */
#include "tests/embedding/workloads.h"
#include "tests/files/scratch.h"
#include <fenv.h>
#include <signal.h>

static bool compile_and_run(uint64_t *digest, const kn_graph *g) {
    kn_compile_options reference = KN_COMPILE_DEFAULTS;
    reference.mode = KN_REFERENCE;
    return digest_graph(digest, g, NULL, &why) && digest_graph(digest, g, &reference, &why);
}

static void rounding_and_traps_make_no_difference(void **state) {
    (void)state;
    kn_graph *g = assorted_stages();
    kn_value x = kn_graph_find(g, KN_INPUTS, "x"), three = kn_full(g, KN_F32, KN_SHAPE(1), 3);
    kn_output("invalid", kn_div(kn_sqrt(x), kn_floor(x)));
    kn_output("folded", kn_add(kn_reciprocal(three), kn_exp(kn_mul(three, kn_scalar(g, -100)))));
    uint64_t usual = 0, digest = 0;
    EXPECT_OK(compile_and_run(&usual, g));
    feclearexcept(FE_ALL_EXCEPT);
    fesetround(FE_DOWNWARD);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW); /* not every CPU can */
    bool ok = compile_and_run(&digest, g);
    volatile float one = 1, third = one / 3;
    int raised = fetestexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    fesetenv(FE_DFL_ENV);
    EXPECT_OK(ok);
    assert_int_equal(digest, usual);
    assert_true(third < one / 3);
    assert_int_equal(raised, 0);
    kn_graph_free(g);
}

static pthread_t host;
static atomic_int own_threads, open_to_signals;

static void note_thread(void) {
    sigset_t blocked;
    if (pthread_equal(pthread_self(), host)) return;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    own_threads++;
    open_to_signals += !sigismember(&blocked, SIGINT);
}

static void *allocate(void *context, size_t bytes, size_t alignment) {
    (void)context;
    note_thread();
    return aligned_alloc(alignment, (size_t)round_up((int64_t)bytes, (int64_t)alignment));
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static void wait_for_a_helper(void *data, size_t task, size_t worker) {
    (void)data, (void)task, (void)worker;
    for (note_thread(); !own_threads;) usleep(1000);
}

static void signals_stay_with_the_host(void **state) {
    (void)state;
    struct sigaction before[SIGSYS + 1], after;
    for (int number = 1; number <= SIGSYS; number++) sigaction(number, NULL, &before[number]);
    host = pthread_self();
    kn_parallel pool = kn_thread_pool(2);
    pool.run(&pool, wait_for_a_helper, NULL, 2);
    own_threads = 0;
    kn_set_allocator(&(kn_allocator){allocate, release, NULL}); /* the compiler's threads call it */
    kn_graph *g = classifier(false);
    EXPECT_OK(compile_and_run(&(uint64_t){0}, g));
    kn_graph_free(g);
    kn_set_allocator(NULL);
    assert_true(own_threads > 0 || kn_available_cores() == 1);
    assert_int_equal(open_to_signals, 0);
    for (int number = 1; number <= SIGSYS; number++) {
        sigaction(number, NULL, &after);
        assert_true(after.sa_handler == before[number].sa_handler);
    }
}

static void *use_deeply(void *ok) {
    kn_graph *g = transformations();
    kn_onnx *model = kn_onnx_open(MODELS_DIR "opset_11/model.onnx", &why);
    kn_graph *imported = model ? kn_onnx_import(model, NULL, &why) : NULL;
    *(bool *)ok = imported && compile_and_run(&(uint64_t){0}, g);
    kn_graph_free(imported);
    kn_onnx_free(model);
    kn_graph_free(g);
    return NULL;
}

static void a_small_stack_is_enough(void **state) {
    (void)state;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 512 << 10);
    pthread_t thread;
    bool ok = false;
    assert_int_equal(pthread_create(&thread, &small, use_deeply, &ok), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&small);
    EXPECT_OK(ok);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(signals_stay_with_the_host),
                                       cmocka_unit_test(rounding_and_traps_make_no_difference),
                                       cmocka_unit_test(a_small_stack_is_enough)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
