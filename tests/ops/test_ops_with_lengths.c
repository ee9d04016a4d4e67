/* Ops, calls and files with run-time lengths. The expected values are those of NumPy's and PyTorch's definitions. */
#include "ir/graph/graph.h"
#include "runtime/weights.h"
#include "tests/support/expect.h"
#include "tests/support/lengths.h"
#include <stdio.h>
#include <stdlib.h>

static const setting modes[] = {{.mode = KN_REFERENCE}, {.mode = KN_EAGER}, {.mode = KN_FUSED}};
static tensors fed;

static kn_value length_of(kn_graph *g, const char *name, int64_t size, int64_t bound) {
    *(int64_t *)add_tensor(&fed, name, KN_I64, KN_SCALAR) = size;
    return kn_length(g, name, 0, bound);
}

/* An f32 input whose axes have a length wherever the bound is larger than the size. */
static kn_value shorter(kn_graph *g, const char *name, kn_shape size, kn_shape bounds, int count,
                        const double *values) {
    kn_value lengths[KN_MAX_RANK] = {0};
    for (int d = 0; d < size.rank; d++) {
        char own[32];
        snprintf(own, sizeof own, "%s%d", name, d);
        if (size.dims[d] < bounds.dims[d]) lengths[d] = length_of(g, own, size.dims[d], bounds.dims[d]);
    }

    float *data = add_tensor(&fed, name, KN_F32, size);
    for (int i = 0; i < kn_shape_size(size); i++) data[i] = (float)values[i % count];
    return kn_input_with_lengths(g, name, KN_F32, bounds, lengths);
}

static kn_value five(void) { return shorter(kn_graph_new(), "x", KN_SHAPE(5), KN_SHAPE(12), NUMBERS(1, 2, 3, 4, 5)); }
static kn_value two_rows(void) {
    return shorter(kn_graph_new(), "x", KN_SHAPE(2, 3), KN_SHAPE(4, 5), NUMBERS(1, 2, 3, 4, 9, 6));
}

static void finish(kn_graph *g) {
    free_tensors(&fed);
    kn_graph_free(g);
}

static bool run_in(const kn_graph *g, setting how, int runs, tensors *results, kn_error *error) {
    kn_program *program = compile_as(g, how, error);
    if (!program) fail_msg("%s", error->message);
    bool ok = run_with_lengths(program, g, 1, &fed, runs, results, error);
    kn_program_free(program);
    return ok;
}

static void expect_after(int runs, kn_value y, kn_shape shape, int count, const double *values) {
    kn_output("y", kn_cast(y, KN_F64));
    tensors want = {0};
    assert_int_equal(count, kn_shape_size(shape));
    memcpy(add_tensor(&want, "y", KN_F64, shape), values, (size_t)count * sizeof *values);

    for (int m = 0; m < COUNT_OF(modes); m++) {
        tensors got = {0};
        kn_error error;
        if (!run_in(y->graph, modes[m], runs, &got, &error) || !twins_agree(y->graph, &want, &got, 1e-6, &error))
            fail_msg("%s", error.message);
        free_tensors(&got);
    }
    free_tensors(&want);
    finish(y->graph);
}

static void expect_real(kn_value y, kn_shape shape, int count, const double *values) {
    expect_after(1, y, shape, count, values);
}
static void expect_list(kn_value y, int count, const double *values) { expect_real(y, KN_SHAPE(count), count, values); }

static void expect_failed_run(kn_value y, const char *part) {
    kn_output("y", y);
    for (int m = 0; m < COUNT_OF(modes); m++) {
        tensors got = {0};
        kn_error error;
        assert_false(run_in(y->graph, modes[m], 1, &got, &error));
        if (!strstr(error.message, part)) fail_msg("%s", error.message);
        free_tensors(&got);
    }
    finish(y->graph);
}

static void expect_refused(kn_value y, const char *part) {
    free_tensors(&fed);
    expect_refusal(y->graph, part);
}

/* ---- Values ---- */

