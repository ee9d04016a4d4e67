/* Products of 8-bit integers less their zero points, against loops in C. The bytes reach both limits of their types. */
#include "ir/graph/build.h"
#include "tests/support/expect.h"

enum { MOST_ELEMENTS = 4096 };

typedef struct factor {
    kn_value value;
    double at[MOST_ELEMENTS]; /* less the zero point */
} factor;

typedef enum zero_kind { NO_ZERO, CONSTANT_ZERO, GIVEN_ZERO, ZERO_KINDS } zero_kind;

static factor make_factor(kn_graph *g, bool is_signed, zero_kind kind, kn_shape shape) {
    factor f;
    int count = (int)kn_shape_size(shape), lowest = is_signed ? INT8_MIN : 0, zero = kind ? lowest + 201 : 0;
    for (int i = 0; i < count; i++) f.at[i] = lowest + (i % 3 ? i * 37 % 256 : i % 2 * 255);
    kn_dtype type = is_signed ? KN_I8 : KN_U8;
    f.value = kn_cast(given(g, type, shape, count, f.at), KN_I32);
    if (kind == CONSTANT_ZERO) f.value = kn_sub(f.value, kn_integer(g, zero));
    if (kind == GIVEN_ZERO) f.value = kn_sub(f.value, kn_cast(given(g, type, KN_SCALAR, NUMBERS(zero)), KN_I32));
    for (int i = 0; i < count; i++) f.at[i] -= zero;
    return f;
}

static void expect_matrix_product(int signs, zero_kind first, zero_kind second, int rows, int depth, int columns) {
    kn_graph *g = kn_graph_new();
    factor a = make_factor(g, signs & 1, first, KN_SHAPE(rows, depth));
    factor b = make_factor(g, signs & 2, second, KN_SHAPE(depth, columns));
    double expected[MOST_ELEMENTS] = {0};
    for (int i = 0; i < rows * columns; i++)
        for (int k = 0; k < depth; k++) expected[i] += a.at[i / columns * depth + k] * b.at[k * columns + i % columns];
    expect_values(kn_matmul(a.value, b.value), 0, rows * columns, expected);
}

static void every_sign_and_zero_point_is_exact(void **state) {
    (void)state;
    for (int signs = 0; signs < 4; signs++)
        for (int kind = 0; kind < ZERO_KINDS; kind++)
            expect_matrix_product(signs, (zero_kind)kind, (zero_kind)((kind + signs) % ZERO_KINDS), 7, 20 + signs, 37);
}

static void either_factor_may_give_the_vectors(void **state) {
    (void)state;
    expect_matrix_product(2, GIVEN_ZERO, NO_ZERO, 64, 16, 2);
    expect_matrix_product(2, GIVEN_ZERO, NO_ZERO, 2, 1024, 1);
    expect_matrix_product(0, NO_ZERO, GIVEN_ZERO, 1, 3, 70);
}

/* The padding is 0 after the zero point has been taken off, and so is no byte of 0. */
static void a_padded_convolution_is_exact(void **state) {
    (void)state;
    enum { IN = 6, OUT = 18, LENGTH = 11, TAPS = 3 };
    for (int signs = 0; signs < 4; signs++) {
        kn_graph *g = kn_graph_new();
        factor x = make_factor(g, signs & 1, signs < 2 ? GIVEN_ZERO : CONSTANT_ZERO, KN_SHAPE(IN, LENGTH));
        factor w = make_factor(g, signs & 2, CONSTANT_ZERO, KN_SHAPE(OUT, IN, TAPS));
        double expected[LENGTH * OUT] = {0};
        for (int i = 0; i < LENGTH * OUT; i++)
            for (int k = 0; k < IN * TAPS; k++) {
                int place = i / OUT + k % TAPS - 1;
                if (place >= 0 && place < LENGTH)
                    expected[i] += x.at[k / TAPS * LENGTH + place] * w.at[i % OUT * IN * TAPS + k];
            }
        ir_node *windows = ir_window(ir_pad_zeros(x.value, 1, 1, 1), 1, TAPS, 1, 1);
        expect_values(ir_contract(windows, IR_DIMS(2, 0, 3), w.value, IR_DIMS(1, 2, 3), 2), 0, LENGTH * OUT, expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_sign_and_zero_point_is_exact),
                                       cmocka_unit_test(either_factor_may_give_the_vectors),
                                       cmocka_unit_test(a_padded_convolution_is_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
