/* Stream work waits for just what the documentation says, and captures keep their rules. */
#include "tests/cuda/emulator/self_test/bench.h"

#include <pthread.h>

/* A counter on the device, a kernel that adds 1 to it, and streams to run that on. */
static struct {
    CUmodule module;
    CUfunction increment;
    CUdeviceptr counter;
    CUstream blocking, first, second;
    CUevent event;
    int *pinned;
} set;

static int set_up(void **state) {
    OK(open_context(state));
    set.increment = load_kernel(&set.module, "", "ld.u32 %r0, [%base]; add.u32 %r0, %r0, 1; st.u32 [%base], %r0;");
    set.counter = upload(&(int){0}, sizeof(int));
    return cuStreamCreate(&set.blocking, 0) || cuStreamCreate(&set.first, CU_STREAM_NON_BLOCKING) ||
           cuStreamCreate(&set.second, CU_STREAM_NON_BLOCKING) || cuEventCreate(&set.event, 0) ||
           cuMemAllocHost_v2((void **)&set.pinned, sizeof(int));
}

static int tear_down(void **state) {
    return cuStreamDestroy_v2(set.blocking) || cuStreamDestroy_v2(set.first) || cuStreamDestroy_v2(set.second) ||
           cuEventDestroy_v2(set.event) || cuMemFreeHost(set.pinned) || cuMemFree_v2(set.counter) ||
           cuModuleUnload(set.module) || close_context(state);
}

static CUresult increment_on(CUstream s) { return launch_on(s, set.increment, 1, 1, set.counter); }

static int counter_seen_from(CUstream s) {
    int value;
    OK(cuMemcpyAsync(AT(&value), set.counter, sizeof value, s));
    OK(cuStreamSynchronize(s));
    return value;
}

static void only_the_legacy_and_blocking_streams_wait_for_each_other(void **state) {
    (void)state;
    const struct {
        CUstream writer, reader;
        int sees;
    } rows[] = {
        {set.first, set.first, 1},
        {set.first, set.second, 0},
        {set.first, NULL, 0},
        {NULL, set.first, 0},
        {set.blocking, NULL, 1},
        {CU_STREAM_LEGACY, set.blocking, 1},
        {CU_STREAM_PER_THREAD, CU_STREAM_LEGACY, 1},
        {NULL, CU_STREAM_PER_THREAD, 1},
        {CU_STREAM_PER_THREAD, set.blocking, 0},
    };
    for (int i = 0; i < (int)COUNT(rows); i++) {
        OK(increment_on(rows[i].writer));
        assert_int_equal(counter_seen_from(rows[i].reader), i + rows[i].sees);
        OK(cuCtxSynchronize());
    }
}

static void an_event_covers_the_work_before_its_record(void **state) {
    (void)state;
    OK(cuEventSynchronize(set.event));
    OK(increment_on(set.first));
    OK(cuEventRecord(set.event, set.first));
    OK(increment_on(set.first));
    OK(cuStreamWaitEvent(set.second, set.event, 0));
    OK(cuEventRecord(set.event, set.first));
    assert_int_equal(counter_seen_from(set.second), 1);

    OK(cuEventSynchronize(set.event));
    assert_int_equal(counter_seen_from(set.second), 2);
}

static void copies_happen_late_but_for_a_pageable_source(void **state) {
    (void)state;
    int pageable = 5;
    OK(cuMemcpyAsync(set.counter, AT(&pageable), sizeof(int), set.first));
    pageable = 6;
    assert_int_equal(counter_seen_from(set.first), 5);

    *set.pinned = 7;
    OK(cuMemcpyAsync(set.counter, AT(set.pinned), sizeof(int), set.first));
    *set.pinned = 8;
    OK(cuMemcpyAsync(AT(&pageable), set.counter, sizeof(int), set.first));
    assert_int_equal(pageable, 6);

    OK(cuMemsetD8Async(set.counter, 1, sizeof(int), set.first));
    OK(cuMemcpyAsync(set.counter, AT(&pageable), 1, set.first));
    assert_int_equal(counter_seen_from(set.first), 0x01010108);

    OK(cuMemcpyAsync(AT(set.pinned), AT(&(int){9}), sizeof(int), set.first));
    assert_int_equal(*set.pinned, 9);
}

static void freeing_waits_and_destroying_a_stream_loses_nothing(void **state) {
    (void)state;
    CUdeviceptr other = upload("", 1);
    CUstream brief;
    OK(cuStreamCreate(&brief, CU_STREAM_NON_BLOCKING));
    OK(increment_on(brief));
    OK(cuStreamDestroy_v2(brief));
    assert_int_equal(increment_on(brief), CUDA_ERROR_INVALID_HANDLE);
    assert_int_equal(counter_seen_from(set.first), 0);

    OK(cuMemFree_v2(other));
    assert_int_equal(counter_seen_from(set.first), 1);
}

