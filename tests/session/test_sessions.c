/* Sessions, on the models that write_models.py wrote. tests/embedding/ has their threads and failed allocations. */
#include "tests/files/scratch.h"
#include <pthread.h>
#include <semaphore.h>

#define MODEL(name) SOURCE_DIR "/tests/session/models/" name ".onnx"
#define F32(name, shape, ...) ((kn_tensor){name, KN_F32, shape, (float[]){__VA_ARGS__}})
#define I64(name, shape, ...) ((kn_tensor){name, KN_I64, shape, (int64_t[]){__VA_ARGS__}})
#define LISTED(...) (int)(sizeof((kn_tensor[]){__VA_ARGS__}) / sizeof(kn_tensor)), ((kn_tensor[]){__VA_ARGS__})

static const float numbers[] = {1, 2, 3, 4, 5, 6, 7, 8};

static kn_session *opened(const char *path, const kn_session_options *options) {
    kn_session *s = kn_session_open(path, options, &why);
    EXPECT_OK(s);
    return s;
}

static void expect_output(const kn_result *result, kn_tensor want) {
    const kn_tensor *got = kn_result_find(result, want.name);
    EXPECT_OK(got);
    assert_string_equal(TENSOR_TYPE(got), TENSOR_TYPE(&want));
    assert_int_equal((uintptr_t)got->data % 64, 0);
    if (tensor_bytes(got)) assert_memory_equal(got->data, want.data, tensor_bytes(got));
}

static void expect_run(kn_session *s, int count, const kn_tensor *inputs, kn_tensor want) {
    kn_result *result = kn_session_run(s, count, inputs, &why);
    expect_output(result, want);
    kn_result_free(result);
}

static void inputs_and_outputs_are_listed(void **unused) {
    (void)unused;
    kn_session *s = opened(MODEL("scaled"), NULL);
    assert_int_equal(kn_session_count(s, KN_INPUTS), 1);
    assert_int_equal(kn_session_count(s, KN_OUTPUTS), 2);
    assert_null(kn_session_tensor_at(s, KN_INPUTS, 1));

    const kn_session_tensor *x = kn_session_tensor_at(s, KN_INPUTS, 0), *sums = kn_session_tensor_at(s, KN_OUTPUTS, 1);
    assert_string_equal(x->name, "x");
    assert_int_equal(x->shape.dims[1], -1);
    assert_string_equal(x->dim_names[1], "columns");
    assert_string_equal(sums->name, "sums");
    assert_int_equal(sums->shape.rank, 1);
    assert_string_equal(sums->dim_names[0], "rows");
    kn_session_free(s);
}

static void any_size_runs_and_results_outlive_the_session(void **unused) {
    (void)unused;
    kn_session *s = opened(MODEL("scaled"), NULL);
    expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(2, 3), numbers}), F32("sums", KN_SHAPE(2), 12, 30));
    expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(3, 2), numbers}), F32("sums", KN_SHAPE(3), 6, 14, 22));
    expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(2, 0), NULL}), F32("sums", KN_SHAPE(2), 0, 0));
    expect_run(s, LISTED(F32("gain", KN_SCALAR, 10), {"x", KN_F32, KN_SHAPE(2, 3), numbers}),
               F32("sums", KN_SHAPE(2), 60, 150));

    int64_t compilations = kn_session_compilations(s);
    long allocations = allocations_so_far();
    kn_result *result = kn_session_run(s, LISTED({"x", KN_F32, KN_SHAPE(2, 3), numbers + 1}), &why);
    assert_int_equal(allocations_so_far() - allocations, 1);
    assert_int_equal(kn_session_compilations(s), compilations);

    kn_session_free(s);
    expect_output(result, F32("y", KN_SHAPE(2, 3), 4, 6, 8, 10, 12, 14));
    kn_result_free(result);
}

