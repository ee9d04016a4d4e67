/* ONNX models. Open dimensions get a size or a range, and small inputs an example, so that the import goes on. */
#include "frontend/onnx/ops/op.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_EXAMPLES = 32, LARGEST_EXAMPLE = 64 };
static const onnx_rule *const rule_tables[] = {onnx_arithmetic_rules,
                                               onnx_activation_rules,
                                               onnx_source_rules,
                                               onnx_shape_rules,
                                               onnx_indexed_rules,
                                               onnx_reduction_rules,
                                               onnx_product_rules,
                                               onnx_window_rules,
                                               onnx_norm_rules,
                                               onnx_attention_rules,
                                               onnx_recurrent_rules,
                                               onnx_resize_rules,
                                               onnx_quantized_rules,
                                               onnx_sampling_rules,
                                               onnx_control_rules,
                                               onnx_requantizing_rules,
                                               onnx_block_rules,
                                               onnx_selection_rules,
                                               NULL};

static int list_ranges(const kn_onnx *model, kn_onnx_range *ranges) {
    int count = 0;
    ranges[count++] = (kn_onnx_range){KN_ONNX_DATA_SIZE, 0, 7};
    for (int i = 0; i < kn_onnx_input_count(model); i++)
        for (int d = 0; d < KN_MAX_RANK && count < MOST_EXAMPLES; d++) {
            const char *name = kn_onnx_input_at(model, i)->dim_names[d];
            if (name) ranges[count++] = (kn_onnx_range){name, d % 2, 3 + d};
        }
    return count;
}

static kn_graph *import(const kn_onnx *model, bool has_ranges, kn_error *error) {
    static const int64_t zeros[LARGEST_EXAMPLE];
    kn_tensor examples[MOST_EXAMPLES];
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.inputs = examples;
    kn_onnx_range ranges[MOST_EXAMPLES];
    options.ranges = ranges;
    options.range_count = has_ranges ? list_ranges(model, ranges) : 0;
    for (int i = 0; i < kn_onnx_input_count(model) && i < MOST_EXAMPLES; i++) {
        const kn_onnx_input *input = kn_onnx_input_at(model, i);
        kn_tensor example = {input->name, input->dtype, input->shape.rank < 0 ? KN_SHAPE(3) : input->shape, NULL};
        for (int d = 0; d < example.shape.rank; d++)
            if (example.shape.dims[d] < 0) example.shape.dims[d] = 2;
        if (kn_shape_size(example.shape) <= LARGEST_EXAMPLE) example.data = zeros;
        if (input->supported && kn_shape_size(example.shape) >= 0) examples[options.input_count++] = example;
    }
    return kn_onnx_import(model, &options, error);
}

/* Without data, so that nothing is run. */
static void quantize(const kn_onnx *model, kn_quantized_form to) {
    kn_error error = {0};
    kn_quantize_options options = KN_QUANTIZE_DEFAULTS;
    options.to = to;
    kn_quantize_report *report = kn_onnx_quantize(model, &options, "/dev/null", &error);
    if (!report) check_refusal(&error);
    kn_free(report);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    kn_error error = {0};
    kn_onnx *model = kn_onnx_open(as_file(data, bytes), &error);
    kn_graph *g = model ? import(model, bytes % 3 != 0, &error) : NULL;
    if (g)
        use_graph(g, data, bytes);
    else
        check_refusal(&error);
    if (model && !kn_onnx_save(model, kn_graph_weights(g), "/dev/null", &error)) check_refusal(&error);
    if (model) quantize(model, bytes % 2 ? KN_QUANTIZED_INT4 : KN_QUANTIZED_INT8_DYNAMIC);
    kn_graph_free(g);
    kn_onnx_free(model);
    return 0;
}

/* Each table of rules gives a family of ops, one of their attributes and one of those attributes' values. */
static void add_families(const onnx_rule *rules, word_family *families) {
    text words[3] = {0};
    for (const onnx_rule *rule = rules; rule->name; rule++) {
        text_printf(&words[0], "%s ", rule->name);
        for (const char *at = rule->attributes; *at; at += strspn(at, "?:=| ")) {
            int length = (int)strcspn(at, *at == '>' ? " " : "?:=| ");
            bool is_opset = *at == '<' || *at == '>';
            if (!is_opset) text_printf(&words[at > rule->attributes && at[-1] != ' ' ? 2 : 1], "%.*s ", length, at);
            at += length;
        }
    }
    for (int i = 0; i < COUNT_OF(words); i++) families[i] = text_finish(&words[i]);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed) {
    static word_family families[3 * 64];
    if (!*families)
        for (int i = 0; rule_tables[i]; i++) add_families(rule_tables[i], families + 3 * i);
    uint64_t state = seed;
    return below(&state, 16) ? mutate_model(data, bytes, room, families, &state) : LLVMFuzzerMutate(data, bytes, room);
}
