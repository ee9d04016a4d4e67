/* What a tensor's values show: that a formula made it, or that it is a copy. Each test ends at the first element that
 * disproves it, which for learnt values is one of the first. */
#include "frontend/onnx/parameters/evidence.h"
#include "runtime/weights.h"
#include <math.h>
#include <string.h>

#define MASKING_MAGNITUDE 1e9
#define LOWEST_F16 (-65504)

static double element(const kn_tensor *t, int64_t index) { return scalar_load(t->dtype, t->data, index).f; }

static bool repeats_every(const kn_tensor *t, size_t period) {
    size_t bytes = tensor_bytes(t);
    return bytes && memcmp(t->data, (const char *)t->data + period, bytes - period) == 0;
}

bool onnx_is_uniform(const kn_tensor *t) { return repeats_every(t, kn_dtype_size(t->dtype)); }

bool onnx_is_repeated(const kn_tensor *t) {
    int64_t parts = t->shape.rank >= 3 ? t->shape.dims[0] : 0;
    return parts > 1 && parts < kn_shape_size(t->shape) && repeats_every(t, tensor_bytes(t) / (size_t)parts);
}

bool onnx_hides_scores(const kn_tensor *t) {
    for (int64_t i = 0, size = kn_shape_size(t->shape); i < size; i++) {
        double value = element(t, i);
        if (fabs(value) >= MASKING_MAGNITUDE || (t->dtype == KN_F16 && value == LOWEST_F16)) return true;
    }
    return false;
}

bool onnx_is_varied(const kn_tensor *t) {
    double first = element(t, 0), second = first;
    for (int64_t i = 1, size = kn_shape_size(t->shape); i < size; i++) {
        double value = element(t, i);
        if (second == first) second = value;
        if (value != first && value != second) return true;
    }
    return false;
}

static int64_t last_extent(const kn_tensor *t) { return t->shape.rank ? t->shape.dims[t->shape.rank - 1] : 1; }

bool onnx_is_triangle(const kn_tensor *t) {
    int64_t side = last_extent(t);
    if (side < 2 || kn_shape_size(t->shape) / side != side) return false;
    double seen = element(t, 0), hidden = element(t, side - 1);
    for (int64_t i = 0; i < side * side; i++)
        if (element(t, i) != (i % side <= i / side ? seen : hidden)) return false;
    return seen != hidden;
}

static bool is_mirrored(const kn_tensor *t) {
    for (int64_t first = 0, last = kn_shape_size(t->shape) - 1; first < last; first++, last--)
        if (fabs(element(t, first)) != fabs(element(t, last))) return false;
    return true;
}

bool onnx_is_pattern(const kn_tensor *t) {
    if (kn_shape_size(t->shape) < 3 || onnx_is_uniform(t)) return false;
    return !onnx_is_varied(t) || is_mirrored(t) || onnx_holds_copy(t, t, true);
}

/* A row that pairs sines with cosines has a mean square of one half. Early rows may be zeros, for padding or a class.
 */
bool onnx_is_sinusoid(const kn_tensor *t) {
    enum { ROWS_TESTED = 2, NARROWEST = 4 };
    int64_t width = last_extent(t), size = kn_shape_size(t->shape);
    double tolerance = t->dtype == KN_BF16 ? 4e-3 : t->dtype == KN_F16 ? 5e-4 : 1e-5;
    if (width < NARROWEST || width % 2 || size / width < ROWS_TESTED) return false;

    bool has_fraction = false;
    for (int64_t row = 1; row <= ROWS_TESTED; row++) {
        double squares = 0;
        for (int64_t i = size - row * width; i < size - (row - 1) * width; i++) {
            double value = element(t, i);
            if (!(fabs(value) <= 1)) return false;
            has_fraction |= value * 16 != trunc(value * 16);
            squares += value * value;
        }
        if (fabs(squares / (double)width - 0.5) > tolerance) return false;
    }
    return has_fraction;
}

static bool same_element(const kn_tensor *copy, int64_t at, const kn_tensor *original, int64_t from) {
    size_t width = kn_dtype_size(copy->dtype);
    const void *wanted = (const char *)original->data + (size_t)from * kn_dtype_size(original->dtype);
    uint64_t rounded[2];
    if (copy->dtype != original->dtype) dtype_convert(rounded, copy->dtype, wanted, original->dtype, 1);
    return memcmp((const char *)copy->data + (size_t)at * width, copy->dtype == original->dtype ? wanted : rounded,
                  width) == 0;
}

/* In bands of rows, so that both tensors are read a cache line at a time. */
static bool holds_transpose(const kn_tensor *copy, const kn_tensor *original) {
    enum { BAND = 32 };
    int64_t rows = original->shape.dims[0], columns = original->shape.dims[1];
    if (original->shape.rank != 2 || !dims_equal(copy->shape.rank, copy->shape.dims, 2, (int64_t[]){columns, rows}))
        return false;

    for (int64_t first = 0; first < rows && columns; first += BAND)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = first; row < min64(rows, first + BAND); row++)
                if (!same_element(copy, column * rows + row, original, row * columns + column)) return false;
    return true;
}

bool onnx_holds_copy(const kn_tensor *copy, const kn_tensor *original, bool transposed) {
    if (transposed) return holds_transpose(copy, original);
    if (!dims_equal(copy->shape.rank, copy->shape.dims, original->shape.rank, original->shape.dims)) return false;
    if (copy->dtype == original->dtype)
        return copy->data == original->data || memcmp(copy->data, original->data, tensor_bytes(copy)) == 0;

    for (int64_t i = 0, size = kn_shape_size(copy->shape); i < size; i++)
        if (!same_element(copy, i, original, i)) return false;
    return true;
}
