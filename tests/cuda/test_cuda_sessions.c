/* Sessions on the emulated GPU. It runs a stream's work as late as it may, so a missing wait gives wrong numbers. */
#include "tests/cuda/caller.h"
#include "tests/files/scratch.h"
#include <pthread.h>

#define MODEL(name) SOURCE_DIR "/tests/session/models/" name ".onnx"
#define F32(name, shape, ...) ((kn_tensor){name, KN_F32, shape, (float[]){__VA_ARGS__}})
#define I64(name, shape, ...) ((kn_tensor){name, KN_I64, shape, (int64_t[]){__VA_ARGS__}})
#define LISTED(...) (int)(sizeof((kn_tensor[]){__VA_ARGS__}) / sizeof(kn_tensor)), ((kn_tensor[]){__VA_ARGS__})

enum { WIDTH = 128, WEIGHT_BYTES = WIDTH * WIDTH * sizeof(float), MOST_ROWS = 160, THREADS = 3, MOST_BLOCKS = 64 };

static kn_compile_options compile = KN_COMPILE_DEFAULTS;
static kn_session_options on_gpu = KN_SESSION_DEFAULTS;
static kn_session *session;

/* Device memory that lasts until the test ends. */
static struct {
    int count;
    void *at[MOST_BLOCKS];
} blocks;

static void *on_device(const kn_tensor *t, void *unused) {
    (void)unused;
    assert_true(blocks.count < MOST_BLOCKS);
    return blocks.at[blocks.count++] = t->data ? uploaded(t->data, tensor_bytes(t)) : device_memory(tensor_bytes(t));
}

static int start(void **unused) {
    (void)unused;
    compile = (kn_compile_options)KN_COMPILE_DEFAULTS;
    compile.device = KN_DEVICE_CUDA;
    on_gpu = (kn_session_options)KN_SESSION_DEFAULTS;
    on_gpu.compile = &compile;
    return 0;
}

static int finish(void **unused) {
    (void)unused;
    kn_session_free(session);
    session = NULL;
    while (blocks.count) free_device_memory(blocks.at[--blocks.count]);
    emulator_live live = emulator_get_live();
    return live.allocations || live.events || live.modules || emulator_get_counters().complaints;
}

static void open_model(const char *path) {
    kn_session_free(session);
    EXPECT_OK(session = kn_session_open(path, &on_gpu, &why));
}

static kn_result *run_on_device(int count, kn_tensor *inputs, CUstream stream) {
    kn_request_options request = KN_REQUEST_DEFAULTS;
    request.stream = stream;
    request.allocate = on_device;
    for (int i = 0; i < count; i++) inputs[i].data = on_device(&inputs[i], NULL);
    return kn_session_run_with(session, count, inputs, &request, &why);
}

/* Frees the result. */
static void expect_output(kn_result *result, CUstream stream, kn_tensor want) {
    const kn_tensor *got = kn_result_find(result, want.name);
    EXPECT_OK(got);
    assert_string_equal(TENSOR_TYPE(got), TENSOR_TYPE(&want));
    char values[256];
    copy_now(values, got->data, tensor_bytes(got), stream);
    if (tensor_bytes(got)) assert_memory_equal(values, want.data, tensor_bytes(got));
    kn_result_free(result);
}

static void tensors_of_any_size_are_on_either_side(void **unused) {
    (void)unused;
    open_model(MODEL("scaled"));
    expect_output(kn_session_run(session, LISTED(F32("x", KN_SHAPE(2, 3), 1, 2, 3, 4, 5, 6)), &why), NULL,
                  F32("sums", KN_SHAPE(2), 12, 30));

    CUstream stream = new_stream();
    expect_output(run_on_device(LISTED(F32("x", KN_SHAPE(3, 2), 1, 2, 3, 4, 5, 6)), stream), stream,
                  F32("sums", KN_SHAPE(3), 6, 14, 22));
    assert_int_equal(kn_session_compilations(session), 1);
    expect_output(run_on_device(LISTED(F32("x", KN_SHAPE(2, 0), 0)), stream), stream, F32("sums", KN_SHAPE(2), 0, 0));
    cuStreamDestroy_v2(stream);
}