static void a_large_result_is_used_again_once_it_is_freed(void **unused) {
    (void)unused;
    enum { ROWS = 512 };
    static float many[ROWS * ROWS];
    const kn_tensor x = {"x", KN_F32, KN_SHAPE(ROWS, ROWS), many};
    kn_session *s = opened(MODEL("scaled"), NULL);
    kn_result *results[2] = {kn_session_run(s, 1, &x, &why), kn_session_run(s, 1, &x, &why)};

    long allocations = allocations_so_far();
    for (int run = 1; run <= 4; run++) {
        many[0] = (float)run;
        kn_result_free(results[run % 2]);
        results[run % 2] = kn_session_run(s, 1, &x, &why);
        assert_true(get_number(kn_result_find(results[run % 2], "y"), 0) == 2 * run);
        assert_true(get_number(kn_result_find(results[1 - run % 2], "y"), 0) == 2 * (run - 1));
    }
    assert_int_equal(allocations_so_far(), allocations);

    kn_result_free(results[0]);
    kn_session_free(s);
    kn_result_free(results[1]);
}

static void outputs_come_as_they_are_named(void **unused) {
    (void)unused;
    kn_session *s = opened(MODEL("scaled"), NULL);
    const kn_tensor x = {"x", KN_F32, KN_SHAPE(1, 2), numbers};
    for (int count = 1; count <= 2; count++) {
        kn_result *result = kn_session_run_for(s, 1, &x, count, (const char *[]){"sums", "y"}, &why);
        assert_int_equal(kn_result_count(result), count);
        assert_string_equal(kn_result_at(result, 0)->name, "sums");
        assert_null(kn_result_at(result, count));
        expect_output(result, F32("sums", KN_SHAPE(1), 6));
        if (count == 2) expect_output(result, F32("y", KN_SHAPE(1, 2), 2, 4));
        kn_result_free(result);
    }
    expect_error(kn_session_run_for(s, 1, &x, 1, (const char *[]){"z"}, &why), KN_ERROR_INVALID,
                 "no output \"z\"; it has \"y\", \"sums\"");
    expect_error(kn_session_run_for(s, 1, &x, 2, (const char *[]){"y", "y"}, &why), KN_ERROR_INVALID, "named twice");
    expect_error(kn_session_run_for(s, 1, &x, 0, NULL, &why), KN_ERROR_INVALID, "at least one output");
    kn_session_free(s);
}

static void only_values_that_decide_shapes_choose_programs(void **unused) {
    (void)unused;
    const kn_tensor x = {"x", KN_F32, KN_SHAPE(6), numbers};
    kn_session *s = opened(MODEL("reshaped"), NULL);
    for (int round = 0; round < 2; round++) {
        expect_run(s, LISTED(x, I64("shape", KN_SHAPE(2), 2, 3)), (kn_tensor){"y", KN_F32, KN_SHAPE(2, 3), numbers});
        expect_run(s, LISTED(x, I64("shape", KN_SHAPE(2), 3, 2)), (kn_tensor){"y", KN_F32, KN_SHAPE(3, 2), numbers});
    }
    expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(6), numbers + 1}, I64("shape", KN_SHAPE(2), 3, 2)),
               (kn_tensor){"y", KN_F32, KN_SHAPE(3, 2), numbers + 1});
    assert_int_equal(kn_session_compilations(s), 2);
    kn_session_free(s);

    s = opened(MODEL("picked"), NULL);
    expect_run(s, LISTED(x, I64("places", KN_SHAPE(2), 0, 5)), F32("y", KN_SHAPE(2), 1, 6));
    expect_run(s, LISTED(x, I64("places", KN_SHAPE(2), 2, 1)), F32("y", KN_SHAPE(2), 3, 2));
    assert_int_equal(kn_session_compilations(s), 1);
    expect_error(kn_session_run(s, LISTED(x, I64("places", KN_SHAPE(2), 0, 6)), &why), KN_ERROR_RUN, "range");
    expect_run(s, LISTED(x, I64("places", KN_SHAPE(2), 4, 3)), F32("y", KN_SHAPE(2), 5, 4));
    kn_session_free(s);
}

static void expect_sums(kn_session *s, int64_t rows, int64_t columns) {
    static float ones[1 << 12], sums[1 << 10];
    for (int i = 0; i < rows * columns; i++) ones[i] = 1;
    for (int i = 0; i < rows; i++) sums[i] = 2 * (float)columns;
    expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(rows, columns), ones}),
               (kn_tensor){"sums", KN_F32, KN_SHAPE(rows), sums});
}