static void slices_count_from_the_length(void **state) {
    (void)state;
    expect_list(kn_slice(five(), 0, -2, KN_OPEN, 1), NUMBERS(4, 5));
    expect_list(kn_slice(five(), 0, 1, -1, 1), NUMBERS(2, 3, 4));
    expect_list(kn_slice(five(), 0, KN_OPEN, KN_OPEN, -2), NUMBERS(5, 3, 1));
    expect_list(kn_slice(five(), 0, -4, 3, 1), NUMBERS(2, 3));
    expect_list(kn_slice(five(), 0, 3, -5, -1), NUMBERS(4, 3, 2));
    expect_list(kn_slice(five(), 0, 3, 9, 1), NUMBERS(4, 5));
    expect_list(kn_narrow(five(), 0, -3, 2), NUMBERS(3, 4));
    expect_list(kn_pad(five(), 0, 1, -2, 7), NUMBERS(7, 1, 2, 3));
    expect_failed_run(kn_slice(five(), 0, -6, KN_OPEN, 1), "too short");
    expect_failed_run(kn_pad(five(), 0, -4, -2, 7), "too short");
    expect_failed_run(kn_topk(five(), 6, 0, NULL), "too short");
    expect_failed_run(kn_split(five(), 0, 2, NULL, (kn_value[2]){0}), "does not divide");
}

static void reshapes_keep_the_order(void **state) {
    (void)state;
    expect_list(kn_reshape(two_rows(), KN_SHAPE(-1)), NUMBERS(1, 2, 3, 4, 9, 6));
    expect_real(kn_reshape(kn_tile(five(), KN_SHAPE(2)), KN_SHAPE(12, 2)), KN_SHAPE(5, 2),
                NUMBERS(1, 2, 3, 4, 5, 1, 2, 3, 4, 5));
    expect_real(
        kn_reshape(shorter(kn_graph_new(), "x", KN_SHAPE(6, 2), KN_SHAPE(6, 8), NUMBERS(1, 2, 3)), KN_SHAPE(-1, 4)),
        KN_SHAPE(3, 4), NUMBERS(1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3));
    expect_list(kn_tile(five(), KN_SHAPE(2)), NUMBERS(1, 2, 3, 4, 5, 1, 2, 3, 4, 5));
    expect_real(kn_length_of(kn_tile(two_rows(), KN_SHAPE(2, 0)), 0), KN_SCALAR, NUMBERS(4));
    expect_real(kn_length_of(kn_tile(two_rows(), KN_SHAPE(0, 3)), 1), KN_SCALAR, NUMBERS(9));

    kn_value x = shorter(kn_graph_new(), "x", KN_SHAPE(3, 2), KN_SHAPE(8, 2), NUMBERS(1, 2, 3, 4, 5, 6));
    expect_real(kn_reshape(x, KN_SHAPE(2, -1)), KN_SHAPE(2, 3), NUMBERS(1, 2, 3, 4, 5, 6));
}

static void reductions_end_at_the_length(void **state) {
    (void)state;
    expect_real(kn_variance_over(five(), KN_AXES(0), false, true), KN_SCALAR, NUMBERS(2.5));
    expect_real(kn_argmax(two_rows()), KN_SCALAR, NUMBERS(4));
    kn_value x = five();
    expect_list(kn_grad(kn_prod(x), x), NUMBERS(120, 60, 40, 30, 24));
    expect_failed_run(kn_argmax(kn_slice(five(), 0, 6, KN_OPEN, 1)), "no extreme");

    x = shorter(kn_graph_new(), "x", KN_SHAPE(4), KN_SHAPE(9), NUMBERS(-INFINITY, 2, -INFINITY, NAN));
    expect_list(kn_argsort(x, 0, true), NUMBERS(3, 1, 0, 2));
    for (int count = 5; count <= 6; count++) {
        x = five();
        kn_value other = kn_constant(x->graph, KN_F32, KN_SHAPE(count), (float[]){1, 2, 3, 4, 5, 0});
        expect_real(kn_equal(x, other), KN_SCALAR, NUMBERS(count == 5));
    }
}

