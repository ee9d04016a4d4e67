#include "tests/support/lengths.h"
#include "frontend/program/gpu/run.h"
#include <stdio.h>
#include <string.h>

enum { ALL_BITS = 0xff }; /* NaN in every floating type */

static const kn_tensor *find_tensor(const tensors *all, const char *name) {
    for (int i = 0; i < all->count; i++)
        if (strcmp(all->at[i].name, name) == 0) return &all->at[i];
    return NULL;
}

static void copy_into_corner(const kn_tensor *from, char *data, kn_shape shape) {
    size_t element = kn_dtype_size(from->dtype);
    for (int64_t i = 0; i < kn_shape_size(from->shape); i++) {
        int64_t place = 0, rest = i, stride = 1;
        bool fits = true;
        for (int d = shape.rank - 1; d >= 0; stride *= shape.dims[d], rest /= from->shape.dims[d--]) {
            place += rest % from->shape.dims[d] * stride;
            fits &= rest % from->shape.dims[d] < shape.dims[d];
        }
        if (fits) memcpy(data + (size_t)place * element, (const char *)from->data + (size_t)i * element, element);
    }
}

static const void *input_for(const kn_graph *g, const kn_tensor *wanted, const tensors *given, tensors *owned) {
    const kn_tensor *own = find_tensor(given, wanted->name);
    if (own && names_get(&g->inputs_with_lengths, wanted->name)) return own->data;

    char *data = add_tensor(owned, wanted->name, wanted->dtype, wanted->shape);
    memset(data, !own ? 0 : wanted->dtype == KN_BOOL ? 1 : ALL_BITS, tensor_bytes(wanted));
    if (own) copy_into_corner(own, data, wanted->shape);
    return data;
}

static void add_result(tensors *results, const kn_tensor *t, kn_shape shape) {
    void *data = add_tensor(results, t->name, t->dtype, shape);
    memcpy(data, t->data, tensor_bytes(&results->at[results->count - 1]));
}

static bool add_real_output(const tensors *outputs, const kn_tensor *t, tensors *results, kn_error *error) {
    char name[256];
    snprintf(name, sizeof name, "%s" KN_SHAPE_SUFFIX, t->name);
    const kn_tensor *sizes = find_tensor(outputs, name);
    kn_shape shape = t->shape;
    for (int d = 0; sizes && d < shape.rank; d++) {
        shape.dims[d] = ((const int64_t *)sizes->data)[d];
        if (shape.dims[d] < 0 || shape.dims[d] > t->shape.dims[d])
            return error_set(error, KN_ERROR_INVALID, "axis %d of \"%s\" is outside its bound", d, t->name);
    }

    add_result(results, t, shape);
    for (size_t at = tensor_bytes(&results->at[results->count - 1]); at < tensor_bytes(t); at++)
        if (((const unsigned char *)t->data)[at] != ALL_BITS)
            return error_set(error, KN_ERROR_INVALID, "\"%s\" was written past its real size", t->name);
    return true;
}

static void add_variables(const kn_weights *set, tensors *results) {
    for (int i = 0; i < kn_weights_count(set); i++)
        add_result(results, kn_weights_at(set, i), kn_weights_at(set, i)->shape);
}

static void spoil_workspace(const kn_runner *runner, size_t bytes) {
    const kn_cuda_device *d = runner->gpu ? gpu_enter(&(kn_cuda_failure){0}) : NULL;
    if (!runner->gpu) memset(runner->workspace, ALL_BITS, bytes);
    if (!d) return;

    const kn_cuda_instance *x = &runner->gpu->user.instance;
    if (bytes) d->cuMemsetD8Async(x->blocks[KN_CUDA_WORKSPACE], ALL_BITS, bytes, x->own_stream);
    kn_cuda_leave(d);
}

bool run_with_lengths(kn_program *program, const kn_graph *g, int threads, const tensors *given, int runs,
                      tensors *results, kn_error *error) {
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.threads = threads ? threads : 1;
    kn_runner *runner = kn_runner_new_with(program, NULL, &options, error);
    results->count = 0;
    if (!runner) return false;

    tensors padded = {0}, outputs = {0};
    const void *in[MOST_TENSORS];
    void *out[MOST_TENSORS];
    for (int i = 0; i < kn_program_count(program, 0, KN_INPUTS); i++)
        in[i] = input_for(g, kn_program_tensor(program, 0, KN_INPUTS, i), given, &padded);
    for (int i = 0; i < kn_program_count(program, 0, KN_OUTPUTS); i++) {
        const kn_tensor *t = kn_program_tensor(program, 0, KN_OUTPUTS, i);
        out[i] = add_tensor(&outputs, t->name, t->dtype, t->shape);
    }

    bool ok = true;
    for (int run = 0; ok && run < runs; run++) {
        for (int i = 0; i < outputs.count; i++) memset(out[i], ALL_BITS, tensor_bytes(&outputs.at[i]));
        spoil_workspace(runner, kn_program_workspace_bytes(program, options.threads));
        ok = kn_run(runner, in, out, error);
    }
    for (int i = 0; ok && i < outputs.count; i++)
        if (!strstr(outputs.at[i].name, KN_SHAPE_SUFFIX))
            ok = add_real_output(&outputs, &outputs.at[i], results, error);
    add_variables(kn_runner_weights(runner), results);
    add_variables(kn_runner_state(runner), results);

    free_tensors(&padded);
    free_tensors(&outputs);
    kn_runner_free(runner);
    return ok;
}

bool twins_agree(const kn_graph *exact, const tensors *want, const tensors *got, double tolerance, kn_error *why) {
    for (int i = 0; i < want->count; i++) {
        const kn_tensor *own = find_tensor(got, want->at[i].name);
        if (!own && i < exact->outputs.count)
            return error_set(why, KN_ERROR_RUN, "\"%s\" is missing", want->at[i].name);
        if (own && !results_agree(&(tensors){1, {want->at[i]}}, &(tensors){1, {*own}}, tolerance, why)) return false;
    }
    return true;
}

bool refuses_a_length(const kn_error *error) { return strstr(error->message, "has a run-time length") != NULL; }
