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

bool kn_weights_save(const kn_weights *weights, const char *path, kn_error *error) {
    if (!weights) return error_null_handle(error, "set");
    if (!path || !path_ends_in(path, ".npy")) return safetensors_save(weights, path, error);
    if (weights->list.count != 1)
        return error_set(error, KN_ERROR_INVALID, "%s: an .npy file holds one tensor, not %d; use .safetensors", path,
                         weights->list.count);
    return npy_save(kn_weights_at(weights, 0), path, error);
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
