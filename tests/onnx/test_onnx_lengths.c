/* Imports with ranges, and shapes that depend on data, on what write_lengths.py wrote. */
#include "tests/files/scratch.h"

#define LENGTHS_DIR SOURCE_DIR "/tests/onnx/lengths/"

enum { MOST_BUFFERS = 64, ROOM = 1 << 16 };

static _Alignas(64) char buffers[MOST_BUFFERS][ROOM];

static kn_graph *imported_with(const char *name, int count, const kn_onnx_range *ranges) {
    char path[512];
    snprintf(path, sizeof path, LENGTHS_DIR "%s.onnx", name);
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.range_count = count;
    options.ranges = ranges;

    kn_onnx *model = kn_onnx_open(path, &why);
    kn_graph *g = kn_onnx_import(model, &options, &why);
    kn_onnx_free(model);
    return g;
}

/* A negative bound is left out. */
static kn_graph *imported(const char *name, int64_t data_size) {
    kn_onnx_range ranges[] = {{"rows", 1, 3}, {"steps", 0, 9}, {"past", 0, 9}, {KN_ONNX_DATA_SIZE, 0, data_size}};
    return imported_with(name, COUNT_OF(ranges) - (data_size < 0), ranges);
}

static void expect_output(const kn_program *program, void *const *outputs, int index, const kn_tensor *want) {
    kn_tensor got = *kn_program_tensor(program, 0, KN_OUTPUTS, index);
    got.data = outputs[index];
    assert_int_equal(got.shape.rank, want->shape.rank);
    for (int d = 0; d < got.shape.rank; d++) {
        if (kn_program_range(program, 0, KN_OUTPUTS, index, d).has_length)
            got.shape.dims[d] = ((const int64_t *)outputs[index + 1])[d];
        if (got.shape.dims[d] != want->shape.dims[d]) fail_msg("axis %d of \"%s\" has another size", d, got.name);
    }
    for (int i = 0; i < kn_shape_size(got.shape); i++)
        if (!(fabs(get_number(&got, i) - get_number(want, i)) < 1e-5))
            fail_msg("element %d of \"%s\" is %g, not %g", i, got.name, get_number(&got, i), get_number(want, i));
}

/* False if the run fails. */
static bool runs_as_recorded(const kn_program *program, const char *name, int run) {
    char path[512];
    snprintf(path, sizeof path, LENGTHS_DIR "%s_%d.safetensors", name, run);
    kn_weights *record = kn_weights_new(0);
    EXPECT_OK(kn_weights_load(record, path, &why));

    const void *inputs[MOST_BUFFERS];
    void *outputs[MOST_BUFFERS];
    const kn_tensor *t;
    for (int i = 0; (t = kn_program_tensor(program, 0, KN_INPUTS, i)); i++)
        inputs[i] = kn_weights_find(record, t->name)->data;
    for (int i = 0; (t = kn_program_tensor(program, 0, KN_OUTPUTS, i)); i++) {
        assert_true(i < MOST_BUFFERS && kn_shape_size(t->shape) * (int64_t)kn_dtype_size(t->dtype) <= ROOM);
        outputs[i] = buffers[i];
    }

    kn_runner *runner = kn_runner_new((kn_program *)program, NULL, &why);
    bool ran = kn_run(runner, inputs, outputs, &why);
    for (int i = 0; ran && (t = kn_program_tensor(program, 0, KN_OUTPUTS, i)); i++)
        if (!strstr(t->name, KN_SHAPE_SUFFIX)) expect_output(program, outputs, i, kn_weights_find(record, t->name));
    kn_runner_free(runner);
    kn_weights_free(record);
    return ran;
}

static void one_program_gives_onnx_runtimes_results_at_each_size(void **unused) {
    (void)unused;
    const struct {
        const char *name;
        int runs;
        int64_t data_size;
    } rows[] = {{"moves", 5, -1},      {"reshapes", 4, -1}, {"layers", 4, -1},  {"selections", 4, -1},
                {"durations", 4, 216}, {"branches", 4, -1}, {"tuples", 4, -1},  {"determinants", 4, -1},
                {"samples", 4, -1},    {"images", 4, -1},   {"caches", 4, -1},  {"embeddings", 4, -1},
                {"filters", 4, -1},    {"crops", 4, -1},    {"folds", 4, -1},   {"shaped", 4, -1},
                {"classes", 4, -1},    {"channels", 4, -1}, {"nothing", 4, -1}, {"misfits", 1, -1},
                {"tokens", 4, -1},     {"halves", 3, -1}};

    for (int i = 0; i < 2 * COUNT_OF(rows); i++) {
        kn_compile_options options = KN_COMPILE_DEFAULTS;
        options.mode = i % 2 ? KN_FUSED : KN_REFERENCE;
        kn_graph *g = imported(rows[i / 2].name, rows[i / 2].data_size);
        kn_program *program = kn_compile(g, &options, &why);
        EXPECT_OK(program);
        for (int run = 0; run < rows[i / 2].runs; run++) EXPECT_OK(runs_as_recorded(program, rows[i / 2].name, run));
        kn_program_free(program);
        kn_graph_free(g);
    }
}