static void one_program_serves_many_sizes_until_one_keeps_coming(void **unused) {
    (void)unused;
    kn_session *s = opened(MODEL("scaled"), NULL);
    for (int i = 1; i < 30; i++) expect_sums(s, 1 + i % 8, 1 + i * i % 11 + i % 2);
    assert_int_equal(kn_session_compilations(s), 1);
    expect_sums(s, 100, 3);
    expect_sums(s, 200, 2);
    assert_int_equal(kn_session_compilations(s), 2);

    for (int i = 0; i < 40; i++) expect_sums(s, 3, 5);
    assert_int_equal(kn_session_compilations(s), 3);
    for (int i = 0; i < 10; i++) expect_sums(s, 2 + i, 1);
    assert_int_equal(kn_session_compilations(s), 4);
    kn_session_free(s);

    kn_session_options options = KN_SESSION_DEFAULTS;
    options.exact_sizes = true;
    s = opened(MODEL("scaled"), &options);
    for (int i = 0; i < 4; i++) expect_sums(s, 2 + i % 2, 3);
    assert_int_equal(kn_session_compilations(s), 2);
    kn_session_free(s);
}

static void a_growing_past_takes_three_programs(void **unused) {
    (void)unused;
    kn_session *s = opened(MODEL("cached"), NULL);
    kn_result *last = NULL;
    for (int64_t seen = 0; seen < 1000; seen += seen ? 1 : 4) {
        kn_tensor past = {"past", KN_F32, KN_SHAPE(2, seen), last ? kn_result_at(last, 0)->data : NULL};
        kn_result *next = kn_session_run(s, LISTED({"x", KN_F32, KN_SHAPE(2, seen ? 1 : 4), numbers}, past), &why);
        float steps = seen ? (float)seen - 3 : 0;
        expect_output(next, F32("sums", KN_SHAPE(2), 10 + steps, 26 + 2 * steps));
        assert_int_equal(kn_result_count(next), 2);
        kn_result_free(last);
        last = next;
    }
    assert_int_equal(kn_session_compilations(s), 3);
    kn_result_free(last);
    kn_session_free(s);
}

static void what_no_length_can_do_runs_at_exact_sizes(void **unused) {
    (void)unused;
    kn_session *s = opened(MODEL("added"), NULL);
    const kn_tensor x = {"x", KN_F32, KN_SHAPE(3), numbers};
    expect_run(s, LISTED(x, F32("y", KN_SHAPE(3), 10, 20, 30)), F32("z", KN_SHAPE(3), 11, 22, 33));
    expect_run(s, LISTED(x, F32("y", KN_SHAPE(1), 10)), F32("z", KN_SHAPE(3), 11, 12, 13));
    assert_null(kn_session_run(s, LISTED(x, F32("y", KN_SHAPE(2), 10, 20)), &why));
    kn_session_free(s);

    static const float zeros[9], table[] = {10, 20, 30, 40, 50, 60, 70, 80};
    s = opened(MODEL("positioned"), NULL);
    for (int64_t n = 2; n <= 8; n++)
        expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(n), zeros}), (kn_tensor){"y", KN_F32, KN_SHAPE(n), table});
    assert_int_equal(kn_session_compilations(s), 1);
    assert_null(kn_session_run(s, LISTED({"x", KN_F32, KN_SHAPE(9), zeros}), &why));
    kn_session_free(s);
}

static void a_broadcast_counts_if_only_its_shape_is_read(void **unused) {
    (void)unused;
    static const float zeros[5];
    static const int64_t sizes[][2] = {{3, 3}, {1, 5}, {5, 1}, {4, 5}};
    kn_session *s = opened(MODEL("measured"), NULL);
    for (int i = 0; i < 8; i++) {
        const char *name = i < 4 ? "zeros" : "more";
        const int64_t *own = sizes[i % 4];
        kn_result *result = kn_session_run_for(
            s, LISTED({"x", KN_F32, KN_SHAPE(own[0]), zeros}, {"y", KN_F32, KN_SHAPE(own[1]), zeros}), 1, &name, &why);
        if (own[0] == 4)
            assert_null(result);
        else
            expect_output(result, (kn_tensor){name, KN_F32, KN_SHAPE(own[0] == 3 ? 3 : 5), zeros});
        kn_result_free(result);
    }
    kn_session_free(s);
}

