/* How programs use the emulated driver: what they copy, launch and wait for, and what is left after a failure. */
#include "runtime/cuda/device.h"
#include "tests/cuda/emulator/control.h"
#include "tests/files/scratch.h"
#include "tests/support/expect.h"
#include <kiln/debug.h>

enum { WIDTH = 64, ROWS = 8, ELEMENTS = ROWS * WIDTH, BYTES = ELEMENTS * sizeof(float) };

static kn_cuda_failure failure;
static const kn_cuda_device *device; /* entered for the whole of this program */

static kn_program *compiled(const kn_graph *g, kn_device where) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.device = where;
    return kn_compile(g, &options, &why);
}

static kn_runner *runner_of(const kn_graph *g, kn_device where, kn_weights *weights) {
    kn_program *program = compiled(g, where);
    kn_runner *runner = kn_runner_new(program, weights, &why);
    kn_program_free(program);
    return runner;
}

static kn_value network(kn_graph *g) {
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(ROWS, WIDTH));
    return kn_linear(kn_layer_norm(kn_linear(x, "first", 2048), "norm", 1e-5), "second", WIDTH);
}

static kn_graph *inference(void) {
    kn_graph *g = kn_graph_new();
    kn_output("y", network(g));
    return g;
}

static kn_graph *training(void) {
    kn_graph *g = kn_graph_new();
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.momentum = 0.9;
    kn_sgd(kn_mean(kn_square(kn_output("y", network(g)))), kn_scalar(g, 0.001), &options);
    return g;
}

typedef struct batch {
    float at[ELEMENTS];
} batch;

static batch some_input(int seed) {
    batch x;
    for (int i = 0; i < ELEMENTS; i++) x.at[i] = sinf((float)(i + 7 * seed));
    return x;
}

static bool run_on(kn_runner *runner, const void *x, void *y) { return kn_run(runner, &x, &y, &why); }

static batch result_of(kn_runner *runner, int seed) {
    batch x = some_input(seed), y;
    EXPECT_OK(run_on(runner, &x, &y));
    return y;
}

static void expect_near(batch a, batch b) {
    for (int i = 0; i < ELEMENTS; i++) assert_true(fabsf(a.at[i] - b.at[i]) <= 1e-4F);
}

static void *on_device(size_t bytes) {
    kn_cuda_pointer pointer;
    assert_true(kn_cuda_allocate(device, &pointer, (int64_t)bytes, "a test", &failure));
    return kn_cuda_as_pointer(pointer);
}

static void release(void *pointer) { device->cuMemFree_v2(kn_cuda_address(pointer)); }

static void copy_on(void *stream, void *to, const void *from, size_t bytes) {
    assert_true(kn_cuda_copy_now(device, kn_cuda_address(to), kn_cuda_address(from), (int64_t)bytes, stream, &failure));
}

/* ---- Traffic ---- */

static void a_step_is_one_graph_and_moves_only_its_arguments(void **state) {
    (void)state;
    kn_graph *g = training();
    kn_runner *gpu = runner_of(g, KN_DEVICE_CUDA, NULL), *cpu = runner_of(g, KN_DEVICE_CPU, NULL);
    expect_near(result_of(gpu, 0), result_of(cpu, 0));

    emulator_reset_counters();
    for (int step = 1; step <= 3; step++) expect_near(result_of(gpu, step), result_of(cpu, step));
    emulator_counters c = emulator_get_counters();
    assert_int_equal(c.graph_launches, 3);
    assert_int_equal(c.kernel_launches, 0);
    assert_int_equal(c.synchronizations, 3);
    assert_int_equal(c.bytes_to_device, 3 * BYTES);
    assert_in_range(c.bytes_to_host, 3 * BYTES, 3 * (BYTES + KN_CUDA_ALIGNMENT));

    kn_runner_free(gpu);
    kn_runner_free(cpu);
    kn_graph_free(g);
}

