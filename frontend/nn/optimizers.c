/* Optimizers: a backward pass, some state, and one assignment for each parameter. */
#include "frontend/ops/call.h"
#include <math.h>

typedef struct optimizer {
    const char *name;
    const void *options;
    ir_node *rate;
    /* What to subtract from a parameter, in the gradient's type. */
    ir_node *(*step)(const struct optimizer *o, ir_node *parameter, ir_node *gradient);
    ir_node *steps_taken; /* with this one, if the method counts them */
} optimizer;

/* Zero at first, called OPTIMIZER.PARAMETER.suffix. */
static ir_node *slot(const optimizer *o, ir_node *parameter, const char *suffix, ir_node *like) {
    ir_graph *g = parameter->graph;
    const char *scope = g->scope;
    g->scope = scoped_name(g, o->name, NULL);
    const char *name = scoped_name(g, parameter->name, suffix);
    g->scope = scope;
    return declare_variable(IR_STATE, name, ir_like(like, 0));
}

static kn_value optimize(const optimizer *o, kn_value loss) {
    ir_graph *g = loss->graph;
    kn_value *parameters = new_values(g, g->variables.count), *gradients = new_values(g, g->variables.count);
    if (loss->size != 1 || !dtype_is_float(loss->dtype))
        return refuse(loss, "the loss must be a real scalar, not %s", IR_TYPE(loss));
    if (o->rate->rank != 0) return refuse(loss, "the rate must be a scalar, not %s", IR_TYPE(o->rate));
    int count = 0, trained = 0;
    EACH (v, g->variables)
        if (parameters && v->node->op == IR_PARAMETER && dtype_is_inexact(v->node->dtype))
            parameters[count++] = v->node;
    if (ir_failed(g) || !pull_back(1, &loss, (kn_value[]){ir_like(loss, 1)}, count, parameters, gradients))
        return end_op(loss);
    ir_origin *call = g->origin;
    for (int i = 0; i < count && call; i++) {
        if (!gradients[i]) continue;
        g->origin = ir_add_origin(g, *call); /* in eager mode, each parameter's update is an op */
        ir_node *step = o->step(o, parameters[i], ir_widen(gradients[i]));
        kn_assign(parameters[i], kn_sub(ir_widen(parameters[i]), step));
        trained++;
    }
    if (ir_failed(g)) g->error_origin = call;
    g->origin = call;
    return trained ? end_op(loss) : refuse(loss, "the loss depends on no parameter");
}

static ir_node *sgd_step(const optimizer *o, ir_node *parameter, ir_node *gradient) {
    const kn_sgd_options *options = o->options;
    if (options->momentum != 0) {
        ir_node *velocity = slot(o, parameter, "velocity", gradient);
        gradient = kn_assign(velocity, kn_add(ir_with(IR_MUL, velocity, options->momentum), gradient));
    }
    return kn_mul(gradient, kn_cast(o->rate, gradient->dtype));
}

kn_value kn_sgd(kn_value loss, kn_value rate, const kn_sgd_options *given) {
    if (!BEGIN("sgd", loss, rate)) return refused(loss);
    kn_sgd_options options = KN_SGD_DEFAULTS;
    if (!READ_OPTIONS(options, given)) return refuse(loss, OPTIONS_NOT_INITIALISED);
    if (!(options.momentum >= 0)) return refuse(loss, "the momentum must not be negative, but is %g", options.momentum);
    return optimize(&(optimizer){options.name, &options, rate, sgd_step, NULL}, loss);
}

static ir_node *moving_average(ir_node *average, ir_node *value, double decay) {
    return kn_assign(average, kn_add(ir_with(IR_MUL, average, decay), ir_with(IR_MUL, value, 1 - decay)));
}

/* 1 - decay^steps */
static ir_node *bias_correction(ir_node *steps, double decay) {
    return kn_neg(ir_unary(IR_EXPM1, ir_with(IR_MUL, steps, log(decay))));
}

static ir_node *adam_step(const optimizer *o, ir_node *parameter, ir_node *gradient) {
    const kn_adam_options *options = o->options;
    ir_node *steps = ir_cast(o->steps_taken, gradient->dtype);
    ir_node *mean = moving_average(slot(o, parameter, "mean", gradient), gradient, options->beta1);
    ir_node *power = moving_average(slot(o, parameter, "power", gradient), kn_square(gradient), options->beta2);
    ir_node *spread =
        ir_with(IR_ADD, kn_mul(kn_sqrt(power), kn_rsqrt(bias_correction(steps, options->beta2))), options->eps);
    return kn_mul(kn_div(mean, spread),
                  kn_div(kn_cast(o->rate, gradient->dtype), bias_correction(steps, options->beta1)));
}

kn_value kn_adam(kn_value loss, kn_value rate, const kn_adam_options *given) {
    if (!BEGIN("adam", loss, rate)) return refused(loss);
    kn_adam_options options = KN_ADAM_DEFAULTS;
    if (!READ_OPTIONS(options, given)) return refuse(loss, OPTIONS_NOT_INITIALISED);
    if (!(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1))
        return refuse(loss, "the betas must be in [0, 1), not %g and %g", options.beta1, options.beta2);
    if (!(options.eps > 0)) return refuse(loss, "eps must be positive, not %g", options.eps);
    ir_graph *g = loss->graph;
    ir_node *steps =
        declare_variable(IR_STATE, scoped_name(g, options.name, "steps"), ir_full(g, KN_I64, IR_NO_DIMS, 0));
    return optimize(&(optimizer){options.name, &options, rate, adam_step, kn_assign(steps, ir_with(IR_ADD, steps, 1))},
                    loss);
}
