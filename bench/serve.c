/* Kiln's side of the comparison with its peers. bench/peers/worker.py is theirs, and describes the commands. */
#include "engine.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_WORDS = 16 };

static void put(kn_weights *set, const char *role, kn_tensor tensor, const void *data) {
    char name[256];
    kn_error error;
    snprintf(name, sizeof name, "%s/%s", role, tensor.name);
    require(kn_weights_set(set, &(kn_tensor){name, tensor.dtype, tensor.shape, data}, &error), &error);
}

void write_start(const workload *w, kn_compile_options options, const char *path) {
    engine e = engine_start(w, options);
    kn_weights *set = kn_weights_new(0), *weights = kn_runner_weights(e.runner);
    kn_error error;

    for (int i = 0; i < kn_program_count(e.program, 0, KN_INPUTS); i++)
        put(set, "input", *kn_program_tensor(e.program, 0, KN_INPUTS, i), e.inputs[i]);
    for (int i = 0; i < kn_weights_count(weights); i++)
        put(set, "weight", *kn_weights_at(weights, i), kn_weights_at(weights, i)->data);
    require(kn_weights_save(set, path, &error), &error);

    kn_weights_free(set);
    engine_free(&e);
}

/* The peers are handed a workload's weights, so the time of drawing them does not count. */
static double load_workload(engine *e, const char *name, kn_compile_options options) {
    *e = engine_start(find_workload(name), options);
    double began = now();
    engine_run(e);
    engine_wait(e);
    return e->compile_seconds + now() - began;
}

static kn_graph *read_model(const char *path, const kn_weights *inputs) {
    kn_error error = {0};
    kn_tensor examples[MOST_TENSORS];
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.inputs = examples;
    options.input_count = kn_weights_count(inputs);
    expect(options.input_count <= MOST_TENSORS, "the model has too many inputs");
    for (int i = 0; i < options.input_count; i++) examples[i] = *kn_weights_at(inputs, i);

    const char *extension = strrchr(path, '.');
    bool is_onnx = extension && strcmp(extension, ".onnx") == 0;
    kn_onnx *model = is_onnx ? kn_onnx_open(path, &error) : NULL;
    kn_graph *g = is_onnx ? kn_onnx_import(model, &options, &error) : kn_graph_load(path, &error);
    require(g != NULL, &error);
    kn_onnx_free(model);
    return g;
}

/* What is timed may be more than the file computes. `words` are none; or "adam", to train on the first output; or
 * "grad" or "jacobian" and then pairs of an input and a new output, for the first output's derivatives in its place. */
static kn_entry completed(kn_graph *g, char **words, const char **outputs) {
    kn_entry entry = {.name = "main", .graph = g};
    if (!words[0]) return entry;

    kn_value y = kn_graph_find(g, KN_OUTPUTS, kn_graph_name(g, KN_OUTPUTS, 0));
    if (strcmp(words[0], "adam") == 0) kn_adam(y, kn_scalar(g, 1e-3), NULL);
    for (char **pair = words + 1; pair[0] && pair[1]; pair += 2) {
        kn_value x = kn_graph_find(g, KN_INPUTS, pair[0]);
        kn_output(pair[1], strcmp(words[0], "grad") == 0 ? kn_grad(y, x) : kn_jacobian(y, x));
        outputs[entry.output_count++] = pair[1];
        entry.outputs = outputs;
    }
    return entry;
}

static void copy_input(const kn_weights *inputs, const kn_tensor *wanted, void *data) {
    const kn_tensor *given = kn_weights_find(inputs, wanted->name);
    int64_t count = kn_shape_size(wanted->shape);
    expect(given && given->dtype == wanted->dtype && kn_shape_size(given->shape) == count,
           "the file of inputs does not fit the model");
    memcpy(data, given->data, (size_t)count * kn_dtype_size(wanted->dtype));
}

/* `words` are the paths of the model and of its inputs, and then those of `completed`. */
static double load_file(engine *e, char **words, kn_compile_options options) {
    const char *outputs[MOST_WORDS];
    kn_error error;
    kn_weights *inputs = kn_weights_new(0);
    require(kn_weights_load(inputs, words[1], &error), &error);

    double began = now();
    *e = engine_of(completed(read_model(words[0], inputs), words + 2, outputs), options, began);
    for (int i = 0; i < kn_program_count(e->program, 0, KN_INPUTS); i++)
        copy_input(inputs, kn_program_tensor(e->program, 0, KN_INPUTS, i), e->inputs[i]);
    engine_run(e);
    double seconds = now() - began;

    kn_weights_free(inputs);
    return seconds;
}

static void save_results(const engine *e, const char *path) {
    kn_tensor results[MOST_TENSORS];
    char numbers[MOST_TENSORS][12];
    int count = kn_program_count(e->program, 0, KN_OUTPUTS);
    kn_error error;

    for (int run = 0; run < 2; run++) engine_run(e);
    engine_fetch(e);
    for (int i = 0; i < count; i++) {
        const kn_tensor *output = kn_program_tensor(e->program, 0, KN_OUTPUTS, i);
        snprintf(numbers[i], sizeof numbers[i], "%d", i);
        results[i] = (kn_tensor){numbers[i], output->dtype, output->shape, e->outputs[i]};
    }
    require(kn_tensors_save(count, results, path, &error), &error);
}

static double obey(engine *e, char **words, kn_compile_options options) {
    if (words[0] && (strcmp(words[0], "bf16") == 0 || strcmp(words[0], "tf32") == 0)) {
        options.precision = strcmp(words[0], "bf16") == 0 ? KN_PRECISION_BF16 : KN_PRECISION_TF32;
        words++;
    }

    expect(words[0] && words[1], "a command needs an argument");
    if (strcmp(words[0], "workload") == 0) {
        engine_free(e);
        return load_workload(e, words[1], options);
    }
    if (strcmp(words[0], "file") == 0 && words[2]) {
        engine_free(e);
        return load_file(e, words + 1, options);
    }

    expect(e->runner != NULL, "nothing is loaded");
    if (strcmp(words[0], "time") == 0) return engine_time(e, strtod(words[1], NULL));
    expect(strcmp(words[0], "save") == 0, "there is no such command");
    save_results(e, words[1]);
    return 0;
}

void serve(kn_compile_options options) {
    engine e = {0};
    char line[16384];
    setpgid(0, 0); /* a group with a stopped member is hung up when its parent ends: that should be the harness */
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("0"); /* all of this process is Kiln's */

    while (fgets(line, sizeof line, stdin)) {
        char *words[MOST_WORDS + 1] = {0};
        for (int i = 0; i < MOST_WORDS; i++) words[i] = strtok(i ? NULL : line, "\t\n");
        printf("%.9g\n", obey(&e, words, options));
    }
    engine_free(&e);
}
