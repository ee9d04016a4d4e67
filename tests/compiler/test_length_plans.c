/* What makes a run cost its real size, as the kernels show it. The random tester checks their values. */
#include "tests/support/expect.h"
#include <math.h>
#include <stdlib.h>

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

static void a_small_image_takes_smaller_tiles(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value lengths[] = {NULL, NULL, kn_length(g, "height", 64, 512), kn_length(g, "width", 64, 512)};
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(1, 128, 512, 512), lengths);
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.padding = KN_SHAPE(1);
    char *shown = kernels_of(kn_conv(kn_max_pool(x, KN_SHAPE(8, 8), NULL), "a", 128, KN_SHAPE(3, 3), &options));
    assert_int_equal(count_of(shown, " mix "), 4);
    assert_int_equal(count_of(shown, " contract "), 2);
    assert_non_null(strstr(last_line_with(shown, "=and("), "=repair(")); /* of zeros, past the sides */
    kn_free(shown);
}

/* Each mask is a tail of its own, and no other stage compares an index with a length. */
static void both_gradients_of_a_convolution_share_their_masks(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_sin(image(g, 64)), loss = kn_sum(kn_sin(same_size_conv(x, "a", 3)));
    kn_output("of_x", kn_grad(loss, x));
    char *shown = kernels_of(kn_grad(loss, kn_graph_find(g, KN_PARAMETERS, "a.weight")));
    assert_int_equal(count_of(shown, "=cos("), 1);
    assert_int_equal(count_of(shown, " from \"height\""), 2);
    for (char *stage = strtok(shown, "\n"), *before = stage; stage; before = stage, stage = strtok(NULL, "\n"))
        if (strstr(stage, "=lt(")) assert_non_null(strstr(before, " from "));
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

static kn_value row_of_steps(kn_graph *g) {
    kn_value lengths[] = {NULL, NULL, kn_length(g, "steps", 4, 4096)};
    return kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(1, 1, 4096), lengths);
}

/* Each loop over about the bound has a limit. */
static void expect_only_limited_loops(kn_value y) {
    char *shown = kernels_of(y);
    for (const char *loop = shown; (loop = strchr(loop, '<'));) {
        char *end;
        bool is_long = strtol(loop + 1, &end, 10) > 4000;
        size_t rest = strcspn(end, ",;\n");
        const char *limit = strstr(end, " up to ");
        bool is_written = strncmp(end, " serial\n", 8) == 0; /* a sort's result follows what it reads */
        if (is_long && !is_written && strncmp(end, " at ", 4) != 0 && (!limit || limit > end + rest))
            fail_msg("%s", shown);
        loop = end;
    }
    kn_free(shown);
}

static void sorts_and_work_on_whole_bounds_stop_early(void **unused) {
    (void)unused;
    expect_only_limited_loops(kn_sort(row_of_steps(kn_graph_new()), 2, false));
    expect_only_limited_loops(kn_sort(row_of_steps(kn_graph_new()), 2, true));
    expect_only_limited_loops(kn_cummax(row_of_steps(kn_graph_new()), 2));
}

static void gradients_fill_only_what_exists(void **unused) {
    (void)unused;
    kn_value x = row_of_steps(kn_graph_new());
    expect_only_limited_loops(kn_grad(kn_sum(kn_exp(kn_topk(x, 3, 2, NULL))), x));
    x = row_of_steps(kn_graph_new());
    expect_only_limited_loops(kn_grad(kn_sum(kn_exp(kn_max_pool(x, KN_SHAPE(2), NULL))), x));
    x = row_of_steps(kn_graph_new());
    expect_only_limited_loops(kn_grad(kn_sum(kn_exp(kn_flip(x, 2))), x));
    x = row_of_steps(kn_graph_new());
    expect_only_limited_loops(kn_grad(kn_sum(kn_exp(kn_slice(x, 2, 0, 20, 1))), x));

    kn_graph *g = kn_graph_new();
    x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(4096, 16), (kn_value[]){kn_length(g, "rows", 1, 4096), NULL});
    kn_value rows = kn_gather(x, kn_input(g, "places", KN_I32, KN_SHAPE(1100)), 0);
    expect_only_limited_loops(kn_grad(kn_sum(kn_exp(kn_sum_over(rows, KN_AXES(0), false))), x));
}

