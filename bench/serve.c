/* Kiln's side of the comparison with its peers; bench/peers/worker.py is theirs, and describes the commands. On "load"
 * it also writes the inputs, the weights and its own results, which the peers start from and are checked against. */
#include "engine.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void put(kn_weights *set, const char *role, kn_tensor tensor, const void *data) {
    char name[256];
    kn_error error;
    snprintf(name, sizeof name, "%s/%s", role, tensor.name);
    require(kn_weights_set(set, &(kn_tensor){name, tensor.dtype, tensor.shape, data}, &error), &error);
}

static void write_case(const engine *e, const char *path) {
    kn_weights *set = kn_weights_new(0), *weights = kn_runner_weights(e->runner);
    kn_error error;
    for (int i = 0; i < kn_program_count(e->program, 0, KN_INPUTS); i++)
        put(set, "input", *kn_program_tensor(e->program, 0, KN_INPUTS, i), e->inputs[i]);
    for (int i = 0; i < kn_weights_count(weights); i++)
        put(set, "weight", *kn_weights_at(weights, i), kn_weights_at(weights, i)->data);
    for (int run = 0; run < 3; run++) engine_run(e); /* so that a training step's loss shows its updates too */
    for (int i = 0; i < kn_program_count(e->program, 0, KN_OUTPUTS); i++)
        put(set, "output", *kn_program_tensor(e->program, 0, KN_OUTPUTS, i), e->outputs[i]);
    require(kn_weights_save(set, path, &error), &error);
    kn_weights_free(set);
}

static const kn_tensor *stored(const kn_weights *set, const char *role, int index) {
    for (int i = 0; i < kn_weights_count(set); i++)
        if (strncmp(kn_weights_at(set, i)->name, role, strlen(role)) == 0 && index-- == 0) return kn_weights_at(set, i);
    return NULL;
}

static void check_output(const kn_tensor *expected, const float *got) {
    float largest = 0, worst = 0;
    for (int64_t i = 0; i < kn_shape_size(expected->shape); i++) {
        float want = ((const float *)expected->data)[i], difference = fabsf(got[i] - want);
        largest = fmaxf(largest, fabsf(want));
        worst = difference <= worst || isnan(worst) ? worst : difference;
    }
    require(worst <= 1e-4F * largest, &(kn_error){KN_ERROR_RUN, "the imported model gives another result"});
}

/* The model of a train or grad workload only computes the loss. The case's outputs "dNAME" name the gradients. */
static kn_entry completed(kn_graph *g, const char *workload, const kn_weights *set, const char **names) {
    kn_entry entry = {.name = "main", .graph = g};
    kn_value loss = kn_graph_find(g, KN_OUTPUTS, kn_graph_name(g, KN_OUTPUTS, 0));
    if (strstr(workload, "_train")) kn_adam(loss, kn_scalar(g, 1e-3), NULL);
    for (const kn_tensor *t; strstr(workload, "_grad") && (t = stored(set, "output/d", entry.output_count));) {
        kn_output(t->name, kn_grad(loss, kn_graph_find(g, KN_INPUTS, t->name + strlen("output/d"))));
        names[entry.output_count++] = t->name;
        entry.outputs = names;
    }
    return entry;
}

static void fill_input(const kn_weights *set, const kn_tensor *wanted, void *data) {
    char name[256];
    snprintf(name, sizeof name, "input/%s", wanted->name);
    const kn_tensor *t = kn_weights_find(set, name);
    if (t->dtype == wanted->dtype) memcpy(data, t->data, (size_t)kn_shape_size(t->shape) * kn_dtype_size(t->dtype));
    for (int64_t i = 0; t->dtype != wanted->dtype && i < kn_shape_size(t->shape); i++)
        ((int64_t *)data)[i] = ((const int32_t *)t->data)[i]; /* PyTorch wants 64-bit labels */
}

/* The model PATH.onnx, on the inputs in PATH, whose outputs it has to reproduce. */
static engine import_case(const char *workload, const char *path) {
    char model_path[4200];
    const char *names[MOST_TENSORS];
    kn_error error;
    kn_weights *set = kn_weights_new(0);
    kn_tensor inputs[MOST_TENSORS];
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.inputs = inputs;
    require(kn_weights_load(set, path, &error), &error);
    for (const kn_tensor *t; (t = stored(set, "input/", options.input_count));)
        inputs[options.input_count++] =
            (kn_tensor){t->name + strlen("input/"), t->dtype == KN_I32 ? KN_I64 : t->dtype, t->shape, NULL};
    snprintf(model_path, sizeof model_path, "%s.onnx", path);
    double began = now();
    kn_onnx *model = kn_onnx_open(model_path, &error);
    kn_graph *g = model ? kn_onnx_import(model, &options, &error) : NULL;
    require(g != NULL, &error);
    engine e = engine_of(completed(g, workload, set, names), 1, (kn_compile_options)KN_COMPILE_DEFAULTS, began);
    for (int i = 0; i < options.input_count; i++)
        fill_input(set, kn_program_tensor(e.program, 0, KN_INPUTS, i), e.inputs[i]);
    for (int run = 0; run < 3; run++) engine_run(&e);
    for (int i = 0; stored(set, "output/", i); i++) check_output(stored(set, "output/", i), e.outputs[i]);
    kn_onnx_free(model);
    kn_weights_free(set);
    return e;
}

void serve(bool from_onnx) {
    engine e = {0};
    char line[4096];
    while (fgets(line, sizeof line, stdin)) {
        const char *command = strtok(line, " \n"), *argument = strtok(NULL, " \n");
        if (strcmp(command, "load") == 0) {
            engine_free(&e);
            const char *path = strtok(NULL, "\n");
            e = from_onnx ? import_case(argument, path)
                          : engine_start(find_workload(argument), (kn_compile_options)KN_COMPILE_DEFAULTS);
            if (!from_onnx) write_case(&e, path);
            printf("%.9g\n", e.compile_seconds);
        } else {
            printf("%.9g\n", engine_time(&e, strtod(argument, NULL)));
        }
        fflush(stdout);
    }
    engine_free(&e);
}
