/* A tensor as text for people to read. */
#include "runtime/host/locale.h"
#include "runtime/weights.h"
#include <inttypes.h>
#include <math.h>

enum { MOST_SHOWN_WHOLE = 1000, SHOWN_AT_EACH_END = 3 };

/* Without room, it only counts. */
typedef struct writer {
    const kn_tensor *tensor;
    char *text;
    size_t length, room;
} writer;

static PRINTF_LIKE(2) void put(writer *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    w->length += (size_t)plain_format(w->text ? w->text + w->length : NULL, w->text ? w->room - w->length : 0, format,
                                      arguments);
    va_end(arguments);
}

static void put_float(writer *w, int64_t index, bool with_sign) {
    kn_dtype type = dtype_part(w->tensor->dtype);
    double value = scalar_load(type, w->tensor->data, index).f;
    int digits = type == KN_F64 ? 15 : type == KN_F32 ? 7 : 4;
    put(w, with_sign ? "%+.*g" : "%.*g", digits, isnan(value) ? NAN : value);
}

static void put_element(writer *w, int64_t index) {
    kn_dtype type = w->tensor->dtype;
    if (dtype_is_complex(type)) {
        put_float(w, 2 * index, false);
        put_float(w, 2 * index + 1, true);
        put(w, "i");
    } else if (dtype_is_float(type)) {
        put_float(w, index, false);
    } else if (type == KN_BOOL) {
        put(w, "%s", scalar_load(type, w->tensor->data, index).u ? "true" : "false");
    } else if (dtype_is_signed(type)) {
        put(w, "%" PRId64, scalar_load(type, w->tensor->data, index).i);
    } else {
        put(w, "%" PRIu64, scalar_load(type, w->tensor->data, index).u);
    }
}

/* `outer` counts through the axes before this one. */
static void put_axis(writer *w, int axis, int64_t outer) {
    const kn_shape *shape = &w->tensor->shape;
    if (axis == shape->rank) {
        put_element(w, outer);
        return;
    }

    int64_t size = shape->dims[axis];
    bool is_cut = kn_shape_size(*shape) > MOST_SHOWN_WHOLE && size > 2 * SHOWN_AT_EACH_END;
    put(w, "[");
    for (int64_t i = 0; i < size; i++) {
        if (i && axis == shape->rank - 1) put(w, ", ");
        if (i && axis < shape->rank - 1) put(w, ",\n%*s", axis + 1, "");
        if (is_cut && i == SHOWN_AT_EACH_END) {
            put(w, "...");
            i = size - SHOWN_AT_EACH_END - 1;
        } else {
            put_axis(w, axis + 1, outer * size + i);
        }
    }
    put(w, "]");
}

static void put_tensor(writer *w) {
    const kn_tensor *t = w->tensor;
    bool is_empty = kn_shape_size(t->shape) == 0;
    if (t->name && *t->name) put(w, "%s ", t->name);
    put(w, "%s =%s", TENSOR_TYPE(t), t->shape.rank > 1 && !is_empty ? "\n" : " ");
    if (is_empty)
        put(w, "[]");
    else
        put_axis(w, 0, 0);
}

char *kn_tensor_text(const kn_tensor *tensor, kn_error *error) {
    if (!tensor) {
        error_null_handle(error, "tensor");
        return NULL;
    }
    kn_tensor named = *tensor;
    if (!named.name || !*named.name) named.name = "tensor";
    if (!tensor_check(&named, error)) return NULL;

    writer measured = {.tensor = tensor};
    put_tensor(&measured);
    writer w = {tensor, memory_alloc(measured.length + 1), 0, measured.length + 1};
    if (w.text) put_tensor(&w);
    if (!w.text) error_no_memory(error);
    return w.text;
}