static void a_quantised_convolution_interleaves_only_what_exists(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value lengths[] = {NULL, NULL, kn_length(g, "steps", 4, 4096)}, scale = kn_ones(g, KN_F32, KN_SCALAR);
    kn_value x = kn_input_with_lengths(g, "x", KN_U8, KN_SHAPE(1, 32, 4096), lengths);
    kn_value weight = kn_parameter("w", kn_zeros(g, KN_I8, KN_SHAPE(32, 32, 3)));
    expect_only_limited_loops(
        kn_conv_with(kn_dequantize_linear(x, scale, NULL), kn_dequantize_linear(weight, scale, NULL), NULL, NULL));
}

static void padding_around_several_parts_ends_at_the_lengths(void **unused) {
    (void)unused;
    kn_value x = image(kn_graph_new(), 32);
    char *shown = kernels_of(
        kn_max_pool(kn_pad(kn_concat(2, (kn_value[]){kn_exp(x), kn_sin(x)}, 1), 2, 1, 1, 0), KN_SHAPE(3, 3), NULL));
    for (const char *loop = shown; (loop = strstr(loop + 1, "<256"));)
        if (strncmp(loop, "<256 up to", 10) != 0 && strncmp(loop, "<256 from", 9) != 0) fail_msg("%s", shown);
    kn_free(shown);
}

static kn_value table(kn_graph *g) {
    kn_value lengths[] = {kn_length(g, "rows", 1, 4096), kn_length(g, "columns", 1, 4096)};
    return kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(4096, 4096), lengths);
}

static void expect_no_copies(kn_value y) {
    char *shown = kernels_of(y);
    if (!strstr(shown, "dense \"x\"") || !strstr(shown, "dense \"y\"") || strstr(shown, "pack ")) fail_msg("%s", shown);
    kn_free(shown);
}

static void lone_ops_touch_the_callers_tensors_in_place(void **unused) {
    (void)unused;
    expect_no_copies(kn_tanh(table(kn_graph_new())));
    expect_no_copies(kn_softmax(table(kn_graph_new()), 1));
    expect_no_copies(kn_transpose(table(kn_graph_new()), 0, 1));
}

static void expect_no_copies_of(kn_value y) {
    char *shown = kernels_of(y);
    if (strstr(shown, "pack ")) fail_msg("%s", shown);
    kn_free(shown);
}

static void writers_that_may_go_further_need_no_copy(void **unused) {
    (void)unused;
    expect_no_copies_of(kn_max_pool(image(kn_graph_new(), 4), KN_SHAPE(3, 3), NULL));

    kn_graph *g = kn_graph_new();
    kn_value rows = kn_input_with_lengths(g, "rows", KN_I64, KN_SHAPE(900), (kn_value[]){kn_length(g, "n", 1, 900)});
    expect_no_copies_of(kn_gather(kn_input(g, "table", KN_F32, KN_SHAPE(50, 64)), rows, 0));

    g = kn_graph_new();
    kn_value lengths[] = {kn_length(g, "n", 1, 900), NULL};
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(900, 64), lengths);
    expect_no_copies_of(
        kn_scatter(x, kn_input(g, "at", KN_I64, KN_SHAPE(20, 1)), kn_input(g, "new", KN_F32, KN_SHAPE(20, 64)), 0));
}

