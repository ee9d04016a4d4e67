/* What makes a run cost its real size, as the kernels show it. The random tester checks their values. */
#include "tests/support/expect.h"

static kn_value image(kn_graph *g, int64_t channels) {
    kn_value lengths[] = {NULL, NULL, kn_length(g, "height", 1, 256), kn_length(g, "width", 1, 256)};
    return kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(1, channels, 256, 256), lengths);
}

static kn_value same_size_conv(kn_value x, const char *name, int64_t taps) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.padding = KN_SHAPE(taps / 2);
    return kn_conv(x, name, 64, KN_SHAPE(taps, taps), &options);
}

/* Those of the run; the graph is freed. */
static char *kernels_of(kn_value y) {
    kn_output("y", y);
    char *shown = kn_show(kn_graph_of(y), KN_STAGE_KERNELS, NULL, NULL);
    assert_non_null(shown);
    kn_graph_free(kn_graph_of(y));

    char *prepare = strstr(shown, "\nprepare:");
    if (prepare) *prepare = '\0';
    return shown;
}

static int count_of(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

/* Cuts the text off after the last line that has the part, and returns that line from there on. */
static const char *last_line_with(char *text, const char *part) {
    char *last = strstr(text, part);
    assert_non_null(last);
    for (char *next; (next = strstr(last + 1, part));) last = next;
    last[strcspn(last, "\n")] = '\0';
    return last;
}

static void layers_after_winograd_end_at_the_lengths(void **unused) {
    (void)unused;
    char *shown = kernels_of(same_size_conv(kn_relu(same_size_conv(image(kn_graph_new(), 64), "a", 3)), "b", 1));
    assert_int_equal(count_of(shown, " mix "), 2);
    const char *product = last_line_with(shown, " contract ");
    assert_non_null(strstr(product, "up to \"height\""));
    assert_non_null(strstr(product, "up to \"width\""));
    kn_free(shown);
}

static void padding_behind_a_length_leaves_the_epilogue(void **unused) {
    (void)unused;
    kn_value x = kn_relu(same_size_conv(image(kn_graph_new(), 64), "a", 1));
    char *shown = kernels_of(kn_add(x, same_size_conv(x, "b", 3)));
    assert_int_equal(count_of(shown, " from \"height\""), 1);
    assert_int_equal(count_of(shown, " from \"width\""), 1);
    assert_int_equal(count_of(shown, "=relu("), 1);
    assert_non_null(strstr(last_line_with(shown, "=relu("), ", then "));
    kn_free(shown);
}

static void a_small_batch_skips_winograd_for_large_weights(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value lengths[] = {kn_length(g, "rows", 1, 32), NULL, NULL, NULL};
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(32, 512, 6, 6), lengths);
    char *shown = kernels_of(kn_conv(x, "a", 512, KN_SHAPE(3, 3), NULL));
    assert_int_equal(count_of(shown, " mix "), 2);
    assert_int_equal(count_of(shown, " contract "), 2);
    kn_free(shown);
}

static void an_input_is_unpacked_when_it_is_needed(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value lengths[] = {NULL, kn_length(g, "steps", 1, 512)};
    kn_value early = kn_input_with_lengths(g, "early", KN_F32, KN_SHAPE(64, 512), lengths);
    kn_value late = kn_input_with_lengths(g, "late", KN_F32, KN_SHAPE(64, 512), lengths);
    char *shown = kernels_of(kn_add(late, kn_sum(kn_exp(early))));
    assert_true(strstr(shown, "=exp(") < strstr(shown, "\"late\""));
    kn_free(shown);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(layers_after_winograd_end_at_the_lengths),
                                       cmocka_unit_test(padding_behind_a_length_leaves_the_epilogue),
                                       cmocka_unit_test(a_small_batch_skips_winograd_for_large_weights),
                                       cmocka_unit_test(an_input_is_unpacked_when_it_is_needed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
