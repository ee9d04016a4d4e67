/* Runs the ONNX project's test cases. */
#include "frontend/onnx/model.h"
#include "kiln/kiln.h"
#include "runtime/weights.h"
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define RELATIVE_TOLERANCE 1e-3
#define ABSOLUTE_TOLERANCE 1e-7

/* One data set, and all that has to be freed after it. */
typedef struct trial {
    const kn_onnx *model;
    const char *folder;
    arena arena;
    LIST(kn_onnx *) files;
    kn_graph *graph;
    kn_program *program;
    kn_runner *runner;
} trial;

static bool fits(const kn_tensor *t, kn_dtype dtype, kn_shape shape) {
    return t->dtype == dtype && dims_equal(t->shape.rank, t->shape.dims, shape.rank, shape.dims);
}

static type_name describe(const kn_tensor *t) { return dtype_describe(t->dtype, t->shape.rank, t->shape.dims); }

static const kn_tensor *read_tensor(trial *t, const char *kind, int index, kn_error *why) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s_%d.pb", t->folder, kind, index);
    kn_onnx *file = onnx_open_tensor(path, why);
    if (!file) return NULL;
    if (!LIST_PUSH(&t->arena, t->files, file)) {
        kn_onnx_free(file);
        error_no_memory(why);
        return NULL;
    }
    const onnx_tensor *tensor = file->tensors.items[0];
    if (tensor->unsupported) error_set(why, KN_ERROR_FORMAT, "%s has type %s", path, tensor->unsupported);
    return tensor->unsupported ? NULL : &tensor->tensor;
}

/* An input of a type that Kiln lacks is left out, for the import to refuse along with the ops. */
static bool import_for_inputs(trial *t, const void **inputs, kn_error *why) {
    kn_tensor *examples = ARENA_NEW(&t->arena, kn_tensor, t->model->inputs.count);
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.inputs = examples;
    if (!examples) return error_no_memory(why);
    EACH (input, t->model->inputs) {
        if (input->unsupported) continue;
        const kn_tensor *given = read_tensor(t, "input", input_at, why);
        if (!given) return false;
        if (given->dtype != input->declared.dtype)
            return error_set(why, KN_ERROR_INVALID, "input %d is %s, but the model needs %s", input_at,
                             describe(given).text, kn_dtype_name(input->declared.dtype));
        inputs[input_at] = given->data;
        examples[options.input_count++] = (kn_tensor){input->declared.name, given->dtype, given->shape, given->data};
    }
    t->graph = kn_onnx_import(t->model, &options, why);
    return t->graph != NULL;
}

static bool close_enough(kn_dtype dtype, scalar got, scalar want) {
    if (!dtype_is_float(dtype)) return got.u == want.u;
    if (!isfinite(got.f) || !isfinite(want.f)) return got.f == want.f || (isnan(got.f) && isnan(want.f));
    return fabs(got.f - want.f) <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * fabs(want.f);
}

static bool compare(const kn_tensor *got, const kn_tensor *want, kn_error *why) {
    if (!fits(got, want->dtype, want->shape))
        return error_set(why, KN_ERROR_RUN, "output \"%s\" is %s, but should be %s", got->name, describe(got).text,
                         describe(want).text);
    for (int64_t i = 0, size = kn_shape_size(got->shape); i < size; i++) {
        scalar a = scalar_load(got->dtype, got->data, i), b = scalar_load(got->dtype, want->data, i);
        if (!close_enough(got->dtype, a, b))
            return error_set(why, KN_ERROR_RUN, "element %" PRId64 " of output \"%s\" is %.9g, but should be %.9g", i,
                             got->name, scalar_cast(a, got->dtype, KN_F64).f, scalar_cast(b, got->dtype, KN_F64).f);
    }
    return true;
}

