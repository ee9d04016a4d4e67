/* Whisper's log-mel spectrogram, as a graph. */
#include "transcribe.h"
#include <math.h>

enum { RATE = 16000, FRAME = 400, HOP = 160, BINS = FRAME / 2 + 1 };

/* Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic from there. */
#define MELS_FOR_A_FACTOR_E (27 / log(6.4))

static kn_value to_hertz(kn_value mels) {
    kn_value high = kn_affine(kn_exp(kn_affine(mels, 1 / MELS_FOR_A_FACTOR_E, -15 / MELS_FOR_A_FACTOR_E)), 1000, 0);
    return kn_where(kn_lt(mels, kn_scalar(kn_graph_of(mels), 15)), kn_affine(mels, 1000. / 15, 0), high);
}

/* [mels, BINS]: triangles of equal area. */
static kn_value mel_filters(kn_graph *g, int64_t mels) {
    double highest = 15 + log(RATE / 2. / 1000) * MELS_FOR_A_FACTOR_E;
    kn_value steps = kn_unsqueeze(kn_arange(g, KN_F64, 0, (double)mels + 2, 1), 1);
    kn_value corners = to_hertz(kn_affine(steps, highest / ((double)mels + 1), 0));
    kn_value start = kn_narrow(corners, 0, 0, mels), peak = kn_narrow(corners, 0, 1, mels),
             end = kn_narrow(corners, 0, 2, mels);

    kn_value hertz = kn_affine(kn_arange(g, KN_F64, 0, BINS, 1), (double)RATE / FRAME, 0);
    kn_value rising = kn_div(kn_sub(hertz, start), kn_sub(peak, start)),
             falling = kn_div(kn_sub(end, hertz), kn_sub(end, peak));
    return kn_cast(kn_div(kn_relu(kn_minimum(rising, falling)), kn_affine(kn_sub(end, start), 0.5, 0)), KN_F32);
}

/* By cutting the spectrum, or padding it with zeros. */
static kn_value resampled(kn_value x, int rate) {
    if (rate == RATE) return x;
    return kn_affine(kn_irfft(kn_rfft(x, 0, 0), (int64_t)WINDOW_SECONDS * RATE, 0), (double)RATE / rate, 0);
}

kn_graph *features_graph(int rate, int64_t mels) {
    kn_graph *g = kn_graph_new();
    kn_value samples = resampled(kn_input(g, "samples", KN_F32, KN_SHAPE((int64_t)WINDOW_SECONDS * rate)), rate);
    kn_value hann = kn_square(kn_sin(kn_affine(kn_arange(g, KN_F64, 0, FRAME, 1), M_PI / FRAME, 0)));
    kn_value spectrum = kn_slice(kn_stft(samples, hann, HOP, true), 0, 0, -1, 1);

    kn_value power = kn_add(kn_square(kn_real(spectrum)), kn_square(kn_imag(spectrum)));
    kn_value energy = kn_matmul(mel_filters(g, mels), kn_transpose(power, 0, 1));
    kn_value bels = kn_affine(kn_log(kn_clamp(energy, 1e-10, INFINITY)), 1 / M_LN10, 0);
    bels = kn_maximum(bels, kn_affine(kn_max(bels), 1, -8));
    kn_output("features", kn_unsqueeze(kn_affine(bels, 0.25, 1), 0));
    return g;
}