static void device_memory_runs_on_the_callers_stream_without_waiting(void **state) {
    (void)state;
    kn_graph *g = training();
    kn_runner *gpu = runner_of(g, KN_DEVICE_CUDA, NULL), *cpu = runner_of(g, KN_DEVICE_CPU, NULL);
    void *x = on_device(BYTES), *y = on_device(BYTES), *streams[2];
    for (int i = 0; i < 2; i++) assert_true(kn_cuda_new_stream(device, &streams[i], &failure));
    batch input = some_input(0), got, want;
    copy_on(NULL, x, &input, BYTES);

    emulator_reset_counters();
    for (int step = 0; step < 4; step++) { /* each has to follow the one before, though on another stream */
        EXPECT_OK(kn_runner_set_stream(gpu, streams[step % 2], &why) && run_on(gpu, x, y));
        want = result_of(cpu, 0);
    }
    emulator_counters c = emulator_get_counters();
    assert_int_equal(c.synchronizations + c.bytes_to_device + c.bytes_to_host + c.bytes_within_device, 0);

    const float *trained = kn_weights_find(kn_runner_weights(gpu), "second.bias")->data;
    assert_true(fabsf(trained[5] - ((const float *)kn_weights_find(kn_runner_weights(cpu), "second.bias")->data)[5]) <
                1e-7F);
    copy_on(streams[1], &got, y, BYTES);
    expect_near(got, want);
    assert_false(kn_runner_set_stream(cpu, streams[0], &why));

    kn_runner_free(gpu);
    kn_runner_free(cpu);
    for (int i = 0; i < 2; i++) device->cuStreamDestroy_v2(streams[i]);
    release(x);
    release(y);
    kn_graph_free(g);
}

/* As for the batches of a data set. Some of them are not aligned for vectors. */
static void addresses_that_keep_changing_still_replay(void **state) {
    (void)state;
    enum { RUNS = 30 };
    kn_graph *g = inference();
    kn_runner *gpu = runner_of(g, KN_DEVICE_CUDA, NULL), *cpu = runner_of(g, KN_DEVICE_CPU, NULL);
    char *all = on_device((size_t)2 * RUNS * (BYTES + 8));
    for (int run = 0; run < RUNS; run++) {
        char *x = all + (size_t)run * (BYTES + 8), *y = x + (size_t)RUNS * (BYTES + 8);
        batch input = some_input(run), got;
        if (run == RUNS - 10) emulator_reset_counters();
        copy_on(NULL, x, &input, BYTES);
        EXPECT_OK(run_on(gpu, x, y));
        copy_on(NULL, &got, y, BYTES);
        expect_near(got, result_of(cpu, run));
    }
    assert_int_equal(emulator_get_counters().graph_launches, 10);

    kn_runner_free(gpu);
    kn_runner_free(cpu);
    release(all);
    kn_graph_free(g);
}

/* ---- Weights and state ---- */

static void runners_on_both_sides_share_one_set(void **state) {
    (void)state;
    kn_graph *step = training(), *predict = inference();
    kn_weights *shared = kn_weights_new(3), *alone = kn_weights_new(3);
    kn_runner *readers[] = {runner_of(predict, KN_DEVICE_CPU, shared), runner_of(predict, KN_DEVICE_CUDA, shared)};
    kn_runner *writers[] = {runner_of(step, KN_DEVICE_CPU, shared), runner_of(step, KN_DEVICE_CUDA, shared)};
    kn_runner *twins[] = {runner_of(step, KN_DEVICE_CPU, alone), runner_of(step, KN_DEVICE_CPU, alone)};
    kn_runner *expected = runner_of(predict, KN_DEVICE_CPU, alone);

    for (int round = 0; round < 6; round++) {
        expect_near(result_of(writers[round % 3 > 0], round), result_of(twins[round % 3 > 0], round));
        kn_tensor bias = {"second.bias", KN_F32, KN_SHAPE(WIDTH), some_input(round).at};
        if (round == 4) EXPECT_OK(kn_weights_set(shared, &bias, &why) && kn_weights_set(alone, &bias, &why));
        if (round != 1) expect_near(result_of(readers[round % 2], 9), result_of(expected, 9));
    }

    for (int i = 0; i < 2; i++) {
        kn_runner_free(readers[i]);
        kn_runner_free(writers[i]);
        kn_runner_free(twins[i]);
    }
    kn_runner_free(expected);
    kn_weights_free(shared);
    kn_weights_free(alone);
    kn_graph_free(step);
    kn_graph_free(predict);
}

