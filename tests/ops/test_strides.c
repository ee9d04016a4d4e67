/* Ops whose lanes are no plain run of memory, against loops in C. The lengths leave a partial vector on every target.
 */
#include "tests/support/expect.h"

enum { LENGTH = 149, MOST_ELEMENTS = 5 * LENGTH };

static const kn_dtype types[] = {KN_U8, KN_F16, KN_F32, KN_I64};

/* Every type holds these exactly. */
static double element(int position) { return position * 7 % 251; }

static kn_value numbered(kn_dtype type, kn_shape shape) {
    double values[MOST_ELEMENTS];
    int count = (int)kn_shape_size(shape);
    for (int i = 0; i < count; i++) values[i] = element(i);
    return given(kn_graph_new(), type, shape, count, values);
}

static void expect_transposed(kn_dtype type, int rows, int columns) {
    double expected[MOST_ELEMENTS];
    for (int i = 0; i < rows * columns; i++) expected[i] = element(i % rows * columns + i / rows);
    expect_values(kn_transpose(numbered(type, KN_SHAPE(rows, columns)), 0, 1), 0, rows * columns, expected);
}

static void channels_and_planes_change_places(void **state) {
    (void)state;
    for (int t = 0; t < 4; t++)
        for (int channels = 2; channels <= 5; channels++) {
            expect_transposed(types[t], LENGTH, channels);
            expect_transposed(types[t], channels, LENGTH);
        }
}

static void elements_are_repeated(void **state) {
    (void)state;
    for (int times = 2; times <= 4; times++) {
        double expected[MOST_ELEMENTS];
        for (int i = 0; i < times * LENGTH; i++) expected[i] = element(i / times);
        kn_value x = numbered(KN_F32, KN_SHAPE(LENGTH, 1));
        expect_values(kn_broadcast_to(x, KN_SHAPE(LENGTH, times)), 0, times * LENGTH, expected);
    }
}

static void parts_are_stacked_along_a_last_axis(void **state) {
    (void)state;
    enum { ROWS = 2 * LENGTH };
    double expected[2 * ROWS];
    for (int i = 0; i < 2 * ROWS; i++) expected[i] = i % 2 ? -element(i / 2) : element(i / 2);
    kn_value x = numbered(KN_F32, KN_SHAPE(ROWS));
    expect_values(kn_stack(2, (kn_value[]){x, kn_neg(x)}, 1), 0, 2 * ROWS, expected);
}

static void rows_are_reversed(void **state) {
    (void)state;
    for (int t = 0; t < 4; t++)
        for (int length = 3; length <= LENGTH; length += LENGTH - 3) {
            double expected[MOST_ELEMENTS];
            for (int i = 0; i < 2 * length; i++) expected[i] = element(i / length * length + length - 1 - i % length);
            expect_values(kn_flip(numbered(types[t], KN_SHAPE(2, length)), 1), 0, 2 * length, expected);
        }
}

static void running_sums_go_along_either_axis(void **state) {
    (void)state;
    for (int t = 2; t < 4; t++)
        for (int axis = 0; axis < 2; axis++) {
            double expected[MOST_ELEMENTS];
            for (int i = 0; i < 3 * LENGTH; i++) {
                bool is_first = axis ? i % LENGTH == 0 : i < LENGTH;
                expected[i] = element(i) + (is_first ? 0 : expected[i - (axis ? 1 : LENGTH)]);
            }
            expect_values(kn_cumsum(numbered(types[t], KN_SHAPE(3, LENGTH)), axis), 0, 3 * LENGTH, expected);
        }
}

static void a_running_sum_is_finite_up_to_its_first_infinity(void **state) {
    (void)state;
    double values[LENGTH], expected[LENGTH];
    for (int i = 0; i < LENGTH; i++) {
        values[i] = i == 21 ? INFINITY : i == 42 ? -INFINITY : 1;
        expected[i] = i < 21 ? i + 1.0 : i < 42 ? INFINITY : NAN;
    }
    expect_values(kn_cumsum(given_f32(kn_graph_new(), LENGTH, values), 0), 0, LENGTH, expected);
}

static void a_wide_pool_finds_the_largest_in_each_window(void **state) {
    (void)state;
    enum { ROWS = 11, COLUMNS = 40, SIDE = 7, WIDTH = COLUMNS - SIDE + 1, RESULTS = (ROWS - SIDE + 1) * WIDTH };
    double expected[RESULTS] = {0};
    for (int i = 0; i < RESULTS; i++)
        for (int tap = 0; tap < SIDE * SIDE; tap++)
            expected[i] = fmax(expected[i], element((i / WIDTH + tap / SIDE) * COLUMNS + i % WIDTH + tap % SIDE));
    kn_pool_options options = KN_POOL_DEFAULTS;
    options.stride = KN_SHAPE(1);
    kn_value x = numbered(KN_F32, KN_SHAPE(1, 1, ROWS, COLUMNS));
    expect_values(kn_max_pool(x, KN_SHAPE(SIDE), &options), 0, RESULTS, expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(channels_and_planes_change_places),
                                       cmocka_unit_test(elements_are_repeated),
                                       cmocka_unit_test(parts_are_stacked_along_a_last_axis),
                                       cmocka_unit_test(rows_are_reversed),
                                       cmocka_unit_test(a_wide_pool_finds_the_largest_in_each_window),
                                       cmocka_unit_test(running_sums_go_along_either_axis),
                                       cmocka_unit_test(a_running_sum_is_finite_up_to_its_first_infinity)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
