/* What a quantised model takes on a microcontroller, and what it computes there. The long tests count its instructions.
 */
#include "tests/export/keyword_spotter.h"
#include "tests/export/scratch.h"
#include "tests/support/exported.h"

static kn_export_report export_embedded(kn_graph *g, const char *triple) {
    kn_export_options options = KN_EXPORT_DEFAULTS;
    kn_export_report report = KN_EXPORT_REPORT_DEFAULTS;
    options.target = triple;
    options.embed_weights = true;
    options.report = &report;
    expect_export(g, "model.o", &options);
    return report;
}

/* On these targets any floating point would be a call. */
static void the_keyword_spotter_is_small_and_needs_no_floats(void **state) {
    (void)state;
    const char *const triples[] = {"thumbv7em-none-eabi", "thumbv7m-none-eabi", "riscv32imac-none-elf"};
    for (int i = 0; i < COUNT_OF(triples); i++) {
        kn_export_report report = export_embedded(keyword_spotter(), triples[i]);
        assert_in_range(report.ram_bytes + report.stack_bytes, 8000, 24 << 10);
        assert_in_range(report.flash_bytes, report.embedded_bytes, report.embedded_bytes + (16 << 10));
        expect_command("grep -q 'needs no symbol from outside' model.h");
    }
}

/* A layer has 25 by 5 levels for each channel, or 27 by 7 with the border that a residual or a gated block keeps. */
static void other_spotters_take_about_two_layers_of_ram(void **state) {
    (void)state;
    const struct {
        int channels, blocks;
        spotter_blocks kind;
        int positions;
    } cases[] = {{30, 3, PLAIN_BLOCKS, 125},
                 {48, 3, PLAIN_BLOCKS, 125},
                 {76, 3, PLAIN_BLOCKS, 125},
                 {64, 3, RESIDUAL_BLOCKS, 189},
                 {64, 2, GATED_BLOCKS, 189}};
    const char *const triples[] = {"thumbv6m-none-eabi", "thumbv7em-none-eabi", "thumbv8.1m.main-none-eabihf"};
    for (int t = 0; t < COUNT_OF(triples); t++)
        for (int i = 0; i < COUNT_OF(cases); i++) {
            kn_graph *g = spotter_with(cases[i].channels, cases[i].blocks, cases[i].kind);
            int two_layers = 2 * cases[i].positions * cases[i].channels;
            long long ram = export_embedded(g, triples[t]).ram_bytes;
            if (ram > two_layers + 2500) fail_msg("case %d takes %lld bytes on %s", i, ram, triples[t]);
        }
}

/* Returns the share of the levels that are one step from the reference's. None may be further. Frees the graph. */
static double share_of_neighbours(kn_graph *g) {
    kn_error error;
    tensors inputs = random_bytes_for(g), want, got;
    if (!run_graph(g, REFERENCE, &inputs, 1, &want, &error) || !run_as_microcontroller(g, 0, &inputs, &got, &error))
        fail_msg("%s", error.message);

    int64_t count = kn_shape_size(want.at[0].shape), neighbours = 0;
    for (int64_t i = 0; i < count; i++) {
        int distance = abs(((const int8_t *)want.at[0].data)[i] - ((const int8_t *)got.at[0].data)[i]);
        if (distance > 1) fail_msg("level %lld of %lld is %d steps away", (long long)i, (long long)count, distance);
        neighbours += distance;
    }
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
    kn_graph_free(g);
    return (double)neighbours / (double)count;
}

static activation given_levels(kn_graph *g, const char *name, kn_shape shape, double scale, int zero) {
    return (activation){kn_input(g, name, KN_I8, shape), kn_cast(kn_scalar(g, scale), KN_F32),
                        kn_cast(kn_integer(g, zero), KN_I8)};
}