static void values_on_the_device_decide_shapes(void **unused) {
    (void)unused;
    open_model(MODEL("reshaped"));
    for (int64_t round = 0, rows = 2; round < 4; round++, rows = 5 - rows) {
        kn_result *result =
            run_on_device(LISTED(F32("x", KN_SHAPE(6), 1, 2, 3, 4, 5, 6), I64("shape", KN_SHAPE(2), rows, -1)), NULL);
        expect_output(result, NULL, F32("y", KN_SHAPE(rows, 6 / rows), 1, 2, 3, 4, 5, 6));
    }
    assert_int_equal(kn_session_compilations(session), 2);

    open_model(MODEL("found"));
    expect_output(run_on_device(LISTED(F32("x", KN_SHAPE(4), 0, 7, 0, 7)), NULL), NULL,
                  I64("places", KN_SHAPE(1, 2), 1, 3));
    open_model(MODEL("picked"));
    expect_error(run_on_device(LISTED(F32("x", KN_SHAPE(2), 1, 2), I64("places", KN_SHAPE(2), 0, 2)), NULL),
                 KN_ERROR_RUN, "range");
}

static kn_graph *noise(void) {
    kn_graph *g = kn_graph_new();
    kn_value half = kn_input(g, "p", KN_F32, KN_SCALAR);
    kn_output("y", kn_bernoulli(half, KN_U8, KN_SHAPE(64)));
    return g;
}

static void random_numbers_are_those_of_the_cpu(void **unused) {
    (void)unused;
    kn_session *twin = kn_session_from_graph(noise(), NULL, &why);
    EXPECT_OK(session = kn_session_from_graph(noise(), &on_gpu, &why));
    for (int run = 0; run < 4; run++) {
        kn_result *want = kn_session_run(twin, LISTED(F32("p", KN_SCALAR, 0.5F)), &why);
        expect_output(kn_session_run(session, LISTED(F32("p", KN_SCALAR, 0.5F)), &why), NULL, *kn_result_at(want, 0));
        kn_result_free(want);
    }
    kn_session_free(twin);
}

/* ---- A model with weights, something to prepare, and a workspace: y = (x W)(2 W), for a W that rotates each row ----
 */

static void open_rotations(void) {
    static float rotation[WIDTH][WIDTH];
    for (int i = 0; i < WIDTH; i++) rotation[(i + 1) % WIDTH][i] = 1;
    kn_weights *weights = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(weights, &(kn_tensor){"w", KN_F32, KN_SHAPE(WIDTH, WIDTH), rotation}, &why));

    kn_graph *g = kn_graph_new();
    kn_value w = kn_loaded_parameter(g, "w", KN_F32, KN_SHAPE(WIDTH, WIDTH));
    kn_output("y", kn_matmul(kn_matmul(kn_input(g, "x", KN_F32, KN_SHAPE(2, WIDTH)), w), kn_add(w, w)));
    EXPECT_OK(kn_graph_set_weights(g, weights, &why));
    kn_weights_free(weights);
    compile.matmul = KN_MATMUL_BLAS;
    EXPECT_OK(session = kn_session_from_graph(g, &on_gpu, &why));
}

static kn_tensor counting_from(int first, int64_t rows, float *x) {
    for (int i = 0; i < rows * WIDTH; i++) x[i] = (float)(first + i);
    return (kn_tensor){"x", KN_F32, KN_SHAPE(rows, WIDTH), x};
}

static bool is_rotated(kn_result *result, int first, CUstream stream) {
    const kn_tensor *y = kn_result_at(result, 0);
    float got[MOST_ROWS * WIDTH];
    bool is_right = y != NULL;
    if (y) copy_now(got, y->data, tensor_bytes(y), stream);
    for (int i = 0; y && i < kn_shape_size(y->shape); i++)
        is_right &= got[i] == (float)(2 * (first + i - i % WIDTH + (i + 2) % WIDTH));
    kn_result_free(result);
    return is_right;
}

static bool rotates(int first, int64_t rows, kn_error *error) {
    float x[MOST_ROWS * WIDTH];
    return is_rotated(kn_session_run(session, LISTED(counting_from(first, rows, x)), error), first, NULL);
}

static void programs_share_the_weights_and_a_workspace(void **unused) {
    (void)unused;
    enum { PROGRAMS = 4, SMALL = 64 << 10 };
    on_gpu.most_programs = PROGRAMS;
    open_rotations();
    EXPECT_OK(rotates(0, MOST_ROWS, &why));
    int64_t with_one = emulator_get_live().device_bytes;
    assert_true(with_one > 32 << 20); /* for cuBLAS */

    emulator_reset_counters();
    for (int rows = 2; rows <= PROGRAMS; rows++) EXPECT_OK(rotates(rows, rows, &why));
    assert_true(emulator_get_counters().bytes_to_device < WEIGHT_BYTES);
    assert_true(emulator_get_live().device_bytes < with_one + (PROGRAMS - 1) * (int64_t)(WEIGHT_BYTES + SMALL / 4));

    EXPECT_OK(rotates(0, PROGRAMS + 1, &why)); /* which evicts the largest */
    assert_true(emulator_get_live().device_bytes < 1 << 20);
    for (int run = 0; run < 3; run++) EXPECT_OK(rotates(run, PROGRAMS + 1, &why));
    assert_true(emulator_get_counters().graph_launches > 0);
}

