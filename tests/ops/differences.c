/* Derivatives against central differences. A weighted sum of the row's result is differentiated along a random
 * direction in all its operands at once, and so is that derivative in turn. */
#include "runtime/error.h"
#include "tests/ops/table.h"
#include <math.h>
#include <stdio.h>

enum { ORDERS = 2, OUTPUTS = 1 + 2 * ORDERS }; /* the sum, then each order by reverse and by forward mode */
static const double step = 1e-6;

static kn_value inner_product(kn_value a, kn_value b) { return kn_sum(kn_real(kn_mul(a, kn_conj(b)))); }

static kn_value random_like(const op_case *c, kn_value x, int number) {
    op_case apart = *c;
    apart.count = number;
    return operand(&apart, x->dtype, kn_shape_of(x), MODERATE, 1); /* the unused bound keeps it from any operand */
}

static void add_derivatives(kn_value loss, int count, const kn_value *xs, const kn_value *directions) {
    kn_output("sum", loss);
    for (int order = 1; order <= ORDERS; order++) {
        kn_value gradients[MOST_OPERANDS], forward;
        char name[32];
        kn_grads(loss, count, xs, gradients);
        kn_jvp(1, &loss, count, xs, directions, &forward);
        loss = inner_product(gradients[0], directions[0]);
        for (int i = 1; i < count; i++) loss = kn_add(loss, inner_product(gradients[i], directions[i]));
        snprintf(name, sizeof name, "reverse%d", order);
        kn_output(name, loss);
        snprintf(name, sizeof name, "forward%d", order);
        kn_output(name, forward);
    }
}

static const kn_tensor *values_of(const op_case *c, kn_value input) {
    const kn_tensor *t = c->inputs->at;
    while (kn_graph_find(c->graph, KN_INPUTS, t->name) != input) t++;
    return t;
}

static void move(const kn_tensor *x, const kn_tensor *direction, double distance) {
    for (int64_t i = 0; i < number_count(x); i++)
        set_number(x, i, get_number(x, i) + distance * get_number(direction, i));
}

static bool evaluate(const op_case *c, double *outputs, kn_error *why) {
    tensors results = {0};
    bool ok = run_graph(c->graph, REFERENCE, c->inputs, 1, &results, why);
    for (int i = 0; ok && i < OUTPUTS; i++) outputs[i] = get_number(&results.at[i], 0);
    free_tensors(&results);
    return ok;
}

static bool matches(op_case *c, kn_value y, kn_error *why) {
    kn_value xs[MOST_OPERANDS], directions[MOST_OPERANDS];
    int count = inexact_operands(c, xs);
    if (!count || c->extreme || !dtype_is_inexact(y->dtype)) return true;
    for (int i = 0; i < count; i++) directions[i] = random_like(c, xs[i], i);
    add_derivatives(inner_product(y, random_like(c, y, MOST_OPERANDS - 1)), count, xs, directions);
    double at[3][OUTPUTS]; /* here, a step ahead, a step behind */
    for (int place = 0; place < 3; place++) {
        if (!evaluate(c, at[place], why)) return false;
        for (int i = 0; i < count; i++)
            move(values_of(c, xs[i]), values_of(c, directions[i]), place ? -2 * step : step);
    }
    for (int output = 1; output < OUTPUTS; output++) {
        int order = (output + 1) / 2, lower = order == 1 ? 0 : 2 * order - 3;
        double slope = (at[1][lower] - at[2][lower]) / (2 * step);
        if (!(fabs(slope - at[0][output]) <= 1e-6 * (1 + fabs(slope))))
            return error_set(why, KN_ERROR_RUN, "the %s derivative of order %d is %.12g, but differences give %.12g",
                             output % 2 ? "reverse" : "forward", order, at[0][output], slope);
    }
    return true;
}

bool derivatives_match(const op_row *row, kn_dtype dtype, kn_shape shape, kn_error *why) {
    tensors inputs = {0};
    op_case c = {.graph = kn_graph_new(), .dtype = dtype, .shape = shape, .inputs = &inputs};
    kn_value y = row->build(&c);
    bool ok = kn_graph_ok(c.graph, why) && matches(&c, y, why);
    free_tensors(&inputs);
    kn_graph_free(c.graph);
    return ok;
}
