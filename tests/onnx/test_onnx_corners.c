/* Values and slopes at the edges of ops' ranges, on the models that write_corners.py wrote. */
#include "tests/files/scratch.h"

#define INF ((double)INFINITY)

/* Applies a model to x, within x's graph. */
static kn_value applied(const char *name, kn_value x) {
    char path[512];
    snprintf(path, sizeof path, SOURCE_DIR "/tests/onnx/corners/%s.onnx", name);
    kn_onnx *model = kn_onnx_open(path, &why);
    kn_graph *callee = kn_onnx_import(model, NULL, &why);
    EXPECT_OK(callee);
    kn_value y = kn_call(kn_graph_of(x), callee, 1, &x, NULL);
    kn_graph_free(callee);
    kn_onnx_free(model);
    return y;
}

static void slopes_are_those_of_pytorch(void **unused) {
    (void)unused;
    const struct {
        const char *model;
        double x[4], slopes[4];
    } rows[] = {{"fake_quantized", {-114.3, -114.2, 13.7, 13.8}, {0, 1, 1, 0}},
                {"clipped_levels", {-1.3, -1.2, 0, 1.2}, {0, 1, 0, 2}},
                {"dynamic", {-1, 0.3, 0, 4.1}, {1, 1, 1, 1}},
                {"clip", {0, 3, 6, 7}, {0, 1, 0, 0}},
                {"hard_swish", {-4, -3, 0, 3}, {0, 0, 0.5, 1}}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        kn_value x = given_f32(kn_graph_new(), 4, rows[i].x);
        expect_values(kn_grad(kn_sum(applied(rows[i].model, x)), x), 1e-6, 4, rows[i].slopes);
    }
}

static void values_at_the_edges(void **unused) {
    (void)unused;
    const struct {
        const char *model;
        double x[4];
        int count;
        double y[7];
    } rows[] = {{"fake_quantized", {-200, 0.3, 1.2, 50}, 4, {-114, 0.5, 1, 13.5}},
                {"corners", {1, 2, 4, 8}, 3, {1, 3, 8}},
                {"stretched", {1, 3, INF, 5}, 7, {1, 2, 3, INF, INF, INF, 5}},
                {"sampled", {1, 2, INF, 4}, 2, {1, 3}},
                {"lengths", {2, 1, 0, 2}, 4, {2, 1, 0, 2}}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_values(applied(rows[i].model, given_f32(kn_graph_new(), 4, rows[i].x)), 1e-6, rows[i].count, rows[i].y);
}

static void sequence_lengths_are_checked(void **unused) {
    (void)unused;
    for (int length = -1; length <= 3; length += 4) {
        kn_graph *g = kn_graph_new();
        kn_output("y", applied("lengths", given_f32(g, NUMBERS(2, 1, length, 2))));
        expect_run_error(g, "sequence_lens holds a length that is not between 0 and 2");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(slopes_are_those_of_pytorch),
                                       cmocka_unit_test(values_at_the_edges),
                                       cmocka_unit_test(sequence_lengths_are_checked)};
    return RUN_IN_SCRATCH(tests);
}
