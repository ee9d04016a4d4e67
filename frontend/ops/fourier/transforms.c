/* The public Fourier transforms. */
#include "frontend/ops/elementwise/complex.h"
#include "frontend/ops/fourier/fourier.h"
#include <inttypes.h>

/* Squares of positions have to fit an i64, also in a convolution of twice the length. */
enum { LONGEST_TRANSFORM = 1 << 29 };

/* ---- Signals ---- */

static ir_node *as_signal(ir_node *x, int axis) {
    int last = x->rank;
    ir_node *parts[] = {ir_unsqueeze(complex_part(x, 0), last), ir_unsqueeze(complex_part(x, 1), last)};
    ir_node *stacked = ir_concat(1 + dtype_is_complex(x->dtype), parts, last);

    int64_t inner = dims_size(last - axis - 1, x->shape + axis + 1);
    return with_last_axes(ir_move_axis(stacked, last, axis), last - axis - 1, IR_DIMS(inner));
}

/* With the other axes of `like`. */
static ir_node *from_signal(ir_node *y, const ir_node *like, int axis) {
    int last = like->rank;
    ir_dims shape = ir_dims_with(ir_dims_of(like), axis, kn_dim(y, AXIS_N));
    int64_t parts = kn_dim(y, AXIS_PARTS);
    y = ir_move_axis(ir_reshape(y, ir_dims_insert(shape, axis, parts)), axis, last);

    ir_node *real = ir_squeeze(ir_slice(y, last, 0, 1, 1), last);
    return parts == 1 ? real : from_parts(real, ir_squeeze(ir_slice(y, last, 1, 1, 1), last));
}

/* In the real part of a sum, a bin can count for its mirror image too. Those that are their own can only be real. */
static ir_node *with_mirror_images(ir_node *x, int64_t length) {
    ir_dims shape = IR_DIMS(kn_dim(x, AXIS_PARTS), kn_dim(x, AXIS_N), 1);
    ir_node *part = ir_iota(x->graph, KN_I32, shape, 0),
            *twice = ir_with(IR_MUL, ir_iota(x->graph, KN_I32, shape, 1), 2);
    ir_node *is_own_image = ir_with(IR_EQ, ir_with(IR_REM, twice, (double)length), 0);
    ir_node *weights = ir_select(is_own_image, ir_binary(IR_SUB, ir_like(part, 1), part), ir_like(part, 2));
    return apply(IR_MUL, x, ir_cast(weights, x->dtype));
}

typedef enum transform { FORWARD, INVERSE, REAL_FORWARD, REAL_INVERSE } transform;

static ir_node *transform_signal(transform kind, ir_node *x, int64_t length) {
    switch (kind) {
    case FORWARD: return fourier_transform(x, (fourier){length, length, -1, 2, 1});
    case INVERSE: return fourier_transform(x, (fourier){length, length, 1, 2, 1 / (double)length});
    case REAL_FORWARD: return fourier_transform(x, (fourier){length, length / 2 + 1, -1, 2, 1});
    default:
        return fourier_transform(with_mirror_images(x, length), (fourier){length, length, 1, 1, 1 / (double)length});
    }
}

static ir_node *transformed(transform kind, ir_node *x, int64_t length, int axis) {
    if (ir_failed(x->graph)) return x;
    if (length < 1 || length > LONGEST_TRANSFORM)
        return ir_fail(x->graph, "the length must be from 1 to 2^29, not %" PRId64, length);
    if (x->shape[axis] < 1) return ir_fail(x->graph, "axis %d of %s is empty", axis, IR_TYPE(x));
    if (kind == REAL_FORWARD && dtype_is_complex(x->dtype))
        return ir_fail(x->graph, "the signal must be real, not %s", IR_TYPE(x));

    int64_t used = min64(x->shape[axis], kind == REAL_INVERSE ? length / 2 + 1 : length);
    ir_node *signal = as_signal(ir_slice(ir_with_length(x, axis, NULL), axis, 0, used, 1), axis);
    return ir_failed(x->graph) ? signal : from_signal(transform_signal(kind, signal, length), x, axis);
}

/* ---- Along an axis ---- */

static kn_value along_axis(transform kind, kn_value x, int64_t length, int given_axis) {
    x = settled(x);
    unify_tensors(1, &x, AS_FLOAT);
    int axis = axis_of(x, given_axis);
    if (length == 0) ir_require_fixed(x, axis);
    if (length == 0) length = kind == REAL_INVERSE ? 2 * (kn_dim(x, axis) - 1) : kn_dim(x, axis);
    return end_op(transformed(kind, x, length, axis));
}

kn_value kn_fft(kn_value x, int64_t length, int axis) {
    return BEGIN("fft", x) ? along_axis(FORWARD, x, length, axis) : refused(x);
}

kn_value kn_ifft(kn_value x, int64_t length, int axis) {
    return BEGIN("ifft", x) ? along_axis(INVERSE, x, length, axis) : refused(x);
}

kn_value kn_rfft(kn_value x, int64_t length, int axis) {
    return BEGIN("rfft", x) ? along_axis(REAL_FORWARD, x, length, axis) : refused(x);
}

