/* A forked child goes on using Kiln, whatever the parent's other threads were doing with it. */
#include "tests/embedding/workloads.h"
#include "tests/files/scratch.h"
#include <sys/wait.h>

enum { CHILD_SECONDS = 120, FORKS = 20 };

typedef struct inheritance {
    kn_graph *tiny;
    kn_program *programs[2]; /* with prepared weights, and with OpenBLAS */
    kn_weights *weights;
    uint64_t digest;
    atomic_bool stop;
} inheritance;

static inheritance parent;

static bool compile(uint64_t *digest, kn_error *error) { return digest_graph(digest, parent.tiny, NULL, error); }

static bool run(uint64_t *digest, kn_error *error) {
    return digest_program(digest, parent.programs[0], parent.weights, error) &&
           digest_program(digest, parent.programs[1], parent.weights, error);
}

static bool works_as_before(void) {
    uint64_t digest = 0;
    return compile(&digest, NULL) && run(&digest, NULL) && digest == parent.digest;
}

/* A child that hangs is ended by its alarm. */
static bool in_a_child(bool (*check)(void)) {
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        _exit(!check());
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static int set_up(void **state) {
    (void)state;
    kn_graph *wide = wide_layers();
    parent.tiny = tiny_model(1);
    parent.programs[0] = compile_as(wide, (setting){.matmul = KN_MATMUL_GENERATED}, NULL);
    parent.programs[1] = compile_as(wide, (setting){.matmul = KN_MATMUL_BLAS}, NULL);
    parent.weights = kn_weights_new(1);
    kn_graph_free(wide);
    return !compile(&parent.digest, NULL) || !run(&parent.digest, NULL);
}

static int tear_down(void **state) {
    (void)state;
    kn_graph_free(parent.tiny);
    for (int i = 0; i < 2; i++) kn_program_free(parent.programs[i]);
    kn_weights_free(parent.weights);
    return 0;
}

static bool works_on_a_new_pool_and_forks_again(void) {
    return works_as_before() && files_in("/proc/self/task") > 1 && in_a_child(works_as_before);
}

static void after_the_parent_has_compiled_and_run(void **state) {
    (void)state;
    assert_true(in_a_child(works_on_a_new_pool_and_forks_again));
    assert_true(works_as_before());
}

static void *keep_busy(void *compiles) {
    bool ok = true;
    while (ok && !parent.stop) ok = (compiles ? compile : run)(&(uint64_t){0}, NULL);
    return ok ? &parent : NULL;
}

static void while_other_threads_compile_and_run(void **state) {
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    skip(); /* the sanitizer's own allocator does not survive such a fork */
#endif
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) assert_int_equal(pthread_create(&threads[i], NULL, keep_busy, i ? &parent : NULL), 0);
    bool ok = true;
    for (int i = 0; ok && i < FORKS; i++) ok = in_a_child(works_as_before);
    parent.stop = true;
    for (int i = 0; i < 2; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_true(ok);
}

/* Kiln holds the weights' lock while initialisers run, which a parallel-for can make last. */
static atomic_int stalls;

static void stall(const kn_parallel *self, kn_task task, void *data, size_t count) {
    (void)self;
    if (!stalls++) usleep(200000);
    for (size_t i = 0; i < count; i++) task(data, i, 0);
}

static void *start_slowly(void *program) {
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.parallel = &(kn_parallel){.run = stall, .workers = 2};
    kn_runner_free(kn_runner_new_with(program, parent.weights, &options, NULL));
    return NULL;
}

static void while_another_thread_holds_the_weights(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_sum(kn_parameter("large", kn_normal(g, KN_F32, KN_SHAPE(1 << 18), 0, 1))));
    kn_program *program = kn_compile(g, NULL, &why);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, start_slowly, program), 0);
    while (!stalls && pthread_tryjoin_np(thread, NULL) != 0) usleep(1000);
    assert_true(stalls > 0);
    assert_true(in_a_child(works_as_before));
    pthread_join(thread, NULL);
    kn_program_free(program);
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(after_the_parent_has_compiled_and_run),
                                       cmocka_unit_test(while_another_thread_holds_the_weights),
                                       cmocka_unit_test(while_other_threads_compile_and_run)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