static void indices_go_by_the_length(void **state) {
    (void)state;
    kn_value x = five();
    expect_real(kn_gather(x, kn_integer(x->graph, 4), 0), KN_SCALAR, NUMBERS(5));
    x = five();
    expect_failed_run(kn_gather(x, kn_integer(x->graph, 5), 0), "out of range");
    x = five();
    expect_failed_run(kn_slice_at(x, 0, kn_integer(x->graph, 4), 2), "out of range");

    x = five(); /* its bound would not fit at this position */
    kn_value cache = kn_update_at(kn_zeros(x->graph, KN_F32, KN_SHAPE(12)), 0, kn_integer(x->graph, 7), x);
    expect_list(cache, NUMBERS(0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5));
    x = five();
    expect_list(kn_update_at(x, 0, kn_integer(x->graph, 2), kn_neg(kn_slice(x, 0, 5, KN_OPEN, 1))),
                NUMBERS(1, 2, 3, 4, 5));
}

/* So many terms that the run first counts how often an index repeats. */
static void a_gradient_past_the_length_goes_nowhere(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    *(int64_t *)add_tensor(&fed, "count", KN_I64, KN_SCALAR) = 5;
    add_tensor(&fed, "x", KN_F32, KN_SHAPE(5, 8));
    kn_value lengths[] = {kn_length(g, "count", 1, 12), NULL};
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(12, 8), lengths);
    kn_value places = kn_constant(g, KN_I64, KN_SHAPE(3), (int64_t[]){11, 1, 1});
    kn_output("y", kn_grad(kn_sum(kn_exp(kn_gather(kn_with_length(x, 0, NULL), places, 0))), x));
    tensors got = {0};
    assert_true(run_in(x->graph, FUSED, 1, &got, NULL));
    for (int i = 0; i < 5 * 8; i++) assert_true(get_number(&got.at[0], i) == (i / 8 == 1 ? 2 : 0));
    free_tensors(&got);
    finish(x->graph);
}

static void long_scatters_add_only_what_exists(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value rows = kn_cast(shorter(g, "rows", KN_SHAPE(3, 1), KN_SHAPE(1100, 1), NUMBERS(1, 1, 2)), KN_I32);
    kn_value table = kn_scatter_add(kn_zeros(g, KN_F32, KN_SHAPE(1100, 16)), rows, kn_scalar(g, 1), 0);
    expect_list(kn_narrow(kn_sum_over(table, KN_AXES(1), false), 0, 0, 4), NUMBERS(0, 32, 16, 0));

    g = kn_graph_new();
    rows = kn_cast(shorter(g, "rows", KN_SHAPE(3, 1), KN_SHAPE(1100, 1), NUMBERS(1, 1, 0)), KN_I32);
    table =
        kn_scatter_add(shorter(g, "x", KN_SHAPE(3, 2), KN_SHAPE(1100, 16), NUMBERS(1, 2)), rows, kn_scalar(g, 10), 0);
    expect_real(table, KN_SHAPE(3, 2), NUMBERS(11, 12, 21, 22, 1, 2));

    g = kn_graph_new();
    rows = kn_cast(shorter(g, "rows", KN_SHAPE(1050, 1), KN_SHAPE(1100, 1), NUMBERS(1)), KN_I32);
    table =
        kn_scatter_add(shorter(g, "x", KN_SHAPE(2, 1), KN_SHAPE(1100, 16), NUMBERS(0x1p24)), rows, kn_scalar(g, 1), 0);
    expect_real(table, KN_SHAPE(2, 1), NUMBERS(0x1p24, 0x1p24 + 1050));
}

