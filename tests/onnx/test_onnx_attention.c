/* Which spelled-out attention the importer turns into the library's, on the cases that write_attention.py wrote. */
#include "tests/support/expect.h"
#include <stdio.h>

enum { CASES = 6 };

static void expect_cases(const char *kind, bool recognised) {
    for (int i = 0; i < CASES; i++) {
        char folder[1024], path[1100];
        kn_error error = {0};
        snprintf(folder, sizeof folder, SOURCE_DIR "/tests/onnx/attention/%s_%d", kind, i);
        snprintf(path, sizeof path, "%s/model.onnx", folder);
        if (kn_onnx_check(folder, NULL, NULL, &error) != KN_ONNX_PASS) fail_msg("%s: %s", folder, error.message);
        kn_onnx *model = kn_onnx_open(path, &error);
        kn_graph *g = kn_onnx_import(model, NULL, &error);
        char *text = kn_show(g, KN_STAGE_GRAPH, NULL, &error);
        assert_non_null(text);
        if ((strstr(text, " call") != NULL) != recognised) fail_msg("%s:\n%s", folder, text);
        kn_free(text);
        kn_graph_free(g);
        kn_onnx_free(model);
    }
}

static void causal_masks_become_attention(void **state) {
    (void)state;
    expect_cases("causal", true);
}

static void other_masks_stay_as_written(void **state) {
    (void)state;
    expect_cases("other", false);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(causal_masks_become_attention),
                                       cmocka_unit_test(other_masks_stay_as_written)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
