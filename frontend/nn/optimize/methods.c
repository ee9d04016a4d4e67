/* The optimizers' update rules. Each is one elementwise chain; whatever depends only on the step is a scalar. */
#include "frontend/nn/optimize/optimizer.h"
#include "runtime/optimizer_state.h"
#include <math.h>

static ir_node *plus_scaled(ir_node *x, ir_node *y, double factor) {
    return factor == 0 ? x : kn_add(x, ir_with(IR_MUL, y, factor));
}

static void sgd_step(update *u) {
    ir_node *direction = plus_scaled(u->gradient, u->parameter, u->decay);
    double momentum = u->options->momentum;
    if (momentum != 0) {
        u->slots[0] = plus_scaled(direction, u->slots[0], momentum);
        direction = u->options->nesterov ? plus_scaled(direction, u->slots[0], momentum) : u->slots[0];
    }
    u->parameter = kn_sub(u->parameter, kn_mul(direction, u->rate));
}

static ir_node *moving_average(ir_node *average, ir_node *value, double decay) {
    return kn_add(ir_with(IR_MUL, average, decay), ir_with(IR_MUL, value, 1 - decay));
}

/* 1 - decay^steps */
static ir_node *bias_correction(ir_node *steps, double decay) {
    return kn_neg(ir_unary(IR_EXPM1, ir_with(IR_MUL, steps, log(decay))));
}

static void follow_moments(update *u) {
    const kn_optimizer_options *o = u->options;
    ir_node *mean = u->slots[0] = moving_average(u->slots[0], u->gradient, o->beta1);
    ir_node *power = u->slots[1] = moving_average(u->slots[1], kn_square(u->gradient), o->beta2);
    ir_node *spread = ir_with(IR_ADD, kn_mul(kn_sqrt(power), kn_rsqrt(bias_correction(u->steps, o->beta2))), o->eps);
    ir_node *rate = kn_div(u->rate, bias_correction(u->steps, o->beta1));
    u->parameter = kn_sub(u->parameter, kn_mul(kn_div(mean, spread), rate));
}

static void adam_step(update *u) {
    u->gradient = plus_scaled(u->gradient, u->parameter, u->decay);
    follow_moments(u);
}

static void adamw_step(update *u) {
    if (u->decay != 0) u->parameter = kn_mul(u->parameter, kn_affine(u->rate, -u->decay, 1));
    follow_moments(u);
}

static bool begin_optimizer(const char *name, kn_value loss, kn_value rate) {
    return loss ? BEGIN(name, loss, rate) : BEGIN(name, rate);
}

kn_value kn_sgd(kn_value loss, kn_value rate, const kn_optimizer_options *given) {
    if (!begin_optimizer("sgd", loss, rate)) return refused(loss ? loss : rate);
    kn_optimizer_options o = KN_OPTIMIZER_DEFAULTS;
    if (!READ_OPTIONS(o, given)) return refuse(rate, "%s", OPTIONS_FAULT(given));
    if (!(o.momentum >= 0)) return refuse(rate, "the momentum must not be negative, but is %g", o.momentum);
    if (o.nesterov && o.momentum == 0) return refuse(rate, "Nesterov's method needs a momentum");
    return optimize(&(method){"sgd", {o.momentum != 0 ? "velocity" : NULL}, false, 0, sgd_step}, loss, rate, &o);
}

static kn_value adam(const char *name, void (*step)(update *), double decay, kn_value loss, kn_value rate,
                     const kn_optimizer_options *given) {
    if (!begin_optimizer(name, loss, rate)) return refused(loss ? loss : rate);
    kn_optimizer_options o = KN_OPTIMIZER_DEFAULTS;
    if (!READ_OPTIONS(o, given)) return refuse(rate, "%s", OPTIONS_FAULT(given));
    if (!(o.beta1 >= 0 && o.beta1 < 1 && o.beta2 >= 0 && o.beta2 < 1))
        return refuse(rate, "the betas must be in [0, 1), not %g and %g", o.beta1, o.beta2);
    if (!(o.eps > 0)) return refuse(rate, "eps must be positive, not %g", o.eps);
    if (o.momentum != 0 || o.nesterov) return refuse(rate, "momentum and nesterov are options of SGD; set beta1");
    return optimize(&(method){name, {MEAN_SUFFIX, POWER_SUFFIX}, true, decay, step}, loss, rate, &o);
}

kn_value kn_adam(kn_value loss, kn_value rate, const kn_optimizer_options *options) {
    return adam("adam", adam_step, 0, loss, rate, options);
}

kn_value kn_adamw(kn_value loss, kn_value rate, const kn_optimizer_options *options) {
    return adam("adamw", adamw_step, 0.01, loss, rate, options);
}
