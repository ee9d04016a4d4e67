/* What the compiler makes of quantised models and of the option `precision`. */
#include "frontend/program/program.h"
#include "tests/support/expect.h"

#if defined(__x86_64__)
static const char *const cpus[] = {NULL, "x86-64"};
#else
static const char *const cpus[] = {NULL};
#endif

static kn_value typed(kn_graph *g, kn_dtype dtype, double value) { return kn_cast(kn_scalar(g, value), dtype); }

static kn_value on_levels(kn_value x, double scale, int zero) {
    kn_graph *g = kn_graph_of(x);
    kn_value point = typed(g, KN_I8, zero), step = typed(g, KN_F32, scale);
    return kn_dequantize_linear(kn_quantize_linear(x, step, point), step, point);
}

static kn_value random_bytes(kn_graph *g, const char *name, kn_dtype dtype, kn_shape shape, double below) {
    return kn_parameter(name, kn_cast(kn_cast(kn_uniform(g, KN_F32, shape, 0, below), KN_U8), dtype));
}

static kn_value quantized_conv(kn_value x, const char *name, int64_t groups) {
    kn_graph *g = kn_graph_of(x);
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.padding = KN_SHAPE(1);
    options.groups = groups;
    kn_value levels = random_bytes(g, name, KN_I8, KN_SHAPE(32, kn_dim(x, 1) / groups, 3, 3), 256);
    return kn_conv_with(x, kn_dequantize_linear(levels, typed(g, KN_F32, 0x1p-10), NULL), NULL, &options);
}

/* The plan of a run, without `prepare`. */
static char *kernels_of(const kn_graph *g, const char *cpu, kn_precision precision) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.cpu = cpu;
    options.precision = precision;
    char *plan = kn_show(g, KN_STAGE_KERNELS, &options, NULL);
    assert_non_null(plan);
    char *prepare = strstr(plan, "prepare:");
    if (prepare) *prepare = 0;
    return plan;
}

static int count_in(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

static void a_quantised_net_computes_on_bytes(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = on_levels(kn_input(g, "x", KN_F32, KN_SHAPE(1, 3, 16, 16)), 0x1p-7, 3);
    x = on_levels(kn_relu(quantized_conv(x, "stem", 1)), 0x1p-7, -128);
    x = on_levels(kn_max_pool(x, KN_SHAPE(2), NULL), 0x1p-7, -128);
    kn_value y = on_levels(quantized_conv(x, "depthwise", 32), 0x1p-7, 1);
    y = on_levels(kn_mul(y, on_levels(kn_sigmoid(y), 0x1p-8, -128)), 0x1p-7, -100);
    y = on_levels(kn_concat(2, (kn_value[]){x, on_levels(kn_add(x, y), 0x1p-6, 0)}, 1), 0x1p-6, 0);
    kn_output("y", quantized_conv(y, "head", 1));

    for (int i = 0; i < COUNT_OF(cpus); i++) {
        char *plan = kernels_of(g, cpus[i], KN_PRECISION_F32);
        assert_int_equal(count_in(plan, "=dot("), 2);
        assert_int_equal(count_in(plan, "=round("), 1); /* of the input */
        assert_int_equal(count_in(plan, "=exp("), 0);
        kn_free(plan);
    }
    expect_modes_agree(g, 0);
}

/* 255 times -128, twice, is beyond the 16 bits in which some instructions add pairs. */
static void extreme_levels_do_not_saturate(void **state) {
    (void)state;
    enum { DEPTH = 2048, COLUMNS = 24 };
    for (int i = 0; i < COUNT_OF(cpus); i++) {
        kn_graph *g = kn_graph_new();
        kn_value a = kn_parameter("a", kn_cast(kn_full(g, KN_F32, KN_SHAPE(5, DEPTH), 255), KN_U8));
        kn_value b = kn_parameter("b", kn_cast(kn_full(g, KN_F32, KN_SHAPE(DEPTH, COLUMNS), -128), KN_I8));
        kn_output("y", kn_matmul(kn_cast(a, KN_I32), kn_cast(b, KN_I32)));

        tensors got = results_of_run(g, (setting){.cpu = cpus[i]});
        for (int k = 0; k < 5 * COLUMNS; k++) assert_true(get_number(&got.at[0], k) == -255.0 * 128 * DEPTH);
        free_tensors(&got);
        kn_graph_free(g);
    }
}

static void sums_beyond_32_bits_stay_in_floats(void **state) {
    (void)state;
    enum { DEPTH = 1 << 16 };
    kn_graph *g = kn_graph_new();
    kn_value a = kn_parameter("a", kn_cast(kn_full(g, KN_F32, KN_SHAPE(1, DEPTH), 255), KN_U8));
    kn_value b = kn_parameter("b", kn_cast(kn_full(g, KN_F32, KN_SHAPE(DEPTH, 4), 255), KN_U8));
    double sum = 255.0 * 255 * DEPTH;
    expect_values(kn_matmul(kn_cast(a, KN_F32), kn_cast(b, KN_F32)), 1e-3, NUMBERS(sum, sum, sum, sum));
}

/* In hundredths of what the file has. */
static int64_t prepared_bytes(kn_block_format format, int64_t rows, int64_t depth, bool rounds) {
    enum { COLUMNS = 64, DEPTH = 512 };
    kn_graph *g = kn_graph_new();
    kn_shape stored = KN_SHAPE(COLUMNS, (int64_t)DEPTH / kn_block_values(format) * kn_block_bytes(format));
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(rows, depth));
    kn_value weights = kn_dequantize_blocks(kn_loaded_parameter(g, "w", KN_U8, stored), format);
    kn_output("y", kn_linear_with(rounds ? kn_round_to_blocks(x, 32) : x, kn_slice(weights, 1, 0, depth, 1), NULL));

    kn_program *program = kn_compile(g, NULL, NULL);
    assert_non_null(program);
    int64_t bytes = 100 * program->signature.prepared_bytes / kn_shape_size(stored);
    kn_program_free(program);
    kn_graph_free(g);
    return bytes;
}