static void a_size_from_data_needs_a_bound_and_keeps_to_it(void **unused) {
    (void)unused;
    expect_error(imported("durations", -1), KN_ERROR_UNSUPPORTED, KN_ONNX_DATA_SIZE);

    kn_graph *g = imported("durations", 20);
    kn_program *program = kn_compile(g, NULL, &why);
    expect_error(runs_as_recorded(program, "durations", 2), KN_ERROR_RUN, KN_ONNX_DATA_SIZE "=20");
    EXPECT_OK(runs_as_recorded(program, "durations", 0));
    kn_program_free(program);
    kn_graph_free(g);
}

static void sizes_that_an_op_cannot_take_fail_the_run(void **unused) {
    (void)unused;
    const struct {
        const char *name, *cause;
        int64_t rows, steps, past;
    } rows[] = {
        {"shaped", "needs negative padding", 1, 2, 9},   {"misfits", "differs from the size that it meets", 2, 4, 4},
        {"misfits", "gives a fractional size", 2, 5, 5}, {"misfits", "an empty axis cannot be resized", 2, 2, 5},
        {"misfits", "no class to draw", 1, 4, 5},        {"halves", "more or fewer elements", 1, 5, 5}};
    static const float zeros[3 * 4 * 9];
    void *outputs[MOST_BUFFERS];
    for (int i = 0; i < MOST_BUFFERS; i++) outputs[i] = buffers[i];

    for (int i = 0; i < COUNT_OF(rows); i++) {
        kn_graph *g = imported(rows[i].name, -1);
        kn_program *program = kn_compile(g, NULL, &why);
        kn_runner *runner = kn_runner_new(program, NULL, &why);
        const void *inputs[] = {zeros, zeros, &rows[i].rows, &rows[i].steps, &rows[i].past};
        expect_error(kn_run(runner, inputs, outputs, &why), KN_ERROR_RUN, rows[i].cause);
        kn_runner_free(runner);
        kn_program_free(program);
        kn_graph_free(g);
    }
}

/* A -1 that is only bounded would take room for many times the batch. */
static void windows_and_halves_keep_the_batch(void **unused) {
    (void)unused;
    const struct {
        const char *name;
        int output;
    } rows[] = {{"tokens", 4}, {"tokens", 5}, {"halves", 0}, {"halves", 1}};
    kn_onnx_range ranges[] = {{"rows", 1, 1}, {"steps", 2, 500}, {"past", 0, 99}};

    for (int i = 0; i < COUNT_OF(rows); i++) {
        kn_graph *g = imported_with(rows[i].name, COUNT_OF(ranges), ranges);
        EXPECT_OK(g);
        assert_int_equal(kn_dim(kn_graph_find(g, KN_OUTPUTS, kn_graph_name(g, KN_OUTPUTS, 2 * rows[i].output)), 0), 1);
        kn_graph_free(g);
    }
}

static void what_cannot_follow_a_length_is_refused_by_name(void **unused) {
    (void)unused;
    const char *reasons[] = {"CumSum", "depends on a run-time length", "Conv", "a run-time length in input 2",
                             "DFT",    "a run-time length on axis 2"};
    for (int i = 0; i < COUNT_OF(reasons); i++) expect_error(imported("refused", -1), KN_ERROR_UNSUPPORTED, reasons[i]);
}

static void ranges_name_dimensions_or_axes(void **unused) {
    (void)unused;
    kn_onnx_range ranges[] = {{"rows", 2, 2}, {"held:2", 0, 1}, {"steps", 1, 5}, {"x:1", 1, 4}};
    expect_error(imported_with("moves", 2, ranges), KN_ERROR_INVALID, "dimension \"steps\" of input \"x\" is open");
    expect_error(imported_with("moves", 4, ranges), KN_ERROR_INVALID, "no input has a dimension called \"x:1\"");
    expect_error(imported_with("moves", 1, &(kn_onnx_range){"rows", 3, 2}), KN_ERROR_INVALID, "a range needs");

    kn_graph *g = imported_with("moves", 3, ranges);
    EXPECT_OK(g);
    const char *inputs[] = {"x", "held", "held:2", "steps"};
    assert_int_equal(kn_graph_count(g, KN_INPUTS), COUNT_OF(inputs));
    for (int i = 0; i < COUNT_OF(inputs); i++) assert_string_equal(kn_graph_name(g, KN_INPUTS, i), inputs[i]);
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_program_gives_onnx_runtimes_results_at_each_size),
                                       cmocka_unit_test(a_size_from_data_needs_a_bound_and_keeps_to_it),
                                       cmocka_unit_test(sizes_that_an_op_cannot_take_fail_the_run),
                                       cmocka_unit_test(windows_and_halves_keep_the_batch),
                                       cmocka_unit_test(what_cannot_follow_a_length_is_refused_by_name),
                                       cmocka_unit_test(ranges_name_dimensions_or_axes)};
    return RUN_IN_SCRATCH(tests);
}
