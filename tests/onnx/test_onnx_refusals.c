/* What an import refuses and how it says so, on the models that write_models.py wrote. */
#include "tests/files/scratch.h"

#define MODELS SOURCE_DIR "/tests/onnx/models/"

static void expect_import_error(const char *path, kn_status status, const char *part) {
    kn_onnx *model = kn_onnx_open(path, &why);
    EXPECT_OK(model);
    expect_error(kn_onnx_import(model, NULL, &why), status, part);
    kn_onnx_free(model);
}

static void a_long_list_gets_briefer_but_keeps_every_op(void **unused) {
    (void)unused;
    const struct {
        int count;
        const char *path, *before, *after; /* what stands around the number that ends a node's name */
    } lists[] = {{22, MODELS "unknown_22.onnx", " (node \"...oder/layers.11/cross_attention/projection/\303\251_",
                  "\"): unknown op"},
                 {60, MODELS "unknown_60.onnx", " \"rojection/\303\251_", "\""},
                 {120, MODELS "unknown_120.onnx", NULL, NULL}};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        expect_import_error(lists[i].path, KN_ERROR_UNSUPPORTED, "not supported");
        for (int op = 0; op < lists[i].count; op++) {
            char entry[128];
            int length = snprintf(entry, sizeof entry, "UnheardOf%03d", op);
            if (lists[i].before)
                snprintf(entry + length, sizeof entry - length, "%s%03d%s", lists[i].before, op, lists[i].after);
            expect_error(false, KN_ERROR_UNSUPPORTED, entry);
        }
    }
    expect_import_error(MODELS "unknown_160.onnx", KN_ERROR_UNSUPPORTED, "UnheardOf141, and more");
}

static void attributes_fit_their_opset_and_their_values(void **unused) {
    (void)unused;
    const char *cases[][2] = {{MODELS "odd_8.onnx", "Scan (node \"y0\"): attribute scan_input_axes in opset 8"},
                              {MODELS "odd_8.onnx", "Scan (node \"y1\"): directions -1"},
                              {MODELS "odd_10.onnx", "Resize (node \"y0\"): attribute nearest_mode in opset 10"},
                              {MODELS "odd_10.onnx", "Upsample (node \"y1\"): attribute scales in opset 10"},
                              {MODELS "odd_10.onnx", "TopK (node \"y2\"): attribute k in opset 10"},
                              {MODELS "odd_24.onnx", "Clip (node \"y0\"): attribute min in opset 24"},
                              {MODELS "odd_24.onnx", "Pad (node \"y1\"): attribute value in opset 24"},
                              {MODELS "odd_24.onnx", "HammingWindow (node \"y2\"): attribute alpha in opset 24"},
                              {MODELS "odd_24.onnx", "Scan (node \"y3\"): attribute directions in opset 24"},
                              {MODELS "odd_24.onnx", "Scan (node \"y4\"): scan_input_directions 2"},
                              {MODELS "odd_24.onnx", "Scan (node \"y5\"): scan_output_directions 10"},
                              {MODELS "odd_24.onnx", "TopK (node \"y6\"): sorted 2"},
                              {MODELS "odd_24.onnx", "MaxPool (node \"y7\"): storage_order 2"},
                              {MODELS "odd_24.onnx", "LpNormalization (node \"y8\"): p 3"},
                              {MODELS "odd_24.onnx", "Attention (node \"y9\"): qk_matmul_output_mode 4"},
                              {MODELS "odd_24.onnx", "Cast (node \"y10\"): round_mode \"sideways\""}};
    for (int i = 0; i < COUNT_OF(cases); i++) expect_import_error(cases[i][0], KN_ERROR_UNSUPPORTED, cases[i][1]);
    expect_import_error(MODELS "early_clip.onnx", KN_ERROR_FORMAT, "the bounds are attributes before opset 11");
}

static void an_empty_input_is_not_refused(void **unused) {
    (void)unused;
    EXPECT_OK(kn_onnx_check(MODELS "no_channels", NULL, NULL, &why) == KN_ONNX_PASS);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_long_list_gets_briefer_but_keeps_every_op),
                                       cmocka_unit_test(attributes_fit_their_opset_and_their_values),
                                       cmocka_unit_test(an_empty_input_is_not_refused)};
    return RUN_IN_SCRATCH(tests);
}
