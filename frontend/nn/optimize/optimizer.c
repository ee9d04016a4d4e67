/* From a loss to one assignment for each parameter and each piece of the optimizer's state. */
#include "frontend/nn/optimize/optimizer.h"
#include "frontend/nn/forms.h"
#include "frontend/nn/layer.h"
#include "frontend/transform/data_parallel.h"
#include "runtime/optimizer_state.h"
#include <inttypes.h>
#include <math.h>

typedef struct optimizer {
    ir_graph *graph;
    const method *method;
    const kn_optimizer_options *options;
    const char *name;
    int count;
    kn_value *parameters, *gradients;
    ir_node *rate;
    ir_node *due; /* whether this run takes a step; NULL if each does */
} optimizer;

/* ---- Which parameters ---- */

static bool is_listed(const ir_node *x, int count, const kn_value *list) {
    for (int i = 0; i < count; i++)
        if (list[i] == x) return true;
    return false;
}

static void check_list(ir_graph *g, int count, const kn_value *list) {
    if (count < 0 || (count && !list)) ir_fail(g, "a list of %d parameters is missing", count);
    for (int i = 0; i < count && !ir_failed(g); i++) {
        if (!list[i] || list[i]->graph != g || list[i]->op != IR_PARAMETER)
            ir_fail(g, "value %d of the list is not a parameter of this graph%s", i,
                    list[i] ? "" : missing_hint(g).text);
        else if (!dtype_is_inexact(list[i]->dtype))
            ir_fail(g, "\"%s\" is %s, and so cannot be trained", list[i]->name, IR_TYPE(list[i]));
        else if (!kn_is_trained(list[i]))
            ir_fail(g, "\"%s\" is an untrained parameter", list[i]->name);
        else if (is_listed(list[i], i, list))
            ir_fail(g, "\"%s\" is listed twice", list[i]->name);
    }
}

static void check_rate(ir_graph *g, const ir_node *rate) {
    if (rate->graph != g) ir_fail(g, "a rate belongs to another graph");
    if (rate->rank || dtype_is_complex(rate->dtype))
        ir_fail(g, "the rate must be a real scalar, not %s", IR_TYPE(rate));
}

static void check_decay(ir_graph *g, double decay) {
    if (decay < 0) ir_fail(g, "the decay must not be negative, but is %g", decay);
}

static void check_norm(ir_graph *g, const kn_optimizer_options *options) {
    const ir_node *norm = options->norm;
    if (norm->graph != g || norm->rank || !dtype_is_float(norm->dtype))
        ir_fail(g, "the norm must be a floating scalar of this graph, not %s", IR_TYPE(norm));
    if (options->clip_norm == 0 && !options->skip_nonfinite) ir_fail(g, "a norm needs clip_norm or skip_nonfinite");
    if (options->accumulate > 1) ir_fail(g, "a norm is that of one run, so it does not go with accumulate");
}

/* The caller's groups may be of an older, shorter struct. */
static kn_parameter_group group_at(const optimizer *o, int index) {
    const kn_parameter_group *first = o->options->groups;
    const kn_parameter_group *given = (const void *)((const char *)first + (size_t)index * first->size);
    kn_parameter_group group = KN_GROUP_DEFAULTS;
    if (!READ_OPTIONS(group, given)) ir_fail(o->graph, "group %d: %s", index, OPTIONS_FAULT(given));
    return group;
}

static void check_options(const optimizer *o) {
    ir_graph *g = o->graph;
    const kn_optimizer_options *options = o->options;
    check_rate(g, o->rate);
    check_decay(g, options->decay);
    check_list(g, options->parameter_count, options->parameters);
    if (!(options->clip_norm >= 0)) ir_fail(g, "clip_norm must not be negative, but is %g", options->clip_norm);
    if (options->accumulate < 1) ir_fail(g, "accumulate must be at least 1, not %" PRId64, options->accumulate);
    if (options->norm) check_norm(g, options);
    if (options->gradients && (options->pattern || !options->parameter_count))
        ir_fail(g, "gradients need a list of their parameters, and no pattern");
    if (options->group_count < 0 || (options->group_count && !options->groups))
        ir_fail(g, "a list of %d groups is missing", options->group_count);
    for (int i = 0; i < options->group_count && !ir_failed(g); i++) {
        kn_parameter_group group = group_at(o, i);
        check_list(g, group.parameter_count, group.parameters);
        if (!group.pattern && !group.parameter_count) ir_fail(g, "group %d has neither a pattern nor a list", i);
        if (group.pattern) kn_select_parameters(g, group.pattern, &(int){0});
        if (group.rate) check_rate(g, group.rate);
        check_decay(g, group.decay);
    }
}