static void weights_in_blocks_stay_packed(void **state) {
    (void)state;
    static const kn_block_format formats[] = {KN_Q8_0, KN_Q4_0, KN_Q4_1, KN_Q5_0, KN_Q5_1, KN_Q4_K, KN_Q5_K, KN_Q6_K};
    for (int i = 0; i < COUNT_OF(formats); i++) {
        assert_in_range(prepared_bytes(formats[i], 1, 512, true), 0, 110);
        assert_in_range(prepared_bytes(formats[i], 1, 512, false), 0, 110);
        assert_in_range(prepared_bytes(formats[i], 40, 512, true), 0, 110);
        assert_in_range(prepared_bytes(formats[i], 32, 512, false), 0,
                        110); /* whole vectors of rows tempt the planner */
        assert_in_range(prepared_bytes(formats[i], 3, 501, false), 0, 110);
    }
}

/* 1 + 2^-8 lies halfway between two bf16s, and rounds to 1. */
static void only_the_option_rounds_to_bf16(void **state) {
    (void)state;
    enum { SIDE = 32 };
    kn_graph *g = kn_graph_new();
    kn_value x = kn_parameter("x", kn_full(g, KN_F32, KN_SHAPE(SIDE, SIDE), 1 + 0x1p-8));
    kn_value w = kn_parameter("w", kn_full(g, KN_F32, KN_SHAPE(SIDE, SIDE), 3));
    kn_value y = kn_output("y", kn_matmul(x, w));
    kn_output("gradient", kn_grad(kn_sum(y), w));

    for (int rounds = 0; rounds < 2; rounds++) {
        tensors got = results_of_run(g, (setting){.precision = (kn_precision)rounds, .chaos = 1});
        double each = rounds ? 1 : 1 + 0x1p-8;
        assert_true(get_number(&got.at[0], 7) == 3 * each * SIDE);
        assert_true(get_number(&got.at[1], 7) == each * SIDE);
        assert_true(get_number(&got.at[2], 7) == 1 + 0x1p-8);
        free_tensors(&got);
    }

    char *plan = kernels_of(g, cpus[COUNT_OF(cpus) - 1], KN_PRECISION_F32);
    assert_null(strstr(plan, "bf16"));
    kn_free(plan);
    kn_graph_free(g);
}

/* Every factor is exact in bf16, and every sum in f32. */
static void bf16_products_decode_quantised_weights(void **state) {
    (void)state;
    enum { ROWS = 9, COLUMNS = 40, BLOCKS = 3, BLOCK = 32, DEPTH = BLOCKS * BLOCK };
    kn_graph *g = kn_graph_new();
    kn_value x = random_bytes(g, "x", KN_F32, KN_SHAPE(ROWS, DEPTH), 8);
    kn_value levels = kn_cast(random_bytes(g, "w", KN_U8, KN_SHAPE(COLUMNS, BLOCKS, BLOCK), 16), KN_F32);
    kn_value scales = random_bytes(g, "scales", KN_F32, KN_SHAPE(COLUMNS, BLOCKS, 1), 8);
    kn_value weights = kn_reshape(kn_mul(levels, scales), KN_SHAPE(COLUMNS, -1));
    kn_output("y", kn_linear_with(x, weights, NULL));

    tensors want = results_of_run(g, REFERENCE);
    for (uint64_t chaos = 0; chaos < 8; chaos++) {
        tensors got = results_of_run(g, (setting){.precision = KN_PRECISION_BF16, .chaos = chaos});
        assert_true(same_bits(&want, &got));
        free_tensors(&got);
    }
    free_tensors(&want);
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quantised_net_computes_on_bytes),  cmocka_unit_test(extreme_levels_do_not_saturate),
        cmocka_unit_test(sums_beyond_32_bits_stay_in_floats), cmocka_unit_test(weights_in_blocks_stay_packed),
        cmocka_unit_test(only_the_option_rounds_to_bf16),     cmocka_unit_test(bf16_products_decode_quantised_weights)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
