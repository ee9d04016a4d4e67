/* Fourier transforms against their defining sums, in long double. */
#include "ir/graph/build.h"
#include "tests/support/expect.h"
#include <complex.h>
#include <float.h>

typedef long double complex number;
typedef enum kind { FFT, IFFT, RFFT, IRFFT } kind;
static kn_value (*const transforms[])(kn_value, int64_t, int) = {kn_fft, kn_ifft, kn_rfft, kn_irfft};

static number number_at(const kn_tensor *t, int64_t index) {
    if (!dtype_is_complex(t->dtype)) return get_number(t, index);
    return get_number(t, 2 * index) + I * get_number(t, 2 * index + 1);
}

/* x is [rows, samples, columns], and is transformed along the middle. */
typedef struct trial {
    int64_t rows, samples, columns, length;
} trial;

static number defining_sum(kind k, const trial *t, const kn_tensor *x, int64_t first, int64_t bin) {
    int64_t length = t->length, terms = min64(t->samples, k == IRFFT ? length / 2 + 1 : length);
    number sum = 0;
    for (int64_t n = 0; n < terms; n++) {
        long double angle = (k == FFT || k == RFFT ? -2 : 2) * M_PIl * (long double)(n * bin % length) / length;
        number value = number_at(x, first + n * t->columns);
        if (k == IRFFT) value = 2 * n % length ? 2 * value : creall(value);
        sum += value * (cosl(angle) + I * sinl(angle));
    }
    return k == IRFFT ? creall(sum) / length : k == IFFT ? sum / length : sum;
}

/* The root of the squared errors over that of the squared values, at some dozens of places. */
static double relative_error(kind k, const trial *t, const kn_tensor *x, const kn_tensor *y) {
    int64_t bins = y->shape.dims[1], size = kn_shape_size(y->shape), samples = min64(size, 8 + 20000 / t->length);
    assert_int_equal(bins, k == RFFT ? t->length / 2 + 1 : t->length);

    long double errors = 0, values = 0;
    uint64_t seed = 1;
    for (int64_t i = 0; i < samples; i++) {
        int64_t at = samples == size || i == 0 ? size - 1 - i : (int64_t)(next_random(&seed) % (uint64_t)size);
        int64_t first = at / t->columns / bins * t->samples * t->columns + at % t->columns;
        number want = defining_sum(k, t, x, first, at / t->columns % bins);
        errors += powl(cabsl(number_at(y, at) - want), 2);
        values += powl(cabsl(want), 2);
    }
    return (double)sqrtl(errors / values);
}

static void check(kind k, const trial *t, bool is_double, setting how) {
    kn_dtype type = k == RFFT ? (is_double ? KN_F64 : KN_F32) : is_double ? KN_C128 : KN_C64;
    kn_graph *g = kn_graph_new();
    kn_output("y", transforms[k](kn_input(g, "x", type, KN_SHAPE(t->rows, t->samples, t->columns)), t->length, 1));

    kn_error error = {0};
    tensors inputs = random_inputs(g, 1), results = {0};
    if (!run_graph(g, how, &inputs, 1, &results, &error)) fail_msg("%s", error.message);
    double found = relative_error(k, t, &inputs.at[0], &results.at[0]) / (is_double ? DBL_EPSILON : FLT_EPSILON);
    if (!(found < 1 + log2((double)t->length) / 2))
        fail_msg("transform %d of length %d is off by %g epsilons", k, (int)t->length, found);

    free_tensors(&inputs);
    free_tensors(&results);
    kn_graph_free(g);
}

static void every_short_length(void **unused) {
    (void)unused;
    for (int64_t length = 1; length <= 70; length++)
        for (kind k = FFT; k <= IRFFT; k++) check(k, &(trial){1, length, 1, length}, (length + k) % 2, REFERENCE);
}

static void long_batched_padded_and_cut(void **unused) {
    (void)unused;
    const trial trials[] = {{9, 32, 1, 32},     {20, 400, 1, 400},    {2, 1024, 1, 1024},   {1, 360, 19, 360},
                            {3, 131, 2, 131},   {1, 37, 1, 1000},     {2, 700, 3, 514},     {1, 1, 1, 257},
                            {2, 2209, 1, 2209}, {1, 65536, 1, 65536}, {1, 10007, 1, 10007}, {3, 2000, 1, 2160}};
    for (int i = 0; i < COUNT_OF(trials); i++)
        for (kind k = FFT; k <= IRFFT; k++) check(k, &trials[i], (i + k / 2) % 2, FUSED);
}

