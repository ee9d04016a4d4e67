/* The kiln program with --device cuda, on the emulated driver, against its own results on the CPU. */
#include "tests/cli/shell.h"
#include "tests/cuda/emulator/control.h"
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 20, HIDDEN = 256, BATCH_BYTES = 8 * (2 * sizeof(float) + sizeof(int64_t)) };

#define RUN "kiln run m/floats.onnx -i m/data.safetensors "
#define TRAIN                                                                                                          \
    "kiln train net.kiln --of logits --loss cross_entropy --label y --data data.safetensors --optimizer sgd "          \
    "--momentum 0.9 --clip 1 "

static int set_up(void **state) {
    if (enter_folder(state)) return -1;
    shell(0, "ln -s '" SOURCE_DIR "/tests/cli/lora' m");
    kn_graph *g = kn_graph_new();
    kn_set_training(g, true);
    kn_value hidden = kn_linear(kn_input(g, "x", KN_F32, KN_SHAPE(8, 2)), "hidden", HIDDEN);
    kn_output("logits", kn_linear(kn_dropout(kn_tanh(kn_batch_norm(hidden, "norm", 1e-5, 0.1)), 0.1), "head", 2));
    save_graph(g, "net.kiln");

    float x[ROWS][2];
    int64_t y[ROWS];
    uint64_t seed = 1;
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < 2; j++) x[i][j] = (float)(2 * next_unit(&seed) - 1);
        y[i] = x[i][0] > x[i][1];
    }
    SAVE("data.safetensors", {"x", KN_F32, KN_SHAPE(ROWS, 2), x}, {"y", KN_I64, KN_SHAPE(ROWS), y});
    return setenv("LD_LIBRARY_PATH", BUILD_DIR "/tests/cuda/emulator", 1) ||
           setenv("KILN_EMULATOR_COUNTERS", "counters", 1);
}

static emulator_counters counters_of(const char *command) {
    remove("counters");
    shell(0, command);
    emulator_counters counters = {0};
    FILE *file = fopen("counters", "rb");
    assert_true(file && fread(&counters, sizeof counters, 1, file) == 1);
    if (file) fclose(file);
    assert_int_equal(counters.complaints, 0);
    return counters;
}

static void expect_close_files(const char *first, const char *second, double tolerance) {
    kn_weights *a = kn_weights_new(0), *b = kn_weights_new(0);
    assert_true(kn_weights_load(a, first, NULL) && kn_weights_load(b, second, NULL));
    assert_true(kn_weights_count(a) > 0 && kn_weights_count(a) == kn_weights_count(b));
    for (int i = 0; i < kn_weights_count(a); i++) {
        const kn_tensor *x = kn_weights_at(a, i), *y = kn_weights_find(b, x->name);
        for (int64_t at = 0; at < number_count(x); at++)
            if (!(fabs(get_number(x, at) - get_number(y, at)) <= tolerance))
                fail_msg("%s[%d] is %g and %g", x->name, (int)at, get_number(x, at), get_number(y, at));
    }
    kn_weights_free(a);
    kn_weights_free(b);
}

static double number_after(const char *words) {
    expect_text(printed, words);
    return strtod(strstr(printed, words) + strlen(words), NULL);
}

static void devices_are_spelled_in_few_ways(void **state) {
    (void)state;
    shell(0, RUN "--device CPU -o cpu.safetensors");
    assert_true(counters_of(RUN "--device Cuda:0 --matmul generated -o gpu.safetensors").kernels_run > 0);
    expect_close_files("cpu.safetensors", "gpu.safetensors", 1e-5);

    expect_complaint(2, RUN "--device gpu", "or cuda for an NVIDIA GPU, not \"gpu\"");
    expect_complaint(2, RUN "--device cuda:1", "set CUDA_VISIBLE_DEVICES=1");
    expect_complaint(2, RUN "--device cuda:", "not \"cuda:\"");
    expect_complaint(1, RUN "--device cuda --mode reference", "runs only on the CPU");
}

static void tf32_is_used_only_when_asked_for(void **state) {
    (void)state;
    emulator_counters exact = counters_of(RUN "--device cuda --matmul blas");
    assert_true(exact.gemms_32f > 0 && !exact.gemms_tf32);
    assert_true(counters_of(RUN "--device cuda --matmul blas --precision tf32").gemms_tf32 > 0);
}

