/* `kiln run`: from a model and input files to a summary of each output, and to an output file. */
#include "frontend/cli/cli.h"
#include <inttypes.h>
#include <math.h>

enum { SHOWN_ELEMENTS = 8 };

static void print_element(const kn_tensor *t, int64_t i) {
    if (is_complex(t->dtype))
        printf("%.7Lg%+.7Lgi", get_number(t, 2 * i), get_number(t, 2 * i + 1));
    else
        printf(is_float(t->dtype) ? "%.7Lg" : "%.0Lf", get_number(t, i));
}

static void print_statistics(const kn_tensor *t) {
    long double low = INFINITY, high = -INFINITY, sum = 0;
    int64_t count = number_count(t), nans = 0;
    for (int64_t i = 0; i < count; i++) {
        long double value = get_number(t, i);
        nans += isnan(value) != 0;
        if (value < low) low = value;
        if (value > high) high = value;
        if (!isnan(value)) sum += value;
    }
    if (nans < count && !is_complex(t->dtype))
        printf("  min %.7Lg  max %.7Lg  mean %.7Lg", low, high, sum / (count - nans));
    if (nans) printf("  %" PRId64 " NaN", nans);
}

static void print_summary(const kn_tensor *t) {
    int64_t count = kn_shape_size(t->shape);
    printf("%s %s = %s", printable(t->name), type_text(t->dtype, t->shape), t->shape.rank ? "[" : "");
    for (int64_t i = 0; i < count && i < SHOWN_ELEMENTS; i++) {
        if (i) fputs(", ", stdout);
        print_element(t, i);
    }
    printf("%s%s", count > SHOWN_ELEMENTS ? ", ..." : "", t->shape.rank ? "]" : "");
    if (count > SHOWN_ELEMENTS) print_statistics(t);
    putchar('\n');
}

static const void **run_inputs(const kn_graph *g, tensors given) {
    given = with_lengths(g, given);
    strings names = graph_names(g, KN_INPUTS);
    const void **inputs = NEW(const void *, names.count);
    for (int i = 0; i < names.count; i++) {
        kn_tensor input = sized_input(g, names.at[i], given);
        if (!find_tensor(given, input.name))
            fail("the input \"%s\", %s, is missing; give it with -i FILE or -i %s=FILE", input.name,
                 value_type_text(kn_graph_find(g, KN_INPUTS, input.name)), input.name);
        inputs[i] = input_data(&input, find_tensor(given, input.name));
    }
    return inputs;
}

/* Each output at its real size, and so without those that only tell it. */
static tensors real_outputs(const kn_program *program, kn_shape *shapes, void *const *buffers) {
    int count = kn_program_count(program, 0, KN_OUTPUTS);
    bool *is_shape = NEW(bool, count);
    for (int i = 0; i < count; i++)
        for (int d = 0; d < shapes[i].rank; d++) {
            if (!kn_program_range(program, 0, KN_OUTPUTS, i, d).has_length) continue;
            const char *name = format("%s" KN_SHAPE_SUFFIX, kn_program_tensor(program, 0, KN_OUTPUTS, i)->name);
            int place = kn_program_find(program, 0, KN_OUTPUTS, name);
            int64_t size = ((const int64_t *)buffers[place])[d];
            if (size >= 0 && size < shapes[i].dims[d]) shapes[i].dims[d] = size;
            is_shape[place] = true;
        }

    tensors results = {0};
    for (int i = 0; i < count; i++) {
        const kn_tensor *output = kn_program_tensor(program, 0, KN_OUTPUTS, i);
        if (!is_shape[i]) add_tensor(&results, (kn_tensor){output->name, output->dtype, shapes[i], buffers[i]});
    }
    return results;
}

static bool run_graph(const arguments *a, kn_graph *g, tensors given, tensors *results) {
    const void **inputs = run_inputs(g, given);
    kn_weights *weights = load_weights(a, 1, &g, TRAINED_WEIGHTS);
    kn_compile_options options = compile_options(a);
    kn_program *program = keep_program(kn_compile(g, &options, &last_error));

    void **outputs = output_buffers(program, 0, inputs);
    if (!kn_run(start_runner(a, program, weights), inputs, outputs, &last_error)) return false;
    *results = real_outputs(program, output_shapes(program, 0, inputs), outputs);
    return true;
}

static bool bounds_data_size(const arguments *a) {
    dimension dim;
    for (int i = 0; i < a->dims.count; i++)
        if (parse_dimension(a->dims.at[i], &dim) && strcmp(dim.name, KN_ONNX_DATA_SIZE) == 0) return true;
    return false;
}

/* Unless --dim gives one, the bound of a size that data decides is raised until the run stays within it. */
static tensors run_model(const arguments *a, model *m) {
    enum { FIRST_DATA_BOUND = 1024, DATA_BOUND_GROWTH = 4 };
    bool chooses = m->onnx && !bounds_data_size(a);
    for (int64_t bound = FIRST_DATA_BOUND;; bound *= DATA_BOUND_GROWTH) {
        arguments own = *a;
        own.dims = (strings){0};
        for (int i = 0; i < a->dims.count; i++) add_string(&own.dims, a->dims.at[i]);
        if (chooses) add_string(&own.dims, format(KN_ONNX_DATA_SIZE "=%" PRId64, bound));

        tensors given, results;
        kn_graph *g = graph_from_arguments(&own, m, &given);
        if (run_graph(a, g, given, &results)) return results;
        require(chooses && bound <= INT32_MAX && strstr(last_error.message, KN_ONNX_DATA_SIZE));
    }
}

int command_run(const arguments *a) {
    guard_output(a, SAVES_RESULTS);
    model m = open_model(a->operands.at[0]);
    tensors results = run_model(a, &m);

    /* First the file, which a reader that closes the pipe early must not cost. */
    if (a->output) require(kn_tensors_save(results.count, results.at, a->output, &last_error));
    for (int i = 0; i < results.count; i++) print_summary(&results.at[i]);
    return EXIT_SUCCESS;
}