static void checkpoints_move_both_ways(void **state) {
    (void)state;
    kn_graph *g = training();
    kn_runner *sides[] = {runner_of(g, KN_DEVICE_CPU, NULL), runner_of(g, KN_DEVICE_CUDA, NULL)};
    kn_runner *steady = runner_of(g, KN_DEVICE_CPU, NULL);
    const char *path = "checkpoint.safetensors";
    for (int step = 0; step < 5; step++) {
        kn_runner *from = sides[step % 2], *to = sides[!(step % 2)];
        expect_near(result_of(from, step), result_of(steady, step));
        EXPECT_OK(kn_checkpoint_save(kn_runner_weights(from), kn_runner_state(from), NULL, path, &why));
        EXPECT_OK(kn_checkpoint_load(kn_runner_weights(to), kn_runner_state(to), NULL, path, &why));
    }

    EXPECT_OK(kn_runner_reset(sides[1], &why) && kn_runner_reset(steady, &why));
    for (int step = 0; step < 2; step++) expect_near(result_of(sides[1], step), result_of(steady, step));
    for (int i = 0; i < 2; i++) kn_runner_free(sides[i]);
    kn_runner_free(steady);
    kn_graph_free(g);
}

static void a_bad_length_changes_no_state(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(100000), (kn_value[]){kn_length(g, "n", 1, 100000)});
    kn_value total = kn_state("total", kn_zeros(g, KN_F32, KN_SCALAR));
    kn_add_assign(total, kn_add(kn_sum(kn_output("y", kn_neg(x))), kn_scalar(g, 100)));
    kn_runner *gpu = runner_of(g, KN_DEVICE_CUDA, NULL);
    int length_at = kn_graph_find(g, KN_INPUTS, "n") && strcmp(kn_graph_name(g, KN_INPUTS, 0), "n") != 0;

    static const int64_t lengths[] = {3, 100001, 2, -1, 0, 1};
    float values[] = {1, 2, 4}, negated[3], want = 0;
    int64_t shape;
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        const void *inputs[2] = {values, values};
        inputs[length_at] = &lengths[i];
        bool is_valid = lengths[i] >= 1 && lengths[i] <= 3;
        assert_int_equal(kn_run(gpu, inputs, (void *[]){negated, &shape}, &why), is_valid);
        if (!is_valid) assert_non_null(strstr(why.message, "\"n\""));
        if (is_valid) want += 101 - (float)(1 << lengths[i]);
        assert_true(*(const float *)kn_weights_find(kn_runner_state(gpu), "total")->data == want);
    }
    kn_runner_free(gpu);
    kn_graph_free(g);
}

/* The emulator fails a kernel that goes beyond a buffer. */
static void a_bad_length_touches_no_buffer_on_the_device(void **state) {
    (void)state;
    enum { LONGEST = 4 };
    kn_graph *g = kn_graph_new();
    kn_value length = kn_length(g, "n", 1, LONGEST);
    kn_output("y", kn_neg(kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(ELEMENTS), &length)));
    kn_runner *gpu = runner_of(g, KN_DEVICE_CUDA, NULL);
    float values[LONGEST] = {1, 2, 3, 4};
    void *x = on_device(sizeof values), *y = on_device(sizeof values);
    copy_on(NULL, x, values, sizeof values);

    int64_t shape, too_long = ELEMENTS, longest = LONGEST;
    assert_false(kn_run(gpu, (const void *[]){&too_long, x}, (void *[]){y, &shape}, &why));
    assert_non_null(strstr(why.message, "\"n\""));
    EXPECT_OK(kn_run(gpu, (const void *[]){&longest, x}, (void *[]){y, &shape}, &why));
    copy_on(NULL, values, y, sizeof values);
    assert_true(values[LONGEST - 1] == -4);

    kn_runner_free(gpu);
    release(x);
    release(y);
    kn_graph_free(g);
}

/* ---- Options ---- */

