/* kn_onnx_quantize, on the models that write_floating.py wrote. quantize_models.py gives its results to ONNX Runtime.
 */
#include "tests/files/scratch.h"

#define MODELS SOURCE_DIR "/tests/onnx/floating/"

enum { ROWS = 24 };

static kn_onnx *opened(const char *name) {
    char path[512];
    snprintf(path, sizeof path, MODELS "%s.onnx", name);
    kn_onnx *model = kn_onnx_open(path, &why);
    EXPECT_OK(model);
    return model;
}

static tensors samples_for(const kn_onnx *model, int64_t rows) {
    const kn_onnx_input *x = kn_onnx_input_at(model, 0);
    kn_shape shape = x->shape;
    shape.dims[0] = rows;

    tensors data = {0};
    uint64_t state = 1;
    add_tensor(&data, "x", x->dtype, shape);
    for (int64_t i = 0; i < number_count(data.at); i++)
        set_number(data.at, i, x->dtype == KN_I64 ? 40 * next_unit(&state) : 4 * next_unit(&state) - 2);
    return data;
}

static kn_quantize_report *quantize(const kn_onnx *model, kn_quantized_form to, const tensors *data, const char *keep) {
    kn_quantize_options options = KN_QUANTIZE_DEFAULTS;
    options.to = to;
    options.data_count = data ? data->count : 0;
    options.data = data ? data->at : NULL;
    options.keep = keep;
    return kn_onnx_quantize(model, &options, "new.onnx", &why);
}

static tensors results_of(const kn_onnx *model, const tensors *data) {
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.input_count = data->count;
    options.inputs = data->at;
    kn_graph *g = kn_onnx_import(model, &options, &why);
    tensors results = {0};
    EXPECT_OK(g && run_graph(g, REFERENCE, data, 1, &results, &why));
    kn_graph_free(g);
    return results;
}

/* Of the file that was written, by the reference interpreter. */
static double error_of_file(const kn_onnx *model, const tensors *data) {
    kn_onnx *written = kn_onnx_open("new.onnx", &why);
    EXPECT_OK(written);
    tensors exact = results_of(model, data), got = results_of(written, data);
    double lost = 0, whole = 0;
    for (int64_t i = 0; i < number_count(exact.at); i++) {
        lost += pow(get_number(got.at, i) - get_number(exact.at, i), 2);
        whole += pow(get_number(exact.at, i), 2);
    }
    free_tensors(&exact);
    free_tensors(&got);
    kn_onnx_free(written);
    return sqrt(lost / whole);
}

static const kn_quantized_layer *layer_called(const kn_quantize_report *report, const char *name) {
    for (int i = 0; i < report->layer_count; i++)
        if (strcmp(report->layers[i].name, name) == 0) return &report->layers[i];
    fail_msg("the report has no layer \"%s\"", name);
    return NULL;
}

static void results_are_close_and_as_reported(void **unused) {
    (void)unused;
    const struct {
        const char *model, *layer;
        kn_quantized_form to, form;
        int64_t rows;
        double most;
    } rows[] = {{"convnet", "enlarge", KN_QUANTIZED_INT8, KN_QUANTIZED_INT8, ROWS, 0.02},
                {"halves", "first", KN_QUANTIZED_INT8, KN_QUANTIZED_INT8, ROWS, 0.02},
                {"halves", "first", KN_QUANTIZED_INT4, KN_QUANTIZED_INT8_WEIGHTS, ROWS, 0.15},
                {"language", "twice", KN_QUANTIZED_INT8_DYNAMIC, KN_QUANTIZED_INT8_DYNAMIC, ROWS, 0.02},
                {"nested", "in_else", KN_QUANTIZED_INT8, KN_QUANTIZED_INT8_DYNAMIC, ROWS, 0.02},
                {"nested", "call", KN_QUANTIZED_INT4, KN_QUANTIZED_KEPT, ROWS, 0.15},
                {"ancient", "fc", KN_QUANTIZED_INT4, KN_QUANTIZED_INT4, 2, 0.15},
                {"uneven", "conv", KN_QUANTIZED_INT8, KN_QUANTIZED_INT8, ROWS, 0.15},
                {"uneven", "head", KN_QUANTIZED_INT8_DYNAMIC, KN_QUANTIZED_INT8_DYNAMIC, ROWS, 0.02}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        kn_onnx *model = opened(rows[i].model);
        tensors data = samples_for(model, rows[i].rows);
        kn_quantize_report *report = quantize(model, rows[i].to, &data, NULL);
        EXPECT_OK(report);

        double error = error_of_file(model, &data);
        if (!(error > 0 && error < rows[i].most && fabs(report->outputs->error - error) < 0.1 * error))
            fail_msg("row %d: the error is %g, and reported as %g", i, error, report->outputs->error);
        assert_int_equal(layer_called(report, rows[i].layer)->form, rows[i].form);
        for (int k = 1; k < report->layer_count; k++)
            assert_true(report->layers[k - 1].error >= report->layers[k].error);
        kn_free(report);
        free_tensors(&data);
        kn_onnx_free(model);
    }
}