static void a_broadcast_in_a_loop_counts_too(void **unused) {
    (void)unused;
    static const float zeros[5];
    static const int64_t sizes[][2] = {{3, 3}, {4, 4}, {1, 5}, {5, 1}};
    kn_session *s = opened(MODEL("looped"), NULL);
    for (int i = 0; i < 4; i++) {
        int64_t n = sizes[i][0], m = sizes[i][1], each = n > m ? n : m;
        kn_result *result =
            kn_session_run(s, LISTED({"x", KN_F32, KN_SHAPE(n), zeros}, {"y", KN_F32, KN_SHAPE(m), zeros}), &why);
        assert_non_null(result);
        assert_int_equal(*(const int64_t *)kn_result_find(result, "size")->data, 3 * each);
        assert_int_equal(*(const int64_t *)kn_result_find(result, "sizes")->data, each);
        if (i == 1) assert_int_equal(kn_session_compilations(s), 1);
        kn_result_free(result);
    }
    kn_session_free(s);
}

static void rows_keep_their_length_if_another_axis_refuses_one(void **unused) {
    (void)unused;
    static const float zeros[16];
    kn_session *s = opened(MODEL("transformed"), NULL);
    for (int64_t rows = 2; rows <= 4; rows++)
        expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(rows, 2), zeros}),
                   (kn_tensor){"y", KN_F32, KN_SHAPE(rows, 4), zeros});
    assert_int_equal(kn_session_compilations(s), 1);
    expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(2, 3), zeros}), (kn_tensor){"y", KN_F32, KN_SHAPE(2, 6), zeros});
    assert_int_equal(kn_session_compilations(s), 2);
    kn_session_free(s);
}

static void an_input_shorter_than_a_window_is_refused(void **unused) {
    (void)unused;
    const char *paths[] = {MODEL("convolved"), MODEL("pooled")};
    const float of_three[] = {6, 3};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        kn_session *s = opened(paths[i], NULL);
        expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(1, 1, 3), numbers}), F32("y", KN_SHAPE(1, 1, 1), of_three[i]));
        expect_error(kn_session_run(s, LISTED({"x", KN_F32, KN_SHAPE(1, 1, 2), numbers}), &why), KN_ERROR_INVALID,
                     "is larger than axis");
        kn_session_free(s);
    }
}

static void bounds_that_would_take_gigabytes_are_refused(void **unused) {
    (void)unused;
    kn_session *s = opened(MODEL("halved"), NULL);
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.ranges = (kn_onnx_range[]){{"rows", 1, 16}, {"height", 1, 128}, {"width", 1, 128}};
    options.range_count = 3;
    expect_error(kn_onnx_import(kn_session_onnx(s), &options, &why), KN_ERROR_UNSUPPORTED, "far larger");

    static float image[2 * 60 * 62];
    for (int i = 0; i < COUNT_OF(image); i++) image[i] = (float)i;
    expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(2, 60, 62), image}),
               (kn_tensor){"y", KN_F32, KN_SHAPE(30, 2, 31, 2, 2), image});
    kn_session_free(s);
}

static void data_decides_shapes(void **unused) {
    (void)unused;
    kn_session *s = opened(MODEL("found"), NULL);
    expect_run(s, LISTED(F32("x", KN_SHAPE(4), 0, 5, 0, 7)), I64("places", KN_SHAPE(1, 2), 1, 3));
    expect_run(s, LISTED(F32("x", KN_SHAPE(3), 0, 0, 0)), I64("places", KN_SHAPE(1, 0), 0));
    assert_int_equal(kn_session_compilations(s), 1);
    kn_session_free(s);

    static int64_t steps[3000];
    for (int i = 0; i < COUNT_OF(steps); i++) steps[i] = i;
    const int64_t totals[] = {5, 3000, 7, 2000};
    s = opened(MODEL("counted"), NULL);
    for (int i = 0; i < COUNT_OF(totals); i++)
        expect_run(s, LISTED(I64("x", KN_SHAPE(2), 2, totals[i] - 2)),
                   (kn_tensor){"y", KN_I64, KN_SHAPE(totals[i]), steps});
    assert_int_equal(kn_session_compilations(s), 2);
    kn_session_free(s);
}

