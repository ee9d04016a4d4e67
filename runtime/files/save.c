/* From a set, or the caller's tensors, to a file in the format that its name asks for. */
#include "runtime/files/formats.h"
#include "runtime/text.h"

bool add_view(kn_weights *view, const char *prefix, const kn_tensor *tensor, kn_error *error) {
    text joined = {0};
    text_printf(&joined, "%s%s", prefix, tensor->name);
    char *name = text_finish(&joined);
    if (!name) return error_no_memory(error);
    bool ok =
        kn_weights_find(view, name)
            ? error_set(error, KN_ERROR_INVALID, "two tensors are called \"%s\"", name)
            : weights_adopt(view, &(kn_tensor){name, tensor->dtype, tensor->shape, tensor->data}, NULL, error) != NULL;
    kn_free(name);
    return ok;
}

bool add_entry_view(kn_weights *view, const char *prefix, const weight *w, kn_error *error) {
    if (!add_view(view, prefix, &w->tensor, error)) return false;
    view->list.items[view->list.count - 1]->format = w->format;
    return true;
}

typedef bool set_writer(file_writer *w, const kn_weights *set, kn_error *error);

static bool save_with(set_writer *write, const kn_weights *set, const char *path, kn_error *error) {
    file_writer w;
    if (!weights_keep_all(set, error)) return false;
    bool ok = file_create(&w, path, error) && write(&w, set, error) && file_commit(&w, error);
    file_abandon(&w);
    return ok;
}

bool safetensors_save(const kn_weights *set, const char *path, kn_error *error) {
    return save_with(safetensors_write, set, path, error);
}

/* For a format that has no way to mark blocks. */
static bool save_decoded(set_writer *write, const kn_weights *set, const char *path, kn_error *error) {
    if (!weights_keep_all(set, error)) return false;

    kn_weights *view = kn_weights_new(0);
    if (!view) return error_no_memory(error);
    bool ok = true;
    EACH (w, set->list)
        ok = ok && (w->format ? weights_set_decoded(view, &w->tensor, w->format, error)
                              : add_view(view, "", &w->tensor, error));

    ok = ok && save_with(write, view, path, error);
    kn_weights_free(view);
    return ok;
}

bool kn_weights_save(const kn_weights *weights, const char *path, kn_error *error) {
    static const struct {
        const char *suffix;
        set_writer *write;
    } formats[] = {{".npy", npy_write}, {".npz", npz_write}, {".csv", csv_write}};
    if (!weights) return error_null_handle(error, "set");
    for (int i = 0; path && i < COUNT_OF(formats); i++)
        if (path_ends_in(path, formats[i].suffix)) return save_decoded(formats[i].write, weights, path, error);
    return safetensors_save(weights, path, error);
}

bool kn_tensors_save(int count, const kn_tensor *tensors, const char *path, kn_error *error) {
    if (count < 0 || (count && !tensors))
        return error_set(error, KN_ERROR_INVALID, "the count is negative, or the tensors are NULL");
    kn_weights *view = kn_weights_new(0);
    bool ok = view || error_no_memory(error);
    for (int i = 0; ok && i < count; i++)
        ok = tensor_check(&tensors[i], error) && add_view(view, "", &tensors[i], error);
    ok = ok && kn_weights_save(view, path, error);
    kn_weights_free(view);
    return ok;
}