/* With its real shape, if that is an output too. */
static kn_tensor output_at_index(const trial *t, void *const *outputs, int index) {
    kn_tensor got = *kn_program_tensor(t->program, 0, KN_OUTPUTS, index);
    got.data = outputs[index];
    for (int d = 0; d < got.shape.rank; d++)
        if (kn_has_length(kn_graph_find(t->graph, KN_OUTPUTS, got.name), d))
            got.shape.dims[d] = ((const int64_t *)outputs[index + 1])[d];
    return got;
}

static bool run_and_compare(trial *t, const void *const *inputs, kn_error *why) {
    int count = kn_program_count(t->program, 0, KN_OUTPUTS);
    void **outputs = ARENA_NEW(&t->arena, void *, count);
    if (!outputs) return error_no_memory(why);
    for (int i = 0; i < count; i++) {
        outputs[i] = arena_alloc(&t->arena, tensor_bytes(kn_program_tensor(t->program, 0, KN_OUTPUTS, i)));
        if (!outputs[i]) return error_no_memory(why);
    }
    if (!kn_run(t->runner, inputs, outputs, why)) return false;
    EACH (output, t->model->graph->outputs) {
        const kn_tensor *want = read_tensor(t, "output", output_at, why);
        if (!want) return false;
        kn_tensor got = output_at_index(t, outputs, kn_program_find(t->program, 0, KN_OUTPUTS, output->declared.name));
        if (!compare(&got, want, why)) return false;
    }
    return true;
}

static bool is_repeatable(const trial *t, kn_error *why) {
    return kn_program_find(t->program, 0, KN_STATES, "random.state") < 0 ||
           error_set(why, KN_ERROR_UNSUPPORTED, "the expected outputs depend on another generator's random numbers");
}

static bool check_data_set(const kn_onnx *model, const char *folder, const kn_compile_options *compile,
                           const kn_runner_options *run, kn_error *why) {
    trial t = {.model = model, .folder = folder};
    const void **inputs = ARENA_NEW(&t.arena, const void *, model->inputs.count);
    if (!inputs) return error_no_memory(why);
    if (import_for_inputs(&t, inputs, why)) t.program = kn_compile(t.graph, compile, why);
    if (t.program) t.runner = kn_runner_new_with(t.program, NULL, run, why);
    bool passed = t.runner && is_repeatable(&t, why) && run_and_compare(&t, inputs, why);
    kn_runner_free(t.runner);
    kn_program_free(t.program);
    kn_graph_free(t.graph);
    EACH (file, t.files) kn_onnx_free(file);
    arena_free(&t.arena);
    return passed;
}

static bool check_case(const char *folder, const kn_compile_options *compile, const kn_runner_options *run,
                       kn_error *why) {
    char path[PATH_MAX];
    if (!folder || strlen(folder) > sizeof path - 32)
        return error_set(why, KN_ERROR_INVALID, "the folder's name is missing or too long");
    snprintf(path, sizeof path, "%s/model.onnx", folder);
    kn_onnx *model = kn_onnx_open(path, why);
    bool passed = model != NULL;
    for (int set = 0; passed; set++) {
        snprintf(path, sizeof path, "%s/test_data_set_%d", folder, set);
        bool exists = access(path, F_OK) == 0;
        if (!exists && set > 0) break;
        passed = exists ? check_data_set(model, path, compile, run, why)
                        : error_set(why, KN_ERROR_IO, "there is no %s", path);
    }
    kn_onnx_free(model);
    return passed;
}

kn_onnx_verdict kn_onnx_check(const char *folder, const kn_compile_options *compile, const kn_runner_options *run,
                              kn_error *why) {
    kn_error reason = {KN_OK, ""};
    bool passed = check_case(folder, compile, run, &reason);
    if (why) *why = reason;
    return passed ? KN_ONNX_PASS : reason.status == KN_ERROR_UNSUPPORTED ? KN_ONNX_UNSUPPORTED : KN_ONNX_FAIL;
}