static void a_graphs_lengths_come_from_the_shapes(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value n = kn_length(g, "n", 0, 4), x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(4), &n);
    kn_output("y", kn_add(x, kn_input_with_lengths(g, "z", KN_F32, KN_SHAPE(4), &n)));
    kn_session *s = kn_session_from_graph(g, NULL, &why);
    assert_int_equal(kn_session_count(s, KN_INPUTS), 2);
    assert_int_equal(kn_session_count(s, KN_OUTPUTS), 1);
    assert_string_equal(kn_session_tensor_at(s, KN_OUTPUTS, 0)->dim_names[0], "n");

    for (int64_t size = 0; size <= 4; size++)
        expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(size), numbers}, {"z", KN_F32, KN_SHAPE(size), numbers}),
                   F32("y", KN_SHAPE(size), 2, 4, 6, 8));
    assert_int_equal(kn_session_compilations(s), 1);
    const kn_tensor z = {"z", KN_F32, KN_SHAPE(3), numbers};
    expect_error(kn_session_run(s, LISTED({"x", KN_F32, KN_SHAPE(5), numbers}, z), &why), KN_ERROR_INVALID,
                 "\"n\" is 5 in \"x\", outside its range, 0..4");
    expect_error(kn_session_run(s, LISTED({"x", KN_F32, KN_SHAPE(2), numbers}, z), &why), KN_ERROR_INVALID,
                 "\"n\" is 2, but 3 in \"z\"");
    kn_session_free(s);
}

static void wrong_requests_are_named(void **unused) {
    (void)unused;
    const kn_tensor x = {"x", KN_F32, KN_SHAPE(1, 2), numbers}, shift = {"shift", KN_F32, KN_SHAPE(1, 2), numbers};
    const struct {
        kn_tensor second;
        const char *message;
    } rows[] = {{{"lift", KN_F32, KN_SHAPE(1, 2), numbers}, "no input \"lift\"; it has \"x\", \"shift\""},
                {x, "\"x\" is given twice"},
                {{"shift", KN_I32, KN_SHAPE(1, 2), numbers}, "given as i32[1,2], but the model needs f32"},
                {{"shift", KN_F32, KN_SHAPE(1, 3), numbers}, "given as f32[1,3]"},
                {{"shift", KN_F32, KN_SHAPE(2, 2), numbers}, "dimension \"rows\" is 1, but 2 in \"shift\""},
                {{"shift", KN_F32, KN_SHAPE(1, 2), NULL}, "no data"},
                {{"shift", KN_F32, KN_SHAPE(1, 2), (const char *)numbers + 1}, "not aligned"}};

    kn_session *s = opened(MODEL("projected"), NULL);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        expect_error(kn_session_run(s, LISTED(x, rows[i].second), &why), KN_ERROR_INVALID, rows[i].message);
        expect_run(s, LISTED(shift, x), F32("y", KN_SHAPE(1, 2), 8, 12));
    }
    expect_error(kn_session_run(s, 1, &x, &why), KN_ERROR_INVALID, "\"shift\" is missing");
    assert_int_equal(kn_session_programs(s), 1);
    kn_session_free(s);
}

static void wrong_models_are_refused_at_once(void **unused) {
    (void)unused;
    expect_error(kn_session_open(MODEL("unknown"), NULL, &why), KN_ERROR_UNSUPPORTED, "Nonesuch");
    expect_error(kn_session_run(kn_session_open("absent.onnx", NULL, &why), 0, NULL, &why), KN_ERROR_IO, "absent.onnx");
    EXPECT_OK(kn_tensors_save(LISTED(F32("x", KN_SCALAR, 1)), "tensors.safetensors", &why));
    expect_error(kn_session_open("tensors.safetensors", NULL, &why), KN_ERROR_INVALID, "is a tensor file");

    kn_graph *g = kn_graph_new();
    kn_output("y", kn_add_assign(kn_state("runs", kn_zeros(g, KN_I32, KN_SCALAR)), kn_integer(g, 1)));
    expect_error(kn_session_from_graph(g, NULL, &why), KN_ERROR_UNSUPPORTED, "changes \"runs\"");
    g = kn_graph_new();
    kn_output("y", kn_linear(kn_input(g, "x", KN_F32, KN_SHAPE(1, 2)), "line", 2));
    expect_error(kn_session_from_graph(g, NULL, &why), KN_ERROR_INVALID, "no value for \"line.weight\"");
}

