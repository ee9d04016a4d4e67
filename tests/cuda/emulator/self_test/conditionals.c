/* Conditional nodes run their bodies as the documentation says, and graphs that have them keep its rules. */
#include "tests/cuda/emulator/self_test/bench.h"

#define REFUSED(call, part) (assert_int_not_equal(call, 0), expect_complaint(part))

static const char setter[] = ".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);";

/* The kernel `count_down` takes one of these. It sets the condition to `left`, and then lowers that if it is above 0.
 */
typedef struct {
    CUgraphConditionalHandle handle;
    int left;
} countdown;

static struct {
    CUcontext context;
    CUmodule modules[2];
    CUfunction increment, count_down;
    CUdeviceptr counter, countdowns[2];
    CUstream streams[3];
    CUgraph graph;
} set;

static int set_up(void **state) {
    OK(open_context(state));
    set.context = *state;
    set.increment = load_kernel(&set.modules[0], "", "ld.u32 %r0, [%base]; add.u32 %r0, %r0, 1; st.u32 [%base], %r0;");
    set.count_down = load_kernel(&set.modules[1], setter,
                                 "ld.u64 %d0, [%base]; ld.u32 %r0, [%base+8];"
                                 "{ .param .b64 a; .param .b32 b; st.param.b64 [a], %d0; st.param.b32 [b], %r0;"
                                 "call.uni cudaGraphSetConditional, (a, b); }"
                                 "sub.s32 %r0, %r0, 1; max.s32 %r0, %r0, 0; st.u32 [%base+8], %r0;");
    set.counter = upload(&(int){0}, sizeof(int));
    for (int i = 0; i < 2; i++) set.countdowns[i] = upload(&(countdown){0}, sizeof(countdown));
    for (int i = 0; i < 3; i++) OK(cuStreamCreate(&set.streams[i], CU_STREAM_NON_BLOCKING));
    return cuGraphCreate(&set.graph, 0);
}

static int tear_down(void **state) {
    emulator_clear_sticky_error();
    emulator_set_driver_version(13000);
    for (int i = 0; i < 3; i++) OK(cuStreamDestroy_v2(set.streams[i]));
    for (int i = 0; i < 2; i++) OK(cuMemFree_v2(set.countdowns[i]) || cuModuleUnload(set.modules[i]));
    return cuGraphDestroy(set.graph) || cuMemFree_v2(set.counter) || close_context(state);
}

static CUgraphConditionalHandle new_handle(CUgraph g, unsigned value, unsigned flags) {
    CUgraphConditionalHandle handle;
    OK(cuGraphConditionalHandleCreate(&handle, g, set.context, value, flags));
    return handle;
}

static CUgraphNodeParams conditional(CUgraphConditionalHandle handle, int type) {
    CUgraphNodeParams p = {CU_GRAPH_NODE_TYPE_CONDITIONAL, .reserved1 = {0}};
    p.conditional = (CUDA_CONDITIONAL_NODE_PARAMS){handle, type, 1, NULL, set.context};
    return p;
}

static CUresult add_after(CUgraphNode *last, CUgraph g, CUgraphNodeParams *p) {
    return cuGraphAddNode_v2(last, g, &(CUgraphNode){*last}, NULL, *last != NULL, p);
}

static void add_kernel(CUgraphNode *last, CUgraph g, CUfunction f, unsigned threads, CUdeviceptr pointer) {
    CUgraphNodeParams p = {CU_GRAPH_NODE_TYPE_KERNEL, .reserved1 = {0}};
    p.kernel = (CUDA_KERNEL_NODE_PARAMS){f, {1, 1, 1}, {threads, 1, 1}, .kernelParams = (void *[]){&pointer}};
    OK(add_after(last, g, &p));
}

/* Returns the body of a new node of the graph. */
static CUgraph add_if(CUgraphNode *last, CUgraphConditionalHandle handle) {
    CUgraphNodeParams p = conditional(handle, CU_GRAPH_COND_TYPE_IF);
    OK(add_after(last, set.graph, &p));
    return p.conditional.phGraph_out[0];
}