static void windows_end_at_the_length(void **state) {
    (void)state;
    kn_value x = kn_reshape(five(), KN_SHAPE(1, 1, -1));
    kn_conv_options twice = KN_CONV_DEFAULTS;
    twice.stride = KN_SHAPE(2);
    twice.padding = KN_SHAPE(1);
    kn_value taps = kn_constant(x->graph, KN_F32, KN_SHAPE(1, 1, 3), (float[]){1, 10, 100});
    expect_real(kn_conv_transpose_with(x, taps, NULL, &twice), KN_SHAPE(1, 1, 9),
                NUMBERS(10, 102, 20, 203, 30, 304, 40, 405, 50));

    kn_pool_options padded = KN_POOL_DEFAULTS;
    padded.padding = KN_SHAPE(1);
    padded.stride = KN_SHAPE(2);
    padded.exclude_padding = true;
    expect_real(kn_avg_pool(kn_reshape(five(), KN_SHAPE(1, 1, -1)), KN_SHAPE(3), &padded), KN_SHAPE(1, 1, 3),
                NUMBERS(1.5, 3, 4.5));

    x = five(); /* the sums of 2 1 2, 2 3 4 and 4 5 4 */
    kn_value spectrum = kn_stft(x, kn_ones(x->graph, KN_F32, KN_SHAPE(3)), 2, true);
    expect_real(kn_real(kn_narrow(spectrum, 1, 0, 1)), KN_SHAPE(3, 1), NUMBERS(5, 9, 13));
}

/* Of the sum of a pool over 1, 2, 3, ...: a window's maximum is its last element that exists. */
static void expect_pool_gradient(bool is_max, int kernel, int stride, int padding, int size, int bound) {
    double want[8] = {0};
    for (int first = -padding; first + kernel <= size + padding; first += stride)
        for (int i = (int)max64(first, 0), end = (int)min64(first + kernel, size); i < end; i++)
            want[i] += is_max ? i == end - 1 : 1.0 / kernel;

    kn_value x =
        shorter(kn_graph_new(), "x", KN_SHAPE(1, 1, size), KN_SHAPE(1, 1, bound), NUMBERS(1, 2, 3, 4, 5, 6, 7));
    kn_pool_options options = KN_POOL_DEFAULTS;
    options.stride = KN_SHAPE(stride);
    options.padding = KN_SHAPE(padding);
    kn_value y = is_max ? kn_max_pool(x, KN_SHAPE(kernel), &options) : kn_avg_pool(x, KN_SHAPE(kernel), &options);
    expect_real(kn_grad(kn_sum(y), x), KN_SHAPE(1, 1, size), size, want);
}

static void a_pools_gradient_rounds_with_the_length(void **state) {
    (void)state;
    static const int windows[][3] = {{2, 2, 0}, {3, 2, 1}, {3, 1, 1}, {2, 3, 0}, {4, 3, 2}, {6, 2, 0}};
    for (int w = 0; w < COUNT_OF(windows); w++)
        for (int size = 5; size <= 7; size++)
            for (int bound = 11; bound <= 13; bound++)
                expect_pool_gradient((size + bound + w) % 2, windows[w][0], windows[w][1], windows[w][2], size, bound);
}

static void a_state_keeps_the_last_samples(void **state) {
    (void)state;
    kn_value x = five(), past = kn_state("past", kn_zeros(x->graph, KN_F32, KN_SHAPE(2)));
    kn_value all = kn_concat(2, (kn_value[]){past, x}, 0);
    kn_assign(past, kn_slice(all, 0, -2, KN_OPEN, 1));
    expect_after(2, all, KN_SHAPE(7), NUMBERS(4, 5, 1, 2, 3, 4, 5));
}

static void a_filled_value_has_its_own_gradient(void **state) {
    (void)state;
    kn_value x = five(), filled = kn_with_length(x, 0, NULL);
    kn_value total = kn_sum(kn_with_length(filled, 0, kn_length_of(x, 0)));
    expect_list(kn_grad(total, filled), NUMBERS(1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0));
}

/* Step t adds exp(x[i] * row) for each i below t. */
static void add_growing_prefix(const kn_value *in, kn_value *out, void *x) {
    out[0] = kn_add(in[0], kn_integer(in[0]->graph, 1));
    out[1] = kn_add(in[1], kn_sum(kn_exp(kn_mul(kn_with_length(x, 0, in[0]), in[2]))));
}

