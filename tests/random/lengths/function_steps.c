/* Steps for derivatives, loops, branches, batching and calls. Their functions are random steps in turn. */
#include "tests/random/lengths/twins.h"

static bool has_room(builder *b) { return b->gen.depth < 2 && recall(b, b->gen.graph->node_count < 2500); }

/* Up to three steps from the first argument, to a value of any form. */
static void any_function_of(const kn_value *in, kn_value *out, void *context) {
    builder *b = context;
    generator *gen = &b->gen;
    int outer = gen->count;
    gen->depth++;
    out[0] = gen->values[gen->count++] = in[0];
    for (int steps = 1 + pick(b, 3); steps > 0; steps--) {
        out[0] = step_from(b, out[0]);
        gen->values[gen->count++] = out[0];
    }
    gen->depth--;
    gen->count = outer;
}

static kn_value summary(kn_value y) {
    return kn_div(kn_sum(kn_sin(y)), kn_sqrt(kn_add(kn_cast(kn_count(y), y->dtype), kn_scalar(y->graph, 1))));
}

/* The same, to a value like the argument. */
static void like_function_of(const kn_value *in, kn_value *out, void *context) {
    kn_value y;
    any_function_of(in, &y, context);
    out[0] = kn_tanh(kn_add(in[0], summary(y)));
}

/* Of an earlier value or a parameter, which equal computations must not stand for in only one twin. */
static kn_value gradient(builder *b, kn_value y) {
    const kn_graph *g = b->gen.graph;
    kn_value x = b->gen.values[0];
    if (pick(b, 2) && g->parameters.count) x = g->parameters.items[pick(b, g->parameters.count)];
    return recall(b, g->node_count < 2500) && x->dtype == y->dtype ? kn_tanh(kn_grad(summary(y), x)) : NULL;
}

static kn_value derivative(builder *b, kn_value x) {
    if (!has_room(b)) return NULL;
    kn_value y, seed;
    x = kn_distinct(x);
    any_function_of(&x, &y, b);
    switch (pick(b, recall(b, y->size * x->size <= 400 && y->rank + x->rank <= 4) ? 5 : 3)) {
    case 0: seed = value_like(b, x); return kn_tanh(kn_jvp(1, &y, 1, &x, &seed, &y));
    case 1:
    case 2: seed = value_like(b, y); return kn_tanh(kn_vjp(1, &y, &seed, 1, &x, &y));
    case 3: return kn_tanh(kn_jacobian(y, x));
    default: return recall(b, x->size > 20) ? NULL : kn_tanh(kn_hessian(summary(y), x));
    }
}

static void scan_step(const kn_value *in, kn_value *out, void *context) {
    kn_value sum = kn_add(in[0], in[1]);
    any_function_of(&sum, &out[1], context);
    out[0] = kn_tanh(kn_add(sum, summary(out[1])));
}

static kn_value scan(builder *b, kn_value x) {
    if (!x->rank || !has_room(b) || bound_of(b, x, 0) > 20) return NULL;
    form row = {0};
    for (int d = 1; d < x->rank; d++) row = with_axis_of(row, d - 1, x, d);
    kn_value first = weight_of(b, row), results[2];

    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = options.sequence_count = options.stacked_count = 1;
    options.carries = &first;
    options.sequences = &x;
    options.reverse = pick(b, 2);
    if (!pick(b, 4)) options.steps = input_of(b, KN_I32, (form){0});
    kn_scan(x->graph, scan_step, b, &options, results);
    return results[pick(b, 2)];
}

static kn_value vmap(builder *b, kn_value x) {
    if (!x->rank || !has_room(b)) return NULL;
    int in = pick(b, x->rank), out = -pick(b, 2);
    if (bound_of(b, x, in) > 12) return NULL;
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.operand_count = 1;
    options.operands = &x;
    options.in_axes = &in;
    options.out_axes = &out;
    return kn_vmap(x->graph, any_function_of, b, &options, &x);
}

/* It depends on x, so that it varies under vmap. */
static kn_value small_count(builder *b, kn_value x) {
    kn_value count = input_of(b, KN_I32, (form){0});
    return pick(b, 3) ? kn_add(count, kn_cast(kn_lt(summary(x), kn_scalar(x->graph, 0.0917)), KN_I32)) : count;
}

static kn_value cond(builder *b, kn_value x) {
    if (!has_room(b)) return NULL;
    kn_value predicate = kn_lt(small_count(b, x), kn_integer(x->graph, 2));
    return kn_cond(predicate, like_function_of, like_function_of, b, 1, &x, 1, &x);
}

static void steps_remain(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = in[1];
}

static void count_down(const kn_value *in, kn_value *out, void *context) {
    like_function_of(in, out, context);
    out[1] = kn_sub(in[1], kn_integer(kn_graph_of(in[1]), 1));
}

static kn_value while_loop(builder *b, kn_value x) {
    if (!has_room(b)) return NULL;
    kn_value carries[] = {x, small_count(b, x)}, results[2];
    kn_while_options options = KN_WHILE_DEFAULTS;
    options.carry_count = 2;
    options.carries = carries;
    options.bound = 1 + pick(b, 3);
    return kn_while(x->graph, steps_remain, count_down, b, &options, results);
}

static kn_value checkpoint(builder *b, kn_value x) {
    return has_room(b) ? kn_checkpoint(x->graph, any_function_of, b, 1, &x, 1, &x) : NULL;
}

static void product_with_summary(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_mul(summary(in[0]), in[1]);
}

/* Not the true gradient, which would not show whether the rule was used. */
static void made_up_gradient(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_mul(in[3], summary(in[2]));
    out[1] = kn_mul(in[3], kn_cos(in[0]));
}

static kn_value custom_gradient(builder *b, kn_value x) {
    kn_value operands[] = {x, value_like(b, x)};
    return kn_custom_gradient(x->graph, product_with_summary, made_up_gradient, NULL, 2, operands, 1, &x);
}

const twin_step function_steps[] = {
    {8, gradient},   {8, derivative},      {3, scan}, {3, vmap}, {1, cond}, {1, while_loop},
    {1, checkpoint}, {1, custom_gradient}, {0},
};