static void a_real_signal_has_the_spectra_of_its_complex_form(void **unused) {
    (void)unused;
    for (kind k = FFT; k <= IFFT; k++) {
        kn_graph *g = kn_graph_new();
        kn_value x = any_input(g, KN_F64, KN_SHAPE(2, 2160 - 112 * k));
        kn_value want = transforms[k](kn_cast(x, KN_C128), 0, 1);
        expect_values(kn_allclose(transforms[k](x, 0, 1), want, 0, k == FFT ? 1e-12 : 1e-15), 0, NUMBERS(1));
    }
}

/* The values are those of torch.stft and torch.istft. */
static void frames_are_those_of_pytorch(void **unused) {
    (void)unused;
    for (int part = 0; part < 2; part++) {
        kn_graph *g = kn_graph_new();
        kn_value y = kn_stft(given_f32(g, NUMBERS(1, 2, 4, 8, 3, 5)), given_f32(g, NUMBERS(0, 0.5, 1, 0.5)), 3, true);
        if (part == 0) expect_values(kn_real(y), 1e-6, NUMBERS(3, -1, -1, 11.5, -8, 4.5, 9.5, -3, -3.5));
        if (part == 1)
            expect_values(kn_affine(kn_imag(y), 1, 10), 1e-6, NUMBERS(10, 10, 10, 10, 9.5, 10, 10, 11.5, 10));
    }

    kn_graph *g = kn_graph_new();
    kn_value spectrum = kn_reshape(given_f32(g, NUMBERS(4, 2, 0, 8, 0, 4)), KN_SHAPE(2, 3));
    expect_values(kn_istft(spectrum, given_f32(g, NUMBERS(1, 2, 2, 1)), 2, false, 7), 1e-6,
                  NUMBERS(2, 0.5, 0.6, 0.6, 1.5, 1, 0));
}

static void frames_add_up_to_their_signal(void **unused) {
    (void)unused;
    for (int64_t size = 15; size <= 16; size++) {
        kn_graph *g = kn_graph_new();
        kn_value x = any_input(g, KN_F64, KN_SHAPE(2, 43));
        kn_value window =
            kn_square(kn_sin(kn_affine(kn_arange(g, KN_F64, 0, (double)size, 1), M_PI / (double)size, 0)));
        kn_value again = kn_istft(kn_stft(x, window, 5, true), window, 5, true, 43);
        expect_values(kn_allclose(again, x, 0, 1e-14), 0, NUMBERS(1));
    }
}

static void wrong_arguments_are_refused(void **unused) {
    (void)unused;
    const char *messages[] = {"not -1",      "not 0", "is empty",    "must be real",     "axis",
                              "real vector", "hop",   "at least 9 ", "[..., frames, 5]", "may not exceed"};
    for (int i = 0; i < COUNT_OF(messages); i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = any_input(g, KN_F32, KN_SHAPE(2, 8)), window = kn_ones(g, KN_F32, KN_SHAPE(8));
        if (i == 0) kn_fft(x, -1, 1);
        if (i == 1) kn_irfft(kn_narrow(x, 1, 0, 1), 0, 1);
        if (i == 2) kn_ifft(kn_narrow(x, 1, 0, 0), 4, 1);
        if (i == 3) kn_rfft(kn_complex(x, x), 0, 1);
        if (i == 4) kn_fft(x, 0, 2);
        if (i == 5) kn_stft(x, x, 1, false);
        if (i == 6) kn_stft(x, window, 0, false);
        if (i == 7) kn_stft(x, kn_tile(window, KN_SHAPE(2)), 1, true);
        if (i == 8) kn_istft(x, window, 2, true, 0);
        if (i == 9) kn_istft(kn_rfft(x, 0, 1), window, 9, true, 0);
        expect_refusal(g, messages[i]);
    }
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_short_length),
                                       cmocka_unit_test(long_batched_padded_and_cut),
                                       cmocka_unit_test(a_real_signal_has_the_spectra_of_its_complex_form),
                                       cmocka_unit_test(frames_are_those_of_pytorch),
                                       cmocka_unit_test(frames_add_up_to_their_signal),
                                       cmocka_unit_test(wrong_arguments_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
