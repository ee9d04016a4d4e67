/* What programs and bindings make of arguments with run-time lengths. */
#include "tests/files/scratch.h"

#define F32(name, shape, ...) (&(kn_tensor){name, KN_F32, shape, (float[]){__VA_ARGS__}})

enum { ROWS, X, Z };                                     /* the inputs */
enum { SUM, SUM_SHAPE, ODD, ODD_SHAPE, CUT, CUT_SHAPE }; /* the outputs */

/* The run-time count of positive elements decides the length of "cut". */
static kn_graph *with_three_kinds_of_outputs(void) {
    kn_graph *g = kn_graph_new();
    kn_value rows = kn_length(g, "rows", 1, 6);
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(8, 2), (kn_value[]){rows, NULL});
    kn_value z = kn_input_with_lengths(g, "z", KN_F32, KN_SHAPE(8), &rows);
    kn_output("sum", kn_add(x, kn_unsqueeze(z, 1)));
    kn_output("odd", kn_slice(z, 0, 1, KN_OPEN, 2));
    kn_output("cut", kn_with_length(z, 0, kn_sum(kn_cast(kn_lt(kn_scalar(g, 0), z), KN_I64))));
    kn_add_assign(kn_state("total", kn_zeros(g, KN_F32, KN_SCALAR)), kn_sum(z));
    return g;
}

static void expect_range(kn_axis_range got, int64_t low, int64_t high, const char *length) {
    assert_int_equal(got.has_length, low < high);
    assert_int_equal(got.low, low);
    assert_int_equal(got.high, high);
    assert_string_equal(got.length ? got.length : "", length);
}

static void a_program_tells_its_lengths(void **unused) {
    (void)unused;
    kn_graph *g = with_three_kinds_of_outputs();
    expect_range(kn_range_of(kn_graph_find(g, KN_INPUTS, "x"), -2), 1, 6, "rows");
    kn_entry entries[] = {{.name = "all", .graph = g}, {"some", g, (const char *[]){"odd"}, 1}};
    kn_program *program = kn_compile_entries(2, entries, NULL, &why);
    kn_graph_free(g);
    EXPECT_OK(program);

    expect_range(kn_program_range(program, 0, KN_INPUTS, X, 0), 1, 6, "rows");
    expect_range(kn_program_range(program, 0, KN_INPUTS, X, 1), 2, 2, "");
    expect_range(kn_program_range(program, 0, KN_OUTPUTS, SUM, 0), 1, 6, "rows");
    expect_range(kn_program_range(program, 0, KN_OUTPUTS, ODD, 0), 0, 4, "");
    expect_range(kn_program_range(program, 0, KN_OUTPUTS, ODD, 1), 0, 0, "");
    expect_range(kn_program_range(program, 1, KN_INPUTS, X, 0), 1, 6, "rows");
    assert_string_equal(kn_program_tensor(program, 1, KN_OUTPUTS, 1)->name, "odd.shape");

    kn_shape shapes[CUT_SHAPE + 1];
    const void *inputs[] = {&(int64_t){5}, NULL, NULL};
    assert_true(kn_program_output_shapes(program, 1, inputs, shapes));
    assert_int_equal(shapes[0].dims[0], 2);
    assert_false(kn_program_output_shapes(program, 0, inputs, shapes));
    assert_int_equal(kn_shape_size(shapes[SUM]), 10);
    assert_int_equal(shapes[CUT].dims[0], 8);
    kn_program_free(program);
}

static void expect_output(const kn_binding *b, const kn_tensor *want) {
    const kn_tensor *got = kn_binding_output(b, want->name);
    assert_string_equal(TENSOR_TYPE(got), TENSOR_TYPE(want));
    if (tensor_bytes(got)) assert_memory_equal(got->data, want->data, tensor_bytes(got));
}

