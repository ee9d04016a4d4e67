/* Run-time lengths, which a command takes from the shapes of the tensors that it is given. */
#include "frontend/cli/cli.h"
#include <inttypes.h>

bool is_length_of_input(const kn_graph *g, const char *name) {
    kn_value own = kn_graph_find(g, KN_INPUTS, name);
    if (kn_dtype_of(own) != KN_I64 || kn_shape_of(own).rank) return false;

    for (int i = 0; i < kn_graph_count(g, KN_INPUTS); i++) {
        kn_value x = kn_graph_find(g, KN_INPUTS, kn_graph_name(g, KN_INPUTS, i));
        for (int d = 0; d < kn_shape_of(x).rank; d++)
            if (kn_range_of(x, d).length && strcmp(kn_range_of(x, d).length, name) == 0) return true;
    }
    return false;
}

static int64_t value_of_length(const kn_tensor *length) {
    if (kn_shape_size(length->shape) != 1)
        fail("\"%s\" is a length, but is given as %s", length->name, type_text(length->dtype, length->shape));
    return *(const int64_t *)converted(length, KN_I64).data;
}

static void set_length(tensors *all, kn_axis_range range, int64_t size, const char *input) {
    const kn_tensor *known = find_tensor(*all, range.length);
    if (known && value_of_length(known) != size)
        fail("the length \"%s\" is %" PRId64 ", but %" PRId64 " in \"%s\"", range.length, value_of_length(known), size,
             input);
    if (size < range.low || size > range.high)
        fail("the length \"%s\" is %" PRId64 " in \"%s\", outside its range, %" PRId64 "..%" PRId64, range.length, size,
             input, range.low, range.high);
    if (known) return;

    int64_t *value = NEW(int64_t, 1);
    *value = size;
    add_tensor(all, (kn_tensor){range.length, KN_I64, KN_SCALAR, value});
}

static void set_lengths_of(tensors *all, kn_value x, const char *name, const kn_tensor *given) {
    for (int d = 0; d < kn_shape_of(x).rank; d++) {
        kn_axis_range range = kn_range_of(x, d);
        if (!range.length) continue;
        const kn_tensor *known = find_tensor(*all, range.length);
        set_length(all, range, given ? given->shape.dims[d] : known ? value_of_length(known) : range.high, name);
    }
}

tensors with_lengths(const kn_graph *g, tensors given) {
    tensors all = {0};
    for (int i = 0; i < given.count; i++) add_tensor(&all, given.at[i]);

    strings names = graph_names(g, KN_INPUTS);
    for (int i = 0; i < names.count; i++) {
        kn_value x = kn_graph_find(g, KN_INPUTS, names.at[i]);
        const kn_tensor *own = find_tensor(given, names.at[i]);
        if (own && own->shape.rank == kn_shape_of(x).rank) set_lengths_of(&all, x, names.at[i], own);
    }
    for (int i = 0; i < names.count; i++)
        set_lengths_of(&all, kn_graph_find(g, KN_INPUTS, names.at[i]), names.at[i], NULL);
    return all;
}

bool only_rows_have_length(kn_value x) {
    for (int d = 0; d < kn_shape_of(x).rank; d++)
        if (kn_has_length(x, d) && (d > 0 || !kn_range_of(x, d).length)) return false;
    return true;
}

kn_tensor sized_input(const kn_graph *g, const char *name, tensors given) {
    kn_tensor input = describe(g, KN_INPUTS, name);
    for (int d = 0; d < input.shape.rank; d++) {
        const char *length = kn_range_of(kn_graph_find(g, KN_INPUTS, name), d).length;
        const kn_tensor *value = find_tensor(given, length);
        if (value) input.shape.dims[d] = value_of_length(value);
    }
    return input;
}

const char *value_type_text(kn_value x) {
    const char *sizes = "";
    for (int d = 0; d < kn_shape_of(x).rank; d++) {
        kn_axis_range range = kn_range_of(x, d);
        const char *size = range.length ? format("%s=%" PRId64 "..%" PRId64, range.length, range.low, range.high)
                                        : format("%s%" PRId64, range.has_length ? "<=" : "", range.high);
        sizes = format("%s%s%s", sizes, d ? "," : "", size);
    }
    return format("%s[%s]", kn_dtype_name(kn_dtype_of(x)), sizes);
}
