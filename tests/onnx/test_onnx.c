/* The ONNX API, on the models that write_models.py wrote. */
#include "tests/files/scratch.h"
#include <sys/stat.h>

#define MODELS SOURCE_DIR "/tests/onnx/models/"
#define NETWORK MODELS "network/model.onnx"
#define WEIGHT "onnx::MatMul_7"

static const float rows[] = {1, 0, 2, 0, 1, 0};

static kn_onnx *opened(const char *path) {
    kn_onnx *model = kn_onnx_open(path, &why);
    EXPECT_OK(model);
    return model;
}

static kn_graph *import_with(const kn_onnx *model, const char *dim, int64_t size, const kn_tensor *example) {
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.dim_count = dim != NULL;
    options.dims = &(kn_onnx_dim){dim, size};
    options.input_count = example != NULL;
    options.inputs = example;
    return kn_onnx_import(model, &options, &why);
}

/* The model is freed before the graph runs. */
static void expect_network(kn_onnx *model, float first, float second) {
    kn_graph *g = import_with(model, "batch", 2, NULL);
    EXPECT_OK(g);
    kn_onnx_free(model);
    kn_runner *runner = runner_for(g, FUSED, NULL, NULL);
    float y[2];
    EXPECT_OK(kn_run(runner, (const void *[]){rows}, (void *[]){y}, &why));
    assert_true(y[0] == first && y[1] == second);
    kn_runner_free(runner);
}

static void copy_file(const char *from, const char *to) {
    file_contents contents = get_file(from);
    put_file(to, contents.data, contents.size);
    file_release(&contents);
}

static void ops_agree_with_onnx_runtime(void **unused) {
    (void)unused;
    const char *cases[] = {MODELS "opset_9", MODELS "opset_11", MODELS "opset_17", MODELS "opset_24"};
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        options.mode = i % 2 ? KN_FUSED : KN_REFERENCE;
        EXPECT_OK(kn_onnx_check(cases[i / 2], &options, NULL, &why) == KN_ONNX_PASS);
    }
}

static void check_tells_its_verdicts_apart(void **unused) {
    (void)unused;
    assert_int_equal(kn_onnx_check(MODELS "network", NULL, NULL, NULL), KN_ONNX_PASS);
    assert_int_equal(kn_onnx_check(MODELS "refused", NULL, NULL, NULL), KN_ONNX_UNSUPPORTED);
    expect_error(kn_onnx_check(MODELS "wrong", NULL, NULL, &why) != KN_ONNX_FAIL, KN_ERROR_RUN,
                 "element 1 of output \"y\" is 9, but should be 9.01");
    assert_int_equal(mkdir("no_data", 0700), 0);
    expect_error(kn_onnx_check("no_data", NULL, NULL, &why) != KN_ONNX_FAIL, KN_ERROR_IO, "model.onnx");
    copy_file(NETWORK, "no_data/model.onnx");
    expect_error(kn_onnx_check("no_data", NULL, NULL, &why) != KN_ONNX_FAIL, KN_ERROR_IO, "test_data_set_0");
}

static void one_message_lists_every_refusal(void **unused) {
    (void)unused;
    const char *parts[] = {"SequenceLength (node \"counted\"): sequences",
                           "Pad (node \"odd_pad\"): mode \"mirror\"",
                           "Relu (node \"odd_relu\"): attribute leak",
                           "Cast (node \"to_text\"): type string",
                           "TfIdfVectorizer (node \"inside\")",
                           "com.example.Mystery (node \"mystery\"): unknown op",
                           "Reshape (node \"by_data\"): a shape or setting depends on the value of input \"target\""};
    kn_onnx *model = opened(MODELS "refused/model.onnx");
    for (int i = 0; i < COUNT_OF(parts); i++)
        expect_error(kn_onnx_import(model, NULL, &why), KN_ERROR_UNSUPPORTED, parts[i]);
    kn_onnx_free(model);
}

static void dimensions_come_from_names_or_examples(void **unused) {
    (void)unused;
    kn_onnx *model = opened(NETWORK);
    const kn_onnx_input *x = kn_onnx_input_at(model, 0);
    assert_true(kn_onnx_input_count(model) == 1 && !kn_onnx_input_at(model, 1));
    assert_true(x->supported && x->dtype == KN_F32 && x->shape.dims[0] == -1 && x->shape.dims[1] == 3 &&
                !x->dim_names[1]);
    assert_string_equal(x->dim_names[0], "batch");
    kn_tensor five = {"x", KN_F32, KN_SHAPE(5, 3), NULL}, wide = {"x", KN_F32, KN_SHAPE(5, 4), NULL};
    expect_error(import_with(model, NULL, 0, NULL), KN_ERROR_INVALID, "dimension \"batch\" of input \"x\" is open");
    expect_error(import_with(model, "bach", 2, NULL), KN_ERROR_INVALID, "no input has a dimension called \"bach\"");
    expect_error(import_with(model, "batch", 2, &five), KN_ERROR_INVALID, "\"batch\" is 2, but 5 in \"x\"");
    expect_error(import_with(model, NULL, 0, &wide), KN_ERROR_INVALID, "is given as f32[5,4]");
    kn_graph *graphs[] = {import_with(model, NULL, 0, &five), import_with(model, "batch", 7, NULL)};
    kn_onnx_free(model);
    kn_runner *runners[2];
    for (int i = 0; i < 2; i++) {
        assert_int_equal(kn_dim(kn_graph_find(graphs[i], KN_OUTPUTS, "y"), 0), i ? 7 : 5);
        runners[i] = runner_for(graphs[i], FUSED, NULL, NULL);
    }
    assert_ptr_equal(kn_weights_find(kn_runner_weights(runners[0]), WEIGHT)->data,
                     kn_weights_find(kn_runner_weights(runners[1]), WEIGHT)->data);
    for (int i = 0; i < 2; i++) kn_runner_free(runners[i]);
}

