/* From a floating model to a quantised file. The new model is made, read back and measured before anything is written.
 */
#include "frontend/onnx/quantize/quantizer.h"
#include "runtime/weights.h"
#include <stdlib.h>

enum { SMALLEST_EXTERNAL_BYTES = 1024 };

static void check_options(quantizer *q) {
    const kn_quantize_options *o = &q->options;
    if ((unsigned)o->to > KN_QUANTIZED_INT4) give_up(q, KN_ERROR_INVALID, "`to` is not a form that can be asked for");
    if (o->block < SMALLEST_BLOCK || o->block > LARGEST_BLOCK || o->block & (o->block - 1))
        give_up(q, KN_ERROR_INVALID, "a block is a power of two from %d to %d", SMALLEST_BLOCK, LARGEST_BLOCK);
    if (o->data_count < 0 || (o->data_count && !o->data))
        give_up(q, KN_ERROR_INVALID, "the options have a negative count, or a count without a list");
    for (int i = 0; i < o->data_count; i++) require_ok(q, tensor_check(&o->data[i], q->arena.trap->error));
    if (o->to == KN_QUANTIZED_INT8 && !o->data_count)
        give_up(q, KN_ERROR_INVALID, "int8 needs data to find the ranges of activations; dynamic int8 needs none");
}

static void make_result(quantizer *q) {
    onnx_draft draft = {.graph = quantized_graph(q)};
    onnx_prune(&q->editor, &draft);
    onnx_raise_opset(&q->editor, &draft, opset_needed(q), &q->facts);
    q->bytes = onnx_serialize(&q->editor, &draft);
    q->result = kn_onnx_parse(q->bytes.at, wire_size(q->bytes), q->arena.trap->error);
    require_ok(q, q->result);

    /* Other readers take no file of more than 2 GiB. */
    bool needs_external = q->model->external_bytes || wire_size(q->bytes) > INT32_MAX;
    EACH (t, q->result->tensors) t->external = needs_external && tensor_bytes(&t->tensor) >= SMALLEST_EXTERNAL_BYTES;
}

/* ---- The report ---- */

static int by_loss(const void *left, const void *right) {
    const kn_quantized_layer *a = left, *b = right;
    return a->error != b->error ? (a->error < b->error) - (a->error > b->error) : strcmp(a->name, b->name);
}

static const char *copy_to(char **room, const char *string) {
    char *copy = memcpy(*room, string, strlen(string) + 1);
    *room += strlen(string) + 1;
    return copy;
}

/* In one allocation, with its lists and strings. */
static kn_quantize_report *new_report(quantizer *q) {
    size_t bytes = sizeof(kn_quantize_report);
    EACH (output, q->outputs) bytes += sizeof output + strlen(output.name) + 1;
    EACH (l, q->layers) bytes += sizeof(kn_quantized_layer) + strlen(l->node->name) + strlen(l->node->op) + 2;
    kn_quantize_report *report = memory_alloc(bytes);
    if (!report) give_up(q, KN_ERROR_MEMORY, "out of memory");

    kn_quantized_output *outputs = (kn_quantized_output *)(report + 1);
    kn_quantized_layer *layers = (kn_quantized_layer *)(outputs + q->outputs.count);
    char *room = (char *)(layers + q->layers.count);
    EACH (output, q->outputs) outputs[output_at] = (kn_quantized_output){copy_to(&room, output.name), output.error};
    EACH (l, q->layers) {
        layers[l_at] = (kn_quantized_layer){.reason = l->reason, .form = l->form, .error = l->error};
        layers[l_at].name = copy_to(&room, l->node->name);
        layers[l_at].op = copy_to(&room, l->node->op);
    }
    qsort(layers, (size_t)q->layers.count, sizeof *layers, by_loss);

    *report = (kn_quantize_report){size_of_files(q->model),
                                   (int64_t)wire_size(q->bytes),
                                   q->samples.runs,
                                   q->outputs.count,
                                   q->layers.count,
                                   outputs,
                                   layers};
    return report;
}

/* ---- The steps ---- */

static kn_quantize_report *quantize(quantizer *q) {
    if (setjmp(q->arena.trap->jump)) return NULL;
    check_options(q);
    require_ok(q, weights_keep_all(q->model->stored, q->arena.trap->error));
    q->editor = onnx_start_editing(&q->arena, q->model);
    q->main = survey_model(q);
    choose_layers(q);

    bool has_data = q->options.data_count > 0;
    if (has_data) cut_data(q);
    if (q->options.to == KN_QUANTIZED_INT8) {
        place_levels(q);
        calibrate(q);
        settle_ranges(q);
    }
    smooth_after_norms(q);
    round_weights(q);

    if (has_data) prepare_comparison(q);
    make_result(q);
    if (has_data) compare(q);
    return new_report(q);
}

kn_quantize_report *kn_onnx_quantize(const kn_onnx *model, const kn_quantize_options *options, const char *path,
                                     kn_error *error) {
    kn_error cause = {0};
    trap t = {.error = &cause};
    quantizer q = {.arena.trap = &t, .scratch.trap = &t, .model = model, .options = KN_QUANTIZE_DEFAULTS};
    kn_quantize_report *report = NULL;
    if (!model)
        error_null_handle(&cause, "model");
    else if (!path)
        error_set(&cause, KN_ERROR_INVALID, "the path is NULL");
    else if (!READ_OPTIONS(q.options, options))
        error_set(&cause, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(options));
    else
        report = quantize(&q);

    if (report && !kn_onnx_save(q.result, NULL, path, &cause)) {
        kn_free(report);
        report = NULL;
    }
    if (!report) error_set(error, cause.status, "%s", cause.message);

    end_trial(&q.before);
    end_trial(&q.after);
    kn_onnx_free(q.result);
    kn_free((void *)q.bytes.at);
    arena_free(&q.scratch);
    arena_free(&q.arena);
    return report;
}
