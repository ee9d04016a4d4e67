/* kiln train and kiln grad on the models of write_training.py, against what PyTorch makes of them. */
#include "tests/cli/shell.h"
#include <stdarg.h>
#include <stdio.h>

#define STEPS "--of y --label t --optimizer sgd --rate 0.1 --epochs 3 "
#define LINEAR STEPS "--loss mse --data m/linear.safetensors "

static int set_up(void **state) {
    if (enter_folder(state)) return -1;
    shell(0, "ln -s '" SOURCE_DIR "/tests/cli/training' m");
    SAVE("ones.safetensors", {"x", KN_F32, KN_SHAPE(2, 1), (float[]){1, 1}},
         {"t", KN_F32, KN_SHAPE(2, 1), (float[]){0, 0}});
    return 0;
}

__attribute__((format(printf, 1, 2))) static void succeed(const char *form, ...) {
    char command[1024];
    va_list values;
    va_start(values, form);
    vsnprintf(command, sizeof command, form, values);
    va_end(values);
    shell(0, command);
}

static void expect_as_in_pytorch(const char *path, const char *name, const char *data) {
    char expected[128];
    double values[256];
    snprintf(expected, sizeof expected, "m/%s.safetensors", data);
    kn_weights *file = kn_weights_new(0);
    assert_true(kn_weights_load(file, expected, NULL));

    const kn_tensor *t = kn_weights_find(file, name);
    int count = (int)kn_shape_size(t->shape);
    for (int i = 0; i < count; i++) values[i] = get_number(t, i);
    expect_tensor(path, name, 1e-4, count, values);
    kn_weights_free(file);
}

/* A tensor that is trained, tied or saved wrongly changes the output. */
static void expect_training(const char *model, const char *data, const char *options) {
    succeed("kiln train m/%s.onnx " STEPS "--data m/%s.safetensors %s -o new.onnx && "
            "kiln run new.onnx -i m/%s.safetensors -o y.safetensors",
            model, data, options, data);
    expect_as_in_pytorch("y.safetensors", "y", data);
}

static void weights_are_trained_and_nothing_else(void **state) {
    (void)state;
    expect_training("members.old", "members", "--loss mse");
    expect_text(complained, "left unchanged, as buffers: \"mean\", \"std\", \"eps\", \"position.pe\"");
    expect_text(complained, "nothing shows them to be weights: \"shifts\"");
    expect_training("members.new", "members", "--loss mse");
    shell(0, "kiln train new.onnx " STEPS "--loss mse --data m/members.safetensors"); /* its literals stay literals */
    expect_training("filters.old", "filters", "--loss mse");
    expect_training("keras", "linear", "--loss mse");
    expect_training("paddle", "linear", "--loss mse");
    expect_training("stated", "linear", "--loss mse");
}

static void patterns_name_any_tensor(void **state) {
    (void)state;
    expect_training("constants", "linear", "--loss mse --wrt v,b");
    expect_training("members.old", "members", "--loss mse --wrt '*'");
    expect_complaint(1, "kiln train m/constants.onnx " LINEAR "--wrt 'q*'", "\"q*\" matches no");

    /* The file gives values to what is otherwise a constant. */
    shell(0, "kiln train m/constants.onnx " LINEAR "--wrt v,b -o w.safetensors && "
             "kiln run m/constants.onnx --weights w.safetensors -i m/linear.safetensors -o y.safetensors");
    expect_as_in_pytorch("y.safetensors", "y", "linear");

    SAVE("row.safetensors", {"x", KN_F32, KN_SHAPE(1, 2), (float[]){2, 2}});
    shell(0, "kiln grad m/constants.onnx --dim N=1 --of y --wrt k -o g.kiln && kiln run g.kiln -i row.safetensors");
    expect_text(printed, "grad.k f32[] = 0.75");
    shell(0, "kiln show m/keras.onnx --parameters | grep -c '^parameter'");
    assert_string_equal(printed, "3\n"); /* not the factor, which folds */
}

static void an_optimizer_in_c_trains_the_same(void **state) {
    (void)state;
    kn_onnx *model = kn_onnx_open("m/members.old.onnx", NULL);
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.dim_count = 1;
    options.dims = &(kn_onnx_dim){"N", 2};
    const char *const patterns[] = {NULL, "*", "*.pe", "*.pe,!position.*"};
    for (int i = 0; i < 4; i++) {
        options.also_trained = patterns[i];
        kn_graph *g = kn_onnx_import(model, &options, NULL);
        assert_true(kn_is_trained(kn_graph_find(g, KN_PARAMETERS, "temperature")));
        assert_false(kn_is_trained(kn_graph_find(g, KN_PARAMETERS, "mean")));
        assert_int_equal(kn_is_trained(kn_graph_find(g, KN_PARAMETERS, "position.pe")), i == 2);
        kn_graph_free(g);
    }
    assert_null(kn_onnx_tensor_at(model, -1));
    kn_onnx_free(model);
}