static void only_running_needs_a_gpu(void **state) {
    (void)state;
    expect_complaint(1, "KILN_EMULATOR_NO_GPU=1 " RUN "--device cuda", "there is no GPU");
    expect_complaint(1, "KILN_EMULATOR_NO_GPU=1 kiln check m --device cuda", "there is no GPU");
    expect_complaint(1, "KILN_EMULATOR_MEMORY=1000 " RUN "--device cuda", "too little memory");
    shell(0, "KILN_EMULATOR_NO_GPU=1 kiln show net.kiln --device cuda --stage asm >ptx && grep -q '[.]entry' ptx");
}

static void bench_times_the_reference_on_the_cpu(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_exp(kn_tanh(kn_input(g, "x", KN_F32, KN_SHAPE(8)))));
    save_graph(g, "small.kiln");
    assert_true(counters_of("kiln bench small.kiln --device cuda --mode reference --json").graph_launches > 0);
    expect_text(printed, "\"device\": \"cuda\", \"reference_us\": ");
}

static void training_follows_the_cpu_and_checkpoints_cross(void **state) {
    (void)state;
    shell(0, TRAIN "--epochs 3 --validate data.safetensors -o cpu.safetensors");
    double loss = number_after("epoch 3/3  loss "), validation = number_after("validation loss ");
    shell(0, TRAIN "--epochs 3 --validate data.safetensors -o gpu.safetensors --device cuda");
    assert_float_equal(number_after("epoch 3/3  loss "), loss, 1e-5);
    assert_float_equal(number_after("validation loss "), validation, 1e-5);
    expect_close_files("cpu.safetensors", "gpu.safetensors", 1e-5);

    shell(0, TRAIN "--steps 2 --checkpoint saved");
    shell(0, TRAIN "--steps 7 --checkpoint saved --device cuda");
    expect_text(printed, "resuming from saved after 2 steps");
    shell(0, TRAIN "--epochs 3 --checkpoint saved -o mixed.safetensors");
    expect_text(printed, "resuming from saved after 7 steps");
    expect_close_files("cpu.safetensors", "mixed.safetensors", 1e-5);
}

/* An epoch has three steps and three batches to validate. A single bias has more bytes than they fetch. */
static void a_step_moves_only_its_batch_and_its_loss(void **state) {
    (void)state;
    emulator_counters one = counters_of(TRAIN "--device cuda --validate data.safetensors --epochs 1 -o w.safetensors");
    emulator_counters two = counters_of(TRAIN "--device cuda --validate data.safetensors --epochs 2 -o w.safetensors");
    assert_in_range(two.bytes_to_device - one.bytes_to_device, 4 * BATCH_BYTES, 7 * BATCH_BYTES);
    assert_in_range(two.bytes_to_host - one.bytes_to_host, 6 * sizeof(float), HIDDEN * sizeof(float) - 1);
    assert_true(one.bytes_to_host > HIDDEN * (int64_t)sizeof(float));
}

#define LORA                                                                                                           \
    "kiln train m/four_bits.onnx --of y --label t --loss mse --data m/data.safetensors --batch 16 --lora 2 "           \
    "--lora-on 'first.*' --rate 0.02 --epochs 2 "

static void adapters_train_beside_quantised_weights(void **state) {
    (void)state;
    shell(0, LORA "-o cpu.onnx && " LORA "--device cuda -o gpu.onnx");
    shell(0, "for d in cpu gpu; do kiln run $d.onnx -i m/data.safetensors -o $d.safetensors || exit; done");
    expect_close_files("cpu.safetensors", "gpu.safetensors", 1e-4);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(devices_are_spelled_in_few_ways),
                                       cmocka_unit_test(tf32_is_used_only_when_asked_for),
                                       cmocka_unit_test(only_running_needs_a_gpu),
                                       cmocka_unit_test(bench_times_the_reference_on_the_cpu),
                                       cmocka_unit_test(training_follows_the_cpu_and_checkpoints_cross),
                                       cmocka_unit_test(a_step_moves_only_its_batch_and_its_loss),
                                       cmocka_unit_test(adapters_train_beside_quantised_weights)};
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