/* The scales go from those that saturate nearly everything to those that leave only the zero point. */
static void integer_rescaling_is_at_most_a_step_from_the_float_form(void **state) {
    (void)state;
    const double scales[] = {1e-4, 0.003, 0.037, 50};
    for (int i = 0; i < COUNT_OF(scales); i++) {
        kn_graph *g = kn_graph_new();
        activation x = given_levels(g, "x", KN_SHAPE(1, 40, 12, 12), 0.02, -77);
        kn_output("y", quantized(quantized_conv(x, KN_SHAPE(24, 40, 3, 3), NULL), scales[i], 11).levels);
        assert_true(share_of_neighbours(g) < 0.01);

        g = kn_graph_new();
        kn_value a = dequantized(given_levels(g, "a", KN_SHAPE(5000), 0.0213, 9));
        kn_value b = dequantized(given_levels(g, "b", KN_SHAPE(5000), 0.0071, -128));
        kn_output("y", quantized(kn_relu(kn_add(a, b)), scales[i], -100).levels);
        assert_true(share_of_neighbours(g) < 0.01);
    }
}

static void scales_that_are_powers_of_two_round_ties_to_even(void **state) {
    (void)state;
    for (int zero = -2; zero < 2; zero++) {
        kn_graph *g = kn_graph_new();
        kn_output("y", quantized(dequantized(given_levels(g, "x", KN_SHAPE(2000), 0.25, 7)), 1, zero).levels);
        assert_true(share_of_neighbours(g) == 0);
    }
}

static kn_value layer_of_kind(int kind, kn_value x, kn_value other) {
    kn_pool_options padded = KN_POOL_DEFAULTS;
    padded.padding = KN_SHAPE(1);
    switch (kind) {
    case 0: return kn_max_pool(x, KN_SHAPE(3), &padded);
    case 1: return kn_avg_pool(x, KN_SHAPE(3), &padded);
    case 2: return kn_concat(2, (kn_value[]){x, other}, 1);
    case 3: return kn_clamp(kn_add(x, other), 0, 6);
    case 4: return kn_matmul(x, other);
    case 5: return kn_sub(x, other);
    case 6: return kn_mul(x, other);
    case 7: return kn_mul(x, dequantized(quantized(kn_mean_over(other, KN_AXES(2, 3), true), 0.03, 0)));
    case 8: return kn_leaky_relu(x, 0.1);
    case 9: return kn_sigmoid(dequantized(quantized(kn_mean_over(x, KN_AXES(1, 2, 3), false), 0.0213, 9)));
    case 10: return kn_softmax(x, 1);
    default: return kn_silu(x);
    }
}

static bool needs_floats(const kn_graph *g, const char *triple) {
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.target = triple;
    assert_true(kn_export(g, "model.o", &options, NULL));
    return system("grep -q 'needs no symbol from outside' model.h") != 0;
}

static void other_quantized_layers_need_no_floats(void **state) {
    (void)state;
    for (int kind = 0; kind < 12; kind++) {
        kn_graph *g = kn_graph_new();
        kn_value x = dequantized(given_levels(g, "x", KN_SHAPE(1, 8, 12, 12), 0.0213, 9));
        kn_value other = dequantized(given_levels(g, "other", KN_SHAPE(1, 8, 12, 12), 0.0171, -20));
        kn_output("y", quantized(layer_of_kind(kind, x, other), 0.047, -3).levels);
        if (needs_floats(g, "thumbv7m-none-eabi")) fail_msg("kind %d needs floats", kind);
        assert_true(share_of_neighbours(g) < 0.01);
    }
}