static void tied_weights_stay_tied_and_equal_ones_part(void **state) {
    (void)state;
    expect_training("tied.old", "tied", "--loss mse");
    expect_text(complained, "stays tied");
    expect_training("tied.new", "tied", "--loss mse");
    expect_training("clones.new", "clones", "--loss mse");
    expect_training("unbiased.new", "unbiased", "--loss mse");
    expect_training("shared.new", "shared", "--loss mse");

    /* The older exporter writes these two alike. */
    expect_complaint(1, "kiln train m/clones.old.onnx " STEPS "--loss mse --data m/clones.safetensors", "--copies");
    expect_training("clones.old", "clones", "--loss mse --copies apart");
    expect_training("shared.old", "shared", "--loss mse --copies tied");

    /* y = 2 a a x, so each element of `a` has the gradient 8. */
    shell(0, "kiln train m/stated_tie.onnx " STEPS "--loss mse --data ones.safetensors --steps 1 -o new.onnx && "
             "kiln run new.onnx -i ones.safetensors -o y.safetensors");
    expect_tensor("y.safetensors", "y", 1e-5, NUMBERS(0.08, 0.08));
    expect_complaint(1, "kiln show m/false_tie.onnx", "\"b\", which is no copy");
}

static void ops_in_training_mode_work(void **state) {
    (void)state;
    shell(0, "kiln train m/statistics.onnx " STEPS "--loss mse --data m/statistics.safetensors "
             "--validate m/statistics.safetensors -o new.onnx && kiln export new.onnx -o new.o");
    expect_as_in_pytorch("new.weights.safetensors", "norm.running_mean", "statistics");
    expect_as_in_pytorch("new.weights.safetensors", "norm.running_var", "statistics");

    /* The mask is 0 or 2, so (mask * w - 1)^2 is least at 0.5. */
    float ones[256];
    for (int i = 0; i < 256; i++) ones[i] = 1;
    SAVE("many.safetensors", {"x", KN_F32, KN_SHAPE(256, 1), ones}, {"t", KN_F32, KN_SHAPE(256, 1), ones});
    shell(0, "kiln train m/dropout.onnx " STEPS "--loss mse --data many.safetensors -o w.safetensors");
    expect_tensor("w.safetensors", "w", 1e-3, NUMBERS(0.5));
}

static void losses_take_the_logits(void **state) {
    (void)state;
    static const char *const rows[][3] = {
        {"softmax.old", "softmax", "--loss cross_entropy"},
        {"log_softmax.old", "log_softmax", "--loss cross_entropy"},
        {"spelled_out.old", "spelled_out", "--loss cross_entropy"},
        {"clipped.old", "clipped", "--loss cross_entropy"},
        {"sigmoid.old", "sigmoid", "--loss bce"},
        {"one_sigmoid.old", "one_sigmoid", "--loss bce"},
        {"one_class.old", "one_class", "--loss bce"},
        {"void.old", "void", "--loss cross_entropy --class-axis 1 --ignore-label 255"},
        {"one_hot.old", "one_hot", "--loss cross_entropy"},
        {"moved_axis.old", "moved_axis", "--loss cross_entropy"}};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) expect_training(rows[i][0], rows[i][1], rows[i][2]);

    /* The same for a .kiln model, and for the loss that grad adds. */
    shell(0, "kiln train m/softmax.old.onnx " STEPS "--loss cross_entropy --data m/softmax.safetensors -o new.kiln && "
             "kiln grad new.kiln --dim batch=6 --of y --loss cross_entropy --label t -o g.kiln && "
             "kiln run g.kiln -i m/softmax.safetensors -o y.safetensors");
    expect_as_in_pytorch("y.safetensors", "loss", "softmax");
}

static void ignored_labels_do_not_count(void **state) {
    (void)state;
    expect_training("log_softmax.old", "log_softmax", "--loss cross_entropy");
    shell(0, "kiln grad new.onnx --dim N=6 --of y --loss cross_entropy --label t -o g.kiln && "
             "kiln run g.kiln -i m/log_softmax.safetensors -o y.safetensors");
    expect_as_in_pytorch("y.safetensors", "loss", "log_softmax");

    /* In batches of two, the last has no label at all. */
    shell(0, "for n in 1 2 6; do kiln train new.onnx " STEPS "--loss cross_entropy --data m/log_softmax.safetensors "
             "--validate m/log_softmax.safetensors --rate 0 --batch $n -o w.safetensors >log || exit; "
             "grep -o '3  loss .....\\|validation loss ......\\|accuracy.*%' log; done >all; sort -u all | wc -l");
    assert_string_equal(printed, "3\n");
}

