/* Bindings on memory of the emulated GPU, which the host cannot touch without a crash. */
#include "tests/cuda/caller.h"
#include "tests/files/scratch.h"

/* DLTensor, as dlpack.h declares it. */
typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

enum { CUDA = 2, PINNED = 3, MANAGED = 13 };

static const float numbers[] = {1, 2, 3, 4, 5, 6, 7, 8};
static kn_runner *runner;
static kn_binding *binding;
static float *x, *y; /* on the device */

static void start(kn_graph *g) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.device = KN_DEVICE_CUDA;
    kn_program *program = kn_compile(g, &options, &why);
    EXPECT_OK(binding = kn_binding_new(runner = kn_runner_new(program, NULL, &why), NULL, &why));
    kn_program_free(program);
    kn_graph_free(g);
    x = uploaded(numbers, sizeof numbers);
    y = uploaded(numbers, sizeof numbers);
}

static void start_squares(void) {
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_square(kn_input(g, "x", KN_F32, KN_SHAPE(2, 3))));
    start(g);
}

static int finish(void **unused) {
    (void)unused;
    kn_binding_free(binding);
    kn_runner_free(runner);
    free_device_memory(x);
    free_device_memory(y);
    return emulator_get_live().allocations || emulator_get_counters().complaints;
}

static DLTensor matrix(void *data, int device_type) {
    static const int64_t shape[] = {2, 3};
    return (DLTensor){data, device_type, 0, 2, 2, 32, 1, shape, NULL, 0};
}

static bool bind_dl(const char *name, DLTensor t) {
    return kn_bind_dlpack(binding, *name == 'x' ? KN_INPUTS : KN_OUTPUTS, name, &t, &why);
}

static bool bind_plain(kn_role role, kn_tensor t) { return kn_bind(binding, role, &t, &why); }

static void expect_y(CUstream stream, const float *want) {
    float got[8];
    copy_now(got, y, sizeof got, stream);
    assert_memory_equal(got, want, sizeof got);
}

static void a_run_on_a_stream_neither_copies_nor_waits(void **unused) {
    (void)unused;
    start_squares();
    CUstream stream = new_stream();
    EXPECT_OK(kn_runner_set_stream(runner, stream, &why) && bind_dl("x", matrix(x, CUDA)) &&
              bind_dl("y", matrix(y, MANAGED)));

    emulator_reset_counters();
    for (int run = 0; run < 3; run++) EXPECT_OK(kn_binding_run(binding, &why));
    assert_int_equal(emulator_get_counters().synchronizations, 0);
    expect_y(stream, (float[]){1, 4, 9, 16, 25, 36, 7, 8});

    emulator_counters counted = emulator_get_counters();
    assert_int_equal(counted.bytes_to_device + counted.bytes_within_device, 0);
    assert_int_equal(counted.bytes_to_host, sizeof numbers); /* the test's own copy */
    assert_ptr_equal(kn_binding_output(binding, "y")->data, y);
    cuStreamDestroy_v2(stream);
}

static void host_and_device_tensors_mix(void **unused) {
    (void)unused;
    start_squares();
    DLTensor shifted = matrix(x, CUDA);
    shifted.byte_offset = sizeof(float);
    EXPECT_OK(bind_dl("x", shifted) && kn_binding_run(binding, &why));
    assert_memory_equal(kn_binding_output(binding, "y")->data, ((float[]){4, 9, 16, 25, 36, 49}), 24);

    DLTensor transposed = matrix(NULL, PINNED);
    transposed.strides = (int64_t[]){1, 2};
    assert_int_equal(cuMemAllocHost_v2(&transposed.data, sizeof numbers), 0);
    memcpy(transposed.data, numbers, sizeof numbers);
    EXPECT_OK(bind_dl("x", transposed) && bind_dl("y", matrix(y, CUDA)) && kn_binding_run(binding, &why));
    expect_y(NULL, (float[]){1, 9, 25, 4, 16, 36, 7, 8});
    cuMemFreeHost(transposed.data);

    char *odd = (char *)x + 1;
    copy_now(odd, numbers + 2, 24, NULL);
    EXPECT_OK(bind_plain(KN_INPUTS, (kn_tensor){"x", KN_F32, KN_SHAPE(2, 3), odd}) && kn_binding_run(binding, &why));
    expect_y(NULL, (float[]){9, 16, 25, 36, 49, 64, 7, 8});
}

