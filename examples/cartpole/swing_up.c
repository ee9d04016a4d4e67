/* Plans the forces that swing a cart-pole up, by a damped Newton method with conjugate gradients. It is plain C, linked
 * with the object that export.c wrote and with nothing else of Kiln. With a file name, it also writes the plan there.
 */
#include "cartpole.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS = 200, MOST_ITERATIONS = 5000, MOST_PRODUCTS = 50 };

static cartpole_instance model;
static const double start[4] = {0, 0, 0, 0}, no_direction[STEPS];

static void check(int status) {
    if (status == 0) return;
    fprintf(stderr, "%s\n", cartpole_status_text(status));
    exit(1);
}

static double dot(const double *a, const double *b) {
    double sum = 0;
    for (int i = 0; i < STEPS; i++) sum += a[i] * b[i];
    return sum;
}

/* Solves (Hessian + damping) * step = -gradient. It stops short at a direction that does not curve upwards. */
static void newton_step(const double *forces, const double *gradient, double damping, double *step) {
    double residual[STEPS], direction[STEPS], product[STEPS];
    for (int i = 0; i < STEPS; i++) direction[i] = residual[i] = -gradient[i];
    memset(step, 0, STEPS * sizeof *step);
    double left = dot(residual, residual), enough = 1e-12 * left;
    for (int products = 0; products < MOST_PRODUCTS && left > enough; products++) {
        check(cartpole_curvature(&model, start, forces, direction, product));
        for (int i = 0; i < STEPS; i++) product[i] += damping * direction[i];
        double curvature = dot(direction, product), before = left;
        if (!(curvature > 0)) return;
        for (int i = 0; i < STEPS; i++) {
            step[i] += before / curvature * direction[i];
            residual[i] -= before / curvature * product[i];
        }
        left = dot(residual, residual);
        for (int i = 0; i < STEPS; i++) direction[i] = residual[i] + left / before * direction[i];
    }
}

/* Moves along the step as far as lowers the cost enough, which needs the cost alone. Returns that fraction, or 0. */
static double line_search(double *forces, const double *step, double cost, double slope) {
    for (int halvings = 0; halvings < 10; halvings++) {
        double fraction = ldexp(1, -halvings), trial[STEPS], new_cost;
        for (int i = 0; i < STEPS; i++) trial[i] = forces[i] + fraction * step[i];
        check(cartpole_cost(&model, start, trial, no_direction, &new_cost));
        if (!(new_cost <= cost + 1e-4 * fraction * slope)) continue;
        memcpy(forces, trial, sizeof trial);
        return fraction;
    }
    return 0;
}

static bool optimise(double *forces) {
    double damping = 0.1;
    for (int iteration = 0; iteration < MOST_ITERATIONS; iteration++) {
        double cost, gradient[STEPS], step[STEPS];
        check(cartpole_gradient(&model, start, forces, no_direction, &cost, gradient));
        double steepness = sqrt(dot(gradient, gradient));
        if (iteration % 100 == 0 || steepness < 1e-6)
            printf("iteration %3d: cost %10.6f, gradient %.1e\n", iteration, cost, steepness);
        if (steepness < 1e-6) return true;
        newton_step(forces, gradient, damping, step);
        bool trusted = dot(gradient, step) < 0 && line_search(forces, step, cost, dot(gradient, step)) == 1;
        damping *= trusted ? 0.3 : 3;
    }
    return false;
}

static bool write_plan(const double *forces, const char *path) {
    FILE *file = fopen(path, "w");
    for (int i = 0; file && i < STEPS; i++) fprintf(file, "%.17g\n", forces[i]);
    if (file && fclose(file) == 0) return true;
    perror(path);
    return false;
}

int main(int argc, char **argv) {
    static _Alignas(CARTPOLE_ALIGNMENT) char memory[CARTPOLE_TOTAL_BYTES(1)];
    model = cartpole_instance_in(memory, NULL);
    check(cartpole_init(&model, 0));
    double forces[STEPS] = {0}, path[STEPS][4];
    bool converged = optimise(forces);
    check(cartpole_path(&model, start, forces, no_direction, path[0]));
    printf("step    force position    angle\n");
    for (int i = 19; i < STEPS; i += 20) printf("%4d %8.3f %8.3f %8.3f\n", i + 1, forces[i], path[i][0], path[i][1]);
    const double *last = path[STEPS - 1];
    bool upright = converged && cos(last[1]) < -0.999 && fabs(last[0]) + fabs(last[2]) + fabs(last[3]) < 0.1;
    printf(upright ? "the pole stands\n" : "the swing-up failed\n");
    return upright && (argc < 2 || write_plan(forces, argv[1])) ? 0 : 1;
}
