/* Fits a network to a damped oscillator, u'' + 2 d u' + w^2 u = 0 with u(0) = 1 and u'(0) = 0, from the equation alone:
 * the loss holds the network's second derivative.  physics_informed [STEPS [WEIGHTS_TO_WRITE]] */
#include "progress.h"
#include <kiln/kiln.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { POINTS = 48, WIDTH = 24 };
static const double damping = 1, frequency = 8; /* over the times from 0 to 1 */

static kn_error error;

static void check(bool ok) {
    if (ok) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

/* u at one time. Its form, 1 + t^2 * network(t), meets both initial conditions. */
static kn_value position(kn_value t) {
    kn_value h = kn_reshape(kn_affine(t, 4, -2), KN_SHAPE(1));
    h = kn_tanh(kn_linear(kn_tanh(kn_linear(h, "first", WIDTH)), "second", WIDTH));
    return kn_affine(kn_mul(kn_square(t), kn_sum(kn_linear(h, "last", 1))), frequency, 1);
}

/* One time to u there, and to how far u is from obeying the equation. */
static void position_and_residual(const kn_value *t, kn_value *out, void *context) {
    (void)context;
    kn_value u = out[0] = position(t[0]), speed = kn_grad(u, t[0]), acceleration = kn_grad(speed, t[0]);
    out[1] =
        kn_add(u, kn_affine(kn_add(acceleration, kn_affine(speed, 2 * damping, 0)), 1 / (frequency * frequency), 0));
}

static kn_graph *training_step(void) {
    kn_graph *g = kn_graph_new();
    kn_value times = kn_input(g, "times", KN_F64, KN_SHAPE(POINTS)), results[2];
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.operand_count = 1;
    options.operands = &times;
    options.result_count = 2;
    kn_vmap(g, position_and_residual, NULL, &options, results);
    kn_output("u", results[0]);
    kn_adam(kn_output("loss", kn_mean(kn_square(results[1]))), kn_input(g, "rate", KN_F64, KN_SCALAR), NULL);
    return g;
}

static double exact(double t) {
    double w = sqrt(frequency * frequency - damping * damping);
    return exp(-damping * t) * (cos(w * t) + damping / w * sin(w * t));
}

int main(int argc, char **argv) {
    char *end = "";
    long steps = argc > 1 ? strtol(argv[1], &end, 10) : 6000;
    if (argc > 3 || *end || steps < 0 || steps > INT32_MAX) {
        fprintf(stderr, "usage: physics_informed [STEPS [WEIGHTS_TO_WRITE]]\n");
        return 2;
    }
    kn_graph *g = training_step();
    kn_program *program = kn_compile(g, NULL, &error);
    kn_runner *runner = kn_runner_new(program, NULL, &error);
    check(runner != NULL);
    double times[POINTS], u[POINTS], loss, worst = 0;
    for (int i = 0; i < POINTS; i++) times[i] = i / (POINTS - 1.0);
    for (int step = 0; step < steps; step++) {
        double rate = 1e-2 * (1 - step / (double)steps);
        check(kn_run(runner, (const void *[]){times, &rate}, (void *[]){u, &loss}, &error));
        show_progress(step + 1, (int)steps, loss);
    }
    for (int i = 0; steps && i < POINTS; i++) {
        double difference = fabs(u[i] - exact(times[i]));
        if (!(difference <= worst)) worst = difference;
    }
    if (steps) printf("largest difference from the exact solution: %.4f\n", worst);
    if (argc > 2) check(kn_weights_save(kn_runner_weights(runner), argv[2], &error));
    kn_runner_free(runner);
    kn_program_free(program);
    kn_graph_free(g);
    return 0;
}