static kn_parameter_group group_of(const optimizer *o, ir_node *parameter) {
    for (int i = 0; i < o->options->group_count; i++) {
        kn_parameter_group group = group_at(o, i);
        if (is_listed(parameter, group.parameter_count, group.parameters) || kn_matches(parameter, group.pattern))
            return group;
    }
    return (kn_parameter_group)KN_GROUP_DEFAULTS;
}

static void select_parameters(optimizer *o) {
    const kn_optimizer_options *options = o->options;
    int count = 0;
    const kn_value *matching =
        options->pattern || !options->parameter_count ? kn_select_parameters(o->graph, options->pattern, &count) : NULL;
    for (int i = 0; i < options->parameter_count; i++) o->parameters[o->count++] = options->parameters[i];
    for (int i = 0; i < count; i++)
        if (!is_listed(matching[i], options->parameter_count, options->parameters))
            o->parameters[o->count++] = matching[i];
}

/* ---- Their gradients ---- */

static ir_node *given_gradient(ir_node *gradient, const ir_node *parameter) {
    ir_graph *g = parameter->graph;
    if (!gradient) return NULL;
    if (gradient->graph != g) return ir_fail(g, "the gradient of \"%s\" belongs to another graph", parameter->name);
    if (!ir_same_shape(gradient, parameter) || (dtype_is_complex(gradient->dtype) && dtype_is_float(parameter->dtype)))
        return ir_fail(g, "the gradient %s does not fit \"%s\", which is %s", IR_TYPE(gradient), parameter->name,
                       IR_TYPE(parameter));
    return kn_cast(gradient, dtype_is_half(parameter->dtype) ? KN_F32 : parameter->dtype);
}

/* Drops the parameters that have none. */
static void find_gradients(optimizer *o, kn_value loss) {
    ir_graph *g = o->graph;
    int count = o->count;
    if (o->options->gradients)
        for (int i = 0; i < count; i++) o->gradients[i] = given_gradient(o->options->gradients[i], o->parameters[i]);
    else if (!loss)
        ir_fail(g, "there is neither a loss nor a list of gradients%s", missing_hint(g).text);
    else if (loss->size != 1 || !dtype_is_float(loss->dtype))
        ir_fail(g, "the loss must be a real scalar, not %s", IR_TYPE(loss));
    else
        pull_back(1, &loss, (kn_value[]){ir_like(loss, 1)}, count, o->parameters, o->gradients);
    o->count = 0;
    for (int i = 0; i < count; i++) {
        if (!o->gradients[i]) continue;
        o->parameters[o->count] = o->parameters[i];
        o->gradients[o->count++] = gradient_across_ranks(ir_widen(o->gradients[i]), o->parameters[i]->name,
                                                         o->options->gradients ? NULL : loss);
    }
    if (!o->count) ir_fail(g, "the loss depends on no parameter that is to be trained");
}

/* ---- Their norm ---- */

static ir_node *norm_of(int count, const kn_value *gradients) {
    ir_node *total = NULL;
    for (int i = 0; i < count; i++) {
        ir_node *sum = kn_sum(squared_magnitude(ir_widen(settled(gradients[i]))));
        total = total ? kn_add(total, sum) : sum;
    }
    return kn_sqrt(total);
}