static void reads_that_do_not_stop_at_the_lengths_need_no_copy(void **unused) {
    (void)unused;
    expect_no_copies_of(kn_flip(kn_flip(table(kn_graph_new()), 0), 1));
    expect_no_copies_of(kn_slice(table(kn_graph_new()), 0, 1, 1000, 2));
    expect_no_copies_of(kn_topk(table(kn_graph_new()), 1, 1, NULL));
    expect_no_copies_of(kn_tile(table(kn_graph_new()), KN_SHAPE(1, 3)));
    expect_no_copies_of(kn_tanh(kn_flatten(kn_exp(table(kn_graph_new())), 0, 1)));
}

static void a_convolution_under_a_small_bound_is_a_product(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value lengths[] = {NULL, NULL, kn_length(g, "steps", 3, 19)};
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(1, 128, 19), lengths);
    char *shown = kernels_of(kn_conv(kn_relu(kn_conv(x, "a", 128, KN_SHAPE(1), NULL)), "b", 64, KN_SHAPE(3), NULL));
    assert_int_equal(count_of(shown, " contract "), 2);
    kn_free(shown);
}

static void lengths_are_checked_before_all_else(void **unused) {
    (void)unused;
    kn_value x = kn_relu(same_size_conv(image(kn_graph_new(), 64), "a", 1)), halved = kn_slice(x, 2, 0, 256, 2);
    kn_value joined = kn_concat(2, (kn_value[]){kn_slice(x, 2, 1, 256, 2), halved}, 1);
    char *shown = kernels_of(same_size_conv(joined, "b", 1));
    assert_true(count_of(shown, "guard ") > 2);
    const char *first_product = strstr(shown, " contract ");
    assert_true(last_line_with(shown, "guard ") < first_product);
    kn_free(shown);
}

static void plans_are_for_no_shorter_runs_than_the_range_has(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value lengths[] = {kn_length(g, "rows", 24, 32), NULL, NULL, NULL};
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(32, 512, 6, 6), lengths);
    char *shown = kernels_of(kn_conv(x, "a", 512, KN_SHAPE(3, 3), NULL));
    assert_int_equal(count_of(shown, " contract "), 1);
    kn_free(shown);
}

static void short_lines_share_a_products_steps(void **unused) {
    (void)unused;
    char *shown = kernels_of(same_size_conv(kn_relu(same_size_conv(image(kn_graph_new(), 3), "a", 3)), "b", 1));
    assert_non_null(strstr(last_line_with(shown, " contract "), " listed rows"));
    kn_free(shown);
}

static void running_mean(const kn_value *in, kn_value *out, void *unused) {
    (void)unused;
    out[0] = out[1] = kn_add(kn_affine(in[0], 0.5, 0), in[1]);
}

static void a_scan_fills_nothing_past_its_steps(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value steps = kn_flatten(row_of_steps(g), 0, 2), first = kn_zeros(g, KN_F32, KN_SCALAR), results[2];
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = options.sequence_count = options.stacked_count = 1;
    options.carries = &first;
    options.sequences = &steps;
    kn_scan(g, running_mean, NULL, &options, results);
    expect_only_limited_loops(kn_tanh(results[1]));
}

static void linear_algebra_ends_with_its_batch(void **unused) {
    (void)unused;
    for (int op = 0; op < 3; op++) {
        kn_graph *g = kn_graph_new();
        kn_value lengths[] = {kn_length(g, "rows", 1, 4096), NULL, NULL};
        kn_value a = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(4096, 8, 8), lengths);
        expect_only_limited_loops(op == 0 ? kn_solve(a, kn_exp(a)) : op == 1 ? kn_det(a) : kn_cholesky(a));
    }
}

