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

int command_run(const arguments *a) {
    guard_output(a, SAVES_RESULTS);
    tensors given, results = {0};
    model m = open_model(a->operands.at[0]);
    kn_graph *g = graph_from_arguments(a, &m, &given);
    strings names = graph_names(g, KN_INPUTS);
    const void **inputs = NEW(const void *, names.count);
    for (int i = 0; i < names.count; i++) {
        kn_tensor input = describe(g, KN_INPUTS, names.at[i]);
        if (!find_tensor(given, input.name))
            fail("the input \"%s\", %s, is missing; give it with -i FILE or -i %s=FILE", input.name,
                 type_text(input.dtype, input.shape), input.name);
        inputs[i] = input_data(&input, find_tensor(given, input.name));
    }
    kn_weights *weights = load_weights(a, 1, &g, TRAINED_WEIGHTS);
    kn_compile_options options = compile_options(a);
    kn_program *program = keep_program(kn_compile(g, &options, &last_error));
    void **outputs = output_buffers(program, 0);
    require(kn_run(start_runner(a, program, weights), inputs, outputs, &last_error));
    for (int i = 0; i < kn_program_count(program, 0, KN_OUTPUTS); i++) {
        add_tensor(&results, *kn_program_tensor(program, 0, KN_OUTPUTS, i));
        results.at[i].data = outputs[i];
    }
    /* First the file, which a reader that closes the pipe early must not cost. */
    if (a->output) require(kn_tensors_save(results.count, results.at, a->output, &last_error));
    for (int i = 0; i < results.count; i++) print_summary(&results.at[i]);
    return EXIT_SUCCESS;
}
