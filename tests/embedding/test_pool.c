/* The thread pool, and how it is sized. */
#include "runtime/host/cgroup.h"
#include "tests/support/expect.h"
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 5, TASKS = 100 };

typedef struct tally {
    atomic_int runs[TASKS], busy[WORKERS], clashes;
} tally;

static void count_task(void *data, size_t task, size_t worker) {
    tally *t = data;
    t->clashes += t->busy[worker]++;
    t->runs[task]++;
    t->busy[worker]--;
}

static bool each_task_runs_once(void) {
    kn_parallel pool = kn_thread_pool(WORKERS);
    bool ok = true;
    for (size_t count = 0; count <= TASKS; count++) {
        tally t = {0};
        pool.run(&pool, count_task, &t, count);
        for (size_t i = 0; i < TASKS; i++) ok &= t.runs[i] == (i < count) && !t.clashes;
    }
    return ok;
}

static void the_pool_works_here_and_in_a_forked_child(void **state) {
    (void)state;
    assert_true(each_task_runs_once());
    pid_t child = fork();
    if (child == 0) _exit(!each_task_runs_once());
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void affinity_limits_the_cores(void **state) {
    (void)state;
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(kn_available_cores(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
}

static void write_file(const char *path, const char *contents) {
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(contents, file) >= 0 && fclose(file) == 0);
}

static void a_container_quota_limits_the_cores(void **state) {
    (void)state;
    static const char *const folders[] = {"cgroup", "cgroup/pod", "cgroup/pod/job", "cgroup/cpu"};
    for (int i = 0; i < 4; i++) mkdir(folders[i], 0755);
    write_file("cgroup/v2", "0::/pod/job\n");
    write_file("cgroup/pod/job/cpu.max", "max 100000\n");
    write_file("cgroup/pod/cpu.max", "max 100000\n");
    assert_int_equal(cgroup_core_quota("cgroup/v2", "cgroup"), 0);
    write_file("cgroup/pod/cpu.max", "250000 100000\n");
    assert_int_equal(cgroup_core_quota("cgroup/v2", "cgroup"), 3);
    write_file("cgroup/v1", "5:cpuset:/\n4:cpu,cpuacct:/not/mounted/here\n");
    write_file("cgroup/cpu/cpu.cfs_quota_us", "200000\n");
    write_file("cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_core_quota("cgroup/v1", "cgroup"), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pool_works_here_and_in_a_forked_child),
        cmocka_unit_test(affinity_limits_the_cores),
        cmocka_unit_test(a_container_quota_limits_the_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