static void a_carry_can_decide_a_length(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_distinct(kn_zeros(g, KN_F32, KN_SHAPE(6))), results[2];
    kn_value rows = shorter(g, "rows", KN_SHAPE(4), KN_SHAPE(7), NUMBERS(1, 10, 100, 1000));
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = 2;
    options.carries = (kn_value[]){kn_zeros(g, KN_I64, KN_SCALAR), kn_zeros(g, KN_F32, KN_SCALAR)};
    options.sequence_count = 1;
    options.sequences = &rows;
    kn_scan(g, add_growing_prefix, x, &options, results);
    expect_list(kn_grad(results[1], x), NUMBERS(1110, 1100, 1000, 0, 0, 0));
}

/* ---- Errors ---- */

static void a_length_outside_its_range_changes_no_state(void **state) {
    (void)state;
    for (int run = 0; run < 2 * COUNT_OF(modes); run++) {
        kn_graph *g = kn_graph_new();
        kn_value x = kn_with_length(kn_ones(g, KN_F32, KN_SHAPE(8)), 0, length_of(g, "rows", run % 2 ? -1 : 7, 6));
        kn_add_assign(kn_state("runs", kn_zeros(g, KN_F32, KN_SCALAR)), kn_scalar(g, 1));
        kn_value weight = kn_parameter("weight", kn_zeros(g, KN_F32, KN_SCALAR));
        kn_add_assign(weight, kn_matmul(x, x));

        tensors got = {0};
        kn_error error;
        assert_false(run_in(g, modes[run / 2], 1, &got, &error));
        assert_non_null(strstr(error.message, "\"rows\" is outside its range, 0..6"));
        assert_int_equal(got.count, 2);
        assert_true(get_number(&got.at[0], 0) == 0 && get_number(&got.at[1], 0) == 0);
        free_tensors(&got);
        finish(g);
    }
}

static void an_unread_inputs_length_is_checked_too(void **state) {
    (void)state;
    kn_value x = five();
    *(int64_t *)add_tensor(&fed, "few", KN_I64, KN_SCALAR) = 2;
    add_tensor(&fed, "unread", KN_F32, KN_SHAPE(2));
    kn_input_with_lengths(x->graph, "unread", KN_F32, KN_SHAPE(8), (kn_value[]){kn_length(x->graph, "few", 3, 8)});
    expect_failed_run(kn_sum(x), "\"few\" is outside its range");
}

static void lengths_that_meet_are_checked(void **state) {
    (void)state;
    kn_value x = five();
    expect_failed_run(kn_add(x, shorter(x->graph, "z", KN_SHAPE(4), KN_SHAPE(12), NUMBERS(1))), "lengths differ");
    x = five();
    kn_value sum = kn_add(x, shorter(x->graph, "z", KN_SHAPE(4), KN_SHAPE(12), NUMBERS(1)));
    expect_failed_run(kn_length_of(kn_sin(sum), 0), "whose size is read differ");
    x = five();
    kn_value cotangent = shorter(x->graph, "z", KN_SHAPE(4), KN_SHAPE(12), NUMBERS(1));
    expect_failed_run(kn_vjp(1, (kn_value[]){kn_sin(x)}, &cotangent, 1, &x, &x), "lengths differ");
    x = shorter(kn_graph_new(), "x", KN_SHAPE(1, 2), KN_SHAPE(4, 2), NUMBERS(1));
    expect_failed_run(kn_batch_norm_with(x, NULL, NULL, NULL, NULL, 0.1, 0), "more than one value");
}

static void what_needs_a_size_refuses_a_length(void **state) {
    (void)state;
    expect_refused(kn_fft(five(), 0, 0), "run-time length");
    expect_refused(kn_group_norm_with(kn_unsqueeze(five(), 0), 2, NULL, NULL, 0.1), "run-time length");
    expect_refused(kn_orthogonality(two_rows()), "run-time length");
    expect_refused(kn_state("s", kn_zeros_like(five())), "run-time length");
    expect_refused(kn_input(five()->graph, "x", KN_F32, KN_SHAPE(12)), "with lengths");

    kn_value x = two_rows();
    kn_sgd(kn_mean(kn_linear(x, "layer", 2)), kn_scalar(x->graph, 0.1), NULL);
    kn_error error;
    assert_null(kn_step_gradients(x->graph, NULL, &error));
    assert_true(refuses_a_length(&error) && error.status == KN_ERROR_UNSUPPORTED);
    assert_null(kn_graph_with_batch(x->graph, 8, 0, NULL, &error));
    assert_true(refuses_a_length(&error) && error.status == KN_ERROR_UNSUPPORTED);
    finish(x->graph);
}

