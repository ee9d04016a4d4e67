/* Fourier transforms and mel filters. A signal's last axis holds a real number, or the two parts of a complex one. */
#include "frontend/onnx/lengths/lengths.h"
#include <math.h>

static ir_node *from_last_axis(onnx_op *o, ir_node *x) {
    int last = x->rank - 1;
    expect_fixed(o, x, 1U << last);
    if (x->shape[last] != 1 && x->shape[last] != 2) invalid(o, "the last axis of %s must have size 1 or 2", IR_TYPE(x));
    ir_node *real = ir_squeeze(ir_slice(x, last, 0, 1, 1), last);
    return x->shape[last] == 1 ? real : kn_complex(real, ir_squeeze(ir_slice(x, last, 1, 1, 1), last));
}

static ir_node *with_last_axis(ir_node *y) {
    if (!dtype_is_complex(y->dtype)) return ir_unsqueeze(y, y->rank);
    return kn_stack(2, (kn_value[]){kn_real(y), kn_imag(y)}, -1);
}

static int64_t positive_length(onnx_op *o, ir_node *x) {
    int64_t length = modest(o, integer_of(o, x));
    if (length < 1) invalid(o, "a length or step of %" PRId64, length);
    return length;
}

static ir_node *dft(onnx_op *o) {
    expect_rank(o, o->in[0], 2, KN_MAX_RANK);
    ir_node *x = from_last_axis(o, o->in[0]);
    int64_t given = o->opset < 20 ? int_attribute(o, "axis", 1) : o->in[2] ? integer_of(o, o->in[2]) : -2;
    int axis = axis_in(o, given, x->rank + 1);
    if (axis == x->rank) invalid(o, "the axis may not be the last");
    int64_t length = o->in[1] ? positive_length(o, o->in[1]) : 0;
    if (!length) expect_fixed(o, x, 1U << axis);
    x = ir_with_length(x, axis, NULL);

    static kn_value (*const transforms[2][2])(kn_value, int64_t, int) = {{kn_fft, kn_ifft}, {kn_rfft, kn_irfft}};
    bool onesided = flag_attribute(o, "onesided", false), inverse = flag_attribute(o, "inverse", false);
    return with_last_axis(transforms[onesided][inverse](x, length, axis));
}

static ir_node *stft(onnx_op *o) {
    enum { SIGNAL, STEP, WINDOW, LENGTH };
    expect_rank(o, o->in[SIGNAL], 2, 3); /* PyTorch's exporters leave out the last axis of a real signal */
    ir_node *x = o->in[SIGNAL]->rank == 3 ? from_last_axis(o, o->in[SIGNAL]) : o->in[SIGNAL], *window = o->in[WINDOW];
    if (!o->in[LENGTH] && !window) expect_fixed(o, x, 1U << 1);
    int64_t length = o->in[LENGTH] ? positive_length(o, o->in[LENGTH]) : window ? window->size : x->shape[1];
    if (!window) window = ir_full(o->g, dtype_part(x->dtype), IR_DIMS(length), 1);
    if (window->size != length) invalid(o, "the window %s is not as long as a frame", IR_TYPE(window));

    bool onesided = flag_attribute(o, "onesided", true);
    if (onesided && dtype_is_complex(x->dtype)) unsupported(o, "one side of a complex signal's spectrum");
    if (!onesided && !dtype_is_complex(x->dtype)) x = kn_complex(x, ir_like(x, 0));
    x = holding_a_window(o, x, 1, length);
    return with_last_axis(kn_stft(x, window, positive_length(o, o->in[STEP]), false));
}

/* ---- MelWeightMatrix ---- */

static double to_mels(double hertz) { return 2595 * log10(1 + hertz / 700); }
static double to_hertz(double mels) { return 700 * (pow(10, mels / 2595) - 1); }

/* The bins at which the triangles start, peak and end. The format spaces them so that the last falls short of the
 * upper edge. */
static ir_node *corner_bins(onnx_op *o, int64_t count, int64_t length) {
    double rate = real_of(o, o->in[2]), low = to_mels(real_of(o, o->in[3])), high = to_mels(real_of(o, o->in[4]));
    will_compute(o, (double)count);
    double *bins = SCRATCH(o, double, count), step = (high - low) / (double)count;
    for (int64_t i = 0; i < count; i++) {
        bins[i] = floor((double)(length + 1) * to_hertz(low + (double)i * step) / rate);
        if (!(bins[i] >= 0 && 2 * bins[i] <= (double)length + 2)) invalid(o, "the edges lie outside the spectrum");
    }
    return ir_constant(o->g, KN_F64, IR_DIMS(count), bins);
}

static ir_node *mel_weights(onnx_op *o) {
    int64_t filters = positive_length(o, o->in[0]), length = positive_length(o, o->in[1]);
    ir_node *corners = corner_bins(o, filters + 2, length), *peak = ir_slice(corners, 0, 1, filters, 1);
    ir_node *start = ir_slice(corners, 0, 0, filters, 1), *end = ir_slice(corners, 0, 2, filters, 1);

    ir_node *bin = ir_cast(ir_iota(o->g, KN_I32, IR_DIMS(length / 2 + 1, filters), 0), KN_F64);
    ir_node *rising = kn_div(kn_sub(bin, start), ir_with(IR_MAX, kn_sub(peak, start), 1));
    ir_node *falling = kn_div(kn_sub(end, bin), ir_with(IR_MAX, kn_sub(end, peak), 1));
    ir_node *slopes = kn_relu(choose(kn_lt(bin, peak), rising, falling));
    return ir_cast(choose(kn_eq(bin, peak), ir_like(bin, 1), slopes), type_attribute(o, "output_datatype", KN_F32));
}

const onnx_rule onnx_signal_rules[] = {{"DFT", 17, "Xss", ON_FLOATS, dft, 0, "inverse? onesided? <20 axis"},
                                       {"MelWeightMatrix", 17, "SSSSS", AS_GIVEN, mel_weights, 0, "output_datatype:"},
                                       {"STFT", 17, "XSss", ON_FLOATS, stft, 0, "onesided?"},
                                       {0}};