static void what_the_device_cannot_do_is_named(void **unused) {
    (void)unused;
    start_squares();
    DLTensor t = matrix(x, CUDA);
    t.strides = (int64_t[]){1, 2};
    expect_error(bind_dl("x", t), KN_ERROR_UNSUPPORTED,
                 "input \"x\" is in a GPU's memory, where it has to be row-major");
    t.strides = (int64_t[]){3, 1};
    EXPECT_OK(bind_dl("x", t));
    t.device_id = 1;
    expect_error(bind_dl("x", t), KN_ERROR_INVALID, "\"x\" is on GPU 1");

    EXPECT_OK(bind_dl("y", matrix(x + 2, CUDA)));
    expect_error(kn_binding_run(binding, &why), KN_ERROR_INVALID, "output \"y\" overlaps input \"x\"");
}

static void lengths_come_from_the_shapes(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value n = kn_length(g, "n", 0, 8);
    kn_output("y", kn_square(kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(8), &n)));
    start(g);

    EXPECT_OK(bind_plain(KN_INPUTS, (kn_tensor){"x", KN_F32, KN_SHAPE(3), x}) &&
              bind_plain(KN_OUTPUTS, (kn_tensor){"y", KN_F32, KN_SHAPE(3), y}) && kn_binding_run(binding, &why));
    expect_y(NULL, (float[]){1, 4, 9, 4, 5, 6, 7, 8});

    expect_error(bind_plain(KN_INPUTS, (kn_tensor){"n", KN_I64, KN_SCALAR, x}), KN_ERROR_UNSUPPORTED,
                 "input \"n\" is a length");
    expect_error(bind_plain(KN_OUTPUTS, (kn_tensor){"y.shape", KN_I64, KN_SHAPE(1), x}), KN_ERROR_UNSUPPORTED,
                 "output \"y.shape\" is a shape");
}

static void an_integer_on_the_device_may_decide_a_size(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value all = kn_square(kn_input(g, "x", KN_F32, KN_SHAPE(8)));
    kn_output("y", kn_with_length(all, 0, kn_input(g, "count", KN_I64, KN_SCALAR)));
    start(g);

    void *count = uploaded(&(int64_t){2}, sizeof(int64_t));
    EXPECT_OK(bind_plain(KN_INPUTS, (kn_tensor){"x", KN_F32, KN_SHAPE(8), x}) &&
              bind_plain(KN_INPUTS, (kn_tensor){"count", KN_I64, KN_SCALAR, count}) &&
              bind_plain(KN_OUTPUTS, (kn_tensor){"y", KN_F32, KN_SHAPE(8), y}) && kn_binding_run(binding, &why));
    assert_int_equal(kn_binding_output(binding, "y")->shape.dims[0], 2);
    expect_y(NULL, (float[]){1, 4, 3, 4, 5, 6, 7, 8});
    free_device_memory(count);
}

int main(void) {
    enter_gpu();
    const struct CMUnitTest tests[] = {cmocka_unit_test_teardown(a_run_on_a_stream_neither_copies_nor_waits, finish),
                                       cmocka_unit_test_teardown(host_and_device_tensors_mix, finish),
                                       cmocka_unit_test_teardown(what_the_device_cannot_do_is_named, finish),
                                       cmocka_unit_test_teardown(lengths_come_from_the_shapes, finish),
                                       cmocka_unit_test_teardown(an_integer_on_the_device_may_decide_a_size, finish)};
    return RUN_IN_SCRATCH(tests);
}
