/* Opening and freeing models. */
#include "frontend/onnx/source.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void find_folders(kn_onnx *model, const char *path) {
    char given[PATH_MAX], real[PATH_MAX + 1];
    snprintf(given, sizeof given, "%.*s.", (int)(path_base(path) - path), path);
    if (!realpath(given, real)) return;
    size_t length = strlen(real);
    if (real[length - 1] != '/') memcpy(real + length, "/", 2);
    model->folder = arena_string(&model->arena, real);
    if (!realpath(path, real)) return;
    real[path_base(real) - real] = 0;
    model->target_folder = arena_string(&model->arena, real);
}

static void read_whole_model(kn_onnx *model) {
    onnx_read_model(model);
    onnx_read_aside(model);
    onnx_choose_parameters(model);
    EACH (input, model->graph->inputs)
        if (!names_get(&model->graph->initializers_by_name, input->declared.name))
            LIST_PUSH(&model->arena, model->inputs, input);
}

static void read_lone_tensor(kn_onnx *model) {
    onnx_tensor *t = onnx_read_tensor(model, model->source);
    onnx_read_aside(model);
    if (t->packed.bits && !t->unsupported) onnx_unpack_tensor(model, t);
}

static bool read_guarded(kn_onnx *model, const char *path, void (*read)(kn_onnx *), kn_error *error) {
    trap t = {.error = error};
    model->arena.trap = &t;
    model->arena.bounded = true;
    if (setjmp(t.jump)) {
        model->arena.trap = NULL;
        return false;
    }
    if (path) {
        onnx_open_source(model, path);
        find_folders(model, path);
    }
    read(model);
    if (path) onnx_finish_source(model);
    model->arena.trap = NULL;
    return true;
}

/* From the file, or from `bytes` if there is no path. */
static kn_onnx *load(const char *path, wire bytes, void (*read)(kn_onnx *), kn_error *error) {
    kn_onnx *model = memory_zeroed(sizeof *model);
    if (model) model->stored = kn_weights_new(0);
    bool ok = model && model->stored;
    if (!ok) error_no_memory(error);
    if (ok) {
        kn_error cause;
        model->source = bytes;
        if (read_guarded(model, path, read, &cause)) return model;
        bool unnamed = path && model->file.data; /* a failure to open the file has its path already */
        error_set(error, cause.status, "%s%s%s", unnamed ? path : "", unnamed ? ": " : "", cause.message);
    }
    kn_onnx_free(model);
    return NULL;
}

kn_onnx *kn_onnx_open(const char *path, kn_error *error) {
    if (path) return load(path, (wire){0}, read_whole_model, error);
    error_set(error, KN_ERROR_INVALID, "kn_onnx_open needs a path");
    return NULL;
}

kn_onnx *kn_onnx_parse(const void *data, size_t bytes, kn_error *error) {
    if (data) return load(NULL, (wire){data, (const uint8_t *)data + bytes}, read_whole_model, error);
    error_set(error, KN_ERROR_INVALID, "kn_onnx_parse needs the model's bytes");
    return NULL;
}

kn_onnx *onnx_open_tensor(const char *path, kn_error *error) { return load(path, (wire){0}, read_lone_tensor, error); }

void kn_onnx_free(kn_onnx *model) {
    if (!model) return;
    EACH (tensor, model->tensors) kn_free(tensor->owned);
    kn_weights_free(model->stored);
    onnx_free_source(model);
    arena_free(&model->arena);
    kn_free(model);
}

bool onnx_is_one_of(const onnx_node *n, const char *ops) {
    size_t length = strlen(n->op);
    for (const char *at = ops; (at = strstr(at + 1, n->op));)
        if (at[-1] == ' ' && at[length] == ' ') return true;
    return false;
}

const onnx_attribute *onnx_attribute_of(const onnx_node *n, const char *name) {
    EACH (a, n->attributes)
        if (strcmp(a->name, name) == 0) return a;
    return NULL;
}

int64_t onnx_int_of(const onnx_node *n, const char *name, int64_t fallback) {
    const onnx_attribute *a = onnx_attribute_of(n, name);
    return a && a->ints.count ? a->ints.items[0] : fallback;
}

const kn_tensor *onnx_values_of(const kn_onnx *model, const onnx_tensor *t) {
    return t->is_parameter ? kn_weights_find(model->stored, t->tensor.name) : &t->tensor;
}

const kn_onnx_about *kn_onnx_about_of(const kn_onnx *model) { return model ? &model->about : NULL; }

int kn_onnx_input_count(const kn_onnx *model) { return model ? model->inputs.count : 0; }

const kn_onnx_input *kn_onnx_input_at(const kn_onnx *model, int index) {
    return index >= 0 && index < kn_onnx_input_count(model) ? &model->inputs.items[index]->declared : NULL;
}
