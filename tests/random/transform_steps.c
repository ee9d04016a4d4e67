/* Steps for derivatives, batching, branches, while loops, checkpoints, custom gradients and extern ops. Their functions
 * are random steps in turn, which capture earlier values. */
#include "tests/random/generator.h"

enum { MOST_NODES = 2000 };

static bool has_room(const generator *gen) { return gen->depth < 2 && gen->graph->node_count < MOST_NODES; }

/* Up to three steps from the first argument, to a value of any shape. */
static void any_function_of(const kn_value *in, kn_value *out, void *context) {
    generator *gen = context;
    int outer = gen->count;
    gen->depth++;
    out[0] = gen->values[gen->count++] = in[0];
    for (int steps = 1 + draw(gen, 3); steps > 0; steps--) {
        out[0] = random_step(gen, out[0]);
        gen->values[gen->count++] = out[0];
    }
    gen->depth--;
    gen->count = outer;
}

/* The same, to a value like the argument. */
static void like_function_of(const kn_value *in, kn_value *out, void *context) {
    kn_value y;
    any_function_of(in, &y, context);
    y = y->size == in[0]->size ? kn_reshape(y, kn_shape_of(in[0]))
                               : kn_mul(in[0], kn_affine(kn_sum(y), 1.0 / (double)max64(y->size, 1), 0));
    out[0] = kn_tanh(y);
}

static kn_value derivative(generator *gen, kn_value x) {
    if (!has_room(gen)) return NULL;
    kn_value y, seed;
    x = kn_distinct(x);
    any_function_of(&x, &y, gen);
    switch (draw(gen, y->size * x->size <= 400 && y->rank + 2 * x->rank <= KN_MAX_RANK ? 4 : 2)) {
    case 0: seed = draw_shaped(gen, kn_shape_of(x)); return kn_tanh(kn_jvp(1, &y, 1, &x, &seed, &y));
    case 1: seed = draw_shaped(gen, kn_shape_of(y)); return kn_tanh(kn_vjp(1, &y, &seed, 1, &x, &y));
    case 2: return kn_tanh(kn_jacobian(y, x));
    default: return x->size > 20 ? NULL : kn_tanh(kn_hessian(kn_sum(kn_sin(y)), x));
    }
}

static kn_value vmap(generator *gen, kn_value x) {
    if (!x->rank || !has_room(gen)) return NULL;
    int in = draw(gen, x->rank), out = -draw(gen, 2);
    if (x->shape[in] > 9) return NULL;
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.operand_count = 1;
    options.operands = &x;
    options.in_axes = &in;
    options.out_axes = &out;
    return kn_vmap(gen->graph, any_function_of, gen, &options, &x);
}

/* Far from any threshold; it depends on x, so that it varies under vmap. */
static kn_value small_count(generator *gen, kn_value x) {
    kn_value count = fresh_input(gen, KN_I32, KN_SCALAR);
    if (!x->size || draw(gen, 3) == 0) return count;
    kn_value first = kn_narrow(kn_reshape(x, KN_SHAPE(-1)), 0, 0, 1);
    return kn_add(count, kn_cast(kn_reshape(kn_lt(first, kn_scalar(gen->graph, 0.0917)), KN_SCALAR), KN_I32));
}

static kn_value cond(generator *gen, kn_value x) {
    if (!has_room(gen)) return NULL;
    kn_value predicate = kn_lt(small_count(gen, x), kn_integer(gen->graph, 2));
    return kn_cond(predicate, like_function_of, like_function_of, gen, 1, &x, 1, &x);
}

static void steps_remain(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = in[1];
}

static void count_down(const kn_value *in, kn_value *out, void *context) {
    like_function_of(in, out, context);
    out[1] = kn_sub(in[1], kn_integer(kn_graph_of(in[1]), 1));
}

/* Any later step may take a gradient, so a loop with no bound hides behind stop_gradient, with its tangent. */
static kn_value while_loop(generator *gen, kn_value x) {
    if (!has_room(gen)) return NULL;
    kn_value carries[] = {kn_distinct(x), small_count(gen, x)}, results[2];
    kn_while_options options = KN_WHILE_DEFAULTS;
    options.carry_count = 2;
    options.carries = carries;
    options.bound = draw(gen, 5) - 1;
    kn_value y = kn_while(gen->graph, steps_remain, count_down, gen, &options, results);
    if (options.bound >= 0) return y;
    return kn_add(x, kn_stop_gradient(draw(gen, 2) ? y : kn_tanh(kn_jvp(1, &y, 1, carries, &x, results))));
}

static kn_value checkpoint(generator *gen, kn_value x) {
    return has_room(gen) ? kn_checkpoint(gen->graph, any_function_of, gen, 1, &x, 1, &x) : NULL;
}

static void product_of_sine(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_mul(kn_sin(in[0]), in[1]);
}

/* Not the true gradient, which would not show whether the rule was used. */
static void made_up_gradient(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_mul(in[3], kn_tanh(in[2]));
    out[1] = kn_mul(in[3], kn_cos(in[0]));
}

static kn_value custom_gradient(generator *gen, kn_value x) {
    kn_value operands[] = {x, draw_shaped(gen, kn_shape_of(x))};
    return kn_custom_gradient(gen->graph, product_of_sine, made_up_gradient, NULL, 2, operands, 1, &x);
}

static int reverse_doubles(const void *const *inputs, void *const *outputs, void *context) {
    (void)context;
    const double *x = inputs[0];
    int64_t count = *(const int64_t *)inputs[1];
    for (int64_t i = 0; i < count; i++) ((double *)outputs[0])[i] = x[count - 1 - i];
    return 0;
}

static void reverse_cotangent(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = ir_flip(in[3], 0);
}

static kn_value extern_op(generator *gen, kn_value x) {
    kn_value operands[] = {kn_cast(kn_reshape(x, KN_SHAPE(x->size)), KN_F64), kn_integer(gen->graph, x->size)}, y;
    kn_extern_options options = KN_EXTERN_DEFAULTS;
    options.operand_count = 2;
    options.operands = operands;
    options.gradient = reverse_cotangent;
    kn_extern(gen->graph, "reverse_doubles", reverse_doubles, NULL, &options, &y);
    return kn_cast(kn_reshape(y, kn_shape_of(x)), gen->real);
}

const step_kind transform_steps[] = {
    {"derivative", 3, derivative},
    {"vmap", 4, vmap},
    {"cond", 2, cond},
    {"while", 2, while_loop},
    {"checkpoint", 2, checkpoint},
    {"custom gradient", 1, custom_gradient},
    {"extern", 1, extern_op},
    {0},
};
