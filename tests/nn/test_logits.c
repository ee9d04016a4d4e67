/* What kn_logits_of makes of a model's last ops. */
#include "tests/support/expect.h"

static void endings_are_told_apart(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2, 3, 4)), softmax = kn_softmax(x, 1), sigmoid = kn_sigmoid(x);
    kn_value half = kn_scalar(g, 0.5);
    kn_pool_options padded = {.size = sizeof padded, .padding = KN_SHAPE(1)};
    const struct {
        kn_value y;
        kn_ending ending;
        int axis;
    } cases[] = {
        {x, KN_ENDS_IN_LOGITS, -1},
        {sigmoid, KN_ENDS_IN_SIGMOID, -1},
        {kn_transpose(softmax, 1, 2), KN_ENDS_IN_SOFTMAX, 2},
        {kn_log(softmax), KN_ENDS_IN_LOG_SOFTMAX, 1},
        {kn_mean_over(softmax, KN_AXES(2), false), KN_ENDS_IN_PROBABILITIES, -1},
        {kn_max_over(sigmoid, KN_AXES(2), false), KN_ENDS_IN_PROBABILITIES, -1},
        {kn_avg_pool(sigmoid, KN_SHAPE(2), &padded), KN_ENDS_IN_PROBABILITIES, -1},
        {kn_max_pool(softmax, KN_SHAPE(2), &padded), KN_ENDS_IN_PROBABILITIES, -1},
        {kn_mul(kn_add(sigmoid, softmax), half), KN_ENDS_IN_PROBABILITIES, -1},
        {kn_mul(sigmoid, softmax), KN_ENDS_IN_PROBABILITIES, -1},
        {kn_sub(kn_scalar(g, 1), sigmoid), KN_ENDS_IN_PROBABILITIES, -1},
        {kn_div(sigmoid, half), KN_ENDS_IN_LOGITS, -1},
        {kn_sub(sigmoid, half), KN_ENDS_IN_LOGITS, -1},
        {kn_mul(sigmoid, x), KN_ENDS_IN_LOGITS, -1},
        {kn_avg_pool(x, KN_SHAPE(2), &padded), KN_ENDS_IN_LOGITS, -1},
        {kn_sum_over(sigmoid, KN_AXES(2), false), KN_ENDS_IN_LOGITS, -1},
        {kn_mean_over(x, KN_AXES(2), false), KN_ENDS_IN_LOGITS, -1},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        kn_ending ending;
        int axis;
        kn_logits_of(cases[i].y, &ending, &axis);
        if (ending != cases[i].ending || axis != cases[i].axis) fail_msg("case %zu: %d along %d", i, ending, axis);
    }
    assert_true(kn_graph_ok(g, NULL));
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(endings_are_told_apart)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
