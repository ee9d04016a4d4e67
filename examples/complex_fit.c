/* Fits a complex-valued model by gradient descent: it recovers the amplitude, phase, frequency and decay of two damped
 * tones from noisy samples of their sum, as in a magnetic resonance signal:  s(t) = sum of amplitude * exp(pole * t) */
#include <complex.h>
#include <kiln/kiln.h>
#include <stdio.h>

enum { TONES = 2, SAMPLES = 256, STEPS = 2000 };

static const float complex true_amplitudes[TONES] = {1.0F + 0.5F * I, -0.4F + 0.7F * I};
static const float complex true_poles[TONES] = {-0.8F + 7.0F * I, -0.3F - 12.0F * I};
static const float complex guessed_poles[TONES] = {-1.0F + 6.0F * I, -1.0F - 11.0F * I};
static const double noise = 0.05; /* in each part */

static kn_value tones(kn_graph *g, const float complex *values) {
    return kn_constant(g, KN_C64, KN_SHAPE(TONES), values);
}

static kn_value waveform(kn_value amplitudes, kn_value poles) {
    kn_value times = kn_arange(kn_graph_of(poles), KN_F32, 0, 4, 4.0 / SAMPLES);
    return kn_matmul(kn_exp(kn_outer(times, poles)), amplitudes);
}

static kn_value draw_noise(kn_graph *g) { return kn_normal(g, KN_F32, KN_SHAPE(SAMPLES), 0, noise); }

static kn_graph *training_step(void) {
    kn_graph *g = kn_graph_new();
    kn_value clean = waveform(tones(g, true_amplitudes), tones(g, true_poles));
    /* A state that nothing assigns is drawn once, so every step sees the same measurement. */
    kn_value measured = kn_state("measured", kn_add(clean, kn_complex(draw_noise(g), draw_noise(g))));
    kn_value amplitudes = kn_parameter("amplitudes", kn_zeros(g, KN_C64, KN_SHAPE(TONES)));
    kn_value poles = kn_parameter("poles", tones(g, guessed_poles));
    kn_value loss = kn_mean(kn_square(kn_abs(kn_sub(waveform(amplitudes, poles), measured))));
    kn_output("loss", loss);
    kn_adam(loss, kn_input(g, "rate", KN_F32, KN_SCALAR), NULL);
    return g;
}

/* Prints the fitted values beside the true ones, and returns the largest distance between them. */
static double compare(const kn_runner *runner, const char *name, const float complex *truth) {
    const float complex *fitted = kn_weights_find(kn_runner_weights(runner), name)->data;
    double worst = 0;
    for (int i = 0; i < TONES; i++) {
        printf("%s[%d] = %.3f%+.3fi (true: %.3f%+.3fi)\n", name, i, crealf(fitted[i]), cimagf(fitted[i]),
               crealf(truth[i]), cimagf(truth[i]));
        double distance = cabsf(fitted[i] - truth[i]);
        if (!(distance <= worst)) worst = distance;
    }
    return worst;
}

int main(void) {
    kn_error error = {0};
    kn_graph *g = training_step();
    kn_program *program = kn_compile(g, NULL, &error);
    kn_runner *runner = kn_runner_new(program, NULL, &error);
    kn_program_free(program);
    kn_graph_free(g);
    bool ok = runner != NULL;
    for (int step = 0; ok && step <= STEPS; step++) {
        float rate = 0.02F * (float)(STEPS - step) / STEPS, loss;
        ok = kn_run(runner, (const void *[]){&rate}, (void *[]){&loss}, &error);
        if (ok && step % (STEPS / 4) == 0) printf("step %4d: loss %.5f\n", step, loss);
    }
    if (ok) {
        printf("the noise alone gives a loss of about %.5f\n", 2 * noise * noise);
        double missed = compare(runner, "amplitudes", true_amplitudes);
        missed += compare(runner, "poles", true_poles);
        ok = missed < 0.1;
        if (!ok) fprintf(stderr, "the fit did not find the tones\n");
    } else {
        fprintf(stderr, "%s\n", error.message);
    }
    kn_runner_free(runner);
    return !ok;
}