static CUgraphExec end_capture(void) {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamEndCapture(set.first, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

static void a_graph_replays_what_was_captured(void **state) {
    (void)state;
    OK(cuStreamBeginCapture_v2(set.first, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(increment_on(set.first));
    OK(cuEventRecord(set.event, set.first));
    OK(cuStreamWaitEvent(set.second, set.event, 0));
    OK(increment_on(set.second));
    OK(cuEventRecord(set.event, set.second));
    OK(cuStreamWaitEvent(set.first, set.event, 0));
    OK(cuMemcpyAsync(AT(set.pinned), set.counter, sizeof(int), set.first));
    CUgraphExec executable = end_capture();
    assert_int_equal(counter_seen_from(set.first), 0);

    OK(cuGraphLaunch(executable, set.first));
    OK(cuGraphLaunch(executable, set.second));
    OK(cuGraphExecDestroy(executable));
    OK(cuStreamSynchronize(set.second));
    assert_int_equal(*set.pinned, 4);

    emulator_counters counters = emulator_get_counters();
    assert_int_equal(counters.kernel_launches, 0);
    assert_int_equal(counters.graph_launches, 2);
    assert_int_equal(counters.kernels_run, 4);
}

static void a_graph_cannot_outlive_what_it_names(void **state) {
    (void)state;
    for (int unloads = 0; unloads < 2; unloads++) {
        CUmodule module;
        CUfunction idle = load_kernel(&module, "", "");
        CUdeviceptr memory = upload("", 1);
        OK(cuStreamBeginCapture_v2(set.first, CU_STREAM_CAPTURE_MODE_GLOBAL));
        OK(launch_on(set.first, idle, 1, 1, memory));
        CUgraphExec executable = end_capture();

        OK(unloads ? cuModuleUnload(module) : cuMemFree_v2(memory));
        OK(cuGraphLaunch(executable, NULL));
        assert_int_not_equal(cuCtxSynchronize(), CUDA_SUCCESS);
        expect_complaint(unloads ? "has been unloaded" : "has been freed");

        emulator_clear_sticky_error();
        OK(unloads ? cuMemFree_v2(memory) : cuModuleUnload(module));
        OK(cuGraphExecDestroy(executable));
    }
}

static CUresult break_rule(int rule) {
    CUdeviceptr address;
    switch (rule) {
    case 0: return cuStreamSynchronize(set.blocking);
    case 1: return cuCtxSynchronize();
    case 2: return cuMemAlloc_v2(&address, 4);
    case 3: return cuMemcpyAsync(set.counter, AT(&rule), sizeof rule, set.blocking);
    case 4: return increment_on(NULL);
    case 5: return cuStreamWaitEvent(set.blocking, set.event, 0);
    default: OK(cuEventRecord(set.event, set.blocking)); return cuEventSynchronize(set.event);
    }
}

static void a_broken_rule_invalidates_the_capture(void **state) {
    (void)state;
    static const CUresult errors[] = {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                      CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                                      CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                                      CUDA_ERROR_CAPTURED_EVENT};
    OK(cuEventRecord(set.event, set.first));
    for (int rule = 0; rule < (int)COUNT(errors); rule++) {
        CUgraph graph = &graph;
        OK(cuStreamBeginCapture_v2(set.blocking, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        assert_int_equal(break_rule(rule), errors[rule]);
        assert_int_equal(increment_on(set.blocking), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        assert_int_equal(cuStreamEndCapture(set.blocking, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        assert_null(graph);
    }
    assert_int_equal(counter_seen_from(set.blocking), 0);
}

static void a_capture_has_one_stream_at_each_end(void **state) {
    (void)state;
    CUgraph graph;
    assert_int_equal(cuStreamBeginCapture_v2(NULL, 0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_int_equal(cuStreamEndCapture(set.first, &graph), CUDA_ERROR_ILLEGAL_STATE);

    OK(cuStreamBeginCapture_v2(set.first, CU_STREAM_CAPTURE_MODE_RELAXED));
    assert_int_equal(cuStreamBeginCapture_v2(set.first, 0), CUDA_ERROR_ILLEGAL_STATE);
    OK(cuEventRecord(set.event, set.first));
    OK(cuStreamWaitEvent(set.second, set.event, 0));
    OK(increment_on(set.second));
    assert_int_equal(cuStreamEndCapture(set.first, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

/* Returns its argument if it may allocate. */
static void *try_to_allocate(void *context) {
    CUdeviceptr address;
    bool failed = cuCtxPushCurrent_v2(context) || cuMemAlloc_v2(&address, 4) || cuMemFree_v2(address);
    return cuCtxPopCurrent_v2(NULL) || failed ? NULL : context;
}

static void the_mode_says_which_threads_may_allocate(void **state) {
    for (int mode = CU_STREAM_CAPTURE_MODE_GLOBAL; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++) {
        pthread_t thread;
        void *allocated;
        OK(cuStreamBeginCapture_v2(set.first, mode));
        OK(pthread_create(&thread, NULL, try_to_allocate, *state));
        OK(pthread_join(thread, &allocated));
        assert_int_equal(allocated != NULL, mode != CU_STREAM_CAPTURE_MODE_GLOBAL);
        assert_int_equal(try_to_allocate(*state) != NULL, mode == CU_STREAM_CAPTURE_MODE_RELAXED);

        CUgraph graph;
        if (!cuStreamEndCapture(set.first, &graph)) OK(cuGraphDestroy(graph));
    }
}

#define WITH_SET(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int test_streams(void) {
    const struct CMUnitTest streams[] = {
        WITH_SET(only_the_legacy_and_blocking_streams_wait_for_each_other),
        WITH_SET(an_event_covers_the_work_before_its_record),
        WITH_SET(copies_happen_late_but_for_a_pageable_source),
        WITH_SET(freeing_waits_and_destroying_a_stream_loses_nothing),
        WITH_SET(a_graph_replays_what_was_captured),
        WITH_SET(a_graph_cannot_outlive_what_it_names),
        WITH_SET(a_broken_rule_invalidates_the_capture),
        WITH_SET(a_capture_has_one_stream_at_each_end),
        WITH_SET(the_mode_says_which_threads_may_allocate),
    };
    return cmocka_run_group_tests(streams, NULL, NULL);
}