/* The sort takes such a mask for a length, but here what follows it is needed too. */
static void a_masked_end_keeps_its_order(void **unused) {
    (void)unused;
    for (kn_dtype type = KN_F32; type <= KN_F64; type++) {
        kn_graph *g = kn_graph_new();
        kn_value count = given(g, KN_I64, KN_SCALAR, NUMBERS(3)),
                 x = given(g, type, KN_SHAPE(6), NUMBERS(2, -INFINITY, 7, 9, 1, 8));
        kn_value places = kn_arange(g, KN_I64, 0, 6, 1), best;
        kn_value shown = kn_where(kn_lt(places, count), kn_with_length(kn_with_length(x, 0, count), 0, NULL),
                                  kn_scalar(g, -INFINITY));
        kn_topk(shown, 4, 0, &best);
        expect_values(kn_concat(2, (kn_value[]){kn_argsort(shown, 0, true), best}, 0), 0,
                      NUMBERS(2, 0, 1, 3, 4, 5, 2, 0, 1, 3));
    }
}

static void a_joined_part_that_was_cut_does_not_stand_for_the_whole(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value three = given(g, KN_I64, KN_SCALAR, NUMBERS(3)), one = given(g, KN_I64, KN_SCALAR, NUMBERS(1));
    kn_value x = kn_neg(kn_with_length(given(g, KN_F32, KN_SHAPE(4, 2), NUMBERS(1, 2, 3, 4, 5, 6, 7, 8)), 0, three));
    kn_value cut = kn_with_length(x, 0, one), joined = kn_concat(2, (kn_value[]){cut, kn_square(cut)}, 1);
    kn_value sums[] = {kn_sum(kn_square(joined)), kn_sum(kn_square(kn_affine(x, 1, 1)))};
    expect_values(kn_stack(2, sums, 0), 0, NUMBERS(22, 55));
}

static void padding_behind_a_filled_part_is_computed_as_far_as_it_is_needed(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value four = given(g, KN_I64, KN_SCALAR, NUMBERS(4));
    kn_value x = kn_with_length(given(g, KN_F32, KN_SHAPE(6), NUMBERS(1, 4, 9, 9, 9, 9)), 0, four);
    kn_value padded = kn_pad(kn_with_length(kn_slice(x, 0, 0, 2, 1), 0, NULL), 0, 0, 4, 25);
    kn_value roots = kn_with_length(kn_sqrt(padded), 0, kn_length_of(x, 0));
    expect_values(kn_sum(kn_matmul(kn_unsqueeze(roots, 1), given(g, KN_F32, KN_SHAPE(1, 2), NUMBERS(1, 10)))), 0,
                  NUMBERS(143));
}

static void a_value_does_not_lodge_in_padding_that_was_cut(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_sqrt(given(g, KN_F32, KN_SHAPE(2, 30), NUMBERS(1, 4, 9)));
    x = kn_sqrt(kn_sqrt(kn_square(kn_square(x))));
    kn_value cut = kn_with_length(kn_pad(x, 0, 1, 0, 7), 1, given(g, KN_I64, KN_SCALAR, NUMBERS(1)));
    expect_values(kn_stack(2, (kn_value[]){kn_sum(cut), kn_sum(x)}, 0), 0, NUMBERS(9, 120));
}

static void the_end_of_a_short_axis_is_filled_from_its_length_on(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value x =
        kn_with_length(given(g, KN_F32, KN_SHAPE(40, 2), NUMBERS(1, 2)), 0, given(g, KN_I64, KN_SCALAR, NUMBERS(5)));
    for (int columns = 1; columns <= 2; columns++)
        x = kn_with_length(x, 1, given(g, KN_I64, KN_SCALAR, NUMBERS(columns)));
    expect_values(kn_sum(kn_pad(x, 0, 1, 1, 10)), 0, NUMBERS(45));
}

static void an_image_becomes_tokens_without_a_transpose(void **unused) {
    (void)unused;
    kn_value x = same_size_conv(image(kn_graph_new(), 3), "a", 1);
    kn_value tokens = kn_linear(kn_transpose(kn_flatten(x, 2, 3), 1, 2), "b", 64);
    kn_value y = same_size_conv(kn_reshape(kn_transpose(tokens, 1, 2), kn_shape_of(x)), "c", 1);
    char *shown = kernels_of(kn_sum(y));
    assert_null(strstr(shown, "transposed"));
    kn_free(shown);
}

