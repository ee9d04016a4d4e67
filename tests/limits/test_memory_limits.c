/* Under any limit on memory, a command gives its usual result or says that memory ran out. */
#include "runtime/host/cgroup.h"
#include "tests/limits/confined.h"
#include <stdio.h>
#include <stdlib.h>

enum { LEAST_KIB = 15000, AMPLE_KIB = 2000000, WIDTH = 1024, ROWS = 256 };

/* Each is followed by a number of KiB and a command. */
static const char *const limits[] = {"ulimit -v %d; ", "ulimit -d %d; ",
                                     "LD_PRELOAD='" CONTAINER_MODULE "' CONTAINER_KIB=%d "};

static int set_up(void **state) {
    if (enter_confinement(state)) return -1;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(ROWS, WIDTH));
    kn_output("loss", kn_mean(kn_square(kn_linear(kn_tanh(kn_linear(x, "first", 2 * WIDTH)), "second", WIDTH))));
    save_graph(g, "net.kiln");

    static float rows[ROWS * WIDTH];
    uint64_t seed = 1;
    for (int i = 0; i < ROWS * WIDTH; i++) rows[i] = (float)next_unit(&seed);
    SAVE("x.safetensors", {"x", KN_F32, KN_SHAPE(ROWS, WIDTH), rows});
    shell(0, "kiln train net.kiln --of loss --data x.safetensors -o w.safetensors");
    return 0;
}

/* The command writes the file `result`. A limit on CPU time ends a process that spins. */
static bool succeeds(const char *limit, int kib, const char *command) {
    char setting[1024], line[1536];
    snprintf(setting, sizeof setting, limit, kib);
    snprintf(line, sizeof line, "rm -f result*; (ulimit -t 30; %s%s) >output; echo $?", setting, command);
    shell(0, line);
    if (strcmp(printed, "0\n") == 0) return true;
    if (strcmp(printed, "1\n") != 0 || !strstr(complained, "out of memory"))
        fail_msg("`%s%s` ended with %s%s", setting, command, printed, complained);
    return false;
}

static bool gives_result(const char *limit, int kib, const char *command) {
    if (!succeeds(limit, kib, command)) return false;
    shell(0, "cat result* | cmp - expected");
    return true;
}

/* Climbs by a share of the limit, given in the environment as 1/SWEEP_STEPS. Then it closes in on the least limit that
 * is enough, where the last allocation to succeed leaves nothing for the others. */
static void sweep(const char *command) {
    int steps = getenv("SWEEP_STEPS") ? atoi(getenv("SWEEP_STEPS")) : 6;
    assert_true(succeeds(limits[0], AMPLE_KIB, command));
    shell(0, "cat result* >expected");
    for (int kind = 0; kind < COUNT_OF(limits); kind++) {
        int refused = 0, enough = LEAST_KIB;
        for (; !gives_result(limits[kind], enough, command); enough += enough / steps) {
            assert_true(enough < AMPLE_KIB);
            refused = enough;
        }
        while (refused && enough - refused > 256) {
            int middle = (refused + enough) / 2;
            *(gives_result(limits[kind], middle, command) ? &enough : &refused) = middle;
        }
        for (int i = 1; i <= steps / 3; i++) /* threads and buffers that are optional start to fit */
            gives_result(limits[kind], enough + i * 1500000 / steps, command);
    }
}

static void the_version_needs_little(void **state) {
    (void)state;
    for (int kind = 0; kind < COUNT_OF(limits); kind++)
        assert_true(succeeds(limits[kind], LEAST_KIB, "kiln --version"));
}

#define RUN "kiln run net.kiln -i x.safetensors --weights w.safetensors -o result.safetensors "

static void running_from_the_cache(void **state) {
    (void)state;
    sweep(RUN "--matmul generated --threads 16");
}

static void running_with_openblas(void **state) {
    (void)state;
    sweep(RUN "--matmul blas --threads 4 --no-cache");
}

static void training(void **state) {
    (void)state;
    sweep("kiln train net.kiln --of loss --data x.safetensors --no-cache -o result.safetensors");
}

static void exporting(void **state) {
    (void)state;
    sweep("kiln export net.kiln --weights w.safetensors --embed-weights -o result.o");
}

static int64_t room_of(const char *membership, int64_t swap) { return cgroup_memory_room(membership, "groups", swap); }

static void control_groups_of_version_2(void **state) {
    (void)state;
    shell(0, "mkdir -p groups/pod/job");
    WRITE("v2", "0::/pod/job\n");
    WRITE("groups/pod/job/memory.max", "max\n");
    assert_true(room_of("v2", 0) == INT64_MAX);

    WRITE("groups/pod/memory.max", "1000\n");
    WRITE("groups/pod/memory.current", "900\n");
    WRITE("groups/pod/memory.stat", "anon 500\nfile 400\nshmem 100\ninactive_file 200\nactive_file 100\n");
    assert_int_equal(room_of("v2", 0), 400);
    assert_int_equal(room_of("v2", 70), 470);
    WRITE("groups/pod/memory.swap.max", "0\n");
    assert_int_equal(room_of("v2", 70), 400);
    WRITE("groups/pod/job/memory.max", "300\n");
    assert_int_equal(room_of("v2", 0), 300);
}

static void control_groups_of_version_1(void **state) {
    (void)state;
    shell(0, "mkdir -p groups/memory");
    WRITE("v1", "5:cpu:/\n4:memory:/not/mounted/here\n");
    WRITE("groups/memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_true(room_of("v1", 0) == INT64_MAX);

    WRITE("groups/memory/memory.limit_in_bytes", "1000\n");
    WRITE("groups/memory/memory.usage_in_bytes", "900\n");
    WRITE("groups/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 200\ntotal_active_file 100\n");
    assert_int_equal(room_of("v1", 0), 400);
    WRITE("groups/memory/memory.memsw.limit_in_bytes", "1030\n");
    WRITE("groups/memory/memory.memsw.usage_in_bytes", "910\n");
    assert_int_equal(room_of("v1", 70), 420);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(control_groups_of_version_2),
                                       cmocka_unit_test(control_groups_of_version_1),
                                       cmocka_unit_test(the_version_needs_little),
                                       cmocka_unit_test(running_from_the_cache),
                                       cmocka_unit_test(running_with_openblas),
                                       cmocka_unit_test(training),
                                       cmocka_unit_test(exporting)};
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