static void a_saved_graph_takes_other_rows_and_weights(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2, 2)), shift = kn_input(g, "shift", KN_F32, KN_SHAPE(2));
    kn_output("y", kn_add(kn_matmul(x, kn_loaded_parameter(g, "weight", KN_F32, KN_SHAPE(2, 2))), shift));
    EXPECT_OK(kn_graph_save(g, "line.kiln", &why));
    kn_graph_free(g);
    EXPECT_OK(kn_tensors_save(LISTED(F32("weight", KN_SHAPE(2, 2), 0, 1, 1, 0)), "swap.safetensors", &why));

    kn_session_options options = KN_SESSION_DEFAULTS;
    options.weights = "swap.safetensors";
    kn_session *s = opened("line.kiln", &options);
    const kn_tensor tens = F32("shift", KN_SHAPE(2), 10, 20);
    expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(2, 2), numbers}, tens), F32("y", KN_SHAPE(2, 2), 12, 21, 14, 23));
    expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(3, 2), numbers}, tens),
               F32("y", KN_SHAPE(3, 2), 12, 21, 14, 23, 16, 25));
    expect_error(kn_session_run(s, LISTED({"x", KN_F32, KN_SHAPE(2, 3), numbers}, tens), &why), KN_ERROR_INVALID,
                 "needs f32[2,2]");
    kn_session_free(s);

    s = opened(MODEL("projected"), &options);
    expect_run(s, LISTED(F32("x", KN_SHAPE(1, 2), 1, 2), F32("shift", KN_SHAPE(1, 2), 0, 0)),
               F32("y", KN_SHAPE(1, 2), 2, 1));
    kn_session_free(s);
}

static float first_draw(kn_session *s, int64_t rows) {
    kn_result *result = kn_session_run(s, LISTED({"x", KN_F32, KN_SHAPE(rows), numbers}), &why);
    EXPECT_OK(result);
    float draw = *(const float *)kn_result_at(result, 0)->data;
    kn_result_free(result);
    return draw;
}

static void random_numbers_are_fresh_in_every_program(void **unused) {
    (void)unused;
    float draws[3][3];
    for (int i = 0; i < 3; i++) {
        kn_graph *g = kn_graph_new();
        kn_output("y", kn_add(kn_input(g, "x", KN_F32, KN_SHAPE(2)), kn_uniform(g, KN_F32, KN_SCALAR, 0, 1)));
        kn_session_options options = KN_SESSION_DEFAULTS;
        options.seed = i == 2;
        kn_session *s = kn_session_from_graph(g, &options, &why);
        for (int run = 0; run < 3; run++) draws[i][run] = first_draw(s, 2 + run % 2);
        kn_session_free(s);
    }
    assert_true(draws[0][0] != draws[0][1] && draws[0][1] != draws[0][2] && draws[0][0] != draws[0][2]);
    assert_memory_equal(draws[0], draws[1], sizeof draws[0]);
    assert_true(draws[0][0] != draws[2][0]);
}

static void the_program_used_longest_ago_goes(void **unused) {
    (void)unused;
    kn_session_options options = KN_SESSION_DEFAULTS;
    options.most_programs = 2;
    kn_session *s = opened(MODEL("reshaped"), &options);
    const struct {
        int64_t rows, compilations;
    } steps[] = {{1, 1}, {2, 2}, {1, 2}, {4, 3}, {1, 3}, {2, 4}, {4, 5}, {2, 5}};

    for (int i = 0; i < COUNT_OF(steps); i++) {
        int64_t rows = steps[i].rows;
        expect_run(s, LISTED({"x", KN_F32, KN_SHAPE(8), numbers}, I64("shape", KN_SHAPE(2), rows, -1)),
                   (kn_tensor){"y", KN_F32, KN_SHAPE(rows, 8 / rows), numbers});
        assert_int_equal(kn_session_compilations(s), steps[i].compilations);
        assert_int_equal(kn_session_programs(s), i ? 2 : 1);
    }
    kn_session_free(s);
}

