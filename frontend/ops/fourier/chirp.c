/* A length with a large prime factor. Since 2 n k = n^2 + k^2 - (k - n)^2, its transform is a convolution with a chirp,
 * which transforms of any greater length can do (Bluestein's algorithm). */
#include "frontend/ops/fourier/fourier.h"

static ir_node *positions(const ir_node *x, int64_t count) { return ir_iota(x->graph, KN_I64, IR_DIMS(count), 0); }
static int64_t length_of(ir_node *x) { return kn_dim(x, AXIS_N); }

static ir_node *chirp(ir_node *n, int64_t length, int sign, kn_dtype type) {
    return unit_roots(ir_with(IR_REM, ir_binary(IR_MUL, n, n), 2 * (double)length), 2 * length, sign, type);
}

static ir_node *chirped(ir_node *x, fourier f) {
    ir_node *factor = chirp(positions(x, length_of(x)), f.length, f.sign, x->dtype);
    return kn_dim(x, AXIS_PARTS) == 1 ? apply(IR_MUL, x, factor) : signal_product(x, factor);
}

/* The negative lags are at the end. */
static ir_node *spectrum_of_chirp(const ir_node *x, fourier f, int64_t size) {
    ir_node *n = positions(x, size);
    ir_node *lag = ir_select(ir_with(IR_LT, n, (double)f.wanted), n, ir_with(IR_SUB, n, (double)size));
    return fourier_transform(chirp(lag, f.length, -f.sign, x->dtype),
                             (fourier){size, size, -1, 2, f.scale / (double)size});
}

ir_node *by_convolution(ir_node *x, fourier f) {
    int64_t size = quickest_length(length_of(x) + f.wanted - 1, x);
    ir_node *spectrum = fourier_transform(chirped(x, f), (fourier){size, size, -1, 2, 1});
    spectrum = signal_product(spectrum, spectrum_of_chirp(x, f, size));

    ir_node *y = chirped(fourier_transform(spectrum, (fourier){size, f.wanted, 1, 2, 1}), f);
    return ir_slice(y, y->rank + AXIS_PARTS, 0, f.parts, 1);
}
