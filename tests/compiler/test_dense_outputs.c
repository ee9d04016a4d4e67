/* Stages that write a caller's output in place, although their steps do not end at its lengths. */
#include "runtime/memory.h"
#include "tests/support/expect.h"
#include "tests/support/lengths.h"

enum { MOST_ROWS = 260, MOST_COLUMNS = 64, FIXED = 9 };

/* x is [rows, columns], and y is [FIXED, rows]. */
typedef kn_value form(kn_value x, kn_value y);

static kn_value as_image(kn_value x) { return kn_unsqueeze(kn_unsqueeze(x, 0), 0); }

static kn_value product(kn_value x, kn_value y) { return kn_matmul(y, x); }
static kn_value product_over_tiles(kn_value x, kn_value y) { return kn_matmul(kn_narrow(y, 0, 0, 1), kn_cos(x)); }
static kn_value square_product(kn_value x, kn_value y) {
    return kn_relu(kn_matmul(kn_transpose(y, 0, 1), kn_matmul(y, x)));
}

static kn_value pool(kn_value x, kn_value y) {
    return kn_add(kn_max_pool(as_image(x), KN_SHAPE(2, 2), NULL), kn_max(y));
}

static kn_value scattered_rows(kn_value x, kn_value y) {
    kn_value places = kn_cast(kn_gt(kn_max_over(y, KN_AXES(1), true), kn_scalar(kn_graph_of(x), 0.9)), KN_I64);
    return kn_scatter_add(x, places, kn_sum_over(x, KN_AXES(0), true), 0);
}

static kn_value joined(kn_value x, kn_value y) {
    return kn_concat(3, (kn_value[]){kn_sin(x), kn_transpose(y, 0, 1), x}, 1);
}

static kn_value behind_fixed_parts(kn_value x, kn_value y) {
    return kn_concat(2, (kn_value[]){kn_transpose(y, 0, 1), kn_sin(x)}, 1);
}

static kn_value convolved(kn_value x, kn_value y) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.padding = KN_SHAPE(1);
    return kn_add(kn_conv(kn_conv(as_image(x), "a", 16, KN_SHAPE(1, 1), NULL), "b", 16, KN_SHAPE(3, 3), &options),
                  kn_max(y));
}

static kn_graph *graph_of(form *f) {
    kn_graph *g = kn_graph_new();
    kn_value rows = kn_length(g, "rows", 2, MOST_ROWS), columns = kn_length(g, "columns", 2, MOST_COLUMNS);
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(MOST_ROWS, MOST_COLUMNS), (kn_value[]){rows, columns});
    kn_output("z", f(x, kn_input_with_lengths(g, "y", KN_F32, KN_SHAPE(FIXED, MOST_ROWS), (kn_value[]){NULL, rows})));
    return g;
}

static void add_drawn(tensors *given, const char *name, kn_shape shape) {
    float *x = add_tensor(given, name, KN_F32, shape);
    uint64_t state = (uint64_t)kn_shape_size(shape);
    for (int64_t i = 0; i < kn_shape_size(shape); i++) x[i] = (float)next_unit(&state);
}

static void expect_agreement(const kn_graph *g, kn_program *reference, setting how) {
    static const int64_t sizes[][2] = {{MOST_ROWS, MOST_COLUMNS}, {2, 2}, {31, 24}, {7, 49}, {258, 3}, {19, 33}};
    kn_error error;
    kn_program *programs[] = {reference, compile_as(g, how, &error)};
    if (!programs[1]) fail_msg("%s", error.message);

    for (int i = 0; i < COUNT_OF(sizes); i++) {
        tensors given = {0}, results[2] = {0};
        *(int64_t *)add_tensor(&given, "rows", KN_I64, KN_SCALAR) = sizes[i][0];
        *(int64_t *)add_tensor(&given, "columns", KN_I64, KN_SCALAR) = sizes[i][1];
        add_drawn(&given, "x", KN_SHAPE(sizes[i][0], sizes[i][1]));
        add_drawn(&given, "y", KN_SHAPE(FIXED, sizes[i][0]));
        for (int k = 0; k < 2; k++)
            if (!run_with_lengths(programs[k], g, 2, &given, 1, &results[k], &error)) fail_msg("%s", error.message);
        if (!twins_agree(g, &results[0], &results[1], 1e-4, &error)) fail_msg("%s", error.message);

        free_tensors(&given);
        for (int k = 0; k < 2; k++) free_tensors(&results[k]);
    }
    kn_program_free(programs[1]);
}

static void each_writes_its_own_elements_and_no_others(void **unused) {
    (void)unused;
    form *const forms[] = {product, product_over_tiles, square_product, pool, scattered_rows,
                           joined,  behind_fixed_parts, convolved};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        kn_graph *g = graph_of(forms[i]);
        kn_program *reference = compile_as(g, REFERENCE, NULL);
        for (uint64_t chaos = 0; chaos < 6; chaos++)
            expect_agreement(g, reference, (setting){.mode = KN_FUSED, .chaos = chaos});
        kn_program_free(reference);
        kn_graph_free(g);
    }
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_writes_its_own_elements_and_no_others)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