static void bad_labels_are_named(void **state) {
    (void)state;
#define VOID "kiln train m/void.old.onnx " STEPS "--loss cross_entropy --data m/void.safetensors "
    expect_complaint(1, VOID, "axis 1 or 2; say which with --class-axis");
    expect_complaint(1, VOID "--class-axis 1", "add --ignore-label 255");
    expect_complaint(1, VOID "--class-axis 4", "is no axis");
    expect_complaint(1,
                     "kiln grad m/softmax.old.onnx --dim N=6 --of y --loss cross_entropy --label t --class-axis 0 "
                     "-o g.kiln",
                     "a softmax along axis 1");

    SAVE("labels.npy", {"", KN_I64, KN_SHAPE(6), (int64_t[]){0, 1, 2, 0, 7, 1}});
#define FILES STEPS "--data x=m/softmax.safetensors --data labels.npy "
    expect_complaint(1, "kiln train m/softmax.old.onnx " FILES "--loss cross_entropy",
                     "labels.npy: row 4 of \"t\" has the label 7, but the classes are 0 to 2");
    expect_complaint(1, "kiln train m/one_sigmoid.old.onnx " FILES "--loss bce", "labels.npy: row 2");
}

static void an_overflow_is_not_saved(void **state) {
    (void)state;
    expect_complaint(1,
                     "kiln train m/half.onnx " STEPS "--loss mse --data ones.safetensors --rate 1e5 --steps 1 "
                     "-o never.safetensors",
                     "\"w\" has overflowed f16");
    shell(0, "test ! -e never.safetensors");
}

static void a_checkpoint_knows_its_files(void **state) {
    (void)state;
    SAVE("twos.safetensors", {"x", KN_F32, KN_SHAPE(2, 1), (float[]){2, 2}},
         {"t", KN_F32, KN_SHAPE(2, 1), (float[]){2, 2}});
    SAVE("w.safetensors", {"w", KN_F32, KN_SHAPE(1, 1), (float[]){5}});
#define KEPT STEPS "--loss mse --optimizer adam --checkpoint saved "
#define ONES KEPT "--data ones.safetensors "
    shell(0, "cp m/half.onnx own.onnx && kiln train own.onnx " ONES "--epochs 1 -o early.onnx && "
             "kiln train own.onnx " ONES "--epochs 2 -o own.onnx");
    expect_complaint(1, "kiln train own.onnx " KEPT "--data x=twos.safetensors --data t=ones.safetensors",
                     "other data");
    expect_complaint(1, "kiln train own.onnx " KEPT "--data x=ones.safetensors --data t=twos.safetensors",
                     "other labels");
    expect_complaint(1, "kiln train m/dropout.onnx " ONES, "another model");
    expect_complaint(1, "kiln train early.onnx " ONES, "a model with other weights");
    expect_complaint(1, "kiln train m/half.onnx " ONES "--weights w.safetensors", "other --weights");

    /* The model that it has written in place is no other. */
    shell(0, "kiln train own.onnx " ONES);
    expect_text(printed, "resuming from saved after 2 steps");
}

static void an_interruption_says_what_is_lost(void **state) {
    (void)state;
    shell(128 + 15, "kiln train m/keras.onnx " LINEAR "--epochs 100000000 -o never.onnx >progress & "
                    "while kill -0 $! && ! test -s progress; do sleep 0.01; done; kill $!; wait $!");
    expect_text(complained, "which are lost: never.onnx was not written");
}

static void loose_files_are_read(void **state) {
    (void)state;
    shell(0, "cp m/unsorted.onnx model.bak && kiln run model.bak -i ones.safetensors && "
             "kiln run m/unnamed.onnx -i ones.safetensors");
    assert_string_equal(printed, "y f32[2,1] = [-2, -2]\ny f32[1,1] = [2]\n");
    expect_complaint(1, "kiln show m/cycle.onnx", "cycle");
    shell(0, "kiln grad m/keras.onnx --dim N=1 --of y -o g.kiln && cp g.kiln text.onnx && kiln show text.onnx");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_are_trained_and_nothing_else),
        cmocka_unit_test(patterns_name_any_tensor),
        cmocka_unit_test(an_optimizer_in_c_trains_the_same),
        cmocka_unit_test(tied_weights_stay_tied_and_equal_ones_part),
        cmocka_unit_test(ops_in_training_mode_work),
        cmocka_unit_test(losses_take_the_logits),
        cmocka_unit_test(ignored_labels_do_not_count),
        cmocka_unit_test(bad_labels_are_named),
        cmocka_unit_test(an_overflow_is_not_saved),
        cmocka_unit_test(a_checkpoint_knows_its_files),
        cmocka_unit_test(an_interruption_says_what_is_lost),
        cmocka_unit_test(loose_files_are_read),
    };
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