/* ---- Calls, inspection and files ---- */

static kn_graph *reversal(bool has_length) {
    kn_graph *g = kn_graph_new();
    kn_value length = has_length ? kn_length(g, "n", 0, 12) : NULL;
    kn_output("y", kn_flip(kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(12), &length), 0));
    return g;
}

static void a_called_graph_takes_lengths_where_it_has_them(void **state) {
    (void)state;
    kn_graph *callee = reversal(true), *fixed = reversal(false);
    kn_value x = five();
    expect_list(kn_call(x->graph, callee, 2, (kn_value[]){kn_length_of(x, 0), x}, NULL), NUMBERS(5, 4, 3, 2, 1));
    x = five();
    expect_failed_run(kn_call(x->graph, callee, 2, (kn_value[]){kn_integer(x->graph, 4), x}, NULL), "lengths differ");
    x = five();
    expect_refused(kn_call(x->graph, fixed, 1, &x, NULL), "the called graph's is fixed");

    kn_graph *g = kn_graph_new();
    *(float *)add_tensor(&fed, "whole", KN_F32, KN_SHAPE(12)) = 7;
    x = kn_input(g, "whole", KN_F32, KN_SHAPE(12));
    expect_list(kn_call(g, callee, 2, (kn_value[]){kn_integer(g, 2), x}, NULL), NUMBERS(0, 7));
    kn_graph_free(callee);
    kn_graph_free(fixed);
}

static void a_file_keeps_the_lengths_of_an_unread_input(void **state) {
    (void)state;
    kn_value x = five();
    kn_output("y", kn_length_of(x, 0));
    char *text = kn_graph_text(x->graph, NULL);
    kn_graph *again = kn_graph_parse(text, strlen(text), NULL);
    assert_true(kn_has_length(kn_graph_find(again, KN_INPUTS, "x"), 0));
    kn_free(text);
    kn_graph_free(again);
    finish(x->graph);
}

static void logits_are_found_behind_lengths(void **state) {
    (void)state;
    kn_value x = shorter(kn_graph_new(), "x", KN_SHAPE(2, 2, 2), KN_SHAPE(3, 4, 2), NUMBERS(1, 2, 5, 3));
    kn_value rows = kn_with_length(kn_flatten(kn_softmax(x, -1), 0, 1), 0, length_of(x->graph, "rows", 3, 12));
    kn_ending kind;
    kn_value logits = kn_logits_of(rows, &kind, NULL);
    assert_int_equal(kind, KN_ENDS_IN_SOFTMAX);
    expect_real(kn_sub(logits, kn_narrow(logits, 1, 0, 1)), KN_SHAPE(3, 2), NUMBERS(0, 1, 0, -2, 0, 1));
}

/* An adapter starts at zero. */
static void an_adapted_graph_keeps_its_lengths(void **state) {
    (void)state;
    kn_value x = shorter(kn_graph_new(), "x", KN_SHAPE(2, 3, 2), KN_SHAPE(4, 5, 2), NUMBERS(1, 2, 3, 4));
    kn_output("sums", kn_linear_with(x, kn_parameter("w", kn_ones(x->graph, KN_F32, KN_SHAPE(2, 2))), NULL));
    kn_lora_options options = KN_LORA_DEFAULTS;
    options.rank = 1;
    kn_graph *adapted = kn_graph_with_lora(x->graph, &options, NULL);
    kn_graph_free(x->graph);
    expect_real(kn_graph_find(adapted, KN_OUTPUTS, "sums"), KN_SHAPE(2, 3, 2),
                NUMBERS(3, 3, 7, 7, 3, 3, 7, 7, 3, 3, 7, 7));
}

static bool note_tap(const kn_tensor *value, void *context) {
    memcpy(add_tensor(context, value->name, value->dtype, value->shape), value->data, tensor_bytes(value));
    return true;
}

