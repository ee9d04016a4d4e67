/* Writes tensors side by side as CSV: a line of headings, then a line for each index of their first axis. */
#include "runtime/files/formats.h"
#include "runtime/text.h"
#include <inttypes.h>
#include <string.h>

enum { BUFFERED_BYTES = 1 << 16 };

typedef struct table {
    file_writer *writer;
    text pending;
    bool in_line;
} table;

static int64_t rows_of(const kn_tensor *t) { return t->shape.rank ? t->shape.dims[0] : 1; }
static int64_t columns_of(const kn_tensor *t) {
    return t->shape.rank ? dims_size(t->shape.rank - 1, t->shape.dims + 1) : 1;
}

static void flush(table *out) {
    file_write(out->writer, out->pending.data, out->pending.length);
    out->pending.length = 0;
}

static text *start_cell(table *out) {
    if (out->pending.length >= BUFFERED_BYTES) flush(out);
    if (out->in_line) text_append(&out->pending, ",", 1);
    out->in_line = true;
    return &out->pending;
}

static void end_line(table *out) {
    text_append(&out->pending, "\n", 1);
    out->in_line = false;
}

/* NAME for a vector, and NAME[I][J] with the indices after the first for more axes. */
static void put_heading(text *cell, const kn_tensor *t, int64_t column) {
    bool quoted = strpbrk(t->name, ",\"\r\n") != NULL;
    if (quoted) text_append(cell, "\"", 1);
    for (const char *at = t->name; *at; at++) {
        if (*at == '"') text_append(cell, at, 1);
        text_append(cell, at, 1);
    }

    int64_t stride = columns_of(t);
    for (int d = 1; d < t->shape.rank; d++) {
        stride /= t->shape.dims[d];
        text_printf(cell, "[%" PRId64 "]", column / stride % t->shape.dims[d]);
    }
    if (quoted) text_append(cell, "\"", 1);
}

static void put_number(text *cell, const kn_tensor *t, int64_t index) {
    scalar value = scalar_load(t->dtype, t->data, index);
    if (dtype_is_float(t->dtype))
        text_real(cell, value.f, t->dtype == KN_F64);
    else if (dtype_is_signed(t->dtype))
        text_printf(cell, "%" PRId64, value.i);
    else
        text_printf(cell, "%" PRIu64, value.u);
}

static bool check_tensors(const kn_weights *set, const char *path, kn_error *error) {
    const kn_tensor *first = kn_weights_at(set, 0);
    EACH (w, set->list) {
        const kn_tensor *t = &w->tensor;
        if (dtype_is_complex(t->dtype))
            return error_set(error, KN_ERROR_INVALID, "%s: \"%s\" is complex; use .safetensors or .npz", path, t->name);
        if (rows_of(t) != rows_of(first))
            return error_set(error, KN_ERROR_INVALID,
                             "%s: \"%s\" is %s and \"%s\" is %s, so they share no rows; use .safetensors or .npz", path,
                             first->name, TENSOR_TYPE(first), t->name, TENSOR_TYPE(t));
    }
    return true;
}

bool csv_write(file_writer *w, const kn_weights *set, kn_error *error) {
    if (!check_tensors(set, w->path, error)) return false;

    table out = {.writer = w};
    EACH (entry, set->list)
        for (int64_t column = 0, columns = columns_of(&entry->tensor); column < columns && !w->failure; column++)
            put_heading(start_cell(&out), &entry->tensor, column);
    int64_t rows = out.in_line ? rows_of(kn_weights_at(set, 0)) : 0;
    end_line(&out);

    for (int64_t row = 0; row < rows && !w->failure; row++) {
        EACH (entry, set->list)
            for (int64_t column = 0, columns = columns_of(&entry->tensor); column < columns; column++)
                put_number(start_cell(&out), &entry->tensor, row * columns + column);
        end_line(&out);
    }
    flush(&out);
    kn_free(out.pending.data);
    return !out.pending.failed || error_no_memory(error);
}
