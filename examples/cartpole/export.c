/* Exports a cart-pole, rolled out for 200 Runge-Kutta steps, as one object file:  export_cartpole cartpole.o
 * Its functions are the cost of a plan of forces, the gradient, a Hessian-vector product and the path. */
#include <kiln/kiln.h>
#include <math.h>
#include <stdio.h>

enum { STEPS = 200 };
enum { POSITION, ANGLE, SPEED, SPIN, STATE }; /* the angle is 0 when the pole hangs down */
static const double cart_mass = 1, pole_mass = 0.3, pole_length = 0.5, gravity = 9.81, dt = 0.01;
static const double price_of_force = 0.01, price_of_missing = 10;

static kn_value times(double a, kn_value x) { return kn_mul(kn_scalar(kn_graph_of(x), a), x); }

static void rates_of(const kn_value *state, kn_value force, kn_value *rates) {
    kn_value sine = kn_sin(state[ANGLE]), cosine = kn_cos(state[ANGLE]);
    kn_value pull = kn_add(times(pole_length, kn_square(state[SPIN])), times(gravity, cosine));
    rates[POSITION] = state[SPEED];
    rates[ANGLE] = state[SPIN];
    rates[SPEED] =
        kn_div(kn_add(force, times(pole_mass, kn_mul(sine, pull))), kn_affine(kn_square(sine), pole_mass, cart_mass));
    rates[SPIN] = times(-1 / pole_length, kn_add(kn_mul(rates[SPEED], cosine), times(gravity, sine)));
}

/* (state, force) to (next state, the same as a row of the path). */
static void runge_kutta_step(const kn_value *in, kn_value *next, void *context) {
    static const double reach[] = {0.5, 0.5, 1}, weight[] = {1, 2, 2, 1};
    (void)context;
    kn_value probe[STATE], rates[STATE];
    for (int i = 0; i < STATE; i++) next[i] = probe[i] = in[i];
    for (int stage = 0; stage < 4; stage++) {
        rates_of(probe, in[STATE], rates);
        for (int i = 0; i < STATE; i++) {
            next[i] = kn_add(next[i], times(dt * weight[stage] / 6, rates[i]));
            if (stage < 3) probe[i] = kn_add(in[i], times(dt * reach[stage], rates[i]));
        }
    }
    next[STATE] = kn_stack(STATE, next, 0);
}

static kn_graph *swing_up_problem(void) {
    kn_graph *g = kn_graph_new();
    kn_value start = kn_input(g, "start", KN_F64, KN_SHAPE(STATE));
    kn_value forces = kn_input(g, "forces", KN_F64, KN_SHAPE(STEPS));
    kn_value direction = kn_input(g, "direction", KN_F64, KN_SHAPE(STEPS));
    kn_value first[STATE], last[STATE + 1], curvature;
    for (int i = 0; i < STATE; i++) first[i] = kn_squeeze(kn_narrow(start, 0, i, 1), 0);

    kn_scan_options rollout = KN_SCAN_DEFAULTS;
    rollout.carry_count = STATE;
    rollout.carries = first;
    rollout.sequence_count = rollout.stacked_count = 1;
    rollout.sequences = &forces;
    kn_scan(g, runge_kutta_step, NULL, &rollout, last);

    kn_value miss =
        kn_sub(kn_stack(STATE, last, 0), kn_constant(g, KN_F64, KN_SHAPE(STATE), (double[]){0, M_PI, 0, 0}));
    kn_value cost =
        kn_add(times(price_of_force * dt, kn_sum(kn_square(forces))), times(price_of_missing, kn_sum(kn_square(miss))));
    kn_output("cost", cost);
    kn_value gradient = kn_output("gradient", kn_grad(cost, forces));
    kn_output("curvature", kn_jvp(1, &gradient, 1, &forces, &direction, &curvature));
    kn_output("path", last[STATE]);
    return g;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: export_cartpole OBJECT\n");
        return 2;
    }
    kn_graph *g = swing_up_problem();
    /* Each entry computes only the outputs that it names, so a line search does not pay for derivatives. */
    const kn_entry entries[] = {{"cost", g, (const char *[]){"cost"}, 1},
                                {"gradient", g, (const char *[]){"cost", "gradient"}, 2},
                                {"curvature", g, (const char *[]){"curvature"}, 1},
                                {"path", g, (const char *[]){"path"}, 1}};
    kn_error error = {0};
    bool ok = kn_export_entries(4, entries, argv[1], NULL, &error);
    if (!ok) fprintf(stderr, "%s\n", error.message);
    kn_graph_free(g);
    return !ok;
}