static void one_layers_error_is_that_of_its_output(void **unused) {
    (void)unused;
    kn_onnx *model = opened("convnet");
    tensors data = samples_for(model, 3 * 32);
    kn_quantize_report *report = quantize(model, KN_QUANTIZED_INT8, &data, "!f[c]");
    EXPECT_OK(report);

    assert_int_equal(report->runs, 3);
    assert_string_equal(report->layers[0].name, "head");
    assert_string_equal(layer_called(report, "second")->reason, "the pattern names it");
    assert_true(fabs(report->layers[0].error / error_of_file(model, &data) - 1) < 0.02);
    kn_free(report);
    free_tensors(&data);
    kn_onnx_free(model);
}

/* A table, its tied copy, a matrix that two layers share, and a recurrent layer's two. */
static void weights_are_stored_once_and_externally(void **unused) {
    (void)unused;
    enum { WEIGHTS = 2 * 40 * 48 + 48 * 48 + 2 * 192 * 48 };
    kn_onnx *model = opened("language");
    kn_quantize_report *report = quantize(model, KN_QUANTIZED_INT8_DYNAMIC, NULL, NULL);
    EXPECT_OK(report);
    assert_true(report->runs == 0 && report->output_count == 0 && report->layers[0].error < 0.01);
    assert_int_equal(access("new.onnx.data", R_OK), 0);

    kn_onnx *written = kn_onnx_open("new.onnx", &why);
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.dim_count = 1;
    options.dims = &(kn_onnx_dim){"batch", 1};
    kn_graph *g = kn_onnx_import(written, &options, &why);
    EXPECT_OK(g);

    int64_t levels = 0;
    for (int i = 0; i < kn_weights_count(kn_graph_weights(g)); i++) {
        const kn_tensor *t = kn_weights_at(kn_graph_weights(g), i);
        levels += t->dtype == KN_I8 ? kn_shape_size(t->shape) : 0;
    }
    assert_int_equal(levels, WEIGHTS);
    int count;
    const kn_value *trained = kn_select_parameters(g, NULL, &count);
    assert_true(count == 1 && kn_matches(trained[0], "bias"));

    expect_error(quantize(written, KN_QUANTIZED_INT4, NULL, NULL), KN_ERROR_INVALID, "quantised already");
    kn_graph_free(g);
    kn_onnx_free(written);
    kn_free(report);
    kn_onnx_free(model);
}

static void bad_data_is_refused(void **unused) {
    (void)unused;
    kn_onnx *model = opened("convnet");
    tensors data = samples_for(model, 4);
    kn_tensor *x = data.at;
    put_file("new.onnx", "kept", 4);

    expect_error(quantize(model, KN_QUANTIZED_INT8, NULL, NULL), KN_ERROR_INVALID, "int8 needs data");
    expect_error(quantize(model, KN_QUANTIZED_INT8, &data, "thrid"), KN_ERROR_INVALID, "\"thrid\" matches no layer");
    expect_error(quantize(model, KN_QUANTIZED_INT8, &data, "*"), KN_ERROR_INVALID, "every layer is kept");
    set_number(x, 2 * 3 * 64, NAN);
    expect_error(quantize(model, KN_QUANTIZED_INT8, &data, NULL), KN_ERROR_INVALID, "\"x\" holds NaN, in row 2");
    set_number(x, 2 * 3 * 64, INFINITY);
    expect_error(quantize(model, KN_QUANTIZED_INT8, &data, NULL), KN_ERROR_INVALID, "\"x\" is not finite");
    for (int64_t i = 0; i < number_count(x); i++) set_number(x, i, 0.5);
    expect_error(quantize(model, KN_QUANTIZED_INT8, &data, NULL), KN_ERROR_INVALID, "one number throughout");
    tensors misnamed = data;
    misnamed.at->name = "z";
    expect_error(quantize(model, KN_QUANTIZED_INT8, &misnamed, NULL), KN_ERROR_INVALID, "nothing for the input \"x\"");

    file_contents left = get_file("new.onnx");
    assert_int_equal(left.size, 4);
    file_release(&left);
    free_tensors(&data);
    kn_onnx_free(model);
}

static void an_op_that_has_changed_is_named(void **unused) {
    (void)unused;
    kn_onnx *model = opened("stuck");
    expect_error(quantize(model, KN_QUANTIZED_INT4, NULL, NULL), KN_ERROR_UNSUPPORTED,
                 "needs opset 21, but GroupNormalization (node \"norm\") cannot be raised from 18");
    kn_onnx_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_close_and_as_reported), cmocka_unit_test(one_layers_error_is_that_of_its_output),
        cmocka_unit_test(weights_are_stored_once_and_externally), cmocka_unit_test(bad_data_is_refused),
        cmocka_unit_test(an_op_that_has_changed_is_named)};
    return RUN_IN_SCRATCH(tests);
}
