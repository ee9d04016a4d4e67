/* The parallel-for in kiln/workers.h. The long tests run it on Windows too. */
#include "kiln/workers.h"
#include "tests/export/scratch.h"
#include <stdatomic.h>

enum { WORKERS = 3, MOST_TASKS = 40, RUNS = 300 };

typedef struct tally {
    int calls[MOST_TASKS];
    atomic_int in_worker[WORKERS], clashes;
} tally;

static void count_call(void *data, size_t task, size_t worker) {
    tally *t = data;
    if (worker >= WORKERS || t->in_worker[worker]++) t->clashes++;
    if (task % 8 == 0) sched_yield();
    t->calls[task]++;
    t->in_worker[worker % WORKERS]--;
}

static void *faults_of_runs(void *context) {
    const kn_parallel *parallel = context;
    for (size_t run = 0; run < RUNS; run++) {
        tally t = {0};
        parallel->run(parallel, count_call, &t, run % MOST_TASKS);
        for (size_t task = 0; task < MOST_TASKS; task++)
            if (t.clashes || t.calls[task] != (task < run % MOST_TASKS)) return context;
    }
    return NULL;
}

static void each_task_runs_once_though_two_callers_share_the_threads(void **state) {
    (void)state;
    kn_workers workers;
    pthread_t other;
    void *others_faults;
    assert_int_equal(kn_workers_start(&workers, WORKERS), WORKERS);
    assert_int_equal(pthread_create(&other, NULL, faults_of_runs, &workers.parallel), 0);
    assert_null(faults_of_runs(&workers.parallel));
    assert_int_equal(pthread_join(other, &others_faults), 0);
    assert_null(others_faults);
    kn_workers_stop(&workers);
}

static void wait_for_all(void *arrived, size_t task, size_t worker) {
    (void)task, (void)worker;
    for (++*(atomic_int *)arrived; *(atomic_int *)arrived < WORKERS;) sched_yield();
}

/* This run only ends if all its tasks overlap. */
static void threads_that_have_gone_to_sleep_wake(void **state) {
    (void)state;
    kn_workers workers;
    atomic_int arrived = 0;
    assert_int_equal(kn_workers_start(&workers, WORKERS), WORKERS);
    usleep(50000);
    workers.parallel.run(&workers.parallel, wait_for_all, &arrived, WORKERS);
    assert_int_equal(arrived, WORKERS);
    kn_workers_stop(&workers);

    assert_int_equal(kn_workers_start(&workers, 0), 1);
    assert_null(faults_of_runs(&workers.parallel));
    kn_workers_stop(&workers);
}

static void the_header_is_c99_and_cxx11(void **state) {
    (void)state;
    expect_command("for how in 'cc -x c -std=c99' 'c++ -x c++ -std=c++11'; do echo '#include <kiln/workers.h>' | $how "
                   "-Wall -Wextra -Wpedantic -Wconversion -Werror -fsyntax-only -I" SOURCE_DIR
                   "/runtime/include - || exit 1; done");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_task_runs_once_though_two_callers_share_the_threads),
                                       cmocka_unit_test(threads_that_have_gone_to_sleep_wake),
                                       cmocka_unit_test(the_header_is_c99_and_cxx11)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
