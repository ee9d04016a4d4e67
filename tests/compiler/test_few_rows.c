/* A product whose rows have lengths takes one of several forms in each run. Each has to agree with the reference. */
#include "runtime/memory.h"
#include "tests/support/expect.h"
#include "tests/support/lengths.h"

enum { DEPTH = 192, COLUMNS = 72, MOST_BATCHES = 8, MOST_STEPS = 64, BLOCK = 32 };
typedef enum format { FLOATS, BYTES, NIBBLES, NIBBLES_AND_BLOCKS, FORMAT_COUNT } format;

static kn_value drawn(kn_graph *g, const char *name, kn_shape shape) {
    return kn_parameter(name, kn_uniform(g, KN_F32, shape, -1, 1));
}

static kn_value on_levels(kn_value x, kn_dtype type) {
    kn_value scale = kn_cast(kn_scalar(kn_graph_of(x), 0x1p-6), KN_F32),
             zero = kn_zeros(kn_graph_of(x), type, KN_SCALAR);
    return kn_dequantize_linear(kn_quantize_linear(x, scale, zero), scale, zero);
}

static kn_value weights_in(kn_graph *g, format f) {
    if (f == FLOATS) return drawn(g, "w", KN_SHAPE(COLUMNS, DEPTH));
    if (f == BYTES) return on_levels(drawn(g, "w", KN_SHAPE(COLUMNS, DEPTH)), KN_I8);

    kn_value bytes = kn_parameter("w", kn_cast(kn_uniform(g, KN_F32, KN_SHAPE(COLUMNS, DEPTH / 2), 0, 255), KN_U8));
    return kn_dequantize_linear(kn_unpack_bits(bytes, 4, true), drawn(g, "scales", KN_SHAPE(COLUMNS, DEPTH / BLOCK)),
                                NULL);
}

static kn_graph *layer(format f) {
    kn_graph *g = kn_graph_new();
    kn_value lengths[] = {kn_length(g, "batch", 1, MOST_BATCHES), kn_length(g, "steps", 1, MOST_STEPS), NULL};
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(MOST_BATCHES, MOST_STEPS, DEPTH), lengths);
    if (f == BYTES) x = on_levels(x, KN_U8);
    if (f == NIBBLES_AND_BLOCKS) x = kn_round_to_blocks(x, BLOCK);
    kn_output("y", kn_relu(kn_linear_with(x, weights_in(g, f), drawn(g, "bias", KN_SHAPE(COLUMNS)))));
    return g;
}

static tensors results_at(kn_program *program, const kn_graph *g, int64_t batch, int64_t steps) {
    tensors given = {0}, results = {0};
    *(int64_t *)add_tensor(&given, "batch", KN_I64, KN_SCALAR) = batch;
    *(int64_t *)add_tensor(&given, "steps", KN_I64, KN_SCALAR) = steps;
    float *x = add_tensor(&given, "x", KN_F32, KN_SHAPE(batch, steps, DEPTH));
    uint64_t state = 1;
    for (int64_t i = 0; i < batch * steps * DEPTH; i++) x[i] = (float)next_unit(&state);

    kn_error error;
    if (!run_with_lengths(program, g, 2, &given, 1, &results, &error)) fail_msg("%s", error.message);
    free_tensors(&given);
    return results;
}

static void expect_agreement(const kn_graph *g, kn_program *reference, setting how) {
    static const int64_t sizes[][2] = {{1, 1},  {1, 2}, {1, 3}, {1, 4}, {1, 5}, {1, 7}, {1, 11}, {1, 16},
                                       {1, 17}, {2, 1}, {3, 1}, {4, 1}, {5, 1}, {8, 1}, {2, 2}};
    kn_error error;
    kn_program *program = compile_as(g, how, &error);
    if (!program) fail_msg("%s", error.message);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        tensors want = results_at(reference, g, sizes[i][0], sizes[i][1]);
        tensors got = results_at(program, g, sizes[i][0], sizes[i][1]);
        if (!twins_agree(g, &want, &got, 1e-5, &error)) fail_msg("%s", error.message);
        free_tensors(&want);
        free_tensors(&got);
    }
    kn_program_free(program);
}

static void each_form_agrees_with_the_reference(void **unused) {
    (void)unused;
    for (format f = FLOATS; f < FORMAT_COUNT; f++) {
        kn_graph *g = layer(f);
        kn_program *reference = compile_as(g, REFERENCE, NULL);
        for (uint64_t chaos = 0; chaos < 4; chaos++)
            expect_agreement(g, reference, (setting){.mode = KN_FUSED, .chaos = chaos ? 3 * f + chaos : 0});
        kn_program_free(reference);
        kn_graph_free(g);
    }
}

static void packed_weights_are_decoded_in_registers_for_few_rows(void **unused) {
    (void)unused;
    kn_graph *g = layer(NIBBLES);
    char *shown = kn_show(g, KN_STAGE_KERNELS, NULL, NULL);
    if (!strstr(shown, "for up to 4 of ") || !strstr(shown, "for up to 16 of ")) fail_msg("%s", shown);
    kn_free(shown);
    kn_graph_free(g);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_form_agrees_with_the_reference),
                                       cmocka_unit_test(packed_weights_are_decoded_in_registers_for_few_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