static void a_specialised_input_is_checked_by_each_run(void **unused) {
    (void)unused;
    const int64_t column[] = {-1, 1}, row[] = {1, -1};
    kn_onnx *model = opened(MODELS "reshape.onnx");
    kn_graph *g = import_with(model, NULL, 0, &(kn_tensor){"target", KN_I64, KN_SHAPE(2), column});
    assert_int_equal(kn_dim(kn_graph_find(g, KN_OUTPUTS, "y"), 0), 4);
    kn_runner *runner = runner_for(g, FUSED, NULL, NULL);
    float y[4];
    EXPECT_OK(kn_run(runner, (const void *[]){rows, column}, (void *[]){y}, &why));
    assert_memory_equal(y, rows, sizeof y);
    expect_error(kn_run(runner, (const void *[]){rows, row}, (void *[]){y}, &why), KN_ERROR_RUN,
                 "another value of \"target\"");
    kn_runner_free(runner);
    kn_onnx_free(model);
}

static void statistics_scalars_and_masks_are_no_parameters(void **unused) {
    (void)unused;
    const char *names[] = {WEIGHT, "fc.bias", "norm.weight", "norm.bias", "head"};
    kn_onnx *model = opened(NETWORK);
    kn_graph *g = import_with(model, "batch", 1, NULL);
    assert_int_equal(kn_graph_count(g, KN_PARAMETERS), COUNT_OF(names));
    for (int i = 0; i < COUNT_OF(names); i++) assert_string_equal(kn_graph_name(g, KN_PARAMETERS, i), names[i]);
    kn_graph_free(g);
    kn_onnx_free(model);
}

/* The gradients of sum(y) are [3, 3, 6] in the weight's first column and 6 in the first bias. */
static void trained_weights_are_written_back(void **unused) {
    (void)unused;
    const char *sources[] = {NETWORK, MODELS "external.onnx"};
    for (int i = 0; i < 2; i++) {
        kn_onnx *model = opened(sources[i]);
        kn_graph *g = import_with(model, "batch", 2, NULL);
        kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
        options.pattern = "/fc/*";
        kn_sgd(kn_sum(kn_graph_find(g, KN_OUTPUTS, "y")), kn_scalar(g, 0.5), &options);
        kn_runner *runner = runner_for(g, FUSED, NULL, NULL);
        EXPECT_OK(kn_run(runner, (const void *[]){rows}, (void *[]){(float[2]){0}}, &why));
        EXPECT_OK(kn_onnx_save(model, kn_runner_weights(runner), "trained.onnx", &why));
        assert_int_equal(access("trained.onnx.data", F_OK) == 0, i == 1);
        kn_runner_free(runner);
        expect_network(model, 33, 9);
        expect_network(opened("trained.onnx"), 1.5F, 0);
    }
}

static void saving_converts_types_and_keeps_the_rest(void **unused) {
    (void)unused;
    kn_onnx *model = opened(NETWORK);
    kn_weights *weights = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(weights, &(kn_tensor){"head", KN_F64, KN_SHAPE(2, 1), (double[]){3, 0}}, &why));
    EXPECT_OK(kn_onnx_save(model, weights, "same.onnx", &why));
    expect_same_files("same.onnx", NETWORK);
    EXPECT_OK(kn_weights_set(weights, &(kn_tensor){"head", KN_F32, KN_SHAPE(3), rows}, &why));
    expect_error(kn_onnx_save(model, weights, "same.onnx", &why), KN_ERROR_INVALID,
                 "\"head\" is f32[3], but the model has f32[2,1]");
    expect_same_files("same.onnx", NETWORK);
    expect_error(kn_onnx_save(model, NULL, "nowhere/m.onnx", &why), KN_ERROR_IO, "nowhere/m.onnx");
    kn_weights_free(weights);
    kn_onnx_free(model);
}