static void clip(int count, kn_value *gradients, ir_node *norm, double limit) {
    ir_node *factor = ir_with(IR_MIN, kn_div(ir_like(norm, limit), ir_with(IR_ADD, norm, 1e-6)), 1);
    for (int i = 0; i < count; i++) {
        ir_node *x = settled(gradients[i]), *wide = ir_widen(x);
        gradients[i] = ir_cast(with_each_part(IR_MUL, wide, ir_cast(factor, dtype_part(wide->dtype))), x->dtype);
    }
}

kn_value kn_clip_by_global_norm(int count, kn_value *gradients, double limit) {
    if (!begin_op("clip_by_global_norm", count, gradients))
        return count > 0 && gradients ? refused(gradients[0]) : NULL;
    if (!(limit > 0)) return refuse(gradients[0], "the limit must be positive, not %g", limit);
    for (int i = 0; i < count; i++)
        if (!dtype_is_inexact(gradients[i]->dtype))
            return refuse(gradients[i], "the gradient %s is not floating or complex", IR_TYPE(gradients[i]));

    ir_node *norm = norm_of(count, gradients);
    clip(count, gradients, norm, limit);
    return end_op(norm);
}

/* False after an error. */
static bool collect_gradients(optimizer *o, kn_value loss) {
    ir_graph *g = o->graph;
    o->parameters = new_values(g, g->variables.count);
    o->gradients = new_values(g, g->variables.count);
    if (!ir_failed(g)) select_parameters(o);
    if (!ir_failed(g)) find_gradients(o, loss);
    return !ir_failed(g);
}

kn_value kn_gradient_norm(kn_value loss, const char *pattern) {
    if (!BEGIN("gradient_norm", loss)) return refused(loss);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.pattern = pattern;
    optimizer o = {loss->graph, .options = &options};
    return end_op(collect_gradients(&o, loss) ? norm_of(o.count, o.gradients) : loss);
}

/* ---- State and steps ---- */

/* Zero at first, and called OPTIMIZER.name.suffix. */
static ir_node *state(const optimizer *o, const char *name, const char *suffix, ir_node *like) {
    ir_graph *g = o->graph;
    const char *scope = g->scope;
    g->scope = scoped_name(g, o->name, NULL);
    name = scoped_name(g, name, suffix);
    g->scope = scope;
    return declare_variable(IR_STATE, name, ir_like(like, 0));
}

static ir_node *counter(const optimizer *o, const char *name, const char *suffix) {
    return state(o, name, suffix, ir_full(o->graph, KN_I64, IR_NO_DIMS, 0));
}

/* Named after a parameter, so that optimizers of other parameters, in other graphs too, count for themselves. */
static ir_node *own_counter(const optimizer *o, const char *suffix) {
    const char *first = o->parameters[0]->name;
    for (int i = 1; i < o->count; i++)
        if (strcmp(o->parameters[i]->name, first) < 0) first = o->parameters[i]->name;
    return counter(o, first, suffix);
}

static void assign_if_due(const optimizer *o, ir_node *variable, ir_node *value) {
    value = ir_cast(value, variable->dtype);
    kn_assign(variable, o->due ? kn_where(o->due, value, variable) : value);
}

static void accumulate(optimizer *o) {
    double runs = (double)o->options->accumulate;
    ir_node *pending = own_counter(o, "pending"), *gathered = ir_with(IR_ADD, pending, 1);
    o->due = ir_binary(IR_LE, ir_like(gathered, runs), gathered);
    kn_assign(pending, ir_select(o->due, ir_like(gathered, 0), gathered));
    for (int i = 0; i < o->count; i++) {
        ir_node *sum = state(o, o->parameters[i]->name, "sum", o->gradients[i]);
        ir_node *total = ir_binary(IR_ADD, sum, o->gradients[i]);
        kn_assign(sum, kn_where(o->due, ir_like(total, 0), total));
        o->gradients[i] =
            with_each_part(IR_MUL, total, ir_full(o->graph, dtype_part(total->dtype), IR_NO_DIMS, 1 / runs));
    }
}

