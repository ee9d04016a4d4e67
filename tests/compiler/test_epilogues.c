/* Maps that are folded into the product before them, and read in ways that its tile of registers does not expect. */
#include "ir/graph/build.h"
#include "tests/support/expect.h"

static kn_value product(kn_graph *g, int64_t rows, int64_t columns) {
    kn_value x = any_input(g, KN_F32, KN_SHAPE(rows, 32));
    return kn_matmul(x, any_input(g, KN_F32, KN_SHAPE(32, columns)));
}

/* A row's last vector is partial, and starts where the next row's first does. */
static void overlapping_windows_are_read_whole(void **state) {
    (void)state;
    for (int hop = 8; hop <= 16; hop *= 2) {
        kn_graph *g = kn_graph_new();
        kn_value frames = ir_window(any_input(g, KN_F32, KN_SHAPE(11 * hop + hop + 3)), 0, hop + 3, hop, 1);
        kn_output("y", kn_add(product(g, 12, hop + 3), frames));
        expect_modes_agree(g, 1e-5);
    }
}

/* The map has the product's shape, but both of its axes move along the product's columns. */
static void windows_of_the_product_are_not_its_rows(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value start = kn_slice(kn_reshape(product(g, 16, 16), KN_SHAPE(-1)), 0, 0, 31, 1);
    kn_output("y", kn_add(ir_window(start, 0, 16, 1, 1), any_input(g, KN_F32, KN_SHAPE(16))));
    expect_modes_agree(g, 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(overlapping_windows_are_read_whole),
                                       cmocka_unit_test(windows_of_the_product_are_not_its_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
