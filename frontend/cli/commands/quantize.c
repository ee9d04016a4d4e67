/* Writing a quantised copy of an ONNX model, and saying what that costs. */
#include "frontend/cli/cli.h"

enum { WORST_LAYERS = 5, MADE_UP_SIZE = 32 };

static const char *const form_names[] = {"int8", "int8-dynamic", "int4", "int8 weights", "kept"};

static tensors given_data(const arguments *a, const model *m) {
    tensors data = load_tensors(a->data, input_names(m));
    for (int i = 0; i < data.count; i++) {
        const kn_tensor *input = find_tensor(m->inputs, data.at[i].name);
        if (!input) fail("the model has no input \"%s\"; it has %s", data.at[i].name, list_text(input_names(m)));
        data.at[i] = converted(&data.at[i], input->dtype);
    }
    return data;
}

/* One row. Floats are in [-1, 1), and integers are 1, which suits both a mask and an index. */
static tensors made_up_data(const model *m) {
    tensors data = {0};
    uint64_t seed = 0;
    for (int i = 0; i < m->inputs.count; i++) {
        kn_tensor t = m->inputs.at[i];
        if (t.shape.rank < 0) return (tensors){0};
        for (int d = 0; d < t.shape.rank; d++)
            if (t.shape.dims[d] < 0) t.shape.dims[d] = d ? MADE_UP_SIZE : 1;
        if (kn_shape_size(t.shape) < 0 || kn_shape_size(t.shape) > INT32_MAX) return (tensors){0};

        void *numbers = allocate(bytes_of(&t), 1);
        for (int64_t at = 0; at < number_count(&t); at++)
            set_number(t.dtype, numbers, at, is_float(t.dtype) ? (double)(next_random(&seed) >> 11) * 0x1p-52 - 1 : 1);
        t.data = numbers;
        add_tensor(&data, t);
    }
    return data;
}

static kn_quantize_report *quantize(const arguments *a, const model *m, tensors data) {
    kn_compile_options compile = compile_options(a);
    kn_runner_options run = runner_options(a);
    kn_quantize_options options = KN_QUANTIZE_DEFAULTS;
    options.to = (kn_quantized_form)(a->to - 1);
    options.data_count = data.count;
    options.data = data.at;
    options.keep = joined_pattern(a->keep);
    if (a->block) options.block = a->block;
    options.compile = &compile;
    options.run = &run;
    return kn_onnx_quantize(m->onnx, &options, a->output, &last_error);
}

static const char *size_text(int64_t bytes) {
    return bytes < 1000000 ? format("%.1f kB", (double)bytes / 1e3) : format("%.1f MB", (double)bytes / 1e6);
}

static void print_size(const arguments *a, const kn_quantize_report *r) {
    printf("%s: %s, %.0f%% of %s\nLayers:", printable(a->output), size_text(r->bytes_after),
           100. * (double)r->bytes_after / (double)r->bytes_before, size_text(r->bytes_before));
    for (int form = 0, listed = 0; form < COUNT(form_names); form++) {
        int count = 0;
        for (int i = 0; i < r->layer_count; i++) count += (int)r->layers[i].form == form;
        if (count) printf("%s %d %s", listed++ ? "," : "", count, form_names[form]);
    }
    putchar('\n');
}

static void print_errors(const arguments *a, const kn_quantize_report *r) {
    if (r->runs)
        printf("\nRelative error of each output, on %s:\n",
               a->data.count ? "the data" : "made-up inputs (--data gives real ones)");
    for (int i = 0; i < r->output_count; i++)
        printf("  %7.3f%%  %s\n", 100 * r->outputs[i].error, printable(r->outputs[i].name));

    printf("\nThe layers %s the most, which --keep PATTERN leaves as they are:\n",
           r->runs ? "that lose" : "whose weights lose");
    for (int i = 0, listed = 0; i < r->layer_count && listed < WORST_LAYERS; i++) {
        const kn_quantized_layer *l = &r->layers[i];
        if (l->reason) continue;
        printf("  %7.3f%%  %s (%s, %s)\n", 100 * l->error, printable(l->name), printable(l->op), form_names[l->form]);
        listed++;
    }
}

static void print_kept(const kn_quantize_report *r) {
    for (int i = 0, listed = 0; i < r->layer_count; i++)
        if (r->layers[i].reason)
            printf("%s  %s: %s\n", listed++ ? "" : "\nKept:\n", printable(r->layers[i].name), r->layers[i].reason);
}

int command_quantize(const arguments *a) {
    guard_output(a, SAVES_ONNX);
    model m = open_model(a->operands.at[0]);
    if (!m.onnx) fail("%s is a .kiln model, but only ONNX models can be quantised", m.path);
    recheck_destinations();

    kn_quantize_report *report = quantize(a, &m, a->data.count ? given_data(a, &m) : made_up_data(&m));
    const char *why_not_run = format("%s", report ? "the model declares no shapes" : last_error.message);
    if (!report && !a->data.count) report = quantize(a, &m, (tensors){0});
    require(report != NULL);

    print_size(a, report);
    if (!report->runs) note("the outputs' errors need --data, since no inputs could be made up: %s", why_not_run);
    print_errors(a, report);
    print_kept(report);
    kn_free(report);
    return EXIT_SUCCESS;
}
