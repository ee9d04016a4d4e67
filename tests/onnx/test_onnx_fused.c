/* ONNX Runtime's fused ops, the ops on regions and signals, and random numbers, on what write_fused.py wrote. */
#include "tests/files/scratch.h"

#define FUSED_DIR SOURCE_DIR "/tests/onnx/fused/"

static void values_are_those_of_onnx_runtime(void **unused) {
    (void)unused;
    const char *cases[] = {FUSED_DIR "attention", FUSED_DIR "others"};
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        options.mode = i % 2 ? KN_FUSED : KN_REFERENCE;
        EXPECT_OK(kn_onnx_check(cases[i / 2], &options, NULL, &why) == KN_ONNX_PASS);
    }
}

static void other_modes_are_refused_by_name(void **unused) {
    (void)unused;
    const char *reasons[] = {"do_rotary 1", "packed queries", "k_quant_type \"PER_TENSOR\"", "activation \"Odd\"",
                             "an output_shape that adds elements"};
    kn_onnx *model = kn_onnx_open(FUSED_DIR "refused.onnx", &why);
    for (int i = 0; i < COUNT_OF(reasons); i++)
        expect_error(kn_onnx_import(model, NULL, &why), KN_ERROR_UNSUPPORTED, reasons[i]);
    kn_onnx_free(model);
}

static void a_length_outside_the_cache_fails_the_run(void **unused) {
    (void)unused;
    kn_session *s = kn_session_open(FUSED_DIR "cached.onnx", NULL, &why);
    for (int32_t last = -1; last <= 3; last++) {
        kn_result *result = kn_session_run(s, 1, &(kn_tensor){"last", KN_I32, KN_SHAPE(1), &last}, &why);
        if (last >= 0 && last < 3) EXPECT_OK(result);
        if (last < 0 || last == 3) expect_error(result, KN_ERROR_RUN, "seqlens_k");
        kn_result_free(result);
    }
    assert_int_equal(kn_session_compilations(s), 1);
    kn_session_free(s);
}

/* Each has 10,000 draws. The bounds are five standard errors. */
static void random_ops_have_their_moments(void **unused) {
    (void)unused;
    const struct {
        const char *name;
        kn_dtype type;
        double mean, variance;
    } rows[] = {{"normal", KN_F32, 3, 4},
                {"normal_like", KN_F64, 0, 1},
                {"uniform", KN_F32, 4, 3},
                {"uniform_like", KN_F32, 0.5, 1. / 12},
                {"bernoulli", KN_BOOL, 0.25, 0.1875},
                {"multinomial", KN_I32, 1.5, 0.75}};

    kn_session *s = kn_session_open(FUSED_DIR "random.onnx", NULL, &why);
    kn_result *result = kn_session_run(s, 0, NULL, &why);
    EXPECT_OK(result);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const kn_tensor *y = kn_result_find(result, rows[i].name);
        assert_int_equal(y->dtype, rows[i].type);
        assert_int_equal(kn_shape_size(y->shape), 10000);

        double mean = 0, variance = 0;
        for (int k = 0; k < 10000; k++) mean += get_number(y, k) / 10000;
        for (int k = 0; k < 10000; k++) variance += pow(get_number(y, k) - mean, 2) / 10000;
        assert_true(fabs(mean - rows[i].mean) < 0.05 * sqrt(rows[i].variance));
        assert_true(fabs(variance / rows[i].variance - 1) < 0.075);
    }
    kn_result_free(result);
    kn_session_free(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_those_of_onnx_runtime), cmocka_unit_test(other_modes_are_refused_by_name),
        cmocka_unit_test(a_length_outside_the_cache_fails_the_run), cmocka_unit_test(random_ops_have_their_moments)};
    return RUN_IN_SCRATCH(tests);
}