static void add_increment(CUgraph body) { add_kernel(&(CUgraphNode){NULL}, body, set.increment, 1, set.counter); }
static CUgraph always(void) {
    return add_if(&(CUgraphNode){NULL}, new_handle(set.graph, 1, CU_GRAPH_COND_ASSIGN_DEFAULT));
}

static void begin_into(int stream, CUgraph g) {
    OK(cuStreamBeginCaptureToGraph(set.streams[stream], g, NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
}

static CUresult end_capture(int stream) { return cuStreamEndCapture(set.streams[stream], &(CUgraph){NULL}); }
static CUresult instantiate(void) { return cuGraphInstantiateWithFlags(&(CUgraphExec){NULL}, set.graph, 0); }

static void start_countdown(int which, CUgraphConditionalHandle handle, int left) {
    countdown c = {handle, left};
    OK(cuMemcpyAsync(set.countdowns[which], AT(&c), sizeof c, NULL));
}

static CUresult run_graph(void) {
    CUgraphExec executable;
    OK(cuMemsetD8Async(set.counter, 0, sizeof(int), NULL));
    OK(cuGraphInstantiateWithFlags(&executable, set.graph, 0));
    OK(cuGraphLaunch(executable, NULL));
    OK(cuGraphExecDestroy(executable));
    return cuCtxSynchronize();
}

static int increments_in_a_run(void) {
    int count;
    OK(run_graph());
    download(&count, set.counter, sizeof count);
    return count;
}

/* Captures the kernel that sets the condition, adds the node after it, and begins its body on the next stream. */
static CUgraphConditionalHandle capture_conditional(int stream, int type) {
    CUgraph g;
    CUgraphNode node;
    const CUgraphNode *before;
    const CUgraphEdgeData *edges;
    size_t count;
    int status;
    OK(launch_on(set.streams[stream], set.count_down, 1, 1, set.countdowns[stream]));
    OK(cuStreamGetCaptureInfo_v3(set.streams[stream], &status, NULL, &g, &before, &edges, &count));
    assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);

    CUgraphNodeParams p = conditional(new_handle(g, 0, 0), type);
    OK(cuGraphAddNode_v2(&node, g, before, edges, count, &p));
    OK(cuStreamUpdateCaptureDependencies_v2(set.streams[stream], &node, NULL, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    begin_into(stream + 1, p.conditional.phGraph_out[0]);
    return p.conditional.handle;
}

static void a_branch_in_a_loop_is_captured(void **state) {
    (void)state;
    begin_into(0, set.graph);
    CUgraphConditionalHandle loop = capture_conditional(0, CU_GRAPH_COND_TYPE_WHILE);
    CUgraphConditionalHandle branch = capture_conditional(1, CU_GRAPH_COND_TYPE_IF);
    OK(launch_on(set.streams[2], set.increment, 1, 1, set.counter));
    OK(launch_on(set.streams[1], set.count_down, 1, 1, set.countdowns[0]));
    for (int stream = 2; stream >= 0; stream--) OK(end_capture(stream));

    static const int rows[][3] = {{5, 3, 3}, {0, 3, 0}, {2, 9, 2}, {4, 0, 0}}; /* steps, true conditions, both */
    for (size_t i = 0; i < COUNT(rows); i++) {
        start_countdown(0, loop, rows[i][0]);
        start_countdown(1, branch, rows[i][1]);
        assert_int_equal(increments_in_a_run(), rows[i][2]);
    }
}

static void a_default_holds_at_each_launch_and_a_child_is_cloned(void **state) {
    (void)state;
    CUgraphNodeParams child = {CU_GRAPH_NODE_TYPE_GRAPH, .reserved1 = {0}};
    OK(cuGraphCreate(&child.graph, 0));
    add_increment(child.graph);

    CUgraphConditionalHandle handle = new_handle(set.graph, 7, CU_GRAPH_COND_ASSIGN_DEFAULT);
    CUgraphNode last = NULL;
    CUgraph body = add_if(&(CUgraphNode){NULL}, handle);
    for (int i = 0; i < 2; i++) OK(add_after(&last, body, &child));
    add_kernel(&last, body, set.count_down, 1, set.countdowns[0]);
    OK(cuGraphDestroy(child.graph));

    start_countdown(0, handle, 0);
    for (int run = 0; run < 2; run++) assert_int_equal(increments_in_a_run(), 2);
}

static void a_value_does_not_last_until_the_next_launch(void **state) {
    (void)state;
    CUgraphConditionalHandle handles[] = {new_handle(set.graph, 1, 0),
                                          new_handle(set.graph, 0, CU_GRAPH_COND_ASSIGN_DEFAULT)};
    CUgraphNode last = NULL;
    add_kernel(&last, set.graph, set.count_down, 1, set.countdowns[0]);
    for (int i = 0; i < 2; i++) add_increment(add_if(&last, handles[i]));

    start_countdown(0, handles[0], 1);
    assert_int_equal(increments_in_a_run(), 1);
    start_countdown(0, handles[1], 1);
    REFUSED(run_graph(), "no kernel has set");
}

static void one_thread_of_the_graph_sets_a_value(void **state) {
    (void)state;
    CUgraphConditionalHandle handle = new_handle(set.graph, 0, 0);
    CUgraphNode last = NULL;
    add_kernel(&last, set.graph, set.count_down, 2, set.countdowns[0]);
    add_increment(add_if(&last, handle));
    start_countdown(0, handle, 1);
    REFUSED(run_graph(), "another thread sets");

    emulator_clear_sticky_error();
    OK(launch_on(NULL, set.count_down, 1, 1, set.countdowns[0]));
    REFUSED(cuCtxSynchronize(), "not one of the running graph");
}

static void a_nodes_parameters_are_checked(void **state) {
    (void)state;
    static const char *const complaints[] = {"byte 12 ",        "byte 48 ", "byte 248 ",
                                             "not the context", "one body", "not of this graph"};
    CUgraphNodeParams right = conditional(new_handle(set.graph, 0, 0), CU_GRAPH_COND_TYPE_WHILE), wrong[6];
    for (int i = 0; i < 6; i++) memcpy(&wrong[i], &right, sizeof right);
    wrong[0].reserved0[2] = 1;
    wrong[1].reserved1[4] = 1;
    wrong[2].reserved2 = 1;
    wrong[3].conditional.ctx = NULL;
    wrong[4].conditional.size = 2;
    wrong[5].conditional.handle = 0;

    CUgraphNode last = NULL;
    for (int i = 0; i < 6; i++) REFUSED(add_after(&last, set.graph, &wrong[i]), complaints[i]);
    REFUSED(cuGraphConditionalHandleCreate(&wrong[0].conditional.handle, set.graph, NULL, 0, 0), "not the context");
    REFUSED(instantiate(), "has no node");
    OK(add_after(&last, set.graph, &right));
    REFUSED(add_after(&last, set.graph, &right), "has a node already");
    REFUSED(add_after(&(CUgraphNode){NULL}, set.graph, &right), "not just the graph's last node");
}

static void a_body_keeps_its_rules(void **state) {
    (void)state;
    CUgraph body = always();
    REFUSED(cuGraphDestroy(body), "belongs to its conditional node");
    REFUSED(instantiate(), "a body is empty");

    CUgraphNodeParams p = {CU_GRAPH_NODE_TYPE_HOST, .reserved1 = {0}};
    REFUSED(add_after(&(CUgraphNode){NULL}, body, &p), "a body may not have");
    p.type = CU_GRAPH_NODE_TYPE_GRAPH;
    p.graph = set.graph;
    REFUSED(add_after(&(CUgraphNode){NULL}, body, &p), "has conditional nodes");

    begin_into(0, body);
    OK(launch_on(set.streams[0], set.increment, 1, 1, set.counter));
    REFUSED(instantiate(), "the capture of a body has not ended");
    OK(end_capture(0));

    CUgraphExec executable;
    OK(cuGraphInstantiateWithFlags(&executable, set.graph, 0));
    REFUSED(instantiate(), "one instantiation at a time");
    OK(cuGraphExecDestroy(executable));
}

static void cublas_needs_a_workspace_in_a_body(void **state) {
    (void)state;
    cublasHandle_t cublas;
    void *factor = as_pointer(set.countdowns[0]);
    OK(cublasCreate_v2(&cublas) || cublasSetStream_v2(cublas, set.streams[0]));
    begin_into(0, always());
    OK(cublasGemmStridedBatchedEx(cublas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &(float){1}, factor, CUDA_R_32F, 1, 0,
                                  factor, CUDA_R_32F, 1, 0, &(float){0}, as_pointer(set.counter), CUDA_R_32F, 1, 0, 1,
                                  CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    OK(end_capture(0));
    REFUSED(instantiate(), "a body allocates");
    OK(cublasDestroy_v2(cublas));
}

static void a_stream_has_to_go_on_from_an_added_node(void **state) {
    (void)state;
    for (int ends = 0; ends < 2; ends++) {
        CUgraph g;
        OK(cuStreamBeginCapture_v2(set.streams[0], CU_STREAM_CAPTURE_MODE_RELAXED));
        OK(cuStreamGetCaptureInfo_v3(set.streams[0], &(int){0}, NULL, &g, NULL, NULL, NULL));
        REFUSED(cuGraphDestroy(g), "has not ended");
        add_increment(g);

        if (!ends) assert_int_not_equal(launch_on(set.streams[0], set.increment, 1, 1, set.counter), 0);
        REFUSED(end_capture(0), "does not go on from");
    }
}

static void an_interrupted_capture_of_a_body_is_fatal(void **state) {
    (void)state;
    begin_into(0, always());
    emulator_interrupt_call(1);
    assert_int_equal(end_capture(0), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    REFUSED(cuCtxSynchronize(), "NVIDIA's driver crashes");
}

static void an_older_driver_has_none_of_this(void **state) {
    (void)state;
    CUgraphNodeParams p = conditional(new_handle(set.graph, 0, 0), CU_GRAPH_COND_TYPE_IF);
    CUstream s = set.streams[0];
    emulator_set_driver_version(12020);
    CUresult results[] = {cuStreamGetCaptureInfo_v3(s, &(int){0}, NULL, NULL, NULL, NULL, NULL),
                          cuStreamUpdateCaptureDependencies_v2(s, NULL, NULL, 0, 0),
                          cuStreamBeginCaptureToGraph(s, set.graph, NULL, NULL, 0, 0),
                          cuGraphConditionalHandleCreate(&(CUgraphConditionalHandle){0}, set.graph, set.context, 0, 0),
                          add_after(&(CUgraphNode){NULL}, set.graph, &p)};
    for (size_t i = 0; i < COUNT(results); i++) assert_int_equal(results[i], CUDA_ERROR_NOT_SUPPORTED);
    REFUSED(cuModuleLoadDataEx(&(CUmodule){NULL}, module_text(setter, ""), 0, NULL, NULL),
            "has no cudaGraphSetConditional");
}

#define WITH_SET(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int test_conditionals(void) {
    const struct CMUnitTest conditionals[] = {
        WITH_SET(a_branch_in_a_loop_is_captured),
        WITH_SET(a_default_holds_at_each_launch_and_a_child_is_cloned),
        WITH_SET(a_value_does_not_last_until_the_next_launch),
        WITH_SET(one_thread_of_the_graph_sets_a_value),
        WITH_SET(a_nodes_parameters_are_checked),
        WITH_SET(a_body_keeps_its_rules),
        WITH_SET(cublas_needs_a_workspace_in_a_body),
        WITH_SET(a_stream_has_to_go_on_from_an_added_node),
        WITH_SET(an_interrupted_capture_of_a_body_is_fatal),
        WITH_SET(an_older_driver_has_none_of_this),
    };
    return cmocka_run_group_tests(conditionals, NULL, NULL);
}
