/* Whatever Kiln writes or reads is the same as in the "C" locale. with_turkish_locale.sh runs this. */
#include "tests/embedding/workloads.h"
#include "tests/files/scratch.h"
#include <ctype.h>
#include <locale.h>
#include <sys/stat.h>

static void use_odd_locale(void) {
    assert_non_null(setlocale(LC_ALL, ""));
    assert_string_equal(localeconv()->decimal_point, ",");
    assert_int_not_equal(tolower('I'), 'i');
}

static void put_text(const char *path, char *text) {
    EXPECT_OK(text);
    put_file(path, text, strlen(text));
    kn_free(text);
}

static void write_compiled(void) {
    kn_graph *g = classifier(false);
    for (kn_stage stage = KN_STAGE_GRAPH; stage <= KN_STAGE_DOT; stage++)
        put_text((char[]){(char)('0' + stage), '\0'}, kn_show(g, stage, NULL, &why));
    EXPECT_OK(kn_graph_save(g, "g.kiln", &why) &&
              kn_export_entries(1, &(kn_entry){"fIt", g, NULL, 0}, "Iris.o", NULL, &why));
    kn_graph *back = kn_graph_load("g.kiln", &why);
    uint64_t digest = 0;
    EXPECT_OK(back && digest_graph(&digest, back, NULL, &why));
    put_file("results", &digest, sizeof digest);
    kn_graph_free(back);
    kn_graph_free(g);
}

static void write_tensors(void) {
    kn_weights *weights = kn_weights_new(123456789);
    static const float data[1200] = {0.5F};
    kn_progress progress = KN_PROGRESS_DEFAULTS, back = progress;
    progress.step = 1234567;
    progress.loss = 1234.5;
    EXPECT_OK(kn_tensors_save(1, &(kn_tensor){"w", KN_F32, KN_SHAPE(COUNT_OF(data)), data}, "w.NPY", &why) &&
              kn_weights_load(weights, "w.NPY", &why) && kn_checkpoint_save(weights, NULL, &progress, "c", &why) &&
              kn_checkpoint_load(weights, NULL, &back, "c", &why));
    assert_true(back.step == progress.step && back.loss == progress.loss);
    kn_weights_free(weights);
}

/* The names of a recurrent op's activations may be in any case. */
static void write_imported(void) {
    static const char attribute[] = "\x4a\x0bHardSigmoid";
    file_contents file = get_file(MODELS_DIR "opset_9/model.onnx");
    char *name = memmem(file.data, file.size, attribute, strlen(attribute));
    assert_non_null(name);
    for (size_t i = 2; i < strlen(attribute); i++) name[i] &= ~0x20;
    kn_onnx *model = kn_onnx_parse(file.data, file.size, &why);
    kn_graph *g = model ? kn_onnx_import(model, NULL, &why) : NULL;
    EXPECT_OK(g && kn_onnx_save(model, NULL, "saved.onnx", &why));
    put_text("imported", kn_graph_text(g, &why));
    kn_graph_free(g);
    kn_onnx_free(model);
    file_release(&file);
}

static void write_all(const char *folder) {
    assert_true(mkdir(folder, 0700) == 0 && chdir(folder) == 0);
    write_compiled();
    write_tensors();
    write_imported();
    assert_int_equal(chdir(".."), 0);
}

static void files_and_stages_are_the_same(void **state) {
    (void)state;
    write_all("plain");
    use_odd_locale();
    write_all("odd");
    assert_int_equal(system("diff -r plain odd"), 0);
    assert_string_equal(localeconv()->decimal_point, ",");
}

static void messages_have_a_decimal_point(void **state) {
    (void)state;
    use_odd_locale();
    kn_graph *g = kn_graph_new();
    kn_dropout(kn_input(g, "x", KN_F32, KN_SCALAR), 1.5);
    expect_refusal(g, "not 1.5");
    kn_compile_options reference = KN_COMPILE_DEFAULTS;
    reference.mode = KN_REFERENCE;
    assert_int_equal(kn_onnx_check(MODELS_DIR "wrong", &reference, NULL, &why), KN_ONNX_FAIL);
    assert_non_null(strchr(strstr(why.message, "should be"), '.'));
}

static void patterns_know_only_ascii_letters(void **state) {
    (void)state;
    use_odd_locale();
    kn_graph *g = kn_graph_new();
    assert_false(kn_matches(kn_input(g, "\xfd", KN_F32, KN_SCALAR), "[[:lower:]]"));
    assert_true(kn_matches(kn_input(g, "i", KN_F32, KN_SCALAR), "[[:lower:]]"));
    kn_graph_free(g);
}

static void the_command_line_reads_and_writes_points(void **state) {
    (void)state;
    assert_int_equal(system(BUILD_DIR "/kiln grad " SOURCE_DIR "/tests/files/sample.kiln --of y --optimizer sgd"
                                      " --rate 0.375 -o step.kiln && grep -q '0\\.375' step.kiln"),
                     0);
    assert_int_equal(system(BUILD_DIR "/kiln bench step.kiln --json --profile | LC_ALL=C python3 -m json.tool >json"),
                     0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_and_stages_are_the_same), cmocka_unit_test(messages_have_a_decimal_point),
        cmocka_unit_test(patterns_know_only_ascii_letters), cmocka_unit_test(the_command_line_reads_and_writes_points)};
    return RUN_IN_SCRATCH(tests);
}