static void skip_unless_finite(optimizer *o, ir_node *norm) {
    ir_node *due = o->due ? o->due : ir_full(o->graph, KN_BOOL, IR_NO_DIMS, 1), *skipped = own_counter(o, "skipped");
    ir_node *is_finite = ir_with(IR_LT, norm, INFINITY);
    kn_assign(skipped, kn_add(skipped, ir_cast(kn_and(due, kn_not(is_finite)), KN_I64)));
    o->due = kn_and(due, is_finite);
}

static void restrain(optimizer *o) {
    const kn_optimizer_options *options = o->options;
    if (options->clip_norm == 0 && !options->skip_nonfinite) return;

    ir_node *norm = options->norm ? ir_widen(settled(options->norm)) : norm_of(o->count, o->gradients);
    if (options->skip_nonfinite) skip_unless_finite(o, norm);
    if (options->clip_norm > 0) clip(o->count, o->gradients, norm, options->clip_norm);
}

/* The parameter's own steps, with this one. */
static ir_node *count_step(const optimizer *o, const ir_node *parameter) {
    ir_node *taken = counter(o, parameter->name, STEPS_SUFFIX), *steps = ir_with(IR_ADD, taken, 1);
    assign_if_due(o, taken, steps);
    return steps;
}

/* The master counts only where it rounds to the parameter. Elsewhere the parameter has been set since the last step. */
static ir_node *precise_value(ir_node *parameter, ir_node *master) {
    ir_node *value = ir_widen(parameter), *rounded = ir_widen(ir_cast(master, parameter->dtype));
    return ir_select(ir_binary(IR_EQ, rounded, value), master, value);
}

static void step_parameter(const optimizer *o, ir_node *parameter, ir_node *gradient) {
    kn_parameter_group group = group_of(o, parameter);
    double decay = isnan(group.decay) ? o->options->decay : group.decay;
    kn_dtype real = dtype_part(gradient->dtype);
    int slot_count = 0, parts = real == gradient->dtype ? 1 : 2;
    ir_node *slots[MOST_SLOTS];
    update u[2];
    for (; slot_count < MOST_SLOTS && o->method->slots[slot_count]; slot_count++)
        slots[slot_count] = state(o, parameter->name, o->method->slots[slot_count], gradient);
    ir_node *master = dtype_is_half(parameter->dtype) ? state(o, parameter->name, MASTER_SUFFIX, gradient) : NULL;
    ir_node *value = master ? precise_value(parameter, master) : parameter;
    ir_node *steps = o->method->counts_steps ? ir_cast(count_step(o, parameter), real) : NULL;

    for (int p = 0; p < parts; p++) {
        u[p] = (update){.options = o->options,
                        .parameter = complex_part(value, p),
                        .gradient = complex_part(gradient, p),
                        .rate = kn_cast(group.rate ? group.rate : o->rate, real),
                        .steps = steps,
                        .decay = isnan(decay) ? o->method->default_decay : decay};
        for (int i = 0; i < slot_count; i++) u[p].slots[i] = complex_part(slots[i], p);
        o->method->step(&u[p]);
    }

    if (master) assign_if_due(o, master, u[0].parameter);
    for (int i = 0; i < slot_count; i++)
        assign_if_due(o, slots[i], parts == 1 ? u[0].slots[i] : from_parts(u[0].slots[i], u[1].slots[i]));
    assign_if_due(o, parameter, parts == 1 ? u[0].parameter : from_parts(u[0].parameter, u[1].parameter));
}

kn_value optimize(const method *m, kn_value loss, kn_value rate, const kn_optimizer_options *options) {
    ir_graph *g = rate->graph;
    optimizer o = {g, m, options, options->name ? options->name : m->name, .rate = rate};
    note_optimizer(g);
    check_options(&o);
    if (!collect_gradients(&o, loss)) return end_op(rate);
    if (options->accumulate > 1) accumulate(&o);
    restrain(&o);

    ir_origin *call = g->origin;
    for (int i = 0; i < o.count && !ir_failed(g); i++) {
        g->origin = ir_add_origin(g, *call); /* in eager mode, each parameter's update is an op */
        step_parameter(&o, o.parameters[i], o.gradients[i]);
    }
    if (ir_failed(g)) g->error_origin = call;
    g->origin = call;
    return end_op(loss ? loss : rate);
}