static void tensor_cores_only_when_asked(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_conv(any_input(g, KN_F32, KN_SHAPE(1, 32, 24, 24)), "conv", 128, KN_SHAPE(3, 3), NULL));
    kn_output("z", kn_linear(any_input(g, KN_F32, KN_SHAPE(256, 256)), "linear", 256));
    tensors want = results_of_run(g, (setting){.stays_on_cpu = true});
    for (kn_precision precision = KN_PRECISION_F32; precision <= KN_PRECISION_TF32; precision++) {
        emulator_reset_counters();
        tensors got = results_of_run(g, (setting){.precision = precision});
        emulator_counters c = emulator_get_counters();
        assert_int_equal(c.gemms_32f, precision == KN_PRECISION_F32);
        assert_int_equal(c.gemms_16bf, precision == KN_PRECISION_BF16 ? 2 : 0);
        assert_int_equal(c.gemms_tf32, precision == KN_PRECISION_TF32 ? 2 : 0);
        EXPECT_OK(results_agree(&want, &got, (double[]){1e-6, 1e-2, 1e-3}[precision], &why));
        free_tensors(&got);
    }
    free_tensors(&want);
    kn_graph_free(g);
}

static bool note_first(const kn_tensor *value, void *seen) {
    *(float *)seen = *(const float *)value->data;
    return true;
}

static void taps_and_profiles_work(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_tap(network(g), "result"));
    float seen = 0;
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.device = KN_DEVICE_CUDA;
    options.profile = true;
    options.tap = note_first;
    options.tap_context = &seen;
    kn_program *program = kn_compile(g, &options, &why);
    kn_runner *gpu = kn_runner_new(program, NULL, &why);

    for (int run = 0; run < 2; run++) {
        float first = result_of(gpu, run).at[0];
        assert_true(first == seen);
    }
    assert_true(kn_program_kernels(program, 0) > 0);
    for (int i = 0; i < kn_program_kernels(program, 0); i++) assert_int_equal(kn_runner_profile(gpu, 0, i)->calls, 2);
    kn_runner_free(gpu);
    kn_program_free(program);
    kn_graph_free(g);
}

static void what_a_gpu_cannot_do_is_refused(void **state) {
    (void)state;
    kn_graph *g = inference();
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.device = KN_DEVICE_CUDA;
    options.flush_denormals = true;
    assert_null(kn_compile(g, &options, &why));
    assert_non_null(strstr(why.message, "flush_denormals"));

    options.flush_denormals = false;
    options.cpu = "x86-64";
    assert_null(kn_compile(g, &options, &why));
    assert_non_null(strstr(why.message, "x86-64"));

    options.cpu = NULL;
    options.mode = KN_REFERENCE;
    assert_null(kn_compile(g, &options, &why));
    assert_non_null(strstr(why.message, "reference mode"));
    kn_graph_free(g);
}

/* ---- Failures ---- */

static void too_little_memory_names_what_and_how_much(void **state) {
    (void)state;
    kn_graph *g = inference();
    emulator_set_memory_size(700 << 10);
    why = (kn_error){0};
    assert_null(runner_of(g, KN_DEVICE_CUDA, NULL));
    emulator_set_memory_size((size_t)8 << 30);
    assert_int_equal(why.status, KN_ERROR_MEMORY);
    assert_non_null(strstr(why.message, "the GPU has too little memory for"));
    assert_non_null(strstr(why.message, "524288 bytes are needed"));
    kn_graph_free(g);
}

static void a_fault_is_an_error_and_saves_no_old_weights(void **state) {
    (void)state;
    kn_graph *g = training();
    kn_runner *gpu = runner_of(g, KN_DEVICE_CUDA, NULL);
    batch y = result_of(gpu, 0), x = some_input(1);
    emulator_fault_next_kernel();
    assert_false(run_on(gpu, &x, &y));
    assert_int_equal(why.status, KN_ERROR_RUN);
    assert_non_null(strstr(why.message, "CUDA_ERROR_ILLEGAL_ADDRESS"));

    assert_false(kn_weights_save(kn_runner_weights(gpu), "lost.safetensors", &why));
    assert_true(isnan(*(const float *)kn_weights_find(kn_runner_weights(gpu), "second.bias")->data));
    emulator_clear_sticky_error();
    kn_runner_free(gpu);
    kn_graph_free(g);
}