/* All have one workspace, and the last is asked for first. */
static void runs_on_several_streams_take_turns(void **unused) {
    (void)unused;
    enum { RUNS = 6 };
    open_rotations();
    for (int rows = 3; rows >= 2; rows--) EXPECT_OK(rotates(0, rows, &why));

    float x[RUNS][3 * WIDTH];
    kn_tensor inputs[RUNS];
    kn_request_options requests[RUNS];
    for (int i = 0; i < RUNS; i++) {
        inputs[i] = counting_from(i, 2 + i % 2, x[i]);
        inputs[i].data = on_device(&inputs[i], NULL);
        requests[i] = (kn_request_options){.size = sizeof *requests, .stream = new_stream(), .allocate = on_device};
    }

    emulator_reset_counters();
    kn_result *results[RUNS];
    for (int i = 0; i < RUNS; i++) results[i] = kn_session_run_with(session, 1, &inputs[i], &requests[i], &why);
    assert_int_equal(emulator_get_counters().synchronizations, 0);

    assert_true(is_rotated(results[RUNS - 1], RUNS - 1, requests[RUNS - 1].stream));
    for (int i = 0; i < RUNS - 1; i++) assert_true(is_rotated(results[i], i, requests[RUNS - 1].stream));
    for (int i = 0; i < RUNS; i++) cuStreamDestroy_v2(requests[i].stream);
}

static void *rotate_often(void *number) {
    enter_gpu();
    for (int run = 0; run < 30; run++)
        if (!rotates(1000 * *(int *)number + run, 2 + run % 3, NULL)) return NULL;
    return number;
}

static void threads_run_at_once(void **unused) {
    (void)unused;
    open_rotations();
    pthread_t threads[THREADS];
    int numbers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, rotate_often, &numbers[i]), 0);
    }

    int successes = 0;
    for (int i = 0; i < THREADS; i++) {
        void *answer = NULL;
        successes += pthread_join(threads[i], &answer) == 0 && answer;
    }
    assert_int_equal(successes, THREADS);
    assert_int_equal(kn_session_compilations(session), 3);
    assert_true(emulator_get_live().device_bytes < THREADS * (int64_t)(32 << 20) + (1 << 20));
}

static void *no_memory(const kn_tensor *output, void *context) {
    (void)output;
    return context;
}

static void a_failed_run_leaves_the_session_whole(void **unused) {
    (void)unused;
    open_rotations();
    EXPECT_OK(rotates(0, 2, &why));
    float x[2 * WIDTH];
    kn_tensor input = counting_from(7, 2, x);
    for (int nth = 1, is_past_the_end = 0; !is_past_the_end; nth++) {
        emulator_fail_call(nth);
        kn_result *result = kn_session_run(session, 1, &input, &why);
        is_past_the_end = emulator_failure_is_pending();
        emulator_fail_call(0);
        assert_true(result ? is_rotated(result, 7, NULL) : why.status == KN_ERROR_MEMORY);
        EXPECT_OK(rotates(nth, 2, &why));
    }

    kn_request_options request = KN_REQUEST_DEFAULTS;
    request.allocate = no_memory;
    expect_error(kn_session_run_with(session, 1, &input, &request, &why), KN_ERROR_MEMORY, "for output \"y\"");
}

static void a_stream_needs_a_gpu(void **unused) {
    (void)unused;
    compile.device = KN_DEVICE_CPU;
    open_model(MODEL("scaled"));
    expect_error(run_on_device(0, NULL, CU_STREAM_LEGACY), KN_ERROR_INVALID, "a stream needs a session that compiles");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, finish)

int main(void) {
    enter_gpu();
    const struct CMUnitTest tests[] = {
        TEST(tensors_of_any_size_are_on_either_side), TEST(values_on_the_device_decide_shapes),
        TEST(random_numbers_are_those_of_the_cpu),    TEST(programs_share_the_weights_and_a_workspace),
        TEST(runs_on_several_streams_take_turns),     TEST(threads_run_at_once),
        TEST(a_failed_run_leaves_the_session_whole),  TEST(a_stream_needs_a_gpu)};
    return RUN_IN_SCRATCH(tests);
}
