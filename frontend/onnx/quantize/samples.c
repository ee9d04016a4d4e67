/* Cutting the data into runs, and running a model on those. */
#include "frontend/onnx/quantize/quantizer.h"
#include "runtime/weights.h"
#include <inttypes.h>
#include <math.h>

/* Where the model leaves the number of rows open. */
enum { MOST_ROWS = 32, MOST_BYTES_A_RUN = 4 << 20 };

static const kn_tensor *data_for(quantizer *q, const kn_onnx_input *input) {
    for (const kn_tensor *t = q->options.data; t < q->options.data + q->options.data_count; t++) {
        if (strcmp(t->name, input->name) != 0) continue;
        if (t->dtype != input->dtype)
            give_up(q, KN_ERROR_INVALID, "the data for \"%s\" is %s, but the model needs %s", t->name, TENSOR_TYPE(t),
                    kn_dtype_name(input->dtype));
        if (t->shape.rank && !t->shape.dims[0] && (input->shape.rank < 1 || input->shape.dims[0]))
            give_up(q, KN_ERROR_INVALID, "the data for \"%s\" has no rows", t->name);
        return t;
    }
    give_up(q, KN_ERROR_INVALID, "the data has nothing for the input \"%s\"", input->name);
}

static void refuse_nan(quantizer *q, const kn_tensor *t) {
    int64_t size = dtype_is_float(t->dtype) ? kn_shape_size(t->shape) : 0;
    for (int64_t i = 0; i < size; i++)
        if (isnan(scalar_load(t->dtype, t->data, i).f))
            give_up(q, KN_ERROR_INVALID, "the data for \"%s\" holds NaN, in row %" PRId64, t->name,
                    t->shape.rank ? i / (size / t->shape.dims[0]) : 0);
}

static bool is_stacked(const kn_onnx_input *input, const kn_tensor *t) {
    return input->shape.rank >= 0 && t->shape.rank == input->shape.rank + 1;
}

static bool has_open_rows(const kn_onnx_input *input, const kn_tensor *t) {
    return !is_stacked(input, t) && t->shape.rank && (input->shape.rank < 1 || input->shape.dims[0] < 0);
}

/* How many runs an input's data is for: 0 if its rows are open, and 1 also if it serves every run. */
static int64_t runs_in(const kn_onnx_input *input, const kn_tensor *t) {
    if (is_stacked(input, t)) return t->shape.dims[0];
    if (has_open_rows(input, t)) return 0;
    return t->shape.rank && input->shape.dims[0] ? max64(1, t->shape.dims[0] / input->shape.dims[0]) : 1;
}

/* If all inputs but scalars are rows of the same number, those are cut into equal batches. */
static int64_t runs_of_batches(quantizer *q) {
    int64_t rows = 0, bytes = 0;
    EACH (input, q->model->inputs) {
        const kn_tensor *t = data_for(q, &input->declared);
        if (!t->shape.rank) continue;
        if (!has_open_rows(&input->declared, t) || (rows && rows != t->shape.dims[0])) return 1;
        rows = t->shape.dims[0];
        bytes += (int64_t)tensor_bytes(t) / max64(1, rows);
    }

    int64_t batch = max64(1, min64(MOST_ROWS, MOST_BYTES_A_RUN / max64(1, bytes)));
    while (rows % batch) batch--;
    return max64(1, rows / batch);
}

static int64_t count_runs(quantizer *q) {
    int64_t runs = 1;
    EACH (input, q->model->inputs) runs = max64(runs, runs_in(&input->declared, data_for(q, &input->declared)));
    return runs > 1 ? runs : runs_of_batches(q);
}

static kn_tensor first_part(quantizer *q, const kn_onnx_input *input, kn_tensor t) {
    int64_t runs = q->samples.runs, own = runs_in(input, &t);
    if (own ? own != 1 && own != runs : t.shape.dims[0] % runs != 0)
        give_up(q, KN_ERROR_INVALID,
                "the data for \"%s\" is %s, which does not divide into the %" PRId64 " runs of another input", t.name,
                TENSOR_TYPE(&t), runs);

    if (is_stacked(input, &t))
        memmove(t.shape.dims, t.shape.dims + 1, (size_t)--t.shape.rank * sizeof *t.shape.dims);
    else if (t.shape.rank)
        t.shape.dims[0] = own ? min64(t.shape.dims[0], input->shape.dims[0]) : t.shape.dims[0] / runs;
    return t;
}

void cut_data(quantizer *q) {
    samples *s = &q->samples;
    require_ok(q, onnx_is_importable(q->model, q->arena.trap->error));
    s->runs = count_runs(q);
    s->first = ARENA_NEW(&q->arena, kn_tensor, q->model->inputs.count);
    s->strides = ARENA_NEW(&q->arena, size_t, q->model->inputs.count);
    EACH (input, q->model->inputs) {
        const kn_tensor *t = data_for(q, &input->declared);
        refuse_nan(q, t);
        s->first[input_at] = first_part(q, &input->declared, *t);
        s->strides[input_at] = runs_in(&input->declared, t) == 1 ? 0 : tensor_bytes(&s->first[input_at]);
    }
}

void import_trial(quantizer *q, trial *t, const kn_onnx *model, const onnx_extension *extension) {
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.input_count = q->model->inputs.count;
    options.inputs = q->samples.first;
    t->graph = onnx_import_extended(model, options, extension, q->arena.trap->error);
    require_ok(q, t->graph);
}

void start_trial(quantizer *q, trial *t) {
    kn_error *error = q->arena.trap->error;
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    if (!READ_OPTIONS(options, q->options.run)) give_up(q, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(q->options.run));
    options.state = NULL;
    options.partial_weights = true;

    t->program = kn_compile(t->graph, q->options.compile, error);
    require_ok(q, t->program);
    t->runner = kn_runner_new_with(t->program, t->weights, &options, error);
    require_ok(q, t->runner);

    int count = kn_program_count(t->program, 0, KN_OUTPUTS);
    t->input_data = ARENA_NEW(&q->arena, const void *, q->model->inputs.count);
    t->output_data = ARENA_NEW(&q->arena, void *, count);
    t->outputs = ARENA_NEW(&q->arena, kn_tensor, count);
    for (int i = 0; i < count; i++) {
        t->outputs[i] = *kn_program_tensor(t->program, 0, KN_OUTPUTS, i);
        t->outputs[i].data = t->output_data[i] = arena_alloc(&q->arena, tensor_bytes(&t->outputs[i]));
    }
}

void run_trial(quantizer *q, trial *t, int64_t run) {
    for (int i = 0; i < q->model->inputs.count; i++)
        t->input_data[i] = (const char *)q->samples.first[i].data + (size_t)run * q->samples.strides[i];
    require_ok(q, kn_run(t->runner, t->input_data, t->output_data, q->arena.trap->error));
}

void end_trial(trial *t) {
    kn_runner_free(t->runner);
    kn_program_free(t->program);
    kn_weights_free(t->weights);
    kn_graph_free(t->graph);
    *t = (trial){0};
}