static void bound_tensors_set_their_lengths(void **unused) {
    (void)unused;
    for (kn_mode mode = KN_FUSED; mode <= KN_REFERENCE; mode++) {
        kn_runner *runner = runner_for(with_three_kinds_of_outputs(), (setting){.mode = mode}, NULL, NULL);
        kn_binding *b = kn_binding_new(runner, NULL, &why);
        float all[] = {1, 2, 3, 4, 5, 6, /* z */ 10, 20, -30, /* sum */ 0, 0, 0, 0, 0, 0, /* and beyond */ 7};
        EXPECT_OK(kn_bind(b, KN_INPUTS, &(kn_tensor){"x", KN_F32, KN_SHAPE(3, 2), all}, &why));
        EXPECT_OK(kn_bind(b, KN_INPUTS, &(kn_tensor){"z", KN_F32, KN_SHAPE(3), all + 6}, &why));
        EXPECT_OK(kn_bind(b, KN_OUTPUTS, &(kn_tensor){"sum", KN_F32, KN_SHAPE(3, 2), all + 9}, &why));
        EXPECT_OK(kn_binding_run(b, &why));
        expect_output(b, F32("sum", KN_SHAPE(3, 2), 11, 12, 23, 24, -25, -24));
        expect_output(b, F32("odd", KN_SHAPE(1), 20));
        expect_output(b, F32("cut", KN_SHAPE(2), 10, 20));
        assert_true(all[9] == 11 && all[15] == 7);

        float room[16];
        EXPECT_OK(kn_bind(b, KN_INPUTS, &(kn_tensor){"x", KN_F32, KN_SHAPE(1, 2), all}, &why));
        EXPECT_OK(kn_bind(b, KN_INPUTS, &(kn_tensor){"z", KN_F32, KN_SHAPE(1), all + 8}, &why));
        EXPECT_OK(kn_bind(b, KN_OUTPUTS, &(kn_tensor){"sum", KN_F32, KN_SHAPE(8, 2), room}, &why));
        EXPECT_OK(kn_bind(b, KN_OUTPUTS, &(kn_tensor){"odd", KN_F32, KN_SHAPE(0), NULL}, &why));
        EXPECT_OK(kn_binding_run(b, &why));
        expect_output(b, F32("sum", KN_SHAPE(1, 2), -29, -28));
        expect_output(b, F32("cut", KN_SHAPE(0), 0));
        kn_binding_free(b);
        kn_runner_free(runner);
    }
}

static void wrong_sizes_are_named_and_change_nothing(void **unused) {
    (void)unused;
    kn_runner *runner = runner_for(with_three_kinds_of_outputs(), FUSED, NULL, NULL);
    kn_binding *b = kn_binding_new(runner, NULL, &why);
    float ones[16] = {1, 1, 1, 1, 1, 1, 1, 1}, sum[16], odd[4], cut[8];
    int64_t rows = 3, shapes[4];

    expect_error(kn_bind(b, KN_INPUTS, &(kn_tensor){"z", KN_F32, KN_SHAPE(7), ones}, &why), KN_ERROR_INVALID,
                 "has 7 elements, but the length \"rows\" has the range 1..6");
    EXPECT_OK(kn_bind(b, KN_INPUTS, &(kn_tensor){"x", KN_F32, KN_SHAPE(2, 2), ones}, &why));
    EXPECT_OK(kn_bind(b, KN_INPUTS, &(kn_tensor){"z", KN_F32, KN_SHAPE(3), ones}, &why));
    expect_error(kn_binding_run(b, &why), KN_ERROR_INVALID, "\"rows\" is 2 in input \"x\", but 3 in \"z\"");
    EXPECT_OK(kn_bind(b, KN_INPUTS, &(kn_tensor){"rows", KN_I64, KN_SCALAR, &rows}, &why));
    expect_error(kn_binding_run(b, &why), KN_ERROR_INVALID, "\"rows\" is given as 3, but input \"x\" is f32[2,2]");

    EXPECT_OK(kn_bind(b, KN_INPUTS, &(kn_tensor){"x", KN_F32, KN_SHAPE(3, 2), ones}, &why));
    EXPECT_OK(kn_bind(b, KN_OUTPUTS, &(kn_tensor){"cut", KN_F32, KN_SHAPE(3), cut}, &why));
    expect_error(kn_binding_run(b, &why), KN_ERROR_INVALID, "\"cut\" needs row-major room for f32[8]");
    EXPECT_OK(kn_bind(b, KN_OUTPUTS, &(kn_tensor){"sum", KN_F32, KN_SHAPE(2, 2), sum}, &why));
    expect_error(kn_binding_run(b, &why), KN_ERROR_INVALID, "\"sum\" is f32[3,2] in this run, but was given f32[2,2]");

    const int64_t outside[] = {0, 7, -1, INT64_MAX};
    for (int i = 0; i < COUNT_OF(outside); i++)
        expect_error(kn_run(runner, (const void *[]){&outside[i], ones, ones},
                            (void *[]){sum, shapes, odd, shapes + 2, cut, shapes + 3}, &why),
                     KN_ERROR_RUN, "\"rows\" is outside its range, 1..6");
    expect_tensor(kn_runner_state(runner), *F32("total", KN_SCALAR, 0));
    kn_binding_free(b);
    kn_runner_free(runner);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_program_tells_its_lengths),
                                       cmocka_unit_test(bound_tensors_set_their_lengths),
                                       cmocka_unit_test(wrong_sizes_are_named_and_change_nothing)};
    return RUN_IN_SCRATCH(tests);
}
