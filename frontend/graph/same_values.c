#include "frontend/graph/same_values.h"
#include <string.h>

/* Whether x becomes exactly y when it is converted to y's type. */
static bool converts_to(const kn_tensor *x, const kn_tensor *y) {
    enum { CHUNK = 256 };
    double converted[2 * CHUNK];
    size_t from = kn_dtype_size(x->dtype), to = kn_dtype_size(y->dtype), size = (size_t)kn_shape_size(x->shape);
    for (size_t i = 0; i < size; i += CHUNK) {
        size_t count = size - i < CHUNK ? size - i : CHUNK;
        dtype_convert(converted, y->dtype, (const char *)x->data + i * from, x->dtype, (int64_t)count);
        if (memcmp(converted, (const char *)y->data + i * to, count * to) != 0) return false;
    }
    return true;
}

static bool same_values(const kn_tensor *a, const kn_tensor *b) {
    if (!dims_equal(a->shape.rank, a->shape.dims, b->shape.rank, b->shape.dims)) return false;
    if (a->dtype != b->dtype) return converts_to(a, b) && converts_to(b, a);
    return a->data == b->data || !tensor_bytes(a) || memcmp(a->data, b->data, tensor_bytes(a)) == 0;
}

bool entries_conflict(const weight *a, const weight *b) {
    if (!a || !b || a->home == b->home) return false;
    residence_keep(a->home);
    residence_keep(b->home);
    return !same_values(&a->tensor, &b->tensor);
}

bool values_conflict(const kn_weights *a, const kn_weights *b, const char *name) {
    return entries_conflict(weights_entry(a, name), weights_entry(b, name));
}
