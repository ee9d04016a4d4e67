/* kiln train --lora and its schedules, on the models of write_lora.py. */
#include "tests/cli/shell.h"
#include <stdio.h>
#include <stdlib.h>

#define TASK "--of y --label t --loss mse --data m/data.safetensors --batch 64 "
#define LORA TASK "--lora 2 --lora-alpha 4 --lora-on 'first.*' --rate 0.02 "

static int set_up(void **state) {
    if (enter_folder(state)) return -1;
    shell(0, "ln -s '" SOURCE_DIR "/tests/cli/lora' m");
    return 0;
}

static double loss_of(const char *model) {
    char command[256];
    snprintf(command, sizeof command, "kiln run %s -i m/data.safetensors -o y.safetensors", model);
    shell(0, command);

    kn_weights *both = kn_weights_new(0);
    assert_true(kn_weights_load(both, "y.safetensors", NULL) && kn_weights_load(both, "m/data.safetensors", NULL));
    const kn_tensor *y = kn_weights_find(both, "y"), *t = kn_weights_find(both, "t");
    double sum = 0, count = (double)number_count(y);
    for (int64_t i = 0; i < number_count(y); i++) sum += pow(get_number(y, i) - get_number(t, i), 2);
    kn_weights_free(both);
    return sum / count;
}

static double last_validation_loss(void) {
    const char *last = NULL;
    for (const char *at = printed; (at = strstr(at, "validation loss ")); at++) last = at;
    assert_non_null(last);
    return strtod(last + strlen("validation loss "), NULL);
}

static void expect_merged_file_learns(const char *model, const char *output) {
    char path[64], command[512];
    snprintf(path, sizeof path, "m/%s.onnx", model);
    double before = loss_of(path);

    snprintf(command, sizeof command, "kiln train %s " LORA "--epochs 200 --validate m/data.safetensors -o %s", path,
             output);
    shell(0, command);
    expect_text(complained, "adapting 1 weight; 192 numbers are trained");
    double trained = last_validation_loss();
    assert_true(trained < before / 4);
    assert_true(fabs(loss_of(output) - trained) < 1e-2 * trained + 1e-9);
}

static void the_saved_model_is_the_one_that_was_trained(void **state) {
    (void)state;
    const char *models[] = {"floats", "gemm", "dequantized", "dynamic", "four_bits"};
    for (size_t i = 0; i < sizeof models / sizeof *models; i++) expect_merged_file_learns(models[i], "new.onnx");
    expect_merged_file_learns("floats", "new.kiln");
    expect_merged_file_learns("dequantized", "new.kiln");
}

static void a_float_model_keeps_its_form(void **state) {
    (void)state;
    shell(0, "kiln train m/floats.onnx " LORA "-o new.onnx && test $(wc -c <new.onnx) = $(wc -c <m/floats.onnx)");
    shell(0, "kiln train m/floats.onnx " LORA "--epochs 3 -o w.safetensors && "
             "kiln run m/floats.onnx --weights w.safetensors -i m/data.safetensors");
}

static void training_resumes_with_its_schedule(void **state) {
    (void)state;
#define SCHEDULED "kiln train m/floats.onnx " LORA "--warmup 2 "
    shell(0, SCHEDULED "--epochs 6 -o whole.onnx");
    shell(0, SCHEDULED "--epochs 1 --checkpoint c -o first.onnx && cmp first.onnx m/floats.onnx"); /* at a rate of 0 */
    shell(0, SCHEDULED "--epochs 6 --checkpoint c -o parts.onnx && cmp whole.onnx parts.onnx");
    shell(0, SCHEDULED "--epochs 6 --schedule cosine -o cosine.onnx && ! cmp -s whole.onnx cosine.onnx");
    expect_complaint(1, SCHEDULED "--lora 3 --epochs 7 --checkpoint c", "cannot be resumed");
}

static void mistakes_are_named(void **state) {
    (void)state;
    expect_complaint(2, "kiln train m/floats.onnx " TASK "--lora-on y.weight", "need --lora");
    expect_complaint(1, "kiln train m/floats.onnx " TASK "--lora 2 --lora-on nothing", "\"nothing\" matches no weight");
    expect_complaint(2, "kiln train m/dequantized.onnx " LORA "-o w.safetensors", "-o needs a model");
    expect_complaint(1, "kiln train m/floats.onnx " TASK "--schedule cosine --warmup 5", "must be more than");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_saved_model_is_the_one_that_was_trained), cmocka_unit_test(a_float_model_keeps_its_form),
        cmocka_unit_test(training_resumes_with_its_schedule), cmocka_unit_test(mistakes_are_named)};
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
