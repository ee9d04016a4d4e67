/* Importing quantised models, on the files that write_quantized.py wrote. */
#include "tests/files/scratch.h"

#define MODELS SOURCE_DIR "/tests/onnx/quantized/"

static void ops_agree_with_onnx_runtime(void **unused) {
    (void)unused;
    const char *cases[] = {MODELS "narrow", MODELS "bytes"};
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        options.mode = i % 2 ? KN_FUSED : KN_REFERENCE;
        EXPECT_OK(kn_onnx_check(cases[i / 2], &options, NULL, &why) == KN_ONNX_PASS);
    }
}

static void gradients_pass_through_integer_products(void **unused) {
    (void)unused;
    kn_onnx *model = kn_onnx_open(MODELS "slopes.onnx", &why);
    kn_graph *callee = kn_onnx_import(model, NULL, &why);
    EXPECT_OK(callee);

    kn_value forms[4];
    for (int i = 0; i < COUNT_OF(forms); i++) {
        kn_value x = given_f32(kn_graph_new(), NUMBERS(0.5, -1, 0.25, 2));
        kn_call(kn_graph_of(x), callee, 1, &x, forms);
        expect_values(kn_grad(kn_sum(forms[i]), x), 1e-5, NUMBERS(-1, 7, -1, 7));
    }
    kn_graph_free(callee);
    kn_onnx_free(model);
}

static void packed_weights_stay_packed_and_frozen(void **unused) {
    (void)unused;
    kn_onnx *model = kn_onnx_open(MODELS "frozen.onnx", &why);
    kn_graph *g = kn_onnx_import(model, NULL, &why);
    EXPECT_OK(g);

    size_t bytes = 0;
    const kn_weights *stored = kn_graph_weights(g);
    for (int i = 0; i < kn_weights_count(stored); i++) bytes += tensor_bytes(kn_weights_at(stored, i));
    assert_int_equal(bytes, 2 * 1040 * (8 + sizeof(float)) + 1040 * sizeof(float));

    int count;
    const kn_value *trained = kn_select_parameters(g, NULL, &count);
    assert_true(count == 1 && kn_matches(trained[0], "bias"));

    EXPECT_OK(kn_onnx_save(model, stored, "again.onnx", &why));
    expect_same_files("again.onnx", MODELS "frozen.onnx");
    kn_graph_free(g);
    kn_onnx_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ops_agree_with_onnx_runtime),
                                       cmocka_unit_test(gradients_pass_through_integer_products),
                                       cmocka_unit_test(packed_weights_stay_packed_and_frozen)};
    return RUN_IN_SCRATCH(tests);
}