static kn_graph *with_everything(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(ROWS, WIDTH)),
             scale = kn_untrained_parameter("scale", kn_ones(g, KN_F32, KN_SHAPE(WIDTH)));
    kn_value y = kn_mul(kn_linear(kn_add(x, kn_constant(g, KN_F32, KN_SHAPE(WIDTH), some_input(1).at)), "layer", WIDTH),
                        kn_exp(scale));
    kn_sgd(kn_sum(kn_output("y", y)), kn_scalar(g, 0.01), NULL);
    return g;
}

/* Either the user gets an error, or the result is right: a graph that cannot be captured is launched instead. */
static bool survives(const kn_graph *g, const batch *want, batch *got) {
    why = (kn_error){0};
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.device = KN_DEVICE_CUDA;
    options.matmul = KN_MATMUL_BLAS;
    options.cache = true;
    options.cache_folder = "cache";
    kn_program *program = kn_compile(g, &options, &why);
    kn_runner *gpu = kn_runner_new(program, NULL, &why);
    batch x = some_input(0);
    bool ok = gpu && run_on(gpu, &x, got) && run_on(gpu, &x, got) &&
              kn_weights_save(kn_runner_weights(gpu), "weights.safetensors", &why);
    if (ok && want) assert_memory_equal(got, want, sizeof *got);
    if (!ok) assert_true(why.status != KN_OK && why.message[0]);

    bool has_failed = !emulator_failure_is_pending();
    emulator_fail_call(0);
    kn_runner_free(gpu);
    kn_program_free(program);
    return has_failed;
}

static void each_call_may_fail(void **state) {
    (void)state;
    kn_graph *g = with_everything();
    batch want, got;
    survives(g, NULL, &want);
    int64_t before = emulator_get_live().objects, nth = 0;
    for (bool has_failed = true; has_failed;) {
        emulator_fail_call(++nth);
        has_failed = survives(g, &want, &got);
        if (emulator_get_live().objects != before) fail_msg("a failure of call %d leaks: %s", (int)nth, why.message);
    }
    assert_true(nth > 50);
    kn_graph_free(g);
}

static int leaves_nothing(void **state) {
    (void)state;
    return emulator_get_live().device_bytes != 0 ||
           emulator_get_live().objects != 2; /* the context, and its stream for weights */
}

static bool is_refused_for(const char *part) {
    kn_graph *g = inference();
    bool is_refused = !compiled(g, KN_DEVICE_CUDA) && why.status == KN_ERROR_UNSUPPORTED && strstr(why.message, part);
    kn_graph_free(g);
    return is_refused && !emulator_get_live().objects;
}

/* Before the device has ever opened. */
static void no_usable_gpu_is_an_error_and_may_be_tried_again(void **state) {
    (void)state;
    emulator_set_no_gpu(true);
    assert_true(is_refused_for("there is no GPU to use"));
    emulator_set_no_gpu(false);

    emulator_set_compute_capability(6, 1);
    assert_true(is_refused_for("compute capability 6.1"));
    emulator_set_compute_capability(8, 7);
    assert_non_null(device = gpu_enter(&failure));
}

int main(void) {
#define TEST(name) cmocka_unit_test_teardown(name, leaves_nothing)
    const struct CMUnitTest tests[] = {TEST(no_usable_gpu_is_an_error_and_may_be_tried_again),
                                       TEST(a_step_is_one_graph_and_moves_only_its_arguments),
                                       TEST(device_memory_runs_on_the_callers_stream_without_waiting),
                                       TEST(addresses_that_keep_changing_still_replay),
                                       TEST(runners_on_both_sides_share_one_set),
                                       TEST(checkpoints_move_both_ways),
                                       TEST(a_bad_length_changes_no_state),
                                       TEST(a_bad_length_touches_no_buffer_on_the_device),
                                       TEST(tensor_cores_only_when_asked),
                                       TEST(taps_and_profiles_work),
                                       TEST(what_a_gpu_cannot_do_is_refused),
                                       TEST(too_little_memory_names_what_and_how_much),
                                       TEST(a_fault_is_an_error_and_saves_no_old_weights),
                                       TEST(each_call_may_fail)};
    setenv("KILN_TEST_DEVICE", "cuda", 1);
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