static void external_data_stays_inside_the_folder(void **unused) {
    (void)unused;
    expect_error(kn_onnx_open(MODELS "climbing.onnx", &why), KN_ERROR_FORMAT, "outside the model's folder");
    expect_error(kn_onnx_open(MODELS "absolute.onnx", &why), KN_ERROR_FORMAT, "outside the model's folder");
    assert_int_equal(mkdir("inner", 0700), 0);
    copy_file(MODELS "external.onnx", "inner/m.onnx");
    expect_error(kn_onnx_open("inner/m.onnx", &why), KN_ERROR_IO, "\"external.bin\" of tensor \"" WEIGHT "\"");
    copy_file(MODELS "external.bin", "inner.bin");
    assert_int_equal(symlink("../inner.bin", "inner/external.bin"), 0);
    expect_error(kn_onnx_open("inner/m.onnx", &why), KN_ERROR_FORMAT, "link to a file outside");
    assert_int_equal(unlink("inner/external.bin"), 0);
    put_file("inner/external.bin", rows, sizeof rows);
    expect_error(kn_onnx_open("inner/m.onnx", &why), KN_ERROR_FORMAT, "too short");
    file_contents bytes = get_file("inner/m.onnx");
    expect_error(kn_onnx_parse(bytes.data, bytes.size, &why), KN_ERROR_UNSUPPORTED, "not read from a folder");
    file_release(&bytes);
}

/* The layout of a Hugging Face cache. */
static void a_linked_model_reads_only_what_lies_beside_its_target(void **unused) {
    (void)unused;
    const char *folders[] = {"blobs", "blobs/below", "blobs2", "snapshot"};
    for (int i = 0; i < COUNT_OF(folders); i++) assert_int_equal(mkdir(folders[i], 0700), 0);
    copy_file(MODELS "external.onnx", "blobs/model");
    assert_int_equal(symlink("../blobs/model", "snapshot/m.onnx"), 0);
    assert_int_equal(symlink("../data", "blobs/link"), 0);
    const char *outside[] = {"../data", "../blobs2/data", "../blobs/below/data", "../blobs/link"};
    for (int i = 0; i < COUNT_OF(outside); i++) {
        assert_int_equal(symlink(outside[i], "snapshot/external.bin"), 0);
        copy_file(MODELS "external.bin", "snapshot/external.bin");
        expect_error(kn_onnx_open("snapshot/m.onnx", &why), KN_ERROR_FORMAT, "link to a file outside");
        assert_int_equal(unlink("snapshot/external.bin"), 0);
    }
    copy_file(MODELS "external.bin", "blobs/data");
    assert_int_equal(symlink("../blobs/data", "snapshot/external.bin"), 0);
    expect_network(opened("snapshot/m.onnx"), 33, 9);
    copy_file(MODELS "external.onnx", "snapshot/no_link.onnx");
    expect_error(kn_onnx_open("snapshot/no_link.onnx", &why), KN_ERROR_FORMAT, "link to a file outside");
}

static void nesting_is_bounded(void **unused) {
    (void)unused;
    expect_error(kn_onnx_open(MODELS "deep.onnx", &why), KN_ERROR_UNSUPPORTED, "graphs nest more than 24 deep");
    kn_onnx *model = opened(MODELS "recursive.onnx");
    expect_error(kn_onnx_import(model, NULL, &why), KN_ERROR_UNSUPPORTED, "functions nest more than 24 deep");
    kn_onnx_free(model);
}

/* The bytes end at an inaccessible page. */
static bool imports(const void *data, size_t size) {
    tensors guarded = {0};
    void *copy = memcpy(add_tensor(&guarded, "file", KN_U8, KN_SHAPE((int64_t)size)), data, size);
    why.message[0] = 0;
    kn_onnx *model = kn_onnx_parse(copy, size, &why);
    kn_graph *g = model ? import_with(model, "batch", 2, NULL) : NULL;
    bool imported = g != NULL;
    assert_true(imported || why.message[0]);
    kn_graph_free(g);
    kn_onnx_free(model);
    free_tensors(&guarded);
    return imported;
}

static void damaged_files_are_errors(void **unused) {
    (void)unused;
    file_contents file = get_file(NETWORK);
    uint64_t seed = 1;
    assert_true(imports(file.data, file.size));
    for (size_t i = 0; i < file.size; i++) {
        assert_false(imports(file.data, i));
        char kept = file.data[i];
        file.data[i] = (char)next_random(&seed);
        imports(file.data, file.size);
        file.data[i] = kept;
    }
    file_release(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ops_agree_with_onnx_runtime),
                                       cmocka_unit_test(check_tells_its_verdicts_apart),
                                       cmocka_unit_test(one_message_lists_every_refusal),
                                       cmocka_unit_test(dimensions_come_from_names_or_examples),
                                       cmocka_unit_test(a_specialised_input_is_checked_by_each_run),
                                       cmocka_unit_test(statistics_scalars_and_masks_are_no_parameters),
                                       cmocka_unit_test(trained_weights_are_written_back),
                                       cmocka_unit_test(saving_converts_types_and_keeps_the_rest),
                                       cmocka_unit_test(external_data_stays_inside_the_folder),
                                       cmocka_unit_test(a_linked_model_reads_only_what_lies_beside_its_target),
                                       cmocka_unit_test(nesting_is_bounded),
                                       cmocka_unit_test(damaged_files_are_errors)};
    return RUN_IN_SCRATCH(tests);
}