kn_value kn_irfft(kn_value x, int64_t length, int axis) {
    return BEGIN("irfft", x) ? along_axis(REAL_INVERSE, x, length, axis) : refused(x);
}

/* ---- In frames ---- */

/* Gives the window the precision of x, which becomes floating. False, with the graph failed, if they do not fit. */
static bool take_window(kn_value *x, kn_value *window, int64_t hop) {
    ir_graph *g = (*x)->graph;
    if ((*window)->rank != 1 || (*window)->size < 1 || dtype_is_complex((*window)->dtype))
        ir_fail(g, "the window must be a real vector, not %s", IR_TYPE(*window));
    ir_require_fixed(*window, 0);
    if (hop < 1) ir_fail(g, "the hop must be positive, not %" PRId64, hop);

    *x = settled(*x);
    unify_tensors(1, x, AS_FLOAT);
    *window = cast_value(*window, dtype_part((*x)->dtype));
    return !ir_failed(g);
}

/* The end elements are not repeated. */
static ir_node *mirrored(ir_node *x, int64_t margin) {
    int last = x->rank - 1;
    ir_node *length = ir_length_of(x, last);
    if (!margin) return x;
    if (!length) {
        ir_node *parts[] = {ir_slice(x, last, margin, margin, -1), x,
                            ir_slice(x, last, x->shape[last] - 2, margin, -1)};
        return ir_concat(3, parts, last);
    }

    x = ir_if_at_least(x, ir_length_of(x, last), ir_length(x->graph, margin + 1));
    ir_node *before = ir_slice_at(x, last, ir_length(x->graph, margin), -1, NULL, margin);
    return ir_concat(3, (ir_node *[]){before, x, ir_slice_at(x, last, ir_length_plus(length, -2), -1, NULL, margin)},
                     last);
}

kn_value kn_stft(kn_value x, kn_value window, int64_t hop, bool centred) {
    if (!BEGIN("stft", x, window)) return refused(x);
    if (!take_window(&x, &window, hop)) return end_op(x);
    int64_t size = window->size, least = centred ? size / 2 + 1 : size;
    if (x->rank < 1 || x->rank >= KN_MAX_RANK || kn_dim(x, -1) < least)
        return refuse(x, "%s is not [..., samples] with at least %" PRId64 " samples", IR_TYPE(x), least);

    ir_node *frames = ir_window(centred ? mirrored(x, size / 2) : x, x->rank - 1, size, hop, 1);
    frames = with_each_part(IR_MUL, frames, ir_broadcast(window, ir_dims_of(frames)));
    return end_op(transformed(dtype_is_complex(x->dtype) ? FORWARD : REAL_FORWARD, frames, size, x->rank));
}

/* [..., frames, size] to [..., samples] */
static ir_node *overlap_add(ir_node *frames, int64_t hop) {
    int last = frames->rank - 2;
    int64_t size = kn_dim(frames, -1), samples = (kn_dim(frames, -2) - 1) * hop + size;
    ir_dims shape = ir_dims_with(ir_dims_remove(ir_dims_of(frames), last + 1), last, samples);
    ir_lengths lengths = ir_lengths_of(frames);
    if (last >= 0 && lengths.at[last])
        lengths.at[last] = ir_length_sum(ir_length(frames->graph, size - hop), hop, lengths.at[last]);

    ir_node *signal = ir_with_lengths(ir_argument(frames->graph, frames->dtype, shape), lengths);
    return transpose_applied(ir_window(signal, last, size, hop, 1), signal, frames);
}

kn_value kn_istft(kn_value spectrum, kn_value window, int64_t hop, bool centred, int64_t length) {
    if (!BEGIN("istft", spectrum, window)) return refused(spectrum);
    if (!take_window(&spectrum, &window, hop)) return end_op(spectrum);
    int64_t size = window->size, count = kn_dim(spectrum, -2);
    if (count < 1 || kn_dim(spectrum, -1) != size / 2 + 1)
        return refuse(spectrum, "%s is not [..., frames, %" PRId64 "], as the window needs", IR_TYPE(spectrum),
                      size / 2 + 1);
    if (hop > size || length < 0)
        return refuse(spectrum, "the hop may not exceed the window's length, and the length may not be negative");

    ir_require_fixed(spectrum, spectrum->rank - 1);
    ir_node *frames = transformed(REAL_INVERSE, spectrum, size, spectrum->rank - 1);
    if (ir_failed(frames->graph)) return end_op(frames);
    ir_node *squares = ir_broadcast(kn_square(window), IR_DIMS(count, size));
    ir_node *weight = overlap_add(ir_with_length(squares, 0, ir_length_of(frames, frames->rank - 2)), hop);
    ir_node *y = apply(IR_MUL, overlap_add(apply(IR_MUL, frames, window), hop), kn_reciprocal_or_zero(weight));

    int64_t margin = centred ? size / 2 : 0, samples = kn_dim(y, -1) - margin;
    y = ir_slice(length ? ir_with_length(y, y->rank - 1, NULL) : y, y->rank - 1, margin, samples, 1);
    return end_op(ir_pad_zeros(y, y->rank - 1, 0, length ? length - samples : -margin));
}