/* An initialiser runs when a program gets its first runner, so this one holds a compilation up. */
static sem_t entered, released;

static int hold_up(const void *const *inputs, void *const *outputs, void *context) {
    (void)inputs, (void)context;
    sem_post(&entered);
    sem_wait(&released);
    *(float *)outputs[0] = 3;
    return 0;
}

static void *ask_for_held(void *s) {
    const kn_tensor x = {"x", KN_F32, KN_SHAPE(2), numbers};
    kn_result *result = kn_session_run_for(s, 1, &x, 1, (const char *[]){"held"}, &why);
    sem_post(&entered); /* in case it failed before */
    return result;
}

static void runs_go_on_during_a_compilation(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2)), zero = kn_zeros(g, KN_F32, KN_SCALAR), gain;
    kn_extern_options call = KN_EXTERN_DEFAULTS;
    call.operand_count = call.result_count = 1;
    call.operands = &zero;
    call.result_types = &(kn_tensor){.dtype = KN_F32};
    kn_output("free", kn_neg(x));
    kn_output("held", kn_mul(x, kn_state("gain", kn_extern(g, "hold_up", hold_up, NULL, &call, &gain))));
    kn_session *s = kn_session_from_graph(g, NULL, &why);

    pthread_t thread;
    sem_init(&entered, 0, 0);
    sem_init(&released, 0, 0);
    assert_int_equal(pthread_create(&thread, NULL, ask_for_held, s), 0);
    sem_wait(&entered);
    kn_result *result =
        kn_session_run_for(s, LISTED({"x", KN_F32, KN_SHAPE(2), numbers}), 1, (const char *[]){"free"}, &why);
    expect_output(result, F32("free", KN_SHAPE(2), -1, -2));
    kn_result_free(result);

    sem_post(&released);
    pthread_join(thread, (void **)&result);
    expect_output(result, F32("held", KN_SHAPE(2), 3, 6));
    kn_result_free(result);
    kn_session_free(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(inputs_and_outputs_are_listed),
                                       cmocka_unit_test(any_size_runs_and_results_outlive_the_session),
                                       cmocka_unit_test(a_large_result_is_used_again_once_it_is_freed),
                                       cmocka_unit_test(outputs_come_as_they_are_named),
                                       cmocka_unit_test(only_values_that_decide_shapes_choose_programs),
                                       cmocka_unit_test(one_program_serves_many_sizes_until_one_keeps_coming),
                                       cmocka_unit_test(a_growing_past_takes_three_programs),
                                       cmocka_unit_test(what_no_length_can_do_runs_at_exact_sizes),
                                       cmocka_unit_test(a_broadcast_counts_if_only_its_shape_is_read),
                                       cmocka_unit_test(a_broadcast_in_a_loop_counts_too),
                                       cmocka_unit_test(rows_keep_their_length_if_another_axis_refuses_one),
                                       cmocka_unit_test(an_input_shorter_than_a_window_is_refused),
                                       cmocka_unit_test(bounds_that_would_take_gigabytes_are_refused),
                                       cmocka_unit_test(data_decides_shapes),
                                       cmocka_unit_test(a_graphs_lengths_come_from_the_shapes),
                                       cmocka_unit_test(wrong_requests_are_named),
                                       cmocka_unit_test(wrong_models_are_refused_at_once),
                                       cmocka_unit_test(a_saved_graph_takes_other_rows_and_weights),
                                       cmocka_unit_test(random_numbers_are_fresh_in_every_program),
                                       cmocka_unit_test(the_program_used_longest_ago_goes),
                                       cmocka_unit_test(runs_go_on_during_a_compilation)};
    return RUN_IN_SCRATCH(tests);
}