static void a_scatter_that_overwrites_reads_its_operands_in_place(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value lengths[] = {kn_length(g, "rows", 0, 4096), NULL};
    kn_value places = kn_input_with_lengths(g, "places", KN_I64, KN_SHAPE(4096, 32), lengths);
    kn_value values = kn_input_with_lengths(g, "values", KN_F32, KN_SHAPE(4096, 32), lengths);
    char *shown = kernels_of(kn_scatter(kn_input(g, "x", KN_F32, KN_SHAPE(100, 32)), places, values, 0));
    assert_null(strstr(shown, "<4097"));
    assert_non_null(strstr(last_line_with(shown, " scatter "), "serial up to"));
    kn_free(shown);
}

static void scatters_into_zeros_fill_only_what_exists(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value zeros = kn_with_length(kn_full(g, KN_F32, KN_SHAPE(4096, 32), 0), 0, kn_length(g, "rows", 1, 4096));
    kn_value places = kn_input(g, "places", KN_I64, KN_SHAPE(1, 5, 32));
    kn_value values = kn_input(g, "values", KN_F32, KN_SHAPE(1, 5, 32));
    kn_value once = kn_scatter(kn_unsqueeze(zeros, 0), places, values, 1);
    char *shown = kernels_of(kn_scatter(once, places, kn_neg(values), 1));
    assert_int_equal(count_of(shown, "<131072"), count_of(shown, "<131072 up to"));
    assert_true(count_of(shown, "<131072") > 0);
    kn_free(shown);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_after_winograd_end_at_the_lengths),
        cmocka_unit_test(padding_behind_a_length_leaves_the_epilogue),
        cmocka_unit_test(a_small_batch_skips_winograd_for_large_weights),
        cmocka_unit_test(a_small_image_takes_smaller_tiles),
        cmocka_unit_test(both_gradients_of_a_convolution_share_their_masks),
        cmocka_unit_test(sorts_and_work_on_whole_bounds_stop_early),
        cmocka_unit_test(gradients_fill_only_what_exists),
        cmocka_unit_test(padding_around_several_parts_ends_at_the_lengths),
        cmocka_unit_test(the_end_of_a_short_axis_is_filled_from_its_length_on),
        cmocka_unit_test(a_value_does_not_lodge_in_padding_that_was_cut),
        cmocka_unit_test(padding_behind_a_filled_part_is_computed_as_far_as_it_is_needed),
        cmocka_unit_test(a_quantised_convolution_interleaves_only_what_exists),
        cmocka_unit_test(lone_ops_touch_the_callers_tensors_in_place),
        cmocka_unit_test(writers_that_may_go_further_need_no_copy),
        cmocka_unit_test(short_lines_share_a_products_steps),
        cmocka_unit_test(a_scan_fills_nothing_past_its_steps),
        cmocka_unit_test(linear_algebra_ends_with_its_batch),
        cmocka_unit_test(a_masked_end_keeps_its_order),
        cmocka_unit_test(a_joined_part_that_was_cut_does_not_stand_for_the_whole),
        cmocka_unit_test(reads_that_do_not_stop_at_the_lengths_need_no_copy),
        cmocka_unit_test(a_convolution_under_a_small_bound_is_a_product),
        cmocka_unit_test(lengths_are_checked_before_all_else),
        cmocka_unit_test(plans_are_for_no_shorter_runs_than_the_range_has),
        cmocka_unit_test(an_image_becomes_tokens_without_a_transpose),
        cmocka_unit_test(a_scatter_that_overwrites_reads_its_operands_in_place),
        cmocka_unit_test(scatters_into_zeros_fill_only_what_exists),
        cmocka_unit_test(an_input_is_unpacked_when_it_is_needed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