/* TensorFlow Lite gives a probability 256 steps. Calibration gives it more, if it has seen only small ones. */
static void a_softmax_of_levels_needs_no_floats(void **state) {
    (void)state;
    const struct {
        int64_t classes;
        double scale, steps_in_one;
    } cases[] = {{2, 0.07, 256},   {12, 0.15, 256},      {12, 30, 255},       {35, 0.01, 3000},
                 {1000, 0.1, 256}, {1000, 0.004, 1.7e5}, {2047, 0.03, 2.6e5}, {3, 0.02, 4.5}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        kn_graph *g = kn_graph_new();
        kn_shape shape = KN_SHAPE(8000 / cases[i].classes, cases[i].classes);
        kn_value logits = dequantized(given_levels(g, "x", shape, cases[i].scale, 14));
        kn_output("y", quantized(kn_softmax(logits, 1), 1 / cases[i].steps_in_one, -128).levels);
        if (needs_floats(g, i % 2 ? "thumbv8.1m.main-none-eabihf" : "thumbv7m-none-eabi"))
            fail_msg("case %d needs floats", i);
        assert_true(share_of_neighbours(g) < 0.05);
    }
}

static void strips_keep_the_spotters_levels(void **state) {
    (void)state;
    kn_graph *g = keyword_spotter();
    kn_error error;
    tensors inputs = random_bytes_for(g), whole, cut;
    if (!run_as_microcontroller(g, 0, &inputs, &whole, &error) ||
        !run_as_microcontroller(g, 12000, &inputs, &cut, &error))
        fail_msg("%s", error.message);
    assert_true(whole.count == 1 && same_bits(&whole, &cut));
    free_tensors(&inputs);
    free_tensors(&whole);
    free_tensors(&cut);
    kn_graph_free(g);
}

/* Its second layer alone has 8 * 40 * 40 floats. */
static kn_graph *residual_net(void) {
    kn_graph *g = kn_graph_new();
    kn_conv_options same = KN_CONV_DEFAULTS, dilated = KN_CONV_DEFAULTS, strided = KN_CONV_DEFAULTS;
    same.padding = strided.padding = KN_SHAPE(1);
    dilated.padding = dilated.dilation = strided.stride = KN_SHAPE(2);

    kn_value x = kn_relu(kn_conv(kn_input(g, "x", KN_F32, KN_SHAPE(1, 2, 40, 40)), "first", 8, KN_SHAPE(3), &same));
    x = kn_relu(kn_add(x, kn_conv(x, "second", 8, KN_SHAPE(3), &dilated)));
    x = kn_max_pool(kn_relu(kn_conv(x, "third", 4, KN_SHAPE(3), &strided)), KN_SHAPE(2), NULL);
    kn_output("y", kn_linear(kn_reshape(x, KN_SHAPE(1, -1)), "last", 3));
    return g;
}

static void a_float_model_fits_in_less_than_one_layer_or_says_what_it_needs(void **state) {
    (void)state;
    kn_graph *g = residual_net();
    kn_error error;
    tensors inputs = random_inputs(g, 1), want, got;
    if (!run_graph(g, REFERENCE, &inputs, 1, &want, &error) ||
        !run_as_microcontroller(g, 40000, &inputs, &got, &error) ||
        !results_agree(&(tensors){1, {want.at[0]}}, &got, 1e-5, &error))
        fail_msg("%s", error.message);
    free_tensors(&got);

    assert_false(run_as_microcontroller(g, 1000, &inputs, &got, &error));
    assert_non_null(strstr(error.message, "does not fit in 1000 bytes of RAM: the least that Kiln found is"));
    free_tensors(&inputs);
    free_tensors(&want);
    kn_graph_free(g);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_keyword_spotter_is_small_and_needs_no_floats),
        cmocka_unit_test(other_spotters_take_about_two_layers_of_ram),
        cmocka_unit_test(integer_rescaling_is_at_most_a_step_from_the_float_form),
        cmocka_unit_test(scales_that_are_powers_of_two_round_ties_to_even),
        cmocka_unit_test(other_quantized_layers_need_no_floats),
        cmocka_unit_test(a_softmax_of_levels_needs_no_floats),
        cmocka_unit_test(strips_keep_the_spotters_levels),
        cmocka_unit_test(a_float_model_fits_in_less_than_one_layer_or_says_what_it_needs)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch) || allocations_alive();
}
