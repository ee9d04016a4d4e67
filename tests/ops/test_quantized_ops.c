/* The ops of kiln/quantize.h, against values worked out from their definitions. */
#include "tests/support/expect.h"

static kn_value typed(kn_graph *g, kn_dtype dtype, double value) { return kn_cast(kn_scalar(g, value), dtype); }

static void quantising_rounds_to_even_and_saturates(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = given_f32(g, NUMBERS(-100, -0.75, -0.25, 0.25, 0.75, 1.25, 100, INFINITY));
    expect_values(kn_quantize_linear(x, kn_scalar(g, 0.5), typed(g, KN_U8, 101)), 0,
                  NUMBERS(0, 99, 101, 101, 103, 103, 255, 255));
}

static void scales_may_cover_blocks(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value levels = given(g, KN_I8, KN_SHAPE(2, 4), NUMBERS(1, 2, 3, 4, -128, 0, 5, 127));
    kn_value scales = given(g, KN_F16, KN_SHAPE(2, 2), NUMBERS(1, 0.5, 2, 4));
    kn_value zeros = given(g, KN_I8, KN_SHAPE(2, 1), NUMBERS(0, 127));
    expect_values(kn_dequantize_linear(levels, scales, zeros), 0, NUMBERS(1, 2, 1.5, 2, -510, -254, -488, 0));
}

static void fields_come_lowest_first(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    expect_values(kn_unpack_bits(given(g, KN_U8, KN_SHAPE(2), NUMBERS(0x8f, 0x70)), 4, true), 0, NUMBERS(-1, -8, 0, 7));
    g = kn_graph_new();
    expect_values(kn_unpack_bits(given(g, KN_U8, KN_SHAPE(1), NUMBERS(0xe4)), 2, false), 0, NUMBERS(0, 1, 2, 3));
}

static void blocks_round_to_their_own_scale(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = given_f32(g, NUMBERS(-127, 2.4, 254, 5, 0, 0, INFINITY, 1));
    expect_values(kn_round_to_blocks(x, 2), 0, NUMBERS(-127, 2, 254, 4, 0, 0, NAN, NAN));
}

static void gradients_pass_straight_through(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = given_f32(g, NUMBERS(-100, 0.3, 20, 100)), scale = kn_scalar(g, 0.5), zero = typed(g, KN_I8, 0);
    kn_value y = kn_dequantize_linear(kn_quantize_linear(x, scale, zero), scale, zero);
    expect_values(kn_grad(kn_sum(kn_affine(kn_round_to_blocks(y, 4), 3, 0)), x), 0, NUMBERS(0, 3, 3, 0));
}

/* Row r of the weights is r + 1 times -8, -7, ... 7, twice over. */
static void gradients_pass_through_packed_weights(void **state) {
    (void)state;
    enum { ROWS = 4, VALUES = 32 };
    static const uint8_t high_bytes_of_scales[ROWS] = {0x3c, 0x40, 0x42, 0x44};
    uint8_t blocks[ROWS][18] = {{0}};
    double expected[VALUES];
    for (int r = 0; r < ROWS; r++) {
        blocks[r][1] = high_bytes_of_scales[r];
        for (int i = 0; i < 16; i++) blocks[r][2 + i] = (uint8_t)(i * 0x11);
    }
    for (int i = 0; i < VALUES; i++) expected[i] = (1 + 2 + 3 + 4) * (i % 16 - 8);

    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F32, KN_SHAPE(1, VALUES));
    kn_value weights =
        kn_dequantize_blocks(kn_parameter("w", kn_constant(g, KN_U8, KN_SHAPE(ROWS, 18), blocks)), KN_Q4_0);
    expect_values(kn_grad(kn_sum(kn_linear_with(kn_round_to_blocks(x, VALUES), weights, NULL)), x), 0, VALUES,
                  expected);
}

static void what_does_not_fit_is_refused(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_dequantize_blocks(any_input(g, KN_U8, KN_SHAPE(2, 35)), KN_Q8_0);
    expect_refusal(g, "whole Q8_0 blocks, of 34 bytes each");
    g = kn_graph_new();
    kn_dequantize_blocks(any_input(g, KN_U8, KN_SHAPE(34)), (kn_block_format)4);
    expect_refusal(g, "4 is not a block format");
    g = kn_graph_new();
    kn_dequantize_linear(any_input(g, KN_U8, KN_SHAPE(2, 8)), any_input(g, KN_F32, KN_SHAPE(3)), NULL);
    expect_refusal(g, "does not cut axis 1 of u8[2,8] into equal blocks");
    g = kn_graph_new();
    kn_quantize_linear(any_input(g, KN_F32, KN_SHAPE(2)), kn_scalar(g, 1), kn_integer(g, 0));
    expect_refusal(g, "the zero point gives the levels' type");
    g = kn_graph_new();
    kn_unpack_bits(any_input(g, KN_U8, KN_SHAPE(2)), 3, false);
    expect_refusal(g, "1, 2 or 4 bits, not 3");
    g = kn_graph_new();
    kn_round_to_blocks(any_input(g, KN_F32, KN_SHAPE(48)), 32);
    expect_refusal(g, "does not divide into blocks of 32");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(quantising_rounds_to_even_and_saturates),
                                       cmocka_unit_test(scales_may_cover_blocks),
                                       cmocka_unit_test(fields_come_lowest_first),
                                       cmocka_unit_test(blocks_round_to_their_own_scale),
                                       cmocka_unit_test(gradients_pass_straight_through),
                                       cmocka_unit_test(gradients_pass_through_packed_weights),
                                       cmocka_unit_test(what_does_not_fit_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
