/* Arguments by name, and DLPack tensors. */
#include "tests/program/programs.h"

/* DLTensor, as dlpack.h declares it. */
typedef struct {
    void *data;
    struct {
        int32_t device_type, device_id;
    } device;
    int32_t ndim;
    struct {
        uint8_t code, bits;
        uint16_t lanes;
    } dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

static kn_runner *runner;
static kn_binding *binding;
static kn_error error;
static int64_t two_by_three[] = {2, 3};
static float a[6] = {1, 2, 3, 4, 5, 6}, b[6] = {10, 20, 30, 40, 50, 60}, y[12];

static int set_up(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value first = kn_input(g, "a", KN_F32, KN_SHAPE(2, 3));
    kn_output("total", kn_sum(kn_output("y", kn_sub(kn_input(g, "b", KN_F32, KN_SHAPE(2, 3)), first))));
    runner = runner_for(g, OPTIONS);
    binding = kn_binding_new(runner, "run", NULL);
    kn_graph_free(g);
    memset(y, 0, sizeof y);
    return !binding;
}

static int tear_down(void **state) {
    (void)state;
    kn_binding_free(binding);
    kn_runner_free(runner);
    return allocations_alive() != 0;
}

static bool bind_matrix(kn_role role, const char *name, const void *data) {
    return kn_bind(binding, role, &(kn_tensor){name, KN_F32, KN_SHAPE(2, 3), data}, &error);
}

static DLTensor dl_matrix(void *data, int64_t *strides, uint64_t offset) {
    return (DLTensor){data, {1, 0}, 2, {2, 32, 1}, two_by_three, strides, offset};
}

static bool bind_dl(kn_role role, const char *name, DLTensor t) {
    return kn_bind_dlpack(binding, role, name, &t, &error);
}

static void expect_failure(bool ok, const char *part) {
    assert_false(ok);
    expect_part(error.message, part);
}

static void expect_run_gives(int count, const double *values) {
    assert_true(kn_binding_run(binding, &error));
    for (int i = 0; i < count; i++) assert_float_equal(y[i], values[i], 0);
}

static void names_decide_and_later_runs_allocate_nothing(void **state) {
    (void)state;
    float changing[6] = {0};
    assert_null(kn_binding_output(binding, "total"));
    assert_true(bind_matrix(KN_OUTPUTS, "y", y) && bind_matrix(KN_INPUTS, "b", b) &&
                bind_matrix(KN_INPUTS, "a", changing));
    expect_run_gives(NUMBERS(10, 20, 30, 40, 50, 60));
    long before = allocations_so_far();
    memcpy(changing, a, sizeof a);
    expect_run_gives(NUMBERS(9, 18, 27, 36, 45, 54));
    assert_int_equal(allocations_so_far(), before);
    assert_float_equal(*(const float *)kn_binding_output(binding, "total")->data, 189, 0);
    assert_ptr_equal(kn_binding_output(binding, "y")->data, y);
}

static void mistakes_are_named(void **state) {
    (void)state;
    expect_failure(kn_binding_new(runner, "train", &error), "no entry \"train\"");
    expect_failure(kn_bind(NULL, KN_INPUTS, NULL, &error), "no entry \"train\"");
    assert_true(bind_matrix(KN_INPUTS, "a", a));
    expect_failure(kn_binding_run(binding, &error), "input \"b\" is not bound");
    expect_failure(bind_matrix(KN_INPUTS, "y", y), "no input \"y\"");
    expect_failure(bind_matrix(KN_STATES, "a", y), "only inputs and outputs");
    expect_failure(bind_matrix(KN_INPUTS, "a", NULL), "input \"a\" is NULL");
    expect_failure(kn_bind(binding, KN_INPUTS, &(kn_tensor){"a", KN_F32, KN_SHAPE(3, 2), b}, &error),
                   "input \"a\" is f32[2,3], but was given f32[3,2]");
    expect_failure(kn_bind(binding, KN_OUTPUTS, &(kn_tensor){"y", KN_I32, KN_SHAPE(2, 3), y}, &error),
                   "given i32[2,3]");
    expect_failure(kn_bind(binding, KN_INPUTS, &(kn_tensor){"a", KN_F32, {.rank = 99}, b}, &error), "no valid type");
    assert_true(bind_matrix(KN_INPUTS, "b", y + 5) && bind_matrix(KN_OUTPUTS, "y", y));
    expect_failure(kn_binding_run(binding, &error), "output \"y\" overlaps input \"b\"");
    assert_true(bind_matrix(KN_INPUTS, "b", y + 6));
    expect_run_gives(NUMBERS(-1, -2, -3, -4, -5, -6));
}

static void dlpack_strides_are_followed(void **state) {
    (void)state;
    assert_true(bind_dl(KN_INPUTS, "a", dl_matrix(a, (int64_t[]){1, 2}, 0)));
    assert_true(bind_dl(KN_INPUTS, "b", dl_matrix(b, (int64_t[]){0, -1}, 5 * sizeof(float))));
    assert_true(bind_dl(KN_OUTPUTS, "y", dl_matrix(y, (int64_t[]){4, 1}, sizeof(float))));
    expect_run_gives(NUMBERS(0, 59, 47, 35, 0, 58, 46, 34, 0));
    _Alignas(float) char misaligned[sizeof b + 1];
    memcpy(misaligned + 1, b, sizeof b);
    assert_true(bind_dl(KN_INPUTS, "a", dl_matrix(a, NULL, 0)) &&
                bind_dl(KN_INPUTS, "b", dl_matrix(misaligned, NULL, 1)));
    assert_true(bind_dl(KN_OUTPUTS, "y", dl_matrix(y, (int64_t[]){3, 1}, 0)));
    expect_run_gives(NUMBERS(9, 18, 27, 36, 45, 54));
    assert_ptr_equal(kn_binding_output(binding, "y")->data, y);
}

static void dlpack_types_and_devices_are_checked(void **state) {
    (void)state;
    const struct {
        uint8_t code, bits;
        const char *message;
    } types[] = {{0, 8, "given i8["},     {1, 64, "given u64["}, {2, 16, "given f16["},    {4, 16, "given bf16["},
                 {5, 128, "given c128["}, {6, 8, "given bool["}, {2, 8, "that Kiln lacks"}};
    for (int i = 0; i < COUNT_OF(types); i++) {
        DLTensor t = dl_matrix(a, NULL, 0);
        t.dtype.code = types[i].code;
        t.dtype.bits = types[i].bits;
        expect_failure(bind_dl(KN_INPUTS, "a", t), types[i].message);
    }
    DLTensor t = dl_matrix(a, NULL, 0);
    t.ndim = KN_MAX_RANK + 1;
    expect_failure(bind_dl(KN_INPUTS, "a", t), "dimensions");
    t.device.device_type = 2;
    expect_failure(bind_dl(KN_INPUTS, "a", t), "\"a\" is in a GPU's memory, but the program was compiled for the CPU");
    t.device.device_type = 10;
    expect_failure(bind_dl(KN_INPUTS, "a", t), "not in CPU or CUDA memory");
    expect_failure(bind_dl(KN_OUTPUTS, "y", dl_matrix(y, (int64_t[]){0, 1}, 0)), "stride of 0");
}

#define WITH_A_BINDING(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {WITH_A_BINDING(names_decide_and_later_runs_allocate_nothing),
                                       WITH_A_BINDING(mistakes_are_named), WITH_A_BINDING(dlpack_strides_are_followed),
                                       WITH_A_BINDING(dlpack_types_and_devices_are_checked)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