static void taps_and_checks_see_only_what_exists(void **state) {
    (void)state;
    for (int m = 0; m < COUNT_OF(modes); m++) {
        kn_value x = two_rows();
        kn_output("y", kn_tap(kn_reciprocal(kn_reciprocal(x)), "seen"));
        tensors seen = {0}, got = {0};
        kn_compile_options options = KN_COMPILE_DEFAULTS;
        options.mode = modes[m].mode;
        options.check_finite = true;
        options.tap = note_tap;
        options.tap_context = &seen;

        kn_error error;
        kn_program *program = kn_compile(x->graph, &options, &error);
        if (!program || !run_with_lengths(program, x->graph, 1, &fed, 1, &got, &error)) fail_msg("%s", error.message);
        assert_true(results_agree(&(tensors){1, {fed.at[2]}}, &seen, 1e-6, NULL));
        kn_program_free(program);
        free_tensors(&seen);
        free_tensors(&got);
        finish(x->graph);
    }
}

static void expect_forgery_fails(const char *lines, const char *part) {
    kn_value x = five();
    kn_output("y", x);
    char *text = kn_graph_text(x->graph, NULL), forged[4096];
    const char *repack = strstr(text, " = repack "), *own = repack;
    while (*own != '%') own--;
    int value = (int)strtol(own + 1, NULL, 10);
    snprintf(forged, sizeof forged, "%.*s%%value = fresh %%%d\n%s\nend\n", (int)(strstr(text, "\nend") + 1 - text),
             text, value, lines);

    kn_error error = {0};
    kn_graph *g = kn_graph_parse(forged, strlen(forged), &error);
    assert_null(g ? kn_compile(g, NULL, &error) : NULL);
    if (!strstr(error.message, part)) fail_msg("%s", error.message);
    kn_free(text);
    kn_graph_free(g);
    finish(x->graph);
}

/* In the text, %0 is the length and %1 the dense input. */
static void a_file_cannot_reach_past_a_length(void **state) {
    (void)state;
    expect_forgery_fails("%z = hint %value %0", "no op 'hint'");
    expect_forgery_fails("%z = unpack %value %0", "no op 'unpack'");
    expect_forgery_fails("%z = neg %1\noutput \"z\" %z", "also read without them");
    expect_forgery_fails("output \"z\" %1", "also read without them");
    expect_forgery_fails("%s = state \"s\" : f32[12]\nupdate \"s\" %value", "fixed shape");
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(slices_count_from_the_length),
                                       cmocka_unit_test(reshapes_keep_the_order),
                                       cmocka_unit_test(reductions_end_at_the_length),
                                       cmocka_unit_test(indices_go_by_the_length),
                                       cmocka_unit_test(a_gradient_past_the_length_goes_nowhere),
                                       cmocka_unit_test(long_scatters_add_only_what_exists),
                                       cmocka_unit_test(windows_end_at_the_length),
                                       cmocka_unit_test(a_pools_gradient_rounds_with_the_length),
                                       cmocka_unit_test(a_state_keeps_the_last_samples),
                                       cmocka_unit_test(a_filled_value_has_its_own_gradient),
                                       cmocka_unit_test(a_carry_can_decide_a_length),
                                       cmocka_unit_test(a_length_outside_its_range_changes_no_state),
                                       cmocka_unit_test(lengths_that_meet_are_checked),
                                       cmocka_unit_test(an_unread_inputs_length_is_checked_too),
                                       cmocka_unit_test(what_needs_a_size_refuses_a_length),
                                       cmocka_unit_test(a_called_graph_takes_lengths_where_it_has_them),
                                       cmocka_unit_test(a_file_keeps_the_lengths_of_an_unread_input),
                                       cmocka_unit_test(logits_are_found_behind_lengths),
                                       cmocka_unit_test(an_adapted_graph_keeps_its_lengths),
                                       cmocka_unit_test(taps_and_checks_see_only_what_exists),
                                       cmocka_unit_test(a_file_cannot_reach_past_a_length)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
